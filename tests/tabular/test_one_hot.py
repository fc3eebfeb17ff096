"""Groups of one-hot columns, against brute force over the categories."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from suffice import Explainer, Range, SufficeError
from tests.support.brute_force import list_subsets
from tests.support.reference_questions import ReferenceCutoff

VALUES = [["c_blue", "c_green", "c_red"], [0, 1, 2, 3], ["(none)", "s_m", "s_s"]]
GROUPS = {"colour": ["c_red", "c_blue", "c_green"], "size": ["s_m", "s_s"]}
COLUMNS = ["c_blue", "n", "s_m", "c_green", "s_s", "c_red"]
NAMES = ("colour", "n", "size")
POINTS = list(itertools.product(*VALUES))
X = pd.DataFrame(
    {column: n if column == "n" else column in (colour, size) for column in COLUMNS}
    for colour, n, size in POINTS
)
Y = np.random.default_rng(0).normal(size=len(X)) + 2 * X.c_red + X.n * X.s_m
MODELS = [
    RandomForestRegressor(4, random_state=0),
    xgb.XGBRegressor(n_estimators=6),
    Ridge(),
    make_pipeline(StandardScaler(), xgb.XGBRegressor(n_estimators=6)),
    make_pipeline(StandardScaler(), Ridge()),
    KNeighborsRegressor(1),
]


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *((model, "pandas") for model in MODELS),
        (MODELS[2], "polars"),
        *(pytest.param(model, "polars", marks=pytest.mark.slow) for model in MODELS[3:]),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else type(parameter).__name__,
)
def test_group_is_one_categorical_feature(model, kind):
    data = X if kind == "pandas" else pl.DataFrame(X.to_dict("list"))
    model = clone(model).fit(data, Y)
    explainer = Explainer(model, data, groups=GROUPS, domains={"n": Range(0, 3, integer=True)})
    assert explainer.space.names == NAMES
    table = model.predict(data).astype(float).reshape(3, 4, 3)
    for index in (0, 17, 35):
        question = explainer.why_cutoff(data[index : index + 1], 1.2345)
        reference = ReferenceCutoff(VALUES, table, POINTS[index], 1.2345)
        for features in list_subsets([0, 1, 2]):
            names = [NAMES[feature] for feature in features]
            assert question.margin(names) == pytest.approx(
                reference.compute_margin(features), abs=1e-8
            )
            expected_error, _ = reference.compute_error(features)
            for over in ("uniform", "data", data[COLUMNS[::-1]]):
                assert question.error(names, over=over).value == pytest.approx(
                    float(expected_error)
                )
            for row in question.check(names).counterexample or ():
                cells = dict(zip(row.columns, np.array(row, int)[0], strict=True))
                assert sum(map(cells.get, GROUPS["colour"])) == 1
                assert cells["s_m"] + cells["s_s"] <= 1
                assert list(row.dtypes) == list(data.dtypes)
                assert (model.predict(row)[0] >= 1.2345) != (table.ravel()[index] >= 1.2345)


@pytest.mark.parametrize("make_matrix", [np.array, sparse.csr_array])
def test_groups_accept_column_indices(make_matrix):
    data = make_matrix(X.to_numpy(float))
    model = xgb.XGBRegressor(n_estimators=6).fit(data, Y)
    explainer = Explainer(model, data, groups={"colour": [0, 3, 5], "size": [2, 4]})
    assert explainer.space.names == ("colour", 1, "size")
    question = explainer.why_top(data, 0, 5)
    assert list(question.claim.scores) == model.predict(data).tolist()
    for change in question.what_if():
        assert model.predict(change.row.reshape(1, -1)) == change.score


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["c_red"], "must be a dict"),
        ({"colour": "c_red"}, "needs a list"),
        ({"colour": ["c_red", "c_pink"]}, "no feature 'c_pink'"),
        ({"a": ["c_red"], "b": ["c_red"]}, "'c_red' is in two groups"),
        ({"n": ["c_red"]}, "has the name of a column"),
        (
            {"mixed": ["c_red", "s_m"]},
            "'mixed' is not one-hot in a row that has {'s_m': True, 'c_red': True}",
        ),
        ({"counted": ["n"]}, "not one-hot"),
    ],
)
def test_explainer_rejects_invalid_groups(groups, message):
    with pytest.raises(SufficeError, match=message):
        Explainer(Ridge().fit(X, Y), X, groups=groups)


def test_row_with_no_category_extends_space_and_row_with_two_is_rejected():
    explainer = Explainer(RandomForestRegressor(2).fit(X, Y), groups=GROUPS)
    assert explainer.space.domains[2].values == ("s_m", "s_s")
    assert "(none)" in explainer.why_cutoff(X.iloc[0], 0).claim.space.domains[2]
    with pytest.raises(SufficeError, match="'colour' is not one-hot"):
        explainer.why_cutoff({**X.iloc[0], "c_red": 1}, 0)
