"""The partition of each feature into cells, with the codes that each cell gives to the model.

This is the only part of the tree engine that depends on the preprocessor: kernels see only cells.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.trees.cells import FeatureCells
from suffice.engines.trees.preimages import (
    compute_signatures,
    find_edges,
    find_unordered_intervals,
    resolve_near_edges,
)
from suffice.engines.trees.splits import OTHER_CODE, SplitIndex
from suffice.exceptions import SufficeError, format_feature_name
from suffice.models.base import InputEncoding
from suffice.models.preprocessing.feature_mapping import UNSEEN, FeatureMapping
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.trees import TreeEnsemble
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName
from suffice.tabular.columns import Column, DictionaryColumn


class FeaturePartition(NamedTuple):
    """A feature's cells, and the codes that they give to the model.

    Attributes
    ----------
    cells
        The cells.
    inputs
        The model inputs that depend on the feature and that a split tests.
    ordered_codes, unordered_codes
        The codes of one value in each such cell, of shape (cells, inputs).
    """

    cells: FeatureCells
    inputs: list[int]
    ordered_codes: FloatArray
    unordered_codes: FloatArray


def partition_features(preprocessor: Preprocessor, splits: SplitIndex) -> list[FeaturePartition]:
    """Divide each feature at the preimages of the splits that test its inputs.

    Parameters
    ----------
    preprocessor
        The map from features to the model's inputs.
    splits
        The model's splits.

    Returns
    -------
    list of FeaturePartition
        One for each feature, with cells numbered consecutively from 0.

    Raises
    ------
    SufficeError
        If the model tests an input both as a number and as a category.
    """
    if preprocessor.is_identity:
        # The preimage of a threshold is the threshold. Searching for it takes ten times as long.
        partition_feature = partial(_partition_input, preprocessor, splits)
    else:
        edges = find_edges(preprocessor, splits)
        representatives = {feature: _list_representatives(edges[feature]) for feature in edges}
        codes = preprocessor.transform_values(representatives)
        partition_feature = partial(_partition_mapped, preprocessor, splits, representatives, codes)
    partitions, start = [], 0
    for feature in range(len(preprocessor.mappings)):
        partitions.append(partition_feature(feature, start))
        start = partitions[-1].cells.stop
    return partitions


def _partition_input(
    preprocessor: Preprocessor, splits: SplitIndex, feature: int, start: int
) -> FeaturePartition:
    """Partition a feature that is itself the model input of the same index."""
    node_indices, encoding = splits.nodes_by_input[feature], splits.model.inputs[feature]
    name = preprocessor.mappings[feature].name
    create_cells = partial(_InputCells, splits.model, encoding, name, start)
    if not len(node_indices):
        return FeaturePartition(create_cells(), [], np.empty((0, 0)), np.empty((1, 0)))
    is_categorical = splits.is_categorical[node_indices]
    low, high = splits.get_missing_interval(feature) or (0, 0)
    if not is_categorical.any():
        edges = splits.get_thresholds(feature).tolist()
        intervals = range(bisect_left(edges, low) + 1, bisect_left(edges, high) + 1)
        cells = create_cells(edges=edges, unordered_intervals=intervals)
        ordered, unordered = [*edges, math.inf], [edges[interval] for interval in intervals]
    elif is_categorical.all() and encoding.categories is not None:
        code_lists = (splits.nodes.left_codes[index] for index in node_indices.tolist())
        distinct_lists = {id(code_list): code_list for code_list in code_lists}.values()
        missing_markers = [math.floor(high)] if low < math.floor(high) else []
        codes = sorted(set().union(*distinct_lists, missing_markers))
        cells = create_cells(codes=codes)
        ordered, unordered = [], [*codes, OTHER_CODE]
    else:
        raise SufficeError(f"The model tests {name!r} both as a number and as a category.")
    ordered_codes = np.array(ordered, float)[:, None]
    unordered_codes = np.array([*unordered, math.nan], float)[:, None]
    return FeaturePartition(cells, [feature], ordered_codes, unordered_codes)


def _partition_mapped(
    preprocessor: Preprocessor,
    splits: SplitIndex,
    representatives: dict[int, FloatArray],
    representative_codes: dict[int, FloatArray],
    feature: int,
    start: int,
) -> FeaturePartition:
    """Partition a feature that the preprocessor maps to any number of inputs."""
    mapping = preprocessor.mappings[feature]
    if mapping.known_categories is not None:
        return _partition_categories(splits, mapping, start)
    numbers = representatives.get(feature, np.ones(1))
    codes = representative_codes.get(feature, np.empty((1, 0)))
    edges = numbers[:-1]
    intervals = find_unordered_intervals(splits, mapping, edges, codes)
    resolve = partial(resolve_near_edges, preprocessor, splits, feature, numbers, codes)
    cells = _NumericCells(
        mapping, resolve, start, edges=edges.tolist(), unordered_intervals=intervals
    )
    # If the feature accepts no missing value, that cell is empty and any codes will do.
    missing_codes = mapping.codes.take_rows([0]) if len(mapping.codes) else codes[:1]
    unordered_codes = np.concatenate([codes[intervals], missing_codes])
    return FeaturePartition(cells, mapping.used_inputs, codes, unordered_codes)


def _partition_categories(
    splits: SplitIndex, mapping: FeatureMapping, start: int
) -> FeaturePartition:
    """Partition a mapped categorical feature into groups of categories with equal signatures."""
    codes, code_indices = mapping.codes.take_distinct()
    signatures = compute_signatures(splits, mapping, codes)
    _, first_indices, groups = np.unique(signatures, axis=0, return_index=True, return_inverse=True)
    cells = _CategoryCells(mapping, groups.ravel()[code_indices].tolist(), start)
    # The cells for other codes and for missing are empty, since every value belongs to a group.
    unordered_codes = codes[[*first_indices, 0, 0]]
    return FeaturePartition(cells, mapping.used_inputs, codes[:0], unordered_codes)


def _list_representatives(edges: FloatArray) -> FloatArray:
    """Return one number in each interval: its upper edge, and for the last a number above all."""
    return np.append(edges, math.nextafter(edges[-1], math.inf) if len(edges) else 1.0)


class _InputCells(FeatureCells):
    """The cells of a feature that is a model input, whose values the model itself validates."""

    def __init__(
        self,
        model: TreeEnsemble,
        encoding: InputEncoding,
        name: FeatureName,
        start: int,
        **layout: Any,
    ) -> None:
        super().__init__(start, **layout)
        self._encoding, self._name = encoding, name
        self._accepts_missing = model.accepts_missing and encoding.accepts_missing
        self._missing_value_hint = model.missing_value_hint
        self._is_categorical = encoding.categories is not None
        self._max_magnitude = model.max_input_magnitude
        self._fast_path_limit = 0 if self._is_categorical else model.max_input_magnitude

    def encode_value(self, value: FeatureValue) -> float:
        if type(value) is float and -self._fast_path_limit < value < self._fast_path_limit:
            return value
        code = self._encoding.encode_value(value, self._name)
        # An integer whose float64 is halfway between two float32s has no definite leaf: rounding
        # it through float64 can differ from rounding it directly.
        is_ambiguous = (
            type(value) is int
            and abs(code) > 2**53
            and math.frexp(code)[0] * 2**25 % 2 == 1
            and code != value
            and self._max_magnitude < math.inf
        )
        is_rejected_missing = code != code and not self._accepts_missing
        if abs(code) > self._max_magnitude or is_rejected_missing or is_ambiguous:
            description, advice = str(value), "Correct the rows, `data` or `domains` that have it."
            if value is None:
                description, advice = "a missing value", self._missing_value_hint or advice
            name = format_feature_name(self._name)
            raise SufficeError(f"The model cannot take {description} for {name}. {advice}")
        return code

    def sample_probe_values(self, rng: np.random.Generator) -> list[FeatureValue]:
        if not (self._is_categorical or self.edges):
            return [0.0]
        categories = self._encoding.categories
        values = self._sample_edge_values(rng) if categories is None else [*categories]
        return [*values, None] if self._accepts_missing or not values else values


class _CategoryCells(FeatureCells):
    """The cells of a mapped categorical feature. `groups` has the code of each category's cell."""

    _is_categorical, _max_magnitude = True, math.inf

    def __init__(self, mapping: FeatureMapping, groups: list[int], start: int) -> None:
        super().__init__(start, codes=range(max(groups, default=0) + 1))
        self._mapping, self._name, self._groups = mapping, mapping.name, groups

    def encode_value(self, value: FeatureValue) -> float:
        return self._groups[self._mapping.get_code_row(value)]

    def sample_probe_values(self, rng: np.random.Generator) -> list[FeatureValue]:
        return [value for value in self._mapping.code_rows if value is not UNSEEN] or [None]


