"""`verify` accepts true records, refutes false ones, and blames no record for a bad input."""

import copy
import json

import lightgbm as lgb
import numpy as np
import pytest
import skops.io
import xgboost as xgb
from sklearn.base import clone
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import FunctionTransformer

import suffice
from tests.support.hiring import (
    CATEGORICAL_DTYPES,
    FEATURES,
    VALUES,
    fit_booster,
    fit_pipeline,
    generate_applicants,
    generate_training_data,
)
from tests.support.marks import mark_slow_unless

DATA = generate_applicants(200)[FEATURES]
ROW_A = {"years worked": 5, "test": 1500.5, "degree": "MSc", "sex": "f"}
ROW_B = {"years worked": 2, "test": 1.125, "degree": "BSc", "sex": "m"}


def build_question(**arguments):
    return suffice.Explainer(fit_pipeline(), DATA, **arguments).why_above(ROW_A, ROW_B)


def list_leaf_paths(content, path=()):
    """Return the sequence of keys that leads to each scalar of parsed JSON."""
    if not isinstance(content, dict | list):
        return [path]
    keys = content if isinstance(content, dict) else range(len(content))
    return [leaf for key in keys for leaf in list_leaf_paths(content[key], (*path, key))]


def edit_record(record, path, edit):
    """Return the text of `record` with the value at `path` replaced by `edit(value)`."""
    content = parent = json.loads(record)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = edit(parent[path[-1]])
    return json.dumps(content)


RECORD_EDITS = [
    ("sufficient", {}, ["features"], lambda _: ["sex"]),
    ("sufficient", {}, ["features"], lambda _: FEATURES),
    ("sufficient", {}, ["effects", 0], lambda effect: effect + 0.1),
    ("sufficient", {}, ["margin"], lambda _: 0.99),
    ("strongest", {}, ["cost"], lambda _: 77),
    ("contrastive", {}, ["verdict", "holds"], lambda _: True),
    ("contrastive", {}, ["verdict", "features"], lambda _: FEATURES),
    ("error", {"features": ["test"]}, ["confidence"], lambda _: 2.0),
    ("sufficient", {}, ["tie"], lambda tie: not tie),
    ("sufficient", {}, ["question", "scores", 0], lambda score: score - 0.01),
    ("sufficient", {}, ["question", "rows"], lambda rows: rows[::-1]),
    ("sufficient", {}, ["question", "rows", 1, 0], lambda _: 5),
    ("sufficient", {}, ["model", "fingerprint"], lambda digest: digest[::-1]),
    ("smallest", {}, ["cost"], lambda cost: cost + 1),
    ("smallest", {}, ["lower_bound"], lambda bound: bound - 1),
    ("check", {"features": ["sex"]}, ["holds"], lambda _: True),
    ("check", {"features": ["sex"]}, ["counterexample_values"], lambda rows: rows[::-1]),
    ("check", {"features": ["sex"]}, ["features"], lambda _: FEATURES),
    ("margin", {"features": ["test"]}, ["value"], lambda margin: margin + 1e-3),
    ("relevance", {"feature": "years worked"}, ["value"], lambda _: "never"),
    ("ranges", {"features": ["test"]}, ["ends", 0, 0], lambda low: low + 1e-3),
    ("enumerate", {}, ["sufficient"], lambda sets: sets[1:]),
    ("enumerate", {}, ["contrastive"], lambda sets: sets[1:]),
    ("contrastive", {}, ["features"], lambda _: FEATURES),
    ("error", {"features": ["test"]}, ["value"], lambda error: error / 2),
    ("short", {"max_size": 1}, ["baseline", "value"], lambda error: error / 2),
]


@pytest.mark.parametrize(
    ("kind", "options", "path", "edit"), mark_slow_unless(RECORD_EDITS[::4], RECORD_EDITS)
)
def test_verify_refutes_edited_record(kind, options, path, edit):
    record = build_question().ask(kind, **options).to_json()
    assert suffice.verify(record, fit_pipeline(), DATA).holds
    result = suffice.verify(edit_record(record, path, edit), fit_pipeline(), DATA)
    assert result.holds is False
    assert result.reason


