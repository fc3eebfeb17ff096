"""Formal attribution against brute force, its unfinished results, and its verification."""

import functools
import itertools
from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from suffice import Explainer, SufficeError, Verification, load, verify
from suffice._utils.deadline import Deadline
from suffice.algorithms import enumeration
from suffice.explain.problems.oracle import SufficiencyOracle
from tests.support.reference_questions import ReferenceClass, ReferencePair

VALUES = [[0, 1, 2]] * 3 + [[0, 1]] * 5
POINTS = np.array(list(itertools.product(*VALUES)), float)
SHAPE = tuple(map(len, VALUES))
FAMILIES = {"family": [1, 4, 6]}
BOOSTING = {"n_estimators": 15, "num_leaves": 6, "learning_rate": 0.3, "verbose": -1}
# Each estimator, and its number of classes.
MODELS = {
    "boosted": (lgb.LGBMClassifier(**BOOSTING), 2),
    "softmax": (lgb.LGBMClassifier(**BOOSTING), 3),
    "forest": (RandomForestClassifier(4, random_state=0), 6),
    "linear": (LogisticRegression(), 2),
}


@functools.cache
def fit_estimator(model):
    estimator, class_count = MODELS[model]
    rng = np.random.default_rng(0)
    signal = POINTS @ rng.uniform(0.5, 1.5, 8) - POINTS[:, 0] * POINTS[:, 3]
    signal += rng.normal(0, 0.5, len(POINTS))
    edges = np.quantile(signal, np.arange(1, class_count) / class_count)
    return estimator.fit(POINTS, np.digitize(signal, edges))


@functools.cache
def build_explainer(model, has_families=False):
    families = FAMILIES if has_families else None
    return Explainer(
        fit_estimator(model), domains=dict(enumerate(VALUES)), families=families, target=1
    )


def build_question(model, kind, seed):
    """Return a question on extreme rows, which have many proofs, and its reference."""
    estimator, modifiers = fit_estimator(model), set(kind.split(", "))
    explainer = build_explainer(model, "families" in modifiers)
    probabilities = estimator.predict_proba(POINTS)
    ranking = np.argsort(-probabilities[:, 1], kind="stable")
    rows = POINTS[ranking[[40 * seed, -1 - 60 * seed]]].tolist()
    options = {"given": [4] if "given" in modifiers else []}
    families = FAMILIES if "families" in modifiers else None
    if "class" in modifiers:
        table = np.column_stack([estimator.predict(POINTS), probabilities]).reshape(*SHAPE, -1)
        reference = ReferenceClass(VALUES, table, rows[1:], families=families, **options)
        return explainer.why_class(rows[1], **options), reference
    options["separate"] = "separate" in modifiers
    scope = allowed = None
    if "between" in modifiers:
        ends = np.sort(np.array(rows, int), axis=0).T
        scope, allowed = "between", [[list(range(low, high + 1)) for low, high in ends]] * 2
    table = probabilities[:, 1].reshape(SHAPE)
    reference = ReferencePair(VALUES, table, rows, families=families, allowed=allowed, **options)
    return explainer.why_above(*rows, scope=scope, **options), reference


def expire_after(monkeypatch, poll_count):
    """Make a deadline expire after it has been polled `poll_count` times."""
    polls, has_expired = itertools.count(), Deadline.has_expired

    def poll_deadline(deadline, *arguments, **options):
        if next(polls) == poll_count:
            deadline.cancel()
        return has_expired(deadline, *arguments, **options)

    monkeypatch.setattr(Deadline, "has_expired", poll_deadline)


