"""Racing: finding the best feature to fix without evaluating every candidate on every sample.

Fixing one more feature corrects some of the current mistakes and makes few new ones. So the count
of mistakes on the *hard* samples, which are the current mistakes, is a lower bound that eliminates
most candidates. Only the survivors are evaluated on the remaining samples.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.engines.masking import NO_TOGGLE, Toggle
from suffice.explain.sampling.distributions import SampledDistribution

INITIAL_BATCH_SIZE = 2  # survivors
BATCH_GROWTH_FACTOR = 8

type MistakePredicate = Callable[[NDArray[Any]], NDArray[Any]]
"""Maps model outputs, along the first axis, to whether they change the outcome."""


def race_candidates(
    distribution: SampledDistribution,
    is_mistake: MistakePredicate,
    fixed: int,
    candidates: list[Toggle],
    cutoff: float,
) -> tuple[list[float], list[bool]]:
    """Compute the error after adding each candidate, or a lower bound if it cannot be the best.

    Parameters
    ----------
    distribution
        The output distribution of the question's one varying row.
    is_mistake
        Defines the mistakes.
    fixed
        The model's features that the current set fixes.
    candidates
        The features that each candidate fixes in addition.
    cutoff
        The greatest error that has to be exact.

    Returns
    -------
    errors : list of float
        For each candidate, its error, or a lower bound that exceeds `cutoff` or another error.
    is_exact : list of bool
        For each candidate, whether it was evaluated on every sample.
    """
    sample_count = distribution.sample_count
    (is_hard,) = _find_mistakes(distribution, is_mistake, fixed, [NO_TOGGLE])
    is_hard &= is_hard.cumsum() <= _compute_hard_sample_limit(distribution, cutoff)
    mistake_counts = np.zeros(len(candidates), int)
    if is_hard.any():
        hard_samples = distribution.select_samples(is_hard)
        mistake_counts += _find_mistakes(hard_samples, is_mistake, fixed, candidates).sum(axis=1)
    if is_hard.all():
        return (mistake_counts / sample_count).tolist(), [True] * len(candidates)

    is_exact = np.zeros(len(candidates), np.bool)
    easy_samples = distribution.select_samples(~is_hard)
    batch_size = INITIAL_BATCH_SIZE
    while True:
        survivors = np.flatnonzero(~is_exact & (mistake_counts / sample_count <= cutoff)).tolist()
        if not survivors:
            return (mistake_counts / sample_count).tolist(), is_exact.tolist()
        batch = sorted(survivors, key=mistake_counts.__getitem__)[:batch_size]
        toggled = [candidates[index] for index in batch]
        mistakes = _find_mistakes(easy_samples, is_mistake, fixed, toggled)
        mistake_counts[batch] += mistakes.sum(axis=1)
        is_exact[batch] = True
        cutoff = min(cutoff, mistake_counts[batch].min() / sample_count)
        batch_size *= BATCH_GROWTH_FACTOR


def is_racing_cheaper(
    distribution: SampledDistribution, candidates: list[Toggle], error: float, cutoff: float
) -> bool:
    """Return whether a race is expected to be clearly cheaper than a full evaluation.

    Parameters
    ----------
    distribution, candidates, cutoff
        As for `race_candidates`.
    error
        The error of the current set.

    Returns
    -------
    bool
    """
    mistake_count = error * distribution.sample_count
    hard_count = int(min(mistake_count, _compute_hard_sample_limit(distribution, cutoff)))
    toggle_size = sum(map(len, candidates)) / len(candidates)
    racing_cost = (
        distribution.estimate_cost(0, 1)
        + distribution.estimate_cost(0, len(candidates), toggle_size, hard_count)
        + distribution.estimate_cost(0, 1 + INITIAL_BATCH_SIZE, toggle_size)
    )
    return racing_cost < 0.9 * distribution.estimate_cost(0, len(candidates), toggle_size)


def compute_lower_bound(
    distribution: SampledDistribution, is_mistake: MistakePredicate, features: int
) -> float:
    """Bound the error of a set from below, on the samples that are mistakes of the empty set.

    Parameters
    ----------
    distribution, is_mistake
        As for `race_candidates`.
    features
        The model's features that the set fixes.

    Returns
    -------
    float
        The bound; 0 if half of the samples or more are hard, since it would then save little.
    """
    (is_hard,) = _find_mistakes(distribution, is_mistake, 0, [NO_TOGGLE])
    if not 0 < is_hard.mean() < 0.5:
        return 0.0
    hard_samples = distribution.select_samples(is_hard)
    mistakes = _find_mistakes(hard_samples, is_mistake, features, [NO_TOGGLE])
    return int(mistakes.sum()) / distribution.sample_count


def _compute_hard_sample_limit(distribution: SampledDistribution, cutoff: float) -> float:
    """Return how many hard samples are enough for a poor candidate to exceed `cutoff`."""
    return 32 + 4 * cutoff * distribution.sample_count


def _find_mistakes(
    distribution: SampledDistribution,
    is_mistake: MistakePredicate,
    fixed: int,
    toggled: list[Toggle],
) -> NDArray[Any]:
    """Return a Boolean array of the mistakes, with shape (candidates, samples)."""
    batches = distribution.iter_samples(fixed, toggled)
    return np.concatenate([is_mistake(batch.outputs) for batch in batches])
