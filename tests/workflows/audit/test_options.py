"""Thresholds, depth, scopes, families, reasons and attributions, against brute force."""

import csv
import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import suffice
from suffice.workflows.audit import attribution
from tests.support.audit_logs import IDS, ROWS, record_tasks, score_rows
from tests.support.rendering import flatten_text

VALUES = {"income": [0, 1, 2, 3], "debt": [0, 1, 2], "age": [0, 1, 2], "sex": [0, 1]}
NAMES = list(VALUES)
POINTS = np.array(list(itertools.product(*VALUES.values())))
DATA = POINTS[np.random.default_rng(0).integers(len(POINTS), size=30)]
ITEMS = POINTS[np.random.default_rng(1).integers(len(POINTS), size=14)]
FAMILIES = {"money": ["income", "debt"], "person": ["age", "sex"]}


def score_applicants(X):
    income, debt, age, sex = np.asarray(X, float).T
    return 2 * income - debt * (1 + sex) + (age == 1) + 0.5 * sex


@cache
def create_explainer(*, has_families=False):
    data, families = pd.DataFrame(DATA, columns=NAMES), FAMILIES if has_families else None
    return suffice.Explainer(score_applicants, data, domains=VALUES, families=families)


def audit_applicants(*, has_families=False, **options):
    return suffice.audit(create_explainer(has_families=has_families), ITEMS, **options)


def list_scores(row, fixed_names, other_row=None):
    """Return the scores of the points that match `row` on `fixed_names`, up to `other_row`."""
    columns = [NAMES.index(name) for name in fixed_names]
    is_kept = (POINTS[:, columns] == row[columns]).all(axis=1)
    if other_row is not None:
        low, high = np.minimum(row, other_row), np.maximum(row, other_row)
        is_kept &= ((low <= POINTS) & (high >= POINTS)).all(axis=1)
    return score_applicants(POINTS[is_kept])


def can_cross(row, fixed_names, threshold, other_row=None):
    return len(set(list_scores(row, fixed_names, other_row) >= threshold)) == 2


def find_rival(item_id, k):
    """Return the id of the `k`-th best of the other items."""
    order = np.argsort(-score_applicants(ITEMS), kind="stable")
    return order[order != item_id][k - 1]


def compute_shapley_values(row, background, column_groups):
    def compute_mean(groups):
        rows = background.copy()
        columns = list(itertools.chain(*groups))
        rows[:, columns] = row[columns]
        return score_applicants(rows).mean()

    values = np.zeros(len(column_groups))
    for order in itertools.permutations(range(len(column_groups))):
        groups = [column_groups[index] for index in order]
        values[list(order)] += np.diff([compute_mean(groups[:n]) for n in range(len(order) + 1)])
    return values / math.factorial(len(column_groups))


@pytest.mark.parametrize("adverse", ["low", "high"])
def test_threshold_audit_matches_brute_force(adverse):
    result = audit_applicants(threshold=3, adverse=adverse, protected=["age", "sex"])
    assert {entry.subject.kind for entry in result.entries} == {"protected", "cutoff"}
    reaches = score_applicants(ITEMS) >= 3
    assert sorted(entry.subject.ids[0] for entry in result.explained_entries) == list(range(14))
    for entry in result.explained_entries:
        (item_id,), features = entry.subject.ids, set(entry.features)
        assert entry.inside == reaches[item_id]
        assert not can_cross(ITEMS[item_id], features, 3)
        assert all(can_cross(ITEMS[item_id], features - {name}, 3) for name in features)
    is_favourable = reaches if adverse == "low" else ~reaches
    assert [group.selected_count for group in result.findings["sex"].groups] == [
        is_favourable[ITEMS[:, 3] == sex].sum() for sex in (0, 1)
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 3, "scope": suffice.Radius(absolute={"income": 1})},
        {"k": 5, "scope": "between"},
    ],
)
def test_protected_findings_ignore_scope_and_families(options):
    result = audit_applicants(has_families=True, protected=["person"], **options)
    assert result.plan.protected == ("age", "sex")
    for entry in result.filter_entries("protected"):
        (item_id,) = entry.subject.ids
        threshold = options.get("threshold") or score_applicants(ITEMS)[find_rival(item_id, 5)]
        assert bool(entry.changes) == can_cross(ITEMS[item_id], ["income", "debt"], threshold)
        assert dict(entry.changed_alone) == {
            name: can_cross(ITEMS[item_id], set(NAMES) - {name}, threshold)
            for name in ("age", "sex")
        }
    assert result.changed_by_column["age"] != result.changed_by_column["sex"]
    plain = audit_applicants(protected=["age", "sex"], **options | {"scope": None})
    assert result.relevance == plain.relevance
    assert list(result.frequency.keys() - FAMILIES.keys()) == []


