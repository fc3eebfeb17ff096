"""The interface through which an engine computes exact interventional Shapley values."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray, IntArray
from suffice.engines.points import Point
from suffice.models.outputs.objectives import LinearObjective

type ProgressCheck = Callable[[float], None]
"""Takes the completed fraction of a computation, and raises to cancel it."""

MAX_CACHED_SUMMARIES = 8  # of one set of background rows


class BackgroundRows(NamedTuple):
    """The rows that the features outside a coalition come from.

    Attributes
    ----------
    read_codes
        Maps row indices to codes of shape (used features, rows).
    row_count
        The number of rows.
    summaries
        What a solver has derived from these rows, for later calls.
    """

    read_codes: Callable[[slice | NDArray[np.intp]], Point]
    row_count: int
    summaries: dict[Hashable, Any]

    def iter_chunks(self, size: int) -> Iterator[slice]:
        """Yield consecutive slices of at most `size` rows, which cover all of them."""
        for start in range(0, self.row_count, size):
            yield slice(start, min(start + size, self.row_count))

    def get_summary[Summary](self, key: Hashable, create: Callable[[], Summary]) -> Summary:
        """Return the summary that is stored under `key`, or else a new one."""
        summary: Summary | None = self.summaries.get(key)
        if summary is None:
            if len(self.summaries) >= MAX_CACHED_SUMMARIES:
                self.summaries.clear()
            summary = self.summaries[key] = create()
        return summary


class ShapleySolver(Protocol):
    """Computes exact Shapley values without enumerating coalitions. Threads may share it."""

    def compute_values(
        self,
        objective: LinearObjective,
        players: IntArray,
        points: Point,
        background: BackgroundRows,
        check_progress: ProgressCheck,
    ) -> FloatArray:
        """Compute the Shapley values of moving from the background rows to each point.

        Parameters
        ----------
        objective
            The payoff.
        players
            The player of each feature. Players are numbered from 0 without gaps.
        points
            A matrix of shape (points, features).
        background
            The rows to average over.
        check_progress
            Called between batches of work.

        Returns
        -------
        ndarray
            Of shape (points, players).
        """

    def compile_kernels(self) -> None:
        """Compile or load any kernels, unless an earlier call has."""
