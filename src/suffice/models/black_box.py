"""Black-box models, which can only be called."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.exceptions import ExecutionError, SufficeError
from suffice.models.change_detection import MutationDetector
from suffice.models.outputs.scores import Score, build_class_score
from suffice.space.domains import FeatureValue, is_number, normalize_value
from suffice.space.space import Space
from suffice.tabular.columns import Column, encode_dictionary
from suffice.tabular.conventions import InputConventions
from suffice.tabular.layouts import TableLayout, build_model_tables
from suffice.tabular.table import detach_tensor


@dataclass(frozen=True)
class BlackBox:
    """A function from a table to one score per row, or to one probability per row and class.

    Attributes
    ----------
    function
        The user's function, or the object's `predict_proba` or `predict`.
    space
        The features and their domains.
    layout, conventions
        How columns of feature values are assembled into the tables that `function` receives.
    classes
        The class labels, if `function` returns a probability for each.
    mutation_detector
        Tracks the user's object.
    predict_class
        The object's `predict`, if `function` is its `predict_proba`.
    fallback_reason
        For a library's model, a sentence that says why it is not a white box.
    """

    function: Callable[[Any], Any]
    space: Space
    layout: TableLayout
    classes: tuple[FeatureValue, ...] | None
    conventions: InputConventions
    mutation_detector: MutationDetector
    predict_class: Callable[[Any], Any] | None = None
    fallback_reason: str = ""

    @property
    def output_count(self) -> int:
        """The number of outputs for each row."""
        return len(self.classes) if self.classes else 1

    @property
    def stable_output_count(self) -> int:
        """The number of leading outputs that a rounding error can change only slightly."""
        return self.output_count

    def build_score(self, target: Any) -> Score:
        """Return the score of class `target`. See `build_class_score`."""
        return build_class_score(self.classes, target)

    def compute_outputs(self, columns: Sequence[Column], row_count: int) -> FloatArray:
        """Call the model, and validate its outputs.

        Parameters
        ----------
        columns
            The values of each feature.
        row_count
            The length of the columns.

        Returns
        -------
        ndarray
            Finite numbers, of shape (`row_count`, `output_count`).

        Raises
        ------
        ExecutionError
            If the model raises an exception.
        ModelChangedError
            If the model was refitted.
        SufficeError
            If it returns anything but one finite number for each row and output.
        """
        outputs = np.empty((row_count, self.output_count))
        for rows, table in build_model_tables(columns, self.layout, self.conventions):
            with self.mutation_detector.ignore_mutations():
                outputs[rows] = self._evaluate_table(table)
        if not np.isfinite(outputs).all():
            index, output = np.argwhere(~np.isfinite(outputs))[0]
            actual = "NaN" if np.isnan(outputs[index, output]) else "infinity"
            row = {
                name: encode_dictionary(column, slice(index, index + 1)).dictionary[0]
                for name, column in zip(self.space.names, columns, strict=True)
            }
            raise SufficeError(
                f"The model returned {actual} for the row {row}. Make it return a finite score "
                "there, or exclude such rows with `domains`."
            )
        return outputs

    def _evaluate_table(self, table: Any) -> FloatArray:
        """Return the outputs for one native table, after validating their shape."""
        row_count = table.shape[0]
        outputs = convert_to_floats(call_model(self.function, table))
        shape = (row_count, self.output_count)
        if outputs.shape == shape or (not self.classes and outputs.shape == (row_count,)):
            return outputs.reshape(shape)
        if self.classes:
            expected = f"a probability for each of its {self.output_count} `classes_`"
        else:
            expected = "one score for each row; of several columns, return the one to rank by"
        raise build_shape_error(outputs.shape, row_count, expected)


def call_model(function: Callable[[Any], Any], table: Any) -> Any:
    """Call a prediction function on a native table.

    Parameters
    ----------
    function
        The user's or a library's function.
    table
        A frame, array or sparse matrix.

    Returns
    -------
    object
        The function's result, detached from any autograd graph.

    Raises
    ------
    ExecutionError
        If `function` raises an exception.
    """
    try:
        return detach_tensor(function(table))
    except Exception as error:
        kind = f"{table.dtype} array" if isinstance(table, np.ndarray) else type(table).__name__
        raise ExecutionError(
            f"The model raised {error!r} on a batch of {table.shape[0]} rows ({kind}). It must "
            "accept a batch of rows with any combination of feature values. Pass `data` in the "
            "format that the model expects, and exclude values that it rejects from `domains`."
        ) from error


def convert_to_floats(predictions: Any) -> FloatArray:
    """Convert a model's predictions to float64 without rounding, which could create a tie.

    Parameters
    ----------
    predictions
        Anything that NumPy converts to an array.

    Returns
    -------
    ndarray
        An array of the same shape, with NaN for missing values.

    Raises
    ------
    SufficeError
        If a prediction is not a number, or is not exactly representable.
    """
    try:
        array = np.asarray(predictions)
    except ValueError:  # rows of unequal length
        array = np.asarray(predictions, object)
    kind = array.dtype.kind
    is_small_integer = kind in "iu" and np.abs(array.astype(np.float64)).max(initial=0) < 2**53
    if is_small_integer or (kind in "bf" and array.itemsize <= 8):
        return array.astype(np.float64)
    cells = array.ravel().tolist()
    if not all(map(_is_number_or_missing, cells)):
        raise SufficeError(
            f"The model returned {repr(predictions)[:60]}, not numbers. Pass a function that "
            "returns the score to rank by, such as one class's probability."
        )
    return np.array(list(map(_convert_exactly, cells))).reshape(array.shape)


def build_shape_error(shape: tuple[int, ...], row_count: int, expected: str) -> SufficeError:
    """Return the error for predictions of the wrong `shape`, with `expected` described in words."""
    return SufficeError(
        f"The model returned shape {shape} for {row_count} rows. It must return {expected}."
    )


def _is_number_or_missing(cell: Any) -> bool:
    """Return whether `cell` is a numeric scalar or a missing value."""
    if not isinstance(cell, Hashable):
        return False
    value = normalize_value(cell)
    return value is None or is_number(value)


def _convert_exactly(score: Any) -> float:
    """Return `score` as a float, or raise if that would round it."""
    if normalize_value(score) is None:
        return math.nan
    with suppress(OverflowError):
        converted = float(score)
        exact = score.item() if isinstance(score, np.integer) else score
        if exact == (Decimal(repr(converted)) if isinstance(score, Decimal) else converted):
            return converted
    raise SufficeError(
        f"The model returned the score {score}, which a float cannot hold exactly. "
        "Make it return floats, or integers below 2**53."
    )
