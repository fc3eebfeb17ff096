"""The conversion of a `MoveSpace` to the kernels' segments, and of positions back to a row."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.costs.candidates import UNBOUNDED_RADIUS
from suffice.engines.networks.costs.kernels.layout import FEATURE, SEGMENT
from suffice.engines.networks.evaluator import NetworkEvaluator
from suffice.engines.networks.kernels import entry, layout
from suffice.engines.networks.regions import iterate_piece_intervals, list_discrete_values
from suffice.space.domains import FeatureValue, Range, is_finite_number
from suffice.space.moves import FeatureMoves, MoveSpace
from suffice.space.space import Row

KNOT_COUNT = 2048  # that are added to a nonlinear segment at a time
MAX_MAGNITUDE = 1e30  # a range that reaches further counts as unbounded


class _Record(NamedTuple):
    """The leading fields of a `SEGMENT`."""

    cost: float
    cost_rate: float
    origin: float
    step: float
    length: float
    is_integer: bool
    feature: int
    piece: int


class MoveSegments:
    """The moves of every feature as segments. The first of each feature is its cheapest value.

    Parameters
    ----------
    evaluator, moves
        The network, and the moves.
    slack
        Moves may be omitted if they cost this much more than their feature's cheapest.

    Attributes
    ----------
    segments, features, knots
        As in `Problem`.
    omitted_cost
        A lower bound on the cost of the far moves that were cut from unbounded ranges.
    """

    def __init__(self, evaluator: NetworkEvaluator, moves: MoveSpace, slack: float) -> None:
        self._evaluator, self._encoder, self._moves = evaluator, evaluator.encoder, moves
        self._instance = evaluator.get_encoded_row(moves.cheapest_row)
        self._records: list[_Record] = []
        self._values: dict[int, FeatureValue] = {}  # of the segments that are one value
        self._intervals: dict[int, tuple[float, float]] = {}  # of the others
        self.omitted_cost = math.inf
        _, pieces, coordinates = self._instance.tolist()
        for feature, feature_moves in enumerate(moves):
            self._add_value(
                feature, moves.cheapest_row[feature], pieces[feature], coordinates[feature]
            )
            if feature_moves.domain and self._encoder.preprocessor.mappings[feature].used_inputs:
                self._add_moves(feature, feature_moves, slack)

        self.segments = np.zeros(len(self._records), SEGMENT)
        for name, column in zip(SEGMENT.names or (), np.array(self._records).T, strict=False):
            self.segments[name] = column
        self._starts = np.searchsorted(self.segments["feature"], np.arange(len(moves) + 1))
        self.features = np.zeros(len(moves), FEATURE)
        self.features["segment_start"] = self._starts[:-1]
        self.features["segment_stop"] = self._starts[1:]
        self.segments["part_count"] = 1
        self.knots = np.zeros((2, 0))
        self._knots = {
            index: self.knots
            for index in self._intervals
            if self._records[index].feature in self._encoder.nonlinear_inputs
        }
        if self._knots:
            self.segments["part_count"][[*self._knots]] = 8 if evaluator.is_linear else 2
            self.add_knots({index: (0.0, self._records[index].length) for index in self._knots})

    @property
    def has_sampled_knots(self) -> bool:
        """Whether a nonlinear step has too many values to start with a knot at each."""
        records = (self._records[index] for index in self._knots)
        return any(record.length >= KNOT_COUNT or not record.is_integer for record in records)

    def add_knots(self, intervals: dict[int, tuple[float, float]]) -> None:
        """Evaluate the nonlinear steps across an interval of positions of each given segment."""
        positions = {i: _space_knots(self._records[i], *ends) for i, ends in intervals.items()}
        numbers: dict[int, FloatArray] = {}
        for index, new_positions in positions.items():
            feature = self._records[index].feature
            new_numbers = self._compute_numbers(index, new_positions)
            numbers[feature] = np.append(numbers.get(feature, ()), new_numbers)
        coordinates = self._encoder.compute_coordinates(numbers)  # in one call of the steps
        for index, new_positions in positions.items():
            feature = self._records[index].feature
            image, coordinates[feature] = np.split(coordinates[feature], [len(new_positions)])
            knots = np.hstack([self._knots[index], np.array([new_positions, image])])
            self._knots[index] = knots[:, np.unique(knots[0], return_index=True)[1]]
        self.knots = np.ascontiguousarray(np.hstack([*self._knots.values()]))
        offsets = np.cumsum([0, *(knots.shape[1] for knots in self._knots.values())])
        self.segments["knot_start"][[*self._knots]] = offsets[:-1]
        self.segments["knot_stop"][[*self._knots]] = offsets[1:]

    def decode_incumbent(self) -> Row:
        """Return the row that the features' `best_segment` and `best_position` give."""
        row = []
        for moves, (index, position) in zip(
            self._moves, self.features[["best_segment", "best_position"]].tolist(), strict=True
        ):
            if index in self._values:
                row.append(self._values[index])
            else:
                row.append(
                    moves.convert_number(self._compute_numbers(index, np.array(position)).item())
                )
        return tuple(row)

    def bound_output_error(self) -> float:
        """Return a bound on the rounding error of the model's raw outputs on all the segments."""
        segments = self.segments
        ends = np.array(
            [segments["origin"], segments["origin"] + segments["step"] * segments["length"]]
        )
        for index, knots in self._knots.items():
            ends[:, index] = knots[1].min(), knots[1].max()
        hulls = np.zeros(len(segments), layout.SEGMENT)
        hulls["low"], hulls["high"], hulls["piece"] = ends.min(0), ends.max(0), segments["piece"]
        box = layout.SegmentBox(hulls, self._starts, self._instance, np.diff(self._starts) == 1)
        bounds = np.empty((2, 1))
        entry.compute_root_bounds(self._evaluator.base_network, box, self._instance[None], bounds)
        return bounds.item(1)

    def _add_value(
        self, feature: int, value: FeatureValue, piece: float, coordinate: float
    ) -> None:
        """Add a segment of one value."""
        self._values[len(self._records)] = value
        cost = self._moves[feature].compute_cost(value)
        self._records.append(_Record(cost, 0.0, coordinate, 0.0, 0.0, True, feature, int(piece)))

    def _add_moves(self, feature: int, moves: FeatureMoves, slack: float) -> None:
        """Add a segment for each discrete value, and for each side of each piece of a range."""
        assert moves.domain is not None
        if values := [
            value for value in list_discrete_values(moves.domain) if value != moves.original
        ]:
            encoded = self._encoder.encode_valid_values(feature, values).T.tolist()
            for value, (piece, coordinate) in zip(values, encoded, strict=True):
                self._add_value(feature, value, piece, coordinate)
        spacing = moves.grid.step / moves.grid.scale if moves.grid else 1.0
        for piece, near, far in self._iterate_sides(feature, moves, slack):
            self._intervals[len(self._records)] = min(near, far), max(near, far)
            cost = moves.fixed_cost + (
                moves.unit_cost and moves.unit_cost * abs(near - moves.original)
            )
            length = round(abs(far - near) / spacing) if moves.grid else abs(far - near)
            step, rate = math.copysign(spacing, far - near), moves.unit_cost * spacing
            self._records.append(
                _Record(cost, rate, near, step, length, bool(moves.grid), feature, piece)
            )

    def _iterate_sides(
        self, feature: int, moves: FeatureMoves, slack: float
    ) -> Iterator[tuple[int, float, float]]:
        """Yield each piece of a range, with its near and far numbers on one side of `original`."""
        if not isinstance(moves.domain, Range):
            return
        has_number = is_finite_number(moves.original)
        center = float(moves.original) if has_number else 0.0
        nearest = min(max(center, moves.domain.low), moves.domain.high)
        radius = math.inf
        if moves.unit_cost:
            radius = abs(self._moves.cheapest_row[feature] - center) + slack / moves.unit_cost
        if min(radius, max(-moves.domain.low, moves.domain.high)) > MAX_MAGNITUDE:
            radius = abs(nearest - center) + UNBOUNDED_RADIUS * max(1.0, abs(nearest))
            self.omitted_cost = min(self.omitted_cost, moves.fixed_cost + moves.unit_cost * radius)
        for piece, low, high in iterate_piece_intervals(self._encoder, feature, moves.domain):
            low, high = max(low, center - radius), min(high, center + radius)
            below = above = low, min(high, center), max(low, center), high
            if moves.grid and low <= high:
                below, above = (
                    ends.tolist() for ends in moves.grid.find_neighbors(np.array(below))
                )
            if above[0] <= below[1] and above[0] < center:
                yield piece, below[1], above[0]
            if above[2] <= below[3] and (below[3] > center or center != moves.original):
                yield piece, above[2], below[3]

    def _compute_numbers(self, index: int, positions: FloatArray) -> FloatArray:
        """Return the feature's numbers at `positions` of the segment at `index`."""
        record = self._records[index]
        numbers = record.origin + record.step * positions
        if grid := self._moves[record.feature].grid:
            numbers = grid.find_neighbors(numbers - abs(record.step) / 4)[1]
        return np.clip(numbers, *self._intervals[index])


def _space_knots(segment: _Record, low: float, high: float) -> FloatArray:
    """Return positions from `low` to `high`, which are densest near the start of `segment`."""
    if segment.is_integer and high - low < KNOT_COUNT:
        return np.arange(low, high + 1)
    offset = 1e-3 * segment.length or 1.0
    positions = np.clip(np.geomspace(low + offset, high + offset, KNOT_COUNT) - offset, low, high)
    positions[[0, -1]] = low, high
    return np.unique(positions.round() if segment.is_integer else positions)
