"""Incremental hitting-set solvers on PySAT, which stop at a deadline."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pysat
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from pysat.solvers import Minicard

from suffice._utils.bitsets import from_indices, list_members

CONFLICT_BUDGET = 2000  # between two checks of the deadline

type DeadlineCheck = Callable[[], None]  # raises `Timeout` once the deadline has passed


class _VariableMap:
    """Numbers features as SAT variables, from 1. A solver decides the lowest variables first."""

    def __init__(self, features: Sequence[int]) -> None:
        self._features = features
        self.variables = {feature: variable for variable, feature in enumerate(features, 1)}

    def encode_set(self, features: int) -> list[int]:
        """Return the variables of a bitset."""
        return [self.variables[feature] for feature in list_members(features)]

    def decode_model(self, literals: Sequence[int]) -> int:
        """Return the bitset of the features whose variables are true."""
        return from_indices([self._features[literal - 1] for literal in literals if literal > 0])


class MapSolver:
    """MARCO's map of the sets that are not yet known to suffice or to fail.

    Parameters
    ----------
    features
        The features that a set may contain.
    check_deadline
        Called before and during each solve.
    max_size
        If given, larger sets are excluded.
    """

    def __init__(
        self, features: Sequence[int], check_deadline: DeadlineCheck, max_size: int | None = None
    ) -> None:
        self._map = _VariableMap(features)
        self._check_deadline = check_deadline
        self._solver = Minicard()
        self._true_literals = list(self._map.variables.values())
        self._false_literals = [-literal for literal in self._true_literals]
        if max_size is not None and max_size < len(features):
            self._solver.add_atmost(self._true_literals, max_size)

    def require_intersection(self, features: int) -> None:
        """Exclude the sets that are disjoint from `features`."""
        self._solver.add_clause(self._map.encode_set(features))

    def block_supersets(self, features: int) -> None:
        """Exclude `features` and its supersets."""
        self._solver.add_clause([-variable for variable in self._map.encode_set(features)])

    def find_seed(self, *, large: bool) -> int | None:
        """Find a set that has not been excluded.

        Parameters
        ----------
        large
            Whether to prefer a large set, or a small one.

        Returns
        -------
        int | None
            A bitset, or None if no set is left.

        Raises
        ------
        Timeout
            If the deadline passes.
        """
        self._solver.set_phases(self._true_literals if large else self._false_literals)
        if not _solve_interruptibly(self._solver, [], self._check_deadline):
            return None
        return self._map.decode_model(self._solver.get_model() or ())


class MinimumHittingSetSolver(RC2):  # type: ignore[misc]
    """Finds hitting sets of minimum cost by core-guided MaxSAT.

    Ignatiev, Morgado and Marques-Silva, "RC2: An Efficient MaxSAT Solver", 2019.

    Parameters
    ----------
    costs
        The non-negative cost of each feature that a set may contain.
    check_deadline
        Called before and during each SAT call.

    Attributes
    ----------
    cost
        A lower bound on the cost of any hitting set, even after a timeout.
    """

    def __init__(self, costs: Mapping[int, int], check_deadline: DeadlineCheck) -> None:
        self._map = _VariableMap(list(costs))
        self._check_deadline = check_deadline
        formula = WCNF()
        for feature, variable in self._map.variables.items():
            if costs[feature]:
                formula.append([-variable], weight=costs[feature])
        formula.nv = len(costs)
        super().__init__(formula, exhaust=True)

    def require_intersection(self, features: int) -> None:
        """Add `features` to the sets that must be hit."""
        self.add_clause(self._map.encode_set(features))

    def find_hitting_set(self) -> int:
        """Return a hitting set of minimum cost, or raise `Timeout`."""
        return self._map.decode_model(self.compute() or ())

    def _call_oracle(self, assumptions: Sequence[int] = (), **_: Any) -> bool:
        """Override the private method through which RC2 makes every SAT call."""
        return _solve_interruptibly(self.oracle, assumptions, self._check_deadline)


def _solve_interruptibly(
    solver: Any, assumptions: Sequence[int], check_deadline: DeadlineCheck
) -> bool:
    """Return whether the formula is satisfiable, checking the deadline between conflict budgets."""
    while True:
        check_deadline()
        solver.conf_budget(CONFLICT_BUDGET)
        # Without `expect_interrupt`, PySAT handles Ctrl-C itself and leaves the signal blocked.
        is_satisfiable = solver.solve_limited(assumptions, expect_interrupt=True)
        if is_satisfiable is not None:
            return bool(is_satisfiable)


def _validate_rc2_override() -> None:
    """Raise `ImportError` unless RC2 calls `_call_oracle`, without which no timeout would work."""
    checks: list[None] = []
    with MinimumHittingSetSolver({0: 1}, lambda: checks.append(None)) as solver:
        solver.require_intersection(0b1)
        solver.find_hitting_set()
    if not checks:
        raise ImportError(
            f"python-sat {pysat.__version__} does not make its SAT calls through "
            "`RC2._call_oracle`, so suffice could not enforce `timeout`. Upgrade suffice, or "
            "install an earlier release of python-sat."
        )


_validate_rc2_override()
