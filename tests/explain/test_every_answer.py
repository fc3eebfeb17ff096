"""Every answer to every question, on each type of model, against brute force."""

import functools
import itertools
import math
import pickle
import warnings
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from suffice import (
    Between,
    Explainer,
    Implies,
    Linked,
    Ordered,
    Radius,
    Range,
    Verification,
    load,
    verify,
)
from tests.support.brute_force import list_subsets
from tests.support.reference_questions import (
    ReferenceClass,
    ReferenceCutoff,
    ReferenceInterval,
    ReferencePair,
    ReferenceTopK,
    select_minimal_sets,
)

VALUES = [[0, 1, 2, 3, 4], [0, 1], [0, 2, 5], [-1, 0, 1]]
DOMAINS = {0: Range(0, 4, integer=True), 1: [0, 1], 2: [0, 2, 5], 3: Range(-1, 1, integer=True)}
FEATURES = range(len(VALUES))
POINTS = np.array(list(itertools.product(*VALUES)), float)
SHAPE = tuple(map(len, VALUES))
BACKGROUND = POINTS[np.random.default_rng(0).choice(len(POINTS), 7)]
SMALL_ENSEMBLE = {"n_estimators": 5, "max_depth": 3, "random_state": 0}


class RoundedClassifier(LogisticRegression):
    """A black box with ties, whose last bits do not depend on the batch."""

    def predict_proba(self, X):
        return super().predict_proba(X).round(2)


def make_lightgbm(estimator_type=lgb.LGBMClassifier, **parameters):
    defaults = {"learning_rate": 0.5, "min_child_samples": 3, "verbose": -1}
    return estimator_type(**SMALL_ENSEMBLE, **(defaults | parameters))


def make_one_vs_rest(**parameters):
    return make_lightgbm(objective="multiclassova", **parameters)


def make_xgboost(**parameters):
    return xgb.XGBClassifier(**SMALL_ENSEMBLE, **parameters)


def make_forest():
    return ensemble.RandomForestClassifier(4, random_state=0)


def make_perceptron(estimator_type=MLPClassifier):
    return estimator_type(
        hidden_layer_sizes=(9, 7), solver="lbfgs", alpha=1, max_iter=25, random_state=0
    )


def add_preprocessing(estimator):
    """Return `estimator` behind a nonlinear step, a one-hot encoder and an affine step."""
    logarithm = make_pipeline(FunctionTransformer(np.log1p), StandardScaler())
    steps = (logarithm, [0]), (OneHotEncoder(drop="first"), [1, 2]), (MinMaxScaler(), [3])
    return make_pipeline(make_column_transformer(*steps), estimator)


class ModelSpec(NamedTuple):
    make_estimator: Callable
    class_count: int  # for a regressor, the number of distinct targets
    target: int | None = None
    ordinal: bool = False


