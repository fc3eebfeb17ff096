"""Parsing of Java's floating-point literals."""

from fractions import Fraction

import numpy as np
import pytest
from numpy import float32

from suffice.importers.formats.java_numbers import parse_float32


def test_parse_float32_rounds_once():
    halfway = Fraction(1) + Fraction(1, 2**24)
    texts = [f"{float(halfway):.24f}{tail}" for tail in ("", "0001")] + ["1.0000000596046447"]
    assert parse_float32(texts).tolist() == [1, float(np.nextafter(float32(1), float32(2))), 1]


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        *((text, 0.5) for text in ["0.5f", "0.5F", ".5d", "+5e-1D", " 0.5f\n", "\x000.5"]),
        ("2.f", 2),
        ("0x1.8p1f", 3),
        ("-0X.fP4", -15),
        ("-Infinity", -np.inf),
        ("1.0000000596046447753906250001f", np.nextafter(float32(1), float32(2))),
        ("0x1.000001p0", 1),
    ],
)
def test_parse_float32_accepts_java_literal(literal, expected):
    assert parse_float32([literal, "1f"]).tolist() == [expected, 1]


@pytest.mark.parametrize("literal", ["", "f", "1ff", "1 f", "1L", "0x1f", "1,5", "NaNf"])
def test_parse_float32_rejects_invalid_literal(literal):
    with pytest.raises(ValueError, match="convert"):
        parse_float32([literal])
