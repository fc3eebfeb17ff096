"""Raw scores whose scale, bias or link only the optional libraries have."""

import catboost as cb
import numpy as np
import onnx
import pytest
from scipy.special import logit
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

from suffice import Explainer
from tests.support.shapley import assert_matches_brute_force

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("target", [0, 1])
def test_catboost_attribution_includes_scale_and_bias(target, rows, targets):
    model = cb.CatBoostClassifier(9, depth=3, verbose=0, allow_writing_files=False, thread_count=1)
    model.fit(rows, (targets > np.median(targets)).astype(int)).set_scale_and_bias(0.3, [0.7])

    def predict(table):
        return (2 * target - 1) * model.predict(table, prediction_type="RawFormulaVal")

    question = Explainer(model, rows[:20], target=target).why_cutoff(rows[0], 0.5)
    attribution = question.compute_attribution()
    assert attribution.units == f"log-odds of class {target}"
    assert_matches_brute_force(attribution, predict, rows[0], rows[:20])


@pytest.mark.parametrize(
    ("model_type", "inverse_link", "measure"),
    [
        (RandomForestClassifier, np.asarray, "probability"),
        (GradientBoostingClassifier, logit, "log-odds"),
    ],
)
def test_onnx_attribution_is_of_first_class(
    model_type, inverse_link, measure, rows, targets, tmp_path
):
    rows, path = rows.astype(np.float32), tmp_path / "model.onnx"
    model = model_type(n_estimators=5, max_depth=3, random_state=0)
    onnx.save(to_onnx(model.fit(rows, (targets > np.median(targets)).astype(int)), rows), path)

    def predict(table):
        return inverse_link(model.predict_proba(table)[:, 0])

    attribution = (
        Explainer(path, rows[:20], target=0).why_cutoff(rows[0], 0.5).compute_attribution()
    )
    assert attribution.units == f"{measure} of class 0"
    assert_matches_brute_force(attribution, predict, rows[0], rows[:20])
