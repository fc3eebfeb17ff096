"""The LightGBM importer: categories, integer inputs, dumps and older files."""

import re

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file

from suffice import Explainer, SufficeError
from suffice.exceptions import MissingCategoriesError
from tests.support.tree_models import (
    NAN,
    make_lightgbm,
    make_product_data,
    make_tabular_data,
    make_training_data,
)

ROWS, TARGET, CLASSES = make_tabular_data()
FRAME = pd.DataFrame(ROWS, columns=[*"abc"])
CATEGORICAL_FRAME = FRAME.assign(c=pd.Categorical.from_codes(FRAME.c.astype(int), [*"vwxyz"]))


def test_lightgbm_ordered_categories_require_data():
    X, y, _ = make_product_data()
    X["size"] = X["size"].cat.as_ordered()
    model = make_lightgbm(lgb.LGBMRegressor).fit(X, y)
    explainer = Explainer(model, data=X)
    scores = [explainer.why_above(X.iloc[i], X.iloc[i]).claim.scores[0] for i in range(30)]
    assert scores == model.predict(X[:30]).tolist()
    with pytest.raises(MissingCategoriesError, match="does not say which"):
        Explainer(model)


def test_lightgbm_rejects_code_for_string_category():
    X, y, _ = make_product_data()
    explainer = Explainer(make_lightgbm(lgb.LGBMRegressor).fit(X, y), data=X)
    with pytest.raises(SufficeError, match="cannot take 2 for 'color'"):
        explainer.why_above({**X.iloc[0], "color": 2}, X.iloc[0])


def test_lightgbm_rounds_integer_arrays_to_float32():
    X = (2**25 + 4 * np.arange(8).repeat(10) * 2)[:, None]
    model = make_lightgbm(lgb.LGBMRegressor, num_leaves=8).fit(X, np.arange(80))
    rows = 2**25 + np.arange(60)[:, None]
    assert (model.predict(rows) != model.predict(rows.astype(float))).any()
    explainer = Explainer(model, data=X)
    scores = [explainer.why_above(row, row).claim.scores[0] for row in rows]
    assert scores == model.predict(rows).tolist()


def test_lightgbm_rejects_ambiguous_numeric_categories():
    rng = np.random.default_rng(0)
    ordered = pd.Categorical(rng.integers(0, 3, 200), [2, 1, 0], ordered=True)
    X = pd.DataFrame({"o": ordered, "k": rng.integers(0, 3, 200)})
    model = make_lightgbm(lgb.LGBMRegressor).fit(
        X, ordered.codes + X["k"] / 3, categorical_feature=["k"]
    )
    with pytest.raises(MissingCategoriesError, match="does not say which"):
        Explainer(model)
    X = pd.DataFrame({"o": ordered.as_unordered(), "k": rng.normal(size=200)})
    model = make_lightgbm(lgb.LGBMRegressor).fit(X, ordered.codes + X["k"])
    assert Explainer(model).why_above(X[:1], X[:1]).claim.scores[0] == model.predict(X[:1])[0]


@pytest.mark.parametrize("as_row", [lambda x: [x], lambda x: [float(x)], lambda x: np.array([x])])
def test_lightgbm_scores_large_integers_like_library(as_row):
    times = 1_700_000_000 + np.arange(200)
    model = make_lightgbm(lgb.LGBMRegressor).fit(times[:, None] * 1.0, np.arange(200) > 20)
    a, b = as_row(1_700_000_150), as_row(1_700_000_030)
    assert Explainer(model).why_above(a, b).claim.scores == tuple(model.predict(np.array([a, b])))
    verdict = Explainer(model).why_above(a, as_row(1_700_000_010)).check([])
    assert tuple(model.predict(np.array(verdict.counterexample))) == verdict.counterexample_scores


def test_lightgbm_custom_objective_gives_raw_scores():
    X, y = make_training_data()
    model = make_lightgbm(
        lgb.LGBMClassifier, objective=lambda y, raw: (raw - y, np.ones_like(y))
    ).fit(X, y > 0)
    scores = Explainer(model).why_top(X, 0, 1).claim.scores
    assert list(scores) == model.predict(X, raw_score=True).tolist()


def test_lightgbm_reads_missing_as_zero_at_a_threshold_of_zero(save_model):
    model = make_lightgbm(lgb.LGBMRegressor, n_estimators=1, num_leaves=2)
    model.fit(*make_training_data(missing=False))
    text = re.sub(r"tree_sizes=.*\n", "", model.booster_.model_to_string())
    path = save_model(re.sub(r"(?m)^threshold=.*", "threshold=0", text))
    rows = np.array([[NAN] * 4, [0.0] * 4, [1.0] * 4])
    expected = lgb.Booster(model_file=path).predict(rows)
    assert Explainer(path).scores(rows).tolist() == expected.tolist()


