"""Every tree importer end to end, against brute force on the library's own predictions."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn import ensemble
from sklearn.linear_model import LinearRegression

from suffice import Explainer, Range, SufficeError
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force
from tests.support.importing import list_thresholds
from tests.support.tree_models import (
    GRID,
    NAN,
    QUERY_SIZES,
    SMALL_ENSEMBLE,
    TREE_MODELS,
    build_brute_force,
    fit_model,
    get_class_name,
    make_lightgbm,
    make_scorer,
    make_training_data,
    make_xgboost,
    mark_variants_slow,
)


@pytest.mark.parametrize("model", mark_variants_slow(TREE_MODELS), ids=get_class_name)
def test_proofs_match_brute_force(model):
    X, y = make_training_data(missing=not type(model).__name__.startswith("GradientBoosting"))
    score = make_scorer(fit_model(model, X, y))
    # LightGBM separates missing values from all numbers at 1e300.
    grid = [*GRID, 1e301] if isinstance(model, lgb.LGBMModel) else GRID
    assert_pairs_match_brute_force(
        Explainer(model, data=X), build_brute_force(score, X, grid), score
    )


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(**SMALL_ENSEMBLE),
        make_xgboost(xgb.XGBClassifier),
        make_lightgbm(lgb.LGBMClassifier),
    ],
    ids=get_class_name,
)
def test_ranking_by_first_class_matches_brute_force(model):
    X, y = make_training_data(missing=False)
    score = make_scorer(fit_model(model, X, y), column=0)
    assert_pairs_match_brute_force(
        Explainer(model, data=X, target=0), build_brute_force(score, X), score
    )


def test_declared_domains_match_brute_force():
    X, y = make_training_data()
    model = fit_model(make_xgboost(xgb.XGBRegressor), X, y)
    domains = {
        0: [0.1, -1, None],
        1: Range(-0.5, 1, integer=True),
        2: Range(0, 0.5, missing=True),
        3: [0],
    }
    brute_force = BruteForceScorer(
        [[0.1, -1, NAN], [0, 1], [0, 0.1, 0.5, NAN], [0]], make_scorer(model)
    )
    assert_pairs_match_brute_force(
        Explainer(model, domains=domains), brute_force, make_scorer(model), pairs=8
    )


OBJECTIVES = [
    *(
        make_xgboost(xgb.XGBRegressor, objective=name)
        for name in [
            "binary:hinge",
            "binary:logistic",
            "binary:logitraw",
            "rank:map",
            "rank:pairwise",
            "reg:absoluteerror",
            "reg:logistic",
            "reg:pseudohubererror",
            "reg:squaredlog1perror",
            "reg:squaredlogerror",
            "reg:tweedie",
            "survival:cox",
        ]
    ),
    make_xgboost(xgb.XGBRegressor, objective="reg:gamma"),
    make_xgboost(xgb.XGBRegressor, objective="reg:quantileerror", quantile_alpha=0.7),
    make_xgboost(xgb.XGBRegressor, tree_method="exact", gamma=0.5),
    make_xgboost(xgb.XGBRegressor, grow_policy="lossguide", num_parallel_tree=2, subsample=0.7),
    *(
        make_lightgbm(lgb.LGBMRegressor, objective=name)
        for name in [
            "regression_l1",
            "huber",
            "fair",
            "quantile",
            "mape",
            "poisson",
            "gamma",
            "tweedie",
            "binary",
            "cross_entropy",
            "cross_entropy_lambda",
        ]
    ),
    make_lightgbm(lgb.LGBMRanker, objective="rank_xendcg"),
    make_lightgbm(lgb.LGBMRegressor, objective=lambda y, raw: (raw - y, np.ones_like(y))),
    make_lightgbm(lgb.LGBMRegressor, min_child_samples=500),  # one tree of one leaf
]


@pytest.mark.parametrize("model", OBJECTIVES, ids=lambda model: str(model.objective)[:20])
def test_file_scores_match_library(model, tmp_path):
    X, y = make_training_data()
    fit_options = {"group": QUERY_SIZES} if isinstance(model, lgb.LGBMRanker) else {}
    offset = 1 if model.objective in ("gamma", "reg:gamma") else 0  # labels must be positive
    model.fit(X, (y > 0) + offset, **fit_options)
    is_xgboost = isinstance(model, xgb.XGBModel)
    booster = model.get_booster() if is_xgboost else model.booster_
    for name in ["model.json", "model.ubj"] if is_xgboost else ["model.txt"]:
        booster.save_model(tmp_path / name)
        explainer = Explainer(tmp_path / name)
        scores = [explainer.why_above(row, row).claim.scores[0] for row in X[:60]]
        assert scores == model.predict(X[:60]).tolist()


@pytest.mark.parametrize("model", TREE_MODELS[4:], ids=get_class_name)
def test_scores_near_thresholds_match_library(model):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 4)) * [1, 1e-3, 1e6, 1]
    X[rng.random(200) < 0.3, 3] = 0
    fit_model(model, X, X[:, 0] + X[:, 1] * 1e3 + X[:, 2] / 1e6 - (X[:, 3] == 0))
    explainer = Explainer(model)
    columns = []
    for thresholds in list_thresholds(explainer):
        edges = np.array([0, 1e-35, -1e-35, *thresholds])
        exact = edges, edges.astype(np.float32)
        neighbors = [
            np.nextafter(values, values.dtype.type(limit))
            for values in exact
            for limit in (-1e9, 1e9)
        ]
        columns.append(rng.choice(np.concatenate([*exact, *neighbors]), 300))
    rows = np.column_stack(columns)
    scores = [explainer.why_above(row, row).claim.scores[0] for row in rows]
    assert scores == make_scorer(model)(rows).tolist()


@pytest.mark.parametrize("matrix_type", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [make_xgboost(xgb.XGBRegressor), make_lightgbm(lgb.LGBMRegressor), TREE_MODELS[4]],
    ids=get_class_name,
)
def test_sparse_rows_match_library(model, matrix_type):
    X, y = make_training_data(missing=False)
    X = matrix_type(X)
    explainer, scores = Explainer(model.fit(X, y), data=X), model.predict(X)
    assert explainer.space.domains[0].missing is isinstance(model, xgb.XGBModel)
    for i, j in np.argsort(-scores)[[[0, 199], [20, 120], [60, 70]]]:
        question = explainer.why_above(X[[i]], X[[j]])
        assert question.claim.scores == (scores[i], scores[j])
        verdict = question.check([3])
        assert all(type(row) is matrix_type for row in verdict.counterexample)
        assert (
            tuple(model.predict(sparse.vstack(verdict.counterexample)))
            == verdict.counterexample_scores
        )


def test_early_stopping_matches_library(tmp_path):
    (X, y), validation = make_training_data(), make_training_data(seed=1)
    model = make_xgboost(
        xgb.XGBRegressor, n_estimators=99, learning_rate=1, early_stopping_rounds=3
    )
    booster = model.fit(X, y, eval_set=[validation], verbose=False).get_booster()
    lightgbm_model = make_lightgbm(
        lgb.LGBMRegressor, n_estimators=99, learning_rate=1, early_stopping_round=3
    )
    lightgbm_model.fit(X, y, eval_set=[validation])
    model.save_model(tmp_path / "wrapper.json")
    booster.save_model(tmp_path / "booster.json")
    stopped_score, full_score = model.predict(X[:1])[0], booster.inplace_predict(X[:1])[0]
    assert stopped_score != full_score
    for source, expected in [
        (model, stopped_score),
        (tmp_path / "wrapper.json", stopped_score),
        (booster, full_score),
        (tmp_path / "booster.json", full_score),
        (lightgbm_model, lightgbm_model.predict(X[:1])[0]),
    ]:
        assert Explainer(source).why_above(X[0], X[0]).claim.scores[0] == expected


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (xgb.XGBRegressor(booster="gblinear"), "gblinear"),
        (
            make_xgboost(
                xgb.XGBRegressor, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]
            ),
            "several targets",
        ),
        (make_lightgbm(lgb.LGBMRegressor, linear_tree=True), "linear_tree"),
        (make_lightgbm(lgb.LGBMClassifier, pred_early_stop=True), "pred_early_stop"),
        (
            ensemble.GradientBoostingRegressor(init=LinearRegression(), **SMALL_ENSEMBLE),
            "init=Linear",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_parameter_is_named(model, message):
    X, y = make_training_data(missing=False)
    model.fit(X, np.digitize(y, [0]))
    with pytest.raises(SufficeError, match=f"{message}.*cannot be followed exactly"):
        Explainer(model, data=X)
