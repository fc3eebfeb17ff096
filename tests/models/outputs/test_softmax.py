"""Boosted models with three or more classes, against their own predictions."""

import functools
import itertools
import json
import math
import re

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn import ensemble

from suffice import Explainer
from suffice.models.outputs.objectives import LinearObjective
from suffice.models.outputs.softmax import Softmax, SoftmaxObjective, compute_sequential_softmax
from suffice.models.trees import TreeEnsemble
from tests.support.brute_force import (
    BruteForceScorer,
    assert_classes_match_brute_force,
    assert_pairs_match_brute_force,
)
from tests.support.marks import mark_surplus_slow

VALUES = [[0, 1, 2, 3], [0, 1, 2], [0, 1], [0, 1]]
DOMAINS = dict(enumerate(VALUES))
POINTS = np.array(list(itertools.product(*VALUES)), float)
OPTIONS = {"n_estimators": 4, "max_depth": 2, "random_state": 0}
LIGHTGBM_OPTIONS = {**OPTIONS, "min_child_samples": 2, "verbose": -1}


def fit_model(model, class_count=3, **options):
    rng = np.random.default_rng(class_count)
    X = POINTS[rng.integers(len(POINTS), size=300)]
    y = (X @ [2, 3, 1, 0] + rng.integers(2, size=300)).astype(int) % class_count
    return model.fit(X, y, **options)


MODELS = {
    "XGBoost": lambda: fit_model(xgb.XGBClassifier(**OPTIONS)),
    "XGBoost, nine classes": lambda: fit_model(xgb.XGBClassifier(**OPTIONS), 9),
    "XGBoost, saturated": lambda: fit_model(xgb.XGBClassifier(**OPTIONS, learning_rate=12)),
    "XGBoost, multi:softmax": lambda: fit_model(
        xgb.XGBClassifier(**OPTIONS, objective="multi:softmax")
    ),
    "XGBoost, forest": lambda: fit_model(xgb.XGBRFClassifier(**OPTIONS)),
    "XGBoost, stopped early": lambda: fit_model(
        xgb.XGBClassifier(n_estimators=9, max_depth=2, early_stopping_rounds=2),
        eval_set=[(POINTS, np.arange(len(POINTS)) % 3)],
        verbose=False,
    ),
    "LightGBM": lambda: fit_model(lgb.LGBMClassifier(**LIGHTGBM_OPTIONS), 5),
    "LightGBM, forest": lambda: fit_model(
        lgb.LGBMClassifier(**LIGHTGBM_OPTIONS, boosting_type="rf", subsample=0.5, subsample_freq=1)
    ),
    "gradient boosting": lambda: fit_model(ensemble.GradientBoostingClassifier(**OPTIONS), 4),
    "histograms": lambda: fit_model(
        ensemble.HistGradientBoostingClassifier(max_iter=3, max_depth=2)
    ),
}
SLOW_MODELS = ("XGBoost, nine classes", "XGBoost, forest", "XGBoost, stopped early", "LightGBM")


def build_objective(weights, precision=np.float64, divisor=1):
    function = functools.partial(compute_sequential_softmax, exponential=np.exp)
    softmax = Softmax(function, precision, is_raw_argmax=False, divisor=divisor)
    return SoftmaxObjective(softmax, LinearObjective(weights))


def build_tiny_leaf_lightgbm(rng):
    """Return a booster with leaves of about one ULP, its probability function and raw outputs."""

    def replace_leaves(match):
        values = rng.integers(-2, 3, len(match[1].split())) * 2.0**-55
        return "leaf_value=" + " ".join(map(repr, values.tolist()))

    text = fit_model(lgb.LGBMClassifier(**LIGHTGBM_OPTIONS)).booster_.model_to_string()
    text = re.sub("tree_sizes=.*\n", "", re.sub("leaf_value=(.*)", replace_leaves, text))
    booster = lgb.Booster(model_str=text)
    return booster, booster.predict, booster.predict(POINTS, raw_score=True)


def build_tiny_leaf_xgboost(rng):
    """Return a booster with leaves of about one ULP, its probability function and raw outputs."""
    model = fit_model(xgb.XGBClassifier(**OPTIONS, base_score=0))
    document = json.loads(model.get_booster().save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        for node in np.flatnonzero(np.array(tree["left_children"]) < 0):
            tree["split_conditions"][node] = int(rng.integers(-2, 3)) * 2.0**-26
    booster = xgb.Booster(model_file=bytearray(json.dumps(document).encode()))
    return booster, booster.inplace_predict, booster.inplace_predict(POINTS, predict_type="margin")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow if name in SLOW_MODELS else ()) for name in MODELS],
)
def test_classes_and_rankings_match_library_exactly(name):
    model = MODELS[name]()
    explainer = Explainer(model, domains=DOMAINS, target=1)
    assert isinstance(explainer.bound_model.model, TreeEnsemble)

    def score_rows(rows):
        return model.predict_proba(np.array(rows, float))[:, 1]

    assert_classes_match_brute_force(explainer, model, VALUES, rows=4)
    scorer = BruteForceScorer(VALUES, score_rows)
    assert_pairs_match_brute_force(explainer, scorer, score_rows, pairs=3)


@pytest.mark.parametrize("name", ["XGBoost", "LightGBM"])
def test_file_predicts_same_classes_as_model(name, tmp_path):
    model, path = MODELS[name](), tmp_path / "model.json"
    booster = model.get_booster() if name == "XGBoost" else model.booster_
    booster.save_model(path)
    assert_classes_match_brute_force(Explainer(path, domains=DOMAINS), model, VALUES, rows=4)


