"""The parts of the default answer, against the model's own prediction."""

import datetime
import html
import itertools

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from suffice import Between, Explainer, Radius, Range, SufficeError, Timeout, verify
from suffice.api import summaries
from suffice.api.answer_kinds import ANSWER_KINDS
from suffice.explain.methods import counterfactual
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from tests.support.rendering import flatten_text

NAMES = ["sex", "income", "debt", "age"]
WEIGHTS = np.array([9, 3, -2, 1])
ROWS = pd.DataFrame(itertools.product(range(3), repeat=4), columns=NAMES)
FAMILIES = {"person": ["sex", "age"]}


def create_explainer(families=None):
    return Explainer(lambda X: np.asarray(X) @ WEIGHTS, data=ROWS, families=families)


def get_changed_features(summary):
    return {name for change in summary.what_if for name in change.values}


def test_summary_of_a_pair_leads_with_between_and_records_its_own_scope():
    question = create_explainer().why_above([1, 1, 1, 1], [0, 1, 2, 2])
    summary = question.summary()
    assert summary.leading_proof == question.with_scope("between").sufficient()
    assert summary.best_answer == summary.whole_space_proof == question.sufficient()
    assert summary.attribution.values == pytest.approx(dict(zip(NAMES, [9, 0, 2, -1], strict=True)))
    assert set(summary.short.features) <= {"sex", "debt"}


@pytest.mark.parametrize("scope", [Between([1, 2, 1, 0]), Radius(absolute={"age": 1})])
def test_summary_with_a_scope_leads_with_it_and_changes_outside_it(scope):
    question = create_explainer().why_cutoff([0, 1, 1, 1], 12, scope=scope)
    summary = question.summary()
    assert summary.leading_proof == summary.best_answer == question.sufficient()
    assert summary.whole_space_proof == question.with_scope(None).sufficient()
    assert summary.what_if[0].values == {"sex": 2}


def test_summary_attributes_against_the_reference_row():
    question = create_explainer().why_cutoff([0, 1, 1, 1], 12, scope=Between([1, 2, 1, 0]))
    assert list(question.summary().attribution.values.values()) == pytest.approx([-9, -3, 0, 1])


def test_summary_finds_the_member_that_leads_in_the_direction_of_its_family():
    explainer = create_explainer({"all": NAMES[1:]})
    assert explainer.why_above([0, 0, 0, 2], [0, 1, 1, 1]).summary().leading_members == {}
    summary = explainer.why_above([0, 0, 0, 1], [0, 1, 2, 0]).summary()
    assert summary.leading_members == {"all": "debt"}
    summary = explainer.why_above([1, 0, 0, 0], [0, 2, 1, 0]).summary()
    assert summary.leading_members == {"all": "income"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"sex", "income", "debt", "age"}),
        ({"protected": ["sex"]}, {"income", "debt", "age"}),
        ({"protected": "person"}, {"income", "debt"}),
        ({"protected": ["sex"], "changeable": ["person"]}, {"age"}),
    ],
)
def test_summary_changes_no_protected_feature(options, expected):
    question = create_explainer(FAMILIES).why_cutoff([0, 1, 1, 1], 3)
    assert get_changed_features(question.summary(**options)) == expected


def test_summary_says_that_only_protected_features_may_change():
    question = create_explainer().why_cutoff([0, 1, 1, 1], 3)
    summary = question.summary(changeable=["sex"], protected=["sex"])
    assert str(summary).endswith("No change can be shown. No feature is allowed to change.")
    with pytest.raises(SufficeError, match="gender"):
        question.summary(protected=["gender"])


@pytest.mark.slow
def test_report_excludes_protected_features_from_earlier_answers():
    question = create_explainer().why_cutoff([0, 1, 1, 1], 3)
    assert "sex from 0 to 1" in html.unescape(question.report(changeable=["sex"]))
    for answer in (None, question.summary(), question.what_if(), question.what_if(["sex"])):
        page = html.unescape(question.report(answer=answer, protected=["sex"]))
        assert "sex from" not in page
        assert "0 -> 1" not in page


@pytest.mark.slow
def test_summary_leaves_the_range_of_the_data_only_if_it_must():
    X = np.arange(100.0)[:, None]
    model = lgb.LGBMRegressor(n_estimators=20, n_jobs=1, verbose=-1).fit(X, X[:, 0] > 50)
    inside = Explainer(model, data=X).why_cutoff([3], 0.5).summary()
    assert (inside.what_if[0].values, inside.is_change_outside_data) == ({0: 52}, False)
    outside = Explainer(model, data=X[:10]).why_cutoff([3], 0.5).summary()
    assert model.predict([[outside.what_if[0].values[0]]]) >= 0.5
    assert "No change was found within the range" in " ".join(str(outside).split())


def test_summary_limits_minimality_to_the_range_of_the_data():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [9, 0], [9, 1]])
    model = DecisionTreeRegressor().fit(X, X.sum(axis=1))
    assert model.predict([[9, 0]]) >= 2  # one change is enough outside `data`
    text = flatten_text(Explainer(model, X[:4]).why_cutoff([0, 0], 2))
    assert text.endswith("Fewer are not enough within the range and the precision of the data.")


