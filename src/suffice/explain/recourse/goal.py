"""Goals: the reversed outcome of a question, as conditions on the outputs of one row."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray
from suffice.engines.base import Engine
from suffice.engines.black_box.engine import BlackBoxEngine
from suffice.engines.cost_search import Requirement
from suffice.engines.points import Point
from suffice.exceptions import SufficeError, format_values
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.problems.classification import ClassificationProblem
from suffice.models.base import Model
from suffice.models.outputs.decisions import SMALLEST_POSITIVE, ClassDecision, RivalObjective
from suffice.models.outputs.links import invert_link
from suffice.models.outputs.objectives import RawOutputs
from suffice.models.outputs.scores import Score
from suffice.models.outputs.softmax import SoftmaxObjective
from suffice.results.claims import IntervalClaim, PairwiseClaim, ThresholdClaim, TopKClaim
from suffice.space.domains import FeatureValue
from suffice.space.space import Row

PROBABILITY_SLACK = 1e-4  # far exceeds the rounding error of a probability

type Conjunction = tuple[Requirement, ...]


class Alternative(NamedTuple):
    """One way to reach a goal.

    Attributes
    ----------
    necessary
        Every row that reaches the goal in this way meets them. They are linear where possible.
    sufficient
        Every row that meets them reaches the goal.
    is_exact
        Whether those are necessary too. If not, they ask for a rounding error bound more.
    """

    necessary: Conjunction
    sufficient: Conjunction
    is_exact: bool = True


@dataclass(frozen=True)
class Goal:
    """The condition on one row of `problem` that reverses its outcome: any of `alternatives`.

    Attributes
    ----------
    problem : ExplanationProblem
    engine : Engine
        The engine whose outputs the requirements read.
    row_index : int
        The row that changes, among those that vary.
    alternatives : tuple of Alternative
    is_class_reached : callable or None
        The model's own decision, if the goal is a class without a margin.
    tie_rows : tuple of Row
        On an engine with a rounding error, the rivals with which an exact tie reaches the goal.
    """

    problem: ExplanationProblem
    engine: Engine
    row_index: int
    alternatives: tuple[Alternative, ...]
    is_class_reached: Callable[[RawOutputs], BoolArray] | None = None
    tie_rows: tuple[Row, ...] = ()

    def is_reached(self, row: Row) -> bool:
        """Return whether `row` reaches the goal, however the model rounds."""
        point = self.engine.encode_row(row)
        if self.compute_mask(point[None])[0]:
            return True
        return bool(self.tie_rows) and self.problem.is_changed_by_tie(point)

    def compute_mask(self, points: Point) -> BoolArray:
        """Return which of a matrix of `points` reach the goal, except by a tie with `tie_rows`."""
        engine = self.engine
        outputs = engine.compute_outputs(points).T
        if self.is_class_reached and not engine.has_rounding_error:
            return self.is_class_reached(outputs)
        mask = np.zeros(len(points), bool)
        for alternative in self.alternatives:
            is_met = np.ones(len(points), bool)
            for objective, threshold in alternative.sufficient:
                is_met &= engine.compute_guaranteed_values(objective, points, outputs) >= threshold
            mask |= is_met
        return mask


def create_goal(
    problem: ExplanationProblem,
    row_index: int | None = None,
    *,
    margin: float = 0.0,
    to_class: FeatureValue = None,
) -> Goal:
    """Create the goal of reversing the outcome of `problem`, with all rows but one fixed.

    Parameters
    ----------
    problem
        The outcome.
    row_index
        The row that changes, among those that vary. By default, the last subject.
    margin, to_class
        As for `Question.find_recourse`.

    Raises
    ------
    SufficeError
        If `to_class` is not another class of a question on a class.
    """
    row_index = problem.subject_indices[-1] if row_index is None else row_index
    if isinstance(problem, ClassificationProblem):
        goal = _create_class_goal(problem, margin, to_class)
    elif to_class is not None:
        raise SufficeError(
            f"`to_class` is {to_class!r}, but this question is not about a class. Omit it, or ask "
            "`why_class`."
        )
    else:
        goal = _create_score_goal(problem, row_index, margin)
    attainable = (
        alternative
        for alternative in goal.alternatives
        if all(requirement.threshold < math.inf for requirement in alternative.necessary)
    )
    return replace(goal, alternatives=tuple(attainable))


def _create_score_goal(problem: ExplanationProblem, row_index: int, margin: float) -> Goal:
    """Create the goal of moving a score across a threshold, a rival's score or a range's end."""
    claim, engine = problem.claim, problem.engine
    index = problem.first_varying_index + row_index
    score = problem.context.score
    if claim.offsets:
        score = score.add_offset(claim.offsets[index])

    def build_alternative(sign: int, low: float, high: float, *, is_strict: bool) -> Alternative:
        """Require `sign` times the score to pass a boundary that lies from `low` to `high`."""
        distance = max(margin, SMALLEST_POSITIVE if is_strict else 0.0)
        near, far = (low, high) if sign > 0 else (high, low)
        necessary = (_require_distance(score, sign, near, distance),)
        if near == far:
            return Alternative(necessary, necessary)
        return Alternative(necessary, (_require_distance(score, sign, far, distance),), False)

    if isinstance(claim, IntervalClaim):
        ends = (-1, claim.low), (1, claim.high)
        alternatives = [build_alternative(sign, end, end, is_strict=True) for sign, end in ends]
        return Goal(problem, engine, row_index, tuple(alternatives))
    if isinstance(claim, PairwiseClaim):
        boundary, sign = claim.scores[1 - index], 1 if index else -1
    else:
        assert isinstance(claim, ThresholdClaim | TopKClaim)
        boundary, sign = claim.threshold, -1 if claim.scores[index] >= claim.threshold else 1
    is_strict = sign < 0 or isinstance(claim, PairwiseClaim)
    low = high = boundary
    if problem.tie_resolver and engine.has_rounding_error and math.isfinite(boundary):
        low, high = replace(problem.tie_resolver, position=index).bound_threshold()
    tie_rows: list[Row] = []
    if isinstance(claim, TopKClaim) and low < high and not (is_strict or margin):
        rivals = zip(claim.rows, claim.scores, strict=True)
        tie_rows = [row for row, rival_score in rivals if rival_score == boundary]
    alternative = build_alternative(sign, low, high, is_strict=is_strict)
    return Goal(problem, engine, row_index, (alternative,), tie_rows=tuple(tie_rows))


def _require_distance(score: Score, sign: int, boundary: float, distance: float) -> Requirement:
    """Require `sign * (score - boundary) >= distance`, exactly as floats compute it."""
    link = score.get_signed_link(sign)
    threshold = invert_link(lambda raw: link(raw) - sign * boundary, distance)
    return Requirement(score.get_signed_objective(sign), threshold)


def _create_class_goal(problem: ClassificationProblem, margin: float, to_class: Any) -> Goal:
    """Create the goal that any class beats the predicted one, or that `to_class` beats all."""
    engine, decision = problem.engine, problem.decision
    if to_class is None:
        alternatives = tuple(
            _build_wins(engine, [(decision, rival_index)], margin)
            for rival_index in range(len(decision.rivals))
        )
        is_changed = None if margin else lambda outputs: ~decision.is_predicted(outputs)
        return Goal(problem, engine, 0, alternatives, is_changed)
    if to_class == decision.label:
        raise SufficeError(f"`to_class` is {to_class!r}, which the model already predicts.")
    bound_model = problem.context.bound_model
    if isinstance(bound_model.engine, BlackBoxEngine):
        if class_engine := bound_model.engine.select_class(to_class):
            requirements = (Requirement(-decision.rivals[0].objective, margin),)
            return Goal(problem, class_engine, 0, (Alternative(requirements, requirements),))
    elif to_class in decision.labels:
        assert isinstance(bound_model.model, Model)
        decisions, winner = bound_model.model.decisions, decision.labels.index(to_class)
        contests = [
            (other, winner - (winner > index))
            for index, other in enumerate(decisions)
            if index != winner
        ]
        is_predicted = None if margin else decisions[winner].is_predicted
        return Goal(problem, engine, 0, (_build_wins(engine, contests, margin),), is_predicted)
    raise SufficeError(
        f"`to_class` must be one of the classes {format_values(decision.labels)}; got {to_class!r}."
    )


def _build_wins(
    engine: Engine, contests: Sequence[tuple[ClassDecision, int]], margin: float
) -> Alternative:
    """Require that, in each decision of `contests`, the rival at its index wins by `margin`."""
    necessary: list[Requirement] = []
    sufficient: list[Requirement] = []
    for decision, rival_index in contests:
        rival, tolerance = decision.rivals[rival_index], decision.tie_tolerance
        if decision.probability_rivals and margin:
            exact = _require_win(decision.probability_rivals[rival_index], margin)
            min_lead = max(rival.win_threshold, _bound_logit_lead(exact))
            necessary.append(Requirement(rival.objective, min_lead))
            sufficient.append(exact)
            continue
        necessary.append(_require_win(rival, margin))
        if not tolerance:
            sufficient.append(necessary[-1])
        elif engine.has_rounding_error:
            sufficient.append(Requirement(rival.objective, math.nextafter(tolerance, math.inf)))
        else:  # rounding can tie the probabilities of different logits
            sufficient.append(_require_win(decision.probability_rivals[rival_index], margin))
    return Alternative(
        tuple(necessary), tuple(sufficient), margin > 0 or not engine.has_rounding_error
    )


def _bound_logit_lead(requirement: Requirement) -> float:
    """Bound the difference of two logits, given a `requirement` on that of their probabilities."""
    lead = min(requirement.threshold, 1.0) - PROBABILITY_SLACK
    if not isinstance(requirement.objective, SoftmaxObjective) or lead <= 0:
        return -math.inf
    # The probabilities sum to at most 1, so their ratio is at least (1 + lead) / (1 - lead).
    return 2 * math.atanh(lead) * requirement.objective.softmax.divisor


def _require_win(rival: RivalObjective, margin: float) -> Requirement:
    """Require that `rival` wins, and leads by `margin` in the units of its `compute_margin`."""
    threshold = rival.win_threshold
    if margin:
        threshold = max(threshold, invert_link(lambda raw: -rival.compute_margin(raw), margin))
    return Requirement(rival.objective, threshold)
