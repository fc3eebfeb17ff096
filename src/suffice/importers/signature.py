"""A model's signature: the columns that it expects, known before any row is read."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from suffice.exceptions import BlackBoxFallback, SufficeError, UnsupportedModelError
from suffice.importers.detection import ModelSource, detect_model
from suffice.importers.options import ImportOptions, resolve_feature_names
from suffice.models.base import Model
from suffice.models.preprocessing.fitted_dtypes import find_float32_columns
from suffice.models.preprocessing.tracing import ColumnTrace, PipelineTracer, TransformKind
from suffice.models.trees import TreeEnsemble
from suffice.space.domains import Choices, FeatureValue
from suffice.space.space import FeatureName
from suffice.tabular.table import Table

UNKNOWN_ORDER = ("\0",)  # a placeholder for the categories of a column whose file omits them
MAX_NUMERIC_NAME = 2**20


@dataclass(frozen=True)
class ModelSignature:
    """What a model states about its columns. A column is identified by its index.

    Attributes
    ----------
    column_count
        The number of columns, or 0 if it is unknown.
    names
        The column names, or None if the model has none.
    used_columns
        The columns that may affect a prediction.
    classes
        The class labels, or None.
    categories
        The known categories of each categorical column.
    has_column_types
        Whether every column that is not in `categories` is known to be numeric.
    dropped_columns
        The columns that a Pipeline drops before any step reads them.
    none_columns
        The columns in which a missing value is None rather than NaN.
    is_tree_ensemble
        Whether the model is known to be a tree ensemble, possibly inside a Pipeline.
    is_in_memory
        Whether the model is an object rather than a library's own file.
    is_renamed
        Whether `names` comes from the user.
    needs_names
        Whether the columns have no known order, so that rows must name them.
    accepts_extra_columns
        Whether `column_count` only extends to the last column that the model reads.
    is_one_based
        Whether the model numbers its features from 1.
    absent_is_missing
        Whether an entry that a sparse row omits is missing, rather than 0.
    absent_follows_missing
        Whether an omitted feature is subject to the user's `missing` rule.
    is_search_engine
        Whether the model is a search engine's file.
    nan_default_columns
        The columns of a search engine's model whose splits have a branch for missing values.
    dtypes
        The dtype, "category" or "float32", of the columns for which it is known.
    needs_data
        Whether the model can only be imported with `data`, which identifies categorical columns.
    """

    column_count: int
    names: tuple[FeatureName, ...] | None
    used_columns: frozenset[int]
    classes: tuple[FeatureValue, ...] | None = None
    categories: Mapping[int, tuple[FeatureValue, ...]] = field(default_factory=dict)
    has_column_types: bool = False
    dropped_columns: frozenset[int] = frozenset()
    none_columns: frozenset[int] = frozenset()
    is_tree_ensemble: bool = False
    is_in_memory: bool = False
    is_renamed: bool = False
    needs_names: bool = False
    accepts_extra_columns: bool = False
    is_one_based: bool = False
    absent_is_missing: bool = False
    absent_follows_missing: bool = False
    is_search_engine: bool = False
    nan_default_columns: frozenset[int] = frozenset()
    dtypes: Mapping[int, str] = field(default_factory=dict)
    needs_data: bool = False

    @property
    def numeric_names(self) -> list[int]:
        """The names as integers if they are all positive integers, and else an empty list."""
        names = list(map(str, self.names or ()))
        is_numbered = all(name.isdecimal() and 0 < int(name) < MAX_NUMERIC_NAME for name in names)
        return list(map(int, names)) if is_numbered else []


def read_signature(
    model: Any, options: ImportOptions, schema: Table | None = None
) -> ModelSignature:
    """Read a model's signature, so that a file of rows can be parsed for it.

    Parameters
    ----------
    model
        Anything that `detect_model` accepts. Pass a `ModelSource` to load it later at less cost.
    options
        The user's `feature_names` and `missing`. Its `table` is ignored.
    schema
        A table with the dtypes of the rows, for a model that does not store its categories.

    Returns
    -------
    ModelSignature

    Raises
    ------
    SufficeError
        If the model is unusable or does not match `options`, or is a file that cannot be imported.
    """
    source = detect_model(model)
    source.validate_missing(options)
    options = options._replace(table=None)
    if source.is_in_memory:
        signature = replace(_describe_object(source, options, schema), is_in_memory=True)
    else:
        signature = _import_signature(source, options, schema)
    signature = replace(signature, absent_follows_missing=isinstance(options.missing, str))
    requested_names = options.feature_names
    if requested_names is None or (signature.names and signature.is_in_memory):
        return signature
    column_count = signature.column_count or len(requested_names)
    return replace(
        signature,
        column_count=len(requested_names),
        names=resolve_feature_names(signature.names, column_count, requested_names),
        accepts_extra_columns=False,
        is_renamed=not signature.names,
    )


def _import_signature(
    source: ModelSource, options: ImportOptions, schema: Table | None
) -> ModelSignature:
    """Describe the imported model, consulting `schema` only if the import fails without it."""
    try:
        return _describe_model(source.import_model(options))
    except SufficeError:
        if schema is not None:
            with suppress(SufficeError):
                signature = _describe_model(source.import_model(options._replace(table=schema)))
                if signature.categories and UNKNOWN_ORDER not in signature.categories.values():
                    dtypes = dict.fromkeys(signature.categories, "category")
                    return replace(signature, dtypes=dtypes, needs_data=True)
        raise


def _describe_model(model: Model) -> ModelSignature:
    """Return the signature of a white-box model without preprocessing steps."""
    names = model.feature_names
    is_numbered = names is not None and all(isinstance(name, int) for name in names)
    categories = {
        index: encoding.categories
        for index, encoding in enumerate(model.inputs)
        if encoding.is_index_coded and encoding.categories
    }
    nan_default_columns = frozenset(
        index
        for index, encoding in enumerate(model.inputs)
        if model.is_search_engine and encoding.trained_with_missing and encoding.accepts_missing
    )
    return ModelSignature(
        column_count=len(model.inputs),
        names=None if is_numbered else names,
        used_columns=frozenset(np.flatnonzero(model.used_inputs).tolist()),
        classes=model.classes,
        categories=categories,
        has_column_types=True,
        is_tree_ensemble=isinstance(model, TreeEnsemble),
        needs_names=model.conventions.requires_names,
        accepts_extra_columns=is_numbered,
        is_one_based=model.conventions.is_one_based,
        absent_is_missing=model.conventions.absent_is_missing,
        is_search_engine=model.is_search_engine,
        nan_default_columns=nan_default_columns,
    )


def _describe_object(
    source: ModelSource, options: ImportOptions, schema: Table | None
) -> ModelSignature:
    """Return the signature of an in-memory model, which need not be importable."""
    estimator_signature, needs_data = None, False
    try:
        estimator_signature = _import_signature(source, options, None if source.steps else schema)
    except SufficeError as error:  # loading reports it, if it persists
        needs_data = not isinstance(error, UnsupportedModelError)
    if estimator_signature and not source.steps:
        return estimator_signature
    first_step = source.steps[0][1] if source.steps else source.model_object
    column_count = getattr(first_step, "n_features_in_", 0)
    signature = ModelSignature(
        column_count=column_count,
        names=tuple(getattr(first_step, "feature_names_in_", ())) or None,
        used_columns=frozenset(range(column_count)),
        classes=Choices.from_values(getattr(source.model_object, "classes_", ())).values or None,
    )
    if not (source.steps and column_count):
        return signature
    dtypes = dict.fromkeys(find_float32_columns(first_step, range(column_count)), "float32")
    signature = replace(signature, dtypes=dtypes, needs_data=needs_data)
    return _describe_steps(source, signature, estimator_signature)


def _describe_steps(
    source: ModelSource, signature: ModelSignature, estimator_signature: ModelSignature | None
) -> ModelSignature:
    """Add to `signature` what tracing the Pipeline's steps shows about the raw columns."""
    tracer, traces = PipelineTracer(), None
    # What the tracer has recorded before an unsupported step remains valid.
    with suppress(BlackBoxFallback, LookupError, ValueError):
        raw_traces = list(map(ColumnTrace, range(signature.column_count)))
        traces = tracer.trace_steps(source.steps, raw_traces, lambda table: table)
    usages = tracer.usages.items()
    categories = {
        column: (*usage.categories, *usage.special_values)
        for column, usage in usages
        if usage.categories
    }
    none_columns = frozenset(column for column, usage in usages if usage.has_none)
    signature = replace(signature, categories=categories, none_columns=none_columns)
    if traces is None:
        return signature
    read_columns = {column for column, usage in usages if usage.is_read}
    read_columns.update(trace.column for trace in traces)
    signature = replace(signature, dropped_columns=signature.used_columns - read_columns)
    if estimator_signature is None or estimator_signature.column_count != len(traces):
        return signature
    passthrough_categories = {
        traces[index].column: known
        for index, known in estimator_signature.categories.items()
        if traces[index].kind == TransformKind.IDENTITY
    }
    return replace(
        signature,
        categories=passthrough_categories | categories,
        has_column_types=True,
        is_tree_ensemble=estimator_signature.is_tree_ensemble,
    )
