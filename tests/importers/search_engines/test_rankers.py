"""Every search engine's format, against a reference implementation of its scoring."""

import json
import math
import re
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy import float32
from sklearn.datasets import load_svmlight_file

from suffice import Explainer, Range, SufficeError
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force
from tests.support.importing import list_scores, list_thresholds
from tests.support.search_engines import (
    FEATURE_NAMES,
    PLUGIN_NORMALIZERS,
    THRESHOLDS,
    build_ranklib_forest,
    build_ranklib_text,
    build_raw_definition,
    build_solr_model,
    build_stored_model,
    build_xgboost_dump,
    normalize_row,
    score_plugin,
    score_ranklib,
    score_ranklib_forest,
    score_solr,
)

LOGISTIC_DUMP = json.dumps({"objective": "reg:logistic", "splits": build_xgboost_dump()})
# For each format: the file's content, the options that it requires, and its reference scorer.
FILES = {
    "ranklib": (build_ranklib_text(), {}, score_ranklib),
    "solr": (build_solr_model(), {}, score_solr),
    "solr's store": ({"responseHeader": {}, "models": [build_solr_model()]}, {}, score_solr),
    **{
        f"dump, {rule}": (
            build_xgboost_dump(),
            {"feature_names": FEATURE_NAMES, "missing": rule},
            partial(score_plugin, missing=rule),
        )
        for rule in ("zero", "right", "learned")
    },
    "dump of numbers": (build_xgboost_dump(["f0", "f1", "f2"]), {"missing": "right"}, score_plugin),
    "dump as strings": (
        list(map(json.dumps, build_xgboost_dump())),
        {"feature_names": FEATURE_NAMES, "missing": "right"},
        score_plugin,
    ),
    "stored dump": (
        build_stored_model("model/xgboost+json", LOGISTIC_DUMP),
        {"missing": "right"},
        lambda row: float32(1 / (1 + math.exp(-score_plugin(row)))),
    ),
    "stored and normalized": (
        {
            "hits": {
                "hits": [
                    build_stored_model(
                        "model/xgboost+json",
                        build_xgboost_dump(),
                        feature_normalizers=PLUGIN_NORMALIZERS,
                    )
                ]
            }
        },
        {"missing": "zero"},
        lambda row: score_plugin(normalize_row(np.nan_to_num(row))),
    ),
    "stored ranklib": (
        build_stored_model("model/ranklib", build_ranklib_text()),
        {},
        score_ranklib,
    ),
    "ranklib forest": (build_ranklib_forest(1), {}, lambda row: score_ranklib_forest(row, 1)),
    "ranklib forest of boosted bags": (
        build_ranklib_forest(4),
        {},
        lambda row: score_ranklib_forest(row, 4),
    ),
    "stored ranklib forest": (
        build_stored_model("model/ranklib", build_ranklib_forest(4)),
        {},
        lambda row: float32(score_ranklib_forest(row, 4)),
    ),
    "dump, missing_as_zero": (
        {"missing_as_zero": True, "splits": build_xgboost_dump()},
        {"feature_names": FEATURE_NAMES},
        lambda row: score_plugin(row, "zero"),
    ),
    "raw, missing_as_zero": (
        build_raw_definition(missing_as_zero=True),
        {"feature_names": FEATURE_NAMES},
        lambda row: score_plugin(row, "zero"),
    ),
    "stored raw, not missing_as_zero": (
        build_stored_model(
            "model/xgboost+json+raw", json.dumps(build_raw_definition(missing_as_zero=False))
        ),
        {},
        lambda row: score_plugin(row, "learned"),
    ),
    "stored raw, normalized": (
        build_stored_model(
            "model/xgboost+json+raw", build_raw_definition(), feature_normalizers=PLUGIN_NORMALIZERS
        ),
        {"missing": "right"},
        lambda row: score_plugin(normalize_row(row)),
    ),
}
QUICK_PROOFS = ("ranklib", "solr", "dump, learned", "dump of numbers")


@pytest.mark.parametrize("name", FILES)
def test_ranker_scores_near_thresholds_match_reference(name, save_model):
    content, options, score = FILES[name]
    explainer = Explainer(save_model(content), np.full((1, 3), np.nan), **options)
    rng, columns = np.random.default_rng(0), []
    for thresholds in list_thresholds(explainer):
        edges = np.array([*thresholds, *THRESHOLDS, *(float32(THRESHOLDS) + float32(1e-6))])
        neighbors = [
            np.nextafter(values, values.dtype.type(limit))
            for values in (edges, float32(edges))
            for limit in (-99, 99)
        ]
        columns.append(rng.choice(np.concatenate([edges, *neighbors, [np.nan] * 9]), 400))
    rows = np.column_stack(columns)
    scores = list(map(score, rows))
    assert list_scores(explainer, rows) == scores
    # Other kernels measure errors, and must sum the trees in the same way.
    cutoff = float(scores[0])
    expected_error = np.mean([row_score < cutoff for row_score in scores])
    assert explainer.why_cutoff(rows[0], cutoff).error([], over=rows).value == expected_error


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK_PROOFS else pytest.mark.slow) for name in FILES],
)
def test_ranker_proofs_match_brute_force(name, save_model):
    content, options, score = FILES[name]
    explainer = Explainer(save_model(content), np.full((1, 3), np.nan), **options)

    def score_rows(rows):
        return np.array([score(np.array(row, float)) for row in rows], float)

    values = [
        [*(threshold + 1e-3 for threshold in thresholds), -99.0, np.nan]
        for thresholds in list_thresholds(explainer)
    ]
    assert_pairs_match_brute_force(explainer, BruteForceScorer(values, score_rows), score_rows)


