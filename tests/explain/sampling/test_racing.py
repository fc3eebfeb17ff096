"""Racing saves evaluations, and changes no result."""

import pytest

from suffice._utils.deadline import Deadline
from suffice.algorithms.subset_selection import strategies
from suffice.explain.methods.probabilistic import ProbabilisticExplainer
from suffice.explain.sampling import evaluation
from tests.support.brute_force import find_minimum_error_set, run_reference_ascent
from tests.support.marks import mark_surplus_slow
from tests.support.sampling import compute_step_errors, make_quadratic_question


def force_racing(monkeypatch, is_enabled):
    monkeypatch.setattr(evaluation, "is_racing_cheaper", lambda *_: is_enabled)


@pytest.mark.parametrize("seed", mark_surplus_slow(range(12), 3))
def test_racing_changes_no_answer(seed, monkeypatch):
    force_racing(monkeypatch, True)
    question, true_error = make_quadratic_question(seed)
    ascent = question.short(4, over="data", method="ascent")
    assert ascent.features == run_reference_ascent(true_error, range(9), 4)

    min_error = float(true_error(find_minimum_error_set(true_error, range(9), 3)))
    assert question.short(3, over="data", method="optimal").error.value == min_error
    assert question.short(3, max_error=min_error, over="data", method="optimal")

    monkeypatch.setattr(strategies, "STEP_BUDGET", 0)
    short = question.short(4, over="data")
    assert [error for _, error in short.steps] == compute_step_errors(short, true_error)


def test_racing_scores_fewer_points(monkeypatch):
    def count_scored_points(is_racing):
        force_racing(monkeypatch, is_racing)
        batch_sizes = []
        question, _ = make_quadratic_question(1, batch_sizes)
        question.short(4, over="data", method="ascent")
        return sum(batch_sizes)

    assert count_scored_points(is_racing=True) < 0.8 * count_scored_points(is_racing=False)


@pytest.mark.parametrize("seed", range(6))
def test_quick_lower_bound_is_at_most_the_error(seed):
    question, true_error = make_quadratic_question(seed)
    explainer = ProbabilisticExplainer(question.problem, Deadline(None))
    evaluator = explainer.create_estimator("data", 0).get_exact_evaluator()
    bounds = [evaluator.compute_quick_lower_bound(1 << feature) for feature in range(9)]
    assert all(bound <= true_error([feature]) + 1e-12 for feature, bound in enumerate(bounds))
    assert any(bounds) == (true_error([]) < 0.5)
