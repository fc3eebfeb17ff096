"""`verify` on records of recourse, and on records with constraints."""

import functools
import json
import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import suffice
from suffice import Action, Implies, Linked, Ordered, Range, Verification

GRID = np.mgrid[:6, :6, :4, :3].reshape(4, -1).T
DATA = pd.DataFrame(GRID, columns=["low", "high", "debts", "years"]).query("low <= high")
DATA = DATA.assign(degree=DATA["years"] * 10)
CONSTRAINTS = [Ordered(["low", "high"]), Linked(["years", "degree"])]
ROW = {"low": 1, "high": 1, "debts": 3, "years": 0, "degree": 0}
SCORES = 2 * DATA["low"] + DATA["high"] - DATA["debts"] + 3 * DATA["years"]
# The score is 0, and reaches 6 except where `high` is 5.
MODEL = DecisionTreeRegressor(random_state=0).fit(
    DATA.assign(degree=0), SCORES.where(DATA["high"] < 5, 0)
)
LIMITED_ACTIONS = {"low": Action(), "debts": Action(allowed=[2])}


@functools.cache
def build_explainer():
    return suffice.Explainer(MODEL, DATA, constraints=CONSTRAINTS)


@functools.cache
def find_recourse(name):
    options = {
        "one": {},
        "three": {"count": 3},
        "robust": {"robust": True},
        "none": {"actions": LIMITED_ACTIONS},
    }[name]
    return build_explainer().why_cutoff(ROW, 6).find_recourse(**options)


def edit_plan(recourse, **changes):
    return replace(recourse, plans=(replace(recourse.plans[0], **changes), *recourse.plans[1:]))


def keep_plans(recourse, *indices, **changes):
    plans = tuple(recourse.plans[index] for index in indices)
    return replace(recourse, plans=plans, lower_bound=plans[0].cost, **changes)


def edit_profile(recourse, feature, **changes):
    profiles = list(recourse.profiles)
    profiles[feature] = replace(profiles[feature], **changes)
    return replace(recourse, profiles=tuple(profiles))


def edit_constraints(answer, constraints):
    origin = replace(answer.claim.origin, constraints=tuple(constraints))
    return replace(answer, claim=replace(answer.claim, origin=origin))


def remove_order(answer):
    return edit_constraints(answer, answer.claim.origin.constraints[1:])


