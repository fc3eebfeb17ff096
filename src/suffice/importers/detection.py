"""Detection, the first stage of loading: match a path or an object to its importer."""

import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suffice._utils.files import resolve_input_paths
from suffice.exceptions import BlackBoxFallback, ModelReadError
from suffice.importers.file_detection import detect_file_format, translate_parse_errors
from suffice.importers.options import ImportOptions
from suffice.importers.registry import find_importer_name, is_known_library, resolve_importer
from suffice.importers.sklearn.skops import is_skops_file, load_skops_file
from suffice.importers.sklearn.wrappers import apply_decision_threshold, unwrap_estimator
from suffice.models.base import Model


@dataclass(eq=False)
class ModelSource:
    """A model whose importer is known, but which may not have been imported yet.

    One source can serve a signature and several Explainers. Its file is read only once, and an
    import is reused wherever `data` cannot affect it. An object must not be modified meanwhile.

    Attributes
    ----------
    payload
        What the importer takes: the final estimator, or the content of a file.
    importer_name
        The importer's name in the registry, or None if there is none.
    is_in_memory
        Whether the model is an object, which a skops file also yields, and so can be called.
    model_object
        That object, including its wrappers.
    steps
        The names and transformers of the Pipeline steps before the final estimator.
    threshold_classifier
        The outermost wrapper that has a decision threshold, if any.
    path
        The file that the model was read from, if any.
    """

    payload: Any
    importer_name: str | None
    is_in_memory: bool = False
    model_object: Any = None
    steps: list[tuple[str, Any]] = field(default_factory=list)
    threshold_classifier: Any = None
    path: str | os.PathLike[str] | None = None
    _cached_import: tuple[ImportOptions, Model] | None = field(default=None, init=False)

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """The resolved `path`, or nothing."""
        return resolve_input_paths(self.path)

    @property
    def is_wrapped(self) -> bool:
        """Whether a Pipeline or another meta-estimator surrounds the final estimator."""
        return self.is_in_memory and self.model_object is not self.payload

    def validate_missing(self, options: ImportOptions) -> None:
        """Reject `options.missing`, unless the model's format leaves that setting open.

        Those formats are a search engine's file, and XGBoost's file and bare `Booster`. Their
        importers validate the value.
        """
        is_configurable = (self.importer_name or "").startswith(("search_engines", "xgboost"))
        is_file_or_booster = not self.is_in_memory or type(self.model_object).__name__ == "Booster"
        if not (is_configurable and is_file_or_booster):
            options.validate_no_missing()

    def import_model(self, options: ImportOptions) -> Model:
        """Import the final estimator, or the file.

        Parameters
        ----------
        options
            Its `table` holds what the final estimator receives: the output of any `steps`.

        Returns
        -------
        Model

        Raises
        ------
        UnsupportedModelError
            If the model has no importer, or has a component that cannot be represented.
        SufficeError
            If the model is damaged, or does not match `options`.
        """
        if isinstance(self.payload, Model):
            return self.payload
        if self.importer_name is None:
            raise self.build_fallback()
        if self._cached_import and _is_reusable(*self._cached_import, options):
            return self._cached_import[1]
        is_file = not self.is_in_memory and self.path is not None
        with translate_parse_errors(str(self.path)) if is_file else nullcontext():
            model = resolve_importer(self.importer_name)(self.payload, options)
        model = apply_decision_threshold(model, self.threshold_classifier)
        if options.table is None:
            self._cached_import = options, model
        return model

    def build_fallback(self) -> BlackBoxFallback:
        """Return the error for a model without an importer. It names no plain function."""
        is_estimator = self.is_wrapped or is_known_library(self.payload)
        return BlackBoxFallback(f"The {type(self.payload).__name__}" if is_estimator else "")


def detect_model(model: Any) -> ModelSource:
    """Find the importer of a model.

    Parameters
    ----------
    model
        The path of a model file, a fitted object, one of its bound prediction methods, a function
        or a `Model`. A `ModelSource` is returned unchanged.

    Returns
    -------
    ModelSource

    Raises
    ------
    ModelReadError
        If the file cannot be read, or the object is not a fitted model.
    """
    if isinstance(model, ModelSource):
        return model
    if isinstance(model, Model):
        return ModelSource(model, importer_name="")
    path = None
    if isinstance(model, str | os.PathLike):
        path = model
        if not is_skops_file(path):
            detected = detect_file_format(path)
            return ModelSource(detected.payload, detected.importer_name, path=path)
        model = load_skops_file(path)
    model = _resolve_bound_method(model)
    _validate_model_object(model)
    unwrapped = unwrap_estimator(model)
    return ModelSource(
        unwrapped.estimator,
        find_importer_name(unwrapped.estimator),
        is_in_memory=True,
        model_object=model,
        steps=unwrapped.steps,
        threshold_classifier=unwrapped.threshold_classifier,
        path=path,
    )


def _is_reusable(cached_options: ImportOptions, model: Model, options: ImportOptions) -> bool:
    """Return whether importing with `options` would give `model`, imported without a table."""
    if options == cached_options:
        return True
    return (
        options.missing == cached_options.missing
        and not model.is_search_engine
        and all(encoding.categories is None for encoding in model.inputs)
        and (options.table is None or options.table.column_count == len(model.inputs))
    )


def _resolve_bound_method(model: Any) -> Any:
    """Return the owner of a bound prediction method, or else `model` itself.

    A black box's bound `predict` is kept, since it selects that method over `predict_proba`.
    """
    name, owner = getattr(model, "__name__", None), getattr(model, "__self__", model)
    if name in ("predict", "forward") and find_importer_name(unwrap_estimator(owner).estimator):
        return owner
    return owner if name == "predict_proba" else model


def _validate_model_object(model: Any) -> None:
    """Reject a class, a table or an unfitted estimator."""
    if isinstance(model, type):
        raise ModelReadError(f"{model.__name__} is a class. Pass a fitted instance of it.")
    if hasattr(model, "shape") and not callable(model) and not hasattr(model, "predict"):
        raise ModelReadError(
            f"Expected a model, but got a table ({type(model).__name__}). The model comes first, "
            "and the rows second: Explainer(model, data)."
        )
    if is_known_library(model) and hasattr(model, "fit") and not _is_fitted(model):
        raise ModelReadError(f"This {type(model).__name__} is not fitted. Call `fit` first.")


def _is_fitted(model: Any) -> bool:
    """Return whether the final estimator is fitted. One of an unknown library is assumed to be."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    estimator = unwrap_estimator(model).estimator
    if hasattr(estimator, "is_fitted"):
        return bool(estimator.is_fitted())
    try:
        if is_known_library(estimator):
            check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a skops file, or has the format of a supported model."""
    with suppress(OSError, ModelReadError), Path(path).open("rb") as file:
        if file.read(9) == b'{"format"':  # a record, whose keys can resemble a stored model's
            return False
        return is_skops_file(path) or bool(detect_file_format(path))
    return False
