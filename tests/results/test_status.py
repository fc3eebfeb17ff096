"""The status of each kind of result."""

from dataclasses import replace

import pytest

from suffice import Explainer, Status, SufficeError, Timeout
from suffice.results.summaries import Summary


@pytest.fixture
def question():
    explainer = Explainer(lambda X: X @ [3, 2, 1], domains=dict.fromkeys("abc", range(2)))
    return explainer.why_cutoff([1, 1, 1], 3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("sufficient", {}),
        ("check", {"features": ["a"]}),
        ("widen", {"explanation": ["a", "b", "c"]}),
        ("what_if", {}),
        ("relevance", {"feature": "b"}),
        ("enumerate", {}),
        ("short", {}),
    ],
)
def test_answer_is_unfinished_only_after_a_timeout(question, kind, options):
    assert question.ask(kind, timeout=0, **options).status is Status.UNFINISHED
    assert question.ask(kind, **options).status is Status.DONE


def test_ranges_are_unfinished_if_they_timed_out(question):
    ranges = question.ranges(["a"])
    assert ranges.status is Status.DONE
    assert replace(ranges, timed_out=True).status is Status.UNFINISHED


def test_status_equals_and_prints_as_its_value():
    assert Status.DONE == "done"
    assert f"{Status.DONE} {[Status.TIMEOUT]}" == "done ['timeout']"


def test_summary_falls_back_from_the_proof_to_the_short_explanation(question):
    short, proof = question.short(), question.sufficient()
    complete = Summary(question.claim, short, proof)
    assert (complete.best_answer, complete.status) == (proof, Status.DONE)
    unprovable = Summary(question.claim, short, SufficeError("No proof."))
    assert (unprovable.best_answer, unprovable.status) == (short, Status.DONE)
    timed_out = Summary(question.claim, short, Timeout("No proof."))
    assert (timed_out.best_answer, timed_out.status) == (short, Status.UNFINISHED)
    failed = Summary(question.claim, SufficeError("No short explanation."), Timeout("No proof."))
    assert failed.status is Status.TIMEOUT
    with pytest.raises(Timeout, match="No proof"):
        _ = failed.best_answer
