"""Decimal precision: how many decimals a column has, and rounding suggested values to few."""

from collections.abc import Iterator

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.space.domains import Range

MAX_DECIMALS = 12
MAX_STEPS = 10**10  # in units of the last decimal; a column with more digits counts as unrounded
MAX_SAMPLE_SIZE = 2**16


def count_decimals(numbers: FloatArray) -> int | None:
    """Return the fewest decimals that represent all of `numbers`.

    Numbers that are all exact in float32 are compared in float32, in which 0.1 has one decimal.

    Parameters
    ----------
    numbers
        A column, of which at most `MAX_SAMPLE_SIZE` evenly spaced values are examined.

    Returns
    -------
    int or None
        The number of decimals, or None if the column is unrounded or has no finite value.
    """
    sample = numbers[:: 1 + len(numbers) // MAX_SAMPLE_SIZE]
    sample = np.abs(sample[np.isfinite(sample)])
    if not len(sample) or sample.max() > MAX_STEPS:
        return None
    is_float32 = is_exact_in_float32(sample)
    tolerance = sample * (2.0**-24 if is_float32 else 2.0**-50)  # 0.1 + 0.2 has one decimal too
    for decimals in range(MAX_DECIMALS + 1):
        if sample.max() * 10**decimals > MAX_STEPS:
            break
        if (np.abs(sample.round(decimals) - sample) <= tolerance).all():
            return decimals
    return None


def is_exact_in_float32(numbers: FloatArray) -> bool:
    """Return whether rounding to float32 changes none of `numbers`."""
    return bool((round_to_float32(numbers) == numbers).all())


def round_to_float32(numbers: FloatArray, direction: int = 0) -> FloatArray:
    """Round `numbers` to float32: up if `direction` is 1, down if -1, and else to the nearest."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = numbers.astype(np.float32)
        is_short = (numbers - rounded) * direction > 0
        limit = np.float32(np.copysign(np.inf, direction))
        return np.where(is_short, np.nextafter(rounded, limit), rounded).astype(float)


def find_float32_decimal(number: float) -> float | None:
    """Return another number, of at most 6 digits, whose float32 rounding is `number`, or None."""
    decimal = float(f"{number:.6g}")
    is_candidate = number % 1 and decimal != number
    return decimal if is_candidate and float(np.float32(decimal)) == number else None


def round_inwards(
    lows: FloatArray, highs: FloatArray, decimals: int, domain: Range
) -> tuple[FloatArray, FloatArray]:
    """Shrink intervals so that their bounds have at most `decimals` decimals.

    Parameters
    ----------
    lows, highs
        The inclusive bounds of the intervals.
    decimals
        The number of decimals.
    domain
        The domain that contains the intervals. Its own bounds are not rounded, since in float32
        they only approximate a decimal number.

    Returns
    -------
    tuple of ndarray
        The lower and upper bounds of the intervals that remain nonempty.
    """
    inner_lows = np.minimum(_round_up(lows, decimals), float(domain.high))
    # Subtracting from 0.0 avoids the -0.0 that negation would produce.
    inner_highs = np.maximum(0.0 - _round_up(-highs, decimals), float(domain.low))
    lows = np.where(lows == domain.low, lows, inner_lows)
    highs = np.where(highs == domain.high, highs, inner_highs)
    is_nonempty = lows <= highs
    return lows[is_nonempty], highs[is_nonempty]


def find_round_value(original: float, low: float, high: float, domain: Range) -> float:
    """Return a number in an interval that has few decimals and is near `original`.

    Parameters
    ----------
    original
        The value to stay near, which may be outside the interval.
    low, high
        The inclusive bounds of the interval.
    domain
        The domain that must contain the result.

    Returns
    -------
    float
        The shortest rounding of the interval's point nearest to `original`.
    """
    nearest = min(max(original, low), high)
    candidates = _iter_roundings(nearest)
    return next(float(value) for value in candidates if low <= value <= high and value in domain)


def _round_up(numbers: FloatArray, decimals: int) -> FloatArray:
    """Round `numbers` up to `decimals`, except those too large to be scaled exactly."""
    scale = 10.0**decimals
    is_roundable = np.abs(numbers) < 2**50 / scale
    steps = np.rint(np.where(is_roundable, numbers, 0) * scale)
    steps += steps / scale < numbers
    return np.where(is_roundable, steps / scale, numbers)


def _iter_roundings(number: float) -> Iterator[float]:
    """Yield `number` rounded both ways to 0, 1, 2, ... decimals, and finally unrounded."""
    if abs(number) < 1e15:
        for decimals in range(16):
            nearest = round(number, decimals) if decimals else round(number)
            yield nearest
            direction = 1 if nearest <= number else -1
            yield round(nearest + direction * 10**-decimals, decimals)
    yield number
