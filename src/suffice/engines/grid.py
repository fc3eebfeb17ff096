"""Codes and flat indices of a space's points, for models that may distinguish any two values."""

import math
import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.engines.points import Point, find_code_index
from suffice.exceptions import ExecutionError, SufficeError, format_feature_name
from suffice.space.domains import (
    MAX_EXACT_INTEGER,
    Choices,
    Domain,
    FeatureValue,
    is_countable,
    is_number,
)
from suffice.space.space import Row, Space
from suffice.tabular.columns import Column, DictionaryColumn, encode_dictionary, map_column

MAX_SPACED_CODES = 32
MAX_UNSEEN_VALUES = 2**20  # of one feature
MAX_UNCOMPACTED_CHOICES = 256


class GridAxis(NamedTuple):
    """The codes of one finite domain, in order.

    They are `explicit_codes` if given. Otherwise they count up from `low`, and the last is NaN if
    `has_missing`.
    """

    size: int
    explicit_codes: NDArray[np.float64] | None = None
    low: float = 0
    has_missing: bool = False

    def get_codes(self, indices: NDArray[Any]) -> NDArray[np.float64]:
        """Return the codes at `indices`."""
        if self.explicit_codes is not None:
            return self.explicit_codes.take(indices)
        return np.where(indices == self.size - self.has_missing, np.nan, indices + float(self.low))

    def get_index(self, code: float) -> int:
        """Return the index of `code`, which must be on the axis."""
        if self.explicit_codes is not None:
            return find_code_index(self.explicit_codes, code)
        return self.size - 1 if math.isnan(code) else int(code - self.low)


