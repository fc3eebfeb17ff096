"""Conversion of scikit-learn's multilayer perceptrons and linear models to networks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.exceptions import BlackBoxFallback
from suffice.importers.options import ImportOptions
from suffice.models.network import Network, NetworkBuilder
from suffice.models.outputs import links
from suffice.models.outputs.decisions import SMALLEST_POSITIVE
from suffice.models.outputs.heads import OutputHead
from suffice.models.preprocessing.warning_filters import ignore_warnings
from suffice.space.domains import Choices
from suffice.tabular.table import is_sparse

_OUTPUT_ACTIVATIONS = {"logistic": "sigmoid", "softmax": "softmax"}


def import_perceptron(estimator: Any, _: ImportOptions) -> Network:
    """Import a multilayer perceptron.

    Parameters
    ----------
    estimator
        A fitted `MLPClassifier` or `MLPRegressor`.

    Returns
    -------
    Network

    Raises
    ------
    BlackBoxFallback
        If the hidden activation is not piecewise linear, or there are several targets.
    """
    if estimator.activation not in ("relu", "identity") and estimator.n_layers_ > 2:
        raise BlackBoxFallback(f"`activation={estimator.activation!r}`")
    builder = NetworkBuilder()
    layers = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    for index, (weights, bias) in enumerate(layers):
        if index > 0 and estimator.activation == "relu":
            builder.add_relu()
        builder.add_dense(weights, bias)
    if activation := _OUTPUT_ACTIVATIONS.get(estimator.out_activation_):
        builder.add_output_activation(activation)
    head = OutputHead(link=links.numpy_exponential) if estimator.out_activation_ == "exp" else None
    return _build_network(estimator, builder, estimator.coefs_[0].dtype, head)


def import_linear_model(estimator: Any, _: ImportOptions) -> Network:
    """Import a linear or generalized linear model as a network with one layer.

    Parameters
    ----------
    estimator
        A fitted estimator with `coef_` and `intercept_`.

    Returns
    -------
    Network

    Raises
    ------
    BlackBoxFallback
        If there are several targets, or the probabilities are neither a sigmoid nor a softmax.
    """
    coefficients = estimator.coef_
    weights = coefficients.toarray() if is_sparse(coefficients) else np.atleast_2d(coefficients)
    builder, head = NetworkBuilder(), None
    builder.add_dense(weights.T, estimator.intercept_)
    if hasattr(estimator, "_base_loss") and type(estimator._base_loss.link).__name__ == "LogLink":
        head = OutputHead(link=links.numpy_exponential)
    if getattr(estimator, "classes_", None) is not None:
        binarizer = getattr(estimator, "_label_binarizer", None)
        if getattr(binarizer, "y_type_", "").startswith("multilabel"):
            raise BlackBoxFallback("A model with several targets")
        if hasattr(estimator, "predict_proba"):
            builder.add_output_activation(_get_output_activation(estimator, builder.width))
        else:
            head = OutputHead(measure="decision value", cutoff=SMALLEST_POSITIVE)
    return _build_network(estimator, builder, weights.dtype, head)


def _get_output_activation(estimator: Any, output_count: int) -> str:
    """Return the function that a linear classifier's `predict_proba` applies."""
    loss = getattr(estimator, "loss", None)
    if loss == "modified_huber" or (loss and output_count > 1):
        raise BlackBoxFallback(f"`loss={loss!r}` with {len(estimator.classes_)} classes")
    return "sigmoid" if output_count == 1 else "softmax"


def _build_network(
    estimator: Any, builder: NetworkBuilder, dtype: Any, head: OutputHead | None
) -> Network:
    """Finish the network with the classes, feature names and prediction function of `estimator`."""
    labels = getattr(estimator, "classes_", None)
    if labels is None:
        if builder.width > 1:
            raise BlackBoxFallback("A model with several targets")
        classes, predict = None, estimator.predict
    else:
        if len(labels) < 2:
            raise BlackBoxFallback("A classifier of one class")
        classes = Choices.from_values(labels).values
        predict = getattr(estimator, "predict_proba", None) or estimator.decision_function
    network = builder.build_network(
        is_float32=dtype == np.float32,
        head=head,
        feature_names=tuple(getattr(estimator, "feature_names_in_", ())) or None,
        native_predict=partial(_predict_without_warnings, predict),
    )
    return network.replace_head(classes=classes)


def _predict_without_warnings(predict: Callable[[FloatArray], Any], codes: FloatArray) -> Any:
    """Call `predict` without warnings, such as the one about absent feature names."""
    with ignore_warnings():
        return predict(codes)
