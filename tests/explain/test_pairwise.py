"""`why_above`: its options, effects, timeouts and determinism."""

import functools
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import lightgbm as lgb
import numpy as np
import pytest

from suffice import Explainer, Timeout
from suffice._utils.deadline import Deadline
from suffice.engines.black_box import table
from suffice.engines.trees import buffers
from suffice.explain.problems import pairwise
from tests.support import random_trees
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force, list_subsets

WEIGHTS = np.array([8.0, 4, 2, 1, 0])
HIGH_ROW, LOW_ROW = [1, 1, 0, 0, 1], [0, 0, 1, 0, 1]
RANKER_FEATURE_COUNT = 70  # more than a 64-bitset holds


@pytest.fixture
def explainer():
    return Explainer(lambda X: X @ WEIGHTS, domains={name: [0, 1] for name in "abcde"})


@pytest.fixture(scope="module")
def ranker():
    """Return a model with many features, and some pairs of rows in ranked order."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, RANKER_FEATURE_COUNT))
    y = X[:, :8].sum(axis=1) + X[:, 66] * X[:, 69] * 3 + rng.normal(size=600)
    model = lgb.LGBMRegressor(n_estimators=60, min_child_samples=5, verbose=-1).fit(X, y)
    ranked = X[np.argsort(-model.predict(X))]
    return model, [(ranked[i], ranked[-1 - 20 * i]) for i in range(8)]


@pytest.fixture(params=["trees", "black box"])
def make_question(request, ranker, monkeypatch):
    """Return a function that creates the same question each time, with an empty cache."""
    monkeypatch.setattr(table, "MAX_CELL_COUNT", 0)  # a table lookup cannot time out
    if request.param == "trees":
        model, pairs = ranker
        return functools.partial(Explainer(model).why_above, *pairs[0])
    return functools.partial(request.getfixturevalue("explainer").why_above, HIGH_ROW, LOW_ROW)


def test_sufficient_respects_within_and_order(explainer):
    question = explainer.why_above(HIGH_ROW, LOW_ROW)
    assert question.sufficient().features == ("a",)
    assert question.sufficient(within=["b", "c", "d", "e"]) is None
    assert question.sufficient(within=[]) is None
    assert question.check(question.sufficient()).holds
    assert question.sufficient(within="a").features == ("a",)
    assert question.sufficient(order=["a"], method="deletion").features == ("a",)


def test_given_features_stay_fixed_and_are_not_counted(explainer):
    scorer = BruteForceScorer([[0, 1]] * 5, lambda rows: np.array(rows) @ WEIGHTS)
    a, b = [1, 1, 0, 1, 0], [1, 0, 1, 0, 0]
    question = explainer.why_above(a, b, given=["a"])
    assert question.sufficient().features == ("b",)
    assert question.sufficient(within=["b", "c"], order=["a", "b"]).features == ("b",)
    for fixed in list_subsets(range(5)):
        names = ["abcde"[feature] for feature in fixed]
        assert question.margin(names) == scorer.compute_margin(a, b, {0, *fixed})


def test_effect_is_loss_of_score_difference_from_swapping_feature(ranker):
    model, [(a, b), *_] = ranker
    proof = Explainer(model).why_above(a, b).sufficient()
    for feature, effect in zip(proof.features, proof.effects, strict=True):
        swapped = np.array([a, b])
        swapped[:, feature] = b[feature], a[feature]
        assert effect == np.diff(model.predict([b, a])) - np.diff(model.predict(swapped[::-1]))


def test_effects_stop_between_batches_on_timeout(explainer, monkeypatch):
    question = explainer.why_above(HIGH_ROW, LOW_ROW)
    all_effects = question.sufficient(timeout=0).effects
    assert all_effects == (16, 8, -4, 0, 0)
    monkeypatch.setattr(pairwise, "MAX_BATCH_CODES", 20)
    assert question.problem.compute_effects(range(5), Deadline(None)) == all_effects
    proof = question.sufficient(timeout=0)
    np.testing.assert_array_equal(proof.effects, [16, 8, np.nan, np.nan, np.nan])
    assert "not measured" in str(proof)


def test_margin_costs_equal_loss_from_freeing_each_feature(ranker, explainer):
    model, [pair, *_] = ranker
    for question in (Explainer(model).why_above(*pair), explainer.why_above(HIGH_ROW, LOW_ROW)):
        names = set(question.claim.space.names)
        costs = [question.margin(names) - question.margin(names - {name}) for name in sorted(names)]
        oracle = question.problem.create_oracle(Deadline(None))
        assert oracle.estimate_margin_costs() == pytest.approx(costs, abs=1e-7)


def test_oracle_reports_changed_features_of_counterexample(explainer):
    problem = explainer.why_above(HIGH_ROW, LOW_ROW).problem
    oracle = problem.create_oracle(Deadline(None), needs_witness=True)
    assert oracle.check_sufficiency(0b11110) is False
    assert oracle.get_changed_features() == 0b00001


@pytest.mark.parametrize("step", [0.25, 4])
def test_link_that_rounds_to_ties_matches_brute_force(step):
    def round_down(raw):
        rounded = np.floor(raw / step) * step
        return rounded if rounded.ndim else float(rounded)

    ensemble = random_trees.make_random_ensemble(np.random.default_rng(0), "normal")
    values = [np.array(feature_values, float).tolist() for feature_values in random_trees.VALUES]
    scores = round_down(random_trees.compute_naive_outputs(ensemble)[0])
    scorer = BruteForceScorer(values, lambda _: scores)
    model = ensemble.replace_head(link=round_down)
    explainer = Explainer(model, domains=dict(enumerate(random_trees.VALUES)))
    assert_pairs_match_brute_force(
        explainer, scorer, lambda rows: map(scorer.get_score, rows), pairs=6
    )


@pytest.mark.parametrize(
    "method",
    [
        "auto",
        *(
            pytest.param(method, marks=pytest.mark.slow)
            for method in ("deletion", "progression", "quickxplain")
        ),
    ],
)
def test_sufficient_is_sound_after_any_timeout(make_question, method, monkeypatch):
    finished, optimal_flags = make_question().sufficient(), set()
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)  # one second for each call
    for timeout in [*range(12), 30, 60, 10**6]:
        proof = make_question().sufficient(method=method, timeout=timeout)
        optimal_flags.add(proof.optimal)
        assert make_question().check(proof.features, timeout=None).holds
        assert proof.optimal is (proof.undecided == ())
        assert set(proof.undecided) <= set(proof.features)
        assert not proof.optimal or proof == finished
        for feature in set(proof.features) - set(proof.undecided):
            assert not make_question().check(set(proof.features) - {feature}, timeout=None)
    assert optimal_flags == {False, True}


def test_zero_timeout_decides_only_trivial_checks(make_question):
    assert make_question().check(make_question().claim.space.names, timeout=0).holds
    assert make_question().sufficient(timeout=0).undecided
    features = make_question().sufficient().features
    verdict = make_question().check(features, timeout=0)
    assert verdict.holds is None
    assert verdict.counterexample is None
    with pytest.raises(Timeout):
        bool(verdict)
    with pytest.raises(Timeout):
        make_question().margin([], timeout=0)
    with pytest.raises(Timeout):
        make_question().sufficient(within=features, timeout=0)


def test_sufficient_decides_other_features_if_one_times_out(monkeypatch):
    """Freeing feature 0 takes a million points to decide. Only feature 1 is necessary."""
    monkeypatch.setattr(table, "MAX_CELL_COUNT", 0)
    domains = {0: range(10**6), 1: [0, 1], 2: [0, 1], 3: [0, 1]}
    explainer = Explainer(lambda X: X[:, 1] * 1.0, domains=domains)
    question = explainer.why_above([5, 1, 0, 0], [5, 0, 0, 0])
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    proof = question.sufficient(order=[0, 1, 2, 3], timeout=100)
    assert (proof.features, proof.undecided, proof.timed_out) == ((0, 1), (0,), True)


def test_proofs_on_many_features_agree_with_model_predictions(ranker):
    model, pairs = ranker
    rng, explainer = np.random.default_rng(0), Explainer(model)
    for pair in pairs:
        question = explainer.why_above(*pair)
        features = question.sufficient().features
        is_fixed = np.isin(range(RANKER_FEATURE_COUNT), features)
        scores_a, scores_b = (
            model.predict(np.where(is_fixed, row, rng.normal(0, 2, (2000, RANKER_FEATURE_COUNT))))
            for row in pair
        )
        assert scores_a.min() - scores_b.max() >= question.margin(features) >= 0
        for feature in features[::5]:
            verdict = question.check(set(features) - {feature})
            score_a, score_b = model.predict(verdict.counterexample)
            assert score_a < score_b


def test_answers_do_not_depend_on_history_buffer_size_or_threads(ranker, monkeypatch):
    model, pairs = ranker

    def compute_answers(explainer, pair):
        question = explainer.why_above(*pair)
        proof = question.sufficient()
        verdicts = [question.check(set(proof.features) - {feature}) for feature in proof.features]
        return proof, verdicts

    expected = [compute_answers(Explainer(model), pair) for pair in pairs]
    monkeypatch.setattr(buffers, "INITIAL_CAPACITY", 1)
    with ThreadPoolExecutor(4) as pool:
        actual = pool.map(compute_answers, itertools.repeat(Explainer(model)), pairs[::-1])
        assert list(actual) == expected[::-1]
