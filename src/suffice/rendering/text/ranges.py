"""Text for score ranges, and for answers that are plain values, such as margins."""

import decimal
import math
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from suffice.rendering.blocks import Block, Paragraph, Table
from suffice.rendering.formatting import MAX_SIGNIFICANT_DIGITS, format_exact, format_features
from suffice.rendering.parameters import ParameterNames
from suffice.rendering.text import claims, constraints, families, probabilistic
from suffice.rendering.text.phrases import (
    SCORE_DIGITS,
    describe_kth_best,
    format_scores,
    get_phrases,
)
from suffice.results.claims import Claim, IntervalClaim, PairwiseClaim, ThresholdClaim, TopKClaim
from suffice.results.verdicts import Fact, Ranges

_RELEVANCE_TEMPLATES = {
    "always": "{feature} is in every proof: a change to it alone can change that {outcome}",
    "sometimes": "{feature} is in some minimal proofs, and not in others",
    "never": "{feature} is in no minimal proof",
    None: "it was not settled whether {feature} is in some minimal proof",
}


class DecisionBoundary(NamedTuple):
    """The constant score that a single range must not cross, with its label."""

    label: str
    score: float


def get_labeled_scores(claim: Claim) -> dict[str, float]:
    """Return the current score of each range in `Ranges.ends`, by its label."""
    if isinstance(claim, PairwiseClaim):
        return dict(zip("AB", claim.scores, strict=True))
    score = claim.scores[claim.subject_index]
    if not isinstance(claim, TopKClaim):
        return {"the row": score}
    if claim.vary == "all":
        return {"the item": score, describe_kth_best(claim): claim.threshold}
    return {"the item": score}


def get_boundary(claim: Claim) -> DecisionBoundary | None:
    """Return the decision boundary of a claim, if it is a finite constant."""
    if isinstance(claim, ThresholdClaim):
        return DecisionBoundary("the threshold", claim.threshold)
    if isinstance(claim, TopKClaim) and claim.vary == "item" and claim.threshold > -math.inf:
        return DecisionBoundary(describe_kth_best(claim), claim.threshold)
    return None


def list_boundaries(claim: Claim) -> list[DecisionBoundary]:
    """Return the finite constants that the score must not cross: up to two, for an interval."""
    if isinstance(claim, IntervalClaim):
        bounds = {"the lower bound": claim.low, "the upper bound": claim.high}
        return [DecisionBoundary(*bound) for bound in bounds.items() if math.isfinite(bound[1])]
    boundary = get_boundary(claim)
    return [boundary] if boundary else []


def render_ranges(ranges: Ranges) -> Iterator[Block]:
    """Yield the blocks of score ranges, with the outcome and the assumptions."""
    yield Paragraph(get_phrases(ranges.claim).outcome_sentence)
    yield from render_range_table(ranges)
    yield from claims.render_assumptions(ranges.claim, ranges.features)


def render_range_table(ranges: Ranges) -> Iterator[Block]:
    """Yield the table of score ranges, after a paragraph that interprets it."""
    claim = ranges.claim
    condition = "at any values"
    if ranges.features:
        features = format_features(ranges.features)
        condition = f"while {get_phrases(claim).fixed_clause} of {features}"
    clause = f"{condition}, the {claim.score_name} stays within these bounds"
    sentence = claims.format_conditional_sentence(claim, claims.qualify_clause(claim, clause))
    sentences = [sentence, *_describe_separation(ranges)]
    if ranges.timed_out:
        sentences.append("Time ran out, so the true ranges may be narrower.")
    yield Paragraph(*sentences)
    endpoints = _format_endpoints(ranges)
    rows = zip(get_labeled_scores(claim), endpoints[::2], endpoints[1::2], strict=False)
    yield Table([["", "lowest", "highest"], *rows])


