"""Parameter grids of which only some cases are quick."""

import pytest


def mark_surplus_slow(values, quick_count=1):
    """Return `values` as test parameters, of which all but the first `quick_count` are slow."""
    return [
        pytest.param(value, marks=pytest.mark.slow if index >= quick_count else ())
        for index, value in enumerate(values)
    ]


def mark_slow_unless(quick_cases, cases):
    """Return the tuples `cases` as test parameters, of which only `quick_cases` are not slow."""
    return [
        pytest.param(*case, marks=() if case in quick_cases else pytest.mark.slow) for case in cases
    ]
