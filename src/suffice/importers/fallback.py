"""Black-box predictors for PyTorch and Keras models that cannot be imported exactly."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from suffice.models.black_box import call_model
from suffice.tabular.table import Table, is_sparse


def build_fallback_predictor(
    predict: Callable[[Any], Any], output_activation: str, table: Table | None
) -> Any:
    """Wrap a network's prediction function so that it can be loaded as a black box.

    Parameters
    ----------
    predict
        A function from a float64 matrix of shape (rows, inputs) to one of shape (rows, outputs).
    output_activation
        The name of the network's last operation, or an empty string if it is unknown.
    table
        The user's data. Two of its rows are scored to count the outputs.

    Returns
    -------
    object
        A classifier with `predict_proba` and `classes_`, if there is a `table` and the network ends
        in a sigmoid of one output or a softmax of several. Otherwise, a function of a table.
    """
    function = partial(_predict_dense, predict)
    if table and output_activation in ("sigmoid", "softmax"):
        output_count = call_model(function, table.take_rows(slice(2)).copy().native).shape[1]
        if output_activation == "sigmoid" and output_count == 1:
            predict_proba = partial(_predict_binary_probabilities, function)
            return SimpleNamespace(predict_proba=predict_proba, classes_=range(2))
        if output_activation == "softmax" and output_count > 1:
            return SimpleNamespace(predict_proba=function, classes_=range(output_count))
    return function


def _predict_dense(predict: Callable[[Any], Any], table: Any) -> Any:
    """Call `predict` on `table` as a dense float64 matrix."""
    return predict(np.asarray(table.toarray() if is_sparse(table) else table, float))


def _predict_binary_probabilities(predict_positive: Callable[[Any], Any], table: Any) -> Any:
    """Return the probabilities of both classes, given a function for the second."""
    positive = predict_positive(table)
    return np.hstack([1 - positive, positive])