def train_lightgbm(rows=ROWS, target=TARGET, categorical="auto", **options):
    options = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5, **options}
    return lgb.train(options, lgb.Dataset(rows, target, categorical_feature=categorical), 5)


def remove_parameters(text):
    return re.sub(r"(?s)\nparameters:.*end of parameters\n", "", text)


def convert_to_v2(text):
    text = re.sub(r"(?m)^(leaf_weight|internal_weight|is_linear|end of trees).*\n", "", text)
    text = text.replace("feature_importances", "feature importances")
    text = text.replace("=cross_entropy", "=xentropy")
    return remove_parameters(text.replace("version=v4", "version=v2"))


@pytest.mark.parametrize(
    ("rows", "target", "options"),
    [
        (ROWS, TARGET, {"zero_as_missing": True}),
        (ROWS, TARGET, {"min_gain_to_split": 1e9}),
        (ROWS, TARGET, {"categorical": [2], "boosting": "rf", "feature_fraction": 0.7}),
        (ROWS, CLASSES, {"objective": "multiclass", "num_class": 3}),
        (ROWS, CLASSES > 0, {"objective": "cross_entropy"}),
        (CATEGORICAL_FRAME, CLASSES > 0, {"objective": "binary", "sigmoid": 0.7}),
    ],
    ids=["zero", "constant", "rf", "multiclass", "cross entropy", "pandas categories"],
)
def test_lightgbm_formats_match_booster(save_model, rows, target, options):
    booster = train_lightgbm(rows, target, **options)
    text, expected = booster.model_to_string(), booster.predict(rows)
    target_class = 1 if "objective" in options else None
    expected = expected[:, 1] if expected.ndim > 1 else expected
    in_memory = Explainer(booster, target=target_class)
    for content in remove_parameters(text), convert_to_v2(text), booster.dump_model():
        explainer = Explainer(save_model(content), target=target_class)
        assert explainer.scores(rows).tolist() == expected.tolist()
        assert (
            explainer.bound_model.provenance.fingerprint
            == in_memory.bound_model.provenance.fingerprint
        )
        assert explainer.space == in_memory.space
    reloaded = lgb.Booster(model_str=remove_parameters(text))
    assert Explainer(reloaded, target=target_class).scores(rows).tolist() == expected.tolist()


def test_lightgbm_dump_restores_infinite_threshold(save_model):
    booster = train_lightgbm(target=np.isnan(ROWS[:, 0]) * 1.0)
    rows = np.array([[1e305, 0, 0], [np.nan, 0, 0]])
    assert "threshold=inf" in booster.model_to_string()
    explainer = Explainer(save_model(booster.dump_model()))
    assert explainer.scores(rows).tolist() == booster.predict(rows).tolist()


def test_lightgbm_dump_without_feature_infos_keeps_categories(save_model):
    booster = train_lightgbm(categorical=[2])
    dump = booster.dump_model()
    del dump["feature_infos"]
    assert Explainer(save_model(dump)).scores(ROWS).tolist() == booster.predict(ROWS).tolist()


def test_lightgbm_unversioned_file_matches_booster(shared_data):
    path = shared_data / "models" / "lightgbm-mslr" / "LightGBM.model.txt"
    rows = load_svmlight_file(shared_data / "ltr" / "mslr-web10k-fold1-test-5k.txt.gz")[0]
    rows = rows[:300].toarray()
    # LightGBM 4 requires a field that this format lacks.
    booster = lgb.Booster(model_str=path.read_text().replace("num_leaves", "num_cat=0\nnum_leaves"))
    assert Explainer(path).scores(rows).tolist() == booster.predict(rows).tolist()


def test_lightgbm_rejects_ambiguous_or_incomplete_file(save_model):
    booster = train_lightgbm()
    dump = booster.dump_model()
    del dump["average_output"], dump["objective"]
    forest = train_lightgbm(
        ROWS, CLASSES > 0, objective="binary", boosting="rf", feature_fraction=0.7
    )
    for content, message in [
        (dump, "does not record the objective"),
        (train_lightgbm(linear_tree=True).dump_model(), "linear_tree"),
        (convert_to_v2(forest.model_to_string()), "`boosting='rf'` with `objective='binary'`"),
        (booster.model_to_string().replace("shrinkage", "default_value=0 2\nshrinkage"), "early"),
        (remove_parameters(booster.model_to_string()).partition("\nTree=3")[0], "ends too soon"),
    ]:
        with pytest.raises(SufficeError, match=message):
            Explainer(save_model(content))
