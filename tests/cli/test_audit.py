"""The `audit` command gives the library's audit, names its log, and resumes it."""

import json
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import suffice
from tests.support.audit_logs import DATA_DIRECTORY, read_lines, record_tasks, write_lines
from tests.support.hiring import FEATURES, fit_pipeline, generate_applicants


@pytest.fixture
def invalid_indices(run_command):
    """Write bad.csv in the command's directory, and return the indices of its invalid rows."""
    rows = generate_applicants().astype(object)
    rows.loc[3, "test"] = "soon"
    rows.loc[9, "degree"] = "PhD"
    rows.loc[11, "years worked"] = None
    rows.to_csv("bad.csv", index=False)
    return [3, 9, 11]


def test_audit_matches_library_and_excludes_invalid_rows(run_command, invalid_indices):
    result = run_command("audit model.skops bad.csv --id id --protected SEX,town -k 5 --csv a.csv")
    assert result.exit_code == 0
    assert "On line 5, 'test' is 'soon', which is not a number" in result.text
    (path,) = Path().glob("bad.audit-*.jsonl")
    valid_rows = generate_applicants().drop(index=invalid_indices)
    explainer = suffice.Explainer(fit_pipeline(), valid_rows[FEATURES])
    expected = suffice.audit(explainer, valid_rows, 5, ids="id", protected=["sex", "town"])
    entries = suffice.load(path).entries
    assert suffice.load(path).findings == expected.findings
    assert [entry.subject.ids for entry in entries[:3]] == [("c3",), ("c9",), ("c11",)]
    assert entries[3:] == expected.entries
    assert len(Path("a.csv").read_text().splitlines()) == 1 + len(entries)
    assert run_command(f"verify {path} model.skops").exit_code == 0


def test_invalid_rows_block_only_questions_on_whole_list(run_command, invalid_indices):
    inputs = "model.joblib bad.csv --trust-pickle"
    assert "could be in the top" in run_command(f"why-top {inputs} 0 5").error_message
    assert run_command(f"why-class {inputs} 3").error_message.count("'soon'") == 1
    result = run_command(f"why-class {inputs} 4 --json")
    assert "Left out of bad.csv: 3 rows" in result.stderr
    assert result.rows == [generate_applicants()[FEATURES].iloc[4].tolist()]


def test_same_audit_resumes_and_other_audit_gets_new_file(run_command, monkeypatch):
    tasks = record_tasks(monkeypatch, interrupt_after=19)
    interrupted = run_command("audit model.txt rows.csv")
    assert interrupted.exit_code == 130
    assert "again to resume" in interrupted.stderr
    assert "is kept" in run_command("audit model.txt rows.csv").stderr
    (path,) = Path().glob("*.jsonl")
    assert len(tasks) == 1 + len(suffice.load(path).entries)
    assert run_command("audit model.txt rows.csv --json").stdout == path.read_text()
    assert run_command("audit model.txt rows.csv -k 3").exit_code == 0
    assert len(list(Path().glob("*.jsonl"))) == 2


@pytest.mark.parametrize("invalid_cell", ["soon", "later"])
def test_audit_resumes_log_of_0_1_0_whatever_its_messages(run_command, monkeypatch, invalid_cell):
    shutil.copy(DATA_DIRECTORY / "format1" / "model.txt", "model.txt")
    shutil.copytree(DATA_DIRECTORY / "audit_with_invalid_row", ".", dirs_exist_ok=True)
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("soon", invalid_cell))
    (path,) = Path().glob("rows.audit-*.jsonl")
    assert run_command(f"verify {path} model.txt").exit_code == 0
    stored_features = [entry.features for entry in suffice.load(path).entries]
    write_lines(path, read_lines(path)[:-3])  # without two entries and the end marker

    tasks = record_tasks(monkeypatch)
    result = run_command("audit model.txt rows.csv -k 2")
    assert (result.exit_code, len(tasks)) == (0, 2)
    assert repr(invalid_cell) in result.text
    assert list(Path().glob("*.jsonl")) == [path]
    resumed = suffice.load(path)
    assert [entry.features for entry in resumed.entries] == stored_features
    assert len(resumed.attributions) == resumed.plan.item_count
    assert run_command(f"verify {path} model.txt").exit_code == 0
    assert run_command("audit model.txt rows.csv -k 1").exit_code == 0
    assert len(list(Path().glob("*.jsonl"))) == 2


@pytest.mark.slow
def test_audit_writes_reasons_with_codes_for_each_row(run_command):
    Path("codes.json").write_text('{"TEST": "R1", "merit": "R2"}')
    families = '{"merit":["degree","years*"]}'
    command = (
        "audit model.skops rows.csv --id id --threshold 0.5 --kind reasons --count 2 --csv a.csv "
        f"--adverse high --reason-codes codes.json --families '{families}' --out a.jsonl"
    )
    for _ in range(2):  # the second run resumes, and replaces its own table
        assert run_command(command).exit_code == 0
    rows = generate_applicants()
    explainer = suffice.Explainer(
        fit_pipeline(), rows[FEATURES], families={"merit": ["degree", "years worked"]}
    )
    options = {"threshold": 0.5, "kind": "reasons", "count": 2, "adverse": "high", "ids": "id"}
    expected = suffice.audit(explainer, rows, reason_codes={"test": "R1", "merit": "R2"}, **options)
    assert suffice.load("a.jsonl").entries == expected.entries
    assert pd.read_csv("a.csv")["item"].tolist() == expected.to_frame()["item"].tolist()
    assert run_command("verify a.jsonl model.skops --data rows.csv").exit_code == 0


def test_audit_takes_depth_and_scope(run_command):
    command = "audit model.txt rows.csv --depth 3 --scope between --no-attribution --out a.jsonl"
    assert run_command(command).exit_code == 0
    result = suffice.load("a.jsonl")
    assert (len(result.filter_entries("pair")), result.plan.scope.kind) == (2, "between")
    assert result.importance == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--threshold 0.5 -k 10", "either -k or --threshold"),
        ("--threshold high", "--threshold must be a number"),
        ("--threshold 0.5 --scope between", "with --threshold explains each item alone"),
        ("--count 2", "--count needs --kind reasons"),
        ("--reason-codes {}", "--reason-codes needs --kind reasons"),
    ],
)
def test_audit_rejects_conflicting_options(run_command, options, message):
    assert message in run_command(f"audit model.txt rows.csv {options}").error_message


def test_unsettled_audit_and_its_verification_exit_with_3(run_command):
    command = "audit model.txt rows.csv --timeout 0 --protected sex --out a.jsonl"
    assert run_command(command).exit_code == 3
    result = run_command("verify a.jsonl model.txt")
    assert (result.exit_code, result.stdout) == (3, "")
    assert "did not settle" in result.stderr


def test_audit_names_input_that_encodes_protected_column(run_command):
    X = pd.DataFrame(np.random.default_rng(0).integers(5, size=(200, 2)), columns=["bm25", "terms"])
    joblib.dump(DecisionTreeRegressor().fit(X, X.sum(axis=1)), "m.joblib")
    rows = X[:30].assign(grade=X["terms"].map(dict(enumerate("ABCDE")))).astype(str)
    rows.loc[[2, 9], "bm25"] = "bad"  # excluded rows must not shift the protected column
    rows.to_csv("q.csv", index=False)
    command = "audit m.joblib q.csv --trust-pickle --json --protected"
    assert "Add 'terms' to --protected" in run_command(f"{command} grade").error_message
    header = run_command(f"{command} grade,terms").stdout.partition("\n")[0]
    assert json.loads(header)["plan"]["unread"] == ["grade"]
