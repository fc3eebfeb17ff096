"""Random tree ensembles on a small finite space, and a naive evaluator of the whole space."""

import itertools

import numpy as np

from suffice.engines.registry import create_engine
from suffice.importers.load import load_model
from suffice.importers.options import ImportOptions
from suffice.models.base import InputEncoding
from suffice.models.outputs.heads import OutputHead
from suffice.models.trees import Tree, TreeEnsemble
from suffice.space.domains import Choices
from suffice.space.space import Space

FEATURE_COUNT, CATEGORICAL_FEATURES = 6, (4, 5)
NUMBERS, CODES = (0, 1, 2, 3, None), (0, 1, 2, None)
VALUES = [CODES if feature in CATEGORICAL_FEATURES else NUMBERS for feature in range(FEATURE_COUNT)]
DOMAINS = tuple(map(Choices, VALUES))
SHAPE = [len(values) for values in VALUES]
POINTS = np.array(list(itertools.product(*VALUES)), float)

LEAF_GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "votes": lambda rng, shape: rng.integers(0, 2, shape).astype(float),
    # Sums that are equal as decimals differ by about 1e-17.
    "tenths": lambda rng, shape: rng.integers(-3, 4, shape) / 10,
    # The differences are below the resolution of the integer gains.
    "near_equal": lambda rng, shape: 1 + 1e-13 * rng.normal(size=shape),
    "mixed_scale": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-12, 3),
}


def make_random_tree(rng, leaf_kind, leaf_width, first_output, is_float32):
    """Return a complete tree of random splits, which may contradict each other along a path."""
    split_count = 2 ** rng.integers(0, 5) - 1
    nodes = np.arange(2 * split_count + 1)
    features = np.where(nodes < split_count, rng.integers(FEATURE_COUNT, size=len(nodes)), -1)
    values = LEAF_GENERATORS[leaf_kind](rng, (len(nodes), leaf_width))
    return Tree(
        feature=features,
        threshold=rng.integers(-1, 4, len(nodes)) + 0.5,
        left=2 * nodes + 1,
        right=2 * nodes + 2,
        missing_left=rng.random(len(nodes)) < 0.5,
        value=values.astype(np.float32).astype(float) if is_float32 else values,
        first_output=first_output,
        marker_is_missing=rng.random(len(nodes)) < 0.1,
        left_codes={
            int(node): np.flatnonzero(rng.random(3) < 0.5).tolist()
            for node in nodes[np.isin(features, CATEGORICAL_FEATURES)]
        },
    )


def make_random_ensemble(rng, leaf_kind, output_count=1, leaf_width=1):
    """Return 30 random trees with leaves of `leaf_kind`. Some splits treat 1 as missing."""
    is_float32 = bool(rng.integers(2))
    first_outputs = [index % (output_count // leaf_width) for index in range(30)]
    return TreeEnsemble(
        trees=tuple(
            make_random_tree(rng, leaf_kind, leaf_width, first_output, is_float32)
            for first_output in first_outputs
        ),
        base_scores=tuple(rng.integers(0, 9, output_count).astype(float)),
        inputs=tuple(InputEncoding((0, 1, 2) if values is CODES else None) for values in VALUES),
        head=OutputHead(classes=tuple(range(output_count)) if output_count > 1 else None),
        is_float32=is_float32,
        missing_marker_range=(0.9, 1.1),
    )


def compute_naive_outputs(model):
    """Return the raw outputs at every point, of shape (outputs, *SHAPE)."""
    dtype = np.float32 if model.is_float32 else float
    outputs = np.tile(model.base_scores, (len(POINTS), 1)).astype(dtype)
    for tree in model.trees:
        current_nodes = np.zeros(len(POINTS), int)
        for node in np.flatnonzero(tree.feature >= 0):
            column = POINTS[:, tree.feature[node]]
            if node in tree.left_codes:
                is_left = np.isin(column, tree.left_codes[node])
            else:
                is_left = column <= tree.threshold[node]
            is_missing = np.isnan(column) | ((column == 1) & tree.marker_is_missing[node])
            is_left = np.where(is_missing, tree.missing_left[node], is_left)
            children = np.where(is_left, tree.left[node], tree.right[node])
            current_nodes = np.where(current_nodes == node, children, current_nodes)
        columns = slice(tree.first_output, tree.first_output + tree.value.shape[1])
        outputs[:, columns] += tree.value[current_nodes].astype(dtype)
    return outputs.astype(float).T.reshape(-1, *SHAPE)


def build_tree_engine(model):
    """Return the engine of `model` over `DOMAINS`."""
    loaded = load_model(model, ImportOptions(), {}, None)
    return create_engine(loaded.model, Space(loaded.space.names, DOMAINS), loaded.preprocessor)
