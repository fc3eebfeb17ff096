"""`short` and `approximation`, against reference searches on the model's own predictions."""

import gc
import itertools
import math
import time
from fractions import Fraction
from typing import NamedTuple

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn import ensemble, tree

from suffice import Explainer, Question, Range, SufficeError, Timeout
from suffice.algorithms.subset_selection import strategies
from suffice.algorithms.subset_selection.strategies import SELECTION_STRATEGIES
from suffice.explain.sampling import estimation, selection
from suffice.explain.sampling.evaluation import ErrorEvaluator
from tests.support.brute_force import (
    BruteForceErrors,
    find_minimum_error_set,
    list_subsets,
    run_reference_ascent,
    run_reference_descent,
)
from tests.support.marks import mark_surplus_slow
from tests.support.rendering import flatten_text
from tests.support.sampling import compute_step_errors, make_quadratic_question
from tests.support.tree_models import make_lightgbm, make_scorer, make_xgboost

BOOLEAN_CUBE = np.array(list(itertools.product([0, 1], repeat=3)))

# A scenario's name is its model, its question and its background distribution.
SCENARIO_NAMES = [
    f"{model} {question}"
    for model in ("tree", "forest", "xgboost", "function")
    for question in ("class uniform", "class data", "class contrast", "pair uniform", "pair data")
]
# One for each implementation of `OutputDistribution`: samples, a grid, and leaves.
REPRESENTATIVE_SCENARIO_NAMES = [
    "xgboost pair data",
    "function class uniform",
    "tree class uniform",
]
QUICK_SCENARIO_NAMES = [
    *REPRESENTATIVE_SCENARIO_NAMES,
    "forest class contrast",
    "tree pair uniform",
    "xgboost class data",
]
SCENARIO_PARAMETERS = [
    pytest.param(name, marks=() if name in QUICK_SCENARIO_NAMES else pytest.mark.slow)
    for name in SCENARIO_NAMES
]


class Scenario(NamedTuple):
    question: Question
    true_error: BruteForceErrors
    used_features: list[int]
    over: str


def make_scenario(name, seed):
    model_kind, question_kind, over = name.split()
    rng = np.random.default_rng(seed)
    domains = dict(enumerate(range(size) for size in (2, 2, 3, 3, 4, 5)))
    points = np.array(list(itertools.product(*domains.values())), float)
    X = points[rng.integers(len(points), size=90)]
    target = X @ rng.normal(size=6) + X[:, 0] * X[:, 5] + rng.normal(size=90)
    ranks = target.argsort().argsort()
    model = {
        "tree": tree.DecisionTreeClassifier(min_samples_leaf=1 + seed % 3, random_state=0),
        "forest": ensemble.RandomForestClassifier(4, random_state=0),
        "xgboost": make_xgboost(xgb.XGBClassifier, min_child_weight=0),
        "function": make_lightgbm(lgb.LGBMClassifier),
    }[model_kind].fit(X, ranks % 3 if model_kind == "tree" else ranks > 45)
    predict = model.predict if question_kind == "class" else make_scorer(model)
    if model_kind == "function":
        explainer = Explainer(lambda X: predict(X), data=X, domains=domains)
    else:
        explainer = Explainer(model, data=X, domains=domains, target=1)
    if question_kind == "class":
        rows = X[:1]
        question = explainer.why_class(*rows)
    else:
        rows = X[np.argsort(-predict(X[:2]))]
        question = explainer.why_above(*rows)
    backgrounds = {"uniform": points, "data": X, "contrast": X[predict(X) != predict(X[:1])]}
    true_error = BruteForceErrors(predict, rows, backgrounds[over])
    used_features = [feature for feature in range(6) if feature not in explainer.unread]
    return Scenario(question, true_error, used_features, over)


def make_boolean_tree_question(seed):
    """Return a question on a random tree with 8 Boolean features, and its brute-force errors."""
    rng = np.random.default_rng(seed)
    points = np.array(list(itertools.product([0, 1], repeat=8)))
    X = points[rng.integers(len(points), size=60)]
    model = tree.DecisionTreeClassifier(random_state=0).fit(X, rng.integers(2, size=60))
    row = points[rng.integers(len(points))]
    question = Explainer(model, domains=make_boolean_domains(8)).why_class(row)
    return question, BruteForceErrors(model.predict, [row], points)


