"""The groups of a protected column, their selection rates, and the ratios of those rates."""

import datetime
import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.results.findings import ColumnFindings, GroupSelection
from suffice.space.domains import normalize_value
from suffice.tabular.columns import Column, as_dictionary_column
from suffice.workflows.audit.protected import MAX_CODE_COUNT, Codes, RankedColumn

MAX_GROUP_COUNT = 12  # of values; beyond it, the rarest are pooled
MAX_BAND_COUNT = 4
MIN_ROWS_PER_BAND = 15  # on average, unless there are only two bands
MAX_EDGE_SHIFT = 0.1  # the fraction of the rows that rounding an edge may move to another band
# A group is small if it has under a tenth of the items, with that limit clipped to this range.
SMALL_GROUP_LIMITS = (5, 30)


class Grouping(NamedTuple):
    """A partition of the rows by a protected column.

    Attributes
    ----------
    codes
        For each row, the index of its group.
    definitions
        For each group, the fields of a `GroupSelection` that say which values it has.
    """

    codes: Codes
    definitions: list[dict[str, Any]]


def group_rows(column: Column) -> Grouping:
    """Partition the rows by their value, or by bands if `column` is a quantity."""
    ranked = RankedColumn.from_column(column)
    ranks = ranked.ranks[~ranked.is_missing]
    distinct = np.unique_all(ranks)
    dictionary, dictionary_codes = as_dictionary_column(column)
    value_codes = dictionary_codes[~ranked.is_missing][distinct.indices]
    values = [normalize_value(dictionary[code]) for code in value_codes]

    max_value_count = min(MAX_CODE_COUNT, max(MAX_BAND_COUNT, len(ranks) // SMALL_GROUP_LIMITS[0]))
    is_quantity = ranked.is_numeric or all(isinstance(value, datetime.date) for value in values)
    numbers = np.array(list(map(_convert_to_number, values)) if is_quantity else [], float)
    if len(np.unique(numbers)) > max_value_count:
        value_groups, definitions = _group_into_bands(numbers, distinct.counts)
    else:
        value_groups, definitions = _group_by_value(values, distinct.counts)
    codes = np.full(len(ranked.ranks), len(definitions), np.intp)
    codes[~ranked.is_missing] = value_groups[distinct.inverse_indices]
    if ranked.is_missing.any():
        definitions.append({"kind": "missing"})
    return Grouping(codes, definitions)


def compute_selection_rates(
    grouping: Grouping, is_selected: NDArray[np.bool]
) -> tuple[GroupSelection, ...]:
    """Count the selected rows of each group, and compare its rate with the reference group's."""
    item_counts = np.bincount(grouping.codes).tolist()
    selected_counts = np.bincount(grouping.codes[is_selected], minlength=len(item_counts)).tolist()
    min_size = float(np.clip(len(is_selected) / 10, *SMALL_GROUP_LIMITS))
    groups = tuple(
        GroupSelection(item_count=size, selected_count=count, is_small=size < min_size, **fields)
        for fields, size, count in zip(
            grouping.definitions, item_counts, selected_counts, strict=True
        )
    )
    reference = ColumnFindings("", groups).reference_group
    if reference is None:
        return groups
    return tuple(
        replace(
            group,
            ratio=_divide_rates(group, reference),
            ratio_interval=None if group is reference else compute_ratio_interval(group, reference),
        )
        for group in groups
    )


def compute_ratio_interval(group: GroupSelection, reference: GroupSelection) -> tuple[float, float]:
    """Return a 95% confidence interval of the ratio of two rates. That of `reference` is positive.

    It combines their Wilson intervals by the method of variance estimates recovery (MOVER): each
    end is a ratio r at which the interval of `group.rate - r * reference.rate` ends at 0.
    """
    product = group.rate * reference.rate

    def compute_coefficients(end: float, reference_end: float) -> tuple[float, float, float]:
        # The equation is: quadratic * r**2 - 2 * product * r + constant == 0.
        constant = end * (2 * group.rate - end)
        quadratic = reference_end * (2 * reference.rate - reference_end)
        root = math.sqrt(max(0.0, product * product - quadratic * constant))
        return constant, quadratic, product + root

    (low, high), (reference_low, reference_high) = group.rate_interval, reference.rate_interval
    constant, _, root_sum = compute_coefficients(low, reference_high)
    lower = constant / root_sum if group.selected_count else 0.0
    _, quadratic, root_sum = compute_coefficients(high, reference_low)
    return lower, root_sum / quadratic


def _divide_rates(group: GroupSelection, reference: GroupSelection) -> float:
    """Return the ratio of two rates with one rounding, so that four fifths is exactly 0.8."""
    numerator = group.selected_count * reference.item_count
    return numerator / (group.item_count * reference.selected_count)


def _convert_to_number(value: float | datetime.date) -> float:
    """Return a number unchanged, and a date as its year with a fraction."""
    if isinstance(value, datetime.date):
        return value.year + (value.timetuple().tm_yday - 1) / 366
    return value


def _group_by_value(values: list[Any], counts: Codes) -> tuple[Codes, list[dict[str, Any]]]:
    """Return the group of each distinct value, and the definitions. Rare values may be pooled."""
    kept_count = len(values) if len(values) <= MAX_GROUP_COUNT else MAX_GROUP_COUNT - 1
    kept = np.sort(np.argsort(-counts, kind="stable")[:kept_count])
    value_groups = np.full(len(values), kept_count, np.intp)
    value_groups[kept] = np.arange(kept_count)
    definitions = [{"kind": "value", "value": values[index]} for index in kept]
    if kept_count < len(values):
        definitions.append({"kind": "other"})
    return value_groups, definitions


def _group_into_bands(
    numbers: NDArray[np.float64], row_counts: Codes
) -> tuple[Codes, list[dict[str, Any]]]:
    """Return the band of each of `numbers`, which may repeat, and the bands' definitions."""
    values, counts = np.unique_counts(np.repeat(numbers, row_counts))
    band_count = int(np.clip(counts.sum() // MIN_ROWS_PER_BAND, 2, MAX_BAND_COUNT))
    fractions_below = (counts.cumsum() - counts) / counts.sum()
    # Each band but the first starts at the value that is nearest to its quantile.
    starts = {
        1 + int(np.abs(fractions_below[1:] - band / band_count).argmin())
        for band in range(1, band_count)
    }
    edges = _round_edges(values, fractions_below, np.array(sorted(starts)))
    definitions = [
        {"kind": "band", "low": low, "high": high} for low, high in pairwise([None, *edges, None])
    ]
    return np.searchsorted(edges, numbers, side="right"), definitions


def _round_edges(
    values: NDArray[np.float64], fractions_below: NDArray[np.float64], starts: Codes
) -> list[float]:
    """Round `values[starts]` to the coarsest step that keeps each band nonempty and similar."""
    edges: list[float] = values[starts].tolist()
    magnitude = max(map(abs, edges))
    if not 1e-290 < magnitude < 1e290:
        return edges
    max_exponent = math.floor(math.log10(magnitude))
    for exponent in range(max_exponent, max_exponent - 15, -1):
        for multiple in (5, 1):
            step = multiple * 10.0**exponent
            rounded = [float(f"{multiple * round(edge / step)}e{exponent}") for edge in edges]
            new_starts = np.searchsorted(values, rounded)
            if (np.diff([0, *new_starts, len(values)]) > 0).all():
                shifts = np.abs(fractions_below[new_starts] - fractions_below[starts])
                if shifts.max() <= MAX_EDGE_SHIFT:
                    return rounded
    return edges
