"""Errors that are conditional on the constraints allowing every resampled row.

Which rows are allowed depends only on the constrained features that a set fixes. Given those, the
allowed rows are an ordinary background, on which exact errors, confidence bounds and racing hold
unchanged. So a set is measured on its own background, and no row is weighted or discarded later.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial

from suffice.algorithms.subset_selection.base import ErrorFunction
from suffice.explain.sampling.allowed_rows import ConditionalEmpiricalBackground, RowFilter
from suffice.explain.sampling.background import EmpiricalBackground
from suffice.explain.sampling.components import ComponentCache, NoAllowedRowError
from suffice.explain.sampling.estimation import HOLDOUT_SAMPLE_COUNT, ErrorEstimator
from suffice.explain.sampling.evaluation import MAX_CACHE_SIZE, ExactEvaluator
from suffice.explain.sampling.uniform import ConditionalUniformBackground, UniformBackground
from suffice.results.verdicts import Error
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.space import Row

NO_ERROR_RATE = 3.0  # in a search, that of a set with too few rows; above any screened-out set's
MIN_SUPPORT_ROW_COUNT = 30
MIN_SUPPORT_FRACTION = 0.02  # of the rows, if that is fewer
CONDITIONING_COST = 2e5  # steps to prepare the background of a set, for each row

type EvaluatorBuilder = Callable[[ErrorEstimator, int], ErrorFunction]
"""Returns an evaluator for the supersets of a set, from the estimator that is conditioned on it."""


class Conditioner:
    """Builds the estimator of each set, on the rows that the constraints allow for it.

    Parameters
    ----------
    base
        The estimator without constraints.
    constraints, rows
        The question's constraints, and its varying rows.
    needs_support
        Whether a search skips a set that leaves a table only a few rows, and not only none.

    Attributes
    ----------
    constrained
        The elements of the universe that change which rows are allowed.
    has_skipped_sets
        Whether a search has skipped a set that may have an error.
    """

    def __init__(
        self,
        base: ErrorEstimator,
        constraints: ConstraintSet,
        rows: Sequence[Row],
        needs_support: bool,
    ) -> None:
        self.base = base
        self._needs_support = needs_support
        self.has_skipped_sets = False
        background, features = base.background, constraints.features
        self._condition_background: Callable[[list[int]], EmpiricalBackground | UniformBackground]
        if isinstance(background, UniformBackground):
            cache = ComponentCache(constraints, rows, base.masked_evaluator, background.space.names)
            self._condition_background = partial(ConditionalUniformBackground, background, cache)
        else:
            assert isinstance(background, EmpiricalBackground)
            row_filter = RowFilter(background, constraints, rows)
            self._condition_background = partial(ConditionalEmpiricalBackground, row_filter)
        find_containing = base.universe.find_containing
        self.constrained = find_containing(features, 0) | find_containing(features, 1)

    def create_estimator(self, features: int) -> ErrorEstimator:
        """Return an estimator for the sets that have the same constrained members as `features`."""
        universe, row_count = self.base.universe, len(self.base.points)
        fixed = [universe.get_row_features(features | universe.given, row) for row in (0, 1)]
        background = self._condition_background([fixed[row % 2] for row in range(row_count)])
        return replace(self.base, background=background, _holdout_cache={})

    def create_evaluator(self, build: EvaluatorBuilder, features: int) -> ErrorFunction | None:
        """Return `build` of `create_estimator(features)`, or `None` if a search must skip it."""
        try:
            estimator = self.create_estimator(features)
            row_count = _count_allowed_rows(estimator)
            if row_count is None or row_count >= self._min_row_count:
                return build(estimator, features)
            self.has_skipped_sets |= row_count > 0
        except NoAllowedRowError:
            self.has_skipped_sets = True
        return None

    @cached_property
    def _min_row_count(self) -> int:
        """The fewest rows of a table on which a search compares a set. The empty set has them."""
        row_count = _count_allowed_rows(self.create_estimator(0)) if self._needs_support else 0
        return max(
            1, min(MIN_SUPPORT_ROW_COUNT, math.ceil(MIN_SUPPORT_FRACTION * (row_count or 0)))
        )


class ConditionalEvaluator:
    """An `ErrorFunction` that evaluates each set on the background that is conditioned on it.

    Parameters
    ----------
    conditioner
        Conditions the background.
    build
        Builds the evaluator on one such background.
    """

    has_lower_bounds = False  # the bounds of leaves assume that the features are independent
    step_count = 0.0  # only a search with lower bounds reads it

    def __init__(self, conditioner: Conditioner, build: EvaluatorBuilder) -> None:
        self._conditioner = conditioner
        self._create_evaluator = partial(conditioner.create_evaluator, build)
        self._error_cache: dict[int, float] = {}
        self._root = self._create_evaluator(0)
        self._latest = 0, self._root

    def evaluate_set(self, features: int) -> float:
        if features not in self._error_cache:
            self._conditioner.base.deadline()
            if len(self._error_cache) > MAX_CACHE_SIZE:
                self._error_cache.clear()
            constrained, evaluator = self._latest
            if features & self._conditioner.constrained != constrained:
                evaluator = self._create_evaluator(features)
            error = evaluator.evaluate_set(features) if evaluator else NO_ERROR_RATE
            self._error_cache[features] = error
        return self._error_cache[features]

    def evaluate_neighbors(
        self, features: int, toggled: Sequence[int], cutoff: float = 1.0
    ) -> list[float]:
        constrained = self._conditioner.constrained
        errors = {f: self.evaluate_set(features ^ 1 << f) for f in toggled if constrained >> f & 1}
        # The other neighbors have the background of `features`, and are evaluated together.
        if others := [feature for feature in toggled if feature not in errors]:
            self._conditioner.base.deadline()
            if (members := features & constrained) != self._latest[0]:
                self._latest = members, self._create_evaluator(members) if members else self._root
            if evaluator := self._latest[1]:
                other_errors = evaluator.evaluate_neighbors(features, others, cutoff)
                errors.update(zip(others, other_errors, strict=True))
        return [errors.get(feature, NO_ERROR_RATE) for feature in toggled]

    def compute_lower_bounds(self, features: int, candidates: int, max_added: int) -> list[float]:
        return [0.0] * (max_added + 1)

    def compute_quick_lower_bound(self, features: int) -> float:
        return 0.0

    def estimate_steps(self, size: int, count: int) -> float:
        base = self._conditioner.base
        candidates = base.universe.all_features & ~base.universe.given
        share = (self._conditioner.constrained & candidates).bit_count() / candidates.bit_count()
        steps = share * count * len(base.points) * CONDITIONING_COST
        if self._root:
            steps += self._root.estimate_steps(size, count)
            steps += share * count * self._root.estimate_steps(size, 1)
        return steps


class ConditionalEstimator(ErrorEstimator):
    """An `ErrorEstimator` under constraints. Its parameters are those of `Conditioner`.

    Its `background` is the unconditional one.
    """

    def __init__(
        self,
        base: ErrorEstimator,
        constraints: ConstraintSet,
        rows: Sequence[Row],
        needs_support: bool,
    ) -> None:
        super().__init__(*(getattr(base, field.name) for field in fields(base)))
        self._conditioner = Conditioner(base, constraints, rows, needs_support)

    @property
    def candidates(self) -> int:
        """Over a table, even a feature that the model does not use selects the rows."""
        constrained = self._conditioner.constrained & ~self.universe.given
        return super().candidates | (0 if self.is_uniform else constrained)

    @property
    def has_skipped_sets(self) -> bool:
        return self._conditioner.has_skipped_sets

    def condition_on(self, features: int) -> ErrorEstimator:
        return self._conditioner.create_estimator(features)

    def measure_error(
        self, features: int, attempt: int = 0, sample_count: int = HOLDOUT_SAMPLE_COUNT
    ) -> Error:
        estimator = self.condition_on(features)
        allowed_count = _count_allowed_rows(estimator)
        if allowed_count == 0:
            error = self._build_error(features, value=1.0, bound=1.0, sample_count=0)
            return replace(error, exact=False, allowed_rows=0)
        error = estimator.measure_error(features, attempt, sample_count)
        return replace(error, rows=self.background.row_count, allowed_rows=allowed_count)

    def build_exact_evaluator(self, features: int) -> ExactEvaluator:
        return ConditionalEvaluator(self._conditioner, ErrorEstimator.build_exact_evaluator)

    def build_inexact_evaluator(self, sample_count: int) -> ErrorFunction:
        return ConditionalEvaluator(self._conditioner, partial(_build_for_search, sample_count))

    def _can_evaluate_exactly(self, features: int) -> bool:
        # Fixing features leaves fewer uniform cases, but may leave a table more allowed rows.
        estimator = self.condition_on(features) if self.is_uniform else self._conditioner.base
        return estimator._can_evaluate_exactly(features)


def _build_for_search(sample_count: int, estimator: ErrorEstimator, features: int) -> ErrorFunction:
    """Build an evaluator on about `sample_count` cases: all the allowed rows, if they are fewer."""
    if (estimator.background.row_count or math.inf) <= sample_count and estimator.can_be_exact:
        return estimator.get_exact_evaluator()
    return estimator.build_inexact_evaluator(sample_count)


def _count_allowed_rows(estimator: ErrorEstimator) -> int | None:
    """Return `Error.allowed_rows` of a conditioned estimator."""
    background = estimator.background
    if isinstance(background, ConditionalEmpiricalBackground):
        return background.min_row_count
    return None
