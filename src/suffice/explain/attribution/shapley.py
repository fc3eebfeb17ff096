"""Shapley attribution of a question, and of many rows at once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.deadline import Deadline, Progress
from suffice.engines.base import Engine
from suffice.engines.points import Point
from suffice.engines.trees.shapley.solver import MAX_TABULATED_SPLITS
from suffice.exceptions import SufficeError, Timeout, validate_count
from suffice.explain.attribution.background import (
    ListedBackground,
    ShapleyBackground,
    convert_uniform,
)
from suffice.explain.attribution.game import ShapleyGame, ShapleyValues
from suffice.explain.context import BoundModel, ProblemContext
from suffice.explain.methods.probabilistic import ProbabilisticExplainer, parse_over
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.classification import ClassificationProblem
from suffice.explain.sampling.background import BackgroundDistribution, EmpiricalBackground
from suffice.explain.sampling.background_factory import BackgroundSpec
from suffice.explain.sampling.uniform import UniformBackground
from suffice.models.outputs.raw_scores import RawScore, build_class_raw_score, build_raw_score
from suffice.models.trees import TreeEnsemble
from suffice.results.attribution import Attribution
from suffice.results.claims import Claim, IntervalClaim, PairwiseClaim
from suffice.space.space import Row, Space
from suffice.tabular.rows import UserRow

# Exact values give way to an estimate once they fall behind a schedule: the fractions of the
# timeout by which their computation must have started, and ended.
EXACT_SCHEDULE = (0.3, 0.8)
CLAIM_BACKGROUNDS = ("list", "reference")  # the values of `over` whose rows a claim has


def compute_shapley_attribution(
    problem: ExplanationProblem, deadline: Deadline, over: Any, seed: int
) -> Attribution:
    """Compute the Shapley values of a question. See `Question.compute_attribution`."""
    validate_count("seed", seed)
    explainer = ShapleyExplainer(problem, deadline, over)
    return explainer.build_attribution(explainer.compute_values(seed), seed)


class ShapleyExplainer:
    """The game of one question, for one call.

    Parameters
    ----------
    problem, deadline
        The outcome to explain, and the time limit of the call.
    over
        As for `Question.compute_attribution`, or a `BackgroundSpec`.
    space
        The space of "uniform". By default it is the problem's, bounded by the background data.

    Raises
    ------
    SufficeError
        If `over` is invalid, or there is no background.
    Timeout
        If the background is not scored in time.
    """

    def __init__(
        self, problem: ExplanationProblem, deadline: Deadline, over: Any, space: Space | None = None
    ) -> None:
        self._problem, self._deadline = problem, deadline
        self._check_deadline = partial(_check_deadline, deadline)
        if isinstance(problem, ClassificationProblem):
            self._raw_score = build_class_raw_score(problem.decision)
        else:
            self._raw_score = build_raw_score(problem.context.bound_model.score)
        self._point = problem.points[problem.subject_indices[0]]
        self._background_fields: dict[str, Any] = {}
        background = self._resolve_background(over, space)
        families = problem.context.families
        self._game = ShapleyGame(problem.engine, self._raw_score, families, background)

    def compute_values(self, seed: int) -> ShapleyValues:
        """Compute exact values if that is possible in time, and else estimate them."""
        sample_orders = partial(self._game.sample_orders, self._point, seed, self._check_deadline)
        try:
            exact = self.compute_exact_values(EXACT_SCHEDULE)
        except Timeout:
            return sample_orders()._replace(timed_out=True)
        return exact or sample_orders()

    def compute_exact_values(self, schedule: tuple[float, float] = (1, 1)) -> ShapleyValues | None:
        """Compute exact values on `schedule`, or return None if no method can."""
        check = partial(self._check_deadline, schedule=schedule)
        solved = self._game.compute_exact(self._point[None], check)
        return solved[0] if solved else self._game.enumerate_coalitions(self._point, check)

    def repeat_sampling(self, seed: int, draws: int) -> ShapleyValues:
        """Estimate the values from the first `draws` orders of `seed`, or raise `Timeout`."""
        shapley = self._game.sample_orders(self._point, seed, self._check_deadline, draws)
        if shapley.timed_out and shapley.draws < draws:
            self._check_deadline()
        return shapley

    def build_attribution(self, shapley: ShapleyValues, seed: int) -> Attribution:
        """Return the result for `shapley`, which the draws of `seed` gave if it is sampled."""
        claim, names = self._problem.claim, self._problem.context.families.names
        errors = shapley.standard_errors
        return Attribution(
            values=dict(zip(names, shapley.values.tolist(), strict=True)),
            units=self._raw_score.units,
            exact=errors is None,
            method="shapley",
            claim=claim,
            baseline=shapley.baseline,
            raw_score=shapley.raw_score,
            direction=_find_direction(claim, self._raw_score, shapley.baseline),
            standard_errors={}
            if errors is None
            else dict(zip(names, errors.tolist(), strict=True)),
            draws=shapley.draws,
            seed=0 if errors is None else int(seed),
            timed_out=shapley.timed_out,
            **self._background_fields,
        )

    def _resolve_background(self, over: Any, space: Space | None) -> ShapleyBackground:
        """Build the background that `over` names, and set the fields that describe it."""
        problem, claim = self._problem, self._problem.claim
        if isinstance(claim, PairwiseClaim):
            if over is not None:
                raise SufficeError(
                    "The Shapley values of a pair are those of moving from B to A, so they take no "
                    "background. Omit `over`."
                )
            return ListedBackground.from_points(problem.engine, problem.points[1:])
        has_data = problem.context.background_factory.has_data
        if over is None and not has_data and len(claim.rows) > 1:
            over = "list"
        if is_claim_background(over):
            points = problem.engine.encode_rows(_list_claim_rows(claim, over))
            self._background_fields = {"over": over, "rows": len(points)}
            return ListedBackground.from_points(problem.engine, points)
        if _parse_background(over).name == "contrast":
            explainer = ProbabilisticExplainer(problem, self._deadline)
            source = explainer.create_estimator(over, seed=0).background
        else:
            source = _build_distribution(problem.context, over, space)
        self._background_fields = {
            "over": source.over,
            "rows": source.row_count,
            "fingerprint": source.fingerprint,
            "space": source.space,
        }
        return _convert_distribution(problem.engine, self._point, source, self._deadline)


def is_claim_background(over: Any) -> bool:
    """Return whether `over`, which may be a table, names rows of the question itself."""
    return isinstance(over, str) and over in CLAIM_BACKGROUNDS


def compute_shapley_matrix(
    bound_model: BoundModel,
    rows: Sequence[UserRow],
    deadline: Deadline,
    over: Any,
    seed: int,
    budget_fraction: float = 1.0,
) -> FloatArray:
    """Attribute many rows. See `Explainer.compute_attributions`, and `ShapleyGame`."""
    validate_count("seed", seed)
    engine, score = bound_model.ranking
    families, check_deadline = bound_model.families, partial(_check_deadline, deadline)
    if _parse_background(over).name == "contrast":
        raise SufficeError(
            '`over="contrast"` depends on the outcome of one question. Pass those rows as `over`.'
        )
    if not rows:
        return np.zeros((0, len(families.names)))
    context = ProblemContext.from_rows(bound_model, engine, rows)
    points = engine.encode_rows(context.row_values)
    source = _build_distribution(context, over, None)
    background = _convert_distribution(engine, points[0], source, deadline)
    game = ShapleyGame(engine, build_raw_score(score), families, background, budget_fraction)
    results = game.compute_exact(points, check_deadline)
    if results is None:
        results = []
        for point in points:
            exact = game.enumerate_coalitions(point, check_deadline)
            results.append(exact or game.sample_orders(point, seed, check_deadline))
            if results[-1].timed_out:
                check_deadline()
    return np.array([result.values for result in results])


def get_shapley_units(bound_model: BoundModel) -> str:
    """Return the units of `compute_shapley_matrix`."""
    return build_raw_score(bound_model.score).units


def has_exact_shapley(bound_model: BoundModel) -> bool:
    """Return whether `compute_shapley_matrix` is exact for all rows, against any table."""
    engine, score = bound_model.ranking
    return bool(engine.shapley_solver and build_raw_score(score).weights)


def has_large_trees(bound_model: BoundModel) -> bool:
    """Return whether the exact values of each row take time for every background row."""
    trees = bound_model.model.trees if isinstance(bound_model.model, TreeEnsemble) else ()
    return any(len(tree.feature) > 2 * MAX_TABULATED_SPLITS + 1 for tree in trees)


def compile_shapley_kernels(bound_model: BoundModel) -> None:
    """Compile or load the kernels. Call it before a deadline starts, which they would use up."""
    if solver := bound_model.engine.shapley_solver:
        solver.compile_kernels()


def _parse_background(over: Any) -> BackgroundSpec:
    """Convert `over` as for an error, except that it may be "sample", and None is "data"."""
    if isinstance(over, str) and over == "sample":
        return BackgroundSpec(over)
    return parse_over("data" if over is None else over)


def _list_claim_rows(claim: Claim, over: str) -> Sequence[Row]:
    """Return the rows that one of `CLAIM_BACKGROUNDS` names, or raise `SufficeError`."""
    if over == "reference":
        if not (claim.scope and claim.scope.reference):
            raise SufficeError('`over="reference"` needs `scope=suffice.Between(reference_row)`.')
        return [claim.scope.reference]
    if len(claim.rows) == 1:
        raise SufficeError('`over="list"` needs a question on a list of at least two items.')
    return [row for index, row in enumerate(claim.rows) if index != claim.subject_index]


def _build_distribution(
    context: ProblemContext, over: Any, space: Space | None
) -> BackgroundDistribution:
    """Build a distribution that depends on no outcome and on no scope. None stands for `data`."""
    factory = context.background_factory
    if over is None and not factory.has_data:
        raise SufficeError(
            "The Shapley values of one row compare it with other rows, and there are none. Pass "
            "`Explainer(data=...)`, or a table of reference rows as `over`."
        )
    spec = _parse_background(over)
    if spec.name != "uniform":
        return factory.build_empirical(spec.name, spec.table)
    if space:
        return UniformBackground(space, context.engine.masked_evaluator)
    return factory.build_uniform(context.space, context.row_values, fixed=0)


def _convert_distribution(
    engine: Engine, point: Point, source: BackgroundDistribution, deadline: Deadline
) -> ShapleyBackground:
    """Return `source` in the form that a game takes. `point` is any point."""
    if isinstance(source, UniformBackground):
        return convert_uniform(engine, point, source)
    assert isinstance(source, EmpiricalBackground)
    check_deadline = partial(_check_deadline, deadline)
    return ListedBackground.from_empirical(engine, point, source, check_deadline)


def _check_deadline(
    deadline: Deadline, completed: float | None = None, schedule: tuple[float, float] = (1, 1)
) -> None:
    """Raise `Timeout` if the `completed` fraction of the work is behind `schedule`."""
    start, end = schedule
    fraction = start + (end - start) * (completed or 0)
    if deadline.has_expired(partial(Progress, "Computing Shapley values", completed), fraction):
        raise deadline.build_timeout_error(
            "The Shapley values were not computed", ", or pass fewer rows as `over`"
        )


def _find_direction(claim: Claim, raw_score: RawScore, baseline: float) -> int:
    """Return the sign of a change in the raw score that works towards the outcome."""
    if not isinstance(claim, IntervalClaim):
        return 1 if claim.is_above_boundary else -1
    score = claim.scores[0]
    if raw_score.link:
        baseline_score = raw_score.link(baseline) + sum(claim.offsets)
        if not claim.low <= baseline_score <= claim.high:
            return 1 if baseline_score < claim.low else -1
    # The baseline is inside too, so what matters is the end that the row is nearer to crossing.
    return 1 if score - claim.low <= claim.high - score else -1
