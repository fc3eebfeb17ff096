"""Verification of Shapley values, and of the reasons that were selected by them."""

from typing import Any

from suffice._utils.deadline import Deadline
from suffice.exceptions import InvalidDataError, format_feature_name
from suffice.explain.attribution.reasons import find_fixed_features, select_reasons
from suffice.explain.attribution.shapley import CLAIM_BACKGROUNDS, ShapleyExplainer
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.sampling.background_factory import BackgroundSpec
from suffice.results.attribution import Attribution, Reasons
from suffice.results.claims import PairwiseClaim
from suffice.workflows.verification.assertions import check_condition, check_equal, check_subspace
from suffice.workflows.verification.probabilistic import ErrorChecker

RELATIVE_TOLERANCE = 1e-9  # of the payoffs, since a value may be a small difference of large sums


def check_shapley_attribution(
    attribution: Attribution, problem: ExplanationProblem, deadline: Deadline, data: Any
) -> None:
    """Compute Shapley values again, from the recorded draws if they were sampled, and compare.

    Parameters
    ----------
    attribution
        The untrusted answer.
    problem, deadline
        Its question, built from the model, and the time limit.
    data
        The rows of its background, or None.

    Raises
    ------
    RefutationError
        If the answer is false.
    Timeout
        If that cannot be decided.
    InvalidDataError
        If the answer needs `data`, and that is None.
    """
    over = _resolve_over(attribution, problem, data)
    explainer = ShapleyExplainer(problem, deadline, over, attribution.space)
    if attribution.exact:
        shapley = explainer.compute_exact_values()
        check_condition(shapley, "These Shapley values cannot have been computed exactly.")
        assert shapley is not None
    else:
        check_condition(
            attribution.draws > 0 and attribution.seed >= 0,
            "Sampled Shapley values need draws, and a seed that is not negative.",
        )
        shapley = explainer.repeat_sampling(attribution.seed, attribution.draws)
        # A timeout of the exact method leaves no trace in the draws.
        shapley = shapley._replace(timed_out=shapley.timed_out or attribution.timed_out)
    actual = explainer.build_attribution(shapley, attribution.seed)
    check_condition(
        attribution.fingerprint == actual.fingerprint,
        "The Shapley values were computed against other rows than these.",
    )
    for name in ("method", "units", "direction", "rows", "draws", "proof_count", "timed_out"):
        description = f"the attribution's `{name}`"
        check_equal(description, getattr(attribution, name), getattr(actual, name))
    magnitude = abs(shapley.values).sum() + abs(shapley.baseline) + abs(shapley.raw_score)
    recorded_numbers, actual_numbers = _list_numbers(attribution), _list_numbers(actual)
    check_equal("the attributed features", [*recorded_numbers], [*actual_numbers])
    for description, recorded in recorded_numbers.items():
        expected = actual_numbers[description]
        if recorded is None or not abs(recorded - expected) <= RELATIVE_TOLERANCE * magnitude:
            check_equal(description, recorded, expected)


def check_reasons(
    reasons: Reasons, problem: ExplanationProblem, deadline: Deadline, data: Any
) -> None:
    """Check the attribution, the selection and the error. See `check_shapley_attribution`."""
    check_shapley_attribution(reasons.attribution, problem, deadline, data)
    check_condition(reasons.count >= 1, "`count` must be at least 1.")
    expected = select_reasons(problem, reasons.attribution, reasons.count)
    check_equal("the reasons", reasons.features, tuple(expected))
    check_equal("the contributions", reasons.contributions, tuple(expected.values()))
    fixed = find_fixed_features(problem, list(expected))
    check_condition(
        reasons.error.features == problem.get_feature_names(fixed),
        "The error is of other features than the reasons.",
    )
    ErrorChecker(problem, deadline, data).check_error(reasons.error)


def _resolve_over(attribution: Attribution, problem: ExplanationProblem, data: Any) -> Any:
    """Check that the recorded background suits the question, and return it as an `over`."""
    over, claim = attribution.over, problem.claim
    row_backgrounds = "uniform", "data", "contrast", "sample", "table", "query", *CLAIM_BACKGROUNDS
    allowed = (None,) if isinstance(claim, PairwiseClaim) else row_backgrounds
    check_condition(over in allowed, f"This question has no Shapley values over {over!r}.")
    if over == "uniform":
        check_subspace(attribution.space, problem.space)
        return over
    check_condition(attribution.space is None, 'Only "uniform" has a space.')
    if over is None or over in CLAIM_BACKGROUNDS:
        return over
    if data is None:
        raise InvalidDataError(
            "These Shapley values were computed against rows that the record does not hold. "
            "Pass them as `data`."
        )
    return BackgroundSpec(over, data)


def _list_numbers(attribution: Attribution) -> dict[str, Any]:
    """Return the numbers of an attribution that are in its units, by their descriptions."""
    numbers = {"the baseline": attribution.baseline, "the raw score": attribution.raw_score}
    for kind, values in (
        ("value", attribution.values),
        ("standard error", attribution.standard_errors),
    ):
        for name, value in values.items():
            numbers[f"the {kind} of {format_feature_name(name)}"] = value
    return numbers
