"""Loading: which kind of model each input becomes, and which inputs are rejected."""

import json
import pickle
import subprocess
import sys
import tracemalloc

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from suffice import Explainer, SufficeError
from suffice.exceptions import ModelReadError
from suffice.importers import detection
from suffice.importers.formats import ubjson
from suffice.importers.load import load_model
from suffice.importers.options import ImportOptions
from suffice.importers.signature import read_signature

X = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (80, 3)), columns=["a", "b", "c"])
Y = (X["a"] + X["b"] > 2).astype(int)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    model = xgb.XGBClassifier(n_estimators=3).fit(X, Y)
    model.save_model(directory / "model.json")
    model.save_model(directory / "model.ubj")
    booster = lgb.LGBMClassifier(n_estimators=3, verbose=-1).fit(X, Y).booster_
    booster.save_model(directory / "model.txt")
    return directory


@pytest.fixture
def importer_calls(monkeypatch):
    """Record the name of the importer at each import."""
    names, resolve_importer = [], detection.resolve_importer

    def record_and_resolve(name):
        names.append(name)
        return resolve_importer(name)

    monkeypatch.setattr(detection, "resolve_importer", record_and_resolve)
    return names


def get_first_score(explainer):
    return explainer.why_above(X.iloc[0], X.iloc[0]).claim.scores[0]


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(),
        xgb.XGBRanker(),
        xgb.Booster(),
        lgb.LGBMClassifier(),
        LinearRegression(),
        make_pipeline(OneHotEncoder(), LinearRegression()),
        RandomForestRegressor().predict,
    ],
)
def test_unfitted_model_is_rejected(model):
    with pytest.raises(ModelReadError, match="not fitted"):
        Explainer(model, data=X)


@pytest.mark.parametrize(
    ("model", "message"), [(None, "not a NoneType"), (LinearRegression, "is a class")]
)
def test_non_model_is_rejected(model, message):
    with pytest.raises(ModelReadError, match=message):
        Explainer(model, data=X)


def test_common_mistakes_get_specific_errors(model_directory, tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(xgb.XGBRegressor(n_estimators=1).fit(X, Y)))
    for model, data, message in [
        (tmp_path / "model.pkl", X, "is a pickle"),
        ((model_directory / "model.txt").read_text(), X, "^The model is text, not a path"),
        (X, LinearRegression().fit(X, Y), "model comes first"),
    ]:
        with pytest.raises(ModelReadError, match=message):
            Explainer(model, data)


@pytest.mark.parametrize(
    "model", [RandomForestRegressor(3), lgb.LGBMRegressor(verbose=-1), LinearRegression()]
)
def test_data_with_other_columns_is_rejected(model):
    model.fit(X, Y)
    with pytest.raises(SufficeError, match="unknown column 'label'"):
        Explainer(model, data=X.assign(label=Y))
    with pytest.raises(SufficeError, match="lacks the column 'c'"):
        Explainer(model, data=X[["a", "b"]])
    with pytest.raises(SufficeError, match="2 columns, but the model takes 3"):
        Explainer(model, data=X.to_numpy()[:, :2])


def test_subclass_is_not_imported_as_its_parent():
    class NegatedForest(RandomForestRegressor):
        def predict(self, X):
            return -1 - super().predict(X)

    model = NegatedForest(3).fit(X, Y)
    assert get_first_score(Explainer(model, data=X)) == model.predict(X)[0]


def test_black_box_is_scored_by_probability_unless_predict_is_passed():
    model = GaussianNB().fit(X, Y)
    probability = model.predict_proba(X)[0, 1]
    for source in (model, model.predict_proba):
        assert get_first_score(Explainer(source, data=X)) == pytest.approx(probability)
    assert get_first_score(Explainer(model.predict, data=X)) == model.predict(X)[0]


@pytest.mark.parametrize(
    "model", [LogisticRegression(), RandomForestClassifier(5), lgb.LGBMClassifier(verbose=-1)]
)
def test_target_is_required_unless_classes_are_conventional(model):
    for classes in ([0, 1], [-1, 1], [False, True]):
        probabilities = model.fit(X, np.array(classes)[Y]).predict_proba(X)[0]
        assert get_first_score(Explainer(model, data=X)) == pytest.approx(probabilities[1])
    for classes in (["hire", "reject"], [1, 2]):
        probabilities = model.fit(X, np.array(classes)[Y]).predict_proba(X)[0]
        with pytest.raises(SufficeError, match=f"pass `target`, one of {classes[0]!r}"):
            get_first_score(Explainer(model, data=X))
        explainer = Explainer(model, data=X, target=classes[0])
        assert get_first_score(explainer) == pytest.approx(probabilities[0])
    with pytest.raises(SufficeError, match="one of the classes 1, 2"):
        Explainer(model, data=X, target=0)


def test_target_is_rejected_for_regressor():
    with pytest.raises(SufficeError, match="Leave `target` out"):
        Explainer(LinearRegression().fit(X, Y), data=X, target=1)


