"""Shapley values of each question and background, and their estimates."""

import functools
import itertools

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from suffice import Between, Explainer, Radius, Range, SufficeError, Timeout, verify
from suffice._utils.deadline import Deadline
from suffice.explain.attribution import game
from suffice.explain.sampling.background_factory import BackgroundSpec
from tests.support.marks import mark_surplus_slow
from tests.support.shapley import assert_matches_brute_force, compute_brute_force_shapley

GRID = np.array(list(itertools.product(range(3), repeat=4)), float)
DOMAINS = {feature: Range(0, 2, integer=True) for feature in range(4)}
DATA = GRID[np.random.default_rng(0).integers(len(GRID), size=30)]
A, B = np.array([2.0, 2, 2, 0]), np.array([0.0, 1, 0, 2])
ENGINES = ["trees", "linear", "black box"]


def predict_interactions(rows):
    return rows[:, 0] * rows[:, 1] * rows[:, 2] + rows[:, 0] - rows[:, 3]


@functools.cache
def fit_model(engine):
    """Return a model, and its prediction function."""
    if engine == "black box":
        return predict_interactions, predict_interactions
    trees = GradientBoostingRegressor(n_estimators=5, max_depth=4, learning_rate=0.5)
    model = (trees if engine == "trees" else LinearRegression()).fit(
        GRID, predict_interactions(GRID)
    )
    return model, model.predict


@functools.cache
def build_explainer(engine, has_data=True, has_families=False):
    families = {"family": [0, 2]} if has_families else None
    data = DATA if has_data else None
    return Explainer(fit_model(engine)[0], data, domains=DOMAINS, families=families)


@pytest.fixture
def no_enumeration(monkeypatch):
    monkeypatch.setattr(game, "MAX_ENUMERATED_POINTS", 1)


@pytest.mark.parametrize("engine", mark_surplus_slow(ENGINES))
def test_attribution_of_every_question_matches_brute_force(engine):
    explainer, predict = build_explainer(engine), fit_model(engine)[1]
    items, scope = [B, A, DATA[0]], Radius(absolute={0: 1})
    cases = [
        (explainer.why_above(A, B), A, B[None], 1),
        (explainer.why_above(A, B, separate=True, given=[1], scope="between"), A, B[None], 1),
        (explainer.why_above(B, A, offsets=[99, 0]), B, A[None], 1),
        (explainer.why_cutoff(A, 1, scope=scope), A, DATA, 1),
        (explainer.why_cutoff(A, 1, offset=-99), A, DATA, -1),
        (explainer.why_top(items, 1, k=1), A, DATA, 1),
        (explainer.why_top(items, 0, k=1, vary="all"), B, DATA, -1),
        (build_explainer(engine, False).why_top(items, 1, k=1), A, np.array(items[::2]), 1),
        (explainer.why_in_range(A, 4, 99), A, DATA, 1),
        (explainer.why_in_range(B, -99, 0), B, DATA, -1),
        (explainer.why_in_range(A, -99, 20), A, DATA, -1),  # the baseline is inside too
        (explainer.why_in_range(A, 98, 200, offset=100), A, DATA, 1),
    ]
    for question, row, background, direction in cases:
        attribution = question.compute_attribution()
        assert_matches_brute_force(attribution, predict, row, background, tolerance=1e-9)
        assert attribution.direction == direction
        assert verify(attribution, fit_model(engine)[0], data=DATA)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_attribution_over_every_background_matches_brute_force(engine):
    model, predict = fit_model(engine)
    question = build_explainer(engine).why_cutoff(A, 1.25, scope=Between(B))
    cases = [
        ("data", "data", DATA),
        ("contrast", "contrast", DATA[predict(DATA) < 1.25]),
        ("uniform", "uniform", GRID),
        ("reference", "reference", B[None]),
        ([B], "table", B[None]),
        (BackgroundSpec("query", DATA[:5]), "query", DATA[:5]),
    ]
    for over, name, background in cases:
        attribution = question.compute_attribution(over=over)
        assert_matches_brute_force(attribution, predict, A, background, tolerance=1e-9)
        assert attribution.over == name
        assert attribution.rows == (None if name == "uniform" else len(background))
        assert verify(attribution, model, data=DATA if name == "contrast" else background)


@pytest.mark.parametrize("engine", ENGINES)
def test_attribution_has_families_as_players(engine):
    explainer, predict = build_explainer(engine, has_families=True), fit_model(engine)[1]
    players = [[0, 2], [1], [3]]
    attribution = explainer.why_above(A, B).compute_attribution()
    assert tuple(attribution.values) == explainer.attribution_names == ("family", 1, 3)
    assert_matches_brute_force(attribution, predict, A, B[None], players)
    expected = [compute_brute_force_shapley(predict, row, DATA, players) for row in (A, B)]
    np.testing.assert_allclose(explainer.compute_attributions([A, B]), expected, atol=1e-9)
    attribution = explainer.why_cutoff(A, 1, given=[2]).compute_attribution()
    assert list(attribution.values) == ["family", 1, 2, 3]
    assert_matches_brute_force(attribution, predict, A, DATA)


