"""Errors and short explanations with families and scopes, against the model's own predictions."""

import functools
import math

import pytest
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice import Between, Explainer, Radius, SufficeError
from suffice.explain.sampling import background, evaluation, uniform
from tests.support.brute_force import (
    find_minimum_error_set,
    list_subsets,
    run_reference_ascent,
    run_reference_descent,
)
from tests.support.marks import mark_surplus_slow
from tests.support.sampling_cases import (
    CASES,
    DATA,
    DOMAINS,
    FAMILIES,
    MODELS,
    QUESTIONS,
    SCOPES,
    ReferenceCase,
    build_explainer,
)


@pytest.mark.parametrize("seed", mark_surplus_slow(range(len(CASES)), 7))
def test_errors_and_short_match_brute_force(seed, monkeypatch):
    monkeypatch.setattr(evaluation, "is_racing_cheaper", lambda *_: seed % 2)
    model_index, question_index, scope_index = CASES[seed]
    case = ReferenceCase(MODELS[model_index], QUESTIONS[question_index], SCOPES[scope_index], seed)
    question, subsets = case.question, list_subsets(case.names)
    for names in subsets[:: len(subsets) // 8]:
        assert question.mistakes(names) == case.count_mistakes(names, "uniform")[0]
    for over in ("uniform", "data"):
        true_error = functools.cache(functools.partial(case.compute_error, over=over))

        def compute_indexed_error(indices, true_error=true_error):
            return true_error(tuple(case.names[index] for index in sorted(indices)))

        for names in subsets[:: len(subsets) // 8]:
            error = question.error(names, over=over)
            assert error.exact
            assert error.value == pytest.approx(true_error(names))
        for method, search in (
            ("ascent", run_reference_ascent),
            ("descent", run_reference_descent),
            ("auto", find_minimum_error_set),
            ("optimal", find_minimum_error_set),
        ):
            short = question.short(2, over=over, method=method)
            assert short.error.value == pytest.approx(true_error(short.features))
            expected = search(compute_indexed_error, range(len(case.names)), 2)
            assert short.error.value == pytest.approx(compute_indexed_error(expected))
        assert short.optimal
        max_error = short.error.value + 1e-9
        fewest = question.short(3, max_error=min(1, max_error), over=over, method="optimal")
        assert len(fewest.features) == len(short.features)

    proof = question.sufficient(method="ascent").features
    assert case.compute_error(proof, "uniform") == 0
    assert all(case.compute_error(set(proof) - {name}, "uniform") for name in proof)


@pytest.mark.parametrize("question_name", ["separate", "top_k_all"])
@pytest.mark.parametrize("model_name", ["ensemble", "network"])
def test_estimate_samples_each_row_from_its_own_scope(model_name, question_name, monkeypatch):
    monkeypatch.setattr(uniform, "MAX_GRID_POINTS", 0)
    case = ReferenceCase(model_name, question_name, "radius", 3)
    for names in [], case.names[:1]:
        error = case.question.error(names, over="uniform")
        assert error.value == pytest.approx(case.compute_error(names, "uniform"), abs=0.02)


def test_scoped_proof_has_no_error_over_uniform_but_does_over_rows(monkeypatch):
    monkeypatch.setattr(uniform, "MAX_GRID_POINTS", 0)
    monkeypatch.setattr(background, "MAX_STORED_CODES", 0)
    explainer = build_explainer("ensemble")
    question = explainer.why_class(DATA[0], scope=Radius(absolute={0: 0}))
    assert question.sufficient().features == ()
    error = question.error([], over="uniform")
    assert (error.bound, error.exact) == (0, True)

    short = question.short(3, over="data")
    assert short.features
    assert short.within is None
    assert not short.error.exact
    assert short.error.bound > 0
    assert short.error.value == explainer.why_class(DATA[0]).short(3, over="data").error.value


def test_uniform_on_unbounded_tree_keeps_integers_of_data_within_scope():
    model = DecisionTreeRegressor().fit([[0], [1], [2], [3], [9]], [0, 1, 2, 3, 9])
    explainer = Explainer(model, data=[[0], [1], [2], [3]])
    question = explainer.why_cutoff([1], 1.5, scope=Between([9]))
    assert question.mistakes([]) == 8
    assert question.error([], over="uniform").value == 8 / 9
    for answer in question.ask("mistakes", features=[]), question.error([], over="uniform"):
        assert suffice.verify(suffice.load(answer.to_json()), model)


def test_scope_bounds_uniform_without_data():
    model = DecisionTreeRegressor().fit([[0], [1]], [0, 1])
    explainer = Explainer(model)
    error = explainer.why_cutoff([1], 0.5, scope=Radius(absolute={0: 1})).error([])
    assert error.value == pytest.approx(0.25)
    assert suffice.verify(error, model)
    with pytest.raises(SufficeError, match="needs a bounded domain"):
        explainer.why_cutoff([1], 0.5, scope=Radius(absolute={0: math.inf})).error([])


def test_given_member_stays_fixed_while_its_family_is_resampled():
    explainer = Explainer(lambda X: X.sum(axis=1), domains=DOMAINS, families=FAMILIES)
    question = explainer.why_cutoff([2, 2, 2, 2, 2], 9.5, given=[0])
    assert question.mistakes(["be", 2]) == 2
    assert question.short(1).features == ("be",)


@pytest.mark.parametrize(
    ("families", "scope", "has_bounds"),
    [
        ({"ab": ["a", "b"], "cd": ["c", "d"]}, None, True),
        ({"abc": ["a", "b", "c"]}, None, False),
        ({"ab": ["a", "b"]}, Between([0, 1, 0, 0]), True),
    ],
)
def test_approximation_counts_mistakes_by_family(families, scope, has_bounds):
    def score(X):
        return X @ [1, 2, 3, 4]

    explainer = Explainer(score, domains={name: [0, 1] for name in "abcd"}, families=families)
    question = explainer.why_cutoff([1, 1, 1, 1], 9.5, scope=scope)
    approximation, names = question.approximation(1), set(question.claim.families.names)
    ratios = [
        question.mistakes(names - {name}) / (question.mistakes([]) - question.mistakes([name]))
        for name in names
    ]
    assert approximation.curvature == pytest.approx(1 - min(ratios))
    assert math.isfinite(approximation.ascent_factor) == has_bounds
