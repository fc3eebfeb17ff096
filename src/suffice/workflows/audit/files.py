"""The files of a running audit: streaming writes and locking."""

import csv
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from suffice._utils.files import (
    FilePath,
    is_special_file,
    translate_write_errors,
)
from suffice._utils.hashing import compute_digest
from suffice.exceptions import SufficeError
from suffice.rendering import audit_table
from suffice.rendering.parameters import ParameterNames
from suffice.results.audit import AuditEntry
from suffice.results.audit_plan import AuditPlan
from suffice.space.space import Space


class FlushingWriter:
    """A text stream that flushes every write, so that an interruption loses no finished entry."""

    def __init__(self, file: IO[str], name: FilePath) -> None:
        self._file = file
        self._name = name

    def write(self, text: str) -> None:
        """Write and flush `text`, or raise `SufficeError`."""
        with translate_write_errors(self._name):
            self._file.write(text)
            self._file.flush()


class AuditCsvWriter:
    """The CSV table of an audit: a header, which is written at once, and a row for each entry.

    Parameters
    ----------
    target
        The open file.
    plan, space
        Those of the audit.
    parameter_names
        A front end's names for the parameters in error messages.
    """

    def __init__(
        self,
        target: FlushingWriter,
        plan: AuditPlan,
        space: Space,
        parameter_names: ParameterNames | None,
    ) -> None:
        self._writer = csv.writer(target)
        self._plan = plan
        self._space = space
        self._parameter_names = parameter_names
        self._write_row(audit_table.build_header(plan))

    def write_entries(self, entries: Iterable[AuditEntry]) -> None:
        """Append the rows of `entries`."""
        for entry in entries:
            if not audit_table.has_row(entry, self._plan):
                continue
            row = audit_table.build_row(entry, self._plan, self._space, self._parameter_names)
            self._write_row(row)

    def _write_row(self, cells: Iterable[Any]) -> None:
        """Write `cells` so that a spreadsheet runs none of them as a formula."""
        self._writer.writerow(map(audit_table.escape_formula, cells))


@contextmanager
def open_writer(target: FilePath | IO[str], mode: str, encoding: str) -> Iterator[FlushingWriter]:
    """Open the path `target` for the block. If it is a stream, wrap it and leave it open."""
    if not isinstance(target, str | os.PathLike):
        yield FlushingWriter(target, getattr(target, "name", "the stream"))
        return
    with translate_write_errors(target):
        file = Path(target).open(mode, encoding=encoding, errors="backslashreplace", newline="")  # noqa: SIM115
    try:
        yield FlushingWriter(file, target)
    finally:
        with translate_write_errors(target):
            file.close()


@contextmanager
def lock_audit_file(path: FilePath | IO[str] | None) -> Iterator[None]:
    """Hold an exclusive lock on a log, since two runs would truncate and interleave its lines.

    Parameters
    ----------
    path
        The log. A stream, a pipe, a device or None is not locked.

    Raises
    ------
    SufficeError
        If another run holds the lock.
    """
    if not isinstance(path, str | os.PathLike) or is_special_file(path):
        yield
        return
    import filelock

    key = compute_digest([str(Path(path).resolve()), str(Path.home())])
    lock_path = Path(tempfile.gettempdir()) / f"suffice-{key[:32]}.lock"
    try:
        with filelock.FileLock(lock_path, timeout=0):
            yield
    except filelock.Timeout:
        raise SufficeError(
            f"Another run is writing {str(path)!r}. Wait for it, or use another path."
        ) from None
