"""The optimal subset, by depth-first branch and bound."""

import math
from collections.abc import Sequence

from suffice._utils.bitsets import from_indices
from suffice.algorithms.subset_selection.base import ErrorFunction, Incumbent


def search_optimum(
    errors: ErrorFunction, within: Sequence[int], best: Incumbent, step_budget: float = math.inf
) -> bool:
    """Consider every subset that could be better than the incumbent.

    Parameters
    ----------
    errors
        The error function.
    within
        The candidate features.
    best
        The incumbent, which is updated in place.
    step_budget
        With lower bounds, the search stops after this many steps. Without them its cost is known
        in advance, and it does not start if that is greater.

    Returns
    -------
    bool
        Whether the search finished, so that `best` is optimal.
    """
    if errors.has_lower_bounds:
        max_step_count = errors.step_count + step_budget
    elif _is_exhaustive_search_affordable(errors, len(within), best.size_limit, step_budget):
        max_step_count = math.inf
    else:
        return False

    # A node is a set, the candidates that may be added to it, and whether those are sorted.
    stack = [(0, list(within), False)]
    while stack:
        features, candidates, is_sorted = stack.pop()
        if not _is_promising(errors, features, candidates, best):
            continue
        if errors.step_count > max_step_count:
            return False
        if not is_sorted:
            neighbor_errors = errors.evaluate_neighbors(features, candidates, best.error_cutoff)
            error, feature = min(zip(neighbor_errors, candidates, strict=True))
            best.consider_set(features | 1 << feature, error)
            if features.bit_count() + 2 > best.size_limit:
                continue
            candidates = _sort_by_impact(candidates, neighbor_errors, errors.evaluate_set(features))
        first, *rest = candidates
        stack += [(features, rest, True), (features | 1 << first, rest, False)]
    return True


def _sort_by_impact(candidates: list[int], new_errors: list[float], error: float) -> list[int]:
    """Sort the candidates by how much adding them changes `error`, the greatest change first."""
    # Helpful features find good sets early, and deciding harmful ones tightens the lower bounds.
    impacts = [max(error - new_error, 0.3 * (new_error - error)) for new_error in new_errors]
    return [candidates[i] for i in sorted(range(len(impacts)), key=lambda i: -impacts[i])]


def _is_promising(
    errors: ErrorFunction, features: int, candidates: list[int], best: Incumbent
) -> bool:
    """Return whether adding some of `candidates` to `features` could improve on `best`."""
    size = features.bit_count()
    max_added = min(best.size_limit - size, len(candidates))
    if max_added < 1:
        return False
    if not errors.has_lower_bounds:
        return True
    bounds = errors.compute_lower_bounds(features, from_indices(candidates), max_added)
    return any(
        best.is_improved_by(size + added, bounds[added]) for added in range(1, max_added + 1)
    )


def _is_exhaustive_search_affordable(
    errors: ErrorFunction, feature_count: int, max_size: int, step_budget: float
) -> bool:
    """Return whether evaluating every set up to `max_size` takes at most `step_budget` steps."""
    if step_budget == math.inf:
        return True
    step_count = 0.0
    for size in range(1, min(max_size, feature_count) + 1):
        call_count = math.comb(feature_count - 1, size - 1)
        step_count += call_count * errors.estimate_steps(size, feature_count // size)
        if step_count > step_budget:
            return False
    return True
