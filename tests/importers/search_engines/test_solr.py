"""Solr's model files, against the scoring rules in its source code."""

import numpy as np
import pandas as pd
import pytest
from numpy import float32

from suffice import Explainer, SufficeError
from tests.support.search_engines import (
    FEATURE_NAMES,
    build_solr_model,
    normalize_row,
)

NAN = float("nan")


def build_split(feature, threshold, left, right, **fields):
    left, right = (
        child if isinstance(child, dict) else {"value": child} for child in (left, right)
    )
    return {"feature": feature, "threshold": threshold, "left": left, "right": right, **fields}


def build_trees(*roots, weight="1", **parameters):
    model = build_solr_model(
        trees=[{"weight": weight, "root": root} for root in roots], **parameters
    )
    return model | {"features": [{"name": name} for name in FEATURE_NAMES]}


def build_network(*activations, widths=(3, 4, 3)):
    rng = np.random.default_rng(0)
    widths = [*widths[: len(activations)], 1]
    layers = [
        {
            "matrix": rng.normal(size=(widths[index + 1], widths[index])).round(2).tolist(),
            "bias": rng.normal(size=widths[index + 1]).round(2).tolist(),
            "activation": activation,
        }
        for index, activation in enumerate(activations)
    ]
    return build_solr_model("NeuralNetworkModel", layers=layers)


def test_solr_parses_java_literals_in_every_field(save_model):
    model = build_trees(build_split("title", " 0.25f", "-3d", "4F"), weight="2f")
    normalizer = {"class": "org.apache.solr.ltr.norm.MinMaxNormalizer"}
    model["features"][0]["norm"] = normalizer | {"params": {"min": "0.0f", "max": "10.0f"}}
    assert Explainer(save_model(model)).scores([[2.5, 0, 0], [2.6, 0, 0]]).tolist() == [-6, 8]


NULLABLE = build_trees(
    build_split("title", "0.5", "-10", "10"),
    # NaN cannot reach the inner split, so it needs no "missing" key.
    build_split("body", "-2", "1", build_split("body", "3", "2", "4"), missing="left"),
    build_split("clicks", "2", "100", "500", missing="right"),
    isNullSameAsZero="false",
)


def test_solr_follows_missing_keys(save_model):
    rows = pd.DataFrame([[1, NAN, NAN], [0, 0, 0], [0, 5, NAN]], columns=FEATURE_NAMES)
    explainer = Explainer(save_model(NULLABLE), rows)
    assert explainer.scores(rows).tolist() == [511, 92, 494]
    with pytest.raises(SufficeError, match="missing value for 'title', which is always a number"):
        explainer.scores([[NAN, 0, 0]])
    grouped = Explainer(save_model(NULLABLE), groups={"kind": ["clicks"]})
    with pytest.raises(SufficeError, match="missing value for 'title'"):
        grouped.scores([[NAN, 0, 0]])


@pytest.mark.parametrize(("missing", "expected"), [("learned", 511), ("zero", 92), ("right", 514)])
def test_solr_explicit_missing_applies_to_every_split(save_model, missing, expected):
    assert Explainer(save_model(NULLABLE), missing=missing).scores([[NAN] * 3]).tolist() == [
        expected
    ]


def test_solr_flags_features_by_missing_keys(save_model):
    def get_flags(model):
        inputs = Explainer(save_model(model)).bound_model.model.inputs
        return [(encoding.trained_with_missing, encoding.accepts_missing) for encoding in inputs]

    assert get_flags(NULLABLE) == [(False, False), (True, True), (True, True)]
    reachable = build_split("body", "3", build_split("body", "-2", "2", "4"), "1", missing="left")
    assert get_flags(build_trees(reachable, isNullSameAsZero=False))[1] == (True, False)
    assert get_flags(build_trees(reachable)) == [(False, True)] * 3


def test_solr_missing_keys_keep_format_1_fingerprint(save_model):
    """Records of format 1 made without `missing` have the fingerprint of `missing="right"`."""
    path = save_model(NULLABLE)
    assert (
        Explainer(path).bound_model.provenance.fingerprint
        == Explainer(path, missing="right").bound_model.provenance.fingerprint
    )


