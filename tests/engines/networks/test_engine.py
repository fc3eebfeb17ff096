"""The network engine on continuous, integer and listed features, against a MILP and sampling."""

import math
from functools import partial

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import softmax
from sklearn.linear_model import Lasso, LinearRegression

from suffice import Explainer, Range, SufficeError
from suffice.cli import case_study
from suffice.engines.networks import solver
from tests.support.random_networks import (
    DOMAINS,
    DenseLayer,
    compute_outputs,
    create_explainer,
    create_random_layers,
    sample_rows,
)

MAX_MILP_VARIABLES = 150
# Every shape and every family of slopes has a quick case.
MILP_CASES = [
    pytest.param(
        widths, seed, marks=() if seed == index % 4 else pytest.mark.slow, id=f"{widths}-{seed}"
    )
    for index, widths in enumerate([(20, 12), (6,), (8, 6), (5, 5, 5), ()])
    for seed in range(4)
]


def list_seeds(count, quick_count):
    slow_seeds = (pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick_count, count))
    return [*range(quick_count), *slow_seeds]


def maximize_by_milp(layers, sign, row, fixed):
    """Maximize `sign * output` by a big-M program, with a binary for each unit and listed value."""
    bounds, constraints = [(1, 1, False)], []  # each constraint is a form that is at most 0
    one = np.eye(1, MAX_MILP_VARIABLES)[0]

    def add_variable(low, high, is_integer=False):
        bounds.append((low, high, is_integer))
        return np.eye(1, MAX_MILP_VARIABLES, len(bounds) - 1)[0]

    forms = []
    for feature, domain in enumerate(DOMAINS):
        if feature in fixed:
            forms.append(row[feature] * one)
        elif isinstance(domain, Range):
            forms.append(add_variable(domain.low, domain.high, domain.integer))
        else:
            indicators = np.array([add_variable(0, 1, True) for _ in domain])
            constraints += [indicators.sum(axis=0) - one, one - indicators.sum(axis=0)]
            forms.append(np.array(domain) @ indicators)
    magnitudes = np.array([2, 0.5, 3, 20, 2, 1])
    for layer in layers:
        forms = layer.weights.T @ forms + np.outer(layer.bias, one)
        magnitudes = magnitudes @ abs(layer.weights) + abs(layer.bias)
        if layer is layers[-1]:
            break
        for unit, (slope, big_m) in enumerate(zip(layer.slopes, magnitudes, strict=True)):
            relu, is_active = add_variable(0, big_m), add_variable(0, 1, True)
            constraints += [forms[unit] - relu, relu - big_m * is_active]
            constraints.append(relu - forms[unit] - big_m * (one - is_active))
            forms[unit] = slope * forms[unit] + (1 - slope) * relu
        magnitudes = magnitudes * np.maximum(1, abs(layer.slopes))
    lows, highs, integrality = np.array(bounds, float).T
    matrix = np.array([*constraints, -one])[:, : len(bounds)]
    result = milp(
        -sign * forms[0][: len(bounds)],
        constraints=LinearConstraint(matrix, ub=0),
        bounds=Bounds(lows, highs),
        integrality=integrality,
        options={"mip_rel_gap": 0},
    )
    return -result.fun


@pytest.mark.parametrize(("hidden_widths", "seed"), MILP_CASES)
def test_margins_and_verdicts_match_milp(hidden_widths, seed):
    layers, rng = create_random_layers(seed, hidden_widths), np.random.default_rng(seed)
    explainer = create_explainer(layers)
    for row in sample_rows(rng, 1 if sum(hidden_widths) > 20 else 4):
        fixed, sign = np.flatnonzero(rng.random(6) < 0.35).tolist(), rng.choice([-1, 1])
        maximum = maximize_by_milp(layers, sign, row, fixed)
        for margin in (1e-4, -1e-4):
            level = maximum + margin
            if level <= sign * compute_outputs(layers, [row]).item():
                continue
            question = explainer.why_cutoff(row, sign * level)
            verdict = question.check(fixed)
            assert verdict.holds == (margin > 0)
            assert question.margin(fixed) == pytest.approx(margin, abs=2e-5)
            if margin < 0:
                (witness,) = verdict.counterexample
                assert sign * compute_outputs(layers, [witness]).item() > level
                for value, domain in zip(witness.tolist(), DOMAINS, strict=True):
                    assert value in domain
                assert witness[fixed].tolist() == row[fixed].tolist()


@pytest.mark.parametrize("seed", list_seeds(4, quick_count=2))
def test_softmax_margin_bounds_every_sample_and_witness_reaches_it(seed):
    layers = create_random_layers(seed, (7, 5), output_count=3 + seed)
    explainer = create_explainer(layers, "softmax", target=1)
    samples = sample_rows(np.random.default_rng(seed), 20_000)
    row, fixed = samples[0].copy(), [0, 4]
    samples[:, fixed] = row[fixed]
    probabilities = softmax(compute_outputs(layers, samples), axis=1)
    label = probabilities[0].argmax()
    margins = probabilities[:, label] - np.delete(probabilities, label, axis=1).max(axis=1)
    assert margins.min() - 0.1 < explainer.why_class(row).margin(fixed) <= margins.min() + 1e-6
    for sign, threshold in [(1, 1.0), (-1, 0.0)]:
        extreme = threshold - sign * explainer.why_cutoff(row, threshold).margin(fixed)
        assert (sign * probabilities[:, 1]).max() <= sign * extreme + 1e-6
        verdict = explainer.why_cutoff(row, extreme * (1 - sign * 1e-4)).check(fixed)
        (witness,) = verdict.counterexample
        assert softmax(compute_outputs(layers, [witness])[0])[1] == pytest.approx(extreme, rel=2e-4)
        assert explainer.why_cutoff(row, extreme * (1 + sign * 1e-4)).check(fixed).holds


