"""Every answer states its scope and claims no more, and shows families by name."""

import math
import re

import numpy as np
import pandas as pd
import pytest

from suffice import Between, Explainer, Radius, load
from tests.support.rendering import flatten_text

DOMAINS = {"title": range(5), "body": range(5), "clicks": range(9), "age": range(9)}
DATA = pd.DataFrame([[0, 0, 0, 0], [4, 4, 8, 8], [2, 2, 3, 4], [1, 3, 5, 1]], columns=[*DOMAINS])
ROW_A, ROW_B = [4, 3, 2, 5], [1, 2, 6, 5]
FAMILIES = {"text": ["title", "body"]}
ANSWER_OPTIONS = {
    "sufficient": {},
    "smallest": {},
    "strongest": {},
    "check": {"features": ["text"]},
    "contrastive": {},
    "what_if": {},
    "widen": {"features": ["text"]},
    "ranges": {"features": ["text"]},
    "margin": {"features": ["text"]},
    "enumerate": {},
    "relevance": {"feature": "text"},
    "mistakes": {"features": ["text"]},
    "error": {"features": ["text"], "over": "uniform"},
    "short": {"over": "uniform"},
}


def create_explainer(families=FAMILIES):
    return Explainer(lambda X: X @ [3, 2, 1, 1], data=DATA, domains=DOMAINS, families=families)


@pytest.fixture(scope="module")
def pair_question():
    return create_explainer().why_above(ROW_A, ROW_B, scope="between")


@pytest.mark.parametrize("kind", ANSWER_OPTIONS)
def test_answer_states_its_scope_and_prints_the_same_from_its_record(pair_question, kind):
    options = dict(ANSWER_OPTIONS[kind])
    if kind == "widen":
        options = {"explanation": options["features"]}
    answer = pair_question.ask(kind, **options)
    assert "Scope: between A's and B's values." in flatten_text(answer)
    assert not re.search("however|whole feature space", flatten_text(answer))
    assert str(load(answer.to_json())) == str(answer)


def test_scoped_proof_names_the_family_and_does_not_free_what_the_scope_pins(pair_question):
    assert str(pair_question.sufficient()) == (
        "A ranks above B: the score is 25 against 18. It is proved that B cannot overtake A while\n"
        "both keep their values of text, and the other 2 features stay between A's and B's\n"
        "values.\n"
        "\n"
        "  feature  A     B     favours  by\n"
        "  -------  ----  ----  -------  --\n"
        "  text     4, 3  1, 2  A        22\n"
        "\n"
        "If A and B swapped the values on that line, the gap in the score would move that much\n"
        "against the row that it favours.\n"
        "\n"
        "The members of each family, in the order of its values:\n"
        "  text: title and body\n"
        "\n"
        "Scope: between A's and B's values. Within it, age cannot change. The other feature is\n"
        "free to take these values, independently in each row:\n"
        "  clicks: any whole number from 2 to 6"
    )


def test_rule_prints_an_endpoint_that_only_the_scope_sets():
    question = create_explainer(None).why_cutoff([2, 2, 2, 2], 8, scope=Between([3, 0, 0, 0]))
    assert "title 2 from 2 to 3" in flatten_text(question.widen(["title", "clicks"]))


def test_rate_over_rows_says_that_it_ignores_the_scope(pair_question):
    assert "The rate ignores the scope" in flatten_text(pair_question.error(["text"], over="data"))
    assert "ignores" not in flatten_text(pair_question.error(["text"], over="uniform"))


def test_proof_shows_the_reference_row_and_a_given_family():
    question = create_explainer().why_cutoff(
        [1, 2, 2, 5], 20, scope=Between([4, 3, 8, 7]), given=["text"]
    )
    text = flatten_text(question.sufficient())
    assert "With text as given" in text
    assert "reference worst-case loss ------- ----- --------- --------------- clicks 2 8" in text
    assert "given value ----- ----- text 1, 2" in text


def test_radius_lists_each_rows_domains():
    explainer = create_explainer(None)
    question = explainer.why_above(ROW_A, ROW_B, scope=Radius(absolute={"clicks": 1}))
    text = flatten_text(question.check([]))
    assert "a distance of at most 1 for clicks. No other feature may move." in text
    assert "clicks of A: any whole number from 1 to 3 clicks of B: any whole number from 5" in text
    question = explainer.why_above(ROW_A, ROW_B, scope=Radius(quantile=0.125))
    assert "may pass 12.5% of the data's rows" in flatten_text(question.sufficient())


def test_large_family_shows_the_members_that_differ_first():
    names = [f"x{index}" for index in range(6)]
    explainer = Explainer(
        lambda X: X.sum(axis=1), domains=dict.fromkeys(names, range(3)), families={"all": names}
    )
    text = flatten_text(explainer.why_above([1, 1, 1, 1, 2, 2], [1, 1, 1, 1, 0, 1]).sufficient())
    assert "all 2, 2, 1, … 0, 1, 1, … A" in text
    assert "all: x4, x5, x0 and 3 more" in text


def test_long_proof_has_a_short_table_and_still_names_every_feature(wide_ranker):
    explainer, X = wide_ranker
    proof = explainer.why_above(X.iloc[300], X.iloc[301]).sufficient()
    assert len(proof.features) > 15
    _, table, *_ = str(proof).split("\n\n")
    assert len(table.splitlines()) == 12
    greatest = proof.features[np.argmax(np.abs(proof.effects))]
    assert table.splitlines()[2].strip().startswith(greatest)
    signals = {name for name in proof.features if name.startswith("signal")}
    assert set(re.findall(r"signal \d+", flatten_text(proof).split("Scope:")[0])) == signals


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(10, 22, "from 10 to 22"), (-math.inf, 22, "up to 22"), (10, math.inf, "from 10 up")],
)
def test_interval_states_its_bounds(low, high, expected):
    question = create_explainer(None).why_in_range([2, 2, 2, 5], low, high)
    proof = question.sufficient()
    assert f"The row is in the range {expected}: the score is 17." in flatten_text(proof)
    assert "Both are in the range" in flatten_text(question.ranges(proof))
    assert "Both are" not in flatten_text(question.ranges([]))
    assert "it leaves the range" in flatten_text(question.what_if())


@pytest.mark.parametrize(
    "kind", ["smallest", "what_if", "ranges", "margin", "enumerate", "relevance", "mistakes"]
)
def test_statement_that_holds_only_within_the_scope_says_so(pair_question, kind):
    text = flatten_text(pair_question.ask(kind, **ANSWER_OPTIONS[kind]))
    assert "within the scope" in text.lower()