# The plan "one" is low=3 with high=3.
TAMPERINGS = {
    "fails": ("one", lambda r: edit_plan(r, values={"low": 2, "high": 2}), "does not change"),
    "impossible": ("one", lambda r: edit_plan(r, values={"low": 4}), "violates the constraint"),
    "cost": ("one", lambda r: edit_plan(replace(r, lower_bound=0.1), cost=0.1), "plan's cost"),
    "score": ("one", lambda r: edit_plan(r, score=7.0), "plan's score"),
    "original": ("one", lambda r: edit_plan(r, original={"low": 0, "high": 1}), "original"),
    "failing range": (
        "one",
        lambda r: edit_plan(r, ranges={"low": [3], "high": Range(3, 5, integer=True)}),
        "ranges have a row",
    ),
    "impossible range": (
        "one",
        lambda r: edit_plan(r, ranges={"low": [3, 4], "high": [3, 4]}),
        "ranges have a row",
    ),
    "range of others": ("one", lambda r: edit_plan(r, ranges={"low": [4], "high": [4]}), "value"),
    "no range": ("one", lambda r: edit_plan(r, ranges={}), "features of a plan's ranges"),
    "immutable": ("one", lambda r: replace(r, actions={"low": Action()}), "obey the actions"),
    "step": (
        "one",
        lambda r: replace(r, actions=r.actions | {"low": Action(step=3)}),
        "obey the actions",
    ),
    "cheaper action": (
        "one",
        lambda r: replace(r, actions=r.actions | {"degree": Action(0), "years": Action(0)}),
        "misses a plan",
    ),
    "unknown action": ("one", lambda r: replace(r, actions={"x": Action()}), "unknown"),
    "margin": ("one", lambda r: replace(r, margin=0.5), "falls short"),
    "to_class": ("one", lambda r: replace(r, to_class=1), "not about a class"),
    "robust": ("one", lambda r: replace(r, robust=True), "not robust"),
    "row": ("one", lambda r: replace(r, row_index=-1), "not about"),
    "missing plan": ("one", lambda r: replace(r, count=2), "misses a plan"),
    "bound": ("one", lambda r: replace(r, lower_bound=0.5), "lower bound"),
    "not cheapest": ("three", lambda r: keep_plans(r, 1, count=1), "misses a plan"),
    "high bound": ("three", lambda r: keep_plans(r, 1, optimal=False), "misses a plan"),
    "gap": ("three", lambda r: keep_plans(r, 0, 2), "misses a plan"),
    "order": ("three", lambda r: keep_plans(r, 1, 0, optimal=False), "ascending"),
    "superset": ("three", lambda r: keep_plans(r, 0, 0, optimal=False), "features of another"),
    "count": ("three", lambda r: replace(r, count=2), "more plans"),
    "denied": (
        "one",
        lambda r: replace(r, plans=(), feasible=False, lower_bound=math.inf),
        "misses a plan",
    ),
    "feasible": ("none", lambda r: replace(r, feasible=True), "contradicts"),
    "no limit": ("none", lambda r: replace(r, limiting_features=()), "lists none"),
    "wrong limit": ("none", lambda r: replace(r, limiting_features=("debts",)), "admits no plan"),
    "needless limit": (
        "none",
        lambda r: replace(r, limiting_features=("low", "high")),
        "without lifting",
    ),
    "scale": ("one", lambda r: edit_profile(r, 2, width=1.0), "cost scale"),
    "data range": ("one", lambda r: edit_profile(r, 2, domain=Range(1, 3, True)), "the range"),
    "negative scale": ("one", lambda r: edit_profile(r, 2, width=-1.0), "scale"),
    "combinations": (
        "one",
        lambda r: edit_constraints(r, [CONSTRAINTS[0], Linked(["years", "degree"], [(0, 0)])]),
        "not those of `data`",
    ),
    "no order": ("one", lambda r: remove_order(r), "misses a plan"),
}


@pytest.mark.parametrize("name", ["one", "three", "robust", "none"])
def test_verify_accepts_recourse(name):
    recourse = find_recourse(name)
    assert recourse.optimal
    assert suffice.verify(recourse, MODEL, DATA if name == "one" else None) == Verification(True)


@pytest.mark.parametrize("name", TAMPERINGS)
def test_verify_refutes_tampered_recourse(name):
    source, edit, reason = TAMPERINGS[name]
    needs_data = name in ("combinations", "no order", "scale", "data range")
    arguments = (MODEL, DATA) if needs_data else (build_explainer(),)
    result = suffice.verify(edit(find_recourse(source)), *arguments)
    assert result.holds is False
    assert reason in result.reason


@pytest.mark.parametrize(("limit", "features"), [(9, [(0, 1), (0, 2)]), (2, [(0, 1)])])
def test_verify_lets_subset_of_listed_plan_exclude_only_costlier_plans(limit, features):
    """Feature 0 works alone above `limit`, but the first plan includes it, so it is skipped."""

    def score_rows(X):
        first, second, third = X.T
        return 1.0 * ((first * second > 0) | (first * third > 2) | (first > limit))

    explainer = suffice.Explainer(score_rows, domains=dict.fromkeys(range(3), range(11)))
    recourse = explainer.why_cutoff([0, 0, 0], 1).find_recourse(count=2)
    assert [plan.features for plan in recourse.plans] == features
    assert suffice.verify(recourse, explainer) == Verification(True)
    assert suffice.verify(keep_plans(recourse, 0), explainer).holds == (len(features) == 1)


def test_verify_checks_scales_only_against_their_own_data():
    forged = edit_profile(find_recourse("one"), 2, width=1.0)
    assert suffice.verify(forged, MODEL, DATA[1:]).holds
    assert "cost scale" in suffice.verify(forged, build_explainer()).reason
    assert "cost scale" in suffice.verify(replace(forged, data_fingerprint=""), MODEL).reason


def test_verify_leaves_recourse_undecided_after_timeout():
    assert suffice.verify(find_recourse("three"), build_explainer(), timeout=0).holds is None
    unfinished = replace(find_recourse("one"), optimal=False, timed_out=True, lower_bound=0.0)
    assert suffice.verify(unfinished, build_explainer()).holds
    empty = replace(unfinished, plans=(), feasible=None)
    assert suffice.verify(empty, build_explainer()).holds is None


