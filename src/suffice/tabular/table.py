"""Reading the columns of a native table, whichever library it comes from."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from numpy.typing import NDArray

from suffice._utils.limits import validate_feature_count
from suffice.exceptions import SufficeError, format_feature_name
from suffice.space.domains import (
    MAX_EXACT_INTEGER,
    FeatureValue,
    is_number,
    normalize_value,
    sort_categories,
)
from suffice.space.space import FeatureName
from suffice.tabular.columns import Column, build_column, map_column
from suffice.tabular.conventions import InputConventions, match_columns, validate_unique_labels
from suffice.tabular.layouts import (
    SparseLayout,
    TableLayout,
    build_array_layout,
    build_frame_layout,
)


@dataclass(frozen=True)
class ObservedValues:
    """The values in one column of a table.

    Attributes
    ----------
    numbers
        The values that are not missing, possibly with repeats; None for a categorical column.
    categories
        The sorted distinct values of a categorical column, without missing.
    has_missing
        Whether any value is missing.
    """

    numbers: NDArray[np.float64] | None
    categories: tuple[FeatureValue, ...]
    has_missing: bool


class Table:
    """A validated native table. It shares memory with the original: see `copy`.

    Parameters
    ----------
    data
        A pandas or Polars frame, a sparse matrix, or anything that converts to a 2-D array.
    subject
        The description of `data` in error messages.

    Attributes
    ----------
    native
        The frame, array or CSC matrix.
    names
        The column labels of a frame, or None.
    layout
        The container and column types.
    row_count, column_count
        The shape.

    Raises
    ------
    SufficeError
        If `data` is not a table, is empty, has duplicate labels, or has too many columns.
    """

    def __init__(self, data: Any, subject: str = "`data`") -> None:
        self.names: tuple[FeatureName, ...] | None = None
        self.layout: TableLayout
        if is_pandas_dataframe(data) or is_polars_dataframe(data):
            self.names = tuple(data.columns)
            validate_unique_labels(self.names, subject)
            self.layout = build_frame_layout(data)
        elif is_sparse(data):
            self.layout = SparseLayout((data.dtype,) * data.shape[-1], type(data))
        else:
            data = _convert_to_matrix(data, subject)
            self.layout = build_array_layout(data.dtype, data.shape[1])
        if 0 in data.shape:
            raise SufficeError(f"{subject} is empty: its shape is {data.shape}. Pass some rows.")
        validate_feature_count(data.shape[1], subject)
        self.native = data.tocsc() if is_sparse(data) else data
        self.row_count: int = data.shape[0]
        self.column_count: int = data.shape[1]

    @property
    def is_numeric_matrix(self) -> bool:
        """Whether this is a matrix of numbers, in which libraries read categories as codes."""
        return self.names is None and self.native.dtype.kind in "biuf"

    def copy(self) -> Table:
        """Return a copy that later changes to the user's table do not affect."""
        return Table(copy_native_table(self.native))

    def exclude_ignored_column(self, conventions: InputConventions) -> Table:
        """Return a table without `conventions.ignored_column`, or this one if it has none."""
        ignored = conventions.ignored_column
        if ignored is None or self.names is None or ignored not in self.names:
            return self
        return Table(nw.from_native(self.native, eager_only=True).drop(str(ignored)).to_native())

    def take_rows(self, rows: slice | NDArray[np.intp]) -> Table:
        """Return a table of the rows at the positions `rows`."""
        return Table((self.native.iloc if is_pandas_dataframe(self.native) else self.native)[rows])

    def find_input_columns(
        self, names: tuple[FeatureName, ...] | None, count: int, conventions: InputConventions
    ) -> list[int]:
        """Match a model's inputs to columns: by name if both have names, and else by position.

        Parameters
        ----------
        names
            The names of the inputs, or None.
        count
            The number of inputs.
        conventions
            The model's input conventions.

        Returns
        -------
        list of int
            The index of the column of each input.

        Raises
        ------
        SufficeError
            If the names or the numbers of columns differ.
        """
        if names is not None and self.names is not None:
            return match_columns(self.names, names, conventions, "`data`")
        if self.column_count != count:
            raise SufficeError(
                f"`data` has {self.column_count} columns, but the model takes {count}. "
                "Pass exactly the columns that it was trained on."
            )
        return list(range(count))

    def observe_column(self, index: int, conventions: InputConventions) -> ObservedValues:
        """Collect the values of a column, to infer its domain from.

        Parameters
        ----------
        index
            The index of the column.
        conventions
            The model's input conventions, which give the meaning of an absent sparse cell.

        Returns
        -------
        ObservedValues
            The numbers or categories. A Boolean column has both categories.

        Raises
        ------
        SufficeError
            If a cell of the column is not a scalar.
        """
        if self.names is not None:
            series = self._get_series(index)
            if series.dtype.is_numeric():
                return _observe_numbers(series.cast(nw.Float64).to_numpy())
            is_categorical = series.dtype in (nw.Categorical, nw.Enum)
            try:
                return _observe_objects(series.to_list(), is_categorical=is_categorical)
            except SufficeError as error:
                raise SufficeError(f"In column {series.name!r} of `data`: {error}") from None
        if is_sparse(self.native):
            start, stop = self.native.indptr[index : index + 2]
            numbers = self.native.data[start:stop]
            if len(numbers) < self.row_count:
                numbers = np.append(numbers, np.nan if conventions.absent_is_missing else 0)
            return _observe_numbers(numbers)
        column = self.native[:, index]
        if column.dtype.kind in "iuf":
            return _observe_numbers(column)
        return _observe_objects(column.tolist())

    def read_column(self, index: int, conventions: InputConventions) -> Column:
        """Read a column as the model does.

        Parameters
        ----------
        index
            The index of the column.
        conventions
            The model's input conventions.

        Returns
        -------
        Column
            An array if float64 represents every cell, and otherwise a `DictionaryColumn`.
        """
        if is_sparse(self.native):
            return self._read_sparse_column(index, conventions)
        rounds_integers = conventions.casts_integers_to_float32
        if self.names is not None:
            cells = self._get_series(index)
            if not cells.dtype.is_numeric():
                return build_column(cells.to_list())
            is_integer = cells.dtype.is_integer()
            numbers = cells.cast(nw.Float64).to_numpy()
        else:
            cells = self.native[:, index]
            if cells.dtype.kind not in "iuf":
                return build_column(cells.tolist())
            is_integer = cells.dtype.kind != "f"
            numbers = cells.astype(np.float32) if is_integer and rounds_integers else cells
        numbers = np.asarray(numbers, np.float64)
        if is_integer and not rounds_integers and (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return build_column(cells.tolist() if self.names is None else cells.to_list())
        return numbers

    def read_matrix(self, indices: list[int], conventions: InputConventions) -> NDArray[np.float64]:
        """Read some numeric columns as the model does.

        Parameters
        ----------
        indices
            The indices of the columns.
        conventions
            The model's input conventions.

        Returns
        -------
        ndarray of shape (row_count, len(indices))
            The values, with NaN for missing.
        """
        if is_sparse(self.native):
            stored = self.native[:, indices].tocoo()
            matrix = np.full(stored.shape, np.nan if conventions.absent_is_missing else 0.0)
            matrix[stored.row, stored.col] = stored.data
            return matrix
        frame = self.native if self.names is None else nw.from_native(self.native, eager_only=True)
        matrix = np.asarray(frame[:, indices])
        is_rounded = conventions.casts_integers_to_float32 and matrix.dtype.kind in "iu"
        return (matrix.astype(np.float32) if is_rounded else matrix).astype(float)

    def has_same_cells(self, other: Table) -> bool:
        """Return whether `other` has the same values, whatever its container and types."""
        if self.is_numeric_matrix and other.is_numeric_matrix:
            first, second = (
                table.read_matrix(list(range(table.column_count)), InputConventions())
                for table in (self, other)
            )
            return np.array_equal(first, second, equal_nan=True)
        return self._read_cells() == other._read_cells()

    def list_missing_markers(self, index: int) -> list[Any]:
        """List the representations of a missing value that a column uses.

        Parameters
        ----------
        index
            The index of the column.

        Returns
        -------
        list
            Empty if the column's type has only one representation. Otherwise those that occur,
            such as None and NaN, or the container's default if none does.
        """
        dtype = self.layout.dtypes[index]
        if is_polars_dataframe(self.native):
            if not dtype.is_float():
                return []
            column = self.native.to_series(index)
            markers: list[Any] = [np.nan] if column.is_nan().any() else []
            if column.has_nulls():
                markers.append(None)
        elif isinstance(dtype, np.dtype) and dtype.kind == "O":
            column = self._get_series(index).to_native() if self.names else self.native[:, index]
            markers = [cell for cell in set(column.tolist()) if normalize_value(cell) is None]
        else:  # a row can still supply None for a string column
            return [dtype.na_value] if str(dtype).startswith("str") else []
        distinct = {str(marker): marker for marker in markers}  # NaN objects are unequal
        return sorted(distinct.values(), key=str) or [self.layout.missing_marker]

    def get_dtype_categories(self, index: int) -> tuple[FeatureValue, ...] | None:
        """Return the categories of a column that has a categorical type.

        Parameters
        ----------
        index
            The index of the column.

        Returns
        -------
        tuple or None
            The categories: in the order of their codes for pandas and for a Polars `Enum`, and
            otherwise sorted. None if the column has another type.
        """
        if self.names is None:
            return None
        series = self._get_series(index)
        if series.dtype not in (nw.Categorical, nw.Enum):
            return None
        if is_pandas_dataframe(self.native) or series.dtype == nw.Enum:
            return tuple(map(normalize_value, series.to_native().dtype.categories))
        return self.observe_column(index, InputConventions()).categories

    def _get_series(self, index: int) -> Any:
        """Return a column of a frame as a Narwhals series."""
        if is_pandas_dataframe(self.native):  # Wrapping the frame takes time for each column.
            return nw.from_native(self.native.iloc[:, index], series_only=True)
        return nw.from_native(self.native, eager_only=True)[:, index]

    def _read_sparse_column(self, index: int, conventions: InputConventions) -> Column:
        """Return a column of a sparse matrix as a dense array, summing duplicate entries."""
        start, stop = self.native.indptr[index : index + 2]
        rows, stored = self.native.indices[start:stop], self.native.data[start:stop]
        numbers = np.bincount(rows, stored, self.row_count).astype(float)
        if conventions.absent_is_missing:
            numbers[np.bincount(rows, minlength=self.row_count) == 0] = np.nan
        return numbers

    def _read_cells(self) -> list[list[FeatureValue]]:
        """Return the normalized values of each column."""
        columns = (self.read_column(i, InputConventions()) for i in range(self.column_count))
        return [map_column(column, normalize_value, object).tolist() for column in columns]


def is_sparse(table: Any) -> bool:
    """Return whether `table` is a SciPy sparse matrix, without importing SciPy."""
    return type(table).__module__.startswith("scipy.sparse")


def copy_native_table(table: Any) -> Any:
    """Return a copy of a frame, an array or a sparse matrix."""
    return table.clone() if is_polars_dataframe(table) else table.copy()


def detach_tensor(table: Any) -> Any:
    """Return `table`, detached if it is a PyTorch tensor with a gradient, which NumPy rejects."""
    return table.detach() if getattr(table, "requires_grad", False) is True else table


def find_missing_markers(table: Table, names: tuple[FeatureName, ...]) -> dict[int, Any]:
    """Find how `data` represents missing values, in the columns whose type has several ways.

    Parameters
    ----------
    table
        The user's `data`.
    names
        The name of each of its columns, for error messages.

    Returns
    -------
    dict
        The marker, such as None or NaN, by column index.

    Raises
    ------
    SufficeError
        If a column mixes two markers.
    """
    marker_by_index = {}
    for index, name in enumerate(names):
        markers = table.list_missing_markers(index)
        if len(markers) > 1:
            raise SufficeError(
                f"{format_feature_name(name)} has both {markers[0]} and {markers[1]} in `data`, "
                "and the model may tell them apart. Write every missing value in it the same way."
            )
        if markers:
            marker_by_index[index] = markers[0]
    return marker_by_index


def _convert_to_matrix(data: Any, subject: str) -> NDArray[Any]:
    """Return a nested list or an array-like object as a 2-D array, or raise if it is not one."""
    is_nested_list = isinstance(data, list | tuple)
    if is_nested_list:
        matrix = np.asarray(data, object)  # NumPy would convert mixed cells to strings
    else:
        matrix = np.asarray(detach_tensor(data) if hasattr(data, "__array__") else None)
    if matrix.ndim != 2:
        dimensions = f"{matrix.ndim}-D " if matrix.ndim else ""
        raise SufficeError(
            f"{subject} must be a pandas or Polars frame, a 2-D array or a sparse matrix, not a "
            f"{dimensions}{type(data).__name__}. Read or collect the rows into one of those."
        )
    if type(data) in (list, tuple) and all(map(is_number, matrix.flat)):
        return np.array(matrix.tolist())
    return matrix


def _observe_numbers(column: Any) -> ObservedValues:
    """Return the observed values of a numeric column."""
    numbers = np.asarray(column, dtype=np.float64)
    is_missing = np.isnan(numbers)
    return ObservedValues(numbers[~is_missing], (), bool(is_missing.any()))


def _observe_objects(cells: list[Any], *, is_categorical: bool = False) -> ObservedValues:
    """Return the observed values of a column of objects, which may all be numbers."""
    distinct = set(map(normalize_value, cells))
    present = distinct - {None}
    if present and all(isinstance(value, bool) for value in present):
        present = {False, True}
    elif not is_categorical and all(map(is_number, present)):
        return _observe_numbers(list(distinct))
    return ObservedValues(None, sort_categories(present), None in distinct)
