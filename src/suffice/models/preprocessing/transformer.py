"""Calling a Pipeline's steps on generated tables that they treat exactly like the user's."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.exceptions import BlackBoxFallback, SufficeError
from suffice.models.preprocessing.columns import RawColumns
from suffice.models.preprocessing.tracing import (
    ColumnTrace,
    TableFunction,
    TransformKind,
    compose_functions,
)
from suffice.models.preprocessing.warning_filters import ignore_warnings
from suffice.space.domains import FeatureValue, normalize_value
from suffice.space.space import FeatureName
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.columns import Column, DictionaryColumn, map_column
from suffice.tabular.conventions import InputConventions
from suffice.tabular.layouts import (
    TableLayout,
    build_model_tables,
    infer_layout,
    is_float32,
    is_promoted_to_float32,
)
from suffice.tabular.table import Table, find_missing_markers, is_sparse

CHECKED_ROW_COUNT = 256  # rows of `data` on which a layout is validated
SAMPLED_ROW_COUNT = 1000  # rows in a sample of the steps' output
MAX_TABLE_CELLS = 2**23  # input and output cells in one call of the steps


class PipelineTransformer:
    """A Pipeline's steps, together with the layout of the tables that they receive.

    Parameters
    ----------
    function
        Applies the steps to a native table.
    layout, conventions
        How columns of feature values are assembled into native tables.
    output_count
        The number of columns that the steps return.
    """

    def __init__(
        self,
        function: TableFunction,
        layout: TableLayout,
        conventions: InputConventions,
        output_count: int,
    ) -> None:
        self.function, self.layout, self.conventions = function, layout, conventions
        self.output_count = output_count
        self.max_rows = max(1, MAX_TABLE_CELLS // (len(layout.dtypes) + output_count))

    def replace_function(self, function: TableFunction) -> PipelineTransformer:
        """Return a transformer that applies `function` to the same tables."""
        return PipelineTransformer(function, self.layout, self.conventions, self.output_count)

    def transform_table(self, native: Any, *, check_finite: bool = False) -> Table:
        """Apply the steps to a native table.

        Parameters
        ----------
        native
            A frame, array or sparse matrix, which the steps may modify in place.
        check_finite
            Whether scikit-learn rejects NaN and infinity. Without that check, extreme floats
            overflow to infinity, which preserves their order.

        Returns
        -------
        Table

        Raises
        ------
        SufficeError
            If a step raises an exception.
        """
        from joblib import parallel_config
        from sklearn import config_context

        try:
            with (
                ignore_warnings(),
                parallel_config(backend="sequential"),  # workers would not ignore warnings
                np.errstate(all="ignore"),
                config_context(assume_finite=not check_finite),
            ):
                return Table(self.function(native))
        except Exception as error:
            raise SufficeError(
                f"A step of the Pipeline raised {error!r}. Pass `data` in the format that the "
                "Pipeline expects, without any category that it rejects."
            ) from error

    def transform_columns(
        self, columns: Sequence[Column], *, check_finite: bool = False
    ) -> list[tuple[Any, Table]]:
        """Apply the steps to one column per feature.

        Parameters
        ----------
        columns
            The values of each feature. Rows that need wider dtypes are transformed separately.
        check_finite
            As for `transform_table`.

        Returns
        -------
        list of tuple
            For each batch, an index that selects its rows, and the output of the steps.
        """
        return [
            (rows, self.transform_table(native, check_finite=check_finite))
            for rows, native in build_model_tables(columns, self.layout, self.conventions)
        ]

    def compute_outputs(
        self, columns: Sequence[Column], row_count: int, outputs: list[int]
    ) -> FloatArray:
        """Return a matrix of some numeric `outputs` of the steps, given one column per feature."""
        matrix = np.empty((row_count, len(outputs)))
        for rows, table in self.transform_columns(columns):
            matrix[rows] = table.read_matrix(outputs, InputConventions())
        return matrix

    def transform_sample(self, columns: RawColumns) -> Table:
        """Return the output of the steps for rows that cycle through each feature's categories."""
        feature_values = [
            columns.list_valid_values(feature)[:SAMPLED_ROW_COUNT]
            for feature in range(len(columns.observed_values))
        ]
        rows = np.arange(min(max(map(len, feature_values)), self.max_rows))
        sample = [DictionaryColumn(values, rows % len(values)) for values in feature_values]
        _, first_batch = self.transform_columns(sample)[0]
        return first_batch

    def has_integer_output(self, table: Table) -> bool:
        """Return whether the steps turn the user's `table` into an array of integers."""
        output = self.transform_table(table.take_rows(slice(1)).copy().native)
        return output.is_numeric_matrix and output.native.dtype.kind in "iu"


class TracedPipeline(NamedTuple):
    """The steps of a Pipeline, analyzed for one set of raw columns.

    Attributes
    ----------
    transformer
        Calls the steps.
    traces
        The origin of each output column.
    sample
        An example of the output, which serves as `data` for importing the final estimator.
    """

    transformer: PipelineTransformer
    traces: list[ColumnTrace]
    sample: Table


