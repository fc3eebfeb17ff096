"""Errors that are conditional on constraints, against brute force."""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice import Explainer, Implies, Linked, Ordered, Range, SufficeError
from suffice.explain.sampling import background, components, evaluation, uniform
from tests.support.brute_force import list_subsets
from tests.support.marks import mark_surplus_slow
from tests.support.sampling_cases import (
    CASES,
    DATA,
    DOMAINS,
    MODELS,
    QUESTIONS,
    SCOPES,
    ReferenceCase,
    fit_classifier,
)


def build_case(seed):
    model_index, question_index, scope_index = CASES[seed]
    names = MODELS[model_index], QUESTIONS[question_index], SCOPES[scope_index]
    return ReferenceCase(*names, seed, ["ordered", "linked"][seed % 2])


def mark_seeds(count, quick_seeds, slow_count):
    """Return `count` seeds, of which those from `slow_count` on run only before a release."""
    marks = [pytest.mark.slow, pytest.mark.exhaustive]
    return [
        pytest.param(seed, marks=() if seed in quick_seeds else marks[: 1 + (seed >= slow_count)])
        for seed in range(count)
    ]


def compute_sum(X):
    return X.sum(axis=1)


@pytest.mark.parametrize("seed", mark_seeds(len(CASES), quick_seeds=[1, 4], slow_count=7))
def test_conditional_errors_and_short_match_brute_force(seed, monkeypatch):
    monkeypatch.setattr(evaluation, "is_racing_cheaper", lambda *_: seed % 3)
    case = build_case(seed)
    question, subsets = case.question, list_subsets(case.names)
    for names in subsets[:: len(subsets) // 8]:
        assert question.mistakes(names) == case.count_mistakes(names, "uniform")[0]
    for over in ("uniform", "data"):
        true_error = functools.cache(functools.partial(case.compute_error, over=over))
        for names in subsets[:: len(subsets) // 8]:
            error = question.error(names, over=over)
            assert error.exact == (true_error(names) < math.inf)
            assert error.value == pytest.approx(min(1, true_error(names)))
        for method in ("ascent", "descent", "auto", "optimal"):
            short = question.short(2, over=over, method=method)
            assert short.error.value == pytest.approx(true_error(short.features))
        assert short.optimal
        errors = [true_error(names) for names in subsets if len(names) <= 2]
        assert short.error.value == pytest.approx(min(errors))
        max_error = min(1, short.error.value + 1e-9)
        fewest = question.short(3, max_error=max_error, over=over, method="optimal")
        assert len(fewest.features) == len(short.features)


@pytest.mark.parametrize("seed", mark_seeds(14, quick_seeds=[0], slow_count=4))
def test_conditional_estimates_match_brute_force(seed, monkeypatch):
    monkeypatch.setattr(uniform, "MAX_GRID_POINTS", 0)
    monkeypatch.setattr(uniform, "MAX_MIXTURE_SIZE", 0)
    monkeypatch.setattr(components, "MAX_ENUMERATED_ROWS", seed // 2 % 2 * 100)
    monkeypatch.setattr(components, "MIN_PILOT_ACCEPTANCE_RATE", seed % 3 / 2)
    monkeypatch.setattr(background, "MAX_ALWAYS_EXACT_ROWS", 0)
    monkeypatch.setattr(background, "MAX_EXACT_COST", 0)
    case = build_case(seed)
    for over in ("uniform", "data"):
        short = case.question.short(1, over=over)
        for error in short.error, short.baseline:
            expected = case.compute_error(error.features, over)
            assert error.value == pytest.approx(expected, abs=0.02)
            assert error.bound >= expected
            assert not error.exact or expected == 0


def test_error_over_contrast_counts_only_allowed_rows():
    data = np.array(list(itertools.product(range(4), repeat=3)))
    explainer = Explainer(compute_sum, data=data, constraints=[Ordered([0, 1])])
    error = explainer.why_cutoff([2, 2, 1], 5).error([0])
    rows = data[(compute_sum(data) < 5) & (data[:, 1] >= 2)]
    assert (error.over, error.rows, error.allowed_rows) == ("contrast", 32, len(rows))
    assert error.value == np.mean(rows[:, 1] + rows[:, 2] < 3)
    assert f"the constraints allow {len(rows)} of those rows" in " ".join(str(error).split())


def test_set_without_allowed_rows_has_no_rate_and_is_never_selected():
    data = np.array([[0, 0, 0], [0, 1, 3], [1, 1, 1], [5, 5, 0]])
    explainer = Explainer(compute_sum, data=data, constraints=[Linked([0, 1])])
    question = explainer.why_cutoff([5, 5, 3], 4.5)
    error = question.error([0], over=data[:3])
    assert (error.value, error.bound, error.exact, error.allowed_rows) == (1, 1, False, 0)
    assert "has no failure rate" in " ".join(str(error).split())
    assert suffice.load(error.to_json()) == error
    assert suffice.verify(error, compute_sum, data=data[:3])
    assert not suffice.verify(replace(error, value=0.0, bound=0.0), compute_sum, data=data[:3])
    for method in ("ascent", "descent", "auto", "optimal"):
        assert question.short(1, over=data[:3], method=method).features in [(), (2,)]
    short = question.short(2, over=data[:3], within=[0, 1], method="optimal")
    assert short.error.value == 0
    assert math.isnan(short.steps[0][1])


def test_short_skips_set_with_few_allowed_rows_unless_optimal():
    data = np.array([[0, 0, 0]] * 10 + [[0, 0, 1]] * 90 + [[0, 5, 0]])
    question = Explainer(
        compute_sum, data=data, domains={0: range(6)}, constraints=[Ordered([0, 1])]
    ).why_cutoff([5, 5, 0], 0.5)
    short = question.short(1, over="data", within=[0, 2])
    assert (short.features, short.optimal) == ((), False)
    best = question.short(1, over="data", within=[0, 2], method="optimal")
    assert (best.features, best.error.allowed_rows, best.optimal) == ((0,), 1, True)


def test_short_keeps_unused_feature_that_is_linked_to_used_one():
    data = np.array([[0, 12, 0], [1, 16, 0], [0, 12, 1], [1, 16, 1]])
    model = DecisionTreeRegressor().fit(data * [0, 1, 1], data[:, 1])
    question = Explainer(model, data=data, constraints=[Linked([0, 1])]).why_cutoff(data[1], 14)
    for over in ("uniform", "data"):
        short = question.short(1, within=[0, 2], over=over)
        assert (short.features, short.error.bound, short.baseline.value) == ((0,), 0, 0.5)
    assert question.mistakes([]) == 2


@pytest.mark.parametrize(
    "domains",
    [
        [Range(0, 1)] * 3,
        [Range(0, 1), Range(0.1, 1.2), Range(0.5, 30)],
        [Range(0, 2, integer=True)] * 2 + [Range(1, 3, integer=True)],
        [Range(0, 2, integer=True), Range(0, 3), Range(0, 2, integer=True, missing=True)],
    ],
)
@pytest.mark.parametrize("split_rate", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_chain_samples_match_rejection_sampling(domains, split_rate, monkeypatch):
    monkeypatch.setattr(components, "MAX_ENUMERATED_ROWS", 0)
    monkeypatch.setattr(components, "MIN_PILOT_ACCEPTANCE_RATE", split_rate)
    monkeypatch.setattr(components, "MAX_SPLIT_COUNT", 4)
    rng, columns = np.random.default_rng(0), []
    for domain in domains:
        if domain.integer:
            values = [*range(domain.low, domain.high + 1)] + [np.nan] * domain.missing
            columns.append(rng.choice(values, 100_000))
        else:
            columns.append(rng.uniform(domain.low, domain.high, 100_000))
    rows = np.column_stack(columns)
    rows = rows[~(np.diff(rows) < 0).any(axis=1)]

    def compute_score(X):
        return np.nan_to_num(X) @ [2, -1.1, 0.01]

    explainer = Explainer(
        compute_score, domains=dict(enumerate(domains)), constraints=[Ordered([0, 1, 2])]
    )
    error = explainer.why_cutoff([1, 1, 1], -0.1).error([])
    assert error.value == pytest.approx(np.mean(compute_score(rows) < -0.1), abs=0.02)


@pytest.mark.slow
def test_uniform_draws_from_long_and_many_chains():
    chains = [Ordered(range(start, start + 12)) for start in range(0, 180, 12)]
    domains = dict.fromkeys(range(180), Range(0, 1))
    explainer = Explainer(lambda X: X[:, 0], domains=domains, constraints=chains)
    question = explainer.why_cutoff([0.5] * 180, 0.05)
    assert question.error([]).value == pytest.approx(1 - 0.95**12, abs=0.02)
    assert question.error([3]).value == pytest.approx(1 - 0.9**3, abs=0.02)


@pytest.mark.parametrize("integer", [True, False])
def test_uniform_draws_from_implication_that_rejects_nearly_all_rows(integer):
    domains = {"gain": Range(0, 30_000, integer), "loss": Range(0, 10_000, integer)}
    constraints = [Implies({"gain": Range(1e-300, math.inf)}, {"loss": [0]})]
    explainer = Explainer(lambda X: X[:, 0], domains=domains, constraints=constraints)
    expected = 3 / 4 if integer else 0  # only the continuous rows with a tiny gain have an area
    assert explainer.why_cutoff([0, 0], 0.5).error([]).value == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_uniform_refuses_constraints_of_probability_zero():
    domains = dict.fromkeys(range(2), Range(0, 1))
    constraints = [Ordered([0, 1]), Ordered([1, 0])]
    question = Explainer(compute_sum, domains=domains, constraints=constraints).why_cutoff(
        [1, 1], 1
    )
    with pytest.raises(SufficeError, match=r"Ordered\(\[1, 0\]\) allow too few"):
        question.error([])
    assert question.error([0]).value == 0


def test_approximation_refuses_constrained_features():
    domains, constraints = {"a": [0, 1], "b": [0, 1]}, [Implies({"a": [1]}, {"b": [1]})]
    question = Explainer(compute_sum, domains=domains, constraints=constraints).why_cutoff(
        [1, 1], 2
    )
    with pytest.raises(SufficeError, match="`constraints` refer to 'a'"):
        question.approximation()


@pytest.mark.parametrize("over", mark_surplus_slow(["data", "uniform"]))
def test_verify_recomputes_conditional_errors(over):
    model = fit_classifier("tree")
    explainer = Explainer(model, data=DATA, domains=DOMAINS, constraints=[Ordered([0, 1, 2])])
    question = explainer.why_class([0, 1, 1, 2, 0])
    for answer in question.short(2, over=over), question.list_reasons(2, over=over):
        assert suffice.verify(suffice.load(answer.to_json()), model, data=DATA)
    error = question.error([1], over=over)
    unconditional = Explainer(model, data=DATA, domains=DOMAINS).why_class([0, 1, 1, 2, 0])
    value = unconditional.error([1], over=over).value
    assert not suffice.verify(replace(error, value=value, bound=value), model, data=DATA)
