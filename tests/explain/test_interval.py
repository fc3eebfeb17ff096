"""The bounds of `why_in_range`. `test_every_answer.py` compares its answers with brute force."""

import math

import pytest
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice import Explainer, SufficeError


def compute_score(X):
    return X @ [3, 1]


@pytest.fixture
def explainer():
    return Explainer(compute_score, domains={"x": [0, 1], "y": [0, 1, 2]})


@pytest.mark.parametrize(
    ("low", "high", "expected", "is_tie"),
    [
        (3, 5, ("x",), True),
        (2.5, 5.5, ("x",), False),
        (math.nextafter(3, 4), 5, ("x", "y"), False),
        (3, math.nextafter(5, 4), ("x", "y"), False),
        (4, 4, ("x", "y"), True),
        (-math.inf, 4, ("y",), True),
        (0, math.inf, (), True),
    ],
)
def test_interval_includes_both_bounds(explainer, low, high, expected, is_tie):
    proof = explainer.why_in_range([1, 1], low, high).sufficient()
    assert (proof.features, proof.tie) == (expected, is_tie)
    assert suffice.verify(proof, compute_score).holds


def test_interval_of_an_ordinal_model_is_a_range_of_classes():
    model = DecisionTreeClassifier().fit(
        [[0, 0], [0, 1], [1, 0], [1, 1]], ["low", "mid", "mid", "high"]
    )
    domains = {0: [0, 1], 1: [0, 1]}
    explainer = Explainer(model, domains=domains, ordinal=["low", "mid", "high"])
    proof = explainer.why_in_range([1, 0], "low", "mid").sufficient()
    assert proof.features == (1,)
    assert suffice.verify(proof, model).holds


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        (0, 3, "The score is 4.0, outside the range from 0.0 to 3.0"),
        (5, 3, "`low` must be at most `high`"),
        (-math.inf, math.inf, "must be finite"),
        (math.nan, 5, "`low` must be a number"),
        (0, "5", "`high` must be a number"),
    ],
)
def test_why_in_range_rejects_invalid_bounds(explainer, low, high, message):
    with pytest.raises(SufficeError, match=message):
        explainer.why_in_range([1, 1], low, high)
