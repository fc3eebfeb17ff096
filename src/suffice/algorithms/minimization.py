"""Subset-minimal sets of a monotone predicate.

From the same start and order, deletion, progression and QuickXplain return the same set, provided
that every check is decided.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from suffice._utils.bitsets import from_indices, select_members
from suffice.algorithms.oracle import Oracle

MIN_SCREENED_FEATURES = 32  # from this many, `screen_features` is faster than a check of each
MAX_DELETION_FEATURES = 256  # beyond this many, a check of each is too slow


class MinimizationResult(NamedTuple):
    """A sufficient set, which is subset-minimal if none of it is undecided."""

    features: int
    undecided: int  # the members that were kept only because their check was undecided


type Minimizer = Callable[[Oracle, int, Sequence[int]], MinimizationResult]


def minimize_by_deletion(oracle: Oracle, start: int, order: Sequence[int]) -> MinimizationResult:
    """Remove each feature in turn if the rest still suffices.

    This is Algorithm 1 of Chiariello and Marques-Silva, "Formal Explanations of Black-Box Ranking
    Functions", after its first check.

    Parameters
    ----------
    oracle
        The predicate.
    start
        A sufficient set.
    order
        The members of `start` that may be removed, in the order in which to try them.

    Returns
    -------
    MinimizationResult
        After a timeout, all the features that were not tried are undecided.
    """
    kept, undecided = start, 0
    for index, feature in enumerate(order):
        holds = oracle.check_sufficiency(kept & ~(1 << feature))
        if holds:
            kept &= ~(1 << feature)
        elif holds is None and oracle.has_expired():
            return MinimizationResult(kept, undecided | from_indices(order[index:]))
        elif holds is None:
            undecided |= 1 << feature
    return MinimizationResult(kept, undecided)


def minimize_by_progression(oracle: Oracle, start: int, order: Sequence[int]) -> MinimizationResult:
    """Remove runs of doubling length, and bisect a run that fails for its first necessary feature.

    Marques-Silva, Janota and Belov, "Minimal Sets over Monotone Predicates in Boolean Formulae",
    2013. The parameters and the result are those of `minimize_by_deletion`.
    """
    kept, undecided = start, 0
    index, run_length = 0, 1
    while run := order[index : index + run_length]:
        remainder = kept & ~from_indices(run)
        holds = oracle.check_sufficiency(remainder)
        if holds:
            kept = remainder
            index += run_length
            run_length *= 2
            continue
        while half := run[: len(run) // 2]:
            remainder = kept & ~from_indices(half)
            half_holds = oracle.check_sufficiency(remainder)
            if half_holds:
                kept, run = remainder, run[len(half) :]
                index += len(half)
            else:
                run, holds = half, half_holds
        if holds is None and oracle.has_expired():
            return MinimizationResult(kept, undecided | from_indices(order[index:]))
        if holds is None:
            undecided |= 1 << run[0]
        index, run_length = index + 1, 1

        if len(order) - index < MIN_SCREENED_FEATURES:
            continue
        screening = oracle.screen_features(kept)
        if screening.necessary or screening.undecided:
            # Skip the necessary features. Skip the undecided ones only if they are too many to
            # check one by one, since a check may still decide one by finding a tie.
            skipped = screening.undecided & from_indices(order[index:])
            if skipped.bit_count() <= MAX_DELETION_FEATURES:
                skipped = 0
            undecided = (undecided | skipped) & ~screening.necessary
            order = select_members(order[index:], kept & ~screening.necessary & ~skipped)
            index = 0
    return MinimizationResult(kept, undecided)


def minimize_by_quickxplain(oracle: Oracle, start: int, order: Sequence[int]) -> MinimizationResult:
    """Remove all the features, or else as much as possible of each half in turn.

    Junker, "QuickXplain: Preferred Explanations and Relaxations for Over-Constrained Problems",
    2004. The parameters and the result are those of `minimize_by_deletion`.
    """
    kept, undecided = start, 0

    def remove_run(run: Sequence[int], *, is_refuted: bool) -> bool:
        """Remove as much of `run` as possible, and return whether one check removed all of it."""
        nonlocal kept, undecided
        holds = False if is_refuted else oracle.check_sufficiency(kept & ~from_indices(run))
        if holds:
            kept &= ~from_indices(run)
        elif holds is None and oracle.has_expired():
            undecided |= from_indices(run)
        elif middle := len(run) // 2:
            is_first_half_removed = remove_run(run[:middle], is_refuted=False)
            remove_run(run[middle:], is_refuted=is_first_half_removed and holds is False)
        elif holds is None:
            undecided |= from_indices(run)
        return bool(holds)

    remove_run(order, is_refuted=False)
    return MinimizationResult(kept, undecided)


def minimize_in_order(oracle: Oracle, start: int, order: Sequence[int]) -> MinimizationResult:
    """Run the faster method for an `order` that need not begin with a long removable run.

    The parameters and the result are those of `minimize_by_deletion`.
    """
    if len(order) <= MAX_DELETION_FEATURES:
        return minimize_by_deletion(oracle, start, order)
    return minimize_by_progression(oracle, start, order)


def find_sufficient_prefix(oracle: Oracle, start: int, order: Sequence[int]) -> list[int]:
    """Add features one at a time until the set suffices.

    Parameters
    ----------
    oracle
        The predicate.
    start
        The set to add to.
    order
        The features to add. With all of them, `start` must suffice.

    Returns
    -------
    list[int]
        The shortest prefix of `order` that is proved to suffice; after a timeout, all of it.
    """
    features = start
    for length, feature in enumerate(order):
        holds = oracle.check_sufficiency(features)
        if holds:
            return list(order[:length])
        if holds is None and oracle.has_expired():
            break
        features |= 1 << feature
    return list(order)
