"""Random models from each importer against brute force. `--hypothesis-profile long` tries more."""

import json
from types import SimpleNamespace

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, neural_network, preprocessing, tree
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from suffice import Explainer
from tests.support import search_engines
from tests.support.edge_cases import (
    assert_every_answer,
    assert_network_agrees,
    assert_trees_agree,
    draw_training_set,
    generate_questions,
)
from tests.support.importing import list_thresholds

pytestmark = pytest.mark.filterwarnings("ignore")
tree_counts = st.sampled_from([4, 1, 2, 11])
depths = st.sampled_from([3, 1, 6])
learning_rates = st.sampled_from([0.3, 1.0, 1e-6])

TRANSFORMERS = [
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.Binarizer,
    lambda: preprocessing.QuantileTransformer(n_quantiles=9),
    lambda: preprocessing.KBinsDiscretizer(3, strategy="uniform", encode="onehot-dense"),
]
# For each format: its writer, its reference scorer, and the options that it needs.
SEARCH_ENGINES = {
    "ranklib": (search_engines.build_ranklib_text, search_engines.score_ranklib, {}),
    "solr": (search_engines.build_solr_model, search_engines.score_solr, {}),
    "dump": (
        search_engines.build_xgboost_dump,
        search_engines.score_plugin,
        {"feature_names": search_engines.FEATURE_NAMES, "missing": "right"},
    ),
}


def mark_slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def build_estimator(library, family, training_set, **options):
    suffix = "Classifier" if training_set.class_count else "Regressor"
    return getattr(library, family + suffix)(**options)


def fit_estimator(library, family, training_set, **options):
    estimator = build_estimator(library, family, training_set, **options)
    return estimator.fit(training_set.X, training_set.y)


def sample_threshold_neighbors(thresholds, rng):
    cuts = rng.choice([threshold for threshold in thresholds if abs(threshold) < 1e9] or [0.0], 2)
    return [*cuts.tolist(), *np.nextafter(cuts, np.inf).tolist()]


def assert_finite_space_agrees(model, values, training_set, target):
    domains = dict(enumerate(values))
    explainer = Explainer(model, training_set.X, domains=domains, target=target)
    for build_question, reference in generate_questions(model, values, training_set, target):
        assert_every_answer(build_question(explainer), reference)


@pytest.mark.parametrize(
    "family", ["RandomForest", *mark_slow("DecisionTree", "ExtraTrees", "Bagging")]
)
@given(draw_training_set(), tree_counts)
def test_random_forest_matches_brute_force(family, training_set, tree_count):
    if family == "DecisionTree":
        model = fit_estimator(tree, family, training_set, random_state=0)
    else:
        options = {"n_estimators": tree_count, "random_state": 0}
        model = fit_estimator(ensemble, family, training_set, **options)
    assert_trees_agree(model, model, training_set)


@pytest.mark.slow
@given(draw_training_set(missing=False), tree_counts, depths, learning_rates)
def test_random_gradient_boosting_matches_brute_force(training_set, tree_count, depth, rate):
    options = {"n_estimators": tree_count, "max_depth": depth, "learning_rate": rate}
    model = fit_estimator(ensemble, "GradientBoosting", training_set, random_state=0, **options)
    assert_trees_agree(model, model, training_set, include_missing=False)


@pytest.mark.slow
@given(draw_training_set(), tree_counts, depths, learning_rates)
def test_random_histogram_boosting_matches_brute_force(training_set, tree_count, depth, rate):
    options = {"max_iter": tree_count, "max_depth": depth, "learning_rate": rate}
    options["min_samples_leaf"] = 2
    model = fit_estimator(ensemble, "HistGradientBoosting", training_set, **options)
    assert_trees_agree(model, model, training_set)


@pytest.mark.parametrize("extension", ["json", *mark_slow("", "ubj")])
@given(
    draw_training_set(),
    tree_counts,
    depths,
    learning_rates,
    st.sampled_from(["hist", "exact", "approx"]),
)
def test_random_xgboost_matches_brute_force(
    tmp_path, extension, training_set, tree_count, depth, rate, method
):
    options = {"n_estimators": tree_count, "max_depth": depth, "learning_rate": rate}
    options["tree_method"] = method
    source = model = fit_estimator(xgb, "XGB", training_set, n_jobs=1, **options)
    if extension:
        source = tmp_path / f"model.{extension}"
        model.save_model(source)
    assert_trees_agree(source, model, training_set)


