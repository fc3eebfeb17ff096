"""Verification of formal attribution, by enumerating the same proofs again."""

from dataclasses import fields

from suffice._utils.deadline import Deadline
from suffice.exceptions import format_feature_name
from suffice.explain.methods.formal_attribution import compute_formal_attribution
from suffice.explain.methods.oracle_cache import OracleCache
from suffice.explain.problems.base import ExplanationProblem
from suffice.results.attribution import Attribution
from suffice.workflows.verification.assertions import RefutationError, check_condition, check_equal


def check_formal_attribution(
    attribution: Attribution, problem: ExplanationProblem, deadline: Deadline
) -> None:
    """Check the shares among the first `proof_count` proofs and, if exact, that those are all.

    Parameters
    ----------
    attribution
        The untrusted answer.
    problem, deadline
        Its question, built from the model, and the time limit.

    Raises
    ------
    RefutationError
        If the answer is false.
    Timeout
        If that cannot be decided, or if the answer has no proof.
    """
    count, is_exact = attribution.proof_count, attribution.exact
    if type(count) is not int or count < (1 if is_exact else 0):
        raise RefutationError(f"The number of proofs cannot be {count!r}.")
    check_condition(
        not (is_exact and attribution.timed_out), "The attribution is both exact and timed out."
    )
    if count == 0:
        check_condition(not any(attribution.values.values()), "There are shares without a proof.")
        raise deadline.build_undecided_error("The record states only that nothing was found")

    max_count = count + 1 if is_exact else count
    actual = compute_formal_attribution(problem, OracleCache(), deadline, max_count)
    if not actual.exact and actual.proof_count != max_count:
        raise deadline.build_timeout_error("The proofs were not enumerated")
    check_condition(
        actual.proof_count != count + 1, "There are more proofs than the record counts."
    )
    check_equal("the number of proofs", count, actual.proof_count)
    check_equal("the features", tuple(attribution.values), tuple(actual.values))
    for name, share in actual.values.items():
        check_equal(f"the share of {format_feature_name(name)}", attribution.values[name], share)
    for field in fields(actual):
        if field.name not in ("values", "exact", "timed_out", "claim"):
            recorded, expected = getattr(attribution, field.name), getattr(actual, field.name)
            check_equal(f"the {field.name.replace('_', ' ')}", recorded, expected)
