"""The wording that depends on the type of a claim, so that other renderers need not."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from suffice.rendering.formatting import (
    format_distinct,
    format_item,
    format_label,
    format_ordinal,
    format_query_suffix,
    format_value,
)
from suffice.results.claims import (
    Claim,
    ClassClaim,
    IntervalClaim,
    PairwiseClaim,
    ThresholdClaim,
    TopKClaim,
    compute_rank,
)
from suffice.space.domains import FeatureValue

SCORE_DIGITS = 4


class ClaimPhrases(NamedTuple):
    """The fragments from which the sentences about one claim are built.

    Attributes
    ----------
    outcome_sentence
        States the outcome, with its scores.
    column_headers
        For the index of each row that tables show, the header of its column.
    outcome_noun
        What stays the same: "order", "class" or "outcome".
    invariant_clause
        That the outcome cannot change, as in "B cannot overtake A".
    change_clause
        That it changes, as in "B overtakes A".
    tie_sentence
        That a proof depends on how a tie is broken.
    subject
        The row that a counterfactual changes.
    fixed_clause
        That the rows keep their values; "of" and the features follow.
    independence_suffix
        How the rows vary, if there are several.
    sampling_clause
        Which rows are resampled; the source of their values follows.
    margin_noun
        What the effects of a single row's features reduce. Empty if they have no unit.
    """

    outcome_sentence: str
    column_headers: dict[int, str]
    outcome_noun: str
    invariant_clause: str
    change_clause: str
    tie_sentence: str
    subject: str = "the row"
    fixed_clause: str = "the row keeps its values"
    independence_suffix: str = ""
    sampling_clause: str = "the row takes"
    margin_noun: str = ""


def get_phrases(claim: Claim) -> ClaimPhrases:
    """Return the phrases for a claim."""
    match claim:
        case PairwiseClaim():
            return _build_pairwise_phrases(claim)
        case ClassClaim():
            return _build_class_phrases(claim)
        case ThresholdClaim():
            return _build_threshold_phrases(claim)
        case IntervalClaim():
            return _build_interval_phrases(claim)
        case TopKClaim():
            return _build_top_k_phrases(claim)
    raise TypeError(f"No phrases are defined for {type(claim).__name__}.")


def format_title(claim: Claim) -> str:
    """Return the title of a page, which states the outcome without its scores."""
    match claim:
        case PairwiseClaim():
            upper, lower = map(format_item, claim.ids) if claim.ids else ("A", "B")
            verb = "ties with" if claim.scores[0] == claim.scores[1] else "ranks above"
            outcome = f"{upper} {verb} {lower}"
        case ClassClaim():
            outcome = f"{_format_subject(claim)} is of class {format_label(claim.label)}"
        case TopKClaim():
            side = "in" if claim.inside else "outside"
            outcome = f"{_format_subject(claim)} is {side} the top {claim.k:,}"
        case IntervalClaim():
            outcome = f"{_format_subject(claim)} is in the range"
        case _:
            verb = "reaches" if claim.is_above_boundary else "misses"
            outcome = f"{_format_subject(claim)} {verb} the threshold"
    return f"Why {outcome}{format_query_suffix(claim.query)}"


def describe_kth_best(claim: TopKClaim) -> str:
    """Return the noun phrase for the rival that sets the boundary of the top `k`."""
    if claim.k == 1:
        return "the best of the others"
    return f"the {format_ordinal(claim.k)} best of the others"


def format_scores(
    claim: Claim, scores: Sequence[float], *, distinct_from: Sequence[float] = ()
) -> list[str]:
    """Format scores with enough digits to distinguish them, or as classes if they are ordinal.

    Parameters
    ----------
    claim
        The claim that defines the score.
    scores
        The scores to format.
    distinct_from
        Other numbers that they must be distinguishable from.

    Returns
    -------
    list of str
    """
    if claim.levels:
        return [format_label(claim.levels[int(score)]) for score in scores]
    return format_distinct([*scores, *distinct_from], SCORE_DIGITS)[: len(scores)]


def get_limits(claim: Claim) -> list[float]:
    """Return the scores with which the claim compares that of the row that a what-if changes."""
    if isinstance(claim, IntervalClaim):
        return [claim.low, claim.high]
    if isinstance(claim, ThresholdClaim | TopKClaim):
        return [claim.threshold]
    return list(claim.scores)


def describe_new_outcome(claim: Claim, scores: tuple[float, ...], label: FeatureValue) -> str:
    """Return the clause that states the outcome of a counterexample.

    Parameters
    ----------
    claim
        The original outcome.
    scores
        The score of each row of the counterexample.
    label
        Its class, for a `ClassClaim`.

    Returns
    -------
    str
    """
    match claim:
        case ClassClaim():
            return f"the model predicts class {format_label(label)}"
        case ThresholdClaim() | IntervalClaim():
            (score,) = format_scores(claim, scores, distinct_from=get_limits(claim))
            return f"the {claim.score_name} is {score}"
        case TopKClaim():
            item_score = scores[claim.position]
            (score,) = format_scores(claim, [item_score], distinct_from=[claim.threshold])
            rank = format_ordinal(compute_rank(scores, claim.position))
            return f"its {claim.score_name} is {score}, and it ranks {rank}"
    score_a, score_b = format_scores(claim, scores)
    return f"A gets {score_a} and B gets {score_b}"


def _format_subject(claim: Claim) -> str:
    """Return the name of the row that a claim is about."""
    if claim.ids:
        return format_item(claim.ids[claim.subject_index])
    return f"item {claim.position}" if isinstance(claim, TopKClaim) else "the row"


def _format_sentence_subject(claim: Claim) -> str:
    """Return that name for the start of a sentence, without capitalizing a name of the user's."""
    subject = _format_subject(claim)
    is_named = claim.ids and isinstance(claim.ids[claim.subject_index], str)
    subject = f"Item {subject}" if is_named else subject.capitalize()
    return subject + format_query_suffix(claim.query)


