"""`answer_all` gives each question its own answer and status."""

import pytest

import suffice
from tests.support.hiring import FEATURES, VALUES, fit_pipeline, generate_applicants

ROWS = generate_applicants()[FEATURES].to_dict("records")


@pytest.fixture(scope="module")
def explainer():
    return suffice.Explainer(fit_pipeline(), generate_applicants()[FEATURES], domains=VALUES)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("sufficient", {}), ("short", {"max_size": 2}), ("margin", {"features": ["test"]})],
)
def test_answer_all_matches_direct_calls(explainer, kind, options, n_jobs):
    results = suffice.answer_all(map(explainer.why_class, ROWS), kind, n_jobs=n_jobs, **options)
    expected = [getattr(explainer.why_class(row), kind)(**options) for row in ROWS]
    assert [result.value for result in results] == expected
    assert {result.status for result in results} == {"done"}


@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_answer_all_keeps_scopes_and_families(n_jobs):
    families = {"merit": FEATURES[:2]}
    explainer = suffice.Explainer(
        fit_pipeline(), generate_applicants()[FEATURES], families=families
    )
    high, low = sorted(ROWS[:2], key=lambda row: -explainer.scores([row])[0])
    questions = [
        explainer.why_above(high, low, scope="between"),
        explainer.why_class(low, scope=suffice.Between(high)),
        explainer.why_cutoff(low, 0.5, scope=suffice.Radius(quantile=0.2)),
        explainer.why_in_range(high, 0, 1, scope=suffice.Radius(absolute={"merit": 1})),
    ]
    for method, options in [
        ("sufficient", {}),
        ("compute_attribution", {}),
        ("compute_attribution", {"method": "formal"}),
        ("list_reasons", {"count": 2}),
    ]:
        results = suffice.answer_all(questions, method, n_jobs=n_jobs, **options)
        expected = [getattr(question, method)(**options) for question in questions]
        assert [result.value for result in results] == expected
    assert [result.features for result in results] == [reasons.features for reasons in expected]


def test_answer_all_isolates_invalid_questions(explainer):
    row = ROWS[0]
    questions = [lambda: explainer.why_class(row | {"sex": "?"}), explainer.why_class(row), 3]
    results = suffice.answer_all(questions, order=iter(FEATURES))
    assert [result.status for result in results] == ["error", "done", "error"]
    assert "'sex'" in results[0].message
    assert results[0].features is None
    assert "got int" in results[2].message


def test_answer_all_distinguishes_unfinished_answer_from_timeout(explainer):
    row = ROWS[0]
    (unfinished,) = suffice.answer_all([explainer.why_class(row)], timeout=0)
    assert unfinished.status == "unfinished"
    assert explainer.why_class(row).check(unfinished.features).holds
    (timed_out,) = suffice.answer_all([explainer.why_class(row)], "margin", features=[], timeout=0)
    assert (timed_out.status, timed_out.answer) == ("timeout", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "claim"}, "`kind` must be one of"),
        ({"max_size": 2}, "max_size"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_answer_all_raises_on_invalid_shared_argument(arguments, message):
    with pytest.raises(suffice.SufficeError, match=message):
        suffice.answer_all([], **arguments)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_answer_all_applies_per_question_options_and_reports_their_errors(n_jobs):
    explainer = suffice.Explainer(lambda X: X[:, 0], domains={0: [0, 1], 1: [0, 1]})
    question = explainer.why_cutoff([1, 1], 1)
    with_iterator = (question, {"features": iter([0])})
    items = [
        (question, {"features": [0]}),
        (lambda: {}["row"], {}),
        (question, {"features": [1]}),
        with_iterator,
        with_iterator,
        (question, {"timout": 1}),
    ]
    first, failed, second, *repeated, misspelled = suffice.answer_all(items, "check", n_jobs=n_jobs)
    assert (first.value.holds, second.value.holds) == (True, False)
    assert [result.value.holds for result in repeated] == [True, True]
    assert "timout" in misspelled.message
    assert failed.status == "error"
    assert failed.message == "Creating the question raised KeyError('row')."
