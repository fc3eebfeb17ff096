"""Text for the selection rates of a protected column's groups, and for their ratios."""

from collections.abc import Iterator, Sequence

from suffice.rendering.blocks import Block, Paragraph, Table
from suffice.rendering.formatting import (
    format_count,
    format_exact,
    format_feature,
    format_percent,
    format_value,
    join_words,
)
from suffice.results.findings import FOUR_FIFTHS, ColumnFindings, GroupSelection
from suffice.space.domains import is_number

_GROUP_HEADER = ("group", "selected", "of", "rate", "ratio", "95% interval")


def format_group(group: GroupSelection) -> str:
    """Format the values of a group, such as "female" or "30 to under 40"."""
    match group.kind:
        case "missing":
            return "(missing)"
        case "other":
            return "(all others)"
        case "value":
            return format_value(group.value)
    if group.low is None:
        return f"under {format_exact(group.high)}"
    if group.high is None:
        return f"{format_exact(group.low)} or more"
    return f"{format_exact(group.low)} to under {format_exact(group.high)}"


def format_ratio(ratio: float) -> str:
    """Format a ratio with two decimals, without rounding it up to four fifths."""
    return f"{min(ratio, FOUR_FIFTHS - 0.01) if ratio < FOUR_FIFTHS else ratio:.2f}"


def assess_ratio(group: GroupSelection) -> str:
    """Compare a group's ratio with four fifths, and say if its interval leaves that open."""
    assert group.ratio is not None
    assert group.ratio_interval is not None
    low, high = group.ratio_interval
    assessment = "below four fifths" if group.ratio < FOUR_FIFTHS else "at least four fifths"
    return f"{assessment} but uncertain" if low < FOUR_FIFTHS <= high else assessment


def describe_ratio(findings: ColumnFindings) -> list[str]:
    """Return the sentences on the adverse impact ratio of a column."""
    lowest, reference = findings.lowest_group, findings.reference_group
    if lowest is None or reference is None or lowest.ratio is None:
        sentences = [f"No impact ratio: {describe_absent_ratio(findings)}."]
    else:
        sentences = [
            f"Impact ratio {format_ratio(lowest.ratio)}, {assess_ratio(lowest)}: "
            f"{_describe_rate(lowest)}, {_describe_rate(reference)}."
        ]
    small_groups = [
        format_group(group)
        for group in findings.groups
        if group.is_small and group.ratio_interval and group.ratio_interval[1] < FOUR_FIFTHS
    ]
    if small_groups:
        sentences.append(f"Small, yet clearly below four fifths: {join_words(small_groups)}.")
    return sentences


def render_group_table(
    all_findings: Sequence[ColumnFindings], max_rows: int | None = None
) -> Iterator[Block]:
    """Render one table of the groups of some protected columns.

    Parameters
    ----------
    all_findings
        The columns. If there are several, the table names them.
    max_rows
        While the table is longer, the column with the most groups is cut to the two of its ratio.

    Yields
    ------
    Block
    """
    shown_groups = [list(findings.groups) for findings in all_findings]
    for index in sorted(range(len(all_findings)), key=lambda index: -len(shown_groups[index])):
        if max_rows is not None and sum(map(len, shown_groups)) > max_rows:
            shown_groups[index] = _select_main_groups(all_findings[index])
    rows = [["protected", *_GROUP_HEADER]]
    omitted_count = 0
    for findings, groups in zip(all_findings, shown_groups, strict=True):
        omitted_count += len(findings.groups) - len(groups)
        for index, group in enumerate(groups):
            column_name = "" if index else format_feature(findings.column)
            rows.append([column_name, *_format_group_cells(group)])
    if len(all_findings) == 1:
        rows = [row[1:] for row in rows]
    yield Table(rows, right_aligned=range(rows[0].index("selected"), len(rows[0]) - 1))
    if omitted_count:
        yield Paragraph(f"The page has {format_count(omitted_count, 'more group')}.")


def _describe_rate(group: GroupSelection) -> str:
    """Format a group's rate with its name, such as "20% for female" or "20% for group 1"."""
    prefix = "group " if is_number(group.value) else ""
    return f"{format_percent(group.rate)} for {prefix}{format_group(group)}"


def _select_main_groups(findings: ColumnFindings) -> list[GroupSelection]:
    """Return the two groups of a column's ratio or, if it has none, the two largest."""
    if findings.lowest_group and findings.reference_group:
        return [findings.lowest_group, findings.reference_group]
    return sorted(findings.groups, key=lambda group: -group.item_count)[:2]


def _format_group_cells(group: GroupSelection) -> list[str]:
    """Return the cells under `_GROUP_HEADER`."""
    notes = [" to ".join(map(format_ratio, group.ratio_interval))] if group.ratio_interval else []
    if group.is_small:
        notes.append("small group")
    elif group.ratio is not None and group.ratio_interval is None:
        notes.append("reference")
    return [
        format_group(group),
        f"{group.selected_count:,}",
        f"{group.item_count:,}",
        format_percent(group.rate),
        "" if group.ratio is None else format_ratio(group.ratio),
        ", ".join(notes),
    ]


def describe_absent_ratio(findings: ColumnFindings) -> str:
    """Return the clause that says why a column has no ratio."""
    if len(findings.groups) == 1:
        return "all the items are in one group"
    if sum(not group.is_small for group in findings.groups) < 2:
        return "fewer than two groups are large enough"
    return "no item of a large enough group is selected"
