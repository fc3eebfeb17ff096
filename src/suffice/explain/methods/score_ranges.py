"""The minimum and the maximum of each score of a problem, with some features fixed."""

from functools import partial

from suffice._utils.deadline import Deadline
from suffice.engines.base import Search
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.pairwise import PairwiseOracle
from suffice.explain.progress import summarize_progress
from suffice.results.claims import ThresholdClaim, TopKClaim
from suffice.results.verdicts import Ranges


def compute_score_ranges(problem: ExplanationProblem, features: int, deadline: Deadline) -> Ranges:
    """Bound each score from both sides.

    The outcome is decided first, so that the ranges still imply it after a timeout.

    Parameters
    ----------
    problem
        The outcome to explain.
    features
        The set of fixed features.
    deadline
        The time limit of the call.

    Returns
    -------
    Ranges
        Exact, or too wide if the deadline expired.

    Raises
    ------
    SufficeError
        If the model gives no score, or the engine cannot search a free feature's domain.
    """
    claim, range_searches = problem.claim, problem.create_range_searches()
    problem.context.validate_searchable(features)
    oracle = problem.create_oracle(deadline)
    boxes = oracle.build_boxes(features)
    proved_threshold = None
    if len(range_searches) > 1:
        upper, lower = range_searches if claim.is_above_boundary else range_searches[::-1]
        sides = [(upper.row_index, upper.minimum_search), (lower.row_index, lower.maximum_search)]
        PairwiseOracle(problem.context, sides, deadline).check_boxes(boxes)
    elif isinstance(claim, TopKClaim | ThresholdClaim) and oracle.check_boxes(boxes):
        proved_threshold = claim.threshold

    searches = []
    for range_search in range_searches:
        for search in (range_search.minimum_search, range_search.maximum_search):
            search.set_box(boxes[range_search.row_index])
            searches.append(search)
    while pending := list(filter(_can_tighten, searches)):
        for search in pending:
            search.tighten_bounds(search.lower_bound)
        if deadline.has_expired(partial(summarize_progress, "Bounding scores", pending)):
            break

    ends = []
    for range_search in range_searches:
        low = 0.0 - range_search.minimum_search.upper_bound  # negation would give -0.0
        high = range_search.maximum_search.upper_bound
        if proved_threshold is not None and claim.is_above_boundary:
            low = max(low, proved_threshold)
        elif proved_threshold is not None:
            high = min(high, proved_threshold)
        ends.append((low, high))
    return Ranges(
        features=problem.get_feature_names(features),
        ends=tuple(ends),
        timed_out=any(map(_can_tighten, searches)),
        claim=claim,
    )


def _can_tighten(search: Search) -> bool:
    """Return whether more steps can narrow the bounds of `search`."""
    return search.lower_bound < search.upper_bound and not search.is_converged
