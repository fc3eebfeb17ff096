"""The preprocessor, which computes a model's inputs from feature values by calling the steps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.exceptions import SufficeError
from suffice.models.base import Model
from suffice.models.preprocessing.code_table import CodeTable, are_equal
from suffice.models.preprocessing.crossings import CrossingQueries, find_crossings
from suffice.models.preprocessing.feature_mapping import FeatureMapping
from suffice.models.preprocessing.tracing import BinningStep, TableFunction
from suffice.models.preprocessing.transformer import MAX_TABLE_CELLS, PipelineTransformer
from suffice.space.domains import FeatureValue
from suffice.space.space import Row
from suffice.tabular.columns import Column, DictionaryColumn, build_column, map_column
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table

MAX_CACHED_REQUEST = 256  # numbers of one feature in a request that is cached
MAX_CACHE_SIZE = 2**17  # cached numbers of all features

type ColumnConverter = Callable[[Sequence[Column], int, list[int]], FloatArray]
"""Maps one column per feature, the row count and some output indices to a matrix of outputs."""


class Preprocessor:
    """The function from the user's features to a model's inputs.

    Each input depends on a single feature, so one table can probe all features at once.

    Parameters
    ----------
    model
        The model that receives the inputs.
    transformer
        The Pipeline's steps, or None if there are none.
    input_columns
        For each input, its column in the output of the steps, or else among the user's columns.
    mappings
        The mapping of each feature.
    conventions
        How the user's tables and rows are interpreted.
    fill_values
        A valid value of each feature, which pads the tables that probe other features.
    """

    def __init__(
        self,
        model: Model,
        transformer: PipelineTransformer | None,
        input_columns: list[int],
        mappings: list[FeatureMapping],
        conventions: InputConventions,
        fill_values: Sequence[FeatureValue] = (),
    ) -> None:
        self.model, self.mappings, self.conventions = model, mappings, conventions
        self.input_count = len(input_columns)
        self._transformer, self._input_columns = transformer, input_columns
        self._fill_values = fill_values
        self._cache: dict[tuple[int, float], FloatArray] = {}
        self._batch_size = max(1, MAX_TABLE_CELLS // (self.input_count + len(mappings)))
        # The code of a missing value for each input, if every input is just a numeric column.
        self._missing_codes: FloatArray | None = None
        if (
            transformer is None
            and all(mapping.known_categories is None for mapping in mappings)
            and all(encoding.categories is None for encoding in model.inputs)
        ):
            self._missing_codes = np.array([encoding.missing_code for encoding in model.inputs])

    @property
    def has_steps(self) -> bool:
        """Whether there are Pipeline steps."""
        return self._transformer is not None

    @property
    def is_identity(self) -> bool:
        """Whether each feature is one input, with neither steps nor groups in between."""
        return self._transformer is None and self.conventions.grouping is None

    def encode_rows(self, rows: Sequence[Row]) -> FloatArray:
        """Return the model's inputs for `rows`, as a matrix of shape (rows, inputs)."""
        if self._missing_codes is not None:
            matrix = np.array(rows, float)[:, self._input_columns]
            return np.where(np.isnan(matrix), self._missing_codes, matrix)
        columns = [build_column(cells) for cells in zip(*rows, strict=True)]
        return self._encode_columns(columns, len(rows), list(range(self.input_count)))

    def transform_values(
        self,
        columns: Mapping[int, Column],
        outputs: Mapping[int, list[int]] | None = None,
        convert: ColumnConverter | None = None,
    ) -> dict[int, FloatArray]:
        """Compute the inputs that some values of some features produce.

        Parameters
        ----------
        columns
            The values, by feature index. Their number may differ between features.
        outputs
            The indices to compute, by feature index. By default, each feature's `used_inputs`.
        convert
            The function to apply. By default, it computes the model's inputs.

        Returns
        -------
        dict
            For each feature of `columns`, a matrix of shape (values, outputs).

        Raises
        ------
        SufficeError
            If the steps or the model reject a value.
        """
        if not columns:
            return {}
        convert = convert or self._encode_columns
        outputs = outputs or {feature: self.mappings[feature].used_inputs for feature in columns}
        all_outputs = [output for feature in columns for output in outputs[feature]]
        results = {
            feature: np.empty((_get_length(column), len(outputs[feature])))
            for feature, column in columns.items()
        }
        row_count = max(map(len, results.values()))
        for start in range(0, row_count, self._batch_size):
            rows = np.arange(start, min(start + self._batch_size, row_count))
            matrix = convert(self.fill_columns(columns, rows), len(rows), all_outputs)
            offset = 0
            for result in results.values():
                block = result[start : start + self._batch_size]
                block[:] = matrix[: len(block), offset : offset + result.shape[1]]
                offset += result.shape[1]
        return results

    def transform_cached(self, numbers: Mapping[int, FloatArray]) -> dict[int, FloatArray]:
        """Call `transform_values` through a cache, since the steps can cost more than a proof.

        Parameters
        ----------
        numbers
            Values of numeric features, by feature index. Large requests bypass the cache.

        Returns
        -------
        dict
            For each of those features, a matrix of shape (values, used inputs).
        """
        if any(len(values) > MAX_CACHED_REQUEST for values in numbers.values()):
            return self.transform_values(numbers)
        cache = self._cache  # another thread may replace the attribute
        requested = {feature: values.tolist() for feature, values in numbers.items()}
        misses = {}
        for feature, values in requested.items():
            if uncached := [value for value in values if (feature, value) not in cache]:
                misses[feature] = np.array(uncached)
        for feature, codes in self.transform_values(misses).items():
            keys = ((feature, value) for value in misses[feature].tolist())
            cache.update(zip(keys, codes, strict=True))
        if len(cache) > MAX_CACHE_SIZE:
            self._cache = {}
        return {
            feature: np.array([cache[feature, value] for value in values])
            for feature, values in requested.items()
        }

    def find_crossings(
        self,
        features: NDArray[Any],
        outputs: NDArray[Any],
        levels: FloatArray,
        convert: ColumnConverter | None = None,
    ) -> dict[int, FloatArray]:
        """Find the preimages of thresholds: the raw numbers at which inputs cross given levels.

        Parameters
        ----------
        features, outputs, levels
            Parallel arrays with one entry per threshold: a numeric feature, the index of one of
            its inputs, and the level.
        convert
            As for `transform_values`.

        Returns
        -------
        dict
            For each feature with a crossing, the sorted numbers that are the last before one.
        """
        # Search each threshold once in every monotone interval of its feature.
        intervals = [mapping.monotone_intervals for mapping in self.mappings]
        interval_counts = np.array(list(map(len, intervals)))
        first_intervals = interval_counts.cumsum() - interval_counts
        thresholds = np.repeat(np.arange(len(features)), interval_counts[features])
        interval_offsets = np.arange(len(thresholds)) - np.searchsorted(thresholds, thresholds)
        features, outputs = features[thresholds], outputs[thresholds]
        lows, highs = np.concatenate(intervals)[first_intervals[features] + interval_offsets].T
        is_float32 = np.array([mapping.is_float32 for mapping in self.mappings])[features]

        def evaluate_queries(indices: NDArray[np.intp], numbers: FloatArray) -> FloatArray:
            return self._evaluate_outputs(features[indices], outputs[indices], numbers, convert)

        queries = CrossingQueries(levels[thresholds], lows, highs, is_float32)
        crossings = find_crossings(evaluate_queries, queries)
        has_crossing = ~np.isnan(crossings)
        features, crossings = features[has_crossing], crossings[has_crossing]
        return {
            feature: np.unique(crossings[features == feature])
            for feature in np.unique(features).tolist()
        }

    def fill_columns(self, columns: Mapping[int, Column], rows: NDArray[np.intp]) -> list[Column]:
        """Return a column for every feature: `rows` of `columns`, and a valid value elsewhere."""
        zeros = np.zeros_like(rows)
        filled: list[Column] = [DictionaryColumn([value], zeros) for value in self._fill_values]
        for feature, column in columns.items():
            if length := _get_length(column):
                selected = np.minimum(rows, length - 1)
                if isinstance(column, DictionaryColumn):
                    filled[feature] = DictionaryColumn(column.dictionary, column.codes[selected])
                else:
                    filled[feature] = column[selected]
        return filled

    def build_transformer(self, function: TableFunction) -> PipelineTransformer:
        """Return a transformer that applies `function` to the same tables as the steps receive."""
        assert self._transformer
        return self._transformer.replace_function(function)

    def add_breakpoints(self, step: BinningStep, feature_indices: list[int]) -> None:
        """Add the bin edges of `step` to the mappings, given the feature of each raw column."""
        thresholds = [
            (feature_indices[column], output, level)
            for column, output, level in step.levels
            if self.mappings[feature_indices[column]].known_categories is None
        ]
        if not thresholds:
            return
        convert = self.build_transformer(step.compute_bins).compute_outputs
        features, outputs, levels = map(np.array, zip(*thresholds, strict=True))
        for feature, edges in self.find_crossings(features, outputs, levels, convert).items():
            self.mappings[feature].add_breakpoints(edges.tolist())

    def tabulate_categories(
        self, categories: Mapping[int, Sequence[FeatureValue]], tables: Mapping[int, CodeTable]
    ) -> None:
        """Fill in `code_rows` and `codes` of every mapping.

        Parameters
        ----------
        categories
            The categories, by the index of each categorical feature.
        tables
            The `codes` of the features for which they are already known.
        """
        pending = {
            feature: build_column(values)
            for feature, values in categories.items()
            if values and feature not in tables
        }
        codes = self.transform_values(pending)
        for feature, mapping in enumerate(self.mappings):
            values = categories.get(feature, ())
            mapping.is_tabulated = True
            mapping.code_rows = {value: row for row, value in enumerate(values)}
            mapping.codes = tables.get(feature) or CodeTable(np.zeros(len(mapping.used_inputs)))
            if feature in codes:
                mapping.codes.append_rows(codes[feature])
            elif mapping.is_dropped:
                mapping.codes.append_rows(np.zeros((1, 0)))

    def tabulate_in_batches(self, feature: int, values: Sequence[FeatureValue]) -> CodeTable:
        """Return the inputs for many `values`, without ever holding them as one dense matrix."""
        first, second, third = self.transform_values({feature: build_column(values[:3])})[feature]
        # In a one-hot encoding, at least two of any three rows have the baseline in each column.
        table = CodeTable(np.where(are_equal(first, second), first, third))
        for start in range(0, len(values), self._batch_size):
            batch = build_column(values[start : start + self._batch_size])
            table.append_rows(self.transform_values({feature: batch})[feature])
        return table

    def add_accepted_value(self, key: Any, batches: Iterable[Mapping[int, FeatureValue]]) -> None:
        """Tabulate one more value of some features, where the steps and the model accept it.

        Parameters
        ----------
        key
            The value's key in `code_rows`.
        batches
            Values by feature index. The steps accept either all values of a batch or none.
        """
        batches = [*batches]
        columns = {
            feature: build_column([value]) for batch in batches for feature, value in batch.items()
        }
        inputs = {feature: self.mappings[feature].all_inputs for feature in columns}
        convert = partial(self._encode_columns, check_finite=True)
        with suppress(SufficeError):
            for feature, codes in self.transform_values(columns, inputs, convert).items():
                if self.model.accepts_missing or not np.isnan(codes).any():
                    mapping = self.mappings[feature]
                    is_used = np.isin(mapping.all_inputs, mapping.used_inputs)
                    mapping.code_rows[key] = len(mapping.codes)
                    mapping.codes.append_rows(codes[:, is_used])
            return
        if len(batches) > 1:
            for batch in batches:
                self.add_accepted_value(key, [batch])

    def _encode_columns(
        self,
        columns: Sequence[Column],
        row_count: int,
        inputs: list[int],
        *,
        check_finite: bool = False,
    ) -> FloatArray:
        """Return a matrix of some of the model's `inputs`, given one column per feature."""
        matrix = np.empty((row_count, len(inputs)))
        if transformer := self._transformer:
            for rows, table in transformer.transform_columns(columns, check_finite=check_finite):
                matrix[rows] = self._read_inputs(table, inputs)
            return matrix
        if grouping := self.conventions.grouping:
            columns = grouping.encode_columns(columns)
        for position, index in enumerate(inputs):
            matrix[:, position] = self._encode_input(index, columns[self._input_columns[index]])
        return matrix

    def _read_inputs(self, table: Table, inputs: list[int]) -> FloatArray:
        """Return a matrix of some of the model's `inputs`, given the output of the steps."""
        encodings, conventions = self.model.inputs, self.model.conventions
        positions = [self._input_columns[index] for index in inputs]
        if table.is_numeric_matrix and not any(encodings[index].is_index_coded for index in inputs):
            return table.read_matrix(positions, conventions)
        columns = (table.read_column(position, conventions) for position in positions)
        codes = np.array([*map(self._encode_input, inputs, columns, strict=True)])
        return codes.reshape(len(inputs), table.row_count).T

    def _encode_input(self, index: int, column: Column) -> FloatArray:
        """Return the codes of input `index` for the values in `column`."""
        encoding = self.model.inputs[index]
        accepts_any_float = encoding.categories is None and encoding.accepts_missing
        if accepts_any_float and not isinstance(column, DictionaryColumn):
            return np.where(np.isnan(column), encoding.missing_code, column)
        name = self.model.feature_names[index] if self.model.feature_names else index
        return map_column(column, partial(encoding.encode_value, name=name), float)

    def _evaluate_outputs(
        self,
        features: NDArray[Any],
        outputs: NDArray[Any],
        numbers: FloatArray,
        convert: ColumnConverter | None,
    ) -> FloatArray:
        """Return `outputs[i]` at each of `numbers[i]`, which are values of `features[i]`."""
        queries, distinct_numbers, number_indices, distinct_outputs = {}, {}, {}, {}
        for feature in np.unique(features).tolist():
            queries[feature] = indices = np.flatnonzero(features == feature)
            distinct_numbers[feature], number_indices[feature] = np.unique(
                numbers[indices], return_inverse=True
            )
            distinct_outputs[feature] = np.unique(outputs[indices]).tolist()
        matrices = self.transform_values(distinct_numbers, distinct_outputs, convert)
        values = np.empty_like(numbers)
        for feature, indices in queries.items():
            output_indices = np.searchsorted(distinct_outputs[feature], outputs[indices])
            values[indices] = matrices[feature][number_indices[feature], output_indices[:, None]]
        # A library may read a zero that a sparse matrix omits as NaN.
        return np.where(np.isnan(values), 0, values)


def _get_length(column: Column) -> int:
    """Return the number of rows in `column`."""
    return len(column.codes if isinstance(column, DictionaryColumn) else column)
