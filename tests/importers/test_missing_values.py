"""Each tree importer flags the features that had missing values in training, and no others."""

import json
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.ensemble import (
    BaggingRegressor,
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeRegressor

from tests.support.importing import list_flagged_features

RNG = np.random.default_rng(0)
COMPLETE = np.column_stack([RNG.normal(size=(400, 2)), RNG.integers(4, size=400)])
TARGET = COMPLETE[:, 0] + COMPLETE[:, 1] + COMPLETE[:, 2] % 2 + RNG.normal(size=400) / 4
IS_MISSING = RNG.random(400) < 0.2

build_xgboost = partial(xgb.XGBRegressor, n_estimators=8, max_depth=4, n_jobs=1)
build_lightgbm = partial(
    lgb.LGBMRegressor, n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1
)
MODELS = {
    "tree": DecisionTreeRegressor(random_state=0),
    "forest": RandomForestRegressor(3, random_state=0),
    "extra trees": ExtraTreesRegressor(3, random_state=0),
    "bagging": BaggingRegressor(n_estimators=4, max_features=2, random_state=0),
    "histogram": HistGradientBoostingRegressor(max_iter=8),
    "lightgbm": build_lightgbm(),
    **{f"xgboost {name}": build_xgboost(tree_method=name) for name in ("hist", "approx", "exact")},
}
CATEGORICAL_MODELS = {
    "histogram": HistGradientBoostingRegressor(max_iter=8, categorical_features="from_dtype"),
    "lightgbm": build_lightgbm(),
    "xgboost": build_xgboost(enable_categorical=True, max_cat_to_onehot=1),
    "xgboost one-hot": build_xgboost(enable_categorical=True, max_cat_to_onehot=9),
}


def mask_column(column, value=np.nan):
    rows = COMPLETE.copy()
    rows[IS_MISSING, column] = value
    return rows


def build_frame(rows):
    frame = pd.DataFrame(rows, columns=[*"abc"])
    return frame.assign(c=frame.c.map("v{:.0f}".format, na_action="ignore").astype("category"))


@pytest.mark.parametrize("name", MODELS)
def test_flag_marks_numeric_feature(name):
    assert list_flagged_features(MODELS[name].fit(COMPLETE, TARGET)) == []
    # With `exact`, complete features default left, as only incomplete ones do with `hist`.
    expected = [0, 1, 2] if name == "xgboost exact" else [1]
    assert list_flagged_features(MODELS[name].fit(mask_column(1), TARGET)) == expected


@pytest.mark.parametrize("name", CATEGORICAL_MODELS)
def test_flag_marks_categorical_feature(name):
    model = CATEGORICAL_MODELS[name]
    assert list_flagged_features(model.fit(build_frame(COMPLETE), TARGET)) == []
    assert list_flagged_features(model.fit(build_frame(mask_column(2)), TARGET)) == [2]


@pytest.mark.parametrize(
    "model",
    [DecisionTreeRegressor(max_depth=1), HistGradientBoostingRegressor(max_iter=1, max_depth=1)],
)
def test_flag_marks_split_on_missingness(model):
    """The missing values are the larger child, so only the infinite threshold reveals them."""
    rows = COMPLETE.copy()
    rows[~IS_MISSING, 1] = np.nan
    assert list_flagged_features(model.fit(rows, IS_MISSING * 1.0)) == [1]


def test_flag_marks_xgboost_feature_that_always_defaults_left():
    target = 3.0 * ((COMPLETE[:, 1] > 0) & ~IS_MISSING) + (COMPLETE[:, 0] > 0)
    model = build_xgboost(n_estimators=1, max_depth=2).fit(mask_column(1), target)
    assert list_flagged_features(model) == [1]


def test_flag_skips_feature_whose_missing_equals_a_number():
    marked = build_xgboost(missing=-9).fit(mask_column(1, -9), TARGET)
    assert list_flagged_features(marked.get_booster()) == [1]
    assert list_flagged_features(marked) == []
    for options in {"zero_as_missing": True}, {"use_missing": False}:
        assert list_flagged_features(build_lightgbm(**options).fit(mask_column(1), TARGET)) == []


def test_flag_skips_lightgbm_feature_with_dropped_categories():
    rows = COMPLETE.copy()
    rows[:3, 2] = 7, 8, 9
    model = build_lightgbm().fit(build_frame(rows), TARGET)
    assert '"missing_type": "NaN"' in json.dumps(model.booster_.dump_model())
    assert list_flagged_features(model) == []


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_flag_marks_dump_with_learned_directions(method, tmp_path):
    path = tmp_path / "dump.json"
    for rows, expected in (COMPLETE, []), (mask_column(1), [1]):
        booster = build_xgboost(tree_method=method).fit(rows, TARGET).get_booster()
        booster.dump_model(path, dump_format="json")
        assert list_flagged_features(path, missing="learned") == expected
        assert list_flagged_features(path, missing="zero") == []