def test_scope_between_moves_boundary_item_towards_its_rival():
    result = audit_applicants(k=5, scope="between")
    for entry in result.explained_entries:
        row = ITEMS[entry.subject.ids[0]]
        is_pair = entry.subject.kind == "pair"
        other = ITEMS[entry.subject.ids[1] if is_pair else find_rival(entry.subject.ids[0], 5)]

        def is_sufficient(names, row=row, other=other, is_pair=is_pair):
            if is_pair:
                return list_scores(row, names, other).min() >= list_scores(other, names, row).max()
            return not can_cross(row, names, score_applicants([other])[0], other)

        features = set(entry.features)
        assert is_sufficient(features)
        assert not any(is_sufficient(features - {name}) for name in features)


@pytest.mark.parametrize(
    ("k", "depth"),
    [(5, 3), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(2, 6), (9, 1), (3, 50)])],
)
def test_depth_keeps_only_leading_pairs_of_each_list(tmp_path, k, depth):
    options = {"k": k, "queries": [*"aaaaaaaabbbbbc"], "protected": ["sex"], "attribution": False}
    lower_positions = {"a": itertools.count(2), "b": itertools.count(2)}
    expected = [
        entry
        for entry in audit_applicants(**options).entries
        if entry.subject.kind != "pair" or next(lower_positions[entry.subject.query]) <= depth
    ]
    path = tmp_path / "audit.jsonl"
    result = audit_applicants(depth=depth, path=path, **options)
    assert result.entries == expected
    assert suffice.load(path) == result
    assert suffice.verify(path, score_applicants) == suffice.Verification(True)


@pytest.mark.parametrize("adverse", ["low", "high"])
@pytest.mark.parametrize("cutoff", [{"threshold": 3}, {"k": 5}, {"k": 20}])
def test_reasons_are_greatest_contributions_to_adverse_outcome(cutoff, adverse):
    result = audit_applicants(kind="reasons", count=2, adverse=adverse, **cutoff)
    scores = score_applicants(ITEMS)
    assert len(result.entries) == len(ITEMS)
    for entry in result.entries:
        (item_id,) = entry.subject.ids
        is_inside = (scores > scores[item_id]).sum() < cutoff["k"] if "k" in cutoff else None
        assert entry.inside == (scores[item_id] >= 3 if is_inside is None else is_inside)
        expected = {}
        if entry.inside == (adverse == "high"):
            values = compute_shapley_values(ITEMS[item_id], DATA, [[0], [1], [2], [3]])
            values *= 1 if adverse == "high" else -1
            expected = {NAMES[i]: values[i] for i in np.argsort(-values)[:2] if values[i] > 1e-9}
        assert entry.features == tuple(expected)
        assert entry.contributions == pytest.approx(tuple(expected.values()))


def test_reasons_table_has_one_line_for_each_item(tmp_path):
    path = tmp_path / "reasons.csv"
    codes = {"income": "R-MONEY", "debt": "R-MONEY", "sex": 77001}
    options = {"kind": "reasons", "threshold": 3, "protected": ["sex"], "reason_codes": codes}
    result = audit_applicants(csv=path, **options)
    with path.open(encoding="utf-8-sig", newline="") as file:
        _, *lines = csv.reader(file)
    assert len(lines) == len(result.to_frame()) == len(ITEMS)
    for line, entry in zip(lines, result.filter_entries("cutoff"), strict=True):
        assert line.count("R-MONEY") == bool({"income", "debt"} & set(entry.features))
        assert ("77001" in line) == ("sex" in entry.features)
    assert result.plan.list_codes(["debt", "age", "income"]) == ("R-MONEY", "age")


def test_reasons_show_protected_member_of_family():
    codes = {"income": "A", "debt": "A", "person": "B", "sex": "C"}
    options = {"kind": "reasons", "threshold": 3, "protected": ["sex"], "reason_codes": codes}
    plan = audit_applicants(has_families=True, **options).plan
    assert plan.reason_codes == (("money", "A"), ("person", "B"))
    assert (plan.list_protected(["person"]), plan.list_protected(["money"])) == (("sex",), ())


