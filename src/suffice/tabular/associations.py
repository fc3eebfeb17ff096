"""The strength of association between the columns of a table, whatever their types.

Each column becomes an orthonormal basis of centered vectors: its ranks if it is numeric, and
otherwise the indicators of its categories. The association of two columns is the root mean square
of the canonical correlations between their bases. That is the absolute Spearman correlation of two
numeric columns, Cramér's V of two categorical ones, and the correlation ratio of a mixed pair.
"""

import numpy as np
from numpy.typing import NDArray

from suffice._utils.limits import validate_size
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.columns import DictionaryColumn, as_dictionary_column, map_column

MAX_COLUMN_COUNT = 2048  # also the limit on the total dimension of the bases
MAX_ROW_COUNT = 5000  # a longer table is sampled
MAX_BASIS_DIMENSION = 16  # rarer categories are merged into one

type Basis = NDArray[np.float64]  # shape (dimension, row_count); a constant column has dimension 0


def compute_associations(data: AlignedTable, column_count: int) -> NDArray[np.float64]:
    """Compute the association of each pair of columns, on a seeded sample of the rows.

    Parameters
    ----------
    data
        The rows.
    column_count
        The number of its features, in which a one-hot group counts once.

    Returns
    -------
    ndarray of shape (column_count, column_count)
        A symmetric matrix of values from 0 to 1. The diagonal is 1, except that a constant column
        has 0 throughout.

    Raises
    ------
    SufficeError
        If `column_count` exceeds `MAX_COLUMN_COUNT`.
    """
    validate_size(column_count, MAX_COLUMN_COUNT, "`data`", "columns")
    if data.table.row_count > MAX_ROW_COUNT:
        sample = np.random.default_rng(0).choice(data.table.row_count, MAX_ROW_COUNT, replace=False)
        data = data.take_rows(np.sort(sample))
    max_dimension = min(MAX_BASIS_DIMENSION, MAX_COLUMN_COUNT // column_count)
    bases = [build_basis(data, index, max_dimension) for index in range(column_count)]
    dimensions = np.array([len(basis) for basis in bases])
    varying = np.flatnonzero(dimensions)
    dimensions = dimensions[varying]
    starts = np.cumsum(dimensions) - dimensions
    vectors = np.concatenate(bases)
    squares = np.square(vectors @ vectors.T)
    squares = np.add.reduceat(np.add.reduceat(squares, starts, axis=0), starts, axis=1)
    associations = np.zeros((column_count, column_count))
    associations[np.ix_(varying, varying)] = squares / np.minimum.outer(dimensions, dimensions)
    # Rounding hides the last bits of the product, which depend on the BLAS and its threads.
    return np.sqrt(np.maximum(associations, associations.T)).round(6).clip(0, 1)


def build_basis(data: AlignedTable, index: int, max_dimension: int) -> Basis:
    """Return the basis of the column at `index`."""
    column = data.read_column(index)
    if data.observe_feature(index).numbers is None:
        return _build_indicator_basis(as_dictionary_column(column).codes, max_dimension)
    if isinstance(column, DictionaryColumn):
        column = map_column(column, lambda value: value, float)
    is_present = ~np.isnan(column)
    _, codes, counts = np.unique(column[is_present], return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return _build_indicator_basis(is_present.astype(np.intp), max_dimension)
    ranks = np.zeros(len(column))  # a missing value has the mean rank
    ranks[is_present] = (np.cumsum(counts) - (counts + len(codes)) / 2)[codes]
    return (ranks / np.linalg.norm(ranks))[None]


def _build_indicator_basis(codes: NDArray[np.intp], max_dimension: int) -> Basis:
    """Return a basis of the centered indicators of the most frequent `codes`."""
    counts = np.bincount(codes)
    dimension = min(np.count_nonzero(counts) - 1, max_dimension)
    indicators = codes[:, None] == np.argsort(-counts, kind="stable")[:dimension]
    return np.linalg.qr(indicators - indicators.mean(axis=0)).Q.T
