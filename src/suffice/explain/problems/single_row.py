"""Problems in which one row varies: the outcome holds while no rival reaches its threshold."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_indices, list_members
from suffice._utils.deadline import Deadline
from suffice.engines.base import Search
from suffice.engines.masking import OutputSamples
from suffice.engines.points import Point
from suffice.explain.context import ProblemContext
from suffice.explain.line_search import LineSearch
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.oracle import RowSearch, SufficiencyOracle
from suffice.explain.sampling.evaluation import ZeroOneLoss
from suffice.models.outputs.decisions import RivalObjective
from suffice.models.outputs.objectives import LinearObjective, RawOutputs
from suffice.space.space import Box

# Of the distance to a rival's threshold. Less than all of it also rules out a tie.
THRESHOLD_TARGET_FRACTION = 0.999  # of the distance from the witness to the threshold


class SingleRowProblem(ExplanationProblem):
    """An outcome of one row, which changes if any rival objective reaches its threshold.

    Parameters
    ----------
    context
        The model and the rows of the question.
    point
        The row, in the engine's encoding.
    outputs
        Its raw outputs.
    rivals
        One objective for each way in which the outcome can change.
    """

    def __init__(
        self,
        context: ProblemContext,
        point: Point,
        outputs: RawOutputs,
        rivals: Sequence[RivalObjective],
    ) -> None:
        super().__init__(context, point[None])
        self._rivals = rivals
        self._rival_values = [float(rival.objective.evaluate(outputs)) for rival in rivals]

    @abstractmethod
    def _is_mistake(self, outputs: RawOutputs) -> NDArray[Any]:
        """Return where `outputs` give a different outcome."""

    @property
    def loss(self) -> ZeroOneLoss:
        return ZeroOneLoss(self._compute_error_rates, self._is_mistake)

    def _build_oracle(self, deadline: Deadline, *, needs_witness: bool) -> SufficiencyOracle:
        return ThresholdOracle(self.context, self._rivals, deadline, needs_witness=needs_witness)

    def is_outcome_changed(
        self, outputs: RawOutputs, row_index: int, replacement_outputs: RawOutputs
    ) -> NDArray[Any]:
        return self._is_mistake(replacement_outputs)

    def compute_effects(self, features: list[int], deadline: Deadline) -> tuple[float, ...]:
        """Measure the loss of margin when one feature alone takes its worst value.

        Linked features move together. The effect of a family is the sum of its members' effects.
        """
        context, families = self.context, self.universe.families
        if families.is_trivial and not context.constraints:
            return self._compute_feature_effects(features, deadline)
        movable = families.expand(from_indices(features)) & ~context.inert_features
        members = list_members(movable & ~context.constraints.features)
        effects = np.zeros(len(self.space.names))
        effects[members] = self._compute_feature_effects(members, deadline)
        counted = set()
        for feature in list_members(movable & context.constraints.features):
            free = context.find_linked(1 << feature)
            if (key := (free, families.find_containing(1 << feature))) not in counted:
                counted.add(key)
                effects[feature] = self._compute_constrained_effect(free, deadline)
        return tuple(families.sum_by_family(effects)[features].tolist())

    def _compute_constrained_effect(self, free: int, deadline: Deadline) -> float:
        """Return the loss of margin at the worst allowed values of the model's features `free`."""
        context, maxima = self.context, []
        box = Box(context.get_domains(0), context.rows[0].values, self.space.all_features & ~free)
        for rival, value in zip(self._rivals, self._rival_values, strict=True):
            search = context.create_search(rival.objective, needs_witness=False)
            search.set_box(box)
            while search.lower_bound < search.upper_bound and not search.is_converged:
                if deadline.has_expired():
                    return math.nan
                search.tighten_bounds(search.lower_bound)
            maxima.append(max(value, search.lower_bound))
        margin = compute_min_margin(self._rivals, self._rival_values)
        return margin - compute_min_margin(self._rivals, maxima)

    def _compute_feature_effects(
        self, features: list[int], deadline: Deadline
    ) -> tuple[float, ...]:
        """Return the effect of each of some of the model's features."""
        is_linear = all(isinstance(rival.objective, LinearObjective) for rival in self._rivals)
        if is_linear or self.engine.is_exhaustive:
            maxima = self._maximize_by_increases(features, deadline)
        else:
            maxima = self._maximize_by_line_search(features, deadline)
        margin = compute_min_margin(self._rivals, self._rival_values)
        effects = [margin - compute_min_margin(self._rivals, values) for values in maxima]
        return (*effects, *[math.nan] * (len(features) - len(effects)))

    def _maximize_by_increases(self, features: list[int], deadline: Deadline) -> list[list[float]]:
        """Return each rival's maximum along each feature, or [] if the deadline expires."""
        oracle = self.create_oracle(deadline)
        fixed = self.space.all_features & ~from_indices(features)
        box = Box(self.context.get_domains(0), self.context.rows[0].values, fixed)
        estimate = oracle.estimate_increases({0: box})
        if not estimate.is_complete:
            return []
        maxima = np.array(self._rival_values)[:, None] + estimate.increases[:, features]
        return maxima.T.tolist()  # type: ignore[no-any-return]

    def _maximize_by_line_search(
        self, features: list[int], deadline: Deadline
    ) -> list[list[float]]:
        """Return each rival's maximum along each feature, until the deadline expires."""
        maxima = []
        for feature in features:
            if deadline.has_expired():
                break
            name = self.space.names[feature]
            line_search = LineSearch(self.engine, self.points[0], feature, name, deadline)
            outputs = line_search.evaluate_domain(self.context.get_domains(0)[feature])
            maxima.append(
                [float(rival.objective.evaluate(outputs).max()) for rival in self._rivals]
            )
        return maxima

    def _compute_error_rates(self, row_samples: Iterable[OutputSamples]) -> NDArray[Any]:
        """Return the probability of a different outcome, for each candidate set."""
        (samples,) = row_samples
        is_mistake = self._is_mistake(samples.outputs)
        if samples.weights is None:
            return np.asarray(np.count_nonzero(is_mistake, axis=1) / is_mistake.shape[1])
        return np.asarray(samples.weights.dot(is_mistake[0]))