@pytest.fixture(params=["lattice", "MARCO"])
def algorithm(request, monkeypatch):
    if request.param == "MARCO":
        monkeypatch.setattr(enumeration, "MAX_LATTICE_FEATURES", 0)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("boosted", "class"),
        ("boosted", "pair"),
        ("boosted", "pair, between, families, given"),
        ("softmax", "class, families"),
        pytest.param("linear", "class, given", marks=pytest.mark.slow),
        pytest.param("boosted", "separate, families, given", marks=pytest.mark.slow),
        pytest.param("softmax", "class", marks=pytest.mark.slow),
        pytest.param("softmax", "pair, between", marks=pytest.mark.slow),
        pytest.param("forest", "class", marks=pytest.mark.slow),
        pytest.param("forest", "pair", marks=pytest.mark.slow),
    ],
)
def test_formal_attribution_matches_brute_force(model, kind):
    for seed in range(1 if "separate" in kind else 2):
        question, reference = build_question(model, kind, seed)
        attribution = question.compute_attribution("formal")
        proofs = reference.sufficient
        expected = {name: sum(name in proof for proof in proofs) for name in attribution.values}
        assert set(reference.features) <= set(attribution.values)
        assert attribution.values == {name: count / len(proofs) for name, count in expected.items()}
        assert (attribution.exact, attribution.status) == (True, "done")
        assert attribution.proof_count == len(proofs)
        assert question.compute_attribution("formal") == attribution  # from the cache


def test_formal_attribution_proves_each_set_once_on_trees(monkeypatch):
    verdicts, check_boxes = [], SufficiencyOracle.check_boxes

    def record_verdict(*arguments):
        verdicts.append(check_boxes(*arguments))
        return verdicts[-1]

    monkeypatch.setattr(SufficiencyOracle, "check_boxes", record_verdict)
    attribution = build_question("boosted", "class", 0)[0].compute_attribution("formal")
    assert verdicts.count(True) == attribution.proof_count + 1  # also the set of all the features


def test_formal_attribution_of_the_empty_proof_is_zero():
    question = build_explainer("boosted").why_cutoff(POINTS[0], 2)
    attribution = question.compute_attribution("formal")
    assert (attribution.exact, attribution.proof_count) == (True, 1)
    assert attribution.values == dict.fromkeys(range(8), 0)
    assert verify(attribution.to_json(), fit_estimator("boosted")) == Verification(True)


@pytest.mark.usefixtures("algorithm")
def test_formal_attribution_without_a_proof_is_unfinished():
    attribution = build_question("boosted", "class", 0)[0].compute_attribution("formal", timeout=0)
    assert (attribution.exact, attribution.timed_out, attribution.proof_count) == (False, True, 0)
    assert not any(attribution.values.values())
    assert verify(attribution.to_json(), fit_estimator("boosted")).holds is None


@pytest.mark.usefixtures("algorithm")
def test_formal_attribution_after_a_timeout_verifies_whatever_was_cached(monkeypatch):
    question, reference = build_question("boosted", "class", 0)
    question.smallest()
    with monkeypatch.context() as patch:
        expire_after(patch, 25)
        attribution = question.compute_attribution("formal")
    assert (attribution.exact, attribution.timed_out) == (False, True)
    assert 0 < attribution.proof_count < len(reference.sufficient)
    assert verify(attribution.to_json(), fit_estimator("boosted")) == Verification(True)
    forged = replace(attribution, exact=True, timed_out=False)
    assert verify(forged.to_json(), fit_estimator("boosted")).holds is False


def test_formal_attribution_record_is_refuted_after_any_change():
    attribution = build_question("boosted", "pair, families", 0)[0].compute_attribution("formal")
    assert load(attribution.to_json()) == attribution
    assert verify(attribution.to_json(), fit_estimator("boosted")) == Verification(True)
    for changes in [
        {"values": attribution.values | {"family": 0.123}},
        {"values": attribution.values | {"other": 0.0}},
        {"proof_count": attribution.proof_count + 1},
        {"proof_count": attribution.proof_count - 1},
        {"proof_count": 0},
        {"proof_count": None},
        {"timed_out": True},
        {"units": "log-odds"},
        {"direction": -1},
    ]:
        record = replace(attribution, **changes).to_json()
        assert verify(record, fit_estimator("boosted")).holds is False, changes


def test_formal_attribution_rejects_a_background():
    with pytest.raises(SufficeError, match="`over`"):
        build_question("boosted", "class", 0)[0].compute_attribution("formal", over="uniform")
