"""The black-box engine against brute force, and the calls that it makes to the model."""

import itertools
import math
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from suffice import Explainer, Range, SufficeError
from suffice._utils.deadline import Deadline
from suffice.engines.black_box import cache, search, table
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.domains import Choices
from suffice.space.space import Box
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force, list_subsets

NAN = math.nan
VALUES = [["a", "b", NAN], [0, 1, 2, 3, NAN], [False, True], [7], [0.5, -1.5, 2.5]]
DOMAINS = {**dict(enumerate(VALUES)), 1: Range(0, 3, integer=True, missing=True)}


def replace_nan(row):
    return tuple(value if value == value else None for value in row)


class LookupModel:
    """An arbitrary function with many ties, which counts how often it scores each row."""

    def __init__(self, seed, values=VALUES):
        rng = np.random.default_rng(seed)
        values = [replace_nan(feature_values) for feature_values in values]
        terms = [dict(zip(keys, rng.normal(size=len(keys)), strict=True)) for keys in values]
        self.scores = {
            row: round(sum(map(dict.get, terms, row, strict=True)) + rng.normal(0, 0.3), 1)
            for row in itertools.product(*values)
        }
        self.row_counts = Counter()

    def get_scores(self, rows):
        """Return the scores without counting the rows."""
        return [self.scores[replace_nan(row)] for row in rows]

    def __call__(self, rows):
        self.row_counts.update(map(replace_nan, rows))
        return self.get_scores(rows)


def create_weighted_sum(batch_sizes):
    """Return a linear model that appends the size of each call to `batch_sizes`."""

    def score_rows(X):
        batch_sizes.append(len(X))
        return X @ np.arange(1.0, X.shape[1] + 1)

    return score_rows


def has_tables(explainer):
    return bool(explainer.bound_model.engine._tabulator.tables)


def create_search(explainer, weights):
    return explainer.bound_model.engine.create_search(LinearObjective(weights), needs_witness=True)


def finish_search(box_search):
    while box_search.lower_bound < box_search.upper_bound:
        box_search.tighten_bounds(box_search.lower_bound)


@pytest.fixture(params=["table", "dense", "sparse", "overflowing"])
def storage(request, monkeypatch):
    """Select a way of keeping scores, with batches so small that every search uses all stages."""
    monkeypatch.setattr(search, "INITIAL_BATCH_SIZE", 2)
    if request.param != "table":
        monkeypatch.setattr(table, "MAX_CELL_COUNT", 0)
    if request.param in ("sparse", "overflowing"):
        monkeypatch.setattr(cache, "MAX_DENSE_SIZE", 0)
    if request.param == "overflowing":
        monkeypatch.setattr(cache, "MAX_SPARSE_BYTES", 2000)
    return request.param


