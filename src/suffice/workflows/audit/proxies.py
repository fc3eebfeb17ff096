"""The inputs that best predict the groups of a protected column.

An input predicts a row's group by the shares of the groups among the other rows that have the same
category, or the same bin of numbers. Its strength is the reduction in squared error from that of
the overall shares: a leave-one-out form of Goodman and Kruskal's tau. No row predicts itself, so an
id has strength 0.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np

from suffice.results.findings import Proxy
from suffice.space.space import FeatureName
from suffice.workflows.audit.protected import Codes, RankedColumn, RankedInputs

MAX_PROXY_COUNT = 5
MIN_STRENGTH = 0.01
MAX_BIN_COUNT = 20
# A proxy must beat every input on this many permutations of the groups. If no input is related to
# the column, one is therefore reported with a probability of at most 1 in 20.
PERMUTATION_COUNT = 19
STRENGTH_DECIMALS = 6  # so that the order of summation decides no tie


def find_proxies(
    groups: Codes, inputs: RankedInputs, unread: Collection[FeatureName] = ()
) -> tuple[Proxy, ...]:
    """Find the inputs that predict `groups` better than chance.

    Parameters
    ----------
    groups
        The group of each row. The codes are consecutive.
    inputs
        The candidates.
    unread
        Those that change no score.

    Returns
    -------
    tuple of Proxy
        In descending order of strength.
    """
    if not (inputs and groups.any()):
        return ()
    permutations = _draw_permutations(groups, inputs)
    strengths: dict[FeatureName, float] = {}
    chance_strength = 0.0
    for name, column in inputs.items():
        for cells in _iter_discretizations(column):
            strengths[name] = max(strengths.get(name, 0.0), compute_strength(cells, groups))
            for permuted in permutations:
                chance_strength = max(chance_strength, compute_strength(cells, permuted))
    proxies = [
        Proxy(name, strength, is_unread=name in unread)
        for name, strength in strengths.items()
        if strength > chance_strength and strength >= MIN_STRENGTH
    ]
    return tuple(sorted(proxies, key=lambda proxy: -proxy.strength)[:MAX_PROXY_COUNT])


def compute_strength(cells: Codes, groups: Codes) -> float:
    """Return the leave-one-out R² of predicting each row's one-hot group from its cell.

    A row that is alone in its cell is predicted from all the other rows.
    """
    row_count, group_count = len(groups), int(groups.max()) + 1
    table_size = (int(cells.max()) + 1) * group_count
    table = np.bincount(cells * group_count + groups, minlength=table_size).reshape(-1, group_count)
    group_sizes, cell_sizes = table.sum(axis=0), table.sum(axis=1)
    shares = group_sizes / row_count
    # Leaving a row out of n rows multiplies its residual by n / (n - 1).
    baseline_errors = (1 - 2 * shares + shares @ shares) * (row_count / (row_count - 1)) ** 2
    counts, sizes = table[cell_sizes > 1], cell_sizes[cell_sizes > 1]
    cell_errors = (sizes - (counts**2).sum(axis=1) / sizes) * (sizes / (sizes - 1)) ** 2
    reduction = counts.sum(axis=0) @ baseline_errors - cell_errors.sum()
    return round(float(reduction / (group_sizes @ baseline_errors)), STRENGTH_DECIMALS)


def _draw_permutations(groups: Codes, inputs: RankedInputs) -> list[Codes]:
    """Assign `groups` to the rows at random, in a way that does not depend on the rows' order."""
    generator = np.random.RandomState(0)  # its stream is the same in every release of NumPy
    positions = np.argsort(np.lexsort([column.ranks for column in inputs.values()]))
    sorted_groups = np.sort(groups)
    return [generator.permutation(sorted_groups)[positions] for _ in range(PERMUTATION_COUNT)]


def _iter_discretizations(column: RankedColumn) -> Iterator[Codes]:
    """Yield the rows' cells by value and, for numbers, by quantile bin. Missing is its own cell.

    Numbers are tried by value too, because they may be the codes of categories.
    """
    counts = np.bincount(column.ranks)
    row_count = len(column.ranks)
    value_count = np.count_nonzero(counts)
    if value_count == 1:
        return
    bin_count = min(MAX_BIN_COUNT, max(2, math.isqrt(row_count) // 2))
    is_binned = column.is_numeric and value_count > bin_count
    if not is_binned or value_count <= row_count // 2:
        yield column.ranks
    if is_binned:
        present_count = max(1, int((~column.is_missing).sum()))
        bins = (2 * counts.cumsum() - counts) * bin_count // (2 * present_count)  # by midrank
        yield np.where(column.is_missing, bin_count, bins[column.ranks])
