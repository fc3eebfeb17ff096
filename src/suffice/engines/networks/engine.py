"""The `Engine` and `MaskedEvaluator` of ReLU networks and linear models."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_indices, list_members
from suffice.engines.base import Engine, Search, WhiteBoxEngine
from suffice.engines.cost_search import CostSearch, Requirement
from suffice.engines.costs.core_guided import CoreGuidedSearch
from suffice.engines.grid import GridEncoder
from suffice.engines.grid_masking import GridMaskedEvaluator
from suffice.engines.networks import equality
from suffice.engines.networks.costs.search import NetworkCostSearch, compile_kernels
from suffice.engines.networks.evaluator import NetworkEvaluator
from suffice.engines.networks.flattening import build_requirement_network
from suffice.engines.networks.search import LinearObjectiveSearch, NonlinearObjectiveSearch
from suffice.engines.networks.shapley import LinearShapleySolver
from suffice.engines.points import Point, PointVariants
from suffice.engines.probes import build_mismatch_error, generate_probe_rows
from suffice.exceptions import SufficeError, format_values
from suffice.models.black_box import call_model
from suffice.models.network import Network
from suffice.models.outputs.objectives import LinearObjective, Objective, RawOutputs
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.space.moves import MoveSpace
from suffice.space.space import Box, Row, Space

MIN_INCREMENTAL_FEATURES = 512  # from this many, a variant is evaluated by updating the first layer
MAX_RANGE_MAGNITUDE = 1e30  # a range that reaches further counts as unbounded


class NetworkEngine(WhiteBoxEngine):
    """Bounds on a network by branch and bound, valid for any order of the library's additions.

    Its points hold the codes of a `GridEncoder`.

    Parameters
    ----------
    model
        The network.
    space
        The features and their default domains.
    preprocessor
        The map from features to the network's inputs.

    Raises
    ------
    SufficeError
        If the live model's predictions on probe rows differ from those of its parameters.
    """

    _model: Network
    has_rounding_error = True

    def __init__(self, model: Network, space: Space, preprocessor: Preprocessor) -> None:
        mappings = preprocessor.mappings
        self._model = model
        self._preprocessor = preprocessor
        self._grid = GridEncoder(space)
        self._evaluator = NetworkEvaluator(model, self._grid, preprocessor)
        self._encoder = self._evaluator.encoder
        self.rounding = self._evaluator.rounding
        self.masked_evaluator = NetworkMaskedEvaluator(self, self._grid, model)
        self.used_features = from_indices(
            [feature for feature, mapping in enumerate(mappings) if mapping.used_inputs]
        )
        samplers = [
            partial(_choose_probe_values, domain, mapping.min_value)
            for domain, mapping in zip(space.domains, mappings, strict=True)
        ]
        rows = generate_probe_rows(samplers, len(model.inputs))
        self._start_monitoring(rows)
        self._compile_kernels(Box(space.domains, rows[0], space.all_features))

    def _compile_kernels(self, box: Box) -> None:
        """Compile or load the kernels, so that no question's timeout pays for that."""
        objective = LinearObjective.from_output(0, self._model.output_count)
        search = self.create_search(objective, needs_witness=False)
        next(search.estimate_increases(box))
        search.set_box(box)
        search.tighten_bounds(search.lower_bound)
        search.compute_bounds_if_freed()
        if len(box.row) >= MIN_INCREMENTAL_FEATURES:
            point, indices = self.encode_row(box.row), np.zeros(1, np.intp)
            self.evaluate_variants(point[None], PointVariants(indices, indices, point[:1]))

    @cached_property
    def shapley_solver(self) -> LinearShapleySolver | None:
        if not self._evaluator.is_linear:
            return None
        return LinearShapleySolver(self._encoder, self._model.layers[0].weights)

    def encode_row(self, row: Row) -> Point:
        return self._grid.encode_row(row)

    def decode_point(self, point: Point, box: Box) -> Row:
        return self._evaluator.decode_point(point, box)

    def compute_outputs(self, points: Point) -> NDArray[np.float64]:
        return self._evaluator.compute_outputs(self._encoder.encode_points(points))

    def evaluate_variants(self, points: Point, variants: PointVariants) -> NDArray[np.float64]:
        if points.shape[1] >= MIN_INCREMENTAL_FEATURES:
            outputs = self._evaluator.evaluate_variants(points, variants)
            if np.isfinite(outputs).all():  # if not, the full evaluation's error names the row
                return outputs
        return super().evaluate_variants(points, variants)

    def get_constant_intervals(self, feature: int, domain: Range) -> None:
        """Return None, since a network may distinguish any two numbers."""

    def validate_searchable(self, space: Space, free: int) -> None:
        unbounded = []
        for feature in list_members(free & self.used_features):
            domain = space.domains[feature]
            if isinstance(domain, Range) and max(-domain.low, domain.high) > MAX_RANGE_MAGNITUDE:
                unbounded.append(feature)
        if unbounded:
            names = format_values(space.get_names(from_indices(unbounded)))
            raise SufficeError(
                f"A network or linear model cannot be proved over an unbounded feature: {names}. "
                "Bound it in `domains`, or hold it fixed with `given`."
            )
        if not self._evaluator.is_linear:
            self._evaluator.validate_size()

    def create_search(self, objective: Objective, *, needs_witness: bool) -> Search:
        if isinstance(objective, LinearObjective):
            return LinearObjectiveSearch(self._evaluator, objective)
        return NonlinearObjectiveSearch(self._evaluator, objective)

    def create_cost_search(
        self, requirements: Sequence[Requirement], moves: MoveSpace
    ) -> CostSearch:
        network = build_requirement_network(self._model, self._encoder, requirements)
        if network is None:
            return CoreGuidedSearch(self, requirements, moves)
        return NetworkCostSearch(self, requirements, moves, self._evaluator, network)

    def compile_cost_search(self) -> None:
        compile_kernels(self._evaluator.base_network)

    def compute_root_bounds(
        self, objective: Objective, box: Box, points: Point
    ) -> NDArray[np.float64]:
        if box.is_point:
            return self.rounding.bound_objective(objective, *self._evaluate_with_errors(points))
        encoded = self._encoder.encode_points(points)
        if not isinstance(objective, LinearObjective):
            return np.full(len(points), objective.upper_bound)
        network = self._evaluator.get_flat_network(objective)
        bounds, error_bounds = self._evaluator.bound_roots(network, box.domains, box.fixed, encoded)
        return self.rounding.bound_linear_objective(objective, bounds, error_bounds)

    def compute_error_bounds(self, points: Point) -> NDArray[np.float64]:
        return self.rounding.compute_radius(*self._evaluate_with_errors(points))

    def compute_guaranteed_values(
        self, objective: Objective, points: Point, outputs: RawOutputs
    ) -> NDArray[Any]:
        error_bounds = self._evaluator.bound_output_errors(self._encoder.encode_points(points))
        return -self.rounding.bound_objective(-objective, outputs, error_bounds)

    def find_equal_row(self, box: Box, row: Row) -> Row | None:
        return equality.find_equal_row(self._evaluator, box, row)

    def exclude_inputs(self, box: Box, row: Row) -> Iterable[Box]:
        return equality.exclude_inputs(self._encoder, box, row)

    def validate_predictions(self, rows: Sequence[Row]) -> None:
        model, link = self._model, self._model.head.link
        points = np.array([self.encode_row(row) for row in rows])
        outputs, error_bounds = self._evaluate_with_errors(points)
        if model.native_predict is None:
            return
        predictions = call_model(model.native_predict, self._encode_model_inputs(rows))
        columns = np.asarray(predictions, float).reshape(len(rows), -1).T
        for output_index, actual in enumerate(columns[-model.output_count :]):
            objective = model.head.build_objective(output_index, model.output_count)
            low = link(-self.rounding.bound_objective(-objective, outputs, error_bounds))
            high = link(self.rounding.bound_objective(objective, outputs, error_bounds))
            is_within_bounds = (low <= actual) & (actual <= high)
            if not is_within_bounds.all():
                index = is_within_bounds.argmin()
                expected = link(objective.evaluate(outputs))
                raise build_mismatch_error(actual.item(index), expected.item(index), rows[index])

    def _encode_model_inputs(self, rows: Sequence[Row]) -> NDArray[np.float64]:
        return self._preprocessor.encode_rows(rows)

    def _evaluate_with_errors(self, points: Point) -> tuple[RawOutputs, NDArray[np.float64]]:
        """Return the raw outputs, of shape (outputs, points), and each point's error bound."""
        evaluator, encoded = self._evaluator, self._encoder.encode_points(points)
        return evaluator.compute_outputs(encoded).T, evaluator.bound_output_errors(encoded)


