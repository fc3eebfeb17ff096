"""Output heads: how a model's raw outputs become predictions, scores and classes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from suffice.models.outputs.decisions import (
    ClassDecision,
    build_argmax_decision,
    build_cutoff_decision,
    build_no_class_error,
    build_probability_decision,
    build_threshold_decisions,
)
from suffice.models.outputs.links import Link, complement_probability, identity, invert_link
from suffice.models.outputs.objectives import LinearObjective, Objective, RawOutputs
from suffice.models.outputs.one_vs_rest import ProbabilityMargin
from suffice.models.outputs.scores import Score, build_class_score
from suffice.models.outputs.softmax import Softmax, SoftmaxObjective
from suffice.space.domains import FeatureValue


class DecisionThreshold(NamedTuple):
    """A rule for a binary classifier: predict `label` wherever its score is at least `value`.

    Attributes
    ----------
    label
        The positive class.
    value
        The threshold.
    is_raw
        Whether `value` applies to the raw output, before the link.
    """

    label: FeatureValue
    value: float
    is_raw: bool


@dataclass(frozen=True, kw_only=True)
class OutputHead:
    """A head that applies a link function to each raw output separately.

    It describes a regressor or ranker (no `classes`), a binary classifier whose single output
    belongs to the second class, or a classifier with one output per class, such as a forest.

    Attributes
    ----------
    link
        The function from a raw output to a score.
    classes
        The class labels, or None if the model predicts no class.
    measure
        What the score of a class is, such as "probability" or "decision value".
    cutoff
        For a single output, the smallest raw value that predicts the second class. By default,
        the smallest one whose score exceeds 0.5.
    threshold
        A rule that overrides the model's own choice of class.
    """

    link: Link = identity
    classes: tuple[FeatureValue, ...] | None = None
    measure: str = "probability"
    cutoff: float | None = None
    threshold: DecisionThreshold | None = None

    def compute_predictions(self, outputs: RawOutputs) -> RawOutputs:
        """Return the predictions for raw `outputs`, in an array of the same shape."""
        return np.asarray(self.link(outputs))

    def build_objective(self, index: int, output_count: int) -> Objective:
        """Return the objective that `link` maps to prediction `index` of `output_count`."""
        return LinearObjective.from_output(index, output_count)

    def build_score(self, target: Any, output_count: int, *, is_float32: bool) -> Score:
        """Build the score of one class, or the only score of a model without classes.

        Parameters
        ----------
        target
            The class label, or None for the default.
        output_count
            The number of raw outputs.
        is_float32
            Whether the library computes probabilities in float32.

        Returns
        -------
        Score

        Raises
        ------
        SufficeError
            If `target` is invalid, or is required and None.
        """
        score = build_class_score(self.classes, target, self.link, self.measure)
        if self.classes is None:
            return score
        if len(self.classes) == output_count:
            return replace(score, objective=self.build_objective(score.column, output_count))
        # A binary classifier with a single output, which belongs to the second class.
        if score.column == 1:
            return replace(score, objective=LinearObjective((1.0,)))
        link: Link = identity
        if self.measure == "probability":
            link = partial(complement_probability, link=self.link, is_float32=is_float32)
        return replace(score, objective=LinearObjective((-1.0,)), link=link)

    def build_decisions(self, output_count: int, *, is_float32: bool) -> tuple[ClassDecision, ...]:
        """Build the condition under which each class is predicted.

        Parameters
        ----------
        output_count, is_float32
            As for `build_score`.

        Returns
        -------
        tuple of ClassDecision
            In the order of `classes`.

        Raises
        ------
        SufficeError
            If the model predicts no class.
        """
        classes = self.classes
        if classes is None:
            raise build_no_class_error()
        scores = [self.build_score(label, output_count, is_float32=is_float32) for label in classes]
        if threshold := self.threshold:
            return build_threshold_decisions(
                classes, scores, threshold.label, threshold.value, is_raw=threshold.is_raw
            )
        if len(classes) == output_count:
            return tuple(self._build_argmax_decision(classes, score) for score in scores)
        cutoff = self.cutoff
        if cutoff is None:
            cutoff = invert_link(self.link, math.nextafter(0.5, 1))
        return tuple(
            build_cutoff_decision(classes, score, rival_score, cutoff)
            for score, rival_score in permutations(scores)
        )

    def _build_argmax_decision(
        self, classes: tuple[FeatureValue, ...], score: Score
    ) -> ClassDecision:
        """Build the decision for the class of `score`, given one output per class."""
        return build_argmax_decision(classes, score)


@dataclass(frozen=True, kw_only=True)
class SoftmaxHead(OutputHead):
    """A head whose probabilities are the softmax of one raw output per class.

    Attributes
    ----------
    softmax
        The library's implementation of the softmax.
    """

    softmax: Softmax

    def compute_predictions(self, outputs: RawOutputs) -> RawOutputs:
        if self.softmax.is_raw_argmax:
            return super().compute_predictions(outputs)
        return self.softmax(outputs)

    def build_objective(self, index: int, output_count: int) -> Objective:
        return SoftmaxObjective(self.softmax, LinearObjective.from_output(index, output_count))

    def _build_argmax_decision(
        self, classes: tuple[FeatureValue, ...], score: Score
    ) -> ClassDecision:
        build_margin = partial(SoftmaxObjective, self.softmax)
        return build_probability_decision(
            classes, score, self.softmax, build_margin, self.softmax.tie_tolerance
        )


@dataclass(frozen=True, kw_only=True)
class OneVsRestHead(OutputHead):
    """A head in which each class's probability is `link`, a sigmoid, of that class's output.

    Attributes
    ----------
    tie_tolerance
        The largest gap to the maximum raw output at which rounding can tie two probabilities.
    """

    tie_tolerance: float = 0.0

    def _build_argmax_decision(
        self, classes: tuple[FeatureValue, ...], score: Score
    ) -> ClassDecision:
        build_margin = partial(ProbabilityMargin.from_weights, self.link)
        return build_probability_decision(
            classes, score, self.compute_predictions, build_margin, self.tie_tolerance
        )