@pytest.mark.parametrize("name", FILES)
def test_ranker_file_allows_windows_text_but_not_truncation(name, save_model):
    content, options, score = FILES[name]
    path = save_model(content, "utf-8-sig", "\r\n")
    assert list_scores(Explainer(path, **options), [[0.2, 0.2, 5]]) == [score([0.2, 0.2, 5])]
    complete = path.read_bytes()
    for fraction in (0.001, 0.1, 0.5, 0.99):
        path.write_bytes(complete[: int(fraction * len(complete))])
        with pytest.raises(SufficeError, match=r"damaged|not a known kind"):
            Explainer(path, **options)


def test_linear_ranker_matches_dot_product(save_model):
    weights = {"title": 1.5, "body": -0.25, "clicks": 3}
    rows = np.array([[1, 2, 3], [0, np.nan, 9.5]])
    expected = [np.dot(normalize_row(np.nan_to_num(row)), [*weights.values()]) for row in rows]
    stored = build_stored_model(
        "model/linear", json.dumps(weights), feature_normalizers=PLUGIN_NORMALIZERS
    )
    for content in build_solr_model("LinearModel", weights=weights), stored:
        explainer = Explainer(
            save_model(content), rows, domains={"body": Range(0, 2, missing=True)}
        )
        assert list_scores(explainer, rows) == pytest.approx(expected, abs=1e-6)
        assert explainer.why_cutoff(rows[0], 0.9).sufficient().features == ("title",)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (build_ranklib_text(), {"feature_names": FEATURE_NAMES[:2]}, "uses feature 3"),
        (build_ranklib_text(), {"missing": "learned"}, "no learned direction"),
        (build_ranklib_text(), {"missing": "left"}, "`missing` must be one of"),
        (build_ranklib_text(), {"missing": 0}, "only for XGBoost's own file"),
        (build_ranklib_text(), {"feature_names": ["a", "a", "b"]}, "several columns named 'a'"),
        ("## AdaRank\n1:0.5 2:0.5", {}, "AdaRank is not supported"),
        (build_solr_model("OtherModel"), {}, "OtherModel cannot"),
        (build_solr_model(), {"feature_names": ["a", "b", "c"]}, "its own feature names"),
        ({"models": [build_solr_model(), build_solr_model()]}, {}, "has 2 models"),
        (build_xgboost_dump(), {"feature_names": FEATURE_NAMES[:2]}, "uses 'clicks'"),
        ({"objective": "multi:softprob", "splits": build_xgboost_dump()}, {}, "multi:softprob"),
        (build_stored_model("model/other", "{}"), {}, "'model/other' cannot"),
        (
            build_raw_definition(missing_as_zero=True),
            {"missing": "right"},
            '"missing_as_zero": true',
        ),
        (build_ranklib_text() + build_ranklib_text(), {}, "2 ensembles"),
        ("## Linear Regression\n1:0.5 2:0.5", {}, "not exactly one bias"),
        ({"name": "something else"}, {}, "not a known kind"),
        ("[1, 2]", {}, "not a known kind"),
        ("[" * 100_000, {}, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_ranker_rejection_names_cause(content, options, message, save_model):
    with pytest.raises(SufficeError, match=message):
        Explainer(save_model(content), **options)


def test_published_rankers_are_scored_and_explained(shared_data):
    directory = shared_data / "models"
    X = load_svmlight_file(directory / "solr-grammar" / "model1_test.txt")[0].toarray()[:300]
    text = (directory / "solr-grammar" / "model1.txt").read_text()
    trees = ElementTree.fromstring(re.sub("##.*", "", text).strip())

    def find_output(split, row):
        while split[0].tag != "output":
            split = (
                split[2]
                if float32(row[int(split[0].text) - 1]) <= float32(split[1].text)
                else split[3]
            )
        return float(split[0].text)

    expected = [0.1 * sum(find_output(tree[0], row) for tree in trees) for row in X]
    ranklib_scores = list_scores(Explainer(directory / "solr-grammar" / "model1.txt", X), X)
    assert ranklib_scores == pytest.approx(expected, abs=1e-5)
    # Solr's slack moves the few rows that lie just above a threshold.
    solr_scores = list_scores(Explainer(directory / "solr-grammar" / "model1.json", X), X)
    assert np.isclose(solr_scores, ranklib_scores, atol=1e-5).mean() > 0.95
    demo = Explainer(
        directory / "elasticsearch-demo" / "xgb-model.json",
        feature_names=directory / "elasticsearch-demo" / "featmap.txt",
    )
    assert demo.why_above([0, 9.17, 22.17], [0, 0, 0]).sufficient().features == ("tmdb_multi",)
    for path in "ranklib-tmdb/es_lambdamart_model.txt", "elasticsearch-wikimedia/xgboost-wmf.json":
        explainer = Explainer(directory / path)
        question = explainer.why_cutoff(dict.fromkeys(explainer.space.names, 1.0), 0)
        assert question.check(question.sufficient()).holds
