"""Solr's sparse logs and Vespa's responses."""

import json
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest

TOP_ARGUMENTS = "0 1 --kind check --features '' --json"


def write_solr_model(*, is_null_aware):
    """`hit` adds -10 up to 0.5, or else 10. `stars` adds 1 up to 2, or else 5, as NaN does."""

    def build_tree(feature, threshold, left, right, **keys):
        leaves = {"left": {"value": left}, "right": {"value": right}}
        return {"weight": 1, "root": {"feature": feature, "threshold": threshold} | leaves | keys}

    trees = [build_tree("hit", 0.5, -10, 10), build_tree("stars", 2, 1, 5, missing="right")]
    model = {
        "class": "org.apache.solr.ltr.model.MultipleAdditiveTreesModel",
        "features": [{"name": "hit"}, {"name": "stars"}],
        "params": {"trees": trees, "isNullSameAsZero": not is_null_aware},
    }
    Path("m.json").write_text(json.dumps(model))


def write_solr_log(logs, field_list=None):
    documents = [{"stars": 4, "[features]": log} for log in logs]  # the field is not the feature
    header = {"responseHeader": {"params": {"fl": field_list}}} if field_list else {}
    Path("r.json").write_text(json.dumps(header | {"response": {"docs": documents}}))


@pytest.mark.parametrize(
    ("is_null_aware", "logs", "options", "scores"),
    [
        (True, ["hit=1.0", "stars=1.0", "", "stars=0.0"], "", [15, -9, -5, -9]),
        (True, ["hit=1.0", "stars=1.0"], "--missing learned", [15, -9]),
        (True, ["hit=1.0", "stars=1.0"], "--absent zero", [11, -9]),
        (True, ["hit=1.0", "hit=0.25"], "", [15, -5]),
        (True, ["stars=0.0", "stars=3.0"], "", [-9, -5]),
        (True, ["hit=0.0,stars=NaN", "hit=1.0,stars=0.0"], "", [-5, 11]),
        (False, ["hit=1.0,stars=NaN", "hit=0.0,stars=1.0"], "--missing right", [15, -9]),
        (False, ["hit=1.0", "stars=3.0"], "", [11, -5]),
        (False, ["hit=1.0", "hit=0.25"], "", [11, -9]),
        (False, ["hit=1.0,x=1.0", "hit=0.25"], "", [11, -9]),
        (False, ["hit=1.0", "hit=0.0"], "--absent zero", [11, -9]),
    ],
)
def test_solr_log_uses_default_of_each_feature(run_command, is_null_aware, logs, options, scores):
    write_solr_model(is_null_aware=is_null_aware)
    write_solr_log(logs)
    assert (
        run_command(f"why-top m.json r.json {TOP_ARGUMENTS} {options}").record["question"]["scores"]
        == scores
    )


@pytest.mark.parametrize(
    ("logs", "field_list", "cause"),
    [
        (["hit=1.0", "hit=0.0"], None, "lacks 'stars'"),
        (["hit=1.0,stars=NaN", "hit=0.0,stars=1.0"], None, "pass --missing right"),
        (["stars=NaN", "stars=1.0"], None, "lacks 'hit'"),
        (["hit=1.0,rating=2.0", "hit=2.0,rating=1.0"], None, "lacks 'stars'"),
        (["hit=1.0", "hit=2.0"], "id,[features format=dense]", "lacks 'stars'"),
        (["hit=1.0", "hit=2.0"], "id,[features]", "lacks 'stars'"),
        (["", ""], None, "lacks 'hit'"),
        (["x=1.0", "y=1.0"], None, "none of the model's features"),
        (["hit=0.0", "stars=1.0"], None, "default may not be 0"),
    ],
)
def test_solr_log_with_ambiguous_defaults_is_rejected(run_command, logs, field_list, cause):
    write_solr_model(is_null_aware=False)
    write_solr_log(logs, field_list)
    assert cause in run_command(f"why-top m.json r.json {TOP_ARGUMENTS}").error_message


def test_solr_log_is_sparse_if_request_says_so(run_command):
    write_solr_model(is_null_aware=False)
    write_solr_log(["hit=1.0,x=1.0", "hit=0.5,x=1.0"], ["id", "[features format=sparse]"])
    assert run_command(f"why-top m.json r.json {TOP_ARGUMENTS}").record["question"]["scores"] == [
        11,
        -9,
    ]


@pytest.mark.parametrize("field", ["matchfeatures", "summaryfeatures", "rankfeatures"])
def test_vespa_response_gives_model_scores(run_command, field):
    values = np.random.default_rng(0).random((100, 3))
    values[::3, 1] = np.nan
    rows = pd.DataFrame(values, columns=["bm25(title)", "attribute(price)", "freshness"])
    model = lgb.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(rows, np.nansum(values, 1))
    model.booster_.save_model("m.txt")
    scores = model.predict(rows[:4]).tolist()
    logs = rows[:4].rename(columns={"freshness": "rankingExpression(freshness)"})
    tensor = {"closest(text)": {"type": "tensor(p{})", "cells": {"4": 1.0}}}
    hits = [
        {
            "id": f"index:shop/0/{index}",
            "relevance": scores[index],
            "fields": {"id": f"d{index}", "freshness": 9.0, field: log | tensor},
        }
        for index, log in enumerate(logs.replace({np.nan: None}).to_dict("records"))
    ]
    count = {"id": "group:string:a", "fields": {"count()": 4}}
    groups = [{"id": "group:root:0", "children": [count, {"id": "hitlist:", "children": hits}]}]
    for children in (hits, groups, hits + groups):
        root = {"id": "toplevel", "fields": {"totalCount": 4}, "children": children}
        Path("r.json").write_text(json.dumps({"root": root}, indent=1))
        result = run_command(f"why-top m.txt r.json d{TOP_ARGUMENTS} --id id --score relevance")
        assert result.record["question"]["scores"] == scores
        assert "match the model's on 4 rows" in result.stderr


def test_vespa_hash_is_not_an_unseen_category(run_command):
    log = {"years worked": 1.0, "test": 2.0, "degree": "BSc", "sex": -2.3e-200}
    hit = {"relevance": 1.0, "fields": {"matchfeatures": log}}
    Path("r.json").write_text(json.dumps({"root": {"children": [hit]}}))
    assert (
        "cannot take -2.3e-200"
        in run_command(f"why-top model.txt r.json {TOP_ARGUMENTS}").error_message
    )
