"""Assembling parsed columns into the container and column types that a model was trained on."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from suffice.importers.signature import ModelSignature
from suffice.readers.parquet import ParquetSchema
from suffice.space.space import FeatureName


def choose_dtypes(
    names: Mapping[int, FeatureName], schema: ParquetSchema | None, signature: ModelSignature
) -> Mapping[int, str]:
    """Choose the column types on which the model's output depends.

    Parameters
    ----------
    names
        The name of each feature that has a column, by feature index.
    schema
        The column types of a Parquet file, or None.
    signature
        What the model expects.

    Returns
    -------
    mapping
        "category" or the name of a NumPy type, by feature index. Other features are omitted.
    """
    if schema is None or not signature.is_in_memory or "category" in signature.dtypes.values():
        return signature.dtypes
    dtypes = {feature: schema.get_dtype(name) for feature, name in names.items()}
    has_float32 = "float32" in dtypes.values()  # other narrow types matter only beside it
    return {
        feature: dtype
        for feature, dtype in dtypes.items()
        if dtype and (signature.needs_data if dtype == "category" else has_float32)
    }


def build_model_input(
    columns: list[NDArray[Any]], dtypes: Mapping[int, str], signature: ModelSignature
) -> Any:
    """Build the native table that the model takes.

    Parameters
    ----------
    columns
        An array of floats or of objects for each feature. Arrays of objects may be modified.
    dtypes
        The result of `choose_dtypes`.
    signature
        What the model expects.

    Returns
    -------
    object
        An array if the model has no feature names of its own. Otherwise a frame: Polars for a
        model file that needs no categorical type, which avoids importing pandas; else pandas.
    """
    names = None if signature.is_renamed else signature.names
    if names and not signature.is_in_memory and "category" not in dtypes.values():
        series = map(_build_polars_series, columns)
        return pl.DataFrame(dict(zip(map(str, names), series, strict=True)))
    for feature, column in enumerate(columns):
        if column.dtype == object and feature not in signature.none_columns:
            column[[cell is None for cell in column]] = math.nan
    if names:
        import pandas as pd

        pandas_series = (
            _build_pandas_series(column, dtypes.get(feature), signature.categories.get(feature, ()))
            for feature, column in enumerate(columns)
        )
        return pd.DataFrame(dict(zip(names, pandas_series, strict=True)))
    matrix = np.column_stack(columns)
    if matrix.dtype != object or str in map(type, matrix.flat):
        return matrix
    is_all_float32 = list(dtypes.values()) == ["float32"] * len(columns)
    return matrix.astype(np.float32 if is_all_float32 else float)


def _build_polars_series(column: NDArray[Any]) -> pl.Series:
    """Return `column` as a Polars series, with null for missing."""
    cells = column.tolist() if column.dtype == object else column
    return pl.Series(cells, nan_to_null=True, strict=False)


def _build_pandas_series(column: NDArray[Any], dtype: str | None, known: tuple[Any, ...]) -> Any:
    """Return `column` as a pandas series of `dtype`. The `known` categories keep their codes."""
    import pandas as pd

    series = pd.Series(column, dtype=column.dtype)
    if dtype == "category":
        distinct = dict.fromkeys([*known, *series.dropna().unique()])
        categories = [category for category in distinct if category is not None]
        return series.astype(pd.CategoricalDtype(categories))
    if str in map(type, column):
        return series
    series = series.infer_objects()
    if dtype is None or series.dtype == object:
        return series
    # A missing value or a fraction does not fit an integer or Boolean type.
    with np.errstate(all="ignore"):
        converted = series.to_numpy().astype(dtype)
    return pd.Series(converted) if (converted == series).all() else series.astype(np.float32)
