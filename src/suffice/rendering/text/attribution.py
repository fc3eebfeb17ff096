"""Text for Shapley and formal attributions, and for reasons."""

from collections.abc import Container, Iterator

from suffice.rendering.blocks import Block, Paragraph, Table
from suffice.rendering.breakdown import Breakdown, build_attribution_breakdown
from suffice.rendering.formatting import (
    MAX_NAMED_FEATURES,
    describe_stop_reason,
    format_count,
    format_features,
    format_percent,
)
from suffice.rendering.parameters import ParameterNames, format_parameter
from suffice.rendering.text import claims, constraints, probabilistic
from suffice.rendering.text.phrases import get_phrases
from suffice.rendering.waterfall_table import WaterfallTable
from suffice.results.attribution import Attribution, Reasons
from suffice.results.claims import IntervalClaim, PairwiseClaim
from suffice.space.space import FeatureName

MAX_TABLE_ROWS = 20

_OTHER_LOGITS_SENTENCE = "The other classes' logits also count, and are not attributed."
_BACKGROUND_NAMES = {  # by `Attribution.over`
    "data": "the data",
    "sample": "the data",
    "table": "the table",
    "query": "the query",
    "list": "the rest of the list",
    "contrast": "the data with another outcome",
}


def render_attribution(
    attribution: Attribution, parameter_names: ParameterNames | None
) -> Iterator[Block]:
    """Yield the blocks of Shapley values or of a formal attribution."""
    if attribution.method == "formal":
        yield from _render_formal_attribution(attribution, parameter_names)
        return
    claim = attribution.claim
    breakdown = build_attribution_breakdown(attribution, MAX_TABLE_ROWS)
    yield Paragraph(get_phrases(claim).outcome_sentence)
    yield WaterfallTable(breakdown)
    sentences = describe_breakdown(attribution, breakdown, ())
    if claim.scope and attribution.over != "reference":
        sentences.append("The values do not depend on the scope.")
    yield Paragraph(*sentences)
    yield from claims.render_input_warnings(claim)


def render_reasons(reasons: Reasons) -> Iterator[Block]:
    """Yield the blocks of reasons, and of how often they fail."""
    claim = reasons.claim
    phrases = get_phrases(claim)
    if reasons.features:
        introduction = f"These work most towards that {phrases.outcome_noun}:"
        yield Paragraph(phrases.outcome_sentence, introduction)
        rows = [
            [*claims.build_feature_row(claim, feature), f"{contribution:.3g}"]
            for feature, contribution in zip(reasons.features, reasons.contributions, strict=True)
        ]
        yield Table([[*claims.build_table_header(claim), "contribution"], *rows])
        yield from claims.render_family_members(claim, reasons.features)
        units = f"Each contribution is the size of a Shapley value of the {reasons.units}"
        if reasons.attribution.over:
            units += f", against {_describe_background(reasons.attribution)}"
        units += ", and ignores the constraints." if claim.origin.constraints else "."
        if _is_logit(reasons.attribution):
            units += f" {_OTHER_LOGITS_SENTENCE}"
    else:
        yield Paragraph(phrases.outcome_sentence)
        subject = claims.describe_empty_set(claim).capitalize()
        units = f"{subject} works towards that {phrases.outcome_noun}."
    yield Paragraph(units, probabilistic.describe_error(reasons.error, reasons.features))
    yield from probabilistic.render_sampling_details(reasons.error, with_domains=False)


