"""The cutoff problem: why a row's score reaches a threshold, or stays below it."""

import math
from typing import Any

from numpy.typing import NDArray

from suffice.exceptions import SufficeError, format_values
from suffice.explain.context import MAX_MAGNITUDE, ProblemContext
from suffice.explain.problems.base import ScoreRangeSearch
from suffice.explain.problems.single_row import SingleRowProblem
from suffice.models.outputs.decisions import build_threshold_rival
from suffice.models.outputs.links import invert_link
from suffice.models.outputs.objectives import RawOutputs
from suffice.models.outputs.scores import Score
from suffice.results.claims import ThresholdClaim
from suffice.space.domains import is_number, normalize_value


class CutoffProblem(SingleRowProblem):
    """The outcome that the score of the row of `context` stays on its side of `threshold`.

    Attributes
    ----------
    reaches_threshold : bool
        Whether the score is at least the threshold.
    """

    def __init__(self, context: ProblemContext, threshold: float) -> None:
        score = context.score
        if context.offsets:
            score = score.add_offset(context.offsets[0])
        row = context.rows[0].values
        point = context.engine.encode_row(row)
        outputs = context.engine.compute_outputs(point[None])[0]
        row_score = score.link(float(score.objective.evaluate(outputs)))
        self._score = score
        self._raw_threshold = invert_link(score.link, threshold)
        self.reaches_threshold = row_score >= threshold
        rival = build_threshold_rival(
            score, threshold, self._raw_threshold, reaches=self.reaches_threshold
        )
        super().__init__(context, point, outputs, [rival])
        self.claim = ThresholdClaim(
            scores=(row_score,), threshold=threshold, **context.build_claim_fields(score)
        )

    def create_range_searches(self) -> list[ScoreRangeSearch]:
        return [ScoreRangeSearch.from_score(self.context, self._score, 0)]

    def compute_scores(self, outputs: RawOutputs) -> tuple[float, ...]:
        return tuple(self._score.evaluate(outputs).tolist())

    def _is_mistake(self, outputs: RawOutputs) -> NDArray[Any]:
        raw = self._score.objective.evaluate(outputs)
        return raw < self._raw_threshold if self.reaches_threshold else raw >= self._raw_threshold


def parse_threshold(threshold: Any, score: Score) -> float:
    """Convert the user's threshold to the units of a score.

    Parameters
    ----------
    threshold
        A number, or a class if `score` is ordinal.
    score
        The score that it is compared with.

    Returns
    -------
    float
        The least float that is at least the number, or the index of the class.

    Raises
    ------
    SufficeError
        If `threshold` is neither.
    """
    value = normalize_value(threshold)
    if classes := score.ordinal_classes:
        if value not in classes:
            raise SufficeError(
                f"With `ordinal=True` the threshold is a class, one of {format_values(classes)}; "
                f"got {threshold!r}."
            )
        return float(classes.index(value))
    if not is_number(value) or isinstance(value, bool) or not abs(value) < MAX_MAGNITUDE:
        raise SufficeError(f"`threshold` must be a finite number; got {threshold!r}.")
    # A score is a float, so it reaches a large int exactly when it reaches the next float up.
    return float(value) if float(value) >= value else math.nextafter(float(value), math.inf)
