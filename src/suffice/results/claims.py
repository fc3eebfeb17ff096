"""Claims: the outcomes that answers explain, and the models that produced them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path

from suffice._utils.hashing import Fingerprint
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.definitions import Constraint
from suffice.space.domains import Domain, FeatureValue
from suffice.space.families import Family, FamilyPartition
from suffice.space.scope import ResolvedScope
from suffice.space.space import FeatureName, Row, Space
from suffice.tabular.schema import TableSchema


@dataclass(frozen=True)
class ScoreMismatch:
    """A difference between logged scores and the model's.

    An answer explains the model, so it may not explain the order that was served.

    Attributes
    ----------
    compared_count : int
        The number of rows that have a logged score.
    differing_count : int
        The number of those on which the model's score differs.
    max_difference : float
        The greatest absolute difference.
    is_reordered : bool
        Whether the logged scores put the rows in another order.
    """

    compared_count: int
    differing_count: int
    max_difference: float
    is_reordered: bool


@dataclass(frozen=True)
class ModelProvenance:
    """Which model a claim is about, and how it was read. It is the `model` key of a record.

    Attributes
    ----------
    fingerprint : str or Fingerprint
        A SHA-256 digest of what the model computes, in hexadecimal.
    data : TableSchema or None
        The table type and the column types of the explainer's `data`, without its rows.
    groups, target, ordinal, feature_names, missing, families, constraints
        The arguments of the `Explainer`.
    constraint_sources : tuple of str
        For each constraint, the fingerprint of the `data` that its combinations came from, or "".
    unused_constrained_features : tuple
        The features of `constraints` that the model does not use, which a proof may still keep.
    score_mismatch : ScoreMismatch or None
        How logged scores differ from the model's, if a command compared them.
    input_paths : tuple of Path
        The files that the model was read from, which no output may overwrite. Not recorded.
    """

    fingerprint: Fingerprint | str
    data: TableSchema | None = None
    groups: tuple[tuple[FeatureName, tuple[FeatureName, ...]], ...] = ()
    target: FeatureValue = None
    ordinal: bool | tuple[FeatureValue, ...] = False
    feature_names: tuple[FeatureName, ...] | None = None
    missing: str | float | None = None
    score_mismatch: ScoreMismatch | None = None
    families: tuple[Family, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    constraint_sources: tuple[str, ...] = ()
    unused_constrained_features: tuple[FeatureName, ...] = ()
    input_paths: tuple[Path, ...] = field(
        default=(), compare=False, repr=False, metadata={"record_key": None}
    )

    def bind_constraints(
        self, space: Space, rows: Sequence[Row], scope: ResolvedScope | None
    ) -> ConstraintSet:
        """Return `constraints`, with each `Linked` extended to a question's rows and reference."""
        references = [scope.reference] if scope and scope.reference else []
        return ConstraintSet.from_definitions(self.constraints, space, [*rows, *references])


@dataclass(frozen=True)
class Claim:
    """The outcome that a question asks about. Each kind of question has a subclass.

    Attributes
    ----------
    rows : tuple of tuple
        The rows of the question, each in column order and with `None` for a missing value.
    scores : tuple of float
        The score of each row, including its offset.
    score_name : str
        What the scores are, for display, such as "probability of class 1".
    space : Space
        The features' `names` and `domains`, extended to contain `rows`. It ignores `scope`.
    given : tuple
        The features that stay fixed and that no explanation counts.
    origin : ModelProvenance
        The model, and the settings that it was read with.
    levels : tuple
        With `ordinal`, the classes from the lowest to the highest; a score is an index into them.
    offsets : tuple of float
        The number that was added to each row's score, or empty.
    ids : tuple of int or str
        The name of each row or its position in a file, or empty. See `Question.named`.
    query : str or None
        The query that the rows belong to.
    scope : ResolvedScope or None
        Where the free features may move, or `None` for the whole space. See `get_domains`.
    """

    rows: tuple[Row, ...]
    scores: tuple[float, ...]
    score_name: str
    space: Space
    given: tuple[FeatureName, ...]
    _: KW_ONLY
    origin: ModelProvenance = field(compare=False, repr=False)
    levels: tuple[FeatureValue, ...] = ()
    offsets: tuple[float, ...] = ()
    ids: tuple[int | str, ...] = ()
    query: str | None = None
    scope: ResolvedScope | None = None

    @cached_property
    def families(self) -> FamilyPartition:
        """The families that answers list, in which a `given` member of a family stands alone."""
        families = FamilyPartition(self.space.names, self.origin.families)
        return families.split_off(self.space.get_bitset(self.given))

    @cached_property
    def constraints(self) -> ConstraintSet:
        """The constraints that the claim's answers hold under. `origin.constraints` lists them."""
        return self.origin.bind_constraints(self.space, self.rows, self.scope)

    def get_domains(self, row_index: int) -> tuple[Domain, ...]:
        """Return the values that each free feature of one row may take, within `scope`.

        Parameters
        ----------
        row_index : int
            The index in `rows` of a row that varies.

        Returns
        -------
        tuple
            A `Range` or `Choices` for each feature of `space`.
        """
        if self.scope is None:
            return self.space.domains
        return self.scope.narrow_domains(self.space, self.rows, row_index)

    @property
    def score_mismatch(self) -> ScoreMismatch | None:
        """How logged scores differ from the model's, or `None` if no command found a difference."""
        return self.origin.score_mismatch

    @property
    def subject_index(self) -> int:
        """The index of the row that `what_if` changes: the lower of a pair, or the list's item."""
        return len(self.rows) - 1

    @property
    def is_above_boundary(self) -> bool:
        """False if the row misses its threshold or the item is outside the top `k`, else true."""
        return True

    @property
    def has_row_copies(self) -> bool:
        """Whether each row has its own copy of each feature, as with `separate=True`."""
        return False


