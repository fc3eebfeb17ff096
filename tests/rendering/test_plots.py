"""The plots show the numbers of their results."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from suffice import Between, Explainer


@pytest.fixture
def linear_explainer():
    return Explainer(lambda X: X @ [1, 3, 2], domains=dict.fromkeys("abc", range(4)))


def get_bar_widths(ax):
    return [bar.get_width() for bar in ax.patches]


def test_short_plot_has_the_error_after_each_feature(linear_explainer):
    question = linear_explainer.why_above([2, 2, 2], [1, 1, 1])
    _, ax = pyplot.subplots()
    assert question.short(2).plot(ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == ["nothing kept", "+ b", "+ c"]
    errors = [question.error(features).value for features in ([], ["b"], ["b", "c"])]
    assert get_bar_widths(ax) == errors
    assert len(question.short(0).plot().patches) == 1


def test_proof_plot_has_the_effects_in_descending_order(linear_explainer):
    proof = linear_explainer.why_above([2, 2, 2], [1, 1, 1]).sufficient()
    assert get_bar_widths(proof.plot()) == sorted(proof.effects, reverse=True)
    empty_proof = linear_explainer.why_above([2, 2, 2], [1, 1, 1], given=[*"abc"]).sufficient()
    assert not empty_proof.plot().patches


def test_ranges_plot_has_a_bar_for_each_range(wide_ranker):
    explainer, X = wide_ranker
    question = explainer.why_above(X.iloc[100], X.iloc[400])
    ranges = question.ranges(question.sufficient())
    ax = Figure().subplots()
    assert ranges.plot(ax=ax) is ax
    bar_ends = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in ax.patches]
    assert np.array(bar_ends) == pytest.approx(np.array(ranges.ends))
    (lowest_of_a, _), (_, highest_of_b) = bar_ends
    assert lowest_of_a >= highest_of_b


def test_plots_take_families_scopes_and_intervals():
    domains = dict.fromkeys("abc", range(4))
    explainer = Explainer(lambda X: X @ [1, 3, 2], domains=domains, families={"f": ["a", "b"]})
    question = explainer.why_in_range([1, 1, 1], 5, 9, scope=Between([3, 3, 2]))
    proof = question.sufficient()
    assert [label.get_text() for label in proof.plot().get_yticklabels()] == ["f"]
    _, lower, upper = question.ranges(proof).plot().lines
    assert (lower.get_xdata()[0], upper.get_xdata()[0]) == (5, 9)
    assert get_bar_widths(question.summary().plot()) == pytest.approx([-8, -2, -10])


def test_notebook_html_embeds_the_plot_as_an_image(wide_ranker, wide_audit):
    explainer, X = wide_ranker
    question = explainer.why_above(X.iloc[100], X.iloc[400])
    for result in (question.ranges(question.sufficient()), wide_audit):
        fragment = result._repr_html_()
        assert "data:image/svg" in fragment
        assert "<script" not in fragment
