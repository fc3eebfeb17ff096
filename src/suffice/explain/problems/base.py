"""The interface between a question's outcome and the methods that explain it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from suffice._utils.deadline import Deadline
from suffice.engines.base import Search
from suffice.engines.points import Point
from suffice.engines.scaled import ScaledSearch
from suffice.exceptions import SufficeError
from suffice.explain.context import ProblemContext
from suffice.explain.problems.oracle import SufficiencyOracle
from suffice.explain.problems.ties import TieResolver
from suffice.explain.sampling.evaluation import ZeroOneLoss
from suffice.models.outputs.objectives import RawOutputs
from suffice.models.outputs.scores import Score
from suffice.results.claims import Claim
from suffice.space.domains import FeatureValue, normalize_value
from suffice.space.space import Box, FeatureName
from suffice.tabular.rows import UserRow


class ScoreRangeSearch(NamedTuple):
    """The searches for the minimum and the maximum of a score in the box of one row."""

    row_index: int
    minimum_search: Search  # maximizes the negated score
    maximum_search: Search

    @classmethod
    def from_score(cls, context: ProblemContext, score: Score, row_index: int) -> Self:
        """Create both searches, without witnesses."""
        minimum_search = create_score_search(context, score, -1, needs_witness=False)
        maximum_search = create_score_search(context, score, 1, needs_witness=False)
        return cls(row_index, minimum_search, maximum_search)


def create_score_search(
    context: ProblemContext, score: Score, sign: int, *, needs_witness: bool
) -> Search:
    """Create a search that maximizes `sign` times `score`, with bounds in the score's units."""
    search = context.create_search(score.get_signed_objective(sign), needs_witness=needs_witness)
    return ScaledSearch(search, score.get_signed_link(sign))


class ExplanationProblem(ABC):
    """An outcome of the model on some rows, in the forms that the explanation methods need.

    A row index counts the rows that vary, and a matrix of `outputs` has one column for each of
    them. A set of features is a bitset over `universe`.

    Attributes
    ----------
    context : ProblemContext
    engine, space, universe
        Those of `context`.
    points : ndarray of shape (row_count, feature_count)
        The rows that vary, in the engine's encoding.
    claim : Claim
        The outcome, as results state it.
    subject_indices : tuple of int
        The rows that the outcome is about. A what-if changes the last of them.
    first_varying_index : int
        The index in `all_rows` of the first row that varies.
    tie_resolver : TieResolver or None
        Decides exact ties, if the outcome compares rows.
    """

    claim: Claim
    subject_indices: tuple[int, ...] = (0,)
    first_varying_index = 0
    tie_resolver: TieResolver | None = None

    def __init__(self, context: ProblemContext, points: Point) -> None:
        self.context = context
        self.engine = context.engine
        self.space = context.space
        self.universe = context.universe
        self.points = points

    @property
    def all_rows(self) -> Sequence[UserRow]:
        """All the rows of the claim, including those that do not vary."""
        return self.context.rows

    @property
    def all_features(self) -> int:
        """The set of all the features of `universe`."""
        return self.universe.all_features

    @property
    def score(self) -> Score | None:
        """The score that the outcome is about, without offsets, or None if a class has none."""
        return self.context.bound_model.score

    @property
    @abstractmethod
    def loss(self) -> ZeroOneLoss:
        """The 0-1 loss that counts a different outcome as a mistake."""

    def resolve_features(self, names: Any) -> int:
        """Return the set for a name, names or an explanation, or raise `SufficeError`."""
        return self.universe.get_bitset(names)

    def get_feature_names(self, features: int) -> tuple[FeatureName, ...]:
        """Return the names of `features` in column order, without those that are `given`."""
        return self.universe.get_names(features & ~self.universe.given)

    def name_rows(self, ids: Iterable[int | str], query: str | None) -> None:
        """Store the arguments of `Question.named` in the claim."""
        normalized = map(normalize_value, ids)
        names = tuple(name if type(name) is int else str(name) for name in normalized)
        if len(names) != len(self.claim.rows):
            raise SufficeError(
                f"`ids` needs a name for each of the {len(self.claim.rows)} rows; got {len(names)}."
            )
        self.claim = replace(self.claim, ids=names, query=None if query is None else str(query))

    def create_oracle(
        self, deadline: Deadline, *, needs_witness: bool = False
    ) -> SufficiencyOracle:
        """Create an oracle with its own searches, so that concurrent calls share no state.

        Parameters
        ----------
        deadline
            Limits all the oracle's checks together.
        needs_witness
            Whether the caller reads the counterexample after a refutation.

        Returns
        -------
        SufficiencyOracle
        """
        oracle = self._build_oracle(deadline, needs_witness=needs_witness)
        if self.engine.has_rounding_error:
            oracle.tie_resolver = self.tie_resolver
        return oracle

    @abstractmethod
    def _build_oracle(self, deadline: Deadline, *, needs_witness: bool) -> SufficiencyOracle:
        """Create the oracle that is specific to this problem."""

    @abstractmethod
    def create_range_searches(self) -> list[ScoreRangeSearch]:
        """Create the searches for each score range that `Question.ranges` reports."""

    @abstractmethod
    def is_outcome_changed(
        self, outputs: RawOutputs, row_index: int, replacement_outputs: RawOutputs
    ) -> NDArray[Any]:
        """Test whether replacing the outputs of one row changes the outcome.

        Parameters
        ----------
        outputs
            The raw outputs of the rows that vary.
        row_index
            The row to replace.
        candidates
            Raw outputs, with one column for each replacement.

        Returns
        -------
        ndarray of bool, of shape (candidate_count,)
        """

    @abstractmethod
    def compute_scores(self, outputs: RawOutputs) -> tuple[float, ...]:
        """Return the scores that the claim would have if the varying rows had these `outputs`."""

    @abstractmethod
    def compute_effects(self, features: list[int], deadline: Deadline) -> tuple[float, ...]:
        """Measure each feature's contribution to the outcome, for display.

        Parameters
        ----------
        features
            Indices into `universe`.
        deadline
            The time limit of the call.

        Returns
        -------
        tuple of float
            One effect for each feature, or NaN where the deadline expired first.
        """

    def predict_label(self, outputs: RawOutputs) -> FeatureValue:
        """Return the class for `outputs` if the outcome is a class, else None."""
        return None

    def validate_outcome_certain(self, deadline: Deadline) -> None:
        """Raise `Timeout` if rounding could change the outcome even with every feature fixed."""
        if not self.engine.has_rounding_error:
            return
        if not self.create_oracle(Deadline(None)).check_sufficiency(self.all_features):
            raise deadline.build_timeout_error("The outcome itself was not decided")

    def is_changed_by_tie(self, point: Point) -> bool:
        """Return whether moving the item to `point` changes the outcome by an exact tie."""
        resolver = self.tie_resolver
        if resolver is None or resolver.is_inside:
            return False
        box = Box(self.context.get_domains(0), self.context.rows[0].values, self.space.all_features)
        row = self.engine.decode_point(point, box)
        return resolver.resolve_tie({resolver.item_index: box}, row, Deadline(None)) is not None
