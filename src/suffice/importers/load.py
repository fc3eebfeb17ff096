"""Loading a model in one pass: detect, import, attach a preprocessor, and infer the space."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from suffice._utils.hashing import Fingerprint
from suffice.exceptions import BlackBoxFallback, SufficeError, UnsupportedModelError
from suffice.importers.black_box import import_black_box
from suffice.importers.detection import ModelSource, detect_model
from suffice.importers.domains import get_training_categories, infer_space
from suffice.importers.options import ImportOptions, resolve_feature_names
from suffice.models.base import Model
from suffice.models.black_box import BlackBox
from suffice.models.change_detection import MutationDetector
from suffice.models.fingerprint import iterate_model_parts
from suffice.models.preprocessing.builder import (
    build_identity_preprocessor,
    build_pipeline_preprocessor,
)
from suffice.models.preprocessing.columns import RawColumns
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.preprocessing.transformer import trace_pipeline
from suffice.models.trees import TreeEnsemble
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName, Space
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table


class LoadedModel(NamedTuple):
    """An imported model, with everything that relates it to the user's rows.

    Attributes
    ----------
    model
        The white-box model or the black box.
    space
        The features and their domains.
    conventions
        How the user's tables and rows are interpreted.
    fingerprint
        Identifies the model in records.
    training_categories
        The categories in the training data, by the index of each feature that has them recorded.
    preprocessor
        The function from the features to the model's inputs. It is None only for a black box.
    table
        A private copy of `data`, without any column that the model ignores, or None.
    input_paths
        The files that the model and its feature names were read from.
    mutation_detector
        Tracks the object that a white-box model was imported from. A black box has its own.
    """

    model: Model | BlackBox
    space: Space
    conventions: InputConventions
    fingerprint: Fingerprint | str
    training_categories: Mapping[int, tuple[FeatureValue, ...]]
    preprocessor: Preprocessor | None = None
    table: Table | None = None
    input_paths: tuple[Path, ...] = ()
    mutation_detector: MutationDetector | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # An unpickled model is a copy, which the user cannot modify.
        return LoadedModel, tuple(self._replace(mutation_detector=None))

    def validate_unchanged(self) -> None:
        """Raise `ModelChangedError` if the user's object would now import as a different model."""
        if self.mutation_detector:
            self.mutation_detector.validate_unchanged()

    def replace_space(self, space: Space) -> LoadedModel:
        """Return the same model over `space`, which must have the same features."""
        model = replace(self.model, space=space) if isinstance(self.model, BlackBox) else self.model
        return self._replace(model=model, space=space)

    def include_values(self, values: Mapping[int, Iterable[FeatureValue]]) -> LoadedModel:
        """Extend the inferred domains to contain `values`.

        Parameters
        ----------
        values
            Distinct normalized values, by feature index.

        Returns
        -------
        LoadedModel
            The model over the extended space, or this one if no domain changes.
        """
        space = self.space.include_values(values)
        if space is self.space:
            return self
        return self.replace_space(space.flag_unseen_categories(self.training_categories))


class _WhiteBox(NamedTuple):
    """A white-box model before its space is inferred. The model is `preprocessor.model`."""

    preprocessor: Preprocessor
    fingerprint: Fingerprint
    table: Table | None


