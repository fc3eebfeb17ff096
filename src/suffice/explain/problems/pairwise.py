"""The pairwise problem: why one row ranks at least as high as another.

It is defined in Chiariello and Marques-Silva, "Formal Explanations of Black-Box Ranking Functions".
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import IntArray
from suffice._utils.deadline import Deadline
from suffice.engines.masking import OutputSamples
from suffice.engines.points import MAX_BATCH_CODES, PointVariants
from suffice.exceptions import SufficeError
from suffice.explain.context import ProblemContext
from suffice.explain.problems.base import ExplanationProblem, ScoreRangeSearch, create_score_search
from suffice.explain.problems.oracle import RowSearch, SufficiencyOracle
from suffice.explain.problems.ties import TieResolver
from suffice.explain.sampling.evaluation import ZeroOneLoss
from suffice.models.outputs.links import Link, identity
from suffice.models.outputs.objectives import RawOutputs
from suffice.results.claims import PairwiseClaim

TARGET_FRACTION = 0.99  # of a search's slack; less than all of it also rules out a tie


class PairwiseProblem(ExplanationProblem):
    """The outcome that row A, the first of `context`, scores at least as high as row B.

    Raises
    ------
    SufficeError
        If A scores lower than B.
    """

    subject_indices = (0, 1)

    def __init__(self, context: ProblemContext) -> None:
        engine, score = context.engine, context.score
        a, b = rows = context.row_values
        super().__init__(context, np.array([engine.encode_row(a), engine.encode_row(b)]))
        self._score = self._score_a = self._score_b = score
        if context.offsets:
            self._score_a, self._score_b = map(score.add_offset, context.offsets)
        scores = self.compute_scores(engine.compute_outputs(self.points).T)
        if scores[0] < scores[1]:
            classes = score.ordinal_classes
            first, second = (classes[int(value)] if classes else value for value in scores)
            raise SufficeError(
                f"The first row ranks below the second: the {score.name} is {first!r} against "
                f"{second!r}. Swap them to ask why."
            )
        offsets = context.offsets or (0.0, 0.0)
        self.tie_resolver = TieResolver(
            context, score, rows, self.points, offsets, position=0, k=1, is_inside=True
        )
        self.claim = PairwiseClaim(
            scores=scores,
            separate=context.universe.has_row_copies,
            **context.build_claim_fields(score),
        )

    @property
    def loss(self) -> ZeroOneLoss:
        return ZeroOneLoss(self._compute_error_rates)

    def _build_oracle(self, deadline: Deadline, *, needs_witness: bool) -> SufficiencyOracle:
        context, score = self.context, self._score
        if context.offsets:  # the rows have different links, so compare in the score's units
            search_a = create_score_search(context, self._score_a, -1, needs_witness=needs_witness)
            search_b = create_score_search(context, self._score_b, 1, needs_witness=needs_witness)
            return PairwiseOracle(context, [(0, search_a), (1, search_b)], deadline)
        search_a = context.create_search(score.negated_objective, needs_witness=needs_witness)
        search_b = context.create_search(score.objective, needs_witness=needs_witness)
        return PairwiseOracle(context, [(0, search_a), (1, search_b)], deadline, score.link)

    def create_range_searches(self) -> list[ScoreRangeSearch]:
        return [
            ScoreRangeSearch.from_score(self.context, self._score_a, 0),
            ScoreRangeSearch.from_score(self.context, self._score_b, 1),
        ]

    def is_outcome_changed(
        self, outputs: RawOutputs, row_index: int, replacement_outputs: RawOutputs
    ) -> NDArray[Any]:
        score_a, score_b = self.compute_scores(outputs)
        if row_index == 0:
            return self._score_a.evaluate(replacement_outputs) < score_b
        return self._score_b.evaluate(replacement_outputs) > score_a

    def compute_scores(self, outputs: RawOutputs) -> tuple[float, ...]:
        """Score the first half of the columns of `outputs` as A, and the second half as B."""
        raw = self._score.objective.evaluate(outputs).tolist()
        half = len(raw) // 2
        return (*map(self._score_a.link, raw[:half]), *map(self._score_b.link, raw[half:]))

    def compute_effects(self, features: list[int], deadline: Deadline) -> tuple[float, ...]:
        """Measure the loss of margin when an element takes the other row's values."""
        margin = self.claim.scores[0] - self.claim.scores[1]
        effects: list[float] = []
        batch_size = max(1, MAX_BATCH_CODES // self.points.size)
        for start in range(0, len(features), batch_size):
            if start and deadline.has_expired():
                break
            batch = features[start : start + batch_size]
            outputs = self._evaluate_swaps(batch)
            scores = self.compute_scores(outputs.T)
            pairs = zip(scores[: len(batch)], scores[len(batch) :], strict=True)
            effects += [margin - (score_a - score_b) for score_a, score_b in pairs]
        return (*effects, *[math.nan] * (len(features) - len(effects)))

    def _evaluate_swaps(self, features: Sequence[int]) -> NDArray[np.float64]:
        """Return the outputs of A, then of B, with each element taken from the other row."""
        partition = self.universe.families
        rows = np.repeat([0, 1], len(features))
        copy_rows, families = np.divmod(np.tile(features, 2), len(partition.names))
        source_rows = 1 - rows
        if self.universe.has_row_copies:  # a copy changes only in the row that it belongs to
            source_rows = np.where(copy_rows == rows, source_rows, rows)
        linked_swaps = self._apply_constraints(rows, families, source_rows)
        if partition.is_trivial and not linked_swaps:  # an engine can update a point for one change
            variants = PointVariants(rows, families, self.points[source_rows, families])
            return self.engine.evaluate_variants(self.points, variants)
        is_swapped = partition.family_indices == families[:, None]
        for index, members in linked_swaps.items():
            is_swapped[index, members] = True
        points = np.where(is_swapped, self.points[source_rows], self.points[rows])
        return self.engine.compute_outputs(points)

    def _apply_constraints(
        self, rows: IntArray, families: IntArray, source_rows: IntArray
    ) -> dict[int, list[int]]:
        """Cancel in `source_rows` the swaps that are not allowed, and extend others by links.

        Returns the constrained features of each swap that takes linked ones along, by its index.
        """
        context, partition, linked_swaps = self.context, self.universe.families, {}
        if not context.constraints:
            return {}
        constrained, row_values = (
            partition.find_containing(context.constraints.features),
            context.row_values,
        )
        swaps = zip(rows.tolist(), families.tolist(), source_rows.tolist(), strict=True)
        for index, (row, family, source_row) in enumerate(swaps):
            if not constrained >> family & 1:
                continue
            family_features = partition.expand(1 << family)
            features = context.find_linked(family_features)
            components = context.constraints.select_components(features)
            members = [f for part in components for f in part.feature_indices if features >> f & 1]
            values = list(row_values[row])
            for feature in members:
                values[feature] = row_values[source_row][feature]
            if not all(part.allows_row(tuple(values)) for part in components):
                source_rows[index] = row
            elif features != family_features:
                linked_swaps[index] = members
        return linked_swaps

    def _compute_error_rates(self, row_samples: Iterable[OutputSamples]) -> NDArray[Any]:
        """Return the probability that B outscores A, by sorting and without forming the pairs."""
        samples_a, samples_b = row_samples
        scores_a = self._score_a.evaluate(samples_a.outputs)
        scores_b = self._score_b.evaluate(samples_b.outputs)
        if samples_a.weights is None and samples_b.weights is None:
            candidates = zip(np.sort(scores_a), np.sort(scores_b), strict=True)
            ordered_counts = np.array([b.searchsorted(a, "right").sum() for a, b in candidates])
            pair_count = scores_a.shape[1] * scores_b.shape[1]
            return np.asarray((pair_count - ordered_counts) / pair_count)
        # Weighted cases have the same outputs for every candidate set, and differ in weight.
        descending = np.argsort(-scores_b[0])
        cumulative = samples_b.probabilities[:, descending].cumsum(axis=1)
        top_mass = np.insert(cumulative, 0, 0, axis=1)  # of the highest 0, 1, 2, ... cases of B
        higher_counts = np.searchsorted(-scores_b[0, descending], -scores_a[0])
        return np.asarray((samples_a.probabilities * top_mass[:, higher_counts]).sum(axis=1))


class PairwiseOracle(SufficiencyOracle):
    """Decides whether the minimum of A's score is at least the maximum of B's.

    The slack between the scores of the two witnesses is divided between the searches, so that
    neither has to find its exact extreme.

    Parameters
    ----------
    context, deadline
        As for `SufficiencyOracle`.
    row_searches
        The search that maximizes A's negated objective, then the one that maximizes B's objective.
    link
        Maps the objective to the score.
    is_strict
        Whether equal scores change the outcome.
    """

    def __init__(
        self,
        context: ProblemContext,
        row_searches: Sequence[RowSearch],
        deadline: Deadline,
        link: Link = identity,
        *,
        is_strict: bool = False,
    ) -> None:
        super().__init__(context, row_searches, deadline)
        self._link = link
        self._is_strict = is_strict

    def _get_witness_scores(self) -> tuple[float, float]:
        """Return the lowest score of A and the highest score of B that have been reached."""
        search_a, search_b = self._searches
        return self._link(-search_a.lower_bound), self._link(search_b.lower_bound)

    def _compute_current_margin(self) -> float:
        score_a, score_b = self._get_witness_scores()
        return 0.0 if score_a == score_b else score_a - score_b  # both may be infinite

    def _find_refuting_features(self, objective_values: NDArray[np.float64]) -> NDArray[np.bool]:
        freed_a, freed_b = self._link(-objective_values[0]), self._link(objective_values[1])
        if not self._universe.has_row_copies:
            return np.asarray(freed_a < freed_b)
        score_a, score_b = self._get_witness_scores()
        return np.concatenate([freed_a < score_b, score_a < freed_b])

    def _is_refuted_at(self, objective_values: list[float]) -> bool:
        score_a, score_b = self._link(-objective_values[0]), self._link(objective_values[1])
        return score_a < score_b or (score_a == score_b and self._is_strict)

    def _decide_from_bounds(self) -> bool | None:
        search_a, search_b = self._searches
        is_unbounded = search_a.upper_bound == math.inf or search_b.upper_bound == math.inf
        if is_unbounded and -search_a.lower_bound >= search_b.lower_bound and not self._is_strict:
            return None  # the usual state at the start of a check; this saves evaluating the link
        score_a, score_b = self._get_witness_scores()
        if score_a < score_b or (score_a == score_b and self._is_strict):
            return False
        bound_a, bound_b = self._link(-search_a.upper_bound), self._link(search_b.upper_bound)
        # Equal bounds leave open whether the scores can tie, until the witnesses do tie.
        if bound_a > bound_b or bound_a == bound_b == score_a == score_b:
            self.is_tie = bound_a == bound_b
            return True
        return None

    def _advance_search(self) -> bool:
        """Divide the slack between the witnesses among the two searches, and advance one.

        If one gap is at most half the slack, the other search gets the rest. Otherwise the search
        with fewer steps gets half. A converged search counts as the narrower one.
        """
        narrower, wider = self._searches
        if narrower.is_converged and wider.is_converged:
            return False
        gap = narrower.upper_bound - narrower.lower_bound
        other_gap = wider.upper_bound - wider.lower_bound
        if wider.is_converged or (gap > other_gap and not narrower.is_converged):
            narrower, wider, gap = wider, narrower, other_gap
        # A's search maximizes the negated objective, so this is A's witness value minus B's.
        slack = max(0.0, -(narrower.lower_bound + wider.lower_bound))
        if narrower.is_converged or (gap <= slack / 2 and gap < math.inf):
            search = wider
            allowed_gap = max(0.0, slack - gap)
        else:
            search = wider if wider.step_count <= narrower.step_count else narrower
            allowed_gap = slack / 2
        target = search.lower_bound + TARGET_FRACTION * allowed_gap
        # If the target is already met, the link rounds the slack away: find the exact extreme.
        search.tighten_bounds(target if target < search.upper_bound else search.lower_bound)
        return True
