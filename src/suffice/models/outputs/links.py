"""Link functions, which map a raw output to a score with the same rounding as a library.

A link is nondecreasing, is defined at both infinities, and takes a float or an array of floats.
Links that take a `then` argument compose with another link.
"""

import math
import struct
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np

type Link = Callable[[Any], Any]

MAX_EXPONENT = math.log(sys.float_info.max)
LOG_ODDS, LOG_SCORE = "log-odds", "logarithm of the score"  # the inputs of common links
_INFINITY_BITS = 0x7FF << 52


def vectorize_link(function: Callable[[float], float]) -> Link:
    """Extend a scalar function to arrays, with bit-identical results.

    NumPy's SIMD routines can differ from the C library in the last bit, so `function` itself is
    compiled, on its first call with an array.

    Parameters
    ----------
    function
        A function of one float that Numba can compile.

    Returns
    -------
    Link
    """

    @cache
    def compile_ufunc() -> Link:
        from suffice._utils.jit.decorators import jit_ufunc

        return jit_ufunc(function)

    @wraps(function)
    def apply_link(raw: Any) -> Any:
        if type(raw) is not np.ndarray:
            return function(raw)
        with np.errstate(all="ignore"):
            return compile_ufunc()(raw)

    return apply_link


def name_input[Function: Link](name: str) -> Callable[[Function], Function]:
    """Return a decorator that gives a nonlinear link the `input_name` that attributions show."""

    def set_name(link: Function) -> Function:
        vars(link)["input_name"] = name
        return link

    return set_name


def invert_link(link: Link, score: float) -> float:
    """Find the smallest raw output that reaches a score, by bisection over all floats.

    Parameters
    ----------
    link
        The link function.
    score
        The score to reach.

    Returns
    -------
    float
        The smallest `raw` with `link(raw) >= score`, or infinity if no finite one exists.
    """
    low, high = -_INFINITY_BITS - 1, _INFINITY_BITS
    while high - low > 1:
        middle = (low + high) // 2
        if link(_decode_float(middle)) >= score:
            high = middle
        else:
            low = middle
    return _decode_float(high)


def identity(raw: Any) -> Any:
    """Return `raw` unchanged."""
    return raw


@name_input(LOG_SCORE)
@vectorize_link
def exponential(raw: float) -> float:
    """Return the C library's `exp(raw)`, or infinity on overflow."""
    return math.exp(raw) if raw <= MAX_EXPONENT else math.inf


@name_input(LOG_SCORE)
def numpy_exponential(raw: Any) -> Any:
    """Return NumPy's `exp(raw)`."""
    with np.errstate(over="ignore"):
        return _convert_to_float64(np.exp(raw))


@name_input(LOG_ODDS)
def sigmoid(raw: Any, slope: float = 1.0) -> Any:
    """Return `1 / (1 + exp(-slope * raw))`."""
    return 1.0 / (1.0 + exponential(-slope * raw))


def softplus(raw: Any) -> Any:
    """Return `log(1 + exp(raw))`."""
    return _log1p(exponential(raw))


@name_input("square root of the score")
def signed_square(raw: Any) -> Any:
    """Return `raw * abs(raw)`."""
    return raw * abs(raw)


def divide_by_count(raw: Any, count: int, then: Link = identity) -> Any:
    """Return `then(raw / count)`, which turns the sum over a forest into its mean."""
    return then(raw / count)


def affine(raw: Any, scale: float, bias: float, then: Link = identity) -> Any:
    """Return `then(scale * raw + bias)`."""
    return then(scale * raw + bias)


def round_to_float32(raw: Any, then: Link) -> Any:
    """Return `then(raw)`, rounded to float32."""
    with np.errstate(over="ignore"):
        return _convert_to_float64(np.float32(then(raw)))


def complement_probability(raw: Any, link: Link, is_float32: bool) -> Any:
    """Return `1 - link(-raw)`: the first class's probability, given the negated raw output."""
    complement = 1.0 - link(-raw)
    return _convert_to_float64(np.float32(complement)) if is_float32 else complement


@vectorize_link
def _log1p(value: float) -> float:
    """Return the C library's `log1p(value)`."""
    return math.log1p(value)


def _decode_float(signed_bits: int) -> float:
    """Return the float with these magnitude bits and this sign, which preserves their order."""
    return math.copysign(struct.unpack("d", struct.pack("q", abs(signed_bits)))[0], signed_bits)


def _convert_to_float64(values: Any) -> Any:
    """Return a NumPy array as float64, or a NumPy scalar as a Python float."""
    return values.astype(float) if values.ndim else float(values)