class GridEncoder:
    """An encoding in which a number is its own code, and a choice's code is its index.

    A choice from outside the space takes the next unused index, so a point has the same codes in
    every question.

    Parameters
    ----------
    space
        The features and their default domains.

    Attributes
    ----------
    domains
        The default domains.
    size
        The number of points in the space; inf if a domain is continuous.
    axes
        The axis of each feature; empty if there are too many points to index.
    has_small_domains
        Whether `get_spaced_codes` lists every value of every default domain.
    """

    def __init__(self, space: Space) -> None:
        self._names = space.names
        self.domains = domains = space.domains
        self._choices = [
            list(domain.values) if isinstance(domain, Choices) else None for domain in domains
        ]
        self._codes = [
            {value: code for code, value in enumerate(choices)} if choices else None
            for choices in self._choices
        ]
        self._is_numeric = not any(self._choices)
        self._lock = threading.Lock()
        self.has_small_domains = all(domain.size <= MAX_SPACED_CODES for domain in domains)
        self._spaced_codes: dict[int, NDArray[np.float64]] = {}
        self.size: float = math.prod(
            float(domain.size) if is_countable(domain) else math.inf for domain in domains
        )
        self.axes: list[GridAxis] = []
        if self.size < MAX_EXACT_INTEGER:
            self.size = int(self.size)
            self.axes = [self.build_axis(feature, domain) for feature, domain in enumerate(domains)]
            sizes = np.array([axis.size for axis in self.axes])
            self._strides = self.size // np.cumprod(sizes)
            self._lows = np.array([axis.low for axis in self.axes], float)
            self._has_missing = np.array([axis.has_missing for axis in self.axes])
            self._non_missing_sizes = sizes - self._has_missing

    def encode_row(self, row: Row) -> Point:
        """Convert a row to codes.

        Parameters
        ----------
        row
            One value for each feature, with `None` for missing.

        Returns
        -------
        Point
            A code for each feature. A missing number is NaN.

        Raises
        ------
        SufficeError
            If a numeric feature has a value that is not a number, or an integer beyond 2**53.
        ExecutionError
            If a feature exceeds `MAX_UNSEEN_VALUES`.
        """
        if self._is_numeric and {*map(type, row)} <= {float, type(None)}:
            return np.array(row, np.float64)
        codes = [self._encode_value(feature, value) for feature, value in enumerate(row)]
        return np.array(codes, np.float64)

    def encode_column(self, feature: int, column: Column) -> Point:
        """Convert one feature's values to codes.

        Parameters
        ----------
        feature, column
            The feature's index, and some of its values.

        Returns
        -------
        Point
            A code for each value. A column of floats is returned without a copy.

        Raises
        ------
        SufficeError
            If a numeric feature has a value that is not a number, or an integer beyond 2**53.
        ExecutionError
            If a feature exceeds `MAX_UNSEEN_VALUES`.
        """
        if not (isinstance(column, DictionaryColumn) or self._choices[feature]):
            return column
        return map_column(column, partial(self._encode_value, feature), np.float64)

    def decode_value(self, feature: int, code: float) -> FeatureValue:
        """Return the value of `feature` that has `code`. An integral number becomes an `int`."""
        if choices := self._choices[feature]:
            return choices[int(code)]
        if math.isnan(code):
            return None
        return int(code) if code % 1 == 0 else code

    def decode_point(self, point: Point) -> Row:
        """Return the row that has the codes of `point`."""
        return tuple(map(self.decode_value, range(len(point)), point.tolist(), strict=True))

    def decode_columns(self, points: Point) -> list[Column]:
        """Return the values of a matrix of `points`, as one column per feature."""
        return [
            _build_dictionary_column(choices, codes.astype(np.intp)) if choices else codes
            for choices, codes in zip(self._choices, points.T, strict=True)
        ]

    def build_axis(self, feature: int, domain: Domain) -> GridAxis:
        """List the codes of a domain.

        Parameters
        ----------
        feature, domain
            The feature's index, and a finite domain of it.

        Returns
        -------
        GridAxis
            The codes, in order.
        """
        size = int(domain.size)
        if isinstance(domain, Choices):
            if domain is self.domains[feature]:
                return GridAxis(size)
            codes = [self._encode_value(feature, value) for value in domain.values]
            return GridAxis(size, np.array(codes, float))
        if choices := self._choices[feature]:
            values = tuple(value for value in choices if value in domain)
            return self.build_axis(feature, Choices(values))
        return GridAxis(size, low=domain.low, has_missing=domain.missing)

    def get_spaced_codes(self, feature: int, domain: Domain) -> NDArray[np.float64]:
        """Select codes that are evenly spaced over a domain.

        Parameters
        ----------
        feature, domain
            The feature's index, and a finite domain of it.

        Returns
        -------
        ndarray
            All its codes, or `MAX_SPACED_CODES` of them. The array may be shared.
        """
        is_default = domain is self.domains[feature]
        if is_default and feature in self._spaced_codes:
            return self._spaced_codes[feature]
        axis = self.build_axis(feature, domain)
        positions = np.linspace(0, axis.size - 1, min(axis.size, MAX_SPACED_CODES))
        codes = axis.get_codes(positions.round().astype(np.int64))
        return self._spaced_codes.setdefault(feature, codes) if is_default else codes

    def ravel_points(self, points: Point) -> NDArray[np.int64]:
        """Convert points to flat indices over `axes`, in row-major order.

        Parameters
        ----------
        points
            A matrix of shape (points, features).

        Returns
        -------
        ndarray
            The index of each point, or -1 if it is outside the space.
        """
        offsets = points - self._lows
        is_inside = (offsets >= 0) & (offsets < self._non_missing_sizes)
        is_inside &= offsets == np.floor(offsets)
        if is_inside.all():
            return np.asarray(offsets @ self._strides, np.int64)
        is_missing = np.isnan(offsets) & self._has_missing
        indices = np.where(is_inside, offsets, self._non_missing_sizes) @ self._strides
        return np.where((is_inside | is_missing).all(axis=1), indices, -1).astype(np.int64)

    def unravel_indices(self, indices: NDArray[np.int64]) -> Point:
        """Convert flat indices back to points.

        Parameters
        ----------
        indices
            Integers in `range(size)`.

        Returns
        -------
        Point
            A matrix of shape (points, features).
        """
        points = np.empty((len(indices), len(self.axes)), order="F")
        for feature in reversed(range(len(self.axes))):
            indices, offsets = np.divmod(indices, self.axes[feature].size)
            points[:, feature] = self.axes[feature].get_codes(offsets)
        return points

    def _encode_value(self, feature: int, value: FeatureValue) -> float:
        """Return the code of `value`, and assign one if it is a new choice."""
        codes, choices = self._codes[feature], self._choices[feature]
        if not (codes and choices):
            if not (value is None or is_number(value)):
                raise SufficeError(f"{self._format_name(feature)} is a number, not {value!r}.")
            if isinstance(value, int) and abs(value) > MAX_EXACT_INTEGER:
                raise SufficeError(
                    f"An integer in a range must be at most 2**53 in magnitude; got {value} for "
                    f"{self._format_name(feature)}. List its values in `domains`."
                )
            return math.nan if value is None else value
        if value not in codes:
            if len(choices) - self.domains[feature].size >= MAX_UNSEEN_VALUES:
                raise ExecutionError(
                    f"{self._format_name(feature)} has reached the limit of {MAX_UNSEEN_VALUES:,} "
                    "distinct values outside its domain. Create a new Explainer."
                )
            with self._lock:
                choices.append(value)
                codes.setdefault(value, len(choices) - 1)
        return codes[value]

    def _format_name(self, feature: int) -> str:
        """Return the name of `feature` for an error message."""
        return format_feature_name(self._names[feature])


def _build_dictionary_column(
    choices: list[FeatureValue], indices: NDArray[np.intp]
) -> DictionaryColumn:
    """Return `choices[indices]`. A long dictionary is compacted, since it slows every call."""
    if len(choices) > MAX_UNCOMPACTED_CHOICES:
        return encode_dictionary(DictionaryColumn(choices, indices))
    return DictionaryColumn(tuple(choices), indices)
