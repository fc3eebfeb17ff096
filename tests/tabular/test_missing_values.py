"""Missing is in the space if the model was trained with it, or if a supplied row has it."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import suffice

X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)).round(2), columns=["a", "b"])
X.loc[:50, "b"] = np.nan
Y = (2 * X["a"]).where(X["b"].notna(), 20)
HIGH_ROW, LOW_ROW = {"a": 2.0, "b": 0.0}, {"a": -2.0, "b": 0.0}
MODELS = {
    "lightgbm": lambda: lgb.LGBMRegressor(n_estimators=20, verbose=-1),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=20),
    "scaled": lambda: make_pipeline(StandardScaler(), lgb.LGBMRegressor(verbose=-1)),
    "indicator": lambda: make_pipeline(SimpleImputer(add_indicator=True), LinearRegression()),
}


@pytest.mark.parametrize("kind", MODELS)
def test_space_has_missing_of_training_without_it_in_data(kind):
    model = MODELS[kind]().fit(X, Y)
    question = suffice.Explainer(model, X.dropna()).why_above(HIGH_ROW, LOW_ROW)
    assert question.sufficient().features == ("a", "b")
    score_a, score_b = model.predict(pd.DataFrame(question.check(["a"]).counterexample))
    assert score_a < score_b


def test_space_excludes_missing_and_reports_it_if_training_data_is_complete():
    rows = X.dropna().assign(job=lambda frame: frame.index % 7)
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job"]),
        remainder="passthrough",
        sparse_threshold=1,
    )
    for model in MODELS["lightgbm"](), make_pipeline(steps, xgb.XGBRegressor(n_estimators=5)):
        explainer = suffice.Explainer(model.fit(rows, rows["a"] + rows["job"]), rows)
        assert not explainer.space.domains[2].missing
        assert "Missing values are excluded" in str(explainer.why_cutoff(rows[:1], 99).check([]))


def test_space_has_missing_of_text_column_with_indicator():
    rows = pd.DataFrame({"job": ["cook", "nurse", np.nan] * 9})
    imputer = SimpleImputer(strategy="most_frequent", add_indicator=True)
    model = make_pipeline(imputer, OneHotEncoder(), LinearRegression()).fit(rows, [3, 4, -5] * 9)
    verdict = suffice.Explainer(model, rows[:2]).why_cutoff(rows[:1], 2).check([])
    assert verdict.counterexample_values == ((None,),)


def test_declared_domain_overrides_missing_of_training():
    model = MODELS["lightgbm"]().fit(X, Y)
    explainer = suffice.Explainer(model, domains={"b": suffice.Range(-3, 3)})
    assert explainer.why_above(HIGH_ROW, LOW_ROW).sufficient().features == ("a",)


def test_audit_space_has_missing_of_any_item(tmp_path):
    model, path = DecisionTreeRegressor(max_depth=3).fit(X.fillna(9), Y), tmp_path / "audit.jsonl"
    explainer = suffice.Explainer(model, X.dropna())
    result = suffice.audit(explainer, X[48:55], 3, path=path)
    assert [domain.missing for domain in result.space.domains] == [False, True]
    assert not explainer.space.domains[1].missing
    assert suffice.verify(path, model).holds
