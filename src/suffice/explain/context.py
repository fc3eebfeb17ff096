"""The model as everything above the engines sees it, and the inputs of one question.

A `BoundModel` is created once for each `Explainer`. A `ProblemContext` adds the rows of a question.
"""

import pickle
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_indices, list_members
from suffice.engines.base import Engine, Search
from suffice.engines.constrained_search import ConstrainedSearch, decode_allowed_row
from suffice.engines.points import Point
from suffice.engines.registry import create_engine
from suffice.exceptions import SufficeError, format_feature_name
from suffice.explain.recourse.profiles import build_column_profiles
from suffice.explain.sampling.background_factory import BackgroundFactory
from suffice.explain.scoping import SortedColumns, resolve_scope
from suffice.importers.load import LoadedModel
from suffice.models.base import Model
from suffice.models.black_box import BlackBox
from suffice.models.outputs.objectives import Objective
from suffice.models.outputs.scores import Score
from suffice.results.claims import ModelProvenance
from suffice.space.actions import ColumnProfile
from suffice.space.constraints.constraint_set import NO_CONSTRAINTS, ConstraintSet
from suffice.space.constraints.validation import read_constraints, validate_consistent
from suffice.space.domains import Choices, Domain, FeatureValue, is_number, normalize_value
from suffice.space.families import FamilyPartition
from suffice.space.scope import ResolvedScope
from suffice.space.space import Box, FeatureName, Row, Space
from suffice.space.universe import FeatureUniverse
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.combinations import fill_combinations
from suffice.tabular.conventions import InputConventions
from suffice.tabular.inference import infer_categorical_domain
from suffice.tabular.rows import UserRow, build_user_row, read_row, read_rows

OFFSET_SUFFIX = " plus its offset"  # appended to the name of a score that includes offsets
MAX_MAGNITUDE = 1e308  # of an offset or a threshold, which may be an int of any size


class Ranking(NamedTuple):
    """The score that rows are ranked by, and the engine whose outputs it is computed from."""

    engine: Engine
    score: Score