def _build_pairwise_phrases(claim: PairwiseClaim) -> ClaimPhrases:
    """Build the phrases for the order of a pair."""
    score_a, score_b = format_scores(claim, claim.scores)
    name_a, name_b = "A", "B"
    if claim.ids:
        id_a, id_b = map(format_item, claim.ids)
        name_a, name_b = f"A ({id_a})", f"B ({id_b})"
    name_b += format_query_suffix(claim.query)
    score_clause = f"the {claim.score_name} is {score_a}"
    if score_a == score_b:
        outcome = f"{name_a} and {name_b} tie: {score_clause} for both, and a tie keeps the order."
        tie_sentence = "A tie decides it: the two scores can be equal."
    else:
        outcome = f"{name_a} ranks above {name_b}: {score_clause} against {score_b}."
        tie_sentence = "A tie decides it: the two scores can be equal, and a tie keeps the order."
    return ClaimPhrases(
        outcome_sentence=outcome,
        column_headers={0: "A", 1: "B"},
        outcome_noun="order",
        invariant_clause="B cannot overtake A",
        change_clause="B overtakes A",
        tie_sentence=tie_sentence,
        subject="B",
        fixed_clause="they keep the values" if claim.separate else "both keep their values",
        independence_suffix=", independently in each row",
        sampling_clause="A and B each take",
    )


def _build_class_phrases(claim: ClassClaim) -> ClaimPhrases:
    """Build the phrases for a predicted class."""
    outcome = f"The model predicts class {format_label(claim.label)}"
    if claim.ids:
        outcome += f" for {_format_subject(claim)}{format_query_suffix(claim.query)}"
    if claim.scores:
        outcome += f", with {claim.measure} {format_value(claim.scores[0], SCORE_DIGITS)}"
    outcome += ". Another class ties, and the model picks this one." if claim.tie else "."
    return ClaimPhrases(
        outcome_sentence=outcome,
        column_headers={0: "value"},
        outcome_noun="class",
        invariant_clause="the class cannot change",
        change_clause="the class changes",
        tie_sentence="A tie decides it: another class can tie, and the model picks this one.",
        margin_noun=f"the class's lead in {claim.unit}" if claim.scores else "",
    )


