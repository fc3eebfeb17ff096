"""Recognizing the log of an earlier run of an audit, and recovering its entries."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import IO

from suffice._utils.files import FilePath, replace_atomically, save_text, translate_write_errors
from suffice.exceptions import SufficeError
from suffice.results.audit import AuditDecision, AuditEntry
from suffice.results.serialization import translate_read_errors
from suffice.workflows.audit.decisions import describe_items
from suffice.workflows.audit.fingerprint import compute_audit_fingerprint
from suffice.workflows.audit.log import AuditHeader, AuditLogReader, AuditResult
from suffice.workflows.audit.tasks import AuditTaskBuilder


def resume_log(builder: AuditTaskBuilder, path: FilePath, *, force: bool) -> list[AuditEntry]:
    """Read the entries of an earlier run, and truncate its log so that more can be appended.

    Parameters
    ----------
    builder
        The planned audit.
    path
        The log, which need not exist. If it has no entry, its header is removed too.
    force
        Whether to empty a file that holds anything but this audit.

    Returns
    -------
    list of AuditEntry
        In the order of the file, which may have gaps and duplicates.

    Raises
    ------
    SufficeError
        If the file is damaged or holds anything but this audit. It is then left unchanged.
    """
    if not Path(path).is_file():
        return []
    if not _starts_with(path, builder.header.format_line()):
        if is_same_audit(builder, path):
            _migrate_log(builder, path)
        elif force:
            save_text("", path)
        else:
            raise SufficeError(
                f"{str(path)!r} holds something other than this audit: the model, the rows or the "
                "options differ. Use another path, or delete the file."
            )
    with translate_read_errors(repr(str(path))), Path(path).open("r+b") as file:
        header_size = len(file.readline())
        reader = AuditLogReader(builder.header, file)
        entries = [result.to_entry() for result in _iter_planned_results(builder, path, reader)]
        file.truncate(header_size + reader.last_entry_span.stop if entries else 0)
    return entries


def is_same_audit(builder: AuditTaskBuilder, path: FilePath) -> bool:
    """Return whether a file is a log of this audit, possibly from another version.

    That may have format 1, and may word the messages of excluded rows differently. The
    fingerprint covers those messages, so it is computed again with the ones that the log holds.

    Parameters
    ----------
    builder
        The planned audit.
    path
        An existing file, which need not be an audit log.

    Returns
    -------
    bool
    """
    expected = builder.header
    with suppress(SufficeError), translate_read_errors(str(path)), Path(path).open("rb") as file:
        stored = AuditHeader.from_content(
            json.loads(file.readline(2 * len(expected.format_line())))
        )
        plan = replace(expected.plan, fingerprint=stored.plan.fingerprint)
        if stored.version == 1:
            plan = replace(plan, levels=(), attribution=None)
            expected = expected._replace(findings=(), version=1)
        if stored.format_line() != expected._replace(plan=plan).format_line():
            return False
        reader = AuditLogReader(stored, file)
        exclusions = takewhile(lambda result: result.decision.kind == "row", reader)
        reasons = {result.decision: result.answered.message for result in exclusions}
        rows = tuple(
            row._replace(reason=reasons.get(AuditDecision("row", row.query, (row.id,)), row.reason))
            for row in builder.items.excluded_rows
        )
        items = replace(builder.items, excluded_rows=rows)
        return plan.fingerprint == compute_audit_fingerprint(
            builder.bound_model, items, builder.scores, builder.options
        )
    return False


def reorder_log(builder: AuditTaskBuilder, path: FilePath) -> None:
    """Atomically rewrite a log with one line for each decision, in order."""
    with _rewrite_log(builder, path) as (source, target):
        header_size = len(source.readline())
        reader = AuditLogReader(builder.header, source)
        spans = {result.decision: reader.last_entry_span for result in reader}
        for decision in builder.decisions:
            source.seek(header_size + spans[decision].start)
            target.write(source.read(len(spans[decision])))


def _migrate_log(builder: AuditTaskBuilder, path: FilePath) -> None:
    """Rewrite another version's log as this one would, without the entries to compute again."""
    with _rewrite_log(builder, path) as (source, target):
        reader = AuditLogReader(AuditHeader.from_content(json.loads(source.readline())), source)
        for result in _iter_planned_results(builder, path, reader):
            is_undecided = None in dict(result.to_entry().changed_alone).values()
            if result.decision.kind != "row" and not is_undecided:
                attributions = builder.attributor.attribute_items(result.decision)
                target.write(result._replace(attributions=attributions).format_line().encode())


def _iter_planned_results(
    builder: AuditTaskBuilder, path: FilePath, reader: AuditLogReader
) -> Iterator[AuditResult]:
    """Yield the results of a log, or raise `SufficeError` at one that the audit does not have."""
    decisions = set(builder.decisions)
    for result in reader:
        if result.decision not in decisions:
            item = describe_items(result.decision.query, *result.decision.ids)
            raise SufficeError(
                f"{str(path)!r} has an entry on {item} that does not belong to this audit. "
                "Delete that line, or use another path."
            )
        yield result


@contextmanager
def _rewrite_log(
    builder: AuditTaskBuilder, path: FilePath
) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open a log, and a file with the audit's header that replaces it if the block succeeds."""
    with (
        translate_read_errors(repr(str(path))),
        translate_write_errors(path),
        replace_atomically(path) as temporary_path,
        Path(path).open("rb") as source,
        temporary_path.open("wb") as target,
    ):
        target.write(builder.header.format_line().encode())
        yield source, target


def _starts_with(path: FilePath, header: str) -> bool:
    """Return whether the file at `path` starts with `header`, or is a truncation of it."""
    expected = header.strip().encode()
    with translate_read_errors(repr(str(path))), Path(path).open("rb") as file:
        return expected.startswith(file.read(len(expected)))
