"""An audit streams its results to files, and a later run computes only what they lack."""

import csv

import numpy as np
import pandas as pd
import pytest

import suffice
from suffice.workflows.audit.files import lock_audit_file
from tests.support.audit_logs import (
    DATA_DIRECTORY,
    ROWS,
    read_lines,
    record_tasks,
    run_audit,
    write_lines,
)
from tests.support.hiring import FEATURES, VALUES, fit_pipeline, generate_applicants


@pytest.fixture(scope="module")
def explainer():
    return suffice.Explainer(fit_pipeline(), generate_applicants(200)[FEATURES], domains=VALUES)


@pytest.mark.parametrize(
    "finished_count", [17, *(pytest.param(count, marks=pytest.mark.slow) for count in (0, 1, 50))]
)
def test_interrupted_audit_keeps_results_and_resumes(
    explainer, tmp_path, monkeypatch, finished_count
):
    items = generate_applicants()
    items.loc[3, "test"] = np.nan  # an excluded row, whose entry needs no task

    def audit_to_files(name, **options):
        paths = {"path": tmp_path / f"{name}.jsonl", "csv": tmp_path / f"{name}.csv"}
        return suffice.audit(explainer, items, protected=["sex"], **paths, **options)

    expected = audit_to_files("expected", n_jobs=2)
    tasks = record_tasks(monkeypatch, interrupt_after=finished_count)
    with pytest.raises(KeyboardInterrupt):
        audit_to_files("resumed")
    path = tmp_path / "resumed.jsonl"
    partial = suffice.load(path)
    assert (partial.entries, partial.complete) == (expected.entries[: finished_count + 1], False)
    assert suffice.verify(path, fit_pipeline()).holds is None

    with path.open("a") as file:
        file.write('{"subject": {"ki')
    assert audit_to_files("resumed") == expected == suffice.load(path)
    assert len(tasks) == len(expected.entries)  # one is repeated, and the excluded row has none
    for suffix in ("jsonl", "csv"):
        expected_content = (tmp_path / f"expected.{suffix}").read_bytes()
        assert (tmp_path / f"resumed.{suffix}").read_bytes() == expected_content
    assert suffice.verify(path, fit_pipeline()).holds


@pytest.mark.parametrize("seed", range(4))
def test_resume_computes_exactly_the_absent_entries(tmp_path, monkeypatch, seed):
    path, csv_path = tmp_path / "audit.jsonl", tmp_path / "audit.csv"
    expected = run_audit(path, csv=csv_path)
    contents = path.read_bytes(), csv_path.read_bytes()
    header, *entries, end = read_lines(path)
    indices = np.random.default_rng(seed).integers(len(entries), size=len(entries))
    write_lines(path, [header, *(entries[index] for index in indices), end])
    assert not suffice.load(path).complete

    tasks = record_tasks(monkeypatch)
    assert run_audit(path, csv=csv_path) == expected
    assert len(tasks) == len(entries) - len(set(indices))
    assert (path.read_bytes(), csv_path.read_bytes()) == contents


def test_resume_reads_log_saved_with_crlf(tmp_path):
    path = tmp_path / "audit.jsonl"
    expected = run_audit(path)
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\r\n".join([*lines[:3], *lines[5:]]))
    assert run_audit(path) == expected == suffice.load(path)


def test_resume_refuses_locked_log_and_skips_blank_line(tmp_path):
    path = tmp_path / "audit.jsonl"
    expected = run_audit(path)
    lines = path.read_text().splitlines(keepends=True)
    content = "".join([*lines[:2], "\n", *lines[2:4]])
    path.write_text(content)
    with lock_audit_file(path), pytest.raises(suffice.SufficeError, match="Another run"):
        run_audit(path)
    assert path.read_text() == content
    assert run_audit(path) == suffice.load(path) == expected


