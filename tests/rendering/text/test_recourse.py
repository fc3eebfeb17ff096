"""A recourse prints as advice that works, and claims only what is proved."""

import html
import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from suffice import Action, Explainer, Plan, Range, load
from tests.support.rendering import MARKUP, flatten_text

DOMAINS = {"income": range(11), "debts": range(5), "job": ["none", "cook", "nurse"]}
ROW = {"income": 3, "debts": 3, "job": "none"}
ACTIONS = {"income": Action(direction="increase"), "job": Action(cost=2)}


def score_loans(X):
    """Score rows of `DOMAINS`. An income above 8 counts as none."""
    income, debts, job = X.T
    return (income * (income <= 8) - debts + 3 * (job != "none")).astype(float)


@pytest.fixture(scope="module")
def explainer():
    return Explainer(score_loans, domains=DOMAINS)


@pytest.fixture(scope="module")
def recourse(explainer):
    return explainer.why_cutoff(ROW, 3).find_recourse(ACTIONS, count=2)


def create_plan(old_value, value, domain):
    return Plan({"x": value}, None, 1.0, None, None, 1.0, {"x": domain}, {"x": old_value})


def test_recourse_prints_its_plans_and_actions_and_the_same_from_its_record(recourse):
    assert str(recourse) == (
        "The row misses the threshold: the score is 0 against 3. The goal is that it reaches the\n"
        "threshold. Plan 1 is proved to be the cheapest.\n"
        "\n"
        "Plan 1 (cost 0.3, new score 3):\n"
        "  raise income to between 6 and 8 (now 3)\n"
        "\n"
        "Plan 2 (cost 2, new score 3):\n"
        "  change job to cook or nurse (now none)\n"
        "\n"
        "A plan works with any values that it lists. Its figures are for the cheapest of them.\n"
        "\n"
        "Only these changes are allowed, within the feature space:\n"
        "  income: increase\n"
        "  job: change (cost 2)"
    )
    assert str(load(recourse.to_json())) == str(recourse)


@pytest.mark.parametrize(
    ("old_value", "value", "domain", "expected"),
    [
        (9500, 41200, Range(41200, 58000), "raise x to between 41,200 and 58,000 (now 9,500)"),
        (2019, 2015, Range(1990, 2015), "lower x to between 1990 and 2015 (now 2019)"),
        (0, 5, Range(5, math.inf), "raise x to at least 5 (now 0)"),
        (9.5, 5, Range(-math.inf, 5), "lower x to at most 5 (now 9.5)"),
        (0, 1 / 3, Range(1 / 3, 2 / 3), "raise x to between 0.333334 and 0.666666 (now 0)"),
        (0, -1 / 3, Range(-2 / 3, -1 / 3), "lower x to between -0.666666 and -0.333334 (now 0)"),
        (0, 1 / 3, Range(1 / 3, 1 / 3), "raise x to 0.3333333333333333 (now 0)"),
        (1.0000001, 1.0, Range(0.5, 1.0), "lower x to between 0.5 and 1 (now 1.0000001)"),
        (0, 2e4, Range(2e4, 1e300), "raise x to between 20,000 and 1e+300 (now 0)"),
        (None, 2e4, Range(2e4, 3e4), "change x to between 20,000 and 30,000 (now missing)"),
        ("a", "c", ["b", "c"], "change x to c or b (now a)"),
        (1, 0.1234567, [0.1234567], "change x to 0.1234567 (now 1)"),
    ],
)
def test_plan_prints_as_one_instruction(old_value, value, domain, expected):
    assert str(create_plan(old_value, value, domain)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("model", [LinearRegression(), GradientBoostingRegressor(n_estimators=15)])
def test_printed_ranges_work_at_every_corner(model):
    X = np.random.default_rng(0).random((200, 3)) * [1e-3, 1, 1e5]
    model.fit(X, X @ [1e3, -1, 1e-5])
    explainer = Explainer(model, X)
    for row in X[np.argsort(model.predict(X))[:3]]:
        (plan,) = explainer.why_cutoff(row, 0.9).find_recourse().plans
        ends = [[value] for value in row]
        for feature, text in re.findall(r"feature (\d) to (?:between )?(.*?) \(now", str(plan)):
            ends[int(feature)] = [float(end.replace(",", "")) for end in text.split(" and ")]
        assert model.predict(list(itertools.product(*ends))).min() >= 0.9


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"timed_out": True, "lower_bound": 0.29999},
            "Time ran out, so there may be a cheaper plan. None costs less than 0.299. Raise",
        ),
        ({"lower_bound": 0.0}, "Not every value could be checked, so there may be a cheaper plan."),
        (
            {"timed_out": True, "plans": (), "feasible": None, "lower_bound": 0.1},
            "No plan was found. Time ran out, so there may be one. None costs less than 0.1.",
        ),
    ],
)
def test_unfinished_recourse_claims_no_proof(recourse, fields, expected):
    text = flatten_text(replace(recourse, optimal=False, **fields))
    assert expected in text
    assert "proved" not in text