MODELS = {
    "tree": ModelSpec(lambda: DecisionTreeRegressor(max_depth=4, random_state=0), 5),
    "boosted score": ModelSpec(lambda: make_lightgbm(lgb.LGBMRegressor), 5),
    "boosted, two classes": ModelSpec(make_xgboost, 2, target=0),
    "boosted, two classes, ordinal": ModelSpec(make_lightgbm, 2, ordinal=True),
    "forest": ModelSpec(make_forest, 3, target=1),
    "forest, ordinal": ModelSpec(make_forest, 4, ordinal=True),
    "softmax, XGBoost": ModelSpec(make_xgboost, 3, target=1),
    "softmax, LightGBM": ModelSpec(make_lightgbm, 4, target=0),
    "softmax, ordinal": ModelSpec(
        lambda: ensemble.GradientBoostingClassifier(**SMALL_ENSEMBLE, learning_rate=0.5),
        3,
        ordinal=True,
    ),
    "one-vs-rest": ModelSpec(make_one_vs_rest, 3, target=1),
    "one-vs-rest, saturated": ModelSpec(
        lambda: make_one_vs_rest(learning_rate=30, max_delta_step=1), 3, target=2
    ),
    "one-vs-rest, ordinal": ModelSpec(make_one_vs_rest, 3, ordinal=True),
    "softmax, vector leaves": ModelSpec(
        lambda: make_xgboost(multi_strategy="multi_output_tree"), 3, target=2
    ),
    "pipeline of trees": ModelSpec(lambda: add_preprocessing(make_xgboost()), 2, target=1),
    "network score": ModelSpec(lambda: make_perceptron(MLPRegressor), 5),
    "network, two classes": ModelSpec(lambda: add_preprocessing(make_perceptron()), 2, target=0),
    "network, two classes, ordinal": ModelSpec(make_perceptron, 2, ordinal=True),
    "network, softmax": ModelSpec(make_perceptron, 4, target=1),
    "network, ordinal": ModelSpec(make_perceptron, 4, ordinal=True),
    "network of no layers": ModelSpec(lambda: add_preprocessing(LogisticRegression()), 3, target=2),
    "black box": ModelSpec(RoundedClassifier, 3, target=2),
    "black box, ordinal": ModelSpec(RoundedClassifier, 4, ordinal=True),
}
QUESTIONS = ["above", "separate", "class", "cutoff", "top item", "top all"]
OFFSET_QUESTIONS = ["above, offsets", "cutoff, offsets", "top item, offsets", "top all, offsets"]
OFFSET_MODELS = [
    "tree",
    "boosted, two classes",
    "softmax, LightGBM",
    "network, two classes",
    "black box",
]
ALL_CASES = [
    (model, kind)
    for model, spec in MODELS.items()
    for kind in QUESTIONS
    if kind != "class" or spec.target is not None
]
ALL_CASES += itertools.product(OFFSET_MODELS, OFFSET_QUESTIONS)
# Intervals, scopes and families, each on one model of every engine in rotation.
VARIANT_QUESTIONS = [
    "above, between",
    "above, between, families",
    "above, quantile, offsets",
    "separate, absolute, families",
    "class, families",
    "class, reference",
    "cutoff, quantile, families",
    "range",
    "range, absolute, offsets",
    "top item, reference, families",
    "top all, quantile",
    "top all, reference, families",
]
ENGINE_MODELS = [
    ["boosted, two classes", "softmax, LightGBM", "forest", "pipeline of trees"],
    ["network, two classes", "network of no layers", "network, softmax"],
    ["black box"],
]
ALL_CASES += [
    (models[index % len(models)], kind)
    for index, kind in enumerate(VARIANT_QUESTIONS)
    for models in ENGINE_MODELS
]
ALL_CASES.append(("pipeline of trees", "top all, quantile"))  # the scope leaves the item one case
# Each model and each question, for behavior that does not depend on their combination.
SAMPLED_CASES = ALL_CASES[::5]
COMBINATIONS = [(0, 0), (0, 5), (1, 2), (2, 2), (3, 0), (4, 5), (4, 2)]
# Lists of constraints, each with its definition as a predicate.
CONSTRAINTS = {
    "unconstrained": ([], lambda x: True),
    "ordered": ([Ordered([3, 0, 2])], lambda x: x[3] <= x[0] <= x[2]),
    "linked": (
        [Linked([0, 2], COMBINATIONS), Implies({1: [1]}, {3: [-1, 1]})],
        lambda x: (x[0], x[2]) in COMBINATIONS and (x[1] != 1 or x[3] != 0),
    ),
    "implied": (
        [Implies({1: [0], 3: Range(0, 1)}, {0: Range(2, 4)}), Ordered([0, 2])],
        lambda x: (x[1] != 0 or x[3] < 0 or x[0] >= 2) and x[0] <= x[2],
    ),
}
CONSTRAINED_QUESTIONS = [
    "above, linked",
    "class, implied",
    "top all, ordered",
    "separate, between, ordered",
    "cutoff, families, implied",
    "top item, offsets, linked",
    "range, reference, ordered",
    "top all, quantile, families, linked",
    "class, absolute, linked",
]
CONSTRAINED_CASES = [
    (models[index % len(models)], kind)
    for index, kind in enumerate(CONSTRAINED_QUESTIONS)
    for models in ENGINE_MODELS
]
# The cases that are not marked slow: each model, and each question on each engine.
QUICK_CASES = [
    ("tree", "top item"),
    ("boosted score", "separate"),
    ("boosted, two classes", "cutoff, offsets"),
    ("boosted, two classes, ordinal", "above"),
    ("forest", "class"),
    ("forest, ordinal", "top all"),
    ("softmax, XGBoost", "class"),
    ("softmax, LightGBM", "top all, offsets"),
    ("softmax, ordinal", "cutoff"),
    ("one-vs-rest", "class"),
    ("one-vs-rest, saturated", "above"),
    ("one-vs-rest, ordinal", "top item"),
    ("softmax, vector leaves", "cutoff"),
    ("pipeline of trees", "above"),
    ("network score", "separate"),
    ("network, two classes", "top item, offsets"),
    ("network, two classes, ordinal", "cutoff"),
    ("network, softmax", "class"),
    ("network, ordinal", "above"),
    ("network of no layers", "top all"),
    ("black box", "class"),
    ("black box", "above, offsets"),
    ("black box, ordinal", "separate"),
    ("black box, ordinal", "cutoff"),
    ("black box, ordinal", "top item"),
    ("black box, ordinal", "top all"),
    ("softmax, LightGBM", "above, between, families"),
    ("network of no layers", "range"),
    ("black box", "top all, quantile"),
    ("boosted, two classes", "above, linked"),
]
ALL_CASES += CONSTRAINED_CASES
SAMPLED_CASES += CONSTRAINED_CASES[::5]
EXHAUSTIVE_CASES = set(CONSTRAINED_CASES) - {
    ("softmax, LightGBM", "class, implied"),
    ("network, softmax", "top item, offsets, linked"),
    ("forest", "top all, ordered"),
    ("black box", "cutoff, families, implied"),
}
ALL_QUESTIONS = [*QUESTIONS, *OFFSET_QUESTIONS, *VARIANT_QUESTIONS, *CONSTRAINED_QUESTIONS]
FAMILIES = {"family": [1, 3]}
DISTANCES = {0: 1, 2: 3, 3: 1.5}
QUANTILE = 0.3


