"""Verification of the answers that state feature values: counterfactuals and inflated rules."""

from collections.abc import Iterator
from dataclasses import replace

from suffice._utils.bitsets import list_members
from suffice._utils.deadline import Deadline
from suffice.exceptions import format_feature_name
from suffice.explain.line_search import OVERSHOOT_FRACTION, compute_distance
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.methods.expansions import IntervalExpansion
from suffice.explain.methods.inflated import create_expansion
from suffice.explain.problems.base import ExplanationProblem
from suffice.results.counterfactuals import Change, WhatIf
from suffice.results.explanations import Rule
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.space.families import ExactFeatures
from suffice.space.space import Box, FeatureName, Row
from suffice.workflows.verification.assertions import (
    RefutationError,
    check_condition,
    check_equal,
    check_row_allowed,
    check_row_in_space,
    check_subspace,
)


def check_what_if(what_if: WhatIf, problem: ExplanationProblem, deadline: Deadline) -> None:
    """Check that each change flips the outcome and, if `what_if` is optimal, that none is smaller.

    Parameters
    ----------
    what_if
        The untrusted answer.
    problem
        Its question, built from the model.
    deadline
        The time limit.

    Raises
    ------
    RefutationError
        If the answer is false.
    Timeout
        If that cannot be decided.
    """
    space = problem.space
    float32_features = set(what_if.float32_features)
    explainer = CounterfactualExplainer(
        problem, deadline, is_float32=lambda feature: space.names[feature] in float32_features
    )
    row_index = problem.subject_indices[-1]
    row = problem.context.row_values[row_index]
    row_space = problem.context.get_row_space(row_index)
    check_subspace(what_if.space, space, row, row_space.domains)
    original = dict(zip(space.names, row, strict=True))
    changeable = set(what_if.features) - set(problem.claim.given)
    for change in what_if.changes:
        check_condition(
            set(change.values) <= changeable <= set(original), "A change is to a fixed feature."
        )
        new_row = check_change(change, problem, row_index, "A change")
        check_row_in_space(what_if.space, new_row)
        if change.forced:
            name, value = next(iter(change.values.items()))
            actual = explainer.rebuild_single_change(what_if, space.index_by_name[name], value)
            check_condition(
                actual and (actual.values, actual.forced) == (change.values, change.forced),
                f"The constraints force other changes with that of {format_feature_name(name)}.",
            )
    check_condition(
        len(what_if.changes) < 2 or not what_if.is_joint,
        "A change of several features must be the only change.",
    )
    if not what_if.optimal:
        return
    decimals = {space.index_by_name[name]: count for name, count in what_if.decimals}
    best = explainer.find_changes(
        ExactFeatures(what_if.features) or None, what_if.space.domains, decimals.get
    )
    if not best.optimal:
        raise deadline.build_undecided_error("Whether a smaller change exists was undecided")
    _check_changes_minimal(what_if, best, original)


def check_change(change: Change, problem: ExplanationProblem, row_index: int, subject: str) -> Row:
    """Check that a change of one row is allowed and has its stated outcome; return the new row.

    Messages call it `subject`.
    """
    context = problem.context
    original = dict(zip(problem.space.names, context.row_values[row_index], strict=True))
    check_condition(set(change.values) <= set(original), f"{subject} has an unknown feature.")
    new_row = tuple((original | change.values).values())
    check_row_in_space(context.get_row_space(row_index), new_row)
    check_row_allowed(context.constraints, new_row, subject)
    explainer = CounterfactualExplainer(problem, Deadline(None))
    new_outputs = explainer.evaluate_if_changed({row_index: new_row})
    check_condition(new_outputs is not None, f"{subject} does not change the outcome.")
    actual = explainer.build_change(row_index, new_row)
    if change.forced:  # the feature that forces the others comes first
        actual = replace(actual, values=dict.fromkeys(change.features[:1]) | actual.values)
    for attribute in ("features", "score", "rank", "label"):
        description = f"{subject.lower()}'s {attribute}"
        check_equal(description, getattr(change, attribute), getattr(actual, attribute))
    return new_row


def _check_changes_minimal(
    recorded: WhatIf, best: WhatIf, original: dict[FeatureName, FeatureValue]
) -> None:
    """Check that `recorded` changes as few features as `best`, and moves them no further."""
    check_condition(
        sorted(map(_count_features, recorded)) == sorted(map(_count_features, best)),
        "There are other changes, or one of fewer features.",
    )
    if best.is_joint:
        return
    recorded_values = dict(next(iter(change.values.items())) for change in recorded)
    for change in best:
        name, value = next(iter(change.values.items()))
        max_distance = compute_distance(original[name], value) * (1 + 2 * OVERSHOOT_FRACTION)
        check_condition(
            name in recorded_values
            and compute_distance(original[name], recorded_values[name]) <= max_distance,
            f"A nearer change to {format_feature_name(name)} is enough.",
        )


