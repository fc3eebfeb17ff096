"""`find_recourse` on examples whose answers are known: precision, ties, statuses and errors."""

import math
from functools import partialmethod

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from suffice import Action, Explainer, Linked, Ordered, Radius, Range, SufficeError, verify
from suffice.explain.recourse.search import PlanSearch

DOMAINS = {"x": range(11), "y": range(11)}
POINTS = np.array([[x, y] for x in range(11) for y in range(11)], float)


def ask_sum(row=(1, 1), threshold=6, constraints=(), **options):
    explainer = Explainer(lambda X: X @ [2, 1], domains=DOMAINS, constraints=constraints)
    return explainer.why_cutoff(row, threshold, **options)


def ask_class():
    return Explainer(lambda X: X[:, 0] // 4, domains=DOMAINS).why_class([1, 1])


def build_linear_explainer(domains, **options):
    model = LinearRegression().fit(POINTS, POINTS @ [2.1, 1.3])
    return Explainer(model, domains=dict(enumerate(domains)), **options)


def build_tree_explainer(X, score):
    return Explainer(DecisionTreeRegressor(random_state=0).fit(X, score), data=X)


def test_plan_and_range_have_the_precision_of_the_column():
    X = np.arange(101)[:, None] / 10
    score = ((X > 2.35) & (X < 4.15)) | (X > 7.75)
    question = build_tree_explainer(X, score).why_cutoff([1.0], 1)
    (plan,) = question.find_recourse().plans
    assert (plan.values, plan.ranges, plan.original) == ({0: 2.4}, {0: Range(2.4, 4.1)}, {0: 1.0})
    assert plan.cost == pytest.approx(0.14)
    assert question.find_recourse(robust=True).plans[0].ranges == {0: Range(7.8, 10)}
    assert question.find_recourse({0: Action(step=0.3)}).plans[0].ranges == {0: Range(2.5, 4.0)}


def test_ranges_hold_jointly():
    x, y = POINTS.T
    score = (x >= 3) & (y >= 3) & ((x < 8) | (y < 6))
    (plan,) = build_tree_explainer(POINTS, score).why_cutoff([0, 0], 1).find_recourse().plans
    assert plan.ranges == {0: Range(3, 10, integer=True), 1: Range(3, 5, integer=True)}


def test_range_of_a_linked_feature_keeps_to_the_step():
    data = np.array([[value, 0] for value in range(6)])
    model = DecisionTreeRegressor().fit(data, data[:, 0])
    question = Explainer(model, data=data, constraints=[Linked([0, 1])]).why_cutoff([0, 0], 1)
    assert question.find_recourse({0: Action(step=2)}).plans[0].ranges == {0: [2, 4]}


def test_robust_plan_covers_values_between_steps():
    X = np.arange(11.0)[:, None]
    question = build_tree_explainer(X, (X >= 2) & (X != 5)).why_cutoff([0], 1)
    assert question.find_recourse({0: Action(step=2)}, robust=True).plans[0].values == {0: 6}


def test_range_of_an_unrounded_feature_ends_on_a_round_number():
    X = np.random.default_rng(0).random((60, 1))
    explainer = build_tree_explainer(X, (X > 0.4) & (X < 0.7))
    (plan,) = explainer.why_cutoff([0.1], 1).find_recourse().plans
    (ends,) = plan.ranges.values()
    assert (ends.low, ends.high) == (plan.values[0], round(ends.high, 7))
    assert explainer.scores([[ends.low], [ends.high], [ends.high + 1e-6]]).tolist() == [1, 1, 0]


def test_missing_number_is_filled_in_at_a_fixed_cost():
    X = np.array([*range(11), math.nan], float)[:, None]
    question = build_tree_explainer(X, (X >= 4) & (X <= 6)).why_cutoff([math.nan], 1)
    (plan,) = question.find_recourse({0: Action(cost=3)}, robust=True).plans
    assert (plan.cost, plan.ranges) == (3, {0: Range(4, 6, integer=True)})


def test_plan_has_no_needless_change_at_zero_cost():
    recourse = ask_sum().find_recourse({"x": Action(cost=0), "y": Action(cost=0)}, count=3)
    assert sorted(plan.features for plan in recourse.plans) == [("x",), ("y",)]


def test_change_at_zero_cost_goes_no_further_than_it_must():
    X = np.arange(101.0)[:, None]
    question = build_tree_explainer(X, np.maximum(X - 30, 0)).why_cutoff([0], 7)
    assert question.find_recourse({0: Action(cost=0)}).plans[0].values == {0: 37}


def test_plan_keeps_to_the_scope():
    recourse = ask_sum(scope=Radius(absolute={"x": 1, "y": 3})).find_recourse()
    assert recourse.plans[0].values == {"x": 2, "y": 2}
    assert recourse.plans[0].ranges["y"] == Range(2, 4, integer=True)


def test_continuous_plan_stops_on_an_ordered_constraint():
    explainer = build_linear_explainer([Range(0, 10)] * 2, constraints=[Ordered([0, 1])])
    recourse = explainer.why_cutoff([1, 2], 3.4 * math.pi).find_recourse()
    (plan,) = recourse.plans
    assert recourse.optimal
    assert plan.values == pytest.approx({0: math.pi, 1: math.pi}, abs=1e-4)
    assert plan.ranges[0].high <= plan.ranges[1].low
    assert plan.cost * (1 - 1e-5) <= recourse.lower_bound <= (2 * math.pi - 3) / 10


def test_linear_model_enters_the_top_by_an_exact_tie():
    explainer = build_linear_explainer([Range(0, 3, integer=True)] * 2)
    assert explainer.why_top([[3, 3], [2, 3]], 1, 1).find_recourse().plans[0].values == {0: 3}
    assert explainer.why_above([3, 3], [2, 3]).find_recourse().feasible is False


def test_feasibility_is_undecided_within_the_rounding_error():
    explainer = build_linear_explainer([Range(0, 3, integer=True)] * 2)
    recourse = explainer.why_cutoff([2, 3], explainer.scores([[3, 3]])[0]).find_recourse()
    assert (recourse.feasible, recourse.optimal, recourse.timed_out) == (None, False, False)


def test_sampled_black_box_proves_nothing():
    explainer = Explainer(lambda X: X[:, 0], domains={"x": Range(0, 1)})
    recourse = explainer.why_cutoff([0.1], math.pi / 10).find_recourse()
    assert recourse.plans[0].values == {"x": 0.3142}
    assert (recourse.feasible, recourse.optimal, recourse.timed_out) == (True, False, False)
    assert explainer.why_cutoff([0.1], 2).find_recourse().feasible is None
    with pytest.raises(SufficeError, match=r"`robust` cannot be proved .* 'x'"):
        explainer.why_cutoff([0.1], 0.5).find_recourse(robust=True)
    stepped = explainer.why_cutoff([0.1], 0.5).find_recourse({"x": Action(step=0.3)}, robust=True)
    assert (stepped.optimal, stepped.plans[0].ranges) == (True, {"x": [0.7, 1.0]})


def test_limiting_features_prefer_those_with_actions():
    recourse = ask_sum().find_recourse({"y": Action(direction="decrease")})
    assert (recourse.feasible, recourse.limiting_features) == (False, ("y",))
    assert ask_sum(threshold=30).find_recourse({}).limiting_features == ("x", "y")
    assert ask_sum(threshold=30, given=["x"]).find_recourse({}).limiting_features == ()


def test_limiting_features_include_a_linked_one():
    data = np.array([[value, value] for value in range(11)])
    explainer = Explainer(lambda X: X[:, 0], data, constraints=[Linked([0, 1])])
    assert explainer.why_cutoff([1, 1], 3).find_recourse({0: Action()}).limiting_features == (1,)


def test_to_class_may_be_a_label_that_a_function_has_not_returned_yet():
    (plan,) = ask_class().find_recourse(to_class=2).plans
    assert (plan.values, plan.label) == ({"x": 8}, 2)


@pytest.mark.parametrize(
    ("ask", "options", "message"),
    [
        (ask_sum, {"count": 0}, "`count`"),
        (ask_sum, {"margin": -1}, "`margin` must be .* got -1"),
        (ask_sum, {"margin": math.nan}, "`margin`"),
        (ask_sum, {"margin": "1"}, "`margin`"),
        (ask_sum, {"robust": "yes"}, "`robust`"),
        (ask_sum, {"row": 0}, '`row` must be "a" or "b"'),
        (ask_sum, {"row": "a"}, "not about a pair"),
        (ask_sum, {"to_class": 1}, "not about a class"),
        (ask_sum, {"actions": {"z": Action()}}, "no feature 'z'"),
        (ask_sum, {"actions": {"x": 1}}, "action for .*'x'"),
        (ask_sum, {"actions": ["x"]}, "`actions` must be a dict"),
        (lambda: ask_sum(given=["x"]), {"actions": {"x": Action()}}, "is `given`"),
        (ask_class, {"to_class": 0}, "already predicts"),
        (ask_class, {"to_class": [1]}, "must be one class"),
    ],
)
def test_find_recourse_rejects_invalid_arguments(ask, options, message):
    with pytest.raises(SufficeError, match=message):
        ask().find_recourse(**options)


def test_to_class_must_be_a_class_of_the_model():
    model = DecisionTreeClassifier().fit(POINTS, POINTS[:, 0] // 4)
    for source in (model, model.predict):
        with pytest.raises(SufficeError, match=r"one of the classes .* got 7"):
            Explainer(source, data=POINTS).why_class([1, 1]).find_recourse(to_class=7)


@pytest.mark.parametrize("scale", [1, math.pi])
def test_plan_and_range_work_after_rounding_to_float32(scale):
    X = (np.arange(0, 60, 2).repeat(3)[:, None] / 100 * scale).astype(np.float32)
    # Its thresholds are float64 midpoints, such as 0.03, which float32 rounds to either side.
    model = HistGradientBoostingRegressor(max_iter=1, learning_rate=1, min_samples_leaf=1)
    explainer = Explainer(model.fit(X, np.arange(90) // 3 % 2), data=X)
    for row in X[::6]:
        (plan,) = explainer.why_cutoff(row, 0.5).find_recourse().plans
        values = np.array([[plan.values[0]], [plan.ranges[0].low], [plan.ranges[0].high]])
        assert (model.predict(np.concatenate([values, values.astype(np.float32)])) > 0.5).all()


def test_boolean_stays_boolean_without_data():
    model = DecisionTreeClassifier().fit([[False], [True]], [0, 1])
    recourse = Explainer(model).why_class([False]).find_recourse()
    assert str(recourse.plans[0]) == "change feature 0 to True (now False)"
    assert verify(recourse, model)


def test_unfinished_search_of_a_continuous_black_box_rounds_its_plan(monkeypatch):
    monkeypatch.setattr(PlanSearch, "is_finished", False)
    monkeypatch.setattr(
        PlanSearch, "find_cheapest", partialmethod(PlanSearch.find_cheapest, max_steps=1)
    )
    explainer = Explainer(lambda X: X[:, 0] ** 3, domains={"x": Range(0, math.pi)})
    (plan,) = explainer.why_cutoff([0.5], 2).find_recourse().plans
    assert plan.values["x"] == round(plan.values["x"], 4)
