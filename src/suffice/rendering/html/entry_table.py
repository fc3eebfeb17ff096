"""The sortable table of entries on an audit's page: the readable columns of its CSV file."""

from typing import NamedTuple

from suffice.rendering import audit_table
from suffice.rendering.audit_table import Cell
from suffice.rendering.formatting import (
    escape_control_characters,
    format_feature,
    format_percent,
    format_value,
)
from suffice.rendering.parameters import ParameterNames
from suffice.results.audit import Audit, AuditEntry
from suffice.results.audit_plan import AuditPlan

MAX_TABLE_ENTRIES = 5000

_FAILURE_COLUMNS = ("error", "failure rate")
_OMITTED_PREFIXES = ("reason ", "code ", "contribution ", "changed by ", "new ")
_UNINFORMATIVE_CELLS = {"decision": "cutoff", "status": "done"}  # if every row has them


class SortableCell(NamedTuple):
    """The text of a cell, and its sort key if it is a number."""

    text: str
    sort_key: float | None = None


class EntryTable(NamedTuple):
    """The headings and the rows of the table, and the number of entries that do not fit."""

    header: list[str]
    rows: list[list[SortableCell]]
    omitted_count: int


def build_entry_table(audit: Audit, parameter_names: ParameterNames | None) -> EntryTable:
    """Build the table, without empty columns. Changes to protected columns have their section."""
    plan = audit.plan
    entries = [entry for entry in audit.entries if entry.subject.kind != "protected"]
    if plan.has_reasons:
        entries = [entry for entry in entries if audit_table.has_row(entry, plan)]
        entries.sort(key=lambda entry: audit_table.is_favourable(entry, plan))
    header = audit_table.build_header(plan)
    records = []
    for entry in entries[:MAX_TABLE_ENTRIES]:
        cells = audit_table.build_row(entry, plan, audit.space, parameter_names)
        record = dict(zip(header, cells, strict=True))
        if plan.has_reasons:
            record["reasons"] = _format_reasons(entry, plan) or None
        records.append(record)
    if plan.has_reasons:
        header.insert(header.index("failure rate"), "reasons")
    columns = [
        column
        for column in header
        if not column.startswith(_OMITTED_PREFIXES)
        and (column != "rank" or plan.threshold is None)
        and any(
            record[column] not in (None, _UNINFORMATIVE_CELLS.get(column)) for record in records
        )
    ]
    return EntryTable(
        header=["fails in" if column in _FAILURE_COLUMNS else column for column in columns],
        rows=[[_format_cell(record[column], column) for column in columns] for record in records],
        omitted_count=len(entries) - len(records),
    )


def _format_reasons(entry: AuditEntry, plan: AuditPlan) -> str:
    """Format an item's reasons as one cell, each followed by its code if it has one."""
    codes = dict(plan.reason_codes)
    return "; ".join(
        format_feature(name) + (f" ({codes[name]})" if name in codes else "")
        for name in entry.features
    )


def _format_cell(cell: Cell, column: str) -> SortableCell:
    """Format a cell of the column with the CSV name `column`."""
    if isinstance(cell, int | float):
        is_rate = column in _FAILURE_COLUMNS
        return SortableCell(format_percent(cell) if is_rate else format_value(cell), cell)
    return SortableCell(escape_control_characters(cell or ""))
