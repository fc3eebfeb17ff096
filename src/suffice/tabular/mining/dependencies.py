"""Mining of `Linked`: functional dependencies on one column."""

from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray
from suffice.space.constraints.definitions import Linked
from suffice.tabular.mining.sample import Indices, MiningSample, Suggestion, filter_columns

MIN_ROWS_PER_VALUE = 5  # on average; a key determines every column
MAX_VIOLATION_RATE = 0.05  # above it, the table lacks too many of the real combinations


class _Dependency(NamedTuple):
    """A column followed by those that it determines, and a mined row for each of its values."""

    columns: list[int]
    first_rows: Indices


def mine_dependencies(sample: MiningSample) -> list[Suggestion]:
    """Link each discrete column with all that it determines, unless it is determined itself."""
    frequencies = list(map(sample.compute_frequencies, range(len(sample.names))))
    varying = np.flatnonzero([1 - shares.max() >= sample.min_share for shares in frequencies])
    dependencies = [
        _find_dependents(sample, column, varying)
        for column in varying[sample.is_discrete[varying]].tolist()
        if MIN_ROWS_PER_VALUE * len(frequencies[column]) <= sample.mined_count
    ]
    suggestions, linked = [], set[int]()
    for columns, first_rows in sorted(dependencies, key=lambda item: -len(item.columns)):
        if len(columns) == 1 or columns[0] in linked:
            continue
        sample.check_deadline()
        combinations = sample.codes[np.ix_(columns, first_rows)]
        held_out = sample.codes[columns, sample.mined_count :]
        nearest = np.searchsorted(combinations[0], held_out[0]).clip(max=len(first_rows) - 1)
        violation_rate = float((combinations[:, nearest] != held_out).any(axis=0).mean())
        if violation_rate > MAX_VIOLATION_RATE:
            continue
        shares = [frequencies[c][codes] for c, codes in zip(columns, combinations, strict=True)]
        excluded_share = 1 - float(np.prod(shares, axis=0).sum())
        constraint = Linked([sample.names[column] for column in sorted(columns)])
        suggestions.append(Suggestion(constraint, columns, violation_rate, excluded_share))
        linked.update(columns)
    return suggestions


def _find_dependents(sample: MiningSample, column: int, candidates: Indices) -> _Dependency:
    """Find the `candidates` that are equal in any two mined rows that are equal in `column`."""
    sample.check_deadline()
    codes = sample.codes
    _, first_rows, groups = np.unique(
        codes[column, : sample.mined_count], return_index=True, return_inverse=True
    )
    twins = first_rows[groups]

    def is_violated(columns: Indices, rows: slice) -> BoolArray:
        return np.asarray(codes[columns, rows] != codes[np.ix_(columns, twins[rows])])

    dependents = filter_columns(candidates[candidates != column], len(twins), is_violated)
    return _Dependency([column, *dependents.tolist()], first_rows)
