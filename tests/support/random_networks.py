"""Networks that are given by their layers, with a reference forward pass."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from suffice import Explainer, Range
from suffice.models.network import NetworkBuilder

DOMAINS = [
    Range(-1, 2),
    Range(0, 0.5),
    Range(-3, 3),
    Range(-20, 20, integer=True),
    [-1.5, 0, 0.25, 2],
    Range(0, 1, integer=True),
]


class DenseLayer(NamedTuple):
    """An affine map, followed by leaky ReLUs with these `slopes` below 0."""

    weights: np.ndarray
    bias: np.ndarray
    slopes: np.ndarray


def create_linear_layer(weights):
    """Return a layer with no bias and no activation."""
    weights = np.array(weights, float)
    return DenseLayer(weights, np.zeros(weights.shape[1]), np.ones(weights.shape[1]))


def create_random_layers(seed, hidden_widths, output_count=1):
    """Return a network on `DOMAINS`. The seed also chooses one of four families of slopes."""
    rng = np.random.default_rng(seed)
    slope_choices = [[0, 0], [0.1, 0.1], [-0.5, 1.5], [0, 1]][seed % 4]
    layers = []
    for input_count, width in itertools.pairwise([len(DOMAINS), *hidden_widths, output_count]):
        weights = rng.normal(size=(input_count, width)) / math.sqrt(input_count) * 1.5
        slopes = rng.choice(slope_choices, width)
        layers.append(DenseLayer(weights, rng.normal(size=width) / 2, slopes))
    layers[0].weights[3] /= 10  # this feature has the widest range
    layers[-1] = layers[-1]._replace(slopes=np.ones(output_count))
    return layers


def compute_outputs(layers, rows, dtype=float):
    """Return the raw outputs at `rows`, computed in `dtype`."""
    values = np.array(rows, dtype)
    for layer in layers:
        values = values @ layer.weights.astype(dtype) + layer.bias.astype(dtype)
        values = np.where(values > 0, values, layer.slopes.astype(dtype) * values)
    return values


def sample_rows(rng, count, domains=DOMAINS):
    """Return `count` random rows from `domains`."""

    def sample_column(domain):
        if not isinstance(domain, Range):
            return rng.choice(domain, count)
        numbers = rng.uniform(domain.low, domain.high, count)
        return numbers.round() if domain.integer else numbers

    return np.column_stack([sample_column(domain) for domain in domains])


def create_explainer(layers, activation=None, *, is_float32=False, domains=DOMAINS, **options):
    """Return an `Explainer` for `layers`, followed by an optional output `activation`."""
    builder = NetworkBuilder()
    for layer in layers:
        builder.add_dense(layer.weights, layer.bias)
        builder.add_relu(layer.slopes)
    if activation:
        builder.add_output_activation(activation)
    network = builder.build_network(is_float32=is_float32)
    return Explainer(network, domains=dict(enumerate(domains)), **options)
