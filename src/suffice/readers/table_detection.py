"""Finding the table in a grid of cells, among the titles, blank rows and footnotes around it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain, islice
from typing import Any, NamedTuple

import polars as pl

from suffice.exceptions import SufficeError, format_values
from suffice.importers.signature import ModelSignature
from suffice.readers.cell_parsing import BOOLEAN_TOKENS, MISSING_TOKENS, is_numeral
from suffice.readers.header_detection import (
    Header,
    normalize_categories,
    normalize_feature_names,
    read_header,
    read_labels,
    validate_name_order,
)
from suffice.readers.names import normalize_name
from suffice.readers.raw_table import NumberedRow, RawColumn, RawTable, is_filled

HEAD_ROW_COUNT = 100  # the rows from which the layout is detected
BATCH_SIZE = 512  # rows that are transposed at a time: their cells stay in the CPU cache
MAX_TOTAL_LABEL_LENGTH = 12
_SEPARATOR_PATTERN = re.compile(r"[-=_*+|:\s]*[-=_*]{3}[-=_*+|:\s]*")
_TOTAL_LABELS = {"total", "totals", "grandtotal", "sum", "average", "mean"}
_VALUE_TOKENS = {*BOOLEAN_TOKENS, *MISSING_TOKENS} - {""}


class MatchScore(NamedTuple):
    """How well a grid matches the model. Scores compare as tuples, and greater is better.

    Attributes
    ----------
    name_count
        The number of the model's feature names in the header.
    is_wide_enough
        Whether the most common row width is at least 2, and at least the number of features.
    row_count
        The number of rows with that width, or 0 if the width is 1.
    """

    name_count: int
    is_wide_enough: bool
    row_count: int


class TableStart(NamedTuple):
    """Where a table begins in a grid.

    Attributes
    ----------
    score
        How well the grid matches the model.
    row_index
        The index of the header, or of the first row if there is no header.
    has_header
        Whether that row is a header.
    """

    score: MatchScore
    row_index: int
    has_header: bool


def find_table_start(head: Sequence[Sequence[Any]], signature: ModelSignature) -> TableStart:
    """Find the row with the most feature names or, failing that, the first row of full width.

    Parameters
    ----------
    head
        The first rows of the grid.
    signature
        What the model expects.

    Returns
    -------
    TableStart
        The start of the table, with a score for choosing among delimiters or worksheets.

    Raises
    ------
    SufficeError
        If it is ambiguous whether a row holds values.
    """
    width_counts = Counter(len(row) for row in head if _get_filled_cells(row))
    width, row_count = width_counts.most_common(1)[0] if width_counts else (0, 0)
    name_counts = []
    if names := normalize_feature_names(signature):
        for row in head:
            labels = map(normalize_name, read_labels(row, names))
            name_counts.append(len(names.intersection(labels)))
    score = MatchScore(
        name_count=max(name_counts, default=0),
        is_wide_enough=width >= max(2, signature.column_count),
        row_count=row_count if width > 1 else 0,
    )
    if score.name_count:
        return TableStart(score, name_counts.index(score.name_count), has_header=True)
    row_index, has_header = _find_first_full_row(head, width, normalize_categories(signature))
    return TableStart(score, row_index, has_header)


def extract_table(
    lines: Iterator[NumberedRow],
    start: TableStart,
    build_column: Callable[[Any], RawColumn],
    signature: ModelSignature,
) -> RawTable:
    """Read the table from a grid, skipping comments, repeated headers, totals and footnotes.

    Parameters
    ----------
    lines
        All the rows of the grid.
    start
        The result of `find_table_start`.
    build_column
        Converts a sequence of cells to a column.
    signature
        What the model expects.

    Returns
    -------
    RawTable
        The table, in which a row of the wrong width has an entry in `row_errors`.

    Raises
    ------
    SufficeError
        If a title or a later header implies another order of the columns.
    """
    titles = [row for _, row in islice(lines, start.row_index)]
    first_line_number, first_row = next(lines, (0, []))
    body: Iterator[NumberedRow] = filter(_has_content, lines)
    if start.has_header:
        head = list(islice(body, HEAD_ROW_COUNT))
        header = read_header(first_row, titles[-1] if titles else [], head, signature)
        body = _skip_headers(chain(head, body), first_row, [row for _, row in header.subheaders])
    else:
        validate_name_order(titles, signature)
        header = Header(labels=list(map(str, range(len(first_row)))), subheaders=[])
        body = chain([(first_line_number, first_row)], body)
    table = RawTable(header.labels, columns=[], row_count=0, has_header=start.has_header)
    for line_number, row in header.subheaders:
        table.warnings.append(
            f"Line {line_number:,} is taken for part of the header, not for a row: "
            f"{format_values(_get_filled_cells(row))}."
        )
    if header.ambiguous_line_number:
        table.row_errors[0] = (
            f"Line {header.ambiguous_line_number:,} has only dashes, which are values elsewhere, "
            "so it could be a row or part of the header. Delete it, or write NA for missing values."
        )
    body = _skip_footer(body, table, _TOTAL_LABELS - normalize_categories(signature))
    batches = [
        list(map(build_column, zip(*rows, strict=True)))
        for rows in batched(_record_rows(body, table), BATCH_SIZE, strict=False)
    ]
    table.columns = [_concatenate_columns(parts) for parts in zip(*batches, strict=True)]
    return table


def _find_first_full_row(
    head: Sequence[Sequence[Any]], width: int, categories: set[str]
) -> tuple[int, bool]:
    """Return the index of the first row that is not a title, and whether it is a header."""

    def is_value(cell: Any) -> bool:
        is_token = str(cell).strip().lower() in _VALUE_TOKENS
        return is_token or is_numeral(cell) or normalize_name(cell) in categories

    filled_rows = list(map(_get_filled_cells, head))
    max_filled_count = max(map(len, filled_rows), default=0)
    # A header may leave one label blank, as above the index of a pandas frame.
    min_header_count = max(min(2, max_filled_count), min(width, max_filled_count) - 1)
    for index, cells in enumerate(filled_rows):
        next_cells = next(filter(None, filled_rows[index + 1 :]), [])
        is_comment = _get_first_text(cells).startswith("# ")
        if (len(cells) > width or is_comment) and not any(map(is_value, next_cells)):
            continue  # a long title or a comment, above the header
        is_data = (
            sum(map(is_value, cells)) > len(cells) / 2
            and len(head[index]) == width
            and len(cells) >= min(2, width)
        )
        if not is_data:
            if len(cells) >= min_header_count:
                return index, True
            continue
        if _is_numbered_header(cells, head[index + 1 :]):
            return index, True
        for title in filled_rows[:index]:
            if any(map(is_value, title)):
                raise SufficeError(
                    f"The row that begins {title[0]!r} could be a title or a row of values. Put "
                    "names above the columns."
                )
        return index, False
    return 0, True


def _is_numbered_header(cells: Sequence[Any], body: Sequence[Sequence[Any]]) -> bool:
    """Return whether a row of numbers counts the columns from 0 or 1, or raise if ambiguous."""
    numerals = [str(cell).strip() for cell in cells if is_numeral(cell)]
    sequences = (list(map(str, range(first, first + len(numerals)))) for first in (0, 1))
    if numerals not in sequences:
        return False
    body_cells = (cell for row in body for cell in _get_filled_cells(row))
    has_only_short_cells = all(len(str(cell).strip()) < 3 for cell in body_cells)
    if has_only_short_cells and len(numerals) == len(cells) < 6:
        raise SufficeError(
            f"The first row, {', '.join(numerals)}, could be a header or a row of values. Put "
            "names above the columns."
        )
    return True


def _has_content(line: NumberedRow) -> bool:
    """Return whether `line` is not blank, a comment or a separator."""
    _, row = line
    text = _get_first_text(row)
    if not text:
        return False
    if text[0] == "#" and not text[1:].isdecimal():  # "#12" is an id
        is_single_cell = len(_get_filled_cells(row)) == 1
        is_prose = text.startswith("# ") and not any(map(is_numeral, row))
        return not (is_single_cell or is_prose)
    if text[0] in "-=_*+|:":
        return not _SEPARATOR_PATTERN.fullmatch(" ".join(map(str, _get_filled_cells(row))))
    return True


def _skip_headers(
    lines: Iterable[NumberedRow], header: Sequence[Any], subheaders: Sequence[Sequence[Any]]
) -> Iterator[NumberedRow]:
    """Drop each repetition of `header`, and the `subheaders` that directly follow one."""
    labels, skipped_count = set(header), 0
    for line_number, row in lines:
        if row == header:
            skipped_count = 0
        elif skipped_count < len(subheaders) and row == subheaders[skipped_count]:
            skipped_count += 1
        elif row[-1] in labels and set(row) == labels:
            raise SufficeError(
                f"Line {line_number:,} is a header in another order. Split the file."
            )
        else:
            skipped_count = len(subheaders)
            yield line_number, row


def _skip_footer(
    lines: Iterable[NumberedRow], table: RawTable, total_labels: set[str]
) -> Iterator[NumberedRow]:
    """Drop the notes and totals that no row follows, and add a warning to `table` for each."""
    width = len(table.labels)
    pending: list[NumberedRow] = []
    unused_labels = set(total_labels)  # a label that begins a second row is a value
    for line_number, row in lines:
        pending.append((line_number, row))
        text = _get_first_text(row)
        is_word = len(text) <= MAX_TOTAL_LABEL_LENGTH and text[0].isalpha()
        label = normalize_name(text) if is_word else ""
        if label in unused_labels:
            unused_labels.remove(label)
        elif not _is_note(row, width):
            yield from pending
            pending.clear()
    for line_number, row in pending:
        table.warnings.append(
            f"Line {line_number:,} is taken for a note or a total, and not for a row: "
            f"{_get_filled_cells(row)[0]!r}."
        )


def _record_rows(lines: Iterable[NumberedRow], table: RawTable) -> Iterator[Sequence[Any]]:
    """Yield each row at the width of `table`, and record its line number and any error there."""
    width = len(table.labels)
    min_width = max((index + 1 for index, label in enumerate(table.labels) if label), default=0)
    table.line_numbers = line_numbers = list[int]()
    for line_number, row in lines:
        if len(row) < min_width or _get_filled_cells(row[width:]):
            table.row_errors[table.row_count] = (
                f"Line {line_number:,} has {len(row)} cells, but the table has {width} columns."
            )
        elif _is_note(row, width):
            table.row_errors[table.row_count] = f"Line {line_number:,} has only {row[0]!r}."
        line_numbers.append(line_number)
        table.row_count += 1
        yield row if len(row) == width else [*row[:width], *[None] * (width - len(row))]


def _is_note(row: Sequence[Any], width: int) -> bool:
    """Return whether `row` has only text in its first cell, in a table of three or more columns."""
    return width > 2 and not any(map(is_filled, islice(row, 1, None))) and not is_numeral(row[0])


def _get_first_text(row: Sequence[Any]) -> str:
    """Return the first filled cell of `row` as stripped text, or "" if there is none."""
    return next((str(cell).strip() for cell in row if is_filled(cell)), "")


def _get_filled_cells(row: Sequence[Any]) -> list[Any]:
    """Return the cells of `row` that are not blank."""
    return list(filter(is_filled, row))


def _concatenate_columns(parts: Sequence[RawColumn]) -> RawColumn:
    """Join the batches of one column."""
    text = [part.text for part in parts if part.text is not None]
    numbers = [part.numbers for part in parts if part.numbers is not None]
    return RawColumn(pl.concat(text) if text else None, pl.concat(numbers) if numbers else None)
