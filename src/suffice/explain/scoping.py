"""Resolution of the user's `scope` against a model, its background data and a question's rows."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_feature_name
from suffice.space.domains import is_number
from suffice.space.families import expand_family_keys
from suffice.space.scope import Between, Interval, Radius, ResolvedScope
from suffice.space.space import FeatureName, Row, Space
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.columns import DictionaryColumn, map_column

if TYPE_CHECKING:
    from suffice.explain.context import BoundModel

SHARE_TOLERANCE = 1e-9  # so that 0.29 of 100 rows is 29 of them


class SortedColumns:
    """The numbers in each column of the background data, which are sorted on first use."""

    def __init__(self, table: AlignedTable) -> None:
        self._table = table
        self._numbers: dict[int, NDArray[np.float64]] = {}

    def find_interval(self, feature: int, value: float, share: float) -> Interval:
        """Return the interval that extends over `share` of the numbers on each side of `value`."""
        numbers = self._get_numbers(feature).data  # for one value, faster than `searchsorted`
        count = math.floor(share * len(numbers) + SHARE_TOLERANCE)
        if not count:
            return value, value
        first = max(0, bisect_left(numbers, value) - count)
        last = min(len(numbers), bisect_right(numbers, value) + count) - 1
        return min(value, numbers[first]), max(value, numbers[last])

    def _get_numbers(self, feature: int) -> NDArray[np.float64]:
        """Return the numbers of one column in ascending order, with repeats."""
        if feature not in self._numbers:
            column = self._table.read_column(feature)
            if isinstance(column, DictionaryColumn):
                column = map_column(column, lambda cell: cell if is_number(cell) else None, float)
            self._numbers[feature] = np.sort(column[~np.isnan(column)].astype(float))
        return self._numbers[feature]


def resolve_scope(
    scope: Any, bound_model: BoundModel, rows: Sequence[Row], varying_indices: Sequence[int]
) -> ResolvedScope:
    """Convert a scope to plain data.

    Parameters
    ----------
    scope
        The user's argument, other than None, or the scope of an earlier claim. Of that, only the
        bounds of a quantile radius are taken on trust, since `data` may be absent.
    bound_model
        The model, its space and its background data.
    rows
        All the rows of the question.
    varying_indices
        The indices of those that vary.

    Returns
    -------
    ResolvedScope

    Raises
    ------
    SufficeError
        If `scope` is invalid for this model.
    """
    space = bound_model.space
    resolved = ResolvedScope("between", discrete_features=bound_model.discrete_features)
    match scope:
        case ResolvedScope(kind="quantile", bounds=bounds):
            _validate_bounds(bounds, resolved.mark_numeric_features(space), rows, varying_indices)
            quantile = Radius(quantile=scope.quantile).quantile
            return replace(resolved, kind="quantile", quantile=quantile, bounds=bounds)
        case ResolvedScope(kind="reference"):
            scope = Between(bound_model.build_row(scope.reference))
        case ResolvedScope(kind="absolute"):
            scope = Radius(absolute=dict(scope.distances))
        case ResolvedScope():
            scope = scope.kind
    match scope:
        case str() if scope == "between":
            return resolved
        case Between():
            try:
                reference = bound_model.read_row(scope.reference_row).values
                space.include_rows([reference])
                bound_model.engine.encode_row(reference)
            except SufficeError as error:
                raise SufficeError(f"The reference row of `scope` is invalid. {error}") from None
            return replace(resolved, kind="reference", reference=reference)
        case Radius(quantile=float(quantile)):
            is_numeric = resolved.mark_numeric_features(space)
            bounds = tuple(
                _find_bounds(bound_model, row, is_numeric, quantile)
                if index in varying_indices
                else ()
                for index, row in enumerate(rows)
            )
            return replace(resolved, kind="quantile", quantile=quantile, bounds=bounds)
        case Radius(absolute=dict(absolute)):
            distances = expand_family_keys(absolute, bound_model.provenance.families)
            _validate_distances(distances, space, resolved.mark_numeric_features(space))
            ordered = tuple((name, distances[name]) for name in space.names if name in distances)
            return replace(resolved, kind="absolute", distances=ordered)
    actual = repr(scope) if isinstance(scope, str) else f"a {type(scope).__name__}"
    raise SufficeError(
        '`scope` must be None, "between", suffice.Between(row) or suffice.Radius(...); '
        f"got {actual}."
    )


def _find_bounds(
    bound_model: BoundModel, row: Row, is_numeric: list[bool], quantile: float
) -> tuple[Interval | None, ...]:
    """Return the interval of a quantile radius for each number of `row`."""
    columns = bound_model.sorted_columns
    if columns is None:
        raise SufficeError(
            "A quantile radius is a share of the rows of `data`, and there are none. Pass `data`, "
            "or give absolute distances."
        )
    return tuple(
        columns.find_interval(feature, value, quantile) if numeric and is_number(value) else None
        for feature, (value, numeric) in enumerate(zip(row, is_numeric, strict=True))
    )


def _validate_distances(
    distances: dict[FeatureName, float], space: Space, is_numeric: list[bool]
) -> None:
    """Raise `SufficeError` unless every key of `distances` is a numeric feature."""
    for feature in space.get_indices(list(distances)):
        if not is_numeric[feature]:
            raise SufficeError(
                f"{format_feature_name(space.names[feature])} is categorical, so an absolute "
                "radius has no distance for it. Leave it out to keep it fixed."
            )


def _validate_bounds(
    bounds: Sequence[Sequence[Interval | None]],
    is_numeric: list[bool],
    rows: Sequence[Row],
    varying_indices: Sequence[int],
) -> None:
    """Raise `SufficeError` unless recorded bounds have an interval around each varying number."""
    for index in varying_indices:
        for interval, numeric, value in zip(bounds[index], is_numeric, rows[index], strict=True):
            has_number = numeric and is_number(value)
            if has_number != bool(interval) or (
                interval and not interval[0] <= value <= interval[1]
            ):
                raise SufficeError("The bounds of the scope do not fit the rows.")
