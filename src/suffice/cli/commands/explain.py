"""The `why` commands."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from suffice.api.answer_kinds import get_answer_kind
from suffice.cli.options import AnswerOptionGroup, InputOptionGroup, OutputOptionGroup
from suffice.cli.output import (
    PARAMETER_NAMES,
    ExitCode,
    format_report_notes,
    print_notice,
    print_result,
)
from suffice.cli.output_files import OutputKind, list_input_paths, validate_outputs
from suffice.rendering.blocks import Paragraph
from suffice.rendering.display import render_text
from suffice.rendering.text.summary import format_summary
from suffice.results.base import Answer, Status, write_report
from suffice.results.summaries import Summary
from suffice.workflows.workspace.notices import Notice
from suffice.workflows.workspace.questions import WorkspaceQuestion
from suffice.workflows.workspace.requests import AnswerRequest
from suffice.workflows.workspace.workspace import Workspace


def run_explain_command(
    ask_question: Callable[[Workspace, AnswerRequest], WorkspaceQuestion],
    model_path: Path,
    rows_path: Path,
    answer_options: AnswerOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
) -> ExitCode:
    """Answer one question, print the answer, and write the requested files.

    Parameters
    ----------
    ask_question
        Creates the command's question, once the workspace is loaded.
    model_path, rows_path, answer_options, output, inputs
        The command's arguments and options.

    Returns
    -------
    ExitCode

    Raises
    ------
    SufficeError
        If the input is invalid, or there is no answer.
    """
    request = _build_request(answer_options, output)
    file_values = (answer_options.costs, answer_options.actions, answer_options.over)
    validate_outputs(
        {OutputKind.RECORD: output.out, OutputKind.PAGE: output.report},
        list_input_paths(inputs, model_path, rows_path, *file_values),
        force=output.force,
    )
    workspace = Workspace(
        model_path, rows_path, inputs.workspace_options, inputs.file_options, print_notice
    )
    question = ask_question(workspace, request)
    answer = question.compute_answer()
    recorded_answer = answer.best_answer if isinstance(answer, Summary) else answer

    if output.json:
        for notice in question.notices:
            print_notice(notice)
        print_result(recorded_answer.to_json().rstrip("\n"))
    else:
        print_result(_format_answer(answer, question.notices))
    if output.out:
        recorded_answer.to_json(output.out)
    if output.report:
        notes = format_report_notes([*workspace.notices, *question.notices])
        write_report(question.build_report_data(answer), output.report, notes, PARAMETER_NAMES)

    if answer.claim.score_mismatch:
        return ExitCode.SCORE_MISMATCH
    return ExitCode.ANSWERED if answer.status is Status.DONE else ExitCode.UNFINISHED


def _build_request(answer_options: AnswerOptionGroup, output: OutputOptionGroup) -> AnswerRequest:
    """Return the request that the options make. A summary has no record, so `--json` is a proof."""
    options = {name: value for name, value in asdict(answer_options).items() if value is not None}
    kind_name = options.pop("kind", None) or ("sufficient" if output.json else None)
    kind = None if kind_name is None else get_answer_kind(kind_name.lower().replace("-", "_"))
    protected = options.pop("protected", ())
    return AnswerRequest(kind, options, protected)


def _format_answer(answer: Answer | Summary, notices: list[Notice]) -> str:
    """Return the text of `answer`, followed by a paragraph for each notice."""
    notes = [notice.format_text(PARAMETER_NAMES) for notice in notices]
    if isinstance(answer, Summary):
        return format_summary(answer, PARAMETER_NAMES, notes)
    paragraphs = [str(Paragraph(note)) for note in notes]
    return "\n\n".join([render_text(answer, PARAMETER_NAMES), *paragraphs])
