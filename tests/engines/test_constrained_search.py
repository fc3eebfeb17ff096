"""Searches under constraints, on what `test_every_answer.py` lacks: real numbers and missing."""

import functools
import itertools
import warnings

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from suffice import Explainer, Implies, Linked, Ordered, Radius, Range, verify
from suffice._utils.deadline import Deadline
from suffice.engines.constrained_search import ConstrainedSearch
from suffice.engines.trees.search import BranchAndBoundSearch
from tests.support.brute_force import list_subsets
from tests.support.marks import mark_slow_unless
from tests.support.reference_questions import ReferencePair

# Trees split at multiples of 0.5, so this grid has a value on each edge and one between any two.
GRID = [step / 4 for step in range(13)]
COMBINATIONS = [(0, 1), (0.5, 3), (1, 0), (2, 2), (2.5, 2), (3, 0.5)]


def is_ordered(row):
    numbers = [value for value in row if value is not None]
    return numbers == sorted(numbers)


# The constraints, their predicate, and the values of each feature.
CASES = {
    "chain": ([Ordered([0, 1, 2])], is_ordered, [GRID] * 3),
    "integer chain": ([Ordered([0, 1, 2])], is_ordered, [GRID[::4]] * 3),
    "mixed chain": ([Ordered([0, 1, 2])], is_ordered, [GRID, GRID[::4], GRID]),
    "missing": ([Ordered([0, 1, 2])], is_ordered, [GRID, [*GRID, None], GRID]),
    "overlapping": (
        [Linked([0, 2], COMBINATIONS), Implies({1: Range(1, 2)}, {2: Range(0, 2)})],
        lambda row: (row[0], row[2]) in COMBINATIONS and (not 1 <= row[1] <= 2 or row[2] <= 2),
        [GRID] * 3,
    ),
}


@functools.cache
def fit_forest(ignores_middle):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(60, 3)).astype(float)
    X[:, 1] *= not ignores_middle
    y = X[:, 0] - X[:, 2] + rng.normal(size=len(X))
    return RandomForestRegressor(3, max_depth=4, random_state=0).fit(X, y)


def build_pairs(case, ignores_middle, scope=None):
    """Yield questions on pairs of allowed rows, with their references."""
    constraints, predicate, values = CASES[case]
    model, points = fit_forest(ignores_middle), list(itertools.product(*values))
    domains = {
        feature: Range(0, 3, integer=0.25 not in column, missing=None in column)
        for feature, column in enumerate(values)
    }
    explainer = Explainer(model, domains=domains, constraints=constraints)
    shape = [*map(len, values)]
    table = model.predict(np.array(points, float)).reshape(shape)
    mask = np.reshape([*map(predicate, points)], shape)
    rows = [row for row in points if predicate(row) and not any(v and v % 0.5 for v in row)]
    for indices in np.random.default_rng(0).choice(len(rows), (4, 2)):
        pair = sorted(
            (rows[index] for index in indices),
            key=lambda row: -table[tuple(map(list.index, values, row, strict=True))],
        )
        allowed = scope and [
            [
                [v for v in column if abs(v - center) <= 1]
                for column, center in zip(values, row, strict=True)
            ]
            for row in pair
        ]
        reference = ReferencePair(values, table, pair, constraint_mask=mask, allowed=allowed)
        yield explainer.why_above(*map(list, pair), scope=scope), reference


@pytest.mark.parametrize(
    ("case", "ignores_middle"),
    mark_slow_unless([("chain", True)], itertools.product(CASES, [False, True])),
)
def test_tree_answers_match_brute_force(case, ignores_middle):
    for question, reference in build_pairs(case, ignores_middle):
        for features in list_subsets(range(3)):
            assert question.margin(features) == pytest.approx(reference.compute_margin(features))
            verdict = question.check(features)
            assert verdict.holds == reference.is_sufficient(features)
            assert verdict.holds or all(map(CASES[case][1], verdict.counterexample_values))
        assert {proof.features for proof in question.enumerate().sufficient} == reference.sufficient
        rule = question.widen(question.sufficient())
        boxes = reference.build_boxes(rule.features)
        for box, conditions in zip(boxes, rule.domains, strict=True):
            for feature, domain in conditions.items():
                box[feature] = [value for value in reference.values[feature] if value in domain]
        assert reference.holds_in(boxes)
        assert verify(rule.to_json(), fit_forest(ignores_middle))


@pytest.mark.parametrize("ignores_middle", [False, True])
def test_chain_margin_matches_brute_force_within_scope(ignores_middle):
    scope = Radius(absolute=dict.fromkeys(range(3), 1))
    for question, reference in build_pairs("chain", ignores_middle, scope):
        for features in list_subsets(range(3)):
            assert question.margin(features) == pytest.approx(reference.compute_margin(features))