@pytest.mark.parametrize(
    ("threshold", "actions", "expected"),
    [
        (3, {"income": Action(allowed=Range(0, 4))}, "if the limits on income were lifted."),
        (8, {"income": Action(), "job": Action(allowed=["none"])}, "limits on job were lifted."),
        (9, {"income": Action(), "job": Action()}, "There would be one if debts could change."),
        (99, None, "No wider actions were found to give one."),
    ],
)
def test_infeasible_recourse_names_the_limiting_actions(explainer, threshold, actions, expected):
    recourse = explainer.why_cutoff(ROW, threshold).find_recourse(actions)
    assert "It is proved that no plan exists." in flatten_text(recourse)
    assert expected in flatten_text(recourse)
    assert expected in recourse.to_frame()["note"].item()
    assert "no plan exists" in recourse.plot().texts[0].get_text()


def test_recourse_states_its_goal(explainer):
    question = explainer.why_above(ROW | {"income": 5}, ROW)
    text = flatten_text(question.find_recourse({"debts": Action()}, row="a", margin=1, robust=True))
    assert "change A so that B overtakes A by a margin of 1, even if" in text
    classifier = Explainer(lambda X: np.sign(score_loans(X)).astype(int), domains=DOMAINS)
    text = flatten_text(classifier.why_class(ROW).find_recourse(to_class=-1))
    assert "The goal is that the class becomes -1." in text
    assert "new class -1" in text


def test_frame_has_a_row_for_each_plan(explainer):
    question = explainer.why_cutoff(ROW, 3).named(["P7"])
    frame = question.find_recourse(ACTIONS, count=2).to_frame()
    assert list(frame) == ["item", "advice", "cost", "score", "new income", "new job", "note"]
    assert frame["cost"].tolist() == pytest.approx([0.3, 2])
    assert frame.loc[0].dropna().filter(like="new").to_dict() == {"new income": 6}
    assert frame.loc[1, "advice"] == "change job to cook or nurse (now none)"


def test_plot_has_the_range_and_the_current_value(recourse):
    ax = recourse.plot()
    _, bar, dot = ax.lines
    assert list(bar.get_xdata()) == pytest.approx([0.6, 0.8])
    assert list(dot.get_xdata()) == pytest.approx([0.3])
    assert "none → cook or nurse" in [text.get_text() for text in ax.texts]


def test_recourse_does_not_interpret_markup():
    name, value = f"{MARKUP}\x1b[2J", "<i>$x^$\x07"
    data = pd.DataFrame({name: ["no", value]})
    question = Explainer(lambda X: X[name] == value, data).why_class(data.iloc[0])
    recourse = question.find_recourse({name: Action(allowed=[value])})
    for fragment in (recourse._repr_html_(), question.report(answer=recourse)):
        assert not re.search("<script>|<i>|[\x1b\x07]", fragment)
        assert MARKUP in html.unescape(fragment)
    assert str(recourse).replace("\n", "").isprintable()
    recourse.plot().figure.canvas.draw()


def test_page_of_a_recourse_has_no_change_that_ignores_the_actions(explainer, recourse):
    page = explainer.why_cutoff(ROW, 3).report(answer=recourse)
    assert "raise income to between 6 and 8" in page
    assert "Nearest change" not in page
    assert "What would change it" not in page


def test_recourse_says_that_costs_are_unscaled_without_data():
    X = np.arange(10)[:, None]
    model = GradientBoostingRegressor(n_estimators=2).fit(X, X[:, 0])
    for data in None, X:
        text = flatten_text(str(Explainer(model, data).why_cutoff([0], 4.5).find_recourse()))
        assert ("costed in its own units" in text) == (data is None)
