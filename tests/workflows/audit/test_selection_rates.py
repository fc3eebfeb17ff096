"""Groups, selection rates and their ratios, against naive counts and SciPy's intervals."""

import datetime
import math

import numpy as np
import pytest
from scipy import stats

from suffice.results.findings import ColumnFindings, GroupSelection
from suffice.tabular.columns import build_column
from suffice.workflows.audit.selection_rates import (
    MAX_GROUP_COUNT,
    compute_ratio_interval,
    compute_selection_rates,
    group_rows,
)

RNG = np.random.default_rng(0)
COLUMNS = {
    "categories": RNG.choice(np.array(["a", "b", "c", None]), 300).tolist(),
    "many_categories": [f"c{code}" for code in RNG.geometric(0.1, 300)],
    "codes": RNG.integers(5, size=300).astype(float).tolist(),
    "booleans": (RNG.random(300) < 0.3).tolist(),
    "mixed_types": [1, "1", 2.5, None] * 75,
    "ages": [*RNG.integers(18, 70, 290).tolist(), *[None] * 10],
    "fractions": (RNG.normal(size=300) / 1000).tolist(),
    "mostly_zeros": np.where(RNG.random(300) < 0.9, 0, RNG.exponential(500, 300)).tolist(),
    "adjacent_floats": (1 + RNG.integers(50, size=300) * 2.0**-52).tolist(),
    "infinities": [*RNG.normal(size=100).tolist(), *[math.inf, -math.inf] * 100],
    "constant": ["a"] * 300,
    "all_missing": [None] * 300,
}


def compute_column(cells, is_selected):
    grouping = group_rows(build_column(cells))
    return ColumnFindings("x", compute_selection_rates(grouping, np.array(is_selected)))


def compute_from_counts(**counts):
    """Return the findings for groups that are given as (selected count, item count)."""
    cells = [name for name, (_, size) in counts.items() for _ in range(size)]
    flags = [index < count for count, size in counts.values() for index in range(size)]
    return compute_column(cells, flags)


def is_member(cell, group, groups):
    if cell is None or group.kind == "missing":
        return cell is None and group.kind == "missing"
    if group.kind == "band":
        is_above_low = group.low is None or cell >= group.low
        return is_above_low and (group.high is None or cell < group.high)
    if group.kind == "other":
        return all(cell != other.value for other in groups)
    return cell == group.value


@pytest.mark.parametrize("name", COLUMNS)
def test_selection_rates_equal_naive_counts(name):
    cells = COLUMNS[name]
    is_selected = (np.random.default_rng(1).random(len(cells)) < 0.4).tolist()
    groups = compute_column(cells, is_selected).groups
    assert sum(group.item_count for group in groups) == len(cells)
    assert len(groups) <= MAX_GROUP_COUNT + 1
    highest_rate = max(group.rate for group in groups if group.item_count >= 30)
    for group in groups:
        pairs = zip(cells, is_selected, strict=True)
        flags = [flag for cell, flag in pairs if is_member(cell, group, groups)]
        assert (group.selected_count, group.item_count) == (sum(flags), len(flags))
        assert group.ratio == pytest.approx(np.mean(flags) / highest_rate)


def test_bands_have_round_edges():
    groups = compute_column(list(range(20, 60)) * 5, [True] * 200).groups
    assert [group.low for group in groups] == [None, 30, 40, 50]
    assert len(compute_column(list(range(20, 40)), [True] * 20).groups) == 2


def test_bands_of_dates_are_years():
    dates = [datetime.date(year, month, 1) for year in range(1960, 2000) for month in (1, 12)]
    groups = compute_column(dates, [True] * 80).groups
    assert [(group.high, group.item_count) for group in groups[:2]] == [(1970, 20), (1980, 20)]


def test_small_group_is_neither_reference_nor_lowest():
    findings = compute_from_counts(a=(50, 100), b=(40, 100), c=(2, 2), d=(0, 2))
    assert (findings.reference_group.value, findings.lowest_group.value) == ("a", "b")
    assert findings.ratio == 0.8
    assert [group.ratio for group in findings.groups] == [1, 0.8, 2, 0]
    assert findings.groups[3].ratio_interval[1] > 1


@pytest.mark.parametrize(
    "counts", [{"a": (0, 9), "b": (0, 9)}, {"a": (5, 9)}, {"a": (1, 2), "b": (2, 2)}]
)
def test_ratio_is_none_without_two_comparable_groups(counts):
    assert compute_from_counts(**counts).ratio is None


@pytest.mark.parametrize(("count", "size"), [(0, 7), (7, 7), (3, 20), (400, 5000)])
def test_rate_interval_is_wilson_interval(count, size):
    expected = stats.binomtest(count, size).proportion_ci(method="wilson")
    assert GroupSelection("value", size, count).rate_interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("size", "rate", "reference_size", "reference_rate"),
    [(5, 0.3, 40, 0.5), (30, 0.1, 30, 0.4), (20, 0.9, 60, 0.95), (40, 0.3, 40, 0.3)],
)
def test_ratio_interval_has_nominal_coverage(size, rate, reference_size, reference_rate):
    probabilities = stats.binom.pmf(range(size + 1), size, rate)
    reference_probabilities = stats.binom.pmf(
        range(reference_size + 1), reference_size, reference_rate
    )
    coverage = 0
    for count in range(size + 1):
        for reference_count in range(1, reference_size + 1):
            low, high = compute_ratio_interval(
                GroupSelection("value", size, count),
                GroupSelection("value", reference_size, reference_count),
            )
            if low <= rate / reference_rate <= high:
                coverage += probabilities[count] * reference_probabilities[reference_count]
    assert 0.93 < coverage < 0.975
