"""Reading the record of an answer, or the log of an audit."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from suffice._utils.files import FilePath
from suffice._utils.limits import MAX_RECORD_BYTES, validate_size
from suffice.results.audit import Audit
from suffice.results.base import Answer
from suffice.results.serialization import decode_answer, decode_context, translate_read_errors
from suffice.workflows.audit.decisions import InconsistentAuditError, reconstruct_lists
from suffice.workflows.audit.log import AuditHeader, AuditLogReader

HEADER_PREFIX_BYTES = 100  # an audit log identifies itself within this prefix


def load(path: FilePath) -> Any:
    """Read a record, without checking that it is true.

    Use `verify` to prove it again. Records of format 1 are read by every later version.

    Parameters
    ----------
    path : str or path-like
        The file that an answer's `to_json` wrote, the text that it returned, or the JSON Lines
        file of an audit. One record may have 1 GiB; an audit may have any number of them.

    Returns
    -------
    Answer or Audit
        The recorded result, such as an `Explanation`. Rows, such as those of a counterexample,
        come back as dicts. An `Audit` has `complete=False` if its file lacks entries.

    Raises
    ------
    SufficeError
        If the file cannot be read, is not a record, is damaged or too large, or has a newer format.

    Examples
    --------
    >>> import suffice
    >>> domains = {0: [0, 1], 1: [0, 1, 2]}
    >>> explainer = suffice.Explainer(lambda X: 3 * X[:, 0] + X[:, 1], domains=domains)
    >>> record = explainer.why_above([1, 2], [0, 1]).sufficient().to_json()
    >>> suffice.load(record).features
    (0,)
    """
    with open_record(path) as record:
        result = _read_audit(record) if isinstance(record, AuditLogReader) else record
        str(result)  # inconsistent fields fail here as a damaged record, and not when printed
        return result


@contextmanager
def open_record(source: FilePath) -> Iterator[Answer | AuditLogReader]:
    """Open a record. Decoding errors within the block are reported as damage to it.

    Parameters
    ----------
    source
        A path, or the text of a record.

    Yields
    ------
    Answer or AuditLogReader
        The decoded answer, or a reader that streams an audit's entries.

    Raises
    ------
    SufficeError
        As for `load`.
    """
    is_text = isinstance(source, str) and source.startswith("{") and '"format"' in source
    name = "The text" if is_text else repr(str(source))
    with (
        translate_read_errors(name),
        BytesIO(str(source).encode()) if is_text else Path(source).open("rb") as file,
    ):
        first_line = file.readline(HEADER_PREFIX_BYTES)
        if not (is_text or b'"audit"' in first_line):
            validate_size(Path(source).stat().st_size, MAX_RECORD_BYTES, name)
        if not first_line.endswith(b"\n"):
            first_line += file.readline(MAX_RECORD_BYTES)
        header = None
        with suppress(ValueError):  # an answer's record may span many lines
            header = json.loads(first_line)
        if isinstance(header, dict) and header.get("answer") == "audit":
            yield AuditLogReader(AuditHeader.from_content(header), file)
        else:
            content = json.loads(first_line + file.read())
            yield decode_answer(content, *decode_context(content))


def _read_audit(reader: AuditLogReader) -> Audit:
    """Read all the entries of an audit log, and check whether any is missing."""
    entries = [result.to_entry() for result in reader]
    is_complete = reader.is_complete
    if is_complete:
        try:
            reconstruct_lists(reader.plan, (entry.subject for entry in entries))
        except InconsistentAuditError:
            is_complete = False
    findings = {findings.column: findings for findings in reader.header.findings}
    mismatch, constraints = reader.provenance.score_mismatch, reader.provenance.constraints
    return Audit(reader.plan, reader.space, entries, is_complete, mismatch, findings, constraints)