def test_verify_refutes_outcome_flipped_within_score_tolerance():
    def score_rows(X):
        return X[:, 0] / 2

    threshold = 0.5 + 1e-12
    question = suffice.Explainer(score_rows, domains={0: [0, 1]}).why_cutoff([1], threshold)
    assert not question.claim.reaches
    record = edit_record(
        question.check([0]).to_json(), ["question", "scores", 0], lambda _: threshold
    )
    assert suffice.load(record).claim.reaches
    assert "side of the boundary" in suffice.verify(record, score_rows).reason


def test_verify_refutes_proof_moved_to_wider_space():
    narrow = build_question(domains={"years worked": [4, 5, 2], "test": [1500.5, 1.125]})
    wide = build_question(domains={"years worked": range(6), "test": [1500.5, 1.125]})
    features = ["test", "degree", "sex"]
    assert (narrow.check(features).holds, wide.check(features).holds) == (True, False)
    wide_space = json.loads(wide.sufficient().to_json())["space"]
    forged = edit_record(narrow.check(features).to_json(), ["space"], lambda _: wide_space)
    assert suffice.verify(forged, fit_pipeline()).holds is False


@pytest.mark.parametrize(
    "kind",
    ["sufficient"]
    + [pytest.param(kind, marks=pytest.mark.slow) for kind in ("short", "what_if", "contrastive")],
)
def test_verify_raises_only_suffice_error_on_corrupted_record(kind):
    record = build_question().ask(kind).to_json()
    paths = list_leaf_paths(json.loads(record))
    invalid_values = [None, "x", -1, [], {}, 1e308, [[]]]
    rng = np.random.default_rng(0)
    for _ in range(40):
        path = paths[rng.integers(len(paths))]
        path = path[: rng.integers(1, len(path) + 1)]
        value = invalid_values[rng.integers(len(invalid_values))]
        corrupted = edit_record(record, path, lambda _, value=value: value)
        try:
            result = suffice.verify(corrupted, fit_pipeline(), DATA)
        except suffice.SufficeError:
            continue
        assert result.holds in (True, False)


def test_verify_refutes_other_model_even_if_claim_is_true_of_it():
    perturbed = copy.deepcopy(fit_pipeline())
    perturbed[-1].estimators_[0, 0].tree_.value[-1] += 1e-12
    verdict = build_question().check(FEATURES)
    expected = suffice.Verification(False, "The record is about another model.")
    assert suffice.verify(verdict, perturbed) == expected
    assert suffice.verify(verdict, fit_pipeline("linear")).holds is False
    assert suffice.verify(verdict, clone(fit_pipeline()).fit(*generate_training_data())).holds


def test_verify_needs_background_rows_of_error():
    explanation = build_question().short(1)
    with pytest.raises(suffice.SufficeError, match="Pass them as `data`"):
        suffice.verify(explanation, fit_pipeline())
    assert "other rows" in suffice.verify(explanation, fit_pipeline(), DATA[1:]).reason
    assert suffice.verify(explanation, fit_pipeline(), DATA[FEATURES[::-1]]).holds


def test_verify_tests_estimated_error_against_new_samples():
    def score_rows(X):
        return X.sum(axis=1)

    explainer = suffice.Explainer(score_rows, domains=dict.fromkeys(range(4), suffice.Range(0, 1)))
    error = explainer.why_cutoff([0.9] * 4, 2).error([0])
    assert not error.exact
    assert suffice.verify(error, score_rows).holds
    record = json.loads(error.to_json())
    record |= {"value": record["value"] / 2, "bound": record["bound"] / 2 + 0.005}
    assert "over its bound" in suffice.verify(json.dumps(record), score_rows).reason
    record |= {"value": 0.0, "bound": 0.9}
    assert "far over its estimate" in suffice.verify(json.dumps(record), score_rows).reason


