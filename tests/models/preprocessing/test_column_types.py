"""Pipelines on frames that mix float32 with other dtypes, against their own predictions."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from suffice import Explainer, Range, verify
from tests.support.marks import mark_slow_unless

DTYPES = {
    "narrow": {"income": "float32", "owner": "bool", "age": "int8"},
    "wide": {"income": "float32", "owner": "bool", "age": "float64"},
    "nullable float": {"income": "Float32", "owner": "bool", "age": "int8"},
    "nullable others": {"income": "float32", "owner": "boolean", "age": "Int16"},
}
STEPS = {
    "imputer": lambda: [SimpleImputer(), MinMaxScaler()],
    "encoder": lambda: [
        SimpleImputer(),
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), [1]), remainder=StandardScaler()
        ),
    ],
    "two scalers": lambda: [
        make_column_transformer((StandardScaler(), [0, 1]), (StandardScaler(), [2]))
    ],
    "passthrough": lambda: [
        make_column_transformer((StandardScaler(), [0]), remainder="passthrough")
    ],
}


def make_frame(dtypes):
    rng = np.random.default_rng(0)
    income, owner, age = rng.normal(50, 10, 80), rng.random(80) < 0.5, rng.permutation(80)
    frame = pd.DataFrame({"income": income, "owner": owner, "age": age}).astype(dtypes)
    return frame, (income / 10 + owner + age / 40 > 6.5).astype(int)


def make_trees():
    return GradientBoostingClassifier(n_estimators=6, learning_rate=0.5, random_state=0)


@pytest.mark.parametrize(
    ("dtypes", "steps"),
    mark_slow_unless([*zip(DTYPES, STEPS, strict=True)], product(DTYPES, STEPS)),
)
def test_pipeline_on_mixed_types_keeps_its_scores(dtypes, steps):
    frame, target = make_frame(DTYPES[dtypes])
    for estimator, tolerance in [(make_trees(), 0), (LogisticRegression(), 1e-6)]:
        model = make_pipeline(*STEPS[steps](), estimator).fit(frame, target)
        explainer, expected = Explainer(model, frame), model.predict_proba(frame)[:, 1]
        assert abs(explainer.scores(frame) - expected).max() <= tolerance
        rows = [frame[:1], frame.iloc[0], frame[:1].to_dict("records")[0]]
        assert abs(explainer.scores(rows) - expected[0]).max() <= tolerance
        question = explainer.why_class(rows[0])
        verdict, changes = question.check([]), question.what_if()
        assert changes
        for row in *verdict.counterexample, *(change.row for change in changes):
            assert row.dtypes.equals(frame.dtypes)
            assert model.predict(row)[0] != question.claim.label
        assert verify(changes, model).holds


def test_counterexample_widens_small_integer_to_float32():
    frame, target = make_frame(DTYPES["narrow"])
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(frame, target)
    explainer = Explainer(model, frame, domains={"age": Range(0, 300, integer=True)})
    index = int(target.argmin())
    verdict = explainer.why_class(frame[index : index + 1]).check(["income", "owner"])
    (row,) = verdict.counterexample
    assert [*row["age"]] == [300]
    assert model[0].transform(row).dtype == np.float32


def test_polars_encoder_of_boolean_with_nulls_keeps_its_scores():
    frame, target = make_frame(DTYPES["narrow"])
    frame = pl.from_pandas(frame).with_columns(pl.when(pl.col("age") > 9).then("owner"))
    steps = make_column_transformer((OneHotEncoder(), ["owner"]), remainder=StandardScaler())
    model = make_pipeline(steps, make_trees()).fit(frame, target)
    assert (Explainer(model, frame).scores(frame) == model.predict_proba(frame)[:, 1]).all()


def test_rows_with_float32_category_are_accepted():
    frame, target = make_frame({"owner": "float32"})
    steps = make_column_transformer((OneHotEncoder(), ["owner"]), remainder=StandardScaler())
    model = make_pipeline(steps, make_trees()).fit(frame, target)
    assert (Explainer(model, frame).scores(frame) == model.predict_proba(frame)[:, 1]).all()
