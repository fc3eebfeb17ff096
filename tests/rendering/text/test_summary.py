"""The text of a printed question."""

import re
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

from suffice import Between, Explainer, Radius, Timeout
from suffice.rendering.text.summary import format_summary
from suffice.results.claims import ScoreMismatch
from tests.support.rendering import CANDIDATES, UNUSUAL_NAMES, classify_candidates, flatten_text

DOMAINS = {"x": range(4), "y": range(9), "z": range(3)}
A, B = [3, 4, 1], [1, 5, 1]
PAIR_TEXT = """\
A ranks above B: the score is 15 against 10.

  feature  A  B  contribution    favours  in proof
  -------  -  -  --------------  -------  --------
  x        3  1  +6.00 ########  A        yes
  z        1  1      0           neither
  y        4  5  -1.00 #         B
  total          +5.00           A

Contributions are Shapley values of the score. The total is A's 15 minus B's 10.

Proved: B cannot overtake A while both keep their values of x, and the other 2 features
stay between A's and B's values. A proof over the whole space keeps 2 of 3 features.

Measured: keeping only x fails in 6.9% of cases, with the rest resampled uniformly
(keeping nothing: 47%). It fails only where resampled values leave the proof's scope.

Nearest change: in B, x from 1 to 3. Then B overtakes A: its score is 16."""


def create_explainer(**options):
    return Explainer(lambda X: X @ [3, 1, 2], domains=DOMAINS, **options)


def parse_table(text):
    """Return the cells of each row of the table, by header."""
    header, underline, *lines = next(s for s in text.split("\n\n") if "---" in s).split("\n")
    spans = [slice(*match.span()) for match in re.finditer("-+", underline)]
    return [
        {header[span].strip().removeprefix("in "): line[span].strip() for span in spans}
        for line in lines
    ]


def get_contributions(text):
    return {row["feature"]: Decimal(row["contribution"].split()[0]) for row in parse_table(text)}


def assert_fits(text, line_count):
    lines = text.split("\n")
    assert len(lines) <= line_count
    assert max(map(cell_len, lines)) <= 89


def test_summary_of_a_pair_has_four_parts():
    question = create_explainer().why_above(A, B)
    assert str(question) == PAIR_TEXT
    assert "\n" not in repr(question)


@pytest.mark.parametrize(
    ("ask", "side_of_x", "side_of_y"),
    [
        (lambda e: e.why_cutoff([3, 1, 1], 5), "above", "below"),
        (lambda e: e.why_cutoff([3, 1, 1], 15), "above", "below"),
        (lambda e: e.why_in_range([3, 1, 1], 10, 13), "higher", "lower"),
        (lambda e: e.why_top([[3, 1, 1], [0, 0, 0]], 0, 1), "top 1", "outside"),
        (lambda e: e.why_top([[3, 1, 1], [3, 8, 2]], 0, 1, vary="all"), "top 1", "outside"),
        (lambda e: e.why_above([3, 1, 1], B, separate=True), "A", "B"),
    ],
)
def test_summary_says_what_each_contribution_favours(ask, side_of_x, side_of_y):
    rows = pd.DataFrame([[0, 8, 0], [1, 5, 2]], columns=list(DOMAINS))
    question = ask(create_explainer(data=rows))
    sides = {row["feature"]: row["favours"] for row in parse_table(str(question))}
    assert (sides["x"], sides["y"]) == (side_of_x, side_of_y)
    assert "Waterfall chart" in question._repr_html_()


def test_summary_adds_the_offsets_of_a_pair_to_the_total():
    text = str(create_explainer().why_above(B, A, offsets=[7, 1], given=["y"]))
    assert get_contributions(text) == {
        "y": 1,
        "x": -6,
        "z": 0,
        "(offset)": 6,
        "total": 1,
    }
    assert "This takes y as given." in flatten_text(text)


def test_summary_lists_the_offset_of_one_row_without_a_contribution():
    question = create_explainer().why_cutoff(B, 5, offset=0.25, scope=Between(A))
    *_, offset, _ = parse_table(str(question))
    assert (offset["feature"], offset["value"], offset["contribution"]) == ("(offset)", "0.25", "")
    assert "It does not include the offset." in flatten_text(question)