@dataclass(frozen=True)
class PairwiseClaim(Claim):
    """The first row ranks at least as high as the second. It is the claim of `why_above`.

    Attributes
    ----------
    separate : bool
        Whether each row has its own copy of each feature, named `("A", name)` and `("B", name)`.
    """

    separate: bool = False

    @property
    def has_row_copies(self) -> bool:
        return self.separate


@dataclass(frozen=True)
class ClassClaim(Claim):
    """The model predicts a class for the row. It is the claim of `why_class`.

    `scores` has the probability of that class, and is empty if the model gives only a class.

    Attributes
    ----------
    label
        The predicted class.
    tie : bool
        Whether another class ties with it, so that the model's own tie-breaking selects it.
    unit : str
        The unit of a proof's `effects`, such as "log-odds".
    measure : str
        What the score of a class is, such as "probability" or "decision value".
    """

    label: FeatureValue
    tie: bool
    unit: str
    measure: str = field(
        default="probability", compare=False, kw_only=True, metadata={"record_key": None}
    )


@dataclass(frozen=True)
class ThresholdClaim(Claim):
    """The row's score reaches a threshold, or misses it. It is the claim of `why_cutoff`.

    Attributes
    ----------
    threshold : float
        The threshold. With `ordinal`, it is an index into `levels`.
    """

    threshold: float

    @property
    def reaches(self) -> bool:
        """Whether the score is at least the threshold."""
        return self.scores[0] >= self.threshold

    @property
    def is_above_boundary(self) -> bool:
        return self.reaches


@dataclass(frozen=True)
class IntervalClaim(Claim):
    """The row's score lies in a closed interval. It is the claim of `why_in_range`.

    Attributes
    ----------
    low, high : float
        The bounds, of which one may be infinite. With `ordinal`, they are indices into `levels`.
    """

    low: float
    high: float


@dataclass(frozen=True)
class TopKClaim(Claim):
    """An item is in the top `k` of a list, or outside it. It is the claim of `why_top`.

    Attributes
    ----------
    threshold : float
        The `k`-th greatest score of the other items, or `-inf` if there are fewer.
    position : int
        The index of the item in `rows`.
    k : int
        The size of the top. Ties can put more items in it.
    vary : {"item", "all"}
        Whether the free features vary in this item alone, or in every item independently.
    """

    threshold: float
    position: int
    k: int
    vary: str

    @property
    def rank(self) -> int:
        """The item's rank, from 1. Equal scores share the better rank."""
        return compute_rank(self.scores, self.position)

    @property
    def inside(self) -> bool:
        """Whether the item is in the top `k`: fewer than `k` items score strictly higher."""
        return self.rank <= self.k

    @property
    def subject_index(self) -> int:
        return self.position

    @property
    def is_above_boundary(self) -> bool:
        return self.scores[self.position] >= self.threshold


def compute_rank(scores: tuple[float, ...], position: int) -> int:
    """Return the rank of `scores[position]`, from 1. Equal scores share the better rank."""
    return 1 + sum(score > scores[position] for score in scores)