@pytest.mark.parametrize("seed", list_seeds(3, quick_count=1))
def test_what_if_and_widen_are_valid_and_maximal_on_continuous_features(seed):
    layers, rng = create_random_layers(seed, (8, 6)), np.random.default_rng(seed)
    rows = sample_rows(rng, 200)
    scores = compute_outputs(layers, rows)[:, 0]
    row, threshold = rows[np.argsort(scores)[170]], np.median(scores)
    question = create_explainer(layers).why_cutoff(row, threshold)
    changes = question.what_if()
    assert len(changes)
    assert all(compute_outputs(layers, [change.row]) < threshold for change in changes)

    rule = question.widen(question.sufficient())
    assert rule.optimal
    box = [rule.domains[0].get(feature, domain) for feature, domain in enumerate(DOMAINS)]
    assert compute_outputs(layers, sample_rows(rng, 20_000, box)).min() >= threshold
    for feature in {0, 1, 2} & set(rule.features):
        low, high, domain = box[feature].low, box[feature].high, DOMAINS[feature]
        step = (domain.high - domain.low) / 1000
        for wider in Range(low - step, high), Range(low, high + step):
            if domain.low <= wider.low and wider.high <= domain.high:
                wider_box = [*box[:feature], wider, *box[feature + 1 :]]
                explainer = create_explainer(layers, domains=wider_box)
                assert not explainer.why_cutoff(row, threshold).check([]).holds


def test_timeout_is_reported_as_timeout_and_not_as_rounding():
    explainer = create_explainer(create_random_layers(0, (20, 12)))
    proof = explainer.why_cutoff([0] * 6, -50).sufficient(timeout=0)
    assert proof.undecided
    assert proof.timed_out


def test_unbounded_feature_is_rejected_unless_given():
    X = np.random.default_rng(0).normal(size=(20, 2))
    model = LinearRegression().fit(X, X @ [1, 2])
    with pytest.raises(SufficeError, match="which values feature 0 can take"):
        Explainer(model)
    explainer = Explainer(model, domains={0: Range(0, 1), 1: Range(0, math.inf)})
    with pytest.raises(SufficeError, match="unbounded feature: 1"):
        explainer.why_cutoff([1, 5], 3).sufficient()
    assert explainer.why_cutoff([1, 5], 3, given=[1]).sufficient().features == ()
    for row, message in [([1, None], "a missing value"), ([1, math.inf], "inf")]:
        with pytest.raises(SufficeError, match=message):
            Explainer(model, X).why_cutoff(row, 3)


def test_widen_accepts_unused_unbounded_feature():
    X = np.random.default_rng(0).random((50, 2))
    model = Lasso(alpha=0.01).fit(X, X[:, 0])
    rule = Explainer(model, domains={0: Range(0, 1)}).why_cutoff([0.9, 0.5], 0.5).widen([0, 1])
    assert -1e300 in rule.domains[0][1]
    assert 0.4 not in rule.domains[0][0]


@pytest.mark.slow
def test_case_study_proofs_match_black_box_without_enumeration():
    X, y = case_study.load_patients()
    pipeline = case_study.train_model(X, y, seed=0)[0]
    explainer = Explainer(pipeline, X, target="recurrence-events")
    black_box = Explainer(lambda rows: pipeline.predict_proba(rows)[:, 1], X)
    assert not explainer.bound_model.engine.is_exhaustive
    profiles = case_study.sample_profiles(X, 40, seed=1)
    rows = profiles[np.argsort(-pipeline.predict_proba(profiles)[:, 1])].rows()
    for pair in zip(rows[:20], rows[20:], strict=True):
        actual = explainer.why_above(*pair).sufficient(order=X.columns)
        expected = black_box.why_above(*pair).sufficient(order=X.columns)
        assert actual.features == expected.features
        assert actual.optimal is True


def test_nonlinear_search_finds_peak_that_local_search_misses():
    # The second output has a narrow triangular peak in the middle of the range.
    layers = [
        DenseLayer(np.ones((1, 3)), -np.array([0.49, 0.5, 0.51]), np.zeros(3)),
        DenseLayer(np.outer([1, -2, 1], [0, 0.1, 0]), np.array([0.0005, 0, -1]), np.ones(3)),
    ]
    by_class = create_explainer(layers, "softmax", domains=[Range(0, 1)], ordinal=True)
    (witness,) = by_class.why_cutoff([0], 1).check([]).counterexample
    assert 0.495 < witness[0] < 0.505
    by_probability = create_explainer(layers, "softmax", domains=[Range(0, 1)], target=1)
    peak = softmax([0.0005, 0.001, -1])[1]
    assert by_probability.why_cutoff([0], 0.5).margin([]) == pytest.approx(0.5 - peak, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", list_seeds(8, quick_count=3))
def test_nonlinear_search_gives_same_margin_when_paused_at_every_node(monkeypatch, seed):
    layers = create_random_layers(seed, (20, 12), output_count=3)
    layers[-1].weights[:] /= 1e4  # so that a paused solver has a small but positive bound
    ask = partial(create_explainer(layers, "softmax", target=1).why_cutoff, [0] * 6, 1)
    expected = ask().margin([])
    monkeypatch.setattr(solver, "MAX_STEP_BUDGET", 1)
    assert ask().margin([]) == pytest.approx(expected, abs=1e-9)
