"""Proved answers with continuous and missing values, timeouts and a shared oracle cache."""

import itertools
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn.ensemble import RandomForestRegressor

from suffice import Explainer, Range, Timeout
from suffice._utils.deadline import Deadline
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.problems.oracle import SufficiencyOracle

RNG = np.random.default_rng(0)
INTEGER_FEATURE, NULLABLE_FEATURE = 1, 2
X = np.column_stack(
    [
        RNG.uniform(2e4, 9e4, 400).round(2),
        RNG.integers(18, 70, 400),
        np.where(RNG.random(400) < 0.2, np.nan, RNG.normal(size=400)),
        RNG.normal(size=(400, 3)) * 1e-3,
    ]
)
Y = (
    X[:, 0] / 2e4
    + np.sin(X[:, 1] / 9)
    + np.nan_to_num(X[:, 2], nan=1.5)
    + X[:, 3:] @ [300, 200, 100]
)
MODELS = {
    "LightGBM": lgb.LGBMRegressor(n_estimators=20, max_depth=4, learning_rate=0.3, verbose=-1),
    "XGBoost": xgb.XGBRegressor(n_estimators=20, max_depth=3),
    "forest": RandomForestRegressor(5, max_depth=6, random_state=0),
}
ROWS = [*X[:5], *X[np.isnan(X[:, NULLABLE_FEATURE])][:4]]
THRESHOLD = 3.3


@pytest.fixture(
    scope="module",
    params=["LightGBM", "XGBoost", pytest.param("forest", marks=pytest.mark.slow)],
)
def model_and_explainer(request):
    model = MODELS[request.param].fit(X, Y)
    return model, Explainer(model, data=X)


@pytest.fixture
def make_question():
    """Return a function that creates a pair with many explanations, with an empty cache."""
    rows = np.array(list(itertools.product([0, 1], repeat=7)), float)
    model = xgb.XGBRegressor(n_estimators=30, max_depth=1).fit(rows, rows @ [5, 4, 4, 3, 2, 2, 1])
    explainer = Explainer(model, data=rows)
    return lambda: explainer.why_above(rows[-1], rows[0])


def reaches_threshold(model, rows):
    return model.predict(np.array(rows, float)).astype(float) >= THRESHOLD


def collect_feature_sets(explanations):
    return {explanation.features for explanation in explanations}


def test_what_if_is_within_data_and_nearest(model_and_explainer):
    model, explainer = model_and_explainer
    lows, highs = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
    changed_features = set()
    for row in ROWS:
        (outcome,) = reaches_threshold(model, [row])
        what_if = explainer.why_cutoff(row, THRESHOLD).what_if()
        assert what_if.optimal
        for change in what_if:
            assert model.predict([change.row])[0] == change.score
            assert reaches_threshold(model, [change.row]) != outcome
            assert not ((change.row < lows) | (change.row > highs)).any()
            assert change.row[INTEGER_FEATURE] % 1 == 0
        changes = {change.features: change for change in what_if}
        for feature in range(len(row)):
            values = np.linspace(lows[feature], highs[feature], 500)
            if feature == INTEGER_FEATURE:
                values = values.round()
            if (feature,) in changes:
                changed_features.add(feature)
                distance = abs(changes[feature,].values[feature] - row[feature])
                values = values[np.abs(values - row[feature]) < distance / 1.002]
            nearer_rows = np.tile(row, (len(values) + 1, 1))
            nearer_rows[1:, feature] = values
            assert (reaches_threshold(model, nearer_rows) == outcome).all()
        suggested = [value for change in what_if for value in change.values.values()]
        for printed in re.findall(r"-> (\S+)", str(what_if)):
            assert printed == "missing" or float(printed) in suggested
    assert changed_features >= {0, 1, 2}


def test_widen_holds_at_its_bounds_and_not_beyond(model_and_explainer):
    model, explainer = model_and_explainer
    rng = np.random.default_rng(0)

    def holds_in(domains, row):
        restricted = Explainer(model, data=X, domains=domains)
        return restricted.why_cutoff(row, THRESHOLD).check([]).holds

    for row in ROWS:
        question = explainer.why_cutoff(row, THRESHOLD)
        rule = question.widen(question.sufficient())
        (domains,) = rule.domains
        assert holds_in(domains, row)

        points = X[rng.integers(len(X), size=(500, len(row))), range(len(row))]
        for feature, domain in domains.items():
            extremes = [np.nan] if None in domain else []
            if isinstance(domain, Range):
                extremes += np.clip([domain.low, domain.high], -1e30, 1e30).tolist()
            points[:, feature] = rng.choice(extremes, 500)
        assert (reaches_threshold(model, points) == question.claim.reaches).all()

        numeric_features = [feature for feature in domains if isinstance(domains[feature], Range)]
        for feature in numeric_features[:2]:
            domain = domains[feature]
            beyond = [math.nextafter(domain.low, -math.inf), math.nextafter(domain.high, math.inf)]
            if feature == NULLABLE_FEATURE:
                beyond.append(None)
            for value in beyond:
                if value not in domain:
                    assert not holds_in({**domains, feature: domain.include_value(value)}, row)

        for name, condition in re.findall(r"^  feature (\d)  \S+ +(.*)$", str(rule), re.MULTILINE):
            for number in re.findall(r"-?\d[\d.e-]*", condition):
                assert float(number) in domains[int(name)]


