"""A `BoundModel` is immutable, and its copies leave the original as it is."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from suffice import Explainer
from suffice.explain.problems.factory import rebuild_problem

X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])


@pytest.fixture
def explainer():
    return Explainer(DecisionTreeRegressor(random_state=0).fit(X, X @ [2, 1]), X)


def test_bound_model_and_explainer_reject_assignment(explainer):
    with pytest.raises(FrozenInstanceError):
        explainer.bound_model.provenance = None
    with pytest.raises(AttributeError):
        explainer.space = explainer.space


def test_replace_provenance_shares_engine_and_changes_only_new_claims(explainer):
    original = explainer.bound_model
    origin = replace(original.provenance, missing="zero")
    copy = original.replace_provenance(origin)
    assert copy.engine is original.engine
    assert Explainer.from_bound_model(copy).why_cutoff(X[0], 1).claim.origin is origin
    assert explainer.why_cutoff(X[0], 1).claim.origin.missing is None


def test_include_rows_copies_only_for_new_values(explainer):
    original = explainer.bound_model
    assert original.include_rows(X) is original
    extended = original.include_rows(np.array([[np.nan, 0.0]]))
    assert None in extended.space.domains[0]
    assert None not in original.space.domains[0]


def test_rebuild_problem_restores_claim(explainer):
    questions = [
        explainer.why_above(X[3], X[0], separate=True, offsets=[0.5, 0]).named(["a", "b"], "q"),
        explainer.why_cutoff(X[1], 2, given=[0], offset=0.25),
        explainer.why_top(X, 2, 2, vary="all"),
    ]
    for question in questions:
        assert rebuild_problem(explainer.bound_model, question.claim).claim == question.claim


def test_pickled_questions_share_one_bound_model(explainer):
    questions = [explainer.why_cutoff(row, 2) for row in X[:2]]
    copy, first, second = pickle.loads(pickle.dumps([explainer, *questions]))
    assert first.bound_model is second.bound_model is copy.bound_model
    assert first.sufficient() == questions[0].sufficient()
