"""Preprocessors with many features or categories, against the models' own scores."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from suffice import Explainer, SufficeError, verify
from suffice.models.preprocessing.preprocessor import Preprocessor
from tests.support.spies import record_calls

CATEGORY_COUNT = 300


def test_preprocessor_probes_missing_once_for_features_with_same_steps(monkeypatch):
    rows = np.random.default_rng(0).random((20, 60))
    steps = make_column_transformer((SimpleImputer(), [0]), remainder=Binarizer(threshold=0.5))
    model = make_pipeline(steps, Ridge()).fit(rows, rows[:, 0])
    calls = record_calls(monkeypatch, Preprocessor, "add_accepted_value")
    explainer, row = Explainer(model, rows), np.append(np.nan, rows[0, 1:])
    assert len(calls) < 10
    assert explainer.scores([row]) == pytest.approx(model.predict([row]))
    with pytest.raises(SufficeError, match="missing value"):
        explainer.scores([row[::-1]])


def make_city_frame():
    rng = np.random.default_rng(0)
    codes = np.append(
        np.arange(CATEGORY_COUNT), rng.integers(CATEGORY_COUNT - 20, size=CATEGORY_COUNT)
    )
    frame = pd.DataFrame({"kind": codes % 3, "city": [f"c{code}" for code in codes]})
    return frame.assign(size=rng.random(len(codes))), rng.normal(size=CATEGORY_COUNT)[codes]


ENCODERS = {
    "sparse": lambda: [OneHotEncoder(handle_unknown="ignore")],
    "dropped": lambda: [OneHotEncoder(drop="first", max_categories=CATEGORY_COUNT - 10)],
    "centered": lambda: [OneHotEncoder(sparse_output=False), StandardScaler()],
    "frame": lambda: [OneHotEncoder(sparse_output=False).set_output(transform="pandas")],
    "twice": lambda: [
        make_column_transformer(
            (make_pipeline(OneHotEncoder(sparse_output=False), StandardScaler()), [0, 1]),
            (OrdinalEncoder(), [1]),
        )
    ],
}
ESTIMATORS = {
    "linear": lambda: Ridge(),
    "forest": lambda: RandomForestRegressor(4, random_state=0),
    "boosted": lambda: xgboost.XGBRegressor(n_estimators=12, max_depth=60, reg_lambda=0, n_jobs=1),
}


@pytest.mark.parametrize(
    ("encoder", "estimator"),
    [
        *((name, "linear") for name in ENCODERS),
        pytest.param("centered", "forest", marks=pytest.mark.slow),
        ("sparse", "boosted"),
    ],
)
def test_wide_one_hot_keeps_scores_and_margins(monkeypatch, encoder, estimator):
    frame, target = make_city_frame()
    steps = (make_pipeline(*ENCODERS[encoder]()), ["kind", "city"])
    model = make_pipeline(make_column_transformer(steps, remainder="passthrough"))
    model.steps.append(("model", ESTIMATORS[estimator]()))
    model.fit(frame, target)
    fallbacks = record_calls(monkeypatch, Preprocessor, "tabulate_in_batches")
    explainer = Explainer(model, frame)
    assert len(explainer.bound_model.engine._preprocessor.mappings[1].used_inputs) > 256
    assert len(fallbacks) == (encoder == "twice")
    assert explainer.scores(frame) == pytest.approx(model.predict(frame), abs=1e-9)
    scores = model.predict(frame[:CATEGORY_COUNT].assign(kind=0, size=frame["size"][0])).astype(
        float
    )
    margin = explainer.why_cutoff(frame[:1], -100).margin(["kind", "size"])
    assert margin == pytest.approx(100 + scores.min(), abs=1e-6)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_wide_group_keeps_scores_and_is_verified(monkeypatch, is_scaled):
    frame, target = make_city_frame()
    encoded = OneHotEncoder(drop="first").fit_transform(frame[["city"]])
    rows = sparse.hstack([frame[["size"]].to_numpy(), encoded], format="csr")
    steps = [StandardScaler(with_mean=False)] if is_scaled else []
    model = make_pipeline(*steps, Ridge()).fit(rows, target)
    fallbacks = record_calls(monkeypatch, Preprocessor, "tabulate_in_batches")
    explainer = Explainer(model, rows, groups={"city": range(1, CATEGORY_COUNT)})
    assert not fallbacks
    assert explainer.scores(rows) == pytest.approx(model.predict(rows), abs=1e-9)
    verdict = explainer.why_cutoff(rows[[0]], 0).check([0])
    assert model.predict(verdict.counterexample[0]) == pytest.approx(verdict.counterexample_scores)
    assert verify(verdict, model).holds
