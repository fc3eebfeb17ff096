"""Formal feature attribution: the share of the abductive explanations that contain each feature.

It is defined in Yu, Ignatiev and Stuckey, "On Formal Feature Attribution and Its Approximation"
(2023).
"""

import math
from contextlib import suppress

import numpy as np

from suffice._utils.bitsets import to_mask
from suffice._utils.deadline import Deadline
from suffice.exceptions import Timeout
from suffice.explain.methods.abductive import AbductiveExplainer
from suffice.explain.methods.oracle_cache import OracleCache
from suffice.explain.problems.base import ExplanationProblem
from suffice.results.attribution import Attribution

UNITS = "share of minimal proofs"


def compute_formal_attribution(
    problem: ExplanationProblem, cache: OracleCache, deadline: Deadline, max_count: float = math.inf
) -> Attribution:
    """Enumerate the minimal proofs, and count those that contain each element of the universe.

    Their order does not depend on `cache` or on timing, so `proof_count` identifies the proofs of
    an unfinished result.

    Parameters
    ----------
    problem, cache, deadline
        The outcome to explain, the results of earlier checks on it, and the time limit.
    max_count
        The number of proofs, at least 1, after which to stop.

    Returns
    -------
    Attribution
        Unless it is `exact`, the shares are of the proofs that were found, or 0 if none was.
    """
    names = problem.universe.names
    counts, proof_count, is_exact = np.zeros(len(names), int), 0, False
    with suppress(Timeout):
        solver = AbductiveExplainer(problem, cache, deadline).create_duality_solver()
        for minimal_set in solver.enumerate_all_minimal_sets():
            if not minimal_set.is_sufficient:
                continue
            counts += to_mask(minimal_set.features, len(names))
            proof_count += 1
            if proof_count >= max_count:
                break
        else:
            is_exact = True
    shares = counts / max(1, proof_count)
    return Attribution(
        values=dict(zip(names, shares.tolist(), strict=True)),
        units=UNITS,
        exact=is_exact,
        method="formal",
        claim=problem.claim,
        proof_count=proof_count,
        timed_out=not is_exact and deadline.timed_out,
    )
