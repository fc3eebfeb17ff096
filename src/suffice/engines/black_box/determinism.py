"""Detection of a black box whose score for a row is not a function of that row alone."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from suffice.engines.points import Point
from suffice.exceptions import ExecutionError

MIN_SAMPLE_SIZE = 16
MAX_SAMPLE_SIZE = 64
NONDETERMINISM_MESSAGE = (
    "The model is not deterministic: a second call on the same batch of rows changed its scores "
    "by up to {gap:.3g}. Nothing can be proved or counted about it. Disable its randomness, such "
    "as dropout or sampling."
)
BATCH_DEPENDENCE_MESSAGE = (
    "The model's score for a row depends on the other rows of its batch, or on its index there: "
    "it changed by {gap:.3g} in another batch. Nothing can be proved or counted about it. Pass a "
    "function that scores each row independently, with no normalization, ranking or batch "
    "statistics."
)

type Outputs = NDArray[np.float64]


class DeterminismMonitor:
    """Rescores a sample of points in other batches, at geometrically growing intervals.

    It uses only points that the model was given anyway, so it tries no new combination of values,
    and it reaches every part of the space that a proof does. A failure is permanent.

    Parameters
    ----------
    score_points
        Calls the model, without any cache.
    """

    def __init__(self, score_points: Callable[[Point], Outputs]) -> None:
        self._score_points = score_points
        self._point_count = 0
        self._next_check = 1  # a value of `_point_count`
        self._previous_sample: tuple[Point, Outputs] | None = None
        self._error_message = ""

    def raise_if_failed(self) -> None:
        """Raise `ExecutionError` if any check has failed."""
        if self._error_message:
            raise ExecutionError(self._error_message)

    def observe_batch(
        self, points: Point, outputs: Outputs, limit_batch_size: Callable[[int], int]
    ) -> None:
        """Count a batch that the model has just scored, and check a sample if one is due.

        Parameters
        ----------
        points, outputs
            The batch, and the model's outputs for it.
        limit_batch_size
            Reduces a sample size to what the model can score quickly.

        Raises
        ------
        ExecutionError
            If the outputs do not repeat, up to rounding.
        """
        self._point_count += len(points)
        if self._point_count < self._next_check:
            return
        half_size = max(MIN_SAMPLE_SIZE, limit_batch_size(MAX_SAMPLE_SIZE)) // 2
        indices = np.linspace(0, len(points) - 1, min(len(points), half_size)).astype(int)
        points, outputs = points[indices], outputs[indices]
        if self._previous_sample:
            previous_points, previous_outputs = self._previous_sample
            points = np.vstack([points, previous_points[:half_size]])
            outputs = np.vstack([outputs, previous_outputs[:half_size]])
        self._error_message = self._diagnose_sample(points, outputs)
        self.raise_if_failed()
        self._previous_sample = points, outputs
        self._next_check = self._point_count * (2 if self._point_count < MIN_SAMPLE_SIZE else 8)

    def _diagnose_sample(self, points: Point, outputs: Outputs) -> str:
        """Return an error message if `outputs` do not repeat, or else an empty string."""
        # Repeating the points reveals a rare random label, however few they are.
        order = np.resize(np.arange(len(points))[::-1], max(len(points), MIN_SAMPLE_SIZE))
        rescored = self._score_points(points[order])
        noise_tolerance, batch_tolerance = _compute_tolerances(outputs)
        gap = _find_excess(rescored, outputs[order], batch_tolerance[order])
        is_first = self._previous_sample is None
        if is_first or gap:
            repeated = self._score_points(points[order])
            if noise := _find_excess(repeated, rescored, noise_tolerance[order]):
                return NONDETERMINISM_MESSAGE.format(gap=noise)
        if is_first and len(points) > 1 and not gap:  # they have only been scored together
            gap = _find_excess(self._score_points(points[:1]), outputs[:1], batch_tolerance[:1])
        return BATCH_DEPENDENCE_MESSAGE.format(gap=gap) if gap else ""


def _find_excess(actual: Outputs, expected: Outputs, tolerance: Outputs) -> float:
    """Return the greatest difference that is over its tolerance, or 0."""
    gaps = np.abs(actual - expected)
    return float(gaps[gaps > tolerance].max(initial=0))


def _compute_tolerances(outputs: Outputs) -> tuple[Outputs, Outputs]:
    """Return how far rounding may move each score: in the same batch, and in another.

    The significant bits of `outputs` tell the precision that the model works in. One that returns
    float64 may still multiply its matrices in float32, whose rounding depends on the batch. A small
    score can be a difference of terms of the median size; an outlier must not widen the others'
    tolerance.
    """
    magnitudes, significands = np.abs(outputs), np.frexp(outputs)[0]
    distinct = np.unique(magnitudes)
    scale = np.maximum(magnitudes, distinct[len(distinct) // 2])
    score_range = np.full_like(outputs, np.ptp(outputs))
    batch_tolerance = np.clip(1e-3 * score_range, 1e-5 * scale, 1e-4 * scale)
    if (outputs % 1 == 0).all() and distinct[-1] < 2**23:  # integers
        return 0 * scale, batch_tolerance
    if (significands * 2**11 % 1 == 0).all():  # float16 or bfloat16
        return 2.0**-20 * scale, 2.0**-6 * scale
    if (significands * 2**24 % 1 == 0).all():  # float32
        return 2.0**-20 * scale, batch_tolerance + 2.0**-20
    return 1e-10 * scale, batch_tolerance + 2.0**-48
