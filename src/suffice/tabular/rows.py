"""Reading the user's rows, and building counterexamples of the same type."""

import math
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import (
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_polars_series,
)

from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.space.domains import is_number, normalize_value
from suffice.space.space import FeatureName, Row
from suffice.tabular.conventions import InputConventions, match_columns
from suffice.tabular.layouts import (
    SparseLayout,
    TableLayout,
    build_array_layout,
    build_frame_layout,
    is_float32,
)
from suffice.tabular.table import detach_tensor, is_sparse


class _ParsedRow(NamedTuple):
    """A native row's cells in its own column order, and how to build another like it."""

    labels: tuple[FeatureName, ...] | None
    cells: Sequence[Any]
    build_native: Callable[[list[Any]], Any]
    missing_marker: Any = math.nan
    float_columns: Container[FeatureName] | None = None  # if only they can hold both NaN and None
    is_pandas_frame: bool = False  # its column types determine how a Pipeline's steps round


class UserRow(NamedTuple):
    """A row of a question, with what is needed to return other values in the same type.

    Attributes
    ----------
    values
        The normalized value of each feature, in the order of the space.
    original
        The row as the user gave it.
    column_indices
        For each of the model's columns, the index of that column in `original`.
    conventions
        The model's input conventions.
    """

    values: Row
    original: _ParsedRow
    column_indices: Sequence[int]
    conventions: InputConventions

    def build_native_row(self, values: Row) -> Any:
        """Build a row of the same type as this one.

        Parameters
        ----------
        values
            The value of each feature.

        Returns
        -------
        object
            A Series, one-row frame, dict, list or array, with this row's labels and column order.
        """
        conventions, original = self.conventions, self.original
        if conventions.grouping:
            values = conventions.grouping.encode_row(values)
        cells = list(original.cells)
        for column, (index, value) in enumerate(zip(self.column_indices, values, strict=True)):
            if value is None:
                value = conventions.missing_markers.get(column, original.missing_marker)
            elif conventions.grouping and type(cells[index]) is bool and value in (0, 1):
                value = bool(value)
            elif column in (conventions.float32_columns or ()):
                # A narrow integer column that cannot hold the value must not widen to float64.
                if original.is_pandas_frame and value != cells[index]:
                    value = np.float32(value)
                elif type(value) is float:
                    value = float(np.float32(value))
            cells[index] = value
        return original.build_native(cells)


def read_row(row: Any, names: tuple[FeatureName, ...], conventions: InputConventions) -> UserRow:
    """Read one row of a question.

    Parameters
    ----------
    row
        A Series, a one-row table, a dict, a list, a tuple or a 1-D array. A `UserRow` is returned
        unchanged.
    names
        The names of the features.
    conventions
        The model's input conventions.

    Returns
    -------
    UserRow
        The row's values in the order of `names`.

    Raises
    ------
    SufficeError
        If `row` is not a row, if its columns are not the model's, or if the model would read it
        differently from `data`.
    """
    if type(row) is UserRow:
        return row
    _validate_float_precision(row, conventions)
    # A model never receives a list or a dict, so those may use any missing marker.
    allows_any_marker = (
        isinstance(row, list | tuple | dict) and not conventions.has_strict_missing_markers
    )
    column_names = conventions.get_column_names(names)
    return _align_row(_parse_row(row, conventions), column_names, conventions, allows_any_marker)


def read_rows(
    items: Any, names: tuple[FeatureName, ...], conventions: InputConventions
) -> list[UserRow]:
    """Read every row of a table or of a list.

    Parameters
    ----------
    items
        A native table, or a list of rows as `read_row` takes them.
    names
        The names of the features.
    conventions
        The model's input conventions.

    Returns
    -------
    list of UserRow
        The rows. Those of a pandas frame are rebuilt as Series, and those of a Polars frame as
        one-row frames.

    Raises
    ------
    SufficeError
        If `items` has another type, or if `read_row` would reject a row.
    """
    if is_sparse(items):
        matrix = items.tocsr()
        items = [matrix[[index]] for index in range(matrix.shape[0])]
    if isinstance(items, list | tuple):
        return [read_row(row, names, conventions) for row in items]
    _validate_float_precision(items, conventions)
    column_names = conventions.get_column_names(names)
    column_indices: Sequence[int] = ()
    if is_polars_dataframe(items) or is_pandas_dataframe(items):
        rows = (
            _parse_polars_rows(items) if is_polars_dataframe(items) else _parse_pandas_rows(items)
        )
        column_indices = match_columns(tuple(items.columns), column_names, conventions, "`items`")
    elif len(getattr(items, "shape", ())) == 2:
        rows = _parse_array_rows(items, items.shape[1:], conventions)
    else:
        shape = f" of shape {items.shape}" if hasattr(items, "shape") else ""
        raise SufficeError(
            "`items` must be a frame, a 2-D array, a sparse matrix or a list of rows, not a "
            f"{type(items).__name__}{shape}."
        )
    return [
        _align_row(
            row, column_names, conventions, allows_any_marker=False, column_indices=column_indices
        )
        for row in rows
    ]


