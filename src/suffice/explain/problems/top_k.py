"""The top-k problems: why an item is in the top k of a list, or outside it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.deadline import Deadline
from suffice.engines.masking import OutputSamples
from suffice.explain.context import ProblemContext
from suffice.explain.problems.base import ExplanationProblem, ScoreRangeSearch, create_score_search
from suffice.explain.problems.cutoff import CutoffProblem
from suffice.explain.problems.oracle import SufficiencyOracle
from suffice.explain.problems.order_statistic import OrderStatisticSearch, RivalRows, TopKOracle
from suffice.explain.problems.single_row import IntervalThresholdOracle
from suffice.explain.problems.ties import TieResolver
from suffice.explain.sampling.evaluation import ZeroOneLoss
from suffice.models.outputs.decisions import RivalObjective, build_threshold_rival
from suffice.models.outputs.links import Link, identity, invert_link
from suffice.models.outputs.objectives import RawOutputs
from suffice.results.claims import TopKClaim
from suffice.space.scope import compute_hull
from suffice.space.space import Box
from suffice.tabular.rows import UserRow

MAX_EXACT_COUNT_SIZE = 512  # the greatest item count times k for which an error can be exact


class TopKProblem(CutoffProblem):
    """The top-k outcome when only the item varies: the k-th best rival's score is a threshold.

    Parameters
    ----------
    context
        It has all the items as its rows. The `context` attribute has the item alone.
    position
        The index of the item.
    k
        The size of the top.

    Attributes
    ----------
    all_points, all_outputs : ndarray
        The encodings and the raw outputs of all the items.
    """

    claim: TopKClaim
    tie_resolver: TieResolver

    def __init__(self, context: ProblemContext, position: int, k: int) -> None:
        engine, score, rows = context.engine, context.score, context.row_values
        self._items = context.rows
        self.first_varying_index = position
        self.all_points = engine.encode_rows(rows)
        self.all_outputs = engine.compute_outputs(self.all_points).T
        scores = (score.evaluate(self.all_outputs) + (context.offsets or 0)).tolist()
        rival_scores = sorted(scores[:position] + scores[position + 1 :], reverse=True)
        threshold = rival_scores[k - 1] if k <= len(rival_scores) else -math.inf
        super().__init__(context.select_row(position), threshold)
        offsets = context.offsets or (0.0,) * len(rows)
        self.tie_resolver = TieResolver(
            context, score, rows, self.all_points, offsets, position, k, self.reaches_threshold
        )
        self.claim = TopKClaim(
            scores=tuple(scores),
            threshold=threshold,
            position=position,
            k=k,
            vary="item",
            **context.build_claim_fields(score),
        )

    @property
    def all_rows(self) -> Sequence[UserRow]:
        return self._items

    def _build_oracle(self, deadline: Deadline, *, needs_witness: bool) -> SufficiencyOracle:
        if not self.engine.has_rounding_error or self.claim.k >= len(self._items):
            return super()._build_oracle(deadline, needs_witness=needs_witness)
        nearest, farthest = self._extreme_rivals
        return IntervalThresholdOracle(self.context, self._rivals[0], nearest, farthest, deadline)

    @cached_property
    def _extreme_rivals(self) -> list[RivalObjective]:
        """The rivals at both ends of the threshold's rounding error, nearest to the item first."""
        score, reaches = self._score, self.reaches_threshold
        low, high = self.tie_resolver.bound_threshold()
        return [
            build_threshold_rival(score, bound, invert_link(score.link, bound), reaches=reaches)
            for bound in ((high, low) if reaches else (low, high))
        ]

    def compute_scores(self, outputs: RawOutputs) -> tuple[float, ...]:
        scores, position = self.claim.scores, self.claim.position
        return (*scores[:position], *super().compute_scores(outputs), *scores[position + 1 :])


