"""The importers for scikit-learn's trees and ensembles."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from sklearn import ensemble, tree

from suffice import Explainer, SufficeError
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force
from tests.support.tree_models import (
    GRID,
    NAN,
    SMALL_ENSEMBLE,
    build_brute_force,
    fit_model,
    get_class_name,
    make_product_data,
    make_product_frame,
    make_product_series,
    make_scorer,
    make_training_data,
)


@pytest.mark.parametrize(
    "estimator_type", [ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor]
)
def test_sklearn_extra_trees_match_brute_force(estimator_type):
    X, y = make_training_data(missing=False)
    model = fit_model(estimator_type(n_estimators=3, max_depth=3, random_state=0), X, y)
    trees = [member.tree_ for member in model.estimators_]
    thresholds = np.concatenate([member.threshold for member in trees])
    features = np.concatenate([member.feature for member in trees])
    values = [[-9.0, *(thresholds[features == feature] + 1e-6).tolist()] for feature in range(4)]
    assert_pairs_match_brute_force(
        Explainer(model), BruteForceScorer(values, make_scorer(model)), make_scorer(model)
    )


def test_sklearn_multiclass_forest_matches_brute_force():
    X, y = make_training_data(missing=False)
    model = ensemble.RandomForestClassifier(**SMALL_ENSEMBLE).fit(
        X, np.array([*"abc"])[np.digitize(y, [-1, 1])]
    )
    score = make_scorer(model, column=2)
    assert_pairs_match_brute_force(
        Explainer(model, data=X, target="c"), build_brute_force(score, X), score
    )


requires_categorical_splits = pytest.mark.skipif(
    not hasattr(tree.DecisionTreeRegressor(), "categorical_features"), reason="from version 1.10"
)


@requires_categorical_splits
@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeRegressor(random_state=0),
        tree.ExtraTreeRegressor(random_state=0),
        ensemble.RandomForestClassifier(**SMALL_ENSEMBLE),
        ensemble.ExtraTreesClassifier(**SMALL_ENSEMBLE),
    ],
    ids=get_class_name,
)
def test_sklearn_categorical_forest_matches_brute_force(model, is_saved, tmp_path):
    X, y, values = make_product_data()
    X["the price"] = X["the price"].astype("category")  # an extra tree would split it anywhere
    X["new"] = X["new"].astype(float)
    fit_model(model.set_params(categorical_features="from_dtype"), X, y)
    skops.io.dump(model, tmp_path / "model.skops")

    def score_rows(rows):
        predict = getattr(model, "predict_proba", model.predict)
        return predict(make_product_frame(rows)).reshape(len(rows), -1)[:, -1]

    explainer = Explainer(tmp_path / "model.skops" if is_saved else model, data=X)
    values[2] = [0.0, 1.0]
    assert_pairs_match_brute_force(
        explainer, BruteForceScorer(values, score_rows), score_rows, as_row=make_product_series
    )
    unseen = [1.0, "pink", 1.0, 10]
    assert explainer.scores([unseen]) == score_rows([[1.0, NAN, 1.0, 10]])


@requires_categorical_splits
def test_sklearn_rejects_per_tree_category_codes():
    X, y = make_training_data(levels=[0.0, 2.0, 3.0, 5.0], missing=False)
    member = tree.DecisionTreeRegressor(max_depth=3, categorical_features=[1, 3])
    model = ensemble.BaggingRegressor(member, **SMALL_ENSEMBLE).fit(X, y)
    with pytest.raises(SufficeError, match="Bagging of trees with `categorical_features`"):
        Explainer(model, data=X + 0.5).why_cutoff(X[0], 0).sufficient()
    with pytest.raises(SufficeError, match="`init="):
        Explainer(ensemble.GradientBoostingRegressor(init=member, **SMALL_ENSEMBLE).fit(X, y))
    forest = ensemble.RandomForestRegressor(categorical_features=[1], **SMALL_ENSEMBLE).fit(X, y)
    with pytest.raises(SufficeError, match="One tree out of a forest"):
        Explainer(forest[0])


def test_sklearn_histogram_boosting_accepts_infinite_values():
    X, y = make_training_data(missing=False)
    X[:40, 0], y[:40] = -np.inf, 9
    model = ensemble.HistGradientBoostingRegressor(max_iter=5).fit(X, y)
    brute_force = build_brute_force(make_scorer(model), X, [*GRID, -np.inf, np.inf])
    assert_pairs_match_brute_force(Explainer(model, data=X), brute_force, make_scorer(model))


def test_sklearn_rejects_model_that_contradicts_its_trees():
    X, y = make_training_data(missing=False)
    model = ensemble.RandomForestRegressor(**SMALL_ENSEMBLE).fit(X, y)
    first_tree = model.estimators_[0]
    first_tree.predict = lambda X, check_input=True: first_tree.tree_.predict(X)[:, 0] + 1e-9
    with pytest.raises(SufficeError, match="where its parameters give"):
        Explainer(model, data=X)


def test_sklearn_counterexample_is_confirmed_by_estimator():
    X, y = make_training_data(missing=False)
    model = ensemble.GradientBoostingRegressor(**SMALL_ENSEMBLE).fit(X, y)
    question = Explainer(model, data=X).why_above(X[y.argmax()], X[y.argmin()])
    for member in model.estimators_.flat:  # nested too deeply for the attribute snapshot
        member.tree_.value[:] *= -1
    with pytest.raises(SufficeError, match="refitted or changed"):
        question.check([])


def test_sklearn_rejects_unrepresentable_values():
    X, y = make_training_data(missing=False)
    explainer = Explainer(ensemble.GradientBoostingRegressor(**SMALL_ENSEMBLE).fit(X, y))
    for value, message in [
        (NAN, "a missing value"),
        (1e39, "1e\\+39"),
        (np.inf, "inf"),
        (10**400, "1000+"),
        (2**60 + 2**36 + 1, r"\d+"),
    ]:
        with pytest.raises(SufficeError, match=f"cannot take {message} for feature 2"):
            explainer.why_above([0, 0, value, 0], X[0])


@pytest.mark.parametrize("library", [pl, pd])
def test_sklearn_histogram_boosting_treats_none_as_category(library):
    columns = {"x": [0, 0, 0, 1, 1, 1] * 20, "c": ["a", "b", None] * 40}
    X = pl.DataFrame(columns) if library is pl else pd.DataFrame(columns, dtype=object)
    model = ensemble.HistGradientBoostingRegressor(max_iter=9, categorical_features=["c"])
    model.fit(X, np.array([0, 0, 10] * 40) + columns["x"])
    explainer = Explainer(model, data=X[["c", "x"]])
    assert explainer.why_above(X[5:6], X[0:1]).claim.scores == tuple(model.predict(X)[[5, 0]])
    verdict = explainer.why_above(X[3:4], X[0:1]).check(["x"])
    assert (
        tuple(model.predict(library.concat(verdict.counterexample)))
        == verdict.counterexample_scores
    )
