"""What-ifs and counterexamples under constraints, against brute force."""

import functools
import itertools
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice import Implies, Linked, Ordered, Range
from suffice._utils.deadline import Deadline
from suffice.explain.methods.counterfactual import CounterfactualExplainer

# The features 0 and 2 are whole, and 1 has one decimal. The model ignores feature 4.
POINTS = np.array([*itertools.product(range(4), np.arange(31) / 10, range(4), range(3), range(3))])
LINKS = [(0, 0), (1, 1), (2, 1), (2, 2)]
CONSTRAINTS = {
    "ordered": ([Ordered([0, 1, 2])], lambda X: (X[0] <= X[1]) & (X[1] <= X[2])),
    "linked": ([Linked([3, 4])], lambda X: np.isin(3 * X[3] + X[4], [3 * a + b for a, b in LINKS])),
    "implies": (
        [Implies({1: Range(1.2, 2.3)}, {3: [1]}), Implies({3: [2]}, {0: Range(2, 3)})],
        lambda X: ((X[1] < 1.2) | (X[1] > 2.3) | (X[3] == 1)) & ((X[3] != 2) | (X[0] >= 2)),
    ),
    "chained": (
        [Ordered([1, 0]), Ordered([0, 2]), Implies({2: [3]}, {4: [0]}), Linked([3, 4])],
        lambda X: (
            (X[1] <= X[0])
            & (X[0] <= X[2])
            & ((X[2] != 3) | (X[4] == 0))
            & CONSTRAINTS["linked"][1](X)
        ),
    ),
}
KINDS = ["trees", "linear", "network", "black box"]


def mark_cases(*quick_cases):
    """Return every model under every constraint, as exhaustive cases except for `quick_cases`."""
    return [
        pytest.param(*case, marks=() if case in quick_cases else pytest.mark.exhaustive)
        for case in itertools.product(KINDS, CONSTRAINTS)
    ]


@functools.cache
def fit_model(kind):
    rng = np.random.default_rng(0)
    X = POINTS[rng.integers(len(POINTS), size=400)] * [1, 1, 1, 1, 0]
    y = X @ [1, -1.3, 0.7, 0.9, 0] + np.sin(3 * X[:, 1]) * (X[:, 3] - 1)
    estimator = {
        "linear": LinearRegression(),
        "network": MLPRegressor(hidden_layer_sizes=6, solver="lbfgs", max_iter=20, random_state=0),
    }.get(kind, lgb.LGBMRegressor(n_estimators=8, num_leaves=8, learning_rate=0.4, verbose=-1))
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(X, y)
    return (lambda rows: estimator.predict(rows)) if kind == "black box" else estimator


def build_questions(kind, name, count):
    """Yield cut-off questions, each with its row, the allowed rows, and which of them flip it."""
    model, (constraints, is_allowed) = fit_model(kind), CONSTRAINTS[name]
    allowed = POINTS[is_allowed(POINTS.T)]
    scores = getattr(model, "predict", model)(allowed)
    domains = None if kind == "trees" else {1: np.arange(31) / 10}
    explainer = suffice.Explainer(model, allowed, domains=domains, constraints=constraints)
    rng = np.random.default_rng(1)
    for index in rng.integers(len(allowed), size=count):
        threshold = np.quantile(scores, rng.beta(0.4, 0.4)) + 1e-4
        is_flipped = (scores >= threshold) != (scores[index] >= threshold)
        yield explainer.why_cutoff(allowed[index], threshold), allowed[index], allowed, is_flipped