def test_pipeline_receives_frame_without_data():
    by_name = make_column_transformer((OneHotEncoder(), ["a"]), remainder="passthrough")
    model = make_pipeline(by_name, LinearRegression()).fit(X, Y)
    explainer = Explainer(model, domains=dict.fromkeys("cba", range(3)))
    assert get_first_score(explainer) == pytest.approx(model.predict(X)[0])


def test_identity_preprocessor_follows_column_order_of_data():
    model = RandomForestRegressor(3).fit(X, Y)
    options = ImportOptions.from_arguments(X[["c", "a", "b"]], None, None)
    loaded = load_model(model, options, {}, None)
    assert loaded.preprocessor.is_identity
    assert loaded.space.names == ("c", "a", "b")
    codes = loaded.preprocessor.encode_rows([(0, 2, 1)])
    assert loaded.model.native_predict(codes) == model.predict(
        pd.DataFrame([[2, 1, 0]], columns=[*X])
    )


def test_source_is_read_and_imported_once(model_directory, tmp_path, importer_calls):
    path = (model_directory / "model.txt").copy_into(tmp_path)
    source = detection.detect_model(path)
    path.unlink()
    assert read_signature(source, ImportOptions()).names == ("a", "b", "c")
    assert get_first_score(Explainer(source, X)) == get_first_score(Explainer(source))
    assert len(importer_calls) == 1


def test_source_with_categories_is_imported_again_for_data():
    frame = X.assign(a=pd.Categorical.from_codes(X["a"], ["x", "y", "z"]))
    model = lgb.LGBMRegressor(verbose=-1, min_data_per_group=5).fit(frame, Y)
    source = detection.detect_model(model)
    assert read_signature(source, ImportOptions()).categories == {0: ("x", "y", "z")}
    codes = X.to_numpy(float)  # in an array, LightGBM reads codes instead of labels
    assert Explainer(source, codes).scores(codes).tolist() == model.predict(frame).tolist()


def test_ubjson_and_json_files_hold_same_document(model_directory):
    def assert_equal(binary, text):
        if isinstance(text, dict):
            assert binary.keys() == text.keys()
            binary, text = [binary[key] for key in text], list(text.values())
        if isinstance(text, list):
            for pair in zip(binary, text, strict=True):
                assert_equal(*pair)
        else:
            assert binary == (np.float32(text) if isinstance(text, float) else text)

    assert_equal(
        ubjson.loads((model_directory / "model.ubj").read_bytes()),
        json.loads((model_directory / "model.json").read_text()),
    )


@pytest.mark.parametrize("name", ["model.json", "model.txt"])
def test_file_with_bom_and_crlf_is_read(model_directory, name, tmp_path):
    text = (model_directory / name).read_text()
    if name == "model.json":
        text = json.dumps(json.loads(text), indent=2)
    (tmp_path / "saved").write_text(text, encoding="utf-8-sig", newline="\r\n")
    expected = get_first_score(Explainer(model_directory / name))
    assert get_first_score(Explainer(tmp_path / "saved")) == expected


@pytest.mark.parametrize("name", ["model.json", "model.ubj", "model.txt"])
def test_truncated_file_is_rejected(model_directory, name, tmp_path):
    content = (model_directory / name).read_bytes()
    for length in range(0, len(content) - 30, 53):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(ModelReadError, match=r"damaged|is not a|format is not"):
            Explainer(tmp_path / name)


@pytest.mark.parametrize(
    ("field", "value"), [("left_children", 0), ("left_children", 99), ("split_indices", 3)]
)
def test_tree_with_cycle_or_invalid_index_is_rejected(model_directory, field, value, tmp_path):
    document = json.loads((model_directory / "model.json").read_text())
    document["learner"]["gradient_booster"]["model"]["trees"][1][field][0] = value
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ModelReadError, match="Tree 1 of the model is damaged"):
        Explainer(tmp_path / "model.json")


def test_unknown_booster_field_is_rejected(model_directory, tmp_path):
    document = json.loads((model_directory / "model.json").read_text())
    document["learner"]["gradient_booster"]["model"]["shrink"] = [1.0, 0.5, 0.5]
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(SufficeError, match="field 'shrink'"):
        Explainer(tmp_path / "model.json")


def test_nonexistent_file_is_rejected(tmp_path):
    with pytest.raises(ModelReadError, match="No such file"):
        Explainer(tmp_path / "model.txt")


def test_files_are_read_without_importing_their_libraries(model_directory):
    program = (
        "import pathlib, sys, suffice\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir(): suffice.Explainer(path)\n"
        "print(sorted({'lightgbm', 'pandas', 'sklearn', 'xgboost'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", program, model_directory]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_tree_ensemble_keeps_one_copy_of_data():
    data = np.random.default_rng(0).random((50_000, 20))
    model = DecisionTreeRegressor(max_depth=2).fit(data[:100], data[:100, 0])
    options = ImportOptions.from_arguments(data, None, None)
    load_model(model, options, {}, None)  # imports the modules
    tracemalloc.start()
    try:
        load_model(model, options, {}, None)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.5 * data.nbytes