def parametrize_cases(cases, quick_cases):
    """Return a decorator over the union of both lists, with all but `quick_cases` marked slow."""

    def list_marks(case):
        if case in quick_cases:
            return []
        return [pytest.mark.slow, *([pytest.mark.exhaustive] if case in EXHAUSTIVE_CASES else [])]

    parameters = [
        pytest.param(*case, marks=list_marks(case))
        for case in dict.fromkeys([*cases, *quick_cases])
    ]
    return pytest.mark.parametrize(("model", "kind"), parameters)


parametrize_all_cases = parametrize_cases(ALL_CASES, QUICK_CASES)
parametrize_sampled_cases = parametrize_cases(SAMPLED_CASES, QUICK_CASES[::2])


@functools.cache
def fit_estimator(model, seed):
    spec = MODELS[model]
    rng = np.random.default_rng(seed)
    X = POINTS[rng.integers(len(POINTS), size=150)]
    signal = X @ rng.normal(size=4) + X[:, 1] * X[:, 3] + 0.7 * rng.normal(size=len(X))
    y = np.digitize(signal, np.quantile(signal, np.arange(1, spec.class_count) / spec.class_count))
    with warnings.catch_warnings(action="ignore"):
        return spec.make_estimator().fit(X, y)


@functools.cache
def build_explainer(model, seed, has_families=False, has_data=False, constraints="unconstrained"):
    """Return an explainer, the score of every point, and the table for `ReferenceClass`."""
    estimator, spec = fit_estimator(model, seed), MODELS[model]
    with warnings.catch_warnings(action="ignore"):
        scores = class_table = estimator.predict(POINTS)
        if spec.target is not None:
            probabilities = estimator.predict_proba(POINTS)
            class_table = np.column_stack([scores, probabilities])
            scores = probabilities[:, spec.target]
    explainer = Explainer(
        estimator,
        BACKGROUND if has_data else None,
        domains=DOMAINS,
        families=FAMILIES if has_families else None,
        constraints=CONSTRAINTS[constraints][0],
        target=spec.target,
        ordinal=spec.ordinal,
    )
    return explainer, scores.astype(float).reshape(SHAPE), class_table.reshape(*SHAPE, -1)


