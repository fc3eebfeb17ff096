"""The output of every file parser: labelled columns of cells that are not yet interpreted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from suffice.readers.names import NameIndex
from suffice.readers.parquet import ParquetSchema

COMMENT_PREFIXES = ("#", "//", "```")

type NumberedRow = tuple[int, Sequence[Any]]
"""A line number, counted from 1, and the cells of that line."""


class RawColumn(NamedTuple):
    """The cells of one column. At least one attribute is not None.

    Attributes
    ----------
    text
        Every cell as a string, or None if the file stores the whole column as numbers.
    numbers
        The cells that the file stores as numbers, with null elsewhere; None for delimited text.
    """

    text: pl.Series | None
    numbers: pl.Series | None = None

    @classmethod
    def from_values(cls, values: Sequence[Any]) -> RawColumn:
        """Return a column of Python objects, in which floats keep their exact values."""
        text = [None if value is None else str(value) for value in values]
        numbers = [value if isinstance(value, float) else None for value in values]
        return cls(pl.Series(text, dtype=pl.String), pl.Series(numbers, dtype=pl.Float64))

    def to_strings(self) -> pl.Series:
        """Return the cells as stripped strings, with no decimal point in an integral number."""
        if self.numbers is None:
            assert self.text is not None
            return self.text.str.strip_chars()
        strings = self.numbers.cast(pl.String).str.strip_suffix(".0")
        return strings if self.text is None else strings.fill_null(self.text.str.strip_chars())


@dataclass
class RawTable:
    """The content of a row file, independent of its format.

    Attributes
    ----------
    labels
        The label of each column. Without a header, its index as text.
    columns
        The cells of each column, including those of invalid rows.
    row_count
        The number of rows.
    row_errors
        The reason why each invalid row cannot be used, by row index.
    line_numbers
        The line of each row in the file; empty if the format has no line for each row.
    has_header
        Whether the labels come from the file.
    prefers_decimal_point
        Whether "1.234" has a decimal point if no other cell shows the decimal mark.
    is_sparse
        Whether this is LETOR text in which some line omits a feature.
    max_feature_number
        The greatest feature number of LETOR text; None for other formats.
    warnings
        Messages about the assumptions that were made in reading the file.
    schema
        The column types of a Parquet file; None for other formats.
    """

    labels: list[str]
    columns: list[RawColumn]
    row_count: int
    row_errors: dict[int, str] = field(default_factory=dict)
    line_numbers: Sequence[int] = ()
    has_header: bool = True
    prefers_decimal_point: bool = True
    is_sparse: bool = False
    max_feature_number: int | None = None
    warnings: list[str] = field(default_factory=list)
    schema: ParquetSchema | None = None

    @cached_property
    def label_index(self) -> NameIndex:
        """The index of `labels`, which must not change after this is first read."""
        return NameIndex(self.labels)

    def describe_location(self, row_index: int) -> str:
        """Return "line 12" or, if the rows have no line numbers, "row 11"."""
        if len(self.line_numbers):
            return f"line {self.line_numbers[row_index]:,}"
        return f"row {row_index}"


def is_filled(cell: Any) -> bool:
    """Return whether `cell` is neither None nor a blank string."""
    return cell is not None and (type(cell) is not str or bool(cell.strip()))


def iter_content_lines(text: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each line that is neither blank nor a comment."""
    for line_number, line in enumerate(map(str.strip, text), 1):
        if line and not line.startswith(COMMENT_PREFIXES):
            yield line_number, line