@pytest.mark.parametrize("seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in (1, 2))])
@pytest.mark.usefixtures("no_determinism_check")
def test_engine_matches_brute_force_and_scores_each_point_once(seed, storage):
    model = LookupModel(seed)
    explainer = Explainer(model, domains=DOMAINS)
    scorer = BruteForceScorer(VALUES, model.get_scores)
    assert_pairs_match_brute_force(explainer, scorer, model.get_scores, seed=seed)
    assert has_tables(explainer) is (storage == "table")
    assert (max(model.row_counts.values()) == 1) is (storage != "overflowing")


@pytest.mark.usefixtures("storage")
def test_rows_outside_inferred_space_extend_it_for_their_question_only():
    model = LookupModel(0, [["a", "b", "c", NAN], [-1, 0, 1, 2, NAN], [0, 1]])
    explainer = Explainer(model, data=[["a", 0, 0], ["b", 2, 1]])
    inferred_scorer = BruteForceScorer([["a", "b"], [0, 1, 2], [0, 1]], model.get_scores)
    assert_pairs_match_brute_force(explainer, inferred_scorer, model.get_scores)
    for rows, values in [
        ([("c", -1, 0), ("a", 1, 1)], [["a", "b", "c"], [-1, 0, 1, 2], [0, 1]]),
        ([(NAN, 2, 0), ("b", NAN, 1)], [["a", "b", NAN], [0, 1, 2, NAN], [0, 1]]),
    ]:
        scorer = BruteForceScorer(values, model.get_scores)
        a, b = sorted(rows, key=scorer.get_score, reverse=True)
        for fixed in list_subsets(range(3)):
            assert explainer.why_above(a, b).margin(fixed) == scorer.compute_margin(a, b, fixed)
    assert_pairs_match_brute_force(explainer, inferred_scorer, model.get_scores)


@pytest.mark.usefixtures("storage")
def test_search_maximizes_several_outputs_on_subsets_of_domains():
    first, second = LookupModel(0), LookupModel(1)

    class TwoOutputModel:
        def predict_proba(self, rows):
            return np.column_stack([first(rows), second(rows)])

    box_search = create_search(Explainer(TwoOutputModel(), domains=DOMAINS), (1.0, -1.0))
    subsets = [("b", None), (1, 3, None), (False, True), (7,), (2.5,)]
    domains = (*map(Choices, subsets[:4]), Range(2, 3))
    box_search.set_box(Box(domains, ("b", 1, True, 7, 2.5), 0b10000))
    finish_search(box_search)
    values = {row: first.scores[row] - second.scores[row] for row in itertools.product(*subsets)}
    assert box_search.lower_bound == max(values.values()) == values[box_search.get_witness()]


def test_search_repeats_unfinished_inner_box():
    explainer = Explainer(lambda X: (X == [900, 0]).all(axis=1), domains={0: range(999), 1: [0, 1]})
    box_search, row = create_search(explainer, (1.0,)), (0, 0)
    box_search.set_box(Box(explainer.space.domains, row, 0b10))
    while box_search.witness_point is None:
        box_search.tighten_bounds(0)
    assert box_search.lower_bound == 0 < box_search.upper_bound
    box_search.set_box(Box(explainer.space.domains, row, 0))
    finish_search(box_search)
    assert box_search.lower_bound == 1


def test_answers_do_not_depend_on_table():
    def estimate_margin_costs(question):
        oracle = question.problem.create_oracle(Deadline(None), needs_witness=False)
        return oracle.estimate_margin_costs()

    model = LookupModel(5)
    shared_explainer = Explainer(model, domains=DOMAINS)
    for a, b in BruteForceScorer(VALUES, model.get_scores).sample_pairs(12):
        cold = Explainer(model, domains=DOMAINS).why_above(a, b)
        warm = shared_explainer.why_above(a, b)
        assert estimate_margin_costs(cold) == estimate_margin_costs(warm)
        assert cold.sufficient() == warm.sufficient()
        assert cold.check([0]) == warm.check([0])
    assert has_tables(shared_explainer)


def test_one_question_scores_small_part_of_space():
    batch_sizes = []
    explainer = Explainer(create_weighted_sum(batch_sizes), domains={i: range(5) for i in range(7)})
    free_count = 7 - len(explainer.why_above([3] * 7, [2] * 7).sufficient().features)
    max_point_count = 2 * 7 * 5 ** (free_count + 1)  # the two boxes of each check
    assert sum(batch_sizes) <= max_point_count < 5**7 / 5


def test_counterexample_ends_search_of_huge_box():
    batch_sizes = []
    domains = {i: range(10**6) for i in range(40)}
    explainer = Explainer(create_weighted_sum(batch_sizes), domains=domains)
    assert explainer.why_above([3] * 40, [2] * 40).check([0]).holds is False
    assert sum(batch_sizes) < 10_000


def test_isolated_counterexample_in_large_box_is_found_in_bounded_batches():
    batch_sizes = []

    def score_rows(X):
        batch_sizes.append(len(X))
        return X[:, 0] + 2 * (X[:, 1:] == [977, 3]).all(axis=1)

    explainer = Explainer(score_rows, domains={0: [0, 1], 1: range(1000), 2: range(500)})
    verdict = explainer.why_above([1, 5, 5], [0, 5, 5]).check([0])
    assert verdict.counterexample[1] == [0, 977, 3]
    assert max(batch_sizes) <= 2**15


def test_slow_model_is_not_tabulated(monkeypatch):
    monkeypatch.setattr(table, "TABULATION_BUDGET_SECONDS", 0)
    monkeypatch.setattr(cache.time, "perf_counter", itertools.count().__next__)  # 1 s for each call
    batch_sizes = []
    explainer = Explainer(create_weighted_sum(batch_sizes), domains={i: range(5) for i in range(7)})
    for value in range(3):
        explainer.why_above([3] * 7, [value] + [2] * 6).sufficient()
    assert sum(batch_sizes) < 5**7 / 10
    assert not has_tables(explainer)


def test_model_with_slow_calls_but_fast_points_is_tabulated(monkeypatch):
    monkeypatch.setattr(cache.time, "perf_counter", itertools.count(step=0.02).__next__)
    explainer = Explainer(create_weighted_sum([]), domains={i: range(5) for i in range(8)})
    for shift in range(8):
        a, b = np.roll([4] + [3] * 7, shift), np.roll([0] + [2] * 7, shift)
        explainer.why_above(a, b).sufficient()
    assert has_tables(explainer)


def test_chunk_size_changes_no_answer(monkeypatch):
    batch_sizes = []

    def score_rows(X):
        batch_sizes.append(len(X))
        return np.sin(X @ np.arange(1, 5)) + X[:, 0]

    def compute_answers():
        domains = dict.fromkeys(range(4), Range(0, 6, integer=True))
        question = Explainer(score_rows, domains=domains).why_above([6, 1, 2, 3], [4, 0, 5, 1])
        return question.check([1]), question.sufficient(), question.margin([0])

    expected = compute_answers()
    assert max(batch_sizes) > 16
    batch_sizes.clear()
    for size in 16, 1:
        monkeypatch.setattr(cache.PredictionCache, "limit_batch_size", lambda *_, size=size: size)
        assert compute_answers() == expected
    assert max(batch_sizes) <= 16


@pytest.mark.parametrize("peak", range(1, 9))
def test_no_point_is_skipped_between_chunks(peak, monkeypatch):
    monkeypatch.setattr(cache.PredictionCache, "limit_batch_size", lambda *_: 4)
    explainer = Explainer(lambda X: X[:, 0] == peak, domains={0: range(9)})
    assert explainer.why_cutoff([0], 0.5).check([]).counterexample_values == ((peak,),)


def test_continuous_feature_is_rejected_unless_fixed():
    explainer = Explainer(lambda X: X[:, 0] + X[:, 1], data=np.array([[0.5, 0], [9.25, 1]]))
    question = explainer.why_above([9.25, 0], [0.5, 1])
    for answer in (question.sufficient, lambda: question.check([1]), lambda: question.margin([])):
        with pytest.raises(SufficeError, match=r"continuous.*: 0\. List its values in `domains`"):
            answer()
    assert question.margin([0]) == 7.75
    assert explainer.why_above([9.25, 0], [0.5, 1], given=[0]).sufficient().features == ()


@pytest.mark.parametrize(
    ("faulty_model", "message"),
    [
        (
            lambda X: np.where(X[:, 1] == 2, NAN, 5.0 * X[:, 0] + X[:, 1]),
            r"NaN for the row \{0: \d, 1: 2\}",
        ),
        (lambda X: np.where(X[:, 1] == 2, np.inf, 5.0 * X[:, 0] + X[:, 1]), "infinity"),
        (lambda X: X, r"shape \(\d+, 2\)"),
        (lambda X: np.ones(len(X) + 1), "shape"),
        (lambda X: 1.0, r"shape \(\)"),
        (lambda X: ["1"] * len(X), "not numbers"),
        (lambda X: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_model_fault_is_reported_and_not_cached(faulty_model, message):
    models = [lambda X: 5.0 * X[:, 0] + X[:, 1]]
    explainer = Explainer(lambda X: models[-1](X), domains={0: [0, 1], 1: [0, 1, 2]})
    question = explainer.why_above([1, 0], [0, 0])
    models.append(faulty_model)
    with pytest.raises(SufficeError, match=message):
        question.sufficient()
    models.pop()
    assert question.margin([0]) == 3


def test_model_may_overwrite_its_input():
    def score_and_overwrite(X):
        scores = 5.0 * X[:, 0] + X[:, 1]
        X[:] = 0
        return scores

    explainer = Explainer(score_and_overwrite, data=np.array([[0.0, 0], [1, 2]]))
    assert explainer.why_above([1, 0], [0, 0]).check([1]).counterexample_values == ((0, 0), (1, 0))


@pytest.mark.parametrize(
    "score",
    [
        lambda x: np.int64(2**60 + x),
        lambda x: 2**70 + x,
        lambda x: 1 + Decimal(x) / 10**20,
        lambda x: 1 + Fraction(x, 10**20),
    ],
    ids=["int64", "int", "Decimal", "Fraction"],
)
def test_scores_that_float_would_round_to_tie_are_rejected(score):
    explainer = Explainer(lambda X: [score(x) for x in X[:, 0].tolist()], domains={0: [0, 1]})
    with pytest.raises(SufficeError, match="a float cannot hold"):
        explainer.why_above([1], [0]).sufficient()


@pytest.mark.parametrize("score", [lambda x: Decimal(x) / 10, lambda x: 2**60 * x, Fraction])
def test_other_numeric_scores_that_float_can_hold_are_accepted(score):
    explainer = Explainer(lambda X: [score(x) for x in X[:, 0].tolist()], domains={0: [0, 1]})
    assert explainer.why_above([1], [0]).margin([0]) == float(score(1))