def render_fact(fact: Fact, parameter_names: ParameterNames | None = None) -> Iterator[Block]:
    """Yield the blocks of a plain value, or of the absence of an answer."""
    if fact.best is not None:
        yield from probabilistic.render_explanation(
            fact.best, parameter_names, missed_target=fact.max_error
        )
        return
    claim = fact.claim
    clause = _describe_fact(fact)
    if fact.method != "short":
        clause = claims.qualify_clause(claim, clause)
    sentence = claims.format_conditional_sentence(claim, clause)
    yield Paragraph(get_phrases(claim).outcome_sentence, sentence)
    if fact.method == "mistakes" and fact.space:
        yield from probabilistic.render_uniform_domains(claim, fact.space, fact.features)
        yield from constraints.render_constraints(claim.origin.constraints)
    elif fact.method != "short":
        fixed = fact.features if fact.method == "margin" else ()
        yield from claims.render_assumptions(claim, fixed)


def _describe_separation(ranges: Ranges) -> Iterator[str]:
    """Yield a sentence if the ranges are disjoint or touch, or if the range and its boundary do."""
    claim = ranges.claim
    conclusion = claims.qualify_clause(claim, get_phrases(claim).invariant_clause)
    if isinstance(claim, IntervalClaim):
        ((lowest, highest),) = ranges.ends
        if claim.low <= lowest and highest <= claim.high:
            yield f"Both are in the range, so {conclusion}."
        return
    boundary = get_boundary(claim)
    intervals = list(ranges.ends)
    if boundary:
        intervals.append((boundary.score, boundary.score))
    if len(intervals) < 2:
        return
    if not claim.is_above_boundary:
        intervals.reverse()
    (upper_minimum, _), (_, lower_maximum) = intervals
    if upper_minimum > lower_maximum:
        separation = "The ranges do not overlap"
        if boundary:
            separation = f"The range does not reach {boundary.label}"
        yield f"{separation}, so {conclusion}."
    elif upper_minimum == lower_maximum:
        yield f"The range just touches {boundary.label}." if boundary else "The ranges just touch."


def _format_endpoints(ranges: Ranges) -> list[str]:
    """Round each low and high endpoint outward, to as many digits as preserve their order."""
    claim = ranges.claim
    endpoints = [endpoint for interval in ranges.ends for endpoint in interval]
    if claim.levels:
        top_level = len(claim.levels) - 1
        return format_scores(claim, [min(max(endpoint, 0), top_level) for endpoint in endpoints])
    boundaries = [boundary.score for boundary in list_boundaries(claim)]
    rounding_modes = [decimal.ROUND_FLOOR, decimal.ROUND_CEILING] * len(ranges.ends)
    for digits in range(SCORE_DIGITS, MAX_SIGNIFICANT_DIGITS + 1):
        rounded = [
            float(decimal.Context(digits, mode).create_decimal(repr(endpoint)))
            for endpoint, mode in zip(endpoints, rounding_modes, strict=True)
        ]
        pairs = list(zip([*endpoints, *boundaries], [*rounded, *boundaries], strict=True))
        is_order_preserved = all(
            rounded_a < rounded_b
            for (exact_a, rounded_a), (exact_b, rounded_b) in permutations(pairs, 2)
            if exact_a < exact_b
        )
        if is_order_preserved:
            break
    return list(map(format_exact, rounded))


def _describe_fact(fact: Fact) -> str:
    """Return the clause that states a fact."""
    phrases = get_phrases(fact.claim)
    features = format_features(fact.features)
    condition = f"with {features or 'no feature'} fixed"
    match fact.method:
        case "margin":
            return f"{condition}, the margin is {format_exact(fact.value)}"
        case "mistakes":
            return f"{condition}, {phrases.change_clause} in {fact.value:,} of the cases"
        case "relevance":
            noun = families.get_noun(fact.claim, fact.features)
            feature = features if isinstance(fact.features[0], int) else f"the {noun} {features}"
            template = _RELEVANCE_TEMPLATES[fact.value]
            return template.format(feature=feature, outcome=phrases.outcome_noun)
        case "sufficient":
            return f"there is no proof among {features or 'no features'}: they do not suffice"
        case "strongest":
            return f"no proof has at most {claims.format_size(fact.claim, fact.max_size or 0)}"
        case "contrastive":
            return f"no values of the features can change that {phrases.outcome_noun}"
    return "no set of that size was found that fails rarely enough"
