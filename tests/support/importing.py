"""Helpers that compare an imported model with its library."""

import numpy as np
import pytest

from suffice import Explainer
from suffice.models.black_box import BlackBox


def list_flagged_features(model, missing=None):
    """Return the indices of the inputs that have `trained_with_missing`."""
    inputs = Explainer(model, missing=missing).bound_model.model.inputs
    return [index for index, encoding in enumerate(inputs) if encoding.trained_with_missing]


def list_scores(explainer, rows):
    """Return the scores that a question's claim reports for `rows`."""
    return list(explainer.why_top(rows, 0, 1).claim.scores)


def list_classes(explainer, rows):
    """Return the class that a question's claim reports for each of `rows`."""
    return [explainer.why_class(row).claim.label for row in rows]


def list_thresholds(explainer):
    """Return, for each feature, the raw values at which a tree ensemble's output can change."""
    return [cells.edges for cells in explainer.bound_model.engine.cells]


def sample_near_thresholds(explainer, rows, count=400):
    """Return float32 rows of values at and next to thresholds and zero, and values of `rows`."""
    rng, columns = np.random.default_rng(1), []
    for thresholds, column in zip(list_thresholds(explainer), rows.T, strict=True):
        edges = np.clip([0, *thresholds], -1e30, 1e30).astype(np.float32)
        neighbors = [np.nextafter(edges, np.float32(limit)) for limit in (-1e31, 1e31)]
        columns.append(rng.choice(np.concatenate([edges, *neighbors, column[:40]]), count))
    return np.column_stack(columns)


def assert_network_matches_library(explainer, score, rows):
    """Check scores, a proof and its counterexamples against the library's function `score`."""
    assert not isinstance(explainer.bound_model.model, BlackBox)
    expected = score(rows)
    assert list_scores(explainer, rows) == pytest.approx(expected, abs=1e-5)
    pair = rows[np.argsort(expected)[[-20, 20]]]
    question = explainer.why_above(*pair)
    proof = question.sufficient()
    assert proof.optimal
    samples = np.random.default_rng(0).uniform(rows.min(axis=0), rows.max(axis=0), (2, 2000, 4))
    samples[:, :, proof.features] = pair[:, None, proof.features]
    upper_samples, lower_samples = samples.astype(rows.dtype)
    assert score(upper_samples).min() >= score(lower_samples).max()
    for feature in proof.features:
        counterexample = question.check({*proof.features} - {feature}).counterexample
        first_score, second_score = score(np.array(counterexample, rows.dtype))
        assert first_score < second_score
