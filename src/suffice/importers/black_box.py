"""Import of functions, and of objects that can only be called, as black boxes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from suffice.exceptions import (
    BlackBoxFallback,
    ModelReadError,
    SufficeError,
    UnsupportedModelError,
)
from suffice.importers.detection import ModelSource
from suffice.importers.domains import get_training_categories, infer_space
from suffice.importers.options import ImportOptions, resolve_feature_names
from suffice.importers.signature import read_signature
from suffice.models.black_box import BlackBox
from suffice.models.change_detection import MutationDetector
from suffice.models.fingerprint import compute_object_digest
from suffice.models.preprocessing.columns import RawColumns
from suffice.models.preprocessing.feature_mapping import FeatureMapping
from suffice.models.preprocessing.tracing import TransformKind
from suffice.space.domains import Choices, Domain, FeatureValue
from suffice.space.space import FeatureName
from suffice.tabular.conventions import InputConventions
from suffice.tabular.layouts import ArrayLayout, SparseLayout, infer_layout
from suffice.tabular.table import find_missing_markers


class ImportedBlackBox(NamedTuple):
    """A black box, with the fields of `LoadedModel` that it does not hold itself."""

    model: BlackBox
    fingerprint: str
    training_categories: dict[int, tuple[FeatureValue, ...]]


def import_black_box(
    source: ModelSource,
    options: ImportOptions,
    domains: Mapping[FeatureName, Any],
    groups: Any,
    cause: UnsupportedModelError,
) -> ImportedBlackBox:
    """Wrap a function, or an object with `predict_proba` or `predict`, as a black box.

    Parameters
    ----------
    source
        An in-memory model.
    options, domains, groups
        As for `load_model`.
    cause
        The error that prevents importing the model as a white box.

    Returns
    -------
    ImportedBlackBox

    Raises
    ------
    ModelReadError
        If the object cannot be called.
    SufficeError
        If the other arguments do not determine the features and their domains.
    """
    model, table = source.model_object, options.table
    if isinstance(cause, BlackBoxFallback) and cause.fallback_model:
        model = cause.fallback_model
    reason = f"{cause.component} cannot be followed exactly. " if cause.component else ""
    classes = predict_class = None
    if hasattr(model, "predict_proba"):
        function, predict_class = model.predict_proba, getattr(model, "predict", None)
        classes = Choices.from_values(getattr(model, "classes_", (0, 1))).values
    else:
        function = getattr(model, "predict", model)
    if not callable(function):
        raise ModelReadError(
            "A model must be a fitted estimator or booster, the path of a model file, or a "
            f"function from rows to scores, not a {type(model).__name__}."
        )
    if table is None and not domains and not groups:
        raise SufficeError(
            f"{reason}A black box needs the domain of each feature. Pass `data` or `domains`."
        )
    stored_names = tuple(getattr(model, "feature_names_in_", ()))
    names = _resolve_column_names(stored_names, options, domains, groups)
    columns = RawColumns(names, len(names), table, InputConventions(), groups)
    mappings = _build_mappings(columns, _find_encoded_categories(source, options))
    space = infer_space(mappings, domains, is_unbounded=False)
    conventions = columns.conventions
    if table is None:
        samples = dict(zip(space.names, map(_get_sample_values, space.domains), strict=True))
        layout = infer_layout([samples.get(name, [0]) for name in names], stored_names)
    else:
        layout = table.layout
        markers = find_missing_markers(table, columns.names)
        conventions = replace(conventions, missing_markers=markers)
    if function is model and isinstance(layout, SparseLayout):
        layout = ArrayLayout(layout.dtypes)
    detector = MutationDetector(source.model_object)
    return ImportedBlackBox(
        BlackBox(function, space, layout, classes, conventions, detector, predict_class, reason),
        compute_object_digest(model),  # not lazy, since the user may modify the object
        get_training_categories(mappings),
    )


def _resolve_column_names(
    stored_names: tuple[FeatureName, ...],
    options: ImportOptions,
    domains: Mapping[FeatureName, Any],
    groups: Any,
) -> tuple[FeatureName, ...]:
    """Return the names of the columns that the black box expects."""
    table = options.table
    if table and table.names:
        return stored_names or table.names
    if stored_names:
        names = stored_names
    elif table:
        names = tuple(range(table.column_count))
    elif options.feature_names:
        names = options.feature_names
    elif groups:
        raise SufficeError("With `groups`, a black box needs `data`, for the order of its columns.")
    else:
        indices = range(len(domains))
        names = tuple(indices if set(domains) == set(indices) else domains)
    return resolve_feature_names(names, len(names), options.feature_names) or ()


def _find_encoded_categories(
    source: ModelSource, options: ImportOptions
) -> dict[FeatureName, tuple[FeatureValue, ...]]:
    """Return the categories that the Pipeline's steps know, by column name."""
    if not source.steps:
        return {}
    signature = read_signature(source, options)
    names = signature.names or range(signature.column_count)
    return {names[index]: categories for index, categories in signature.categories.items()}


def _build_mappings(
    columns: RawColumns, encoded_categories: Mapping[FeatureName, tuple[FeatureValue, ...]]
) -> list[FeatureMapping]:
    """Return a mapping for each feature, in which the raw columns are the inputs."""
    mappings = []
    for feature, name in enumerate(columns.grouping.names):
        inputs = list(columns.grouping.column_indices[feature])
        training_categories = encoded_categories.get(name)
        mapping = FeatureMapping(
            name,
            used_inputs=inputs,
            transform_kinds=[TransformKind.IDENTITY] * len(inputs),
            known_categories=columns.get_known_categories(feature),
            observed_values=columns.observed_values[feature],
            all_inputs=inputs,
            training_categories=training_categories,
            expects_missing=None in (training_categories or ()),
        )
        mappings.append(mapping)
    return mappings


def _get_sample_values(domain: Domain) -> list[FeatureValue]:
    """Return values whose types together cover `domain`."""
    if isinstance(domain, Choices):
        return list(domain.values)
    number = 0 if domain.integer else 0.5
    return [number, None] if domain.missing else [number]
