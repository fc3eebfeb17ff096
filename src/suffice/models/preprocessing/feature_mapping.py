"""The relation between one of the user's features and the model inputs that it determines."""

import math
import sys
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from suffice.exceptions import format_values
from suffice.models.base import build_invalid_value_error
from suffice.models.float32 import FLOAT32_MAX, find_last_rounding_at_most
from suffice.models.preprocessing.code_table import CodeTable
from suffice.models.preprocessing.tracing import TransformKind
from suffice.space.domains import FeatureValue, is_number
from suffice.space.space import FeatureName
from suffice.tabular.table import ObservedValues


class _Sentinel(Enum):
    """Keys of `FeatureMapping.code_rows` that keep their identity through pickling."""

    UNSEEN = auto()


UNSEEN = _Sentinel.UNSEEN  # represents every category that neither the model nor `data` lists


@dataclass
class FeatureMapping:
    """How one feature determines some of a model's inputs.

    Attributes
    ----------
    name
        The feature's name.
    used_inputs
        The indices of its inputs that can affect an output.
    transform_kinds
        How each of `used_inputs` depends on the feature.
    known_categories
        The categories that the model knows, or None for a numeric feature.
    observed_values
        The feature's values in `data`, or None without `data`.
    all_inputs
        The indices of all its inputs, used or not.
    is_dropped
        Whether the Pipeline drops the feature before any step reads it.
    training_categories
        The categories in the training data, or None if the model does not record them.
    expects_missing
        Whether the model shows that the feature can be missing.
    is_float32
        Whether the steps process the feature in float32.
    min_value
        The smallest number that the steps accept.
    has_rounding_noise
        Whether some step is monotone only up to rounding.
    imputed_value
        A number that may give the same inputs as a missing value.
    breakpoints
        Ascending numbers such that every input is monotone or constant on each interval
        `(breakpoint, next breakpoint]`.
    marker_breakpoints
        The breakpoints that end the interval of a number that stands for missing.
    is_tabulated
        Whether `code_rows` and `codes` are filled in.
    code_rows
        The row of `codes` for each accepted category, and for None and `UNSEEN` if accepted.
    codes
        The values of `used_inputs` for those keys.
    """

    name: FeatureName
    used_inputs: list[int]
    transform_kinds: list[TransformKind]
    known_categories: tuple[FeatureValue, ...] | None
    observed_values: ObservedValues | None
    all_inputs: list[int]
    is_dropped: bool = False
    training_categories: tuple[FeatureValue, ...] | None = None
    expects_missing: bool = False
    is_float32: bool = False
    min_value: float = -math.inf
    has_rounding_noise: bool = False
    imputed_value: float = 0.0
    breakpoints: list[float] = field(default_factory=list)
    marker_breakpoints: list[float] = field(default_factory=list)
    is_tabulated: bool = False
    code_rows: dict[FeatureValue, int] = field(default_factory=dict)
    codes: CodeTable = field(default_factory=lambda: CodeTable(np.empty(0)))

    @property
    def is_nonlinear(self) -> bool:
        """Whether the feature is numeric and passes through a nonlinear monotone step."""
        return self.known_categories is None and TransformKind.MONOTONE in self.transform_kinds

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the type in which the steps process the feature."""
        return 2.0**-23 if self.is_float32 else 2.0**-52

    @property
    def monotone_intervals(self) -> list[tuple[float, float]]:
        """The closed intervals between consecutive breakpoints, covering all accepted numbers."""
        max_value = FLOAT32_MAX if self.is_float32 else sys.float_info.max
        below_minimum = math.nextafter(max(self.min_value, -max_value), -math.inf)
        edges = [below_minimum, *self.breakpoints, max_value]
        return [(math.nextafter(low, math.inf), high) for low, high in pairwise(edges)]

    def add_breakpoints(self, candidates: list[float]) -> None:
        """Add those `candidates` that lie inside the range of accepted numbers."""
        intervals = self.monotone_intervals
        low, high = intervals[0][0], intervals[-1][1]
        inside = (candidate for candidate in candidates if low <= candidate < high)
        self.breakpoints = sorted({*self.breakpoints, *inside})

    def find_rounding_interval(self, number: float) -> list[float]:
        """Return the ends of the interval `(low, high]` that the steps round to `number`."""
        if not self.is_float32:
            return [math.nextafter(number, -math.inf), number]
        rounded = np.float32(number)
        ends = find_last_rounding_at_most(np.array([np.nextafter(rounded, -np.inf), rounded]))
        return list(ends.tolist())

    def add_marker(self, marker: float) -> None:
        """Isolate `marker`, a number that stands for missing, between two breakpoints."""
        low, high = self.find_rounding_interval(marker)
        self.add_breakpoints([low, high])
        self.marker_breakpoints.append(high)

    def get_code_row(self, value: FeatureValue) -> int:
        """Look up the row of `codes` for a category or a missing value.

        Parameters
        ----------
        value
            The category, or None.

        Returns
        -------
        int

        Raises
        ------
        SufficeError
            If the steps or the model reject `value`.
        """
        if self.is_dropped or value in self.code_rows:
            return self.code_rows.get(value, 0)
        categories = [key for key in self.code_rows if key is not UNSEEN and key is not None]
        accepts_unseen = value is not None and UNSEEN in self.code_rows
        # A number among strings, or the reverse, indicates a column that was encoded twice.
        if accepts_unseen and is_number(value) == is_number(categories[0]):
            return self.code_rows[UNSEEN]
        is_numeric = self.known_categories is None
        expected = "a number" if is_numeric else f"one of {format_values(categories)}"
        raise build_invalid_value_error(value, self.name, expected)

    def convert_to_float(self, value: FeatureValue) -> float:
        """Convert a value of a numeric feature to a float.

        Parameters
        ----------
        value
            A number, or None.

        Returns
        -------
        float
            NaN for a missing value.

        Raises
        ------
        SufficeError
            If the steps or the model reject `value`.
        """
        if value is None:
            self.get_code_row(None)  # raises unless missing is accepted
            return math.nan
        if is_number(value) and self.min_value <= value and abs(value) <= sys.float_info.max:
            return float(value)
        is_bounded = self.min_value > -math.inf
        expected = f"a number of at least {self.min_value:.3g}" if is_bounded else "a finite number"
        raise build_invalid_value_error(value, self.name, expected)
