"""`suggest_constraints`, on tables with planted constraints."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from suffice import Explainer, Implies, Linked, Ordered, SufficeError, Timeout, suggest_constraints
from suffice.tabular.mining import sample


def build_table(row_count=1000):
    rng = np.random.default_rng(0)
    terms, level = rng.integers(9, size=(2, row_count, 3)), rng.integers(4, size=row_count)
    body, whole = terms[0], terms[0] + (terms[1] == 0)
    role = rng.choice(["husband", "wife", "child"], row_count)
    columns = {"degree": np.array(list("dacb"))[level], "years": 12 + 2 * level, "role": role}
    columns["sex"] = np.where(role == "husband", "m", rng.choice(["m", "f"], row_count))
    for name, counts in {"body": body, "whole": whole}.items():
        for statistic in ("min", "max", "mean"):
            columns[f"{statistic}_{name}"] = getattr(counts, statistic)(axis=1)
    noise = {"id": range(row_count), "zero": 0, "large": rng.normal(1e6, 1, row_count)}
    return pd.DataFrame(columns | noise)


def test_suggest_constraints_finds_only_planted_constraints():
    suggestions = suggest_constraints(build_table())
    assert sorted(suggestions, key=str) == [
        Implies({"role": ["husband"]}, {"sex": ["m"]}),
        Linked(["degree", "years"]),
        Ordered(["min_body", "mean_body", "max_body"]),
        Ordered(["min_whole", "mean_whole", "max_whole"]),
    ]
    assert suggestions.violation_rates == (0, 0, 0, 0)
    assert suggestions.excluded_shares[0] == pytest.approx(0.75, abs=0.01)
    assert "Linked(['degree', 'years'])" in str(suggestions)
    assert "<table>" in suggestions._repr_html_()
    assert list(suggestions.to_frame()["constraint"]) == list(suggestions)
    assert list(suggest_constraints(build_table(), max_count=2)) == list(suggestions[:2])


def test_suggestions_hold_on_rows_outside_sample(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROW_COUNT", 400)
    table = build_table()
    unsampled = np.setdiff1d(range(1000), np.random.default_rng(0).choice(1000, 500, replace=False))
    exception = {"role": "husband", "sex": None, "min_body": 8, "mean_body": None, "max_body": 7}
    table.loc[unsampled[0], list(exception)] = list(exception.values())
    suggestions = suggest_constraints(table)
    assert Implies({"role": ["husband"]}, {"sex": [None, "m"]}) in suggestions
    explainer = Explainer(lambda X: X["years"], data=table, constraints=suggestions)
    bound_model = explainer.why_cutoff(table.iloc[0], 1).bound_model
    assert all(
        bound_model.constraints.allows_row(row.values) for row in bound_model.read_rows(table)
    )


@pytest.mark.slow
def test_violation_rate_counts_held_out_rows():
    table = build_table()
    held_out = np.random.default_rng(0).choice(1000, 1000, replace=False)[800:]
    table.loc[held_out[:3], ["years", "role", "sex"]] = [99, "husband", "x"]
    suggestions = suggest_constraints(table)
    assert suggestions.held_out_row_count == 200
    assert suggestions.violation_rates == (3 / 200, 0, 0, 3 / 200)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_suggest_constraints_reads_matrices(convert):
    data = convert(np.sort(np.random.default_rng(0).normal(size=(300, 3)))[:, ::-1])
    assert list(suggest_constraints(data, feature_names=["c", "b", "a"])) == [Ordered(list("abc"))]


@pytest.mark.parametrize("row_count", [1, 5, 500])
def test_suggest_constraints_finds_none_in_independent_columns(row_count):
    data = np.random.default_rng(0).integers(4, size=(row_count, 8))
    assert str(suggest_constraints(data)).startswith("No constraint was found")


def test_suggest_constraints_validates_arguments():
    with pytest.raises(SufficeError, match="`max_count`"):
        suggest_constraints([[0, 1]], max_count=-1)
    with pytest.raises(SufficeError, match="columns"):
        suggest_constraints(np.zeros((1, 3000)))
    with pytest.raises(Timeout):
        suggest_constraints(build_table(), timeout=0)
