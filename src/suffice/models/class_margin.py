"""A black box's predicted class, restated as numeric outputs that an engine can maximize."""

import threading
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.exceptions import SufficeError, format_values
from suffice.models.black_box import BlackBox, build_shape_error, call_model, convert_to_floats
from suffice.models.outputs.decisions import (
    SMALLEST_POSITIVE,
    ClassDecision,
    RivalObjective,
    build_no_class_error,
    negate_value,
)
from suffice.models.outputs.objectives import LinearObjective
from suffice.models.outputs.ordinal import build_class_rank_score, resolve_class_order
from suffice.models.outputs.scores import Score, format_score_name
from suffice.space.domains import Choices, FeatureValue, is_number, normalize_value
from suffice.tabular.table import copy_native_table

OUTPUT_COUNT = 3
MARGIN_OUTPUT, PROBABILITY_OUTPUT, CLASS_OUTPUT = range(OUTPUT_COUNT)
NO_PROBABILITY = -1.0  # the probability output of a model that returns only labels
_LABELS_LOCK = threading.Lock()  # held only to append a label; a field would prevent pickling


@dataclass(frozen=True)
class ClassMarginModel(BlackBox):
    """A view of a black box for questions about one class.

    The model's own `predict` determines the class, even if that is not the most probable one.
    The outputs are:

    - `MARGIN_OUTPUT`: the best rival's margin, positive exactly where another class is predicted.
    - `PROBABILITY_OUTPUT`: the class's probability, or `NO_PROBABILITY`.
    - `CLASS_OUTPUT`: the index of the predicted class in `labels`.

    Attributes
    ----------
    class_index
        The index of the class in `labels`.
    labels
        The labels known so far. Those of a function are appended as it returns them.
    """

    class_index: int = 0
    labels: list[FeatureValue] = field(default_factory=list)

    @classmethod
    def from_model(cls, model: BlackBox) -> Self:
        """Return a view of `model`, with a new list of labels."""
        return cls(**{**vars(model), "labels": [*_get_known_classes(model)]})

    @property
    def output_count(self) -> int:
        return OUTPUT_COUNT

    @property
    def stable_output_count(self) -> int:
        return CLASS_OUTPUT  # a rounding error can break a tie between classes

    def validate_classifier(self) -> None:
        """Raise `SufficeError` for a regressor, even if its scores happen to be integers."""
        estimator = getattr(self.function, "__self__", None)
        if hasattr(estimator, "__sklearn_tags__"):
            from sklearn.base import is_regressor

            if is_regressor(estimator):
                raise build_no_class_error()

    def build_ordinal_score(self, ordinal: Any) -> Score:
        """Return the rank of the predicted class. See `Model.build_ordinal_score`."""
        classes = _get_known_classes(self)
        ordered_classes = resolve_class_order(classes, ordinal)
        return build_class_rank_score(classes, ordered_classes, _get_class_indices)

    def find_class_index(self, label: FeatureValue) -> int | None:
        """Return the index of `label` in `labels`, or None if the model has no such class."""
        classes = _get_known_classes(self)
        return None if classes and label not in classes else self._index_label(label)

    def build_decision(self, outputs: FloatArray) -> ClassDecision:
        """Return the decision for the class, given the `outputs` at any one point."""
        label = self.labels[self.class_index]
        score = None
        if outputs[PROBABILITY_OUTPUT] != NO_PROBABILITY:
            measure = "probability" if self.classes else "score"
            objective = LinearObjective.from_output(PROBABILITY_OUTPUT, OUTPUT_COUNT)
            score = Score(format_score_name(label, measure), objective, measure=measure)
        margin = LinearObjective.from_output(MARGIN_OUTPUT, OUTPUT_COUNT)
        rival = RivalObjective(margin, SMALLEST_POSITIVE, negate_value)
        return ClassDecision(label, score, (rival,), self.labels, _get_class_indices)

    def _evaluate_table(self, table: Any) -> FloatArray:
        row_count = table.shape[0]
        # A model may work in place, and `predict_class` needs the original table.
        argument = copy_native_table(table) if self.predict_class else table
        predictions = call_model(self.function, argument)
        shape = np.shape(predictions) if self.classes is None else (row_count, len(self.classes))
        returns_labels = len(shape) < 2 or (shape[1] == 1 and self.classes is None)
        if returns_labels:
            predicted = self._index_predictions(predictions, row_count)
            margins = np.where(predicted == self.class_index, -1, 1)
            return np.column_stack([margins, np.full(row_count, NO_PROBABILITY), predicted])
        probabilities = convert_to_floats(predictions)
        if probabilities.shape != (row_count, shape[1]):
            expected = "a probability for each row and class"
            raise build_shape_error(probabilities.shape, row_count, expected)
        if self.classes is None:
            self.labels[:] = range(shape[1])
        if self.predict_class:
            predicted = self._index_predictions(call_model(self.predict_class, table), row_count)
        else:
            predicted = probabilities.argmax(axis=1)
        class_probabilities = probabilities[:, self.class_index]
        rival_probabilities = np.delete(probabilities, self.class_index, axis=1)
        margins = rival_probabilities.max(axis=1, initial=-1e300) - class_probabilities
        # Where the probabilities contradict the predicted class, move the margin just across 0.
        is_predicted = predicted == self.class_index
        corrected = np.where(is_predicted, -SMALLEST_POSITIVE, SMALLEST_POSITIVE)
        margins = np.where(is_predicted == (margins > 0), corrected, margins)
        return np.column_stack([margins, class_probabilities, predicted])

    def _index_predictions(self, predictions: Any, row_count: int) -> NDArray[np.intp]:
        """Return the index in `labels` of each predicted label."""
        array = np.asarray(predictions, object)
        if array.shape not in ((row_count,), (row_count, 1)):
            raise build_shape_error(array.shape, row_count, "one class for each row")
        cells = array.ravel().tolist()
        indices = {cell: self._index_label(normalize_value(cell)) for cell in dict.fromkeys(cells)}
        return np.fromiter(map(indices.__getitem__, cells), np.intp, row_count)

    def _index_label(self, label: FeatureValue) -> int:
        """Validate a predicted label and return its index in `labels`, appending it if new."""
        classes = _get_known_classes(self)
        if classes and label not in classes:
            raise SufficeError(
                f"The model predicted {label!r}, but its classes are {format_values(classes)}. "
                "Give it a `classes_` that lists them in the order of `predict_proba`."
            )
        if label is None or (is_number(label) and label % 1 != 0):
            raise SufficeError(
                f"The model returned {'NaN' if label is None else label}, which is not a class. "
                "Make it return a label (a string, a Boolean or an integer), as in "
                "`lambda X: score(X) > 0.5`, or a probability for each class."
            )
        with _LABELS_LOCK:
            if label not in self.labels:
                self.labels.append(label)
        return self.labels.index(label)


def _get_known_classes(model: BlackBox) -> tuple[FeatureValue, ...]:
    """Return the model's classes, or those of the estimator whose bound `predict` it calls."""
    if model.classes:
        return model.classes
    if getattr(model.function, "__name__", None) != "predict":
        return ()
    estimator = getattr(model.function, "__self__", None)
    return Choices.from_values(getattr(estimator, "classes_", ())).values


def _get_class_indices(outputs: FloatArray) -> FloatArray:
    """Return the index of the predicted class at each point of `outputs`."""
    return np.asarray(outputs[CLASS_OUTPUT])