def make_boolean_domains(feature_count):
    return {feature: [0, 1] for feature in range(feature_count)}


def predict_paper_example(X):
    """Evaluate the classifier of Example 1 of Bounia and Koriche."""
    x1, x2, x3 = X.T
    return (x1 * x2 * x3 + x1 * x2 - x1 - x2 >= 0).astype(int)


def assert_equally_good(features, expected_features, true_error):
    assert true_error(features) == true_error(expected_features)
    assert len(features) == len(expected_features)


def advance_clock_on_each_read(monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)


class FakeClock:
    """Replaces the clocks of the `time` module. It advances only when `seconds` is changed."""

    def __init__(self, monkeypatch):
        self.seconds = 0.0
        monkeypatch.setattr(time, "monotonic", lambda: self.seconds)
        monkeypatch.setattr(time, "perf_counter", lambda: self.seconds)


@pytest.fixture(params=["function", "tree"])
def paper_question(request):
    model = predict_paper_example
    if request.param == "tree":
        model = tree.DecisionTreeClassifier().fit(BOOLEAN_CUBE, predict_paper_example(BOOLEAN_CUBE))
    return Explainer(model, domains=make_boolean_domains(3)).why_class([1, 1, 1])


def test_paper_example_has_its_published_values(paper_question):
    subsets = list_subsets(range(3))
    assert [paper_question.mistakes(subset) for subset in subsets] == [5, 3, 3, 2, 1, 1, 1, 0]
    errors = [paper_question.error(subset).value for subset in subsets]
    assert errors == [5 / 8, 3 / 4, 3 / 4, 1 / 2, 1 / 2, 1 / 2, 1 / 2, 0]
    assert [paper_question.short(size).features for size in range(4)] == [(), (2,), (2,), (0, 1, 2)]
    approximation = paper_question.approximation(2)
    assert approximation.curvature == pytest.approx(2 / 3)
    assert approximation.descent_factor == pytest.approx((math.e**2 - 1) / 2)
    assert approximation.ascent_factor == pytest.approx(3)
    assert approximation.descent.error.value == 1 / 2
    assert approximation.ascent.features == (0, 1, 2)  # The stopping rule allows four steps here.


@pytest.mark.parametrize("method", SELECTION_STRATEGIES)
def test_max_error_finds_the_minimal_sets_of_the_paper_example(paper_question, method):
    for within in list_subsets(range(3)):
        short = paper_question.short(max_error=0.5, within=within, method=method)
        if 2 in within:
            expected = {(2,)}
        elif within == (0, 1):
            expected = {(0, 1)}
        else:
            expected = {None}
        if method in ("ascent", "descent") and len(within) == 3:
            expected.add((0, 1))
        assert (short.features if short else None) in expected


@pytest.mark.parametrize("seed", mark_surplus_slow(range(3)))
@pytest.mark.parametrize("scenario_name", SCENARIO_PARAMETERS)
def test_each_method_matches_its_reference(scenario_name, seed):
    question, true_error, used_features, over = make_scenario(scenario_name, seed)
    within = used_features[seed % 2 :]
    for max_size in (0, 1, 3, 9):
        shorts = {
            method: question.short(max_size, within=within, over=over, method=method)
            for method in SELECTION_STRATEGIES
        }
        assert shorts["ascent"].features == run_reference_ascent(true_error, within, max_size)
        assert shorts["descent"].features == run_reference_descent(true_error, within, max_size)
        best_features = find_minimum_error_set(true_error, within, max_size)
        assert_equally_good(shorts["optimal"].features, best_features, true_error)
        assert_equally_good(shorts["auto"].features, best_features, true_error)
        for method, short in shorts.items():
            assert short.error.exact
            assert short.error.value == float(true_error(short.features))
            assert short.baseline.value == float(true_error([]))
            assert short.optimal == (method in ("auto", "optimal") or short.error.value == 0)
            step_errors = [error for _, error in short.steps]
            assert step_errors == pytest.approx(compute_step_errors(short, true_error))
            assert tuple(sorted(feature for feature, _ in short.steps)) == short.features


