"""The rows that constraints are mined from, and those that are held out to measure them."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray, FloatArray
from suffice._utils.deadline import Deadline
from suffice._utils.limits import validate_size
from suffice.space.constraints.definitions import Constraint
from suffice.space.domains import normalize_value
from suffice.space.space import FeatureName
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.associations import MAX_COLUMN_COUNT, build_basis
from suffice.tabular.columns import DictionaryColumn, encode_dictionary, map_column

MAX_ROW_COUNT = 20_000  # that are mined
MAX_CELL_COUNT = 2**23  # that are mined, which gives a wide table fewer rows
MINED_ROWS_PER_HELD_OUT_ROW = 4
MIN_EXCLUDED_SHARE = 0.01
MIN_EXCLUDED_COUNT = 20  # rows; none of that many occurs by chance with probability e**-20
FIRST_STAGE_ROW_COUNT = 32

type Indices = NDArray[np.intp]


class Suggestion(NamedTuple):
    """A mined constraint, its column indices, and its figures in `ConstraintSuggestions`."""

    constraint: Constraint
    columns: Sequence[int]
    violation_rate: float
    excluded_share: float


class MiningSample:
    """A seeded random sample of a table: the mined rows, and then the held-out rows.

    Parameters
    ----------
    data, names
        The whole table, and the name of each of its features.
    deadline
        Polled by `check_deadline`.

    Attributes
    ----------
    mined_count, held_out_count
        The number of rows in each part.
    codes, dictionaries
        The sample in dictionary encoding. `codes` has the shape (columns, rows).
    numbers
        The mined rows, of shape (columns, rows). A column that is not numeric is NaN throughout.
    is_numeric, is_discrete
        For each column, whether it has numbers, and whether it has no fraction.
    min_share
        The least excluded share of a constraint that is worth suggesting.
    read_numbers
        Returns a numeric column of the whole table.
    get_ranks
        Returns the ranks of a numeric column of the sample, centered and of unit norm.
    """

    def __init__(
        self, data: AlignedTable, names: Sequence[FeatureName], deadline: Deadline
    ) -> None:
        validate_size(len(names), MAX_COLUMN_COUNT, "`data`", "columns")
        self.data, self.names, self._deadline = data, names, deadline
        row_count, ratio = data.table.row_count, MINED_ROWS_PER_HELD_OUT_ROW
        max_mined_count = min(MAX_ROW_COUNT, MAX_CELL_COUNT // len(names))
        self.held_out_count = min(row_count // (ratio + 1), max_mined_count // ratio)
        self.mined_count = min(row_count - self.held_out_count, max_mined_count)
        self.min_share = max(MIN_EXCLUDED_SHARE, MIN_EXCLUDED_COUNT / self.mined_count)
        size = self.mined_count + self.held_out_count
        sample = data.take_rows(np.random.default_rng(0).choice(row_count, size, replace=False))

        self.codes = np.empty((len(names), size), np.int32)
        self.dictionaries = []
        self.numbers = np.full((len(names), self.mined_count), np.nan)
        self.is_numeric = np.zeros(len(names), bool)
        for index in range(len(names)):
            self.check_deadline()
            dictionary, self.codes[index] = encode_dictionary(sample.read_column(index))
            self.dictionaries.append(dictionary)
            if sample.observe_feature(index).numbers is not None:
                self.is_numeric[index] = True
                self.numbers[index] = _read_numbers(sample, index)[: self.mined_count]
        self.is_discrete = ~(self.numbers > np.floor(self.numbers)).any(axis=1)
        self.read_numbers = lru_cache(8)(lambda index: _read_numbers(data, index))
        self.get_ranks = cache(lambda index: build_basis(sample, index, 1).sum(axis=0))

    def check_deadline(self) -> None:
        """Raise `Timeout` if the deadline has expired."""
        if self._deadline.has_expired():
            raise self._deadline.build_timeout_error("The constraints were not mined")

    def compute_frequencies(self, column: int) -> FloatArray:
        """Return the share of the mined rows that has each code of `column`."""
        codes, size = self.codes[column, : self.mined_count], len(self.dictionaries[column])
        return np.bincount(codes, minlength=size) / self.mined_count


def filter_columns(
    columns: Indices, row_count: int, is_violated: Callable[[Indices, slice], BoolArray]
) -> Indices:
    """Return the `columns` that none of `row_count` rows violates. The first few eliminate most.

    `is_violated` takes some columns and rows, and returns an array of shape (columns, rows).
    """
    start, stop = 0, FIRST_STAGE_ROW_COUNT
    while len(columns) and start < row_count:
        columns = columns[~is_violated(columns, slice(start, min(stop, row_count))).any(axis=1)]
        start, stop = stop, 4 * stop
    return columns


def _read_numbers(data: AlignedTable, index: int) -> FloatArray:
    """Return a column as floats, or raise `ValueError` if it has text."""
    column = data.read_column(index)
    if isinstance(column, DictionaryColumn):
        return map_column(column, normalize_value, float)
    return column
