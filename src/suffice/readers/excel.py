"""Excel workbooks, including the merged cells that openpyxl's streaming reader does not report."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from io import BytesIO
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from suffice.exceptions import SufficeError, format_values
from suffice.importers.signature import ModelSignature
from suffice.readers.names import NameIndex
from suffice.readers.raw_table import NumberedRow, RawColumn, RawTable, is_filled
from suffice.readers.table_detection import (
    HEAD_ROW_COUNT,
    TableStart,
    extract_table,
    find_table_start,
)

CHUNK_BYTES = 2**20
MAX_TAG_BYTES = 256  # the overlap of consecutive chunks
_MERGE_TAG_PATTERN = re.compile(rb"""mergeCell\s+ref\s*=\s*["']([$A-Z\d]+:[$A-Z\d]+)["'][^<>]*>""")


class MergedRange(NamedTuple):
    """A rectangle of merged cells.

    Attributes
    ----------
    columns
        The column indices, from 0.
    first_line, last_line
        The inclusive row numbers, from 1.
    """

    columns: slice
    first_line: int
    last_line: int


def read_workbook(content: bytes, signature: ModelSignature, sheet_name: str | None) -> RawTable:
    """Parse one worksheet of an .xlsx file.

    Parameters
    ----------
    content
        The bytes of the file.
    signature
        What the model expects.
    sheet_name
        The worksheet to read. If None, the visible one that best matches the model.

    Returns
    -------
    RawTable
        The table, with the value of each merged range copied to its cells.

    Raises
    ------
    SufficeError
        If `sheet_name` is unknown, or if the worksheet or its header is ambiguous.
    """
    from openpyxl import load_workbook

    with (
        warnings.catch_warnings(action="ignore"),  # about styles and extensions
        closing(load_workbook(BytesIO(content), read_only=True, data_only=True)) as values,
        closing(load_workbook(BytesIO(content), read_only=True)) as formulas,
    ):
        if sheet_name:
            titles = [sheet.title for sheet in values.worksheets]
            titles = [titles[NameIndex(titles).get_index(sheet_name, "sheet")]]
        else:
            titles = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
        lines, starts = {}, {}
        for title in titles:
            rows = _read_worksheet(values[title], formulas[title])
            head = list(islice(rows, HEAD_ROW_COUNT))
            lines[title] = chain(head, rows)
            starts[title] = find_table_start([row for _, row in head], signature)
        title = _choose_worksheet(starts)
        table = extract_table(lines[title], starts[title], RawColumn.from_values, signature)
    _drop_spanned_columns(table)
    table.prefers_decimal_point = False
    return table


def read_merged_ranges(xml: IO[bytes]) -> list[MergedRange]:
    """Find the merged ranges of a worksheet.

    The bytes are scanned with a regular expression: the ranges follow all the rows, so an XML
    parser would have to parse the rows twice.

    Parameters
    ----------
    xml
        The worksheet's member of the archive.

    Returns
    -------
    list of MergedRange
        The distinct ranges.
    """
    from openpyxl.utils import range_boundaries

    references: set[bytes] = set()
    overlap = b""
    for chunk in iter(partial(xml.read, CHUNK_BYTES), b""):
        references.update(_MERGE_TAG_PATTERN.findall(overlap + chunk))
        overlap = chunk[-MAX_TAG_BYTES:]
    bounds = (range_boundaries(reference.decode()) for reference in sorted(references))
    return [MergedRange(slice(left - 1, right), top, bottom) for left, top, right, bottom in bounds]


def _choose_worksheet(starts: Mapping[str, TableStart]) -> str:
    """Return the title of the worksheet with the best score, or raise if there is a tie."""
    # A worksheet does not win by having more rows.
    scores = {
        title: start.score._replace(row_count=min(start.score.row_count, 1))
        for title, start in starts.items()
    }
    best_score = max(scores.values())
    best_titles = [title for title, score in scores.items() if score == best_score]
    if len(best_titles) > 1:
        raise SufficeError(
            f"The rows could be in any of the sheets {format_values(best_titles)}. "
            "Choose one with --sheet."
        )
    return best_titles[0]


def _read_worksheet(values: Any, formulas: Any) -> Iterator[NumberedRow]:
    """Return the rows of a worksheet, which is open both for its `values` and its `formulas`."""
    with values._get_source() as xml:
        merged_ranges = read_merged_ranges(xml)
    return _fill_merged_cells(_iter_worksheet_rows(values, formulas), merged_ranges)


def _iter_worksheet_rows(values: Any, formulas: Any) -> Iterator[NumberedRow]:
    """Yield the rows, in which a formula with no cached value is its text, and not missing."""
    values.reset_dimensions()  # some programs write incorrect dimensions
    formulas.reset_dimensions()
    formula_rows = enumerate(formulas.iter_rows(values_only=True), 1)
    width = 0
    for line_number, cells in enumerate(values.iter_rows(), 1):
        row = [cell.value for cell in cells]
        empty = [i for i, cell in enumerate(cells) if cell.value is None and cell.data_type == "n"]
        if empty:
            formula_row = next(other for number, other in formula_rows if number == line_number)
            for index in empty:
                row[index] = formula_row[index]
        width = max(width, len(row))
        yield line_number, row + [None] * (width - len(row))


def _fill_merged_cells(
    lines: Iterable[NumberedRow], merged_ranges: Iterable[MergedRange]
) -> Iterator[NumberedRow]:
    """Copy the value of each range to all of its cells, except in titles and empty rows."""
    ranges_by_first_line = defaultdict[int, list[MergedRange]](list)
    for merged in merged_ranges:
        ranges_by_first_line[merged.first_line].append(merged)
    active: list[tuple[MergedRange, Any]] = []  # the ranges that cover this line, with their values
    for line_number, cells in lines:
        active = [(merged, value) for merged, value in active if merged.last_line >= line_number]
        active += [
            (merged, cells[merged.columns.start])
            for merged in ranges_by_first_line.get(line_number, ())
            if merged.columns.start < len(cells)
        ]
        yield line_number, _fill_row(line_number, list(cells), active) if active else cells


def _fill_row(line_number: int, row: list[Any], active: list[tuple[MergedRange, Any]]) -> list[Any]:
    """Write the values of the `active` ranges into `row`, and return it."""
    for merged, _ in active:  # LibreOffice can keep hidden values under a range
        row[merged.columns] = [None] * len(row[merged.columns])
    filled = [(merged, value) for merged, value in active if is_filled(value)]
    if not any(map(is_filled, row)):
        if all(merged.first_line < line_number for merged, _ in filled):
            return row  # the continuation of a row that spans several lines
        merged, value = filled[0]
        if len(filled) == 1 and merged.columns.stop - merged.columns.start > 1:
            # A title. As a number, it would be mistaken for a row of values.
            row[merged.columns.start] = value if isinstance(value, str) else f"{value} (merged)"
            return row
    for merged, value in filled:
        row[merged.columns] = [value] * len(row[merged.columns])
    return row


def _drop_spanned_columns(table: RawTable) -> None:
    """Keep one of the adjacent columns under a merged label, if the others add no values."""
    for index in reversed(range(1, len(table.columns))):
        label = table.labels[index]
        if label and label == table.labels[index - 1]:
            left, right = table.columns[index - 1].to_strings(), table.columns[index].to_strings()
            if right.fill_null(left).equals(left):
                del table.labels[index], table.columns[index]
