"""Pipelines and wrappers, explained in their raw columns, against their own predictions."""

import functools
import itertools
import pickle
import re
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn import ensemble, impute, linear_model, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import RFE, SelectKBest, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC

from suffice import Explainer, Range, SufficeError
from suffice.models.black_box import BlackBox
from tests.support.brute_force import list_subsets
from tests.support.importing import list_classes, list_scores, list_thresholds
from tests.support.marks import mark_slow_unless, mark_surplus_slow

pytestmark = pytest.mark.filterwarnings("ignore")
NUMERIC, CATEGORICAL = ["age", "income"], ["job", "grade"]
JOBS = ["cook", "nurse", "pilot", "rare"]


def make_dataset(missing=True, row_count=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.integers(0, 70, row_count),
            "job": rng.choice(JOBS, row_count, p=[0.4, 0.3, 0.28, 0.02]),
            "income": rng.lognormal(0, 1, row_count).round(1) + 0.1,
            "grade": rng.choice([3, 10, 20], row_count),
        }
    )
    signal = abs(X.age - 30) / 15 + np.log(X.income) + (X.job == "nurse") - (X.grade == 10)
    if missing:
        for column in ("income", "job"):
            is_missing = rng.random(row_count) < 0.1
            X.loc[is_missing, column] = np.nan
            signal += is_missing
    return X, (signal + rng.normal(0, 0.3, row_count) > signal.median()).astype(int)


def impute_before(*steps, **options):
    return make_pipeline(impute.SimpleImputer(**options), *steps)


def make_one_hot(**options):
    return OneHotEncoder(**{"handle_unknown": "ignore", **options})


def make_discretizer(encode):
    return preprocessing.KBinsDiscretizer(4, encode=encode, strategy="uniform")


# The numeric branch, the categorical branch, and the options of the ColumnTransformer.
STEPS = {
    "standard": (impute_before(StandardScaler(), add_indicator=True), make_one_hot(), {}),
    "sparse": (
        impute_before(preprocessing.MaxAbsScaler()),
        make_one_hot(drop="first"),
        {"sparse_threshold": 1},
    ),
    "robust": (
        impute_before(preprocessing.RobustScaler(), strategy="median"),
        make_one_hot(min_frequency=20),
        {},
    ),
    "clipped": (
        impute_before(MinMaxScaler(clip=True)),
        make_one_hot(max_categories=3, handle_unknown="infrequent_if_exist"),
        {},
    ),
    "log": (
        impute_before(FunctionTransformer(np.log1p), StandardScaler()),
        impute_before(make_one_hot(), strategy="most_frequent"),
        {},
    ),
    "power": (
        impute_before(PowerTransformer()),
        preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=7
        ),
        {},
    ),
    "quantile": (
        impute_before(QuantileTransformer(n_quantiles=30, output_distribution="normal")),
        make_pipeline(preprocessing.TargetEncoder(), StandardScaler()),
        {},
    ),
    "bins": (impute_before(StandardScaler(), make_discretizer("onehot")), make_one_hot(), {}),
    "bins and numbers": (
        impute_before(make_union(make_discretizer("ordinal"), MinMaxScaler())),
        make_one_hot(),
        {},
    ),
    "binary": (impute_before(preprocessing.Binarizer(threshold=1.3)), make_one_hot(), {}),
    "marker": (
        impute_before(impute_before(StandardScaler(), missing_values=30, add_indicator=True)),
        make_one_hot(),
        {},
    ),
    "decreasing": (
        impute_before(StandardScaler()),
        make_one_hot(),
        {"transformer_weights": {"numeric": -2.0}},
    ),
}
TREES = {
    "forest": ensemble.RandomForestClassifier(5, max_depth=5, random_state=0),
    "xgboost": xgb.XGBClassifier(n_estimators=12, max_depth=3, n_jobs=1),
    "lightgbm": lgb.LGBMClassifier(n_estimators=12, num_leaves=6, zero_as_missing=True, verbose=-1),
}
LOGISTIC = linear_model.LogisticRegression()
NETWORKS = {
    "perceptron": MLPClassifier((8, 6), solver="lbfgs", alpha=1, max_iter=40, random_state=0),
    "logistic": LOGISTIC,
}
ESTIMATORS = TREES | NETWORKS
# Each kind of step with one tree model, and with one network, in rotation.
TREE_CASES = list(zip(STEPS, itertools.cycle(TREES), strict=False))
NETWORK_CASES = list(zip(STEPS, itertools.cycle(NETWORKS), strict=False))


