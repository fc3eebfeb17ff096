"""Property-based tests of the optional libraries: random models and corrupted files."""

import functools
from types import SimpleNamespace

import catboost as cb
import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.neural_network import MLPClassifier

from tests.support.corruption import assert_rejected_or_usable
from tests.support.edge_cases import (
    assert_network_agrees,
    assert_trees_agree,
    draw_training_set,
    seeds,
)

pytestmark = pytest.mark.filterwarnings("ignore")
CATBOOST_OPTIONS = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
tree_counts = st.sampled_from([4, 1, 11])
hidden_layer_sizes = st.sampled_from([(5,), (), (6, 4)])


def wrap_as_estimator(predict, class_count):
    """Return an estimator for a function that gives one column per class, or one score."""
    if not class_count:
        return SimpleNamespace(predict=predict)
    return SimpleNamespace(predict_proba=predict, predict=lambda rows: predict(rows).argmax(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("is_saved", [False, True])
@given(
    draw_training_set(classes=(0, 2)), tree_counts, st.sampled_from(["SymmetricTree", "Depthwise"])
)
def test_random_catboost_model_matches_brute_force(
    tmp_path, is_saved, training_set, tree_count, policy
):
    estimator_type = cb.CatBoostClassifier if training_set.class_count else cb.CatBoostRegressor
    source = model = estimator_type(
        iterations=tree_count, depth=3, grow_policy=policy, **CATBOOST_OPTIONS
    )
    try:
        model.fit(training_set.X, training_set.y)
    except cb.CatBoostError:  # every column, or the target, is constant
        assume(False)
    if is_saved:
        source = tmp_path / "model"
        model.save_model(str(source))
    assert_trees_agree(source, model, training_set)


@pytest.mark.slow
@given(
    draw_training_set(missing=False),
    tree_counts,
    st.sampled_from(["RandomForest", "GradientBoosting"]),
)
def test_random_onnx_trees_match_brute_force(tmp_path, training_set, tree_count, family):
    estimator_type = getattr(
        ensemble, family + ("Classifier" if training_set.class_count else "Regressor")
    )
    estimator = estimator_type(n_estimators=tree_count, max_depth=3, random_state=0).fit(
        training_set.X, training_set.y
    )
    # The runtime treats two classes with no negative leaf specially, which is not supported.
    assume(
        training_set.class_count != 2
        or np.ptp(estimator.predict_proba(training_set.X), axis=0).any()
    )
    options = {"zipmap": False} if training_set.class_count else None
    path = tmp_path / "model"
    onnx.save(to_onnx(estimator, np.float32(training_set.X), options=options), path)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, session_options)

    def run_session(output_index, rows):
        return session.run(None, {"X": np.float32(rows)})[output_index]

    model = SimpleNamespace(
        predict=functools.partial(run_session, 0), predict_proba=functools.partial(run_session, 1)
    )
    assert_trees_agree(path, model, training_set, include_missing=False)


@pytest.mark.slow
@given(draw_training_set(missing=False, extreme=False), hidden_layer_sizes, seeds)
def test_random_torch_module_matches_brute_force(training_set, hidden_sizes, seed):
    torch.manual_seed(seed)
    sizes, layers = (training_set.X.shape[1], *hidden_sizes), []
    for inputs, units in zip(sizes, hidden_sizes, strict=False):
        layers += torch.nn.Linear(inputs, units), torch.nn.LeakyReLU(seed % 3 / 10)
    layers.append(torch.nn.Linear(sizes[-1], training_set.class_count or 1))
    if training_set.class_count:
        layers.append(torch.nn.Softmax(1))
    module = torch.nn.Sequential(*layers)
    model = wrap_as_estimator(
        lambda rows: module(torch.tensor(rows).float()).numpy(force=True), training_set.class_count
    )
    assert_network_agrees(module, model, training_set, tolerance=1e-3)


@pytest.mark.slow
@given(draw_training_set(missing=False, extreme=False), hidden_layer_sizes, seeds)
def test_random_keras_model_and_export_match_brute_force(
    tmp_path, training_set, hidden_sizes, seed
):
    keras.utils.set_random_seed(seed)
    output_layer = keras.layers.Dense(
        training_set.class_count or 1, "softmax" if training_set.class_count else None
    )
    layers = [
        keras.layers.Dense(units, "relu", bias_initializer="uniform") for units in hidden_sizes
    ]
    source = network = keras.Sequential(
        [keras.Input(training_set.X.shape[1:]), *layers, output_layer]
    )
    model = wrap_as_estimator(
        lambda rows: network(np.float32(rows)).numpy(force=True), training_set.class_count
    )
    if seed % 2:
        model.predict(training_set.X)
        source = tmp_path / "model.onnx"
        network.export(source, format="onnx", verbose=False)
    assert_network_agrees(source, model, training_set, tolerance=1e-3)


@functools.cache
def build_model_file(name, directory):
    X = np.random.default_rng(0).integers(5, size=(99, 3)).astype(np.float32)
    y, path = X.sum(axis=1).astype(int) % 3, directory / name
    if name.startswith("onnx"):
        forest = ensemble.RandomForestClassifier(2, max_depth=2, random_state=0)
        model = forest if name == "onnx trees" else MLPClassifier((2,), random_state=0)
        return to_onnx(model.fit(X, y), X).SerializeToString()
    model = cb.CatBoostClassifier(iterations=2, depth=2, **CATBOOST_OPTIONS).fit(X, y)
    for key in {*model.get_metadata()} - {"params", "class_params"}:
        del model.get_metadata()[key]
    model.save_model(str(path), format=name)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["cbm", "json", "onnx trees", "onnx network"])
@given(seeds)
def test_corrupted_file_is_rejected_or_usable(tmp_path, name, seed):
    options = {"data": np.eye(3)} if name == "onnx network" else {}
    assert_rejected_or_usable(
        build_model_file(name, tmp_path), seed, tmp_path / "damaged", **options
    )
