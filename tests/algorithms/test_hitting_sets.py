"""The hitting-set solver's deadline, and the private PySAT method that it depends on."""

import itertools
import runpy

import numpy as np
import pytest
from pysat.examples.rc2 import RC2

from suffice import Timeout
from suffice._utils.bitsets import from_indices
from suffice.algorithms import hitting_sets


def test_hitting_set_solver_checks_deadline_during_hard_problem(monkeypatch):
    monkeypatch.setattr(hitting_sets, "CONFLICT_BUDGET", 10)
    rng, call_counter = np.random.default_rng(0), itertools.count()

    def check_deadline():
        if next(call_counter) == 200:
            raise Timeout

    costs = dict.fromkeys(range(80), 1)
    with hitting_sets.MinimumHittingSetSolver(costs, check_deadline) as solver:
        for _ in range(1500):
            solver.require_intersection(from_indices(rng.choice(80, 4, replace=False).tolist()))
        with pytest.raises(Timeout):
            solver.find_hitting_set()


def test_import_fails_if_rc2_bypasses_call_oracle(monkeypatch):
    runpy.run_path(hitting_sets.__file__)
    monkeypatch.setattr(RC2, "compute_", lambda solver: solver.oracle.solve())
    with pytest.raises(ImportError, match=r"RC2\._call_oracle.*`timeout`"):
        runpy.run_path(hitting_sets.__file__)