class FittedPipeline(NamedTuple):
    pipeline: Pipeline
    X: Any
    explainer: Explainer


class AbsoluteScaler(StandardScaler):
    def transform(self, X):
        return abs(super().transform(X))


class ReversedPipeline(Pipeline):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


@pytest.fixture
def noisy_quantiles(monkeypatch):
    """Make `QuantileTransformer` non-monotone in its last bits, as it occasionally is."""
    transform_column = QuantileTransformer._transform_col

    def transform_with_noise(self, column, *arguments, **options):
        is_odd = np.array(column, float).view(np.int64) % 2
        quantiles = transform_column(self, column, *arguments, **options)
        is_tiny = (quantiles > 0) & (quantiles < 1e-15)
        return np.where(is_tiny, -4e-19, quantiles * (1 + 1e-15 * is_odd))

    monkeypatch.setattr(QuantileTransformer, "_transform_col", transform_with_noise)


@functools.cache
def fit_pipeline(steps, estimator, is_float32=False):
    numeric, categorical, options = STEPS[steps]
    branches = [("numeric", numeric, NUMERIC), ("categorical", categorical, CATEGORICAL)]
    pipeline = clone(make_pipeline(ColumnTransformer(branches, **options), ESTIMATORS[estimator]))
    X, y = make_dataset()
    if is_float32:
        X = X.astype(dict.fromkeys(NUMERIC, "float32"))
    return FittedPipeline(pipeline.fit(X, y), X, Explainer(pipeline, X))


def is_black_box(explainer):
    return isinstance(explainer.bound_model.model, BlackBox)


def list_frame_classes(explainer, frame):
    return list_classes(explainer, (row for _, row in frame.iterrows()))


def sample_boundary_rows(explainer, X, row_count=300):
    """Sample numbers at and next to the preimage of every threshold, and independent ones."""
    rng = np.random.default_rng(1)
    rows = X.sample(row_count, replace=True, random_state=0).reset_index(drop=True)
    thresholds = dict(zip(X.columns, list_thresholds(explainer), strict=True))
    for name in NUMERIC:
        dtype = np.float32 if X[name].dtype == np.float32 else float
        edges = np.array(thresholds[name] or [1.0], dtype)
        neighbors = [np.nextafter(edges, dtype(-99)), np.nextafter(edges, dtype(1e9))]
        independent = [X[name].sample(20), rng.uniform(0, 80, 20), [0, 30]]
        numbers = np.concatenate([edges, *neighbors, *independent])
        is_out_of_range = (numbers < 0) | (numbers > 1e30)
        rows[name] = rng.choice(numbers[~is_out_of_range], row_count).astype(dtype)
    return rows


@pytest.mark.parametrize("is_float32", mark_surplus_slow([False, True]))
@pytest.mark.parametrize(
    ("steps", "estimator"), mark_slow_unless(TREE_CASES, itertools.product(STEPS, TREES))
)
def test_tree_pipeline_scores_match_exactly(steps, estimator, is_float32):
    pipeline, X, explainer = fit_pipeline(steps, estimator, is_float32)
    rows = sample_boundary_rows(explainer, X)
    assert list_scores(explainer, rows) == pipeline.predict_proba(rows)[:, 1].tolist()
    assert list_frame_classes(explainer, rows[:30]) == pipeline.predict(rows[:30]).tolist()


