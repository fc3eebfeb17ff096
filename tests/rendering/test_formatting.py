"""The formatting of values, percentages and domains."""

import math

import pytest

from suffice import Range
from suffice.rendering.formatting import ROUND_UP, format_distinct, format_domain, format_percent


def test_format_distinct_adds_digits_until_values_differ():
    assert format_distinct([0.1, math.nextafter(0.1, 1)])[1] == "0.10000000000000002"
    assert format_distinct([41200.0, 1234567.25]) == ["41200", "1234567.25"]


@pytest.mark.parametrize(
    ("domain", "expected"),
    [
        (Range(-math.inf, math.inf, missing=True), "any number, or missing"),
        (Range(0, math.inf, integer=True), "any whole number from 0 up"),
        (Range(-math.inf, 0.5), "any number up to 0.5"),
        (Range(2, 2), "2"),
    ],
)
def test_format_domain_describes_a_range(domain, expected):
    assert format_domain(domain) == expected


@pytest.mark.parametrize(
    ("fraction", "rounded_to_nearest", "rounded_up"),
    [
        (0, "0%", "0%"),
        (1e-8, "0.000001%", "0.000001%"),
        (0.05, "5%", "5%"),
        (0.05001, "5%", "5.1%"),
        (0.494, "49%", "50%"),
        (0.99991, "99.99%", "99.991%"),
        (1, "100%", "100%"),
    ],
)
def test_format_percent_never_rounds_to_0_or_100(fraction, rounded_to_nearest, rounded_up):
    assert format_percent(fraction) == rounded_to_nearest
    assert format_percent(fraction, ROUND_UP) == rounded_up