@dataclass(frozen=True, eq=False, repr=False)
class BoundModel:
    """A loaded model together with its engine, its space and its background data.

    Problems, audits and verification share one instance, across threads. A pickled copy holds the
    loaded model alone, and creates its own engine.

    Attributes
    ----------
    loaded : LoadedModel
        The imported model, its space, its input conventions and the copy of `data`.
    provenance : ModelProvenance
        What a record states about the model.
    engine : Engine
        Evaluates the model and bounds it over boxes.
    background_factory : BackgroundFactory
        Builds the distributions that free features are resampled from.
    target : object
        The class whose probability is the score, or None for the default.
    class_order : True, sequence or None
        The `ordinal` argument if rows are ranked by predicted class, else None.
    """

    loaded: LoadedModel
    provenance: ModelProvenance
    engine: Engine
    background_factory: BackgroundFactory
    target: Any
    class_order: Any

    @classmethod
    def from_loaded(
        cls, loaded: LoadedModel, provenance: ModelProvenance, target: Any, class_order: Any
    ) -> Self:
        """Create the engine and the background data of a loaded model.

        Parameters
        ----------
        loaded, provenance, target, class_order
            As the attributes.

        Returns
        -------
        BoundModel
        """
        engine = create_engine(loaded.model, loaded.space, loaded.preprocessor)
        factory = BackgroundFactory(
            engine.masked_evaluator, loaded.space, loaded.table, loaded.conventions
        )
        return cls(loaded, provenance, engine, factory, target, class_order)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # the model may be a lambda or a closure

        self.validate_unchanged()
        arguments = self.loaded, self.provenance, self.target, self.class_order
        try:
            return _unpickle_bound_model, (cloudpickle.dumps(arguments),)
        except (TypeError, pickle.PicklingError) as error:
            raise SufficeError(
                f"The model cannot be sent to another process ({error}). To share it among "
                'threads, call within `joblib.parallel_config(backend="threading")`.'
            ) from error

    @property
    def model(self) -> Model | BlackBox:
        """The imported model."""
        return self.loaded.model

    @property
    def space(self) -> Space:
        """The features and their domains."""
        return self.loaded.space

    @property
    def conventions(self) -> InputConventions:
        """How the model's library reads the user's rows."""
        return self.loaded.conventions

    @cached_property
    def families(self) -> FamilyPartition:
        """The explainer's families."""
        return FamilyPartition(self.space.names, self.provenance.families)

    @cached_property
    def constraints(self) -> ConstraintSet:
        """The explainer's constraints."""
        return ConstraintSet.from_definitions(self.provenance.constraints, self.space)

    @cached_property
    def discrete_features(self) -> tuple[FeatureName, ...]:
        """The features with a declared list of numbers that the model does not take as labels."""
        space, preprocessor = self.space, self.loaded.preprocessor
        return tuple(
            name
            for feature, (name, domain) in enumerate(zip(space.names, space.domains, strict=True))
            if isinstance(domain, Choices)
            and name in space.declared
            and (preprocessor is None or preprocessor.mappings[feature].known_categories is None)
            and all(value is None or type(value) in (int, float) for value in domain.values)
        )

    @cached_property
    def column_profiles(self) -> tuple[ColumnProfile, ...]:
        """The values that a plan may suggest for each feature, and the scale of their costs."""
        return build_column_profiles(self.space, self.data_table, self.discrete_features)

    @cached_property
    def sorted_columns(self) -> SortedColumns | None:
        """The order statistics of the background data, or None if there is none."""
        table = self.data_table
        return None if table is None else SortedColumns(table)

    @cached_property
    def ranking(self) -> Ranking:
        """The score and its engine. Raises `SufficeError` if `target` is invalid or missing."""
        if self.class_order is not None:
            return Ranking(*self.engine.build_ordinal_score(self.class_order))
        return Ranking(self.engine, self.model.build_score(self.target))

    @property
    def score(self) -> Score:
        """The score that rows are ranked by."""
        return self.ranking.score

    @property
    def unused_features(self) -> tuple[FeatureName, ...]:
        """The features that are known not to affect any output."""
        return self.space.get_names(self.space.all_features & ~self.engine.used_features)

    @property
    def has_rounding_error(self) -> bool:
        """Whether the model's own outputs can differ from the engine's by rounding."""
        return self.engine.has_rounding_error

    @property
    def data_table(self) -> AlignedTable | None:
        """The background data, or None if there is none."""
        table = self.loaded.table
        return AlignedTable.from_table(table, self.conventions) if table else None

    @property
    def data_fingerprint(self) -> str:
        """The digest of the background data, or "" if there is none."""
        return self.background_factory.fingerprint

    def validate_unchanged(self) -> None:
        """Raise `ModelChangedError` if the user's model has been refitted or modified."""
        self.engine.validate_model_unchanged()
        self.loaded.validate_unchanged()

    def replace_provenance(self, provenance: ModelProvenance) -> Self:
        """Return a copy whose claims carry `provenance`. It shares the engine."""
        return replace(self, provenance=provenance)

    def replace_families(self, families: FamilyPartition) -> Self:
        """Return a copy with other families. It shares the engine."""
        return self.replace_provenance(replace(self.provenance, families=families.declared))

    def replace_constraints(self, constraints: Any) -> Self:
        """Return a copy under the user's `constraints`, or raise. It shares the engine."""
        space, table = self.space, self.data_table
        definitions = read_constraints(constraints, space, self.provenance.families)
        resolved = tuple(fill_combinations(constraint, space, table) for constraint in definitions)
        validate_consistent(resolved, space)
        pairs = zip(definitions, resolved, strict=True)
        sources = tuple("" if old is new else self.data_fingerprint for old, new in pairs)
        features = ConstraintSet.from_definitions(resolved, space).features
        unused = space.get_names(features & ~self.engine.used_features)
        return self.replace_provenance(
            replace(
                self.provenance,
                constraints=resolved,
                constraint_sources=sources,
                unused_constrained_features=unused,
            )
        )

    def replace_space(self, space: Space) -> Self:
        """Return a copy over `space`, which may differ only in its flags. It shares the engine."""
        return replace(self, loaded=self.loaded.replace_space(space))

    def include_rows(self, items: Any, numeric: Container[FeatureName] = ()) -> Self:
        """Extend the space with the categories and missing values of a table.

        Parameters
        ----------
        items
            A table of rows.
        numeric
            The numeric features whose domains are extended with the table's numbers too.

        Returns
        -------
        BoundModel
            A copy with its own engine, or `self` if the space already has all those values.
        """
        table = self.align_table(items)
        values: dict[int, Sequence[FeatureValue]] = {}
        for feature in list_members(self.engine.used_features):
            observed = table.observe_feature(feature)
            is_categorical = isinstance(self.space.domains[feature], Choices)
            if is_categorical or self.space.names[feature] in numeric:
                values[feature] = infer_categorical_domain((), observed).values
            elif observed.has_missing:
                values[feature] = [None]
        loaded = self.loaded.include_values(values)
        if loaded is self.loaded:
            return self
        return self.from_loaded(loaded, self.provenance, self.target, self.class_order)

    def accepts_column(self, column: FeatureName) -> bool:
        """Return whether the model takes a column with the label `column`."""
        columns = self.conventions.get_column_names(self.space.names)
        return column in columns or self.conventions.normalize_label(column) in columns

    def read_row(self, row: Any) -> UserRow:
        """Parse one of the user's rows."""
        return read_row(row, self.space.names, self.conventions)

    def read_rows(self, items: Any) -> list[UserRow]:
        """Parse a table's rows. Questions take the result without parsing it again."""
        return read_rows(items, self.space.names, self.conventions)

    def build_row(self, values: Row) -> UserRow:
        """Build a row from plain values in the order of the features."""
        return build_user_row(values, self.space.names, self.conventions)

    def align_table(self, items: Any, parameter: str = "items") -> AlignedTable:
        """Match the columns of `items` to the features. Errors call the table `parameter`."""
        subject = f"`{parameter}`"
        return AlignedTable.from_user_rows(items, self.space.names, self.conventions, subject)

    def compute_scores(
        self, items: Any, offsets: Iterable[float] | None = None
    ) -> NDArray[np.float64]:
        """Compute the score that each row is ranked by.

        Parameters
        ----------
        items
            A table of rows.
        offsets
            A number to add to each row's score.

        Returns
        -------
        ndarray of shape (row_count,)

        Raises
        ------
        SufficeError
            If the model has changed, or a row or an offset is invalid.
        """
        self.validate_unchanged()
        engine, score = self.ranking
        rows = self.read_rows(items)
        if not rows:
            return np.zeros(0)
        context = ProblemContext.from_rows(self, engine, rows, offsets=offsets)
        outputs = engine.compute_outputs(engine.encode_rows(context.row_values))
        return np.asarray(score.evaluate(outputs.T) + (context.offsets or 0), float)


