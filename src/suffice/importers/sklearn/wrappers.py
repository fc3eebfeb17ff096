"""Unwrapping of scikit-learn's meta-estimators: Pipelines, searches and decision thresholds."""

from typing import Any, NamedTuple

import numpy as np

from suffice.models.base import Model
from suffice.models.introspection import get_sklearn_class_name, select_active_steps
from suffice.models.outputs.heads import DecisionThreshold
from suffice.space.domains import normalize_value


class UnwrappedEstimator(NamedTuple):
    """An estimator, separated from the meta-estimators around it.

    Attributes
    ----------
    steps
        The names and transformers of the steps that precede it, in order.
    estimator
        The final estimator.
    threshold_classifier
        The outermost wrapper that has a decision threshold, if any.
    """

    steps: list[tuple[str, Any]]
    estimator: Any
    threshold_classifier: Any = None


def unwrap_estimator(model: Any) -> UnwrappedEstimator:
    """Return the final estimator of `model` and its steps, through any nesting of wrappers."""
    class_name = get_sklearn_class_name(model) or ""
    if class_name == "Pipeline":
        inner = unwrap_estimator(model.steps[-1][1])
        return inner._replace(steps=[*select_active_steps(model.steps[:-1]), *inner.steps])
    if class_name.endswith("SearchCV") and hasattr(model, "best_estimator_"):
        return unwrap_estimator(model.best_estimator_)
    if class_name == "FrozenEstimator":
        return unwrap_estimator(model.estimator)
    if class_name in ("TunedThresholdClassifierCV", "FixedThresholdClassifier"):
        inner = unwrap_estimator(getattr(model, "estimator_", model.estimator))
        return inner._replace(threshold_classifier=model)
    if class_name in ("RFE", "RFECV"):
        inner = unwrap_estimator(model.estimator_)
        return inner._replace(steps=[(class_name.lower(), model), *inner.steps])
    return UnwrappedEstimator([], model)


def apply_decision_threshold(model: Model, classifier: Any) -> Model:
    """Give a binary classifier the decision threshold of its wrapper.

    Parameters
    ----------
    model
        The imported final estimator.
    classifier
        A `TunedThresholdClassifierCV` or a `FixedThresholdClassifier`, or None.

    Returns
    -------
    Model
        `model` itself if there is no wrapper, or if it has no classes.
    """
    if classifier is None or model.classes is None:
        return model
    if hasattr(classifier, "best_threshold_"):
        label, value = classifier._curve_scorer._get_pos_label(), classifier.best_threshold_
    else:
        label, value = classifier.pos_label, classifier.threshold
    is_raw = (
        classifier.response_method == "decision_function" or model.head.measure != "probability"
    )
    if isinstance(value, str):  # "auto"
        value = 0.0 if is_raw else 0.5
    if model.is_float32 and type(value) is float:
        value = np.float32(value)  # NumPy compares a Python float in the array's dtype
    label = model.classes[1] if label is None else normalize_value(label)
    return model.replace_head(threshold=DecisionThreshold(label, float(value), is_raw))
