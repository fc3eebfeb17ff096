"""The rows of a table that the constraints allow once they take a question's fixed features."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray
from suffice.engines.masking import MaskedEvaluator, OutputDistribution
from suffice.engines.points import Point
from suffice.explain.sampling.background import EmpiricalBackground, to_object_array
from suffice.explain.sampling.distributions import (
    DeadlineCheck,
    SampledDistribution,
    ignore_deadline,
)
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.relations import OrderedRelation, Relation
from suffice.space.domains import FeatureValue
from suffice.space.space import Row

MAX_CACHED_MASK_BYTES = 2**26


class RowFilter:
    """Tests `constraints` on each row of `background`, mixed with one of a question's `rows`."""

    def __init__(
        self, background: EmpiricalBackground, constraints: ConstraintSet, rows: Sequence[Row]
    ) -> None:
        self.background = background
        self._constraints = constraints
        self._rows = rows
        self._masks: dict[Hashable, BoolArray] = {}

    def compute_mask(self, row_index: int, fixed: int) -> BoolArray:
        """Return whether each row is allowed with the features `fixed` of one question's row."""
        row, row_count = self._rows[row_index], self.background.row_count
        is_allowed = np.ones(row_count, bool)
        for relation in self._constraints.relations:
            values = {
                feature: row[feature] for feature in relation.features if fixed >> feature & 1
            }
            if len(values) == len(relation.features):
                continue  # the question's rows are allowed
            key = relation, *values.items()
            if (mask := self._masks.get(key)) is None:
                if len(self._masks) * row_count > MAX_CACHED_MASK_BYTES:
                    self._masks.clear()
                mask = self._masks[key] = self._evaluate_relation(relation, values)
            is_allowed &= mask
        return is_allowed

    def _evaluate_relation(self, relation: Relation, values: dict[int, FeatureValue]) -> BoolArray:
        """Return whether each row satisfies `relation` once it takes `values`."""
        table, selection = self.background.table, self.background.selection
        if isinstance(relation, OrderedRelation):
            shape = self.background.row_count
            numbers = {
                feature: np.full(shape, values[feature], float)
                if feature in values
                else table.get_numbers(feature)[selection]
                for feature in relation.features
            }
            return relation.compute_mask(numbers)
        # The other relations test rows one by one, so they get each distinct combination once.
        distinct, groups = table.get_distinct_values(tuple(relation.features))
        count = len(distinct[relation.features[0]])
        constants = {f: to_object_array([value]).repeat(count) for f, value in values.items()}
        return relation.compute_mask({**distinct, **constants})[groups[selection]]


class ConditionalEmpiricalBackground(EmpiricalBackground):
    """Resamples each of a question's rows from the rows of a table that leave it allowed.

    It serves only the sets that fix the same constrained features.

    Parameters
    ----------
    row_filter
        Finds those rows.
    fixed
        The model's features that are fixed in each of the question's rows.

    Attributes
    ----------
    row_count, min_row_count
        The greatest and the least number of those rows, over the question's rows.
    """

    def __init__(self, row_filter: RowFilter, fixed: Sequence[int]) -> None:
        super().__init__(row_filter.background.over, row_filter.background.table)
        self._filter = row_filter
        self._fixed = fixed
        masks = map(row_filter.compute_mask, range(len(fixed)), fixed, strict=True)
        counts = [int(np.count_nonzero(mask)) for mask in masks]
        self.row_count, self.min_row_count = max(counts), min(counts)

    def build_exact_distributions(
        self, evaluator: MaskedEvaluator, points: Point, fixed: int, check_deadline: DeadlineCheck
    ) -> list[OutputDistribution]:
        distributions = []
        for row_index, instance in enumerate(points):
            rows = self._list_allowed_rows(row_index)
            read_samples = partial(self._read_codes, rows)
            distributions.append(
                SampledDistribution(evaluator, instance, read_samples, len(rows), check_deadline)
            )
        # The rows advance together, so they need one batch size.
        batch_size = min(distribution.candidate_batch_size for distribution in distributions)
        for distribution in distributions:
            distribution.candidate_batch_size = batch_size
        return list(distributions)

    def draw_samples(
        self,
        evaluator: MaskedEvaluator,
        rng: np.random.Generator,
        sample_count: int,
        row_index: int = 0,
        check_deadline: DeadlineCheck = ignore_deadline,
    ) -> Point:
        return self.table.get_codes(rng.choice(self._list_allowed_rows(row_index), sample_count))

    def _list_allowed_rows(self, row_index: int) -> NDArray[np.intp]:
        """Return the indices in `table` of the rows that one question's row is resampled from."""
        selection = self._filter.background.selection
        mask = self._filter.compute_mask(row_index, self._fixed[row_index])
        return np.flatnonzero(mask) if isinstance(selection, slice) else selection[mask]

    def _read_codes(self, rows: NDArray[np.intp], batch: slice) -> Point:
        """Return the codes of a slice of `rows`."""
        return self.table.get_codes(rows[batch])
