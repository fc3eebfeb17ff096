"""The `verify` command."""

from pathlib import Path

from suffice.cli.output import PARAMETER_NAMES, ExitCode, print_diagnostic, print_result
from suffice.rendering.blocks import Paragraph
from suffice.rendering.display import render_text
from suffice.rendering.parameters import format_message
from suffice.results.verdicts import Verification
from suffice.workflows.loading import load


def print_verification(verification: Verification, record_path: Path) -> ExitCode:
    """Print the outcome of a verification and, if the record holds, what it states.

    Parameters
    ----------
    verification
        The outcome.
    record_path
        The record that was verified.

    Returns
    -------
    ExitCode
    """
    reason = format_message(verification.reason, PARAMETER_NAMES)
    if verification.holds is None:
        print_diagnostic(f"Not settled. {reason}")
        return ExitCode.UNFINISHED
    if not verification.holds:
        print_result(str(Paragraph("The record does not hold.", reason)))
        return ExitCode.REFUTED
    print_result("The record holds: it was proved again from the model. It says:\n")
    print_result(render_text(load(record_path), PARAMETER_NAMES))
    return ExitCode.ANSWERED
