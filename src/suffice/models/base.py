"""The base class of white-box models, and the encoding of their inputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice._utils.limits import MAX_CATEGORY_COUNT, validate_size
from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.models.outputs.decisions import ClassDecision
from suffice.models.outputs.heads import OutputHead
from suffice.models.outputs.ordinal import build_class_rank_score, resolve_class_order
from suffice.models.outputs.scores import Score
from suffice.space.domains import FeatureValue, is_number
from suffice.space.space import FeatureName
from suffice.tabular.conventions import InputConventions


@dataclass(frozen=True)
class InputEncoding:
    """The mapping from the values of one input to the float, or *code*, that the model reads.

    Attributes
    ----------
    categories
        The categories that the model knows, or None for a numeric input.
    is_index_coded
        Whether a category's code is its index in `categories`, rather than its own value.
    unseen_is_missing
        Whether an unseen category is treated as missing, rather than rejected.
    accepts_missing
        Whether the input accepts a missing value.
    trained_with_missing
        Whether the model shows that training had missing values here. They then belong to the
        inferred domain.
    missing_code
        The code of a missing value, unless the input is index coded.
    """

    categories: tuple[FeatureValue, ...] | None = None
    is_index_coded: bool = False
    unseen_is_missing: bool = True
    accepts_missing: bool = True
    trained_with_missing: bool = False
    missing_code: float = math.nan

    @cached_property
    def _codes(self) -> dict[FeatureValue, int]:
        """The index of each category."""
        return {category: code for code, category in enumerate(self.categories or ())}

    @cached_property
    def _numeric_flags(self) -> set[bool]:
        """The distinct results of `is_number` over the categories."""
        return {is_number(category) for category in self._codes if category is not None}

    def encode_value(self, value: FeatureValue, name: FeatureName) -> float:
        """Convert a value to its code.

        Parameters
        ----------
        value
            The value, or None for a missing one.
        name
            The feature's name, for error messages.

        Returns
        -------
        float

        Raises
        ------
        SufficeError
            If the model does not accept `value`.
        """
        if value is None and not self.accepts_missing:
            expected = self._describe_categories() if self.categories else "always a number"
            raise build_invalid_value_error(value, name, expected)
        if value is None:  # scikit-learn can list it as a category
            return self._codes.get(None, math.nan) if self.is_index_coded else self.missing_code
        if self.is_index_coded:
            if value in self._codes:
                return self._codes[value]
            # A number among strings, or the reverse, indicates a column that was encoded twice.
            has_known_type = not self._numeric_flags or is_number(value) in self._numeric_flags
            if self.unseen_is_missing and has_known_type:
                return math.nan
            expected = self._describe_categories()
        elif is_number(value) and (self.categories is None or value % 1 == 0):
            with suppress(OverflowError):
                return float(value)
            expected = "a number that fits a float"
        else:
            expected = "a number" if self.categories is None else "an integer category code"
        raise build_invalid_value_error(value, name, expected)

    def _describe_categories(self) -> str:
        """Return the valid categories, for an error message."""
        return f"one of {format_values(self._codes)}"


def build_code_encoding(max_code: int) -> InputEncoding:
    """Build the encoding of an input whose categories are known only by their codes.

    Parameters
    ----------
    max_code
        The largest code that the model tests. The next code represents all other categories.

    Returns
    -------
    InputEncoding

    Raises
    ------
    SufficeError
        If `max_code` exceeds `MAX_CATEGORY_COUNT`.
    """
    validate_size(max_code, MAX_CATEGORY_COUNT, "A feature of the model", "categories")
    return InputEncoding(tuple(range(max_code + 2)))


def build_invalid_value_error(
    value: FeatureValue, name: FeatureName, expected: str
) -> SufficeError:
    """Return the error for a `value` of feature `name`, whose valid values `expected` describes."""
    actual = "a missing value" if value is None else repr(value)
    return SufficeError(
        f"The model cannot take {actual} for {format_feature_name(name)}, which is {expected}. "
        "Pass rows, `data` and `domains` in the encoding that the model was trained on."
    )


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A white-box model: a known function from encoded inputs to raw outputs, and a head.

    Attributes
    ----------
    inputs
        The encoding of each input.
    feature_names
        The name of each input, or None if the model does not store names.
    head
        The mapping from raw outputs to scores and classes.
    is_float32
        Whether the library computes in float32.
    max_input_magnitude
        The largest magnitude that the library accepts as an input.
    accepts_missing
        Whether the library accepts NaN as an input.
    missing_value_hint
        Advice for the error about a missing value, if `accepts_missing` is false.
    is_search_engine
        Whether the model comes from a search engine's file, and reads only logged features.
    conventions
        How the library interprets tables and rows.
    native_predict
        The library's own prediction function, on a matrix of codes of shape (rows, inputs). It is
        None for a model file.
    """

    inputs: tuple[InputEncoding, ...]
    feature_names: tuple[FeatureName, ...] | None = None
    head: OutputHead = field(default_factory=OutputHead)
    is_float32: bool = False
    max_input_magnitude: float = math.inf
    accepts_missing: bool = True
    missing_value_hint: str = ""
    is_search_engine: bool = False
    conventions: InputConventions = field(default_factory=InputConventions)
    native_predict: Callable[[FloatArray], Any] | None = None

    @property
    def classes(self) -> tuple[FeatureValue, ...] | None:
        """The class labels, or None if the model predicts no class."""
        return self.head.classes

    @property
    @abstractmethod
    def output_count(self) -> int:
        """The number of raw outputs."""

    @property
    @abstractmethod
    def used_inputs(self) -> NDArray[np.bool]:
        """A mask of the inputs that can affect an output."""

    @cached_property
    def decisions(self) -> tuple[ClassDecision, ...]:
        """The condition under which each class is predicted. See `OutputHead.build_decisions`."""
        return self.head.build_decisions(self.output_count, is_float32=self.is_float32)

    def replace_head(self, **changes: Any) -> Self:
        """Return a copy of the model in which the given fields of `head` are replaced."""
        return replace(self, head=replace(self.head, **changes))

    def compute_predictions(self, outputs: FloatArray) -> FloatArray:
        """Return what `native_predict` should give for raw `outputs`, or its last column."""
        return self.head.compute_predictions(outputs)

    def build_score(self, target: Any) -> Score:
        """Return the score of class `target`. See `OutputHead.build_score`."""
        return self.head.build_score(target, self.output_count, is_float32=self.is_float32)

    def build_ordinal_score(self, ordinal: Any) -> Score:
        """Build the score that is the rank of the predicted class.

        Parameters
        ----------
        ordinal
            True to rank in the order of `classes`, or a permutation of them.

        Returns
        -------
        Score

        Raises
        ------
        SufficeError
            If the model has no classes, or `ordinal` is invalid.
        """
        ordered_classes = resolve_class_order(self.classes, ordinal)
        decision = self.decisions[0]
        return build_class_rank_score(
            decision.labels, ordered_classes, decision.predict_index, self.decisions
        )
