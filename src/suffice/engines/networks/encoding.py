"""The map from feature values to pieces and coordinates, and from those to a network's inputs."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.grid import GridEncoder
from suffice.engines.networks.kernels.layout import CODE, COORDINATE, ENTRY, PIECE
from suffice.engines.points import Point
from suffice.exceptions import SufficeError
from suffice.models.preprocessing.feature_mapping import FeatureMapping
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.preprocessing.tracing import TransformKind
from suffice.space.domains import Choices, FeatureValue

# An affine step shows its offset at the first of these numbers, and its factor between the two.
OFFSET_PROBE = 2.0**-100
FACTOR_PROBE = 2.0**80

type Entries = list[tuple[float, float, float, int]]  # the fields of `ENTRY`, for one piece


class PiecewiseEncoder:
    """A preprocessor as a piecewise affine function of one coordinate for each feature.

    A feature has a piece for each row of its mapping's `codes`, and then one for each of its
    `monotone_intervals`. A number is its own coordinate, unless a step transforms it nonlinearly.
    The coordinate is then the output of that step.

    Parameters
    ----------
    preprocessor
        The map from features to the network's inputs.
    grid
        The codes of the features' values.

    Attributes
    ----------
    entries, piece_starts, baseline
        As in `FlatNetwork`.
    first_interval_pieces
        For each feature, the piece of its first monotone interval.
    nonlinear_inputs
        For each nonlinear feature, the index among its used inputs of its coordinate.
    fill_values
        For each feature, the number that has the same inputs as a missing value, or NaN.
    """

    def __init__(self, preprocessor: Preprocessor, grid: GridEncoder) -> None:
        self.preprocessor = preprocessor
        self._grid = grid
        self._mappings = mappings = preprocessor.mappings
        numeric = {
            feature: mapping
            for feature, mapping in enumerate(mappings)
            if mapping.known_categories is None and mapping.used_inputs
        }
        probe_inputs = preprocessor.transform_values(
            {feature: _list_probe_numbers(mapping) for feature, mapping in numeric.items()}
        )
        self._build_pieces(probe_inputs)

        self.nonlinear_inputs: dict[int, int] = {}
        self.fill_values = np.full(len(mappings), np.nan)
        for feature, mapping in numeric.items():
            if mapping.is_nonlinear:
                index = mapping.transform_kinds.index(TransformKind.MONOTONE)
                self.nonlinear_inputs[feature] = index
            if None in mapping.code_rows:
                missing_inputs = mapping.codes.take_rows([0])[0]
                if np.array_equal(missing_inputs, probe_inputs[feature][2]):
                    self.fill_values[feature] = mapping.imputed_value
        self._accepts_missing = np.array(
            [None in mapping.code_rows or mapping.is_dropped for mapping in mappings]
        )
        self._min_values = np.array([mapping.min_value for mapping in mappings])

        # A feature with `Choices` is encoded by table lookup, and the others by their numbers.
        self._tables = {
            feature: np.empty((2, 0))
            for feature, domain in enumerate(grid.domains)
            if isinstance(domain, Choices)
        }
        imputed_features = np.flatnonzero(~np.isnan(self.fill_values))
        self._imputed_features = np.setdiff1d(imputed_features, [*self._tables])
        self._piecewise_features = [
            feature
            for feature, mapping in numeric.items()
            if mapping.breakpoints and feature not in self._tables
        ]
        self._is_affine = np.ones(len(mappings), bool)  # one piece, whose coordinate is the code
        self._is_affine[[*self._tables, *self._piecewise_features, *self.nonlinear_inputs]] = False

    def _build_pieces(self, probe_inputs: dict[int, FloatArray]) -> None:
        """Set the entries and offsets of all pieces, from the inputs at `_list_probe_numbers`."""
        mappings = self._mappings
        if any(mapping.is_float32 for mapping in mappings):
            relative_error = 2.0**-20
        else:
            relative_error = 2.0**-49 if self.preprocessor.has_steps else 0.0
        feature_pieces = [
            [*_iterate_piece_entries(mapping, probe_inputs.get(feature), relative_error)]
            for feature, mapping in enumerate(mappings)
        ]
        pieces = [*chain.from_iterable(feature_pieces)]
        self.entries = np.array([*chain.from_iterable(pieces)], ENTRY)
        self.piece_starts = np.cumsum([0, *map(len, pieces)])
        self._first_pieces = np.cumsum([0, *map(len, feature_pieces)])[:-1]
        code_row_counts = [len(mapping.codes) for mapping in mappings]
        self.first_interval_pieces = self._first_pieces + code_row_counts
        self.baseline = np.zeros(self.preprocessor.input_count)
        for mapping in mappings:
            if mapping.known_categories is not None:
                self.baseline[mapping.used_inputs] = mapping.codes.baseline

    def encode_points(self, points: Point) -> FloatArray:
        """Add the piece and the coordinate of every code.

        Parameters
        ----------
        points
            Codes of the grid, of shape (n, features).

        Returns
        -------
        Floats
            Encoded points, of shape (n, 3, features).

        Raises
        ------
        SufficeError
            If the model does not accept a value.
        """
        encoded = np.empty((len(points), 3, points.shape[1]))
        encoded[:, CODE] = encoded[:, COORDINATE] = points
        encoded[:, PIECE] = self.first_interval_pieces
        for feature in self._piecewise_features:
            breakpoints = self._mappings[feature].breakpoints
            encoded[:, PIECE, feature] += np.searchsorted(breakpoints, points[:, feature])
        for feature in self._tables:
            codes = points[:, feature].astype(np.intp)
            encoded[:, PIECE:, feature] = self._get_category_table(feature, codes).T[codes]
        is_regular = np.isfinite(points) & (points >= self._min_values)
        if not is_regular.all():
            self._encode_irregular(encoded, ~is_regular)
        if len(imputed := self._imputed_features):
            rows, columns = np.nonzero(points[:, imputed] == self.fill_values[imputed])
            self._encode_missing(encoded, rows, imputed[columns])
        if nonlinear := [
            feature for feature in self.nonlinear_inputs if feature not in self._tables
        ]:
            self._encode_nonlinear(encoded, nonlinear)
        return encoded

    def encode_codes(self, features: Point, codes: Point) -> FloatArray:
        """Encode single values of various features.

        Parameters
        ----------
        features, codes
            Shape (n,): the feature and the code of each value.

        Returns
        -------
        Floats
            Shape (3, n): the codes, pieces and coordinates.

        Raises
        ------
        SufficeError
            If the model does not accept a value.
        """
        encoded = np.array([codes, self.first_interval_pieces[features], codes], float)
        is_regular = np.isfinite(codes) & (codes >= self._min_values[features])
        is_done = is_regular & self._is_affine[features] & (codes != self.fill_values[features])
        remaining = np.flatnonzero(~is_done)
        remaining = remaining[np.argsort(features[remaining])]
        unique_features, starts = np.unique(features[remaining], return_index=True)
        groups = np.split(remaining, starts)[1:]
        for feature, indices in zip(unique_features.tolist(), groups, strict=True):
            unique_codes, inverse = np.unique(codes[indices], return_inverse=True)
            values = [self._grid.decode_value(feature, code) for code in unique_codes.tolist()]
            encoded[PIECE:, indices] = self.encode_valid_values(feature, values)[:, inverse]
        return encoded

    def encode_values(self, feature: int, values: list[FeatureValue]) -> FloatArray:
        """Return a row of pieces and a row of coordinates. An invalid value has piece -1."""
        encoded = np.zeros((2, len(values)))
        pieces, coordinates = encoded
        pieces[:] = -1
        for index, value in enumerate(values):
            with suppress(SufficeError):
                encoded[:, index] = self._encode_value(feature, value)
        if feature in self.nonlinear_inputs:
            is_number = pieces >= self.first_interval_pieces[feature]
            if is_number.any():
                numbers = {feature: coordinates[is_number]}
                coordinates[is_number] = self.compute_coordinates(numbers)[feature]
        if not self._mappings[feature].used_inputs:
            coordinates[:] = 0
        return encoded

    def encode_valid_values(self, feature: int, values: list[FeatureValue]) -> FloatArray:
        """Return `encode_values`, or raise `SufficeError` for the first invalid value."""
        encoded = self.encode_values(feature, values)
        is_invalid = encoded[0] < 0
        if is_invalid.any():
            self._validate_value(feature, values[is_invalid.argmax()])
        return encoded

    def compute_coordinates(self, numbers: dict[int, FloatArray]) -> dict[int, FloatArray]:
        """Return the coordinates of `numbers`, by nonlinear feature. Empty arrays are omitted."""
        requested = {feature: array for feature, array in numbers.items() if len(array)}
        return {
            feature: inputs[:, self.nonlinear_inputs[feature]]
            for feature, inputs in self.preprocessor.transform_cached(requested).items()
        }

    def is_constant(self, piece: int) -> bool:
        """Return whether the inputs are the same at every coordinate of `piece`."""
        start, stop = self.piece_starts[piece], self.piece_starts[piece + 1]
        return not self.entries["factor"][start:stop].any()

    def get_input_key(self, piece: float, coordinate: float) -> tuple[bytes, float]:
        """Return a key that two values of one feature share only if their inputs are equal."""
        index = int(piece)
        entries = self.entries[self.piece_starts[index] : self.piece_starts[index + 1]]
        return entries.tobytes(), 0.0 if self.is_constant(index) else coordinate

    def _validate_value(self, feature: int, value: FeatureValue) -> None:
        """Raise `SufficeError` if the model does not accept `value`."""
        self._encode_value(feature, value)

    def _encode_value(self, feature: int, value: FeatureValue) -> tuple[int, float]:
        """Return the piece of `value`, and its number before any nonlinear step."""
        mapping = self._mappings[feature]
        if value is None or mapping.known_categories is not None:
            return self._first_pieces[feature] + mapping.get_code_row(value), 0.0
        number = mapping.convert_to_float(value)
        if number == self.fill_values[feature]:
            return self._first_pieces[feature], 0.0
        interval = np.searchsorted(mapping.breakpoints, number) if mapping.used_inputs else 0
        return int(self.first_interval_pieces[feature] + interval), number

    def _get_category_table(self, feature: int, codes: Point) -> FloatArray:
        """Return `encode_values` by code, extended to cover `codes`, which it also validates."""
        table, decode_value = self._tables[feature], self._grid.decode_value
        code_count = codes.max(initial=0) + 1
        if code_count > table.shape[1]:
            code_count = int(max(code_count, self._grid.domains[feature].size))
            values = [decode_value(feature, code) for code in range(table.shape[1], code_count)]
            self._tables[feature] = table = np.hstack([table, self.encode_values(feature, values)])
        pieces = table[0, codes]
        if pieces.min(initial=0) < 0:
            self._validate_value(feature, decode_value(feature, codes[pieces.argmin()]))
        return table

    def _encode_irregular(self, encoded: FloatArray, is_irregular: NDArray[np.bool]) -> None:
        """Encode missing values in place, and raise for numbers that the model does not accept."""
        is_irregular[:, [*self._tables]] = False
        rows, features = np.nonzero(is_irregular)
        codes = encoded[rows, CODE, features]
        is_valid = np.isnan(codes) & self._accepts_missing[features]
        if not is_valid.all():
            index = is_valid.argmin()
            value = None if np.isnan(codes[index]) else codes.item(index)
            self._validate_value(features[index], value)
        self._encode_missing(encoded, rows, features)

    def _encode_missing(self, encoded: FloatArray, rows: Point, features: Point) -> None:
        """Move the given cells to the piece of a missing value, which is a feature's first."""
        encoded[rows, PIECE, features] = self._first_pieces[features]
        encoded[rows, COORDINATE, features] = 0

    def _encode_nonlinear(self, encoded: FloatArray, features: list[int]) -> None:
        """Set the coordinates of nonlinear `features`, transforming each distinct number once."""
        is_number = encoded[:, PIECE] >= self.first_interval_pieces
        numbers, inverses = {}, {}
        for feature in features:
            codes = encoded[is_number[:, feature], CODE, feature]
            numbers[feature], inverses[feature] = np.unique(codes, return_inverse=True)
        for feature, coordinates in self.compute_coordinates(numbers).items():
            encoded[is_number[:, feature], COORDINATE, feature] = coordinates[inverses[feature]]


