"""Every answer states its constraints, and claims nothing about a row that violates one."""

import math
import re

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from suffice import Explainer, Implies, Linked, Ordered, Range, load
from tests.support.rendering import flatten_text

DATA = pd.DataFrame(
    [[0, 0, 0, 0], [1, 1, 2, 2], [2, 2, 1, 2], [2, 2, 0, 1]],
    columns=["degree", "years", "low", "high"],
)
CONSTRAINTS = [
    Linked(["degree", "years"]),
    Ordered(["low", "high"]),
    Implies({"degree": [0]}, {"low": Range(-math.inf, 1)}),
]
ANSWER_OPTIONS = {
    "sufficient": {},
    "smallest": {},
    "check": {"features": ["degree"]},
    "contrastive": {},
    "what_if": {},
    "recourse": {},
    "widen": {"explanation": ["years"]},
    "ranges": {"features": ["years"]},
    "margin": {"features": ["years"]},
    "enumerate": {},
    "relevance": {"feature": "low"},
    "mistakes": {"features": ["low"]},
    "error": {"features": ["low"], "over": "uniform"},
    "short": {"over": "uniform"},
}
UNQUALIFIED_CLAIM = re.compile(
    r"(however the [\w ]+? may change|whole feature space|whole space)(?! under the constraints)"
)


@pytest.fixture(scope="module")
def question():
    domains = dict.fromkeys(DATA, range(3))
    explainer = Explainer(
        lambda X: X @ [0, 5, 1, 1], data=DATA, domains=domains, constraints=CONSTRAINTS
    )
    return explainer.why_cutoff(DATA.iloc[1], 10)


@pytest.mark.parametrize("kind", ANSWER_OPTIONS)
def test_answer_lists_its_constraints_and_prints_the_same_from_its_record(question, kind):
    answer = question.ask(kind, **ANSWER_OPTIONS[kind])
    assert (
        "Only rows that satisfy these constraints count:\n"
        "  degree and years take only known combinations\n"
        "  low <= high\n"
        "  if degree is 0, then low is at most 1"
    ) in str(answer)
    assert not UNQUALIFIED_CLAIM.search(flatten_text(answer))
    assert str(load(answer.to_json())) == str(answer)


@pytest.mark.parametrize("scope", [None, "between"])
def test_summary_qualifies_its_proof_rate_and_contributions(scope):
    explainer = Explainer(lambda X: X @ [0, 5, 1, 1], data=DATA, constraints=CONSTRAINTS)
    question = explainer.why_above(DATA.iloc[2], DATA.iloc[0], scope=scope)
    _, _, caption, proof, rate, _ = map(flatten_text, str(question).split("\n\n"))
    assert "ignore the constraints" in caption
    assert "under the constraints" in proof
    assert "constraints" in rate
    assert not UNQUALIFIED_CLAIM.search(flatten_text(question))


def test_what_if_marks_a_forced_change(question):
    text = flatten_text(question.what_if())
    assert re.search(r"(degree|years) 1 -> 2 \+ (years|degree) 1 -> 2", text)
    assert "together" not in text
    assert "The constraints force the change of" in flatten_text(question)


def test_proof_says_why_it_keeps_a_feature_that_the_model_does_not_use():
    model = DecisionTreeRegressor().fit(DATA.assign(degree=0), DATA["years"])
    question = Explainer(model, DATA, constraints=CONSTRAINTS[:1]).why_cutoff(DATA.iloc[2], 2)
    sentence = "The model does not use degree, but the constraints link it to years."
    assert sentence in flatten_text(question.sufficient(within=["degree"]))
    for result in (question.enumerate(), question.compute_attribution("formal")):
        assert sentence in flatten_text(result)
    assert sentence not in flatten_text(question.sufficient(within=["years"]))
