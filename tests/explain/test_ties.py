"""Exact ties on linear models and networks, against brute force on the model's own scores."""

import functools
import itertools
import math
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

import suffice
from suffice import Explainer, Timeout, verify
from tests.support.brute_force import list_subsets
from tests.support.reference_questions import ReferencePair, ReferenceTopK

# Feature 0 is binned in pairs, 1 is one-hot, 2 is a scaled integer and 3 is dropped.
VALUES = [[0, 1, 2, 3, 4, 5], [0, 1, 2], [0, 1, 2], [0, 1]]
POINTS = np.array(list(itertools.product(*VALUES)), float)
MODELS = {
    "regression": (LinearRegression(), None),
    "sigmoid": (LogisticRegression(), 2),
    "softmax": (LogisticRegression(), 3),
    "network": (MLPRegressor(hidden_layer_sizes=(12,), max_iter=5, random_state=0), None),
}


def parametrize_models(option, values):
    """Return a decorator over each model with each of `values`, of which one for each is quick."""
    quick_cases = set(zip(MODELS, itertools.cycle(values[::-1])))
    parameters = [
        pytest.param(*case, marks=() if case in quick_cases else pytest.mark.slow)
        for case in itertools.product(MODELS, values)
    ]
    return pytest.mark.parametrize(("name", option), parameters)


@functools.cache
def fit_scorecard(name):
    """Return the pipeline, its explainer and its own score at every point."""
    estimator, class_count = MODELS[name]
    target = np.random.default_rng(0).normal(size=len(POINTS)) + POINTS[:, :3].sum(axis=1) / 2
    if class_count:
        target = np.argsort(np.argsort(target)) * class_count // len(target)
    steps = make_column_transformer(
        (KBinsDiscretizer(3, strategy="uniform"), [0]),
        (OneHotEncoder(), [1]),
        (StandardScaler(), [2]),
    )
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(steps, estimator).fit(POINTS, target)
    scores = model.predict_proba(POINTS)[:, 1] if class_count else model.predict(POINTS)
    explainer = Explainer(model, POINTS, target=1 if class_count else None)
    return model, explainer, scores.round(11).reshape([*map(len, VALUES)])


def sample_extreme_rows(rng, table, count):
    """Return ranked rows near an extreme score, where freeing a feature often gives a tie."""
    extreme = np.argsort(table.ravel())[rng.choice([0, -1])]
    rows = np.tile(POINTS[extreme], (count, 1))
    is_resampled = rng.random(rows.shape) < [0.3, 0.2, 0.2, 0.5]
    rows = np.where(is_resampled, POINTS[rng.integers(len(POINTS), size=count)], rows)
    return sorted(rows.astype(int).tolist(), key=lambda row: -table[*row])


def assert_matches_brute_force(model, question, reference, feature_sets):
    for features in feature_sets:
        verdict = question.check(features)
        assert verdict.holds == reference.is_sufficient(features), features
        if verdict.holds:
            assert verdict.tie == (reference.compute_margin(features) == 0)
        else:
            assert not reference.preserves_outcome(verdict.counterexample_values)
    proof = question.sufficient()
    assert proof.optimal
    assert proof.features in reference.sufficient
    assert proof.tie == (reference.compute_margin(proof.features) == 0)
    assert (question.margin(proof) == 0) == proof.tie
    assert verify(proof, model).holds


@parametrize_models("separate", [False, True])
def test_pair_with_ties_matches_brute_force(name, separate):
    model, explainer, table = fit_scorecard(name)
    rng = np.random.default_rng(1)
    for offsets in (None, [0.5, 0.5], None, None):
        rows = sample_extreme_rows(rng, table, 2)
        question = explainer.why_above(*rows, separate=separate, offsets=offsets)
        reference = ReferencePair(VALUES, table, rows, separate=separate, offsets=offsets)
        feature_sets = list_subsets(reference.features)[:: -7 if separate else -1]
        assert_matches_brute_force(model, question, reference, feature_sets)


@pytest.mark.slow
@parametrize_models("vary", ["item", "all"])
def test_top_k_with_duplicates_matches_brute_force(name, vary):
    model, explainer, table = fit_scorecard(name)
    rng = np.random.default_rng(2)
    for offsets in (None, None, None, None, [0.25] * 5, [0.25, 0.25, 0, 0, 0]):
        rows, position, k = sample_extreme_rows(rng, table, 5), rng.integers(5), rng.integers(1, 5)
        question = explainer.why_top(rows, position, k, vary=vary, offsets=offsets)
        reference = ReferenceTopK(VALUES, table, rows, position, k, vary, offsets=offsets)
        assert_matches_brute_force(model, question, reference, list_subsets(reference.features))


@pytest.mark.parametrize("kind", ["pair", "item", "all"])
def test_answers_on_equal_inputs_verify(kind):
    model, explainer, table = fit_scorecard("sigmoid")
    rows = [[2, 0, 1, 0], [3, 0, 1, 1], [0, 0, 0, 0]]
    if kind == "pair":
        question, reference = explainer.why_above(*rows[:2]), ReferencePair(VALUES, table, rows[:2])
    else:
        question = explainer.why_top(rows, 0, 1, vary=kind)
        reference = ReferenceTopK(VALUES, table, rows, 0, 1, kind)
    proof, enumeration, contrast = question.smallest(), question.enumerate(), question.contrastive()
    assert {explanation.features for explanation in enumeration.sufficient} == reference.sufficient
    assert {
        explanation.features for explanation in enumeration.contrastive
    } == reference.contrastive
    assert (proof.tie, proof.optimal, contrast.optimal) == (True, True, True)
    assert question.relevance(0) == "always"
    assert question.strongest().margin == 0
    rule = question.widen(proof)
    assert rule.tie
    assert 3 in rule.domains[0][0]
    assert 1 not in rule.domains[0][0]
    assert "rounding" not in str(question)
    for answer in proof, enumeration, contrast, rule, question.what_if(), question.check(proof):
        assert verify(answer, model).holds