def approximate_score(model, expected):
    """Return `expected` with a tolerance that covers a network's rounding error."""
    return pytest.approx(expected, rel=0, abs=1e-6 if model.startswith("network") else 1e-15)


def has_rounding_error(model):
    """Return whether `model` is a network that decides a tie only between equal inputs."""
    return model.startswith("network") and not MODELS[model].ordinal


def provably_changes_outcome(model, reference, rows):
    """Return whether `rows` change the outcome by more than a tie that rounding could decide."""
    if not all(map(reference.obeys_constraints, rows)):
        return False
    boxes = [[[value] for value in row] for row in rows]
    is_undecidable = has_rounding_error(model) and reference.compute_margin_in(boxes) == 0
    return not (reference.holds_in(boxes) or is_undecidable)


def list_allowed_values(model, modifiers, row, other_row):
    """Return the box that the scope among `modifiers` allows `row`, by the scope's definition."""
    one_hot_features = (1, 2) if isinstance(fit_estimator(model, 0), Pipeline) else ()
    box = []
    for feature, (values, value, other) in enumerate(zip(VALUES, row, other_row, strict=True)):
        low, high = -math.inf, math.inf
        is_categorical = feature in one_hot_features
        if modifiers & {"between", "reference"}:
            low, high = sorted([value, other])
            values = sorted({low, high}) if is_categorical else values
        elif "absolute" in modifiers:
            distance = select_distances(model).get(feature, 0)
            low, high = value - distance, value + distance
        elif "quantile" in modifiers and not is_categorical:
            column, count = sorted(BACKGROUND[:, feature]), int(QUANTILE * len(BACKGROUND))
            low = min([value, *[cell for cell in column if cell < value][-count:]])
            high = max([value, *[cell for cell in column if cell > value][:count]])
        box.append([candidate for candidate in values if low <= candidate <= high])
    return box


def select_distances(model):
    """Return the entries of `DISTANCES` for the features that `model` takes as numbers."""
    is_pipeline = isinstance(fit_estimator(model, 0), Pipeline)
    return {feature: DISTANCES[feature] for feature in ((0, 3) if is_pipeline else DISTANCES)}


def build_question(model, kind, seed, item_count=6):
    """Return a new random question and its reference. Every third seed has a `given` feature."""
    rng = np.random.default_rng([seed, ALL_QUESTIONS.index(kind)])
    kind, *suffixes = kind.split(", ")
    modifiers = set(suffixes)
    has_offsets, has_families = "offsets" in modifiers, "families" in modifiers
    constraints = next((name for name in suffixes if name in CONSTRAINTS), "unconstrained")
    explainer, table, class_table = build_explainer(
        model, seed % 2 + seed // 4, has_families, "quantile" in modifiers, constraints
    )
    is_allowed = np.array([*map(CONSTRAINTS[constraints][1], POINTS.tolist())])
    allowed_indices = np.flatnonzero(is_allowed)
    point_indices = rng.choice(allowed_indices, item_count)
    rows = POINTS[point_indices].tolist()
    offsets = rng.integers(-2, 3, item_count) / 8 if has_offsets else np.zeros(item_count)
    scores = table.ravel()[point_indices] + offsets
    ranking = np.argsort(-scores)
    options = {"given": [1] if seed % 3 == 2 else []}
    reference_row = POINTS[is_allowed][-1 - allowed_indices.searchsorted(point_indices[0])].tolist()
    scopes = {
        "between": "between",
        "reference": Between(reference_row),
        "quantile": Radius(quantile=QUANTILE),
        "absolute": Radius(absolute=select_distances(model)),
    }
    scope = next((scopes[name] for name in suffixes if name in scopes), None)

    def select_offsets(indices):
        return offsets[indices].tolist() if has_offsets else None

    def build_reference_options(question_rows):
        others = question_rows[::-1] if scope == "between" else [reference_row] * len(question_rows)
        pairs = zip(question_rows, others, strict=True)
        allowed = [list_allowed_values(model, modifiers, *pair) for pair in pairs]
        return options | {
            "allowed": allowed,
            "families": FAMILIES if has_families else None,
            "constraint_mask": is_allowed.reshape(SHAPE),
        }

    if kind in ("above", "separate"):
        indices = ranking[[0, -1 if seed % 3 else 2]]
        pair = [rows[index] for index in indices]
        options |= {"offsets": select_offsets(indices), "separate": kind == "separate"}
        reference = ReferencePair(VALUES, table, pair, **build_reference_options(pair))
        return explainer.why_above(*pair, scope=scope, **options), reference
    row_options = build_reference_options(rows[:1]) | {"offsets": select_offsets([0])}
    if kind == "class":
        reference = ReferenceClass(VALUES, class_table, rows[:1], **row_options)
        return explainer.why_class(rows[0], scope=scope, **options), reference
    slack = 1e-5 if has_rounding_error(model) else 0
    if kind == "cutoff":
        threshold = scores[1] + slack
        reference = ReferenceCutoff(VALUES, table, rows[0], threshold, **row_options)
        options |= {"offset": select_offsets(0), "scope": scope}
        return explainer.why_cutoff(rows[0], threshold, **options), reference
    if kind == "range":
        bounds = scores[:3].min() - slack, scores[:3].max() + slack
        reference = ReferenceInterval(VALUES, table, rows[0], *bounds, **row_options)
        options |= {"offset": select_offsets(0), "scope": scope}
        return explainer.why_in_range(rows[0], *bounds, **options), reference
    options |= {"offsets": select_offsets(slice(None)), "vary": kind.removeprefix("top ")}
    position, k = ranking[[0, -1, 1][seed % 3]], int(rng.integers(1, item_count))
    reference = ReferenceTopK(VALUES, table, rows, position, k, **build_reference_options(rows))
    return explainer.why_top(rows, position, k, scope=scope, **options), reference