@pytest.mark.parametrize(
    ("steps", "estimator"),
    mark_slow_unless(
        NETWORK_CASES[::6] + TREE_CASES[:1], [*itertools.product(STEPS, NETWORKS), *TREE_CASES]
    ),
)
def test_pipeline_verdicts_and_margins_match_fine_grid(steps, estimator):
    pipeline, X, explainer = fit_pipeline(steps, estimator)
    inner_incomes = np.geomspace(X.income.min(), X.income.max(), 20)[1:-1]
    values = {
        "age": [*range(70), np.nan] if explainer.space.domains[0].missing else [*range(70)],
        "job": [*JOBS, np.nan],
        "income": [*np.unique([*X.income.dropna(), *inner_incomes]), np.nan],
        "grade": [3, 10, 20],
    }
    grid = pd.DataFrame(itertools.product(*values.values()), columns=X.columns)
    scores = pipeline.predict_proba(grid)[:, 1].reshape(list(map(len, values.values())))
    threshold = 0.4321
    for row_index in range(3):
        row = X.iloc[[row_index]]
        cell = {name: pd.Index(axis).get_loc(row[name].item()) for name, axis in values.items()}
        sign = 1 if scores[*cell.values()] >= threshold else -1
        question = explainer.why_cutoff(row, threshold)
        for features in list_subsets(list(X.columns)):
            box = [index if name in features else slice(None) for name, index in cell.items()]
            grid_margin = np.min(sign * (scores[*box] - threshold))
            margin = question.margin(features)
            assert margin <= grid_margin + 1e-6
            if estimator in NETWORKS and "income" in features:
                assert margin == pytest.approx(grid_margin, abs=1e-6)
            verdict = question.check(features)
            assert verdict.holds == (margin > 0)
            if not verdict.holds:
                (counterexample,) = verdict.counterexample
                assert sign * (pipeline.predict_proba(counterexample)[0, 1] - threshold) < 0
                fixed = list(features)
                assert counterexample[fixed].astype(str).equals(row[fixed].astype(str))


@pytest.mark.parametrize("estimator", ["xgboost", "logistic"])
def test_unseen_category_is_encoded_or_rejected_as_by_encoder(estimator):
    for steps in ("standard", "sparse", "clipped", "power", "quantile"):
        pipeline, X, explainer = fit_pipeline(steps, estimator)
        rows = X[:20].assign(job="clown", grade=[3, 4] * 10)
        expected = pipeline.predict_proba(rows)[:, 1]
        assert list_scores(explainer, rows) == pytest.approx(expected, abs=1e-12)
    X, y = make_dataset(missing=False)
    strict = make_column_transformer((OneHotEncoder(), CATEGORICAL), remainder="passthrough")
    explainer = Explainer(make_pipeline(strict, clone(ESTIMATORS[estimator])).fit(X, y), X)
    for value, message in [
        ("clown", "take 'clown' for 'job', which is one of 'cook'"),
        (np.nan, "take a missing value"),
    ]:
        with pytest.raises(SufficeError, match=message):
            explainer.why_class({**X.iloc[0], "job": value})


@pytest.mark.parametrize("estimator", ["xgboost", "logistic"])
def test_unseen_category_is_accepted_after_pickling(estimator):
    pipeline, X, explainer = fit_pipeline("standard", estimator)
    rows = X[:20].assign(job="clown")
    scores = list_scores(pickle.loads(pickle.dumps(explainer)), rows)
    assert scores == pytest.approx(pipeline.predict_proba(rows)[:, 1], abs=1e-12)


@pytest.mark.parametrize("estimator", ["xgboost", "perceptron"])
def test_float32_counterfactual_keeps_dtype_and_changes_class(estimator):
    pipeline, X, explainer = fit_pipeline("standard", estimator, True)
    for row_index in range(6):
        row = X.iloc[[row_index]]
        for change in explainer.why_class(row).what_if():
            assert change.row.dtypes[NUMERIC].tolist() == [np.float32] * 2
            assert pipeline.predict(change.row) == change.label != pipeline.predict(row)
    with pytest.raises(SufficeError, match="rows are float32"):
        fit_pipeline("standard", estimator).explainer.why_class(X.iloc[[0]])


