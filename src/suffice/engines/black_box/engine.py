"""The `Engine` and `MaskedEvaluator` of black boxes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_indices
from suffice.engines.base import ClassPrediction, Engine, Search
from suffice.engines.black_box.cache import PredictionCache
from suffice.engines.black_box.cost_search import EnumerationSearch
from suffice.engines.black_box.search import ExhaustiveSearch
from suffice.engines.black_box.table import Tabulator
from suffice.engines.cost_search import CostSearch, Requirement
from suffice.engines.grid import GridEncoder
from suffice.engines.grid_masking import GridMaskedEvaluator
from suffice.engines.points import Point
from suffice.exceptions import SufficeError, format_values
from suffice.models.black_box import BlackBox
from suffice.models.class_margin import CLASS_OUTPUT, ClassMarginModel
from suffice.models.outputs.decisions import build_nondeterminism_error
from suffice.models.outputs.objectives import Objective
from suffice.models.outputs.scores import Score
from suffice.space.domains import FeatureValue, Range, is_countable
from suffice.space.moves import MoveSpace
from suffice.space.space import Box, Row, Space

MAX_CLASS_ENGINE_COUNT = 4


class BlackBoxEngine(Engine):
    """Exact bounds on finite boxes, from the model's own predictions.

    A question on a class gets an engine of its own, over a `ClassMarginModel`.

    Parameters
    ----------
    model
        The black box, with its space.
    grid
        The codes of the features' values, if they are shared with another engine.
    """

    is_exhaustive = True

    def __init__(self, model: BlackBox, grid: GridEncoder | None = None) -> None:
        self._grid = grid or GridEncoder(model.space)
        self._cache = PredictionCache(model, self._grid)
        self._tabulator = Tabulator(self._cache)
        self._margin_model = ClassMarginModel.from_model(model)
        self._class_engines: dict[int, tuple[ClassMarginModel, BlackBoxEngine]] = {}
        self.used_features = model.space.all_features
        self.fallback_reason = model.fallback_reason
        self.masked_evaluator = BlackBoxMaskedEvaluator(model, self._cache)

    def encode_row(self, row: Row) -> Point:
        return self._grid.encode_row(row)

    def decode_point(self, point: Point, box: Box) -> Row:
        return self._grid.decode_point(point)

    def compute_outputs(self, points: Point) -> NDArray[np.float64]:
        return self._cache.compute_outputs(points)

    def predict_class(self, row: Row) -> ClassPrediction:
        self._margin_model.validate_classifier()
        point = self.encode_row(row)
        columns = self._grid.decode_columns(point[None])
        class_index = int(self._margin_model.compute_outputs(columns, 1)[0, CLASS_OUTPUT])
        margin_model, engine = self._get_class_engine(class_index)
        outputs = engine.compute_outputs(point[None])[0]
        if outputs[CLASS_OUTPUT] != class_index:
            raise build_nondeterminism_error(row)
        return ClassPrediction(engine, point, outputs, margin_model.build_decision(outputs))

    def select_class(self, label: FeatureValue) -> Engine | None:
        """Return the engine of the `ClassMarginModel` of `label`; None if that is no class."""
        class_index = self._margin_model.find_class_index(label)
        return None if class_index is None else self._get_class_engine(class_index)[1]

    def build_ordinal_score(self, order: Any) -> tuple[Engine, Score]:
        score = self._margin_model.build_ordinal_score(order)
        _, engine = self._get_class_engine(0)
        return engine, score

    def get_constant_intervals(self, feature: int, domain: Range) -> None:
        """Return None, since a black box may distinguish any two numbers."""

    def validate_model_unchanged(self) -> None:
        self._cache.validate_unchanged()
        for _, engine in self._class_engines.values():
            engine._cache.validate_unchanged()

    def validate_searchable(self, space: Space, free: int) -> None:
        if space.domains is self._grid.domains and self._grid.axes:
            return
        uncountable = from_indices(
            [feature for feature, domain in enumerate(space.domains) if not is_countable(domain)]
        )
        if names := space.get_names(uncountable & free):
            raise SufficeError(
                f"{self.fallback_reason}"
                "A black box cannot be proved over a feature that is continuous or passes 2**53: "
                f"{format_values(names)}. List its values in `domains`, or hold it fixed with "
                "`given`. `short` needs neither, and measures an error in place of a proof."
            )

    def create_search(self, objective: Objective, *, needs_witness: bool) -> Search:
        return ExhaustiveSearch(
            self._cache, self._tabulator, objective, needs_witness=needs_witness
        )

    def create_cost_search(
        self, requirements: Sequence[Requirement], moves: MoveSpace
    ) -> CostSearch:
        return EnumerationSearch(self, requirements, moves)

    def compute_root_bounds(
        self, objective: Objective, box: Box, points: Point
    ) -> NDArray[np.float64]:
        return np.full(len(points), np.inf)

    def validate_predictions(self, rows: Sequence[Row]) -> None:
        """Do nothing, since every output comes from the model itself."""

    def _get_class_engine(self, class_index: int) -> tuple[ClassMarginModel, BlackBoxEngine]:
        """Return the margin model and the engine of one class. The newest few are cached."""
        entry = self._class_engines.get(class_index)
        if entry is None:
            margin_model = replace(self._margin_model, class_index=class_index)
            entry = margin_model, BlackBoxEngine(margin_model, self._grid)
            # Replace the dictionary, since another thread may be iterating over it.
            entries = [*self._class_engines.items(), (class_index, entry)]
            self._class_engines = dict(entries[-MAX_CLASS_ENGINE_COUNT:])
        return entry


class BlackBoxMaskedEvaluator(GridMaskedEvaluator):
    """Evaluates masked rows through the `cache` of `model`."""

    _cost_per_point = 200  # of a fast model

    def __init__(self, model: BlackBox, cache: PredictionCache) -> None:
        self._cache = cache
        self._grid = cache.grid
        self._dtypes = model.layout.dtypes
        if grouping := model.conventions.grouping:
            self._dtypes = [self._dtypes[columns[0]] for columns in grouping.column_indices]
        self.used_features = model.space.all_features
        self.output_count = model.output_count

    def _compute_outputs(self, points: Point) -> NDArray[np.float64]:
        return self._cache.compute_outputs(points)

    @property
    def max_points_per_call(self) -> int:
        return self._cache.limit_batch_size(min(8192, self._cache.max_batch_size))
