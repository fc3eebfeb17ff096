"""Running a planned audit: answering what its log lacks, and streaming the results."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from suffice._utils.files import FilePath, is_same_file, validate_not_input
from suffice.exceptions import SufficeError
from suffice.rendering.parameters import ParameterNames
from suffice.rendering.progress import track_progress
from suffice.results.audit import Audit, AuditEntry
from suffice.results.audit_plan import AuditPlan
from suffice.workflows.audit.answering import AuditTask, build_failure, run_task
from suffice.workflows.audit.files import AuditCsvWriter, lock_audit_file, open_writer
from suffice.workflows.audit.log import END_MARKER, AuditResult
from suffice.workflows.audit.resuming import reorder_log, resume_log
from suffice.workflows.audit.tasks import AuditTaskBuilder
from suffice.workflows.parallel import JobHandler, run_in_order, validate_n_jobs

type SerializedResult = tuple[AuditEntry, str]  # an entry, and its line if there is a log


@dataclass(frozen=True)
class AuditOutputs:
    """Where an audit writes its results.

    Attributes
    ----------
    log
        The path or the stream for the JSON Lines log, or None.
    csv
        The path of the CSV table, or None.
    force
        Whether to replace a file at `log` that holds anything but this audit.
    parameter_names
        A front end's names for the parameters in the table's error messages.
    """

    log: FilePath | IO[str] | None = None
    csv: FilePath | None = None
    force: bool = False
    parameter_names: ParameterNames | None = None

    @property
    def log_path(self) -> FilePath | None:
        """`log` if it is a path, else None."""
        return self.log if isinstance(self.log, str | os.PathLike) else None


def run_audit(
    builder: AuditTaskBuilder,
    outputs: AuditOutputs,
    n_jobs: int,
    scheduler: str | None,
    rows_path: Path | None = None,
) -> Audit:
    """Answer every decision that the log lacks, and write each result as soon as it is ready.

    Parameters
    ----------
    builder
        The planned audit.
    outputs
        The files to write.
    n_jobs, scheduler
        As for `audit`.
    rows_path
        The file of the items, if they were read from one.

    Returns
    -------
    Audit
        With all the entries, including those that were recovered from the log.

    Raises
    ------
    SufficeError
        If an output is an input file, is in use, holds another audit or cannot be written, or if
        the workers fail.
    """
    validate_n_jobs(n_jobs)
    provenance = builder.bound_model.provenance
    log_path = outputs.log_path
    if log_path is not None and outputs.csv and is_same_file(log_path, outputs.csv):
        raise SufficeError(f"`path` and `csv` must be different files; both are {str(log_path)!r}.")
    for target in (log_path, outputs.csv):
        validate_not_input(target, provenance.input_paths)

    with lock_audit_file(log_path):
        entries = [] if log_path is None else resume_log(builder, log_path, force=outputs.force)
        _run_remaining_tasks(builder, entries, outputs, n_jobs, scheduler)
        if [entry.subject for entry in entries] != builder.decisions:
            # The recovered log had gaps or duplicates, so the files are out of order.
            assert log_path is not None
            entry_by_decision = {entry.subject: entry for entry in entries}
            entries = [entry_by_decision[decision] for decision in builder.decisions]
            reorder_log(builder, log_path)
            with _open_csv_writer(builder, outputs) as csv_writer:
                if csv_writer:
                    csv_writer.write_entries(entries)
        if outputs.log is not None:
            with open_writer(outputs.log, "a", "utf-8") as log_writer:
                log_writer.write(END_MARKER)
    return Audit(
        builder.plan,
        builder.bound_model.space,
        entries,
        complete=True,
        score_mismatch=provenance.score_mismatch,
        findings={findings.column: findings for findings in builder.findings},
        constraints=provenance.constraints,
        input_paths=provenance.input_paths,
        rows_path=rows_path,
    )


def _run_remaining_tasks(
    builder: AuditTaskBuilder,
    entries: list[AuditEntry],
    outputs: AuditOutputs,
    n_jobs: int,
    scheduler: str | None,
) -> None:
    """Compute the entries that `entries` lacks, and append them to it and to the files."""
    plan = builder.plan
    has_log = outputs.log is not None
    finished = {entry.subject for entry in entries}
    exclusions = (
        _serialize_result(build_failure(plan, decision, row.reason), has_log)
        for decision, row in zip(builder.decisions, builder.items.excluded_rows, strict=False)
        if decision not in finished
    )
    handler = JobHandler(
        partial(_run_and_serialize, plan, has_log), partial(_report_failure, plan, has_log)
    )
    tasks = builder.iter_tasks(finished)
    with ExitStack() as stack:
        answers = run_in_order(handler, tasks, [builder.bound_model], n_jobs, scheduler)
        stack.enter_context(closing(answers))
        log_writer = None
        if outputs.log is not None:
            log_writer = stack.enter_context(open_writer(outputs.log, "a", "utf-8"))
        csv_writer = stack.enter_context(_open_csv_writer(builder, outputs))
        if log_writer and not entries:
            log_writer.write(builder.header.format_line())
        if csv_writer:
            csv_writer.write_entries(entries)
        results = track_progress(chain(exclusions, answers), len(finished), len(builder.decisions))
        for entry, line in stack.enter_context(closing(results)):
            entries.append(entry)
            if log_writer:
                log_writer.write(line)
            if csv_writer:
                csv_writer.write_entries([entry])


@contextmanager
def _open_csv_writer(
    builder: AuditTaskBuilder, outputs: AuditOutputs
) -> Iterator[AuditCsvWriter | None]:
    """Start the CSV table afresh, or yield None if none is requested."""
    if not outputs.csv:
        yield None
        return
    # Without a byte-order mark, Excel assumes a legacy encoding.
    with open_writer(outputs.csv, "w", "utf-8-sig") as target:
        space = builder.bound_model.space
        yield AuditCsvWriter(target, builder.plan, space, outputs.parameter_names)


def _run_and_serialize(plan: AuditPlan, has_log: bool, task: AuditTask) -> SerializedResult:
    """Run `task` on a worker, which sends back only the entry and its line."""
    return _serialize_result(run_task(plan, task), has_log)


def _report_failure(
    plan: AuditPlan, has_log: bool, task: AuditTask, message: str
) -> SerializedResult:
    """Return the result of a task that killed its workers."""
    return _serialize_result(build_failure(plan, task.decision, message), has_log)


def _serialize_result(result: AuditResult, has_log: bool) -> SerializedResult:
    """Return the entry of `result`, and its line if there is a log."""
    line = result.format_line() if has_log else ""
    return result.to_entry(), line
