"""The `audit` command."""

import sys
from pathlib import Path
from typing import Any

from suffice.api.answer_kinds import ANSWER_KINDS
from suffice.cli.audit_options import AuditOptionGroup
from suffice.cli.options import InputOptionGroup, OutputOptionGroup
from suffice.cli.output import (
    PARAMETER_NAMES,
    ExitCode,
    format_report_notes,
    print_diagnostic,
    print_notice,
    print_result,
)
from suffice.cli.output_files import OutputKind, list_input_paths, validate_outputs
from suffice.exceptions import SufficeError
from suffice.rendering.display import render_text
from suffice.rendering.parameters import format_message
from suffice.results.audit import Audit
from suffice.results.audit_plan import EXPLAINED_DECISION_KINDS
from suffice.results.base import Status, write_report
from suffice.workflows.audit.runner import AuditOutputs, run_audit
from suffice.workflows.audit.settings import AuditSettings
from suffice.workflows.workspace import parsing
from suffice.workflows.workspace.audits import choose_log_path, plan_workspace_audit
from suffice.workflows.workspace.workspace import Workspace


def run_audit_command(
    model_path: Path,
    rows_path: Path,
    audit_options: AuditOptionGroup,
    output: OutputOptionGroup,
    inputs: InputOptionGroup,
) -> ExitCode:
    """Run or resume an audit, print its summary, and write the requested files.

    Parameters
    ----------
    model_path, rows_path, audit_options, output, inputs
        The command's arguments and options.

    Returns
    -------
    ExitCode

    Raises
    ------
    SufficeError
        If the input is invalid, or the workers fail.
    """
    method_options = _build_method_options(audit_options)
    if output.json and output.out:
        raise SufficeError("An audit's records have one destination. Pass --json or --out.")
    output_paths = {
        OutputKind.AUDIT: output.out,
        OutputKind.AUDIT_PAGE: output.report,
        OutputKind.AUDIT_TABLE: audit_options.csv,
    }
    input_paths = list_input_paths(
        inputs, model_path, rows_path, audit_options.reason_codes, audit_options.actions
    )
    validate_outputs(output_paths, input_paths, force=output.force)

    workspace = Workspace(
        model_path, rows_path, inputs.workspace_options, inputs.file_options, print_notice
    )
    builder = plan_workspace_audit(
        workspace,
        _build_settings(workspace, audit_options, method_options),
        audit_options.protected,
    )
    log_path = None
    if not output.json:
        log_path = output.out or choose_log_path(builder, rows_path)
        resume_note = " Any part of this audit in it is kept." if log_path.is_file() else ""
        print_diagnostic(f"The records go to {log_path}.{resume_note}")
    outputs = AuditOutputs(
        log=log_path or sys.stdout,
        csv=audit_options.csv,
        force=output.force,
        parameter_names=PARAMETER_NAMES,
    )
    try:
        audit = run_audit(builder, outputs, audit_options.jobs, audit_options.scheduler, rows_path)
    except KeyboardInterrupt:
        advice = " Run the same command again to resume." if log_path else ""
        print_diagnostic(f"Interrupted.{advice}")
        raise

    if not output.json:
        print_result(render_text(audit, PARAMETER_NAMES))
    if output.report:
        write_report(audit, output.report, format_report_notes(workspace.notices), PARAMETER_NAMES)
    return _get_exit_code(audit)


def _build_method_options(options: AuditOptionGroup) -> dict[str, Any]:
    """Return the keyword arguments of the answer method."""
    method_options: dict[str, Any] = {"timeout": options.timeout}
    auditable_kinds = [kind for kind in ANSWER_KINDS.values() if kind.is_auditable]
    for name in ("max_size", "count", "actions", "margin", "robust"):
        if getattr(options, name) is not None:
            kinds = [kind.name for kind in auditable_kinds if name in kind.parameters]
            if options.kind not in kinds:
                raise SufficeError(f"`{name}` needs --kind {' or '.join(kinds)}.")
            method_options[name] = getattr(options, name)
    return method_options


def _build_settings(
    workspace: Workspace, options: AuditOptionGroup, method_options: dict[str, Any]
) -> AuditSettings:
    """Parse the options that refer to the model's classes and features."""
    threshold = reason_codes = None
    if options.reason_codes is not None:
        reason_codes = parsing.parse_feature_mapping(
            options.reason_codes, "reason_codes", workspace.feature_names
        )
    if options.actions is not None:
        method_options = method_options | {"actions": workspace.resolve_actions(options.actions)}
    try:
        if options.threshold is not None:
            classes = workspace.bound_model.score.ordinal_classes
            threshold = parsing.parse_threshold(options.threshold, classes)
        return AuditSettings(
            k=options.k,
            threshold=threshold,
            depth=options.depth,
            adverse=options.adverse,
            scope=workspace.resolve_scope(),
            given=workspace.given,
            kind=options.kind,
            reason_count=options.reason_count,
            reason_codes=reason_codes,
            attribution=not options.no_attribution,
            options=method_options,
        )
    except SufficeError as error:
        # The threshold is an option here, but an argument of other commands.
        raise SufficeError(format_message(error, {"threshold": "--threshold"})) from error


def _get_exit_code(audit: Audit) -> ExitCode:
    """Return the exit code. If errors left no decision explained, the input is at fault."""
    decisions = audit.filter_entries(*EXPLAINED_DECISION_KINDS)
    has_answer = any(entry.is_explained for entry in decisions)
    if not has_answer and any(entry.status is Status.ERROR for entry in decisions):
        return ExitCode.BAD_INPUT
    if audit.score_mismatch:
        return ExitCode.SCORE_MISMATCH
    return ExitCode.UNFINISHED if audit.unsettled else ExitCode.ANSWERED