class JointTopKProblem(ExplanationProblem):
    """The top-k outcome when every item varies: the item is compared with its k-th best rival.

    Parameters
    ----------
    context
        It has all the items as its rows.
    position
        The index of the item.
    k
        Less than the number of items.
    """

    def __init__(self, context: ProblemContext, position: int, k: int) -> None:
        self._item_problem = item_problem = TopKProblem(context, position, k)
        super().__init__(context, item_problem.all_points)
        self._score = context.score
        self._position = position
        self._k = k
        self._is_inside = item_problem.reaches_threshold
        self._offsets = np.array(context.offsets or [0.0] * len(context.rows))
        rival_indices = [index for index in range(len(context.rows)) if index != position]
        self._rivals = RivalRows(
            indices=rival_indices,
            rows=[context.rows[index].values for index in rival_indices],
            points=self.points[rival_indices],
            outputs=item_problem.all_outputs[:, rival_indices],
            domains=[context.get_domains(index) for index in rival_indices],
            hull=compute_hull(context.row_domains) if context.scope else self.space.domains,
        )
        self._row_order = [position, *rival_indices]
        self.subject_indices = (position,)
        self.tie_resolver = replace(
            item_problem.tie_resolver,
            item_index=position,
            row_domains=context.row_domains,
            hull=self._rivals.hull,
        )
        self.claim = replace(item_problem.claim, vary="all")
        # Compile or load the kernel here, so that it does not count against an answer's timeout.
        box = Box(self._rivals.hull, self._rivals.rows[0], self.space.all_features)
        self.engine.compute_root_bounds(self._score.objective, box, self._rivals.points[:1])

    @property
    def loss(self) -> ZeroOneLoss:
        return ZeroOneLoss(
            self._compute_error_rates,
            estimate_errors=self._estimate_error_rates,
            can_be_exact=len(self._row_order) * self._k <= MAX_EXACT_COUNT_SIZE,
            row_order=self._row_order,
        )

    def _build_oracle(self, deadline: Deadline, *, needs_witness: bool) -> SufficiencyOracle:
        context, score, offsets = self.context, self._score, self.context.offsets
        sign = -1 if self._is_inside else 1  # the direction in which the item changes the outcome
        link: Link
        if offsets:  # the rows have different links, so compare in the score's units
            item_score = score.add_offset(offsets[self._position])
            item_search = create_score_search(
                context, item_score, sign, needs_witness=needs_witness
            )
            link = identity
        else:
            objective = score.get_signed_objective(sign)
            item_search = context.create_search(objective, needs_witness=needs_witness)
            link = score.link
        rival_search = self._create_rival_search(
            -sign, applies_link=bool(offsets), needs_witness=needs_witness
        )
        item = self._position, item_search
        return TopKOracle(
            self.context, item, rival_search, deadline, link, is_inside=self._is_inside
        )

    def create_range_searches(self) -> list[ScoreRangeSearch]:
        (item_searches,) = self._item_problem.create_range_searches()
        rival_searches = ScoreRangeSearch(
            self._rivals.indices[0],
            self._create_rival_search(-1, applies_link=True, needs_witness=False),
            self._create_rival_search(1, applies_link=True, needs_witness=False),
        )
        return [item_searches._replace(row_index=self._position), rival_searches]

    def _create_rival_search(
        self, sign: int, *, applies_link: bool, needs_witness: bool
    ) -> OrderStatisticSearch:
        """Create a search that maximizes `sign` times the k-th greatest score of the rivals."""
        rank = self._k if sign > 0 else len(self.points) - self._k
        objective = self._score.get_signed_objective(sign)
        get_link = partial(self._build_rival_link, sign) if applies_link else None
        return OrderStatisticSearch(
            self.context, objective, self._rivals, rank, get_link, needs_witness=needs_witness
        )

    def _build_rival_link(self, sign: int, rivals: Any) -> Link:
        """Return the signed link, with offsets, of the rivals that a NumPy index selects."""
        offsets = np.delete(self._offsets, self._position)[rivals]
        return self._score.add_offset(offsets).get_signed_link(sign)

    def compute_scores(self, outputs: RawOutputs) -> tuple[float, ...]:
        return tuple((self._score.evaluate(outputs) + self._offsets).tolist())

    def compute_effects(self, features: list[int], deadline: Deadline) -> tuple[float, ...]:
        return self._item_problem.compute_effects(features, deadline)

    def is_outcome_changed(
        self, outputs: RawOutputs, row_index: int, replacement_outputs: RawOutputs
    ) -> NDArray[Any]:
        scores = self._score.evaluate(outputs) + self._offsets
        new_scores = self._score.evaluate(replacement_outputs) + self._offsets[row_index]
        item_scores = new_scores if row_index == self._position else scores[self._position]
        unchanged = np.sort(np.delete(scores, [row_index, self._position]))
        higher_counts = len(unchanged) - unchanged.searchsorted(item_scores, "right")
        return self._is_mistake(higher_counts + (new_scores > item_scores))

    def _is_mistake(self, higher_counts: NDArray[Any]) -> NDArray[Any]:
        """Return where the number of rivals that outscore the item gives a different outcome."""
        return np.asarray((higher_counts >= self._k) == self._is_inside)

    def _iterate_scores(
        self, row_samples: Iterable[OutputSamples]
    ) -> Iterator[tuple[NDArray[Any], OutputSamples]]:
        """Yield the scores of each row's samples, with those samples. The item is first."""
        for row_index, samples in zip(self._row_order, row_samples, strict=True):
            scores = self._score.evaluate(samples.outputs)
            if self.context.offsets:
                scores = scores + self._offsets[row_index]
            yield scores, samples

    def _estimate_error_rates(self, row_samples: Iterable[OutputSamples]) -> NDArray[Any]:
        """Compare the k-th best rival of each draw with every draw of the item."""
        row_scores = (scores for scores, _ in self._iterate_scores(row_samples))
        item_scores = np.sort(next(row_scores))  # shape (candidate_count, draw_count)
        rival_scores = np.stack(list(row_scores), axis=-1)
        rival_scores.partition(-self._k)
        candidates = zip(item_scores, rival_scores[..., -self._k], strict=True)
        outside_counts = np.array([item.searchsorted(kth).sum() for item, kth in candidates])
        pair_count = item_scores.shape[1] * rival_scores.shape[1]
        mistake_counts = outside_counts if self._is_inside else pair_count - outside_counts
        return np.asarray(mistake_counts / pair_count)

    def _compute_error_rates(self, row_samples: Iterable[OutputSamples]) -> NDArray[Any]:
        """Compute exact errors by dynamic programming over the rivals, which are independent."""
        item, *rivals = (
            np.broadcast_arrays(scores, samples.probabilities)
            for scores, samples in self._iterate_scores(row_samples)
        )
        is_mistake = self._is_mistake(np.arange(self._k + 1))
        # A row with one case has the integer 1, and the others may have floats or fractions.
        dtype = np.result_type(*{probabilities.dtype for _, probabilities in (item, *rivals)})
        errors = []
        for candidate, (item_scores, item_probabilities) in enumerate(zip(*item, strict=True)):
            # mass[j, i]: the probability that the item has case i, and j of the rivals so far
            # score higher. The last row stands for k or more.
            mass = np.zeros((self._k + 1, len(item_scores)), dtype)
            mass[0] = item_probabilities
            for rival_scores, rival_probabilities in rivals:
                order = np.argsort(rival_scores[candidate])
                splits = rival_scores[candidate, order].searchsorted(item_scores, "right")
                probabilities = rival_probabilities[candidate, order]
                higher = np.append(probabilities[::-1].cumsum()[::-1], 0)[splits]
                not_higher = np.append(0, probabilities.cumsum())[splits]
                incremented = mass[:-1] * higher
                mass[:-1] *= not_higher
                mass[1:] += incremented
            errors.append(mass[is_mistake].sum())
        return np.array(errors)
