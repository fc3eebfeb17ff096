"""The raw score and its units for each head, against the library's own raw prediction."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy.special import logit
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    StandardScaler,
)

from suffice import Explainer
from tests.support.marks import mark_surplus_slow
from tests.support.search_engines import build_ranklib_forest, score_ranklib_forest
from tests.support.shapley import assert_matches_brute_force
from tests.support.tree_models import make_lightgbm, make_training_data, make_xgboost

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {"n_estimators": 4, "max_depth": 4, "random_state": 0}
BAGGING = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}


def predict_margin(model, rows):
    return model.predict(rows, output_margin=True)


def predict_raw(model, rows):
    return model.predict(rows, raw_score=True)


def predict_decision(model, rows):
    return model.decision_function(rows)


def predict_probability(model, rows):
    return model.predict_proba(rows)


def predict_log_odds(model, rows):
    return logit(model.predict_proba(rows))


def predict_value(model, rows):
    return model.predict(rows)


def predict_logarithm(model, rows):
    return np.log(model.predict(rows))


# The estimator, its number of classes, its raw prediction, and the units.
CLASSIFIERS = {
    "xgboost": (make_xgboost(xgb.XGBClassifier), 2, predict_margin, "log-odds of class {}"),
    "lightgbm softmax": (make_lightgbm(lgb.LGBMClassifier), 3, predict_raw, "logit of class {}"),
    "black box": (GaussianNB(), 3, predict_probability, "probability of class {}"),
    "logistic": (linear_model.LogisticRegression(), 2, predict_decision, "log-odds of class {}"),
    "forest": (
        ensemble.RandomForestClassifier(**SMALL),
        3,
        predict_probability,
        "probability of class {}",
    ),
    "xgboost softmax": (make_xgboost(xgb.XGBClassifier), 3, predict_margin, "logit of class {}"),
    "xgboost logitraw": (
        make_xgboost(xgb.XGBClassifier, objective="binary:logitraw"),
        2,
        predict_margin,
        "log-odds of class {}",
    ),
    "lightgbm slope": (
        make_lightgbm(lgb.LGBMClassifier, sigmoid=0.7),
        2,
        predict_raw,
        "log-odds of class {}, divided by 0.7",
    ),
    "lightgbm forest": (
        make_lightgbm(lgb.LGBMClassifier, **BAGGING),
        2,
        predict_log_odds,
        "log-odds of class {}",
    ),
    "lightgbm softmax forest": (
        make_lightgbm(lgb.LGBMClassifier, **BAGGING),
        3,
        lambda model, rows: predict_raw(model, rows) / model.n_estimators,
        "logit of class {}",
    ),
    "one-vs-rest": (
        make_lightgbm(lgb.LGBMClassifier, objective="multiclassova"),
        3,
        predict_raw,
        "log-odds of class {}",
    ),
    "exponential loss": (
        ensemble.GradientBoostingClassifier(loss="exponential", **SMALL),
        2,
        predict_decision,
        "log-odds of class {}, divided by 2",
    ),
    "multinomial": (linear_model.LogisticRegression(), 3, predict_decision, "logit of class {}"),
    "ridge": (linear_model.RidgeClassifier(), 2, predict_decision, "decision value of class {}"),
    "network": (
        MLPClassifier(5, max_iter=9, solver="lbfgs", alpha=5, random_state=0),
        2,
        predict_log_odds,
        "log-odds of class {}",
    ),
}
LOGARITHM = "logarithm of the score"
REGRESSORS = {
    "forest": (ensemble.RandomForestRegressor(**SMALL), predict_value, "score"),
    "xgboost poisson": (
        make_xgboost(xgb.XGBRegressor, objective="count:poisson"),
        predict_logarithm,
        LOGARITHM,
    ),
    "lightgbm gamma": (
        make_lightgbm(lgb.LGBMRegressor, objective="gamma"),
        predict_logarithm,
        LOGARITHM,
    ),
    "lightgbm forest": (make_lightgbm(lgb.LGBMRegressor, **BAGGING), predict_value, "score"),
    "lightgbm square root": (
        make_lightgbm(lgb.LGBMRegressor, reg_sqrt=True),
        predict_raw,
        "square root of the score",
    ),
    "poisson": (linear_model.PoissonRegressor(), predict_logarithm, LOGARITHM),
    "no splits": (make_xgboost(xgb.XGBRegressor, gamma=1e9), predict_value, "score"),
}


def select_class(raw_predictions, label):
    """Return the raw score of a class. That of a single output's first class is its negation."""
    if raw_predictions.ndim == 2:
        return raw_predictions[:, label]
    return raw_predictions if label else -raw_predictions


