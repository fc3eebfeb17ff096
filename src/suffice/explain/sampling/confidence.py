"""Upper confidence bounds on an error that was estimated from samples."""

import math

CONFIDENCE_LEVEL = 0.99


def compute_upper_bound(error_rate: float, sample_count: int, risk: float) -> float:
    """Return an upper confidence bound on a probability, by inverting the Chernoff bound.

    The bound also holds for a mean over all the pairs of two samples, if `sample_count` is the size
    of one sample and not the number of pairs. See section 5 of Hoeffding, "Probability Inequalities
    for Sums of Bounded Random Variables" (1963).

    Parameters
    ----------
    error_rate
        The observed fraction of mistakes.
    sample_count
        The number of independent samples.
    risk
        The allowed probability that the true value exceeds the bound.

    Returns
    -------
    float
        The greatest probability under which the Chernoff bound on observing `error_rate` or less
        is at least `risk`, rounded up.
    """
    max_divergence = -math.log(risk) / sample_count
    low, high = error_rate, 1.0
    middle = (low + high) / 2
    while low < middle < high:  # Bisect until the ends are adjacent floats.
        if _compute_kl_divergence(error_rate, middle) < max_divergence:
            low = middle
        else:
            high = middle
        middle = (low + high) / 2
    return high


def _compute_kl_divergence(observed: float, expected: float) -> float:
    """Return the Kullback-Leibler divergence between two Bernoulli distributions."""
    outcomes = (observed, expected), (1 - observed, 1 - expected)
    return sum(p * math.log(p / q) for p, q in outcomes if p)
