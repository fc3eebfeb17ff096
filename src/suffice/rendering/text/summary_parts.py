"""The paragraphs of the default answer: the proof, the short set and the nearest change."""

from collections.abc import Iterator, Sequence

from suffice.exceptions import SufficeError, Timeout
from suffice.rendering.blocks import Paragraph
from suffice.rendering.breakdown import Breakdown
from suffice.rendering.formatting import (
    ROUND_UP,
    describe_stop_reason,
    format_distinct,
    format_exact,
    format_feature,
    format_label,
    format_percent,
    join_words,
    truncate_text,
)
from suffice.rendering.parameters import ParameterNames, format_message, format_parameter
from suffice.rendering.text import claims, constraints, families
from suffice.rendering.text.phrases import format_scores, get_limits, get_phrases
from suffice.rendering.text.probabilistic import RESAMPLING_PHRASES, format_error
from suffice.results.claims import Claim, ClassClaim, PairwiseClaim, TopKClaim
from suffice.results.counterfactuals import Change, WhatIf
from suffice.results.explanations import AbductiveExplanation, ProbabilisticExplanation
from suffice.results.summaries import Summary
from suffice.results.verdicts import Error
from suffice.space.domains import Domain, FeatureValue
from suffice.space.space import FeatureName

MAX_NAME_LENGTH = 40
MAX_NAMED_COUNT = 5


def render_proof(
    summary: Summary, breakdown: Breakdown, parameter_names: ParameterNames | None
) -> Paragraph:
    """Return what is proved and over which scope, and the size of the whole-space proof."""
    proof = summary.leading_proof
    if isinstance(proof, SufficeError):
        message = format_message(proof, parameter_names)
        return Paragraph(message, label="No proof can be shown.")
    claim = proof.claim
    sentences = [_describe_sufficiency(proof, breakdown), *_describe_given(claim)]
    is_scope_stated = claims.list_unfixed(claim, proof.features)
    if not is_scope_stated or (claim.scope and claim.scope.kind in ("quantile", "absolute")):
        sentences.append(claims.define_scope(claim))
    sentences += constraints.describe_unused_features(claim, proof.features)
    if proof.tie:
        sentences.append(get_phrases(claim).tie_sentence)
    if proof.undecided:
        sentences.append(f"{describe_stop_reason(proof.timed_out)}, so fewer may be enough.")
    if proof.hindrance:
        sentences.append(format_message(proof.hindrance, parameter_names).strip())
    if claim.scope and summary.whole_space_proof is not None and claims.count_candidates(claim):
        sentences.append(_describe_whole_space(claim, summary.whole_space_proof))
    return Paragraph(*sentences, label="Proved:")


def render_short_set(summary: Summary, parameter_names: ParameterNames | None) -> Paragraph:
    """Return how often a few features fail, and why they are not those of the proof."""
    short = summary.short
    if isinstance(short, SufficeError):
        message = format_message(short, parameter_names)
        return Paragraph(message, label="No failure rate can be shown.")
    claim = short.claim
    features = [feature for feature, _ in short.steps]
    nothing = "nothing else" if claim.given else "nothing"
    kept = f"only {_format_names(features)}" if features else nothing
    sentence = f"keeping {kept} fails in {_format_rate(short.error)} of cases"
    if claims.list_unfixed(claim, features):
        subject = "the rest" if features or claim.given else "all features"
        sentence += f", with {subject} {RESAMPLING_PHRASES[short.error.over]}"
        if claim.scope and not short.error.rows:
            sentence += " within the scope"
        sentence += _describe_allowed_cases(short.error)
    if features:
        sentence += f" (keeping {nothing}: {_format_rate(short.baseline)})"
    sentences = [f"{sentence}."]
    if short.timed_out:
        sentences.append("Time ran out, so there may be a better set.")
    if isinstance(summary.leading_proof, AbductiveExplanation) and short.error.allowed_rows != 0:
        sentences += _explain_difference(short, summary.leading_proof)
    return Paragraph(*sentences, label="Measured:")