def test_tree_search_enforces_chain_without_splitting(monkeypatch):
    monkeypatch.delattr(ConstrainedSearch, "_split_node")
    for question, _ in build_pairs("chain", ignores_middle=False):
        assert question.enumerate().complete


def test_wrapper_alone_finds_tree_margins(monkeypatch):
    monkeypatch.delattr(BranchAndBoundSearch, "add_constraints")
    for question, reference in build_pairs("chain", ignores_middle=False):
        assert question.margin([]) == pytest.approx(reference.compute_margin(()))


def fit_linear(weights, *steps):
    X = np.random.default_rng(0).uniform(0, 3, size=(4 * len(weights), len(weights)))
    return make_pipeline(*steps, LinearRegression()).fit(X, X @ weights)


@pytest.mark.parametrize("is_missing_allowed", [False, True])
def test_linear_range_matches_linear_program(is_missing_allowed):
    # In the first chain, the maximum is reached along the whole diagonal.
    weights = np.append([1, 0, -1], np.random.default_rng(0).normal(size=39))
    chains = np.arange(42).reshape(-1, 3).tolist()
    bounds = [(feature % 2 / 2, 3 - feature % 5 / 4) for feature in range(42)]
    domains = {f: Range(*bounds[f], missing=is_missing_allowed and f == 1) for f in range(42)}
    model = fit_linear(weights, SimpleImputer(), StandardScaler())
    explainer = Explainer(model, domains=domains, constraints=[*map(Ordered, chains)])
    question = explainer.why_cutoff([1] * 42, 0)
    differences = np.diff(np.eye(42)[chains], axis=1).reshape(-1, 42)
    low, high = (
        sign * linprog(sign * weights, -differences, np.zeros(28), bounds=bounds).fun
        for sign in (1, -1)
    )
    ranges = question.ranges([])
    assert not ranges.timed_out
    assert ranges.ends[0] == pytest.approx((low, high), abs=1e-6)


def test_linear_proof_with_screening_matches_deletion():
    weights = np.random.default_rng(0).normal(size=40)
    model, domains = fit_linear(weights), dict.fromkeys(range(40), Range(0, 3))
    explainer = Explainer(model, domains=domains, constraints=[Ordered([0, 1, 2])])
    question, other = (explainer.why_cutoff([1] * 40, weights.sum() - 5) for _ in range(2))
    assert question.sufficient().features == other.sufficient(method="deletion").features


@pytest.mark.slow
def test_network_range_bounds_fine_grid():
    X = np.random.default_rng(0).uniform(size=(100, 3))
    with warnings.catch_warnings(action="ignore"):
        model = MLPRegressor(
            hidden_layer_sizes=(14, 6), solver="lbfgs", max_iter=40, random_state=0
        )
        model.fit(X, np.sin(3 * X[:, 0]) * (X[:, 0] - X[:, 2]) - abs(X[:, 1] - 0.4))
    domains = dict.fromkeys(range(3), Range(0, 1))
    explainer = Explainer(model, domains=domains, constraints=[Ordered([0, 1, 2])])
    scores = model.predict([*itertools.combinations_with_replacement(np.linspace(0, 1, 41), 3)])
    ((low, high),) = explainer.why_cutoff([0.5] * 3, 0).ranges([]).ends
    assert 0 <= scores.min() - low < 0.02
    assert 0 <= high - scores.max() < 0.02


def test_tie_of_binned_model_is_decided_over_allowed_rows():
    bins = KBinsDiscretizer(3, encode="ordinal", strategy="uniform")
    X = np.linspace(0, 3, 30)[:, None].repeat(2, axis=1)
    model = make_pipeline(make_column_transformer((bins, [0])), LinearRegression()).fit(X, -X[:, 0])
    domains = dict.fromkeys(range(2), Range(0, 3))
    explainer = Explainer(model, domains=domains, constraints=[Ordered([1, 0])])
    assert explainer.why_above([2.5, 2.5], [2.7, 2.2]).check([1]).tie
    # Of the lowest bin, only the upper part is allowed.
    question = explainer.why_above([1.5, 0.5], [1.5, 0.5], separate=True)
    assert question.check([("A", 0), ("B", 1)]).holds is False


def test_effects_move_linked_features_together_and_skip_forbidden_values():
    X = np.array(list(itertools.product(range(2), repeat=4)), float)
    model = DecisionTreeRegressor().fit(X, X @ [1, 2, 4, 8])
    constraints = [Linked([0, 1], [(0, 0), (1, 1)]), Implies({3: [1]}, {2: [1]})]
    explainer = Explainer(model, domains=dict.fromkeys(range(4), range(2)), constraints=constraints)
    problem = explainer.why_cutoff([1] * 4, 15)._problem
    assert problem.compute_effects([0, 1, 2, 3], Deadline(None)) == (3, 3, 0, 8)
    problem = explainer.why_above([1] * 4, [0] * 4)._problem
    assert problem.compute_effects([0, 1, 2, 3], Deadline(None)) == (6, 6, 4, 8)
