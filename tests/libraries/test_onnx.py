"""The ONNX importer, against ONNX Runtime on one thread."""

from functools import partial

import catboost as cb
import lightgbm as lgb
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pytest
import torch
import xgboost as xgb
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from suffice import Explainer, SufficeError
from tests.support.importing import (
    assert_network_matches_library,
    list_classes,
    list_flagged_features,
    list_scores,
    sample_near_thresholds,
)

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL_ENSEMBLE = {"n_estimators": 9, "max_depth": 3, "random_state": 0}


def run_onnx_runtime(path, rows):
    """Return the labels, if there are any, and a matrix with a column for each score."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    *labels, scores = session.run(None, {session.get_inputs()[0].name: rows})
    scores = [list(row.values()) for row in scores] if isinstance(scores, list) else scores
    return np.ravel(labels).tolist(), np.reshape(scores, (len(rows), -1)).astype(float)


def predict_first_score(path, rows):
    return run_onnx_runtime(path, rows)[1][:, 0]


def export_model(model, rows, path):
    input_types = [("x", FloatTensorType([None, 4]))]
    if isinstance(model, cb.CatBoost):
        model.save_model(str(path), format="onnx")
    elif isinstance(model, xgb.XGBModel):
        onnx.save(onnxmltools.convert_xgboost(model, initial_types=input_types), path)
    elif isinstance(model, lgb.LGBMModel):
        onnx.save(onnxmltools.convert_lightgbm(model, initial_types=input_types), path)
    else:
        onnx.save(to_onnx(model, rows), path)
    return path


def save_graph(nodes, path, dtype=TensorProto.FLOAT, constants=(), outputs=("y",)):
    source = helper.make_tensor_value_info("x", dtype, [None, 4])
    output_infos = [helper.make_tensor_value_info(name, dtype, None) for name in outputs]
    tensors = [numpy_helper.from_array(np.float32(value), name) for name, value in constants]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 5)]
    graph = helper.make_graph(nodes, "example", [source], output_infos, tensors)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


@pytest.mark.parametrize("class_count", [1, 2, 3])
@pytest.mark.parametrize(
    "make_model",
    [
        lambda suffix: getattr(ensemble, f"RandomForest{suffix}")(**SMALL_ENSEMBLE),
        lambda suffix: getattr(ensemble, f"GradientBoosting{suffix}")(**SMALL_ENSEMBLE),
        lambda suffix: make_pipeline(
            StandardScaler(), getattr(ensemble, f"ExtraTrees{suffix}")(**SMALL_ENSEMBLE)
        ),
        lambda suffix: getattr(xgb, f"XGB{suffix}")(**SMALL_ENSEMBLE),
        lambda suffix: getattr(lgb, f"LGBM{suffix}")(**SMALL_ENSEMBLE, verbose=-1),
        lambda suffix: getattr(cb, f"CatBoost{suffix}")(
            **SMALL_ENSEMBLE, verbose=0, allow_writing_files=False
        ),
    ],
    ids=["forest", "boosting", "scaled", "xgboost", "lightgbm", "catboost"],
)
def test_onnx_trees_match_runtime_exactly(make_model, class_count, rows, targets, tmp_path):
    model = make_model("Classifier" if class_count > 1 else "Regressor")
    model.fit(
        rows, np.digitize(targets, [-1, 0][: class_count - 1]) if class_count > 1 else targets
    )
    path = export_model(model, rows, tmp_path / "model")
    for target in range(class_count):
        explainer = Explainer(path, target=target if class_count > 1 else None)
        samples = sample_near_thresholds(explainer, rows)
        samples[::7, 1] = np.nan
        labels, scores = run_onnx_runtime(path, samples)
        assert list_scores(explainer, samples) == scores[:, target].tolist()
    assert class_count == 1 or list_classes(explainer, samples[:80]) == labels[:80]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", [0, 1])
def test_onnx_opset_5_modes_match_runtime(dtype, aggregate, rows, tmp_path):
    rng, count = np.random.default_rng(0), 21
    modes = np.arange(count) % 7
    position = np.arange(count) % 3  # a root, with two splits under it
    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        aggregate_function=aggregate,
        tree_roots=range(0, count, 3),
        nodes_modes=numpy_helper.from_array(modes.astype(np.uint8)),
        nodes_featureids=np.where(modes < 4, rng.integers(3, size=count), 3),
        nodes_splits=numpy_helper.from_array(
            np.where(modes < 4, rows[:count, 0], position).astype(dtype)
        ),
        nodes_missing_value_tracks_true=(np.arange(count) // 7 + aggregate) % 2,
        nodes_trueleafs=(position > 0) * 1,
        nodes_falseleafs=(position > 0) * 1,
        nodes_truenodeids=np.where(position, 2 * np.arange(count), np.arange(count) + 1),
        nodes_falsenodeids=np.where(position, 2 * np.arange(count) + 1, np.arange(count) + 2),
        membership_values=numpy_helper.from_array(dtype([0, 2, np.nan, 1, np.nan, 3, 4, np.nan])),
        leaf_targetids=[0] * 2 * count,
        leaf_weights=numpy_helper.from_array(rng.normal(size=2 * count).astype(dtype)),
    )
    path = save_graph([node], tmp_path / "model", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    samples = np.column_stack([rng.choice(rows[:count, 0], (400, 3)), rng.integers(7, size=400)])
    samples = np.where(rng.random(samples.shape) < 0.1, np.nan, samples).astype(dtype)
    for source in (path, onnx.load(path)):
        assert (
            list_scores(Explainer(source), samples) == predict_first_score(path, samples).tolist()
        )


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (MLPRegressor(hidden_layer_sizes=(6, 5), max_iter=20, random_state=0), 1),
        (make_pipeline(StandardScaler(), linear_model.Ridge()), 1),
        *(
            (MLPClassifier((6, 5), max_iter=50, learning_rate_init=0.02, random_state=0), count)
            for count in (2, 3)
        ),
        *(
            (make_pipeline(StandardScaler(), linear_model.LogisticRegression()), count)
            for count in (2, 3)
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_onnx_sklearn_network_matches_runtime(model, class_count, rows, targets, tmp_path):
    model.fit(
        rows,
        np.array([*"abc"])[np.digitize(targets, [-1, 0][: class_count - 1])]
        if class_count > 1
        else targets,
    )
    path = export_model(model, rows, tmp_path / "model")
    explainer = Explainer(path, rows, target="a" if class_count > 1 else None)
    assert_network_matches_library(explainer, partial(predict_first_score, path), rows)
    assert (
        class_count == 1
        or list_classes(explainer, rows[:50]) == run_onnx_runtime(path, rows[:50])[0]
    )


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_torch_network_matches_runtime(dynamo, rows, tmp_path):
    torch.manual_seed(0)
    hidden = nn.Linear(4, 80), nn.LeakyReLU(), nn.BatchNorm1d(80), nn.Dropout(), nn.Linear(80, 5)
    module = nn.Sequential(nn.Flatten(), *hidden, nn.PReLU(), nn.Linear(5, 1), nn.Sigmoid())
    module(torch.tensor(rows))
    path, source = tmp_path / "model", (torch.tensor(rows),)
    shapes = {"dynamic_shapes": ({0: "rows"},)} if dynamo else {"dynamic_axes": {"x": [0]}}
    torch.onnx.export(module.eval(), source, path, dynamo=dynamo, input_names=["x"], **shapes)
    assert_network_matches_library(Explainer(path, rows), partial(predict_first_score, path), rows)
    if dynamo:
        (tmp_path / "model.data").unlink()
        with pytest.raises(
            SufficeError, match=r"'model\.data', which is not in the model file's directory"
        ):
            Explainer(path, rows)


def test_onnx_reads_external_weights_only_from_model_directory(rows, tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    path = save_graph(nodes, tmp_path / "model", constants=[("w", [[1], [2], [-1], [3]])])
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    expected = predict_first_score(path, rows)
    assert list_scores(Explainer(path, rows), rows) == pytest.approx(expected, abs=1e-5)
    (tmp_path / "other").mkdir()
    with pytest.raises(SufficeError, match="'w', which is not in the model file's directory"):
        Explainer(path.rename(tmp_path / "other" / "model"), rows)


def test_onnx_error_bound_covers_runtime_sigmoid(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["z"]),
        helper.make_node("Sigmoid", ["z"], ["y"]),
    ]
    path = save_graph(nodes, tmp_path / "model", constants=[("w", np.eye(4, 1))])
    line = np.linspace(-30, 30, 200_001, dtype=np.float32)[:, None].repeat(4, axis=1)
    error_bound = Explainer(path, line).bound_model.engine.rounding
    actual = predict_first_score(path, line)
    exact = 1 / (1 + np.exp(-line[:, 0].astype(float)))
    assert (abs(actual - exact) <= error_bound.relative * exact + error_bound.absolute).all()


@pytest.mark.parametrize(
    ("steps", "outputs", "message"),
    [
        ([("Tanh", "z")], ["y"], "Tanh"),
        ([("Add", "z", "z")], ["y"], "Add, at its position"),
        ([("Div", "one", "z")], ["y"], "`div`"),
        ([("Sigmoid", "z"), ("Sub", "one", "y")], ["yy"], "An output"),
        ([("Sigmoid", "z"), ("Relu", "y")], ["yy"], "Relu, at its position"),
        ([("Relu", "z"), ("Relu", "z")], ["yy"], "Relu, at its position"),
        ([("Relu", "z")], ["z"], "An output"),
    ],
)
def test_onnx_rejects_unsupported_graph(steps, outputs, message, rows, tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"])]
    nodes += [
        helper.make_node(op_type, inputs, ["y" * number])
        for number, (op_type, *inputs) in enumerate(steps, 1)
    ]
    path = save_graph(
        nodes, tmp_path / "model", constants=[("w", np.ones((4, 1))), ("one", 1)], outputs=outputs
    )
    for source in (path, onnx.load(path)):
        with pytest.raises(SufficeError, match=f"{message}.*cannot be followed"):
            Explainer(source, rows)


def test_onnx_rejects_truncated_file(rows, targets, tmp_path):
    path = export_model(
        ensemble.RandomForestRegressor(**SMALL_ENSEMBLE).fit(rows, targets),
        rows,
        tmp_path / "model",
    )
    content = path.read_bytes()
    for size in range(3, len(content) - 30, 97):
        path.write_bytes(content[:size])
        with pytest.raises(SufficeError, match="damaged"):
            Explainer(path)


def test_onnx_batch_normalization_uses_epsilon(rows, tmp_path):
    nodes = [
        helper.make_node("BatchNormalization", ["x", *["one"] * 4], ["h"], epsilon=0.5),
        helper.make_node("MatMul", ["h", "w"], ["y"]),
    ]
    constants = [("one", np.ones(4)), ("w", [[1], [2], [-1], [3]])]
    path = save_graph(nodes, tmp_path / "model", constants=constants)
    expected = predict_first_score(path, rows)
    assert list_scores(Explainer(path, rows), rows) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        xgb.XGBRegressor(**SMALL_ENSEMBLE, n_jobs=1),
        lgb.LGBMRegressor(**SMALL_ENSEMBLE, n_jobs=1, verbose=-1),
    ],
    ids=["xgboost", "lightgbm"],
)
def test_onnx_flags_missing_distinct_from_numbers(model, rows, targets, tmp_path):
    masked = rows.copy()
    masked[::4, 0] = np.nan
    for data, expected in (rows, []), (masked, [0]):
        path = export_model(model.fit(data, targets), data, tmp_path / "model.onnx")
        assert list_flagged_features(path) == expected
