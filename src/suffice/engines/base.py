"""The interface of every engine, and of its searches.

An *objective* is a function of the model's raw outputs, which precede the link. A *box* gives each
free feature a domain, and each fixed feature the value of one row. A search bounds the maximum of
an objective over a box; a minimum is the maximum of the negated objective. Sets of features are
bitsets.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.cost_search import CostSearch, Requirement
from suffice.engines.costs.core_guided import CoreGuidedSearch
from suffice.engines.masking import MaskedEvaluator
from suffice.engines.points import MAX_BATCH_CODES, Point, PointVariants, find_differing_features
from suffice.engines.shapley import ShapleySolver
from suffice.models.base import Model
from suffice.models.black_box import call_model
from suffice.models.change_detection import ProbeMonitor
from suffice.models.outputs.decisions import ClassDecision
from suffice.models.outputs.objectives import Objective, RawOutputs
from suffice.models.outputs.scores import Score
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domains import Choices, Domain, Range
from suffice.space.moves import MoveSpace
from suffice.space.space import Box, Row, Space
from suffice.tabular.columns import build_column


class SearchState(NamedTuple):
    """The bounds and the witness that a search had when it left `box`."""

    box: Box
    lower_bound: float
    upper_bound: float
    point: Point | None


class PointDecoder(Protocol):
    """Anything that converts a point back to a row."""

    def decode_point(self, point: Point, box: Box) -> Row:
        """Return a row of `box` with the codes of `point`, as close to `box.row` as possible."""


class Search(ABC):
    """An anytime search for the maximum of an objective, over one box after another.

    At all times `lower_bound <= maximum <= upper_bound`, exactly, in the model's own arithmetic.
    Repeated calls of `tighten_bounds` close the gap, or set `is_converged`. A search belongs to one
    thread.

    Attributes
    ----------
    lower_bound
        A value that some point of the box, the *witness*, reaches.
    upper_bound
        A value that no point of the box exceeds.
    is_converged
        The remaining gap is the bound on the model's rounding error, and cannot be closed.
    is_additive
        The objective is a sum of one term for each feature.
    enforced_features
        In a relaxed search, the components of its constraints that every witness satisfies.
    step_count
        The work done on the current box, which does not depend on a clock.
    witness_point
        The codes of the witness, if it is known. An engine may append entries of its own.
    """

    is_additive = False
    enforced_features = 0
    _decoder: PointDecoder  # set by a subclass, unless it overrides `get_witness`
    _row_point: Point  # the codes of the box's row; likewise for `get_changed_features`

    def __init__(self) -> None:
        self.lower_bound = -math.inf
        self.upper_bound = math.inf
        self.is_converged = False
        self.step_count = 0
        self.witness_point: Point | None = None
        self._box: Box | None = None
        self._inner_states: list[SearchState] = []  # of nested boxes, the smallest first

    @property
    def progress(self) -> float | None:
        """The fraction of the box that has been searched, if that is known."""
        return None

    def add_constraints(self, constraints: ConstraintSet, domains: tuple[Domain, ...]) -> None:  # noqa: B027
        """Become a *relaxed search*, which may use constraints to guide a `ConstrainedSearch`.

        Its upper bound need then hold only for the allowed rows, and its witness need not be
        allowed. Call this before `set_box`.

        Parameters
        ----------
        constraints
            They must allow the row of every box.
        domains
            They contain those of every box.
        """

    def set_box(self, box: Box) -> None:
        """Switch to another box, with a warm start from the last one searched that lies inside it.

        Parameters
        ----------
        box
            The box. The bounds are valid for it on return.
        """
        states = self._inner_states
        if self._box is not None:
            if box.fixed == self._box.fixed and box.is_relaxation_of(self._box):
                return
            if states and states[-1].box.fixed == self._box.fixed:
                states.pop()
            states.append(
                SearchState(self._box, self.lower_bound, self.upper_bound, self.witness_point)
            )
        while states and not box.is_relaxation_of(states[-1].box):
            states.pop()
        self.restart_search(box, states[-1] if states else None)

    def restart_search(self, box: Box, inner: SearchState | None) -> None:
        """Switch to `box`, with a warm start from the state of a box inside it, if one is given."""
        self._box, self.step_count = box, 0
        self._initialize_bounds(box, inner)

    @abstractmethod
    def tighten_bounds(self, target: float) -> None:
        """Take a bounded number of steps towards `upper_bound <= target` or `lower_bound > target`.

        Parameters
        ----------
        target
            The value to compare the maximum with. It may differ between calls.
        """

    def get_witness(self) -> Row:
        """Return a row of the box that reaches `lower_bound`, close to the box's own row."""
        assert self._box is not None
        assert self.witness_point is not None
        return self._decoder.decode_point(self.witness_point, self._box)

    def get_changed_features(self) -> int:
        """Return the features in which the witness may differ from the box's row; -1 for all."""
        if self.witness_point is None:
            return -1
        instance = self._row_point
        return find_differing_features(instance, self.witness_point[: len(instance)])

    def evaluate_restored(self, features: int) -> float | None:
        """Evaluate the witness with the row's values of `features`; None unless that is cheap."""
        return None

    @abstractmethod
    def estimate_increases(self, box: Box) -> Iterator[NDArray[Any]]:
        """Estimate how much each free feature alone can raise the objective from the box's row.

        The estimate orders features, and never depends on earlier searches. For a linear objective
        or an exhaustive engine it is also reported as each feature's effect, so it must then be
        the maximum along that feature.

        Parameters
        ----------
        box
            Any box, which need not be the current one.

        Yields
        ------
        ndarray
            Arrays of shape (features,) whose sum is the estimate. A caller may stop between them.
        """

    def compute_bounds_if_freed(self) -> FloatArray:
        """Predict the bounds of the current box with each feature freed in turn.

        Returns
        -------
        ndarray
            Of shape (2, features): `lower_bound`, and a value that `upper_bound` cannot go below.
            Both are nearly exact if `is_additive`.
        """
        assert self._box is not None
        return np.full((2, len(self._box.row)), self.lower_bound)

    def release_buffers(self) -> None:  # noqa: B027
        """Let other searches use this one's memory. It keeps its witness, but may repeat work."""

    @abstractmethod
    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        """Set cheap bounds and a witness, from `inner` if given. Decide a one-point box fully."""


