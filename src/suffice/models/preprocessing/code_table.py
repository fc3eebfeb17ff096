"""Sparse storage of the model inputs that each category of a feature produces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray


class CodeRow(NamedTuple):
    """The column indices and values of the cells in which one row differs from the baseline."""

    columns: NDArray[np.intp]
    values: FloatArray


@dataclass
class CodeTable:
    """A matrix of shape (categories, inputs), stored as differences from a baseline row.

    A one-hot encoding therefore stores a single cell in each row.

    Attributes
    ----------
    baseline
        The default value of each column.
    rows
        The cells of each row that differ from it.
    """

    baseline: FloatArray
    rows: list[CodeRow] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    def append_rows(self, matrix: FloatArray) -> None:
        """Append the rows of a dense matrix."""
        is_stored = ~are_equal(matrix, self.baseline)
        for codes, mask in zip(matrix, is_stored, strict=True):
            self.rows.append(CodeRow(np.flatnonzero(mask), codes[mask]))

    def take_rows(self, indices: Sequence[int]) -> FloatArray:
        """Return the rows at `indices` as a dense matrix."""
        matrix = np.tile(self.baseline, (len(indices), 1))
        for codes, index in zip(matrix, indices, strict=True):
            codes[self.rows[index].columns] = self.rows[index].values
        return matrix

    def take_distinct(self) -> tuple[FloatArray, list[int]]:
        """Return the distinct rows as a dense matrix, and the index of each row among them."""
        keys = [(row.columns.tobytes(), row.values.tobytes()) for row in self.rows]
        indices = {key: index for index, key in enumerate(keys)}
        ranks = {key: rank for rank, key in enumerate(indices)}
        return self.take_rows([*indices.values()]), [ranks[key] for key in keys]


def are_equal(left: FloatArray, right: FloatArray) -> NDArray[np.bool]:
    """Compare two arrays elementwise, treating NaN as equal to NaN."""
    return np.asarray((left == right) | (np.isnan(left) & np.isnan(right)))
