"""The curvature of the mistake count, and the approximation bounds that depend on it.

These are from Bounia and Koriche, "Approximating Probabilistic Explanations via Supermodular
Minimization", 2023. The mistake count is their μ. The model's features are Boolean here, so
fixing one halves the number of points in a box. An element of a set may be a family of several.
"""

import math
from collections.abc import Mapping

from suffice._utils.bitsets import from_indices, list_members
from suffice.algorithms.subset_selection.base import ErrorFunction, Incumbent
from suffice.algorithms.subset_selection.greedy import iterate_ascent


def compute_curvature(errors: ErrorFunction, within: Mapping[int, int]) -> float:
    """Compute how far the mistake count is from modular.

    Parameters
    ----------
    errors
        The error under the uniform distribution.
    within
        The number of Boolean features in each candidate.

    Returns
    -------
    float
        One minus the least ratio of the mistakes that a feature removes when it is added last, to
        those that it removes when it is added first.
    """

    def compute_mistakes(features: int) -> float:
        return _compute_mistake_fraction(errors.evaluate_set(features), features, within)

    all_features = from_indices(list(within))
    empty_mistakes, full_mistakes = compute_mistakes(0), compute_mistakes(all_features)
    ratios = []
    for feature in within:
        last_gain = compute_mistakes(all_features ^ 1 << feature) - full_mistakes
        first_gain = empty_mistakes - compute_mistakes(1 << feature)
        if first_gain > 0:
            ratios.append(last_gain / first_gain)
    return 1 - min(ratios, default=1.0)


def compute_descent_factor(curvature: float) -> float:
    """Return the bound on descent's error over the optimum: Proposition 2 of the poster."""
    if curvature == 0:
        return 1.0
    exponent = curvature / (1 - curvature) if curvature < 1 else math.inf
    return math.expm1(exponent) / exponent if exponent < 700 else math.inf


def compute_ascent_factor(curvature: float) -> float:
    """Return the bound on ascent's error over the optimum: Proposition 2 of the poster."""
    return 1 / (1 - curvature) if curvature < 1 else math.inf


def run_ascent_with_stopping_rule(
    errors: ErrorFunction, within: Mapping[int, int], size: int, curvature: float
) -> Incumbent:
    """Run greedy ascent with the stopping rule of the paper's Algorithm 2.

    Parameters
    ----------
    errors, within
        As for `compute_curvature`.
    size
        The paper's size limit k.
    curvature
        The result of `compute_curvature`.

    Returns
    -------
    Incumbent
        The best set that was visited. It can have more than `size` features.
    """
    best, gamma = Incumbent(errors, len(within)), max(1 / math.e, curvature)
    initial_mistakes = _compute_mistake_fraction(best.error, 0, within)
    if not (initial_mistakes and size):
        return best
    for step_count, step in enumerate(iterate_ascent(errors, list(within)), 1):
        best.consider_set(step.features, step.error)
        mistakes = _compute_mistake_fraction(step.error, step.features, within)
        if not mistakes:  # the rule is undefined here
            break
        if step_count >= size * math.ceil(math.log(initial_mistakes / (gamma * mistakes))):
            break
    return best


def _compute_mistake_fraction(error: float, features: int, sizes: Mapping[int, int]) -> float:
    """Return the mistake count of the set `features`, as a fraction of the whole space."""
    return math.ldexp(error, -sum(sizes[feature] for feature in list_members(features)))
