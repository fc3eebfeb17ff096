"""The validation of the arguments of questions and of their methods."""

import itertools
import math

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

from suffice import Explainer, SufficeError

WEIGHTS = np.array([8.0, 4, 2, 1, 0])
HIGH_ROW, LOW_ROW = [1, 1, 0, 0, 1], [0, 0, 1, 0, 1]
POINTS = np.array(list(itertools.product([0, 1], repeat=len(WEIGHTS))), float)
DOMAINS = {feature: [0, 1] for feature in range(len(WEIGHTS))}
ITEMS = POINTS[[31, 20, 9, 0]]
MODEL = GradientBoostingRegressor(n_estimators=30, learning_rate=0.5, random_state=0)
MODEL.fit(POINTS, POINTS @ WEIGHTS)


@pytest.fixture
def named_explainer():
    return Explainer(lambda X: X @ WEIGHTS, domains={name: [0, 1] for name in "abcde"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": MODEL, "ordinal": True}, "`classes_`, and this model has none"),
        ({"model": len, "domains": DOMAINS, "ordinal": True}, "this model has none"),
        ({"model": MODEL, "ordinal": True, "target": 1}, "one of the two"),
    ],
)
def test_explainer_rejects_invalid_ordinal(options, message):
    with pytest.raises(SufficeError, match=message):
        Explainer(**options)


def test_why_above_rejects_reversed_pair(named_explainer):
    with pytest.raises(SufficeError, match=r"2\.0 against 12\.0\. Swap them"):
        named_explainer.why_above(LOW_ROW, HIGH_ROW)


@pytest.mark.parametrize("threshold", ["high", math.nan])
def test_why_cutoff_rejects_invalid_threshold(threshold):
    with pytest.raises(SufficeError, match="`threshold` must be a finite number"):
        Explainer(MODEL, domains=DOMAINS).why_cutoff(POINTS[0], threshold)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"position": 4, "k": 2}, "`items` has 4 rows"),
        ({"position": -1, "k": 2}, "`position` must be an integer"),
        ({"position": POINTS[0]}, "at least 0; got a ndarray"),
        ({"k": 0}, "`k` must be an integer of at least 1"),
        ({"vary": "both"}, "`vary` must be"),
        ({"items": ITEMS[0]}, "`items` must be a frame"),
        ({"items": ITEMS[:, :3]}, "3 values, but there are 5"),
        ({"items": ITEMS + np.eye(4, 5)[::-1] / 2}, "outside the domain"),
    ],
)
def test_why_top_rejects_invalid_argument(arguments, message):
    defaults = {"items": ITEMS, "position": 0, "k": 1}
    with pytest.raises(SufficeError, match=message):
        Explainer(MODEL, domains=DOMAINS).why_top(**(defaults | arguments))


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("check", {"features": ["a", "z"]}, "no feature 'z'. The features are 'a'"),
        ("check", {"features": {"a": False}}, "not as a dict"),
        ("margin", {"features": [0]}, "no feature 0"),
        ("sufficient", {"within": ["z"]}, "no feature 'z'"),
        ("sufficient", {"order": ["z"]}, "no feature 'z'"),
        ("sufficient", {"order": {"a", "b"}}, "no order"),
        ("sufficient", {"method": "guess"}, "got 'guess'"),
        ("sufficient", {"timeout": -1}, "`timeout`"),
        ("sufficient", {"timeout": math.nan}, "`timeout`"),
    ],
)
def test_method_rejects_invalid_argument_with_named_features(
    named_explainer, method, arguments, message
):
    question = named_explainer.why_above(HIGH_ROW, LOW_ROW)
    with pytest.raises(SufficeError, match=message):
        getattr(question, method)(**arguments)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("smallest", {"costs": [1, 2]}, "`costs` must be a dict"),
        ("smallest", {"costs": {1: -1}}, "cost of feature 1 must be a finite number"),
        ("smallest", {"costs": {1: math.inf}}, "cost of feature 1 must be a finite number"),
        ("smallest", {"costs": {"age": 1}}, "no feature 'age'"),
        ("strongest", {"max_size": 1.5}, "`max_size` must be an integer"),
        ("enumerate", {"limit": -1}, "`limit` must be an integer"),
        ("relevance", {"feature": [1, 2]}, "one feature at a time"),
        ("relevance", {"feature": 0}, "feature 0 is `given`"),
        ("what_if", {"features": [0, 1]}, "feature 0 is `given`"),
        ("what_if", {"features": []}, "needs a feature"),
        ("widen", {"explanation": [4]}, "do not suffice"),
    ],
)
def test_method_rejects_invalid_argument_with_given_feature(method, arguments, message):
    explainer = Explainer(MODEL, domains=DOMAINS)
    question = explainer.why_above([1, 1, 1, 1, 1], [1, 0, 0, 0, 0], given=[0])
    with pytest.raises(SufficeError, match=message):
        getattr(question, method)(**arguments)


def test_contrast_rejects_plot(named_explainer):
    contrast = named_explainer.why_above(HIGH_ROW, LOW_ROW).contrastive()
    with pytest.raises(SufficeError, match="has no plot"):
        contrast.plot()


@pytest.mark.parametrize("make_mask", [list, np.array])
def test_check_does_not_read_boolean_mask_as_indices(make_mask):
    question = Explainer(lambda X: X[:, 0], data=np.eye(2)).why_above([1, 0], [0, 1])
    with pytest.raises(SufficeError, match="no feature"):
        question.check(make_mask([False, True]))
