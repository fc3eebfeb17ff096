"""Columns that belong to no library: an array of floats, or dictionary-encoded values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.space.domains import FeatureValue, normalize_value


class DictionaryColumn(NamedTuple):
    """A dictionary-encoded column.

    Attributes
    ----------
    dictionary
        The distinct values.
    codes
        For each row, the index of its value in `dictionary`.
    """

    dictionary: Sequence[Any]
    codes: NDArray[np.intp]


type Column = DictionaryColumn | NDArray[np.float64]
"""A column of values. In an array, NaN is missing."""


def build_column(cells: Sequence[Any]) -> Column:
    """Build a column from the cells of a native table.

    Parameters
    ----------
    cells
        One scalar for each row.

    Returns
    -------
    Column
        An array if every cell is a float or None, and otherwise a `DictionaryColumn`.
    """
    if set(map(type, cells)) <= {float, type(None)}:
        return np.array(cells, float)
    code_by_value: dict[FeatureValue, int] = {}
    values = map(normalize_value, cells)
    codes = [code_by_value.setdefault(value, len(code_by_value)) for value in values]
    return DictionaryColumn(list(code_by_value), np.array(codes, np.intp))


def encode_dictionary(
    column: Column, rows: NDArray[np.intp] | slice = slice(None)
) -> DictionaryColumn:
    """Dictionary-encode some rows of a column.

    Parameters
    ----------
    column
        The column to encode.
    rows
        The rows to keep. By default, all.

    Returns
    -------
    DictionaryColumn
        The rows, with only the values that they use. Integral floats of an array become `int`.
    """
    if isinstance(column, DictionaryColumn):
        used_codes, codes = np.unique(column.codes[rows], return_inverse=True)
        return DictionaryColumn([column.dictionary[code] for code in used_codes], codes)
    numbers, codes = np.unique(column[rows], return_inverse=True)
    dictionary = [
        int(number) if number % 1 == 0 and abs(number) < 2**63 else number
        for number in numbers.tolist()
    ]
    return DictionaryColumn(dictionary, codes)


def as_dictionary_column(column: Column) -> DictionaryColumn:
    """Return `column` itself if it is dictionary-encoded, and otherwise its encoding."""
    return column if isinstance(column, DictionaryColumn) else encode_dictionary(column)


def map_column(
    column: Column, function: Callable[[FeatureValue], Any], dtype: type
) -> NDArray[Any]:
    """Apply a function to a column, calling it once for each distinct value.

    Parameters
    ----------
    column
        The input values.
    function
        A function of a normalized value.
    dtype
        The data type of the results.

    Returns
    -------
    ndarray
        The result for each row.
    """
    dictionary, codes = as_dictionary_column(column)
    results = [function(normalize_value(cell)) for cell in dictionary]
    return np.array(results, dtype).take(codes)
