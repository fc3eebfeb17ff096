"""Text for abductive explanations, verdicts and enumerations."""

import math
from collections.abc import Iterator, Sequence

from suffice.rendering.blocks import Block, ItemList, Paragraph, Table
from suffice.rendering.formatting import (
    MAX_NAMED_FEATURES,
    describe_stop_reason,
    format_distinct,
    format_features,
    format_value,
)
from suffice.rendering.parameters import ParameterNames, format_message, format_parameter
from suffice.rendering.text import claims, constraints, families
from suffice.rendering.text.counterfactual import render_counterexample
from suffice.rendering.text.phrases import SCORE_DIGITS, get_phrases
from suffice.results.claims import Claim, PairwiseClaim
from suffice.results.explanations import AbductiveExplanation, Enumeration, Explanation
from suffice.results.verdicts import Verdict
from suffice.space.space import FeatureName

MAX_TABLE_ROWS = 15  # A longer proof has a table of its greatest effects only.
LEADING_ROW_COUNT = 10
MAX_OTHER_NAMES = 150
MAX_LISTED_EXPLANATIONS = 20  # of each kind, in an enumeration

_ZERO_EFFECT_NOTE = (
    "A feature that favours neither can still be needed: other values of it would help B."
)


def sort_by_effect(proof: AbductiveExplanation) -> dict[FeatureName, float]:
    """Return the effect of each feature, by descending magnitude and with NaN last."""
    effects = dict(zip(proof.features, proof.effects, strict=True))

    def get_sort_key(feature: FeatureName) -> float:
        return math.inf if math.isnan(effects[feature]) else -abs(effects[feature])

    return {feature: effects[feature] for feature in sorted(effects, key=get_sort_key)}


def render_explanation(
    proof: AbductiveExplanation,
    parameter_names: ParameterNames | None,
    *,
    with_outcome: bool = True,
) -> Iterator[Block]:
    """Render an abductive explanation.

    Parameters
    ----------
    proof
        The explanation.
    parameter_names
        The front end's names for the library's parameters.
    with_outcome
        Whether to start by stating the outcome.

    Yields
    ------
    Block
        One paragraph that states the proof, then its features, and then its assumptions.
    """
    claim = proof.claim
    phrases = get_phrases(claim)
    effects = sort_by_effect(proof)
    sentences = [phrases.outcome_sentence] if with_outcome else []
    sentences.append(describe_sufficiency(claim, list(effects)))
    if proof.undecided:
        sentences += _describe_undecided_features(proof, parameter_names)
    elif len(effects) > 1:
        sentences.append("None of them can be left out.")
    sentences += _describe_optimality(proof)
    sentences += constraints.describe_unused_features(claim, proof.features)
    if proof.tie:
        sentences.append(phrases.tie_sentence)
    yield Paragraph(*sentences)
    if effects:
        yield from _render_features(claim, effects)
    yield from claims.render_assumptions(claim, proof.features)


def render_verdict(verdict: Verdict) -> Iterator[Block]:
    """Yield the blocks of a proof, a refutation or an undecided check."""
    claim = verdict.claim
    phrases = get_phrases(claim)
    fixed_names = format_features([*verdict.features, *claims.list_given(claim)])
    condition = f"fixing only {fixed_names}" if fixed_names else "fixing nothing"
    outcome = f"that {phrases.outcome_noun}"
    if verdict.holds:
        sentences = [phrases.outcome_sentence, describe_sufficiency(claim, verdict.features)]
        if len(verdict.features) > MAX_NAMED_FEATURES:
            sentences.append(f"They are {format_features(verdict.features, MAX_OTHER_NAMES)}.")
        if verdict.tie:
            sentences.append(phrases.tie_sentence)
        yield Paragraph(*sentences)
    elif verdict.holds is False:
        yield from render_counterexample(verdict, f"But {condition} does not keep {outcome}: with")
    elif verdict.timed_out:
        yield Paragraph(
            phrases.outcome_sentence,
            f"Time ran out before it was settled whether {condition} keeps {outcome}.",
        )
    else:
        yield Paragraph(
            phrases.outcome_sentence,
            f"Whether {condition} keeps {outcome} is undecided: the scores can come so close that "
            "the model's own rounding could decide either way.",
        )
    yield from claims.render_assumptions(claim, verdict.features)


