"""The conditions on the raw outputs under which a model predicts a given class."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError
from suffice.models.outputs.links import invert_link
from suffice.models.outputs.objectives import LinearObjective, Objective, RawOutputs
from suffice.models.outputs.scores import Score
from suffice.space.domains import FeatureValue
from suffice.space.space import Row

SMALLEST_POSITIVE = math.nextafter(0, 1)


class RivalObjective(NamedTuple):
    """An objective that changes the outcome once it reaches a threshold.

    Attributes
    ----------
    objective
        The function of the raw outputs to maximize.
    win_threshold
        The smallest value of `objective` at which the outcome changes.
    compute_margin
        Maps a value of `objective` to the outcome's margin over this rival.
    """

    objective: Objective
    win_threshold: float
    compute_margin: Callable[[float], float]


class ClassDecision(NamedTuple):
    """The condition under which a model predicts one class: no rival reaches its threshold.

    Attributes
    ----------
    label
        The class.
    probability
        Its score, or None if the model returns only labels.
    rivals
        The objectives that can change the predicted class.
    labels
        All class labels.
    predict_index
        Maps raw outputs to the index of the predicted class in `labels`.
    probability_rivals
        For a softmax or one-vs-rest head, the rivals in units of probability. `rivals` is then in
        log-odds.
    tie_tolerance
        Within this distance of 0, rounding decides the class, so a rival that reaches its
        `win_threshold` may still fail to win.
    """

    label: FeatureValue
    probability: Score | None
    rivals: tuple[RivalObjective, ...]
    labels: list[FeatureValue]
    predict_index: Callable[[RawOutputs], NDArray[Any]]
    probability_rivals: tuple[RivalObjective, ...] = ()
    tie_tolerance: float = 0.0

    def is_predicted(self, outputs: RawOutputs) -> NDArray[np.bool]:
        """Return, for each point of `outputs`, whether the model predicts `label`."""
        return np.asarray(self.predict_index(outputs) == self.labels.index(self.label))


def build_no_class_error() -> SufficeError:
    """Return the error for a question about the class of a regressor or ranker."""
    return SufficeError(
        "This model returns a score and predicts no class. Call `why_cutoff` with a row and a "
        "threshold, or `why_above` with two rows."
    )


def build_nondeterminism_error(row: Row) -> SufficeError:
    """Return the error for a model that gave two different predictions for `row`."""
    return SufficeError(
        f"The model returned two different classes or scores for the row {row}. It must be "
        "deterministic. If it was refitted or changed, create a new Explainer."
    )


def negate_value(value: float) -> float:
    """Return `-value`, without ever producing a negative zero."""
    return 0.0 - value


def build_argmax_decision(classes: tuple[FeatureValue, ...], score: Score) -> ClassDecision:
    """Build a decision for a model that predicts the first class with the highest score.

    Parameters
    ----------
    classes
        The class labels, one for each raw output.
    score
        The score of the class to decide.

    Returns
    -------
    ClassDecision
    """
    rivals = tuple(
        RivalObjective(margin, win_threshold, lambda value: 0.0 - score.link(value))
        for margin, win_threshold in _build_margins(score.column, len(classes))
    )

    def predict_index(outputs: RawOutputs) -> NDArray[Any]:
        return _compute_argmax(score.link(outputs))

    return ClassDecision(classes[score.column], score, rivals, [*classes], predict_index)


def build_probability_decision(
    classes: tuple[FeatureValue, ...],
    score: Score,
    compute_probabilities: Callable[[RawOutputs], RawOutputs],
    build_margin: Callable[[LinearObjective], Objective],
    tie_tolerance: float,
) -> ClassDecision:
    """Build a decision for a model whose probabilities are nonlinear in its raw outputs.

    The largest raw output wins, unless rounding ties its probability with an earlier class's.

    Parameters
    ----------
    classes
        The class labels, one for each raw output.
    score
        The score of the class to decide.
    compute_probabilities
        Maps raw outputs to probabilities, rounded as the library rounds them.
    build_margin
        Maps the difference of two raw outputs to the difference of their probabilities.
    tie_tolerance
        The largest gap to the maximum raw output at which two probabilities can tie.

    Returns
    -------
    ClassDecision
    """
    margins = _build_margins(score.column, len(classes))
    rivals = tuple(
        RivalObjective(margin, win_threshold or -tie_tolerance, negate_value)
        for margin, win_threshold in margins
    )
    probability_rivals = tuple(
        RivalObjective(build_margin(margin), win_threshold, negate_value)
        for margin, win_threshold in margins
    )

    def predict_index(outputs: RawOutputs) -> NDArray[Any]:
        indices = _compute_argmax(outputs)
        if tie_tolerance:
            is_near_tie = (outputs >= outputs.max(axis=0) - 2 * tie_tolerance).sum(axis=0) > 1
            if is_near_tie.any():
                probabilities = compute_probabilities(outputs[:, is_near_tie])
                indices[is_near_tie] = _compute_argmax(probabilities)
        return indices

    label = classes[score.column]
    return ClassDecision(
        label, score, rivals, [*classes], predict_index, probability_rivals, tie_tolerance
    )


def build_cutoff_decision(
    classes: tuple[FeatureValue, ...], score: Score, rival_score: Score, cutoff: float
) -> ClassDecision:
    """Build a decision for a binary classifier with a single raw output.

    Parameters
    ----------
    classes
        The two class labels.
    score, rival_score
        The scores of the class to decide and of the other class.
    cutoff
        The smallest raw output that predicts the second class.

    Returns
    -------
    ClassDecision
    """

    def compute_margin(value: float) -> Any:
        return score.link(-value) - rival_score.link(value)

    win_threshold = cutoff if score.column == 0 else math.nextafter(-cutoff, math.inf)
    rival = RivalObjective(rival_score.objective, win_threshold, compute_margin)
    return ClassDecision(
        classes[score.column], score, (rival,), [*classes], lambda outputs: outputs[0] >= cutoff
    )


def build_threshold_rival(
    score: Score, threshold: float, raw_threshold: float, *, reaches: bool
) -> RivalObjective:
    """Build the objective that moves a score to the other side of a threshold.

    Parameters
    ----------
    score
        The score to compare.
    threshold
        The threshold, in the units of the score.
    raw_threshold
        The smallest value of `score.objective` at which the score reaches `threshold`.
    reaches
        Whether the outcome to preserve is that the score is at least `threshold`.

    Returns
    -------
    RivalObjective
    """
    link = score.link
    if reaches:
        win_threshold = math.nextafter(-raw_threshold, math.inf)
        return RivalObjective(
            score.negated_objective, win_threshold, lambda value: link(-value) - threshold
        )
    return RivalObjective(score.objective, raw_threshold, lambda value: threshold - link(value))


def build_threshold_decisions(
    classes: tuple[FeatureValue, ...],
    scores: list[Score],
    positive_label: FeatureValue,
    threshold: float,
    *,
    is_raw: bool,
) -> tuple[ClassDecision, ...]:
    """Build both decisions for a binary classifier with an explicit decision threshold.

    Parameters
    ----------
    classes, scores
        The two class labels and their scores.
    positive_label
        The class that is predicted wherever its score reaches `threshold`.
    threshold
        The decision threshold.
    is_raw
        Whether `threshold` applies to the raw output, before the link.

    Returns
    -------
    tuple of ClassDecision
        In the order of `classes`.
    """
    positive_index = classes.index(positive_label)
    positive_score = scores[positive_index]
    if is_raw:
        raw_threshold, threshold = threshold, positive_score.link(threshold)
    else:
        raw_threshold = invert_link(positive_score.link, threshold)

    def predict_index(outputs: RawOutputs) -> NDArray[Any]:
        is_positive = positive_score.objective.evaluate(outputs) >= raw_threshold
        return np.asarray(is_positive == positive_index)

    decisions = []
    for label, score in zip(classes, scores, strict=True):
        reaches = label == positive_label
        rival = build_threshold_rival(positive_score, threshold, raw_threshold, reaches=reaches)
        decisions.append(ClassDecision(label, score, (rival,), [*classes], predict_index))
    return tuple(decisions)


def _build_margins(class_index: int, class_count: int) -> list[tuple[LinearObjective, float]]:
    """Return each rival's margin and win threshold, where the lower index wins a tie."""
    return [
        (
            LinearObjective.from_margin(rival_index, class_index, class_count),
            0.0 if rival_index < class_index else SMALLEST_POSITIVE,
        )
        for rival_index in range(class_count)
        if rival_index != class_index
    ]


def _compute_argmax(outputs: RawOutputs) -> NDArray[Any]:
    """Return `argmax` along the first axis, where NumPy's is slow if that axis is short."""
    maximum, *remaining = outputs
    indices = np.zeros(np.shape(maximum), np.int32)
    for index, values in enumerate(remaining, 1):
        indices = np.where(values > maximum, index, indices)
        maximum = np.maximum(maximum, values)
    return indices
