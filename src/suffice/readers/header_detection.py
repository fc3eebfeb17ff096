"""Reading a table's labels, and recognizing subheaders: units, separators and second levels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile, zip_longest
from typing import Any, NamedTuple

from suffice.exceptions import SufficeError
from suffice.importers.signature import ModelSignature
from suffice.readers.cell_parsing import BOOLEAN_TOKENS, MISSING_TOKENS, is_numeral
from suffice.readers.names import normalize_name
from suffice.readers.raw_table import NumberedRow, is_filled

# Lower-case regular expressions, separated by whitespace.
_UNIT_NAMES = """
    [kcmµμnd]?m [kmµμ]?g [mµμn]?s [mdh]?l [mµμ]?mol [kmg]?(?:wh?|hz|j|pa|v|b) k?cal t h hrs? min sec
    d y yrs? mo wk in ft mi lbs? oz mph bpm mmhg ppm psi bar db °[cf]? deg pts? pcs pct px
    (?:year|month|week|day|hour|minute|second|point|unit|count|degree|dollar|euro|pound)s?
    (?:mile|byte|ton|tonne|(?:kilo|centi|milli)?(?:gram|meter|metre|liter|litre))s? inches feet
    percent ratio score number numeric text string category (?:int|float)\\d* integer bool boolean
    k?(?:eur|usd|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|pln|brl) [km]?[$€£¥₹][km]? [%‰]
"""
_UNIT_NAME = f"(?:{'|'.join(_UNIT_NAMES.split())})"
_UNIT_PATTERN = re.compile(rf"(?:in )?(?:{_UNIT_NAME}(?:\^?[23²³])?|1(?=/))(?:(?:/| per )[\w^]+)*")
_BRACKETED_PATTERN = re.compile(r"[\[(]\s*([^\W\d].*|[%‰°$€£¥₹].*|1/.+|-)[\])]")
_SEPARATOR_PATTERN = re.compile(r":?[-=_\u2013\u2014]+:?")


class Header(NamedTuple):
    """The header of a table.

    Attributes
    ----------
    labels
        The label of each column.
    subheaders
        The lines directly under the labels that are part of the header.
    ambiguous_line_number
        A line of dashes that could be either a separator or a row of missing values.
    """

    labels: list[str]
    subheaders: list[NumberedRow]
    ambiguous_line_number: int | None = None


class _ColumnSample(NamedTuple):
    """One column's label, its cell in a possible subheader, and some cells under that."""

    label: str
    candidate: str
    values: list[str]

    @property
    def is_numeric(self) -> bool:
        """Whether most of the values that are not missing are numbers."""
        present = [value for value in self.values if value.lower() not in MISSING_TOKENS]
        return sum(map(is_numeral, present)) > len(present) / 2

    @property
    def is_blank(self) -> bool:
        """Whether the candidate is missing or is a separator."""
        is_separator = bool(_SEPARATOR_PATTERN.fullmatch(self.candidate))
        return is_separator or self.candidate.lower() in MISSING_TOKENS

    @property
    def is_unit(self) -> bool:
        """Whether the candidate is a known unit, or a word in brackets that is not missing."""
        if bracketed := _BRACKETED_PATTERN.fullmatch(self.candidate):
            content = bracketed[1].lower()
            return content == "-" or content not in (*MISSING_TOKENS, "blank", "missing")
        return bool(_UNIT_PATTERN.fullmatch(self.candidate.lower()))


def normalize_feature_names(signature: ModelSignature) -> set[str]:
    """Return the model's feature names, normalized for comparison with cells."""
    return set(map(normalize_name, signature.names or ()))


def normalize_categories(signature: ModelSignature) -> set[str]:
    """Return the categories of all the model's features, normalized for comparison with cells."""
    return {normalize_name(value) for known in signature.categories.values() for value in known}


def read_labels(row: Sequence[Any], names: set[str]) -> list[str]:
    """Convert a row of cells to labels.

    Parameters
    ----------
    row
        The cells.
    names
        The model's normalized feature names.

    Returns
    -------
    list of str
        The stripped cells, without the `#` that NumPy writes before a header.
    """
    labels = ["" if cell is None else str(cell).strip() for cell in row]
    if labels and labels[0].startswith("#") and normalize_name(labels[0]) not in names:
        label = labels[0][1:].strip()
        is_word = " " not in label and (labels[0].startswith("# ") or label[-1:].isdecimal())
        if normalize_name(label) in names or (is_word and not is_numeral(label)):
            labels[0] = label
    return labels