class _NumericCells(FeatureCells):
    """The cells of a mapped numeric feature. `resolve` corrects for rounding noise near an edge."""

    _is_categorical, _max_magnitude = False, sys.float_info.max

    def __init__(
        self,
        mapping: FeatureMapping,
        resolve: Callable[[FloatArray], FloatArray],
        start: int,
        **layout: Any,
    ) -> None:
        super().__init__(start, **layout)
        self._mapping, self._name, self._resolve_near_edges = mapping, mapping.name, resolve
        self._relative_tolerance = 0.0
        if mapping.has_rounding_noise:
            self.has_exact_edges = False
            self._relative_tolerance = mapping.epsilon * (2**7 if mapping.is_float32 else 2**16)

    def encode_value(self, value: FeatureValue) -> float:
        number = self._mapping.convert_to_float(value)
        if self._relative_tolerance:
            tolerance = self._relative_tolerance * (abs(number) + 1)
            interval = bisect_left(self.edges, number)
            adjacent_edges = self.edges[max(interval - 1, 0) : interval + 1]
            if any(abs(edge - number) < tolerance for edge in adjacent_edges):
                return self._resolve_near_edges(np.array([number])).item()
        return number

    def encode_column(self, column: Column) -> NDArray[np.int32]:
        if self._relative_tolerance and not isinstance(column, DictionaryColumn):
            tolerance, edges = self._relative_tolerance * (abs(column) + 1), np.array(self.edges)
            is_near = edges.searchsorted(column - tolerance) < edges.searchsorted(
                column + tolerance
            )
            is_near &= column >= self._mapping.min_value
            if is_near.any():
                numbers, inverse = np.unique(column[is_near], return_inverse=True)
                column = column.copy()
                column[is_near] = self._resolve_near_edges(numbers)[inverse]
        return super().encode_column(column)

    def sample_probe_values(self, rng: np.random.Generator) -> list[FeatureValue]:
        min_value = self._mapping.min_value
        values = [value for value in self._sample_edge_values(rng) if value >= min_value] or [1.0]
        return [*values, None] if None in self._mapping.code_rows else values
