"""The rounding of contributions."""

import math
from decimal import Decimal

import numpy as np
import pytest

from suffice.rendering.breakdown import format_addends


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1, 350, 1e6, 1e20])
def test_addends_add_up_exactly_and_stay_within_one_unit(scale):
    rng = np.random.default_rng(0)
    for _ in range(50):
        values = (scale * rng.normal(size=13) * (rng.random(13) < 0.8)).tolist()
        *addends, total = map(Decimal, format_addends(values, math.fsum(values)))
        assert sum(addends) == total
        unit = 10.0 ** total.as_tuple().exponent
        assert list(map(float, addends)) == pytest.approx(values, abs=unit, rel=0)
        assert all(
            a.is_signed() == (v < 0 and a != 0) for a, v in zip(addends, values, strict=True)
        )


def test_addends_have_enough_digits_for_a_small_total():
    assert format_addends([1.0, -0.9988, 0.0], 0.0012) == ["+1.0000", "-0.9988", "0", "+0.0012"]
    assert format_addends([0.0], 0.0) == ["0", "0"]