def iter_questions(model, kind, seeds=(0, 5), item_count=6):
    return (build_question(model, kind, seed, item_count) for seed in seeds)


def find_changed_features(reference, rows):
    """Return the features in which `rows` differ from the question's, which must be free to."""
    changed_cells = {
        (row_index, feature)
        for row_index, (old, new) in enumerate(zip(reference.rows, rows, strict=True))
        for feature in FEATURES
        if old[feature] != new[feature]
    }
    for row_index, feature in changed_cells:
        assert row_index in reference.varied
        assert feature not in reference.given
        assert rows[row_index][feature] in reference.allowed[row_index][feature]
    return {reference.get_name(*cell) for cell in changed_cells}


def replace_item(items, index, item):
    return [*items[:index], item, *items[index + 1 :]]


def replace_cell(rows, row_index, feature, value):
    return replace_item(rows, row_index, replace_item(rows[row_index], feature, value))


def test_quick_cases_cover_every_model_and_question():
    assert set(QUICK_CASES) <= set(ALL_CASES)
    assert {model for model, _ in QUICK_CASES} == set(MODELS)
    assert {kind for _, kind in QUICK_CASES} >= {*QUESTIONS, *OFFSET_QUESTIONS}


@parametrize_all_cases
def test_check_and_margin_match_brute_force(model, kind):
    for question, reference in iter_questions(model, kind):
        for features in list_subsets(reference.features)[:: 7 if reference.separate else 1]:
            verdict, margin = question.check(features), reference.compute_margin(features)
            assert verdict.holds == reference.is_sufficient(features)
            if model == "black box" and kind.startswith(
                "class"
            ):  # its `predict` overrides a rounded tie
                assert question.margin(features) == pytest.approx(margin, abs=0.02)
            else:
                assert question.margin(features) == approximate_score(model, margin)
                assert verdict.tie == (verdict.holds and margin == 0)
            if not verdict.holds:
                assert not reference.preserves_outcome(verdict.counterexample)
                changed = find_changed_features(reference, verdict.counterexample)
                assert changed <= set(reference.features) - set(features)


@parametrize_all_cases
def test_sufficient_matches_deletion_with_every_method(model, kind):
    methods = ["auto", "deletion", "progression", "quickxplain", "ascent", "auto"]
    for seed, (question, reference) in enumerate(iter_questions(model, kind, range(6))):
        method = methods[(seed + len(model)) % len(methods)]
        permutation = np.random.default_rng(seed).permutation(len(reference.features))
        order = [reference.features[index] for index in permutation]
        expected = tuple(reference.features)
        for removed in order:
            remaining = tuple(feature for feature in expected if feature != removed)
            if reference.is_sufficient(remaining):
                expected = remaining
        assert question.sufficient(order=order, method=method).features == expected
        assert question.sufficient(method=method).features in reference.sufficient


