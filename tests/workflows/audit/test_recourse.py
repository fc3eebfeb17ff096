"""Audits and batches with recourse or under constraints, against brute force."""

import itertools
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice import Action, Implies, Linked, Ordered
from tests.support.rendering import flatten_text

VALUES = {"income": range(4), "debt": range(3), "married": range(2), "sex": range(2)}
POINTS = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
ITEMS = pd.DataFrame(
    [[3, 0, 1, 1], [2, 2, 0, 0], [1, 0, 1, 1], [0, 0, 0, 0], [1, 2, 0, 1], [2, 1, 0, 1]],
    columns=list(VALUES),
)
INVALID_INDEX = 4  # its debt exceeds its income
CONSTRAINTS = (Ordered(["debt", "income"]), Implies({"married": [1]}, {"sex": [1]}))
ACTIONS = {"income": Action(step=2), "debt": Action(cost=0.5), "sex": Action(cost=0.01)}


def score_applicants(X):
    income, debt, married, sex = np.asarray(X, float).T
    return 2 * income - debt + married + sex


@cache
def create_explainer(constraints=CONSTRAINTS):
    return suffice.Explainer(score_applicants, POINTS, constraints=constraints)


def audit_applicants(explainer=None, **options):
    options = {"threshold": 4, "kind": "recourse", "actions": ACTIONS} | options
    return suffice.audit(explainer or create_explainer(), ITEMS, attribution=False, **options)


def compute_least_cost(row, is_goal, sex_cost):
    """Return the least cost under `ACTIONS` and `CONSTRAINTS`, or infinity."""
    distances = (POINTS - row).abs()
    is_allowed = (POINTS.debt <= POINTS.income) & (POINTS.married <= POINTS.sex)
    is_reachable = (distances.income % 2 == 0) & (distances.married == 0)
    costs = distances.income / 3 + distances.debt / 4 + np.where(distances.sex, sex_cost, 0)
    is_plan = is_allowed & is_reachable & is_goal(score_applicants(POINTS))
    return min(costs[is_plan], default=np.inf)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "is_goal"),
    [
        ({}, lambda scores: scores >= 4),
        ({"protected": ["sex"], "threshold": 5}, lambda scores: scores >= 5),
        ({"margin": 1}, lambda scores: scores >= 5),
        ({"adverse": "high"}, lambda scores: scores < 4),
    ],
)
def test_recourse_audit_gives_only_adverse_items_their_cheapest_plan(options, is_goal, tmp_path):
    path = tmp_path / "audit.jsonl"
    audit = audit_applicants(**options, path=path, csv=tmp_path / "table.csv")
    table = audit.to_frame().set_index("item")
    is_high = score_applicants(ITEMS) >= options.get("threshold", 4)
    adverse = set(ITEMS.index[is_high == ("adverse" in options)]) - {INVALID_INDEX}
    assert set(table.index) == adverse | {INVALID_INDEX}
    assert "Ordered(['debt', 'income'])" in table.note[INVALID_INDEX]
    for item in adverse:
        sex_cost = np.inf if "protected" in options else 0.01
        expected = compute_least_cost(ITEMS.loc[item], is_goal, sex_cost)
        assert table.recourse[item] == ("cheapest" if expected < np.inf else "impossible")
        if expected < np.inf:
            new_values = table.loc[item].filter(like="new ").dropna().rename(lambda name: name[4:])
            new_row = ITEMS.loc[item].to_dict() | new_values.to_dict()
            assert table.cost[item] == pytest.approx(expected)
            assert table["score after"][item] == score_applicants([list(new_row.values())])
    reasons = suffice.audit(
        create_explainer(),
        ITEMS,
        threshold=audit.plan.threshold,
        adverse=audit.plan.adverse,
        kind="reasons",
        attribution=False,
    )
    assert [entry.features for entry in audit.explained_entries] == [
        entry.features for entry in reasons.explained_entries
    ]
    assert list(pd.read_csv(tmp_path / "table.csv").item) == list(table.index)
    assert suffice.load(path) == audit
    assert suffice.verify(path, score_applicants, POINTS).holds


def test_recourse_audit_of_a_top_passes_the_rival(tmp_path):
    audit = audit_applicants(
        threshold=None, k=2, actions=None, count=2, reason_count=1, path=tmp_path / "log"
    )
    assert [entry.subject.ids[0] for entry in audit.explained_entries] == [1, 3]
    for entry in audit.explained_entries:
        assert len(entry.features) <= 1
        assert all(plan.score >= 4 for plan in entry.recourse.plans)
    assert audit.to_frame()["advice 2"].notna().any()
    assert suffice.verify(tmp_path / "log", score_applicants, POINTS).holds


