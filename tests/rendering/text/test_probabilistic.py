"""The text of errors and probabilistic explanations."""

import re

import pytest

from suffice import Explainer
from tests.support.rendering import CANDIDATES, classify_candidates, flatten_text


def ask_why_class(row_index):
    return Explainer(classify_candidates, data=CANDIDATES).why_class(CANDIDATES.iloc[row_index])


def test_short_explanation_has_a_sentence_a_table_and_its_background():
    assert str(ask_why_class(2).short(1)) == (
        "The model predicts class 'hire'. Keeping years fails in 0% of cases: that is how often\n"
        "the class changes when the other 2 features are resampled from rows with another\n"
        "outcome. Keeping nothing fails in 100%.\n"
        "\n"
        "  feature  value  then fails in\n"
        "  -------  -----  -------------\n"
        "  years    5      0%\n"
        "\n"
        "In each case, the row takes the resampled values from one of the 2 rows of the data with\n"
        "another class. Every case was counted. Values that those rows do not have could still\n"
        "change the class."
    )


@pytest.mark.parametrize(
    "over", ["data", "contrast", "uniform", pytest.param(CANDIDATES[:1], id="table")]
)
def test_zero_error_does_not_read_as_a_proof(over):
    question = ask_why_class(3)
    for answer in (question.short(over=over), question.error(["years"], over=over)):
        assert "0% of cases" in flatten_text(answer)
        assert not re.search("prov|proof|cannot|never|always|guarant", flatten_text(answer))


def test_estimate_states_its_bound_and_its_domains():
    error = ask_why_class(2).error(["degree"], over="uniform")
    text = flatten_text(error)
    assert f"in about {100 * error.value:.0f}% of cases" in text
    bound_match = re.search(
        r"10,000 independent samples, and is at most (\d+)% with 99% confidence", text
    )
    assert error.bound <= int(bound_match[1]) / 100 < error.bound + 0.01
    assert "years: any whole number from 0 to 9 test: any number from 0.1 to 0.9" in text


def test_empty_explanation_says_whether_it_meets_the_target():
    question = ask_why_class(2)
    assert "No feature is needed" in flatten_text(question.short(max_error=0.5, over="data"))
    assert "No feature is needed" in flatten_text(question.short(over=CANDIDATES[2:]))
    text = flatten_text(question.short(0))
    assert "no features were found that fail less often" in text
    assert "No feature is needed" not in text


def test_approximation_has_a_row_for_each_method():
    explainer = Explainer(lambda X: X.all(axis=1), domains={"a": [0, 1], "b": [0, 1]})
    text = flatten_text(explainer.why_class([1, 1]).approximation(1))
    assert "curvature is 0.5" in text
    assert "descent b 50% 1.72 times the lowest rate ascent a and b 0% 2 times" in text
    assert text.endswith("Scope: the whole feature space.")


def test_missed_target_reports_the_best_set():
    explainer = Explainer(lambda X: X.all(axis=1), domains={"a": [0, 1], "b": [0, 1]})
    text = flatten_text(explainer.why_class([1, 1]).ask("short", max_size=1, max_error=0.125))
    assert "No set of at most 1 feature fails in at most 12.5% of cases. Here is the best." in text
    assert re.search("Keeping [ab] fails in 50% of cases", text)
