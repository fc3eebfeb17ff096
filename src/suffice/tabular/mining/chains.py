"""Mining of `Ordered`: disjoint chains of numeric columns."""

from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import numpy as np

from suffice._utils.arrays import BoolArray
from suffice.space.constraints.definitions import Ordered
from suffice.tabular.mining.sample import (
    Indices,
    MiningSample,
    Suggestion,
    filter_columns,
)

MAX_SUCCESSOR_COUNT = 32  # the tightest inequalities that are kept for each column
PILOT_ROW_COUNT = 512  # on which those are chosen
MIN_CORRELATION = 0.3  # Spearman's
MAX_CHAIN_LENGTH = 12
MAX_CHECK_COUNT = 4096  # of chains on the whole table


class _Inequality(NamedTuple):
    """Two columns of which the first never exceeds the second in the mined rows."""

    excluded_share: float
    lower: int
    upper: int
    tie_pattern: int | None  # a hash of the rows in which they tie, if some tie is informative


def mine_chains(sample: MiningSample, groups: Indices) -> list[Suggestion]:
    """Find chains, but none within one of `groups`: first means, then those of other columns."""
    inequalities = sorted(_iterate_inequalities(sample, groups), key=lambda item: -item[0])
    means = _join_links(sample, list(_iterate_means(inequalities)), can_extend=False)
    used = {column for mean in means for column in mean.columns}
    links = [[item.lower, item.upper] for item in inequalities]
    return means + _join_links(sample, list(filter(used.isdisjoint, links)), can_extend=True)


def _join_links(
    sample: MiningSample, links: list[list[int]], *, can_extend: bool
) -> list[Suggestion]:
    """Accept `links` greedily, as disjoint chains. One may join two ends if `can_extend`."""
    chains = [[column] for column in range(len(sample.names))]  # the one that has each column
    check_count = 0
    for link in links:
        first, last = chains[link[0]], chains[link[-1]]
        chain = [column for member in link for column in chains[member]]
        is_adjacent = first is not last and (first[-1], last[0]) == (link[0], link[-1])
        if not (is_adjacent if can_extend else chain == link) or len(set(chain)) < len(chain):
            continue
        if len(chain) > MAX_CHAIN_LENGTH:
            continue
        check_count += 1
        if check_count <= MAX_CHECK_COUNT and _holds_on_all_rows(sample, chain):
            for column in chain:
                chains[column] = chain
    suggestions = [
        _build_suggestion(sample, chain)
        for column, chain in enumerate(chains)
        if len(chain) > 1 and chain[0] == column
    ]
    return sorted(suggestions, key=lambda suggestion: -suggestion.excluded_share)


def _iterate_inequalities(sample: MiningSample, groups: Indices) -> Iterator[_Inequality]:
    """Yield the inequalities that hold in the mined rows, and not once they are shuffled."""
    numbers, row_count = sample.numbers, sample.mined_count
    numeric = np.flatnonzero(sample.is_numeric)
    minimums = np.fmin.reduce(numbers, axis=1)
    for lower in numeric.tolist():
        sample.check_deadline()
        values = numbers[lower]
        overlaps = minimums[numeric] < np.fmax.reduce(values)

        def is_violated(columns: Indices, rows: slice, lower: int = lower) -> BoolArray:
            return np.asarray(numbers[columns, rows] < numbers[lower, rows])

        candidates = numeric[overlaps & (groups[numeric] != groups[lower])]
        uppers = filter_columns(candidates, PILOT_ROW_COUNT, is_violated)
        shuffled = np.roll(values, 1)  # the rows are in random order
        counts = (numbers[uppers, :PILOT_ROW_COUNT] < shuffled[:PILOT_ROW_COUNT]).sum(axis=1)
        uppers = np.sort(uppers[np.argsort(-counts, kind="stable")[:MAX_SUCCESSOR_COUNT]])
        for upper in filter_columns(uppers, row_count, is_violated).tolist():
            share = float(np.mean(numbers[upper] < shuffled))
            if share >= sample.min_share and _are_correlated(sample, lower, upper):
                is_tied = numbers[upper] == values
                has_pattern = (values[is_tied] > minimums[lower]).any() and not is_tied.all()
                pattern = crc32(np.packbits(is_tied).tobytes()) if has_pattern else None
                yield _Inequality(share, lower, upper, pattern)


def _are_correlated(sample: MiningSample, first: int, second: int) -> bool:
    """Return whether two columns rise together. Otherwise their order is likely an accident."""
    return bool(sample.get_ranks(first) @ sample.get_ranks(second) >= MIN_CORRELATION)


def _iterate_means(inequalities: list[_Inequality]) -> Iterator[list[int]]:
    """Yield the triples whose middle equals an end only where it equals both, as a mean does."""
    uppers = {(item.lower, item.tie_pattern): item.upper for item in reversed(inequalities)}
    for item in inequalities:
        if item.tie_pattern is not None and (item.upper, item.tie_pattern) in uppers:
            yield [item.lower, item.upper, uppers[item.upper, item.tie_pattern]]


def _holds_on_all_rows(sample: MiningSample, chain: list[int]) -> bool:
    """Return whether no row of the table decreases along `chain`, skipping missing values."""
    maximums = np.full(1, np.nan)
    for column in chain:
        sample.check_deadline()
        try:
            values = sample.read_numbers(column)
        except ValueError, TypeError:  # text outside the sample
            return False
        if (values < maximums).any():
            return False
        maximums = np.fmax(maximums, values)
    return True


def _build_suggestion(sample: MiningSample, chain: list[int]) -> Suggestion:
    """Return `chain`, with the share of rows that violate it once its columns are independent."""
    values = np.array([np.roll(sample.numbers[column], i) for i, column in enumerate(chain)])
    excluded_share = float((values < np.fmax.accumulate(values)).any(axis=0).mean())
    return Suggestion(Ordered([sample.names[c] for c in chain]), chain, 0.0, excluded_share)
