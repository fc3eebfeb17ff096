"""Categorical features in every tree library, against the library's own predictions."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from sklearn import ensemble

from suffice import Explainer, SufficeError
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force
from tests.support.tree_models import (
    COLORS,
    NAN,
    get_class_name,
    make_lightgbm,
    make_product_data,
    make_product_frame,
    make_product_series,
    make_scorer,
    make_training_data,
    make_xgboost,
    mark_variants_slow,
)


def make_categorical_models():
    return [
        ensemble.HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=5),
        make_xgboost(xgb.XGBRegressor, enable_categorical=True),
        make_xgboost(xgb.XGBRegressor, enable_categorical=True, max_cat_to_onehot=1),
        make_lightgbm(lgb.LGBMRegressor),
        make_lightgbm(lgb.LGBMRegressor, max_cat_to_onehot=1, min_data_per_group=5, cat_smooth=1),
    ]


@pytest.mark.parametrize("model", mark_variants_slow(make_categorical_models()), ids=get_class_name)
def test_categories_match_brute_force(model):
    X, y, values = make_product_data()
    model.fit(X, y)

    def score_rows(rows):
        return model.predict(make_product_frame(rows))

    assert_pairs_match_brute_force(
        Explainer(model, data=X),
        BruteForceScorer(values, score_rows),
        score_rows,
        as_row=make_product_series,
    )


@pytest.mark.parametrize("model", mark_variants_slow(make_categorical_models()), ids=get_class_name)
def test_categories_give_same_proof_for_every_source(model, tmp_path):
    X, y, _ = make_product_data()
    if isinstance(model, lgb.LGBMModel):  # numeric categories would require `data`
        X["size"] = X["size"].cat.rename_categories(str)
    model.fit(X, y)
    domains = {"new": [False, True], "color": [*COLORS, None]}
    polars_frame = pl.from_dicts(X.astype(object).where(X.notna(), None).to_dict("records"))
    explainers = [
        Explainer(model, data=X),
        Explainer(model.predict, data=X),
        Explainer(model, data=X[X.columns[::-1]]),
        Explainer(model, data=polars_frame),
        Explainer(model, domains=domains),
    ]
    if not isinstance(model, ensemble.HistGradientBoostingRegressor):
        booster = model.get_booster() if isinstance(model, xgb.XGBModel) else model.booster_
        booster.save_model(tmp_path / "model.json")
        explainers += [
            Explainer(booster, data=X),
            Explainer(str(tmp_path / "model.json"), domains=domains),
        ]
    scores = model.predict(X)
    for i, j in np.argsort(-scores)[[[0, 150], [40, 299], [100, 220]]]:
        proofs = set()
        for explainer in explainers:
            question = explainer.why_above(X.iloc[i], X.iloc[[j]])
            assert question.claim.scores == (scores[i], scores[j])
            features = question.sufficient(order=["size", "new", "color"]).features
            proofs.add(frozenset(name.replace("_", " ") for name in features))
        assert len(proofs) == 1


@pytest.mark.parametrize("model", make_categorical_models()[::3], ids=get_class_name)
def test_categories_unseen_in_training_match_library(model):
    X, y, _ = make_product_data()
    row = make_product_frame([[1.0, "pink", True, 10]], ["pink"])
    question = Explainer(model.fit(X, y), data=X).why_above(row, row)
    assert question.claim.scores[0] == model.predict(row)[0]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "sklearn"])
def test_categories_as_codes_match_brute_force(library):
    X, y = make_training_data(levels=[0.0, 1.0, 2.0, 5.0])
    y += 4 * np.isin(X[:, 1], [0, 2])
    if library == "xgboost":
        model = make_xgboost(
            xgb.XGBRegressor, enable_categorical=True, feature_types=[*"qcqc"]
        ).fit(X, y)
    elif library == "lightgbm":
        model = make_lightgbm(lgb.LGBMRegressor).fit(X, y, categorical_feature=[1, 3])
    else:
        model = ensemble.HistGradientBoostingRegressor(max_iter=8, categorical_features=[1, 3]).fit(
            X, y
        )
    numbers = [-1.0, 0.0, 1.0, 2.0, 5.0, 1e301 if library == "lightgbm" else 1e6, NAN]
    explainer = Explainer(model, data=X)
    codes = [
        [NAN if value is None else value for value in explainer.space.domains[i].values]
        for i in (1, 3)
    ]
    assert {0, 1, 2, 5} <= set(codes[0])
    brute_force = BruteForceScorer([numbers, codes[0], numbers, codes[1]], make_scorer(model))
    assert_pairs_match_brute_force(explainer, brute_force, make_scorer(model))


@pytest.mark.parametrize("model", make_categorical_models()[1::2], ids=get_class_name)
def test_categories_with_numeric_labels_are_not_read_as_codes(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"c": pd.Categorical(rng.integers(0, 3, 200), [2, 1, 0]), "x": rng.random(200)}
    )
    codes = np.column_stack([X["c"].cat.codes, X["x"]])
    scores = model.fit(X, codes.sum(axis=1)).predict(X)
    for data, valid_row, invalid_row in [(X, X[:1], codes[0]), (codes, codes[0], X[:1])]:
        explainer = Explainer(model, data=data)
        assert explainer.why_above(valid_row, valid_row).claim.scores[0] == scores[0]
        with pytest.raises(SufficeError, match="as labels in a frame and as codes in an array"):
            explainer.why_above(invalid_row, invalid_row)