@pytest.mark.parametrize("build_booster", [build_tiny_leaf_lightgbm, build_tiny_leaf_xgboost])
@pytest.mark.parametrize(
    "seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)]
)
def test_distinct_outputs_can_round_to_tied_probabilities(build_booster, seed):
    booster, predict_proba, raw_outputs = build_booster(np.random.default_rng(seed))

    def predict_labels(rows):  # as each library's scikit-learn wrapper does
        return predict_proba(np.array(rows, float)).argmax(axis=1)

    labels = predict_labels(POINTS)
    assert (labels != raw_outputs.argmax(axis=1)).any()
    scorer = BruteForceScorer(VALUES, lambda _: labels)
    explainer = Explainer(booster, domains=DOMAINS)
    for row, label in zip(POINTS[::3], labels[::3], strict=True):
        question = explainer.why_class(row)
        assert question.claim.label == label
        for fixed in [*itertools.combinations(range(4), 2), *itertools.combinations(range(4), 3)]:
            verdict = question.check(fixed)
            assert verdict.holds == (scorer.get_box_scores(row, fixed) == label).all()
            assert verdict.holds or predict_labels(verdict.counterexample) != label
    ordinal_explainer = Explainer(booster, domains=DOMAINS, ordinal=True)
    assert_pairs_match_brute_force(ordinal_explainer, scorer, predict_labels)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(**OPTIONS),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
    ],
)
def test_many_classes_are_summed_in_batch_order(model):
    scores = Explainer(fit_model(model, 10), target=2).why_top(POINTS, 0, 1).claim.scores
    assert list(scores) == model.predict_proba(POINTS)[:, 2].tolist()


def test_averaging_can_round_large_outputs_to_tie():
    rows = np.repeat([[0.0], [1.0]], 60, 0)
    labels = np.repeat([0, 1, 2, 0, 1, 2], [40, 10, 10, 10, 30, 20])
    options = {"boosting_type": "rf", "subsample": 0.9, "subsample_freq": 1, "num_leaves": 2}
    model = lgb.LGBMClassifier(n_estimators=3, verbose=-1, **options).fit(rows, labels)
    low, high = 100.0, math.nextafter(100, 101)
    leaves = iter([f"0 {low}", f"{high} {high}", *["0 0"] * 7])
    text = re.sub("(?<=leaf_value=).*", lambda _: next(leaves), model.booster_.model_to_string())
    booster = lgb.Booster(model_str=re.sub("tree_sizes=.*\n", "", text))
    assert booster.predict([[0.0], [1.0]]).argmax(axis=1).tolist() == [1, 0]
    assert Explainer(booster).why_class([0.0]).check([]).counterexample_class == 0
    assert Explainer(booster, ordinal=True).why_cutoff([0.0], 1).margin([]) == -1


@pytest.mark.parametrize(
    ("precision", "divisor"), [(np.float32, 1), (np.float64, 1), (np.float64, 3)]
)
@pytest.mark.parametrize("weights", mark_surplus_slow([(0, 1, -1, 0), (1, 0, 0, 0), (0, -1, 0, 0)]))
def test_inner_approximation_contains_no_point_above_level(precision, divisor, weights):
    objective = build_objective(weights, precision, divisor)
    rng, checked_count = np.random.default_rng(0), 0
    for scale in [0.1, 3, 20, 30, 1e14] * 200:
        center = (scale * rng.integers(-9, 10, 4) / 4).astype(precision).astype(float)
        value = float(objective.evaluate(center))
        level = value + abs(value) * 10 ** rng.uniform(-3, 3)
        level = min(level, (value + objective.upper_bound) / 2) or 1e-6
        approximation = objective.build_inner_approximation(center, level)
        margins = [float(margin.evaluate(center)) for margin in approximation.objectives]
        limits = np.array(approximation.compute_limits(margins))
        if not (level < objective.upper_bound and (limits >= margins).all()):
            continue
        # Each margin is between the pivot and one other class. Hold the pivot at 0 to reach the
        # corner, then shift all outputs together.
        directions = np.array(approximation.objectives)
        directions[:, np.abs(directions).sum(axis=0).argmax()] = 0
        corners = np.minimum(limits, 1e15) @ directions + rng.normal(size=(50, 1))
        corners = corners.astype(precision).astype(float).T
        corner_margins = [margin.evaluate(corners) for margin in approximation.objectives]
        is_inside = np.all(corner_margins <= limits[:, None], axis=0)
        assert (objective.evaluate(corners)[is_inside] <= level).all()
        checked_count += is_inside.any()
    assert checked_count > 100


def test_inner_approximation_bounds_class_with_vanishing_probability():
    center = np.array([-1e14, 1e14, 20])
    approximation = build_objective((1, 0, 0)).build_inner_approximation(center, 1e-5)
    assert min(approximation.compute_limits([-2e14, -1e14])) < math.log(1e-4)


def test_saturated_one_vs_rest_classes_tie():
    X = np.array([*itertools.product(range(4), repeat=3)], float)
    model = lgb.LGBMClassifier(
        objective="multiclassova", n_estimators=4, min_child_samples=2, verbose=-1
    )
    booster = model.set_params(learning_rate=1).fit(X, X.argmax(axis=1)).booster_
    for index, tree in enumerate(booster.dump_model()["tree_info"][:3]):
        for leaf in range(tree["num_leaves"]):
            booster.set_leaf_output(index, leaf, booster.get_leaf_output(index, leaf) + 42)
    assert (model.predict(X) != model.predict(X, raw_score=True).argmax(axis=1)).any()
    explainer = Explainer(model, domains=dict.fromkeys(range(3), range(4)))
    assert_classes_match_brute_force(explainer, model, [[0, 1, 2, 3]] * 3)
