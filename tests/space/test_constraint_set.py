import itertools
import random

import numpy as np
import pytest

from suffice import Implies, Linked, Ordered, Range
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domains import Choices
from suffice.space.space import Space

SPACE = Space(
    ("a", "b", "c", "d"),
    (Range(0, 3, integer=True), Range(0, 2, missing=True), Choices((0, 2, 3, None)), Range(0, 2)),
)
ROWS = list(itertools.product(range(4), (0, 0.5, 1, 2, None), (0, 2, 3, None), (0, 1, 1.5, 2)))
CONDITIONS = ([0], [2, None], Range(1, 2), Range(0, 1, missing=True), range(2))


def draw_constraint(rng):
    names = rng.sample(SPACE.names, 3)
    kind = rng.choice([Linked, Ordered, Implies, Implies])
    if kind is Ordered:
        return Ordered(names[: rng.choice([2, 3])])
    if kind is Linked:
        indices = SPACE.get_indices(names)
        return Linked(names, [[row[i] for i in indices] for row in rng.sample(ROWS, 30)])
    condition = {name: rng.choice(CONDITIONS) for name in names[: rng.choice([1, 2])]}
    return Implies(condition, {rng.choice(names): rng.choice(CONDITIONS)})


def is_allowed(constraint, row):
    named = dict(zip(SPACE.names, row, strict=True))
    values = tuple(named[name] for name in constraint.features)
    if isinstance(constraint, Linked):
        return values in constraint.combinations
    if isinstance(constraint, Ordered):
        present = [value for value in values if value is not None]
        return present == sorted(present)
    condition, consequence = (
        all(named[name] in domain for name, domain in part.items())
        for part in (constraint.condition, constraint.consequence)
    )
    return consequence or not condition


def is_inside(row, domains):
    return all(value in domain for value, domain in zip(row, domains, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_constraint_set_matches_brute_force(seed):
    rng = random.Random(seed)
    columns = dict(enumerate(np.array(ROWS, float).T))
    for _ in range(8):
        definitions = [draw_constraint(rng) for _ in range(rng.randint(1, 3))]
        constraints = ConstraintSet.from_definitions(definitions, SPACE)
        expected = [all(is_allowed(item, row) for item in definitions) for row in ROWS]
        allowed = list(itertools.compress(ROWS, expected))
        assert list(map(constraints.allows_row, ROWS)) == expected
        assert constraints.compute_mask(columns).tolist() == expected
        narrowed = constraints.narrow_domains(SPACE.domains)
        assert all(is_inside(row, narrowed) for row in allowed)
        for row in [row for row in rng.sample(ROWS, 6) if not constraints.allows_row(row)]:
            children = constraints.split_domains(SPACE.domains, row)
            assert not any(is_inside(row, child) for child in children)
            assert all(sum(is_inside(other, child) for child in children) == 1 for other in allowed)
            repaired = constraints.find_allowed_row(SPACE.domains, row)
            if allowed or repaired:
                assert is_inside(repaired, SPACE.domains)
                assert all(is_allowed(item, repaired) for item in definitions)


def test_find_connected_follows_shared_features():
    space = Space(tuple("abcdef"), (Range(0, 1),) * 6)
    chains = [Ordered(list(pair)) for pair in ("ab", "cd", "ef", "bc")]
    constraints = ConstraintSet.from_definitions(chains, space)
    assert constraints.find_connected(0b000001) == 0b001111
    assert len(constraints.components) == 2
