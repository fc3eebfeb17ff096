"""The PyTorch and Keras importers, against the libraries' own predictions."""

import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import torch
from keras import layers
from torch import nn

from suffice import Explainer, SufficeError
from suffice.models import change_detection
from tests.support.importing import assert_network_matches_library, list_classes, list_scores


class CustomModule(nn.Module):
    def __init__(self, postprocess=lambda x: x.squeeze(-1)):
        super().__init__()
        self.first, self.second, self.postprocess = nn.Linear(4, 8), nn.Linear(8, 1), postprocess

    def forward(self, x):
        x = nn.functional.dropout(nn.functional.relu(self.first(x)), 0.5, self.training)
        return self.postprocess(self.second(nn.functional.leaky_relu(x, 0.3)))


class ScaledModule(CustomModule):
    def __init__(self):
        super().__init__(lambda x: 2 - x.view(-1))
        self.register_buffer("mean", torch.arange(4.0))

    def forward(self, x):
        x = x.view(x.size(0), -1).float().reshape(x.shape[0], 4)
        return super().forward((x - self.mean) / 3).view(-1, 1)


class NegatedSequential(nn.Sequential):
    def forward(self, x):
        return -super().forward(x)


def build_module(*last_layers, width=1):
    hidden = (
        nn.Linear(4, 9),
        nn.BatchNorm1d(9),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(9, 6),
        nn.LeakyReLU(0.2),
    )
    return nn.Sequential(
        nn.Sequential(*hidden), nn.BatchNorm1d(6), nn.Linear(6, width), *last_layers
    )


def make_torch_scorer(module, column=0):
    def score_rows(rows):
        with torch.no_grad():
            return module.eval()(torch.tensor(rows)).numpy().reshape(len(rows), -1)[:, column]

    return score_rows


@pytest.mark.parametrize(
    ("build_model", "target"),
    [
        (build_module, None),
        (lambda: build_module().double(), None),
        (lambda: build_module(nn.Sigmoid()), 1),
        (lambda: build_module(nn.Softmax(dim=1), width=3), 2),
        (ScaledModule, None),
        (lambda: nn.Linear(4, 1, bias=False), None),
        (CustomModule, None),
        (lambda: CustomModule(lambda x: torch.sigmoid(x)[:, 0]), 1),
    ],
)
def test_torch_module_matches_library(build_model, target, rows):
    torch.manual_seed(0)
    module = build_model()
    rows = rows.astype(next(module.parameters()).detach().numpy().dtype)
    outputs = module(torch.tensor(3 * rows + 1))  # updates the running statistics
    width = outputs.reshape(len(rows), -1).shape[1]
    explainer = Explainer(module, rows, target=target)
    assert module.training
    assert_network_matches_library(
        explainer, make_torch_scorer(module, target if width > 1 else 0), rows
    )
    if width > 1:
        assert (
            list_classes(explainer, rows[:40]) == module(torch.tensor(rows[:40])).argmax(1).tolist()
        )


@pytest.mark.parametrize("last_layer", [nn.LogSoftmax(dim=-1), nn.Identity()], ids=str)
@pytest.mark.parametrize("width", [2, 3])
def test_torch_logits_are_scored_by_probability(last_layer, width, rows):
    torch.manual_seed(0)
    module = build_module(last_layer, width=width)
    score = make_torch_scorer(nn.Sequential(module, nn.Softmax(1)), 1)
    assert_network_matches_library(Explainer(module.forward, rows, target=1), score, rows)


def test_torch_tensors_work_as_data_rows_and_results(rows):
    torch.manual_seed(0)
    tensor, module = torch.tensor(rows, requires_grad=True), CustomModule()
    score = make_torch_scorer(module)
    question = Explainer(module, tensor).why_cutoff(
        tensor[score(rows).argmax()], np.median(score(rows))
    )
    (counterexample,) = question.check([]).counterexample
    assert module(counterexample) < np.median(score(rows))
    explainer = Explainer(lambda batch: module(torch.tensor(batch)), tensor)
    assert list_scores(explainer, tensor) == pytest.approx(score(rows), abs=1e-6)
    with pytest.raises(SufficeError, match="not a TensorDataset"):
        Explainer(module, torch.utils.data.TensorDataset(tensor, tensor[:, 0]))


def test_fallback_with_probability_output_has_classes(rows):
    module = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1), nn.Sigmoid())
    model = build_sequential([layers.Dense(3, "tanh"), layers.Dense(3, "softmax")])
    expected = (
        make_torch_scorer(module)(rows[:20]) > 0.5,
        model.predict(rows[:20], verbose=0).argmax(1),
    )
    for network, labels in zip((module, model), expected, strict=True):
        assert list_classes(Explainer(network, rows), rows[:20]) == labels.tolist()


def test_keras_model_with_flatten_accepts_flat_rows(rows):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((2, 2)), layers.Flatten(), layers.Dense(5, "relu"), layers.Dense(1)]
    )
    assert_network_matches_library(
        Explainer(model, rows),
        lambda batch: model.predict(batch.reshape(-1, 2, 2), batch_size=9999, verbose=0)[:, 0],
        rows,
    )


def build_hooked_module():
    module = build_module()
    module[0].register_forward_hook(lambda _, __, output: output**2)
    return module


