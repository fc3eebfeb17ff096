"""Reasons, and the verification of their records."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from suffice import Explainer, SufficeError, load, verify
from suffice.explain.attribution import game

DATA = pd.DataFrame(
    np.random.default_rng(0).integers(0, 10, (50, 4)), columns=["income", "debt", "age", "tenure"]
)
MODEL = LinearRegression().fit(DATA, DATA @ [3, -2, 1, 0.5])
DECLINED = {"income": 0, "debt": 9, "age": 1, "tenure": 9}  # the best possible tenure
APPROVED = {"income": 9, "debt": 1, "age": 0, "tenure": 9}


@pytest.fixture(scope="module")
def explainer():
    return Explainer(MODEL, DATA)


def test_reasons_are_greatest_contributions_towards_outcome(explainer):
    question = explainer.why_cutoff(DECLINED, 10)
    reasons, values = question.list_reasons(), question.compute_attribution().values
    assert reasons.features == ("income", "debt", "age")
    assert reasons.contributions == tuple(-values[name] for name in reasons.features)
    assert reasons.error == question.error(reasons.features)
    assert question.list_reasons(2).features == ("income", "debt")
    assert explainer.why_cutoff(APPROVED, 10).list_reasons().features == (
        "income",
        "debt",
        "tenure",
    )
    assert reasons.to_frame()["feature"].tolist() == list(reasons.features)
    assert reasons.attribution.to_frame().columns.tolist() == ["feature", "attribution"]


def test_reasons_omit_given_and_equal_features(explainer):
    assert explainer.why_cutoff(DECLINED, 10, given=["debt"]).list_reasons().features == (
        "income",
        "age",
    )
    assert explainer.why_above(APPROVED, DECLINED).list_reasons().features == ("income", "debt")
    assert explainer.why_above(APPROVED, APPROVED).list_reasons().features == ()


def test_reasons_of_separate_pair_fix_both_copies(explainer):
    question = explainer.why_above(APPROVED, DECLINED, separate=True)
    reasons = question.list_reasons(1, over="uniform")
    assert reasons.features == ("income",)
    assert reasons.error == question.error([("A", "income"), ("B", "income")], over="uniform")
    assert verify(reasons, MODEL, data=DATA)


def test_reasons_use_over_for_contributions_and_error(explainer):
    question = explainer.why_top(DATA, 0, k=5)
    expected = {None: ("data", "contrast"), "contrast": ("contrast",) * 2}
    for over, names in (expected | {"list": ("list", "contrast")}).items():
        reasons = question.list_reasons(over=over)
        assert (reasons.attribution.over, reasons.error.over) == names
        assert verify(reasons, MODEL, data=DATA)


def test_sampled_reasons_never_include_best_value(monkeypatch):
    def predict(rows):
        return 1e-3 * rows[:, 0] + np.exp(rows[:, 1] + rows[:, 2])

    monkeypatch.setattr(game, "MAX_ENUMERATED_POINTS", 1)
    monkeypatch.setattr(game, "SAMPLED_POINTS", 1)
    data = np.random.default_rng(0).uniform(0, 3, (99, 3))
    question = Explainer(predict, data).why_cutoff([3, 1, 1], 50)
    for seed in range(5):
        assert set(question.list_reasons(seed=seed).features) == {1, 2}


TAMPERED_FIELDS = {
    "features": lambda features: features[::-1],
    "contributions": lambda values: [values[0] + 0.1, *values[1:]],
    "count": lambda _: 1,
    "error.value": lambda value: value + 0.1,
    "error.features": lambda features: features[:1],
    "attribution.values": lambda pairs: [*pairs[:-1], [pairs[-1][0], pairs[-1][1] + 0.1]],
    "attribution.standard_errors": lambda pairs: [] if pairs else [["age", 0.1]],
    "attribution.baseline": lambda value: value + 0.1,
    "attribution.raw_score": lambda _: None,
    "attribution.direction": lambda direction: -direction,
    "attribution.units": lambda _: "probability",
    "attribution.exact": lambda exact: not exact,
    "attribution.over": lambda _: "list",
    "attribution.rows": lambda count: count + 1,
    "attribution.draws": lambda count: count + 1,
    "attribution.fingerprint": lambda digest: digest[::-1],
}
SAMPLING_FIELDS = [f"attribution.{key}" for key in ("values", "standard_errors", "exact", "draws")]


@pytest.mark.slow
@pytest.mark.parametrize("is_sampled", [False, True])
def test_verify_rejects_tampered_reasons(is_sampled, monkeypatch):
    monkeypatch.setattr(game, "MAX_ENUMERATED_POINTS", 1)
    monkeypatch.setattr(game, "SAMPLED_POINTS", 1)
    model = (lambda frame: frame @ [3, -2, 1, 0.5]) if is_sampled else MODEL
    reasons = Explainer(model, DATA).why_cutoff(DECLINED, 10).list_reasons()
    for answer in reasons, reasons.attribution:
        assert load(answer.to_json()) == answer
        assert verify(answer.to_json(), model, data=DATA)
        assert not verify(answer.to_json(), model, data=DATA[1:])
        with pytest.raises(SufficeError, match="Pass them as `data`"):
            verify(answer.to_json(), model)
    for path in SAMPLING_FIELDS if is_sampled else TAMPERED_FIELDS:
        record = json.loads(reasons.to_json())
        parent, _, key = path.rpartition(".")
        content = record[parent] if parent else record
        content[key] = TAMPERED_FIELDS[path](content[key])
        try:
            holds = verify(json.dumps(record), model, data=DATA).holds
        except SufficeError as error:
            holds = "is damaged" not in str(error)
        assert holds is False, path
