"""The text, the page, the plots and the table of audits."""

import csv
import datetime
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice.rendering.plots.beeswarm import MAX_POINTS
from suffice.rendering.text.audit.selection import describe_ratio, format_ratio
from suffice.results.findings import ColumnFindings, GroupSelection
from tests.support.rendering import MARKUP, flatten_text

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "skill": RNG.integers(5, size=40),
        "sex": np.arange(40) % 2,
        "age": RNG.integers(20, 60, 40),
        "job": np.arange(40) % 2 + (RNG.random(40) < 0.3),
        "town": RNG.choice([MARKUP, "Ely"], 40),
    }
)
X = PEOPLE.drop(columns="town")
SCORES = X["skill"] + 2 * X["sex"] + (X["age"] >= 40)
MODEL = DecisionTreeRegressor(random_state=0).fit(X, SCORES)
THRESHOLD = 3.5
CODES = {"skill": "=R1", "sex": "R2"}


@pytest.fixture(scope="module")
def threshold_audit():
    explainer = suffice.Explainer(MODEL, X)
    return suffice.audit(explainer, PEOPLE, threshold=THRESHOLD, protected=["sex", "age", "town"])


@pytest.fixture(scope="module")
def reasons_audit(tmp_path_factory):
    """Return an audit of reasons, and the rows of its CSV file."""
    path = tmp_path_factory.mktemp("reasons") / "reasons.csv"
    audit = suffice.audit(
        suffice.Explainer(MODEL, X),
        X[:12],
        threshold=THRESHOLD,
        kind="reasons",
        reason_codes=CODES,
        protected=["sex"],
        csv=path,
    )
    return audit, list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))


def test_text_has_findings_of_each_protected_column(threshold_audit):
    text = flatten_text(threshold_audit)
    _, sex, age, town = text.split("Protected column ")
    is_selected = MODEL.predict(X) >= THRESHOLD
    rates = pd.Series(is_selected).groupby(X["sex"]).mean()
    assert sex.startswith(f"sex: Impact ratio {rates[0] / rates[1]:.2f}, below four fifths")
    is_changed = is_selected != (MODEL.predict(X.assign(sex=1 - X["sex"])) >= THRESHOLD)
    assert (
        f"{(is_changed & is_selected).sum()} items could miss the cut-off, and "
        f"{(is_changed & ~is_selected).sum()} items could reach it"
    ) in sex
    assert "Best predicted by job" in sex
    assert "If only its age changed" in age
    assert "not an input" in town
    assert "a cut-off of 3.5" in text
    assert "error" not in text.replace("onerror", "")
    assert len(str(threshold_audit).splitlines()) <= 55


def test_text_states_depth_scope_and_families():
    explainer = suffice.Explainer(MODEL, X, families={"work": ["skill", "job"]})
    audit = suffice.audit(explainer, X, 3, depth=4, scope="between")
    text = flatten_text(audit)
    assert "3 pairs of neighbours among the first 4" in text
    assert "of the 3 features and families" in text
    assert "Scope: free features vary only between" in text


def test_ratio_text_shows_uncertainty_and_small_groups():
    groups = (
        GroupSelection("value", 40, 30, "a", ratio=1.0),
        GroupSelection("value", 40, 20, "b", ratio=2 / 3, ratio_interval=(0.45, 0.94)),
        GroupSelection("missing", 7, 0, is_small=True, ratio=0.0, ratio_interval=(0, 0.48)),
    )
    assert describe_ratio(ColumnFindings("x", groups)) == [
        "Impact ratio 0.67, below four fifths but uncertain: 50% for b, 75% for a.",
        "Small, yet clearly below four fifths: (missing).",
    ]
    assert list(map(format_ratio, [0.7999, 0.8])) == ["0.79", "0.80"]


def test_reasons_table_has_one_row_for_each_item(reasons_audit):
    audit, rows = reasons_audit
    assert sorted(int(row["item"]) for row in rows) == list(range(12))
    assert list(audit.to_frame()) == list(rows[0])
    entries = {entry.subject.ids[0]: entry for entry in audit.filter_entries("cutoff")}
    for row in rows:
        features = entries[int(row["item"])].features
        assert (row["outcome"] == "adverse") == (float(row["score"]) < THRESHOLD) == bool(features)
        for number, feature in enumerate(features, 1):
            assert row[f"reason {number}"] == feature
            assert row[f"code {number}"] == {"skill": "'=R1", "sex": "R2"}.get(feature, feature)
        assert row["protected reasons"] == ("sex" if "sex" in features else "")
    assert "without a reason code: age" in flatten_text(audit)


@pytest.mark.slow
def test_reasons_page_keeps_protected_changes_out_of_item_rows(reasons_audit):
    audit, _ = reasons_audit
    page = audit.report()
    table = re.search('<table class="sortable">.*?</table>', page, re.DOTALL)[0]
    assert table.count("<tr>") == 1 + 12
    assert "skill (=R1)" in table
    assert "fails in" in table
    assert "-&gt;" in page
    assert "-&gt;" not in table


@pytest.mark.slow
def test_page_names_its_sources_and_escapes_groups(threshold_audit):
    paths = {"input_paths": (Path("a/model.txt"),), "rows_path": Path("b/rows.csv")}
    page = replace(threshold_audit, **paths).report()
    assert f"Model: model.txt · Rows: rows.csv · Date: {datetime.date.today()}" in page
    assert page.count("<h2>Protected column: ") == 3
    assert "<img src=x" not in page


def test_beeswarm_has_attributions_beside_importance(threshold_audit):
    ax = threshold_audit.plot(Figure().subplots())
    names = [label.get_text().removesuffix(" (protected)") for label in ax.get_yticklabels()]
    assert names == list(threshold_audit.importance)[: len(names)]
    texts = [text.get_text() for text in ax.texts]
    for row, (name, points) in enumerate(zip(names, ax.collections, strict=True)):
        values, positions = points.get_offsets().T
        assert np.abs(values).mean() == pytest.approx(threshold_audit.importance[name])
        assert np.abs(positions - row).max() < 0.5
        assert float(texts[1 + row]) == pytest.approx(np.abs(values).mean(), abs=0.005)


def test_beeswarm_has_bounded_point_count(threshold_audit):
    audit = replace(threshold_audit, entries=threshold_audit.entries * 100)
    ax = audit.plot(Figure().subplots())
    assert len(ax.collections[0].get_offsets()) == MAX_POINTS


@pytest.mark.slow
def test_format1_audit_renders_without_attributions():
    audit = suffice.load(Path(__file__).parents[1] / "data" / "format1" / "audit.jsonl")
    assert "How often each feature is needed" in flatten_text(audit)
    assert "If only its" in audit.report()
    ax = audit.plot(Figure().subplots())
    expected = list(audit.frequency.values())[: len(ax.get_yticks())]
    assert ax.images[0].get_array().mean(axis=1).tolist() == pytest.approx(expected)