def build_patched_module():
    module = build_module()
    module[2].forward = lambda x: x[:, :1]
    return module


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: NegatedSequential(*build_module()), "`neg`"),
        (lambda: build_module(nn.Tanh()), "layer Tanh"),
        (lambda: build_module(nn.Sigmoid(), nn.Linear(1, 1)), "sigmoid before the last"),
        (lambda: CustomModule(lambda x: x + x.relu()), "`forward` of CustomModule"),
        (lambda: CustomModule(lambda x: x if x.sum() > 1e9 else -x), "`forward` of CustomModule"),
        (lambda: CustomModule(lambda x: x / x.size(0) ** 0), "`forward`"),
        (build_hooked_module, "hook"),
        (build_patched_module, "replaced call of '2'"),
    ],
)
def test_torch_unsupported_module_becomes_black_box(build_model, message, rows):
    module, frame = build_model(), pd.DataFrame(rows, columns=[*"abcd"])
    explainer = Explainer(module, frame)
    assert list_scores(explainer, frame) == pytest.approx(make_torch_scorer(module)(rows), abs=1e-6)
    with pytest.raises(SufficeError, match=message):
        explainer.why_cutoff(frame.iloc[0], 0).sufficient()


def build_layers(rows, *last_layers):
    normalization = layers.Normalization()
    normalization.adapt(3 * rows + 1)
    hidden = [
        layers.Dense(9),
        layers.BatchNormalization(momentum=0.5),
        layers.ReLU(negative_slope=0.1),
    ]
    hidden += [layers.Dropout(0.5), layers.Dense(6, "relu"), layers.Dense(5), layers.LeakyReLU()]
    return [normalization, *hidden, *last_layers]


def build_functional(operations):
    tensor = source = keras.Input((4,))
    for operation in operations:
        tensor = operation(tensor)
    return keras.Model(source, tensor)


def build_sequential(operations):
    return keras.Sequential([keras.Input((4,)), *operations])


@pytest.mark.parametrize("build", [build_sequential, build_functional])
@pytest.mark.parametrize(
    ("width", "activation"), [(1, "leaky_relu"), (1, "sigmoid"), (3, "softmax")]
)
def test_keras_model_matches_library(build, width, activation, rows, tmp_path):
    keras.utils.set_random_seed(0)
    model = build(build_layers(rows, layers.Dense(width, activation)))
    model(2 * rows, training=True)
    explainer = Explainer(model, rows, target=width - 1 if width > 1 else None)
    assert_network_matches_library(
        explainer, lambda batch: model.predict(batch, batch_size=9999, verbose=0)[:, -1], rows
    )
    if build is build_sequential:
        path = str(tmp_path / "model.onnx")
        model.export(path, format="onnx", verbose=False)
        exported = Explainer(path, rows, target=width - 1 if width > 1 else None)
        assert list_scores(exported, rows) == pytest.approx(list_scores(explainer, rows), abs=1e-5)


class SquaredDense(layers.Dense):
    def call(self, x):
        return super().call(x) ** 2


class NegatedKerasSequential(keras.Sequential):
    def call(self, x, **options):
        return -super().call(x, **options)


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: build_sequential([SquaredDense(1)]), "`call` of SquaredDense"),
        (
            lambda: NegatedKerasSequential([keras.Input((4,)), layers.Dense(1)]),
            "`call` of NegatedKerasSequential",
        ),
        (lambda: build_sequential([layers.Dense(3, "tanh"), layers.Dense(1)]), "activation 'tanh'"),
        (lambda: build_sequential([layers.Dense(1), layers.ReLU(max_value=0.1)]), "ReLU"),
        (
            lambda: build_functional(
                [lambda x: layers.Add()([x, layers.Dense(4)(x)]), layers.Dense(1)]
            ),
            "Add",
        ),
    ],
)
def test_keras_unsupported_model_becomes_black_box(build_model, message, rows):
    model = build_model()
    explainer = Explainer(model, rows)
    assert list_scores(explainer, rows) == pytest.approx(
        model.predict(rows, verbose=0)[:, 0], abs=1e-5
    )
    with pytest.raises(SufficeError, match=message):
        explainer.why_cutoff(rows[0], 0).sufficient()


def test_explainer_imports_no_unused_library():
    program = (
        "import sys, suffice; from sklearn.linear_model import Ridge;"
        "suffice.Explainer(Ridge().fit([[0], [1]], [0, 1]), [[0], [1]]);"
        "print(*{'torch', 'keras', 'catboost', 'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
@pytest.mark.parametrize("fused", [False, True])
def test_torch_training_step_is_detected_but_autocast_is_not(activation, fused, rows, monkeypatch):
    monkeypatch.setattr(change_detection, "MAX_PROBE_INTERVAL", 0)
    module = nn.Sequential(nn.Linear(4, 5), activation(), nn.Linear(5, 1))
    explainer = Explainer(module, rows)
    with torch.autocast("cpu"):
        scores = explainer.scores(rows[:9])
    assert scores == pytest.approx(make_torch_scorer(module)(rows[:9]), abs=1e-5)
    module(torch.tensor(rows)).sum().backward()
    torch.optim.Adam(module.parameters(), fused=fused).step()
    with pytest.raises(SufficeError, match="refitted or changed"):
        explainer.scores(rows)
