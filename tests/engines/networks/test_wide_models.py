"""Networks with hundreds of features, against closed forms and the models' own scores."""

import functools
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MaxAbsScaler,
    OneHotEncoder,
    StandardScaler,
)

from suffice import Explainer, verify
from suffice.engines.points import PointVariants
from suffice.explain.problems.oracle import SufficiencyOracle
from suffice.models.network import NetworkBuilder
from tests.support.spies import record_calls

FEATURE_COUNT = 600


@functools.cache
def fit_text_model(class_count, is_scaled):
    rng = np.random.default_rng(class_count)
    rows = sparse.random_array((60, FEATURE_COUNT), density=0.1, rng=rng, format="csr")
    steps = [MaxAbsScaler()] if is_scaled else []
    model = make_pipeline(*steps, LogisticRegression()).fit(rows, np.arange(60) % class_count)
    return model, rows, Explainer(model, rows, target=1)


@pytest.mark.parametrize(
    ("class_count", "is_scaled"),
    [(2, False), pytest.param(2, True, marks=pytest.mark.slow), (3, False)],
)
@pytest.mark.parametrize("is_ordered", [False, True])
def test_sufficient_on_wide_linear_model_is_minimal(
    monkeypatch, class_count, is_scaled, is_ordered
):
    model, rows, explainer = fit_text_model(class_count, is_scaled)
    checks = record_calls(monkeypatch, SufficiencyOracle, "check_boxes")
    proof = explainer.why_class(rows[[0]]).sufficient(
        order=range(FEATURE_COUNT) if is_ordered else None
    )
    assert proof.optimal
    assert len(checks) < len(proof.features) / 2
    # Each rival's margin is a sum of one term for each feature.
    weights = model[-1].coef_ / (model[0].scale_ if is_scaled else 1)
    biases = model[-1].intercept_
    if class_count == 2:
        weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
    label, dense = proof.claim.label, rows.toarray()
    weights = np.delete(weights - weights[label], label, axis=0)
    gains = np.maximum(weights * dense.min(0), weights * dense.max(0)) - weights * dense[0]
    margins = weights @ dense[0] + np.delete(biases - biases[label], label)
    margins += np.delete(gains, proof.features, axis=1).sum(axis=1)
    assert margins.max() < 0
    assert ((margins[:, None] + gains[:, proof.features]).max(axis=0) > 0).all()
    assert verify(proof, model).holds


@pytest.mark.parametrize(
    "options", [{}, {"separate": True}, {"offsets": [0.1, 0]}, {"given": range(100)}], ids=str
)
def test_sufficient_on_wide_pair_matches_deletion(options):
    model, rows, explainer = fit_text_model(2, False)
    a, b = rows[[1]].toarray()[0], rows[[0]].toarray()[0]
    question, reference = (explainer.why_above(a, b, **options) for _ in range(2))
    proof = question.sufficient(order=[])
    assert proof == reference.sufficient(order=[], method="deletion")
    swapped = np.array([a, b])
    last_feature = proof.features[-1]
    if "separate" in options:
        swapped[1, last_feature.feature] = a[last_feature.feature]
    else:
        swapped[:, last_feature] = b[last_feature], a[last_feature]
    original_margin, swapped_margin = (
        -np.diff(model.predict_proba(pair)[:, 1]) for pair in ([a, b], swapped)
    )
    assert proof.effects[-1] == pytest.approx((original_margin - swapped_margin).item(), abs=1e-12)


@pytest.mark.parametrize("feature_count", [40, FEATURE_COUNT])
def test_screen_features_respects_rounding_error_bound(monkeypatch, feature_count):
    rows = np.vstack([np.zeros(feature_count), np.ones(feature_count)])
    checks = record_calls(monkeypatch, SufficiencyOracle, "check_boxes")
    model = LinearRegression().fit(rows, [0, 1])
    model.coef_, model.intercept_ = np.array([2, *[1 + 1e-12] * (feature_count - 1)]), 0.0
    question = Explainer(model, rows).why_cutoff(rows[0], 1)
    proof = question.sufficient(method="progression", order=range(feature_count))
    assert proof.undecided == tuple(range(1, feature_count))
    assert len(checks) < 50
    assert not proof.timed_out


@pytest.mark.parametrize("method", ["auto", "deletion", "quickxplain", "ascent"])
def test_sufficient_stops_checking_at_timeout(monkeypatch, method):
    _, rows, explainer = fit_text_model(2, False)
    checks = record_calls(monkeypatch, SufficiencyOracle, "check_boxes")
    proof = explainer.why_class(rows[[0]]).sufficient(method=method, timeout=0)
    assert proof.timed_out
    assert proof.features == proof.undecided
    assert len(checks) < 10


def test_widen_keeps_instance_values_at_timeout():
    model, rows, explainer = fit_text_model(2, False)
    question = explainer.why_class(rows[[0]])
    rule = question.widen(range(FEATURE_COUNT), timeout=0)
    assert (rule.optimal, len(rule.undecided)) == (False, FEATURE_COUNT)
    assert verify(rule, model).holds


def test_sufficient_proves_linear_model_on_many_finite_domains():
    rows = np.random.default_rng(0).integers(0, 2, (4, 3000))
    model = LinearRegression().fit(rows, np.arange(4))
    model.coef_, model.intercept_ = np.arange(1.0, 3001), 0.0
    explainer = Explainer(model, domains={feature: [0, 1] for feature in range(3000)})
    assert explainer.why_cutoff([0] * 3000, 55.5).sufficient().features == tuple(range(10, 3000))


def test_evaluate_variants_matches_full_evaluation():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 4, (30, FEATURE_COUNT)).astype(float)
    rows[:3, 2] = np.nan
    steps = make_column_transformer(
        (OneHotEncoder(), [0]),
        (KBinsDiscretizer(2, strategy="uniform"), [1]),
        (SimpleImputer(), [2]),
        remainder=StandardScaler(),
    )
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(steps, MLPRegressor(hidden_layer_sizes=4, max_iter=1, random_state=0))
        engine = Explainer(model.fit(rows, rows[:, 0]), rows).bound_model.engine
    features = rng.integers(6, size=100)
    variants = PointVariants(
        rng.integers(5, size=100), features, rows[np.arange(100) % 30, features]
    )
    for points in rows[:5], rows[5:10]:
        expected = model.predict(variants.apply_to(points))
        assert engine.evaluate_variants(points, variants)[:, 0] == pytest.approx(
            expected, abs=1e-12
        )


def test_add_scaling_matches_dense_diagonal():
    rng = np.random.default_rng(0)
    center, factor, weights = rng.normal(size=5), rng.normal(size=5), rng.random((5, 5))
    scaled, dense = NetworkBuilder(5), NetworkBuilder(5)
    for is_activated in (False, True, False):
        scaled.add_scaling(center, factor)
        dense.add_dense(np.diag(factor), -center * factor, 2 * abs(center * factor))
        for builder in scaled, dense:
            if is_activated:
                builder.add_relu()
            else:
                builder.add_dense(weights)
    layers = (builder.build_network(is_float32=False).layers for builder in (scaled, dense))
    for actual, expected in zip(*layers, strict=True):
        assert all(map(np.array_equal, actual, expected, strict=True))
