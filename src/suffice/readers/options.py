"""The options for reading a row file.

This module imports only the standard library, so that a front end can load it at startup.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to parse a row file, and which of its columns hold metadata.

    Attributes
    ----------
    sheet
        The worksheet of an Excel workbook. By default, the one that best matches the model.
    decimal
        The decimal mark. By default it is inferred, and an ambiguous number is an error.
    encoding
        The text encoding. By default, UTF-8.
    ignore
        Columns that are not features, for a model without feature names. An entry may list
        several, separated by commas.
    first_index
        The number that LETOR text gives the model's first feature: 0 or 1.
    absent
        The value of a feature that LETOR text or a feature log omits.
    id_column
        The column of row ids. By default, a row's id is its index.
    query_column
        The column of query ids. By default, `qid` or a sidecar file of query sizes.
    score_column
        The column of logged scores.
    offset_column
        The column of offsets that are added to the model's scores.
    """

    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    ignore: Sequence[str] = ()
    first_index: int | None = None
    absent: Literal["zero", "missing"] | None = None
    id_column: str | None = None
    query_column: str | None = None
    score_column: str | None = None
    offset_column: str | None = None


def split_names(entries: Iterable[str] | None, known: Container[str] = ()) -> list[str]:
    """Split comma-separated lists of names into one list.

    Parameters
    ----------
    entries
        The values of a repeatable option, or None.
    known
        Names that are never split, since they may contain commas.

    Returns
    -------
    list of str
        The nonempty names, stripped of whitespace.
    """
    names = []
    for entry in entries or ():
        names += [entry] if entry in known else entry.split(",")
    return [name.strip() for name in names if name.strip()]