@parametrize_all_cases
def test_enumerate_finds_both_families_as_hitting_set_duals(model, kind):
    for question, reference in iter_questions(model, kind):
        enumeration = question.enumerate()
        sufficient = [explanation.features for explanation in enumeration.sufficient]
        contrastive = [contrast.features for contrast in enumeration.contrastive]
        assert enumeration.complete
        assert Counter(sufficient) == Counter(reference.sufficient)
        assert Counter(contrastive) == Counter(reference.contrastive)
        for family, dual in itertools.permutations([sufficient, contrastive]):
            hitting_sets = [
                features
                for features in list_subsets(reference.features)
                if all(set(features) & set(member) for member in dual)
            ]
            assert select_minimal_sets(hitting_sets) == set(family)
        for contrast in enumeration.contrastive[:3]:
            rows = contrast.counterexample
            assert not reference.preserves_outcome(rows)
            assert find_changed_features(reference, rows) == set(contrast.features)


@parametrize_all_cases
def test_smallest_and_strongest_are_optimal(model, kind):
    for seed, (question, reference) in enumerate(iter_questions(model, kind)):
        min_size = min(map(len, reference.sufficient))
        smallest = question.smallest()
        assert smallest.features in reference.sufficient
        assert smallest.optimal
        assert len(smallest.features) == smallest.lower_bound == min_size

        cost_values = np.random.default_rng(seed).choice([0, 0.5, 1, 3.25], len(reference.features))
        costs = dict(zip(reference.features, cost_values, strict=True))
        total_costs = {features: sum(map(costs.get, features)) for features in reference.sufficient}
        cheapest = question.smallest(costs=costs)
        assert cheapest.features in reference.sufficient
        assert cheapest.optimal
        assert cheapest.cost == total_costs[cheapest.features]
        assert cheapest.cost == min(total_costs.values())

        for max_size in (None, min_size + 1):
            size_limit = max_size or min_size
            allowed = [features for features in reference.sufficient if len(features) <= size_limit]
            max_margin = max(map(reference.compute_margin, allowed))
            strongest = question.strongest(max_size=max_size)
            assert strongest.features in allowed
            assert strongest.optimal
            assert strongest.margin == approximate_score(model, max_margin)
            assert strongest.margin == question.margin(strongest)
        if min_size:
            assert question.strongest(max_size=min_size - 1) is None


@parametrize_all_cases
def test_relevance_matches_membership_in_explanations(model, kind):
    for question, reference in iter_questions(model, kind):
        for feature in reference.features:
            memberships = [feature in features for features in reference.sufficient]
            expected = "never"
            if any(memberships):
                expected = "always" if all(memberships) else "sometimes"
            assert question.relevance(feature) == expected


@parametrize_all_cases
def test_contrastive_is_minimal_with_nearest_values(model, kind):
    for question, reference in iter_questions(model, kind):
        contrast = question.contrastive()
        if not reference.contrastive:
            assert contrast is None
            continue
        rows = contrast.counterexample
        assert contrast.features in reference.contrastive
        assert not reference.preserves_outcome(rows)
        assert find_changed_features(reference, rows) == set(contrast.features)
        for row_index, feature in itertools.product(range(len(reference.rows)), FEATURES):
            original = reference.rows[row_index][feature]
            distance = abs(rows[row_index][feature] - original)
            for value in reference.allowed[row_index][feature]:
                if abs(value - original) < distance:
                    nearer_rows = replace_cell(rows, row_index, feature, value)
                    assert not provably_changes_outcome(model, reference, nearer_rows)


