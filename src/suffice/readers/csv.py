"""Delimited text: CSV, TSV, and the whitespace-aligned tables of NumPy, pandas and R."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import IO, Any

import polars as pl

from suffice.exceptions import SufficeError
from suffice.importers.signature import ModelSignature
from suffice.readers.cell_parsing import is_numeral
from suffice.readers.header_detection import normalize_feature_names
from suffice.readers.names import normalize_name
from suffice.readers.raw_table import NumberedRow, RawColumn, RawTable
from suffice.readers.table_detection import (
    HEAD_ROW_COUNT,
    MatchScore,
    extract_table,
    find_table_start,
)

DELIMITERS = "\t;|,"  # the first wins a tie, since a comma can also be a decimal mark
MAX_CELL_LENGTH = 2**24
MAX_NAME_WORDS = 8  # in a feature name that whitespace splitting must rejoin


def read_delimited(text: IO[str], signature: ModelSignature) -> RawTable:
    """Parse delimited text with the delimiter that best matches the model.

    Parameters
    ----------
    text
        The decoded file, opened with `newline=""`.
    signature
        What the model expects.

    Returns
    -------
    RawTable
        The table, with every cell as text.

    Raises
    ------
    SufficeError
        If a quote is not closed, or if the header is ambiguous.
    """
    csv.field_size_limit(MAX_CELL_LENGTH)
    head = list(islice(text, HEAD_ROW_COUNT))
    lines = chain(head, text)
    starts = {
        delimiter: find_table_start(list(_open_reader(head, delimiter)), signature)
        for delimiter in DELIMITERS
    }

    def rank_delimiter(delimiter: str) -> tuple[MatchScore, bool]:
        score = starts[delimiter].score
        return score, delimiter == "," and not score.row_count  # a single column counts as CSV

    delimiter = max(DELIMITERS, key=rank_delimiter)
    start = starts[delimiter]
    if splitter := _choose_splitter(head, start.score, signature):
        rows = enumerate(map(splitter.split_line, lines), 1)
        return extract_table(rows, splitter.table_start, _build_text_column, signature)
    table = extract_table(_iter_csv_rows(lines, delimiter), start, _build_text_column, signature)
    table.prefers_decimal_point = delimiter == ","
    return table


def _open_reader(lines: Iterable[str], delimiter: str) -> Any:
    """Return a CSV reader that ignores spaces after `delimiter`."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _iter_csv_rows(lines: Iterable[str], delimiter: str) -> Iterator[NumberedRow]:
    """Yield each CSV record with the number of its first line."""
    reader = _open_reader(lines, delimiter)
    line_number = 1
    for row in reader:
        # An unclosed quote would silently turn the following rows into part of one cell.
        if reader.line_num > line_number:
            continuations = (line for cell in row for line in cell.splitlines()[1:])
            if any(line.count(delimiter) >= max(len(row) - 1, 2) for line in continuations):
                raise SufficeError(
                    f"A quote on line {line_number:,} is not closed. Close or remove it."
                )
        yield line_number, row
        line_number = reader.line_num + 1


def _build_text_column(cells: Any) -> RawColumn:
    """Return a column of strings."""
    return RawColumn(pl.Series(cells, dtype=pl.String))


def _choose_splitter(
    head: list[str], delimiter_score: MatchScore, signature: ModelSignature
) -> _WhitespaceSplitter | None:
    """Return a splitter if whitespace finds more names than the delimiter, or that splits nothing.

    Spaces also occur inside cells, so they never win a tie.
    """
    if delimiter_score.row_count and delimiter_score.name_count == len(signature.names or ()):
        return None
    splitters = (
        _WhitespaceSplitter(head, split, signature) for split in (_split_at_gaps, _split_at_spaces)
    )
    best = max(splitters, key=lambda splitter: splitter.table_start.score)
    score = best.table_start.score
    has_more_names = score.name_count > delimiter_score.name_count
    is_unsplit = not delimiter_score.row_count and signature.column_count != 1
    return best if score.row_count and (has_more_names or is_unsplit) else None


class _WhitespaceSplitter:
    """Splits lines with the function `split`, correcting the header by the first lines, `head`."""

    def __init__(
        self, head: Sequence[str], split: Callable[[str], list[str]], signature: ModelSignature
    ) -> None:
        self._split = split
        names = normalize_feature_names(signature)
        rows = [_join_names(split(line), names) for line in head]
        # In reverse, so that the width of the later rows wins a tie with that of a title.
        widths = Counter(len(row) for row in reversed(rows) if row and not row[0].startswith("#"))
        self._width = max(widths, key=widths.__getitem__, default=0)
        self._row_by_head_line = dict(zip(head, rows, strict=True))
        self.table_start = find_table_start(list(map(self.split_line, head)), signature)
        if head and self.table_start.has_header:
            header, *body = head[self.table_start.row_index :]
            if self._has_row_names(header, body):
                self._row_by_head_line[header] = ["", *self.split_line(header)]
                self.table_start = find_table_start(list(map(self.split_line, head)), signature)

    def split_line(self, line: str) -> list[str]:
        """Return the cells of `line`."""
        row = self._row_by_head_line.get(line) or self._split(line)
        if row[:1] != ["#"]:
            return row
        # A comment is one cell, unless it has a word for each column, as NumPy's header does.
        if len(row) == self._width + 1 > 1 and not any(map(is_numeral, row)):
            return [f"# {row[1]}", *row[2:]]
        return [" ".join(row)]

    def _has_row_names(self, header: str, body: Sequence[str]) -> bool:
        """Return whether each row begins with a cell that has no label, as in pandas and R."""
        lines = [line for line in body if len(self.split_line(line)) == self._width]
        first_cells = [match for line in lines if (match := re.match(r"\s*\S+", line))]
        if not first_cells:
            return False
        header_indent = len(header) - len(header.lstrip())
        if max(cell.end() for cell in first_cells) <= header_indent:
            return True
        row_names = [self.split_line(line)[0] for line in lines]
        return (
            len(self.split_line(header)) == self._width - 1
            and len(set(row_names)) == len(row_names)
            and all(line[0] == '"' or _is_numbered_row(self.split_line(line)) for line in lines)
        )


def _split_at_gaps(line: str) -> list[str]:
    """Split at runs of two or more spaces, so that a cell may contain single ones."""
    return next(csv.reader([re.sub(r"\s{2,}", "\t", line.strip())], delimiter="\t"))


def _split_at_spaces(line: str) -> list[str]:
    """Split at any whitespace outside double quotes."""
    if '"' not in line:
        return line.split()
    return next(csv.reader([line.expandtabs(1).strip()], delimiter=" ", skipinitialspace=True))


def _is_numbered_row(row: list[str]) -> bool:
    """Return whether `row` begins with an integer, and has no two words that may be one cell."""
    has_phrase = any(not (is_numeral(left) or is_numeral(right)) for left, right in pairwise(row))
    return row[0].isdecimal() and not has_phrase


def _join_names(words: list[str], names: set[str]) -> list[str]:
    """Rejoin the consecutive `words` that spell one of the normalized `names`, longest first."""
    cells, start = [], 0
    while start < len(words):
        stop = start + 1
        if names and words[start][:1].isalpha():
            for candidate in range(min(start + MAX_NAME_WORDS, len(words)), start + 1, -1):
                if normalize_name(" ".join(words[start:candidate])) in names:
                    stop = candidate
                    break
        cells.append(" ".join(words[start:stop]))
        start = stop
    return cells