def render_enumeration(enumeration: Enumeration) -> Iterator[Block]:
    """Yield the blocks of the lists of abductive and contrastive explanations."""
    claim = enumeration.claim
    phrases = get_phrases(claim)
    counts = (
        f"{len(enumeration.sufficient):,} sufficient and {len(enumeration.contrastive):,} "
        "contrastive explanations"
    )
    qualifier = claims.format_qualifier(claim)
    if enumeration.complete:
        clause = f"there are {counts}, and no others"
    elif enumeration.timed_out or enumeration.rounded:
        stop_reason = describe_stop_reason(enumeration.timed_out)
        clause = f"these are {counts}. {stop_reason}, so there may be more"
    else:
        clause = f"these are {counts}. Past the limit there are more"
    sentence = claims.format_conditional_sentence(claim, claims.qualify_clause(claim, clause))
    kept = [name for proof in enumeration.sufficient for name in proof.features]
    notes = constraints.describe_unused_features(claim, kept)
    yield Paragraph(phrases.outcome_sentence, sentence, *notes)
    yield from _render_feature_sets(
        f"Each of these sets proves that {phrases.invariant_clause}{qualifier}:",
        enumeration.sufficient,
    )
    yield from _render_feature_sets(
        f"Other values of each of these can change the {phrases.outcome_noun}:",
        enumeration.contrastive,
    )
    yield from claims.render_assumptions(claim, ())


def describe_sufficiency(claim: Claim, features: Sequence[FeatureName]) -> str:
    """Return the sentence that `features` are proved sufficient."""
    phrases = get_phrases(claim)
    if features:
        clause = (
            f"it is proved that {phrases.invariant_clause} while {phrases.fixed_clause} of "
            f"{claims.summarize_features(claim, features)}"
        )
    else:
        clause = f"{claims.describe_empty_set(claim)} is needed: {phrases.invariant_clause}"
    clause += claims.describe_freedom(claim, features, "and" if features else "while")
    return claims.format_conditional_sentence(claim, clause)


def _describe_undecided_features(
    proof: AbductiveExplanation, parameter_names: ParameterNames | None
) -> Iterator[str]:
    """Yield the sentences on why a proof may not be minimal."""
    hint = ""
    if proof.timed_out:
        timeout = format_parameter("timeout", parameter_names)
        domains = format_parameter("domains", parameter_names)
        hint = f": raise {timeout} or narrow {domains} to find out"
    stop_reason = describe_stop_reason(proof.timed_out)
    yield f"{stop_reason}, so it may also hold without {format_features(proof.undecided)}{hint}."
    if proof.hindrance:
        yield f"{format_message(proof.hindrance, parameter_names)}So every point has to be scored."


def _describe_optimality(proof: AbductiveExplanation) -> Iterator[str]:
    """Yield the sentences on whether a proof meets a goal beyond minimality."""
    stop_reason = describe_stop_reason(proof.timed_out)
    if proof.goal == "strongest":
        size = claims.format_size(proof.claim, proof.max_size or 0)
        if proof.margin is not None:
            yield f"Its margin is {format_value(proof.margin, SCORE_DIGITS)}."
        if proof.optimal:
            yield f"No such proof of at most {size} has a greater one."
        else:
            yield f"{stop_reason}, so another of at most {size} may have a greater margin."
    elif proof.goal != "minimal" and proof.features:
        cost, lower_bound = format_distinct([proof.cost, proof.lower_bound])
        qualifier = claims.format_qualifier(proof.claim)
        is_weighted = proof.goal == "cheapest"
        if is_weighted:
            yield f"It costs {cost}."
        if proof.optimal:
            yield f"No proof{qualifier} {'costs less' if is_weighted else 'is smaller'}."
        else:
            yield f"{stop_reason}, so there may be a better proof."
            yield f"Every one has a {'cost' if is_weighted else 'size'} of at least {lower_bound}."


