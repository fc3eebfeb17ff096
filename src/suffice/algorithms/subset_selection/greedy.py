"""Greedy searches for a set with a low error. Each yields the sets that it visits.

Descent and ascent are Algorithms 1 and 2 of Bounia and Koriche, "Approximating Probabilistic
Explanations via Supermodular Minimization", 2023. The paper compares sets of one size by their
mistake counts, which on Boolean features is the same order as by their errors.

In each function, `errors` is the error function and `within` lists the candidate features. A tie
goes to the earliest of those.
"""

from collections.abc import Iterator, Sequence

from suffice._utils.bitsets import from_indices
from suffice.algorithms.subset_selection.base import ErrorFunction, EvaluatedSet, is_less


def iterate_descent(errors: ErrorFunction, within: Sequence[int]) -> Iterator[EvaluatedSet]:
    """Start from all of `within`, and keep removing the feature that leaves the least error."""
    all_features = from_indices(within)
    yield EvaluatedSet(all_features, errors.evaluate_set(all_features))
    yield from _iterate_toggles(errors, all_features, list(within))


def iterate_ascent(errors: ErrorFunction, within: Sequence[int]) -> Iterator[EvaluatedSet]:
    """Start from the empty set, and keep adding the feature that leaves the least error."""
    return _iterate_toggles(errors, 0, list(within))


def iterate_swaps(
    errors: ErrorFunction, within: Sequence[int], start: EvaluatedSet
) -> Iterator[EvaluatedSet]:
    """Swap each member of `start` in turn for its best substitute, until no swap lowers the error.

    It also yields the intermediate sets, which lack one member.
    """
    current = start
    queue = [feature for feature in within if start.features >> feature & 1]
    stable_count = 0  # consecutive members that have no better substitute
    while stable_count < len(queue) < len(within) and current.error:
        remainder = current.features & ~(1 << queue[0])
        substitutes = [feature for feature in within if feature not in queue]
        step = _find_best_toggle(errors, remainder, substitutes, current.error)
        yield EvaluatedSet(remainder, errors.evaluate_set(remainder))
        if is_less(step.error, current.error):
            current, queue[0] = step, step.toggled_feature
            stable_count = 0
            yield current
        queue.append(queue.pop(0))
        stable_count += 1


def _iterate_toggles(
    errors: ErrorFunction, features: int, remaining: list[int]
) -> Iterator[EvaluatedSet]:
    """Toggle every feature of `remaining`, each time the one that leaves the least error."""
    while remaining:
        step = _find_best_toggle(errors, features, remaining)
        remaining.remove(step.toggled_feature)
        features = step.features
        yield step


def _find_best_toggle(
    errors: ErrorFunction, features: int, toggled: list[int], cutoff: float = 1.0
) -> EvaluatedSet:
    """Return the first neighbor of `features` whose error is the least, up to rounding."""
    neighbor_errors = errors.evaluate_neighbors(features, toggled, cutoff)
    min_error = min(neighbor_errors)
    index = next(i for i, error in enumerate(neighbor_errors) if not is_less(min_error, error))
    return EvaluatedSet(features ^ 1 << toggled[index], neighbor_errors[index], toggled[index])
