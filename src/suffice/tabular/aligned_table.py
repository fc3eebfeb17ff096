"""A view of a table with one column for each feature, in the order of the space."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_values
from suffice.space.domains import FeatureValue, is_number, normalize_value, sort_categories
from suffice.space.space import FeatureName
from suffice.tabular.columns import Column, DictionaryColumn, encode_dictionary, map_column
from suffice.tabular.conventions import InputConventions, match_columns
from suffice.tabular.one_hot import DROPPED_CATEGORY
from suffice.tabular.table import ObservedValues, Table, is_sparse


@dataclass(frozen=True)
class AlignedTable:
    """A table that is read by feature index, with columns reordered and one-hot groups decoded.

    Attributes
    ----------
    table
        The underlying table.
    conventions
        The model's input conventions.
    column_indices
        For each column of the Explainer's own `data`, the index of that column in `table`.
    """

    table: Table
    conventions: InputConventions
    column_indices: list[int]

    @classmethod
    def from_table(cls, table: Table, conventions: InputConventions) -> AlignedTable:
        """Return a view of `table`, whose columns are already in the expected order."""
        return cls(table, conventions, list(range(table.column_count)))

    @classmethod
    def from_user_rows(
        cls, rows: Any, names: tuple[FeatureName, ...], conventions: InputConventions, subject: str
    ) -> AlignedTable:
        """Copy a native table, and match its columns to the features.

        Parameters
        ----------
        rows
            A native table. The columns of a frame may be in any order.
        names
            The names of the features.
        conventions
            The model's input conventions.
        subject
            The description of `rows` in error messages.

        Returns
        -------
        AlignedTable
            A view of the copy.

        Raises
        ------
        SufficeError
            If `rows` is not a table, or its columns are not the model's.
        """
        table = Table(rows, subject).copy()
        column_names = conventions.get_column_names(names)
        column_indices = list(range(table.column_count))
        if table.names is not None:
            column_indices = match_columns(table.names, column_names, conventions, subject)
        elif conventions.requires_names:
            raise SufficeError(
                f"The model's features have no known order. Give {subject} as a frame."
            )
        elif table.column_count != len(column_names):
            raise SufficeError(
                f"{subject} has {table.column_count} columns, but there are {len(column_names)} "
                f"features. Give one for each of {format_values(column_names)}."
            )
        conventions.validate_category_encoding(is_array=table.is_numeric_matrix)
        return cls(table, conventions, column_indices)

    @classmethod
    def observe_features(
        cls, table: Table | None, conventions: InputConventions, feature_count: int
    ) -> list[ObservedValues | None]:
        """Collect the values of every feature in `data`.

        Parameters
        ----------
        table
            The user's `data`, or None.
        conventions
            The model's input conventions.
        feature_count
            The number of features.

        Returns
        -------
        list of ObservedValues or None
            An entry for each feature, which is None if `table` is.
        """
        if table is None:
            return [None] * feature_count
        return list(map(cls.from_table(table, conventions).observe_feature, range(feature_count)))

    def take_rows(self, rows: slice | NDArray[np.intp]) -> AlignedTable:
        """Return a view of the rows at the positions `rows`."""
        return replace(self, table=self.table.take_rows(rows))

    def observe_feature(self, feature: int) -> ObservedValues:
        """Return the observed values of the feature at index `feature`."""
        if not self._is_group(feature):
            return self.table.observe_column(self._get_column_indices(feature)[0], self.conventions)
        values = set(self._decode_group(feature).dictionary)
        return ObservedValues(None, sort_categories(values - {None}), None in values)

    def read_column(self, feature: int) -> Column:
        """Return each row's value of the feature at index `feature`."""
        if self._is_group(feature):
            return self._decode_group(feature)
        return self.table.read_column(self._get_column_indices(feature)[0], self.conventions)

    def is_constant(self, feature: int) -> bool:
        """Return whether there are several rows, all with the same value of `feature`."""
        column = self.read_column(feature)
        codes = column.codes if isinstance(column, DictionaryColumn) else column
        return len(codes) > 1 and np.array_equal(codes[1:], codes[:-1], equal_nan=True)

    def iter_fingerprint_parts(self, feature_count: int) -> Iterator[Any]:
        """Yield the values of each feature in a form that does not depend on its storage type.

        Parameters
        ----------
        feature_count
            The number of features.

        Yields
        ------
        ndarray or list
            An array of floats for a numeric column, and otherwise a list of normalized values.
        """
        for column in map(self.read_column, range(feature_count)):
            if not isinstance(column, DictionaryColumn):
                yield column
            elif all(cell is None or is_number(cell) for cell in column.dictionary):
                yield map_column(column, normalize_value, float)
            else:
                yield map_column(column, normalize_value, object).tolist()

    def _is_group(self, feature: int) -> bool:
        """Return whether `feature` is a group of one-hot columns."""
        grouping = self.conventions.grouping
        return grouping is not None and feature in grouping.grouped_features

    def _get_column_indices(self, feature: int) -> list[int]:
        """Return the indices in `table` of the columns of `feature`."""
        grouping = self.conventions.grouping
        data_indices = grouping.column_indices[feature] if grouping else [feature]
        return [self.column_indices[index] for index in data_indices]

    def _decode_group(self, feature: int) -> DictionaryColumn:
        """Return each row's category in the group `feature`, or raise if a row is not one-hot."""
        grouping, row_count = self.conventions.grouping, self.table.row_count
        assert grouping
        indices = self._get_column_indices(feature)
        rows, category_codes, numbers = self._find_set_cells(indices, grouping.off_value)
        set_counts = np.bincount(rows, minlength=row_count)
        one_counts = np.bincount(rows[numbers == 1], minlength=row_count)
        missing_counts = np.bincount(rows[np.isnan(numbers)], minlength=row_count)
        is_missing = missing_counts == len(indices)
        is_one_hot = (set_counts <= 1) & (set_counts == one_counts)
        invalid_rows = np.flatnonzero(~(is_one_hot | is_missing))
        if len(invalid_rows):
            row = self.table.take_rows(slice(invalid_rows[0], invalid_rows[0] + 1))
            columns = (row.read_column(index, self.conventions) for index in indices)
            cells = [map_column(column, normalize_value, object)[0] for column in columns]
            grouping.decode_category(feature, cells)  # raises an error that shows the cells
        dictionary = [*grouping.get_categories(feature), DROPPED_CATEGORY, None]
        dropped_code, missing_code = len(indices), len(indices) + 1
        codes = np.full(row_count, dropped_code)
        codes[rows] = category_codes
        codes[is_missing] = missing_code
        return encode_dictionary(DictionaryColumn(dictionary, codes))

    def _find_set_cells(
        self, indices: list[int], off_value: FeatureValue
    ) -> tuple[NDArray[Any], ...]:
        """Return the row, the position in `indices` and the value of each cell that is set."""

        def is_set(numbers: NDArray[Any]) -> NDArray[np.bool]:
            return np.asarray(~np.isnan(numbers) if off_value is None else numbers != off_value)

        absent_is_off = self.conventions.absent_is_missing == (off_value is None)
        if is_sparse(self.table.native) and absent_is_off:
            stored = self.table.native[:, indices].tocoo()
            stored.sum_duplicates()
            mask = is_set(stored.data)
            return stored.row[mask], stored.col[mask], stored.data[mask]
        parts = []
        for position, index in enumerate(indices):
            column = self.table.read_column(index, self.conventions)
            if isinstance(column, DictionaryColumn):
                column = map_column(column, _to_indicator, float)
            rows = np.flatnonzero(is_set(column))
            parts.append((rows, np.full(len(rows), position), column[rows]))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _to_indicator(cell: FeatureValue) -> float:
    """Return 0 or 1 unchanged, NaN for missing, and infinity for anything else."""
    if cell is None:
        return math.nan
    return float(cell) if cell in (0, 1) else math.inf
