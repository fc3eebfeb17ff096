"""`load` reads the stored records of format 1, and rejects other files."""

import json

import numpy as np
import pytest

import suffice
from tests.support.audit_logs import DATA_DIRECTORY

FORMAT_1 = DATA_DIRECTORY / "format1"


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "not a record"), ("[1]", "not a record"), ('{"format": 3}', "Upgrade suffice")],
)
def test_load_rejects_file_that_is_not_a_known_record(tmp_path, content, message):
    (tmp_path / "record.json").write_text(content)
    with pytest.raises(suffice.SufficeError, match=message):
        suffice.load(tmp_path / "record.json")


def test_stored_records_of_every_kind_round_trip_and_verify():
    rows = np.loadtxt(FORMAT_1 / "rows.csv", delimiter=",")
    records = (FORMAT_1 / "answers.jsonl").read_text().splitlines()
    for record in records:
        assert json.loads(suffice.load(record).to_json()) == json.loads(record) | {"format": 2}
        assert suffice.verify(record, FORMAT_1 / "model.txt", rows) == suffice.Verification(True)
    assert len({json.loads(record)["answer"] for record in records}) == 10
    assert len({json.loads(record)["question"]["kind"] for record in records}) == 4


def test_stored_records_of_format_2_round_trip_and_verify():
    rows = np.loadtxt(FORMAT_1 / "rows.csv", delimiter=",")
    records = (FORMAT_1.with_name("format2") / "answers.jsonl").read_text().splitlines()
    for record in records:
        assert json.loads(suffice.load(record).to_json()) == json.loads(record)
        assert suffice.verify(record, FORMAT_1 / "model.txt", rows) == suffice.Verification(True)
    scopes = [suffice.load(record).claim.scope for record in records]
    assert len({scope.kind for scope in scopes if scope}) == 4


def test_stored_audit_loads_and_verifies():
    assert len(suffice.load(FORMAT_1 / "audit.jsonl").entries) == 13
    assert suffice.verify(FORMAT_1 / "audit.jsonl", FORMAT_1 / "model.txt").holds