def test_summary_limits_minimality_to_the_changeable_features():
    question = create_explainer().why_cutoff([0, 0, 0, 0], 7)
    assert question.summary().what_if[0].values == {"sex": 1}
    text = flatten_text(question.summary(protected=["sex"]))
    assert text.endswith("Of the features that may change, fewer are not enough.")


def test_summary_without_a_change_names_the_row_that_was_changed():
    question = create_explainer().why_above([2, 2, 0, 2], [0, 0, 0, 0])
    assert question.check([]).holds is False  # A can fall under B
    assert flatten_text(question).endswith("no values of B's features give another order.")


def test_summary_without_a_change_says_that_missing_values_were_not_tried():
    X = np.array([[0], [1], [np.nan]] * 2)
    model = DecisionTreeRegressor().fit(X, np.isnan(X[:, 0]))
    assert model.predict([[np.nan]]) >= 0.5
    text = flatten_text(Explainer(model, X).why_cutoff([0], 0.5))
    assert text.endswith("outcome (missing values and unseen categories were not tried).")


def test_summary_reports_a_timeout_of_the_search_outside_the_data(monkeypatch):
    def raise_timeout(*arguments):
        raise Timeout("Too slow.")

    monkeypatch.setattr(CounterfactualExplainer, "find_changes_anywhere", raise_timeout)
    assert isinstance(create_explainer().why_cutoff([0, 0, 0, 0], 99).summary().what_if, Timeout)


@pytest.mark.slow
def test_summary_limits_the_search_for_a_joint_change_of_a_wide_model(monkeypatch):
    monkeypatch.setattr(counterfactual, "MAX_BRIEF_STEPS", 1)
    X = np.random.default_rng(0).integers(0, 2, (400, 24))
    model = lgb.LGBMRegressor(n_estimators=60, min_child_samples=5, n_jobs=1, verbose=-1)
    model.fit(X, X.sum(axis=1))
    row = np.zeros(24)
    threshold = model.predict([row])[0] + 6
    what_if = Explainer(model, data=X).why_cutoff(row, threshold).summary().what_if
    (change,) = what_if
    assert len(change.values) > 2
    assert model.predict([change.row])[0] >= threshold
    assert not what_if.optimal
    assert not what_if.timed_out


def test_report_names_its_files_without_their_directories(tmp_path):
    model = lgb.LGBMRegressor(n_estimators=2, n_jobs=1, verbose=-1).fit(ROWS, ROWS @ WEIGHTS)
    model.booster_.save_model(tmp_path / "ranker.txt")
    rows_path = tmp_path / "<rows>.csv"
    rows_path.write_text("")
    question = Explainer(tmp_path / "ranker.txt", ROWS).why_above([2, 2, 0, 2], [0, 0, 0, 0])
    page = question.report(rows_path=rows_path)
    assert f"Model: ranker.txt · Rows: &lt;rows&gt;.csv · Date: {datetime.date.today()}" in page
    assert tmp_path.name not in page
    with pytest.raises(SufficeError, match="rows"):
        question.report(rows_path, rows_path=rows_path)


def test_report_of_a_list_has_no_value_of_another_item():
    items = np.array([[1.5, 2.5], [771.25, 883.75], [3.5, 4.5]])
    explainer = Explainer(
        LinearRegression().fit(items, [0, 2, 1]), domains=dict.fromkeys([0, 1], Range(0, 999))
    )
    page = explainer.why_top(items, 0, 1).report()
    assert "2.5" in page
    assert "771.25" not in page
    assert "883.75" not in page


def test_part_that_times_out_is_retried_only_after_compilation():
    from numba.core import event

    calls = []

    def time_out(timeout):
        calls.append(timeout)
        if len(calls) == 1:
            with event.trigger_event("numba:compile", data={}):
                pass
        raise Timeout("No time.")

    assert isinstance(summaries._compute_part(time_out), Timeout)
    assert len(calls) == 2


@pytest.mark.slow
def test_report_takes_every_kind_of_answer_on_an_interval():
    question = create_explainer(FAMILIES).why_in_range([0, 1, 1, 1], 0, 4)
    options = {"check": {"features": []}, "widen": {"explanation": question.sufficient()}}
    options |= dict.fromkeys(["margin", "ranges", "error", "mistakes"], options["check"])
    options["relevance"] = {"feature": "debt"}
    for kind in set(ANSWER_KINDS) - {"approximation"}:  # That one needs Boolean features.
        page = question.report(answer=question.ask(kind, **options.get(kind, {})))
        assert page.index("Waterfall chart") < page.index('<section id="answer">')


def test_summary_of_a_large_tree_attributes_against_a_sample_of_the_data():
    rng = np.random.default_rng(0)
    X = rng.random((600, 2))
    model = DecisionTreeRegressor().fit(X, rng.random(600))
    question = Explainer(model, X).why_cutoff(X[0], 0.5)
    attribution = question.summary().attribution
    assert (attribution.over, attribution.rows) == ("sample", 200)
    assert attribution.baseline == pytest.approx(model.predict(X[1::3]).mean())
    assert attribution.values == question.compute_attribution(over=X[1::3]).values
    assert verify(attribution, model, X).holds