def test_widen_extends_missing_value_to_interior_range():
    def model(rows):
        return 1.0 * (np.isnan(rows[:, 0]) | (np.abs(rows[:, 0] - 5) <= 1))

    explainer = Explainer(model, domains={0: Range(0, 9, integer=True, missing=True)})
    expected = Range(4, 6, integer=True, missing=True)
    assert explainer.why_cutoff([None], 1).widen([0]).domains == ({0: expected},)


def test_widen_prints_bound_in_units_of_data():
    incomes = np.arange(40_000.0, 42_000, 100)[:, None]
    model = xgb.XGBClassifier(n_estimators=3, min_child_weight=0).fit(incomes, incomes >= 41_200)
    question = Explainer(model).why_class([41_700.0])
    assert "at least 41200\n" in str(question.widen([0])) + "\n"


def test_widen_prints_integer_bound_for_integer_feature():
    ages = X[:, INTEGER_FEATURE]
    data = ages[:, None] - 18
    model = lgb.LGBMRegressor(verbose=-1).fit(data, (ages > 18) + 1.0 * (ages > 47))
    assert str(Explainer(model, data).why_cutoff([40], 1.5).widen([0])).endswith(
        "at least 30\n\nScope: the whole feature space."
    )


def test_what_if_on_continuous_black_box_is_not_optimal():
    explainer = Explainer(lambda rows: rows[:, 0] / 2e4 + rows[:, 1] / 50, data=X[:, :2])
    what_if = explainer.why_cutoff([40_000.0, 50], 3.2).what_if()
    assert [change.values for change in what_if] == [{0: pytest.approx(44_000, abs=0.01)}, {1: 60}]
    assert not what_if.optimal
    for threshold, sizes in ((5.5, [2]), (6, [])):
        what_if = explainer.why_cutoff([30_000.0, 20], threshold).what_if()
        assert [len(change.values) for change in what_if if change.score >= threshold] == sizes
        assert (what_if.optimal, what_if.timed_out) == (False, False)


def test_what_if_changes_only_requested_features():
    domains = dict.fromkeys(range(4), (0, 1, 2))
    explainer = Explainer(lambda rows: rows @ [5, 2, 2, 1], domains=domains)
    question = explainer.why_above([1, 0, 0, 0], [0, 0, 0, 0])
    assert [change.values for change in question.what_if()] == [{0: 2}]
    assert [change.values for change in question.what_if([1, 3])] == [{1: 2, 3: 2}]
    assert not question.what_if([3])


def test_what_if_suggests_missing_only_if_no_number_changes_outcome():
    explainer = Explainer(lambda rows: np.nan_to_num(rows[:, 0], nan=9), domains={0: [None, 0, 5]})
    assert explainer.why_cutoff([0], 5).what_if()[0].values == {0: 5}
    assert explainer.why_cutoff([0], 6).what_if()[0].values == {0: None}


def test_contrastive_uses_precision_of_data():
    ages = np.arange(18.0, 70)[:, None]
    explainer = Explainer(xgb.XGBRegressor(n_estimators=20).fit(ages, ages >= 40), data=ages)
    assert explainer.why_cutoff([50], 0.5).contrastive().counterexample == ([39],)


def test_answers_are_sound_after_any_timeout(make_question, monkeypatch):
    complete, checker = make_question().enumerate(), make_question()
    all_sufficient = collect_feature_sets(complete.sufficient)
    all_contrastive = collect_feature_sets(complete.contrastive)
    min_size = min(map(len, all_sufficient))
    finished_rule, finished_strongest = make_question().widen(range(7)), make_question().strongest()
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)  # one second for each call
    outcomes = set()
    for timeout in [*range(0, 40, 3), 60, 100, 200, 10**6]:
        enumeration = make_question().enumerate(timeout=timeout)
        assert collect_feature_sets(enumeration.sufficient) <= all_sufficient
        assert collect_feature_sets(enumeration.contrastive) <= all_contrastive
        assert enumeration.complete != enumeration.timed_out
        assert enumeration.timed_out or len(enumeration.sufficient) == len(all_sufficient)

        smallest = make_question().smallest(timeout=timeout)
        assert checker.check(smallest, timeout=None)
        assert smallest.lower_bound <= min_size <= len(smallest.features)
        assert not smallest.optimal or len(smallest.features) == min_size

        strongest = make_question().strongest(timeout=timeout)
        assert checker.check(strongest, timeout=None)
        assert not strongest.optimal or strongest.features == finished_strongest.features

        assert make_question().relevance(6, timeout=timeout) in (None, "sometimes")

        rule = make_question().widen(range(7), timeout=timeout)
        assert rule.optimal == (not rule.undecided)
        assert not rule.optimal or rule.domains == finished_rule.domains

        what_if = make_question().what_if(timeout=timeout)
        assert what_if.optimal != what_if.timed_out

        contrast = make_question().contrastive(timeout=timeout)
        assert not contrast.optimal or contrast.features in all_contrastive
        assert not checker.check(set(range(7)) - set(contrast.features), timeout=None)

        answers = (enumeration, smallest, strongest, rule, what_if, contrast)
        for index, answer in enumerate(answers):
            is_finished = answer.complete if answer is enumeration else answer.optimal
            assert ("ime ran out" in " ".join(str(answer).split())) != is_finished
            outcomes.add((index, is_finished))
    assert len(outcomes) == 12  # each answer both finished and timed out
    with pytest.raises(Timeout):
        make_question().strongest(max_size=min_size, timeout=0)


