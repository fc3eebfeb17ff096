"""The subclasses of `Explanation` share the keys of format 1, and load as the right subclass."""

import json
from pathlib import Path

import pytest
from sklearn.svm import LinearSVC

import suffice

STORED_RECORDS = Path(__file__).parents[1] / "data" / "format1" / "answers.jsonl"


@pytest.fixture
def question():
    explainer = suffice.Explainer(lambda X: X @ [3, 1], domains={"a": [0, 1], "b": [0, 1]})
    return explainer.why_cutoff([1, 1], 2)


def test_stored_records_are_rewritten_with_only_their_format_changed():
    for record in STORED_RECORDS.read_text().splitlines(keepends=True):
        assert suffice.load(record).to_json() == record.replace('"format": 1', '"format": 2', 1)


@pytest.mark.parametrize(
    ("kind", "expected_type"),
    [
        ("sufficient", suffice.AbductiveExplanation),
        ("smallest", suffice.AbductiveExplanation),
        ("strongest", suffice.AbductiveExplanation),
        ("short", suffice.ProbabilisticExplanation),
        ("contrastive", suffice.Contrast),
    ],
)
def test_explanation_loads_as_its_subclass(question, kind, expected_type):
    explanation = question.ask(kind)
    loaded = suffice.load(explanation.to_json())
    assert type(explanation) is type(loaded) is expected_type
    assert isinstance(loaded, suffice.Explanation)
    assert loaded == explanation


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("short", "error", None),
        ("short", "goal", "fewest"),
        ("sufficient", "max_error", 0.1),
        ("contrastive", "effects", [1.0]),
    ],
)
def test_load_rejects_a_value_of_another_kind_of_explanation(question, kind, key, value):
    record = json.loads(question.ask(kind).to_json()) | {key: value}
    with pytest.raises(suffice.SufficeError, match="does not apply to its kind of explanation"):
        suffice.load(json.dumps(record))


def test_class_claim_keeps_its_measure_without_a_key_for_it():
    X = [[0], [1], [2], [3]]
    model = LinearSVC().fit(X, [0, 0, 1, 1])
    proof = suffice.Explainer(model, domains={0: range(4)}).why_class([3]).sufficient()
    assert "measure" not in json.loads(proof.to_json())["question"]
    assert suffice.load(proof.to_json()).claim.measure == proof.claim.measure == "decision value"
    assert "with decision value" in str(proof)
