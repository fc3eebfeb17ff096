"""Fixtures for the rendering tests."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import suffice
from tests.support.rendering import MARKUP, UNUSUAL_NAMES


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def wide_ranker():
    """Return an explainer with 136 features, and its rows by descending score."""
    X = np.random.default_rng(0).random((600, 136))
    model = lgb.LGBMRegressor(n_estimators=30, verbose=-1).fit(X, X[:, :8] @ np.arange(8, 0, -1))
    names = UNUSUAL_NAMES + [f"signal {index}" for index in range(132)]
    data = pd.DataFrame(X, columns=names)
    return suffice.Explainer(model, data), data.iloc[np.argsort(-model.predict(X))]


@pytest.fixture(scope="session")
def wide_audit(wide_ranker):
    """Return an audit of 12 of those rows."""
    explainer, X = wide_ranker
    ids = [MARKUP, *(f"商品{index}" for index in range(11))]
    return suffice.audit(explainer, X[::50], 4, protected=[MARKUP], ids=ids)
