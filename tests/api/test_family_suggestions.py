"""`suggest_families`: its clusters, its names and its errors."""

from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

from suffice import SufficeError
from suffice.api.family_suggestions import suggest_families


def create_matrix(factor_indices, noise=0.1, seed=0):
    """Return columns that are noisy copies of independent factors."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(100, max(factor_indices) + 1))[:, factor_indices]
    return matrix + rng.normal(0, noise, matrix.shape)


@pytest.mark.parametrize("seed", range(3))
def test_suggest_families_matches_naive_ward_clustering(seed):
    matrix = create_matrix([0, 1, 2, 0, 1, 0, 3, 2], noise=1, seed=seed)
    distances = 1 - abs(stats.spearmanr(matrix).statistic)

    def compute_inertia(cluster):
        return distances[np.ix_(cluster, cluster)].sum() / len(cluster)

    def compute_increase(pair):
        return compute_inertia(pair[0] + pair[1]) - sum(map(compute_inertia, pair))

    clusters = [[index] for index in range(8)]
    for count in range(7, 0, -1):
        pair = min(combinations(clusters, 2), key=compute_increase)
        clusters = [other for other in clusters if other not in pair] + [sorted(pair[0] + pair[1])]
        expected = sorted(cluster for cluster in clusters if len(cluster) > 1)
        assert list(suggest_families(matrix, count).values()) == expected


@pytest.mark.parametrize(
    "convert", [np.asarray, np.ndarray.tolist, sparse.csr_array, pd.DataFrame, pl.DataFrame]
)
def test_suggest_families_takes_every_table_type(convert):
    matrix = create_matrix([0, 1, 0, 2, 1]) * [1, 1, -1, 1, 1]
    families = suggest_families(convert(matrix), 3, feature_names=np.array(list("abcde")))
    assert families == {"a_etc": ["a", "c"], "b_etc": ["b", "e"]}


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_suggest_families_groups_text_and_constant_columns(frame_type):
    columns = {
        "years": [9, 12, 16, 9, 12, 16, 9, 12],
        "zero": [0] * 8,
        "noise": [1, 2, 3, 8, 7, 6, 5, 4],
        "degree": ["c", "a", "b", "c", "a", "b", "c", "a"],
        "empty": [None] * 8,
    }
    families = suggest_families(frame_type(columns), 3)
    assert list(families.values()) == [["years", "degree"], ["zero", "empty"]]


@pytest.mark.parametrize("matrix", [np.ones((1, 5)), np.tile(np.arange(3)[:, None], 5), np.eye(5)])
def test_suggest_families_gives_count_families_despite_ties(matrix):
    for count in range(1, 6):
        families = suggest_families(matrix, count)
        assert 5 - sum(len(members) - 1 for members in families.values()) == count


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["bm25_title", "bm25_body", "age"], "bm25"),
        (["title tf idf", "body tf idf", "title length"], "tf idf"),
        (["clickRate7", "clickRateAll", "age"], "click"),
        (["pay_1", "pay_2", "payment"], "pay"),
        (["bm25_title", "bm25_body", "bm25_url"], "bm25_title_etc"),
        (["income", "income_log", "age"], "income_etc"),
        (["a_1", "b_1", "age"], "a_1_etc"),
        (["a", "b", "a_etc"], "a_etc_family"),
        ([0, 1, 2], "feature_0_etc"),
    ],
)
def test_suggest_families_names_are_readable_and_unused(names, expected):
    frame = pd.DataFrame(create_matrix([0, 0, 1]), columns=names)
    assert suggest_families(frame, 2) == {expected: names[:2]}


def test_suggest_families_names_a_family_after_its_central_member():
    first, second = create_matrix([0, 1]).T
    families = suggest_families(np.column_stack([first, first + second, second]), 1)
    assert families == {"feature_1_etc": [0, 1, 2]}


@pytest.mark.parametrize(
    ("data", "count", "feature_names", "message"),
    [
        (np.eye(3), 0, None, "`count` must be an integer of at least 1; got 0"),
        (np.eye(3), 4, None, "at most the number of features, 3; got 4"),
        (np.eye(3), 2, ["a", "a", "b"], "got 3, of which 2 are distinct"),
        (np.eye(3), 2, "abc", "`feature_names` must be a list"),
        (None, 2, None, "`data` must be a pandas or Polars frame"),
        (np.ones((2, 2049)), 2, None, "more than 2,048 columns"),
    ],
)
def test_suggest_families_rejects_invalid_arguments(data, count, feature_names, message):
    with pytest.raises(SufficeError, match=message):
        suggest_families(data, count, feature_names=feature_names)
