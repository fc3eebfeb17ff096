"""Ranking by the predicted class, for classifiers whose classes are ordered."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_values
from suffice.models.outputs.decisions import ClassDecision
from suffice.models.outputs.objectives import (
    InnerApproximation,
    LinearObjective,
    NonlinearObjective,
    RawOutputs,
)
from suffice.models.outputs.scores import Score
from suffice.space.domains import Choices, FeatureValue


@dataclass(frozen=True, eq=False)
class ClassRankObjective(NonlinearObjective):
    """The rank of the predicted class.

    Attributes
    ----------
    ranks
        The objective's value for each class.
    predict_index
        Maps raw outputs to the index of the predicted class.
    decisions
        The decision of each class. Only inner approximations need them.
    """

    ranks: NDArray[np.float64]
    predict_index: Callable[[RawOutputs], NDArray[Any]]
    decisions: Sequence[ClassDecision]

    @property
    def upper_bound(self) -> float:
        return float(self.ranks.max())

    def evaluate(self, outputs: RawOutputs) -> NDArray[Any]:
        return np.asarray(self.ranks[np.asarray(self.predict_index(outputs), np.intp)])

    def __neg__(self) -> ClassRankObjective:
        return replace(self, ranks=0.0 - self.ranks)

    def build_inner_approximation(self, center: RawOutputs, level: float) -> InnerApproximation:
        """Require the class predicted at `center` to beat every class ranked above `level`."""
        center_index = int(self.predict_index(center))
        ranked_rivals = zip(
            np.delete(self.ranks, center_index), self.decisions[center_index].rivals, strict=True
        )
        rivals = [rival for rank, rival in ranked_rivals if rank > level]
        limits = [math.nextafter(rival.win_threshold, -math.inf) for rival in rivals]
        objectives = [
            rival.objective for rival in rivals if isinstance(rival.objective, LinearObjective)
        ]
        return InnerApproximation(objectives, lambda _: limits)


def resolve_class_order(
    classes: tuple[FeatureValue, ...] | None, ordinal: Any
) -> tuple[FeatureValue, ...]:
    """Return the classes in ascending rank.

    Parameters
    ----------
    classes
        The model's class labels, or None if it has none.
    ordinal
        True to keep the order of `classes`, or a permutation of them.

    Returns
    -------
    tuple

    Raises
    ------
    SufficeError
        If the model has no classes, or `ordinal` is neither True nor a permutation of them.
    """
    if not classes:
        raise SufficeError(
            "`ordinal` ranks by the order of a classifier's `classes_`, and this model has none. "
            "Omit it to rank by the model's score."
        )
    if ordinal is True:
        return classes
    is_sequence = isinstance(ordinal, Iterable) and not isinstance(ordinal, str | set | frozenset)
    ordered_classes = Choices.from_values(ordinal).values if is_sequence else ()
    if set(ordered_classes) != set(classes):
        raise SufficeError(
            "`ordinal` must be True or a list of all the classes from the lowest to the highest; "
            f"got {ordinal!r}. The classes are {format_values(classes, 20)}."
        )
    return ordered_classes


def build_class_rank_score(
    classes: Sequence[FeatureValue],
    ordered_classes: tuple[FeatureValue, ...],
    predict_index: Callable[[RawOutputs], NDArray[Any]],
    decisions: Sequence[ClassDecision] = (),
) -> Score:
    """Build the score that is the rank of the predicted class, counted from 0.

    Parameters
    ----------
    classes
        The class labels in the model's order.
    ordered_classes
        The same labels in ascending rank.
    predict_index
        Maps raw outputs to an index in `classes`.
    decisions
        The decision of each class, for engines that use inner approximations.

    Returns
    -------
    Score
    """
    ranks = np.array(list(map(ordered_classes.index, classes)), float)
    objective = ClassRankObjective(ranks, predict_index, decisions)
    name = "predicted class"
    return Score(name, objective, ordinal_classes=ordered_classes, measure=name)
