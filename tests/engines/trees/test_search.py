"""The tree searches on random ensembles that are hard to bound, against a naive evaluator."""

import dataclasses
import functools

import numpy as np
import pytest

from suffice.engines.trees import buffers
from suffice.engines.trees import search as tree_search
from suffice.exceptions import ExecutionError
from suffice.models.outputs.objectives import LinearObjective
from suffice.models.outputs.softmax import Softmax, SoftmaxObjective, compute_sequential_softmax
from suffice.space.domains import Choices
from suffice.space.space import Box
from tests.support.random_trees import (
    DOMAINS,
    FEATURE_COUNT,
    LEAF_GENERATORS,
    SHAPE,
    VALUES,
    build_tree_engine,
    compute_naive_outputs,
    make_random_ensemble,
)

SOFTMAX = Softmax(
    functools.partial(compute_sequential_softmax, exponential=np.exp),
    np.float64,
    is_raw_argmax=False,
)
ZERO_ROW = (0,) * FEATURE_COUNT


def list_seeds(count, quick_count):
    """Return `count` seeds, of which all but the first `quick_count` are marked slow."""
    slow_seeds = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick_count, count)]
    return [*range(quick_count), *slow_seeds]


def sample_row(rng):
    return tuple(values[rng.integers(len(values))] for values in VALUES)


def evaluate_everywhere(model, objective):
    outputs = compute_naive_outputs(model)
    return objective.evaluate(outputs.reshape(len(outputs), -1)).reshape(SHAPE)


def list_box_values(box):
    return [
        (box.row[feature],) if box.fixed >> feature & 1 else domain.values
        for feature, domain in enumerate(box.domains)
    ]


def compute_box_maximum(table, box):
    indices = [
        [VALUES[feature].index(value) for value in values]
        for feature, values in enumerate(list_box_values(box))
    ]
    return table[np.ix_(*indices)].max()


def generate_boxes(rng):
    """Yield nested and unrelated boxes, on the full domains and then on random subsets of them."""
    for keep_probability in (1, 0.7):
        row = sample_row(rng)
        domains = []
        for values, row_value in zip(VALUES, row, strict=True):
            kept = [
                value for value in values if value == row_value or rng.random() < keep_probability
            ]
            domains.append(Choices(tuple(kept)))
        domains, fixed = tuple(domains), 2**FEATURE_COUNT - 1
        for feature in [*rng.permutation(FEATURE_COUNT).tolist(), 2, 3]:
            fixed ^= 1 << feature
            yield Box(domains, row, fixed)


def assert_finds_maximum(rng, model, objective):
    """Assert that the bounds stay valid under changing targets, and meet at a true witness."""
    table = evaluate_everywhere(model, objective)
    search = build_tree_engine(model).create_search(objective, needs_witness=True)
    for box in generate_boxes(rng):
        maximum = compute_box_maximum(table, box)
        search.set_box(box)
        for iteration in range(100_000):
            assert search.lower_bound <= maximum <= search.upper_bound
            if search.lower_bound == search.upper_bound:
                break
            slack = min(search.upper_bound - search.lower_bound, 3) * rng.random()
            search.tighten_bounds(search.lower_bound + (0.99 * slack if iteration < 6 else 0))
        assert search.lower_bound == search.upper_bound == maximum
        witness = search.get_witness()
        for value, values in zip(witness, list_box_values(box), strict=True):
            assert value in values
        assert table[tuple(map(tuple.index, VALUES, witness, strict=True))] == maximum


@pytest.mark.parametrize("leaf_kind", LEAF_GENERATORS)
@pytest.mark.parametrize("seed", list_seeds(12, 4))
def test_linear_search_finds_maximum_of_one_output(leaf_kind, seed):
    rng = np.random.default_rng(seed)
    model = make_random_ensemble(rng, leaf_kind)
    assert_finds_maximum(rng, model, LinearObjective((1.0 if seed % 2 else -1.0,)))


@pytest.mark.parametrize("leaf_kind", LEAF_GENERATORS)
@pytest.mark.parametrize("leaf_width", [1, 3], ids=["scalar leaves", "vector leaves"])
@pytest.mark.parametrize(
    "weights",
    [(0.0, 1.0, 0.0), (1.0, 0.0, -1.0), (0.3, -2.0, 0.7)],
    ids=["one output", "margin", "weighted"],
)
def test_linear_search_finds_maximum_of_several_outputs(leaf_kind, leaf_width, weights):
    rng = np.random.default_rng(leaf_width)
    model = make_random_ensemble(rng, leaf_kind, 3, leaf_width)
    assert_finds_maximum(rng, model, LinearObjective(weights))


