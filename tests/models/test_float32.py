"""Conversion of float32 thresholds to float64."""

import numpy as np

from suffice.models.float32 import find_last_rounding_at_most


def test_find_last_rounding_at_most_returns_boundary():
    rng = np.random.default_rng(0)
    thresholds = rng.normal(size=5000) * 10.0 ** rng.integers(-44, 37, 5000)
    thresholds = np.concatenate([thresholds, thresholds.astype(np.float32), [0.0]])
    boundaries = find_last_rounding_at_most(thresholds)
    assert (boundaries.astype(np.float32) <= thresholds).all()
    assert (np.nextafter(boundaries, np.inf).astype(np.float32) > thresholds).all()
