"""The classification problem: why the model predicts a class for a row."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.deadline import Deadline
from suffice.exceptions import SufficeError
from suffice.explain.context import ProblemContext
from suffice.explain.problems.base import ScoreRangeSearch
from suffice.explain.problems.oracle import RowSearch, SufficiencyOracle
from suffice.explain.problems.single_row import (
    SingleRowProblem,
    ThresholdOracle,
    compute_min_margin,
)
from suffice.models.outputs.decisions import ClassDecision
from suffice.models.outputs.objectives import RawOutputs
from suffice.models.outputs.scores import Score
from suffice.results.claims import ClassClaim
from suffice.space.domains import FeatureValue
from suffice.space.space import Box


class ClassificationProblem(SingleRowProblem):
    """The outcome that the row of `context` keeps its predicted class.

    Attributes
    ----------
    decision : ClassDecision
        The predicted class, with its rivals.

    Raises
    ------
    SufficeError
        If the model predicts no class.
    """

    def __init__(self, context: ProblemContext) -> None:
        row = context.rows[0].values
        prediction = context.engine.predict_class(row)
        if prediction.engine is not context.engine:
            context = replace(context, engine=prediction.engine)
        self.decision = decision = prediction.decision
        super().__init__(context, prediction.point, prediction.outputs, decision.rivals)
        score = decision.probability
        effect_unit = score.measure if score else ""
        self.claim = ClassClaim(
            scores=self.compute_scores(prediction.outputs[:, None]),
            label=decision.label,
            tie=compute_min_margin(decision.rivals, self._rival_values) <= 0,
            unit="log-odds" if decision.probability_rivals else effect_unit,
            measure=score.measure if score else "class",
            **context.build_claim_fields(score),
        )

    @property
    def score(self) -> Score | None:
        return self.decision.probability

    def _build_oracle(self, deadline: Deadline, *, needs_witness: bool) -> SufficiencyOracle:
        if self.decision.probability_rivals:
            return SoftmaxOracle(self.context, self.decision, deadline)
        return super()._build_oracle(deadline, needs_witness=needs_witness)

    def create_range_searches(self) -> list[ScoreRangeSearch]:
        if self.decision.probability is None:
            raise SufficeError("This model gives a class and no score, so there are no ranges.")
        return [ScoreRangeSearch.from_score(self.context, self.decision.probability, 0)]

    def compute_scores(self, outputs: RawOutputs) -> tuple[float, ...]:
        score = self.decision.probability
        if score is None:
            return ()
        return (score.link(float(score.objective.evaluate(outputs[:, 0]))),)

    def predict_label(self, outputs: RawOutputs) -> FeatureValue:
        return self.decision.labels[int(self.decision.predict_index(outputs)[0])]

    def _is_mistake(self, outputs: RawOutputs) -> NDArray[Any]:
        return ~self.decision.is_predicted(outputs)


class SoftmaxOracle(ThresholdOracle):
    """Decides the class of a softmax from differences of logits.

    A second, slower oracle compares the probabilities themselves. It computes margins, and decides
    the checks in which rounding may make two probabilities equal.

    Parameters
    ----------
    context, deadline
        As for `SufficiencyOracle`.
    decision
        The predicted class, with its rivals in both forms.
    """

    def __init__(
        self, context: ProblemContext, decision: ClassDecision, deadline: Deadline
    ) -> None:
        super().__init__(context, decision.rivals, deadline, needs_witness=True)
        self._engine = context.engine
        self._decision = decision
        self._exact_oracle = ThresholdOracle(
            context, decision.probability_rivals, deadline, needs_witness=True
        )
        self._used_exact_oracle = False  # for the verdict of the last check

    def check_boxes(self, boxes: dict[int, Box], max_iterations: float = math.inf) -> bool | None:
        self._used_exact_oracle = False
        holds = super().check_boxes(boxes, max_iterations)
        exact_oracle = self._exact_oracle
        if holds is False and self._is_witness_spurious():
            holds = exact_oracle.check_boxes(boxes, max_iterations)
            self._used_exact_oracle = True
            self.is_tie = exact_oracle.is_tie
        elif holds and not self.is_tie and self._can_round_to_tie():
            holds_exactly = exact_oracle.check_boxes(boxes, max_iterations)
            self.is_tie = bool(holds_exactly) and exact_oracle.is_tie
        return holds

    def compute_margin(self, features: int) -> float | None:
        return self._exact_oracle.compute_margin(features)

    def _is_witness_spurious(self) -> bool:
        """Return whether the refuting witness keeps the class, because its probabilities tie."""
        ((_, search),) = super()._get_refuting_searches()
        if abs(search.lower_bound) > self._decision.tie_tolerance:
            return False
        assert search.witness_point is not None
        outputs = self._engine.compute_outputs(search.witness_point[None, : self._feature_count])
        return bool(self._decision.is_predicted(outputs[0]))

    def _can_round_to_tie(self) -> bool:
        """Return whether some rival's logit may come within the tie tolerance."""
        return any(search.upper_bound > -self._decision.tie_tolerance for search in self._searches)

    def _find_refuting_features(self, objective_values: NDArray[np.float64]) -> NDArray[np.bool]:
        return np.asarray(np.max(objective_values, axis=0) > self._decision.tie_tolerance)

    def _is_refuted_at(self, objective_values: list[float]) -> bool:
        return not self._used_exact_oracle and objective_values[0] > self._decision.tie_tolerance

    def _get_refuting_searches(self) -> Sequence[RowSearch]:
        if self._used_exact_oracle:
            return self._exact_oracle._get_refuting_searches()
        return super()._get_refuting_searches()