def _render_features(claim: Claim, effects: dict[FeatureName, float]) -> Iterator[Block]:
    """Yield the table of a proof's features; for a long proof, of the first few, then the rest."""
    features = list(effects)
    shown = features if len(features) <= MAX_TABLE_ROWS else features[:LEADING_ROW_COUNT]
    rest = features[len(shown) :]
    shown_effects = {feature: effects[feature] for feature in shown}
    yield _build_effect_table(claim, shown_effects)
    sentences = _describe_effects(claim, shown_effects)
    if sentences and claim.origin.constraints:
        sentences.append("Values move only as the constraints allow, and linked ones together.")
    if sentences:
        yield Paragraph(*sentences)
    yield from claims.render_family_members(claim, shown)
    if rest:
        names = format_features(rest, MAX_OTHER_NAMES)
        yield Paragraph(f"The proof also keeps {claims.format_family_count(claim, rest)}: {names}.")


def _build_effect_table(claim: Claim, effects: dict[FeatureName, float]) -> Table:
    """Return the table of features, with any reference row, and effects that have a unit."""
    header = claims.build_table_header(claim)
    rows = {feature: claims.build_feature_row(claim, feature) for feature in effects}
    if claim.scope and claim.scope.reference:
        header.append("reference")
        compared_rows = families.get_compared_rows(claim)
        for feature, row in rows.items():
            row.append(claims.format_cells(claim, feature, compared_rows)[-1])
    if isinstance(claim, PairwiseClaim):
        header += ["favours", "by"]
        for feature, effect in effects.items():
            rows[feature] += _format_signed_effect(effect)
    elif get_phrases(claim).margin_noun:
        header.append("worst-case loss")
        for feature, effect in effects.items():
            rows[feature].append(_format_effect_size(effect))
    return Table([header, *rows.values()])


def _describe_effects(claim: Claim, effects: dict[FeatureName, float]) -> list[str]:
    """Return the sentences that define the effects in a table, if it shows them."""
    has_family = any(families.is_family(claim, feature) for feature in effects)
    if isinstance(claim, PairwiseClaim):
        values = "the values on that line" if has_family else "that one value"
        condition = f"If A and B swapped {values}"
        if claim.separate:
            condition = f"If {values} were the other row's"
        sentence = (
            f"{condition}, the gap in the {claim.score_name} would move that much against the row "
            "that it favours."
        )
        return [sentence, _ZERO_EFFECT_NOTE] if 0 in effects.values() else [sentence]
    margin_noun = get_phrases(claim).margin_noun
    if not margin_noun:
        return []
    worst = "its worst within the scope" if claim.scope else "its worst"
    sentence = f"The loss is how far {margin_noun} falls if that one value is at {worst}."
    return [sentence, "A family has the sum of its members' losses."] if has_family else [sentence]


def _format_signed_effect(effect: float) -> list[str]:
    """Return the cells for the row of a pair that an effect favors, and for its size."""
    size = _format_effect_size(effect)
    if math.isnan(effect):
        return [size, ""]
    if effect == 0:
        return ["neither", size]
    return ["A" if effect > 0 else "B", size]


def _format_effect_size(effect: float) -> str:
    """Format the magnitude of an effect."""
    return "not measured" if math.isnan(effect) else f"{abs(effect):.3g}"


def _render_feature_sets(heading: str, explanations: Sequence[Explanation]) -> Iterator[Block]:
    """Yield a list with all the features of each explanation, unless there is no explanation."""
    lines = [
        format_features(explanation.features, len(explanation.features)) or "no feature"
        for explanation in explanations[:MAX_LISTED_EXPLANATIONS]
    ]
    if len(explanations) > len(lines):
        lines.append(f"and {len(explanations) - len(lines):,} more")
    if lines:
        yield ItemList(heading, lines)