def describe_breakdown(
    attribution: Attribution, breakdown: Breakdown, leading_members: Container[FeatureName]
) -> list[str]:
    """Return the sentences on what the contributions of a table are, and what they add up to.

    `leading_members` has the families for which the table shows the leading member.
    """
    claim = attribution.claim
    start, end = breakdown.format_endpoints()
    if isinstance(claim, PairwiseClaim):
        gap = f"A's {end} minus B's {start}"
        gap += ", with their offsets" if breakdown.has_offset else ""
    elif attribution.over == "reference":
        gap = f"this row's {end} minus the reference row's {start}"
    else:
        gap = f"this row's {end} minus {start}, the mean over {_describe_background(attribution)}"
    sentences = [f"Contributions are Shapley values of the {breakdown.units}. The total is {gap}."]
    if any(claim.offsets) and not breakdown.has_offset:
        sentences.append("It does not include the offset.")
    is_total_against = (breakdown.end - breakdown.start) * attribution.direction < 0
    if _is_logit(attribution):
        sentences.append(_OTHER_LOGITS_SENTENCE)
    elif is_total_against and not isinstance(claim, IntervalClaim):
        sentences.append(f"That is not enough to change the {get_phrases(claim).outcome_noun}.")
    if claim.origin.constraints:
        sentences.append("The contributions ignore the constraints.")
    if not attribution.exact:
        sentences.append(_describe_precision(attribution))
    rows = zip(breakdown.features, breakdown.rows, strict=False)
    if shown_families := [name for name, row in rows if row.member]:
        is_leading = all(name in leading_members for name in shown_families)
        member = "its leading member" if is_leading else "one member"
        sentences.append(f"A family shows the values of {member}.")
    return sentences


def sort_by_share(attribution: Attribution) -> list[FeatureName]:
    """Return the features that are in some proof of a formal attribution, most frequent first."""
    shares = attribution.values
    return sorted(filter(shares.__getitem__, shares), key=lambda name: -shares[name])


def _is_logit(attribution: Attribution) -> bool:
    """Return whether the raw score is one input of a softmax, which decides no outcome alone."""
    return attribution.units.startswith("logit")


def _describe_background(attribution: Attribution) -> str:
    """Return the noun phrase for the rows that one row is compared with."""
    if attribution.over == "reference":
        return "the reference row"
    if not attribution.rows:
        return "uniformly random rows"
    assert attribution.over is not None
    return f"{format_count(attribution.rows, 'row')} of {_BACKGROUND_NAMES[attribution.over]}"


def _describe_precision(attribution: Attribution) -> str:
    """Return the sentence on the standard errors of sampled values."""
    cause = "Time ran out, so they" if attribution.timed_out else "They"
    greatest = max(attribution.standard_errors.values(), default=0)
    return f"{cause} are sampled, with standard errors of up to {greatest:.2g}."


def _render_formal_attribution(
    attribution: Attribution, parameter_names: ParameterNames | None
) -> Iterator[Block]:
    """Yield the blocks of the share of minimal proofs that contain each feature."""
    claim = attribution.claim
    phrases = get_phrases(claim)
    proofs = format_count(attribution.proof_count or 0, "minimal proof")
    if attribution.exact:
        verb = "is" if attribution.proof_count == 1 else "are"
        clause, caveats = f"there {verb} {proofs} that {phrases.invariant_clause}", []
    else:
        clause = f"the search found {proofs} that {phrases.invariant_clause}"
        caveats = ["There may be more, so shares are estimates."] if attribution.proof_count else []
        if attribution.timed_out:
            caveats.append(f"Raise {format_parameter('timeout', parameter_names)} to find more.")
        else:
            caveats.append(f"{describe_stop_reason(timed_out=False)}, which ended the search.")
    sentence = claims.format_conditional_sentence(claim, claims.qualify_clause(claim, clause))
    features = sort_by_share(attribution)
    if attribution.proof_count and not features:
        caveats.append(f"It keeps {claims.describe_empty_set(claim)}.")
    caveats += constraints.describe_unused_features(claim, features)
    yield Paragraph(phrases.outcome_sentence, sentence, *caveats)
    shown, rest = features[:MAX_TABLE_ROWS], features[MAX_TABLE_ROWS:]
    if shown:
        rows = [
            [*claims.build_feature_row(claim, name), format_percent(attribution.values[name])]
            for name in shown
        ]
        yield Table([[*claims.build_table_header(claim), "share of proofs"], *rows])
        yield from claims.render_family_members(claim, shown)
    if rest:
        share = format_percent(attribution.values[rest[0]])
        names = format_features(rest, MAX_NAMED_FEATURES)
        yield Paragraph(f"The share is {share} or less for {names}.")
    yield from claims.render_context(claim)
