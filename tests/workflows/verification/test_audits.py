"""`verify` checks an audit's cut-off, depth, scope, reasons, findings and attributions."""

import json
import re
from functools import cache
from io import StringIO

import numpy as np
import pytest

import suffice
from tests.support.audit_logs import DATA_DIRECTORY, IDS, ROWS, score_rows

DATA = ROWS[::-1][:8]
OPTIONS = {
    "threshold": {"threshold": 5, "protected": [1, 2]},
    "depth": {"k": 6, "depth": 3, "scope": "between", "protected": [2]},
    "reasons": {"k": 4, "kind": "reasons", "count": 2},
}


@cache
def write_log(name, data_is_items=True):
    stream = StringIO()
    domains = {0: range(10), 1: range(4), 2: range(2)}
    explainer = suffice.Explainer(score_rows, ROWS if data_is_items else DATA, domains=domains)
    suffice.audit(explainer, ROWS, ids=IDS, path=stream, **OPTIONS[name])
    return stream.getvalue()


def forge_log(log, edit):
    header, *entries, end = map(json.loads, log.splitlines())
    edit(header, entries)
    return "".join(json.dumps(line) + "\n" for line in (header, *entries, end))


def edit_plan(**values):
    return lambda header, _: header["plan"].update(values)


def edit_first_group(**values):
    return lambda header, _: header["findings"][-1]["groups"][0].update(values)


def drop_last_entry(header, entries):
    entries.pop()


def drop_first_item(header, entries):
    entries[:] = [entry for entry in entries if entry["subject"]["ranks"] != [1]]
    header["plan"]["items"] -= 1


def swap_selected_counts(header, entries):
    first, second = header["findings"][-1]["groups"]
    first["selected_count"] += 1
    second["selected_count"] -= 1


def invent_change_alone(header, entries):
    next(entry for entry in entries if entry.get("changed_alone"))["changed_alone"][0][1] = True


def deny_change_alone(header, entries):
    entry = next(e for e in entries if e.get("changes") and len(e["changes"][0]["values"]) == 1)
    entry["changed_alone"] = [[entry["changes"].pop(0)["values"][0][0], False]]
    entry["optimal"] = False


def get_last_attribution(entries):
    return entries[-1]["attributions"][0][1]


def move_attribution(header, entries):
    values = get_last_attribution(entries)
    values[0] += 0.5
    values[1] -= 0.5


def raise_attribution(header, entries):
    get_last_attribution(entries)[0] += 0.5


def rename_background(header, entries):
    header["plan"]["attribution"]["over"] = "rows"


def drop_attribution(header, entries):
    del entries[-1]["attributions"]


def move_boundary_reference(header, entries):
    question = next(e for e in entries if e["subject"]["kind"] == "boundary")["question"]
    question["scope"]["reference"] = question["rows"][question["position"]]


def drop_reason(header, entries):
    entries[-1]["features"].pop(0)
    entries[-1]["contributions"].pop(0)


@pytest.mark.parametrize("name", OPTIONS)
def test_verify_accepts_audit(name):
    assert suffice.verify(write_log(name), score_rows, ROWS) == suffice.Verification(True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("threshold", edit_plan(threshold=5.1), "does not match"),
        ("threshold", edit_plan(adverse="high"), "findings on|do not add up"),
        ("threshold", edit_plan(families=[["all", [0, 1, 2]]]), "the families"),
        ("threshold", rename_background, "background is invalid"),
        ("threshold", drop_last_entry, "items are missing"),
        ("threshold", drop_first_item, "other ids or ranks"),
        ("threshold", swap_selected_counts, "findings on"),
        ("threshold", edit_first_group(ratio=0.123), "findings on"),
        ("threshold", invent_change_alone, "alone"),
        ("threshold", deny_change_alone, "alone"),
        ("threshold", move_attribution, "attribution of the item"),
        ("threshold", drop_attribution, "attribution is missing"),
        ("depth", edit_plan(depth=4), "is missing"),
        ("depth", edit_plan(depth=2), "is repeated"),
        ("depth", edit_plan(scope=None), "another scope"),
        ("depth", edit_plan(list_sizes=[[None, 9]]), "missing or repeated"),
        ("depth", drop_last_entry, "is missing"),
        ("depth", move_boundary_reference, "another scope"),
        ("reasons", edit_plan(adverse="high"), "does not match"),
        ("reasons", edit_plan(max_reason_count=3), "does not match"),
        ("reasons", edit_plan(k=3), "another boundary"),
        ("reasons", drop_reason, "Line"),
    ],
)
def test_verify_refutes_forged_audit(name, edit, reason):
    verification = suffice.verify(forge_log(write_log(name), edit), score_rows, ROWS)
    assert verification.holds is False
    assert re.search(reason, verification.reason)


@pytest.mark.slow
def test_verify_checks_sums_of_attributions_without_their_background():
    log = write_log("depth", data_is_items=False)
    assert suffice.verify(log, score_rows).holds
    assert suffice.verify(log, score_rows, DATA).holds
    assert suffice.verify(forge_log(log, raise_attribution), score_rows).holds is False
    assert suffice.verify(forge_log(log, move_attribution), score_rows, DATA).holds is False


@pytest.mark.parametrize(
    ("name", "entry_count"), [("first_page", 10), ("threshold", 12), ("reasons", 12)]
)
def test_stored_audit_of_format_2_loads_and_verifies(name, entry_count):
    path = DATA_DIRECTORY / "format2" / f"audit_{name}.jsonl"
    audit = suffice.load(path)
    assert (len(audit.entries), audit.complete) == (entry_count, True)
    assert audit.importance
    assert audit.findings
    rows = np.loadtxt(DATA_DIRECTORY / "format1" / "rows.csv", delimiter=",")
    assert suffice.verify(path, DATA_DIRECTORY / "format1" / "model.txt", rows).holds
