"""`why_class`, against brute force on the model's row_value `predict`."""

import itertools

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

from suffice import Explainer, SufficeError
from tests.support.brute_force import assert_classes_match_brute_force, list_subsets

VALUES = [[0.0, 1.0, 2.0]] * 4
DOMAINS = dict(enumerate(VALUES))
POINTS = np.array(list(itertools.product(*VALUES)))
CALL_COUNTER = itertools.count()
BOOSTING_PARAMETERS = {"n_estimators": 10, "max_depth": 3, "n_jobs": 1}
parametrize_seeds = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))]
)
parametrize_boosters = pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
        ensemble.HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=3),
        xgb.XGBClassifier(**BOOSTING_PARAMETERS),
        lgb.LGBMClassifier(**BOOSTING_PARAMETERS, min_child_samples=3, verbose=-1),
    ],
    ids=lambda model: type(model).__name__,
)


def generate_noisy_data(classes, seed, row_count=120):
    rng = np.random.default_rng(seed)
    X = POINTS[rng.integers(len(POINTS), size=row_count)]
    y = (X[:, 0] + X[:, 1] * X[:, 2] + rng.integers(2, size=row_count)).astype(int) % len(classes)
    return X, np.array(classes)[y]


@pytest.mark.slow
@parametrize_seeds
@pytest.mark.parametrize("classes", [[0, 1], ["b", "c", "a"], [7, 1, 3, 9]], ids=len)
@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeClassifier(max_depth=4, random_state=0),
        ensemble.RandomForestClassifier(4, random_state=0),
        ensemble.RandomForestClassifier(7, max_depth=3, random_state=0),
        ensemble.ExtraTreesClassifier(6, min_samples_leaf=2, random_state=0),
    ],
    ids=["tree", "forest", "shallow forest", "extra trees"],
)
def test_why_class_on_forest_matches_brute_force(model, classes, seed):
    model.fit(*generate_noisy_data(classes, seed))
    assert_classes_match_brute_force(Explainer(model, domains=DOMAINS), model, VALUES, seed=seed)


@parametrize_boosters
@pytest.mark.parametrize("data", ["noisy", "conflicting labels"])
def test_why_class_on_binary_booster_matches_brute_force(model, data):
    """Rows with both labels give a raw output of exactly 0, on whose class libraries differ."""
    X, y = generate_noisy_data([0, 1], 0)
    if data == "conflicting labels":
        X = np.repeat(POINTS, 2, axis=0)
        y = np.where(X[:, 0] == 1, np.arange(len(X)) % 2, X[:, 0] / 2).astype(int)
    model = clone(model).fit(X, y)
    assert_classes_match_brute_force(Explainer(model, domains=DOMAINS), model, VALUES, rows=10)


@parametrize_boosters
def test_why_class_on_multiclass_booster_matches_brute_force(model):
    def as_table(rows):
        return pd.DataFrame(rows, columns=["a b", "c", "d", "e"])

    X, y = generate_noisy_data([0, 1, 2], 0)
    model = clone(model).fit(as_table(X), y)
    explainer = Explainer(model, data=as_table(X))
    assert_classes_match_brute_force(explainer, model, VALUES, rows=2, as_table=as_table)


def test_margin_that_forest_averaging_rounds_to_zero_is_tie():
    forest = ensemble.RandomForestClassifier(3, bootstrap=False).fit([[0], [1]], [0, 1])
    low = 1.5 + 2**-52
    high = np.nextafter(low, 2)
    assert low / 3 == high / 3
    for member, values in zip(forest.estimators_, [[low, high], [0, 0], [0, 0]], strict=True):
        member.tree_.value[1, 0] = values
    assert forest.predict([[0], [1]]).tolist() == [0, 1]
    explainer = Explainer(forest)
    assert explainer.why_class([1]).check([]).counterexample_class == 0
    assert explainer.why_class([0]).check([0]).tie


@pytest.mark.parametrize("row_value", [0, 1])
def test_check_finds_rival_that_wins_below_quantization_step(row_value):
    """The leaves are two ulps apart, so only a bound in the model's arithmetic separates them."""
    forest = ensemble.RandomForestClassifier(3, bootstrap=False).fit([[0], [1]], [0, 1])
    low = 1.5 + 4 * 2**-52
    first, second, third = (member.tree_.value[1:, 0] for member in forest.estimators_)
    first[:], second[:], third[:] = [low, 0], [0, np.nextafter(low, 2)], 0
    first[row_value, 0] = low - 2 * 2**-52
    assert forest.predict([[row_value], [1 - row_value]]).tolist() == [1, 0]
    assert Explainer(forest).why_class([row_value]).check([]).counterexample_class == 0


def test_black_box_class_comes_from_predict_and_not_probabilities():
    X, y = generate_noisy_data([0, 1], 1)
    forest = ensemble.RandomForestClassifier(8, random_state=0)
    model = FixedThresholdClassifier(forest, threshold=0.2).fit(X, y)
    labels = model.predict(POINTS)
    assert (labels != model.predict_proba(POINTS).argmax(axis=1)).any()
    explainer = Explainer(model, data=X)
    for row, label in zip(POINTS[::7], labels[::7], strict=True):
        question = explainer.why_class(row)
        assert not question.claim.tie or question.claim.scores == (0.5,)
        for fixed in map(list, list_subsets(range(4))):
            holds = (labels[(POINTS[:, fixed] == row[fixed]).all(axis=1)] == label).all()
            assert question.check(fixed).holds == holds == (question.margin(fixed) >= 0)