def _unpickle_bound_model(content: bytes) -> BoundModel:
    """Rebuild a `BoundModel` from the pickled arguments of `from_loaded`."""
    return BoundModel.from_loaded(*pickle.loads(content))


@dataclass(frozen=True, eq=False, slots=True)
class ProblemContext:
    """The inputs that every explanation problem has.

    Attributes
    ----------
    bound_model : BoundModel
    engine : Engine
        The engine whose outputs decide the outcome. For a black box's classes, it is not that of
        `bound_model`.
    space : Space
        The model's space, extended to contain the question's rows and any reference row.
    rows : sequence of UserRow
        The rows whose free features vary.
    universe : FeatureUniverse
        The features that answers are subsets of.
    offsets : tuple of float
        A constant added to each row's score, or empty.
    scope : ResolvedScope or None
    row_domains : tuple
        With a scope, the domains of each row.
    inert_features : int
        The model's features that cannot change an output within the scope.
    constraints : ConstraintSet
        The explainer's constraints, in which a `Linked` also allows the question's rows.
    """

    bound_model: BoundModel
    engine: Engine
    space: Space
    rows: Sequence[UserRow]
    universe: FeatureUniverse
    offsets: tuple[float, ...] = ()
    scope: ResolvedScope | None = None
    row_domains: tuple[tuple[Domain, ...], ...] = ()
    inert_features: int = 0
    constraints: ConstraintSet = NO_CONSTRAINTS

    @classmethod
    def from_rows(
        cls,
        bound_model: BoundModel,
        engine: Engine,
        rows: Sequence[UserRow],
        given: Iterable[FeatureName] | None = None,
        *,
        separate: bool = False,
        offsets: Any = None,
        scope: Any = None,
        varying_index: int | None = None,
    ) -> Self:
        """Build the context of a question from the user's arguments.

        Parameters
        ----------
        bound_model, engine, rows
            As the attributes.
        given, separate, offsets, scope
            As for `Explainer.why_above`.
        varying_index
            The index of the only row that will vary, or None if all will.

        Returns
        -------
        ProblemContext

        Raises
        ------
        SufficeError
            If a row is outside a declared domain or violates a constraint, or another argument is
            invalid.
        """
        values = [row.values for row in rows]
        space = bound_model.space.include_rows(values)
        families = bound_model.families
        used = movable = bound_model.constraints.find_connected(engine.used_features)
        row_domains: tuple[tuple[Domain, ...], ...] = ()
        if scope is not None:
            varying = range(len(rows)) if varying_index is None else [varying_index]
            scope = resolve_scope(scope, bound_model, values, varying)
            space = space.include_rows([scope.reference] if scope.reference else [])
            row_domains = _narrow_rows(scope, space, values, varying)
            movable &= _find_movable_features([row_domains[index] for index in varying])
        constraints = _bind_constraints(bound_model, values, scope)
        given_features = 0 if given is None else families.resolve_features(given)
        universe = FeatureUniverse.from_features(
            families, given_features, used, movable, separate=separate
        )
        if offsets is not None and bound_model.score.ordinal_classes:
            raise SufficeError("With `ordinal`, rows are ranked by class, which takes no offset.")
        offsets = () if offsets is None else _parse_offsets(offsets, len(rows))
        inert = space.all_features & ~movable
        return cls(
            bound_model,
            engine,
            space,
            rows,
            universe,
            offsets,
            scope,
            row_domains,
            inert,
            constraints,
        )

    @property
    def families(self) -> FamilyPartition:
        """The question's families, in which a `given` member of a family stands alone."""
        return self.universe.families

    @property
    def background_factory(self) -> BackgroundFactory:
        """The factory of background distributions."""
        return self.bound_model.background_factory

    @property
    def score(self) -> Score:
        """The score that rows are ranked by. Its name mentions offsets; its link adds none."""
        score = self.bound_model.score
        return replace(score, name=score.name + OFFSET_SUFFIX) if self.offsets else score

    @property
    def row_values(self) -> tuple[Row, ...]:
        """The plain values of each row."""
        return tuple(row.values for row in self.rows)

    @property
    def given_names(self) -> tuple[FeatureName, ...]:
        """The model's features that are `given`."""
        given = self.universe.given
        return self.space.get_names(self.universe.get_shared_features(given)) if given else ()

    def get_domains(self, row_index: int) -> tuple[Domain, ...]:
        """Return the values that the scope allows each feature of one row."""
        return self.row_domains[row_index] if self.scope else self.space.domains

    def get_row_space(self, row_index: int) -> Space:
        """Return `space` with the domains of one row."""
        return (
            replace(self.space, domains=self.row_domains[row_index]) if self.scope else self.space
        )

    def select_row(self, row_index: int) -> Self:
        """Return the context in which only one of the rows varies."""
        row = slice(row_index, row_index + 1)
        return replace(
            self, rows=self.rows[row], offsets=self.offsets[row], row_domains=self.row_domains[row]
        )

    def build_claim_fields(self, score: Score | None) -> dict[str, Any]:
        """Return the fields that every `Claim` has, except `scores`."""
        return {
            "rows": self.row_values,
            "score_name": score.name if score else "class",
            "space": self.space,
            "given": self.given_names,
            "origin": self.bound_model.provenance,
            "levels": score.ordinal_classes if score else (),
            "offsets": self.offsets,
            "scope": self.scope,
        }

    def create_search(self, objective: Objective, *, needs_witness: bool) -> Search:
        """Create the search of `Engine.create_search`, over the rows that the constraints allow."""
        if self.constraints:
            return ConstrainedSearch(self.engine, objective, self.constraints, self.space.domains)
        return self.engine.create_search(objective, needs_witness=needs_witness)

    def decode_point(self, point: Point, box: Box) -> Row:
        """Convert the `witness_point` of such a search to an allowed row of `box`."""
        return decode_allowed_row(self.engine, self.constraints, point, box)

    def find_linked(self, features: int) -> int:
        """Return the model's `features`, with those linked to them that are not `given`."""
        linked = self.constraints.linked.find_connected(features)
        if linked == features:
            return features
        return features | (linked & ~self.universe.get_shared_features(self.universe.given))

    def validate_searchable(self, fixed: int = 0) -> None:
        """Raise `SufficeError` unless the engine can search every feature outside `fixed`."""
        fixed_in_all_rows = self.universe.get_shared_features(fixed | self.universe.given)
        free = self.space.all_features & ~fixed_in_all_rows
        for row_index in range(len(self.rows) if self.scope else 1):
            self.engine.validate_searchable(self.get_row_space(row_index), free)


