"""The strength of a proxy against naive leave-one-out prediction, and its behavior on noise."""

import numpy as np
import pytest

from suffice.tabular.columns import build_column
from suffice.workflows.audit.protected import RankedColumn
from suffice.workflows.audit.proxies import compute_strength, find_proxies


def find_strengths(groups, **inputs):
    columns = {
        name: RankedColumn.from_column(build_column(np.asarray(cells).tolist()))
        for name, cells in inputs.items()
    }
    return {proxy.feature: proxy.strength for proxy in find_proxies(groups, columns)}


@pytest.mark.parametrize("cell_count", [2, 7, 60])
def test_strength_equals_naive_leave_one_out(cell_count):
    rng = np.random.default_rng(cell_count)
    cells = rng.integers(cell_count, size=80)
    groups = np.where(rng.random(80) < 0.6, cells % 3, rng.integers(3, size=80))
    one_hot = np.eye(3)[groups]
    error = baseline_error = 0
    for index in range(80):
        others = np.arange(80) != index
        neighbors = others & (cells == cells[index])
        prediction = one_hot[neighbors if neighbors.any() else others].mean(axis=0)
        error += ((one_hot[index] - prediction) ** 2).sum()
        baseline_error += ((one_hot[index] - one_hot[others].mean(axis=0)) ** 2).sum()
    assert compute_strength(cells, groups) == pytest.approx(1 - error / baseline_error, abs=1e-6)


def test_proxies_are_comparable_between_types_and_exclude_ids():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=2000)
    noisy = np.where(rng.random(2000) < 0.1, 1 - groups, groups)
    strengths = find_strengths(
        groups,
        category=np.array(["a", "b"])[noisy],
        number=noisy + rng.random(2000),
        nonmonotonic=(noisy + rng.random(2000)) * rng.choice([-1, 1], 2000),
        codes=2 * rng.integers(30, size=2000) + noisy,
        missing=np.where(noisy, np.nan, rng.random(2000)),
    )
    expected = np.corrcoef(noisy, groups)[0, 1] ** 2
    assert list(strengths.values()) == pytest.approx([expected] * 5, abs=0.04)
    ids = rng.permutation(2000)
    strengths = find_strengths(
        groups, text_id=ids.astype(str), number_id=ids, constant=[1] * 2000, copy=groups
    )
    assert strengths == {"copy": 1}


@pytest.mark.slow
def test_proxies_are_rarely_reported_for_noise_on_few_rows():
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(40):
        inputs = {f"x{index}": rng.normal(size=24) for index in range(5)}
        false_positive_count += bool(find_strengths(rng.permutation(24) % 2, **inputs))
    assert false_positive_count <= 4


def test_proxies_do_not_depend_on_row_order():
    rng = np.random.default_rng(0)
    groups = np.arange(30) % 2
    for _ in range(15):  # weak proxies, whose significance depends on the permutations
        x, y = rng.normal(size=(2, 30)).round(1) + 0.8 * groups
        order = rng.permutation(30)
        expected = find_strengths(groups, x=x, y=y)
        assert find_strengths(groups[order], x=x[order], y=y[order]) == expected


def test_proxies_are_empty_for_one_group():
    assert find_strengths(np.zeros(5, np.intp), x=range(5)) == {}
