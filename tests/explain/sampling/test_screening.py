"""Screening on a pilot sample saves evaluations, and keeps the features that matter."""

import math

import numpy as np
from sklearn.linear_model import LinearRegression

from suffice import Explainer
from suffice.engines.grid_masking import GridMaskedEvaluator
from suffice.explain.sampling import estimation


def test_screening_scores_fewer_points_for_the_same_answer(monkeypatch):
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(-1, 1, size=(100, 60)), rng.permutation(0.7 ** np.arange(60))
    explainer = Explainer(LinearRegression().fit(X, X @ weights), data=X)
    question = explainer.why_above(np.full(60, 0.2), np.full(60, -0.2))
    evaluate_masked, point_counts = GridMaskedEvaluator.evaluate_masked, []

    def count_points(*arguments):
        outputs = evaluate_masked(*arguments)
        point_counts.append(outputs.size)
        return outputs

    def find_short(max_unscreened_cost):
        monkeypatch.setattr(estimation, "MAX_UNSCREENED_COST", max_unscreened_cost)
        point_counts.clear()
        return question.short(2, over="uniform", method="ascent"), sum(point_counts)

    monkeypatch.setattr(GridMaskedEvaluator, "evaluate_masked", count_points)
    screened, screened_point_count = find_short(0)
    unscreened, point_count = find_short(math.inf)
    assert screened.features == tuple(sorted(np.argsort(weights)[-2:]))
    assert screened.steps == unscreened.steps
    assert screened_point_count < 0.6 * point_count
