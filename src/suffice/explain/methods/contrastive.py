"""Contrastive explanations: subset-minimal sets of features that can change the outcome.

They are defined in Ignatiev, Narodytska, Asher and Marques-Silva, "From Contrastive to Abductive
Explanations and Back Again" (2020).
"""

from contextlib import suppress
from functools import partial

from suffice._utils.bitsets import list_members
from suffice._utils.deadline import DEFAULT_TIMEOUT, Deadline
from suffice.algorithms.minimization import MinimizationResult, minimize_in_order
from suffice.algorithms.oracle import DualOracle
from suffice.exceptions import Timeout
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.methods.oracle_cache import CachingOracle, OracleCache
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.progress import open_deadline
from suffice.results.explanations import Contrast
from suffice.results.verdicts import Verdict


def find_contrastive(
    problem: ExplanationProblem, cache: OracleCache, deadline: Deadline
) -> Contrast | None:
    """Find one contrastive explanation, by minimizing a set on the dual oracle.

    Parameters
    ----------
    problem, cache, deadline
        The outcome to explain, the results of earlier checks on it, and the time limit.

    Returns
    -------
    Contrast or None
        None if nothing can change the outcome.

    Raises
    ------
    Timeout
        If it stays undecided whether the outcome can change.
    """
    problem.context.validate_searchable()
    candidates = problem.universe.candidates
    oracle = CachingOracle(problem, cache, deadline)
    order = oracle.search_oracle.sort_by_margin_cost(list_members(candidates))
    dual_oracle = DualOracle(oracle, candidates)
    can_change = dual_oracle.check_sufficiency(candidates)
    if can_change is None:
        raise deadline.build_timeout_error("Whether the outcome can change was not decided")
    if not can_change:
        return None
    freed = minimize_in_order(dual_oracle, candidates, order)
    verdict = None
    with suppress(Timeout):
        fixed = problem.all_features & ~freed.features
        verdict = CounterfactualExplainer(problem, deadline).find_nearest_refutation(fixed)
    # After a timeout the counterexample may not be the nearest, so it is found on first access.
    return build_contrast(problem, freed, deadline, None if deadline.timed_out else verdict)


def build_contrast(
    problem: ExplanationProblem,
    freed: MinimizationResult,
    deadline: Deadline,
    verdict: Verdict | None = None,
) -> Contrast:
    """Build the result for a set of features that can change the outcome.

    Parameters
    ----------
    problem
        The outcome to explain.
    freed
        That set, and those of its members that may be redundant.
    deadline
        Tells whether they are undecided because of a timeout.
    verdict
        Its counterexample. By default, one is searched for at the first access.

    Returns
    -------
    Contrast
    """
    fixed = problem.all_features & ~freed.features
    find_verdict = partial(_find_counterexample, problem, fixed)
    return Contrast(
        features=problem.get_feature_names(freed.features),
        undecided=problem.get_feature_names(freed.undecided),
        optimal=not freed.undecided,
        timed_out=bool(freed.undecided) and deadline.timed_out,
        claim=problem.claim,
        find_verdict=find_verdict if verdict is None else lambda: verdict,
    )


def _find_counterexample(problem: ExplanationProblem, fixed: int) -> Verdict:
    """Find a counterexample for `fixed`, under a deadline of its own."""
    with open_deadline(DEFAULT_TIMEOUT) as deadline:
        return CounterfactualExplainer(problem, deadline).find_nearest_refutation(fixed)