def test_fingerprint_equals_that_of_0_1_0():
    directory = DATA_DIRECTORY / "format1"
    rows = np.loadtxt(directory / "rows.csv", delimiter=",")
    explainer = suffice.Explainer(directory / "model.txt", rows)
    plan = suffice.audit(explainer, rows[:6], 2, protected=[1]).plan
    assert plan.fingerprint == "e8ca289281bf6e075f9b50ae249e0312090c7bbe0f78f1764df1c30796b8ff38"


@pytest.mark.parametrize("line_count", [2, 6, None])
def test_resume_accepts_reworded_message_of_excluded_row(tmp_path, monkeypatch, line_count):
    def audit_with_invalid_value(value, path):
        explainer = suffice.Explainer(lambda X: X.sum(axis=1), ROWS, domains={1: range(4)})
        return suffice.audit(explainer, np.vstack([ROWS, [0, value, 0]]), 2, path=path)

    path, expected_path = tmp_path / "audit.jsonl", tmp_path / "expected.jsonl"
    expected = audit_with_invalid_value(8, expected_path)
    earlier = audit_with_invalid_value(7, path)
    assert earlier.entries[0].message != expected.entries[0].message
    kept_lines = read_lines(path)[:line_count]
    write_lines(path, kept_lines)

    tasks = record_tasks(monkeypatch)
    assert audit_with_invalid_value(8, path) == expected
    assert len(tasks) == len(expected.entries) - sum("subject" in line for line in kept_lines)
    assert path.read_bytes() == expected_path.read_bytes()


def test_resume_refuses_entry_of_unknown_item_and_keeps_log(tmp_path):
    path = tmp_path / "audit.jsonl"
    run_audit(path)
    lines = read_lines(path)
    lines[1]["subject"]["ids"] = ["unknown"]
    content = write_lines(path, lines).read_bytes()
    with pytest.raises(suffice.SufficeError, match="entry on 'unknown'"):
        run_audit(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("has_excluded_row", [False, True])
def test_resume_refuses_log_of_other_items_or_k_and_keeps_it(explainer, tmp_path, has_excluded_row):
    def generate_items(seed):
        items = generate_applicants(seed=seed)
        if has_excluded_row:
            items.loc[3, "degree"] = "PhD"
        return items

    path = tmp_path / "audit.jsonl"
    suffice.audit(explainer, generate_items(1), 10, path=path)
    content = path.read_bytes()
    for seed, k in [(1, 9), (2, 10)]:
        with pytest.raises(suffice.SufficeError, match="other than this audit"):
            suffice.audit(explainer, generate_items(seed), k, path=path)
    assert path.read_bytes() == content


def test_resume_refuses_log_of_other_function_with_same_name(tmp_path):
    first, second = (suffice.Explainer(lambda X, i=index: X[:, i], ROWS) for index in (0, 1))
    suffice.audit(first, ROWS, 2, path=tmp_path / "audit.jsonl")
    with pytest.raises(suffice.SufficeError, match="something other than this audit"):
        suffice.audit(second, ROWS, 2, path=tmp_path / "audit.jsonl")


def test_resume_refuses_log_with_other_background_rows(tmp_path):
    explainer = suffice.Explainer(lambda X: X[:, 0], ROWS)
    path = tmp_path / "audit.jsonl"
    suffice.audit(explainer, ROWS, 2, path=path, kind="short", over=pd.DataFrame(ROWS))
    with pytest.raises(suffice.SufficeError, match="something other than this audit"):
        suffice.audit(explainer, ROWS, 2, path=path, kind="short", over=pd.DataFrame(ROWS // 2))


def test_csv_escapes_spreadsheet_formulas(explainer, tmp_path):
    ids = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=2", " =3", "a,\n=4"]
    suffice.audit(explainer, generate_applicants(7), 2, ids=ids, csv=tmp_path / "audit.csv")
    with (tmp_path / "audit.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    written_ids = {row["item"] for row in rows} | {row["next item"] for row in rows}
    assert written_ids == {"", "'=1+1", "'+1", "'-1", "'@SUM(A1)", "\\t=2", "' =3", "a,\\n=4"}