def compute_min_margin(rivals: Sequence[RivalObjective], values: list[float]) -> float:
    """Return the least margin over `rivals`, whose objectives have these `values`."""
    margins = (rival.compute_margin(value) for rival, value in zip(rivals, values, strict=True))
    return min(margins, default=1.0)  # a classifier with one class has no rivals


class ThresholdOracle(SufficiencyOracle):
    """Decides whether every rival objective stays below its threshold, with a search for each.

    Parameters
    ----------
    context, deadline
        As for `SufficiencyOracle`.
    rivals
        The objectives, with their thresholds.
    needs_witness
        Whether the searches must locate their witnesses.
    """

    def __init__(
        self,
        context: ProblemContext,
        rivals: Sequence[RivalObjective],
        deadline: Deadline,
        *,
        needs_witness: bool,
    ) -> None:
        create_search = context.create_search
        searches = [create_search(rival.objective, needs_witness=needs_witness) for rival in rivals]
        super().__init__(context, [(0, search) for search in searches], deadline)
        # A subclass may use different rivals for margins, for proofs and for refutations.
        self._rivals = rivals
        self._rival_searches = list(zip(searches, rivals, strict=True))
        self._thresholds = [rival.win_threshold for rival in rivals]

    def _get_refuting_searches(self) -> Sequence[RowSearch]:
        for search, threshold in zip(self._searches, self._thresholds, strict=True):
            if search.lower_bound >= threshold:
                return [(0, search)]
        return []

    def _get_margin_target(self, search: Search) -> float:
        return max(other.lower_bound for other in self._searches)

    def _compute_current_margin(self) -> float:
        return compute_min_margin(self._rivals, [search.lower_bound for search in self._searches])

    def _find_refuting_features(self, objective_values: NDArray[np.float64]) -> NDArray[np.bool]:
        return np.asarray((objective_values >= np.array(self._thresholds)[:, None]).any(axis=0))

    def _is_refuted_at(self, objective_values: list[float]) -> bool:
        for search, threshold in zip(self._searches, self._thresholds, strict=True):
            if search.lower_bound >= threshold:
                return objective_values[0] >= threshold
        return False

    def _decide_from_bounds(self) -> bool | None:
        for search, threshold in zip(self._searches, self._thresholds, strict=True):
            if search.lower_bound >= threshold:
                return False
        for search, rival in self._rival_searches:
            if _is_undecided(search, rival):
                return None
        self.is_tie = self._compute_current_margin() == 0
        return True

    def _advance_search(self) -> bool:
        pending = [
            (search, rival)
            for search, rival in self._rival_searches
            if _is_undecided(search, rival) and not search.is_converged
        ]
        if not pending:
            return False
        # Searches alternate, unless they share buffers: a suspended one would have to restart.
        sign = -1 if self._shares_buffers else 1
        search, rival = min(
            pending, key=lambda pair: (sign * pair[0].step_count, -pair[0].lower_bound)
        )
        target = search.lower_bound + THRESHOLD_TARGET_FRACTION * (
            rival.win_threshold - search.lower_bound
        )
        is_useful = target < min(search.upper_bound, rival.win_threshold)
        search.tighten_bounds(target if is_useful else search.lower_bound)
        if not _is_undecided(search, rival):
            self._suspend_search(search)
        return True


def _is_undecided(search: Search, rival: RivalObjective) -> bool:
    """Return whether the bounds leave open that `rival` wins, or whether it can tie."""
    if rival.win_threshold < math.inf and rival.win_threshold <= search.upper_bound:
        return True
    may_tie = rival.compute_margin(search.upper_bound) == 0
    return may_tie and rival.compute_margin(search.lower_bound) > 0


class IntervalThresholdOracle(ThresholdOracle):
    """A `ThresholdOracle` whose one threshold is known only up to a rounding error.

    Parameters
    ----------
    context, deadline
        As for `SufficiencyOracle`.
    nominal
        The rival at the computed threshold, which defines the margin.
    nearest, farthest
        The rivals at the two ends of its error interval. A proof must stay below the nearest, and
        a refutation must reach the farthest.
    """

    def __init__(
        self,
        context: ProblemContext,
        nominal: RivalObjective,
        nearest: RivalObjective,
        farthest: RivalObjective,
        deadline: Deadline,
    ) -> None:
        super().__init__(context, [nearest], deadline, needs_witness=True)
        self._rivals = [nominal]
        self._thresholds = [farthest.win_threshold]
