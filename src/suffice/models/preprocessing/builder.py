"""Construction of a model's preprocessor, with or without Pipeline steps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.exceptions import BlackBoxFallback, format_feature_name
from suffice.models.base import InputEncoding, Model
from suffice.models.preprocessing.columns import RawColumns
from suffice.models.preprocessing.feature_mapping import UNSEEN, FeatureMapping
from suffice.models.preprocessing.one_hot import tabulate_one_hot
from suffice.models.preprocessing.preprocessor import MAX_CACHED_REQUEST, Preprocessor
from suffice.models.preprocessing.tracing import ColumnTrace, TransformKind
from suffice.models.preprocessing.transformer import PipelineTransformer, TracedPipeline
from suffice.models.trees import TreeEnsemble
from suffice.space.domains import FeatureValue, is_number
from suffice.tabular.one_hot import DROPPED_CATEGORY
from suffice.tabular.table import ObservedValues

# A feature with more categories and more inputs than this is not tabulated as one dense matrix.
MAX_DENSE_CATEGORIES = 256
# The kinds of input that treat all unseen categories alike.
_CATEGORY_KINDS = (TransformKind.CATEGORICAL, TransformKind.MISSING_INDICATOR)


def build_identity_preprocessor(model: Model, columns: RawColumns) -> Preprocessor:
    """Build the preprocessor of a model that reads the user's columns directly.

    A tree ensemble encodes each value when it is needed, so without groups nothing is tabulated.
    Its inputs are reordered instead, so that feature `i` is input `i` of `preprocessor.model`.

    Parameters
    ----------
    model
        The model.
    columns
        The user's columns, which may form one-hot groups.

    Returns
    -------
    Preprocessor

    Raises
    ------
    SufficeError
        If the model rejects a category of `data`.
    """
    markers = model.conventions.missing_markers
    markers = {columns.order[index]: marker for index, marker in markers.items()}
    columns.conventions = replace(columns.conventions, missing_markers=markers)
    indices = list(range(len(columns.names)))
    if isinstance(model, TreeEnsemble) and not columns.conventions.grouping:
        model = model.reorder_inputs(columns.order)
        mappings = [_build_direct_mapping(model, columns, index) for index in indices]
        return Preprocessor(model, None, indices, mappings, columns.conventions)
    traces = [ColumnTrace(column) for column in columns.order]
    return _build_tabulated_preprocessor(model, columns, None, columns.order, traces)


def build_pipeline_preprocessor(
    model: Model, columns: RawColumns, pipeline: TracedPipeline
) -> Preprocessor:
    """Build the preprocessor of a Pipeline's final estimator.

    Parameters
    ----------
    model
        The final estimator, imported.
    columns
        The user's columns.
    pipeline
        The steps before the estimator, traced on `columns`.

    Returns
    -------
    Preprocessor

    Raises
    ------
    BlackBoxFallback
        If the model's engine cannot represent how the steps use some feature.
    """
    transformer, conventions = pipeline.transformer, model.conventions
    if (
        columns.table
        and conventions.casts_integers_to_float32
        and transformer.has_integer_output(columns.table)
    ):
        float32_columns = frozenset(columns.numeric_columns)
        transformer.conventions = replace(transformer.conventions, float32_columns=float32_columns)
    columns.conventions = transformer.conventions
    input_columns = pipeline.sample.find_input_columns(
        model.feature_names, len(model.inputs), conventions
    )
    traces = [pipeline.traces[column] for column in input_columns]
    preprocessor = _build_tabulated_preprocessor(model, columns, transformer, input_columns, traces)
    if not isinstance(model, TreeEnsemble):
        for mapping in preprocessor.mappings:
            _validate_single_numeric_input(mapping)
    return preprocessor


def _build_direct_mapping(model: Model, columns: RawColumns, index: int) -> FeatureMapping:
    """Return the untabulated mapping from feature `index` to input `index`."""
    encoding = model.inputs[index]
    observed = columns.table.observe_column(index, columns.conventions) if columns.table else None
    if observed and observed.numbers is not None:
        # An unbounded domain needs no numbers, and keeping them would copy all of `data`.
        numbers = np.empty(0) if encoding.categories is None else np.unique(observed.numbers)
        observed = replace(observed, numbers=numbers)
    accepts_missing = encoding.accepts_missing and model.accepts_missing
    return FeatureMapping(
        columns.names[index],
        used_inputs=[index],
        transform_kinds=[TransformKind.IDENTITY],
        known_categories=encoding.categories,
        observed_values=observed,
        all_inputs=[index],
        training_categories=(encoding.categories or ()) if encoding.is_index_coded else None,
        expects_missing=encoding.trained_with_missing and accepts_missing,
    )


def _build_tabulated_preprocessor(
    model: Model,
    columns: RawColumns,
    transformer: PipelineTransformer | None,
    input_columns: list[int],
    traces: list[ColumnTrace],
) -> Preprocessor:
    """Build a preprocessor from the trace of each input, and tabulate its discrete values."""
    # For each feature, the kind of each input that depends on it.
    input_kinds: list[dict[int, TransformKind]] = [{} for _ in columns.observed_values]
    for index, trace in enumerate(traces):
        kind = _resolve_transform_kind(model.inputs[index], trace, columns)
        input_kinds[columns.feature_indices[trace.column]][index] = kind
    is_used = model.used_inputs
    mappings = [
        _build_feature_mapping(feature, kinds, is_used, columns)
        for feature, kinds in enumerate(input_kinds)
    ]
    fill_values = [columns.list_valid_values(feature)[0] for feature in range(len(mappings))]
    preprocessor = Preprocessor(
        model, transformer, input_columns, mappings, columns.conventions, fill_values
    )
    for step in columns.tracer.binning_steps:
        preprocessor.add_breakpoints(step, columns.feature_indices)
    _tabulate_values(preprocessor, columns, traces, input_kinds)
    frequent_numbers = {}
    for feature, mapping in enumerate(mappings):
        mapping.expects_missing = _is_missing_expected(mapping, preprocessor)
        if mapping.is_nonlinear and mapping.observed_values:
            frequent_numbers[feature] = _find_frequent_numbers(mapping.observed_values)
    preprocessor.transform_cached(frequent_numbers)  # warms the cache
    return preprocessor


def _resolve_transform_kind(
    encoding: InputEncoding, trace: ColumnTrace, columns: RawColumns
) -> TransformKind:
    """Return an input's kind, making its column categorical if the model reads it that way."""
    if encoding.categories is None or trace.kind >= TransformKind.MISSING_INDICATOR:
        return trace.kind
    if trace.kind == TransformKind.IDENTITY:
        usage = columns.tracer.usages[trace.column]
        usage.categories = [*(usage.categories or ()), *encoding.categories]
        return TransformKind.CATEGORICAL if encoding.is_index_coded else trace.kind
    if columns.get_known_categories(columns.feature_indices[trace.column]) is None:
        name = format_feature_name(columns.names[trace.column])
        raise BlackBoxFallback(f"The change to {name}, a category to the model,")
    return trace.kind


