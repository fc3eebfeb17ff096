"""`why_cutoff`, `why_top` and ordinal ranking, beyond the small cases of `test_every_answer`."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from suffice import Explainer, SufficeError
from suffice._utils.deadline import Deadline
from suffice.explain.problems import order_statistic, top_k
from suffice.explain.sampling import distributions
from suffice.explain.sampling.confidence import compute_upper_bound
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force, list_subsets
from tests.support.reference_questions import ReferenceTopK

VALUES = [[0, 1, 2, 3, 4, 5], [0, 1, 2, 3], [0, 1, 2], [0, 1, 2], [0, 1]]
DOMAINS = dict(enumerate(VALUES))
POINTS = np.array(list(itertools.product(*VALUES)), float)
TARGETS = POINTS @ [4, 2, 0.5, 0.2, 0.1] + 0.3 * POINTS[:, 1] * POINTS[:, 2]
MODEL = GradientBoostingRegressor(n_estimators=60, learning_rate=0.3, random_state=0).fit(
    POINTS, TARGETS
)
TABLE = MODEL.predict(POINTS).reshape([len(values) for values in VALUES])


def sample_ranked_items(count, seed=0):
    """Return `count` random points in descending order of score."""
    items = POINTS[np.random.default_rng(seed).choice(len(POINTS), count)]
    return items[np.argsort(-MODEL.predict(items), kind="stable")]


@pytest.mark.parametrize("model", [MODEL, lambda X: MODEL.predict(X)], ids=["trees", "black box"])
@pytest.mark.parametrize(
    ("position", "k"),
    [
        (7, 8),
        (12, 3),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(0, 8), (3, 40), (40, 8), (59, 30)]
        ),
    ],
)
def test_top_k_with_several_batches_of_rivals_matches_brute_force(model, position, k, monkeypatch):
    monkeypatch.setattr(order_statistic, "MAX_BATCH_SIZE", 16)
    items, explainer = sample_ranked_items(60, k), Explainer(model, domains=DOMAINS)
    reference = ReferenceTopK(VALUES, TABLE, items.tolist(), position, k, "all")
    question = explainer.why_top(items, position, k, vary="all")
    for features in list_subsets(range(5)):
        verdict = question.check(features)
        assert verdict.holds == reference.is_sufficient(features)
        assert question.margin(features) == reference.compute_margin(features)
        assert verdict.holds or not reference.preserves_outcome(verdict.counterexample)
    enumeration = explainer.why_top(items, position, k, vary="all").enumerate()
    assert {explanation.features for explanation in enumeration.sufficient} == reference.sufficient


@pytest.mark.parametrize("position", [0, 500, 999])
def test_top_k_creates_few_searches_for_thousand_rivals(position, monkeypatch):
    explainer, search_arguments = Explainer(MODEL, domains=DOMAINS), []
    engine = explainer.bound_model.engine
    create_search = engine.create_search

    def record_search(*arguments, **options):
        search_arguments.append(arguments)
        return create_search(*arguments, **options)

    monkeypatch.setattr(engine, "create_search", record_search)
    items = sample_ranked_items(1000)
    proof = explainer.why_top(items, position, 20, vary="all").sufficient()
    reference = ReferenceTopK(VALUES, TABLE, items.tolist(), position, 20, "all")
    assert reference.is_sufficient(proof.features)
    subsets = itertools.combinations(proof.features, len(proof.features) - 1)
    assert not any(map(reference.is_sufficient, subsets))
    assert 0 < len(search_arguments) < 100


@pytest.mark.parametrize("position", [1, 4])
def test_top_k_sampled_error_is_near_exact_error(position, monkeypatch):
    explainer, items = Explainer(MODEL, data=POINTS), sample_ranked_items(12)
    exact = explainer.why_top(items, position, 3, vary="all").error([0])
    monkeypatch.setattr(top_k, "MAX_EXACT_COUNT_SIZE", 0)
    sampled = explainer.why_top(items, position, 3, vary="all").error([0])
    assert (exact.exact, sampled.exact) == (True, False)
    assert 0.05 < exact.value <= sampled.bound
    assert sampled.value == pytest.approx(exact.value, abs=0.02)


@pytest.mark.parametrize("vary", ["item", "all"])
@pytest.mark.parametrize(("count", "k"), [(1, 1), (3, 3), (3, 10)])
def test_top_k_of_at_most_k_items_needs_no_feature(vary, count, k):
    question = Explainer(MODEL, data=POINTS).why_top(
        sample_ranked_items(count), count - 1, k, vary=vary
    )
    assert question.sufficient().features == ()
    assert question.margin([]) == np.inf
    assert question.contrastive() is None
    assert not question.what_if()
    assert "The whole list is in" in " ".join(str(question).split())


NAMES = [*"abcde"]
CONTAINERS = {
    "pandas": (lambda X: pd.DataFrame(X, columns=NAMES, index=range(90, 0, -9)), pd.Series),
    "pandas, reordered": (lambda X: pd.DataFrame(X, columns=NAMES).iloc[:, ::-1], pd.Series),
    "Polars": (lambda X: pl.DataFrame(X, schema=NAMES), pl.DataFrame),
    "integers": (lambda X: X.astype(int), np.ndarray),
    "sparse": (scipy.sparse.coo_array, scipy.sparse.csr_array),
    "dicts": (lambda X: [dict(zip(NAMES, row, strict=True)) for row in X], dict),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("vary", ["item", "all"])
def test_top_k_counterexample_has_row_type_of_items(container, vary):
    make_items, row_type = CONTAINERS[container]
    explainer, items = (
        Explainer(MODEL, data=pd.DataFrame(POINTS, columns=NAMES)),
        sample_ranked_items(10),
    )
    question = explainer.why_top(make_items(items), 2, 3, vary=vary)
    assert question.sufficient() == explainer.why_top(items, 2, 3, vary=vary).sufficient()
    verdict = question.check(["c"])
    assert {type(row) for row in verdict.counterexample} == {row_type}
    counterexample_claim = explainer.why_top([*verdict.counterexample], 2, 3).claim
    assert counterexample_claim.rows == verdict.counterexample_values
    assert (question.claim.inside, counterexample_claim.inside) == (True, False)


def test_cutoff_is_reached_by_equal_score():
    explainer = Explainer(MODEL, domains=DOMAINS)
    score = MODEL.predict(POINTS[100:101])[0]
    equal = explainer.why_cutoff(POINTS[100], score)
    higher = explainer.why_cutoff(POINTS[100], np.nextafter(score, np.inf))
    assert (equal.claim.reaches, higher.claim.reaches) == (True, False)
    assert (equal.sufficient().tie, higher.sufficient().tie) == (True, False)


@pytest.mark.parametrize("estimator_type", [DecisionTreeClassifier, SVC])
def test_ordinal_ranks_by_class_order_and_prints_labels(estimator_type):
    grades = np.array(["a: low", "b: fair", "c: high"])[POINTS[:, 0].astype(int) // 2]
    explainer = Explainer(estimator_type().fit(POINTS, grades), domains=DOMAINS, ordinal=True)
    high, low = [5, 1, 1, 1, 1], [0, 1, 1, 1, 1]
    assert "class is 'c: high' against 'a: low'" in str(explainer.why_above(high, low).sufficient())
    (change,) = explainer.why_cutoff(low, "b: fair").what_if()
    assert change.values == {0: 2}
    with pytest.raises(SufficeError, match="'a: low' against 'c: high'"):
        explainer.why_above(low, high)
    with pytest.raises(SufficeError, match="the threshold is a class"):
        explainer.why_cutoff(low, 1)


@pytest.mark.parametrize("estimator_type", [DecisionTreeClassifier, SVC])
def test_ordinal_ranks_by_explicit_order(estimator_type):
    order = ["low", "fair", "high"]
    model = estimator_type().fit(
        POINTS, np.array(order)[(POINTS[:, 0] + POINTS[:, 1]).astype(int) // 3]
    )

    def predict_ranks(rows):
        return [order.index(label) for label in model.predict(np.array(rows, float))]

    explainer = Explainer(model, domains=DOMAINS, ordinal=order)
    assert_pairs_match_brute_force(
        explainer, BruteForceScorer(VALUES, predict_ranks), predict_ranks
    )
    text = str(explainer.why_cutoff(POINTS[0], "fair").sufficient())
    assert "the classes are 'low', 'fair' and 'high'" in text
    for invalid_order in (order[:2], set(order), "low", 1):
        with pytest.raises(SufficeError, match="a list of all the classes"):
            Explainer(model, domains=DOMAINS, ordinal=invalid_order)


@pytest.mark.parametrize("position", [5, 30])
def test_top_k_error_bound_reflects_reduced_sample_size_of_long_list(position):
    items, rng = sample_ranked_items(80), np.random.default_rng(0)
    samples = POINTS[rng.integers(len(POINTS), size=(2000, 80))]
    samples[..., 0] = items[:, 0]
    scores = MODEL.predict(samples.reshape(-1, 5)).reshape(2000, 80)
    question = Explainer(MODEL, data=POINTS).why_top(items, position, 20, vary="all")
    expected_error = np.mean(
        ((scores > scores[:, [position]]).sum(axis=1) < 20) != question.claim.inside
    )
    error = question.error([0])
    assert error.draws == 2000
    assert error.value == pytest.approx(expected_error, abs=0.03)
    assert error.bound == compute_upper_bound(error.value, 2000, 1 - error.confidence)
    assert expected_error > 0.04


@pytest.mark.parametrize("position", [0, 3])
def test_top_k_sampled_tie_with_kth_item_counts_as_inside(position, monkeypatch):
    monkeypatch.setattr(top_k, "MAX_EXACT_COUNT_SIZE", 0)
    explainer = Explainer(lambda X: X[:, 0], domains={0: [0, 1]})
    question = explainer.why_top([[1], [1], [1], [0]], position, 1, vary="all")
    assert question.error([]).value == pytest.approx(9 / 16 if position else 7 / 16, abs=0.02)


def test_table_lookup_reports_every_feature_as_changed():
    explainer = Explainer(lambda X: MODEL.predict(X), domains=DOMAINS)
    explainer.why_top(POINTS, 0, 1)  # scores every point, so that there is a table
    problem = explainer.why_top(sample_ranked_items(9), 0, 2, vary="all").problem
    oracle = problem.create_oracle(Deadline(None))
    assert oracle.compute_margin(0) < 0
    assert oracle._rival_search.get_changed_features() & 0b11111 == 0b11111


def test_cutoff_compares_integer_beyond_float64_exactly():
    explainer = Explainer(lambda X: X[:, 0] * 2.0**53, domains={0: [0, 1]})
    assert explainer.why_cutoff([1], 2**53).claim.reaches
    assert not explainer.why_cutoff([1], 2**53 + 1).claim.reaches


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), SVC()], ids=["trees", "black box"])
def test_ordinal_effect_counts_classes_lost_at_worst_value(model):
    explainer = Explainer(model.fit(POINTS, POINTS[:, 0] // 2), domains=DOMAINS, ordinal=True)
    assert explainer.why_cutoff([5, 1, 1, 1, 1], 1).sufficient().effects == (2,)


def test_top_k_short_does_not_depend_on_batch_size(monkeypatch):
    items, explainer = sample_ranked_items(80), Explainer(MODEL, data=POINTS)
    expected = explainer.why_top(items, 5, 20, vary="all").short(2, method="ascent")
    monkeypatch.setattr(distributions, "MAX_BATCH_CODES", 2048)
    assert explainer.why_top(items, 5, 20, vary="all").short(2, method="ascent") == expected
