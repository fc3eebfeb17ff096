"""Objectives: functions of a model's raw outputs that an engine maximizes over a box."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type RawOutputs = NDArray[np.float64]
"""Raw outputs before the link, of shape (outputs,) or (outputs, points)."""


def perturb_outputs(outputs: RawOutputs, step_sizes: NDArray[Any]) -> Iterator[RawOutputs]:
    """Shift one raw output at a time: first each upwards, then each downwards.

    Parameters
    ----------
    outputs
        Raw outputs, of shape (outputs, points).
    step_sizes
        The size of the shift, broadcast against `outputs`.

    Yields
    ------
    ndarray
        A shifted copy of `outputs`.
    """
    for direction in np.vstack([np.eye(len(outputs)), -np.eye(len(outputs))]):
        yield outputs + direction[:, None] * step_sizes


class LinearObjective(tuple[float, ...]):
    """A weighted sum of the raw outputs, stored as one weight per output."""

    @classmethod
    def from_output(cls, index: int, output_count: int) -> LinearObjective:
        """Return the objective that equals output `index`."""
        return cls(float(output == index) for output in range(output_count))

    @classmethod
    def from_margin(
        cls, positive_index: int, negative_index: int, output_count: int
    ) -> LinearObjective:
        """Return the objective that equals one output minus another."""
        return cls(
            float((output == positive_index) - (output == negative_index))
            for output in range(output_count)
        )

    def evaluate(self, outputs: RawOutputs) -> NDArray[Any]:
        """Return the objective's value at each point of `outputs`."""
        terms: list[NDArray[Any]] = [
            weight * outputs[index] for index, weight in enumerate(self) if weight
        ]
        return reduce(add, terms)

    def __neg__(self) -> LinearObjective:
        return LinearObjective(0.0 - weight for weight in self)


class InnerApproximation(NamedTuple):
    """A polyhedron inside the region where a nonlinear objective is at most some level.

    Attributes
    ----------
    objectives
        The linear objectives that the polyhedron bounds from above.
    compute_limits
        Maps values that `objectives` are known to attain to an upper limit for each. If no
        polyhedron contains those values, one limit is below its value, and identifies the
        objective to branch on.
    """

    objectives: Sequence[LinearObjective]
    compute_limits: Callable[[list[float]], Sequence[float]]


class NonlinearObjective(ABC):
    """An objective that is not a weighted sum of the raw outputs, such as a softmax probability.

    An engine that maximizes only linear objectives bounds it through inner approximations.
    """

    @property
    @abstractmethod
    def upper_bound(self) -> float:
        """A value that the objective never exceeds."""

    @abstractmethod
    def evaluate(self, outputs: RawOutputs) -> NDArray[Any]:
        """Return the objective's value at each point of `outputs`."""

    @abstractmethod
    def __neg__(self) -> NonlinearObjective: ...

    @abstractmethod
    def build_inner_approximation(self, center: RawOutputs, level: float) -> InnerApproximation:
        """Approximate the region where the objective is at most `level` from the inside.

        Parameters
        ----------
        center
            The raw outputs of one point in that region. The approximation fits its neighborhood.
        level
            The value that the objective must not exceed.

        Returns
        -------
        InnerApproximation
        """


type Objective = LinearObjective | NonlinearObjective