def _build_feature_mapping(
    feature: int, kinds: dict[int, TransformKind], is_used: NDArray[np.bool], columns: RawColumns
) -> FeatureMapping:
    """Return a feature's mapping, given the kind of each of its inputs."""
    usage, known_categories = columns.get_usage(feature), columns.get_known_categories(feature)
    used_inputs = [index for index in kinds if is_used[index]]
    mapping = FeatureMapping(
        columns.grouping.names[feature],
        used_inputs=used_inputs,
        transform_kinds=[kinds[index] for index in used_inputs],
        known_categories=known_categories,
        observed_values=columns.observed_values[feature],
        all_inputs=[*kinds],
        is_dropped=not (kinds or usage.is_read),
    )
    if feature in columns.grouping.grouped_features:
        mapping.training_categories = (*columns.grouping.get_categories(feature), DROPPED_CATEGORY)
    elif known_categories and TransformKind.CATEGORICAL in mapping.transform_kinds:
        mapping.training_categories = (*known_categories, *usage.special_values)
    if known_categories is None:
        if _get_minimum(mapping.observed_values) < usage.min_value:
            name = format_feature_name(mapping.name)
            raise BlackBoxFallback(f"{usage.limiting_step}, with {name} as low as it is in `data`,")
        float32_columns = columns.conventions.float32_columns or ()
        mapping.is_float32 = columns.get_first_column(feature) in float32_columns
        mapping.min_value, mapping.has_rounding_noise = usage.min_value, usage.has_rounding_noise
        mapping.imputed_value = max(usage.imputed_value, usage.min_value)
        for marker in usage.missing_markers:
            mapping.add_marker(marker)
    return mapping


