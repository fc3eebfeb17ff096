"""Root finding over the floats."""

import numpy as np

from suffice.models.preprocessing.crossings import CrossingQueries, find_crossings


def test_find_crossings_returns_last_float_before_each_level():
    def evaluate_ramps(indices, arguments):
        signs = np.where(indices[:, None] % 2, -1, 1)  # odd queries decrease
        with np.errstate(over="ignore"):
            return signs * np.clip(arguments / 3 - 0.1, 0, 7)

    levels = np.array([0, 0, 0.3, -0.3, 1e-300, -7, 7, -8])
    highs = np.full(len(levels), 1e308)
    queries = CrossingQueries(levels, -highs, highs, is_float32=np.zeros(len(levels), bool))
    crossings = find_crossings(evaluate_ramps, queries)
    assert np.isnan(crossings).tolist() == [False, True, False, False, False, False, True, True]
    arguments = np.column_stack([-highs, crossings, np.nextafter(crossings, 99)])
    is_below = evaluate_ramps(np.arange(len(levels)), arguments) <= levels[:, None]
    for at_start, at_crossing, after_crossing in is_below[~np.isnan(crossings)]:
        assert at_start == at_crossing != after_crossing
