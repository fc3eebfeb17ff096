"""The default cost search on trees, and that of black boxes, against enumeration."""

import math
from functools import partial

import numpy as np
import pytest

from suffice import Explainer, Range
from suffice.engines.black_box import cost_search as black_box_search
from suffice.engines.cost_search import Requirement
from suffice.engines.costs.base import GeneratorCostSearch
from suffice.engines.costs.core_guided import CoreGuidedSearch
from suffice.models.outputs.objectives import LinearObjective
from suffice.models.outputs.softmax import Softmax, SoftmaxObjective, compute_sequential_softmax
from suffice.space.moves import FeatureMoves, Grid, MoveSpace
from tests.support import random_trees
from tests.support.cost_search import (
    COST_KINDS,
    SEEDS,
    assert_matches_enumeration,
    create_move_space,
    finish_search,
)

SCORE = LinearObjective((1.0,))
SOFTMAX = Softmax(partial(compute_sequential_softmax, exponential=np.exp), np.float64, True)
TREE_OBJECTIVES = {
    "margin": [LinearObjective((1.0, -1.0, 0.0))],
    "two_margins": [LinearObjective((1.0, -1.0, 0.0)), LinearObjective((1.0, 0.0, -1.0))],
    "probability": [SoftmaxObjective(SOFTMAX, LinearObjective((0.0, 1.0, 0.0)))],
}


@pytest.fixture(params=[True, False], ids=["heuristics", "no_heuristics"])
def optional_heuristics(request, monkeypatch):
    """Also run a test without the local search, which alone solves most small cases."""
    if not request.param:
        monkeypatch.setattr(GeneratorCostSearch, "_search_greedily", lambda _: iter(()))
        monkeypatch.setattr(
            GeneratorCostSearch, "_move_back", lambda self, row: self._update_incumbent(row) or ()
        )


def create_black_box_engine(function, domains):
    return Explainer(function, domains=dict(enumerate(domains)))._bound_model.engine


@pytest.mark.usefixtures("optional_heuristics")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cost_kind", COST_KINDS)
@pytest.mark.parametrize("objective_kind", TREE_OBJECTIVES)
def test_core_guided_search_matches_enumeration(objective_kind, cost_kind, seed):
    rng = np.random.default_rng([seed, len(objective_kind), COST_KINDS.index(cost_kind)])
    model = random_trees.make_random_ensemble(rng, "normal", output_count=3)
    engine = random_trees.build_tree_engine(model)
    values = [*[np.arange(4)] * 3, *random_trees.VALUES[3:]]
    moves, rows = create_move_space(rng, values, cost_kind)
    outputs = engine.compute_outputs(engine.encode_rows(rows)).T
    create_search = partial(CoreGuidedSearch, engine)
    objectives = TREE_OBJECTIVES[objective_kind]
    assert_matches_enumeration(rng, create_search, objectives, moves, rows, outputs)


@pytest.mark.usefixtures("optional_heuristics")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cost_kind", COST_KINDS)
def test_enumeration_search_matches_enumeration(cost_kind, seed, monkeypatch):
    monkeypatch.setattr(black_box_search, "BATCH_SIZE", 16)
    rng = np.random.default_rng([seed, COST_KINDS.index(cost_kind)])
    values = [np.arange(-3, 9), np.arange(7) / 10, np.arange(0, 20, 5), [0, 3, 7], [1, 2]]
    weights = rng.normal(size=len(values))

    def score(rows):  # it has no trend for the local search to follow
        return np.sin(50 * (np.asarray(rows, float) * weights).sum(axis=1))

    engine = create_black_box_engine(
        score, [Range(-3, 8, True), Range(0, 1), Range(0, 15), *values[3:]]
    )
    moves, rows = create_move_space(rng, values, cost_kind)
    outputs = score(rows)[None]
    assert_matches_enumeration(rng, engine.create_cost_search, [SCORE], moves, rows, outputs)


def test_enumeration_search_scores_few_rows_of_a_large_space_in_few_calls():
    call_sizes = []

    def score(rows):  # only one change of three features helps
        call_sizes.append(len(rows))
        return 1.0 * (rows[:, [2, 7, 11]] == [1, 2, 1]).all(axis=1)

    domain = Range(0, 9, integer=True)
    engine = create_black_box_engine(score, [domain] * 12)
    moves = MoveSpace([FeatureMoves(0, domain, Grid(), unit_cost=1.0)] * 12)
    search = engine.create_cost_search([Requirement(SCORE, 1)], moves)
    finish_search(search)
    assert search.lower_bound == search.best_cost == 4
    assert len(call_sizes) < 15
    assert sum(call_sizes) < 10_000


@pytest.mark.parametrize("threshold", [1.5, 3])
def test_enumeration_search_proves_nothing_on_a_continuous_feature(threshold):
    domain = Range(0, 1)
    engine = create_black_box_engine(lambda rows: rows[:, 0] * 1.1 + rows[:, 1], [domain] * 2)
    moves = MoveSpace([FeatureMoves(0.0, domain, unit_cost=1.0)] * 2)
    search = engine.create_cost_search([Requirement(SCORE, threshold)], moves)
    finish_search(search)
    assert search.lower_bound == 0
    assert search.is_sampled
    assert search.best_cost == pytest.approx(1.4 if threshold < 2 else math.inf, rel=1e-5)


def test_enumeration_search_finds_a_value_that_its_sample_misses():
    domain = Range(0, 5000, integer=True)
    engine = create_black_box_engine(lambda rows: 1.0 * (rows[:, 0] == 1237), [domain])
    moves = MoveSpace([FeatureMoves(2000, domain, Grid(), unit_cost=1.0)])
    search = engine.create_cost_search([Requirement(SCORE, 1)], moves)
    finish_search(search)
    assert (search.best_row, search.lower_bound, search.is_sampled) == ((1237,), 763, False)


def test_enumeration_search_scores_every_row_to_prove_infeasibility(monkeypatch):
    monkeypatch.setattr(black_box_search, "BATCH_SIZE", 16)
    scored_rows = set()

    def score(rows):
        scored_rows.update(map(tuple, rows.tolist()))
        return np.zeros(len(rows))

    domain = Range(0, 9, integer=True)
    engine = create_black_box_engine(score, [domain] * 3)
    moves = MoveSpace(FeatureMoves(3, domain, Grid(), unit_cost=cost) for cost in (0.1, 0.3, 0.7))
    search = engine.create_cost_search([Requirement(SCORE, 1)], moves)
    finish_search(search)
    assert search.lower_bound == math.inf
    assert len(scored_rows) == 1000
