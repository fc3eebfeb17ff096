"""The registry of importers for in-memory models.

Classes are matched exactly, because a subclass may predict differently. Importers are referred to
by name and loaded on demand, because some of them import a library that takes a second to load.
"""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

from suffice.importers.options import ImportOptions
from suffice.models.base import Model
from suffice.models.introspection import get_library_name, is_patched

type Importer = Callable[[Any, ImportOptions], Model]
"""Converts an estimator, or the content of a model file, to a `Model` without modifying it.

The result may depend on `options.table` only through its number of columns, unless the model has
categorical inputs or is a search engine's. `ModelSource` relies on this to reuse an import.
"""

_LINEAR_MODELS = """
    ARDRegression BayesianRidge ElasticNet Gamma Huber Lars Lasso LassoLars LassoLarsIC
    LinearDiscriminantAnalysis LinearRegression LinearSVC LinearSVR LogisticRegression
    OrthogonalMatchingPursuit PassiveAggressive Perceptron Poisson Quantile Ridge SGD TheilSen
    Tweedie
"""
_FORESTS = ["DecisionTree", "ExtraTree", "ExtraTrees", "RandomForest"]
_TASK_SUFFIX = re.compile("(Classifier|Regressor|Ranker|Model)?(CV)?$")

# The importer's name, by library and by class name without its task suffix.
_IMPORTERS = {
    "sklearn": {
        **dict.fromkeys(_FORESTS, "sklearn.trees.import_forest"),
        "Bagging": "sklearn.trees.import_bagging",
        "GradientBoosting": "sklearn.trees.import_gradient_boosting",
        "HistGradientBoosting": "sklearn.trees.import_histogram_boosting",
        "MLP": "sklearn.networks.import_perceptron",
        **dict.fromkeys(_LINEAR_MODELS.split(), "sklearn.networks.import_linear_model"),
    },
    "xgboost": dict.fromkeys(["Booster", "XGB", "XGBRF"], "xgboost.trees.import_estimator"),
    "lightgbm": dict.fromkeys(["Booster", "LGBM"], "lightgbm.trees.import_estimator"),
    "catboost": {"CatBoost": "catboost.trees.import_estimator"},
    "onnx": {"ModelProto": "onnx.graph.import_proto"},
}
# These importers trace what a model computes, so they accept any subclass.
_BASE_CLASS_IMPORTERS = {
    ("torch", "Module"): "torch.import_torch_module",
    ("keras", "Model"): "keras.import_keras_model",
}


def is_known_library(model: Any) -> bool:
    """Return whether the class of `model` belongs to a library with registered classes."""
    return get_library_name(type(model)) in ("imblearn", *_IMPORTERS)


def find_importer_name(estimator: Any) -> str | None:
    """Look up the importer of an in-memory model.

    Parameters
    ----------
    estimator
        The model, without any Pipeline or other wrapper around it.

    Returns
    -------
    str or None
        A name for `resolve_importer`, or None if the class is not registered or the instance
        overrides a prediction method.
    """
    if is_patched(estimator):
        return None
    estimator_type = type(estimator)
    family = _TASK_SUFFIX.sub("", estimator_type.__name__)
    if name := _IMPORTERS.get(get_library_name(estimator_type), {}).get(family):
        return name
    for base in estimator_type.__mro__:
        if name := _BASE_CLASS_IMPORTERS.get((get_library_name(base), base.__name__)):
            return name
    return None


def resolve_importer(name: str) -> Importer:
    """Return the importer whose dotted `name` is relative to `suffice.importers`."""
    module_name, function_name = name.rsplit(".", 1)
    return cast(Importer, getattr(import_module(f"suffice.importers.{module_name}"), function_name))
