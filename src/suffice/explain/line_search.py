"""A search along one feature, with all the other features fixed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.deadline import Deadline
from suffice.engines.base import Engine
from suffice.engines.points import Point, PointVariants
from suffice.exceptions import SufficeError, format_feature_name
from suffice.explain.float32_rounding import shrink_to_stable
from suffice.models.outputs.objectives import RawOutputs, perturb_outputs
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_countable, is_number
from suffice.space.moves import FeatureMoves, Grid, snap_to_grid
from suffice.space.precision import find_round_value, round_inwards
from suffice.space.space import FeatureName, Row
from suffice.tabular.columns import Column, build_column

MAX_ENUMERATED_VALUES = 2**14  # of an integer range for which the engine knows no intervals
SAMPLE_COUNT = 512  # grid points on a range that is not enumerated
COARSE_SAMPLE_COUNT = 8  # the same, where several features change together
MAX_REFINEMENTS = 4  # rounds of sampling, each within one cell of the previous grid
INITIAL_BATCH_SIZE = 256
CATEGORY_DISTANCE = 1e300  # between any two values that are not both numbers

OVERSHOOT_FRACTION = 1e-3  # by which a change may grow, to end on a round number
# Where the precision is unknown, a negligible change may grow to a visible one. Both are fractions
# of the feature's scale.
NEGLIGIBLE_FRACTION = 1e-6
VISIBLE_FRACTION = 1e-2

type OutputPredicate = Callable[[RawOutputs], NDArray[Any]]  # one Boolean for each column


class NearestValue(NamedTuple):
    """The result of a line search."""

    value: FeatureValue
    distance: float


def compute_distance(original: FeatureValue, value: FeatureValue) -> float:
    """Return the size of a change. Categories are equidistant, and missing is the farthest."""
    if original == value:
        return 0.0
    if is_number(original) and is_number(value):
        return abs(float(value) - float(original))
    return math.inf if value is None else CATEGORY_DISTANCE


@dataclass(slots=True)
class LineSearch:
    """Evaluates the model on the values of one feature of a point.

    Attributes
    ----------
    engine : Engine
    point : ndarray of shape (feature_count,)
    feature : int
    feature_name : FeatureName
        For error messages.
    deadline : Deadline
    decimals : int or None
        The maximum number of decimals of a value, if there is one.
    accepts_by_tie : callable or None
        Decides a point that satisfies the predicate only within the rounding error.
    row : Row
        The values that `point` encodes. Only `complete_row` and `build_moves` need them.
    is_float32 : callable
        Whether a feature's new values must stay on their side of each split in float32.
    """

    engine: Engine
    point: Point
    feature: int
    feature_name: FeatureName
    deadline: Deadline
    decimals: int | None = None
    accepts_by_tie: Callable[[Point], bool] | None = None
    row: Row = ()
    is_float32: Callable[[int], bool] = field(default=lambda _: False)
    _intervals: dict[Range, tuple[Point, Point] | None] = field(default_factory=dict, init=False)

    def complete_row(self, value: FeatureValue) -> Row | None:
        """Return `row` with `value` for the feature."""
        return (*self.row[: self.feature], value, *self.row[self.feature + 1 :])

    def is_exhaustive(self, domain: Domain) -> bool:
        """Return whether the line search tries every value that can matter, and not a sample."""
        return isinstance(domain, Choices) or self._compute_intervals(domain) is not None

    def is_searchable(self, domain: Domain) -> bool:
        """Return whether the engine can search `domain`, so that it need not be sampled."""
        return is_countable(domain) or not self.engine.is_exhaustive

    def build_moves(self, domain: Domain) -> FeatureMoves:
        """Return the changes of `row` to values of `domain`, or of a sample, at a cost of 1."""
        original, grid = self.row[self.feature], None
        if isinstance(domain, Range) and not self.is_searchable(domain):
            stride = (SAMPLE_COUNT - 1) // (COARSE_SAMPLE_COUNT - 1)
            numbers = self._sample_range(domain)[::stride]
            domain = Choices.from_values([*numbers.tolist(), *_list_missing(domain)])
        elif isinstance(domain, Range) and not domain.integer and self.decimals is not None:
            grid = Grid(scale=10**self.decimals)
            has_round_bounds = all(
                round(bound, self.decimals) == bound for bound in (domain.low, domain.high)
            )
            if not has_round_bounds and (intervals := self._compute_intervals(domain)):
                # The bounds count too, as in float32, where they only approximate decimal numbers.
                numbers, grid = np.clip(original or 0.0, *intervals), None
                domain = Choices.from_values([*numbers.tolist(), *_list_missing(domain)])
        is_float32 = self.is_float32(self.feature)
        return FeatureMoves(
            original, *snap_to_grid(domain, grid), fixed_cost=1.0, is_float32=is_float32
        )

    def evaluate_domain(self, domain: Domain) -> RawOutputs:
        """Return the outputs at every value that can matter, or at a sample if they are many."""
        if isinstance(domain, Choices):
            return self._evaluate_codes(self._encode_values(build_column(domain.values)))
        intervals = self._compute_intervals(domain)
        numbers = intervals[0] if intervals else self._sample_range(domain)
        values = build_column([*numbers.tolist(), *_list_missing(domain)])
        return self._evaluate_codes(self._encode_values(values))

    def find_nearest(
        self, domain: Domain, original: FeatureValue, is_accepted: OutputPredicate
    ) -> NearestValue | None:
        """Find the nearest value whose outputs satisfy a predicate.

        Parameters
        ----------
        domain
            The values to try.
        original
            The value that distances are measured from.
        is_accepted
            The predicate.

        Returns
        -------
        NearestValue or None
            None if no value that was tried satisfies it.

        Raises
        ------
        Timeout
            If the deadline expires.
        SufficeError
            If `domain` has to be sampled, but is unbounded.
        """
        if isinstance(domain, Choices):
            values = sorted(domain.values, key=lambda value: compute_distance(original, value))
        else:
            number = self._find_nearest_number(domain, original or 0, is_accepted)
            if number is not None and not (original is None and self._accepts_missing(is_accepted)):
                return NearestValue(number, compute_distance(original, number))
            values = _list_missing(domain)
        index = self._find_first_accepted(build_column(values), is_accepted) if values else None
        if index is None:
            return None
        return NearestValue(values[index], compute_distance(original, values[index]))

    def _accepts_missing(self, is_accepted: OutputPredicate) -> bool:
        """Return whether a missing value satisfies the predicate."""
        return self._find_first_accepted(build_column([None]), is_accepted) is not None

    def _find_nearest_number(
        self, domain: Range, original: float, is_accepted: OutputPredicate
    ) -> float | None:
        """Try the nearest number of each constant interval, or else refine a grid of samples."""
        nearest = None
        for _ in range(MAX_REFINEMENTS):
            intervals = self._compute_intervals(domain)
            if intervals:
                lows, highs = intervals
            else:
                lows = highs = self._sample_range(domain)
            candidates = np.clip(float(original), lows, highs)
            order = np.argsort(np.abs(candidates - original), kind="stable")
            rank = self._find_first_accepted(candidates[order], is_accepted)
            if rank is None:
                break
            index = int(order[rank])
            nearest = candidates.item(index)
            if intervals:
                overshoot = self._compute_overshoot(domain, original, nearest)
                low = max(lows.item(index), nearest - overshoot)
                high = min(highs.item(index), nearest + overshoot)
                nearest = find_round_value(nearest, low, high, domain)
                break
            # The boundary lies between `nearest` and the previous sample, or `original` if nearer.
            previous_index = index - 1 if nearest > original else index + 1
            previous = candidates.item(min(max(previous_index, 0), len(candidates) - 1))
            rejected = sorted((previous, original, nearest))[1]
            is_precise = abs(nearest - rejected) <= OVERSHOOT_FRACTION * abs(nearest - original)
            if is_precise and not domain.integer:
                break
            domain = Range(min(rejected, nearest), max(rejected, nearest), domain.integer)
        return int(nearest) if nearest is not None and domain.integer else nearest

    def _compute_overshoot(self, domain: Range, original: float, nearest: float) -> float:
        """Return how far a change may grow. One that only leaves a split threshold grows most."""
        change = abs(nearest - original)
        scale = domain.high - domain.low if domain.is_bounded else (abs(original) or 1.0)
        if self.decimals is None and 0 < change <= NEGLIGIBLE_FRACTION * scale:
            return VISIBLE_FRACTION * scale
        return OVERSHOOT_FRACTION * change

    def _compute_intervals(self, domain: Range) -> tuple[Point, Point] | None:
        """Return the lower and the upper ends of intervals on which the model is constant."""
        if domain in self._intervals:
            return self._intervals[domain]
        intervals = self._get_constant_intervals(domain)
        if intervals and self.decimals is not None:
            intervals = round_inwards(*intervals, self.decimals, domain)
        elif intervals is None and is_countable(domain) and domain.size <= MAX_ENUMERATED_VALUES:
            numbers = domain.low + np.arange(float(domain.size - domain.missing))
            intervals = numbers, numbers
        self._intervals[domain] = intervals
        return intervals

    def _get_constant_intervals(self, domain: Range) -> tuple[Point, Point] | None:
        """Return those intervals before they are rounded, if the engine knows any."""
        return self._compute_stable_intervals(self.feature, domain)

    def _compute_stable_intervals(self, feature: int, domain: Range) -> tuple[Point, Point] | None:
        """Return the engine's intervals, without the numbers that the column rounds out of them."""
        intervals = self.engine.get_constant_intervals(feature, domain)
        if intervals and not domain.integer and self.is_float32(feature):
            return shrink_to_stable(*intervals, domain)
        return intervals

    def _sample_range(self, domain: Range) -> NDArray[np.float64]:
        """Return evenly spaced numbers, with no more decimals than it takes to distinguish them."""
        if not domain.is_bounded:
            raise SufficeError(
                f"There is no range of values to try for {format_feature_name(self.feature_name)}. "
                "Pass `Explainer(data=...)`, or bound it in `domains`."
            )
        numbers = np.linspace(float(domain.low), float(domain.high), SAMPLE_COUNT)
        decimals = 0 if domain.integer else 3 - math.floor(math.log10(domain.high - domain.low))
        if self.decimals is not None:
            decimals = min(decimals, self.decimals)
        rounded = np.array([round(number, decimals) for number in numbers.tolist()], float)
        rounded[[0, -1]] = domain.low, domain.high
        return np.asarray(np.clip(rounded, numbers[0], numbers[-1]))

    def _find_first_accepted(self, values: Column, is_accepted: OutputPredicate) -> int | None:
        """Return the index of the first of `values` that is accepted, trying growing batches."""
        codes = self._encode_values(values)
        start, batch_size = 0, INITIAL_BATCH_SIZE
        while start < len(codes):
            self.deadline.raise_if_expired()
            batch_size = max(1, min(batch_size, self.engine.masked_evaluator.max_points_per_call))
            outputs = self._evaluate_codes(codes[start : start + batch_size])
            for index in np.flatnonzero(is_accepted(outputs)).tolist():
                point = self._build_variants(codes[[start + index]]).apply_to(self.point[None])[0]
                if self._is_certain(point, outputs[:, [index]], is_accepted):
                    return start + int(index)
            start += batch_size
            batch_size *= 4
        return None

    def _is_certain(self, point: Point, outputs: RawOutputs, is_accepted: OutputPredicate) -> bool:
        """Return whether `point` is accepted however the model rounds its `outputs`."""
        if not self.engine.has_rounding_error:
            return True
        # The factor also covers the rounding of the outputs that these are compared with.
        error_bounds = 4 * self.engine.compute_error_bounds(point[None])
        if all(is_accepted(perturbed)[0] for perturbed in perturb_outputs(outputs, error_bounds)):
            return True
        self.deadline.raise_if_expired()
        return self.accepts_by_tie is not None and self.accepts_by_tie(point)

    def _encode_values(self, values: Column) -> Point:
        """Return the engine's codes for values of the feature."""
        return self.engine.masked_evaluator.encode_column(self.feature, values)

    def _evaluate_codes(self, codes: Point) -> RawOutputs:
        """Return a column of raw outputs for each code of the feature."""
        return self.engine.evaluate_variants(self.point[None], self._build_variants(codes)).T

    def _build_variants(self, codes: Point) -> PointVariants:
        """Return one variant of the point for each code of the feature."""
        count = len(codes)
        return PointVariants(np.zeros(count, np.intp), np.full(count, self.feature), codes)


def _list_missing(domain: Range) -> list[FeatureValue]:
    """Return [None] if `domain` allows a missing value, else an empty list."""
    return [None] if domain.missing else []
