"""Suggested values still work once they are written into a float32 column."""

import math

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from suffice import Action, Explainer, Ordered, verify

STEPS = np.array([[x, y] for x in range(12) for y in range(12)])


def check_changes(ask, target, cutoffs, scale=1, constraints=()):
    """Check the changes that `ask` finds from the least row, in float32 and with `verify`."""
    X = (STEPS / 50 * scale).astype(np.float32)
    # Its thresholds are float64 midpoints, such as 0.03, which float32 rounds to either side.
    model = HistGradientBoostingRegressor(
        max_iter=1, learning_rate=1, min_samples_leaf=1, max_leaf_nodes=None
    ).fit(X, target)
    explainer = Explainer(model, data=X, constraints=constraints)
    for cutoff in cutoffs:
        answer = ask(explainer.why_cutoff(X[0], cutoff))
        changes = getattr(answer, "plans", None) or answer.changes
        rows = np.array([[change.values.get(f, 0) for f in range(2)] for change in changes])
        assert (model.predict(np.concatenate([rows, rows.astype(np.float32)])) > cutoff).all()
        assert answer.optimal
        assert verify(answer, model)


@pytest.mark.parametrize("scale", [1, math.pi])
@pytest.mark.parametrize("constraints", [(), [Ordered([0, 1])]])
@pytest.mark.parametrize("target", [STEPS[:, 0], STEPS.min(axis=1)], ids=["single", "joint"])
def test_what_if_works_after_rounding(target, constraints, scale):
    check_changes(
        lambda question: question.what_if(), target, np.arange(0.5, 6), scale, constraints
    )


@pytest.mark.parametrize(
    ("options", "constraints"),
    [
        ({"robust": True}, ()),
        ({}, [Ordered([0, 1])]),
        ({"actions": {0: Action(allowed=[step / 100 for step in range(22)])}}, ()),
    ],
)
def test_plan_works_after_rounding(options, constraints):
    def find_recourse(question):
        return question.find_recourse(**options)

    check_changes(find_recourse, STEPS[:, 0], np.arange(0.5, 10), constraints=constraints)
