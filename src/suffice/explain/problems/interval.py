"""The interval problem: why a row's score lies between two bounds."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.deadline import Deadline
from suffice.engines.base import Search
from suffice.exceptions import SufficeError
from suffice.explain.context import MAX_MAGNITUDE, ProblemContext
from suffice.explain.problems.base import ScoreRangeSearch
from suffice.explain.problems.cutoff import parse_threshold
from suffice.explain.problems.oracle import SufficiencyOracle
from suffice.explain.problems.single_row import SingleRowProblem, ThresholdOracle
from suffice.models.outputs.decisions import build_threshold_rival
from suffice.models.outputs.links import invert_link
from suffice.models.outputs.objectives import RawOutputs
from suffice.models.outputs.scores import Score
from suffice.results.claims import IntervalClaim
from suffice.space.domains import is_number, normalize_value


class IntervalProblem(SingleRowProblem):
    """The outcome that the score of the row of `context` stays from `low` to `high`, inclusive.

    Raises
    ------
    SufficeError
        If the score is outside.
    """

    def __init__(self, context: ProblemContext, low: float, high: float) -> None:
        score = context.score
        if context.offsets:
            score = score.add_offset(context.offsets[0])
        point = context.engine.encode_row(context.rows[0].values)
        outputs = context.engine.compute_outputs(point[None])[0]
        row_score = score.link(float(score.objective.evaluate(outputs)))
        if not low <= row_score <= high:
            actual, first, last = (_get_level(score, value) for value in (row_score, low, high))
            raise SufficeError(
                f"The {score.name} is {actual!r}, outside the range from {first!r} to {last!r}. "
                "Use `why_cutoff` to ask why it is on that side."
            )
        self._score = score
        rivals = []
        if low > -math.inf:
            raw_low = invert_link(score.link, low)
            rivals.append(build_threshold_rival(score, low, raw_low, reaches=True))
        if high < math.inf:
            raw_excess = invert_link(score.link, math.nextafter(high, math.inf))
            rivals.append(build_threshold_rival(score, high, raw_excess, reaches=False))
        super().__init__(context, point, outputs, rivals)
        self.claim = IntervalClaim(
            scores=(row_score,), low=low, high=high, **context.build_claim_fields(score)
        )

    def _build_oracle(self, deadline: Deadline, *, needs_witness: bool) -> SufficiencyOracle:
        return TwoSidedOracle(self.context, self._rivals, deadline, needs_witness=needs_witness)

    def create_range_searches(self) -> list[ScoreRangeSearch]:
        return [ScoreRangeSearch.from_score(self.context, self._score, 0)]

    def compute_scores(self, outputs: RawOutputs) -> tuple[float, ...]:
        return tuple(self._score.evaluate(outputs).tolist())

    def _is_mistake(self, outputs: RawOutputs) -> NDArray[Any]:
        wins = [rival.objective.evaluate(outputs) >= rival.win_threshold for rival in self._rivals]
        return np.asarray(np.any(wins, axis=0))


class TwoSidedOracle(ThresholdOracle):
    """A `ThresholdOracle` on a score and its negation, whose maxima are not comparable."""

    def _get_margin_target(self, search: Search) -> float:
        return search.lower_bound


def parse_interval(low: Any, high: Any, score: Score) -> tuple[float, float]:
    """Convert the user's bounds to the units of a score.

    Parameters
    ----------
    low, high
        Numbers, of which one may be infinite, or classes if `score` is ordinal.
    score
        The score that they are compared with.

    Returns
    -------
    tuple of float
        The least and the greatest float of the interval, or the indices of the classes.

    Raises
    ------
    SufficeError
        If a bound is neither, or the interval is empty or has no finite bound.
    """
    if score.ordinal_classes:
        first, last = parse_threshold(low, score), parse_threshold(high, score)
    else:
        first, last = _parse_bound("low", low, 1), _parse_bound("high", high, -1)
    if first > last:
        raise SufficeError(f"`low` must be at most `high`; got {low!r} and {high!r}.")
    if math.isinf(first) and math.isinf(last):
        raise SufficeError(f"`low` or `high` must be finite; got {low!r} and {high!r}.")
    return first, last


def _parse_bound(parameter: str, bound: Any, inward_sign: int) -> float:
    """Return `bound` as a float, rounded towards the inside of the interval."""
    value = normalize_value(bound)
    is_valid = is_number(value) and (abs(value) < MAX_MAGNITUDE or abs(value) == math.inf)
    if not is_valid or isinstance(value, bool):
        raise SufficeError(f"`{parameter}` must be a number; got {bound!r}.")
    is_outside = inward_sign * float(value) < inward_sign * value
    return math.nextafter(float(value), inward_sign * math.inf) if is_outside else float(value)


def _get_level(score: Score, value: float) -> Any:
    """Return the class that `value` stands for if `score` is ordinal, or else `value`."""
    return score.ordinal_classes[int(value)] if score.ordinal_classes else value
