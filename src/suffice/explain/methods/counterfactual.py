"""Answers that are modified rows: counterexamples, and the nearest changes of the outcome."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from suffice._utils.bitsets import list_members
from suffice._utils.deadline import Deadline
from suffice.engines.points import Point
from suffice.exceptions import SufficeError, Timeout
from suffice.explain.context import validate_not_given
from suffice.explain.forced_changes import ConstrainedLineSearch, Precision
from suffice.explain.line_search import LineSearch, compute_distance
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.recourse.goal import Goal, create_goal
from suffice.explain.recourse.search import PlanSearch
from suffice.models.outputs.decisions import build_nondeterminism_error
from suffice.models.outputs.objectives import RawOutputs
from suffice.results.claims import compute_rank
from suffice.results.counterfactuals import Change, WhatIf
from suffice.results.verdicts import Verdict
from suffice.space.domain_operations import clip_domain, intersect_domains
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_number
from suffice.space.moves import FeatureMoves, MoveSpace, snap_to_grid
from suffice.space.space import Row, Space

SEARCH_FRACTION = 0.8  # of the timeout; the rest is for moving the values toward the instance
# If no single change is found by the first fraction, a joint one is searched for until the second.
FALLBACK_START_FRACTION = 0.4
FALLBACK_END_FRACTION = 0.8
MAX_QUICK_FEATURES = 20  # With more, proving that a set is the smallest often takes seconds.
MAX_SAMPLED_ROWS = 2**16  # in a product of samples that is searched completely
MAX_NEARER_STEPS = 2  # of the search for a nearer change of equally few features
MAX_BRIEF_STEPS = 8  # of a search that need not be finished, once it has a change


class CounterfactualExplainer:
    """Finds rows that change the outcome, and confirms them with the model's own prediction.

    `witnesses` are new values for some of the varying rows, by row index. `names` is the `features`
    argument of `Question.what_if`.

    Parameters
    ----------
    problem, deadline
        The outcome to explain, and the time limit of the call.
    is_quick
        Whether to cut the search for the fewest features short where it can take seconds.
    is_float32
        Whether a feature's column rounds new values to float32. By default, `data` decides.
    """

    def __init__(
        self,
        problem: ExplanationProblem,
        deadline: Deadline,
        *,
        is_quick: bool = False,
        is_float32: Callable[[int], bool] | None = None,
    ) -> None:
        self._is_quick = is_quick
        self._problem = problem
        self._deadline = deadline
        self._engine = problem.engine
        self._space = problem.space
        self._constraints = problem.context.constraints
        self._background = problem.context.background_factory
        self._is_float32 = is_float32 or self._background.is_float32
        self._rows = problem.context.row_values
        self._subject_index = problem.subject_indices[-1]  # the row that a what-if changes

    def build_refutation(self, fixed: int, witnesses: dict[int, Row]) -> Verdict:
        """Build the verdict that `fixed` does not suffice, once the model confirms `witnesses`."""
        problem = self._problem
        outputs = self._confirm_witnesses(witnesses)
        values = tuple(
            witnesses.get(index - problem.first_varying_index, row.values)
            for index, row in enumerate(problem.all_rows)
        )
        pairs = zip(problem.all_rows, values, strict=True)
        return Verdict(
            holds=False,
            features=problem.get_feature_names(fixed),
            claim=problem.claim,
            counterexample=tuple(row.build_native_row(new_values) for row, new_values in pairs),
            counterexample_values=values,
            counterexample_scores=problem.compute_scores(outputs),
            counterexample_class=problem.predict_label(outputs),
        )

    def find_nearest_refutation(self, fixed: int) -> Verdict:
        """Find a counterexample whose changed values are as near to the original ones as possible.

        It uses a new oracle, so that the result does not depend on earlier checks.

        Parameters
        ----------
        fixed
            A set that is known not to suffice.

        Returns
        -------
        Verdict

        Raises
        ------
        Timeout
            If the deadline expires before any counterexample is found.
        """
        oracle = self._problem.create_oracle(self._deadline, needs_witness=True)
        if oracle.check_sufficiency(fixed) is None:
            raise self._deadline.build_timeout_error("The counterexample was not found")
        witnesses = oracle.get_witnesses()
        domains = {index: self._problem.context.get_domains(index) for index in witnesses}
        nearest = self._move_toward_instance(witnesses, domains, _get_no_decimals)
        return self.build_refutation(fixed, nearest)

    def find_plausible_changes(self, names: Any) -> WhatIf:
        """Find changes within the range and the precision of the background data."""
        domains = self._get_plausible_domains(self._subject_index)
        return self.find_changes(names, domains, self._background.get_decimals)

    def find_changes_anywhere(self, names: Any) -> WhatIf:
        """Find changes in the whole space, preferring plausible values where those do as well.

        The background data may be a few similar rows, so its range must not hide a change.
        """
        get_decimals = self._background.get_decimals
        full_domains = self._restrict_to_suggestions(self._space.domains, self._subject_index)
        unrestricted = self.find_changes(names, full_domains, _get_no_decimals)
        if not unrestricted.changes:
            return unrestricted
        plausible_domains = self._get_plausible_domains(self._subject_index)
        integer_domains = tuple(
            map(_copy_integrality, full_domains, plausible_domains, strict=True)
        )
        features = self._space.get_indices(unrestricted.features)
        has_precision = any(get_decimals(feature) is not None for feature in features)
        for domains in (plausible_domains, integer_domains):
            if has_precision or domains != full_domains:
                restricted = self.find_changes(names, domains, get_decimals)
                if _list_change_sizes(restricted) == _list_change_sizes(unrestricted):
                    return restricted
        return unrestricted

    def find_changes(
        self, names: Any, domains: tuple[Domain, ...], get_decimals: Precision
    ) -> WhatIf:
        """Find each feature's nearest change, or else the fewest features that change together.

        Parameters
        ----------
        names
            The features that may change, or None for the default.
        domains
            The values that each feature may take.
        get_decimals
            The precision that each feature's values must keep to.

        Returns
        -------
        WhatIf

        Raises
        ------
        SufficeError
            If `names` is empty, or has an unknown or a `given` feature.
        """
        problem, space, row_index = self._problem, self._space, self._subject_index
        deadline, features = self._deadline, self.resolve_changeable(names)
        candidates = features & ~problem.context.inert_features
        row, point = self._rows[row_index], problem.points[row_index]
        outputs = self._engine.compute_outputs(problem.points).T
        is_changed = partial(problem.is_outcome_changed, outputs, row_index)
        single_changes: list[tuple[float, Change]] = []  # each after its relative distance
        find_joint_change = partial(self._find_joint_change, candidates, domains, get_decimals)
        fallback: list[Change] | None = None
        forcible = self._select_forcible_domains(candidates, domains)
        undecided = candidates
        is_optimal = True
        with suppress(Timeout):
            for feature in list_members(candidates):
                if fallback is None and not single_changes and self._is_fallback_due():
                    with deadline.limit_to_fraction(FALLBACK_END_FRACTION):
                        fallback, _ = find_joint_change(min_count=1, is_brief=True)
                # A change that is allowed alone is preferred to one that forces others.
                for others in ({}, forcible) if feature in forcible else ({},):
                    search = self._create_line_search(point, row, feature, others, get_decimals)
                    search.accepts_by_tie = problem.is_changed_by_tie
                    nearest = search.find_nearest(domains[feature], row[feature], is_changed)
                    is_optimal &= search.is_exhaustive(domains[feature])
                    if nearest:
                        # Confirming a change reads the whole row, so it counts against the timeout.
                        change = self._build_single_change(search, nearest.value)
                        distance = nearest.distance / _get_width(domains[feature])
                        single_changes.append((distance, change))
                        break
                undecided &= ~(1 << feature)
        changes = _remove_supersets([c for _, c in sorted(single_changes, key=itemgetter(0))])
        timed_out = bool(undecided)
        if not (changes or timed_out) and candidates.bit_count() > 1:
            changes, is_optimal = find_joint_change(
                min_count=2 if is_optimal else 1,  # a sample may have missed a single change
                is_brief=self._is_quick and candidates.bit_count() > MAX_QUICK_FEATURES,
            )
            timed_out = not is_optimal and deadline.timed_out
        if timed_out and fallback and not single_changes:
            changes = [min([*changes, *fallback], key=lambda change: len(change.values))]
        searched = list_members(candidates & (~undecided | self._constraints.features))
        fractional = [feature for feature in searched if not _is_integer_range(domains[feature])]
        decimals = {space.names[feature]: get_decimals(feature) for feature in fractional}
        return WhatIf(
            changes=tuple(changes),
            features=space.get_names(features),
            undecided=space.get_names(undecided),
            optimal=is_optimal and not timed_out,
            timed_out=timed_out,
            claim=problem.claim,
            space=Space(space.names, domains),
            decimals=tuple((name, count) for name, count in decimals.items() if count is not None),
            float32_features=tuple(space.names[f] for f in fractional if self._is_float32(f)),
        )

    def build_change(self, row_index: int, values: Row) -> Change:
        """Build the result for new `values` of one row, once the model confirms them."""
        problem = self._problem
        outputs = self._confirm_witnesses({row_index: values})
        scores = problem.compute_scores(outputs)
        claim_index = problem.first_varying_index + row_index
        changed = self._list_differences(row_index, values)
        return Change(
            values={self._space.names[feature]: values[feature] for feature in changed},
            row=problem.context.rows[row_index].build_native_row(values),
            score=scores[claim_index] if scores else None,
            rank=compute_rank(scores, claim_index) if len(scores) > 1 else None,
            label=problem.predict_label(outputs),
        )

    def rebuild_single_change(
        self, what_if: WhatIf, feature: int, value: FeatureValue
    ) -> Change | None:
        """Build the change of `feature` to `value` under the domains and precision of `what_if`.

        Returns None if the constraints neither allow it nor force other changes that they allow.
        """
        space, index = self._space, self._subject_index
        forcible = self._select_forcible_domains(
            space.get_bitset(what_if.features), what_if.space.domains
        )
        decimals = {space.index_by_name[name]: count for name, count in what_if.decimals}
        line_search = self._create_line_search(
            self._problem.points[index], self._rows[index], feature, forcible, decimals.get
        )
        new_row = line_search.complete_row(value)
        if new_row is None or self.evaluate_if_changed({index: new_row}) is None:
            return None
        return self._build_single_change(line_search, value)

    def evaluate_if_changed(self, witnesses: dict[int, Row]) -> RawOutputs | None:
        """Return the outputs with `witnesses` substituted, or None if the outcome is the same."""
        outputs = self._engine.compute_outputs(self._encode_witnesses(witnesses)).T
        is_changed = self._problem.is_outcome_changed(outputs, 0, outputs[:, :1])[0]
        return outputs if is_changed else None

    def resolve_changeable(self, names: Any) -> int:
        """Return the set of the model's features that a what-if may change."""
        space, universe = self._space, self._problem.universe
        given = universe.get_shared_features(universe.given)
        if names is None:
            free = space.all_features & ~given
            constant = self._background.constant_features & self._engine.used_features
            return (free & ~constant) or free
        features = universe.families.resolve_features(names)
        validate_not_given(space.get_names(features & given))
        if not features:
            raise SufficeError("`what_if` needs a feature to change. Leave out `features` for all.")
        return features

    def _build_single_change(self, search: LineSearch, value: FeatureValue) -> Change:
        """Build the change of the feature of `search` to `value`, followed by the forced ones."""
        new_row, name = search.complete_row(value), search.feature_name
        assert new_row is not None
        change = self.build_change(self._subject_index, new_row)
        forced = tuple(other for other in change.values if other != name)
        return replace(change, values={name: value} | change.values, forced=forced)

    def _select_forcible_domains(
        self, features: int, domains: tuple[Domain, ...]
    ) -> dict[int, Domain]:
        """Return the domains of those `features` that a constraint can force to change."""
        return {f: domains[f] for f in list_members(features & self._constraints.features)}

    def _get_plausible_domains(self, row_index: int) -> tuple[Domain, ...]:
        """Return the values to suggest for a row, bounded by the range of the background data."""
        domains = self._background.get_bounded_domains(self._space, self._rows)
        return self._restrict_to_suggestions(domains, row_index)

    def _restrict_to_suggestions(
        self, domains: tuple[Domain, ...], row_index: int
    ) -> tuple[Domain, ...]:
        """Return the values of `domains` that are in a row's scope, and are fit to suggest."""
        context = self._problem.context
        if context.scope:
            domains = tuple(
                map(intersect_domains, context.get_domains(row_index), domains, strict=True)
            )
        return self._space.restrict_to_suggestions(domains, self._rows[row_index])

    def _is_fallback_due(self) -> bool:
        """Return whether the time is so short that the single changes may not all be tried."""
        if self._is_quick:  # it would compile kernels that a single change does not need
            return False
        deadline = self._deadline
        return deadline.has_expired(fraction=FALLBACK_START_FRACTION) and not deadline.has_expired()

    def _find_joint_change(
        self,
        features: int,
        domains: tuple[Domain, ...],
        get_decimals: Precision,
        *,
        min_count: int,
        is_brief: bool,
    ) -> tuple[list[Change], bool]:
        """List a change of the fewest `features`, if one is found, and return whether it is proved.

        No change has fewer than `min_count`. If `is_brief`, the search ends soon after its first.
        """
        problem, index, deadline = self._problem, self._subject_index, self._deadline
        row, point = self._rows[index], problem.points[index]
        moves = list(map(FeatureMoves, row))
        forcible = self._select_forcible_domains(features, domains)
        sampled = []
        for feature in list_members(features):
            line_search = self._create_line_search(point, row, feature, forcible, get_decimals)
            moves[feature] = line_search.build_moves(domains[feature])
            if not line_search.is_searchable(domains[feature]):
                sampled.append(feature)
        if sampled and math.prod(item.hull.size for item in moves) > MAX_SAMPLED_ROWS:
            for feature in sampled:  # the engine scores only some rows of its own samples
                domain, grid = snap_to_grid(domains[feature], None)
                moves[feature] = replace(moves[feature], domain=domain, grid=grid)
        with deadline.pause():
            self._engine.compile_cost_search()
        goal = create_goal(problem)
        search = PlanSearch(goal, MoveSpace(moves), self._constraints, deadline, min_cost=min_count)
        max_steps = MAX_BRIEF_STEPS if is_brief else math.inf
        changes = []
        if new_row := search.find_cheapest(SEARCH_FRACTION, max_steps):
            if search.is_finished and not self._engine.is_exhaustive:
                new_row = self._find_nearer_row(goal, search.moves, domains, new_row)
            nearer = self._move_toward_instance({index: new_row}, {index: domains}, get_decimals)
            changes.append(self.build_change(index, nearer[index]))
        return changes, search.is_optimal and not (sampled or deadline.timed_out)

    def _find_nearer_row(
        self, goal: Goal, moves: MoveSpace, domains: tuple[Domain, ...], row: Row
    ) -> Row:
        """Search briefly for as few changes as in `row`, with a smaller total relative distance."""
        count = moves.compute_cost(row)
        weight = 1 / (count + 1)  # so that all the distances together cost less than one change
        weighted = MoveSpace(
            replace(item, unit_cost=weight / _get_width(domain))
            if _has_relative_distance(domain, item.original)
            else replace(item, fixed_cost=1 + weight)
            for item, domain in zip(moves, domains, strict=True)
        )
        search = PlanSearch(goal, weighted, self._constraints, self._deadline, min_cost=count)
        search.offer_row(row)
        return search.find_cheapest(SEARCH_FRACTION, MAX_NEARER_STEPS) or row

    def _move_toward_instance(
        self,
        witnesses: dict[int, Row],
        domains: dict[int, tuple[Domain, ...]],
        get_decimals: Precision,
    ) -> dict[int, Row]:
        """Move each changed value back by coordinate descent, to a plausible one if possible."""
        plausible_domains = {index: self._get_plausible_domains(index) for index in witnesses}
        rows = dict(witnesses)
        points = self._encode_witnesses(witnesses)
        outputs = self._engine.compute_outputs(points).T
        changed = {index: self._list_differences(index, row) for index, row in rows.items()}

        def move_value(index: int, feature: int, is_first_pass: bool) -> bool:
            originals, row = self._rows[index], rows[index]
            original = originals[feature]
            is_changed = partial(self._problem.is_outcome_changed, outputs, index)
            forcible = {
                other: _restrict_to_nearer(domains[index][other], originals[other], row[other])
                for other in changed[index]
                if self._constraints.features >> other & 1
            }
            for domain, precision in (
                (plausible_domains[index][feature], self._background.get_decimals),
                (domains[index][feature], get_decimals),
            ):
                search = self._create_line_search(points[index], row, feature, forcible, precision)
                if nearest := search.find_nearest(domain, original, is_changed):
                    break
            else:
                return False
            if not (is_first_pass or nearest.distance < compute_distance(original, row[feature])):
                return False
            new_row = search.complete_row(nearest.value)
            assert new_row is not None
            rows[index], points[index] = new_row, self._engine.encode_row(new_row)
            outputs[:, index] = self._engine.compute_outputs(points[index, None])[0]
            return True

        keys = [(index, feature) for index, features in changed.items() for feature in features]
        with suppress(Timeout):
            moves = [move_value(*key, is_first_pass=True) for key in keys]
            while any(moves):
                moves = [move_value(*key, is_first_pass=False) for key in keys]
        return rows

    def _confirm_witnesses(self, witnesses: dict[int, Row]) -> RawOutputs:
        """Return the outputs with `witnesses` substituted, or raise if the model disagrees."""
        rows = list(witnesses.values())
        for row in rows:
            if relation := self._constraints.find_violated(row):
                raise AssertionError(f"The counterexample violates {relation.constraint}: {row}.")
        outputs = self.evaluate_if_changed(witnesses)
        if outputs is None:
            raise build_nondeterminism_error(rows[0])
        self._engine.validate_predictions(rows)
        return outputs

    def _encode_witnesses(self, witnesses: dict[int, Row]) -> Point:
        """Return the problem's points with `witnesses` substituted."""
        points = self._problem.points.copy()
        points[list(witnesses)] = list(map(self._engine.encode_row, witnesses.values()))
        return points

    def _list_differences(self, row_index: int, values: Row) -> list[int]:
        """List the features in which `values` differ from a row."""
        pairs = zip(self._rows[row_index], values, strict=True)
        return [feature for feature, (old, new) in enumerate(pairs) if old != new]

    def _create_line_search(
        self,
        point: Point,
        row: Row,
        feature: int,
        forcible: Mapping[int, Domain | None],
        get_decimals: Precision,
    ) -> LineSearch:
        """Create the search along one feature of `row`, which `point` encodes.

        Constraints may force the features of `forcible` to other values of its domains.
        """
        name, decimals = self._space.names[feature], get_decimals(feature)
        arguments = self._engine, point, feature, name, self._deadline, decimals
        if not self._constraints.features >> feature & 1:
            return LineSearch(*arguments, row=row, is_float32=self._is_float32)
        (component,) = self._constraints.select_components(1 << feature)
        return ConstrainedLineSearch(
            *arguments,
            row=row,
            is_float32=self._is_float32,
            constraints=component,
            forcible=forcible,
            get_decimals=get_decimals,
        )


