"""The XGBoost importer: categories, missing markers, DART, rankers and older files."""

import json
from functools import partial
from itertools import accumulate

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import suffice
from suffice import Explainer, Range, SufficeError
from suffice.exceptions import MissingCategoriesError
from tests.support.brute_force import BruteForceScorer, assert_pairs_match_brute_force
from tests.support.importing import list_scores
from tests.support.tree_models import (
    fit_model,
    make_product_data,
    make_product_frame,
    make_product_series,
    make_scorer,
    make_tabular_data,
    make_training_data,
    make_xgboost,
)

ROWS, TARGET, CLASSES = make_tabular_data()
FRAME = pd.DataFrame(ROWS, columns=[*"abc"])
build_regressor = partial(xgb.XGBRegressor, n_estimators=4, max_depth=3, n_jobs=1)
MARKED_ROWS = np.nan_to_num(ROWS, nan=0.5)
QUERY_FRAME = FRAME.assign(qid=np.arange(300) // 10)[["a", "qid", "b", "c"]]


def test_xgboost_rejects_unseen_category():
    X, y, _ = make_product_data()
    row = [1.0, "pink", True, 10]
    model = make_xgboost(xgb.XGBRegressor, enable_categorical=True).fit(X, y)
    with pytest.raises(SufficeError, match="cannot take 'pink' for 'color'"):
        Explainer(model, data=X).why_above(row, row)


def test_xgboost_decodes_non_ascii_categories(save_model):
    colors = ["éé", "grün", "青", "ab"]
    X, y, values = make_product_data(colors)
    model = make_xgboost(xgb.XGBRegressor, enable_categorical=True, max_cat_to_onehot=1).fit(X, y)

    def score_rows(rows):
        return model.predict(make_product_frame(rows, colors))

    assert_pairs_match_brute_force(
        Explainer(model, data=X),
        BruteForceScorer(values, score_rows),
        score_rows,
        pairs=2,
        as_row=make_product_series,
    )
    assert Explainer(model).scores(X).tolist() == model.predict(X).tolist()

    # Before 3.5, the offsets count characters, and the bytes are truncated to that length.
    document = json.loads(model.get_booster().save_raw("json"))
    encodings = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
    stored = encodings[X.columns.get_loc("color")]
    stored["offsets"] = [0, *accumulate(map(len, X["color"].cat.categories))]
    stored["values"] = stored.pop("utf8_bytes")[: stored["offsets"][-1]]
    path = save_model(document)
    assert Explainer(path, X).scores(X).tolist() == model.predict(X).tolist()
    with pytest.raises(MissingCategoriesError, match="non-ASCII categories of 'color'"):
        Explainer(path)


def test_xgboost_logitraw_classifier_keeps_its_class_boundary():
    X, y = make_training_data()
    model = make_xgboost(xgb.XGBClassifier, objective="binary:logitraw", learning_rate=0.05)
    model.fit(X, y > 0)
    explainer = Explainer(model, X)
    assert [explainer.why_class(row).claim.label for row in X] == model.predict(X).tolist()
    assert (model.predict(X) != (model.predict_proba(X)[:, 1] > 0.5)).any()


def test_xgboost_file_before_3_5_applies_missing_to_categories(tmp_path):
    rows = pd.DataFrame({"kind": pd.Categorical([*"abc", None] * 20)})
    model = make_xgboost(xgb.XGBRegressor, enable_categorical=True).fit(rows, [0, 1, 2, 9] * 20)
    document, path = json.loads(model.get_booster().save_raw("json")), tmp_path / "model.json"
    for version, first_row in ([3, 4, 1], 3), ([3, 5, 0], 0):
        path.write_text(json.dumps(document | {"version": version}))
        assert Explainer(path, missing=0).scores(rows[:1])[0] == model.predict(rows)[first_row]


def test_xgboost_missing_marker_in_range_matches_brute_force():
    X, y = make_training_data(missing=False)
    model = fit_model(make_xgboost(xgb.XGBRegressor, missing=0), X, y)
    explainer = Explainer(model, domains=dict.fromkeys(range(4), Range(0, 1, integer=True)))
    assert_pairs_match_brute_force(
        explainer, BruteForceScorer([[0, 1]] * 4, make_scorer(model)), make_scorer(model)
    )


def test_xgboost_file_without_categories_requires_data(tmp_path):
    X, y, _ = make_product_data()
    model = make_xgboost(xgb.XGBRegressor, enable_categorical=True).fit(X, y)
    document = json.loads(model.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]  # as before version 3.1
    (tmp_path / "old.json").write_text(json.dumps(document))
    with pytest.raises(MissingCategoriesError, match="does not record the categories of 'color'"):
        Explainer(tmp_path / "old.json")
    question = Explainer(tmp_path / "old.json", data=X).why_above(X[:1], X[:1])
    assert question.claim.scores[0] == model.predict(X[:1])[0]


@pytest.mark.parametrize("class_count", [2, 3])
def test_xgboost_dart_matches_wrapper_and_booster(class_count, tmp_path):
    X, y = make_training_data()
    model = make_xgboost(xgb.XGBClassifier, booster="dart", rate_drop=0.4)
    booster = model.fit(X, np.digitize(y, [1, -1][: class_count - 1])).get_booster()
    booster.save_model(tmp_path / "booster.json")
    model.save_model(tmp_path / "wrapper.json")
    for sources, expected in [
        ((model, tmp_path / "wrapper.json"), model.predict_proba(X)),
        ((booster, tmp_path / "booster.json"), booster.predict(xgb.DMatrix(X))),
    ]:
        for source in sources:
            scores = Explainer(source, target=class_count - 1).why_top(X, 0, 1).claim.scores
            assert list(scores) == expected.reshape(len(X), -1)[:, -1].tolist()


def test_xgboost_missing_marker_with_categories_matches_library():
    X, y = make_training_data(missing=False)
    frame = pd.DataFrame(
        {"kind": pd.Categorical(np.digitize(X[:, 0], [-0.5, 0.05, 0.5])), "x": X[:, 3]}
    )
    model = make_xgboost(xgb.XGBRegressor, enable_categorical=True, missing=0).fit(frame, y)
    assert list_scores(Explainer(model, frame), frame) == model.predict(frame).tolist()


def test_xgboost_survival_times_match_library():
    X, y = make_training_data(missing=False)
    times = xgb.DMatrix(X, label_lower_bound=np.exp(y), label_upper_bound=np.exp(y) + 1)
    booster = xgb.train({"objective": "survival:aft"}, times, 5)
    assert list_scores(Explainer(booster), X) == booster.predict(times).tolist()


def convert_to_version_1(model, **wrapper_attributes):
    document = json.loads(model.get_booster().save_raw("json"))
    document["learner"]["attributes"]["scikit_learn"] = json.dumps(wrapper_attributes)
    return document


def test_xgboost_1_file_keeps_missing(save_model):
    model = build_regressor(missing=0.5).fit(MARKED_ROWS, TARGET)
    explainer = Explainer(save_model(convert_to_version_1(model, missing=0.5)))
    assert explainer.scores(MARKED_ROWS).tolist() == model.predict(MARKED_ROWS).tolist()


@pytest.mark.parametrize("labels", [["no", "yes"], [3, 5, 9]], ids=str)
def test_xgboost_1_file_keeps_classes(save_model, labels):
    model = xgb.XGBClassifier(n_estimators=3, n_jobs=1).fit(ROWS, CLASSES % len(labels))
    explainer = Explainer(save_model(convert_to_version_1(model, missing=np.nan, classes_=labels)))
    predicted = [explainer.why_class(row).claim.label for row in ROWS[::20]]
    assert predicted == [labels[index] for index in model.predict(ROWS[::20])]


def test_xgboost_1_forest_stops_at_best_tree_limit(save_model):
    model = build_regressor(num_parallel_tree=3).fit(ROWS, TARGET)
    document = convert_to_version_1(model)
    learner = document["learner"]
    del learner["gradient_booster"]["model"]["gbtree_model_param"]["num_parallel_tree"]
    learner["attributes"] |= {"best_iteration": "1", "best_ntree_limit": "6"}
    expected = model.predict(ROWS, iteration_range=(0, 2))
    assert Explainer(save_model(document)).scores(ROWS).tolist() == expected.tolist()


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_xgboost_file_accepts_missing_marker(save_model, raw_format):
    model = build_regressor(missing=0.5).fit(MARKED_ROWS, TARGET)
    path = save_model(bytes(model.get_booster().save_raw(raw_format)))
    expected = model.predict(MARKED_ROWS)
    explainer = Explainer(path, missing=0.5)
    assert explainer.scores(MARKED_ROWS).tolist() == expected.tolist()
    fingerprint = Explainer(model).bound_model.provenance.fingerprint
    assert explainer.bound_model.provenance.fingerprint == fingerprint
    assert Explainer(path).scores(MARKED_ROWS).tolist() != expected.tolist()


def test_xgboost_booster_accepts_missing_marker_and_record_verifies():
    model = build_regressor(missing=0.5).fit(MARKED_ROWS, TARGET)
    explainer = Explainer(model.get_booster(), missing=np.float32(0.5))
    assert explainer.scores(MARKED_ROWS).tolist() == model.predict(MARKED_ROWS).tolist()
    record = explainer.why_cutoff(MARKED_ROWS[0], 1).sufficient().to_json()
    assert suffice.verify(record, model.get_booster()).holds
    with pytest.raises(SufficeError, match="only for XGBoost's own file or Booster"):
        Explainer(model, missing=0.5)


@pytest.mark.parametrize("missing", [np.nan, np.inf, True, "0", "zero"], ids=repr)
def test_xgboost_file_rejects_other_missing(save_model, missing):
    path = save_model(bytes(build_regressor().fit(ROWS, TARGET).get_booster().save_raw("json")))
    with pytest.raises(SufficeError, match=r"`missing` (must be|is for)"):
        Explainer(path, missing=missing)


@pytest.mark.parametrize("source", ["in_memory", "file", "polars", "no data"])
def test_xgboost_ranker_ignores_qid_column(save_model, tmp_path, source):
    model = xgb.XGBRanker(n_estimators=4, n_jobs=1).fit(QUERY_FRAME, CLASSES)
    expected = model.predict(QUERY_FRAME)
    path = save_model(bytes(model.get_booster().save_raw("json")))
    data = None if source == "no data" else QUERY_FRAME
    if source == "polars":
        data = pl.DataFrame(QUERY_FRAME.to_dict("list"))
    explainer = Explainer(path if source == "file" else model, data)
    assert explainer.space.names == ("a", "b", "c")
    for items in QUERY_FRAME, FRAME:
        assert explainer.scores(items).tolist() == expected.tolist()
    question = explainer.why_cutoff(QUERY_FRAME.iloc[50], float(expected[50]))
    assert question.error([], over=QUERY_FRAME).value == np.mean(expected < expected[50])
    (changed,) = question.check([]).counterexample
    assert changed.qid == 5
    assert model.predict(changed.to_frame().T)[0] < expected[50]
    question.sufficient().to_json(tmp_path / "record.json")
    assert suffice.verify(tmp_path / "record.json", model).holds


def test_xgboost_ranker_in_pipeline_ignores_qid_column():
    scaler = StandardScaler().set_output(transform="pandas")
    scaled = scaler.fit_transform(QUERY_FRAME).assign(qid=QUERY_FRAME.qid)
    model = make_pipeline(scaler, xgb.XGBRanker(n_estimators=4, n_jobs=1).fit(scaled, CLASSES))
    expected = model.predict(QUERY_FRAME).tolist()
    assert Explainer(model, QUERY_FRAME).scores(QUERY_FRAME).tolist() == expected


def test_xgboost_regressor_rejects_qid_column():
    with pytest.raises(SufficeError, match="unknown column 'qid'"):
        Explainer(build_regressor().fit(FRAME, TARGET), QUERY_FRAME)
