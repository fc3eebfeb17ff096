"""The text and the plots of attributions and reasons."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from suffice import Explainer
from tests.support.rendering import flatten_text


@pytest.fixture(scope="module")
def explainer():
    domains = dict.fromkeys(["$x^$", "<b>", "z"], range(3))
    data = pd.DataFrame([[0, 0, 0], [2, 2, 0]], columns=list(domains))
    return Explainer(lambda X: X @ [4, -1, 2], domains=domains, data=data)


def test_shapley_waterfall_leads_from_b_to_a(explainer):
    attribution = explainer.why_above([2, 2, 1], [1, 1, 0]).compute_attribution()
    assert "The total is A's 8 minus B's 3." in flatten_text(attribution)
    ax = attribution.plot()
    bars = [(bar.get_x(), bar.get_width()) for bar in ax.patches]
    assert np.array(bars) == pytest.approx(np.array([(3, 4), (7, 2), (9, -1), (3, 5)]))
    assert ax.get_yticklabels()[0].get_text() == "$x^$ = 2 vs 1"
    ax.figure.canvas.draw()
    fragment = attribution._repr_html_()
    assert fragment.count("<rect") == 4
    assert "<b>" not in fragment


def test_formal_attribution_shows_the_share_of_proofs(explainer):
    attribution = explainer.why_cutoff([1, 0, 2], 3).compute_attribution("formal")
    assert f"are {attribution.proof_count} minimal proofs" in flatten_text(attribution)
    shares = sorted(filter(None, attribution.values.values()), reverse=True)
    assert [bar.get_width() for bar in attribution.plot().patches] == shares


def test_formal_attribution_says_why_it_stopped_before_the_timeout(explainer):
    attribution = explainer.why_cutoff([1, 0, 2], 3).compute_attribution("formal")
    assert "rounding error bound, which ended" in flatten_text(replace(attribution, exact=False))


def test_softmax_attribution_says_that_other_logits_count():
    X = np.array([[0.0], [1.0], [2.0]])
    model = LogisticRegression(C=100).fit(X, [0, 1, 2])
    model.coef_ += 1  # changes no probability
    question = Explainer(model, X, target=1).why_above(X[1], X[2])
    assert question.compute_attribution().values[0] < 0
    text = flatten_text(question.compute_attribution())
    assert "other classes' logits also count" in text
    assert "not enough to change the order" not in text
    assert "other classes' logits" in flatten_text(
        Explainer(model, X).why_class(X[2]).list_reasons()
    )


def test_reasons_show_only_what_works_towards_the_outcome(explainer):
    reasons = explainer.why_cutoff([0, 2, 1], 3).list_reasons()
    text = flatten_text(reasons)
    assert "$x^$ 0 4 <b> 2 1 Each contribution" in text
    assert "fails in" in text
    assert [bar.get_width() for bar in reasons.plot().patches] == pytest.approx([4, 1])
    no_reasons = explainer.why_cutoff([2, 0, 2], 99).list_reasons()
    assert "No feature works towards that outcome." in flatten_text(no_reasons)
    assert not no_reasons.plot().patches
