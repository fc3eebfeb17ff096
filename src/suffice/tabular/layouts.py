"""Building native tables with the same container and column types as the user's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from suffice.space.domains import FeatureValue, is_number, normalize_value
from suffice.space.space import FeatureName
from suffice.tabular.columns import (
    Column,
    DictionaryColumn,
    as_dictionary_column,
    encode_dictionary,
    map_column,
)
from suffice.tabular.conventions import InputConventions

_NARROW_DTYPE_NAMES = {"bool", "boolean", "int8", "int16", "uint8", "uint16", "float16"}
_SINGLE_ROW_CODES = np.zeros(1, np.intp)


@dataclass(frozen=True)
class TableLayout(ABC):
    """A container type with column types, which builds native tables.

    A value is never rounded to fit its column: the column's type is widened instead.

    Attributes
    ----------
    dtypes
        The library's own data type of each column.
    missing_marker
        The usual representation of a missing value in this container.
    """

    dtypes: tuple[Any, ...]
    missing_marker: ClassVar[Any] = math.nan

    def with_float_columns(
        self, indices: Collection[int], float32_indices: Container[int] = ()
    ) -> TableLayout:
        """Return a layout in which some columns can hold any number.

        Parameters
        ----------
        indices
            The columns to convert to floating point.
        float32_indices
            Those among them that become float32. A float32 column also remains so.

        Returns
        -------
        TableLayout
            A copy with the new column types.
        """
        dtypes = list(self.dtypes)
        for index in indices:
            use_float32 = index in float32_indices or is_float32(dtypes[index])
            dtypes[index] = self._get_float_dtype(dtypes[index], use_float32=use_float32)
        return replace(self, dtypes=tuple(dtypes))

    def build_single_row(self, cells: Sequence[Any]) -> Any:
        """Return a native table whose only row is `cells`."""
        return self.build_table([_wrap_cell(cell) for cell in cells])

    def build_table(self, columns: Sequence[Column]) -> Any:
        """Return a native table of `columns`, with types wide enough for every row."""
        native_columns = map(self._build_native_column, self.dtypes, columns, strict=True)
        return self._assemble_table(list(native_columns))

    def build_tables(self, columns: Sequence[Column]) -> Iterator[tuple[Any, Any]]:
        """Build native tables in which no row's values change the types of another row.

        In a single table, one row's missing value could turn another's 2 into 2.0, and change its
        score. Rows are therefore partitioned by the columns that they widen.

        Parameters
        ----------
        columns
            The values of each column.

        Yields
        ------
        rows : slice or ndarray
            The indices of the rows in the table.
        table
            The native table.
        """
        native_columns = list(map(self._build_native_column, self.dtypes, columns, strict=True))
        widened = [i for i, column in enumerate(native_columns) if column.dtype != self.dtypes[i]]
        if not widened:
            yield slice(None), self._assemble_table(native_columns)
            return
        masks = [self._find_widening_rows(self.dtypes[i], columns[i]) for i in widened]
        _, partitions = np.unique(np.column_stack(masks), axis=0, return_inverse=True)
        for partition in range(partitions.max() + 1):
            rows = np.flatnonzero(partitions == partition)
            yield rows, self.build_table([encode_dictionary(column, rows) for column in columns])

    @abstractmethod
    def _build_native_column(self, dtype: Any, column: Column) -> Any:
        """Return a native column of type `dtype`, or of a wider one if a value would change."""

    @abstractmethod
    def _assemble_table(self, columns: list[Any]) -> Any:
        """Return a native table of native `columns`."""

    def _get_float_dtype(self, dtype: Any, *, use_float32: bool) -> Any:
        """Return the type that replaces `dtype` in a column that must hold any number."""
        if not isinstance(dtype, np.dtype):  # scikit-learn converts a nullable column to float64
            return np.dtype(float)
        if dtype.kind == "O":
            return dtype
        return np.dtype(np.float32 if use_float32 else float)

    def _find_widening_rows(self, dtype: Any, column: Column) -> NDArray[np.bool]:
        """Return the mask of the rows whose value does not fit `dtype`."""
        dictionary, codes = encode_dictionary(column)
        dtypes = [self._build_native_column(dtype, _wrap_cell(cell)).dtype for cell in dictionary]
        return np.array([cell_dtype != dtype for cell_dtype in dtypes]).take(codes)


@dataclass(frozen=True)
class ArrayLayout(TableLayout):
    """The layout of a 2-D NumPy array, whose columns all have one type."""

    def with_float_columns(
        self, indices: Collection[int], float32_indices: Container[int] = ()
    ) -> TableLayout:
        if not indices:
            return self
        all_indices = range(len(self.dtypes))
        return super().with_float_columns(all_indices, all_indices if float32_indices else ())

    def build_single_row(self, cells: Sequence[Any]) -> Any:
        row = _build_numpy_column(self.dtypes[0], DictionaryColumn(cells, np.arange(len(cells))))
        return self._assemble_table([row[None]])

    def _build_native_column(self, dtype: Any, column: Column) -> NDArray[Any]:
        return _build_numpy_column(dtype, column)

    def _assemble_table(self, columns: list[Any]) -> Any:
        return np.column_stack(columns)


@dataclass(frozen=True)
class SparseLayout(ArrayLayout):
    """The layout of a SciPy sparse matrix.

    Attributes
    ----------
    matrix_type
        The class of the matrix.
    absent_is_missing
        Whether the cells that are not stored are the missing ones, and not the zeros.
    """

    matrix_type: type
    absent_is_missing: bool = False

    def _assemble_table(self, columns: list[Any]) -> Any:
        from scipy.sparse import coo_array

        dense = np.column_stack(columns)
        stored = np.nonzero(~np.isnan(dense) if self.absent_is_missing else dense)
        coordinates = np.array(stored, np.int32)  # scikit-learn's trees reject wider indices
        return self.matrix_type(coo_array((dense[stored], tuple(coordinates)), shape=dense.shape))


@dataclass(frozen=True)
class PandasLayout(TableLayout):
    """The layout of a pandas frame whose columns have the labels `names`."""

    names: tuple[FeatureName, ...]

    def _build_native_column(self, dtype: Any, column: Column) -> Any:
        import pandas as pd

        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return _build_numpy_column(dtype, column)
        dictionary, codes = as_dictionary_column(column)
        if isinstance(dtype, pd.CategoricalDtype):
            present = [cell for cell in dictionary if normalize_value(cell) is not None]
            if new_categories := [cell for cell in present if cell not in dtype.categories]:
                dtype = pd.CategoricalDtype([*dtype.categories, *new_categories], dtype.ordered)
        try:
            distinct = pd.array(dictionary, dtype)
        except TypeError, ValueError, OverflowError:
            distinct = None
        if distinct is None or not _has_same_values(distinct.tolist(), dictionary):
            distinct = pd.Series(dictionary).array
        return pd.Series(distinct.take(codes), dtype=distinct.dtype, copy=False)

    def _assemble_table(self, columns: list[Any]) -> Any:
        import pandas as pd

        return pd.DataFrame(dict(zip(self.names, columns, strict=True)), copy=False)


@dataclass(frozen=True)
class PolarsLayout(TableLayout):
    """The layout of a Polars frame whose columns have the labels `names`."""

    names: tuple[str, ...]
    missing_marker: ClassVar[Any] = None

    def _get_float_dtype(self, dtype: Any, *, use_float32: bool) -> Any:
        import polars as pl

        return pl.Float32() if use_float32 else pl.Float64()

    def _build_native_column(self, dtype: Any, column: Column) -> Any:
        import polars as pl

        if dtype == pl.Float64 and not isinstance(column, DictionaryColumn):
            return pl.Series(column)
        dictionary, codes = as_dictionary_column(column)
        # Only a float column can hold NaN, so in any other it becomes null.
        cells = list(dictionary if dtype.is_float() else map(normalize_value, dictionary))
        distinct = pl.Series(cells, strict=False)
        with suppress(pl.exceptions.PolarsError):
            converted = distinct if distinct.dtype == dtype else distinct.cast(dtype)
            if _has_same_values(converted, cells):
                distinct = converted
        return distinct if len(codes) == len(cells) == 1 else distinct.gather(codes)

    def _assemble_table(self, columns: list[Any]) -> Any:
        import polars as pl

        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))


def is_float32(dtype: Any) -> bool:
    """Return whether `dtype` is the float32 of NumPy, pandas or Polars."""
    return getattr(dtype, "itemsize", 4) == 4 and str(dtype).lower().startswith("float32")


def is_promoted_to_float32(dtype: Any) -> bool:
    """Return whether `dtype` is promoted to float32 by a float32 column beside it."""
    return str(dtype).lower() in _NARROW_DTYPE_NAMES


def build_array_layout(dtype: np.dtype[Any], column_count: int) -> ArrayLayout:
    """Return the layout of an array of `dtype`, or of objects if that is not numeric."""
    return ArrayLayout((dtype if dtype.kind in "biuf" else np.dtype(object),) * column_count)


def build_frame_layout(frame: Any) -> TableLayout:
    """Return the layout of a pandas or Polars frame."""
    layout_type = PolarsLayout if type(frame).__module__.startswith("polars") else PandasLayout
    return layout_type(tuple(frame.dtypes), tuple(frame.columns))


def infer_layout(
    samples: Sequence[list[FeatureValue]], names: tuple[FeatureName, ...] | None
) -> TableLayout:
    """Return the layout that pandas or NumPy would infer, for use when there is no `data`.

    Parameters
    ----------
    samples
        Some values of each column.
    names
        The column labels, or None for an array.

    Returns
    -------
    TableLayout
        The layout of a pandas frame or of an array.
    """
    if names:
        import pandas as pd

        empty_columns = (pd.Series(sample)[:0] for sample in samples)
        return build_frame_layout(pd.DataFrame(dict(zip(names, empty_columns, strict=True))))
    values = [np.nan if value is None else value for sample in samples for value in sample]
    dtype = np.array(values).dtype if all(map(is_number, values)) else np.dtype(object)
    return build_array_layout(dtype, len(samples))


def build_model_table(
    columns: Sequence[Column], layout: TableLayout, conventions: InputConventions
) -> Any:
    """Build one native table to pass to a model.

    Parameters
    ----------
    columns
        The values of each feature.
    layout
        The container and column types that the model was trained on.
    conventions
        The model's one-hot groups, float32 columns and missing markers.

    Returns
    -------
    object
        A native table whose types are wide enough for every row.
    """
    return layout.build_table(_apply_conventions(columns, layout, conventions))


def build_model_tables(
    columns: Sequence[Column], layout: TableLayout, conventions: InputConventions
) -> Iterator[tuple[Any, Any]]:
    """Build native tables to pass to a model, partitioned as by `TableLayout.build_tables`.

    Parameters
    ----------
    columns, layout, conventions
        As for `build_model_table`.

    Returns
    -------
    iterator of tuple
        The indices of some rows, with their native table.
    """
    return layout.build_tables(_apply_conventions(columns, layout, conventions))


def _apply_conventions(
    columns: Sequence[Column], layout: TableLayout, conventions: InputConventions
) -> list[Column]:
    """Expand one-hot groups, round float32 columns, and write the model's missing markers."""
    if conventions.grouping:
        columns = conventions.grouping.encode_columns(columns)
    converted = []
    for index, column in enumerate(columns):
        if index in (conventions.float32_columns or ()):
            column = _round_to_float32(column)
        marker = conventions.missing_markers.get(index, layout.missing_marker)
        converted.append(_replace_missing(column, marker))
    return converted


