"""`audit` ranks each list, and explains the decisions that brute force finds."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import suffice
from tests.support.audit_logs import IDS, ROWS, run_audit, score_rows
from tests.support.hiring import (
    FEATURES,
    VALUES,
    compute_all_scores,
    compute_score_range,
    fit_pipeline,
    generate_applicants,
)
from tests.support.rendering import flatten_text

SUBSETS = [set(names) for size in range(5) for names in itertools.combinations(FEATURES, size)]


@pytest.fixture(scope="module")
def explainer():
    return suffice.Explainer(fit_pipeline(), generate_applicants(200)[FEATURES], domains=VALUES)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))]
)
@pytest.mark.parametrize("has_offsets", [False, True])
def test_audit_matches_brute_force(explainer, seed, has_offsets):
    items = generate_applicants(25, seed)
    k = 3 + 3 * seed
    protected = ["sex", "degree"]
    items["offset"] = np.random.default_rng(seed).choice([0, 0.25], 25) if has_offsets else 0.0
    rows = dict(zip(items["id"], items[FEATURES].itertuples(index=False, name=None), strict=True))
    offsets = dict(zip(items["id"], items["offset"], strict=True))
    scores = {item: compute_all_scores()[row] + offsets[item] for item, row in rows.items()}

    def compute_range(item, fixed_features):
        return np.add(compute_score_range(rows[item], fixed_features), offsets[item])

    def is_in_top(item, score):
        return sum(scores[other] > score for other in scores if other != item) < k

    def can_cross_boundary(item, fixed_features):
        low, high = compute_range(item, fixed_features)
        return is_in_top(item, low) != is_in_top(item, high)

    def is_sufficient(decision, fixed_features):
        if decision.kind == "boundary":
            return not can_cross_boundary(decision.ids[0], fixed_features)
        upper, lower = (compute_range(item, fixed_features) for item in decision.ids)
        return upper.min() >= lower.max()

    offset_column = "offset" if has_offsets else None
    result = suffice.audit(
        explainer, items, k, protected=protected, ids="id", offsets=offset_column
    )

    order = sorted(scores, key=scores.get, reverse=True)
    pairs = [entry.subject.ids for entry in result.filter_entries("pair")]
    assert pairs == list(itertools.pairwise(order))
    top = [item for item in order if is_in_top(item, scores[item])]
    boundary = [(entry.subject.ids[0], entry.inside) for entry in result.filter_entries("boundary")]
    assert boundary == [(top[-1], True), (order[len(top)], False)]
    for entry in result.explained_entries:
        sufficient = [subset for subset in SUBSETS if is_sufficient(entry.subject, subset)]
        minimal = [
            subset for subset in sufficient if not any(other < subset for other in sufficient)
        ]
        assert set(entry.features) in minimal
        for name, relevance in entry.relevance:
            count = sum(name in subset for subset in minimal)
            assert relevance == {0: "never", len(minimal): "always"}.get(count, "sometimes")
    unprotected = [name for name in FEATURES if name not in protected]
    changeable = [item for item in order if can_cross_boundary(item, unprotected)]
    assert [entry.subject.ids[0] for entry in result.changed] == changeable
    assert result.frequency == {
        name: np.mean([name in entry.features for entry in result.explained_entries])
        for name in FEATURES
    }


def test_audit_text_starts_with_protected_columns_and_their_caveats(explainer):
    text = flatten_text(suffice.audit(explainer, generate_applicants(), protected=["sex", "town"]))
    phrases = ["If only its sex changed", "always", "not an input", "Proxies"]
    assert sorted(phrases, key=text.index) == phrases


def test_audit_rejects_unknown_protected_column(explainer):
    with pytest.raises(suffice.SufficeError, match="no feature 'gender'"):
        suffice.audit(explainer, generate_applicants(), protected=["gender"])


def test_audit_treats_each_query_as_separate_list(explainer):
    items = generate_applicants(60).assign(search=["p", "q"] * 25 + ["r"] * 10)
    items["degree"] = items["search"].map({"p": "BSc", "q": "MSc", "r": "BSc"})
    result = suffice.audit(explainer, items, 5, queries="search", kind="short", max_size=1)
    assert result.plan.query_features == ("degree",)
    assert "never within one: degree" in flatten_text(result)
    assert len(result.filter_entries("pair")) == 57
    for entry in result.filter_entries("pair"):
        query, pair = entry.subject.query, items.iloc[list(entry.subject.ids)]
        assert set(pair["search"]) == {query}
        # The query "r" has too few rows to be its own background data.
        background = None if query == "r" else items.loc[items["search"] == query, FEATURES]
        question = explainer.why_above(*pair[FEATURES].to_numpy(), given=["degree"])
        assert entry.error == question.error(entry.features, over=background).value


def test_audit_reports_invalid_row_without_affecting_other_entries(explainer):
    items = generate_applicants()
    invalid_items = items.assign(degree=items["degree"].mask(items["id"] == "c7", "PhD"))
    result = suffice.audit(explainer, pl.from_dict(invalid_items.to_dict("list")), ids="id")
    excluded, *other_entries = result.entries
    assert (excluded.subject.ids, excluded.status) == (("c7",), "error")
    assert "PhD" in excluded.message
    assert other_entries == suffice.audit(explainer, items.drop(index=7), ids="id").entries


def test_audit_numbers_repeated_ids(tmp_path):
    path = tmp_path / "audit.jsonl"
    result = run_audit(path, ids=["a", "a", "a (2)", "a", *IDS[4:]])
    ids = {entry.subject.ids[0] for entry in result.filter_entries("protected")}
    assert ids == {"a", "a (2)", "a (3)", "a (4)", *IDS[4:]}
    assert suffice.verify(path, score_rows).holds


def test_audit_tries_protected_values_absent_from_list():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, [10, 2], (200, 2)), columns=["skill", "sex"])
    y = X["skill"] + 20 * X["sex"]
    men = X[X["sex"] == 1][:25]
    explainer = suffice.Explainer(DecisionTreeRegressor().fit(X, y), men)
    result = suffice.audit(explainer, men, 3, protected=["sex"])
    assert len(result.changed) >= 3
    assert {entry.changes for entry in result.changed} == {((("sex", 1, 0),),)}
    what_if = explainer.why_cutoff(men.iloc[0], 15).what_if(["skill", "sex"])
    assert "from 0 to 9 sex: 1" in flatten_text(what_if)
    # Unlike a tree's, a linear model's space has only the values of `data`.
    with pytest.raises(suffice.SufficeError, match="'sex' has only one value"):
        suffice.audit(suffice.Explainer(LinearRegression().fit(X, y), men), men, protected=["sex"])


def test_audit_reports_error_if_no_explanation_meets_options(explainer):
    result = suffice.audit(explainer, generate_applicants(), within=["sex"])
    for entry in result.explained_entries:
        assert entry.features == ("sex",) or entry.scores[0] == entry.scores[1]
    assert "No features were found" in flatten_text(result)


def test_audit_text_mentions_top_enlarged_by_ties():
    explainer = suffice.Explainer(lambda X: X[:, 0], domains={0: [0, 1, 2]})
    rows = np.array([[2], [1], [1], [1], [0]])
    assert "the top 2 holds 4 items" in flatten_text(suffice.audit(explainer, rows, 2))
    assert "the top 2 holds every item" in flatten_text(suffice.audit(explainer, rows[:4], 2))
    assert "Equal" not in flatten_text(suffice.audit(explainer, rows, 4))


def test_audit_reuses_iterator_option_for_every_question():
    explainer = suffice.Explainer(lambda X: X.sum(axis=1), ROWS)
    expected = suffice.audit(explainer, ROWS, 2, order=[2, 1])
    assert suffice.audit(explainer, ROWS, 2, order=iter([2, 1])) == expected