def test_summary_shows_the_reference_row_and_the_leading_member():
    explainer = create_explainer(families={"size": ["y", "z"]})
    text = str(explainer.why_cutoff([1, 1, 0], 9, scope=Between([1, 2, 2])))
    row = parse_table(text)[0]
    assert (row["feature"], row["value"], row["reference"]) == ("size (z)", "0", "2")
    assert "this row's 4 minus the reference row's 9" in flatten_text(text)


@pytest.mark.slow
def test_summary_counts_the_members_of_a_proof_that_the_table_omits(wide_ranker):
    explainer, X = wide_ranker
    summary = explainer.why_above(X.iloc[100], X.iloc[101]).summary()
    *rows, rest, _ = parse_table(str(summary))
    marked_count = sum(row["proof"] == "yes" for row in rows)
    assert marked_count + int(rest["proof"] or 0) == len(summary.leading_proof.features)
    assert {"A", "B"} == {row["favours"] for row in rows}


def test_summary_says_why_it_has_no_proof():
    explainer = Explainer(classify_candidates, data=CANDIDATES)
    text = flatten_text(explainer.why_class(CANDIDATES.iloc[2]))
    assert "No proof can be shown. A black box cannot be proved" in text
    assert "fails in" in text
    assert "Nearest change" in text


def test_summary_without_data_still_has_the_proof_and_the_change():
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    text = flatten_text(Explainer(model).why_class([1]))
    assert "No contributions can be shown." in text
    assert "No failure rate can be shown. Uniform sampling needs a bounded domain" in text
    assert "Proved: the class cannot change while the row keeps its values of feature 0" in text
    assert "Then the model predicts class 0." in text


def test_summary_fits_one_screen_when_every_message_is_long():
    summary = create_explainer().why_above(A, B).named(["a" * 99, "名" * 99], "q" * 99).summary()
    origin = replace(summary.claim.origin, score_mismatch=ScoreMismatch(9, 9, 1.0, True))
    failure = Timeout("A very long message. " * 200)
    summary = replace(summary, claim=replace(summary.claim, origin=origin))
    failed = replace(summary, short=failure, proof=failure, other_proof=failure, what_if=failure)
    for result in (summary, failed, replace(failed, attribution=failure)):
        assert_fits(str(result), 36)
        assert format_summary(result, None, ["One.", "Two."]) == f"{result}\n\nOne.\nTwo."
        text = format_summary(result, None, ["A note. " * 300])
        assert_fits(text, 40)
        assert "A note." in text


@pytest.mark.parametrize(
    ("feature_count", "family_size"), [(16, 1), pytest.param(1000, 40, marks=pytest.mark.slow)]
)
def test_summary_fits_one_screen_with_long_names_and_values(feature_count, family_size):
    rng = np.random.default_rng(0)
    names = [f"{UNUSUAL_NAMES[index % 4]} {index}" for index in range(feature_count)]
    data = pd.DataFrame(rng.normal(size=(20, feature_count)) * 1e-7 - 1 / 3, columns=names)
    model = LinearRegression().fit(data, rng.normal(size=20))
    starts = range(0, feature_count, family_size) if family_size > 1 else ()
    families = {f"{names[start]} family": names[start:][:family_size] for start in starts}
    explainer = Explainer(model, data, families=families)
    a, b = (data.iloc[index] for index in np.argsort(-model.predict(data))[[0, -1]])
    radius = Radius(absolute=dict.fromkeys(names, 1e-7))
    for question in (
        explainer.why_above(a, b, given=names[:12]),
        explainer.why_cutoff(a, 0, scope=radius),
    ):
        text = str(question)
        assert_fits(text, 36)
        assert {"contribution", "favours", "proof"} < set(parse_table(text)[0])
        *addends, total = re.findall(
            r" ([+-][\d.]+(?:e-\d+)?|0)(?: #*)? +(?:A|B|above|below|neither)\b", text
        )
        assert len(addends) >= 3
        assert sum(map(Decimal, addends)) == Decimal(total)
