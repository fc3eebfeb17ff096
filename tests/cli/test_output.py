"""Terminal output hides no warning, and neither rewrites nor executes the user's text."""

from pathlib import Path

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from numba import njit

import suffice
from suffice._utils.jit.decorators import notify_on_compile
from tests.support.hiring import generate_applicants


@pytest.mark.parametrize("command", ["why-top model.txt log.csv 0 3", "audit model.txt log.csv"])
def test_score_mismatch_reaches_exit_code_record_and_report(run_command, command):
    generate_applicants(12).assign(served=np.arange(12) + 5).to_csv("log.csv", index=False)
    result = run_command(f"{command} --score served --out r.json --report r.html")
    warning = "Mismatch: the logged scores differ from the model's on 12 of 12 rows"
    assert result.exit_code == 4
    assert result.text.startswith(warning)
    assert Path("r.html").read_text().count("Mismatch: the logged scores") == 1
    loaded = suffice.load("r.json")
    mismatch = loaded.score_mismatch if command.startswith("audit") else loaded.claim.score_mismatch
    assert mismatch.differing_count == 12
    verification = run_command("verify r.json model.txt --data log.csv")
    assert verification.exit_code == 0
    assert warning in verification.text


def test_user_text_is_not_rewritten(run_command):
    name = "`data`"
    values = ["Assistant to the Explainer", "it's `timeout`", "a\xa0`short`"]
    rows = pd.DataFrame({name: pd.Categorical(values * 30)})
    lgb.LGBMRegressor(verbose=-1).fit(rows, [2, 1, 0] * 30).booster_.save_model("m.txt")
    rows.assign(id=values * 30)[:3].to_csv("r.csv", index=False)
    outputs = [
        run_command(
            "why-top m.txt r.csv 0 1 --out r.json --report r.html --kind contrastive"
        ).stdout,
        run_command("verify r.json m.txt").stdout,
        Path("r.html").read_text(),
    ]
    for output in outputs:
        assert name in output
        assert "Assistant to the Explainer" in output
    assert values[2] in run_command("audit m.txt r.csv --id id -k 2").stdout
    message = run_command("why-top m.txt r.csv x 1 --id id").error_message
    assert all(repr(value) in message for value in values)
    message = run_command("""why-top m.txt r.csv 0 1 --domains '{"`data`": ["b"]}'""").error_message
    assert "'`data`' is 'Assistant to the Explainer'" in message
    assert "Widen it in --domains" in message


def test_control_characters_in_ids_and_cells_are_escaped(run_command):
    control_text = "\x1b[31m[bold]x\u202e"
    rows = generate_applicants()
    rows.assign(id=control_text + rows["id"], sex=control_text).to_csv("r.csv", index=False)
    commands = [
        "why-class model.txt r.csv 0",
        "audit model.txt r.csv --id id",
        "why-class model.txt r.csv 0 --id id",
    ]
    for result in map(run_command, commands):
        output = result.stdout + result.stderr
        assert "\\x1b[31m[bold]x" in output
        assert not {"\x1b", "\u202e"} & set(output)


def test_compilation_is_announced_once():
    announcements = []
    compiled = njit(lambda x: x + 1)
    compiled(1)
    with notify_on_compile(lambda: announcements.append("compiling")):
        compiled(2)
        assert not announcements
        assert njit(lambda x: x + 2)(1) + njit(lambda x: x + 3)(1) == 7
    assert announcements == ["compiling"]