def test_pipeline_accepts_every_table_type():
    X, y = make_dataset(missing=False)
    steps = make_column_transformer((make_one_hot(), [1, 3]), remainder=StandardScaler())
    coded = X.assign(job=X.job.astype("category").cat.codes)
    tables = [
        X.astype({"job": "category", "age": "int8", "income": "float32"}),
        X.astype({"age": "Int64", "income": "Float64", "job": object}),
        pl.DataFrame(X.to_dict("list")),
        X.to_numpy(),
        coded.to_numpy(),
        coded.to_numpy(int),
        coded.to_numpy("f"),
    ]
    estimators = [(TREES["xgboost"], 0), (LOGISTIC, 1e-5)]
    for table, (estimator, tolerance) in itertools.product(tables, estimators):
        pipeline = clone(make_pipeline(steps, estimator)).fit(table, y)
        explainer = Explainer(pipeline, table)
        assert not is_black_box(explainer)
        expected = pipeline.predict_proba(table[:50])[:, 1]
        assert list_scores(explainer, table[:50]) == pytest.approx(expected, rel=0, abs=tolerance)
        (counterexample,) = explainer.why_class(table[:1]).check([]).counterexample
        assert pipeline.predict(counterexample) != pipeline.predict(table[:1])
    matrix = sparse.csr_array(coded.to_numpy(float))
    pipeline = make_pipeline(preprocessing.MaxAbsScaler(), clone(TREES["xgboost"])).fit(matrix, y)
    expected = pipeline.predict_proba(matrix)[:, 1].tolist()
    assert list_scores(Explainer(pipeline, matrix), matrix) == expected


def test_pipeline_works_with_reordered_columns_and_without_data():
    pipeline, X, explainer = fit_pipeline("log", "xgboost")
    reordered = Explainer(pipeline, X[X.columns[::-1]])
    assert reordered.space.names == ("grade", "income", "job", "age")
    without_data = Explainer(pipeline)
    assert without_data.space.domains[1].values == tuple(JOBS)
    assert list_scores(reordered, X) == list_scores(without_data, X) == list_scores(explainer, X)
    with pytest.raises(SufficeError, match="-3 for 'age', which is a number of at least -1"):
        without_data.why_class({**X.iloc[0], "age": -3})
    with pytest.raises(SufficeError, match="domain of 'age' begins at -5"):
        Explainer(pipeline, domains={"age": Range(-5, 5)})


