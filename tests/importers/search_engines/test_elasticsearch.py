"""XGBoost dumps, as the plugin of Elasticsearch and OpenSearch scores them."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

from suffice import Explainer, SufficeError
from tests.support.importing import list_scores
from tests.support.search_engines import (
    FEATURE_NAMES,
    THRESHOLDS,
    build_xgboost_dump,
    score_plugin,
)


def test_plugin_missing_as_zero_keeps_fingerprint_of_plain_dump(save_model):
    expected = str(Explainer(save_model(build_xgboost_dump())).bound_model.provenance.fingerprint)
    flagged = Explainer(save_model({"missing_as_zero": True, "splits": build_xgboost_dump()}))
    assert flagged.bound_model.provenance.fingerprint == expected


def test_plugin_dump_matches_booster_without_base_score(tmp_path):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((200, 3)) < 0.1, np.nan, rng.normal(size=(200, 3)))
    X = pd.DataFrame(values, columns=FEATURE_NAMES)
    model = xgb.XGBRegressor(n_estimators=8, base_score=0).fit(X, X.fillna(3).sum(axis=1))
    booster, path = model.get_booster(), tmp_path / "dump.json"
    booster.dump_model(path, dump_format="json")
    wider = X[FEATURE_NAMES[::-1]].assign(other=1)
    assert (
        list_scores(Explainer(path, wider, missing="learned"), wider)
        == booster.inplace_predict(X).tolist()
    )
    with pytest.raises(SufficeError, match="pass `missing`, one of 'zero'"):
        Explainer(path, X)
    with pytest.raises(SufficeError, match="`data` does not"):
        Explainer(path, X.to_numpy())
    with pytest.raises(SufficeError, match="does not give the order"):
        Explainer(path).why_cutoff([0, 0, 0], 0)
    assert Explainer(path).why_cutoff(X.dropna().iloc[0], 0).sufficient().optimal


def test_plugin_dump_accepts_swapped_children(save_model):
    def swap_children(node):
        if "leaf" in node:
            return node
        return node | {"children": [swap_children(child) for child in node["children"][::-1]]}

    rows = np.random.default_rng(0).choice(THRESHOLDS, (40, 3))
    explainer = Explainer(
        save_model([*map(swap_children, build_xgboost_dump())]), feature_names=FEATURE_NAMES
    )
    assert list_scores(explainer, rows) == list(map(score_plugin, rows))
