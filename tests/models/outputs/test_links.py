"""Link functions are monotone and vectorize exactly."""

import functools

import numpy as np
import pytest

from suffice.importers.xgboost import links as xgboost_links
from suffice.models.outputs import links


@pytest.mark.parametrize(
    ("link", "dtype"),
    [
        (links.sigmoid, np.float64),
        (links.exponential, np.float64),
        (links.numpy_exponential, np.float64),
        (links.softplus, np.float64),
        (xgboost_links.apply_sigmoid, np.float32),
        (xgboost_links.apply_exp, np.float32),
    ],
)
def test_link_is_nondecreasing_on_adjacent_floats(link, dtype):
    rng = np.random.default_rng(0)
    centers = (rng.choice([-1, 1], 300) * 10 ** rng.uniform(-5, 3, 300)).astype(dtype)
    neighbors = centers[:, None] + np.spacing(centers)[:, None] * np.arange(50, dtype=dtype)
    scores = [link(raw) for raw in sorted([-np.inf, np.inf, *neighbors.ravel().tolist()])]
    assert scores == sorted(scores)


@pytest.mark.parametrize(
    "link",
    [
        links.sigmoid,
        links.exponential,
        links.numpy_exponential,
        links.softplus,
        links.signed_square,
        xgboost_links.apply_sigmoid,
        xgboost_links.apply_exp,
        xgboost_links.apply_step,
        functools.partial(
            links.complement_probability, link=xgboost_links.apply_sigmoid, is_float32=True
        ),
    ],
)
def test_link_on_array_equals_link_on_scalars(link):
    raw = np.random.default_rng(0).normal(size=(40, 50)) * np.logspace(-9, 3, 50)
    assert link(raw).ravel().tolist() == list(map(link, raw.ravel().tolist()))
