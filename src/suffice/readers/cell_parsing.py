"""Parsing cells as numbers in any locale's notation, or as the model's categories."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from suffice.exceptions import SufficeError
from suffice.readers.names import NameIndex
from suffice.readers.raw_table import RawColumn, RawTable
from suffice.space.domains import FeatureValue, is_number

# In lower case.
MISSING_TOKENS = [
    *("", "na", "n/a", "nan", "null", "none", "<na>", "#n/a", "\\n", "?"),
    *("-", "\N{EN DASH}", "\N{EM DASH}"),
]
BOOLEAN_TOKENS = {"true": 1.0, "false": 0.0}

_NUMERAL_PATTERN = re.compile(r"\s*[-+\u2212]?[\d.,][\d.,\s]*([eE][-+]?\d+)?\s*")
_FULL_WIDTH_OFFSET = 0xFEE0  # from an ASCII character to its full-width form
_ASCII_REPLACEMENTS = {"\N{MINUS SIGN}": "-"} | {
    chr(ord(character) + _FULL_WIDTH_OFFSET): character for character in "0123456789+-.,"
}
# Digits in groups that a `{separator}` divides, and then optional decimals.
_GROUPED_DIGITS_TEMPLATE = (
    r"^[-+]?[1-9][0-9]{{0,2}}(\{separator}[0-9]{{{min_group_size},3}})*\{separator}[0-9]{{3}}"
    r"(\{decimal_mark}[0-9]*)?$"
)


class ParsedNumbers(NamedTuple):
    """A column parsed as numbers.

    Attributes
    ----------
    values
        The numbers, with null where a cell is missing or invalid.
    is_invalid
        The mask of the cells that are neither missing nor numbers.
    """

    values: pl.Series
    is_invalid: pl.Series


class _Interpretations(NamedTuple):
    """A column parsed with each decimal mark, with null where that mark gives no number."""

    with_point: pl.Series
    with_comma: pl.Series
    is_present: pl.Series

    @property
    def required_marks(self) -> set[str]:
        """The decimal marks that some cell needs, since it is no number with the other."""
        point_count, comma_count = self.with_point.count(), self.with_comma.count()
        total_count = len(self.with_point)
        if max(point_count, comma_count) < total_count:
            total_count = self.with_point.fill_null(self.with_comma).count()
        other_counts = {".": comma_count, ",": point_count}
        return {mark for mark, count in other_counts.items() if count < total_count}


def is_numeral(cell: Any) -> bool:
    """Return whether `cell` looks like a number, with any decimal mark and digit grouping."""
    return bool(_NUMERAL_PATTERN.fullmatch(str(cell)))


def parse_numbers(
    table: RawTable,
    indices: Iterable[int],
    decimal_mark: str | None,
    numeric_indices: Iterable[int],
) -> dict[int, ParsedNumbers]:
    """Parse some columns as numbers.

    A cell such as "1,234" is ambiguous. Unless `decimal_mark` is given, its mark is the one that
    the other cells of its column require, or else the one that the numeric columns require.

    Parameters
    ----------
    table
        The content of the file.
    indices
        The columns to parse.
    decimal_mark
        "." or ",", or None to infer it.
    numeric_indices
        The columns among `indices` that may be used as evidence for the file's decimal mark.

    Returns
    -------
    dict
        The `ParsedNumbers` of each column, by index.

    Raises
    ------
    SufficeError
        If a cell is ambiguous and the decimal mark cannot be inferred.
    """
    columns = {index: table.columns[index] for index in indices}
    use_fast_path = table.prefers_decimal_point and decimal_mark != ","
    parsed = _interpret_columns(columns, use_fast_path=use_fast_path)
    column_marks = {index: column.required_marks for index, column in parsed.items()}
    file_marks = {mark for index in numeric_indices for mark in column_marks[index]}
    if use_fast_path and any("," in marks for marks in column_marks.values()):
        parsed = _interpret_columns(columns, use_fast_path=False)
    numbers = {}
    for index, column in parsed.items():
        marks = {decimal_mark} if decimal_mark else column_marks[index] or file_marks
        if len(marks) != 1 and column.with_point is not column.with_comma:
            assumes_point = table.prefers_decimal_point and not marks
            _validate_unambiguous(table, index, column, assumes_point=assumes_point)
        values, fallback = column.with_point, column.with_comma
        if marks == {","}:
            values, fallback = fallback, values
        if values.has_nulls():
            values = values.fill_null(fallback)
        numbers[index] = ParsedNumbers(values.fill_nan(None), column.is_present & values.is_null())
    return numbers


def parse_categories(
    column: RawColumn, numbers: pl.Series, known: tuple[FeatureValue, ...]
) -> list[FeatureValue]:
    """Parse a column as categories.

    Parameters
    ----------
    column
        The cells.
    numbers
        The same cells as numbers, with null where they are not.
    known
        The categories that the model knows.

    Returns
    -------
    list
        The category of each row, spelled as in `known` if it matches one, or None if missing.
    """
    text_categories = NameIndex(category for category in known if isinstance(category, str))
    categories_by_number: dict[float, list[FeatureValue]] = {}
    for category in dict.fromkeys(known):
        with suppress(ValueError, TypeError):
            categories_by_number.setdefault(float(category), []).append(category)
    has_numeric_category = any(map(is_number, known))
    stored_numbers = set() if column.numbers is None else set(column.numbers.unique())

    def is_hash(number: float) -> bool:
        """Vespa logs text as a hash, which must stay a number, and not pass for unseen text."""
        return bool(text_categories.names) and not categories_by_number and number in stored_numbers

    def parse_category(text: str | None, number: Any) -> FeatureValue:
        if text is None:
            return None
        matches = text_categories.find_all(text)
        if len(matches) == 1:
            return text_categories.names[matches[0]]
        if text.lower() in MISSING_TOKENS:
            return None
        equal_categories = categories_by_number.get(number, [])
        if len(equal_categories) == 1:  # a spreadsheet turns "01" into 1
            return equal_categories[0]
        if number is not None and (has_numeric_category or is_hash(number)):
            return int(number) if number % 1 == 0 else number
        return unicodedata.normalize("NFC", text)

    strings = column.to_strings().to_list()
    distinct = dict(zip(strings, numbers, strict=True))
    category_by_text = {text: parse_category(text, number) for text, number in distinct.items()}
    return [category_by_text[text] for text in strings]


def _validate_unambiguous(
    table: RawTable, index: int, column: _Interpretations, *, assumes_point: bool
) -> None:
    """Reject a cell that depends on the mark, unless it has no comma and a point is assumed."""
    ambiguous_rows = (column.with_point != column.with_comma).arg_true()
    if not len(ambiguous_rows):
        return
    strings = table.columns[index].to_strings()
    has_comma = strings.gather(ambiguous_rows).str.contains(",")
    if assumes_point and not has_comma.any():
        return
    row = ambiguous_rows[has_comma.arg_max() or 0]
    raise SufficeError(
        f"On {table.describe_location(row)}, {table.labels[index]!r} is {strings[row]!r}, which "
        f"could be {column.with_point[row]:g} or {column.with_comma[row]:g}. Name the decimal "
        "mark: --decimal . or --decimal ,"
    )


def _interpret_columns(
    columns: Mapping[int, RawColumn], *, use_fast_path: bool
) -> dict[int, _Interpretations]:
    """Parse each of `columns` with both decimal marks."""
    plain = _interpret_plain_columns(columns) if use_fast_path else {}
    return {
        index: plain.get(index) or _interpret_column(column) for index, column in columns.items()
    }


def _interpret_plain_columns(columns: Mapping[int, RawColumn]) -> dict[int, _Interpretations]:
    """Parse the text columns that have only plain numbers, where a point separates no digits."""
    # One frame, since a query on each column costs more than parsing thousands of its cells.
    frame = pl.DataFrame(
        {str(index): column.text for index, column in columns.items() if column.numbers is None}
    )
    text = pl.all()
    number = text.cast(pl.Float64, strict=False)
    is_plain = frame.select((number.is_null() == (text.fill_null("") == "")).all())
    frame = frame.select(column.name for column in is_plain if column.item())
    # A digit separator is preceded by a nonzero integer, and followed by three digits.
    requires_point = ((number.abs() < 1) & (number != 0)) | text.str.contains(r"\.(..?|.{4,})$")
    expressions = (number, pl.when(~requires_point).then(number), number.is_not_null())
    return {
        int(name): _Interpretations(*parts)
        for name, *parts in zip(frame.columns, *map(frame.select, expressions), strict=True)
    }


def _interpret_column(column: RawColumn) -> _Interpretations:
    """Parse a column with both marks."""
    text, stored = column.text, column.numbers
    if text is None:
        assert stored is not None
        numbers = stored if stored.dtype == pl.Float32 else stored.cast(pl.Float64)
        return _Interpretations(numbers, numbers, numbers.is_not_null())
    tokens = text.str.strip_chars().str.to_lowercase()
    numerals = _normalize_numerals(tokens)
    certain = tokens.replace_strict(BOOLEAN_TOKENS, default=None, return_dtype=pl.Float64)
    if stored is not None:
        certain = stored.fill_null(certain)
    return _Interpretations(
        with_point=certain.fill_null(_parse_numerals(numerals, decimal_mark=".", separator=",")),
        with_comma=certain.fill_null(_parse_numerals(numerals, decimal_mark=",", separator=".")),
        is_present=~tokens.fill_null("").is_in(MISSING_TOKENS),
    )


def _normalize_numerals(tokens: pl.Series) -> pl.Series:
    """Reduce numbers to an ASCII sign, digits, points and commas."""
    numerals = (
        # A spreadsheet's leading apostrophe, or a currency symbol at either end.
        tokens.str.replace(r"^'|^([-+(\u2212]?)\p{Sc}\s*|\s*\p{Sc}([-)]?)$", "$1$2")
        .str.replace_many(_ASCII_REPLACEMENTS)
        .str.replace(r"^([0-9][^-]*)-$", "-$1")  # a trailing minus
        .str.replace(r"^\(([0-9][^)]*)\)$", "-$1")  # a negative amount in parentheses
    )
    # Spaces and apostrophes are removed only where they separate groups of three digits.
    is_grouped = numerals.str.contains(r"^[-+]?[0-9]{1,3}([\s'\u2019][0-9]{3})+([.,][0-9]*)?$")
    return numerals.str.replace_all(r"[\s'\u2019]", "").zip_with(is_grouped, numerals)


def _parse_numerals(numerals: pl.Series, *, decimal_mark: str, separator: str) -> pl.Series:
    """Convert normalized numerals to floats, with null where a digit `separator` is misplaced."""
    min_group_size = 2 if separator == "," else 3  # as in India's 1,00,000
    pattern = _GROUPED_DIGITS_TEMPLATE.format(
        decimal_mark=decimal_mark, separator=separator, min_group_size=min_group_size
    )
    is_valid = numerals.str.contains(pattern) | ~numerals.str.contains(separator, literal=True)
    ungrouped = numerals.str.replace_all(separator, "", literal=True)
    numbers = ungrouped.str.replace(decimal_mark, ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~is_valid.fill_null(False), None)
