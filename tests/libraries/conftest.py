"""Tests that require the `libraries` extra.

Without it they are not collected, unless `SUFFICE_ALL_LIBRARIES` is set.
"""

import os
from importlib.util import find_spec

import numpy as np
import pytest

REQUIRED_LIBRARIES = [
    "catboost",
    "imblearn",
    "keras",
    "onnxmltools",
    "onnxruntime",
    "skl2onnx",
    "torch",
]
if not (all(map(find_spec, REQUIRED_LIBRARIES)) or os.environ.get("SUFFICE_ALL_LIBRARIES")):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def rows():
    """Return 300 float32 rows of four features."""
    return np.random.default_rng(0).normal(size=(300, 4)).round(1).astype(np.float32)


@pytest.fixture
def targets(rows):
    """Return a nonlinear function of `rows`."""
    return rows[:, 0] - abs(rows[:, 1]) + rows[:, 2] * rows[:, 3]