def _round_to_float32(column: Column) -> Column:
    """Return a numeric column rounded to float32, as an array of float64."""
    if isinstance(column, DictionaryColumn):
        column = map_column(column, normalize_value, float)
    with np.errstate(over="ignore"):
        return column.astype(np.float32).astype(float)


def _replace_missing(column: Column, marker: Any) -> Column:
    """Return `column` with every missing value written as `marker`."""
    if not isinstance(column, DictionaryColumn):
        if not np.isnan(column).any():
            return column
        column = encode_dictionary(column)
    dictionary = [marker if normalize_value(cell) is None else cell for cell in column.dictionary]
    return DictionaryColumn(dictionary, column.codes)


def _wrap_cell(cell: Any) -> DictionaryColumn:
    """Return a column whose only row is `cell`."""
    return DictionaryColumn([cell], _SINGLE_ROW_CODES)


def _build_numpy_column(dtype: np.dtype[Any], column: Column) -> NDArray[Any]:
    """Return `column` as an array of `dtype`, or of a wider type if a value would change."""
    is_numeric = dtype.kind in "biuf"
    if is_numeric and not isinstance(column, DictionaryColumn):
        return _cast_if_lossless(column, dtype)
    dictionary, codes = as_dictionary_column(column)
    if is_numeric and all(is_number(cell) or normalize_value(cell) is None for cell in dictionary):
        numbers = [cell if is_number(cell) else math.nan for cell in dictionary]
        distinct = np.array(numbers, float if dtype.kind == "f" else None)
        return _cast_if_lossless(distinct, dtype).take(codes)
    return np.fromiter(dictionary, object, len(dictionary)).take(codes)


def _cast_if_lossless(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `numbers` cast to `dtype`, or unchanged if the cast would change a value."""
    if numbers.dtype in (dtype, object):
        return numbers
    with np.errstate(invalid="ignore", over="ignore"):
        converted = numbers.astype(dtype)
    return converted if np.array_equal(converted, numbers, equal_nan=True) else numbers


def _has_same_values(first: Iterable[Any], second: Iterable[Any]) -> bool:
    """Return whether two sequences of cells are equal once normalized."""
    return list(map(normalize_value, first)) == list(map(normalize_value, second))