class ClassPrediction(NamedTuple):
    """A row's predicted class, as a `decision` on the raw `outputs` of `engine` at `point`."""

    engine: Engine
    point: Point
    outputs: FloatArray
    decision: ClassDecision


class Engine(ABC):
    """The evaluator of one model, and the factory of its searches. Threads may share it.

    Attributes
    ----------
    used_features
        The features that can change an output.
    masked_evaluator
        The evaluator for error estimation.
    is_exhaustive
        A proof scores every point of its box.
    fallback_reason
        Why the model is treated as a black box, if it might have been expected not to be.
    has_rounding_error
        The model's own outputs can differ from `compute_outputs`, within `compute_error_bounds`.
    """

    used_features: int
    masked_evaluator: MaskedEvaluator
    is_exhaustive: bool
    fallback_reason = ""
    has_rounding_error = False

    @property
    def shapley_solver(self) -> ShapleySolver | None:
        """The solver of exact Shapley values, if the model's structure allows one."""
        return None

    @abstractmethod
    def encode_row(self, row: Row) -> Point:
        """Convert a row to the engine's codes.

        Parameters
        ----------
        row
            One value for each feature, with `None` for missing.

        Returns
        -------
        Point
            An array of shape (features,).

        Raises
        ------
        SufficeError
            If the model does not accept one of the values.
        """

    def encode_rows(self, rows: Sequence[Row]) -> Point:
        """Convert rows to the engine's codes, one column at a time.

        Parameters
        ----------
        rows
            At least one row.

        Returns
        -------
        Point
            A matrix of shape (points, features).

        Raises
        ------
        SufficeError
            If the model does not accept one of the values.
        """
        columns = map(build_column, zip(*rows, strict=True))
        return np.column_stack([*starmap(self.masked_evaluator.encode_column, enumerate(columns))])

    @abstractmethod
    def decode_point(self, point: Point, box: Box) -> Row:
        """Convert a point back to a row.

        Parameters
        ----------
        point
            The codes of a point of `box`.
        box
            The box that the row must lie in.

        Returns
        -------
        Row
            Values with those codes, as close to `box.row` as possible.
        """

    @abstractmethod
    def compute_outputs(self, points: Point) -> FloatArray:
        """Evaluate the model up to its link.

        Parameters
        ----------
        points
            A matrix of shape (points, features).

        Returns
        -------
        ndarray
            Raw outputs, of shape (points, outputs).
        """

    def evaluate_variants(self, points: Point, variants: PointVariants) -> FloatArray:
        """Evaluate points that each differ from a base point in one feature.

        Parameters
        ----------
        points
            The matrix of base points.
        variants
            The changes to apply.

        Returns
        -------
        ndarray
            Raw outputs, of shape (variants, outputs).
        """
        size = max(1, MAX_BATCH_CODES // points.shape[1])
        starts = range(0, len(variants.base_indices), size)
        batches = (variants.select_slice(slice(start, start + size)) for start in starts)
        return np.concatenate([self.compute_outputs(batch.apply_to(points)) for batch in batches])

    def compute_error_bounds(self, points: Point) -> FloatArray:
        """Bound the rounding error of the model's own outputs.

        Parameters
        ----------
        points
            A matrix of shape (points, features).

        Returns
        -------
        ndarray
            A bound for each point; 0 unless `has_rounding_error`.
        """
        return np.zeros(len(points))

    def compute_guaranteed_values(
        self, objective: Objective, points: Point, outputs: RawOutputs
    ) -> NDArray[Any]:
        """Compute values that an objective reaches, however the model rounds.

        Parameters
        ----------
        objective
            A function of the raw outputs.
        points, outputs
            A matrix of points, and their raw outputs, of shape (outputs, points).

        Returns
        -------
        ndarray
            A lower bound for each point.
        """
        return objective.evaluate(outputs)

    @abstractmethod
    def predict_class(self, row: Row) -> ClassPrediction:
        """Predict the class of a row.

        Parameters
        ----------
        row
            One value for each feature.

        Returns
        -------
        ClassPrediction
            The class, with the engine on which to search for other classes.

        Raises
        ------
        SufficeError
            If the model is not a classifier.
        """

    @abstractmethod
    def build_ordinal_score(self, ordinal: Any) -> tuple[Engine, Score]:
        """Build the score that is the rank of the predicted class.

        Parameters
        ----------
        ordinal
            True for the model's own order of classes, or a permutation of them.

        Returns
        -------
        tuple
            The engine whose outputs the score reads, and the score.

        Raises
        ------
        SufficeError
            If the model is not a classifier, or `ordinal` is invalid.
        """

    @abstractmethod
    def get_constant_intervals(self, feature: int, domain: Range) -> tuple[Point, Point] | None:
        """List the intervals of a feature within which the model distinguishes no values.

        Parameters
        ----------
        feature, domain
            The feature's index, and the range to divide.

        Returns
        -------
        tuple or None
            The least and the greatest number of each interval; `None` if there is no such list.
        """

    @abstractmethod
    def validate_searchable(self, space: Space, free: int) -> None:
        """Check that a search can finish.

        Parameters
        ----------
        space
            The domains.
        free
            The features that the search's boxes may leave free.

        Raises
        ------
        SufficeError
            If the engine cannot bound the model over those domains.
        """

    @abstractmethod
    def create_search(self, objective: Objective, *, needs_witness: bool) -> Search:
        """Create a search for the maximum of an objective.

        Parameters
        ----------
        objective
            A function of the raw outputs.
        needs_witness
            If false, the search may find `lower_bound` without locating its witness.

        Returns
        -------
        Search
            A new search, which needs a call of `set_box`.
        """

    def find_cell_domains(self, point: Point, box: Box, features: list[int]) -> list[Domain]:
        """Return, for each of `features`, values of `box` that the model treats as in `point`."""
        row = self.decode_point(point, box)
        return [
            Choices((row[feature],)) if self.used_features >> feature & 1 else box.domains[feature]
            for feature in features
        ]

    def create_cost_search(
        self, requirements: Sequence[Requirement], moves: MoveSpace
    ) -> CostSearch:
        """Create a search for the cheapest row of `moves` that meets all the `requirements`."""
        return CoreGuidedSearch(self, requirements, moves)

    def compile_cost_search(self) -> None:  # noqa: B027
        """Compile or load the kernels of `create_cost_search`, so that no timeout pays for that."""

    @abstractmethod
    def compute_root_bounds(self, objective: Objective, box: Box, points: Point) -> FloatArray:
        """Compute quick upper bounds for many rows at once, without a search.

        Parameters
        ----------
        objective
            A function of the raw outputs.
        box
            The fixed features and the domains.
        points
            A matrix of points, each of which replaces `box.row` in turn.

        Returns
        -------
        ndarray
            An upper bound on the maximum for each point.
        """

    def find_equal_row(self, box: Box, row: Row) -> Row | None:
        """Find a row of a box that the model cannot distinguish from a given row.

        Parameters
        ----------
        box, row
            The box to look in, and any row.

        Returns
        -------
        Row or None
            A row of `box` with the same model inputs as `row`, if one is known.
        """
        return None

    def exclude_inputs(self, box: Box, row: Row) -> Iterable[Box]:
        """Cut the points with the model inputs of a row out of a box.

        Parameters
        ----------
        box, row
            The box must contain a point with the inputs of the row.

        Returns
        -------
        iterable of Box
            Boxes that cover every point of `box` with other inputs.
        """
        return [box]

    @abstractmethod
    def validate_predictions(self, rows: Sequence[Row]) -> None:
        """Compare the engine's outputs with the model's own predictions.

        Parameters
        ----------
        rows
            The rows to predict.

        Raises
        ------
        SufficeError
            If a prediction differs by more than the engine's error bound.
        """

    def validate_model_unchanged(self) -> None:  # noqa: B027
        """Raise `ModelChangedError` if the model no longer repeats its recorded predictions."""


class WhiteBoxEngine(Engine):
    """An engine that reads the model's parameters, and calls the model only to check itself."""

    is_exhaustive = False
    _model: Model
    _monitor: ProbeMonitor | None = None

    def predict_class(self, row: Row) -> ClassPrediction:
        decisions, point = self._model.decisions, self.encode_row(row)
        outputs = self.compute_outputs(point[None])[0]
        class_index = int(decisions[0].predict_index(outputs))
        return ClassPrediction(self, point, outputs, decisions[class_index])

    def build_ordinal_score(self, ordinal: Any) -> tuple[Engine, Score]:
        return self, self._model.build_ordinal_score(ordinal)

    def validate_model_unchanged(self) -> None:
        if self._monitor:
            self._monitor.validate_unchanged()

    @abstractmethod
    def _encode_model_inputs(self, rows: Sequence[Row]) -> FloatArray:
        """Return `rows` as the matrix of codes that `Model.native_predict` takes."""

    def _start_monitoring(self, rows: Sequence[Row]) -> None:
        """Validate the import on the probe `rows`, and keep them to detect later changes."""
        self.validate_predictions(rows)
        if self._model.native_predict is not None:
            predict = partial(call_model, self._model.native_predict)
            self._monitor = ProbeMonitor(predict, self._encode_model_inputs(rows))