def build_user_row(
    values: Row, names: tuple[FeatureName, ...], conventions: InputConventions
) -> UserRow:
    """Wrap values that have already been validated, such as those of a record.

    Parameters
    ----------
    values
        The normalized value of each feature.
    names
        The names of the features.
    conventions
        The model's input conventions.

    Returns
    -------
    UserRow
        A row whose native type is a dict.
    """
    column_names = conventions.get_column_names(names)
    cells = conventions.grouping.encode_row(values) if conventions.grouping else values
    original = _ParsedRow(column_names, cells, partial(_build_dict, column_names))
    return UserRow(values, original, range(len(column_names)), conventions)


def _align_row(
    row: _ParsedRow,
    names: tuple[FeatureName, ...],
    conventions: InputConventions,
    allows_any_marker: bool,
    column_indices: Sequence[int] = (),
) -> UserRow:
    """Validate `row`, order its cells as the columns `names`, and decode its one-hot groups."""
    cells = row.cells
    if row.labels is None:
        if conventions.requires_names:
            raise SufficeError(
                "The model's file does not give the order of its features. Give rows with names, "
                "such as dicts, or pass `Explainer(feature_names=...)`."
            )
        if len(cells) != len(names):
            raise SufficeError(
                f"A row has {len(cells)} values, but there are {len(names)} features. "
                f"Give one for each of {format_values(names)}."
            )
    elif row.labels != names:
        column_indices = column_indices or match_columns(row.labels, names, conventions, "A row")
        cells = [cells[index] for index in column_indices]
    values = tuple(map(normalize_value, cells))
    if conventions.category_encoding:
        is_array = row.labels is None and all(value is None or is_number(value) for value in values)
        conventions.validate_category_encoding(is_array=is_array)
    if conventions.missing_markers and None in values and not allows_any_marker:
        for index, marker in conventions.missing_markers.items():
            has_two_markers = row.float_columns is None or names[index] in row.float_columns
            if has_two_markers and values[index] is None and str(cells[index]) != str(marker):
                raise SufficeError(
                    f"{format_feature_name(names[index])} is {cells[index]} in this row, but the "
                    f"model's missing value there is {marker}, and it may tell them apart. "
                    f"Write {marker}."
                )
    if conventions.grouping:
        values = conventions.grouping.decode_row(values)
    return UserRow(values, row, column_indices or range(len(names)), conventions)


def _validate_float_precision(rows: Any, conventions: InputConventions) -> None:
    """Reject float32 rows for a Pipeline that was loaded without any float32 column."""
    if conventions.float32_columns is None or conventions.float32_columns:
        return
    dtypes = [rows.dtype] if hasattr(rows, "dtype") else set(getattr(rows, "dtypes", ()))
    if any(map(is_float32, dtypes)):
        raise SufficeError(
            "These rows are float32, in which the Pipeline's steps round differently. "
            "Pass `Explainer(data=...)` with the same column types, or convert the rows."
        )


def _parse_row(row: Any, conventions: InputConventions) -> _ParsedRow:
    """Split a single native row into its labels and cells."""
    if type(row) is np.ndarray and row.ndim == 1 and row.size:
        return _parse_array_rows(row, row.shape, conventions)[0]
    if is_pandas_series(row):
        build = partial(_build_pandas_series, type(row), row.index, row.name, row.dtype)
        return _ParsedRow(tuple(row.index.tolist()), row.tolist(), build)
    if isinstance(row, list | tuple):
        sequence_type = list if isinstance(row, list) else tuple
        if conventions.casts_integers_to_float32 and all(
            isinstance(cell, int | np.integer) for cell in row
        ):
            row = np.array(row).astype(np.float32).tolist()
        return _ParsedRow(None, row, sequence_type)
    if isinstance(row, Mapping) and not is_sparse(row):  # a DOK matrix is a dict
        return _ParsedRow(tuple(row), list(row.values()), partial(_build_dict, tuple(row)))
    shape = getattr(row, "shape", ())
    if not shape or shape[:-1] not in ((), (1,)):
        actual = f"a table of shape {shape}" if shape else repr(row)
        raise SufficeError(
            f"A row must be a Series, a one-row frame, a dict or a 1-D array, not {actual}. "
            "Select one row, as in `data.iloc[0]` or `data[0]`."
        )
    if is_pandas_dataframe(row):
        cells = row.astype(object).to_numpy()[0].tolist()
        build = partial(_build_pandas_frame, build_frame_layout(row), row.index)
        return _ParsedRow(tuple(row.columns), cells, build, is_pandas_frame=True)
    if is_polars_dataframe(row):
        return _ParsedRow(
            tuple(row.columns),
            row.row(0),
            build_frame_layout(row).build_single_row,
            missing_marker=None,
            float_columns=_find_float_columns(row),
        )
    if is_polars_series(row):
        build = partial(type(row), row.name, strict=False)
        return _ParsedRow(None, row.to_list(), build, missing_marker=None)
    if is_sparse(row):
        return _parse_sparse_row(row, conventions)
    return _parse_array_rows(row, shape, conventions)[0]


