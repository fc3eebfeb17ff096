"""Mining of `Implies`: empty blocks in the contingency table of two columns."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray
from suffice.space.constraints.definitions import Implies
from suffice.space.domains import normalize_value, sort_categories
from suffice.tabular.columns import encode_dictionary, map_column
from suffice.tabular.mining.sample import Indices, MiningSample, Suggestion

MAX_CATEGORY_COUNT = 64
MAX_INTEGER_COUNT = 16  # distinct values of a numeric column
MAX_COLUMN_COUNT = 256  # those with the fewest values
MAX_CHECK_COUNT = 256  # of implications on the whole table


class _EmptyBlock(NamedTuple):
    """Codes of two columns, as masks, that no mined row combines."""

    excluded_share: float
    first: int
    first_codes: BoolArray
    second: int
    second_codes: BoolArray

    @property
    def listed_count(self) -> int:
        """The number of values in the implication from `first` to `second`."""
        return int(self.first_codes.sum() + (~self.second_codes).sum())


def mine_implications(
    sample: MiningSample, columns: Indices, groups: Indices, max_count: int
) -> Iterator[Suggestion]:
    """Yield the strongest implications between `columns` that each join two of `groups`."""
    sizes = np.array(list(map(len, sample.dictionaries)))
    max_sizes = np.where(sample.is_numeric, MAX_INTEGER_COUNT, MAX_CATEGORY_COUNT)
    columns = columns[(sample.is_discrete & (sizes > 1) & (sizes <= max_sizes))[columns]]
    columns = np.sort(columns[np.argsort(sizes[columns], kind="stable")[:MAX_COLUMN_COUNT]])
    frequencies = {column: sample.compute_frequencies(column) for column in columns.tolist()}
    pairs = combinations(frequencies, 2)
    blocks = filter(None, (_find_empty_block(sample, frequencies, *pair) for pair in pairs))
    count = check_count = 0
    for block in sorted(blocks, key=lambda block: -block.excluded_share):
        if count == max_count or check_count == MAX_CHECK_COUNT:
            return
        if groups[block.first] != groups[block.second]:
            check_count += 1
            if suggestion := _build_suggestion(sample, block, frequencies):
                groups = np.where(groups == groups[block.second], groups[block.first], groups)
                count += 1
                yield suggestion


def _find_empty_block(
    sample: MiningSample, frequencies: dict[int, FloatArray], first: int, second: int
) -> _EmptyBlock | None:
    """Return the largest block that one value's empty cells span, oriented to list few values."""
    sample.check_deadline()
    first_shares, second_shares = frequencies[first], frequencies[second]
    first_codes, second_codes = sample.codes[[first, second], : sample.mined_count]
    is_empty = np.outer(first_shares, second_shares) > 0
    is_empty[first_codes, second_codes] = False
    if first_shares @ is_empty @ second_shares < sample.min_share:
        return None
    blocks = []
    for a, b, matrix in (first, second, is_empty), (second, first, is_empty.T):
        contains = ~(matrix @ ~matrix.T)  # [i, j]: j is empty wherever i is
        shares = (contains @ frequencies[a]) * (matrix @ frequencies[b])
        best = shares.argmax()
        blocks.append(_EmptyBlock(float(shares[best]), a, contains[best], b, matrix[best]))
    block = max(blocks, key=lambda block: block.excluded_share)
    share, a, a_codes, b, b_codes = block
    contrapositive = _EmptyBlock(share, b, b_codes, a, a_codes)
    if share < sample.min_share:
        return None
    return min(block, contrapositive, key=lambda block: block.listed_count)


def _build_suggestion(
    sample: MiningSample, block: _EmptyBlock, frequencies: dict[int, FloatArray]
) -> Suggestion | None:
    """Measure the implication of `block`, and extend its consequence to every row of the table."""
    sample.check_deadline()
    first_values, second_values = (
        list(map(normalize_value, sample.dictionaries[column]))
        for column in (block.first, block.second)
    )
    condition = {first_values[code] for code in np.flatnonzero(block.first_codes)}
    is_met = map_column(sample.data.read_column(block.first), condition.__contains__, bool)
    observed = encode_dictionary(sample.data.read_column(block.second), np.flatnonzero(is_met))
    consequence = set(map(normalize_value, observed.dictionary))
    is_excluded = [value not in consequence for value in second_values]
    share = (frequencies[block.first] @ block.first_codes) * (
        frequencies[block.second] @ is_excluded
    )
    if share < sample.min_share:
        return None

    first_codes, second_codes = sample.codes[[block.first, block.second]]
    is_matched = block.first_codes[first_codes]
    mined, held_out = slice(sample.mined_count), slice(sample.mined_count, None)
    is_new = ~np.isin(second_codes[held_out], second_codes[mined][is_matched[mined]])
    constraint = Implies(
        {sample.names[block.first]: list(sort_categories(condition))},
        {sample.names[block.second]: list(sort_categories(consequence))},
    )
    violation_rate = float((is_matched[held_out] & is_new).mean())
    return Suggestion(constraint, [block.first, block.second], violation_rate, float(share))