def _count_features(change: Change) -> tuple[int, int]:
    """Return the numbers of the changed and of the forced features."""
    return len(change.values), len(change.forced)


def check_rule(rule: Rule, problem: ExplanationProblem, deadline: Deadline) -> None:
    """Check that an inflated explanation holds, and that no decided condition can be wider.

    Parameters
    ----------
    rule
        The untrusted answer.
    problem
        Its question, built from the model.
    deadline
        The time limit.

    Raises
    ------
    RefutationError
        If the answer is false.
    Timeout
        If that cannot be decided.
    """
    universe = problem.universe
    problem.context.validate_searchable()
    features = problem.resolve_features(rule.features) & ~universe.given
    oracle = problem.create_oracle(deadline)

    def is_sufficient(candidate_boxes: dict[int, Box]) -> bool:
        holds = oracle.check_boxes(candidate_boxes)
        if holds is None and deadline.timed_out:
            raise deadline.build_timeout_error("The rule was undecided")
        return bool(holds)  # a rule ends where rounding could decide

    boxes = oracle.build_boxes(features)
    conditions = _apply_conditions(rule, problem, features, boxes)
    check_condition(is_sufficient(boxes), "The rule does not hold.")
    check_equal("a tie", rule.tie, oracle.is_tie)
    if rule.optimal and rule.undecided:
        raise RefutationError("The rule is both optimal and undecided.")

    undecided = problem.resolve_features(rule.undecided)
    for row_index, feature in conditions:
        if feature in list_members(universe.get_row_features(undecided, row_index)):
            continue
        box = boxes[row_index]
        for domain in _iter_wider_domains(problem, row_index, feature, box):
            can_widen = is_sufficient(boxes | {row_index: box.with_free_feature(feature, domain)})
            # With rounding error, a rule may end where only equal inputs decide the tie.
            if can_widen and not (problem.engine.has_rounding_error and oracle.is_tie):
                name = format_feature_name(problem.space.names[feature])
                raise RefutationError(f"The condition on {name} can be wider.")


def _apply_conditions(
    rule: Rule, problem: ExplanationProblem, features: int, boxes: dict[int, Box]
) -> list[tuple[int, int]]:
    """Widen `boxes` in place to the rule's conditions, and return each one's (row, feature)."""
    space = problem.space
    check_equal("the number of rows", len(rule.domains), len(problem.subject_indices))
    conditions = []
    for row_index, domain_by_name in zip(problem.subject_indices, rule.domains, strict=True):
        expected_names = space.get_names(problem.universe.get_row_features(features, row_index))
        check_condition(
            set(domain_by_name) == set(expected_names),
            "The rule's conditions do not match its features.",
        )
        for name, values in domain_by_name.items():
            feature = space.index_by_name[name]
            domain = values if isinstance(values, Range) else Choices.from_values(values)
            box = boxes[row_index]
            check_condition(
                box.row[feature] in domain
                and _is_subdomain(domain, problem.context.get_domains(row_index)[feature]),
                f"The condition on {format_feature_name(name)} excludes the row's own value, or "
                "extends beyond the space.",
            )
            boxes[row_index] = box.with_free_feature(feature, domain)
            conditions.append((row_index, feature))
    return conditions


def _is_subdomain(inner: Domain, outer: Domain) -> bool:
    """Return whether `inner` is contained in `outer` and, if it is a range, is of its type."""
    if isinstance(inner, Choices):
        return all(value in outer for value in inner.values)
    return (
        isinstance(outer, Range)
        and outer.low <= inner.low <= inner.high <= outer.high
        and inner.integer == outer.integer
        and (outer.missing or not inner.missing)
    )


def _iter_wider_domains(
    problem: ExplanationProblem, row_index: int, feature: int, box: Box
) -> Iterator[Domain]:
    """Yield each domain that extends that of `feature` in `box` by one step."""
    current, full = box.domains[feature], problem.context.get_domains(row_index)[feature]
    if isinstance(full, Choices):
        yield from (current.include_value(value) for value in full.values if value not in current)
        return
    expansion = create_expansion(problem.context, row_index, feature)
    assert isinstance(expansion, IntervalExpansion)
    if isinstance(current, Choices):
        # A numeric feature's condition is a list only if missing is its one value.
        check_condition(current.values == (None,), "A numeric condition is a list, not a range.")
        for start_index in range(len(expansion.lows)):
            yield expansion._replace(start_index=start_index).build_domain({})
        return
    if full.missing and not current.missing:
        yield current.include_value(None)
    for low, high in expansion.iterate_extensions(current.low, current.high):
        yield replace(current, low=low, high=high)
