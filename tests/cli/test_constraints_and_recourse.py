"""The options `--constraints` and `--actions`, `--kind recourse` and `suggest-constraints`."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest

import suffice
from suffice import Action, Implies, Linked, Ordered, Range
from suffice.workflows.workspace.constraints import format_constraint
from tests.support.hiring import FEATURES, fit_booster, generate_applicants

QUESTION = "why-cutoff model.txt rows.csv 0 0.999 --data rows.csv"
CONSTRAINTS = (
    Linked(["degree", "sex"]),
    Implies({"test": Range(3000, math.inf)}, {"degree": ["MSc"], "sex": ["f", None]}),
)
ACTIONS_JSON = """{
  "Years Worked": {"Direction": "Increase", "step": 1, "cost": 2, "allowed": {"max": 5}},
  "degree": {"allowed": ["MSc"]}, "test": {}
}"""
ACTIONS = {
    "years_worked": Action(2, "increase", 1, Range(-math.inf, 5)),
    "degree": Action(allowed=["MSc"]),
    "test": Action(),
}


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_recourse_options_are_the_python_arguments(run_command, encoding):
    entries = ",\r\n".join(map(format_constraint, CONSTRAINTS))
    Path("rules.json").write_text(f"[{entries}]", encoding)
    Path("actions.json").write_text(ACTIONS_JSON, encoding)
    result = run_command(
        "why-above model.txt rows.csv 0 2 --data rows.csv --kind recourse --actions actions.json "
        "--constraints rules.json --count 2 --margin 0.01 --robust --row A --json"
    )
    rows = generate_applicants()[FEATURES].rename(columns={"years worked": "years_worked"})
    question = suffice.Explainer(fit_booster(), rows, constraints=CONSTRAINTS).why_above(
        rows.iloc[0], rows.iloc[2]
    )
    expected = question.find_recourse(ACTIONS, count=2, margin=0.01, robust=True, row="a")
    expected_record = json.loads(expected.to_json())
    for key in ("plans", "feasible", "actions", "count", "margin", "robust", "row_index"):
        assert result.record[key] == expected_record[key]
    assert result.record["model"]["constraints"] == expected_record["model"]["constraints"]


@pytest.mark.parametrize("actions", ["", """--actions '{"sex": {"cost": 0}, "test": {}}'"""])
def test_plan_never_changes_a_protected_column(run_command, actions):
    command = f"why-class model.txt rows.csv 0 --kind recourse --protected sex {actions} --json"
    result = run_command(command)
    assert "sex" not in dict(result.record["actions"])
    assert "come from the 40 rows of rows.csv" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("actions", '{"test": {"costs": 1}}', "'a.json', entry 'test': There is no key 'costs'"),
        ("actions", '{"test": {"cost": -1}}', "'a.json', entry 'test': The `cost`"),
        ("actions", '{"test": {"allowed": {"high": "9"}}}', "entry 'test': 'allowed' must be"),
        ("actions", '{"test": 2}', "entry 'test': It must be an object"),
        ("actions", '{"tset": {}}', "'a.json': There is no feature 'tset'"),
        ("actions", '{"test": {}, "TEST": {}}', "'a.json': The feature 'test' is listed 2 times"),
        ("actions", '{"degree": {"step": 1}}', "'a.json': The action for 'degree' is invalid"),
        ("actions", '{"test": {},}', "'a.json'"),
        (
            "constraints",
            '[{"linked": ["sex", "degree"]}, {"link": []}]',
            "entry 2: There is no key",
        ),
        ("constraints", '{"linked": ["sex", "town"]}', "'a.json', entry 1: There is no feature"),
        ("constraints", '{"ordered": ["sex", "test"]}', "entry 1: The constraint Ordered"),
        ("constraints", '{"implies": {"condition": {"sex": ["f"]}}}', "needs two objects"),
        ("constraints", '{"linked": [], "ordered": []}', "an object of its own"),
        (
            "constraints",
            '[{"implies": [{"sex": ["f"]}, {"degree": ["MSc"]}]},'
            ' {"implies": {"condition": {"sex": ["f"]}, "consequence": {"degree": ["BSc"]}}}]',
            "'a.json': --constraints are contradictory",
        ),
        ("constraints", '{"ordered": ["years worked", "test"]}', "The item 'c0' violates"),
    ],
)
def test_invalid_file_is_named_with_its_entry(run_command, option, content, message):
    Path("a.json").write_text(content)
    command = f"why-top model.txt rows.csv c0 3 --id id --kind recourse --{option} a.json"
    assert message in run_command(command).error_message


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{QUESTION} --kind margin --margin 1", "--margin does not apply to --kind margin"),
        (f"{QUESTION} --kind recourse --actions a.json --out a.json --force", "already in use"),
        (f"{QUESTION} --constraints a.json --out a.json --force", "already in use"),
        ("why-class model.txt rows.csv 0 --kind recourse --to-class 2", "no class '2'"),
        ("audit model.txt rows.csv --robust", "--robust needs --kind recourse"),
    ],
)
def test_conflicting_options_are_rejected(run_command, command, message):
    Path("a.json").write_text("{}")
    assert message in run_command(command).error_message


def test_audit_tabulates_the_declined_rows(run_command):
    Path("actions.json").write_text(ACTIONS_JSON)
    generate_applicants()[:8].to_csv("few.csv", index=False)
    result = run_command(
        "audit model.txt few.csv --data rows.csv --id id --threshold 0.5 --kind recourse "
        "--actions actions.json --csv table.csv --out log.jsonl --no-attribution "
        f"--constraints '{format_constraint(Ordered(['years worked', 'test']))}'"
    )
    assert result.exit_code == 0
    table = pd.read_csv("table.csv").query("decision == 'cutoff'")
    assert len(table)
    assert (table.score < 0.5).all()
    assert (table["score after"] >= 0.5).all()
    assert table.advice.iloc[0][1:] in result.text
    assert "violates the constraint Ordered" in result.text
    assert run_command("verify log.jsonl model.txt --data rows.csv").exit_code == 0


@pytest.mark.slow
def test_suggested_constraints_can_be_read_back(run_command):
    rows = generate_applicants(300)
    rows["years worked"] = rows.degree.map({"None": 0, "BSc": 3, "MSc": 5})
    rows.to_csv("linked.csv", index=False)
    result = run_command("suggest-constraints model.txt linked.csv")
    assert {"degree", "years_worked"} == set(result.record[0]["linked"])
    assert "held out" in result.stderr
    Path("rules.json").write_text(result.stdout)
    record = run_command("why-class model.txt linked.csv 0 --constraints rules.json --json").record
    assert len(record["model"]["constraints"]) == len(result.record)
