"""Reasons: the features whose Shapley values work most towards an outcome."""

from typing import Any

from suffice._utils.bitsets import from_indices
from suffice._utils.deadline import Deadline
from suffice.exceptions import validate_count
from suffice.explain.attribution.shapley import compute_shapley_attribution, is_claim_background
from suffice.explain.methods.probabilistic import ProbabilisticExplainer
from suffice.explain.problems.base import ExplanationProblem
from suffice.results.attribution import Attribution, Reasons
from suffice.results.claims import PairwiseClaim
from suffice.space.space import FeatureName


def list_reasons(
    problem: ExplanationProblem, deadline: Deadline, count: int, over: Any, seed: int
) -> Reasons:
    """Select the reasons, and measure their error. See `Question.list_reasons`."""
    validate_count("count", count, minimum=1)
    is_pair = isinstance(problem.claim, PairwiseClaim)
    attribution = compute_shapley_attribution(problem, deadline, None if is_pair else over, seed)
    contributions = select_reasons(problem, attribution, count)
    fixed = find_fixed_features(problem, list(contributions))
    is_shapley_only = is_claim_background(over) or (isinstance(over, str) and over == "sample")
    error_over = None if is_shapley_only and not is_pair else over
    estimator = ProbabilisticExplainer(problem, deadline).create_estimator(error_over, seed, fixed)
    return Reasons(
        features=tuple(contributions),
        contributions=tuple(contributions.values()),
        error=estimator.measure_error(fixed),
        attribution=attribution,
        count=int(count),
        claim=problem.claim,
    )


def select_reasons(
    problem: ExplanationProblem, attribution: Attribution, count: int
) -> dict[FeatureName, float]:
    """Return the `count` greatest contributions towards the outcome. Ties keep column order."""
    given = problem.universe.given
    contributions = [
        (name, attribution.direction * value)
        for family, (name, value) in enumerate(attribution.values.items())
        if attribution.direction * value > 0 and not given >> family & 1
    ]
    return dict(sorted(contributions, key=lambda item: -item[1])[:count])


def find_fixed_features(problem: ExplanationProblem, names: list[FeatureName]) -> int:
    """Return the set of the problem's features that fixes the families `names` in every row."""
    families = from_indices([problem.context.families.index_by_name[name] for name in names])
    return families | families << problem.universe.copy_offset
