"""Both masking kernels and the leaf distribution, on random trees, against a naive evaluator."""

import dataclasses
import itertools
import math

import numpy as np
import pytest

from suffice._utils.bitsets import from_indices, list_members
from suffice.engines.masking import NO_TOGGLE
from suffice.engines.trees.masking import TreeMaskedEvaluator
from tests.support.random_trees import (
    DOMAINS,
    FEATURE_COUNT,
    SHAPE,
    VALUES,
    build_tree_engine,
    compute_naive_outputs,
    make_random_ensemble,
)


def make_random_families(rng):
    """Return the family index of each feature, and `NO_TOGGLE` followed by each family."""
    indices = rng.integers(rng.choice([3, 100]), size=FEATURE_COUNT)
    members = [tuple(np.flatnonzero(indices == index).tolist()) for index in np.unique(indices)]
    return indices, [NO_TOGGLE, *members]


def encode_indices(engine, indices):
    """Return the point whose features have the values at `indices` of `VALUES`."""
    row = tuple(values[index] for values, index in zip(VALUES, indices, strict=True))
    return engine.encode_row(row)


def build_fixed_mask(fixed, toggled=NO_TOGGLE):
    fixed ^= from_indices(toggled)
    return np.isin(range(FEATURE_COUNT), list_members(fixed))


def select_box(table, instance, is_fixed):
    """Return the entries of `table` that agree with `instance` where `is_fixed`."""
    pairs = zip(instance, is_fixed, strict=True)
    return table[*(index if is_kept else slice(None) for index, is_kept in pairs)]


def make_single_tree_case(seed):
    """Return a random tree's outputs, an instance, its fixed features and its distribution."""
    rng = np.random.default_rng(seed)
    model = make_random_ensemble(rng, "tenths")
    largest_tree = max(model.trees, key=lambda tree: len(tree.left))
    model = dataclasses.replace(model, trees=(largest_tree,))
    engine, (table,) = build_tree_engine(model), compute_naive_outputs(model)
    instance, fixed = rng.integers(SHAPE), int(rng.integers(64) & rng.integers(64))
    create = engine.masked_evaluator.build_leaf_distribution(DOMAINS, as_fractions=False)
    return table, instance, fixed, create(encode_indices(engine, instance))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))]
)
@pytest.mark.parametrize(("output_count", "leaf_width"), [(1, 1), (3, 1), (3, 3)])
@pytest.mark.parametrize("cost", [0, math.inf], ids=["bottom-up", "top-down"])
def test_evaluate_masked_matches_model_exactly(cost, output_count, leaf_width, seed, monkeypatch):
    monkeypatch.setattr(TreeMaskedEvaluator, "_estimate_bottom_up_cost", lambda *_: cost)
    rng = np.random.default_rng(seed)
    model = make_random_ensemble(rng, "mixed_scale", output_count, leaf_width)
    engine, table = build_tree_engine(model), compute_naive_outputs(model)
    for sample_count in (1, 7, 300):
        samples = rng.integers(SHAPE, size=(sample_count, FEATURE_COUNT))
        # Give one feature no unordered cell but missing, for the bottom-up kernel's fast path.
        samples[:, seed % 4] = rng.choice([0, 2, 3, 4], sample_count)
        instance, fixed = rng.integers(SHAPE), int(rng.integers(2**FEATURE_COUNT))
        points = np.array([encode_indices(engine, sample) for sample in samples])
        cells = points.T[list_members(engine.used_features)]
        _, toggles = make_random_families(rng)
        toggled = [toggles[i] for i in rng.permutation(len(toggles))[: 1 + sample_count % 9]]
        actual = engine.masked_evaluator.evaluate_masked(
            encode_indices(engine, instance), cells, fixed, toggled, lambda: None
        )
        for candidate, toggle in enumerate(toggled):
            masked = np.where(build_fixed_mask(fixed, toggle), instance, samples)
            assert np.array_equal(actual[:, candidate], table[:, *masked.T])


@pytest.mark.parametrize("seed", range(25))
def test_leaf_distribution_matches_counted_frequencies(seed):
    table, instance, fixed, distribution = make_single_tree_case(seed)
    _, toggles = make_random_families(np.random.default_rng(seed))
    (samples,) = distribution.iter_samples(fixed, toggles)
    for toggle, actual in zip(toggles, samples.weights, strict=True):
        outputs = select_box(table, instance, build_fixed_mask(fixed, toggle))
        expected = [np.mean(outputs == value) for value in samples.outputs.ravel()]
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(25))
def test_loss_bound_is_valid_and_exact_without_fixable_features(seed):
    table, instance, fixed, distribution = make_single_tree_case(seed)

    def compute_losses(outputs):
        return outputs != table[*instance]

    def compute_mean_loss(features):
        return compute_losses(select_box(table, instance, build_fixed_mask(features))).mean()

    family_indices, toggles = make_random_families(np.random.default_rng(seed))
    compute_bounds = distribution.build_loss_bound(compute_losses, family_indices)
    families = [from_indices(members) & ~fixed for members in toggles if seed % 6 not in members]
    min_loss = 1
    for size, bound in enumerate(compute_bounds(fixed, sum(families), 3)):
        for added in itertools.combinations(families, size):
            min_loss = min(min_loss, compute_mean_loss(fixed | sum(added)))
        assert bound <= min_loss + 1e-12
    compute_family_bounds = distribution.build_loss_bound(
        compute_losses, np.zeros(FEATURE_COUNT, int)
    )
    assert compute_family_bounds(0, 63, 1)[1] == 0  # one family of all the features costs 1
    assert compute_bounds(fixed, 0, 1)[1] == pytest.approx(compute_mean_loss(fixed))
