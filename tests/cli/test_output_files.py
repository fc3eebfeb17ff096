"""A command never overwrites its inputs, nor without `--force` a file of another kind."""

from pathlib import Path

import pytest

import suffice
from tests.support.hiring import generate_applicants

QUESTION = "why-class model.txt rows.csv 0 --kind check --features sex"
AUDIT = "audit model.txt few.csv -k 2"
COMMAND_BY_OUTPUT_KIND = {
    "record": f"{QUESTION} --out",
    "report": f"{QUESTION} --report",
    "audit": f"{AUDIT} --out",
    "audit report": f"{AUDIT} --json --report",
    "audit table": f"{AUDIT} --json --csv",
}


def read_directory():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_output_replaces_only_its_own_kind_unless_forced(run_command):
    generate_applicants(4).to_csv("few.csv", index=False)
    contents = {
        "notes": b"\xff my notes",
        "json": b'{"format": "mine"}',
        "html": b"<!DOCTYPE html>",
    }
    for kind, command in COMMAND_BY_OUTPUT_KIND.items():
        assert run_command(f"{command} '{kind}'").exit_code == 0
        contents[kind] = Path(kind).read_bytes()
    contents["two records"] = 2 * contents["record"]
    for kind, command in COMMAND_BY_OUTPUT_KIND.items():
        for existing_kind, content in contents.items():
            Path("target").write_bytes(content)
            result = run_command(f"{command} target")
            if existing_kind == kind:
                assert result.exit_code == 0
            else:
                assert "--force" in result.error_message
            assert Path("target").read_bytes() == content
        assert run_command(f"{command} target --force").exit_code == 0
        assert Path("target").read_bytes() == contents[kind]


def test_force_replaces_other_audit(run_command):
    generate_applicants(4).to_csv("few.csv", index=False)
    assert run_command(f"{AUDIT} --out a.jsonl").exit_code == 0
    assert "other than this audit" in run_command(f"{AUDIT} -k 3 --out a.jsonl").error_message
    assert run_command(f"{AUDIT} -k 3 --out a.jsonl --force").exit_code == 0
    assert suffice.load("a.jsonl").plan.k == 3


@pytest.mark.parametrize(
    "command",
    [
        "why-class model.txt rows.csv 0 --report rows.csv",
        "why-class model.txt rows.csv 0 --out ./model.txt",
        "why-class model.skops rows.csv 0 --data model.txt --out model.txt",
        "why-class model.skops rows.csv 0 --out model.skops --force",
        "why-class model.txt rows.csv 0 --out rows.csv.query --force",
        "audit model.txt rows.csv --csv rows.csv",
        "audit model.txt rows.csv --csv rows.csv --force",
        "audit model.txt rows.csv --csv rows.csv.query --force",
        "audit model.txt rows.csv --out a --report a",
    ],
)
def test_output_never_replaces_input_or_other_output(run_command, command):
    Path("rows.csv.query").write_text("20\n20\n")
    original_files = read_directory()
    assert "in use" in run_command(command).error_message
    assert read_directory() == original_files


def test_audit_log_does_not_replace_unrelated_model(run_command):
    original_files = read_directory()
    assert run_command("audit model.txt rows.csv --out model.skops").exit_code == 2
    assert read_directory() == original_files
