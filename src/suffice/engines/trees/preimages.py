"""Preimages of the splits' thresholds under a preprocessor: the raw numbers at which routes change.

Every code here comes from the real preprocessing steps, so it is exact to the last bit. A matrix of
`codes` has one row per raw value, and one column per used input of the feature.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.trees.splits import SplitIndex
from suffice.models.preprocessing.feature_mapping import FeatureMapping
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.preprocessing.tracing import TransformKind


def find_edges(preprocessor: Preprocessor, splits: SplitIndex) -> dict[int, FloatArray]:
    """Find the raw numbers after which a split can change its direction.

    Parameters
    ----------
    preprocessor, splits
        The map from features to inputs, and the splits on those inputs.

    Returns
    -------
    dict
        The sorted edges of each numeric feature that the model uses, by feature index.
    """
    mappings = {
        feature: mapping
        for feature, mapping in enumerate(preprocessor.mappings)
        if mapping.known_categories is None and mapping.used_inputs
    }
    zero_is_missing = splits.model.conventions.absent_is_missing
    zero_edges = [math.nextafter(0, -1), 0.0] if zero_is_missing else []
    queries = [
        np.broadcast_arrays(feature, index, np.union1d(splits.get_thresholds(index), zero_edges))
        for feature, mapping in mappings.items()
        for index, kind in zip(mapping.used_inputs, mapping.transform_kinds, strict=True)
        if kind < TransformKind.MISSING_INDICATOR
    ]
    edges = {}
    if queries:
        features, inputs, thresholds = map(np.concatenate, zip(*queries, strict=True))
        edges = preprocessor.find_crossings(features, inputs, thresholds)
    for feature, mapping in mappings.items():
        breakpoints = mapping.breakpoints
        if zero_is_missing and mapping.min_value < 0:
            # A sparse step omits a raw zero, but not a number that it rounds to zero.
            breakpoints = breakpoints + mapping.find_rounding_interval(0.0)
        edges[feature] = np.union1d(edges.get(feature, ()), breakpoints)
    noisy = {feature: edges[feature] for feature in edges if mappings[feature].has_rounding_noise}
    return edges | _add_rounding_edges(preprocessor, splits, noisy)


def _add_rounding_edges(
    preprocessor: Preprocessor, splits: SplitIndex, edges: dict[int, FloatArray]
) -> dict[int, FloatArray]:
    """Return `edges` with more wherever rounding noise can cross a second threshold as well."""
    neighbors = {}
    offsets = np.append(0, np.outer([-1, 1], 2 ** np.arange(0, 16, 0.25)))  # in units of epsilon
    for feature, codes in preprocessor.transform_values(edges).items():
        mapping, is_ambiguous = preprocessor.mappings[feature], np.isnan(codes).any(axis=1)
        for column, index in zip(codes.T, mapping.used_inputs, strict=True):
            thresholds = splits.get_thresholds(index)
            tolerance = mapping.epsilon * 2**12 * (1 + abs(column))
            low = thresholds.searchsorted(column - tolerance)
            is_ambiguous |= thresholds.searchsorted(column + tolerance) - low > 1
        centers = edges[feature][is_ambiguous, None]
        numbers = centers + offsets * mapping.epsilon * (1 + abs(centers))
        numbers = np.append(numbers, np.nextafter(centers, np.inf))
        neighbors[feature] = np.unique(numbers[numbers >= mapping.min_value])
    for feature, codes in preprocessor.transform_values(neighbors).items():
        signatures = compute_signatures(splits, preprocessor.mappings[feature], codes)
        is_edge = np.diff(signatures.clip(-1), axis=0).any(axis=1)
        edges[feature] = np.union1d(edges[feature], neighbors[feature][:-1][is_edge])
    return edges


def find_unordered_intervals(
    splits: SplitIndex, mapping: FeatureMapping, edges: FloatArray, codes: FloatArray
) -> list[int]:
    """Find the intervals in which an input is out of order, or counts as missing.

    Parameters
    ----------
    splits, mapping
        The model's splits, and the mapping of a numeric feature.
    edges, codes
        The feature's edges, and the codes of one number in each interval.

    Returns
    -------
    list of int
        The indices of those intervals. On the others, the route through each split is monotone.
    """
    is_unordered = np.isnan(codes).any(axis=1)
    is_unordered |= np.isin(np.append(edges, np.nan), mapping.marker_breakpoints)
    inputs = zip(codes.T, mapping.used_inputs, mapping.transform_kinds, strict=True)
    for column, index, kind in inputs:
        if missing_interval := splits.get_missing_interval(index):
            low, high = missing_interval
            is_unordered |= (low < column) & (column <= high)
        is_unordered |= kind > TransformKind.MISSING_INDICATOR or splits.has_categorical_split(
            index
        )
    # Rounding noise can reverse a monotone step in its last bits.
    remaining = np.flatnonzero(~is_unordered)
    for ranks in compute_signatures(splits, mapping, codes)[remaining].T:
        ascending = -ranks if len(ranks) and ranks[0] > ranks[-1] else ranks
        is_unordered[remaining[ascending < np.maximum.accumulate(ascending)]] = True
    return list(np.flatnonzero(is_unordered).tolist())


def compute_signatures(
    splits: SplitIndex, mapping: FeatureMapping, codes: FloatArray
) -> NDArray[Any]:
    """Summarize rows of codes, so that equal signatures take the same direction at every split.

    Parameters
    ----------
    splits, mapping
        The model's splits, and the mapping of a feature.
    codes
        The codes of some values of that feature.

    Returns
    -------
    ndarray
        For each value and input, its category code or its rank among the thresholds; -inf if it is
        missing. A last column of zeros keeps the rows from being empty.
    """
    signatures = np.zeros((len(codes), len(mapping.used_inputs) + 1), np.float32)
    for position, (column, index) in enumerate(zip(codes.T, mapping.used_inputs, strict=True)):
        if splits.has_categorical_split(index):
            signatures[:, position] = column
        else:
            signatures[:, position] = splits.get_thresholds(index).searchsorted(column)
        signatures[np.isnan(column), position] = -np.inf
    return signatures


def resolve_near_edges(
    preprocessor: Preprocessor,
    splits: SplitIndex,
    feature: int,
    representatives: FloatArray,
    codes: FloatArray,
    numbers: FloatArray,
) -> FloatArray:
    """Replace each number that rounding noise routes differently from the rest of its interval.

    Parameters
    ----------
    preprocessor, splits, feature
        The map from features to inputs, the model's splits, and the index of a numeric feature.
    representatives, codes
        Its edges and then one number above them, and the codes of those numbers.
    numbers
        Raw numbers that are close to an edge.

    Returns
    -------
    ndarray
        Each number, or the nearest representative that takes the same route as it does.
    """
    mapping, intervals = preprocessor.mappings[feature], representatives[:-1].searchsorted(numbers)
    actual_codes = preprocessor.transform_cached({feature: numbers})[feature]
    actual = compute_signatures(splits, mapping, actual_codes)
    expected = compute_signatures(splits, mapping, codes[intervals])
    resolved = numbers.copy()
    for index in np.flatnonzero((actual != expected).any(axis=1)):
        is_match = (compute_signatures(splits, mapping, codes) == actual[index]).all(axis=1)
        matches = np.flatnonzero(is_match)
        if len(matches):
            resolved[index] = representatives[matches[np.abs(matches - intervals[index]).argmin()]]
    return resolved