def _list_probe_numbers(mapping: FeatureMapping) -> FloatArray:
    """Return the two affine probes, the imputed value, and a number in each monotone interval."""
    interior = [min(max(1.0, low), high) for low, high in mapping.monotone_intervals]
    return np.array([OFFSET_PROBE, FACTOR_PROBE, mapping.imputed_value, *interior])


def _iterate_piece_entries(
    mapping: FeatureMapping, probe_inputs: FloatArray | None, relative_error: float
) -> Iterator[Entries]:
    """Yield the entries of each piece of one feature. Only a used number has `probe_inputs`."""
    baseline, used_inputs = mapping.codes.baseline, mapping.used_inputs
    for row in mapping.codes.rows:
        cells = zip(row.columns.tolist(), row.values.tolist(), strict=True)
        yield [(code - baseline[column], 0.0, 0.0, used_inputs[column]) for column, code in cells]
    if probe_inputs is None:
        yield []
        return
    for (_, high), constants in zip(mapping.monotone_intervals, probe_inputs[3:], strict=True):
        entries: Entries = []
        for column, kind in enumerate(mapping.transform_kinds):
            input_index = used_inputs[column]
            if kind >= TransformKind.MISSING_INDICATOR or high in mapping.marker_breakpoints:
                if constants[column]:
                    entries.append((constants[column], 0.0, 0.0, input_index))
            elif kind == TransformKind.AFFINE:
                offset = probe_inputs[0, column]
                factor = (probe_inputs[1, column] - offset) / FACTOR_PROBE
                entries.append((offset, factor, relative_error, input_index))
            else:
                entries.append((0.0, 1.0, relative_error, input_index))
        yield entries
