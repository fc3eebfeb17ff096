"""Both kernels of Shapley values, against every coalition of random ensembles."""

from operator import getitem

import numpy as np
import pytest

from suffice.engines.trees.shapley import solver
from suffice.explain.attribution.background import ListedBackground
from suffice.models.outputs.objectives import LinearObjective
from tests.support.random_trees import (
    SHAPE,
    VALUES,
    build_tree_engine,
    compute_naive_outputs,
    make_random_ensemble,
)
from tests.support.shapley import compute_brute_force_shapley

LIMITS = {
    "tables": {},
    "traversal": {"MIN_TABULATED_ROWS": 100},
    "long paths": {"MAX_SLOT_COUNT": 2},
    "small batches": {
        "MAX_TABULATED_SPLITS": 7,
        "MAX_TABLE_ENTRIES": 100,
        "MAX_CHUNK_ROWS": 17,
        "MAX_BLOCK_ROWS": 2,
        "MAX_TRAVERSAL_STEPS": 500,
    },
}


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize(
    ("weights", "leaf_width", "players"),
    [
        ([0.5], 1, [0, 1, 2, 3, 4, 5]),
        ([0, 1, 0], 1, [0, 1, 0, 2, 1, 3]),
        ([1, 0, -2], 3, [0, 0, 1, 2, 3, 0]),
    ],
)
def test_tree_solver_matches_brute_force(limits, weights, leaf_width, players, monkeypatch):
    for name, value in LIMITS[limits].items():
        monkeypatch.setattr(solver, name, value)
    rng = np.random.default_rng(len(limits))
    model = make_random_ensemble(rng, "votes", len(weights), leaf_width)
    engine = build_tree_engine(model)
    payoffs = np.tensordot(weights, compute_naive_outputs(model), 1)
    indices = rng.integers(SHAPE, size=(43, len(SHAPE)))
    points = engine.encode_rows([tuple(map(getitem, VALUES, row, strict=True)) for row in indices])
    rows, players = ListedBackground.from_points(engine, points[3:]).rows, np.array(players)
    members = [np.flatnonzero(players == player) for player in range(players.max() + 1)]
    expected = [
        compute_brute_force_shapley(lambda table: payoffs[*table.T], row, indices[3:], members)
        for row in indices[:3]
    ]
    for _ in range(2):  # the second call reads the tables of the first
        progress = []
        actual = engine.shapley_solver.compute_values(
            LinearObjective(map(float, weights)), players, points[:3], rows, progress.append
        )
        np.testing.assert_allclose(actual, expected, atol=1e-12)
        assert progress[0] == 0
        assert progress == sorted(progress)
        assert progress[-1] <= 1