def trace_pipeline(steps: Sequence[tuple[str, Any]], columns: RawColumns) -> TracedPipeline:
    """Trace each output of the steps to a raw column, and choose a layout for calling them.

    Parameters
    ----------
    steps
        The names and fitted transformers of the steps.
    columns
        The user's columns. Their tracer records how the steps use them.

    Returns
    -------
    TracedPipeline

    Raises
    ------
    BlackBoxFallback
        If a step is unsupported, or no layout reproduces the rounding on `data`.
    SufficeError
        If a step raises an exception.
    """
    is_reordered = columns.order != sorted(columns.order)
    names = tuple(columns.names[column] for column in columns.order)
    reorder: TableFunction = partial(_reorder_columns, names if is_reordered else None)
    traces = columns.tracer.trace_steps(steps, list(map(ColumnTrace, columns.order)), reorder)
    function = reduce(compose_functions, (partial(_apply_step, step) for _, step in steps), reorder)
    has_arithmetic = bool(columns.tracer.binning_steps) or any(
        trace.kind in (TransformKind.AFFINE, TransformKind.MONOTONE) for trace in traces
    )

    def build_transformer(layout: TableLayout) -> PipelineTransformer:
        conventions = _infer_conventions(layout, columns, has_arithmetic=has_arithmetic)
        return PipelineTransformer(function, layout, conventions, len(traces))

    if columns.table is None:
        is_frame = hasattr(steps[0][1], "feature_names_in_")
        transformer = build_transformer(_infer_default_layout(columns, is_frame=is_frame))
    else:
        transformer = _select_transformer(build_transformer, columns.table.layout, columns, traces)
    for description, compute_input in columns.tracer.dense_only_steps:
        if is_sparse(transformer.replace_function(compute_input).transform_sample(columns).native):
            raise BlackBoxFallback(f"{description}, on a sparse matrix,")
    sample = transformer.transform_sample(columns)
    if sample.column_count != len(traces):
        raise BlackBoxFallback(f"The Pipeline, whose steps give {sample.column_count} columns,")
    return TracedPipeline(transformer, traces, sample)


def _apply_step(step: Any, native: Any) -> Any:
    """Call `step.transform`, looking it up each time because `one_hot` temporarily replaces it."""
    return step.transform(native)


def _reorder_columns(names: tuple[FeatureName, ...] | None, native: Any) -> Any:
    """Return a frame's columns in the order of `names`, or any table unchanged if that is None."""
    return native if names is None else native[list(names)]


def _infer_default_layout(columns: RawColumns, *, is_frame: bool) -> TableLayout:
    """Return a layout that holds valid values of every column, for use without `data`."""
    grouped = columns.grouping.grouped_features
    values = [
        [0] if feature in grouped else columns.list_valid_values(feature)
        for feature in columns.feature_indices
    ]
    return infer_layout(values, columns.names if is_frame else None)


def _select_transformer(
    build_transformer: Callable[[TableLayout], PipelineTransformer],
    layout: TableLayout,
    columns: RawColumns,
    traces: list[ColumnTrace],
) -> PipelineTransformer:
    """Return a transformer on a variant of `layout` in which the steps round as on `data`.

    Numeric columns become floats, so that no value changes a column's dtype. Next to float32
    columns, so do Booleans and small integers, which a step promotes to float32 or float64
    depending on its other columns.
    """
    numeric = set(columns.numeric_columns)
    promotable = {
        column for column, dtype in enumerate(layout.dtypes) if is_promoted_to_float32(dtype)
    }
    candidates = [
        layout.with_float_columns(numeric),
        layout.with_float_columns(numeric, promotable),
    ]
    if promotable and any(map(is_float32, layout.dtypes)):
        with_float32 = partial(layout.with_float_columns, numeric | promotable)
        with suppress(SufficeError):  # an encoder may reject its categories as floats
            mismatches = _find_mismatches(build_transformer(with_float32(promotable)), columns)
            promoted = promotable - {traces[output].column for output in mismatches}
            candidates = [with_float32(promoted - numeric), with_float32(promoted), *candidates]
    for transformer in map(build_transformer, candidates):
        if not _find_mismatches(transformer, columns):
            return transformer
    raise BlackBoxFallback("The rounding of the steps, with the column types of `data`,")


def _infer_conventions(
    layout: TableLayout, columns: RawColumns, *, has_arithmetic: bool
) -> InputConventions:
    """Return the missing markers and float32 columns of the tables that the steps receive."""
    markers = {
        column: None if usage.has_none else layout.missing_marker
        for column, usage in columns.tracer.usages.items()
        if any(isinstance(category, str) for category in usage.categories or ())
    }
    data_layout = layout
    if columns.table:
        markers |= find_missing_markers(columns.table, columns.names)
        data_layout = columns.table.layout
    float32_columns = frozenset(
        column
        for column in columns.numeric_columns
        if is_float32(layout.dtypes[column]) or is_float32(data_layout.dtypes[column])
    )
    # An empty set, unlike None, rejects float32 rows, which the steps would round differently.
    rejects_float32 = has_arithmetic and not any(map(is_float32, data_layout.dtypes))
    return replace(
        columns.conventions,
        missing_markers=markers,
        has_strict_missing_markers=True,
        float32_columns=float32_columns if float32_columns or rejects_float32 else None,
    )


def _find_mismatches(transformer: PipelineTransformer, columns: RawColumns) -> list[int]:
    """Return the outputs that differ between generated tables and the same rows of `data`."""
    assert columns.table
    rows = slice(min(CHECKED_ROW_COUNT, transformer.max_rows))
    head = AlignedTable.from_table(columns.table.take_rows(rows), columns.conventions)
    reference = transformer.transform_table(head.table.copy().native)  # a step may work in place
    feature_count = len(columns.observed_values)
    batches = transformer.transform_columns(list(map(head.read_column, range(feature_count))))
    pairs = [(reference.take_rows(selected), actual) for selected, actual in batches]
    if all(expected.has_same_cells(actual) for expected, actual in pairs):
        return []
    return [
        output
        for output in range(min(reference.column_count, transformer.output_count))
        if any(
            _read_cells(expected, output) != _read_cells(actual, output)
            for expected, actual in pairs
        )
    ]


def _read_cells(table: Table, output: int) -> list[FeatureValue]:
    """Return the normalized values in one column of `table`."""
    column = table.read_column(output, InputConventions())
    return list(map_column(column, normalize_value, object).tolist())
