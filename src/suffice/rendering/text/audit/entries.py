"""Text that lists single entries of an audit: boundaries, changes, plans and failures."""

from collections.abc import Callable, Iterator, Sequence

from suffice.rendering.audit_table import format_changes
from suffice.rendering.blocks import Block, ItemList, Paragraph, Table
from suffice.rendering.formatting import (
    format_count,
    format_features,
    format_item,
    format_query_suffix,
    format_value,
    join_words,
    truncate_lines,
)
from suffice.rendering.parameters import ParameterNames, format_message
from suffice.rendering.text.advice import format_advice
from suffice.rendering.text.audit.phrases import get_boundary_phrases
from suffice.rendering.text.recourse import describe_status, format_cost, render_unscaled_costs
from suffice.results.audit import Audit, AuditEntry
from suffice.results.audit_plan import AuditPlan
from suffice.results.base import Status
from suffice.space.space import FeatureName

MAX_NAMED_DECISIONS = 4  # in one sentence


def render_boundary(audit: Audit, max_rows: int) -> Iterator[Block]:
    """Yield the table of up to `max_rows` items at the boundary of the top `k`, if there is one."""
    entries = _list_boundary_entries(audit)
    if not entries:
        return

    def format_cells(entry: AuditEntry) -> list[str]:
        side = "in" if entry.inside else "outside"
        return [side, format_features(entry.features) or "no feature"]

    yield Paragraph(f"The last in the top {audit.plan.k:,}, and the first outside:")
    yield from _render_entry_table(["is", "decided by"], entries, max_rows, format_cells)


def render_boundary_ties(audit: Audit) -> Iterator[Block]:
    """Yield a paragraph on the lists whose top has more than `k` items, if there are any."""
    entries, k = _list_boundary_entries(audit), audit.plan.k
    if k is None:
        return
    first_outside_ranks = {
        decision.query: decision.ranks[0]
        for decision in (entry.subject for entry in audit.filter_entries("boundary"))
        if decision.ranks[0] > k
    }
    sizes = []
    for query in dict.fromkeys(entry.subject.query for entry in entries):
        rank = first_outside_ranks.get(query)
        if rank != k + 1:
            size = "every item" if rank is None else f"{rank - 1:,} items"
            sizes.append(size + format_query_suffix(query))
    if sizes:
        listed_sizes = join_words(sizes, max_count=MAX_NAMED_DECISIONS)
        yield Paragraph(f"Equal scores share a rank, so the top {k:,} holds {listed_sizes}.")


def render_changed_items(
    plan: AuditPlan, entries: Sequence[AuditEntry], columns: Sequence[FeatureName], max_rows: int
) -> Iterator[Block]:
    """Yield the table of up to `max_rows` items, with their changes that use only `columns`."""
    phrases = get_boundary_phrases(plan)

    def format_cells(entry: AuditEntry) -> list[str]:
        changes = [
            change for change in entry.changes if all(name in columns for name, *_ in change)
        ]
        verb = phrases.leave if entry.inside else phrases.enter
        return [f"{verb} {phrases.boundary}", format_changes(changes)]

    yield from _render_entry_table(["could", "with"], entries, max_rows, format_cells)


def render_recourse(
    audit: Audit, parameter_names: ParameterNames | None, max_rows: int
) -> Iterator[Block]:
    """Yield the table of up to `max_rows` items, with their reasons and their plans."""
    rows = [["item", "score", "cost", "advice and reasons"]]
    recourses = [(entry, entry.recourse) for entry in audit.entries if entry.recourse is not None]
    for entry, recourse in recourses[:max_rows]:
        item = format_item(entry.subject.ids[0]) + format_query_suffix(entry.subject.query)
        lines = []
        for plan in recourse.plans:
            advice = format_advice(plan)
            lines.append([format_cost(plan.cost), f"{advice[:1].upper()}{advice[1:]}."])
        if not (recourse.plans and recourse.optimal):
            lines.append(["", describe_status(recourse)])
        lines.append(["", f"Reasons: {format_features(entry.features) or 'none found'}."])
        rows.append([item, format_value(entry.scores[0], 3), *lines[0]])
        rows += [["", "", *line] for line in lines[1:]]
    if recourses:
        yield Table(rows, right_aligned=[1, 2])
    if len(recourses) > max_rows:
        yield Paragraph(
            f"There are {len(recourses) - max_rows:,} more. The CSV table has them all."
        )
    yield from render_unscaled_costs((recourse for _, recourse in recourses), parameter_names)


def render_unsettled_entries(
    audit: Audit, parameter_names: ParameterNames | None, max_rows: int
) -> Iterator[Block]:
    """Render the section on the entries whose answer is unfinished or missing.

    Parameters
    ----------
    audit
        The audit.
    parameter_names
        The front end's names for the parameters in the entries' messages.
    max_rows
        The greatest number of distinct messages to list.

    Yields
    ------
    Block
    """
    unfinished_count = sum(entry.status == Status.UNFINISHED for entry in audit.explained_entries)
    if unfinished_count:
        caveat = "Each is still true, but may not be minimal."
        if audit.plan.kind == "reasons":
            caveat = "Their contributions or failure rates are less precise."
        elif audit.plan.recourse:
            caveat = "Each plan still works, but the search for plans or reasons was cut short."
        yield Paragraph(f"Unfinished: {format_count(unfinished_count, 'explanation')}.", caveat)
    decisions_by_message: dict[str, list[str]] = {}
    for entry in audit.entries:
        if entry.message:
            items = " above ".join(map(format_item, entry.subject.ids))
            decision = items + format_query_suffix(entry.subject.query)
            decisions_by_message.setdefault(entry.message, []).append(decision)
    lines = [
        f"{join_words(decisions, max_count=MAX_NAMED_DECISIONS)}: "
        + format_message(message, parameter_names)
        for message, decisions in decisions_by_message.items()
    ]
    if lines:
        yield ItemList("No answer for:", truncate_lines(lines, max_rows))


def _list_boundary_entries(audit: Audit) -> list[AuditEntry]:
    """Return the explained entries of the last item in each top, and of the first outside."""
    return [entry for entry in audit.explained_entries if entry.subject.kind == "boundary"]


def _render_entry_table(
    extra_header: list[str],
    entries: Sequence[AuditEntry],
    max_rows: int,
    format_extra_cells: Callable[[AuditEntry], list[str]],
) -> Iterator[Block]:
    """Yield a table of single-item entries, with a query column if they have queries."""
    rows = [["query", "item", "rank", *extra_header]]
    for entry in entries[:max_rows]:
        decision = entry.subject
        cells = [format_value(decision.query), format_item(decision.ids[0]), str(decision.ranks[0])]
        rows.append(cells + format_extra_cells(entry))
    has_queries = entries[0].subject.query is not None
    yield Table(rows if has_queries else [row[1:] for row in rows])
    if len(entries) > max_rows:
        yield Paragraph(f"There are {len(entries) - max_rows:,} more.")
