"""LETOR and SVMlight text, whose lines have the form `label qid:1 1:0.5 2:7 # comment`."""

import re
from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from suffice.readers.raw_table import RawColumn, RawTable, iter_content_lines

BATCH_SIZE = 1024  # lines
LETOR_LINE_PATTERN = re.compile(
    r"\s*([-+\d.,eE]+\s+)?(qid:\S+\s+)?\d+:[-+.\w]+(\s+\d+:\S+)*\s*(#.*)?\s*"
)
_LINE_PREFIX_PATTERN = r"^(?<prefix>\s*(?<label>[^\s:#]+\s|[^\s:#]+$)?\s*(?:qid:(?<qid>[^\s#]+))?)"
_DOCUMENT_ID_PATTERN = r"(?i)\bdoc_?id\s*[=:]\s*(\S+)"


class _FeatureBatch(NamedTuple):
    """The features of some lines. The matrices have a column for each feature number, from 0."""

    values: NDArray[np.float64]
    is_present: NDArray[np.bool]
    errors: dict[int, str]  # the end of a sentence, by row index in the batch
    pair_counts: list[int]  # of each line that has no error
    max_number: int


def read_letor(text: Iterable[str], max_kept_number: int) -> RawTable:
    """Parse LETOR or SVMlight text.

    Parameters
    ----------
    text
        The lines of the file.
    max_kept_number
        The greatest feature number to keep. Greater ones only affect `max_feature_number`.

    Returns
    -------
    RawTable
        The columns `label`, `qid`, `docid` and `comment`, if any line has them, and a column for
        each feature that occurs, labelled by its number, with null where a line omits it.
    """
    table = RawTable(labels=[], columns=[], row_count=0)
    line_numbers: list[int] = []
    field_batches, feature_batches = [], []
    for batch in batched(iter_content_lines(text), BATCH_SIZE, strict=False):
        batch_line_numbers, lines = zip(*batch, strict=True)
        fields = _split_fields(pl.Series(lines))
        features = _parse_features(fields["pairs"], max_kept_number)
        errors = features.errors | dict.fromkeys(_find_text_lines(fields), "has no features")
        for row, error in errors.items():
            table.row_errors[table.row_count + row] = f"Line {batch_line_numbers[row]:,} {error}."
        field_batches.append(fields.drop("pairs"))
        feature_batches.append(features)
        line_numbers += batch_line_numbers
        table.row_count += len(batch)
    table.line_numbers = line_numbers

    fields = pl.concat(field_batches)
    comments = fields["comment"].str.strip_chars()
    first_words = comments.str.extract(r"(\S+)")
    metadata = {
        "label": fields["label"],
        "qid": fields["qid"],
        "docid": comments.str.extract(_DOCUMENT_ID_PATTERN).fill_null(first_words),
        "comment": comments,
    }
    table.labels = [label for label, column in metadata.items() if column.str.len_bytes().sum()]
    table.columns = [RawColumn(metadata[label]) for label in table.labels]

    values = np.concatenate([features.values for features in feature_batches])
    is_present = np.concatenate([features.is_present for features in feature_batches])
    for number in np.flatnonzero(is_present.any(axis=0)).tolist():
        column = pl.Series(values[:, number]).set(pl.Series(~is_present[:, number]), None)
        table.labels.append(str(number))
        table.columns.append(RawColumn(text=None, numbers=column))
    max_number = max(features.max_number for features in feature_batches)
    dense_count = max_number + 1 if is_present[:, 0].any() else max_number
    pair_counts = (count for features in feature_batches for count in features.pair_counts)
    table.max_feature_number = max_number
    table.is_sparse = min(pair_counts, default=0) < dense_count
    return table


def _split_fields(lines: pl.Series) -> pl.DataFrame:
    """Return the `label`, `qid`, `pairs` and `comment` of each line."""
    # Capture groups are slow, so they cover only the few characters before the pairs.
    fields = lines.str.extract_groups(_LINE_PREFIX_PATTERN).struct.unnest()
    rest = lines.str.strip_prefix(fields["prefix"]).str.splitn("#", 2).struct
    return fields.drop("prefix").with_columns(pairs=rest[0], comment=rest[1].fill_null(""))


def _find_text_lines(fields: pl.DataFrame) -> list[int]:
    """Return the rows that have only a word, such as "Total", in the position of the label."""
    is_word = fields["label"].str.contains(r"^[^-+.0-9]")
    has_no_pairs = fields["pairs"].str.strip_chars() == ""
    return (is_word & has_no_pairs).fill_null(False).arg_true().to_list()


def _parse_features(pairs: pl.Series, max_kept_number: int) -> _FeatureBatch:
    """Parse the `number:value` pairs of some lines."""
    tokens = pairs.str.extract_all(r"\S+").to_frame("token").with_row_index("row")
    tokens = tokens.filter(pl.col("token").list.len() > 0).explode("token")
    parts = tokens["token"].str.splitn(":", 2).struct
    tokens = tokens.with_columns(
        number=parts[0].cast(pl.UInt32, strict=False),
        value=parts[1].cast(pl.Float64, strict=False),
    )
    is_invalid = pl.col("number").is_null() | pl.col("value").is_null()
    errors = {
        row: f"has {token!r}, which is not a feature's number and value"
        for row, token in tokens.filter(is_invalid).select("row", "token").iter_rows()
    }
    tokens = tokens.filter(~is_invalid)
    rows, numbers = tokens["row"].to_numpy(), tokens["number"].to_numpy()
    is_kept = numbers <= max_kept_number
    row_count, column_count = len(pairs), max_kept_number + 1
    flat_indices = rows[is_kept].astype(np.intp) * column_count + numbers[is_kept]
    values = np.zeros((row_count, column_count))
    values.put(flat_indices, tokens["value"].to_numpy()[is_kept])
    occurrences = np.bincount(flat_indices, minlength=values.size).reshape(values.shape)
    for row, number in np.argwhere(occurrences > 1).tolist():
        errors[row] = f"has the feature {number} twice"
    pair_counts = np.delete(np.bincount(rows, minlength=row_count), list(errors)).tolist()
    return _FeatureBatch(values, occurrences > 0, errors, pair_counts, int(numbers.max(initial=0)))