@pytest.mark.parametrize("name", mark_surplus_slow(CLASSIFIERS, 3))
def test_attribution_of_class_matches_raw_prediction(name):
    model, class_count, predict, units = CLASSIFIERS[name]
    X, y = make_training_data(missing=name.startswith(("xgboost", "lightgbm")))
    model.fit(X, pd.qcut(y, class_count, labels=False))
    explainer, labels = Explainer(model, X[:20]), model.predict(X[:20])
    for label, index in zip(*np.unique(labels, return_index=True), strict=True):
        attribution = explainer.why_class(X[index]).compute_attribution()
        assert (attribution.units, attribution.direction) == (units.format(label), 1)

        def predict_class(rows, label=label):
            return select_class(predict(model, rows), label)

        assert_matches_brute_force(attribution, predict_class, X[index], X[:20])


@pytest.mark.parametrize("name", mark_surplus_slow(REGRESSORS, 2))
def test_attribution_of_regressor_matches_raw_prediction(name):
    model, predict, units = REGRESSORS[name]
    X, y = make_training_data(missing=False)
    explainer = Explainer(model.fit(X, np.exp(y / 3)), X[:20])
    a, b = X[np.argsort(explainer.scores(X))[[-1, 0]]]
    questions = (explainer.why_above(a, b), b[None]), (explainer.why_cutoff(a, 1), X[:20])
    for question, background in questions:
        attribution = question.compute_attribution()
        assert attribution.units == units
        assert_matches_brute_force(attribution, lambda rows: predict(model, rows), a, background)


@pytest.mark.parametrize("model", [ensemble.RandomForestClassifier(**SMALL), GaussianNB()], ids=str)
def test_attribution_of_ordinal_score_is_in_class_ranks(model):
    X, y = make_training_data(missing=False)
    model.fit(X, pd.qcut(y, 3, labels=False))
    question = Explainer(model, X[:20], ordinal=[2, 0, 1]).why_cutoff(X[0], 0)
    attribution, ranks = question.compute_attribution(), np.array([1, 2, 0])
    assert attribution.units == "rank of the predicted class"
    assert_matches_brute_force(attribution, lambda rows: ranks[model.predict(rows)], X[0], X[:20])


def test_attribution_of_bare_label_is_of_its_indicator():
    def predict(rows):
        return np.where(rows[:, 0] + rows[:, 1] * rows[:, 2] > 0.05, "yes", "no")

    X, _ = make_training_data(missing=False)
    attribution = Explainer(predict, X).why_class([1, 1, 1, 0]).compute_attribution()
    assert attribution.units == "indicator of class 'yes'"
    assert_matches_brute_force(attribution, lambda rows: predict(rows) == "yes", [1, 1, 1, 0], X)


def test_attribution_of_bagged_ranker_is_of_its_mean(tmp_path):
    def predict(rows):
        return [score_ranklib_forest(row, 4) for row in rows]

    path, X = tmp_path / "model.txt", np.random.default_rng(0).normal(size=(4, 3))
    path.write_text(build_ranklib_forest(4))
    attribution = Explainer(path, X).why_cutoff(X[0], 0).compute_attribution()
    assert_matches_brute_force(attribution, predict, X[0], X)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [linear_model.Ridge(), ensemble.GradientBoostingRegressor(**SMALL)],
    ids=["linear", "trees"],
)
def test_attribution_of_pipeline_is_in_raw_columns(estimator):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0, 9, (60, 4)), columns=["log", "binned", "gaps", "dropped"])
    frame["color"] = rng.choice(["red", "green", "blue"], 60)
    y = frame["log"] * (frame["color"] == "red") + frame["binned"] - frame["gaps"]
    frame.loc[::4, ["gaps", "dropped"]] = np.nan
    steps = make_column_transformer(
        (make_pipeline(FunctionTransformer(np.log1p), StandardScaler()), ["log"]),
        (KBinsDiscretizer(3), ["binned"]),
        (SimpleImputer(add_indicator=True), ["gaps"]),
        (OneHotEncoder(drop="first"), ["color"]),
    )
    model = make_pipeline(steps, estimator).fit(frame, y)
    explainer = Explainer(model, frame, families={"mixed": ["binned", "color"]})
    assert explainer.bound_model.engine.shapley_solver
    for index in (0, 1):
        row = frame.iloc[index]
        attribution = explainer.why_cutoff(row, 0).compute_attribution()
        assert list(attribution.values) == ["log", "mixed", "gaps", "dropped"]
        assert attribution.values["dropped"] == 0
        players = [[0], [1, 4], [2], [3]]
        assert_matches_brute_force(attribution, model.predict, row, frame, players, 1e-9)


def test_attribution_of_one_hot_group_is_of_one_player():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(3)[rng.integers(3, size=40)], rng.normal(size=40)])
    model = ensemble.RandomForestRegressor(**SMALL).fit(X, X[:, 0] * X[:, 3] + X[:, 1])
    question = Explainer(model, X, groups={"color": [0, 1, 2]}).why_cutoff(X[0], 0)
    players = [[0, 1, 2], [3]]
    assert_matches_brute_force(question.compute_attribution(), model.predict, X[0], X, players)
