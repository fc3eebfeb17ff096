"""The upper confidence bound, against the binomial distribution."""

import math

import numpy as np
import pytest
from scipy import stats

from suffice.explain.sampling.confidence import compute_upper_bound


@pytest.mark.parametrize("probability", [0.001, 0.05, 0.5, 0.97])
@pytest.mark.parametrize("sample_count", [1, 20, 1000])
def test_upper_bound_fails_at_most_at_its_risk(probability, sample_count):
    mistake_counts = np.arange(sample_count + 1)
    rates = mistake_counts / sample_count
    bounds = np.array([compute_upper_bound(rate, sample_count, 0.05) for rate in rates.tolist()])
    count_probabilities = stats.binom.pmf(mistake_counts, sample_count, probability)
    assert count_probabilities[bounds < probability].sum() <= 0.05
    assert (rates <= bounds).all()
    assert (bounds <= rates + math.sqrt(1.5 / sample_count) + 1e-9).all()