def test_attributions_match_brute_force_by_families_of_questions():
    result = audit_applicants(has_families=True, given=["age"])
    assert result.plan.attribution.names == ("money", "age", "person")
    expected = np.array([compute_shapley_values(row, DATA, [[0, 1], [2], [3]]) for row in ITEMS])
    attributions = sorted(result.attributions, key=lambda item: item.id)
    assert [item.row for item in attributions] == list(map(tuple, ITEMS))
    np.testing.assert_allclose([item.values for item in attributions], expected, atol=1e-9)
    money, _, person = np.abs(expected).mean(axis=0)
    assert result.importance == pytest.approx({"money": money, "person": person})


@pytest.mark.slow
def test_attributions_and_reasons_use_items_without_data(tmp_path):
    path = tmp_path / "audit.jsonl"
    explainer = suffice.Explainer(score_applicants, domains=VALUES)
    result = suffice.audit(explainer, ITEMS, threshold=3, kind="reasons", path=path)
    for entry in result.entries:
        (item,) = entry.attributions
        expected = compute_shapley_values(ITEMS[item.id], ITEMS, [[0], [1], [2], [3]])
        assert item.values == pytest.approx(expected)
        columns = list(map(NAMES.index, entry.features))
        assert entry.contributions == pytest.approx(-expected[columns])
    assert suffice.verify(path, score_applicants, ITEMS).holds


@pytest.mark.slow
def test_large_audit_attributes_sample_of_all_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(attribution, "MAX_ITEM_COUNT", 7)
    model = LinearRegression().fit(DATA, score_applicants(DATA))
    path = tmp_path / "audit.jsonl"
    result = suffice.audit(
        suffice.Explainer(model, DATA), ITEMS, queries=[*"abcdefg"] * 2, path=path
    )
    ranks = [
        entry.subject.ids.index(item.id) for entry in result.entries for item in entry.attributions
    ]
    assert (len(ranks), set(ranks)) == (7, {0, 1})
    assert suffice.verify(path, model, DATA).holds


@pytest.mark.slow
@pytest.mark.parametrize("item_count", [14, 30])
def test_costly_model_is_attributed_against_sample_of_background(tmp_path, monkeypatch, item_count):
    for module in ("workflows.audit.attribution", "explain.sampling.background"):
        monkeypatch.setattr(f"suffice.{module}.SAMPLE_SIZE", 10)
    path, items = tmp_path / "audit.jsonl", DATA[:item_count]
    result = suffice.audit(create_explainer(), items, depth=2, path=path)
    is_over_items = item_count == len(DATA)
    background = DATA[np.argsort(-score_applicants(DATA), kind="stable")] if is_over_items else DATA
    for item in result.attributions:
        expected = compute_shapley_values(items[item.id], background[1::3], [[0], [1], [2], [3]])
        assert item.values == pytest.approx(expected)
    assert suffice.verify(path, score_applicants, DATA).holds


def test_attribution_timeout_is_reported_and_leaves_entries_settled(tmp_path, monkeypatch):
    def raise_timeout(*arguments):
        calls.append(arguments)
        raise suffice.Timeout("Too slow.")

    calls, path = [], tmp_path / "audit.jsonl"
    monkeypatch.setattr(attribution, "compute_shapley_matrix", raise_timeout)
    result = audit_applicants(threshold=3, path=path)
    assert (len(calls), len(result.unsettled), result.importance) == (1, 0, {})
    assert f"leaves out {len(ITEMS)} items" in flatten_text(result)
    assert suffice.load(path) == result
    assert suffice.verify(path, score_applicants).holds


def test_audit_survives_model_that_rejects_background_rows(tmp_path):
    def score_within_domains(X):
        if (X[:, 0] > 1).any():
            raise ValueError("Feature 0 must be 0 or 1.")
        return X.sum(axis=1)

    rows, path = np.array([[1, 0], [0, 0], [1, 1], [2, 1]]), tmp_path / "audit.jsonl"
    explainer = suffice.Explainer(score_within_domains, rows, domains={0: [0, 1]})
    result = suffice.audit(explainer, rows[:3], 2, path=path)
    assert (len(result.explained_entries), result.unsettled, result.importance) == (4, [], {})
    assert suffice.verify(path, score_within_domains).holds


def test_audit_makes_fewer_predictions_for_each_item_than_a_question():
    def score_sum(X):
        row_counts.append(len(X))
        return X.sum(axis=1)

    row_counts, rows = [], np.random.default_rng(0).normal(size=(40, 10))
    explainer = suffice.Explainer(score_sum, rows)
    suffice.audit(explainer, rows[:2], 2)  # no proof is possible, so only the items are attributed
    assert 0 < sum(row_counts) < 2 * 2**12 + 200


