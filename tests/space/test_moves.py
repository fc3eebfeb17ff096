import itertools
import math

import numpy as np
import pytest

from suffice import Action, Range
from suffice.space.actions import ColumnProfile
from suffice.space.domains import Choices

TENTHS = [count / 10 for count in range(31)]
INTERVALS = list(itertools.combinations([-math.inf, 0.25, 0.7, 1.1, 1.95, math.inf], 2))


@pytest.mark.parametrize("domain", [Range(0, 3), Choices(tuple(TENTHS))])
@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (Action(), TENTHS),
        (Action(direction="increase", step=0.3), [1.1, 1.4, 1.7, 2.0, 2.3, 2.6, 2.9]),
        (Action(direction="decrease", step=0.25), [0.1, 0.6, 1.1]),
        (Action(allowed=Range(1.75, 2.05)), [1.1, 1.8, 1.9, 2.0]),
        (Action(allowed=range(10)), [0, 1, 1.1, 2, 3]),
        (Action(allowed=[0.2, 7], direction="increase"), [1.1]),
    ],
)
def test_action_moves_are_the_expected_values(domain, action, expected):
    moves = action.build_moves(ColumnProfile(domain, 3.0, 1), 1.1)
    assert [value for value in [*TENTHS, 0.85, 7] if value in moves] == expected
    assert all(value in moves.hull for value in expected)
    nearest = moves.find_nearest(*np.array(INTERVALS).T)
    for (low, high), actual in zip(INTERVALS, nearest, strict=True):
        inside = [value for value in expected if low <= value <= high]
        best = min(inside, key=moves.compute_cost, default=math.nan)
        np.testing.assert_equal(actual, best)
        restricted = moves.restrict_values(Range(low, high))
        assert (restricted.cheapest_value if restricted else None) == (best if inside else None)


def test_action_costs_are_relative_to_the_width():
    numeric = ColumnProfile(Range(0, 8), 8.0, 0)
    assert Action(cost=2).build_moves(numeric, 1).compute_cost(5) == 1
    assert Action(cost=2).build_moves(numeric, None).compute_cost(5) == 2
    assert Action(direction="increase").build_moves(numeric, None).domain is None
    categorical = ColumnProfile(Choices((1, 9)), None, None)
    assert Action(cost=3).build_moves(categorical, 1).compute_cost(9) == 3


def test_steps_from_a_float32_value_start_at_its_decimal_number():
    profile = ColumnProfile(Range(-math.inf, math.inf), 1.0)
    moves = Action(step=0.1).build_moves(profile, float(np.float32(11.2)))
    assert moves.find_nearest(np.array([0.0]), np.array([11.15])) == [11.1]
    assert moves.is_float32
