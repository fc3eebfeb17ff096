"""`error` and `mistakes` on every background distribution, against brute-force enumeration."""

import itertools
import math
from fractions import Fraction

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from suffice import Explainer, Range, SufficeError
from suffice.explain.sampling import background, estimation
from tests.support.brute_force import BruteForceErrors, list_subsets
from tests.support.marks import mark_surplus_slow
from tests.support.tree_models import (
    TREE_MODELS,
    fit_model,
    make_lightgbm,
    make_scorer,
    make_training_data,
    make_xgboost,
)


def sort_by_descending_score(score, rows):
    return rows[np.argsort(-score(rows), kind="stable")]


def assert_exact_errors(question, true_error, over):
    """Compare the error of every subset of the four features with brute force."""
    names = question.claim.space.names
    for features in list_subsets(range(4)):
        error = question.error([names[feature] for feature in features], over=over)
        assert error.exact
        assert error.value == error.bound == float(true_error(features))


def fit_integer_forest(tree_count, seed):
    """Return a forest on four integer columns, its training rows, and every point of its space."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(size, size=150) for size in (2, 3, 7, 12)]).astype(float)
    X[rng.random(150) < 0.1, 2] = np.nan
    y = rng.integers(3, size=150)
    model = ensemble.RandomForestClassifier(tree_count, random_state=seed).fit(X, y)
    points = list(itertools.product(range(2), range(3), [*range(7), np.nan], range(12)))
    return model, X, points


def make_mixed_type_data(row_count=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "town": pd.Categorical(rng.choice(["Ely", "Rye", "Wem", None], row_count)),
            "age": rng.integers(18, 70, row_count),
            "pay": np.where(rng.random(row_count) < 0.1, np.nan, rng.random(row_count)).astype(
                "f4"
            ),
            "owns": rng.random(row_count) < 0.5,
        }
    )
    return X, (X["town"] == "Rye") ^ (X["age"] / 70 + X["pay"].fillna(0) + X["owns"] > 1.5)


def compute_irwin_hall_cdf(term_count, limit):
    """Return the probability that a sum of uniform numbers from 0 to 1 is at most `limit`."""
    terms = (
        (-1) ** k * math.comb(term_count, k) * (limit - k) ** term_count for k in range(limit + 1)
    )
    return float(Fraction(sum(terms), math.factorial(term_count)))


def list_tree_models():
    """Return the models as test parameters. Only the first of each library is not slow."""
    libraries = set()
    parameters = []
    for model in TREE_MODELS:
        library = type(model).__module__.partition(".")[0]
        marks = pytest.mark.slow if library in libraries else ()
        parameters.append(pytest.param(model, id=type(model).__name__, marks=marks))
        libraries.add(library)
    return parameters


@pytest.mark.parametrize("model", list_tree_models())
def test_error_matches_brute_force_for_every_tree_model(model):
    has_missing = not type(model).__name__.startswith("GradientBoosting")
    X, y = make_training_data(missing=has_missing)
    score = make_scorer(fit_model(model, X, y))
    domains = {feature: [-1.0, 0.0, 0.1, 0.7, 1.0] for feature in range(4)}
    if has_missing:
        for feature in range(3):
            domains[feature].append(np.nan)
    points = list(itertools.product(*domains.values()))
    explainer = Explainer(model, data=X, domains=domains)
    pair = sort_by_descending_score(score, X[[3, 4]])
    assert_exact_errors(explainer.why_above(*pair), BruteForceErrors(score, pair, X), "data")
    assert_exact_errors(
        explainer.why_above(*pair), BruteForceErrors(score, pair, points), "uniform"
    )
    if hasattr(model, "predict_proba"):
        question = explainer.why_class(X[3])
        contrast_rows = X[model.predict(X) != model.predict(X[[3]])]
        for over, rows in [
            ("data", X),
            ("uniform", points),
            ("contrast", contrast_rows),
            (X[:9], X[:9]),
        ]:
            if len(rows):
                assert_exact_errors(question, BruteForceErrors(model.predict, X[[3]], rows), over)


@pytest.mark.parametrize("seed", mark_surplus_slow(range(4)))
@pytest.mark.parametrize("model_kind", ["tree", "forest", "pipeline"])
def test_uniform_error_takes_integer_ranges_from_data(seed, model_kind):
    model, X, points = fit_integer_forest(1 if model_kind == "tree" else 3, seed)
    score = make_scorer(model)
    explainer = Explainer(make_pipeline(model) if model_kind == "pipeline" else model, X, target=1)
    pair = sort_by_descending_score(score, X[:2])
    for question, true_error in [
        (explainer.why_class(X[0]), BruteForceErrors(model.predict, X[:1], points)),
        (explainer.why_above(*pair), BruteForceErrors(score, pair, points)),
        (explainer.why_above(*pair, given=[3]), BruteForceErrors(score, pair, points, given=[3])),
    ]:
        assert_exact_errors(question, true_error, "uniform")


@pytest.mark.parametrize("tree_count", [1, 3])
def test_mistakes_match_brute_force(tree_count):
    model, X, points = fit_integer_forest(tree_count, seed=0)
    score = make_scorer(model)
    pair = sort_by_descending_score(score, X[:2])
    domain_sizes = [2, 3, 8, 12]
    domains = {
        0: Range(0, 1, integer=True),
        1: Range(0, 2, integer=True),
        2: Range(0, 6, integer=True, missing=True),
        3: Range(0, 11, integer=True),
    }
    explainer = Explainer(model, domains=domains, target=1)
    for question, true_error in [
        (explainer.why_class(X[0]), BruteForceErrors(model.predict, X[:1], points)),
        (explainer.why_above(*pair), BruteForceErrors(score, pair, points)),
    ]:
        for features in list_subsets(range(4)):
            box_size = math.prod(domain_sizes[index] for index in range(4) if index not in features)
            case_count = box_size ** len(question.claim.rows)
            assert question.mistakes(features) == true_error(features) * case_count


def test_mistakes_are_exact_beyond_64_bits():
    X = np.eye(80)[:4]
    model = tree.DecisionTreeClassifier(random_state=0).fit(X, [0, 0, 1, 1])
    question = Explainer(model, domains=dict.fromkeys(range(80), range(3))).why_class(np.zeros(80))
    assert question.mistakes([]) == 3**80 - 3**78
    assert Explainer(model, data=np.eye(80)).why_class(np.zeros(80)).mistakes([]) == 3 * 2**78
    with pytest.raises(SufficeError, match="finite domains"):
        Explainer(model, data=X / 3).why_class(X[0]).mistakes([])


@pytest.mark.parametrize("tree_count", [1, 2])
def test_uniform_error_is_a_volume_in_which_missing_has_no_mass(tree_count):
    X = np.array([[1, 1], [3, 1], [1, 7], [3, 7], [np.nan, 1]])
    model = ensemble.RandomForestClassifier(tree_count, max_features=None, bootstrap=False)
    model.fit(X, [1, 0, 0, 0, 0])  # Class 1 is where x0 <= 2 and x1 <= 4.
    explainer = Explainer(model, domains={0: Range(0, 10, missing=True), 1: Range(-1, 9)})
    errors = [explainer.why_class([1, 1]).error(fixed) for fixed in list_subsets(range(2))]
    assert all(error.exact for error in errors)
    assert [error.value for error in errors] == pytest.approx([0.9, 0.5, 0.8, 0], abs=1e-6)
    assert explainer.why_class([np.nan, 1]).error([0]).value == 0
    assert explainer.why_class([np.nan, 1]).error([1]).value == pytest.approx(0.2, abs=1e-6)


def test_uniform_error_needs_bounds_only_for_free_used_features():
    X = np.array([[0.5, 9], [4.5, 9], [8.5, 9]])
    model = tree.DecisionTreeClassifier().fit(X, [0, 1, 1])

    def compute_error(row=X[1], **options):
        return Explainer(model, **options).why_class(row).error([], over="uniform").value

    assert compute_error(data=X) == pytest.approx(2 / 8)
    assert compute_error(data=X, row=[20.5, 0]) == pytest.approx(2 / 20)
    assert compute_error(data=X, domains={0: Range(-1.5, math.inf)}) == pytest.approx(4 / 10)
    assert compute_error(domains={0: Range(0, 10)}) == pytest.approx(2.5 / 10)
    assert Explainer(model).why_class(X[1]).error([0]).value == 0
    with pytest.raises(SufficeError, match=r"none for 0\. Pass `Explainer\(data=\.\.\.\)`"):
        compute_error()


@pytest.mark.parametrize("model_kind", ["xgboost", "lightgbm", "histogram", "pipeline"])
def test_error_reads_frames_with_categories_and_missing_values(model_kind):
    X, y = make_mixed_type_data()
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = {
        "xgboost": make_xgboost(xgb.XGBClassifier, enable_categorical=True),
        "lightgbm": make_lightgbm(lgb.LGBMClassifier, min_data_per_group=1),
        "histogram": ensemble.HistGradientBoostingClassifier(max_iter=10),
        "pipeline": make_pipeline(encoder, tree.DecisionTreeClassifier(random_state=0)),
    }[model_kind].fit(X, y)
    question = Explainer(model, data=X).why_class(X.iloc[[0]])
    reordered_frame = X[["owns", "town", "pay", "age"]]
    polars_frame = pl.DataFrame(
        {name: [None if pd.isna(value) else value for value in X[name].tolist()] for name in X}
    )
    for features in list_subsets(X.columns):
        masked_rows = X.assign(**{name: X[name].iloc[[0] * len(X)].array for name in features})
        expected = np.mean(model.predict(masked_rows) != model.predict(X.iloc[[0]]))
        for over in ("data", reordered_frame, polars_frame):
            assert question.error(features, over=over).value == expected


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize(
    "model",
    [make_xgboost(xgb.XGBClassifier), make_lightgbm(lgb.LGBMClassifier)],
    ids=["xgboost", "lightgbm"],
)
def test_error_reads_sparse_rows_as_the_library_does(model, is_cached, monkeypatch):
    X, y = make_training_data(missing=False)
    sparse_rows = sparse.csr_matrix(X)
    fit_model(model, sparse_rows, y)
    dense_rows = np.where(X == 0, np.nan, X) if isinstance(model, xgb.XGBModel) else X
    contrast_rows = dense_rows[model.predict(sparse_rows) != model.predict(sparse_rows[0])]
    if not is_cached:
        monkeypatch.setattr(background, "MAX_STORED_CODES", 4 * len(contrast_rows))
    question = Explainer(model, data=sparse_rows).why_class(sparse_rows[0])
    true_error = BruteForceErrors(model.predict, dense_rows[:1], contrast_rows)
    assert_exact_errors(question, true_error, "contrast")


def test_error_ignores_later_changes_to_data():
    X, y = make_training_data(missing=False)
    model = fit_model(make_lightgbm(lgb.LGBMClassifier), X, y)
    question = Explainer(model, data=X).why_class(X[0])
    true_error = BruteForceErrors(model.predict, X[:1], X)
    X[:] = 0
    assert_exact_errors(question, true_error, "data")


def test_default_background_depends_on_the_question_and_the_data():
    X = np.array([[0], [1], [2], [3]])
    explainer = Explainer(lambda X: X[:, 0] > 2, data=X)
    assert explainer.why_above([3], [0]).error([]).over == "data"
    contrast_error = explainer.why_class([0]).error([])
    assert (contrast_error.over, contrast_error.rows, contrast_error.value) == ("contrast", 1, 1)

    without_data = Explainer(lambda X: X[:, 0] > 2, domains={0: range(4)})
    assert without_data.why_class([0]).error([]).over == "uniform"

    constant_question = Explainer(lambda X: X[:, 0] > 5, data=X).why_class([0])
    assert constant_question.error([]).over == "data"
    with pytest.raises(SufficeError, match="has no rows"):
        constant_question.error([], over="contrast")


def test_uniform_samples_keep_a_float32_column_type():
    def predict(X):
        assert X.dtype == np.float32
        return X.sum(axis=1)

    X = np.random.default_rng(0).random((50, 3), np.float32)
    question = Explainer(predict, data=X).why_above(*sort_by_descending_score(predict, X[:2]))
    assert question.error([], over="uniform").value == pytest.approx(0.5, abs=0.03)


def test_zero_estimate_is_exact_if_a_brief_search_proves_it():
    rng = np.random.default_rng(0)
    X = rng.random((400, 12))
    y = X[:, 0] + 0.2 * rng.random(400) > 0.6
    model = make_lightgbm(lgb.LGBMClassifier, n_estimators=30).fit(X, y)
    question = Explainer(model, data=X).why_class(X[X[:, 0].argmax()])
    assert not question.error([1], over="uniform").exact
    error = question.error(question.sufficient(), over="uniform")
    assert (error.value, error.bound, error.exact) == (0, 0, True)
    assert question.short(max_error=0, over="uniform").error.exact


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "row_count"),
    [
        ("error", 1),
        ("error", 2),
        ("short", 1),
        ("max_error", 1),
        pytest.param("short", 2, marks=pytest.mark.slow),
        pytest.param("max_error", 2, marks=pytest.mark.slow),
    ],
)
def test_error_bound_has_its_coverage_over_many_seeds(method, row_count, monkeypatch):
    # With few samples and many equivalent features, a set that was selected on its holdout samples
    # would fail this test. The pair's mistakes depend on A's sample alone, so its many pairs of
    # samples have no more information than its 40 samples.
    monkeypatch.setattr(estimation, "CONFIDENCE_LEVEL", 0.8)
    monkeypatch.setattr(estimation, "MAX_STORED_CODES", 2 * 12 * 40)

    def predict(X):
        is_high = X[:, 1:].sum(axis=1) > 5
        return X[:, 0] * np.where(is_high, 1, -1) if row_count == 2 else is_high

    explainer = Explainer(predict, domains=dict.fromkeys(range(12), Range(0, 1)))
    if row_count == 2:
        question = explainer.why_above([1.0] * 12, [0.0] * 12, given=[0])
    else:
        question = explainer.why_class([1.0] * 12, given=[0])

    def measure_error(seed):
        if method == "error":
            return question.error([1], seed=seed)
        if method == "short":
            return question.short(1, seed=seed, method="ascent").error
        return question.short(6, max_error=0.4, seed=seed, method="ascent").error

    errors = list(map(measure_error, range(150)))
    assert {(error.exact, error.draws, error.confidence) for error in errors} == {(False, 40, 0.8)}
    sizes = [len(error.features) for error in errors]
    true_errors = np.array([compute_irwin_hall_cdf(11 - size, 5 - size) for size in sizes])
    bounds = np.array([error.bound for error in errors])
    assert np.mean(bounds < true_errors) <= 0.2
    if method != "max_error":
        mean_estimate = np.mean([error.value for error in errors])
        assert mean_estimate == pytest.approx(true_errors[0], abs=0.02)


def test_error_samples_a_table_that_is_too_costly(monkeypatch):
    X = np.random.default_rng(0).random((3000, 3))
    model = make_lightgbm(lgb.LGBMRegressor).fit(X, X.sum(axis=1))
    question = Explainer(model, data=X).why_above(*sort_by_descending_score(model.predict, X[:2]))
    exact_error = question.error([0])
    monkeypatch.setattr(background, "MAX_EXACT_COST", 0)
    estimate = question.error([0])
    assert exact_error.exact
    assert not estimate.exact
    assert estimate.value == pytest.approx(exact_error.value, abs=0.02)
    assert exact_error.value < estimate.bound < exact_error.value + 0.04
    assert estimate == question.error([0]) != question.error([0], seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "data"}, "needs rows"),
        ({"over": "contrast"}, "one row"),
        ({"over": "Data"}, "`over` must be a table or one of"),
        ({"over": 3}, "`over` must be a pandas"),
        ({"over": np.zeros((0, 2))}, "`over` is empty"),
        ({"over": np.zeros((4, 3))}, "3 columns"),
        ({"over": pd.DataFrame({"a": [1], "c": [1]})}, "lacks the column 'b'"),
        ({"over": pd.DataFrame({"a": [1], "b": ["x"]})}, "'b' is a number, not 'x'"),
        ({"seed": -1}, "`seed`"),
        ({"seed": None}, "`seed`"),
    ],
)
def test_error_rejects_invalid_arguments(options, message):
    explainer = Explainer(lambda X: X.sum(axis=1), domains={"a": range(3), "b": range(3)})
    with pytest.raises(SufficeError, match=message):
        explainer.why_above([2, 2], [0, 0]).error([], **options)


def test_grid_size_limit_counts_the_missing_values_of_the_instance():
    X = np.random.default_rng(0).choice([0.5, 1.5], (2000, 16))
    model = make_xgboost(xgb.XGBClassifier, n_estimators=30, max_depth=2)
    explainer = Explainer(model.fit(X, X.sum(axis=1) > 16), data=X)
    assert explainer.why_class(X[0]).error([], over="uniform").exact
    assert not explainer.why_class([np.nan] * 16).error([], over="uniform").exact


def test_uniform_error_rejects_a_narrow_range_of_huge_integers():
    X = 2.0**60 + 2.0**40 * np.arange(100)[:, None]
    model = make_lightgbm(lgb.LGBMClassifier, min_data_in_bin=1).fit(X, np.arange(100) >= 25)
    wide_question = Explainer(model, data=X).why_class(X[0])
    assert wide_question.error([], over="uniform").value == pytest.approx(74.5 / 99)
    with pytest.raises(SufficeError, match="finite domains"):
        wide_question.mistakes([])
    narrow_explainer = Explainer(model, domains={0: Range(2**60, 2**60 + 1000, integer=True)})
    with pytest.raises(SufficeError, match="too narrow"):
        narrow_explainer.why_class(X[0]).error([])


def test_error_rounds_integer_rows_as_lightgbm_does():
    X = 2**25 + np.arange(200)[:, None] % 8
    model = make_lightgbm(lgb.LGBMClassifier).fit(X.astype(float), X[:, 0] % 8 >= 1)
    expected = np.mean(model.predict(X) != model.predict(X[7:8]))
    error = Explainer(model, data=X).why_class(X[7]).error([], over="data")
    assert error.value == expected == 3 / 8


def test_table_is_reused_only_while_its_values_are_equal():
    explainer = Explainer(lambda X: X.sum(axis=1), domains={"a": [0, 1], "b": [0, 1]})
    question, table = explainer.why_cutoff([1, 1], 2), np.array([[0, 0], [1, 1]])
    factory = question.problem.context.background_factory
    encoded = factory.build_empirical("table", table).table
    assert question.error([], over=table).value == 0.5
    assert factory.build_empirical("table", table.copy()).table is encoded
    table[1] = 0
    assert question.error([], over=table).value == 1