def _build_threshold_phrases(claim: ThresholdClaim) -> ClaimPhrases:
    """Build the phrases for a score on one side of a threshold."""
    score, threshold = format_scores(claim, [*claim.scores, claim.threshold])
    verb = "reaches" if claim.reaches else "misses"
    return ClaimPhrases(
        outcome_sentence=(
            f"{_format_sentence_subject(claim)} {verb} the threshold: the {claim.score_name} is "
            f"{score} against {threshold}."
        ),
        column_headers={0: "value"},
        outcome_noun="outcome",
        invariant_clause=f"it cannot {'fall under' if claim.reaches else 'reach'} the threshold",
        change_clause=f"it {'falls under' if claim.reaches else 'reaches'} the threshold",
        tie_sentence=(
            "A tie decides it: the score can equal the threshold, which counts as reaching it."
        ),
        margin_noun="the distance from the threshold",
    )


def _build_interval_phrases(claim: IntervalClaim) -> ClaimPhrases:
    """Build the phrases for a score in a closed interval."""
    score, low, high = format_scores(claim, [*claim.scores, claim.low, claim.high])
    interval = f"from {low} to {high}"
    if claim.low == -math.inf:
        interval = f"up to {high}"
    elif claim.high == math.inf:
        interval = f"from {low} up"
    return ClaimPhrases(
        outcome_sentence=(
            f"{_format_sentence_subject(claim)} is in the range {interval}: the "
            f"{claim.score_name} is {score}."
        ),
        column_headers={0: "value"},
        outcome_noun="outcome",
        invariant_clause="it cannot leave the range",
        change_clause="it leaves the range",
        tie_sentence="A tie decides it: the score can equal a bound, which is in the range.",
        margin_noun="the distance from the nearer bound",
    )


def _build_top_k_phrases(claim: TopKClaim) -> ClaimPhrases:
    """Build the phrases for an item in or outside the top `k`."""
    top_k = f"the top {claim.k:,}"
    item_score = claim.scores[claim.position]
    outcome = (
        f"{_format_sentence_subject(claim)} ranks {format_ordinal(claim.rank)} of "
        f"{len(claim.rows):,}, {'in' if claim.inside else 'outside'} {top_k}: "
        f"the {claim.score_name} is "
    )
    if claim.threshold == -math.inf:
        (score,) = format_scores(claim, [item_score])
        outcome += f"{score}. The whole list is in {top_k}."
    else:
        score, threshold = format_scores(claim, [item_score, claim.threshold])
        outcome += f"{score} against {threshold} for {describe_kth_best(claim)}."
    if claim.vary == "item":
        fixed_clause = "it keeps its values"
        independence_suffix = ", while the other items stay as they are"
        sampling_clause = "the item alone takes"
    else:
        fixed_clause = "all the items keep their values"
        independence_suffix = ", independently in each item"
        sampling_clause = "each item takes"
    return ClaimPhrases(
        outcome_sentence=outcome,
        column_headers={claim.position: "value"},
        outcome_noun="outcome",
        invariant_clause=f"it cannot {'leave' if claim.inside else 'enter'} {top_k}",
        change_clause=f"it {'leaves' if claim.inside else 'enters'} {top_k}",
        tie_sentence="A tie decides it: another item can tie, and equal scores share a rank.",
        subject=_format_subject(claim),
        fixed_clause=fixed_clause,
        independence_suffix=independence_suffix,
        sampling_clause=sampling_clause,
        margin_noun=f"its distance from {describe_kth_best(claim)}",
    )