@pytest.mark.slow
@pytest.mark.parametrize("over", [None, "uniform"])
def test_sampled_attribution_has_calibrated_standard_errors(over, no_enumeration, monkeypatch):
    monkeypatch.setattr(game, "SAMPLED_POINTS", 2**10)
    monkeypatch.setattr("suffice.explain.attribution.background.MAX_LISTED_POINTS", 1)
    question = build_explainer("black box").why_cutoff(A, 1)
    expected = compute_brute_force_shapley(predict_interactions, A, GRID if over else DATA)
    z_scores = []
    for seed in range(12):
        attribution = question.compute_attribution(over=over, seed=seed)
        values = np.array([*attribution.values.values()])
        assert values.sum() == pytest.approx(attribution.raw_score - attribution.baseline)
        z_scores.append((values - expected) / [*attribution.standard_errors.values()])
    assert not attribution.exact
    assert attribution.status == "done"
    assert attribution == question.compute_attribution(over=over, seed=seed)
    assert verify(attribution, predict_interactions, data=DATA)
    assert len(np.unique(z_scores, axis=0)) == 12
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.3


def test_sampled_attributions_of_many_rows_equal_those_of_questions(no_enumeration, monkeypatch):
    monkeypatch.setattr(game, "SAMPLED_POINTS", 2**10)
    explainer = build_explainer("black box")
    matrix = explainer.compute_attributions([A, B], seed=3)
    for row, values in zip((A, B), matrix.tolist(), strict=True):
        assert [*explainer.why_cutoff(row, 1).compute_attribution(seed=3).values.values()] == values


def test_attribution_of_wide_black_box_is_sampled():
    weights = np.arange(40.0)
    explainer = Explainer(
        lambda rows: rows @ weights, domains=dict.fromkeys(range(40), Range(0, 1))
    )
    attribution = explainer.why_above(np.ones(40), np.zeros(40)).compute_attribution()
    assert not attribution.exact
    assert [*attribution.values.values()] == pytest.approx(weights)


def test_attribution_behind_schedule_is_estimated(monkeypatch):
    polls = itertools.count()

    def has_expired(deadline, get_progress=None, fraction=1.0):
        deadline.timed_out = fraction < 1 or next(polls) > 9
        return deadline.timed_out

    question = build_explainer("trees").why_cutoff(A, 1)
    exact = question.compute_attribution()
    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "has_expired", has_expired)
        estimate = question.compute_attribution()
    assert (estimate.exact, estimate.timed_out, estimate.status) == (False, True, "unfinished")
    assert sum(estimate.values.values()) == pytest.approx(sum(exact.values.values()))
    assert estimate.values == pytest.approx(exact.values, abs=0.1)
    assert verify(estimate, fit_model("trees")[0], data=DATA)


@pytest.mark.parametrize("engine", ENGINES)
def test_attribution_without_time_raises_timeout(engine):
    with pytest.raises(Timeout, match="Shapley values were not computed"):
        build_explainer(engine).why_cutoff(A, 1).compute_attribution(over=GRID, timeout=0)
    with pytest.raises(Timeout, match="Shapley values were not computed"):
        build_explainer(engine).compute_attributions([A], over=GRID, timeout=0)


def test_attribution_rejects_invalid_arguments():
    explainer, without_data = build_explainer("linear"), build_explainer("linear", False)
    question = explainer.why_cutoff(A, 1)
    calls = {
        r"Explainer\(data=...\)`, or a table": without_data.why_cutoff(A, 1).compute_attribution,
        "compare it with other rows": without_data.why_cutoff(A, 1).list_reasons,
        "there are none": lambda: without_data.compute_attributions([A]),
        "take no background": lambda: explainer.why_above(A, B).compute_attribution(over="data"),
        "`over` must be": lambda: question.compute_attribution(over="rows"),
        "at least two items": lambda: question.compute_attribution(over="list"),
        "needs `scope=": lambda: question.compute_attribution(over="reference"),
        "`over`": lambda: question.compute_attribution(over=DATA[:0]),
        "`method` must be": lambda: question.compute_attribution("lime"),
        "`seed`": lambda: question.compute_attribution(seed=-1),
        "`count`": lambda: question.list_reasons(0),
        "depends on the outcome": lambda: explainer.compute_attributions([A], over="contrast"),
    }
    for message, call in calls.items():
        with pytest.raises(SufficeError, match=message):
            call()
    assert explainer.compute_attributions([]).shape == (0, 4)