def list_outcome_changes(reference, row_index):
    """Return the distance in each changed feature, for every allowed change of the outcome."""
    original, changes = reference.rows[row_index], []
    points = itertools.product(*reference.allowed[row_index])
    for point in filter(reference.obeys_constraints, points):
        changed = [feature for feature in FEATURES if point[feature] != original[feature]]
        rows = replace_item(reference.rows, row_index, point)
        if reference.given.isdisjoint(changed) and not reference.preserves_outcome(rows):
            changes.append(
                {feature: abs(point[feature] - original[feature]) for feature in changed}
            )
    return changes


@parametrize_all_cases
def test_what_if_finds_nearest_and_fewest_changes(model, kind):
    for question, reference in iter_questions(model, kind, range(4)):
        row_index = reference.subjects[-1]
        original = reference.rows[row_index]
        what_if = question.what_if()
        assert what_if.optimal
        for change in what_if:
            rows = replace_item(reference.rows, row_index, change.row)
            assert not reference.preserves_outcome(rows)
            assert change.values == {
                feature: value
                for feature, value in enumerate(change.row)
                if value != original[feature]
            }
            assert reference.given.isdisjoint(change.features)
            if kind.startswith("class"):
                assert change.label == reference.get_table_entry(change.row)[0]
            else:
                score = reference.get_score(row_index, change.row)
                assert change.score == approximate_score(model, score)
                rivals = [index for index in range(len(rows)) if index != row_index]
                rank = 1 + sum(reference.get_score(index) > score for index in rivals)
                assert change.rank == (None if len(rows) == 1 else rank)

        all_changes = list_outcome_changes(reference, row_index)
        min_distances = {}  # of the changes to a single feature
        for distances in all_changes:
            if len(distances) == 1:
                ((feature, distance),) = distances.items()
                min_distances[feature] = min(distance, min_distances.get(feature, math.inf))
        unforced = [change for change in what_if if not change.forced]
        if min_distances:
            assert min_distances == {
                feature: abs(value - original[feature])
                for change in unforced
                for feature, value in change.values.items()
            }
            assert len(unforced) == len(min_distances)
        elif len(unforced) == len(what_if):
            assert [len(change.values) for change in what_if] == sorted(map(len, all_changes))[:1]


@parametrize_all_cases
def test_widen_is_sufficient_and_maximal(model, kind):
    for question, reference in iter_questions(model, kind):
        proof = question.sufficient()
        rule, boxes = question.widen(proof), reference.build_boxes(proof.features)
        assert rule.optimal
        assert rule.features == proof.features
        conditions = {
            (row_index, feature): domain
            for row_index, domains in zip(reference.subjects, rule.domains, strict=True)
            for feature, domain in domains.items()
        }
        for (row_index, feature), domain in conditions.items():
            boxes[row_index][feature] = [value for value in VALUES[feature] if value in domain]
            assert reference.rows[row_index][feature] in domain
        assert {reference.get_name(*cell) for cell in conditions} == set(proof.features)
        assert reference.holds_in(boxes)
        for (row_index, feature), domain in conditions.items():
            allowed = boxes[row_index][feature]
            extensions = set(reference.allowed[row_index][feature]) - set(allowed)
            if isinstance(domain, Range):  # it can grow only at its bounds
                extensions &= {domain.low - 1, domain.high + 1}
            for value in extensions:
                wider_boxes = replace_cell(boxes, row_index, feature, [*allowed, value])
                assert not reference.holds_in(wider_boxes)


@parametrize_all_cases
def test_error_and_short_match_exact_counts(model, kind):
    for question, reference in iter_questions(model, kind, item_count=3):
        features = tuple(reference.features[:: 1 if reference.separate else 2][-4:])
        error, mistake_count = reference.compute_error(features)
        assert question.error(features, over="uniform").value == pytest.approx(float(error))
        assert question.mistakes(features) == mistake_count
        errors = {
            subset: reference.compute_error(subset, BACKGROUND)[0]
            for subset in list_subsets(reference.features)
            if len(subset) <= 2
        }
        for method in ("ascent", "descent", "optimal"):
            short = question.short(2, over=BACKGROUND, method=method)
            assert short.error.exact
            assert short.error.value == pytest.approx(float(errors[short.features]))
            if method == "optimal":
                assert errors[short.features] == min(errors.values())
        errorless = question.short(len(reference.features), max_error=0, over="uniform")
        assert len(errorless.features) == min(map(len, reference.sufficient))