def load_model(
    model: Any, options: ImportOptions, domains: Mapping[FeatureName, Any], groups: Any
) -> LoadedModel:
    """Load a model, as a white box if possible and else as a black box.

    A file cannot be called, so it never becomes a black box. Nor does an unwrapped tree ensemble
    with an unsupported setting.

    Parameters
    ----------
    model
        Anything that `detect_model` accepts.
    options
        The user's `data`, `feature_names` and `missing`.
    domains
        The domains that the user declared, by feature name.
    groups
        The user's one-hot `groups`, or None.

    Returns
    -------
    LoadedModel

    Raises
    ------
    ModelReadError
        If the model is unusable regardless of the other arguments.
    UnsupportedModelError
        If it has an unsupported component, and does not become a black box.
    SufficeError
        If the other arguments are invalid, or do not match the model.
    """
    source = detect_model(model)
    source.validate_missing(options)
    options = options._replace(table=options.table and options.table.copy())
    domains, groups = _copy_lists(domains), _copy_lists(groups)
    input_paths = source.input_paths + options.input_paths
    try:
        preprocessor, fingerprint, table = _import_white_box(source, options, groups)
    except UnsupportedModelError as error:
        can_fall_back = source.is_wrapped or isinstance(error, BlackBoxFallback)
        if not source.is_in_memory or not can_fall_back:
            raise
        unsupported = error
    else:
        white_box, mappings = preprocessor.model, preprocessor.mappings
        space = infer_space(mappings, domains, is_unbounded=isinstance(white_box, TreeEnsemble))
        detector = None
        if source.is_in_memory:
            identity = fingerprint, white_box.classes
            is_equivalent = partial(_has_identity, source.model_object, options, groups, identity)
            detector = MutationDetector(source.model_object, is_equivalent)
        return LoadedModel(
            white_box,
            space,
            preprocessor.conventions,
            fingerprint,
            get_training_categories(mappings),
            preprocessor,
            table,
            input_paths,
            detector,
        )
    black_box, digest, categories = import_black_box(source, options, domains, groups, unsupported)
    return LoadedModel(
        black_box,
        black_box.space,
        black_box.conventions,
        digest,
        categories,
        table=options.table,
        input_paths=input_paths,
    )


def _import_white_box(source: ModelSource, options: ImportOptions, groups: Any) -> _WhiteBox:
    """Import the model and attach its preprocessor."""
    if source.importer_name is None:
        raise source.build_fallback()
    if source.steps:
        return _import_pipeline(source, options, groups)
    model, table = source.import_model(options), options.table
    fingerprint = Fingerprint(partial(iterate_model_parts, model))  # without the user's names
    input_count = len(model.inputs)
    if options.feature_names is not None:
        names = resolve_feature_names(model.feature_names, input_count, options.feature_names)
        model = replace(model, feature_names=names)
    if table and table.column_count > input_count:
        table = table.exclude_ignored_column(model.conventions)
    columns = RawColumns(model.feature_names, input_count, table, model.conventions, groups)
    return _WhiteBox(build_identity_preprocessor(model, columns), fingerprint, table)


def _import_pipeline(source: ModelSource, options: ImportOptions, groups: Any) -> _WhiteBox:
    """Trace the steps, then import the final estimator on a sample of their output."""
    steps = copy.deepcopy(source.steps)  # isolates them from a later refit
    (_, first_step), table = steps[0], options.table
    column_count = getattr(first_step, "n_features_in_", table.column_count if table else 0)
    if not column_count:
        raise SufficeError("The Pipeline does not say which columns it takes. Pass `data`.")
    stored_names = tuple(getattr(first_step, "feature_names_in_", ())) or None
    names = resolve_feature_names(stored_names, column_count, options.feature_names)
    columns = RawColumns(names, column_count, table, InputConventions(), groups)
    pipeline = trace_pipeline(steps, columns)
    model = source.import_model(ImportOptions(pipeline.sample))
    fingerprint = Fingerprint(partial(iterate_model_parts, model, steps))
    return _WhiteBox(build_pipeline_preprocessor(model, columns, pipeline), fingerprint, table)


def _has_identity(
    model_object: Any, options: ImportOptions, groups: Any, identity: tuple[Fingerprint, Any]
) -> bool:
    """Return whether the object still imports with the fingerprint and classes in `identity`."""
    try:
        current = _import_white_box(detect_model(model_object), options, groups)
    except Exception:  # a partially refitted model can fail in any way
        return False
    return (current.fingerprint, current.preprocessor.model.classes) == identity


def _copy_lists(argument: Any) -> Any:
    """Return a mapping whose values can be read again, whatever the user does with theirs."""
    if not isinstance(argument, Mapping):
        return argument
    return {
        key: [*values] if isinstance(values, Iterator | list) else values
        for key, values in argument.items()
    }