def find_single_change(row, feature, allowed, is_flipped):
    """Return the least distance of `feature` that flips the outcome, with its changed features."""
    changes = []
    for value in set(allowed[:, feature]):
        has_value = allowed[:, feature] == value
        forced = (allowed[has_value] != row).all(axis=0)
        (indices,) = np.nonzero(has_value & ((allowed != row) == forced).all(axis=1))
        distances = np.abs(allowed[indices] - row).sum(axis=1)
        nearest = indices[distances == distances.min(initial=np.inf)]
        if len(nearest) == 1 and is_flipped[nearest[0]]:
            changes.append((abs(value - row[feature]), set(np.flatnonzero(forced))))
    return min(changes, key=lambda change: (len(change[1]) > 1, change[0]), default=None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"), mark_cases(*itertools.product(KINDS[:3], CONSTRAINTS), (KINDS[3], "ordered"))
)
def test_what_if_is_nearest_allowed_change(kind, name):
    for index, (question, row, allowed, is_flipped) in enumerate(build_questions(kind, name, 6)):
        features = [0, 1, 2, 3, 4] if index % 3 else [0, 1, 3]
        is_reachable = np.delete(allowed == row, features, axis=1).all(axis=1)
        allowed, is_flipped = allowed[is_reachable], is_flipped[is_reachable]
        what_if = question.what_if(features)
        assert what_if.optimal
        assert all(change.row.tolist() in allowed[is_flipped].tolist() for change in what_if)
        expected = {f: find_single_change(row, f, allowed, is_flipped) for f in features}
        expected = {feature: change for feature, change in expected.items() if change}
        if not expected:
            sizes = sorted((allowed[is_flipped] != row).sum(axis=1))
            assert [len(change.values) for change in what_if] == sizes[:1]
        for change in what_if if expected else []:
            first, *others = change.features
            distance, changed = expected[first]
            assert abs(change.values[first] - row[first]) == pytest.approx(distance)
            assert (set(change.features), change.forced) == (changed, tuple(others))
        for _, changed in expected.values():
            assert any(set(change.features) <= changed for change in what_if)
        if index == 0:
            assert suffice.verify(what_if, fit_model(kind)) == suffice.Verification(True)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), mark_cases(("trees", "ordered"), ("linear", "implies")))
def test_every_shown_row_is_allowed(kind, name):
    for question, _, _, is_flipped in build_questions(kind, name, 3):
        changes = [*question.what_if(anywhere=True), *question.summary().what_if]
        rows = [change.row for change in changes]
        if is_flipped.any():
            rows += question.check([]).counterexample_values
            rows += question.contrastive().verdict.counterexample_values
        assert all(CONSTRAINTS[name][1](np.array(row)) for row in rows)


@pytest.mark.parametrize(("step", "expected"), [(0.1, [3.3, 3.3]), (1, [3.1, 4])])
def test_what_if_stops_where_forced_feature_crosses_its_threshold(step, expected):
    lows, highs = np.arange(61) / 10, np.arange(0, 6.01, step).round(1)
    X = np.array([*itertools.product(lows, highs)])
    model = DecisionTreeRegressor().fit(X, (X[:, 0] > 0) & (X[:, 1] > 3.2))
    explainer = suffice.Explainer(model, X[X[:, 0] <= X[:, 1]], constraints=[Ordered([0, 1])])
    (change,) = explainer.why_cutoff([0, 1], 1).what_if()
    assert (change.row, change.forced) == (expected, (1,))


def build_education_question(**arguments):
    X = pd.DataFrame({"years": [9, 13, 16, 9], "hours": [20, 40, 40, 60]})
    X["degree"] = X["years"].map({9: 0, 13: 1, 16: 2})
    model = DecisionTreeRegressor().fit(X.assign(degree=0), [0, 1, 1, 0])
    explainer = suffice.Explainer(model, X, constraints=[Linked(["years", "degree"])])
    return explainer.why_cutoff(X.iloc[0], 1, **arguments)


def test_what_if_lists_linked_features_once():
    what_if = build_education_question().what_if()
    assert [(change.values, change.forced) for change in what_if] == [
        ({"degree": 1, "years": 13}, ("years",))
    ]
    assert not what_if.is_joint
    assert suffice.load(what_if.to_json()) == what_if


def test_what_if_forces_no_feature_that_may_not_change():
    for what_if in (
        build_education_question().what_if(["years", "hours"]),
        build_education_question(given=["degree"]).what_if(),
    ):
        assert (what_if.changes, what_if.optimal) == ((), True)


def test_report_rejects_plan_that_changes_protected_feature(tmp_path):
    question = build_education_question()
    with pytest.raises(suffice.SufficeError, match="'degree', which `protected` names"):
        question.report(tmp_path / "page.html", question.find_recourse(), protected=["degree"])


def test_confirmation_rejects_row_that_violates_constraint():
    explainer = CounterfactualExplainer(build_education_question().problem, Deadline(None))
    with pytest.raises(AssertionError, match="violates Linked"):
        explainer.build_change(0, (13, 20, 0))