@parametrize_all_cases
def test_ranges_are_exact_and_contained_in_those_after_timeout(model, kind):
    for question, reference in iter_questions(model, kind):
        for features in (question.sufficient().features, tuple(reference.features[:1])):
            scores = list(map(reference.get_box_scores, reference.build_boxes(features)))
            if kind.startswith("class"):
                scores = [scores[0][:, 1 + int(question.claim.label)]]
            bounds = np.array([[box.min(), box.max()] for box in reference.add_offsets(scores)])
            expected = bounds[list(reference.subjects)].tolist()
            if kind.startswith("top all"):
                rival_bounds = np.sort(np.delete(bounds, reference.subjects, axis=0), axis=0)
                expected.append(rival_bounds[-reference.k].tolist())
            ranges = question.ranges(features)
            exact = np.array(ranges.ends)
            assert not ranges.timed_out
            assert exact.ravel().tolist() == approximate_score(model, np.ravel(expected).tolist())
            relaxed = np.array(question.ranges(features, timeout=0).ends)
            assert (relaxed[:, 0] <= exact[:, 0] + 1e-6).all()
            assert (relaxed[:, 1] >= exact[:, 1] - 1e-6).all()


def iter_answers(question, reference):
    """Yield an answer of each kind that has a record."""
    feature, proof = reference.features[0], question.sufficient()
    yield proof
    yield question.smallest(costs={feature: 2})
    yield question.strongest()
    yield question.check([feature])
    yield question.check(proof)
    yield question.enumerate()
    yield question.what_if()
    yield question.widen(proof)
    yield question.ranges(proof)
    yield question.error([feature])
    yield question.short(2, over=BACKGROUND, method="optimal")
    yield question.ask("contrastive")
    yield question.ask("sufficient", within=[feature])
    yield question.ask("relevance", feature=feature)
    yield question.ask("margin", features=[feature])
    yield question.ask("mistakes", features=[feature])


@parametrize_sampled_cases
def test_answer_round_trips_through_record_and_verifies(model, kind):
    question, reference = build_question(model, kind, seed=2, item_count=3)
    for answer in iter_answers(question, reference):
        record = answer.to_json()
        loaded = load(record)
        assert loaded == answer
        assert str(loaded) == str(answer)
        assert loaded.to_json() == record
        assert verify(record, fit_estimator(model, 0), BACKGROUND) == Verification(True)


@pytest.mark.parametrize("model", MODELS)
def test_question_and_answers_survive_pickling(model):
    question, _ = build_question(model, "above", seed=2, item_count=3)
    unpickled = pickle.loads(pickle.dumps(question))
    for method in ("sufficient", "short", "contrastive"):
        assert pickle.loads(pickle.dumps(unpickled.ask(method))) == question.ask(method)


@parametrize_sampled_cases
def test_answer_text_opens_with_claim(model, kind):
    for question, reference in iter_questions(model, kind, item_count=3):
        proof = question.smallest(costs={reference.features[0]: 2})
        answers = [
            question,
            proof,
            question.strongest(),
            question.enumerate(),
            question.what_if(),
            question.widen(proof),
            question.check([]),
            question.contrastive() or proof,
            question.ranges(proof),
            question.ask("margin", features=proof),
        ]
        first_words = str(proof).split()[:4]
        for answer in answers:
            words = str(answer).split()
            assert words[:4] == first_words
            if model == "forest":
                assert " ".join(first_words) in answer._repr_html_()
            if not math.isinf(reference.compute_margin(())):
                assert "nan" not in words


@parametrize_cases(
    itertools.product(["forest", "black box", "network, two classes"], QUESTIONS),
    quick_cases=[("forest", "top all"), ("black box", "class"), ("network, two classes", "above")],
)
def test_answers_do_not_depend_on_earlier_answers(model, kind):
    methods = ["smallest", "contrastive", "strongest", "enumerate", "sufficient", "what_if"]
    for seed in range(3):
        reused, _ = build_question(model, kind, seed)
        reused.enumerate()
        for method in methods:
            fresh, _ = build_question(model, kind, seed)
            assert str(getattr(fresh, method)()) == str(getattr(reused, method)())