def render_nearest_change(
    summary: Summary, parameter_names: ParameterNames | None, max_count: int | None
) -> Paragraph:
    """Return the nearest change of the outcome, which lists up to `max_count` features."""
    what_if = summary.what_if
    if not isinstance(what_if, WhatIf):
        return Paragraph(format_message(what_if, parameter_names), label="No change can be shown.")
    if not what_if.changes:
        return Paragraph(_describe_no_change(what_if, parameter_names), label="Nearest change:")
    claim, nearest = what_if.claim, what_if.changes[0]
    moves = [_describe_move(claim, name, value) for name, value in nearest.values.items()]
    subject = "in B, " if isinstance(claim, PairwiseClaim) else ""
    together = ", together" if what_if.is_joint else ""
    sentences = [
        f"{subject}{join_words(moves, max_count=max_count or len(moves))}{together}.",
        _describe_new_outcome(claim, nearest),
    ]
    if nearest.forced:
        sentences.insert(1, f"The constraints force the change of {_format_names(nearest.forced)}.")
    if _is_outside_proof(nearest, summary.leading_proof):
        sentences.append("This change is outside the proof's scope.")
    if len(what_if.changes) > 1:
        count = len(what_if.changes) - 1
        others = "one other feature" if count == 1 else f"any one of {count:,} other features"
        sentences.append(f"Changing {others} also works.")
    elif what_if.is_joint:
        sentences.append(_describe_minimality(what_if, summary.is_change_outside_data))
    if summary.is_change_outside_data:
        sentences.append("No change was found within the range and the precision of the data.")
    if what_if.timed_out:
        sentences.append("Time ran out, so there may be a nearer one.")
    return Paragraph(*sentences, label=f"Nearest change{'' if what_if.optimal else ' found'}:")


def _format_name(feature: FeatureName) -> str:
    """Format a name for a sentence."""
    return truncate_text(format_feature(feature), MAX_NAME_LENGTH)


def _format_names(features: Sequence[FeatureName]) -> str:
    """Format a list of up to `MAX_NAMED_COUNT` names for a sentence."""
    return join_words(list(map(_format_name, features)), max_count=MAX_NAMED_COUNT)


def _describe_given(claim: Claim) -> Iterator[str]:
    """Yield a sentence that names the given features, if there are any."""
    if claim.given:
        yield f"This takes {_format_names(claims.list_given(claim))} as given."


def _describe_sufficiency(proof: AbductiveExplanation, breakdown: Breakdown) -> str:
    """Return the clause that a proof establishes, with its scope."""
    claim = proof.claim
    phrases = get_phrases(claim)
    clause = phrases.invariant_clause
    if proof.features:
        clause += f" while {phrases.fixed_clause} of {_describe_members(proof, breakdown)}"
    freedom = claims.describe_freedom(claim, proof.features, "and" if proof.features else "while")
    if freedom and claim.scope is None and not claim.origin.constraints:
        freedom += " in the whole feature space"
    if freedom and isinstance(claim, TopKClaim):
        freedom += phrases.independence_suffix
    return f"{clause}{freedom}."


def _describe_members(proof: AbductiveExplanation, breakdown: Breakdown) -> str:
    """Name the features of a proof, or count them and say how many of them the table shows."""
    shown = [
        name for name in proof.features if families.get_family_name(name) in breakdown.features
    ]
    if len(proof.features) <= MAX_NAMED_COUNT:
        order = {name: index for index, name in enumerate(breakdown.features)}
        return _format_names(sorted(proof.features, key=lambda name: order.get(name, len(order))))
    count = claims.format_family_count(proof.claim, proof.features)
    if len(shown) == len(proof.features):
        return f"the {count} marked in the table"
    omitted_count = len(proof.features) - len(shown)
    return f"{count} ({len(shown)} marked in the table, and {omitted_count:,} more)"


def _describe_whole_space(claim: Claim, proof: AbductiveExplanation | SufficeError) -> str:
    """Return the sentence on the size of the proof without a scope."""
    extent = "without the scope" if claim.origin.constraints else "over the whole space"
    if isinstance(proof, SufficeError):
        reason = "was found in time" if isinstance(proof, Timeout) else "is available"
        return f"No proof {extent} {reason}."
    candidates = claims.format_family_count(proof.claim, claims.list_candidates(proof.claim))
    is_complete = len(proof.features) == claims.count_candidates(proof.claim) > 1
    size = "all" if is_complete else f"{len(proof.features):,} of"
    caveat = ", and fewer may be enough" if proof.undecided else ""
    return f"A proof {extent} keeps {size} {candidates}{caveat}."


def _format_rate(error: Error) -> str:
    """Format a failure rate, which is marked if it is an estimate."""
    if error.value == 0 and not error.exact:
        return f"at most {format_percent(error.bound, ROUND_UP)}"
    return format_error(error)


