"""`Ordered` constraints as extra units of a network.

Boxes cannot follow the boundary of `x <= y`, so splitting them might never end. The objective minus
`weight * relu(x - y)` has the constrained maximum if `weight` exceeds its Lipschitz constant, and
the solver's linear programs represent that term exactly. With any weight, it is unchanged at the
allowed rows, so its upper bounds hold for them.

References
----------
Zangwill, "Non-Linear Programming via Penalty Functions", 1967.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray, IntArray
from suffice.engines.networks.encoding import PiecewiseEncoder
from suffice.engines.networks.kernels.layout import ENTRY, LAYER, UNIT, FlatNetwork, Records
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.relations import OrderedRelation
from suffice.space.domains import Range
from suffice.space.space import Box


class OrderedPair(NamedTuple):
    """Two features, of which the `first` must not exceed the `second`."""

    first: int
    second: int
    magnitude: float  # at least that of either's numbers
    connected: list[int]  # the features that a repair of the pair may move


def iterate_ordered_pairs(
    constraints: ConstraintSet, encoder: PiecewiseEncoder, box: Box
) -> Iterator[OrderedPair]:
    """Yield pairs that imply the order of the free ranges whose coordinates are their numbers."""
    mappings = encoder.preprocessor.mappings
    for component in constraints.components:
        ranges = {
            feature: domain
            for feature in component.feature_indices
            if isinstance(domain := box.domains[feature], Range)
            and not box.fixed >> feature & 1
            and mappings[feature].used_inputs
            and mappings[feature].known_categories is None
            and not mappings[feature].is_nonlinear
        }
        chains = (item.features for item in component.relations if type(item) is OrderedRelation)
        for chain in chains:
            predecessors: list[int] = []  # back to the last that cannot be missing
            for second in filter(ranges.__contains__, chain):
                for first in predecessors:
                    ends = [end for f in (first, second) for end in (ranges[f].low, ranges[f].high)]
                    if ranges[first].high > ranges[second].low:
                        yield OrderedPair(first, second, max(map(abs, ends)), [*ranges])
                predecessors = [*predecessors, second] if ranges[second].missing else [second]


def add_penalties(
    network: FlatNetwork, encoder: PiecewiseEncoder, pairs: list[OrderedPair]
) -> FlatNetwork:
    """Subtract a penalty for each of `pairs` from the objective of `network`.

    Each pair gets an input, which is its difference, and a ReLU in the first layer. One linear unit
    in each later layer carries their weighted sum. The result gives no rounding error bound.
    """
    matrices, unit_blocks, row_count = [], [], len(network.baseline)
    for start, stop, weight_start in network.layers.tolist():
        weights = network.weights[weight_start : weight_start + row_count * (stop - start)]
        matrices.append(weights.reshape(row_count, -1))
        unit_blocks.append(network.units[start:stop])
        row_count = stop - start
    slopes = _bound_input_slopes(network, matrices, unit_blocks)
    mappings = encoder.preprocessor.mappings
    penalty_weights = [
        [2 * sum(slopes[mappings[feature].used_inputs].sum() for feature in pair.connected)]
        for pair in pairs
    ]

    penalty_units, linear_unit = np.zeros(len(pairs), UNIT), np.zeros(1, UNIT)
    penalty_units["is_penalty"] = linear_unit["slope"] = 1
    corners = [np.eye(len(pairs)), np.array(penalty_weights), *[np.eye(1)] * (len(matrices) - 2)]
    matrices = [*map(_stack_diagonally, matrices, corners, strict=True), np.array([[1.0], [-1.0]])]
    units = [unit_blocks[0], penalty_units]
    for block in unit_blocks[1:]:
        units += [block, linear_unit]
    widths = [matrix.shape[1] for matrix in matrices]
    stops = np.cumsum(widths)
    weight_starts = np.cumsum([0, *(matrix.size for matrix in matrices[:-1])])
    entries, piece_starts = _insert_entries(network, encoder, pairs)
    return network._replace(
        layers=np.array([*zip(stops - widths, stops, weight_starts, strict=True)], LAYER),
        model_layer_count=0,
        units=np.concatenate([*units, linear_unit]),
        weights=np.concatenate([matrix.ravel() for matrix in matrices]),
        entries=entries,
        piece_starts=piece_starts,
        baseline=np.append(network.baseline, np.zeros(len(pairs))),
    )


def _bound_input_slopes(
    network: FlatNetwork, matrices: list[FloatArray], unit_blocks: list[Records]
) -> FloatArray:
    """Bound the objective's derivative through each input, per unit of its feature."""
    slopes, factors = np.ones(1), np.zeros(len(network.baseline))
    for matrix, units in zip(reversed(matrices), reversed(unit_blocks), strict=True):
        slopes = abs(matrix) @ (slopes * np.maximum(1, abs(units["slope"])))
    np.maximum.at(factors, network.entries["input"], abs(network.entries["factor"]))
    return slopes * factors


def _stack_diagonally(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the block diagonal matrix of `first` and `second`."""
    matrix = np.zeros(np.add(first.shape, second.shape))
    matrix[: len(first), : first.shape[1]] = first
    matrix[len(first) :, first.shape[1] :] = second
    return matrix


def _insert_entries(
    network: FlatNetwork, encoder: PiecewiseEncoder, pairs: list[OrderedPair]
) -> tuple[Records, IntArray]:
    """Return the `entries` and `piece_starts` that also give each pair's input."""
    additions = []  # of a piece and the fields of `ENTRY`
    for index, pair in enumerate(pairs, len(network.baseline)):
        for feature, sign in ((pair.first, 1.0), (pair.second, -1.0)):
            mapping = encoder.preprocessor.mappings[feature]
            for offset in range(-len(mapping.codes), len(mapping.monotone_intervals)):
                # A missing value, whose piece is first, makes the difference negative.
                terms = (0.0, sign) if offset >= 0 else (-2 * pair.magnitude, 0.0)
                piece = encoder.first_interval_pieces[feature] + offset
                additions.append((piece, (*terms, 0.0, index)))
    pieces, entries = zip(*sorted(additions), strict=True)
    starts = network.piece_starts
    return (
        np.insert(network.entries, starts[[*pieces]], np.array([*entries], ENTRY)),
        starts + np.searchsorted(pieces, np.arange(len(starts))),
    )
