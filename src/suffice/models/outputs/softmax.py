"""Softmax probabilities, each of which depends on every raw output."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.models.outputs.links import Link
from suffice.models.outputs.objectives import (
    InnerApproximation,
    LinearObjective,
    NonlinearObjective,
    RawOutputs,
)

MAX_EXPONENT = 700.0  # keeps `exp` and sums of its results finite in float64


@dataclass(frozen=True)
class Softmax:
    """One library's implementation of the softmax, including its rounding.

    Attributes
    ----------
    function
        Computes the softmax of each row of a matrix of shape (points, classes).
    precision
        The floating-point type that `function` receives.
    is_raw_argmax
        Whether the library predicts the class with the largest raw output, rather than the one
        with the largest rounded probability.
    divisor
        The raw outputs are divided by this first.
    max_output
        If `divisor` exceeds 1, a bound on the magnitude of the outputs that the division rounds.
    """

    function: Callable[[RawOutputs], NDArray[Any]]
    precision: type[np.floating[Any]]
    is_raw_argmax: bool
    divisor: int = 1
    max_output: float = 0.0

    def __call__(self, outputs: RawOutputs) -> RawOutputs:
        """Return the probabilities for raw `outputs`, in an array of the same shape."""
        rows = np.ascontiguousarray(outputs.reshape(len(outputs), -1).T) / self.divisor
        probabilities = self.function(rows.astype(self.precision))
        return np.asarray(probabilities.T, float).reshape(outputs.shape)

    @property
    def tie_tolerance(self) -> float:
        """The largest gap to the maximum raw output at which rounding can change the class."""
        ulp = float(np.finfo(self.precision).eps) * (self.divisor + self.max_output)
        return 0.0 if self.is_raw_argmax else 16 * ulp


def compute_sequential_softmax(rows: NDArray[Any], exponential: Link) -> NDArray[Any]:
    """Compute the softmax as most libraries do, summing the exponentials in order in float64.

    Parameters
    ----------
    rows
        Raw outputs, of shape (points, classes).
    exponential
        The library's `exp`.

    Returns
    -------
    ndarray
        Probabilities with the shape and dtype of `rows`.
    """
    exponentials = exponential((rows - rows.max(axis=1, keepdims=True)).astype(float))
    totals = exponentials.cumsum(axis=1)[:, -1:]
    return np.asarray(exponentials.astype(rows.dtype) / totals.astype(rows.dtype))


@dataclass(frozen=True)
class SoftmaxObjective(NonlinearObjective):
    """One class's probability, its margin over another's, or the negation of either.

    Attributes
    ----------
    softmax
        The library's implementation of the softmax.
    weights
        The weight of each class's probability.
    """

    softmax: Softmax
    weights: LinearObjective

    @property
    def upper_bound(self) -> float:
        return max(self.weights)

    def evaluate(self, outputs: RawOutputs) -> NDArray[Any]:
        return self.weights.evaluate(self.softmax(outputs))

    def __neg__(self) -> SoftmaxObjective:
        return replace(self, weights=-self.weights)

    def compute_coefficients(self, level: float) -> NDArray[np.float64]:
        """Restate the condition `objective <= level` as an inequality in the exponentials.

        Parameters
        ----------
        level
            The value that the objective must not exceed.

        Returns
        -------
        ndarray
            One coefficient per class. Despite rounding, the objective is at most `level` wherever
            `sum(coefficients * exp(outputs)) <= 0`.
        """
        weights = np.array(self.weights)
        float_info = np.finfo(self.softmax.precision)
        epsilon = float(float_info.eps)
        # Allow for rounding in the sum and the division, for underflow, and for rounding in `exp`.
        coefficients = weights + (len(weights) + 4) * epsilon * np.abs(weights)
        coefficients -= level - max(4 * float(float_info.tiny), 1e-290)
        coefficients += (2048 + 2 * self.softmax.max_output) * epsilon * np.abs(coefficients)
        return np.asarray(coefficients)

    def compute_upper_bound(self, outputs: RawOutputs, radii: Any) -> NDArray[Any]:
        """Bound the objective at points whose raw outputs are known only approximately.

        Parameters
        ----------
        outputs
            Raw outputs, of shape (classes, points).
        radii
            Bounds on the absolute error of `outputs`, broadcast against them.

        Returns
        -------
        ndarray
            An upper bound for each point.
        """
        weights = np.array(self.weights)[:, None]
        float_info = np.finfo(self.softmax.precision)
        epsilon = float(float_info.eps)
        # The argument of `exp` is rounded too, in proportion to its distance from the maximum.
        radii = 2 * radii + epsilon * (outputs.max(axis=0) - outputs)
        float64_softmax = replace(self.softmax, precision=np.float64)
        gradient_signs = np.sign(weights - self.weights.evaluate(float64_softmax(outputs)))
        probabilities = float64_softmax(outputs + radii * gradient_signs)
        slack = (len(weights) + 4) * epsilon * np.abs(weights)
        bounds = ((weights + slack) * probabilities).sum(axis=0) + 4 * float(float_info.tiny)
        return np.asarray(np.minimum(bounds, self.upper_bound))

    def build_inner_approximation(self, center: RawOutputs, level: float) -> InnerApproximation:
        """Divide the inequality by one class's exponential, so each term depends on one margin."""
        coefficients, class_count = self.compute_coefficients(level), len(self.weights)
        has_single_positive = (coefficients > 0).sum() == 1
        pivot = int(coefficients.argmax() if has_single_positive else coefficients.argmin())
        indices = [index for index in range(class_count) if index != pivot and coefficients[index]]
        margins = [
            LinearObjective.from_margin(index, pivot, class_count)
            if coefficients[index] > 0
            else LinearObjective.from_margin(pivot, index, class_count)
            for index in indices
        ]
        terms = _ExponentialTerms(coefficients[indices], self.softmax.divisor)
        center_terms = terms.evaluate([float(margin.evaluate(center)) for margin in margins])
        compute_limits = partial(terms.compute_limits, -coefficients[pivot], center_terms)
        return InnerApproximation(margins, compute_limits)


@dataclass(frozen=True)
class _ExponentialTerms:
    """Terms `c * exp(sign(c) * margin / divisor)`, each of which increases with its margin."""

    coefficients: NDArray[np.float64]
    divisor: int

    def evaluate(self, margins: list[float]) -> NDArray[np.float64]:
        """Return the value of each term."""
        exponents = np.sign(self.coefficients) * margins / self.divisor
        return np.asarray(self.coefficients * np.exp(np.minimum(exponents, MAX_EXPONENT)))

    def compute_limits(
        self, max_sum: float, center_terms: RawOutputs, margins: list[float]
    ) -> list[float]:
        """Return limits on the margins that split the slack below `max_sum` equally."""
        terms = self.evaluate(margins)
        slack = max_sum - terms.sum()
        if slack < 0:
            violated = (terms - center_terms).argmax()
            return [-math.inf if index == violated else math.inf for index in range(len(margins))]
        magnitudes = np.maximum((terms + slack / len(terms)) * np.sign(self.coefficients), 0)
        if max_sum < 0:
            # Huge negative terms cancel in `slack`, so rescale the terms to add up to `max_sum`.
            magnitudes = magnitudes if magnitudes.any() else -terms
            magnitudes = -max_sum * (magnitudes / magnitudes.sum())
        with np.errstate(divide="ignore", over="ignore"):
            exponentials = np.minimum(magnitudes / np.abs(self.coefficients), 1e300)
            limits = np.sign(self.coefficients) * np.log(exponentials) * self.divisor
        return list(np.maximum(limits, margins).tolist())
