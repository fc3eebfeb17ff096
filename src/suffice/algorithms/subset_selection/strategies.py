"""The strategies behind the `method` argument of `short`.

A strategy takes the error function, the candidate features and the incumbent. It improves the
incumbent in place, so that survives a `Timeout`, and returns whether it is proved optimal.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from suffice.algorithms.subset_selection.base import ErrorFunction, EvaluatedSet, Incumbent
from suffice.algorithms.subset_selection.exact import search_optimum
from suffice.algorithms.subset_selection.greedy import (
    iterate_ascent,
    iterate_descent,
    iterate_swaps,
)

STEP_BUDGET = 1e8
EXTRA_CANDIDATE_COUNT = 5  # that descent gets beyond those of ascent, if it cannot afford all

type SelectionStrategy = Callable[[ErrorFunction, Sequence[int], Incumbent], bool]


def select_by_ascent(errors: ErrorFunction, within: Sequence[int], best: Incumbent) -> bool:
    """Run greedy ascent up to the size limit."""
    _run_ascent(errors, within, best)
    return False


def select_by_descent(errors: ErrorFunction, within: Sequence[int], best: Incumbent) -> bool:
    """Run greedy descent down to the empty set."""
    _consider_sets(iterate_descent(errors, within), best)
    return False


def select_optimum(errors: ErrorFunction, within: Sequence[int], best: Incumbent) -> bool:
    """Run branch and bound to the end, from a greedy incumbent."""
    if errors.has_lower_bounds:
        _run_ascent(errors, within, best)
    elif select_automatically(errors, within, best):  # the result if the full search times out
        return True
    return search_optimum(errors, within, best)


def select_automatically(errors: ErrorFunction, within: Sequence[int], best: Incumbent) -> bool:
    """Find the optimum if that takes few steps, or else improve both greedy results by swaps."""
    visited = _run_ascent(errors, within, best)
    # Sizes are coarse, so a long search or descent rarely finds a smaller set that meets a target.
    step_budget = STEP_BUDGET / 20 if best.target_error and best.meets_target else STEP_BUDGET
    if search_optimum(errors, within, best, step_budget):
        return True
    initial_size_limit = best.size_limit
    candidates = _select_candidates(errors, within, visited, step_budget / 4)
    is_large = candidates is not within
    if not is_large:
        visited += _consider_sets(iterate_descent(errors, within), best)
    elif not (best.target_error and best.meets_target):
        step_count = len(candidates) - best.size_limit  # ascent has visited the smaller sizes
        visited += _consider_sets(islice(iterate_descent(errors, candidates), step_count + 1), best)
    size = None
    while best.size_limit > 0 and best.size_limit != size:  # if one meets the target, try smaller
        size = best.size_limit
        starts = (step for step in visited if step.features.bit_count() == size)
        start = min(starts, key=lambda step: step.error)
        _consider_sets(iterate_swaps(errors, candidates, start), best)
    # Without a target, a set that no single removal improves hardly ever has a better subset.
    subset_budget = 0 if is_large and not best.meets_target else step_budget / 4
    remove_redundant_features(errors, within, best, subset_budget)
    # A lower size limit may have made the exact search affordable.
    has_lower_limit = best.size_limit < initial_size_limit
    return has_lower_limit and search_optimum(errors, within, best, step_budget)


SELECTION_STRATEGIES: dict[str, SelectionStrategy] = {
    "auto": select_automatically,
    "ascent": select_by_ascent,
    "descent": select_by_descent,
    "optimal": select_optimum,
}


def remove_redundant_features(
    errors: ErrorFunction, within: Sequence[int], best: Incumbent, step_budget: float = STEP_BUDGET
) -> None:
    """Replace the incumbent with a better subset of itself, until there is none.

    The error is not monotone, so this tries whole subsets as well as single removals.

    Parameters
    ----------
    errors, within, best
        As for a strategy.
    step_budget
        For each search of the subsets.
    """
    previous = None
    while best.features and best.features != previous:
        previous = best.features
        members = [feature for feature in within if previous >> feature & 1]
        neighbor_errors = errors.evaluate_neighbors(previous, members)
        error, feature = min(zip(neighbor_errors, members, strict=True))
        best.consider_set(previous & ~(1 << feature), error)
        search_optimum(errors, members, best, step_budget)


def _run_ascent(
    errors: ErrorFunction, within: Sequence[int], best: Incumbent
) -> list[EvaluatedSet]:
    """Run ascent for as long as a larger set could improve `best`, and return its sets."""
    steps = iterate_ascent(errors, within)
    visited: list[EvaluatedSet] = []
    while len(visited) < min(best.size_limit, len(within)):
        step = next(steps)
        best.consider_set(step.features, step.error)
        visited.append(step)
    return visited


def _select_candidates(
    errors: ErrorFunction,
    within: Sequence[int],
    ascent_steps: list[EvaluatedSet],
    step_budget: float,
) -> Sequence[int]:
    """Return `within` if descent can afford it, or else the features that ranked best in ascent."""
    feature_count = len(within)
    if feature_count * errors.estimate_steps(feature_count // 2, feature_count // 2) <= step_budget:
        return within
    best_ranks: dict[int, int] = {}
    for features in (0, *(step.features for step in ascent_steps[:-1])):
        remaining = [feature for feature in within if not features >> feature & 1]
        ranking = sorted(
            zip(errors.evaluate_neighbors(features, remaining), remaining, strict=True)
        )
        for rank, (_, feature) in enumerate(ranking):
            best_ranks[feature] = min(rank, best_ranks.get(feature, rank))
    best_ranks |= {step.toggled_feature: -1 for step in ascent_steps}
    best_first = sorted(best_ranks, key=best_ranks.__getitem__)
    return sorted(best_first[: len(ascent_steps) + EXTRA_CANDIDATE_COUNT])


def _consider_sets(steps: Iterable[EvaluatedSet], best: Incumbent) -> list[EvaluatedSet]:
    """Update `best` with each of `steps` as it is produced, and return them."""
    visited = []
    for step in steps:
        best.consider_set(step.features, step.error)
        visited.append(step)
    return visited
