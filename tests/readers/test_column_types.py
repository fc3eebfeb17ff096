"""Models that depend on the types of their columns, which only Parquet records."""

import json
from pathlib import Path

import joblib
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, OneHotEncoder, StandardScaler

from suffice import Explainer, SufficeError
from suffice.readers.options import FileOptions
from suffice.workflows.workspace.model_file import ModelFile

LEVELS = ["low", "médium", "high"]


def write_parquet(frame, path):
    """Write `frame` as pandas does: a numeric column is categorical only in the metadata."""
    table = pl.DataFrame({name: frame[name].tolist() for name in frame})
    categorical = [name for name in frame if frame[name].dtype == "category"]
    columns = [
        {"name": name, "field_name": name, "pandas_type": "categorical"} for name in categorical
    ]
    table = table.with_columns(pl.col(pl.String).cast(pl.Categorical))
    table.write_parquet(path, metadata={"pandas": json.dumps({"columns": columns})})


def compute_scores(model_path, rows_path, data_path=None):
    """Return the scores of a row file, which is read as the commands read it."""
    paths = [Path(path) for path in (data_path, rows_path) if path]
    model_file = ModelFile(Path(model_path), trust_pickle=True, row_paths=paths)
    tables = [model_file.read_rows(path, FileOptions()).build_table().native for path in paths]
    bound_model = model_file.bind_model(tables[0] if data_path else None)
    return Explainer.from_bound_model(bound_model).scores(tables[-1]).tolist()


@pytest.fixture
def ordered_rows(run_command):
    """Write rows with ordered categories in several files, and return them with a target."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "job level": pd.Categorical(rng.choice(LEVELS, 200), LEVELS, ordered=True),
            "age": rng.integers(0, 3, 200),
            "grade": pd.Categorical(rng.integers(1, 4, 200), [3, 2, 1], ordered=True),
        }
    )
    write_parquet(rows.assign(id="x").iloc[:, ::-1], "all.parquet")
    write_parquet(rows[:3], "few.parquet")
    rows[:3].to_csv("few.csv")
    return rows, rows["job level"].cat.codes + rows["age"] * rows["grade"].cat.codes


def test_commands_take_ordered_categories_from_parquet(run_command, ordered_rows):
    rows, target = ordered_rows
    model = lgb.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(rows, target)
    model.booster_.save_model("m.txt")
    record = run_command("why-top m.txt few.csv 0 1 --data all.parquet --json --out r.json").record
    assert record["question"]["scores"] == model.predict(rows[:3]).tolist()
    assert (
        run_command("verify r.json m.txt").exit_code
        == run_command("verify r.json m.txt --data all.parquet").exit_code
        == 0
    )


@pytest.mark.parametrize("path", ["m.txt", "m.pkl", "pipeline.pkl"])
def test_lightgbm_takes_ordered_categories_from_parquet(ordered_rows, path):
    rows, target = ordered_rows
    model = lgb.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(rows, target)
    model.booster_.save_model("m.txt")
    joblib.dump(model, "m.pkl")
    if path == "pipeline.pkl":
        step = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
        model = make_pipeline(step.set_output(transform="pandas"), model).fit(rows, target)
        joblib.dump(model, path)
    expected = model.predict(rows[:3]).tolist()
    assert compute_scores(path, "few.csv", "all.parquet") == expected
    assert compute_scores(path, "few.parquet") == expected
    with pytest.raises(SufficeError, match=r"only Parquet"):
        compute_scores("m.txt", "few.csv")


def test_xgboost_takes_ordered_categories_only_in_known_order(ordered_rows):
    rows, target = ordered_rows
    model = xgb.XGBRegressor(n_estimators=5, n_jobs=1, enable_categorical=True)
    model.fit(rows[["age", "grade"]], target).save_model("m.json")
    assert compute_scores("m.json", "all.parquet") == model.predict(rows.iloc[:, 1:]).tolist()
    model.fit(rows[["job level", "age"]], target).save_model("m.json")
    old_model = json.loads(Path("m.json").read_bytes())
    del old_model["learner"]["gradient_booster"]["model"]["cats"]  # as before version 3.1
    Path("old.json").write_text(json.dumps(old_model))
    table = pl.read_parquet("all.parquet").cast({"job level": pl.String})
    table.cast({"job level": pl.Enum(LEVELS)}).write_parquet("enum.parquet")
    expected = model.predict(rows.iloc[:3, :2]).tolist()
    assert compute_scores("m.json", "few.csv") == expected
    assert compute_scores("old.json", "few.csv", "enum.parquet") == expected
    with pytest.raises(SufficeError, match="Enum"):
        compute_scores("old.json", "all.parquet")


STEPS = {
    "one-hot": make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["rate", "owner"]), remainder="passthrough"
    ),
    "bins": make_column_transformer((KBinsDiscretizer(), ["size"]), remainder="passthrough"),
    "min-max": MinMaxScaler(),
    "imputer": make_pipeline(SimpleImputer(), StandardScaler()),
    "standard": StandardScaler(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_pipeline_gets_float32_and_boolean_columns(run_command, name):
    rng = np.random.default_rng(0)
    columns = {
        "size": rng.normal(size=100).round(1).astype(np.float32),
        "rate": rng.choice([0.1, 0.2, 0.7], 100).astype(np.float32),
        "owner": rng.random(100) < 0.5,
        "rooms": rng.integers(0, 5, 100, np.int8),
    }
    rows = pd.DataFrame(columns)
    # XGBoost's thresholds are values of the data, so a last bit changes the leaf.
    model = make_pipeline(STEPS[name], xgb.XGBRegressor(n_estimators=5, n_jobs=1))
    joblib.dump(model.fit(rows, rows.astype(float) @ [3, 5, 1, 1]), "m.pkl")
    rows.to_csv("r.csv", index=False)
    pl.DataFrame(columns).write_parquet("r.parquet")
    expected = model.predict(rows).tolist()
    assert compute_scores("m.pkl", "r.csv", "r.parquet") == expected
    assert compute_scores("m.pkl", "r.parquet", "r.csv") == expected
    for path in ["r.parquet"] if name == "standard" else ["r.parquet", "r.csv"]:
        result = run_command(
            f"why-top m.pkl {path} 0 3 --kind check --features '' --json --trust-pickle"
        )
        assert result.record["question"]["scores"] == expected
        assert "not seen" not in result.stderr