def _bind_constraints(
    bound_model: BoundModel, rows: Sequence[Row], scope: ResolvedScope | None
) -> ConstraintSet:
    """Return the constraints of a question, or raise if one of its `rows` violates them."""
    if not bound_model.constraints:
        return NO_CONSTRAINTS
    space = bound_model.space
    references = [scope.reference] if scope and scope.reference else []
    constraints = bound_model.constraints.include_rows([*rows, *references])
    for index, row in enumerate(rows):
        subject = "The row" if len(rows) == 1 else f"The row at position {index}"
        constraints.validate_row(row, space, subject)
    return constraints


def _narrow_rows(
    scope: ResolvedScope, space: Space, rows: Sequence[Row], varying_indices: Sequence[int]
) -> tuple[tuple[Domain, ...], ...]:
    """Return the domains of each row, which are those of `space` unless the row varies."""
    if scope.kind == "between":  # engines encode one tuple of domains only once
        return (scope.narrow_domains(space, rows, 0),) * len(rows)
    return tuple(
        scope.narrow_domains(space, rows, index) if index in varying_indices else space.domains
        for index in range(len(rows))
    )


def _find_movable_features(row_domains: Sequence[tuple[Domain, ...]]) -> int:
    """Return the set of the features that have several values in some row's domains."""
    movable = 0
    for domains in row_domains:
        movable |= from_indices([index for index, domain in enumerate(domains) if domain.size > 1])
    return movable


def validate_not_given(given_names: tuple[FeatureName, ...]) -> None:
    """Raise `SufficeError` if a request is about any `given` features, listed in `given_names`."""
    if given_names:
        raise SufficeError(
            f"{format_feature_name(given_names[0])} is `given`, so it stays fixed and no answer "
            "counts it, whether it matters or not. Ask the question without it in `given`."
        )


def _parse_offsets(offsets: Any, row_count: int) -> tuple[float, ...]:
    """Return the user's `offsets` as one finite float for each row."""
    values = list(map(normalize_value, offsets)) if isinstance(offsets, Iterable) else []
    if len(values) != row_count:
        raise SufficeError(
            f"`offsets` needs a number for each of the {row_count} rows; got {len(values)}."
        )
    for value in values:
        if not (is_number(value) and abs(value) < MAX_MAGNITUDE):
            actual = "missing" if value is None else repr(value)
            raise SufficeError(f"An offset must be a finite number; got {actual}.")
    return tuple(map(float, values))