def test_enumerate_limit_truncates_both_families(make_question):
    complete = make_question().enumerate()
    max_count = max(len(complete.sufficient), len(complete.contrastive))
    assert make_question().enumerate(limit=max_count) == complete
    for limit in (0, 3, max_count - 1):
        truncated = make_question().enumerate(limit=limit)
        assert len(truncated.sufficient) == min(limit, len(complete.sufficient))
        assert len(truncated.contrastive) <= limit
        assert (truncated.complete, truncated.timed_out) == (False, False)


def test_oracle_cache_reduces_checks_of_later_answers(make_question, monkeypatch):
    calls, check_boxes = [], SufficiencyOracle.check_boxes

    def record_call(*arguments, **options):
        calls.append(arguments)
        return check_boxes(*arguments, **options)

    def count_checks(method, *arguments):
        calls.clear()
        method(*arguments)
        return len(calls)

    monkeypatch.setattr(SufficiencyOracle, "check_boxes", record_call)
    question = make_question()
    assert count_checks(question.sufficient) > 0
    assert count_checks(question.sufficient) == 0
    assert count_checks(make_question().smallest) > count_checks(question.smallest)
    question.enumerate()
    assert count_checks(make_question().relevance, 6) > 0
    assert count_checks(question.relevance, 6) == 0
    assert count_checks(question.strongest) == 0


def test_threads_that_share_question_get_same_answers(make_question):
    methods = ["smallest", "enumerate", "contrastive", "what_if", "strongest", "sufficient"]
    expected = [str(getattr(make_question(), method)()) for method in methods]
    shared = make_question()
    with ThreadPoolExecutor(4) as pool:
        actual = pool.map(lambda method: str(getattr(shared, method)()), 3 * methods)
        assert list(actual) == 3 * expected


def test_smallest_sums_costs_as_exact_decimals():
    domains = dict.fromkeys(range(3), (0, 1, 2))
    explainer = Explainer(lambda rows: rows[:, 0] * rows[:, 1] + rows[:, 2], domains=domains)
    question = explainer.why_cutoff([1, 1, 1], 1)
    assert question.smallest(costs={0: 0.1, 1: 0.2, 2: 0.30000000000000004}).cost == 0.3
    assert question.smallest(costs={2: 1e-300}).features == (2,)


@pytest.mark.parametrize(("threshold", "is_tie"), [(1.5, False), (2, True)])
@pytest.mark.parametrize("options", [{"costs": {0: 0, 1: 0}}, {"timeout": 0}])
def test_smallest_reports_tie_if_it_keeps_every_feature(threshold, is_tie, options):
    explainer = Explainer(lambda rows: rows.sum(axis=1), domains={0: [0, 1], 1: [0, 1]})
    assert explainer.why_cutoff([1, 1], threshold).smallest(**options).tie is is_tie


def test_separate_proof_names_row_of_each_feature():
    explainer = Explainer(lambda rows: rows @ [4, 1], domains={"x": [0, 1], "y": [0, 1]})
    proof = explainer.why_above([1, 1], [1, 0], separate=True).sufficient()
    assert proof.features == (("A", "x"), ("B", "y"))
    assert proof.effects == (0, 1)
    assert str(proof).endswith("\n  x of B and y of A: 0 or 1\n  Missing values are excluded.")


def test_effects_handle_category_with_too_many_codes_to_enumerate():
    codes = np.arange(300.0)[:, None] % 3
    model = lgb.LGBMClassifier(n_estimators=3, verbose=-1)
    model.fit(codes, codes[:, 0], categorical_feature=[0])
    explainer = Explainer(model, ordinal=True, domains={0: Range(0, 20_000, integer=True)})
    assert explainer.why_cutoff([2], 1).sufficient().effects == (2,)


def test_contrastive_minimizes_counterexample_after_timeout(model_and_explainer):
    _, explainer = model_and_explainer
    high, low = X[np.argsort(Y)[[-1, 0]]]
    contrast = explainer.why_above(high, low).contrastive(timeout=0)
    assert contrast.timed_out
    question = explainer.why_above(high, low)
    fixed = set(range(X.shape[1])) - set(contrast.features)
    bitset = question.problem.resolve_features(fixed)
    nearest = CounterfactualExplainer(question.problem, Deadline(None)).find_nearest_refutation(
        bitset
    )
    assert contrast.verdict.counterexample_values == nearest.counterexample_values
