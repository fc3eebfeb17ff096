"""A workspace serves a front end without the command line: it prints nothing."""

import subprocess
import sys

import pytest

import suffice
from suffice.api.answer_kinds import get_answer_kind
from suffice.readers.options import FileOptions
from suffice.workflows.audit.runner import AuditOutputs, run_audit
from suffice.workflows.audit.settings import AuditSettings
from suffice.workflows.workspace.audits import plan_workspace_audit
from suffice.workflows.workspace.notices import NoticeKind
from suffice.workflows.workspace.options import WorkspaceOptions
from suffice.workflows.workspace.questions import ask_why_class
from suffice.workflows.workspace.requests import AnswerRequest
from suffice.workflows.workspace.workspace import Workspace
from tests.support.hiring import fit_booster, generate_applicants


@pytest.fixture
def paths(tmp_path):
    """Return a model file, and a file of rows with one invalid row and wrong logged scores."""
    fit_booster().save_model(tmp_path / "model.txt")
    rows = generate_applicants(12).assign(served=range(12)).astype(object)
    rows.loc[3, "test"] = "soon"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "model.txt", tmp_path / "rows.csv"


def test_workspace_returns_notices_as_data_and_prints_nothing(paths, capsys):
    received = []
    file_options = FileOptions(id_column="id", score_column="served")
    workspace = Workspace(*paths, WorkspaceOptions(), file_options, received.append)
    request = AnswerRequest(get_answer_kind("sufficient"))
    proof = ask_why_class(workspace, request, "c5").compute_answer()

    assert proof.claim.ids == ("c5",)
    assert proof.claim.score_mismatch.compared_count == 11
    assert workspace.bound_model.provenance.score_mismatch is None
    assert received == workspace.notices
    invalid_rows, mismatch = workspace.notices
    assert (invalid_rows.kind, mismatch.kind) == (
        NoticeKind.INVALID_ROWS,
        NoticeKind.SCORE_MISMATCH,
    )
    assert "'soon'" in invalid_rows.message
    assert "pass `offset_column`" in mismatch.format_text()
    assert "pass Offset" in mismatch.format_text({"offset_column": "Offset"})

    builder = plan_workspace_audit(workspace, AuditSettings(k=3), ["SEX"])
    assert run_audit(builder, AuditOutputs(), 1, None).plan.protected == ("sex",)
    assert capsys.readouterr() == ("", "")


def test_workspace_errors_name_parameters_and_not_flags(paths):
    workspace = Workspace(*paths, WorkspaceOptions(), FileOptions())
    with pytest.raises(suffice.SufficeError, match="pass `id_column`"):
        ask_why_class(workspace, AnswerRequest(), "c5")
    with pytest.raises(suffice.SufficeError, match='`kind="check"` needs `features`'):
        AnswerRequest(get_answer_kind("check"))


def test_workspace_does_not_import_command_line():
    code = (
        "import sys; from suffice.workflows.workspace import audits, questions, verification;"
        "print({'typer', 'suffice.cli'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