def _get_no_decimals(_: int) -> None:
    """Put no limit on the precision of a feature."""


def _remove_supersets(changes: list[Change]) -> list[Change]:
    """Omit each change with forced features that has all the features of another one."""
    kept: list[Change] = []
    for change in sorted(changes, key=lambda change: len(change.values)):
        if not (
            change.forced and any(other.values.keys() <= change.values.keys() for other in kept)
        ):
            kept.append(change)
    kept_ids = set(map(id, kept))
    return [change for change in changes if id(change) in kept_ids]


def _restrict_to_nearer(
    domain: Domain, original: FeatureValue, value: FeatureValue
) -> Domain | None:
    """Return values of `domain` that are no further from `original` than `value` is."""
    if isinstance(domain, Choices):
        limit = compute_distance(original, value)
        return Choices(tuple(v for v in domain.values if compute_distance(original, v) <= limit))
    if is_number(original) and is_number(value):
        return clip_domain(domain, min(original, value), max(original, value))
    return None


def _get_width(domain: Domain) -> float:
    """Return the length of a bounded range, or 1 for any other domain."""
    if isinstance(domain, Range) and domain.is_bounded and domain.low < domain.high:
        return domain.high - domain.low
    return 1.0


def _has_relative_distance(domain: Domain, original: FeatureValue) -> bool:
    """Return whether every change from `original` is a fraction of the width of `domain`."""
    is_bounded = isinstance(domain, Range) and domain.is_bounded and not domain.missing
    return is_bounded and original in domain


def _copy_integrality(domain: Domain, reference: Domain) -> Domain:
    """Restrict a range to integers if `reference` is an integer range."""
    if isinstance(domain, Range) and _is_integer_range(reference):
        return replace(domain, integer=True)
    return domain


def _list_change_sizes(what_if: WhatIf) -> list[int]:
    """List the number of features in each change."""
    return [len(change.values) for change in what_if]


def _is_integer_range(domain: Domain) -> bool:
    """Return whether `domain` is a range of integers."""
    return isinstance(domain, Range) and domain.integer
