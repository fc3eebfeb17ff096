"""The segments that domains give to each feature, and the way back from coordinates to values.

The kernels treat a nonlinear piece as every coordinate between its extremes, although its image may
have gaps. Such a coordinate has `UNRESOLVED_CODE` until a feature value is found for it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray, IntArray
from suffice.engines.grid import GridEncoder
from suffice.engines.networks.encoding import PiecewiseEncoder
from suffice.engines.networks.kernels.layout import (
    CODE,
    COORDINATE,
    PIECE,
    SEGMENT,
    Records,
    SegmentBox,
)
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.tabular.columns import build_column

LOOKUP_TABLE_SIZE = 1024
MAX_ENUMERATED_INTEGERS = 32  # a nonlinear piece with no more gets a segment for each
UNRESOLVED_CODE = math.inf


class InverseLookupTable(NamedTuple):
    """A sample of the feature values in a nonlinear piece, with their coordinates."""

    numbers: FloatArray
    coordinates: FloatArray
    is_integer: bool


class FeatureRegion(NamedTuple):
    """The segments of one feature, and a lookup table for each of its nonlinear pieces."""

    segments: Records
    inverse_tables: dict[int, InverseLookupTable]  # by piece


@dataclass(frozen=True)
class InputRegion:
    """The segments of every feature."""

    encoder: PiecewiseEncoder
    feature_regions: tuple[FeatureRegion, ...]

    @cached_property
    def segments(self) -> Records:
        """All the segments, grouped by feature."""
        return np.concatenate([region.segments for region in self.feature_regions])

    @cached_property
    def segment_starts(self) -> IntArray:
        """The offset of each feature in `segments`, and then the total."""
        return np.cumsum([0, *(len(region.segments) for region in self.feature_regions)])

    def create_box(self, instance: FloatArray, fixed: NDArray[np.bool]) -> SegmentBox:
        """Return the box in which the `fixed` features keep the values of `instance`."""
        return SegmentBox(self.segments, self.segment_starts, instance, fixed)

    def resolve_codes(self, point: FloatArray) -> None:
        """Move each unresolved coordinate of the encoded `point` to the nearest known value."""
        for feature in np.flatnonzero(point[CODE] == UNRESOLVED_CODE):
            table = self.feature_regions[feature].inverse_tables[int(point[PIECE, feature])]
            index = np.abs(table.coordinates - point[COORDINATE, feature]).argmin()
            point[CODE, feature] = table.numbers[index]
            point[COORDINATE, feature] = table.coordinates[index]

    def refine_around(self, point: FloatArray) -> InputRegion:
        """Find the adjacent feature values on both sides of each unresolved coordinate.

        Parameters
        ----------
        point
            An encoded point.

        Returns
        -------
        InputRegion
            A copy with those values in its lookup tables, and without the gaps between them.
        """
        encoder, mappings = self.encoder, self.encoder.preprocessor.mappings
        features = np.flatnonzero(point[CODE] == UNRESOLVED_CODE)
        inputs = [mappings[i].used_inputs[encoder.nonlinear_inputs[i]] for i in features.tolist()]
        levels = point[COORDINATE, features]
        crossings = encoder.preprocessor.find_crossings(features, np.array(inputs), levels)
        regions = list(self.feature_regions)
        for feature, candidates in crossings.items():
            piece, region = int(point[PIECE, feature]), regions[feature]
            table = region.inverse_tables[piece]
            is_inside = (table.numbers.min() <= candidates) & (candidates < table.numbers.max())
            for crossing in candidates[is_inside]:
                if table.is_integer:
                    numbers = np.array([math.floor(crossing), math.floor(crossing) + 1])
                else:
                    numbers = np.array([crossing, math.nextafter(crossing, math.inf)])
                coordinates = encoder.compute_coordinates({feature: numbers})[feature]
                refined_table = table._replace(
                    numbers=np.append(table.numbers, numbers),
                    coordinates=np.append(table.coordinates, coordinates),
                )
                segments = _exclude_interval(region.segments, piece, *sorted(coordinates))
                tables = region.inverse_tables | {piece: refined_table}
                regions[feature] = FeatureRegion(segments, tables)
        return replace(self, feature_regions=tuple(regions))


def build_feature_region(
    encoder: PiecewiseEncoder, grid: GridEncoder, feature: int, domain: Domain
) -> FeatureRegion:
    """Convert one feature's domain to segments.

    Parameters
    ----------
    encoder, grid
        The pieces and the codes of the features' values.
    feature, domain
        The feature's index, and its values.

    Returns
    -------
    FeatureRegion
        A segment for each piece that a range reaches, and one of zero length for each distinct
        discrete value. A feature that the network does not use has none.

    Raises
    ------
    SufficeError
        If the model does not accept a discrete value of `domain`.
    """
    values = list_discrete_values(domain)
    is_integer = isinstance(domain, Range) and domain.integer
    segments, tables = [], {}  # each segment has the fields of `SEGMENT`, in order
    for piece, low, high in iterate_piece_intervals(encoder, feature, domain):
        if feature not in encoder.nonlinear_inputs:
            segments.append((low, high, 0.0, piece, is_integer, False))
        elif is_integer and high - low < MAX_ENUMERATED_INTEGERS:
            values += range(int(low), int(high) + 1)
        elif math.isfinite(high - low):
            numbers = np.linspace(low, high, LOOKUP_TABLE_SIZE)
            numbers = np.unique(numbers.round() if is_integer else numbers)
            image = encoder.compute_coordinates({feature: numbers})[feature]
            tables[piece] = InverseLookupTable(numbers, image, is_integer)
            segments.append((image.min(), image.max(), UNRESOLVED_CODE, piece, False, True))
    if values:
        encoded = encoder.encode_valid_values(feature, values)
        codes = grid.encode_column(feature, build_column(values))
        if encoder.preprocessor.mappings[feature].used_inputs:
            pieces, coordinates = encoded
            distinct = np.sort(np.unique(encoded, axis=1, return_index=True)[1])
            segments += [
                (coordinates[i], coordinates[i], codes[i], pieces[i], False, True) for i in distinct
            ]
    return FeatureRegion(np.array(segments, SEGMENT), tables)


def list_discrete_values(domain: Domain) -> list[FeatureValue]:
    """Return the values of `domain` that lie in no interval: its choices, or a missing value."""
    if isinstance(domain, Choices):
        return list(domain.values)
    return [None] if domain.missing else []


def iterate_piece_intervals(
    encoder: PiecewiseEncoder, feature: int, domain: Domain
) -> Iterator[tuple[int, float, float]]:
    """Yield each piece of `feature` that a range reaches, with its least and greatest number."""
    mapping = encoder.preprocessor.mappings[feature]
    if not (mapping.used_inputs and isinstance(domain, Range)):
        return
    for index, (low, high) in enumerate(mapping.monotone_intervals):
        low, high = max(low, domain.low), min(high, domain.high)
        if domain.integer:
            low, high = math.ceil(low), math.floor(high)
        if low <= high:
            yield encoder.first_interval_pieces[feature] + index, float(low), float(high)


def _exclude_interval(segments: Records, piece: int, low: float, high: float) -> Records:
    """Return `segments` without the coordinates of `piece` strictly between `low` and `high`."""
    is_cut = (segments["piece"] == piece) & (segments["low"] <= low) & (high <= segments["high"])
    is_cut &= high - low > 2.0**-40 * (1 + abs(high))
    below, above = segments[is_cut], segments[is_cut]
    below["high"], above["low"] = low, high
    return np.concatenate([segments[~is_cut], below, above])
