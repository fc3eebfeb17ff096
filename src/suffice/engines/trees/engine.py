"""The `Engine` of tree ensembles."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.bitsets import from_indices, to_mask
from suffice.engines.base import Search, WhiteBoxEngine
from suffice.engines.cost_search import CostSearch, Requirement
from suffice.engines.points import Point
from suffice.engines.probes import build_mismatch_error, generate_probe_rows
from suffice.engines.trees.ensemble import FlatEnsemble
from suffice.engines.trees.flattening import flatten_ensemble
from suffice.engines.trees.kernels.root_bounds import sum_best_gains
from suffice.engines.trees.masking import TreeMaskedEvaluator
from suffice.engines.trees.nonlinear_search import NonlinearSearch
from suffice.engines.trees.recourse.candidates import CellCosts
from suffice.engines.trees.recourse.kernels.search import advance_cost_search
from suffice.engines.trees.recourse.search import TreeCostSearch
from suffice.engines.trees.search import BranchAndBoundSearch
from suffice.engines.trees.shapley.solver import TreeShapleySolver
from suffice.models.black_box import call_model
from suffice.models.outputs.objectives import LinearObjective, Objective
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.trees import TreeEnsemble
from suffice.space.domains import Domain, Range
from suffice.space.moves import FeatureMoves, MoveSpace
from suffice.space.space import Box, Row, Space


class TreeEngine(WhiteBoxEngine):
    """An engine whose points hold one cell of each feature, and whose outputs are bit-exact.

    The parameters and exceptions are those of `create_engine`.

    Attributes
    ----------
    cells
        The `FeatureCells` of each feature.
    """

    _model: TreeEnsemble
    masked_evaluator: TreeMaskedEvaluator

    def __init__(self, model: TreeEnsemble, space: Space, preprocessor: Preprocessor) -> None:
        self._model, self._preprocessor = model, preprocessor
        forest, cells = flatten_ensemble(model, preprocessor)
        self.cells = cells
        self._ensemble = FlatEnsemble(forest, cells, space.domains)
        self._cell_costs = CellCosts(cells)
        split_features = np.unique(forest.nodes["feature"]).tolist()
        self.used_features = from_indices([feature for feature in split_features if feature >= 0])
        self.masked_evaluator = TreeMaskedEvaluator(forest, cells, self.used_features)
        samplers = [feature_cells.sample_probe_values for feature_cells in cells]
        probe_rows = generate_probe_rows(samplers, len(model.inputs))
        self._start_monitoring(probe_rows)
        self._probe_row = probe_rows[0]
        self._compile_kernels(Box(space.domains, self._probe_row, space.all_features))

    @cached_property
    def shapley_solver(self) -> TreeShapleySolver:
        level_count = self.masked_evaluator.level_count
        return TreeShapleySolver(self._ensemble.forest, self.used_features, level_count)

    def encode_row(self, row: Row) -> Point:
        return self._ensemble.encode_row(row)

    def decode_point(self, point: Point, box: Box) -> Row:
        return self._ensemble.decode_point(point, box)

    def compute_outputs(self, points: Point) -> FloatArray:
        return self._ensemble.compute_outputs(points)

    def get_constant_intervals(self, feature: int, domain: Range) -> tuple[Point, Point] | None:
        return self.cells[feature].get_constant_intervals(domain)

    def validate_searchable(self, space: Space, free: int) -> None:
        """Accept every box: trees have finitely many cells on any domain."""

    def create_search(self, objective: Objective, *, needs_witness: bool) -> Search:
        if isinstance(objective, LinearObjective):
            return BranchAndBoundSearch(self._ensemble, objective)
        return NonlinearSearch(self._ensemble, objective)

    def find_cell_domains(self, point: Point, box: Box, features: list[int]) -> list[Domain]:
        get_cell_domain = self._ensemble.get_cell_domain
        return [get_cell_domain(self.cells[f], point.item(f), box.domains[f]) for f in features]

    def create_cost_search(
        self, requirements: Sequence[Requirement], moves: MoveSpace
    ) -> CostSearch:
        if requirements and all(isinstance(r.objective, LinearObjective) for r in requirements):
            return TreeCostSearch(self._ensemble, self._cell_costs, requirements, moves)
        return super().create_cost_search(requirements, moves)

    def compile_cost_search(self) -> None:
        if not advance_cost_search.signatures:  # type: ignore[attr-defined]
            objective = LinearObjective.from_output(0, self._model.output_count)
            moves = MoveSpace(map(FeatureMoves, self._probe_row))
            self.create_cost_search([Requirement(objective, 0.0)], moves).run_steps()

    def compute_root_bounds(self, objective: Objective, box: Box, points: Point) -> FloatArray:
        if not isinstance(objective, LinearObjective):
            return np.full(len(points), objective.upper_bound)
        objective_forest = self._ensemble.quantize_objective(objective)
        quantized = objective_forest.objective
        gains = sum_best_gains(
            objective_forest.forest,
            quantized.gains,
            ~to_mask(box.fixed, len(self.cells)),
            np.ascontiguousarray(points.T),
            self.masked_evaluator.level_count,
        )
        return (gains + 1) / quantized.scale + quantized.offset + quantized.error_bound

    def validate_predictions(self, rows: Sequence[Row]) -> None:
        if self._model.native_predict is None:
            return
        outputs = self.compute_outputs(np.array([self.encode_row(row) for row in rows]))
        actual = self._model.compute_predictions(outputs.T).T
        native = call_model(self._model.native_predict, self._encode_model_inputs(rows))
        # A binary classifier with one output predicts two columns, of which this is the last.
        expected = np.asarray(native).reshape(len(rows), -1)[:, -actual.shape[1] :]
        if (is_mismatch := expected != actual).any():
            index, column = np.argwhere(is_mismatch)[0]
            raise build_mismatch_error(
                expected.item(index, column), actual.item(index, column), rows[index]
            )

    def _encode_model_inputs(self, rows: Sequence[Row]) -> FloatArray:
        return self._preprocessor.encode_rows(rows).astype(float)

    def _compile_kernels(self, box: Box) -> None:
        """Compile or load the kernels, so that this does not count against a question's timeout."""
        output_count = self._model.output_count
        objective = LinearObjective.from_output(output_count - 1, output_count)
        search = self.create_search(objective, needs_witness=False)
        next(search.estimate_increases(box))
        search.set_box(box)
        search.tighten_bounds(search.lower_bound)
        search.evaluate_restored(0)
        self.masked_evaluator.compile_kernels(self.encode_row(box.row))
