"""The layout of the default answer, whose plain text fits one screen on any model."""

from collections.abc import Iterator, Sequence

from suffice.exceptions import SufficeError
from suffice.rendering.blocks import LINE_WIDTH, Block, Paragraph, truncate_to_width
from suffice.rendering.breakdown import MAX_ROW_COUNT, Breakdown, build_summary_breakdown
from suffice.rendering.parameters import ParameterNames, format_message
from suffice.rendering.text import claims, summary_parts
from suffice.rendering.text.attribution import describe_breakdown
from suffice.rendering.text.phrases import get_phrases
from suffice.rendering.waterfall_table import WaterfallTable
from suffice.results.attribution import Attribution
from suffice.results.summaries import Summary

MAX_LINES = 40
MAX_LINES_WITHOUT_NOTES = 36
MIN_ROW_COUNT = 5  # Paragraphs are truncated before the table gets any shorter.
MAX_LISTED_CHANGES = 8  # of several features that change together


def format_summary(
    summary: Summary, parameter_names: ParameterNames | None = None, notes: Sequence[str] = ()
) -> str:
    """Format the default answer in at most `MAX_LINES` lines.

    The table loses rows until the text fits. If that is not enough, the longest paragraphs are
    truncated.

    Parameters
    ----------
    summary
        The summary.
    parameter_names
        The front end's names for the library's parameters.
    notes
        Paragraphs to print last. The first few lines of them do not change the rest of the text.

    Returns
    -------
    str
    """
    warnings = map(Paragraph, claims.list_warnings(summary.claim.score_mismatch))
    leading_blocks = list(warnings)
    note_lines = [line for note in notes for line in str(Paragraph(note)).splitlines()]
    max_lines = min(MAX_LINES_WITHOUT_NOTES, MAX_LINES - len(note_lines) - 1)
    for row_count in range(MAX_ROW_COUNT, MIN_ROW_COUNT - 1, -1):
        parts = render_summary(summary, parameter_names, row_count, MAX_LISTED_CHANGES)
        blocks = [*leading_blocks, *parts]
        sections = [str(block).splitlines() for block in blocks]
        if _count_lines(sections) <= max_lines:
            break
    paragraphs = [
        lines for block, lines in zip(blocks, sections, strict=True) if isinstance(block, Paragraph)
    ]
    _truncate_paragraphs(paragraphs, _count_lines(sections) - MAX_LINES_WITHOUT_NOTES)
    if note_lines:
        sections.append(note_lines)
        _truncate_paragraphs([note_lines, *paragraphs], _count_lines(sections) - MAX_LINES)
    return "\n\n".join(map("\n".join, sections))


def render_summary(
    summary: Summary,
    parameter_names: ParameterNames | None,
    row_count: int = MAX_ROW_COUNT,
    max_change_count: int | None = None,
) -> Iterator[Block]:
    """Render the outcome, the contributions, the proof and the nearest change.

    Parameters
    ----------
    summary, parameter_names
        As for `format_summary`.
    row_count
        The greatest number of features in the table.
    max_change_count
        The greatest number of features to list in the nearest change, or `None` for all.

    Yields
    ------
    Block
    """
    claim = summary.claim
    breakdown = build_summary_breakdown(summary, row_count)
    yield Paragraph(get_phrases(claim).outcome_sentence)
    if breakdown.rows:
        yield WaterfallTable(breakdown)
    yield from _render_caption(summary, breakdown, parameter_names)
    yield summary_parts.render_proof(summary, breakdown, parameter_names)
    yield summary_parts.render_short_set(summary, parameter_names)
    if summary.what_if is not None:
        yield summary_parts.render_nearest_change(summary, parameter_names, max_change_count)
    yield from claims.render_input_warnings(claim)


def _render_caption(
    summary: Summary, breakdown: Breakdown, parameter_names: ParameterNames | None
) -> Iterator[Block]:
    """Yield what the contributions are, or why there are none."""
    attribution = summary.attribution
    if isinstance(attribution, Attribution):
        yield Paragraph(*describe_breakdown(attribution, breakdown, summary.leading_members))
    elif isinstance(attribution, SufficeError):
        message = format_message(attribution, parameter_names)
        yield Paragraph(message, label="No contributions can be shown.")


def _truncate_paragraphs(paragraphs: Sequence[list[str]], line_count: int) -> None:
    """Remove `line_count` lines in place, each from the end of the longest paragraph."""
    for _ in range(line_count):
        lines = max(paragraphs, key=len)
        lines.pop()
        lines[-1] = truncate_to_width(lines[-1], LINE_WIDTH - 2) + " …"


def _count_lines(sections: Sequence[Sequence[str]]) -> int:
    """Return the number of lines of `sections`, with an empty one between each two."""
    return sum(map(len, sections)) + len(sections) - 1