def test_log_has_findings_on_column_of_intervals(tmp_path):
    path = tmp_path / "audit.jsonl"
    bands = pd.cut([20, 50] * 7, [0, 40, 99])
    items = pd.DataFrame(ITEMS, columns=NAMES).assign(band=bands)
    suffice.audit(create_explainer(), items, depth=2, protected=["band"], path=path)
    groups = suffice.load(path).findings["band"].groups
    assert [group.value for group in groups] == ["(0, 40]", "(40, 99]"]
    assert suffice.verify(path, score_applicants).holds


def test_threshold_audit_counts_query_level_feature():
    result = audit_applicants(threshold=3, queries=ITEMS[:, 0])
    assert result.frequency["income"] > 0.5
    assert "income" not in audit_applicants(queries=ITEMS[:, 0]).frequency


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"k": 5, "depth": 6, "scope": "between"},
        {"threshold": 3, "scope": suffice.Radius(quantile=0.3)},
        {"k": 5, "kind": "reasons", "adverse": "high", "reason_codes": {"money": "M"}},
    ],
)
def test_resumed_and_parallel_audits_write_same_files(tmp_path, monkeypatch, options):
    def audit_to_files(name, **more_options):
        paths = {"path": tmp_path / f"{name}.jsonl", "csv": tmp_path / f"{name}.csv"}
        return audit_applicants(
            has_families=True, protected=["age", "sex"], **paths, **options, **more_options
        )

    expected = audit_to_files("expected", n_jobs=2)
    record_tasks(monkeypatch, interrupt_after=18)
    with pytest.raises(KeyboardInterrupt):
        audit_to_files("resumed")
    assert audit_to_files("resumed") == expected == suffice.load(tmp_path / "resumed.jsonl")
    for suffix in ("jsonl", "csv"):
        expected_content = (tmp_path / f"expected.{suffix}").read_bytes()
        assert (tmp_path / f"resumed.{suffix}").read_bytes() == expected_content
    assert suffice.verify(tmp_path / "resumed.jsonl", score_applicants, DATA).holds


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"threshold": 3}, {"threshold": 4}),
        ({"depth": 3}, {"depth": 4}),
        ({}, {"scope": "between"}),
        ({"scope": suffice.Between(ROWS[0])}, {"scope": suffice.Between(ROWS[1])}),
        ({}, {"adverse": "high"}),
        ({"kind": "reasons"}, {"kind": "reasons", "count": 2}),
        ({"kind": "reasons"}, {"kind": "reasons", "reason_codes": {0: "A"}}),
    ],
)
def test_resume_refuses_log_with_other_option(tmp_path, first, second):
    explainer, path = suffice.Explainer(score_rows, ROWS), tmp_path / "audit.jsonl"
    suffice.audit(explainer, ROWS[:3], ids=IDS[:3], path=path, **first)
    content = path.read_bytes()
    with pytest.raises(suffice.SufficeError, match="other than this audit"):
        suffice.audit(explainer, ROWS[:3], ids=IDS[:3], path=path, **second)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 10, "threshold": 3}, "either `k` or `threshold`"),
        ({"threshold": 3, "depth": 5}, "`depth` limits the pairs"),
        ({"kind": "reasons", "depth": 5}, "`depth` limits the pairs"),
        ({"threshold": 3, "scope": "between"}, "needs the two rows of a pair"),
        ({"scope": "near"}, "`scope` must be"),
        ({"threshold": math.nan}, "finite number"),
        ({"depth": 0}, "`depth`"),
        ({"adverse": "up"}, "`adverse` must be"),
        ({"count": 2}, "unexpected keyword argument 'count'"),
        ({"kind": "reasons", "count": 0}, "`count`"),
        ({"reason_codes": {}}, 'needs `kind="reasons"`'),
        ({"kind": "reasons", "reason_codes": {"wage": "A"}}, "unknown key.*'wage'"),
        ({"kind": "reasons", "reason_codes": {"money": None}}, "nonempty string"),
        ({"kind": "reasons", "reason_codes": {"income": "A"}}, "Give the family a code"),
        ({"protected": ["sex"], "given": ["person"]}, "'sex' is `given`"),
    ],
)
def test_audit_rejects_invalid_options(options, message):
    with pytest.raises(suffice.SufficeError, match=message):
        audit_applicants(has_families=True, **options)
