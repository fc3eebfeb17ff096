"""The cost search of tree ensembles, against the enumeration of every row."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import xgboost as xgb
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler

from suffice import Explainer, Range
from suffice.engines.cost_search import Requirement
from suffice.engines.trees import buffers
from suffice.engines.trees.recourse import search as cost_search
from suffice.engines.trees.recourse.kernels.layout import UNBUILT
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.domains import Choices
from suffice.space.moves import FeatureMoves, Grid, MoveSpace
from tests.support.cost_search import (
    COST_KINDS,
    assert_matches_enumeration,
    create_move_space,
    finish_search,
)
from tests.support.random_trees import (
    LEAF_GENERATORS,
    SHAPE,
    VALUES,
    build_tree_engine,
    compute_naive_outputs,
    make_random_ensemble,
)
from tests.support.tree_models import make_xgboost

SCORE = LinearObjective((1.0,))


def sample_moves(rng, values):
    """Return moves among `values`, at a cost that is fixed, proportional to distance or zero."""
    original = values[rng.integers(len(values))]
    kept = tuple(value for value in values if rng.random() < 0.9) or values
    moves = FeatureMoves(original, Choices(kept), fixed_cost=float(rng.choice([0, 1, 1, 1, 0.3])))
    if original is not None and rng.random() < 0.5:
        domain = Choices(values[:-1]) if rng.random() < 0.5 else Range(0, values[-2], integer=True)
        grid = Grid() if isinstance(domain, Range) else None
        moves = FeatureMoves(original, domain, grid, unit_cost=float(rng.choice([1, rng.random()])))
    return (rng.random() < 0.1 and moves.restrict_values(Choices(kept[1:3]))) or moves


def tabulate_costs(moves):
    """Return the cost of each point of the space, which is infinite outside `moves`."""
    columns = [
        [item.compute_cost(value) if value in item else math.inf for value in values]
        for item, values in zip(moves, VALUES, strict=True)
    ]
    return sum(np.meshgrid(*columns, indexing="ij", sparse=True))


def disable_greedy(search):
    """Leave the plans to branch and bound, whose errors a greedy optimum would hide."""
    search._status["stage"], search._status["greedy_steps"] = UNBUILT, 2**62
    return search


def assert_finds_least_cost(rng, model, objectives, search_count):
    """Search for thresholds that points attain exactly, or miss by one ulp."""
    engine, outputs = build_tree_engine(model), compute_naive_outputs(model)
    tables = [objective.evaluate(outputs) for objective in objectives]
    for _ in range(search_count):
        moves = MoveSpace(sample_moves(rng, values) for values in VALUES)
        costs, requirements, is_plan = tabulate_costs(moves), [], np.ones(SHAPE, bool)
        for objective, table in zip(objectives, tables, strict=True):
            level = rng.choice([0.5, 0.9, 0.99, 1]) ** len(objectives) ** 2
            threshold = float(np.quantile(table[costs < math.inf], level, method="lower"))
            threshold = math.nextafter(threshold, math.inf) if rng.integers(2) else threshold
            requirements.append(Requirement(objective, threshold))
            is_plan &= table >= threshold
        expected = costs.min(where=is_plan, initial=math.inf)

        search = engine.create_cost_search(requirements, moves)
        lower_bounds = finish_search(search)
        assert lower_bounds == sorted(lower_bounds)
        assert search.lower_bound == search.best_cost == pytest.approx(expected, rel=1e-11)
        if search.best_row:
            assert moves.allows_row(search.best_row)
            assert is_plan[tuple(map(tuple.index, VALUES, search.best_row, strict=True))]
        for cutoff in (math.inf, expected * (1 + 1e-9) + 1e-9):
            search = disable_greedy(engine.create_cost_search(requirements, moves))
            assert max(finish_search(search, cutoff)) <= expected * (1 + 1e-11)
            assert search.best_cost == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 6))]
)
@pytest.mark.parametrize("leaf_kind", LEAF_GENERATORS)
def test_cost_search_finds_least_cost(leaf_kind, seed):
    rng = np.random.default_rng(seed)
    objective = -SCORE if seed % 2 else SCORE
    assert_finds_least_cost(rng, make_random_ensemble(rng, leaf_kind), [objective], 6)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 6))]
)
@pytest.mark.parametrize("leaf_kind", ["normal", "votes", "tenths"])
def test_cost_search_meets_several_requirements(leaf_kind, seed):
    rng = np.random.default_rng(seed)
    model = make_random_ensemble(rng, leaf_kind, output_count=3, leaf_width=1 + 2 * (seed % 2))
    objectives = [LinearObjective.from_margin(1, rival, 3) for rival in (0, 2)]
    assert_finds_least_cost(rng, model, objectives[: 1 + (seed < 4)], 6)


def test_cost_search_resumes_after_each_step_and_overflow(monkeypatch):
    monkeypatch.setattr(buffers, "INITIAL_CAPACITY", 16)
    monkeypatch.setattr(cost_search, "STEP_BUDGET", 1)
    monkeypatch.setattr(cost_search, "MAX_FIRST_PASS_STEPS", 10_000)
    rng = np.random.default_rng(1)
    assert_finds_least_cost(rng, make_random_ensemble(rng, "normal"), [SCORE], 20)


@pytest.mark.parametrize(
    "model",
    [
        make_xgboost(xgb.XGBRegressor, n_estimators=40, max_depth=1),
        make_pipeline(StandardScaler(), make_xgboost(xgb.XGBRegressor)),
        pytest.param(
            make_pipeline(PowerTransformer(), make_xgboost(xgb.XGBRegressor)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["stumps", "scaler", "power"],
)
def test_cost_search_matches_predictions_on_grids(model):
    rng, values = np.random.default_rng(0), [np.arange(-3, 5) / 10] * 4
    X = rng.choice(values[0], (200, 4))
    model.fit(X, np.sin(9 * X).sum(axis=1) + 9 * X[:, 0] * X[:, 1])
    create_search = Explainer(model, data=X).bound_model.engine.create_cost_search
    for cost_kind in 2 * COST_KINDS:
        moves, rows = create_move_space(rng, values, cost_kind)
        outputs = model.predict(np.array(rows)).astype(float)[None]
        assert_matches_enumeration(rng, create_search, [SCORE], moves, rows, outputs)


@pytest.mark.parametrize(
    "steps",
    [[], pytest.param([PowerTransformer()], marks=pytest.mark.slow)],
    ids=["plain", "power"],
)
def test_cost_search_moves_to_the_edge_of_a_cell_in_an_unbounded_range(steps):
    X = np.arange(20.0)[:, None]
    model = make_pipeline(*steps, GradientBoostingRegressor(n_estimators=20, max_depth=2))
    model.fit(X, X[:, 0])
    engine = Explainer(model, data=X).bound_model.engine
    by_distance = FeatureMoves(0.0, Range(-math.inf, math.inf), unit_cost=2.0)
    by_count = dataclasses.replace(by_distance, unit_cost=0.0, fixed_cost=1.0)
    by_integer = by_count.restrict_values(Range(0, 100, integer=True))
    for threshold, moves in itertools.product(range(4, 17, 3), [by_distance, by_count, by_integer]):
        search = engine.create_cost_search([Requirement(SCORE, threshold)], MoveSpace([moves]))
        finish_search(search)
        (value,) = search.best_row
        assert model.predict([[value]]) >= threshold
        if moves is by_distance:
            assert model.predict([[value * (1 - 1e-9)]]) < threshold
        else:
            assert value == round(value, 1)
            assert isinstance(value, int) == (moves is by_integer)


def test_cost_search_changes_no_free_feature_needlessly():
    rng = np.random.default_rng(0)
    model = make_random_ensemble(rng, "normal")
    engine, table = build_tree_engine(model), compute_naive_outputs(model)[0]
    moves = MoveSpace(FeatureMoves(0, Choices(values)) for values in VALUES)
    threshold = float(np.quantile(table, 0.9))
    search = engine.create_cost_search([Requirement(SCORE, threshold)], moves)
    finish_search(search)
    indices = np.array([*map(tuple.index, VALUES, search.best_row, strict=True)])
    for feature in np.flatnonzero(indices):
        assert table[tuple(np.where(np.arange(len(indices)) == feature, 0, indices))] < threshold