@pytest.mark.parametrize("seed", list_seeds(6, 2))
def test_linear_search_resumes_after_every_sweep_and_overflow(seed, monkeypatch):
    monkeypatch.setattr(tree_search, "MAX_STEP_BUDGET", 1)
    monkeypatch.setattr(buffers, "INITIAL_CAPACITY", 1)
    rng = np.random.default_rng(seed)
    assert_finds_maximum(rng, make_random_ensemble(rng, "normal"), LinearObjective((1.0,)))


def test_linear_search_raises_at_memory_limit(monkeypatch):
    monkeypatch.setattr(buffers, "INITIAL_CAPACITY", 1)
    monkeypatch.setattr(buffers, "MAX_CAPACITY", 4)
    engine = build_tree_engine(make_random_ensemble(np.random.default_rng(0), "normal"))
    search = engine.create_search(LinearObjective((1.0,)), needs_witness=True)
    search.set_box(Box(DOMAINS, ZERO_ROW, 0))
    with pytest.raises(ExecutionError, match="memory limit"):
        search.tighten_bounds(search.lower_bound)


@pytest.mark.parametrize("seed", list_seeds(6, 2))
def test_release_buffers_lets_searches_share_one_buffer(seed):
    model = make_random_ensemble(np.random.default_rng(seed), "normal")
    engine, (table,) = build_tree_engine(model), compute_naive_outputs(model)
    maximizer = engine.create_search(LinearObjective((1.0,)), needs_witness=True)
    minimizer = engine.create_search(LinearObjective((-1.0,)), needs_witness=True)
    for search, value_count in [(maximizer, 2), (minimizer, 5)]:
        domains = tuple(Choices(values[:value_count]) for values in VALUES)
        search.set_box(Box(domains, ZERO_ROW, 0))
        search.release_buffers()
    for search in maximizer, minimizer:
        while search.lower_bound < search.upper_bound:
            search.tighten_bounds(search.lower_bound)
        search.release_buffers()
    assert maximizer.lower_bound == table[(slice(2),) * FEATURE_COUNT].max()
    assert minimizer.lower_bound == -table.min()
    assert len(engine._ensemble.idle_buffers) == 1


@pytest.mark.parametrize("leaf_kind", LEAF_GENERATORS)
@pytest.mark.parametrize("seed", list_seeds(4, 1))
def test_compute_root_bounds_is_valid_and_tight_at_a_point(leaf_kind, seed):
    rng = np.random.default_rng(seed)
    model = make_random_ensemble(rng, leaf_kind, output_count=3)
    engine, margin = build_tree_engine(model), LinearObjective((1.0, 0.0, -1.0))
    rows = [sample_row(rng) for _ in range(40)]
    points = np.array([engine.encode_row(row) for row in rows])
    table = evaluate_everywhere(model, margin)
    for fixed in (0b111111, 0b101110, 0b010011):
        box = Box(DOMAINS, rows[0], fixed)
        for row, bound in zip(rows, engine.compute_root_bounds(margin, box, points), strict=True):
            maximum = compute_box_maximum(table, Box(DOMAINS, row, fixed))
            assert maximum <= bound <= (maximum + 1e-2 if box.is_point else np.inf)


@pytest.mark.parametrize(
    ("leaf_kind", "seed"),
    [("normal", 6), ("votes", 5), pytest.param("tenths", 6, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("weights", [(1, 0, 0), (0, -1, 0), (0, 1, -1), None], ids=str)
def test_nonlinear_search_finds_maximum_of_softmax_or_class_rank(leaf_kind, seed, weights):
    rng = np.random.default_rng(seed)
    model = make_random_ensemble(rng, leaf_kind, output_count=3)
    model = dataclasses.replace(model, trees=model.trees[:12], base_scores=(0.0,) * 3)
    if weights:
        objective = SoftmaxObjective(SOFTMAX, LinearObjective(weights))
    else:
        _, score = build_tree_engine(model).build_ordinal_score([1, 2, 0])
        objective = score.objective
    assert_finds_maximum(rng, model, objective)


@pytest.mark.parametrize("seed", list_seeds(30, 10))
def test_nonlinear_search_stays_valid_when_target_decreases(seed):
    model = make_random_ensemble(np.random.default_rng(seed), "normal", output_count=3)
    objective = SoftmaxObjective(SOFTMAX, LinearObjective((-1.0, 0.0, 0.0)))
    maximum = evaluate_everywhere(model, objective).max()
    search = build_tree_engine(model).create_search(objective, needs_witness=True)
    search.set_box(Box(DOMAINS, ZERO_ROW, 0))
    for iteration in range(60):
        target = search.lower_bound
        if iteration < seed:
            target = max(target, 0.9 * maximum)  # above the maximum, which is negative
        search.tighten_bounds(target)
        assert search.lower_bound <= maximum <= search.upper_bound