def _tabulate_values(
    preprocessor: Preprocessor,
    columns: RawColumns,
    traces: list[ColumnTrace],
    input_kinds: list[dict[int, TransformKind]],
) -> None:
    """Tabulate the inputs for every category, and for missing, unseen and special values."""
    mappings = preprocessor.mappings
    categories = {
        feature: columns.list_categories(feature)
        for feature, mapping in enumerate(mappings)
        if mapping.known_categories is not None and not mapping.is_dropped
    }
    wide_tables = {}
    for feature, values in categories.items():
        if min(len(values), len(mappings[feature].all_inputs)) > MAX_DENSE_CATEGORIES:
            used_traces = [traces[index] for index in mappings[feature].used_inputs]
            table = tabulate_one_hot(preprocessor, columns, feature, values, used_traces)
            wide_tables[feature] = table or preprocessor.tabulate_in_batches(feature, values)
    preprocessor.tabulate_categories(categories, wide_tables)
    preprocessor.add_accepted_value(None, _batch_missing_values(mappings, columns))
    unseen_values = [
        {feature: _make_unseen_category(values)}
        for feature, values in categories.items()
        if values
        and feature not in columns.grouping.grouped_features
        and all(kind in _CATEGORY_KINDS for kind in input_kinds[feature].values())
    ]
    preprocessor.add_accepted_value(UNSEEN, unseen_values)
    for feature in categories:
        special_values = set(columns.get_usage(feature).special_values)
        for value in special_values - set(mappings[feature].code_rows):
            preprocessor.add_accepted_value(value, [{feature: value}])


def _batch_missing_values(
    mappings: list[FeatureMapping], columns: RawColumns
) -> Iterable[dict[int, FeatureValue]]:
    """Batch the numeric features that pass through the same steps, which treat missing alike."""
    batches: defaultdict[Any, dict[int, FeatureValue]] = defaultdict(dict)
    markers = columns.conventions.missing_markers
    for feature, mapping in enumerate(mappings):
        if mapping.is_dropped:
            continue
        key: Any = feature
        if mapping.known_categories is None:
            marker = markers.get(columns.get_first_column(feature), math.nan)
            key = (str(marker), *columns.get_usage(feature).step_ids)
        batches[key][feature] = None
    return batches.values()


def _make_unseen_category(categories: Sequence[FeatureValue]) -> FeatureValue:
    """Return a value of the same type as `categories` that is not among them."""
    if all(map(is_number, categories)):
        return int(2 * max(map(abs, categories))) + 1000
    return max(map(str, categories), key=len) + "?"


def _is_missing_expected(mapping: FeatureMapping, preprocessor: Preprocessor) -> bool:
    """Return whether a step imputes or flags a missing value, or training had one."""
    if None not in mapping.code_rows:
        return False
    if TransformKind.MISSING_INDICATOR in mapping.transform_kinds:
        return True
    is_nan = np.isnan(mapping.codes.take_rows([mapping.code_rows[None]])[0])
    is_numeric = mapping.known_categories is None
    if preprocessor.has_steps and is_numeric and not is_nan.all():
        return True
    encodings = (
        preprocessor.model.inputs[index] for index in compress(mapping.used_inputs, is_nan)
    )
    # A categorical feature's numeric inputs are no evidence: to XGBoost, the zeros of sparse
    # one-hot columns are missing too.
    return any(
        encoding.trained_with_missing and (is_numeric or encoding.categories is not None)
        for encoding in encodings
    )


def _validate_single_numeric_input(mapping: FeatureMapping) -> None:
    """Reject a nonlinear feature with several numeric inputs, which a network cannot bound."""
    numeric_count = sum(kind < TransformKind.MISSING_INDICATOR for kind in mapping.transform_kinds)
    if mapping.is_nonlinear and numeric_count > 1:
        name = format_feature_name(mapping.name)
        raise BlackBoxFallback(f"The use of {name} twice, once through a curve,")


def _find_frequent_numbers(observed: ObservedValues) -> FloatArray:
    """Return the most frequent numbers of a column, as many as one cached request holds."""
    numbers, counts = np.unique(np.asarray(observed.numbers), return_counts=True)
    return np.asarray(numbers[np.argsort(-counts)[:MAX_CACHED_REQUEST]])


def _get_minimum(observed: ObservedValues | None) -> float:
    """Return the smallest observed number, or infinity if there is none."""
    if observed is None or observed.numbers is None:
        return math.inf
    return float(observed.numbers.min(initial=math.inf))
