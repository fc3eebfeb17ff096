"""`what_if` suggests plausible values: those with the precision and categories of the data."""

import itertools
import json

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import suffice

MODELS = {
    "lightgbm": lambda: lgb.LGBMRegressor(n_estimators=15, min_child_samples=3, verbose=-1),
    "xgboost": lambda: xgb.XGBRegressor(n_estimators=15, max_depth=3),
    "tree": lambda: DecisionTreeRegressor(random_state=0),
}


@pytest.mark.parametrize("kind", MODELS)
def test_what_if_is_nearest_among_values_with_precision_of_data(kind):
    """The model is trained on finer values than `data` has, so some of its cells contain none."""
    rng = np.random.default_rng(0)
    X = np.maximum(rng.uniform(-0.5, 1.2, (300, 2)), 0)
    model = MODELS[kind]().fit(X, (X > 0).sum(axis=1) + np.sin(9 * X).sum(axis=1))
    data = X.round(1)
    explainer, grid = suffice.Explainer(model, data), np.unique(data)
    points = np.array([*itertools.product(grid, grid)])
    scores, sizes = model.predict(points).astype(float), set()
    for row, threshold in zip(data[:30], np.quantile(scores, rng.random(30) ** 0.3), strict=True):
        question = explainer.why_cutoff(row, threshold)
        counterfactuals = points[(scores >= threshold) != question.claim.reaches]
        single_changes = counterfactuals[(counterfactuals != row).sum(axis=1) == 1]
        what_if = question.what_if()
        assert what_if.optimal
        assert all(change.row.tolist() in counterfactuals.tolist() for change in what_if)
        distances = np.abs(single_changes - row)
        expected = {
            feature: distances[distances[:, feature] > 0, feature].min()
            for feature in range(2)
            if distances[:, feature].any()
        }
        single_values = [change.values for change in what_if if len(change.values) == 1]
        nearest = {
            feature: abs(value - row[feature])
            for values in single_values
            for feature, value in values.items()
        }
        assert nearest == pytest.approx(expected)
        assert bool(what_if.changes) == bool(len(counterfactuals))
        assert suffice.verify(what_if, model).holds
        sizes |= {len(change.values) for change in what_if}
    assert sizes == {1, 2}


def fit_zero_inflated_model(decimals):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"income": (rng.uniform(100, 900, 200) * (rng.random(200) < 0.5))})
    X = X.round(decimals)
    return lgb.LGBMClassifier(n_estimators=10, verbose=-1).fit(X, X["income"] > 0), X


@pytest.mark.parametrize(
    ("decimals", "has_data", "expected"), [(2, True, 0.01), (15, True, 1), (2, False, 0.01)]
)
@pytest.mark.parametrize("anywhere", [False, True])
def test_what_if_moves_from_zero_by_visible_amount(decimals, has_data, expected, anywhere):
    model, X = fit_zero_inflated_model(decimals)
    question = suffice.Explainer(model, X if has_data else None).why_class({"income": 0.0})
    assert [change.values for change in question.what_if(anywhere=anywhere)] == [
        {"income": expected}
    ]


def test_what_if_reaches_greatest_value_of_float32_data():
    X = np.float32([[0.1], [0.28], [0.29]] * 5)
    model = xgb.XGBRegressor(n_estimators=5).fit(X, X[:, 0] > 0.285)
    (change,) = suffice.Explainer(model, X).why_cutoff(X[0], 0.5).what_if()
    assert np.float32(change.values[0]) == np.float32(0.29)


def test_what_if_on_linear_model_keeps_precision_of_data():
    X = np.random.default_rng(0).uniform(0, 1, (50, 2)).round(2)
    model = LinearRegression().fit(X, X @ [1, 3])
    what_if = suffice.Explainer(model, X).why_cutoff([0.5, 0.5], 2.1234).what_if()
    assert [change.values for change in what_if] == [{1: 0.55}, {0: 0.63}]


def test_verify_rejects_what_if_whose_precision_was_removed():
    X = np.array([[0.0], [0.5], [1.0]])
    model = DecisionTreeRegressor().fit(X, [0, 1, 1])
    record = json.loads(suffice.Explainer(model, X).why_cutoff([0.0], 1).what_if().to_json())
    assert record.pop("decimals") == [[0, 1]]
    assert "A nearer change" in suffice.verify(json.dumps(record), model).reason


@pytest.mark.parametrize("anywhere", [False, True])
@pytest.mark.parametrize("dtype", [float, "category"])
def test_what_if_suggests_missing_only_if_declared(dtype, anywhere):
    X = pd.DataFrame({"sex": [0, 1, np.nan] * 40}).astype(dtype)
    model = lgb.LGBMRegressor(min_data_per_group=1, verbose=-1).fit(X, X["sex"].isna())
    question = suffice.Explainer(model, X).why_cutoff(X[:1], 0.5)
    assert question.check([]).counterexample_values == ((None,),)
    what_if = question.what_if(anywhere=anywhere)
    assert (what_if.changes, what_if.optimal) == ((), True)
    assert "Only these values were tried" in str(what_if)
    assert suffice.verify(what_if, model).holds
    declared = suffice.Explainer(model, X, domains={"sex": [0, 1, None]})
    assert declared.why_cutoff(X[:1], 0.5).what_if()[0].values == {"sex": None}


def test_what_if_skips_feature_that_is_constant_in_data():
    X = pd.DataFrame(np.random.default_rng(0).integers(5, size=(200, 2)), columns=["bm25", "terms"])
    model = DecisionTreeRegressor().fit(X, X.sum(axis=1))
    explainer = suffice.Explainer(model, X[X["terms"] == 1])
    question = explainer.why_above({"bm25": 2, "terms": 1}, {"bm25": 1, "terms": 1})
    assert [change.values for change in question.what_if(anywhere=True)] == [{"bm25": 3}]
    assert question.what_if(["terms"], anywhere=True)[0].values == {"terms": 3}
