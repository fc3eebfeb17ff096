"""What a search reports when no set reaches `max_error`."""

from dataclasses import replace

import numpy as np
import pytest

import suffice
from suffice import Explainer, Fact, Timeout
from suffice.explain.sampling.estimation import ErrorEstimator
from tests.support.brute_force import find_minimum_error_set
from tests.support.marks import mark_surplus_slow
from tests.support.sampling import make_quadratic_question

DOMAINS = {name: [0, 1] for name in "abc"}


def compute_score(X):
    return X @ [4, 2, 1]


def ask_unreachable(**options):
    question = Explainer(compute_score, domains=DOMAINS).why_cutoff([1, 1, 1], 7)
    return question.ask("short", **{"max_size": 2, "max_error": 0.1} | options)


@pytest.mark.parametrize("seed", mark_surplus_slow(range(3), 1))
def test_fact_has_the_set_of_least_error(seed):
    question, true_error = make_quadratic_question(seed)
    min_error = float(true_error(find_minimum_error_set(true_error, range(9), 2)))
    options = {"max_size": 2, "max_error": min_error / 2, "over": "data"}
    fact = question.ask("short", **options)
    assert question.short(**options) is None
    assert (fact.value, fact.max_size, fact.max_error) == (None, 2, min_error / 2)
    assert fact.best.optimal
    assert fact.best.error.value == float(true_error(fact.best.features)) == min_error


def test_estimate_of_best_set_is_not_called_optimal():
    domains = dict.fromkeys(range(3), suffice.Range(0, 1))
    question = Explainer(lambda X: X.min(axis=1), domains=domains).why_cutoff([1, 1, 1], 0.5)
    fact = question.ask("short", max_size=2, max_error=0.1)
    assert not fact.best.optimal
    assert not fact.best.error.exact
    assert np.isclose(fact.best.error.value, 0.5, atol=0.01)
    assert fact.best.error.bound >= 0.5
    assert suffice.verify(fact, lambda X: X.min(axis=1))


@pytest.mark.parametrize("options", [{}, {"within": ["b"]}, {"max_size": 0}], ids=str)
def test_best_set_survives_a_record_and_verifies(options):
    fact = ask_unreachable(**options)
    loaded = suffice.load(fact.to_json())
    assert isinstance(loaded, Fact)
    assert loaded == fact
    assert suffice.verify(loaded, compute_score)


def test_best_set_over_rows_verifies_with_data():
    data = np.eye(3, dtype=int)
    question = Explainer(compute_score, data=data).why_cutoff([1, 1, 1], 7)
    fact = question.ask("short", max_size=2, max_error=0.1)
    assert suffice.verify(suffice.load(fact.to_json()), compute_score, data=data)


def test_verify_rejects_a_false_best_set():
    fact = ask_unreachable()
    error = replace(fact.best.error, value=0.4, bound=0.4)
    steps = (fact.best.steps[0], (fact.best.steps[1][0], 0.4))
    for forged, reason in (
        (replace(fact, max_error=0.5), "reaches `max_error`"),
        (replace(fact, max_size=3), "other limits"),
        (replace(fact, best=ask_unreachable(within=["a", "b"]).best), "other limits"),
        (replace(fact, best=replace(fact.best, error=error, steps=steps)), "about the error"),
    ):
        verification = suffice.verify(forged, compute_score)
        assert verification.holds is False
        assert reason in verification.reason


def test_timeout_states_the_best_set_so_far(monkeypatch):
    measure_error = ErrorEstimator.measure_error

    def measure_and_expire(estimator, *arguments):
        estimator.deadline.timed_out = True
        return measure_error(estimator, *arguments)

    monkeypatch.setattr(ErrorEstimator, "measure_error", measure_and_expire)
    with pytest.raises(Timeout, match=r"at most 10% of cases.*keeps 'a', 'b', and fails in 50%"):
        ask_unreachable()