def test_recourse_audit_resumes_only_with_the_same_actions_and_constraints(tmp_path):
    path = tmp_path / "audit.jsonl"
    expected = audit_applicants(path=path)
    content = path.read_bytes()
    path.write_bytes(content[:-200])
    assert audit_applicants(path=path, actions=dict(reversed(ACTIONS.items()))) == expected
    assert path.read_bytes() == content
    for options in (
        {"actions": ACTIONS | {"debt": Action()}},
        {"robust": True},
        {"explainer": create_explainer(CONSTRAINTS[:1])},
    ):
        with pytest.raises(suffice.SufficeError, match="other than this audit"):
            audit_applicants(path=path, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "forge",
    [
        lambda lines: lines[-2].pop("recourse"),
        lambda lines: lines[-2].update(recourse=lines[-3]["recourse"]),
        lambda lines: lines[-2]["recourse"]["plans"][0].update(cost=0.001),
        lambda lines: lines[2].update(recourse=lines[-2]["recourse"]),
        lambda lines: lines[0]["plan"]["recourse"]["actions"].pop(),
        lambda lines: lines[0]["plan"]["recourse"].update(robust=True),
    ],
)
def test_verify_refutes_a_forged_recourse_audit(forge, tmp_path):
    path = tmp_path / "audit.jsonl"
    audit_applicants(path=path)
    lines = list(map(json.loads, path.read_text().splitlines()))
    forge(lines)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert suffice.verify(path, score_applicants, POINTS).holds is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": {"salary": Action()}}, "salary"),
        ({"actions": {"sex": Action()}, "protected": ["sex"]}, "unprotected feature"),
        ({"margin": -1}, "`margin`"),
        ({"reason_count": 0}, "`reason_count`"),
        ({"to_class": 1}, "no option 'to_class'"),
        ({"kind": "reasons"}, "'actions'"),
    ],
)
def test_recourse_audit_rejects_invalid_options_at_once(options, message):
    with pytest.raises(suffice.SufficeError, match=message):
        audit_applicants(**options)


def test_protected_changes_obey_the_constraints_and_say_so():
    def audit_sex(constraints):
        explainer = create_explainer(constraints)
        return suffice.audit(explainer, ITEMS, threshold=4, protected=["sex"], attribution=False)

    unconstrained, constrained = audit_sex(()), audit_sex(CONSTRAINTS)
    assert [entry.subject.ids[0] for entry in unconstrained.changed] == [2, 5]
    assert [entry.subject.ids[0] for entry in constrained.changed] == [5]
    assert "Constraints tie it to married" in flatten_text(constrained)
    assert "constraint" not in flatten_text(unconstrained)


@pytest.mark.slow
def test_unread_protected_column_is_relevant_through_a_constraint(tmp_path):
    model = DecisionTreeRegressor().fit(POINTS, POINTS.married)
    constraints = [Linked(["married", "sex"], [(0, 0), (0, 1), (1, 1)])]
    explainer = suffice.Explainer(model, POINTS, constraints=constraints)
    path = tmp_path / "audit.jsonl"
    audit = suffice.audit(explainer, ITEMS[3:], threshold=0.5, protected=["sex"], path=path)
    assert audit.unread == ()
    assert audit.relevance["sex"] == {"sometimes": 1, "never": 2}
    assert suffice.verify(path, model, POINTS).holds


@pytest.mark.parametrize(
    "n_jobs", [1, pytest.param(2, marks=[pytest.mark.slow, pytest.mark.exhaustive])]
)
def test_batch_of_recourse_equals_single_answers(n_jobs):
    explainer = create_explainer()
    questions = [lambda row=row: explainer.why_cutoff(row, 4) for row in ITEMS.to_numpy()]
    results = suffice.answer_all(questions, "recourse", actions=ACTIONS, n_jobs=n_jobs)
    assert "violates the constraint" in results.pop(INVALID_INDEX).message
    del questions[INVALID_INDEX]
    expected = [create_question().find_recourse(ACTIONS) for create_question in questions]
    assert [result.value for result in results] == expected
    assert results[-1].features == expected[-1].plans[0].features
    assert audit_applicants(n_jobs=n_jobs) == audit_applicants()
