"""Searches on a network, whose bounds include the model's own rounding error."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.bitsets import to_mask
from suffice.engines.base import Search, SearchState
from suffice.engines.networks.evaluator import NetworkEvaluator
from suffice.engines.networks.kernels import entry
from suffice.engines.networks.kernels.layout import CODE, FlatNetwork
from suffice.engines.networks.penalties import add_penalties, iterate_ordered_pairs
from suffice.engines.networks.solver import BranchAndBoundSolver
from suffice.models.outputs.objectives import LinearObjective, NonlinearObjective, RawOutputs
from suffice.space.constraints.constraint_set import NO_CONSTRAINTS, ConstraintSet
from suffice.space.domains import Domain
from suffice.space.space import Box, Row

SAFETY_FACTOR = 1.01  # on an error bound, so that a threshold still holds once the bound is added


class NetworkSearch(Search):
    """The base class of searches on a network. `witness_point` is a flattened encoded point."""

    def __init__(self, evaluator: NetworkEvaluator) -> None:
        super().__init__()
        self._decoder = self._evaluator = evaluator
        self._row: Row = ()
        self._domains: tuple[Domain, ...] | None = None
        self._constraints = NO_CONSTRAINTS

    def add_constraints(self, constraints: ConstraintSet, domains: tuple[Domain, ...]) -> None:
        self._constraints = constraints

    def estimate_increases(self, box: Box) -> Iterator[FloatArray]:
        self._prepare_box(box)
        increases, fixed = np.zeros(len(box.row)), to_mask(box.fixed, len(box.row))
        network = self._get_gain_network()
        if network is not None:
            segment_box = self._region.create_box(self._encoded_instance, fixed)
            entry.estimate_increases(network, segment_box, increases)
        yield increases

    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        self._prepare_box(box)
        self._fixed = to_mask(box.fixed, len(box.row))
        self._ordered_pairs = [
            *iterate_ordered_pairs(self._constraints, self._evaluator.encoder, box)
        ]
        self.is_converged = box.is_point
        if inner:
            self.lower_bound, self.witness_point = inner.lower_bound, inner.point
        else:
            self.lower_bound, self.witness_point = -math.inf, self._encoded_instance.ravel()
        self._start_search()

    @abstractmethod
    def _start_search(self) -> None:
        """Set both bounds from the root of the current box."""

    @abstractmethod
    def _get_gain_network(self) -> FlatNetwork | None:
        """Return a network that increases with the objective around the instance, if any does."""

    def _prepare_box(self, box: Box) -> None:
        """Encode the domains and the row of `box`, unless they are those of the last box."""
        if self._domains is not box.domains:
            self._region = self._evaluator.build_region(box.domains)
            self._domains = box.domains
        if self._row is not box.row:
            self._encoded_instance = self._evaluator.get_encoded_row(box.row)
            self._row_point = self._encoded_instance[CODE]
            self._row = box.row

    def _get_encoded_witness(self) -> FloatArray:
        """Return the witness as an encoded point."""
        assert self.witness_point is not None
        return self.witness_point.reshape(3, -1)

    def _create_solver(self, network: FlatNetwork) -> BranchAndBoundSolver:
        """Return a solver for `network` on the current box, which starts from the witness."""
        arguments = self._region, self._encoded_instance, self._fixed, self._get_encoded_witness()
        solver = BranchAndBoundSolver(network, *arguments)
        if self._ordered_pairs:
            error_bound = solver.error_bound
            penalized = add_penalties(network, self._evaluator.encoder, self._ordered_pairs)
            solver = BranchAndBoundSolver(penalized, *arguments)
            solver.error_bound = error_bound
        return solver

    def _update_incumbent(self, value: float, point: FloatArray) -> None:
        """Make the encoded `point` the witness, if `value` improves the lower bound."""
        if value > self.lower_bound:
            self.lower_bound, self.witness_point = value, point.flatten()


class LinearObjectiveSearch(NetworkSearch):
    """Maximizes a weighted sum of the raw outputs, with one solver for each box.

    Parameters
    ----------
    evaluator
        The network.
    objective
        The weights.
    """

    def __init__(self, evaluator: NetworkEvaluator, objective: LinearObjective) -> None:
        super().__init__(evaluator)
        self._objective = objective
        self._network = evaluator.get_flat_network(objective)
        self._sign = objective[0]
        self._weight_norm = sum(map(abs, objective))
        self._shift_value = evaluator.rounding.shift_value
        self.is_additive = evaluator.is_linear

    def tighten_bounds(self, target: float) -> None:
        level = self._shift_value(target, self._sign, -SAFETY_FACTOR * self._error)
        goal = self._shift_value(target, self._sign, SAFETY_FACTOR * self._error)
        self._solver.advance_search(level, goal, self._error / 2)
        self.step_count, self.is_converged = self._solver.step_count, self._solver.is_converged
        self._update_bounds()

    def compute_bounds_if_freed(self) -> FloatArray:
        if not self.is_additive:
            return super().compute_bounds_if_freed()
        self.tighten_bounds(self.lower_bound)  # one local search finds the maximum
        increases, extra_errors = np.zeros((2, len(self._fixed)))
        box = self._region.create_box(self._encoded_instance, self._fixed)
        entry.compute_bounds_if_freed(self._network, box, increases, extra_errors)
        rounding, error_bound = self._evaluator.rounding, self._solver.error_bound
        values = self._solver.lower_bound + increases
        errors = SAFETY_FACTOR * (error_bound + extra_errors)
        lower = -rounding.bound_linear_objective(-self._objective, -values, errors)
        upper = rounding.bound_linear_objective(self._objective, values, error_bound)
        return np.array([lower, upper])

    def _get_gain_network(self) -> FlatNetwork:
        return self._network

    def _start_search(self) -> None:
        self._solver = self._create_solver(self._network)
        output_error = self._solver.error_bound + self._evaluator.rounding.link_error
        self._error = output_error * self._weight_norm
        self._update_bounds()

    def _update_bounds(self) -> None:
        """Widen the solver's exact bounds by the rounding error."""
        solver = self._solver
        guaranteed_value = self._shift_value(solver.lower_bound, self._sign, -self._error)
        self._update_incumbent(guaranteed_value, solver.point)
        self.upper_bound = self._shift_value(solver.upper_bound, self._sign, self._error)


