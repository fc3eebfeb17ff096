"""Verification of one answer: its claim, and then the check for its type."""

from dataclasses import fields
from typing import Any

from suffice._utils.deadline import Deadline
from suffice.explain.methods.probabilistic import ProbabilisticExplainer
from suffice.explain.methods.score_ranges import compute_score_ranges
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.progress import open_deadline
from suffice.results.attribution import Attribution, Reasons
from suffice.results.base import Answer
from suffice.results.claims import Claim, TopKClaim
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import (
    AbductiveExplanation,
    Approximation,
    Contrast,
    Enumeration,
    ProbabilisticExplanation,
    Rule,
)
from suffice.results.recourse import Recourse
from suffice.results.verdicts import Error, Fact, Ranges, Verdict
from suffice.workflows.verification.assertions import (
    RefutationError,
    check_equal,
    check_subspace,
    is_close,
)
from suffice.workflows.verification.attribution import check_reasons, check_shapley_attribution
from suffice.workflows.verification.formal_attribution import check_formal_attribution
from suffice.workflows.verification.probabilistic import ErrorChecker
from suffice.workflows.verification.proofs import ProofChecker
from suffice.workflows.verification.recourse import RecourseChecker
from suffice.workflows.verification.values import check_rule, check_what_if


def check_answer(
    answer: Answer, problem: ExplanationProblem, data: Any = None, timeout: float | None = None
) -> None:
    """Prove every statement of an answer again, with an empty oracle cache.

    Parameters
    ----------
    answer
        The untrusted answer.
    problem
        Its question, built from the model.
    data
        The rows that its error was measured over, if any.
    timeout
        The time limit in seconds, or None.

    Raises
    ------
    RefutationError
        If the answer is false.
    Timeout
        If that cannot be decided.
    InvalidDataError
        If the answer needs `data`, and that is None.
    """
    problem.context.bound_model.validate_unchanged()
    _check_claim(answer.claim, problem.claim)
    with open_deadline(timeout) as deadline:
        proof_checker = ProofChecker(problem, deadline)
        error_checker = ErrorChecker(problem, deadline, data)
        match answer:
            case AbductiveExplanation():
                proof_checker.check_proof(answer)
            case Contrast():
                proof_checker.check_contrast(answer)
            case Verdict():
                proof_checker.check_verdict(answer)
            case Enumeration():
                proof_checker.check_enumeration(answer)
            case ProbabilisticExplanation():
                error_checker.check_short_explanation(answer)
            case Error():
                error_checker.check_error(answer)
            case Approximation():
                error_checker.check_approximation(answer)
            case Attribution(method="formal"):
                check_formal_attribution(answer, problem, deadline)
            case Attribution():
                check_shapley_attribution(answer, problem, deadline, data)
            case Reasons():
                check_reasons(answer, problem, deadline, data)
            case Rule():
                check_rule(answer, problem, deadline)
            case WhatIf():
                check_what_if(answer, problem, deadline)
            case Recourse():
                RecourseChecker(answer, problem, deadline).check_recourse()
            case Ranges():
                _check_ranges(answer, problem, deadline)
            case Fact(best=ProbabilisticExplanation()):
                error_checker.check_best_set(answer)
            case Fact():
                _check_fact(answer, problem, deadline, proof_checker)
            case _:
                raise NotImplementedError(f"{type(answer).__name__} has no verification.")


def _check_claim(recorded: Claim, actual: Claim) -> None:
    """Check the recorded question and its outcome against those that the model gives."""
    for field in fields(actual):
        if field.compare and field.name not in ("ids", "query"):  # these two are only labels
            description = f"the {field.name.replace('_', ' ')}"
            check_equal(description, getattr(recorded, field.name), getattr(actual, field.name))
    # Scores are compared with a tolerance, within which the outcome could still differ.
    if isinstance(recorded, TopKClaim) and isinstance(actual, TopKClaim):
        check_equal("the rank", recorded.rank, actual.rank)
    check_equal("the side of the boundary", recorded.is_above_boundary, actual.is_above_boundary)


def _check_ranges(ranges: Ranges, problem: ExplanationProblem, deadline: Deadline) -> None:
    """Check that score ranges are exact or, if they timed out, contain the exact ones."""
    actual = compute_score_ranges(problem, problem.resolve_features(ranges.features), deadline)
    check_equal("the number of ranges", len(ranges.ends), len(actual.ends))
    contains_actual = all(
        low <= actual_low and actual_high <= high
        for (low, high), (actual_low, actual_high) in zip(ranges.ends, actual.ends, strict=True)
    )
    if is_close(ranges.ends, actual.ends) or (contains_actual and ranges.timed_out):
        return
    if actual.timed_out:
        raise deadline.build_timeout_error("The ranges were not computed")
    raise RefutationError(f"The record is wrong about the ranges, which are {actual.ends}.")


def _check_fact(
    fact: Fact, problem: ExplanationProblem, deadline: Deadline, proof_checker: ProofChecker
) -> None:
    """Check a bare value. For a method that returns an explanation, the value is None."""
    explainer = proof_checker.abductive_explainer
    features = problem.resolve_features(fact.features)
    actual: object
    match fact.method:
        case "margin":
            proof_checker.check_margin(fact.value, explainer.compute_margin(features))
            return
        case "mistakes":
            check_subspace(fact.space, problem.space)
            actual = ProbabilisticExplainer(problem, deadline, fact.space).count_mistakes(features)
        case "relevance" if fact.value is not None:
            (feature,) = fact.features
            actual = explainer.decide_relevance(feature)
            if actual is None:
                raise deadline.build_timeout_error("The relevance was not decided")
        case "sufficient":
            actual = "a proof" if proof_checker.is_sufficient(features) else None
        case "strongest":
            actual = None if explainer.find_strongest(fact.max_size) is None else "a proof"
        case "contrastive":
            actual = None if proof_checker.is_sufficient(0) else "a change"
        case _:
            raise deadline.build_undecided_error("The record states only that nothing was found")
    check_equal(f"the {fact.method}", fact.value, actual)