def test_selectors_dropped_columns_and_passthrough_categories_are_traced():
    X, y = make_dataset()
    names = [f"n{index}" for index in range(len(X))]
    X = X.assign(job=X.job.astype("category"), name=names, flag=(y > 0.5) ^ (X.age % 3 == 0))
    passthrough = make_column_transformer(
        (StandardScaler(), NUMERIC),
        ("passthrough", ["job", "flag"]),
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    encoded = make_column_transformer((impute_before(), NUMERIC), (make_one_hot(), CATEGORICAL))
    for steps in [
        (passthrough, lgb.LGBMClassifier(n_estimators=8, min_data_per_group=5, verbose=-1)),
        (passthrough, xgb.XGBClassifier(n_estimators=8, enable_categorical=True)),
        (passthrough, ensemble.HistGradientBoostingClassifier(max_iter=8)),
        (encoded, VarianceThreshold(0.1), "passthrough", SelectKBest(k=3), TREES["forest"]),
        (encoded, RFE(TREES["forest"], n_features_to_select=4, step=2)),
    ]:
        pipeline = clone(make_pipeline(*steps)).fit(X, y)
        explainer, rows = Explainer(pipeline, X), X.assign(name="someone new")
        assert not is_black_box(explainer)
        assert list_scores(explainer, rows) == pipeline.predict_proba(rows)[:, 1].tolist()
        assert explainer.why_class(rows.iloc[0]).relevance("name") == "never"


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        "xgboost",
        "logistic",
        "svc",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("forest", "lightgbm", "perceptron")
        ),
    ],
)
def test_search_and_threshold_wrappers_are_unwrapped(estimator):
    X, y = make_dataset()
    if estimator != "xgboost":
        y = np.array(["no", "yes"])[y]
    steps = fit_pipeline("standard", "forest").pipeline[0]
    model = LinearSVC() if estimator == "svc" else ESTIMATORS[estimator]
    pipeline = clone(make_pipeline(steps, model))
    options = {
        "pos_label": np.unique(y)[0],
        "response_method": "decision_function" if estimator in ("logistic", "svc") else "auto",
    }
    for wrapper in [
        GridSearchCV(pipeline, {"columntransformer__sparse_threshold": [0, 0.1]}, cv=2),
        TunedThresholdClassifierCV(pipeline, cv=2, thresholds=[0.2, 0.7]),
        FixedThresholdClassifier(pipeline, threshold=0.3, **options),
        FixedThresholdClassifier(FrozenEstimator(clone(pipeline).fit(X, y)), threshold=0.6),
    ]:
        explainer = Explainer(wrapper.fit(X, y), X)
        assert not is_black_box(explainer)
        assert list_frame_classes(explainer, X[:80]) == wrapper.predict(X[:80]).tolist()
        question = explainer.why_class(X.iloc[[0]])
        fixed_values = {name: X[name][0] for name in question.sufficient().features}
        rows = X.assign(**fixed_values).astype(X.dtypes)
        assert set(wrapper.predict(rows)) == {question.claim.label}
        (counterexample,) = question.contrastive().counterexample
        assert wrapper.predict(counterexample) != question.claim.label


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (make_pipeline(PCA(), LOGISTIC), r"step 'pca' \(PCA\)"),
        (make_pipeline(AbsoluteScaler(), LOGISTIC), r"step 'absolutescaler' \(AbsoluteScaler\)"),
        (make_pipeline(FunctionTransformer(np.sin), LOGISTIC), "FunctionTransformer"),
        (make_pipeline(make_union(preprocessing.Normalizer()), TREES["forest"]), "Normalizer"),
        (make_pipeline(MinMaxScaler(), FunctionTransformer(np.sqrt), LOGISTIC), "earlier step"),
        (make_pipeline(make_union(PowerTransformer(), MinMaxScaler()), LOGISTIC), "twice"),
        (
            make_pipeline(MinMaxScaler(), lgb.LGBMClassifier(linear_tree=True, verbose=-1)),
            "linear_tree",
        ),
        (CalibratedClassifierCV(LOGISTIC, cv=2), "CalibratedClassifierCV"),
        (MLPClassifier(3, activation="tanh", max_iter=5), "activation='tanh'"),
        (linear_model.SGDClassifier("modified_huber", random_state=0), "modified_huber"),
        (ReversedPipeline([("scale", MinMaxScaler()), ("last", LOGISTIC)]), "^A black box"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_component_gives_black_box_that_names_cause(model, cause):
    X, y = make_dataset(missing=False)
    X = X[NUMERIC]
    model = clone(model).fit(X, y)
    question = Explainer(model, X).why_class(X.iloc[0])
    expected_score = model.predict_proba(X[:1])[0, question.claim.label]
    assert question.claim.scores[0] == pytest.approx(expected_score)
    with pytest.raises(SufficeError, match=cause):
        question.sufficient()
    with pytest.raises(SufficeError, match=cause):
        Explainer(model)
    assert question.short(1).error
    integers = X.round() + 1
    timed_out = Explainer(model, integers).why_class(integers.iloc[0]).sufficient(timeout=0)
    assert cause.startswith("^") or re.search(cause, " ".join(str(timed_out).split()))
    finite = Explainer(model, X, domains={"income": [X.income[0], 2]})
    assert finite.why_class(X.iloc[0]).sufficient().optimal


@pytest.mark.parametrize(
    "model",
    [
        linear_model.LinearRegression(),
        linear_model.RidgeCV(),
        linear_model.Lasso(),
        linear_model.BayesianRidge(),
        linear_model.HuberRegressor(),
        linear_model.PoissonRegressor(),
        linear_model.TweedieRegressor(),
        linear_model.SGDRegressor(),
        MLPRegressor(hidden_layer_sizes=(4, 3), activation="identity", max_iter=5),
        linear_model.LogisticRegressionCV(Cs=2, cv=2),
        linear_model.RidgeClassifier(),
        linear_model.Perceptron(),
        LinearDiscriminantAnalysis(),
        LinearSVC(),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("class_count", [2, 3])
def test_linear_model_scores_and_classes_match(model, class_count):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = np.digitize(X @ [1, -1, 0.5], [-0.5, 0.5][: class_count - 1])
    model = clone(model).fit(X, y)
    if hasattr(model, "classes_"):
        explainer = Explainer(model, X, target=0)
        assert list_classes(explainer, X) == model.predict(X).tolist()
        scores = getattr(model, "predict_proba", model.decision_function)(X)
        expected = scores[:, 0] if scores.ndim == 2 else -scores
    else:
        explainer, expected = Explainer(model, X), model.predict(X)
    assert not is_black_box(explainer)
    assert list_scores(explainer, X) == pytest.approx(expected)


def test_pipeline_refit_is_detected():
    X, y = make_dataset()
    pipeline = clone(fit_pipeline("standard", "logistic").pipeline).fit(X, y)
    explainer = Explainer(pipeline, X)
    pipeline.fit(X[:200], 1 - y[:200])
    with pytest.raises(SufficeError, match="refitted"):
        explainer.why_class(X.iloc[0]).check([])


def test_passthrough_integers_are_rounded_as_by_lightgbm():
    X = pd.DataFrame({"amount": 2**26 + 16 * np.arange(60), "other": 1})
    steps = make_column_transformer(("passthrough", ["amount"]))
    pipeline = make_pipeline(steps, clone(TREES["lightgbm"])).fit(X, np.arange(60) > 29)
    rows = pd.DataFrame({"amount": 2**26 + np.arange(960), "other": 1})
    expected = pipeline.predict_proba(rows)[:, 1].tolist()
    assert list_scores(Explainer(pipeline, X), rows) == expected
    assert expected != pipeline.predict_proba(rows.astype(float))[:, 1].tolist()


@pytest.mark.parametrize("has_data", [True, False])
def test_none_is_rejected_where_encoder_knows_nan(has_data):
    pipeline, X, _ = fit_pipeline("standard", "xgboost")
    explainer, row = Explainer(pipeline, X if has_data else None), {**X.iloc[0], "job": None}
    for argument in row, pd.DataFrame([row]):
        with pytest.raises(SufficeError, match=r"'job' is None in this row.*Write nan"):
            explainer.why_class(argument)
    assert explainer.why_class({**row, "job": np.nan, "income": None})


def test_decision_value_is_not_called_probability():
    X, y = make_dataset(missing=False)
    X = X[NUMERIC]
    question = Explainer(LinearSVC().fit(X, y), X).why_class(X.iloc[0])
    assert "with decision value" in str(question)
    assert "probability" not in f"{question} {question.sufficient()} {question.what_if()}"


@pytest.mark.parametrize(
    "estimator", [ensemble.RandomForestRegressor(3), linear_model.Ridge()], ids=str
)
@pytest.mark.parametrize(
    ("marker", "constant"), [(np.nan, "other"), ("?", "other"), ("?", None), (-1, None)]
)
def test_imputer_marker_and_constant_are_not_unseen_categories(estimator, marker, constant):
    categories, unseen = ([1, 1, 2], 7) if marker == -1 else (["a", "a", "b"], "new")
    X = pd.DataFrame({"c": [*categories, marker] * 10})
    options = {"strategy": "most_frequent"}
    if constant:
        options = {"strategy": "constant", "fill_value": constant}
    imputer = impute_before(missing_values=marker, **options)
    pipeline = make_pipeline(imputer, make_one_hot(), estimator).fit(X, [0, 0, 5, 9] * 10)
    rows = pd.DataFrame({"c": [marker, constant or marker, unseen]})
    assert list_scores(Explainer(pipeline, X[:3]), rows) == pytest.approx(pipeline.predict(rows))


@pytest.mark.usefixtures("noisy_quantiles")
@pytest.mark.parametrize("seed", range(3))
def test_noisy_step_near_zero_as_missing_matches_exactly(seed):
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(300, 2)) * (rng.random((300, 2)) > 0.03)
    trees = lgb.LGBMRegressor(n_estimators=9, zero_as_missing=True, min_child_samples=3, verbose=-1)
    pipeline = make_pipeline(QuantileTransformer(n_quantiles=50), trees)
    pipeline.fit(X, X.sum(axis=1) + 3 * (X == 0).any(axis=1))
    rows = np.vstack([X, X - 5, np.geomspace([1e-20] * 2, 1e-12, 40)])
    assert list_scores(Explainer(pipeline, X), rows) == pipeline.predict(rows).tolist()


@pytest.mark.usefixtures("noisy_quantiles")
def test_rows_within_rounding_noise_of_threshold_go_through_steps():
    X = np.random.default_rng(0).normal(size=(3000, 1))
    trees = lgb.LGBMRegressor(n_estimators=9, num_leaves=200, min_child_samples=1, verbose=-1)
    pipeline = make_pipeline(QuantileTransformer(n_quantiles=20), trees)
    explainer = Explainer(pipeline.fit(X, np.sin(99 * X[:, 0])))
    (edges,) = list_thresholds(explainer)
    rows = np.add(edges, np.arange(-20, 20)[:, None] * np.spacing(edges)).reshape(-1, 1)
    expected = pipeline.predict(rows)
    assert list_scores(explainer, rows) == expected.tolist()
    if_monotone = pipeline.predict(np.append(edges, 9)[np.searchsorted(edges, rows)])
    noisy = np.flatnonzero(expected != if_monotone)[:20]
    assert len(noisy)
    scores = [explainer.why_cutoff(row, 0).claim.scores[0] for row in rows[noisy]]
    assert scores == expected[noisy].tolist()


def test_quantile_transformer_on_sparse_matrix_gives_black_box():
    X = sparse.random(60, 2, 0.7, "csr", random_state=0)
    quantiles = QuantileTransformer(n_quantiles=9, output_distribution="normal")
    pipeline = make_pipeline(quantiles, linear_model.Ridge()).fit(X, np.arange(60))
    with pytest.raises(SufficeError, match="on a sparse matrix"):
        Explainer(pipeline, X).why_cutoff(X[[0]], 1).sufficient()


def test_column_read_only_by_step_is_still_validated():
    X, y = make_dataset(missing=False)
    X["unused"] = 1.0
    steps = make_column_transformer((OneHotEncoder(), CATEGORICAL), remainder=StandardScaler())
    for tail in [ensemble.GradientBoostingClassifier(n_estimators=3)], [SelectKBest(k=1), LOGISTIC]:
        pipeline = clone(make_pipeline(steps, *tail)).fit(X, y)
        explainer = Explainer(pipeline, X)
        assert list_scores(explainer, X) == pytest.approx(pipeline.predict_proba(X)[:, 1])
        with pytest.raises(SufficeError, match="a missing value for 'unused'"):
            explainer.why_class({**X.iloc[0], "unused": np.nan})


@pytest.mark.parametrize("is_integer", [True, False])
def test_network_maximum_between_tabulated_values_of_nonlinear_step(is_integer):
    """The network is a hat function that peaks at log(1 + 150,000.5), which no integer reaches."""
    X = np.array([[0.0], [1e6 if is_integer else 1e6 + 0.5]])
    network = MLPRegressor(hidden_layer_sizes=3, max_iter=1)
    pipeline = make_pipeline(FunctionTransformer(np.log1p), network).fit(X, [0, 0])
    network.coefs_ = [np.ones((1, 3)), np.array([[1.0], [-2], [1]])]
    network.intercepts_ = [np.array([1, 0, -1]) - np.log1p(150_000.5), np.zeros(1)]
    maximum = pipeline.predict([[150_000], [150_001]]).max() if is_integer else 1
    explainer = Explainer(pipeline, X)
    assert explainer.why_cutoff([0], 2).margin([]) == pytest.approx(2 - maximum, abs=1e-8)
    assert explainer.why_cutoff([0], maximum + 1e-7).check([]).holds
    (counterexample,) = explainer.why_cutoff([0], maximum - 1e-7).check([]).counterexample
    assert pipeline.predict([counterexample]) >= maximum - 1e-7


@pytest.mark.parametrize(
    "model", [TREES["xgboost"], ensemble.RandomForestClassifier(4, random_state=0)]
)
def test_score_at_wrapper_threshold_gets_wrapper_class(model):
    X, y = make_dataset(missing=False)
    X = X[NUMERIC]
    model = clone(model).fit(X, y)
    X = X[(model.predict_proba(X)[:, 1] % 1 > 0) | (X.index > 300)]
    y, score = y[X.index], float(model.predict_proba(X[:1])[0, 1])
    # NumPy rounds a Python float to the dtype of the scores, but does not round a float64.
    for threshold in score, score + 1e-10, np.float64(score + 1e-10):
        wrapper = FixedThresholdClassifier(FrozenEstimator(model), threshold=threshold).fit(X, y)
        assert Explainer(wrapper).why_class(X[:1]).claim.label == wrapper.predict(X[:1])