class NonlinearObjectiveSearch(NetworkSearch):
    """Maximizes a softmax probability or a class rank, by deciding one level after another.

    Each level gets a solver on a network that is non-negative wherever the objective exceeds it.
    The solver finds a better witness, or proves the level an upper bound, or ends within the
    rounding error of 0. In that case the search moves on to a higher level.

    Parameters
    ----------
    evaluator
        The network.
    objective
        The function of the raw outputs.
    """

    _level: float
    _solver: BranchAndBoundSolver | None  # of `_level`, until that is decided

    def __init__(self, evaluator: NetworkEvaluator, objective: NonlinearObjective) -> None:
        super().__init__(evaluator)
        self._objective = objective
        self._negated_objective = -objective

    def tighten_bounds(self, target: float) -> None:
        self.step_count += 1
        solver = self._solver or self._start_level(target)
        if solver is None:
            return
        previous_step_count, error = solver.step_count, self._error
        if solver.upper_bound > -error:
            solver.advance_search(-SAFETY_FACTOR * error, 0.0, error / 2)
        self.step_count += solver.step_count - previous_step_count
        outputs = self._evaluate_candidate(solver.point)
        if solver.upper_bound <= -error:
            self.upper_bound = max(self._level, self.lower_bound)
            self._solver = None
        elif self.lower_bound > self._level:
            self._solver = None
        elif solver.is_converged:
            self._skip_level(outputs)

    def _get_gain_network(self) -> FlatNetwork | None:
        outputs = self._evaluator.compute_outputs(self._encoded_instance[None]).T
        level = float(self._objective.evaluate(outputs)[0])
        return self._evaluator.build_level_network(self._objective, level)

    def _start_search(self) -> None:
        evaluator = self._evaluator
        root_solver = self._create_solver(evaluator.base_network)
        self._error_bound = np.array([root_solver.error_bound])  # of each raw output
        radius = evaluator.rounding.compute_radius(evaluator.decision_boundary, self._error_bound)
        self._error = 2 * radius.item()  # of a level network, which compares two terms
        self._solver = None
        self._min_level = -math.inf  # no lower level can be decided
        self._error_multiplier = 4.0
        outputs = self._evaluate_candidate(root_solver.point)
        if self.is_converged:
            self.upper_bound = self._bound_objective(outputs, 1)
        else:
            self.upper_bound = self._objective.upper_bound

    def _start_level(self, target: float) -> BranchAndBoundSolver | None:
        """Choose the next level, and return its solver, or None if it needs no search."""
        self._level = max(target, self.lower_bound, self._min_level)
        if self._level >= self.upper_bound:
            self.is_converged = self.upper_bound <= max(self.lower_bound, self._min_level)
            return None
        network = self._evaluator.build_level_network(self._objective, self._level)
        if network is None:
            self._skip_level(self._evaluate_candidate(self._get_encoded_witness()))
            return None
        self._evaluator.validate_size()
        self._solver = self._create_solver(network)
        return self._solver

    def _skip_level(self, outputs: RawOutputs) -> None:
        """Raise the minimum level clear of `outputs`, which are within rounding of this level."""
        self._solver, self._min_level = None, self._level
        while self._min_level <= self._level:
            if self._error_multiplier < 1e30:
                self._min_level = self._bound_objective(outputs, self._error_multiplier)
            else:
                self._min_level = self._objective.upper_bound
            self._error_multiplier *= 2

    def _bound_objective(self, outputs: RawOutputs, error_multiplier: float) -> float:
        """Return the objective's maximum within a multiple of the error bound of `outputs`."""
        errors = error_multiplier * self._error_bound
        return float(self._evaluator.rounding.bound_objective(self._objective, outputs, errors)[0])

    def _evaluate_candidate(self, point: FloatArray) -> RawOutputs:
        """Try the encoded `point` as the witness, and return its raw outputs."""
        outputs, rounding = self._evaluator.compute_outputs(point[None]).T, self._evaluator.rounding
        negated = rounding.bound_objective(self._negated_objective, outputs, self._error_bound)
        self._update_incumbent(-float(negated[0]), point)
        return outputs