def test_verify_accepts_model_that_counts_its_calls():
    X = np.random.default_rng(0).integers(0, 3, (50, 3))
    model = KNeighborsRegressor().fit(X, X.sum(axis=1))  # its k-d tree keeps call statistics
    proof = suffice.Explainer(model, X).why_cutoff(X[0], 3).sufficient()
    assert suffice.verify(proof, model).holds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"plain text", "not a known"),
        (b'{"learner": {', "damaged"),
        (b'{"learner": {}}', "has no trees"),
        (b"\x89HDF\r\n\x1a\n", "model.txt"),
    ],
)
def test_verify_raises_on_unreadable_model_file(tmp_path, content, message):
    path = tmp_path / "model.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(suffice.SufficeError, match=message):
        suffice.verify(build_question().sufficient(), path)


def test_verify_raises_on_unusable_model_object():
    proof = build_question().sufficient()
    for model, message in [(clone(fit_pipeline()), "not fitted"), (lgb.LGBMRegressor, "class")]:
        with pytest.raises(suffice.SufficeError, match=message):
            suffice.verify(proof, model)


def test_verify_raises_on_invalid_data():
    record = build_question().short(2).to_json()
    with pytest.raises(suffice.SufficeError, match="`data`"):
        suffice.verify(record, fit_pipeline(), DATA[FEATURES[:2]])
    with pytest.raises(suffice.SufficeError, match="`queries`"):
        suffice.verify(record, fit_pipeline(), DATA, queries="q")


def test_verify_raises_if_model_fails():
    explainer = suffice.Explainer(lambda X: X[:, 0], domains={0: [0, 1]})
    with pytest.raises(suffice.SufficeError, match="ZeroDivisionError"):
        suffice.verify(explainer.why_cutoff([1], 1).sufficient(), lambda X: 1 / 0)


@pytest.mark.parametrize(
    "file_name",
    [
        "lightgbm.txt",
        "xgboost.json",
        "xgboost.ubj",
        pytest.param("a.skops", marks=pytest.mark.slow),
    ],
)
def test_verify_treats_model_object_and_its_file_as_same_model(tmp_path, file_name):
    path = tmp_path / file_name
    if path.suffix == ".skops":
        model = fit_pipeline()
        skops.io.dump(model, path)
    else:
        X, y = generate_training_data()
        regressor = xgb.XGBRegressor(n_estimators=5, enable_categorical=True)
        is_lightgbm = path.stem == "lightgbm"
        model = fit_booster() if is_lightgbm else regressor.fit(X.astype(CATEGORICAL_DTYPES), y)
        model.save_model(path)
    data = DATA.astype(CATEGORICAL_DTYPES)
    for explained, verified in [(model, path), (path, model)]:
        explanation = suffice.Explainer(explained, data).why_above(ROW_A, ROW_B).short(1)
        assert suffice.verify(explanation, verified, data) == suffice.Verification(True)


def test_verify_restores_groups_and_feature_names_from_record():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(3)[rng.integers(3, size=200)], rng.random(200)])
    model = lgb.LGBMRegressor(n_estimators=5, verbose=-1).fit(X, X @ [1, 2, 3, 1])
    explainer = suffice.Explainer(model, X, feature_names=[*"abcd"], groups={"kind": [*"abc"]})
    question = explainer.why_above([0, 0, 1, 0.5], [1, 0, 0, 0.5])
    answers = question.sufficient(), question.what_if(), question.short(1), question.contrastive()
    for answer in answers:
        assert suffice.verify(answer, model, X) == suffice.Verification(True)
        assert suffice.load(answer.to_json()) == answer


def test_skops_file_with_untrusted_type_is_rejected(tmp_path):
    model = copy.deepcopy(fit_pipeline())
    model.steps.insert(0, ("custom", FunctionTransformer(copy.copy)))
    path = tmp_path / "model.skops"
    skops.io.dump(model, path)
    message = r"'copy\.copy', which can run code"
    with pytest.raises(suffice.SufficeError, match=message):
        suffice.Explainer(path, domains=VALUES)
    with pytest.raises(suffice.SufficeError, match=message):
        suffice.verify(build_question().sufficient(), path)


@pytest.mark.parametrize("value", ["text", np.inf])
def test_verify_raises_on_invalid_value_in_data(value):
    record = build_question().error(["sex"]).to_json()
    with pytest.raises(suffice.SufficeError, match="test"):
        suffice.verify(record, fit_pipeline(), DATA.assign(test=value))
