"""What all commands share: help, errors for invalid input, and the trust that a pickle needs."""

import os
import pickle
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest
import skops.io
from sklearn.preprocessing import FunctionTransformer

from suffice.api.answer_kinds import ANSWER_KINDS
from suffice.cli.audit_options import AuditOptionGroup
from suffice.cli.options import AnswerOptionGroup
from suffice.cli.output import PARAMETER_NAMES

CLASS = "why-class model.txt rows.csv"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("why-class nothing.txt rows.csv 0", "No such file"),
        ("why-class model.txt nothing.csv 0", "nothing.csv: Cannot read it: No such file"),
        ("why-class model.txt . 0", "Is a directory"),
        ("why-class rows.csv model.txt 0", "not a known kind of model"),
        ("why-class model.txt model.txt 0", "lacks the column"),
        ("why-class model.txt model.skops 0", "damaged, or is not CSV"),
        (f"{CLASS} 40", "the 40 rows count from 0"),
        (f"{CLASS} c1", "pass --id"),
        (f"{CLASS} c99 --id id", "No row has the id 'c99'"),
        (f"{CLASS} x --id town", "all have the id 'x'"),
        (f"{CLASS} 0 --id name", "no column 'name'"),
        (f"{CLASS} 0 --kind best", "--kind must be one of"),
        (f"{CLASS} 0 --kind check", "--kind check needs --features"),
        (f"{CLASS} 0 --kind check --features age", "no feature 'age'"),
        (f"{CLASS} 0 --kind relevance --features sex,test", "exactly one feature"),
        (f"{CLASS} 0 --kind smallest --max-size 2", "--max-size does not apply to --kind smallest"),
        (f"{CLASS} 0 --max-size 2", "--max-size needs a --kind"),
        (f"{CLASS} 0 --kind short --over all", "--over must be"),
        (f"{CLASS} 0 --kind short --over query", "--over query needs a qid column, or --query"),
        (f"{CLASS} 0 --domains rows.csv", "--domains is not valid JSON"),
        (f"{CLASS} 0 --domains '{{\"test\": 3}}'", "list of values"),
        (f"{CLASS} 0 --domains '{{\"test\": [7]}}'", "outside the domain"),
        (f"{CLASS} 0 --offset test", "no --offset"),
        (f"{CLASS} 0 --qid 1", "no qid column"),
        (f"{CLASS} 0 --encoding klingon", "klingon"),
        (f"{CLASS} 0 --report nowhere/r.html", "directory does not exist"),
        ("why-top model.txt rows.csv 0 3 --target 7", "no class '7'"),
        ("why-top model.txt rows.csv 0 3 --score town", "no numbers"),
        ("why-cutoff model.txt rows.csv 0 high", "THRESHOLD must be a number"),
        ("audit model.txt rows.csv --protected race", "no column 'race'"),
        ("verify rows.csv model.txt", "not a record"),
    ],
)
def test_invalid_input_gets_error_in_terms_of_options(run_command, command, message):
    error_message = run_command(command).error_message
    assert message in error_message
    assert not [name for name in PARAMETER_NAMES if f"`{name}`" in error_message]


class DirectoryCreator:
    """Creates a directory when it is unpickled."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("file_name", ["m.pkl", "m.skops", "m.txt"])
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickle_is_loaded_only_if_trusted(run_command, file_name, protocol):
    Path(file_name).write_bytes(pickle.dumps(DirectoryCreator(), protocol))
    is_recognized = protocol > 0 or file_name == "m.pkl"  # protocol 0 has no magic number
    run_command(f"{CLASS} 0 --json --out r.json")
    for command in ("why-class {} rows.csv 0", "audit {} rows.csv", "verify r.json {}"):
        error_message = run_command(command.format(file_name)).error_message
        assert ("--trust-pickle" in error_message) == is_recognized
        assert not Path("unpickled").exists()
    run_command(f"why-class {file_name} rows.csv 0 --trust-pickle")
    assert Path("unpickled").exists() == is_recognized


def test_untrusted_skops_file_gets_advice_to_trust_it(run_command):
    skops.io.dump(FunctionTransformer(os.path.basename), "m.skops")
    assert "pass --trust-pickle" in run_command("why-class m.skops rows.csv 0").error_message


def test_options_cover_table_of_answer_kinds():
    parameters = {name for kind in ANSWER_KINDS.values() for name in kind.parameters}
    options = {field.name for field in fields(AnswerOptionGroup)}
    assert options == parameters - {"anywhere"} | {"kind", "features", "timeout", "protected"}
    audit_kinds = get_args(get_args(AuditOptionGroup.__annotations__["kind"])[0])
    assert set(audit_kinds) == {name for name, kind in ANSWER_KINDS.items() if kind.is_auditable}


def test_help_loads_no_numeric_library():
    code = (
        "import sys; from suffice.cli.app import app;"
        "app(['audit', '--help'], standalone_mode=False);"
        "print({'numpy', 'numba', 'polars'} & set(sys.modules))"
    )
    stdout = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "--protected" in stdout
    assert stdout.endswith("set()\n")
