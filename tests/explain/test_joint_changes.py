"""The change of several features that `what_if` finds if no single one is enough."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice._utils import deadline
from suffice.engines.black_box.engine import BlackBoxEngine
from suffice.explain.line_search import LineSearch


def test_what_if_has_joint_change_if_timeout_ends_single_changes(monkeypatch):
    """On a simulated clock, each feature that is tried alone takes one second."""
    clock, is_exhaustive = SimpleNamespace(now=0.0), LineSearch.is_exhaustive

    def advance_clock(search, domain):
        clock.now += 1
        return is_exhaustive(search, domain)

    monkeypatch.setattr(LineSearch, "is_exhaustive", advance_clock)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock.now))
    explainer = suffice.Explainer(lambda X: X.sum(axis=1), domains={f: [0, 1] for f in range(8)})
    what_if = explainer.why_cutoff([0] * 8, 2).what_if(timeout=5)
    assert [len(change.values) for change in what_if] == [2]
    assert (what_if.undecided, what_if.optimal, what_if.timed_out) == ((5, 6, 7), False, True)


def test_what_if_prefers_nearer_of_equally_small_joint_changes():
    X = np.mgrid[:10, :10, :10].reshape(3, -1).T
    y = 3 * (X[:, 0] > 8) + 2 * (X[:, 1] > 0) + 2 * (X[:, 2] > 1)
    question = suffice.Explainer(DecisionTreeRegressor().fit(X, y), X).why_cutoff([0, 0, 0], 4)
    assert [change.values for change in question.what_if()] == [{1: 1, 2: 2}]


def test_what_if_compiles_only_for_joint_change_and_outside_timeout(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def compile_cost_search(_):
        clock.now += 100

    monkeypatch.setattr(BlackBoxEngine, "compile_cost_search", compile_cost_search)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock.now))
    explainer = suffice.Explainer(lambda X: X.sum(axis=1), domains={f: [0, 1] for f in range(3)})
    assert explainer.why_cutoff([0] * 3, 1).summary().what_if.optimal
    assert clock.now == 0
    assert explainer.why_cutoff([0] * 3, 2).what_if(timeout=5).optimal
    assert clock.now == 100


@pytest.mark.slow
@pytest.mark.parametrize(("threshold", "sizes"), [(2.5, [3]), (13, [])])
def test_what_if_ends_on_wide_continuous_black_box(threshold, sizes):
    X = np.random.default_rng(0).random((200, 12)).round(2)
    question = suffice.Explainer(lambda X: X.sum(axis=1), X).why_cutoff([0] * 12, threshold)
    what_if = question.what_if()
    assert [len(change.values) for change in what_if] == sizes
    assert all(round(value, 2) == value for change in what_if for value in change.row)
    assert (what_if.optimal, what_if.timed_out) == (False, False)
