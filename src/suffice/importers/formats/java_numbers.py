"""Parsing of floating-point literals with the syntax and rounding of Java."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

_JAVA_WHITESPACE = "".join(map(chr, range(33)))  # the characters that `String.trim` removes
_EXTRA_MANTISSA_BITS = 29  # of float64 over float32


def parse_float64(literals: Sequence[Any]) -> NDArray[np.float64]:
    """Parse numbers, or strings in any form that Java's `Double.parseDouble` accepts."""
    try:
        return np.fromiter(map(float, literals), float, len(literals))
    except ValueError:
        return np.array([float(_convert_literal(literal)) for literal in literals])


def parse_float32(literals: Sequence[Any]) -> NDArray[np.float32]:
    """Parse literals as Java's `Float.parseFloat` does, with a single rounding.

    Parameters
    ----------
    literals
        Numbers or strings.

    Returns
    -------
    ndarray of float32

    Raises
    ------
    ValueError
        If a string is not a floating-point literal.
    """
    values = parse_float64(literals)
    # Double rounding is wrong only if the float64 lies halfway between two float32 values. Move
    # each such value by one ulp toward its exact decimal.
    extra_bits = values.view(np.int64) & (2**_EXTRA_MANTISSA_BITS - 1)
    for index in np.flatnonzero(extra_bits == 2 ** (_EXTRA_MANTISSA_BITS - 1)).tolist():
        residual = Decimal(_convert_literal(literals[index])) - Decimal(values[index])
        values[index] += float(residual.compare(0)) * np.spacing(abs(values[index]))
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _convert_literal(literal: Any) -> str:
    """Return a Java floating-point literal as decimal text with no type suffix."""
    text = str(literal).strip(_JAVA_WHITESPACE)
    if text[-1:] in "fFdD" and text[-2:-1] in "0123456789.":
        text = text[:-1]
    if re.fullmatch(r"[+-]?0x[\da-f.]+p[+-]?\d+", text, re.IGNORECASE):
        return str(Decimal(float.fromhex(text)))
    return text