def validate_name_order(titles: Iterable[Sequence[Any]], signature: ModelSignature) -> None:
    """Check that the text above a table without a header implies no other column order.

    Parameters
    ----------
    titles
        The rows above the table.
    signature
        What the model expects.

    Raises
    ------
    SufficeError
        If `titles` mention the model's features in another order than the model's.
    """
    text = " ".join(str(cell) for row in titles for cell in row).casefold().replace("_", " ")
    if not text:
        return
    offsets = []
    for name in signature.names or ():
        pattern = re.escape(str(name).casefold().replace("_", " "))
        if match := re.search(rf"(?<!\w){pattern}(?!\w)", text):
            offsets.append(match.start())
    if offsets != sorted(offsets):
        raise SufficeError(
            "The text above the rows names features in another order than the model's, but is not "
            "a header. Write one name above each column, with the delimiter of the rows."
        )


def read_header(
    header_row: Sequence[Any],
    previous_row: Sequence[Any],
    following_rows: Sequence[NumberedRow],
    signature: ModelSignature,
) -> Header:
    """Read a header that may span several rows.

    Parameters
    ----------
    header_row
        The row that best matches the model's names.
    previous_row
        The row above it, which supplies the labels that have no second level.
    following_rows
        The first nonblank rows below it, which may begin with subheaders.
    signature
        What the model expects.

    Returns
    -------
    Header
        The labels and the subheaders.
    """
    names = normalize_feature_names(signature)
    categories = normalize_categories(signature)
    labels = read_labels(header_row, names)
    if names and sum(map(is_filled, previous_row)) > 1:
        upper_labels = read_labels(previous_row[: len(labels)], names)
        labels = [
            lower or upper for lower, upper in zip_longest(labels, upper_labels, fillvalue="")
        ]
    # The sample ends at a repetition of the header.
    rows = list(takewhile(lambda line: line[1] != header_row, following_rows))
    subheaders: list[NumberedRow] = []
    for index, (line_number, cells) in enumerate(rows):
        candidates = read_labels(cells, set())
        if any(is_numeral(cell) or cell.lower() in BOOLEAN_TOKENS for cell in candidates):
            break
        body = (read_labels(row, set()) for _, row in rows[index + 1 :])
        columns = _sample_columns(labels, candidates, body)
        filled = [cell for cell in candidates if cell]
        if all(map(_SEPARATOR_PATTERN.fullmatch, filled)):
            values = categories.union(*(map(normalize_name, column.values) for column in columns))
            if any(cell in MISSING_TOKENS and cell in values for cell in filled):
                return Header(labels, subheaders, ambiguous_line_number=line_number)
        elif _is_second_level(columns):
            label_counts = Counter(map(normalize_name, labels))
            matched_names = {name for name in names if label_counts[name] == 1}
            labels = [_choose_label(column, matched_names) for column in columns]
        elif not _is_units_row(columns, categories):
            break
        subheaders.append((line_number, cells))
    return Header(labels, subheaders)


def _sample_columns(
    labels: list[str], candidates: list[str], body: Iterable[list[str]]
) -> list[_ColumnSample]:
    """Transpose the labels, a possible subheader and the rows under it into columns."""
    width = max(len(labels), len(candidates))
    columns = zip_longest(labels, candidates, *(row[:width] for row in body), fillvalue="")
    return [_ColumnSample(label, candidate, values) for label, candidate, *values in columns]


def _is_second_level(columns: list[_ColumnSample]) -> bool:
    """Return whether the candidates name a numeric column that has no label of its own."""
    return any(
        column.label in ("", previous.label)
        and column.candidate[:1].isalpha()
        and not (column.is_blank or column.is_unit)
        and column.is_numeric
        for previous, column in pairwise([_ColumnSample("", "", []), *columns])
    )


def _choose_label(column: _ColumnSample, matched_names: set[str]) -> str:
    """Return the second-level label, unless it is blank or the first level names a feature."""
    if column.is_blank or normalize_name(column.label) in matched_names:
        return column.label
    return column.candidate


def _is_units_row(columns: list[_ColumnSample], categories: set[str]) -> bool:
    """Return whether some candidate is a unit or its label, and none can be an id or a category."""
    has_unit = False
    for column in columns:
        if column.is_blank:
            continue
        candidate = column.candidate
        is_value = normalize_name(candidate) in categories or candidate in column.values
        if (column.is_unit or candidate == column.label) and (column.is_numeric or not is_value):
            has_unit = True
        elif not (column.is_numeric and candidate[0].isalpha()):
            return False
    return has_unit
