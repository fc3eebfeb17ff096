"""Local simplification of a plan: undoing changes, and making them smaller."""

from collections.abc import Callable, Iterable

import numpy as np

from suffice._utils.bitsets import from_indices, list_members
from suffice.explain.line_search import OVERSHOOT_FRACTION
from suffice.explain.recourse.boxes import replace_values
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domains import Range, is_finite_number, is_number
from suffice.space.moves import MoveSpace
from suffice.space.precision import find_round_value
from suffice.space.space import Row

MAX_BISECTIONS = 20  # of one change

type PlanTest = Callable[[Row], bool | None]


def find_changed_features(original: Row, row: Row) -> int:
    """Return the bitset of the features in which `row` differs from `original`."""
    return from_indices([index for index, value in enumerate(row) if value != original[index]])


def simplify_plan(
    moves: MoveSpace, constraints: ConstraintSet, row: Row, is_valid: PlanTest
) -> Row:
    """Undo the needless changes of the plan `row`, and shorten those that cost nothing."""
    previous = None
    while row != previous:
        previous, changed = row, find_changed_features(moves.row, row)
        groups = [1 << feature for feature in list_members(changed)]
        groups += [component.features & changed for component in constraints.components]
        for group in dict.fromkeys(filter(None, groups)):
            reverted = replace_values(row, {f: moves.row[f] for f in list_members(group)})
            if reverted != row and is_valid(reverted):
                row = reverted
        free = (f for f in list_members(changed) if not moves[f].compute_cost(row[f]))
        row = shorten_changes(moves, row, free, is_valid)
    return row


def round_changes(moves: MoveSpace, row: Row, is_valid: PlanTest) -> Row:
    """Move each changed number that has no grid slightly further, to one with few decimals."""
    for feature in list_members(find_changed_features(moves.row, row)):
        value, original, domain = row[feature], moves.row[feature], moves[feature].domain
        if isinstance(domain, Range) and moves[feature].unit_cost and not moves[feature].grid:
            low, high = sorted((value, value + OVERSHOOT_FRACTION * (value - original)))
            candidate = replace_values(row, {feature: find_round_value(value, low, high, domain)})
            row = candidate if candidate != row and is_valid(candidate) else row
    return row


def shorten_changes(moves: MoveSpace, row: Row, features: Iterable[int], is_valid: PlanTest) -> Row:
    """Move the numbers of `features` back towards the original row, by bisection."""
    for feature in features:
        feature_moves = moves[feature]
        limit = original = feature_moves.original
        if not (is_finite_number(original) and is_number(row[feature])):
            continue
        for _ in range(MAX_BISECTIONS):
            low, high = np.sort([[limit / 2 + row[feature] / 2], [row[feature]]], axis=0)
            value = feature_moves.convert_number(feature_moves.find_nearest(low, high).item())
            if value in (row[feature], original):
                break
            if is_valid(candidate := replace_values(row, {feature: value})):
                row = candidate
            else:
                limit = value
    return row