class NetworkMaskedEvaluator(GridMaskedEvaluator):
    """Evaluates masked rows through the `engine` of `model`."""

    def __init__(self, engine: Engine, grid: GridEncoder, model: Network) -> None:
        self._engine = engine
        self._grid = grid
        self._dtypes = [float] * len(grid.domains)
        self._cost_per_point = 50 + sum(layer.weights.size for layer in model.layers) / 8
        self.output_count = model.output_count
        self.used_features = (1 << len(grid.domains)) - 1

    def _compute_outputs(self, points: Point) -> NDArray[np.float64]:
        return self._engine.compute_outputs(points)

    def _evaluate_variants(self, points: Point, variants: PointVariants) -> NDArray[np.float64]:
        return self._engine.evaluate_variants(points, variants)

    @property
    def max_points_per_call(self) -> int:
        return int(min(2**13, max(16, 2e7 / self._cost_per_point)))


def _choose_probe_values(
    domain: Domain, min_value: float, rng: np.random.Generator
) -> list[FeatureValue]:
    """Return every choice, or finite ends of a range and some numbers between them."""
    if isinstance(domain, Choices):
        return list(domain.values)
    low, high = domain.low, domain.high
    if low <= -MAX_RANGE_MAGNITUDE:
        low = max(min_value, min(high, 0) - 1)
    if high >= MAX_RANGE_MAGNITUDE:
        high = max(low, 0) + 1
    missing = [None] if domain.missing else []
    return [low, high, *rng.uniform(low, high, 6).tolist(), *missing]