@pytest.mark.parametrize("scenario_name", SCENARIO_PARAMETERS)
def test_max_error_gives_the_fewest_features_and_none_redundant(scenario_name):
    question, true_error, used_features, over = make_scenario(scenario_name, 3)
    subsets = list_subsets(used_features)
    errors = sorted(set(map(true_error, subsets)))
    max_errors = errors[:: max(1, len(errors) // 5)]
    for max_error, method in itertools.product(max_errors, SELECTION_STRATEGIES):
        short = question.short(4, max_error=float(max_error), over=over, method=method)
        feasible_sets = [
            subset for subset in subsets if len(subset) <= 4 and true_error(subset) <= max_error
        ]
        min_size = min(map(len, feasible_sets), default=None)
        if method in ("auto", "optimal"):
            assert (len(short.features) if short else None) == min_size
        if short:
            assert short.error.bound <= float(max_error)
            assert set(list_subsets(short.features)) & set(feasible_sets) == {short.features}
            assert not short.optimal or len(short.features) == min_size


@pytest.mark.parametrize("seed", mark_surplus_slow(range(25), 4))
def test_pruning_on_a_single_tree_keeps_the_optimum(seed):
    if seed % 2:
        question, true_error = make_boolean_tree_question(seed)
    else:
        question, true_error, _, _ = make_scenario("tree class uniform", seed)
    features = range(len(question.claim.space.names))
    for max_size in (2, 4):
        short = question.short(max_size, over="uniform", method="optimal")
        best_features = find_minimum_error_set(true_error, features, max_size)
        assert_equally_good(short.features, best_features, true_error)


@pytest.mark.parametrize("seed", mark_surplus_slow(range(4), 2))
@pytest.mark.parametrize("scenario_name", REPRESENTATIVE_SCENARIO_NAMES)
def test_auto_ends_at_a_local_optimum_beyond_its_step_budget(scenario_name, seed, monkeypatch):
    monkeypatch.setattr(strategies, "STEP_BUDGET", 0)
    question, true_error, used_features, over = make_scenario(scenario_name, seed)
    short = question.short(3, over=over)
    selected = set(short.features)
    error = true_error(short.features)
    assert error <= true_error(run_reference_ascent(true_error, used_features, 3))
    assert all(true_error(selected - {feature}) > error for feature in selected)
    if len(selected) == 3:
        swaps = itertools.product(selected, set(used_features) - selected)
        assert all(true_error(selected ^ set(swap)) >= error for swap in swaps)
    if short.optimal:
        assert error == true_error(find_minimum_error_set(true_error, used_features, 3))


@pytest.mark.parametrize("seed", mark_surplus_slow(range(10), 4))
def test_approximation_follows_the_curvature_and_the_stopping_rule(seed):
    question, true_error = make_boolean_tree_question(seed)
    within = question.sufficient().features
    max_size = 1 + seed % 2

    def count_mistakes(features):
        return true_error(features) * 2 ** (8 - len(features))

    initial_count = count_mistakes([])
    curvature = 1 - min(
        count_mistakes(set(within) - {feature}) / (initial_count - count_mistakes([feature]))
        for feature in within
    )
    approximation = question.approximation(max_size, within=within)
    assert approximation.curvature == pytest.approx(float(curvature))

    gamma = max(1 / math.e, curvature)
    ascent_sets = [()]
    for step in itertools.count(1):
        current_set = ascent_sets[-1]
        supersets = [(*current_set, feature) for feature in within if feature not in current_set]
        ascent_sets.append(min(supersets, key=count_mistakes))
        mistake_count = count_mistakes(ascent_sets[-1])
        if mistake_count == 0:
            break
        if step >= max_size * math.ceil(math.log(initial_count / (gamma * mistake_count))):
            break
    assert true_error(approximation.ascent.features) == min(map(true_error, ascent_sets))
    assert approximation.descent.features == run_reference_descent(true_error, within, max_size)


def test_approximation_names_the_precondition_that_fails():
    question, _ = make_boolean_tree_question(0)
    with pytest.raises(SufficeError, match="`within` does not suffice"):
        question.approximation(2, within=[])
    with pytest.raises(SufficeError, match="not two values"):
        make_scenario("tree class uniform", 0).question.approximation(2)
    with pytest.raises(SufficeError, match="several rows"):
        make_scenario("tree pair uniform", 0).question.approximation(2)


def test_approximation_is_complete_or_raises_timeout(monkeypatch):
    question, _ = make_boolean_tree_question(1)
    expected = question.approximation(3)
    advance_clock_on_each_read(monkeypatch)
    outcomes = set()
    for timeout in range(0, 150, 3):
        try:
            assert question.approximation(3, timeout=timeout) == expected
            outcomes.add("complete")
        except Timeout:
            outcomes.add("timeout")
    assert outcomes == {"complete", "timeout"}


def test_short_fixes_given_features_without_counting_them():
    explainer = Explainer(predict_paper_example, domains=make_boolean_domains(3))
    short = explainer.why_class([1, 1, 1], given=[2]).short(2)
    assert (short.features, short.error.value, short.baseline.value) == ((0, 1), 0, 0.5)


def test_short_estimates_errors_for_a_black_box_on_continuous_features():
    weights = np.array([0.1, 5, 0.1, 0.1, 3, 0.1])
    explainer = Explainer(lambda X: X @ weights, domains=dict.fromkeys(range(6), Range(0, 1)))
    question = explainer.why_above([0.5, 0.6, 0.5, 0.5, 0.6, 0.5], [0.5] * 6)
    with pytest.raises(SufficeError, match="`short`"):
        question.sufficient()
    short = question.short(method="optimal")
    assert short.features == (1, 4)
    assert (short.error.value, short.error.exact, short.optimal) == (0, False, False)
    assert short.error == question.error([1, 4])

    bounded_short = question.short(max_error=0.01)
    assert bounded_short.features == (1, 4)
    no_mistake_probability = (1 - bounded_short.error.bound) ** bounded_short.error.draws
    assert no_mistake_probability == pytest.approx(0.005)  # The first attempt has half the risk.
    assert question.short(max_error=0) is None


@pytest.mark.parametrize("seed", mark_surplus_slow(range(6), 2))
def test_set_selected_on_a_sample_is_measured_on_all_rows(seed, monkeypatch):
    monkeypatch.setattr(selection, "SEARCH_SAMPLE_COUNT", 16)
    monkeypatch.setattr(estimation, "MAX_EXACT_SEARCH_COST", 0)
    X = np.random.default_rng(seed).random((1500, 6))
    model = make_lightgbm(lgb.LGBMClassifier).fit(X, X @ [6, 5, 4, 3, 2, 1] > 10)
    row = X[np.argsort(model.predict_proba(X)[:, 1])[-100]]
    question = Explainer(model, data=X).why_class(row)
    true_error = BruteForceErrors(model.predict, [row], X)
    for max_error in (Fraction(1, 4), Fraction(1, 20), 0):
        short = question.short(6, max_error=float(max_error), over="data")
        assert short.error.exact
        assert short.error.value == float(true_error(short.features)) <= max_error
        for feature in short.features:
            assert true_error(set(short.features) - {feature}) > max_error
    optimal_short = question.short(2, over="data", method="optimal")
    assert optimal_short.optimal
    best_features = find_minimum_error_set(true_error, range(6), 2)
    assert true_error(optimal_short.features) == true_error(best_features)


@pytest.mark.parametrize("seed", mark_surplus_slow(range(30), 8))
def test_auto_is_no_worse_than_ascent_on_all_rows(seed, monkeypatch):
    monkeypatch.setattr(selection, "SEARCH_SAMPLE_COUNT", 40)
    monkeypatch.setattr(estimation, "MAX_EXACT_SEARCH_COST", 0)
    question, _ = make_quadratic_question(seed)
    auto = question.short(3, over="data", method="auto", seed=seed)
    ascent = question.short(3, over="data", method="ascent", seed=seed)
    assert auto.error.value <= ascent.error.value


def test_max_error_finds_rare_mistakes_by_a_proof_or_by_counting(monkeypatch):
    X = np.random.default_rng(0).random((3000, 10))
    y = X @ 0.8 ** np.arange(10) > 2.2
    model = make_lightgbm(lgb.LGBMClassifier, n_estimators=60).fit(X, y)
    row = X[np.argsort(model.predict_proba(X)[:, 1])[-500]]
    question = Explainer(model, data=X).why_class(row)
    monkeypatch.setattr(selection, "MAX_ATTEMPT_COUNT", 1)
    monkeypatch.setattr(selection, "SEARCH_SAMPLE_COUNT", 8)
    monkeypatch.setattr(estimation, "MAX_EXACT_SEARCH_COST", 0)
    proved_short = question.short(10, max_error=0, over="uniform")
    assert (proved_short.features, proved_short.error.bound) == (question.sufficient().features, 0)
    assert question.short(len(proved_short.features) - 1, max_error=0, over="uniform") is None
    counted_short = question.short(10, max_error=0, over="data")
    assert BruteForceErrors(model.predict, [row], X)(counted_short.features) == 0


def test_max_error_leaves_no_redundant_feature_if_only_small_boxes_are_countable():
    rng = np.random.default_rng(7)
    weights = rng.normal(size=20) * 0.75 ** np.arange(20)
    explainer = Explainer(
        lambda X: X @ weights > weights.sum() / 2, domains=make_boolean_domains(20)
    )
    question = explainer.why_class(rng.integers(2, size=20))
    selected = set(question.short(8, max_error=0.1).features)
    assert selected
    assert all(question.error(selected - {feature}).bound > 0.1 for feature in selected)


@pytest.mark.parametrize("scenario_name", REPRESENTATIVE_SCENARIO_NAMES)
def test_short_reports_a_true_error_after_any_timeout(scenario_name, monkeypatch):
    question, true_error, _, over = make_scenario(scenario_name, 1)
    finished_short = question.short(3, over=over)
    advance_clock_on_each_read(monkeypatch)
    timed_out_values = set()
    for timeout in [*range(0, 40, 3), 100, 10**6]:
        short = question.short(3, over=over, timeout=timeout)
        timed_out_values.add(short.timed_out)
        expected_error = float(true_error(short.features))
        assert short.timed_out or short == finished_short
        assert not short.optimal or short.error.value == finished_short.error.value
        assert short.error.bound >= expected_error - 1e-12
        assert not short.error.exact or short.error.value == expected_error
        assert ("Time ran out" in flatten_text(short)) == short.timed_out
    assert timed_out_values == {True, False}
    with pytest.raises(Timeout):
        question.short(max_error=0, over=over, timeout=0)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("max_size", -1),
        ("max_size", 2.5),
        ("max_size", True),
        ("max_size", None),
        ("max_error", -0.1),
        ("max_error", 5),
        ("max_error", math.nan),
        ("max_error", "5%"),
        ("method", "best"),
        ("over", "data"),
    ],
)
def test_short_rejects_invalid_arguments(paper_question, parameter, value):
    with pytest.raises(SufficeError, match=parameter):
        paper_question.short(**{parameter: value})


