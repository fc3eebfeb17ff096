"""Checking a command's output paths before it does any work, so that no file or result is lost."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from suffice._utils.files import is_same_file, translate_write_errors
from suffice.cli.options import InputOptionGroup
from suffice.exceptions import SufficeError
from suffice.readers.query_sizes import find_sidecars
from suffice.rendering.audit_table import LEADING_COLUMNS
from suffice.workflows.loading import open_record
from suffice.workflows.workspace.scopes import split_scope

# The bytes at each end of a file that identify its kind.
HEAD_BYTES = 1024
TAIL_BYTES = 4096


class OutputKind(StrEnum):
    """The kinds of file that commands write, as error messages describe them."""

    RECORD = "an answer's record"
    PAGE = "an answer's report"
    AUDIT = "an audit's records"
    AUDIT_PAGE = "an audit's report"
    AUDIT_TABLE = "an audit's table"


def list_input_paths(inputs: InputOptionGroup, *other_values: str | Path | None) -> list[Path]:
    """Return the files that a command reads.

    Parameters
    ----------
    inputs
        Its input options.
    *other_values
        Its other arguments and options that may name a file.

    Returns
    -------
    list of Path
        The values that are existing files, and the sidecar files of query sizes beside them.
    """
    _, scope_value = split_scope(inputs.scope or "")
    json_values = (inputs.domains, inputs.groups, inputs.families, inputs.constraints, scope_value)
    values = (inputs.data, inputs.feature_names, *json_values, *other_values)
    paths = [Path(value) for value in values if value and Path(value).is_file()]
    return paths + [sidecar for path in paths for sidecar in find_sidecars(path)]


def validate_outputs(
    outputs: Mapping[OutputKind, Path | None], input_paths: Iterable[Path], *, force: bool
) -> None:
    """Check that each output can be written, and would replace only an output of its own kind.

    Parameters
    ----------
    outputs
        The path of each kind of output, or None if it is not requested.
    input_paths
        Files that are never replaced.
    force
        Whether any other file may be replaced.

    Raises
    ------
    SufficeError
        If a path is an input, another output, a directory, in no directory, or a file of another
        kind.
    """
    used_paths = list(input_paths)
    for kind, path in outputs.items():
        if path is None:
            continue
        if any(is_same_file(path, used_path) for used_path in used_paths):
            raise SufficeError(
                f"{str(path)!r} is already in use in this command. Write to another file."
            )
        with translate_write_errors(path):
            if path.is_dir():
                raise SufficeError(f"Cannot write {str(path)!r}: it is a directory.")
            if not path.absolute().parent.is_dir():
                raise SufficeError(f"Cannot write {str(path)!r}: its directory does not exist.")
            if not force and path.is_file() and path.stat().st_size:
                _validate_same_kind(path, kind)
        used_paths.append(path)


def _validate_same_kind(path: Path, expected: OutputKind) -> None:
    """Raise unless the file at `path` is an output of the kind `expected`."""
    actual = _detect_kind(path)
    if actual != expected:
        description = f"holds {actual}, and not" if actual else "exists, and does not hold"
        raise SufficeError(
            f"{str(path)!r} {description} {expected}. Write to another file, or pass --force to "
            "replace it."
        )


def _detect_kind(path: Path) -> OutputKind | None:
    """Return the kind of output that the file at `path` holds, or None for any other file."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES).decode("utf-8-sig", "replace")
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        tail = file.read()
    if head.startswith(",".join(LEADING_COLUMNS)):
        return OutputKind.AUDIT_TABLE
    if head.startswith("<!DOCTYPE html>") and b"<footer>Made by suffice." in tail:
        return OutputKind.AUDIT_PAGE if "<title>An audit of" in head else OutputKind.PAGE
    if re.match(r'\{"format": \d+, "answer": "audit"', head):  # even if the log is truncated
        return OutputKind.AUDIT
    if head.startswith("{") and '"format"' in head:
        with suppress(SufficeError), open_record(path):
            return OutputKind.RECORD
    return None
