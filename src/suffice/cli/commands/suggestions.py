"""The commands `suggest-families` and `suggest-constraints`."""

import json
from dataclasses import replace
from pathlib import Path

from suffice._utils.deadline import Deadline
from suffice.api.constraint_suggestions import DEFAULT_MAX_COUNT, mine_constraints
from suffice.cli.options import InputOptionGroup
from suffice.cli.output import ExitCode, print_diagnostic, print_notice, print_result
from suffice.workflows.workspace.constraints import format_constraint
from suffice.workflows.workspace.workspace import Workspace


def print_suggested_families(
    model_path: Path, rows_path: Path, count: int, inputs: InputOptionGroup
) -> ExitCode:
    """Print the families that `--families COUNT` stands for, as JSON with one on each line.

    Parameters
    ----------
    model_path, rows_path, count, inputs
        The command's arguments and options. Without `--data`, the rows are the data for any model,
        since nothing is proved over the space that they span.

    Returns
    -------
    ExitCode

    Raises
    ------
    SufficeError
        If the input is invalid.
    """
    workspace = _load_workspace(model_path, rows_path, replace(inputs, families=str(count)))
    lines = [
        f"\n  {json.dumps(name)}: {json.dumps(members)}"
        for name, members in workspace.bound_model.families.declared
    ]
    print_result("{" + ",".join(lines) + "\n}")
    return ExitCode.ANSWERED


def print_suggested_constraints(
    model_path: Path, rows_path: Path, inputs: InputOptionGroup
) -> ExitCode:
    """Print the JSON for `--constraints`, with one on each line. Standard error gets the evidence.

    The parameters are those of `print_suggested_families`.
    """
    bound_model = _load_workspace(model_path, rows_path, inputs).bound_model
    table, names = bound_model.data_table, bound_model.space.names
    assert table is not None
    suggestions = mine_constraints(table, names, DEFAULT_MAX_COUNT, Deadline(None))
    for line in str(suggestions).splitlines():
        print_diagnostic(line)
    lines = [f"\n  {format_constraint(constraint)}" for constraint in suggestions]
    print_result("[" + ",".join(lines) + "\n]")
    return ExitCode.ANSWERED


def _load_workspace(model_path: Path, rows_path: Path, inputs: InputOptionGroup) -> Workspace:
    """Load the model, with the rows as its background data unless there is `--data`."""
    options = replace(inputs.workspace_options, data=inputs.data or rows_path)
    workspace = Workspace(model_path, rows_path, options, inputs.file_options, print_notice)
    workspace.report_invalid_rows(workspace.row_file)
    return workspace