def test_model_with_a_high_cost_per_row_gets_small_batches(monkeypatch):
    clock = FakeClock(monkeypatch)
    batch_sizes = []

    def predict(X):
        clock.seconds += 0.01 * len(X)
        batch_sizes.append(len(X))
        return X.sum(axis=1) > 2

    X = np.random.default_rng(0).random((5000, 4))
    question = Explainer(predict, data=X).why_class(X[0])
    start_time = clock.seconds
    assert question.short(over="data", timeout=2).timed_out
    assert clock.seconds - start_time < 2.5
    with pytest.raises(Timeout, match="5,000 rows of `data`"):
        question.short(timeout=2)
    assert "resampled from the data" in flatten_text(question)
    assert max(batch_sizes) == 16


def test_model_with_a_high_cost_per_call_gets_large_batches(monkeypatch):
    clock = FakeClock(monkeypatch)

    def predict(X):
        clock.seconds += 0.3
        return X.sum(axis=1) > 2

    X = np.random.default_rng(0).random((5000, 4))
    assert Explainer(predict, data=X).why_class(X[0]).error([0], over="data", timeout=3).exact


@pytest.mark.parametrize("options", [{}, {"max_error": 0.2}, {"timeout": 0}], ids=str)
@pytest.mark.parametrize(
    "scenario_name", mark_surplus_slow(["xgboost pair data", "tree class uniform"])
)
def test_short_frees_its_evaluators_without_the_garbage_collector(scenario_name, options):
    scenario = make_scenario(scenario_name, 0)
    gc.collect()
    gc.disable()
    try:
        scenario.question.short(over=scenario.over, **options)
        assert ErrorEvaluator not in map(type, gc.get_objects())
    finally:
        gc.enable()
