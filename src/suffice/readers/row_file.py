"""A file's rows as the model takes them, with their ids, queries, offsets and logged scores."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_values
from suffice.importers.signature import ModelSignature
from suffice.models.float32 import FLOAT32_MAX
from suffice.readers.cell_parsing import ParsedNumbers, parse_categories, parse_numbers
from suffice.readers.column_matching import match_feature_columns
from suffice.readers.format_detection import read_raw_table
from suffice.readers.model_input import build_model_input, choose_dtypes
from suffice.readers.options import FileOptions, split_names
from suffice.readers.parquet import ParquetSchema
from suffice.readers.query_sizes import find_sidecars, has_same_boundaries, read_queries
from suffice.readers.raw_table import RawColumn, RawTable
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName
from suffice.tabular.table import Table

# A column of unknown type is numeric if this fraction of its nonmissing cells are numbers.
MIN_NUMERIC_FRACTION = 0.8
# The whole file is rejected if its invalid rows exceed both limits.
MAX_ERROR_COUNT = 3
MAX_ERROR_FRACTION = 0.2
MAX_QUOTED_LENGTH = 60  # of a cell in an error message


def read_row_file(
    path: Path,
    signature: ModelSignature,
    options: FileOptions,
    *,
    is_data: bool = False,
    schema: ParquetSchema | None = None,
) -> RowFile:
    """Read a file of rows for a model.

    Parameters
    ----------
    path
        The file or pipe to read, in any supported format.
    signature
        What the model expects.
    options
        How to parse the file, and which columns hold metadata.
    is_data
        Whether the rows are background data. The columns that `options` names are then optional,
        sidecars are not read, and unseen categories cause no warning.
    schema
        The column types to use if the file has none of its own.

    Returns
    -------
    RowFile
        The rows, of which a few may be invalid.

    Raises
    ------
    SufficeError
        If the file cannot be parsed, is ambiguous, lacks a column, or has too many invalid rows.
        The message begins with `path`.
    """
    try:
        raw_table = read_raw_table(path, signature, options)
        rows = RowFile(path, raw_table, signature, options, is_data=is_data, schema=schema)
    except SufficeError as error:
        raise SufficeError(f"{path}: {error}") from error
    rows.validate_error_count()
    return rows


class RowFile:
    """The parsed rows of a file, as `read_row_file` returns them.

    Invalid rows keep their indices, so that the index of a row does not depend on the others.

    Attributes
    ----------
    path
        The file.
    sidecar_paths
        The files of query sizes beside it.
    labels
        The labels of all the file's columns.
    feature_names
        The names that the file supplies to a model that has none, or None.
    ids
        The id of each row: its cell in the id column, or else its index.
    queries, offsets, logged_scores
        An array with a value for each row, or None if the file has no such column.
    is_unusual
        The mask of the rows that the model might reject: those with a missing value, an unseen
        category, or a number outside the range of float32.
    row_errors
        The reason why each invalid row cannot be used, by row index.
    warnings
        Messages about the assumptions that were made in reading the file.
    """

    def __init__(
        self,
        path: Path,
        raw_table: RawTable,
        signature: ModelSignature,
        options: FileOptions,
        *,
        is_data: bool,
        schema: ParquetSchema | None,
    ) -> None:
        self.path = path
        self.sidecar_paths = find_sidecars(path)
        self.labels = raw_table.labels
        self.row_errors = raw_table.row_errors
        self.warnings = raw_table.warnings
        self.is_unusual = np.zeros(raw_table.row_count, bool)
        self._raw_table = raw_table
        self._signature = signature
        self._options = options
        self._is_data = is_data

        id_index = self._find_column(options.id_column)
        query_index = self._find_column(options.query_column)
        score_index = self._find_column(options.score_column)
        offset_index = self._find_column(options.offset_column)
        if options.query_column is None:
            query_index = raw_table.label_index.find_index("qid")
        ignored = map(self._find_column, split_names(options.ignore, self.labels))
        metadata = (id_index, query_index, score_index, offset_index, *ignored)
        excluded = {index for index in metadata if index is not None}
        match = match_feature_columns(raw_table, signature, excluded, options.first_index)
        self.feature_names = match.names
        self._column_indices = match.column_indices
        self._dtypes = choose_dtypes(self._get_names(), raw_table.schema or schema, signature)

        numbers = self._parse_numeric_columns(score_index, offset_index)
        self._absent_value = self._choose_absent_value()
        self._feature_columns = [
            self._parse_feature(feature, numbers) for feature in range(len(self._column_indices))
        ]
        self.ids = self._parse_ids(id_index)
        self.queries = None if query_index is None else self._parse_queries(query_index)
        if options.query_column is None and not is_data:
            for sidecar in self.sidecar_paths:
                self._apply_sidecar(sidecar)
        self.logged_scores: NDArray[Any] | None = None
        if score_index is not None:
            self.logged_scores = self._parse_logged_scores(score_index, numbers[score_index])
        self.offsets: NDArray[Any] | None = None
        if offset_index is not None:
            self.offsets = self._parse_offsets(offset_index, numbers[offset_index])

    @property
    def valid_indices(self) -> NDArray[np.intp]:
        """The indices of the rows that have no error."""
        return np.delete(np.arange(len(self.ids)), list(self.row_errors))

    @property
    def possible_subheaders(self) -> set[int]:
        """The indices of the invalid rows that have no number, such as a line of units."""
        numeric = [column for column in self._feature_columns if column.dtype != object]
        return {row for row in self.row_errors if all(np.isnan(column[row]) for column in numeric)}

    def is_feature_column(self, label: str) -> bool:
        """Return whether the column `label` holds one of the model's features."""
        return self._raw_table.label_index.find_index(label) in self._column_indices

    def read_column(self, label: str) -> NDArray[Any]:
        """Parse any column of the file, such as a protected attribute that is not a feature.

        Parameters
        ----------
        label
            The label of the column.

        Returns
        -------
        ndarray of object
            The value of each row: numbers if most cells are numbers, and otherwise text.

        Raises
        ------
        SufficeError
            If there is no such column.
        """
        table = self._raw_table
        index = table.label_index.get_index(label, "column")
        parsed = parse_numbers(table, [index], self._options.decimal or ".", [index])[index]
        if _is_mostly_numeric(parsed):
            return np.array(parsed.values.to_list(), object)
        return np.array(parse_categories(table.columns[index], parsed.values, ()), object)

    def build_table(self, indices: NDArray[np.intp] | None = None) -> Table:
        """Build the model's input for some rows.

        Parameters
        ----------
        indices
            The indices of the rows. By default, `valid_indices`.

        Returns
        -------
        Table
            A column for each feature, in the container and types that the model expects.
        """
        indices = self.valid_indices if indices is None else indices
        columns = [column[indices] for column in self._feature_columns]
        return Table(build_model_input(columns, self._dtypes, self._signature))

    def reject_row(self, row_index: int, reason: str) -> None:
        """Mark a row as invalid for `reason`, unless it already has an error."""
        location = self._raw_table.describe_location(row_index)
        self.row_errors.setdefault(row_index, f"On {location}: {reason}")

    def validate_error_count(self) -> None:
        """Check that few enough rows are invalid for the others to be trusted.

        Raises
        ------
        SufficeError
            If every row is invalid, or more than both `MAX_ERROR_COUNT` and `MAX_ERROR_FRACTION`.
        """
        error_count, row_count = len(self.row_errors), len(self.ids)
        max_error_count = max(MAX_ERROR_COUNT, MAX_ERROR_FRACTION * row_count)
        if error_count == row_count or error_count > max_error_count:
            first_error = self.row_errors[min(self.row_errors)]
            raise SufficeError(
                f"{self.path}: {error_count:,} of its {row_count:,} rows cannot be used. "
                f"{first_error}"
            )

    def _find_column(self, label: str | None) -> int | None:
        """Return the index of a column that an option names, which only data may lack."""
        if label is None:
            return None
        if self._is_data:
            return self._raw_table.label_index.find_index(label)
        return self._raw_table.label_index.get_index(label, "column")

    def _get_names(self) -> dict[int, FeatureName]:
        """Return the name of each feature that has a column: the model's, or else the file's."""
        names = self._signature.names
        return {
            feature: names[feature] if names else self.labels[index]
            for feature, index in enumerate(self._column_indices)
            if index is not None
        }

    def _parse_numeric_columns(self, *metadata_indices: int | None) -> dict[int, ParsedNumbers]:
        """Parse the features' columns and those at `metadata_indices` as numbers, by index."""
        indices = (*self._column_indices, *metadata_indices)
        # A category such as "1.1" is no evidence for the decimal mark.
        numeric_indices = [
            index
            for feature, index in enumerate(self._column_indices)
            if index is not None and feature not in self._signature.categories
        ]
        present = [index for index in indices if index is not None]
        return parse_numbers(self._raw_table, present, self._options.decimal, numeric_indices)

    def _choose_absent_value(self) -> float:
        """Return the value of a feature that sparse text omits: 0, or NaN for missing."""
        if self._options.absent is not None:
            return math.nan if self._options.absent == "missing" else 0.0
        if self._signature.absent_follows_missing:
            return math.nan
        if not self._signature.absent_is_missing:
            return 0.0
        if self._raw_table.is_sparse:
            self.warnings.append(
                "A feature that a line leaves out is missing, as XGBoost reads sparse rows. If the "
                "model is given dense ones, pass --absent zero."
            )
        return math.nan

    def _parse_feature(self, feature: int, numbers: dict[int, ParsedNumbers]) -> NDArray[Any]:
        """Return each row's value of `feature`, as an array of floats or of categories."""
        table, signature = self._raw_table, self._signature
        index = self._column_indices[feature]
        if index is None:
            is_dropped = feature in signature.dropped_columns
            return np.full(table.row_count, math.nan if is_dropped else self._absent_value)
        column = table.columns[index]
        values, is_invalid = numbers[index]
        if table.is_sparse:
            is_present = column.to_strings().is_not_null()
            values = values.zip_with(is_present, pl.Series([self._absent_value]))
        if self._dtypes.get(feature) == "float32":
            values = values.cast(pl.Float32)
        if table.row_count > 1 and not (is_invalid.any() or values.count()):
            self.warnings.append(f"{self.labels[index]!r} is missing in every row.")
        known = signature.categories.get(feature)
        is_numeric = signature.has_column_types or _is_mostly_numeric(
            ParsedNumbers(values, is_invalid)
        )
        if known is not None or not is_numeric:
            if table.is_sparse:
                column = RawColumn(text=None, numbers=values)
            categories = parse_categories(column, values, known or ())
            self._flag_unusual_categories(index, categories, known)
            return np.array(categories, object)
        self._reject_cells(index, is_invalid, "which is not a number")
        floats = values.to_numpy()
        self.is_unusual |= ~(np.abs(floats) < FLOAT32_MAX)  # includes NaN
        return floats

    def _flag_unusual_categories(
        self, index: int, categories: list[FeatureValue], known: tuple[FeatureValue, ...] | None
    ) -> None:
        """Flag the rows whose category is missing or not `known`, and warn of the latter."""
        unseen = set() if known is None else set(categories) - {*known, None}
        if unseen and not self._is_data:
            self.warnings.append(
                f"{self.labels[index]!r} has {format_values(sorted(unseen, key=str))}, which the "
                "model has not seen."
            )
        self.is_unusual |= [category is None or category in unseen for category in categories]

    def _parse_ids(self, index: int | None) -> NDArray[Any]:
        """Return each row's cell in the column at `index`, or its own index if there is none."""
        if index is None:
            return np.arange(self._raw_table.row_count).astype(object)
        cells = self._raw_table.columns[index].to_strings()
        return np.array([cell or row for row, cell in enumerate(cells)], object)

    def _parse_queries(self, index: int) -> NDArray[Any]:
        """Return the query id of each row, and reject the rows that have none."""
        cells = self._raw_table.columns[index].to_strings().fill_null("")
        self._reject_cells(index, cells == "", "so the row has no query")
        return np.array(cells.to_list(), object)

    def _apply_sidecar(self, sidecar: Path) -> None:
        """Take the queries from `sidecar`, or check it against those that are already known."""
        queries = read_queries(sidecar, self._raw_table.row_count)
        if self.queries is None:
            self.queries = queries
            self.warnings.append(f"{sidecar.name} splits the rows into queries 1 to {queries[-1]}.")
        elif not has_same_boundaries(self.queries, queries):
            raise SufficeError(
                f"{sidecar.name} contradicts the qid column or another file of query sizes. "
                "Remove one of them, or choose the column with --query."
            )

    def _parse_logged_scores(self, index: int, numbers: ParsedNumbers) -> NDArray[Any]:
        """Return the logged score of each row, with NaN where it has none."""
        if not numbers.values.count():
            raise SufficeError(f"{self.labels[index]!r} has no numbers to compare scores with.")
        return numbers.values.cast(pl.Float64).to_numpy()

    def _parse_offsets(self, index: int, numbers: ParsedNumbers) -> NDArray[Any]:
        """Return the offset of each row, and reject the rows where it is not finite."""
        is_invalid = ~numbers.values.is_finite().fill_null(False)
        self._reject_cells(index, is_invalid, "but an offset must be a finite number")
        return numbers.values.cast(pl.Float64).to_numpy()

    def _reject_cells(self, index: int, is_invalid: pl.Series, reason: str) -> None:
        """Record an error that quotes its cell in the column at `index` for each invalid row."""
        if not is_invalid.any():
            return
        rows = is_invalid.arg_true()
        cells = self._raw_table.columns[index].to_strings().gather(rows)
        for row, cell in zip(rows, cells, strict=True):
            location = self._raw_table.describe_location(row)
            quoted = repr(cell[:MAX_QUOTED_LENGTH]) if cell else "blank"
            self.row_errors.setdefault(
                row, f"On {location}, {self.labels[index]!r} is {quoted}, {reason}."
            )


def _is_mostly_numeric(numbers: ParsedNumbers) -> bool:
    """Return whether at least `MIN_NUMERIC_FRACTION` of the nonmissing cells are numbers."""
    valid_count = numbers.values.count()
    return valid_count >= MIN_NUMERIC_FRACTION * (valid_count + int(numbers.is_invalid.sum()))
