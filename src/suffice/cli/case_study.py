"""A small network that ranks breast-cancer patients by their risk of recurrence.

It is the case study of Chiariello and Marques-Silva, "Formal Explanations of Black-Box Ranking
Functions". data/README.md has the credits for the data.
"""

import warnings
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from suffice.space.domains import sort_categories

EPOCH_COUNT = 50


def load_patients() -> tuple[pl.DataFrame, Any]:
    """Return the nine features of the 286 patients, and their recurrence labels."""
    rows = pl.read_csv((files(__package__) / "data" / "breast-cancer-ljubljana.csv").read_bytes())
    return rows.drop("target"), rows["target"].to_numpy()


def train_model(X: Any, y: Any, seed: int) -> tuple[Any, Any, Any]:
    """Fit the 43-64-32-1 network on 80% of the rows.

    Parameters
    ----------
    X, y
        As `load_patients` returns them.
    seed
        For the split and the training.

    Returns
    -------
    model : Pipeline
        A one-hot encoder and the network.
    X_test, y_test
        The held-out rows and their labels.
    """
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    encoder = OneHotEncoder(sparse_output=False).fit(X)  # a rare value may be in the test rows only
    network = MLPClassifier((64, 32), batch_size=32, max_iter=EPOCH_COUNT, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(encoder.transform(X_train), y_train)
    return make_pipeline(encoder, network), X_test, y_test


def sample_profiles(X: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    """Sample `count` rows uniformly from all combinations of the values in the columns of `X`."""
    rng = np.random.default_rng(seed)
    domains = [pl.Series(column.name, sort_categories(set(column))) for column in X]
    columns = [domain.gather(rng.integers(len(domain), size=count)) for domain in domains]
    return pl.DataFrame(columns)
