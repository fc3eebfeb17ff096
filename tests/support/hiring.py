"""A small hiring model on a finite space, so that brute force can check its explanations."""

import itertools
from functools import cache

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

VALUES = {
    "years worked": [0, 1, 2, 3, 4, 5],
    "test": [0.25, 1.125, 1500.5, 2000.75],
    "degree": ["BSc", "MSc", "None"],
    "sex": ["f", "m"],
}
FEATURES = list(VALUES)
CATEGORICAL_DTYPES = {"degree": "category", "sex": "category"}


def generate_applicants(count=40, seed=1):
    """Return random rows of the features, with the non-input columns `id` and `town`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.choice(values, count) for name, values in VALUES.items()})
    ids = [f"c{index}" for index in range(count)]
    return frame.assign(id=ids, town=rng.choice(["x", "y"], count))


def generate_training_data():
    """Return features and noisy binary labels, which depend on every feature."""
    X = generate_applicants(500, 0)[FEATURES]
    merit = X["years worked"] + X["test"] / 700 + 2 * (X["degree"] == "MSc") + (X["sex"] == "m")
    return X, (merit + np.random.default_rng(0).normal(0, 1, len(X)) > 5).astype(int)


@cache
def fit_pipeline(kind="trees"):
    """Return a Pipeline that ends in boosted trees, or with any other `kind` in a linear model."""
    preprocessor = make_column_transformer(
        (OneHotEncoder(), ["degree", "sex"]), (StandardScaler(), ["years worked", "test"])
    )
    if kind == "trees":
        classifier = GradientBoostingClassifier(n_estimators=20, random_state=0)
    else:
        classifier = LogisticRegression()
    return make_pipeline(preprocessor, classifier).fit(*generate_training_data())


@cache
def fit_booster():
    """Return a LightGBM booster with native categorical features."""
    X, y = generate_training_data()
    classifier = lgb.LGBMClassifier(n_estimators=20, num_leaves=5, verbose=-1)
    return classifier.fit(X.astype(CATEGORICAL_DTYPES), y).booster_


@cache
def compute_all_scores():
    """Return the tree Pipeline's own probability at every point of the space."""
    points = list(itertools.product(*VALUES.values()))
    scores = fit_pipeline().predict_proba(pd.DataFrame(points, columns=FEATURES))[:, 1]
    return dict(zip(points, scores, strict=True))


def compute_score_range(row, fixed_features):
    """Return the minimum and maximum score of the points that match `row` on `fixed_features`."""
    indices = [FEATURES.index(name) for name in fixed_features]
    scores = [
        score
        for point, score in compute_all_scores().items()
        if all(point[index] == row[index] for index in indices)
    ]
    return min(scores), max(scores)
