"""Associations between columns, against SciPy's statistics."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from suffice.tabular import associations
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.associations import compute_associations
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table


def compute_table_associations(data):
    table = AlignedTable.from_table(Table(data), InputConventions())
    return compute_associations(table, data.shape[1])


def test_associations_match_spearman_cramers_v_and_correlation_ratio():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 9, 200)
    frame = pd.DataFrame(
        {
            "level": level,
            "falling": np.exp(rng.normal(-level, 3)),
            "text": np.array(list("abc"))[(level + rng.integers(0, 2, 200)) % 3],
            "code": pd.Categorical((level + rng.integers(0, 3, 200)) % 4 + 0.5),
            "constant": 1.0,
        }
    )
    actual = compute_table_associations(frame)
    ranks = frame["falling"].rank()
    expected = {
        (0, 1): abs(stats.spearmanr(level, frame["falling"]).statistic),
        (2, 3): stats.contingency.association(pd.crosstab(frame["text"], frame["code"])),
        (1, 2): ranks.groupby(frame["text"]).transform("mean").std() / ranks.std(),
    }
    assert {pair: actual[pair] for pair in expected} == pytest.approx(expected, abs=1e-6)
    assert actual.diagonal().tolist() == [1, 1, 1, 1, 0]
    assert np.array_equal(actual, actual.T)


def test_associations_handle_missing_infinite_and_unique_values():
    frame = pd.DataFrame(
        {
            "rising": [-np.inf, 1, np.nan, 3, np.inf],
            "falling": pd.array([9, 7, None, 5, 1], "Int64"),
            "only_missing_varies": [1, 1, np.nan, 1, 1],
            "flag": [False, False, True, False, False],
            "identifier": list("abcde"),
            "empty": None,
        }
    )
    actual = compute_table_associations(frame)
    assert actual[0, 1] == actual[2, 3] == 1
    assert actual[0, 2] == 0
    assert not actual[5].any()


def test_associations_sample_a_long_table_reproducibly(monkeypatch):
    monkeypatch.setattr(associations, "MAX_ROW_COUNT", 50)
    matrix = np.random.default_rng(0).random((200, 3))
    assert np.array_equal(compute_table_associations(matrix), compute_table_associations(matrix))
