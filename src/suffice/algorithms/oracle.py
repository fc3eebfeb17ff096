"""The sufficiency oracle: all that the algorithms for proofs know of a question.

A sufficient set is a weak abductive explanation (WeakAXp), and a subset-minimal one is an abductive
explanation (AXp). Chiariello and Marques-Silva, "Formal Explanations of Black-Box Ranking
Functions", define both for rankings, and prove that sufficiency is monotone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class ScreeningResult(NamedTuple):
    """The members of a set that cannot be proved removable, as two bitsets."""

    necessary: int = 0  # the set does not suffice without any one of these
    undecided: int = 0  # without any one of these, rounding leaves it undecided


class MinimalSet(NamedTuple):
    """An abductive explanation or, unless `is_sufficient`, a contrastive one."""

    is_sufficient: bool
    features: int


class Oracle(Protocol):
    """A monotone predicate on sets of features: if a set suffices, so do its supersets."""

    def check_sufficiency(self, features: int) -> bool | None:
        """Decide whether fixing `features` guarantees the outcome.

        Parameters
        ----------
        features
            A bitset.

        Returns
        -------
        bool | None
            None if that is undecided. Unless `has_expired()`, another check may still be decided.
        """

    def screen_features(self, features: int) -> ScreeningResult:
        """Find members that cannot be removed, at about the cost of a single check.

        Parameters
        ----------
        features
            A sufficient set.

        Returns
        -------
        ScreeningResult
            Some, all or none of those members.
        """
        return ScreeningResult()

    def shrink_counterexample(self, order: Sequence[int]) -> int | None:
        """Undo as many changes of the last counterexample as possible, without searching.

        Parameters
        ----------
        order
            The candidates, in the order in which to try them.

        Returns
        -------
        int | None
            The candidates that stay changed: freeing them can change the outcome, but they need not
            be minimal. None if the oracle has no cheap method. Valid only after a refutation.
        """
        return None

    def has_expired(self) -> bool:
        """Poll the deadline, and return whether no further search can start."""
        return False


@dataclass(frozen=True)
class DualOracle(Oracle):
    """Decides whether freeing a set can change the outcome.

    Its minimal sets are the contrastive explanations (CXps), and its own dual is `oracle`.

    Parameters
    ----------
    oracle
        The sufficiency oracle.
    all_features
        The bitset of the features that are fixed unless they are freed.
    """

    oracle: Oracle
    all_features: int

    def check_sufficiency(self, features: int) -> bool | None:
        if not features:  # even if rounding leaves the outcome itself undecided
            return False
        holds = self.oracle.check_sufficiency(self.all_features & ~features)
        return None if holds is None else not holds

    def has_expired(self) -> bool:
        return self.oracle.has_expired()
