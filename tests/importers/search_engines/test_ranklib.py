"""RankLib's linear models, forests and numbered features."""

import numpy as np
import pandas as pd
import pytest

from suffice import Explainer
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force
from tests.support.importing import list_scores
from tests.support.search_engines import (
    PLUGIN_NORMALIZERS,
    THRESHOLDS,
    build_ranklib_forest,
    build_ranklib_text,
    build_stored_model,
    normalize_row,
    score_ranklib,
    score_ranklib_forest,
)


@pytest.mark.parametrize(
    ("text", "bias"),
    [
        ("## Coordinate Ascent\n## Restart = 2\n3:3 1:1.0 2:-2.5E-1d 1:0.5 # note", 0),
        ("## Linear Regression\n## Lambda = 1.0E-10\n0:-4.0 1:1.5 2:-0.25 3:3.0 ", -4),
    ],
    ids=["Coordinate Ascent", "Linear Regression"],
)
def test_ranklib_linear_model_matches_dot_product(text, bias, save_model):
    weights, rows = [1.5, -0.25, 3], np.array([[1, 2, 3], [0, np.nan, 9.5]])
    expected = np.nan_to_num(rows) @ weights + bias
    assert list_scores(Explainer(save_model(text), rows), rows) == pytest.approx(expected)
    stored = build_stored_model("model/ranklib", text, feature_normalizers=PLUGIN_NORMALIZERS)
    expected = [np.dot(normalize_row(np.nan_to_num(row)), weights) + bias for row in rows]
    assert list_scores(Explainer(save_model(stored), rows), rows) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("bag_size", [1, 4])
def test_ranklib_forest_proofs_match_brute_force(bag_size, save_model):
    def score_rows(rows):
        return np.array([score_ranklib_forest(np.array(row, float), bag_size) for row in rows])

    explainer = Explainer(
        save_model(build_ranklib_forest(bag_size)), pd.DataFrame(np.zeros((1, 3)))
    )
    assert_pairs_match_brute_force(
        explainer, BruteForceScorer([[*THRESHOLDS, 99.0]] * 3, score_rows), score_rows
    )


def test_ranklib_resolves_feature_names(save_model, tmp_path):
    path, row = save_model(build_ranklib_text()), [0.2, -1, 5]
    (tmp_path / "map").write_text("0\ttitle\tq\n1\tbody text\tq\n\n2 clicks int\n", "utf-8-sig")
    for options, names in [
        ({}, (1, 2, 3)),
        ({"data": np.zeros((1, 5))}, (1, 2, 3, 4, 5)),
        ({"data": pd.DataFrame([row])}, (0, 1, 2)),
        ({"feature_names": tmp_path / "map"}, ("title", "body text", "clicks")),
    ]:
        explainer = Explainer(path, **options)
        assert explainer.space.names == names
        assert list_scores(explainer, [[*row, 0, 0][: len(names)]]) == [score_ranklib(row)]
    reversed_frame = pd.DataFrame([row[::-1]], columns=["3", "2", "1"])
    assert list_scores(Explainer(path, reversed_frame), reversed_frame) == [score_ranklib(row)]