@functools.cache
def fit_classifier(kind):
    estimator = {
        "trees": DecisionTreeClassifier(max_depth=5, random_state=0),
        "network": MLPClassifier(hidden_layer_sizes=5, solver="lbfgs", max_iter=30, random_state=0),
    }.get(kind, LogisticRegression())
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(DATA, np.digitize(SCORES, [5, 10]))
    return (lambda rows: estimator.predict(rows)) if kind == "black box" else estimator


ENGINE_CASES = [
    (kind, options)
    for kind in ("trees", "linear", "network", "black box")
    for options in ({"count": 3}, {"to_class": 2, "robust": True}, {"actions": LIMITED_ACTIONS})
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "options"), ENGINE_CASES)
def test_verify_accepts_recourse_of_every_engine(kind, options):
    model = fit_classifier(kind)
    question = suffice.Explainer(model, DATA, constraints=CONSTRAINTS).why_class(ROW)
    assert suffice.verify(question.find_recourse(**options), model, DATA) == Verification(True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sufficient", "contrastive", "what_if", "enumerate"])
def test_verify_proves_claim_under_recorded_constraints(kind):
    answer = build_explainer().why_cutoff(ROW, 6).ask(kind)
    assert suffice.verify(answer, MODEL) == Verification(True)


@pytest.mark.slow
def test_verify_refutes_proof_and_rule_without_their_constraints():
    question = build_explainer().why_cutoff(ROW, 6)
    verdict = question.check(["high", "debts", "years"])
    for answer in (verdict, question.widen(verdict.features)):
        assert suffice.verify(answer, MODEL) == Verification(True)
        assert suffice.verify(remove_order(answer), MODEL).holds is False


@pytest.mark.parametrize(
    ("kind", "options"), [("what_if", {}), ("check", {"features": ["high", "debts", "years"]})]
)
def test_verify_refutes_row_that_violates_constraint(kind, options):
    answer = suffice.Explainer(MODEL, DATA).why_cutoff(ROW, 6).ask(kind, **options)
    result = suffice.verify(edit_constraints(answer, CONSTRAINTS[:1]), MODEL)
    assert "violates the constraint Ordered" in result.reason


def test_verify_refutes_change_that_is_not_forced():
    record = json.loads(build_explainer().why_cutoff(ROW, 6).what_if(["low", "high"]).to_json())
    assert record["changes"][0]["forced"] == ["high"]
    record["changes"][0] |= {"values": [["low", 3], ["high", 4]], "score": 7.0}
    assert "force other changes" in suffice.verify(json.dumps(record), MODEL).reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"constraints": CONSTRAINTS[::-1]}, ""),
        ({"constraints": CONSTRAINTS[:1]}, "that the explainer lacks: Linked"),
        ({"constraints": [*CONSTRAINTS, Implies({"low": [5]}, {"debts": [0]})]}, "record lacks"),
        ({"constraints": CONSTRAINTS, "data": DATA.query("years < 2")}, "these combinations"),
        ({"constraints": CONSTRAINTS, "domains": {"debts": [0, 3]}}, "space"),
        ({"constraints": CONSTRAINTS, "families": {"all": ["low", "high"]}}, "`families`"),
    ],
)
def test_verify_compares_record_with_explainer(arguments, reason):
    verdict = build_explainer().why_cutoff(ROW, 6).check(list(ROW))
    result = suffice.verify(verdict, suffice.Explainer(MODEL, **({"data": DATA} | arguments)))
    assert result.holds == (not reason)
    assert reason in result.reason


def test_stored_records_with_constraints_and_recourse_round_trip_and_verify():
    directory = Path(__file__).parents[2] / "data"
    rows = np.loadtxt(directory / "format1" / "rows.csv", delimiter=",")
    for record in (directory / "format2" / "recourse.jsonl").read_text().splitlines():
        assert json.loads(suffice.load(record).to_json()) == json.loads(record)
        result = suffice.verify(record, directory / "format1" / "model.txt", rows)
        assert result == Verification(True)
