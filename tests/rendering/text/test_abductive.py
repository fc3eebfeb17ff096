"""The text of proofs and verdicts."""

import pytest
from sklearn.tree import DecisionTreeClassifier

from suffice import Explainer, Range
from tests.support.rendering import (
    APPLICANT_A,
    APPLICANT_B,
    APPLICANTS,
    flatten_text,
    score_applicants,
)


@pytest.fixture
def explainer():
    return Explainer(score_applicants, data=APPLICANTS)


def test_proof_has_a_sentence_a_table_and_its_domains(explainer):
    question = explainer.why_above(APPLICANT_A, APPLICANT_B | {"years": 6})
    assert str(question.sufficient(order=["town"])) == (
        "A ranks above B: the score is 9 against 8. It is proved that B cannot overtake A while\n"
        "both keep their values of years and degree, however the other 2 features may change.\n"
        "None of them can be left out.\n"
        "\n"
        "  feature  A   B    favours  by\n"
        "  -------  --  ---  -------  --\n"
        "  years    9   6    A        6\n"
        "  degree   no  yes  A        1\n"
        "\n"
        "If A and B swapped that one value, the gap in the score would move that much against the\n"
        "row that it favours.\n"
        "\n"
        "Scope: the whole feature space. The other features are free to take these values,\n"
        "independently in each row:\n"
        "  town: Ely or missing\n"
        "  pets: any whole number from 0 to 1\n"
        "  Missing values are excluded, except where listed."
    )


def test_proof_table_is_sorted_by_effect_and_names_the_favored_row():
    explainer = Explainer(lambda X: X @ [1, 5, 3, 1], domains=dict.fromkeys(range(4), range(9)))
    text = flatten_text(explainer.why_above([4, 0, 2, 7], [2, 1, 0, 7]).sufficient())
    assert "feature 2 2 0 A 12 feature 1 0 1 B 10 feature 0 4 2 A 4 feature 3 7 7 neither 0" in text


def test_proof_mentions_a_tie(explainer):
    text = flatten_text(explainer.why_above(APPLICANT_A, APPLICANT_A).sufficient())
    assert "A and B tie" in text
    assert "A tie decides it" in text


def test_proof_and_refutation_mention_given_features(explainer):
    proof = explainer.why_above(APPLICANT_A, APPLICANT_B, given=["years", "degree"]).sufficient()
    assert "With years and degree as given, no other feature is needed" in flatten_text(proof)
    assert "given A B ------ -- --- years 9 3 degree no yes" in flatten_text(proof)
    refutation = explainer.why_above(APPLICANT_A, APPLICANT_B, given="pets").check([])
    assert "fixing only pets does not" in flatten_text(refutation)


def test_proof_does_not_claim_minimality_after_a_timeout(explainer):
    text = flatten_text(explainer.why_above(APPLICANT_A, APPLICANT_B).sufficient(timeout=0))
    assert "Time ran out, so it may also hold without" in text
    assert "None of them" not in text


def test_proof_warns_of_an_unknown_category(explainer):
    question = explainer.why_above(APPLICANT_A | {"town": "ely", "years": 12}, APPLICANT_B)
    assert str(question.sufficient()).endswith('Not among the known categories: "ely" for town.')


def test_verdict_states_a_proof_a_timeout_or_a_counterexample(explainer):
    question = explainer.why_above(APPLICANT_A, APPLICANT_B)
    assert "It is proved" in flatten_text(question.check(["years", "degree"]))
    assert "Time ran out before" in flatten_text(question.check(["years"], timeout=0))
    refutation_text = flatten_text(question.check(["degree", "town", "pets"]))
    assert "A gets 0 and B gets 11" in refutation_text
    assert "years 9 -> 0 3 -> 9" in refutation_text


def test_class_proof_and_refutation_name_the_classes():
    model = DecisionTreeClassifier().fit([[0, 0], [1, 0], [1, 0]], ["b", "a", "b"])
    question = Explainer(model, domains={0: Range(0, 1)}).why_class([1, 0])
    proof_text = flatten_text(question.sufficient())
    assert "class 'a', with probability 0.5. Another class ties" in proof_text
    assert "the class cannot change while the row keeps its values of feature 0" in proof_text
    assert "A tie decides it" in proof_text
    refutation_text = flatten_text(question.check([]))
    assert (
        "the model predicts class 'b'. feature value --------- ------ feature 0 1 -> 0"
        in refutation_text
    )
