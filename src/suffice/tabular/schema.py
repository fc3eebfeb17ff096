"""A serializable description of `data`, from which a table with the same types can be rebuilt."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from suffice.exceptions import SufficeError
from suffice.space.domains import Choices, Domain, FeatureValue
from suffice.space.space import FeatureName, Space
from suffice.tabular.columns import DictionaryColumn
from suffice.tabular.conventions import InputConventions
from suffice.tabular.layouts import (
    PandasLayout,
    PolarsLayout,
    SparseLayout,
    TableLayout,
    build_array_layout,
    build_model_table,
)
from suffice.tabular.one_hot import OneHotGrouping
from suffice.tabular.table import Table, is_sparse

type ColumnType = str | tuple[FeatureValue, ...]

_INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMERIC_DTYPES = ("bool", "float16", "float32", "float64", *_INTEGER_DTYPES)
# Beside one of these pandas types, a Pipeline's steps compute in float64, whatever its width.
NULLABLE_DTYPES = ("boolean", "Float32", "Int8", "Int16", "UInt8", "UInt16")


@dataclass(frozen=True)
class TableSchema:
    """The container and column types of `data`.

    A record needs them because a Pipeline's steps round according to a column's type, and because
    libraries recognize categorical columns by it.

    Attributes
    ----------
    kind
        "pandas", "polars", "array" or "sparse".
    columns
        The name of each column.
    types
        For each column, a name in `NUMERIC_DTYPES` or `NULLABLE_DTYPES`, "object", or the
        categories of a categorical type.
    nones
        The indices of the columns whose missing marker is None, and not NaN.
    """

    # The field names are keys of stored records.
    kind: str
    columns: tuple[FeatureName, ...]
    types: tuple[ColumnType, ...]
    nones: tuple[int, ...] = ()

    @classmethod
    def from_table(
        cls, table: Table, names: tuple[FeatureName, ...], conventions: InputConventions
    ) -> TableSchema:
        """Describe a table.

        Parameters
        ----------
        table
            The user's `data`.
        names
            The names of the features.
        conventions
            The model's input conventions.

        Returns
        -------
        TableSchema
            The schema of `table`.
        """
        if table.names is None:
            kind = "sparse" if is_sparse(table.native) else "array"
        else:
            kind = "polars" if isinstance(table.layout, PolarsLayout) else "pandas"
        types: list[ColumnType] = []
        for index, dtype in enumerate(table.layout.dtypes):
            numpy_name = str(dtype).lower().replace("boolean", "bool")
            if kind == "pandas" and str(dtype) in NULLABLE_DTYPES:
                types.append(str(dtype))
            elif numpy_name in NUMERIC_DTYPES:
                types.append(numpy_name)
            else:
                types.append(table.get_dtype_categories(index) or "object")
        markers = conventions.missing_markers
        nones = sorted(index for index, marker in markers.items() if marker is None)
        return cls(kind, conventions.get_column_names(names), tuple(types), tuple(nones))

    def build_sample_table(self, space: Space, groups: Any) -> Any:
        """Build a substitute for `data`, with which a record's model can be loaded again.

        Parameters
        ----------
        space
            The space of the record.
        groups
            The record's one-hot groups, as `Explainer` takes them.

        Returns
        -------
        object
            A native table of this schema, with the categories and the finite bounds of `space`.

        Raises
        ------
        SufficeError
            If the columns do not match the features of `space`.
        """
        grouping = OneHotGrouping.from_groups(self.columns, groups) if groups else None
        if (grouping.names if grouping else self.columns) != space.names:
            raise SufficeError("The record's columns are not those of its space.")
        samples = list(map(_list_sample_values, space.domains))
        feature_types = self.types
        if grouping:
            feature_types = tuple(self.types[indices[0]] for indices in grouping.column_indices)
            # A group's categories are its columns, so only the dropped one and missing need rows.
            for feature in grouping.grouped_features:
                samples[feature] = samples[feature][-2:]
        for feature, dtype in enumerate(feature_types):
            # Except in Polars, a missing value would widen these types.
            if self.kind != "polars" and dtype in ("bool", *_INTEGER_DTYPES):
                present = [value for value in samples[feature] if value is not None]
                samples[feature] = present or [None]
        row_indices = np.arange(max(map(len, samples)))
        columns = [DictionaryColumn(sample, row_indices % len(sample)) for sample in samples]
        conventions = InputConventions(missing_markers=dict.fromkeys(self.nones), grouping=grouping)
        return build_model_table(columns, self._build_layout(), conventions)

    def _build_layout(self) -> TableLayout:
        """Return the layout that this schema describes."""
        if self.kind == "polars":
            dtypes = tuple(map(_to_polars_dtype, self.types))
            return PolarsLayout(dtypes, tuple(map(str, self.columns)))
        if self.kind == "pandas":
            return PandasLayout(tuple(map(_to_pandas_dtype, self.types)), self.columns)
        layout = build_array_layout(_to_numpy_dtype(self.types[0]), len(self.columns))
        if self.kind == "array":
            return layout
        from scipy.sparse import csr_matrix

        return SparseLayout(layout.dtypes, csr_matrix)


def _list_sample_values(domain: Domain) -> list[FeatureValue]:
    """Return the values of a finite domain, or the finite bounds of a range and its missing."""
    if isinstance(domain, Choices):
        return list(domain.values)
    bounds = [bound for bound in (domain.low, domain.high) if math.isfinite(bound)] or [1]
    return [*bounds, None] if domain.missing else bounds


def _to_numpy_dtype(column_type: Any) -> np.dtype[Any]:
    """Return the NumPy type for an entry of `TableSchema.types`."""
    return np.dtype(column_type if column_type in NUMERIC_DTYPES else object)


def _to_pandas_dtype(column_type: ColumnType) -> Any:
    """Return the pandas type for an entry of `TableSchema.types`."""
    import pandas as pd

    if column_type in NULLABLE_DTYPES:
        return pd.api.types.pandas_dtype(column_type)
    if isinstance(column_type, tuple):
        return pd.CategoricalDtype(list(column_type))
    return _to_numpy_dtype(column_type)


def _to_polars_dtype(column_type: ColumnType) -> Any:
    """Return the Polars type for an entry of `TableSchema.types`."""
    import polars as pl

    if isinstance(column_type, tuple):
        return pl.Enum(list(map(str, column_type)))
    if column_type in NUMERIC_DTYPES:
        return pl.Series(np.zeros(0, column_type)).dtype
    return pl.String()
