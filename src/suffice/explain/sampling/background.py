"""The interface of background distributions, and the distribution of the rows of a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import list_members
from suffice._utils.hashing import Fingerprint
from suffice.engines.masking import NO_TOGGLE, MaskedEvaluator, OutputDistribution
from suffice.engines.points import Point
from suffice.exceptions import InvalidDataError, SufficeError
from suffice.explain.sampling.distributions import (
    DeadlineCheck,
    SampledDistribution,
    ignore_deadline,
)
from suffice.space.constraints.relations import Columns
from suffice.space.domains import Domain, FeatureValue, Range, is_number, normalize_value
from suffice.space.space import Space
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.columns import DictionaryColumn, as_dictionary_column, map_column

MAX_EXACT_COST = 2e8  # steps for one exact error
MAX_ALWAYS_EXACT_ROWS = 2048  # up to here, a table is evaluated exactly at any cost
SAMPLE_SIZE = 200  # rows that stand for a table where each one costs much time
MAX_STORED_CODES = 2**25  # in one matrix of samples


class BackgroundDistribution(ABC):
    """The distribution that free features are resampled from.

    Attributes
    ----------
    over
        Its name, as in `Error.over`.
    row_count, fingerprint
        The size and the digest of its table, if it has one.
    space
        The space on which it is uniform, if it has no table.
    """

    over: str
    row_count: int | None = None
    fingerprint: Fingerprint | None = None
    space: Space | None = None

    @abstractmethod
    def can_evaluate_exactly(self, evaluator: MaskedEvaluator, points: Point, fixed: int) -> bool:
        """Return whether exact errors fit the limits on time and memory.

        Parameters
        ----------
        evaluator
            Evaluates the model.
        points
            The codes of the question's varying rows, with shape (rows, features).
        fixed
            The features that every evaluated set contains.

        Returns
        -------
        bool
        """

    @abstractmethod
    def build_exact_distributions(
        self, evaluator: MaskedEvaluator, points: Point, fixed: int, check_deadline: DeadlineCheck
    ) -> list[OutputDistribution]:
        """Build the exact output distribution of each point.

        Parameters
        ----------
        evaluator, points, fixed
            As for `can_evaluate_exactly`, which must be true of them.
        check_deadline
            Called between batches.

        Returns
        -------
        list of OutputDistribution
        """

    @abstractmethod
    def draw_samples(
        self,
        evaluator: MaskedEvaluator,
        rng: np.random.Generator,
        sample_count: int,
        row_index: int = 0,
        check_deadline: DeadlineCheck = ignore_deadline,
    ) -> Point:
        """Draw independent samples.

        Parameters
        ----------
        evaluator
            Defines the codes.
        rng
            The source of randomness.
        sample_count
            The number of samples.
        row_index
            The varying row that they are for, since a scope can differ between rows.
        check_deadline
            Called between the batches of rejection sampling.

        Returns
        -------
        ndarray
            Codes, with shape (used features, samples).
        """


def list_sample_indices(row_count: int) -> NDArray[np.intp]:
    """Return the indices of `SAMPLE_SIZE` evenly spaced rows, or of all if there are fewer."""
    size = min(row_count, SAMPLE_SIZE)
    return (2 * np.arange(size) + 1) * row_count // (2 * size)


def is_bounded(domain: Domain) -> bool:
    """Return whether `domain` has a uniform distribution."""
    return not isinstance(domain, Range) or domain.is_bounded or domain.low == domain.high


def group_equal_rows(columns: Iterable[NDArray[Any]]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first of each group of rows that are equal in `columns`, and each row's group."""
    groups: Any = 0
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        keys = groups * len(values) + codes
        _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows, groups


def to_object_array(values: Iterable[FeatureValue]) -> NDArray[Any]:
    """Return a vector of `values`, which keep their types."""
    return np.fromiter(values, object)


def _validate_number(value: FeatureValue) -> FeatureValue:
    """Return `value`, or raise `InvalidDataError` unless it is a number or missing."""
    if not (value is None or is_number(value)):
        raise InvalidDataError(f"In the background data: `Ordered` needs numbers; got {value!r}.")
    return value


