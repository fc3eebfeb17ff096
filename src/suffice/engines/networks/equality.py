"""The points of a box that give a network exactly the inputs of a reference row, and the others.

Equal inputs tie exactly, so this decides rankings that the rounding error bound would leave open.
"""

import math
from collections.abc import Iterator
from itertools import groupby, starmap

import numpy as np

from suffice.engines.networks.encoding import PiecewiseEncoder
from suffice.engines.networks.evaluator import NetworkEvaluator
from suffice.engines.networks.kernels.layout import PIECE
from suffice.engines.networks.regions import iterate_piece_intervals, list_discrete_values
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.space.space import Box, Row


def find_equal_row(evaluator: NetworkEvaluator, box: Box, row: Row) -> Row | None:
    """Return a point of `box` with the inputs of `row`, or None if none is found."""
    instance = evaluator.get_encoded_row(box.row)[PIECE:]
    reference = evaluator.get_encoded_row(row)[PIECE:]
    get_input_key, values = evaluator.encoder.get_input_key, list(box.row)
    for feature in np.flatnonzero((instance != reference).any(axis=0)).tolist():
        if get_input_key(*instance[:, feature]) == get_input_key(*reference[:, feature]):
            continue
        if box.fixed >> feature & 1 or row[feature] not in box.domains[feature]:
            return None
        values[feature] = row[feature]
    return tuple(values)


def exclude_inputs(encoder: PiecewiseEncoder, box: Box, row: Row) -> Iterator[Box]:
    """Yield sub-boxes that cover every point of `box` whose inputs differ from those of `row`."""
    for feature in box.free_features:
        for domain in _exclude_value(encoder, feature, box.domains[feature], row[feature]):
            value = domain.values[0] if isinstance(domain, Choices) else domain.low
            instance = (*box.row[:feature], value, *box.row[feature + 1 :])
            yield box.with_free_feature(feature, domain)._replace(row=instance)


def _exclude_value(
    encoder: PiecewiseEncoder, feature: int, domain: Domain, value: FeatureValue
) -> Iterator[Domain]:
    """Yield domains with every value of `domain` whose inputs differ from those of `value`."""
    if not encoder.preprocessor.mappings[feature].used_inputs:
        return
    values = list_discrete_values(domain)
    number = encoder.fill_values.item(feature) if value is None else value
    encoded = encoder.encode_values(feature, [value, *values]).T
    excluded_key, *keys = starmap(encoder.get_input_key, encoded)

    def classify_piece(interval: tuple[int, float, float]) -> tuple[bool, bool]:
        """Return whether the inputs are constant in a piece, and always those of `value`."""
        piece, _, _ = interval
        return encoder.is_constant(piece), encoder.get_input_key(piece, math.nan) == excluded_key

    intervals = iterate_piece_intervals(encoder, feature, domain)
    for (is_constant, is_excluded), group in groupby(intervals, classify_piece):
        assert isinstance(domain, Range)
        _, lows, highs = zip(*group, strict=True)
        numbers = Range(lows[0], highs[-1], domain.integer)
        if not is_constant:
            yield from _cut_range(numbers, number)
        elif not is_excluded:
            yield numbers
    if others := [other for other, key in zip(values, keys, strict=True) if key != excluded_key]:
        yield Choices(tuple(others))


def _cut_range(domain: Range, number: float) -> Iterator[Range]:
    """Yield the non-empty parts of `domain` without `number`."""
    if number not in domain:
        yield domain
        return
    # An integer `Range` rounds its ends inwards.
    if domain.low < number:
        yield Range(domain.low, math.nextafter(number, -math.inf), domain.integer)
    if number < domain.high:
        yield Range(math.nextafter(number, math.inf), domain.high, domain.integer)
