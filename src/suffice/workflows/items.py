"""The items of ranked lists: feature rows with their ids, queries and offsets."""

import datetime
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.explain.context import BoundModel
from suffice.explain.sampling.background_factory import BackgroundSpec
from suffice.space.domains import FeatureValue, normalize_value
from suffice.space.space import FeatureName
from suffice.tabular.columns import DictionaryColumn
from suffice.tabular.table import Table

MIN_BACKGROUND_ROWS = 20  # for a list to serve as background data by default
CHUNK_SIZE = 1024  # rows that are parsed or scored together
SPLIT_FACTOR = 8  # parts into which a failing chunk is split, to find its invalid rows

type RowIndices = NDArray[np.intp]

_Scalar = str | int | float | datetime.date | None


class ExcludedRow(NamedTuple):
    """A row that cannot be parsed or scored, and the error message that says why."""

    id: int | str
    query: str | None
    reason: str


@dataclass(frozen=True)
class ItemTable:
    """The rows of one or more ranked lists.

    Attributes
    ----------
    table
        The model's input columns.
    ids
        Each row's name, or else its index in the user's table.
    queries
        Each row's query id, or None if all rows form one list.
    offsets
        The number that is added to each row's score, or None.
    excluded_rows
        The rows that were removed from the table.
    protected_columns
        The values of each protected column that is not an input of the model.
    """

    table: Table
    ids: NDArray[Any]
    queries: NDArray[Any] | None = None
    offsets: NDArray[Any] | None = None
    excluded_rows: tuple[ExcludedRow, ...] = ()
    protected_columns: Mapping[FeatureName, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def from_rows(
        cls,
        bound_model: BoundModel,
        rows: Any,
        *,
        ids: Any = None,
        queries: Any = None,
        offsets: Any = None,
        protected: Iterable[FeatureName] = (),
        parameter: str = "items",
    ) -> Self:
        """Split a user's table into the model's inputs and the metadata.

        Parameters
        ----------
        bound_model
            Decides which columns are inputs.
        rows
            A data frame, 2-D array or sparse matrix.
        ids, queries, offsets
            Each is a column name, a sequence with a value for each row, or None.
        protected
            The names of other columns to keep in `protected_columns`.
        parameter
            The name of `rows` in error messages.

        Returns
        -------
        ItemTable

        Raises
        ------
        SufficeError
            If `rows` is not a table, a column is absent, or a sequence has the wrong length.
        """
        table = Table(rows, f"`{parameter}`")
        row_ids = np.arange(table.row_count).astype(object)
        if ids is not None:
            row_ids = _convert_to_strings(_resolve_column(table, ids, "ids"))
        if queries is not None:
            queries = _convert_to_strings(_resolve_column(table, queries, "queries"))
        if offsets is not None:
            offsets = _resolve_column(table, offsets, "offsets")
        protected_columns = {
            name: _convert_to_scalars(_resolve_column(table, name, "protected"))
            for name in protected
        }

        input_names = [name for name in table.names or () if bound_model.accepts_column(name)]
        if 0 < len(input_names) < table.column_count:
            table = Table(table.native[input_names], f"`{parameter}`")
        return cls(table, row_ids, queries, offsets, protected_columns=protected_columns)

    @property
    def row_count(self) -> int:
        """The number of rows, without the excluded ones."""
        return len(self.ids)

    def take_rows(self, indices: RowIndices) -> Any:
        """Return the rows at `indices`, in the user's table type."""
        return self.table.take_rows(indices).native

    def get_query(self, index: int) -> str | None:
        """Return the query id of the row at `index`."""
        return None if self.queries is None else self.queries[index]

    def get_offsets(self, indices: Sequence[int] | RowIndices) -> list[FeatureValue] | None:
        """Return the offsets of the rows at `indices`."""
        return None if self.offsets is None else self.offsets[indices].tolist()

    def group_by_query(self) -> list[RowIndices]:
        """Return the row indices of each query, in order of the queries' first appearance."""
        if self.queries is None:
            return [np.arange(self.row_count)]
        indices_by_query: dict[str, list[int]] = {}
        for index, query in enumerate(self.queries.tolist()):
            indices_by_query.setdefault(query, []).append(index)
        return [np.array(indices) for indices in indices_by_query.values()]

    def get_query_background(
        self, indices: RowIndices, min_row_count: int = MIN_BACKGROUND_ROWS
    ) -> BackgroundSpec | None:
        """Return one query's rows as the background data of its errors.

        Parameters
        ----------
        indices
            The rows of the query.
        min_row_count
            The fewest rows that make useful background data.

        Returns
        -------
        BackgroundSpec or None
            None if the table has no queries, or this one has too few rows.
        """
        if self.queries is None or len(indices) < min_row_count:
            return None
        return BackgroundSpec("query", self.take_rows(indices))

    def find_query_features(
        self, bound_model: BoundModel, exclude: Iterable[FeatureName]
    ) -> tuple[FeatureName, ...]:
        """Find the features that vary between queries but never within one.

        Parameters
        ----------
        bound_model
            The features that it does not read are not candidates.
        exclude
            Other features that are not candidates.

        Returns
        -------
        tuple of FeatureName
            In column order. Empty if there is only one query, or every query has one row.
        """
        groups = self.group_by_query()
        if not 1 < len(groups) < self.row_count:
            return ()
        first_indices = np.empty(self.row_count, np.intp)  # the first row of each row's query
        for indices in groups:
            first_indices[indices] = indices[0]
        table = bound_model.align_table(self.table.native)
        skipped = {*exclude, *bound_model.unused_features}
        query_features = []
        for feature, name in enumerate(bound_model.space.names):
            if name in skipped:
                continue
            column = table.read_column(feature)
            values = column.codes if isinstance(column, DictionaryColumn) else column
            is_query_level = np.array_equal(values, values[first_indices], equal_nan=True)
            if is_query_level and not table.is_constant(feature):
                query_features.append(name)
        return tuple(query_features)

    def exclude_rows(self, reasons: Mapping[int, str]) -> Self:
        """Return a copy in which some rows are moved to `excluded_rows`.

        Parameters
        ----------
        reasons
            The error message of each row to exclude, by index.

        Returns
        -------
        ItemTable

        Raises
        ------
        SufficeError
            If no row would remain.
        """
        if not reasons:
            return self
        if len(reasons) == self.row_count:
            raise SufficeError(next(iter(reasons.values())))
        kept = np.delete(np.arange(self.row_count), list(reasons))
        newly_excluded = tuple(
            ExcludedRow(self.ids[index], self.get_query(index), reason)
            for index, reason in sorted(reasons.items())
        )
        protected_columns = {name: values[kept] for name, values in self.protected_columns.items()}
        return replace(
            self,
            table=self.table.take_rows(kept),
            ids=self.ids[kept],
            queries=None if self.queries is None else self.queries[kept],
            offsets=None if self.offsets is None else self.offsets[kept],
            excluded_rows=self.excluded_rows + newly_excluded,
            protected_columns=protected_columns,
        )

    def make_ids_unique(self) -> Self:
        """Return a copy in which each repeat of an id within a query is numbered, as in `a (2)`."""
        queries = [None] * self.row_count if self.queries is None else self.queries.tolist()
        keys = list(zip(queries, self.ids, strict=True))
        keys += [(row.query, row.id) for row in self.excluded_rows]
        original_keys = set(keys)
        if len(original_keys) == len(keys):
            return self

        counts = Counter[tuple[str | None, int | str]]()
        unique_ids = []
        for query, item_id in keys:
            counts[query, item_id] += 1
            if counts[query, item_id] == 1:
                unique_ids.append(item_id)
                continue
            while (query, f"{item_id} ({counts[query, item_id]})") in original_keys:
                counts[query, item_id] += 1
            unique_ids.append(f"{item_id} ({counts[query, item_id]})")

        ids, excluded_ids = unique_ids[: self.row_count], unique_ids[self.row_count :]
        excluded_rows = tuple(
            row._replace(id=item_id)
            for row, item_id in zip(self.excluded_rows, excluded_ids, strict=True)
        )
        return replace(self, ids=np.array(ids, object), excluded_rows=excluded_rows)

    def score_rows(self, bound_model: BoundModel) -> tuple[NDArray[np.float64], dict[int, str]]:
        """Score every row that the model accepts.

        Parameters
        ----------
        bound_model
            The model to score with.

        Returns
        -------
        scores : ndarray of shape (row_count,)
            Including offsets. NaN where the model rejects the row.
        reasons : dict
            The error message of each rejected row, by index.

        Raises
        ------
        SufficeError
            If the model cannot score at all, for example because it needs a `target`.
        """
        bound_model.compute_scores([])  # raises the errors that no row causes
        scores = np.full(self.row_count, np.nan)
        reasons = {}
        indices = np.arange(self.row_count)
        pending = [indices[start:][:CHUNK_SIZE] for start in range(0, self.row_count, CHUNK_SIZE)]
        while pending:
            chunk = pending.pop()
            try:
                rows = self.take_rows(chunk)
                scores[chunk] = bound_model.compute_scores(rows, self.get_offsets(chunk))
            except SufficeError as error:
                if len(chunk) > 1:
                    pending += np.array_split(chunk, min(len(chunk), SPLIT_FACTOR))
                else:
                    reasons[int(chunk[0])] = str(error)
        return scores, reasons


def _resolve_column(table: Table, source: Any, parameter: str) -> NDArray[Any]:
    """Return a value for each row, from `source`: a column name or a sequence."""
    if isinstance(source, str) or not isinstance(source, Iterable):
        names = table.names or ()
        if source not in names:
            raise SufficeError(
                f"`{parameter}` must be one of the columns [{format_values(names)}]; "
                f"got {format_feature_name(source)}."
            )
        source = nw.from_native(table.native, eager_only=True).get_column(source).to_list()
    values = np.fromiter(map(normalize_value, source), object)
    if len(values) != table.row_count:
        raise SufficeError(
            f"`{parameter}` must have a value for each of the {table.row_count} rows; "
            f"got {len(values)} values."
        )
    return values


def _convert_to_scalars(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values`, with text in place of those that no record can hold, such as intervals."""
    scalars = (value if isinstance(value, _Scalar) else str(value) for value in values)
    return np.fromiter(scalars, object)


def _convert_to_strings(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` as an object array of strings, with "" for missing."""
    return np.array(["" if value is None else str(value) for value in values], object)