def _describe_allowed_cases(error: Error) -> str:
    """Return the phrase that a rate is conditional on the constraints, if there are any."""
    if error.allowed_rows not in (None, error.rows):
        return f", in the {error.allowed_rows:,} of {error.rows:,} rows that the constraints allow"
    return ", as the constraints allow" if error.claim.origin.constraints else ""


def _explain_difference(
    short: ProbabilisticExplanation, proof: AbductiveExplanation
) -> Iterator[str]:
    """Yield why the short set is not the proof's, or why it fails although it has the proof's."""
    region = "scope" if proof.claim.scope else "space"
    if set(short.features) >= set(proof.features) and short.error.value > 0:
        yield f"It fails only where resampled values leave the proof's {region}."
    elif set(short.features) != set(proof.features):
        yield f"The proof differs, since it must never fail anywhere in its {region}."


def _describe_move(claim: Claim, feature: FeatureName, new_value: FeatureValue) -> str:
    """Return the phrase on one feature's change, with the new value exact."""
    old_value = claim.rows[claim.subject_index][claim.space.index_by_name[feature]]
    old_text, _ = format_distinct([old_value, new_value])
    return f"{_format_name(feature)} from {old_text} to {format_exact(new_value)}"


def _describe_new_outcome(claim: Claim, change: Change) -> str:
    """Return the sentence on the outcome after a change."""
    if isinstance(claim, ClassClaim):
        return f"Then the model predicts class {format_label(change.label)}."
    assert change.score is not None
    (score,) = format_scores(claim, [change.score], distinct_from=get_limits(claim))
    return f"Then {get_phrases(claim).change_clause}: its {claim.score_name} is {score}."


def _describe_no_change(what_if: WhatIf, parameter_names: ParameterNames | None) -> str:
    """Return the clause on why there is no change."""
    claim = what_if.claim
    if what_if.timed_out:
        method = format_parameter("what_if()", parameter_names)
        return f"none was found in time. {method} searches for longer."
    phrases = get_phrases(claim)
    features = f"{phrases.subject}'s features" if len(claim.rows) > 1 else "the features"
    if _has_restricted_features(what_if):
        features += " that may change"
    if not what_if.optimal:
        return f"none was found among {features}, but there may be one."
    return (
        f"none. Within their ranges, no values of {features} give another "
        f"{phrases.outcome_noun}{constraints.format_qualifier(claim)}"
        f"{_describe_untried_values(what_if)}."
    )


def _describe_minimality(what_if: WhatIf, is_outside_data: bool) -> str:
    """Return the sentence on changes to fewer features, with the limits of the search."""
    if not what_if.optimal:
        return "Fewer may be enough."
    subject = "Fewer"
    if _has_restricted_features(what_if):
        subject = "Of the features that may change, fewer"
    clause = f"{subject} are not enough{constraints.format_qualifier(what_if.claim)}"
    is_narrowed = _has_different_domains(what_if, what_if.space.domains) or what_if.decimals
    if is_narrowed and not is_outside_data:
        return f"{clause} within the range and the precision of the data."
    return f"{clause}{_describe_untried_values(what_if)}."


def _describe_untried_values(what_if: WhatIf) -> str:
    """Return the phrase that excepts the values that are never suggested, if there are any."""
    has_untried_values = _has_different_domains(what_if, what_if.claim.space.domains)
    return " (missing values and unseen categories were not tried)" if has_untried_values else ""


def _has_restricted_features(what_if: WhatIf) -> bool:
    """Return whether some feature that is not given was not allowed to change."""
    claim = what_if.claim
    return len(what_if.features) < len(claim.space.names) - len(claim.given)


def _has_different_domains(what_if: WhatIf, domains: Sequence[Domain]) -> bool:
    """Return whether `domains` differ from all that could be suggested, for `what_if.features`."""
    space, row = what_if.claim.space, what_if.claim.rows[what_if.claim.subject_index]
    suggestible = space.restrict_to_suggestions(space.domains, row)
    indices = space.get_indices(what_if.features)
    return any(domains[index] != suggestible[index] for index in indices)


def _is_outside_proof(change: Change, proof: AbductiveExplanation | SufficeError) -> bool:
    """Return whether a change keeps all of a scoped proof's features, and so leaves its scope."""
    if isinstance(proof, SufficeError) or proof.claim.scope is None:
        return False
    kept = {member for name in proof.features for member in families.get_members(proof.claim, name)}
    return kept.isdisjoint(change.values)
