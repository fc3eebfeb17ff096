"""XGBoost's link functions and their inverses, in its own float32 arithmetic.

They are compiled so that they call the C library's functions, as XGBoost does. NumPy's vectorized
implementations can differ from those in the last bit.
"""

from functools import partial
from typing import Any

import numpy as np

from suffice._utils.jit.decorators import jit_entry_point
from suffice.models.float32 import FLOAT32_MAX
from suffice.models.outputs.links import (
    LOG_ODDS,
    LOG_SCORE,
    Link,
    identity,
    name_input,
    round_to_float32,
    vectorize_link,
)
from suffice.models.outputs.softmax import Softmax, compute_sequential_softmax


@name_input(LOG_SCORE)
@vectorize_link
@jit_entry_point
def apply_exp(raw: float) -> float:
    """Return `expf(raw)`."""
    return float(np.exp(np.float32(raw)))


@name_input(LOG_ODDS)
@vectorize_link
@jit_entry_point
def apply_sigmoid(raw: float) -> float:
    """Return the sigmoid of `raw`, with the exponent clamped so that it cannot overflow."""
    one = np.float32(1)
    return float(one / (np.exp(np.float32(min(-raw, 88.7))) + one))


@jit_entry_point
def apply_log(score: float) -> float:
    """Return `logf(score)`."""
    return float(np.log(np.float32(score)))


@name_input("logarithm of 1 plus the score")
@vectorize_link
@jit_entry_point
def apply_expm1(raw: float) -> float:
    """Return `expm1f(raw)`, clamped to be finite and above -1."""
    return min(max(float(np.expm1(np.float32(raw))), -1 + 2.0**-24), FLOAT32_MAX)


@jit_entry_point
def apply_log1p(score: float) -> float:
    """Return `log1pf(score)`."""
    return float(np.log1p(np.float32(score)))


def apply_logit(score: float) -> float:
    """Return the inverse of the sigmoid at `score`."""
    one = np.float32(1)
    return -apply_log(float(one / np.float32(score) - one))


def apply_step(raw: Any) -> Any:
    """Return 1 where `raw` is positive, and 0 elsewhere."""
    return (raw > 0) * 1.0


@name_input(LOG_ODDS)
def apply_scipy_sigmoid(raw: Any) -> Any:
    """Return the sigmoid that `XGBClassifier.predict_proba` applies for `binary:logitraw`."""
    from scipy.special import expit

    return round_to_float32(raw, lambda total: expit(np.float32(total)))


def _apply_scipy_softmax(rows: Any) -> Any:
    """Return the softmax that `XGBClassifier.predict_proba` applies for `multi:softmax`."""
    from scipy.special import softmax  # slow to import, and only one objective needs it

    return softmax(rows, axis=1)


_IDENTITY = identity, identity
_LOGISTIC = apply_sigmoid, apply_logit
_LOG = apply_exp, apply_log

# Each objective's link, and the inverse that converts `base_score` to a raw output.
OBJECTIVE_LINKS: dict[str, tuple[Link, Link]] = {
    "binary:hinge": (apply_step, identity),
    "binary:logistic": _LOGISTIC,
    "binary:logitraw": _IDENTITY,
    "count:poisson": _LOG,
    "multi:softmax": _IDENTITY,
    "multi:softprob": _IDENTITY,
    "rank:map": _IDENTITY,
    "rank:ndcg": _IDENTITY,
    "rank:pairwise": _IDENTITY,
    "reg:absoluteerror": _IDENTITY,
    "reg:gamma": _LOG,
    "reg:logistic": _LOGISTIC,
    "reg:pseudohubererror": _IDENTITY,
    "reg:quantileerror": _IDENTITY,
    "reg:squarederror": _IDENTITY,
    "reg:squaredlog1perror": (apply_expm1, apply_log1p),
    "reg:squaredlogerror": _IDENTITY,
    "reg:tweedie": _LOG,
    "survival:aft": _LOG,
    "survival:cox": _LOG,
}

OBJECTIVE_SOFTMAXES = {
    "multi:softmax": Softmax(_apply_scipy_softmax, np.float32, is_raw_argmax=True),
    "multi:softprob": Softmax(
        partial(compute_sequential_softmax, exponential=apply_exp), np.float32, is_raw_argmax=False
    ),
}
