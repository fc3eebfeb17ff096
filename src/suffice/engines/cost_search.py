"""The interface of a search for the cheapest row that meets some requirements."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from suffice.models.outputs.objectives import Objective
from suffice.space.space import Row


class Requirement(NamedTuple):
    """The condition that `objective`, in the model's own arithmetic, is at least `threshold`."""

    objective: Objective
    threshold: float


class CostSearch(ABC):
    """An anytime search for the cheapest row of a `MoveSpace` that meets all of some requirements.

    Its steps depend on no clock. A search belongs to one thread.

    Attributes
    ----------
    lower_bound
        No row that meets the requirements costs less. It is infinite if there is proved to be none.
    best_row
        The cheapest row found that meets them however the model rounds, or None.
    best_cost
        Its `MoveSpace.compute_cost`, or infinity.
    is_finished
        Further steps change nothing: `lower_bound` has reached `best_cost` or the cutoff, or the
        rest of the gap is due to a rounding error bound or to sampling.
    is_sampled
        Some moves were not searched, so a gap that remains at the end proves nothing.
    """

    def __init__(self) -> None:
        self.lower_bound = 0.0
        self.best_row: Row | None = None
        self.best_cost = math.inf
        self.is_finished = False
        self.is_sampled = False

    @abstractmethod
    def run_steps(self, cutoff: float = math.inf) -> None:
        """Take a bounded number of steps.

        Parameters
        ----------
        cutoff
            Rows that cost this much or more need not be found. It never rises between calls.
        """