@pytest.mark.parametrize("is_saved", [False, *mark_slow(True)])
@given(
    draw_training_set(),
    tree_counts,
    depths,
    learning_rates,
    st.sampled_from([{}, {"zero_as_missing": True}, {"extra_trees": True}]),
)
def test_random_lightgbm_matches_brute_force(
    tmp_path, is_saved, training_set, tree_count, depth, rate, flags
):
    options = {"n_estimators": tree_count, "max_depth": depth, "learning_rate": rate}
    options |= {"min_child_samples": 2, "min_data_in_bin": 1, **flags}
    source = model = fit_estimator(lgb, "LGBM", training_set, verbose=-1, n_jobs=1, **options)
    if is_saved:
        source = tmp_path / "model"
        model.booster_.save_model(source)
    assert_trees_agree(source, model, training_set)


@pytest.mark.slow
@given(draw_training_set(extreme=False), st.sampled_from(TRANSFORMERS), st.booleans(), tree_counts)
def test_random_pipeline_matches_brute_force(
    training_set, make_transformer, has_indicator, tree_count
):
    options = {"n_estimators": tree_count, "random_state": 0}
    forest = build_estimator(ensemble, "ExtraTrees", training_set, **options)
    model = make_pipeline(SimpleImputer(add_indicator=has_indicator), make_transformer(), forest)
    model.fit(training_set.X, training_set.y)
    all_thresholds = list_thresholds(Explainer(model, training_set.X))
    values = []
    for column, thresholds in zip(training_set.X.T, all_thresholds, strict=True):
        first_observed = column[column == column][:1].tolist()
        neighbors = sample_threshold_neighbors(thresholds, training_set.rng)
        values.append([*sorted({*first_observed, *neighbors}), None])
    assert_finite_space_agrees(model, values, training_set, 0 if training_set.class_count else None)


@pytest.mark.parametrize("engine", ["solr", *mark_slow("ranklib", "dump")])
@given(draw_training_set(classes=[0], widths=[3]), tree_counts)
def test_random_search_engine_model_matches_brute_force(tmp_path, engine, training_set, tree_count):
    build_content, score_row, options = SEARCH_ENGINES[engine]
    observed = training_set.X[~np.isnan(training_set.X)]
    cuts = [float(str(cut)) for cut in np.float32(observed)]
    forest = [
        search_engines.make_random_tree(training_set.rng, thresholds=cuts)
        for _ in range(tree_count)
    ]
    content, path = build_content(forest=forest), tmp_path / "model"
    path.write_text(content if engine == "ranklib" else json.dumps(content))
    model = SimpleNamespace(predict=lambda rows: [score_row(row, forest=forest) for row in rows])
    assert_trees_agree(path, model, training_set, **options)


@given(
    draw_training_set(missing=False, extreme=False),
    st.sampled_from([(5,), (1,), (6, 4), (3, 3, 3)]),
)
def test_random_perceptron_matches_brute_force(training_set, layer_sizes):
    options = {"hidden_layer_sizes": layer_sizes, "solver": "lbfgs", "max_iter": 12}
    model = fit_estimator(neural_network, "MLP", training_set, random_state=0, **options)
    assert_network_agrees(model, model, training_set, tolerance=1e-6)


@pytest.mark.slow
@given(draw_training_set(missing=False, extreme=False))
def test_random_linear_model_matches_brute_force(training_set):
    model = linear_model.LogisticRegression() if training_set.class_count else linear_model.Ridge()
    model.fit(training_set.X, training_set.y)
    assert_network_agrees(model, model, training_set, tolerance=1e-6)


@given(draw_training_set(), tree_counts)
def test_random_black_box_matches_brute_force(training_set, tree_count):
    options = {"n_estimators": tree_count, "random_state": 0}
    forest = fit_estimator(ensemble, "RandomForest", training_set, **options)
    model, target = SimpleNamespace(predict=forest.predict), None
    if training_set.class_count:
        model.predict_proba, model.classes_, target = forest.predict_proba, forest.classes_, 1
    values = [
        [None if np.isnan(value) else value for value in np.unique(column).tolist()]
        for column in training_set.X.T
    ]
    assert_finite_space_agrees(model, values, training_set, target)
