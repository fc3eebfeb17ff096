"""The validation and the documented example of `Range`."""

import doctest
import math

import pytest

from suffice import Range, SufficeError
from suffice.space import domains


@pytest.mark.parametrize(
    "arguments", [(2, 1), (0.2, 0.8, True), ("a", "b"), (math.nan, 1), (0, 1, 0.1), (0, 9, 1)]
)
def test_range_rejects_invalid_arguments(arguments):
    with pytest.raises(SufficeError, match="Range"):
        Range(*arguments)


def test_integer_range_rounds_bounds_inward():
    assert Range(0.5, 3.5, integer=True) == Range(1, 3, integer=True)


def test_range_example_runs():
    results = doctest.testmod(domains)
    assert results.attempted
    assert not results.failed
