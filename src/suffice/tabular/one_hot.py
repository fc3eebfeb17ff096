"""Columns that the user has one-hot encoded, with each group of them treated as one feature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.space.domains import FeatureValue, normalize_value
from suffice.space.space import FeatureName, Row, Space
from suffice.tabular.columns import Column, encode_dictionary

DROPPED_CATEGORY = "(none)"  # the category that has no column, so that none is set
ALL_COLUMNS_SET = object()  # not a category: sets every column to 1, to probe the effect of each


@dataclass(frozen=True)
class OneHotGrouping:
    """The mapping between a table's columns and features, some of which are one-hot groups.

    The value of a group is the name of its column that is 1, `DROPPED_CATEGORY` if none is, or
    missing if all of its columns are missing.

    Attributes
    ----------
    columns
        The names of the columns, as the model and the user's rows have them.
    names
        The names of the features.
    column_indices
        The columns of each feature.
    grouped_features
        The indices of the features that are groups.
    off_value
        The value of a column that is not set: 0, or None if it is absent from a sparse matrix.
    """

    columns: tuple[FeatureName, ...]
    names: tuple[FeatureName, ...]
    column_indices: tuple[tuple[int, ...], ...]
    grouped_features: frozenset[int]
    off_value: FeatureValue = 0

    @classmethod
    def from_groups(
        cls, columns: tuple[FeatureName, ...], groups: Any, off_value: FeatureValue = 0
    ) -> OneHotGrouping:
        """Validate the user's `groups`, and build their grouping.

        Parameters
        ----------
        columns
            The names of all the columns.
        groups
            A mapping from the name of each group to the names of its columns.
        off_value
            The value of a column that is not set.

        Returns
        -------
        OneHotGrouping
            The grouping, in which each group takes the position of its first column.

        Raises
        ------
        SufficeError
            If a group is empty, has an unknown column, shares a column with another group, or
            has the name of a column outside the groups.
        """
        group_by_column = _assign_columns_to_groups(columns, groups)
        indices_by_name: dict[FeatureName, list[int]] = {}
        for index, column in enumerate(columns):
            if index not in group_by_column and column in groups:
                raise SufficeError(f"The group {column!r} has the name of a column. Rename it.")
            indices_by_name.setdefault(group_by_column.get(index, column), []).append(index)
        names = tuple(indices_by_name)
        column_indices = tuple(map(tuple, indices_by_name.values()))
        grouped = frozenset(feature for feature, name in enumerate(names) if name in groups)
        return cls(columns, names, column_indices, grouped, off_value)

    @property
    def group_columns(self) -> tuple[tuple[FeatureName, tuple[FeatureName, ...]], ...]:
        """The name of each group with the names of its columns, in feature order."""
        features = sorted(self.grouped_features)
        return tuple((self.names[feature], self.get_categories(feature)) for feature in features)

    def get_categories(self, feature: int) -> tuple[FeatureValue, ...]:
        """Return the categories of the group at index `feature`: the names of its columns."""
        return tuple(self.columns[index] for index in self.column_indices[feature])

    def decode_row(self, cells: Row) -> Row:
        """Convert a row of columns to a row of features.

        Parameters
        ----------
        cells
            The normalized value of each column.

        Returns
        -------
        Row
            The value of each feature.

        Raises
        ------
        SufficeError
            If a group is not one-hot.
        """
        return tuple(
            self.decode_category(feature, [cells[index] for index in indices])
            if feature in self.grouped_features
            else cells[indices[0]]
            for feature, indices in enumerate(self.column_indices)
        )

    def decode_category(self, feature: int, cells: Sequence[FeatureValue]) -> FeatureValue:
        """Return the category that one group's cells encode.

        Parameters
        ----------
        feature
            The index of the group.
        cells
            The normalized value of each of its columns.

        Returns
        -------
        FeatureValue
            The name of a column, `DROPPED_CATEGORY`, or None.

        Raises
        ------
        SufficeError
            If `cells` is not one-hot.
        """
        pairs = zip(self.get_categories(feature), cells, strict=True)
        set_cells = {name: cell for name, cell in pairs if cell != self.off_value}
        if not set_cells:
            return DROPPED_CATEGORY
        if list(set_cells.values()) == [1]:
            return next(iter(set_cells))
        if all(cell is None for cell in cells):
            return None
        off_description = "absent" if self.off_value is None else "0"
        raise SufficeError(
            f"The group {self.names[feature]!r} is not one-hot in a row that has {set_cells}. At "
            f"most one of its columns may be 1, and the others must be {off_description}."
        )

    def encode_row(self, values: Row) -> Row:
        """Convert a row of features to a row of columns.

        Parameters
        ----------
        values
            The value of each feature.

        Returns
        -------
        Row
            The value of each column.

        Raises
        ------
        SufficeError
            If a value is not a category of its group.
        """
        cells: list[FeatureValue] = [None] * len(self.columns)
        for feature, (indices, value) in enumerate(zip(self.column_indices, values, strict=True)):
            if feature in self.grouped_features:
                numbers = self._encode_group(feature, [value])[0].tolist()
                for index, number in zip(indices, numbers, strict=True):
                    cells[index] = int(number) if number == number else None
            else:
                cells[indices[0]] = value
        return tuple(cells)

    def encode_columns(self, columns: Sequence[Column]) -> list[Column]:
        """Expand each group's column of categories into its one-hot columns.

        Parameters
        ----------
        columns
            One column for each feature.

        Returns
        -------
        list of Column
            One column for each column of the table.

        Raises
        ------
        SufficeError
            If a value is not a category of its group.
        """
        encoded: dict[int, Column] = {}
        for feature, (indices, column) in enumerate(zip(self.column_indices, columns, strict=True)):
            if feature in self.grouped_features:
                dictionary, codes = encode_dictionary(column)
                cells = self._encode_group(feature, list(map(normalize_value, dictionary)))
                encoded.update(zip(indices, cells.T[:, codes], strict=True))
            else:
                encoded[indices[0]] = column
        return [encoded[index] for index in range(len(encoded))]

    def _encode_group(self, feature: int, values: Sequence[FeatureValue]) -> NDArray[np.float64]:
        """Return a row of the group's columns for each of `values`, with NaN for missing."""
        indices = {name: index for index, name in enumerate(self.get_categories(feature))}
        cells = np.full((len(values), len(indices)), self.off_value, float)
        for row, value in zip(cells, values, strict=True):
            if value is None:
                row[:] = np.nan
            elif value is ALL_COLUMNS_SET:
                row[:] = 1
            elif value in indices:
                row[indices[value]] = 1
            elif value != DROPPED_CATEGORY:
                raise SufficeError(
                    f"The group {self.names[feature]!r} has no category {value!r}. Its categories "
                    f"are its columns, {format_values(indices)}, and {DROPPED_CATEGORY!r}."
                )
        return cells


def _assign_columns_to_groups(
    columns: tuple[FeatureName, ...], groups: Any
) -> dict[int, FeatureName]:
    """Return the name of the group of each grouped column, by column index."""
    if not isinstance(groups, Mapping):
        raise SufficeError(
            "`groups` must be a dict from new names to lists of one-hot columns; "
            f"got a {type(groups).__name__}."
        )
    column_space = Space(columns, ())
    group_by_column: dict[int, FeatureName] = {}
    for name, members in groups.items():
        is_list = isinstance(members, Iterable) and not isinstance(members, str | Mapping)
        indices = column_space.get_indices(members) if is_list else []
        if not indices:
            raise SufficeError(
                f"The group {name!r} needs a list of its one-hot columns; got {members!r}."
            )
        if shared := [columns[index] for index in indices if index in group_by_column]:
            raise SufficeError(
                f"{format_feature_name(shared[0])} is in two groups. Keep it in one."
            )
        group_by_column |= dict.fromkeys(indices, name)
    return group_by_column