class EncodedTable:
    """A table in an engine's codes, which are computed on demand and cached if they are few.

    Parameters
    ----------
    rows
        The table.
    evaluator
        Defines the codes.
    feature_count
        The number of features in the space, all of which the fingerprint covers.
    """

    def __init__(self, rows: AlignedTable, evaluator: MaskedEvaluator, feature_count: int) -> None:
        self._rows = rows
        self._evaluator = evaluator
        self._feature_count = feature_count
        self.fingerprint = Fingerprint(partial(rows.iter_fingerprint_parts, feature_count))
        self.row_count = rows.table.row_count
        self._is_cached = self.row_count * evaluator.used_features.bit_count() <= MAX_STORED_CODES
        self._output_cache = WeakKeyDictionary[MaskedEvaluator, NDArray[np.float64]]()
        self._distinct_cache: dict[tuple[int, ...], tuple[Columns, NDArray[np.intp]]] = {}
        self._number_cache: dict[int, NDArray[np.float64]] = {}

    @cached_property
    def sample(self) -> EncodedTable:
        """The table of the rows that `list_sample_indices` selects."""
        rows = self._rows.take_rows(list_sample_indices(self.row_count))
        return EncodedTable(rows, self._evaluator, self._feature_count)

    def get_codes(self, row_indices: slice | NDArray[np.intp]) -> Point:
        """Return the codes of some rows, with shape (used features, rows)."""
        if not self._is_cached:
            return self._encode_rows(self._rows.take_rows(row_indices))
        if isinstance(row_indices, slice):
            return self._all_codes[:, row_indices]
        return self._all_codes.take(row_indices, axis=1)  # indexing would make it column-major

    def get_outputs(
        self, evaluator: MaskedEvaluator, instance: Point, check_deadline: DeadlineCheck
    ) -> NDArray[Any]:
        """Return the model's outputs on the unmodified rows, computed once for each evaluator.

        Parameters
        ----------
        evaluator
            Evaluates the model.
        instance
            Any point. None of its values is used.
        check_deadline
            Called between batches.

        Returns
        -------
        ndarray
            With shape (outputs, rows).
        """
        if evaluator not in self._output_cache:
            distribution = SampledDistribution(
                evaluator, instance, self.get_codes, self.row_count, check_deadline
            )
            samples = next(distribution.iter_samples(0, [NO_TOGGLE]))
            self._output_cache[evaluator] = samples.outputs[:, 0]
        return self._output_cache[evaluator]

    def get_distinct_values(self, features: tuple[int, ...]) -> tuple[Columns, NDArray[np.intp]]:
        """Return the distinct combinations of values of `features`, and the index of each row's."""
        if features not in self._distinct_cache:
            columns = [as_dictionary_column(self._rows.read_column(f)) for f in features]
            first_rows, groups = group_equal_rows([column.codes for column in columns])
            values = {
                feature: to_object_array(map(normalize_value, dictionary))[codes[first_rows]]
                for feature, (dictionary, codes) in zip(features, columns, strict=True)
            }
            self._distinct_cache[features] = values, groups
        return self._distinct_cache[features]

    def get_numbers(self, feature: int) -> NDArray[np.float64]:
        """Return the values of a numeric feature, with NaN for missing."""
        if feature not in self._number_cache:
            column = self._rows.read_column(feature)
            if isinstance(column, DictionaryColumn):
                column = map_column(column, _validate_number, float)
            self._number_cache[feature] = np.ascontiguousarray(column)
        return self._number_cache[feature]

    @cached_property
    def _all_codes(self) -> Point:
        """The codes of every row."""
        return self._encode_rows(self._rows)

    def _encode_rows(self, rows: AlignedTable) -> Point:
        """Encode the used features of `rows`."""
        evaluator = self._evaluator
        used_features = list_members(evaluator.used_features)
        codes: Point = np.empty((len(used_features), rows.table.row_count), evaluator.code_dtype)
        for index, feature in enumerate(used_features):
            try:
                codes[index] = evaluator.encode_column(feature, rows.read_column(feature))
            except SufficeError as error:
                raise InvalidDataError(f"In the background data: {error}") from None
        return codes


class EmpiricalBackground(BackgroundDistribution):
    """Resamples the free features jointly, from one random row of a table.

    Parameters
    ----------
    over
        The name of the distribution, as in `Error.over`.
    table
        The background data.
    row_indices
        The rows to use, or `None` for all of them.

    Attributes
    ----------
    selection
        The index of those rows in `table`.
    """

    row_count: int

    def __init__(
        self, over: str, table: EncodedTable, row_indices: NDArray[np.intp] | None = None
    ) -> None:
        self.over = over
        self.row_count = table.row_count if row_indices is None else len(row_indices)
        self.fingerprint = table.fingerprint
        self.table = table
        self.selection = slice(None) if row_indices is None else row_indices

    def can_evaluate_exactly(self, evaluator: MaskedEvaluator, points: Point, fixed: int) -> bool:
        if self.row_count * evaluator.used_features.bit_count() > MAX_STORED_CODES:
            return False
        if self.row_count <= MAX_ALWAYS_EXACT_ROWS:
            return True
        return len(points) * evaluator.estimate_cost(1, self.row_count) <= MAX_EXACT_COST

    def build_exact_distributions(
        self, evaluator: MaskedEvaluator, points: Point, fixed: int, check_deadline: DeadlineCheck
    ) -> list[OutputDistribution]:
        codes = self._codes
        return [
            SampledDistribution(
                evaluator,
                instance,
                lambda batch: codes[:, batch],
                self.row_count,
                check_deadline,
                partial(self._get_outputs, evaluator, instance, check_deadline),
            )
            for instance in points
        ]

    def draw_samples(
        self,
        evaluator: MaskedEvaluator,
        rng: np.random.Generator,
        sample_count: int,
        row_index: int = 0,
        check_deadline: DeadlineCheck = ignore_deadline,
    ) -> Point:
        row_indices = rng.integers(self.row_count, size=sample_count)
        if isinstance(self.selection, slice):
            return self.table.get_codes(row_indices)
        return self.table.get_codes(self.selection[row_indices])

    @cached_property
    def _codes(self) -> Point:
        """The codes of the selected rows."""
        return self.table.get_codes(self.selection)

    def _get_outputs(
        self, evaluator: MaskedEvaluator, instance: Point, check_deadline: DeadlineCheck
    ) -> NDArray[Any]:
        """Return the outputs of the selected rows, with shape (outputs, 1, rows)."""
        outputs = self.table.get_outputs(evaluator, instance, check_deadline)
        return outputs[:, None, self.selection]
