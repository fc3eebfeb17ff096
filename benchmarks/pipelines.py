"""The cost of a proof on a Pipeline, against one on its final estimator."""

import warnings
from statistics import median

import lightgbm as lgb
import pandas as pd
import xgboost as xgb
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler

from benchmarks.datasets import read_table
from benchmarks.measurement import format_milliseconds, time_call, time_per_item
from suffice import Explainer

PIPELINES = [
    ("adult", StandardScaler(), xgb.XGBClassifier(max_depth=4, n_jobs=1)),
    ("german-credit", StandardScaler(), RandomForestClassifier(max_depth=6, random_state=0)),
    ("horse-colic", QuantileTransformer(), lgb.LGBMClassifier(n_jobs=1, verbose=-1)),
    ("spambase", StandardScaler(), xgb.XGBClassifier(max_depth=4, n_jobs=1)),
    ("adult", StandardScaler(), LogisticRegression()),
    ("pima-indians", StandardScaler(), MLPClassifier((32, 16), random_state=0)),
    ("pima-indians", QuantileTransformer(), MLPClassifier((32, 16), random_state=0)),
]


def time_proofs(explainer, frame, question_count):
    """Return the median seconds of one proof for each row, since a repeat would hit a cache."""
    rows = (frame.iloc[index] for index in range(question_count))
    return median(time_per_item(lambda row: explainer.why_class(row).sufficient(), rows)[1])


def benchmark_pipelines(data_directory, question_count):
    """Time proofs on held-out rows. The bare estimator gets the transformed rows, in a frame."""
    table = [["data", "steps", "Explainer ms", "proof ms", "bare ms", "ratio"]]
    for name, scaler, estimator in PIPELINES:
        X, y = read_table(data_directory, name)
        X, rows, y, _ = train_test_split(X, y, test_size=0.2, random_state=0)
        transformer = make_column_transformer(
            (make_pipeline(SimpleImputer(), scaler), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            verbose_feature_names_out=False,
        )
        with warnings.catch_warnings(action="ignore"):
            pipeline = make_pipeline(transformer, estimator).fit(X, y == y.mode()[0])
        bare_explainer = Explainer(estimator, pd.DataFrame(transformer.transform(X)))
        explainer, setup_seconds = time_call(Explainer, pipeline, X)
        bare_rows = pd.DataFrame(transformer.transform(rows))
        seconds = time_proofs(explainer, rows, question_count)
        bare_seconds = time_proofs(bare_explainer, bare_rows, question_count)
        table.append(
            [
                name,
                f"{type(scaler).__name__}, {type(estimator).__name__}",
                format_milliseconds(setup_seconds),
                format_milliseconds(seconds, 2),
                format_milliseconds(bare_seconds, 2),
                f"{seconds / bare_seconds:.2f}",
            ]
        )
    return table