def _parse_sparse_row(row: Any, conventions: InputConventions) -> _ParsedRow:
    """Parse a sparse matrix of one row."""
    stored = row.tocoo(copy=True)
    stored.sum_duplicates()
    cells = np.full(row.shape[-1], np.nan if conventions.absent_is_missing else 0.0)
    cells[stored.col] = stored.data
    layout = SparseLayout((row.dtype,) * len(cells), type(row), conventions.absent_is_missing)
    return _ParsedRow(None, cells.tolist(), partial(_build_array, layout, row.shape))


def _parse_array_rows(
    array: Any, row_shape: tuple[int, ...], conventions: InputConventions
) -> list[_ParsedRow]:
    """Parse the rows of an array or a PyTorch tensor, each to be rebuilt with `row_shape`."""
    rows = np.asarray(detach_tensor(array)).reshape(-1, row_shape[-1])
    if conventions.casts_integers_to_float32 and rows.dtype.kind in "iu":
        rows = rows.astype(np.float32)
    if hasattr(array, "new_tensor"):
        build = partial(_build_tensor, array.new_tensor, row_shape)
    else:
        build = partial(_build_array, build_array_layout(rows.dtype, rows.shape[1]), row_shape)
    return [_ParsedRow(None, cells, build) for cells in rows.tolist()]


def _parse_pandas_rows(frame: Any) -> list[_ParsedRow]:
    """Parse the rows of a pandas frame, each to be rebuilt as a Series."""
    labels = tuple(frame.columns)
    build = partial(_build_pandas_series, sys.modules["pandas"].Series, frame.columns)
    common_dtype = frame[:0].to_numpy().dtype
    rows = zip(frame.index.tolist(), frame.to_numpy(object).tolist(), strict=True)
    return [_ParsedRow(labels, cells, partial(build, name, common_dtype)) for name, cells in rows]


def _parse_polars_rows(frame: Any) -> list[_ParsedRow]:
    """Parse the rows of a Polars frame, each to be rebuilt as a one-row frame."""
    labels, float_columns = tuple(frame.columns), _find_float_columns(frame)
    build = partial(_build_polars_row, frame.clone(), build_frame_layout(frame))
    return [
        _ParsedRow(labels, cells, partial(build, index), None, float_columns)
        for index, cells in enumerate(frame.rows())
    ]


def _find_float_columns(frame: Any) -> set[FeatureName]:
    """Return the labels of the floating-point columns of a Polars frame."""
    return {name for name, dtype in frame.schema.items() if dtype.is_float()}


# The builders are module-level functions, and not closures, so that a question can be pickled.


def _build_dict(labels: tuple[FeatureName, ...], cells: list[Any]) -> dict[FeatureName, Any]:
    """Return `cells` as a dict."""
    return dict(zip(labels, cells, strict=True))


def _build_array(layout: TableLayout, shape: tuple[int, ...], cells: list[Any]) -> Any:
    """Return `cells` as a dense or sparse array."""
    return layout.build_single_row(cells).reshape(shape)


def _build_tensor(
    new_tensor: Callable[[Any], Any], shape: tuple[int, ...], cells: list[Any]
) -> Any:
    """Return `cells` as a PyTorch tensor."""
    return new_tensor(cells).reshape(shape)


def _build_pandas_series(
    series_type: type, index: Any, name: FeatureName, dtype: Any, cells: list[Any]
) -> Any:
    """Return `cells` as a pandas Series."""
    numpy_dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(object)
    array = build_array_layout(numpy_dtype, len(cells)).build_single_row(cells)[0]
    return series_type(array, index=index, name=name, dtype=array.dtype)


def _build_pandas_frame(layout: TableLayout, index: Any, cells: list[Any]) -> Any:
    """Return `cells` as a one-row pandas frame."""
    return layout.build_single_row(cells).set_axis(index)


def _build_polars_row(frame: Any, layout: TableLayout, index: int, cells: list[Any]) -> Any:
    """Return `cells` as a one-row Polars frame, which is a slice of `frame` if unchanged."""
    return frame[index] if tuple(cells) == frame.row(index) else layout.build_single_row(cells)