class OpaqueClassifier:
    """A classifier that no importer recognizes."""

    def __init__(self, model):
        self.predict, self.predict_proba = model.predict, model.predict_proba
        self.classes_ = model.classes_


def test_black_box_with_more_classes_than_cached_engines_matches_brute_force():
    model = ensemble.RandomForestClassifier(4, random_state=0).fit(
        *generate_noisy_data([*"abcdef"], 0)
    )
    assert_classes_match_brute_force(
        Explainer(OpaqueClassifier(model), domains=DOMAINS), model, VALUES, rows=12
    )


@pytest.mark.parametrize(
    ("function", "label", "other_label"),
    [
        (lambda X: X[:, 0] > 1, True, False),
        (lambda X: (X[:, 0] > 1) * 7.0, 7, 0),
        (lambda X: ["hire" if value > 1 else "pass" for value in X[:, 0]], "hire", "pass"),
        (
            lambda X: pd.Series(X[:, 0] > 1).map({True: "y", False: "n"}).astype("category"),
            "y",
            "n",
        ),
        (lambda X: (X[:, :1] > 1).astype(int), 1, 0),
        (lambda X: np.column_stack([X[:, 0] * 0 + 0.3, X[:, 0] * 0, X[:, 0] / 4]), 2, 0),
        (RidgeClassifier().fit(POINTS, np.where(POINTS[:, 0] > 1, "y", "n")), "y", "n"),
    ],
)
def test_why_class_accepts_function_of_labels_or_probabilities(function, label, other_label):
    question = Explainer(function, domains=DOMAINS).why_class([2, 0, 0, 0])
    assert question.claim.label == label
    assert question.sufficient().features == (0,)
    assert question.check([1, 2]).counterexample_class == other_label
    assert question.error([]).value == 2 / 3


def test_single_class_model_needs_no_feature():
    model = tree.DecisionTreeClassifier().fit(POINTS, [5] * len(POINTS))
    question = Explainer(model, POINTS).why_class(POINTS[0])
    assert question.sufficient().features == question.short().features == ()
    assert "No feature is needed" in str(question.sufficient())


def test_single_leaf_on_one_feature_needs_no_feature():
    model = tree.DecisionTreeClassifier().fit([[5.0], [5.0]], [0, 1])
    question = Explainer(model, domains={0: [4, 5]}).why_class([5])
    assert question.sufficient().features == question.short(method="optimal").features == ()


def test_effect_is_loss_of_margin_from_freeing_feature():
    model = ensemble.RandomForestClassifier(9, random_state=0).fit(
        *generate_noisy_data([0, 1, 2], 2)
    )
    question = Explainer(model, domains=DOMAINS).why_class(POINTS[40])
    proof, margin = question.sufficient(), question.margin(range(4))
    assert proof.features
    losses = [margin - question.margin({0, 1, 2, 3} - {feature}) for feature in proof.features]
    assert proof.effects == pytest.approx(losses)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tree.DecisionTreeRegressor().fit(POINTS, POINTS[:, 0]), "predicts no class"),
        (
            make_pipeline(tree.DecisionTreeRegressor()).fit(POINTS, POINTS[:, 0]),
            "predicts no class",
        ),
        (lambda X: X[:, 0] / 3 + 0.1, "not a class"),
        (lambda X: X[:, 0] / 2, "0.5, which is not a class"),
        (lambda X: np.full(len(X), np.nan), "NaN, which is not a class"),
        (lambda X: np.zeros(len(X) + 1), "one class for each row"),
        (lambda X: np.zeros((len(X), 2, 2)), "a probability for each row and class"),
        (lambda X: [next(CALL_COUNTER)] * len(X), "two different classes"),
    ],
)
def test_why_class_rejects_model_without_valid_classes(model, message):
    with pytest.raises(SufficeError, match=message):
        Explainer(model, domains=DOMAINS).why_class([0, 0, 0, 0]).sufficient()


def test_ascent_finds_smaller_proof_than_deletion():
    """The first feature suffices alone, and so do the three others together."""
    explainer = Explainer(
        lambda X: (X[:, 0] == 1) | X[:, 1:].all(axis=1), domains={i: [0, 1] for i in range(4)}
    )
    question = explainer.why_class([1, 1, 1, 1])
    assert question.sufficient(method="deletion").features == (1, 2, 3)
    assert question.sufficient(method="ascent").features == (0,)
    assert question.sufficient(method="ascent", within=[1, 2, 3]).features == (1, 2, 3)
    assert question.sufficient(method="ascent", order=[0]).features == (1, 2, 3)
    timed_out_proof = explainer.why_class([1, 1, 1, 1]).sufficient(method="ascent", timeout=0)
    assert question.check(timed_out_proof).holds
    assert timed_out_proof.timed_out


@parametrize_seeds
def test_many_rivals_share_search_buffers(seed):
    rng = np.random.default_rng(seed)
    labels = (POINTS @ [3, 1, 0, 0] + rng.integers(2, size=len(POINTS))).astype(int)
    model = ensemble.RandomForestClassifier(5, min_samples_leaf=1 + seed, random_state=0)
    explainer = Explainer(model.fit(POINTS, labels), domains=DOMAINS)
    assert_classes_match_brute_force(explainer, model, VALUES, seed=seed)
    assert len(explainer.bound_model.engine._ensemble.idle_buffers) <= 2