def test_solr_parses_lenient_json(save_model):
    text = """// A stump.
    {class: 'org.apache.solr.ltr.model.MultipleAdditiveTreesModel', name: example, /* "params": */
     "features": [{"name": 'it\\'s "#1"'},],  # one feature
     params: {trees: [{weight: "2f", root: {feature: "it's \\"#1\\"", threshold: 0.5,
                                             left: {value: -1}, right: {value: '3',}}}]}}"""
    explainer = Explainer(save_model(text))
    assert explainer.space.names == ('it\'s "#1"',)
    assert explainer.scores([[0], [1]]).tolist() == [-2, 6]


ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, float32(0)),
    "leakyrelu": lambda x: np.where(x < 0, float32(0.01) * x, x),
    "sigmoid": lambda x: float32(1 / (1 + np.exp(-x.astype(float)))),
}


@pytest.mark.parametrize(
    "activations",
    [("relu", "identity"), ("leakyrelu", "identity", "leakyrelu"), ("relu", "relu", "sigmoid")],
    ids="-".join,
)
def test_solr_network_matches_float32_evaluation(save_model, activations):
    model = build_network(*activations)

    def score_rows(rows):
        values = np.array([normalize_row(np.nan_to_num(np.array(row, float))) for row in rows])
        for layer in model["params"]["layers"]:
            values = ACTIVATIONS[layer["activation"]](
                values @ float32(layer["matrix"]).T + float32(layer["bias"])
            )
        return values[:, 0].astype(float)

    rows = np.random.default_rng(1).normal(size=(50, 3)) * 3
    rows[0, 0] = NAN
    explainer = Explainer(save_model(model), rows)
    assert explainer.scores(rows) == pytest.approx(score_rows(rows), abs=1e-5)
    assert len(set(score_rows(rows))) > 10
    with pytest.raises(SufficeError, match="no class"):
        explainer.why_class(rows[1])
    grid = np.array(np.meshgrid(*[[-3.0, 0.5, 4.0]] * 3)).reshape(3, -1).T
    explainer = Explainer(save_model(model), domains=dict.fromkeys(FEATURE_NAMES, (-3.0, 0.5, 4.0)))
    scores = score_rows(grid)
    cutoff = scores.mean()
    for row in grid[scores > cutoff]:
        for index, name in enumerate(FEATURE_NAMES):
            expected = (scores[grid[:, index] == row[index]] >= cutoff).all()
            assert explainer.why_cutoff(row, cutoff).check([name]).holds == expected


def build_edited_network(**fields):
    model = build_network("relu", "identity")
    model["params"]["layers"][1] |= fields
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (build_network("tanh", "identity"), "tanh activation in layer 0"),
        (build_network("sigmoid", "identity"), "sigmoid activation in layer 0"),
        (build_network("sig"), "reject.*unknown activation 'sig'"),
        (build_edited_network(bias=[1, 2]), "2 biases for 1 rows"),
        (build_edited_network(matrix=[[1, 2]]), "2 columns for 4 inputs"),
        (build_edited_network(matrix=[[1] * 4] * 2, bias=[1, 2]), "last layer has 2 rows"),
        (
            build_solr_model("LinearModel", weights={"title": 1, "body": 2}),
            "no weight for 'clicks'",
        ),
        (build_trees({"feature": "other", "left": {}, "right": {}}), 'split has no "threshold"'),
        (build_trees({"left": {}, "right": {}}), 'has no "feature"'),
        (build_trees({}, weight=None), 'tree has no "weight"'),
        (build_solr_model() | {"features": []}, 'has no "features"'),
        (build_solr_model() | {"features": [{"name": "a"}] * 2}, "several columns named 'a'"),
        (
            build_solr_model("DefaultWrapperModel", resource="big.json"),
            "DefaultWrapperModel.*'big.json'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_solr_rejection_names_cause(save_model, model, message):
    with pytest.raises(SufficeError, match=message):
        Explainer(save_model(model))
