"""Random finite `MoveSpace`s, and the comparison of a `CostSearch` with their enumeration."""

import itertools
import math

import numpy as np
import pytest

from suffice.engines.cost_search import Requirement
from suffice.space.domains import Choices, Range
from suffice.space.moves import FeatureMoves, Grid, MoveSpace

COST_KINDS = ["distance", "count", "mixed"]
LONG_GRID_MARKS = [pytest.mark.slow, pytest.mark.exhaustive]
SEEDS = [0, *(pytest.param(seed, marks=LONG_GRID_MARKS) for seed in range(1, 30))]


def create_moves(rng, values, cost_kind):
    """Return moves among a feature's `values`, which are a grid if they are an array."""
    is_grid = isinstance(values, np.ndarray)
    values = values.tolist() if is_grid else list(values)
    original = values[rng.integers(len(values))]
    weight = float(rng.uniform(0.5, 2))
    costs = {"fixed_cost": 1.0 if cost_kind == "count" else weight}
    if is_grid and cost_kind != "count":
        fixed_cost = float(rng.choice([0, 0.3])) if cost_kind == "mixed" else 0.0
        costs = {"unit_cost": weight / (values[-1] - values[0]), "fixed_cost": fixed_cost}
    if is_grid:
        grid = Grid.from_step(values[0], round(values[1] - values[0], 9))
        moves = FeatureMoves(original, Range(values[0], values[-1]), grid, **costs)
    else:
        moves = FeatureMoves(original, Choices(tuple(values)), **costs)
    draw = rng.random()
    if draw < 0.1:
        return FeatureMoves(original)
    if draw < 0.25 and is_grid:  # as a branch would, possibly without the original value
        return moves.restrict_values(Range(*sorted(rng.choice(values, 2).tolist())))
    return moves


def create_move_space(rng, feature_values, cost_kind):
    """Return a random `MoveSpace`, and all its rows."""
    moves = MoveSpace(create_moves(rng, values, cost_kind) for values in feature_values)
    columns = [
        [value for value in np.array(values, object).tolist() if value in feature_moves]
        for values, feature_moves in zip(feature_values, moves, strict=True)
    ]
    return moves, list(itertools.product(*columns))


def finish_search(search, cutoff=math.inf, max_steps=2000):
    """Advance `search` to its end, and return its lower bound after each step."""
    lower_bounds = [search.lower_bound]
    while not search.is_finished:
        search.run_steps(cutoff)
        lower_bounds.append(search.lower_bound)
        assert len(lower_bounds) < max_steps
    return lower_bounds


def choose_threshold(rng, values):
    """Return a threshold between two of `values` that few of them reach, or sometimes none."""
    levels = np.unique(np.append(values, values.max() + 1))
    quantile = np.quantile(values, rng.choice([0.7, 0.9, 0.99, 1.0]), method="lower")
    index = np.flatnonzero((levels >= quantile) & (np.diff(levels, append=np.inf) > 1e-7))[0]
    return float(levels[index : index + 2].mean())


def assert_matches_enumeration(rng, create_search, objectives, moves, rows, outputs):
    """Compare a search for random thresholds with the raw `outputs`, (outputs, rows), of `rows`."""
    values = [objective.evaluate(outputs) for objective in objectives]
    thresholds = [choose_threshold(rng, objective_values) for objective_values in values]
    is_plan = np.all(thresholds <= np.array(values).T, axis=1)
    plans = set(itertools.compress(rows, is_plan))
    expected = min(map(moves.compute_cost, plans), default=math.inf)
    requirements = list(map(Requirement, objectives, thresholds, strict=True))

    search = create_search(requirements, moves)
    lower_bounds = finish_search(search)
    assert lower_bounds == sorted(lower_bounds)
    assert search.best_cost == pytest.approx(expected, rel=1e-11)
    assert expected * (1 - 2e-6) <= search.lower_bound <= search.best_cost
    assert search.best_row in (plans or [None])

    if 0 < expected < math.inf:
        search = create_search(requirements, moves)
        finish_search(search, cutoff=0.9 * expected)
        assert 0.9 * expected * (1 - 2e-6) <= search.lower_bound <= expected * (1 + 1e-11)