def test_what_if_offers_change_that_ties():
    _, explainer, _ = fit_scorecard("regression")
    question = explainer.why_top([[4, 2, 2, 0], [0, 2, 2, 1]], 1, 1)
    changes = question.what_if()
    assert ([change.values for change in changes], changes.optimal) == ([{0: 4}], True)
    assert question.contrastive().features == (0,)


def test_equal_inputs_with_unequal_offsets_do_not_tie():
    _, explainer, _ = fit_scorecard("regression")
    row = [2, 0, 1, 0]
    assert explainer.why_above(row, row, offsets=[1e-14, 0]).check(range(4)).holds is None


def test_unequal_inputs_with_equal_scores_are_not_proved():
    rows = np.array(list(itertools.product(range(3), repeat=3)), float)
    model = LinearRegression().fit(rows, rows[:, 0])
    model.coef_, model.intercept_ = np.array([1.0, 1.0, 4.0]), 0.0
    explainer = Explainer(model, rows)
    # The duplicate ties, but the third item may be higher once the model has rounded.
    items = [[1, 0, 1], [1, 0, 1], [0, 1, 1]]
    assert explainer.why_top(items, 0, 1).check([0, 1, 2]).holds is None
    assert explainer.why_top(items, 0, 2).check([0, 1, 2]).tie
    # With a weight under the error bound, the lowest point of the box is not isolated.
    model.coef_[0] = 1e-14
    question = Explainer(model, rows).why_top([[0, 1, 1], [0, 1, 1]], 0, 1)
    assert question.check([1, 2]).holds is None


def test_top_k_accounts_for_rounding_error_of_rivals():
    rows = np.array([[0.5, 0, 0], [0.4, 1e8, 1e8], [0.45, 0, 0]], np.float32)
    model = LinearRegression().fit(rows, [0, 1, 2])
    model.coef_, model.intercept_ = np.array([1, 1, -1], np.float32), np.float32(0)
    explainer = Explainer(model, rows)
    # In float32 the second item's score is 0 or 0.4, by the order of the sum.
    assert explainer.why_top(rows, 0, 1).check([0, 1, 2]).holds is None
    assert explainer.why_top(rows, 2, 2).check([1, 2]).holds is None
    assert explainer.why_top(rows[::2], 0, 1).check([0, 1, 2]).holds
    assert explainer.why_top(rows, 0, 1).check([1, 2]).holds is False


@pytest.mark.parametrize("kind", ["cutoff", "class", "pair", "top"])
def test_refutation_does_not_depend_on_undecided_outcome(kind):
    rows = np.array(list(itertools.product(range(3), repeat=2)), float)
    model = LogisticRegression().fit(rows, rows.sum(axis=1) > 2)
    model.coef_, model.intercept_ = np.ones((1, 2)), np.array([-2.0])
    explainer = Explainer(model, rows)
    question = {
        "cutoff": lambda: explainer.why_cutoff([1, 1], explainer.scores([[1, 1]])[0]),
        "class": lambda: explainer.why_class([1, 1]),
        "pair": lambda: explainer.why_above([2, 0], [1, 1]),
        "top": lambda: explainer.why_top([[1, 1], [2, 0]], 0, 1, vary="all"),
    }[kind]()
    verdict, contrast, changes = question.check([]), question.contrastive(), question.what_if()
    assert verdict.holds is False
    assert question.sufficient(within=[0]) is None
    assert (len(contrast.features), contrast.optimal, len(changes)) == (1, True, 2)
    assert all(verify(answer, model).holds for answer in (verdict, contrast, changes))
    assert question.check([0, 1]).holds is None
    with pytest.raises(Timeout, match="More time would not help"):
        question.sufficient()


def test_imputed_value_ties_with_missing():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 50, (41, 12)) * 1.0).add_prefix("x")
    rows.iloc[0] = math.nan
    steps = SimpleImputer(strategy="median"), StandardScaler(), LinearRegression()
    explainer = Explainer(make_pipeline(*steps).fit(rows, rng.normal(size=41)), rows)
    assert explainer.why_above(rows.iloc[0], rows.median()).check(rows.columns).tie


@pytest.mark.parametrize("name", MODELS)
def test_scores_of_equal_inputs_are_bit_equal(name):
    _, explainer, _ = fit_scorecard(name)
    scores = explainer.scores(POINTS).reshape(3, 2, 3, 3, 2)
    assert (scores == scores[:, :1, :, :, :1]).all()
    assert [explainer.scores([row])[0] for row in POINTS[::7]] == scores.ravel()[::7].tolist()


def test_audit_decides_duplicate_items(tmp_path):
    model, explainer, _ = fit_scorecard("sigmoid")
    rows = POINTS[[40, 41, 58, 59, 100, 100, 3]]
    audit = suffice.audit(explainer, rows, k=3, path=tmp_path / "audit.jsonl")
    assert len(audit.explained_entries) == len(audit.entries) == 8
    assert verify(tmp_path / "audit.jsonl", model).holds
