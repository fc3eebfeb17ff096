"""Small tree ensembles of each library, and training data for them."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn import ensemble, tree

from tests.support.brute_force import BruteForceScorer

NAN = np.nan
LEVELS = [-1.0, 0.0, 0.1, 1.0]
# Trees trained on LEVELS split at one of them, halfway between two, or outside their range.
GRID = [-1e6, *LEVELS, -0.47, 0.01, 0.52, 1e6]
QUERY_SIZES = [20] * 10


def make_training_data(seed=0, missing=True, levels=LEVELS):
    """Return 200 rows of four features with values in `levels`, and a noisy target."""
    rng = np.random.default_rng(seed)
    X = rng.choice(levels, (200, 4))
    y = 2 * X[:, 0] + X[:, 1] * X[:, 2] - (X[:, 3] == 0) + rng.normal(0, 0.5, 200)
    if missing:
        is_missing = rng.random((200, 3)) < 0.15
        X[:, :3][is_missing] = NAN
        y += is_missing[:, 1]
    return X, y


def get_class_name(model):
    """Return the name of the model's class, as a test ID."""
    return type(model).__name__


def mark_variants_slow(models):
    """Return `models` as test parameters, with all but the first of each library marked slow."""
    libraries = [type(model).__module__.partition(".")[0] for model in models]
    return [
        pytest.param(model, marks=() if libraries.index(library) == index else pytest.mark.slow)
        for index, (model, library) in enumerate(zip(models, libraries, strict=True))
    ]


def make_labels(model, y):
    """Convert the target `y` to classes, relevance grades or positive values for `model`."""
    name = type(model).__name__
    if "Classifier" in name:
        return (y > np.median(y)).astype(int)
    return np.digitize(y, [-1, 0.5, 2]) if "Ranker" in name else np.exp(y / 3)


def fit_model(model, X, y):
    """Fit a classifier, ranker or regressor on the labels that `make_labels` derives from `y`."""
    fit_options = {"group": QUERY_SIZES} if "Ranker" in type(model).__name__ else {}
    return model.fit(X, make_labels(model, y), **fit_options)


def make_scorer(model, column=1):
    """Return the model's own score function: the probability in `column`, if it has any."""
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(np.array(rows, float))[:, column]
    return lambda rows: model.predict(np.array(rows, float))


def build_brute_force(score, X, grid=GRID):
    """Return a brute-force scorer over `grid`, plus NaN for the columns of `X` that have it."""
    values = [[*grid, NAN] if np.isnan(column).any() else grid for column in X.T]
    return BruteForceScorer(values, score)


def make_xgboost(estimator_type, **options):
    """Return a small, unfitted XGBoost estimator."""
    return estimator_type(**{"n_estimators": 12, "max_depth": 3, "n_jobs": 1, **options})


def make_lightgbm(estimator_type, **options):
    """Return a small, unfitted LightGBM estimator."""
    defaults = {"n_estimators": 12, "num_leaves": 6, "min_child_samples": 4, "verbose": -1}
    return estimator_type(**{**defaults, "n_jobs": 1, **options})


SMALL_ENSEMBLE = {"n_estimators": 6, "random_state": 0}
TREE_MODELS = [
    tree.DecisionTreeClassifier(random_state=0),
    tree.DecisionTreeRegressor(max_depth=5, random_state=0),
    ensemble.RandomForestClassifier(**SMALL_ENSEMBLE),
    ensemble.RandomForestClassifier(max_depth=3, **SMALL_ENSEMBLE),
    ensemble.RandomForestRegressor(**SMALL_ENSEMBLE),
    ensemble.GradientBoostingClassifier(**SMALL_ENSEMBLE),
    ensemble.GradientBoostingClassifier(loss="exponential", init="zero", **SMALL_ENSEMBLE),
    ensemble.GradientBoostingRegressor(loss="huber", **SMALL_ENSEMBLE),
    ensemble.HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5),
    ensemble.HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=5),
    ensemble.HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=5, loss="poisson"),
    make_xgboost(xgb.XGBClassifier),
    make_xgboost(xgb.XGBClassifier, learning_rate=30, reg_lambda=50),  # its sigmoid saturates
    make_xgboost(xgb.XGBRegressor),
    make_xgboost(xgb.XGBRegressor, missing=0),
    make_xgboost(xgb.XGBRegressor, base_score=3e6),  # most of a leaf is rounded away
    make_xgboost(xgb.XGBRegressor, objective="count:poisson"),
    make_xgboost(xgb.XGBRanker),
    make_xgboost(xgb.XGBRFRegressor),
    make_lightgbm(lgb.LGBMClassifier),
    make_lightgbm(lgb.LGBMClassifier, sigmoid=0.7),
    make_lightgbm(lgb.LGBMClassifier, boosting_type="rf", subsample=0.6, subsample_freq=1),
    make_lightgbm(lgb.LGBMRegressor),
    make_lightgbm(lgb.LGBMRegressor, zero_as_missing=True),
    make_lightgbm(lgb.LGBMRegressor, use_missing=False),
    make_lightgbm(lgb.LGBMRegressor, boosting_type="dart", reg_sqrt=True),
    make_lightgbm(lgb.LGBMRanker),
    make_xgboost(xgb.XGBClassifier, booster="dart", rate_drop=0.4),
    make_xgboost(xgb.XGBRegressor, booster="dart", rate_drop=0.4, normalize_type="forest"),
    make_xgboost(xgb.XGBClassifier, objective="binary:logitraw"),
    make_lightgbm(lgb.LGBMClassifier, objective="regression"),
    ensemble.BaggingClassifier(max_features=3, bootstrap_features=True, **SMALL_ENSEMBLE),
    ensemble.BaggingRegressor(max_features=2, **SMALL_ENSEMBLE),
    ensemble.GradientBoostingRegressor(
        init=tree.DecisionTreeRegressor(max_depth=2), **SMALL_ENSEMBLE
    ),
]


COLORS, SIZES = ["red", "green", "blue", "grey"], [30, 10, 20]
PRODUCT_COLUMNS = ["the price", "color", "new", "size"]


def make_product_frame(rows, colors=COLORS):
    """Return `rows` as a frame with a float, a string category, a bool and an integer category."""
    frame = pd.DataFrame(list(rows), columns=PRODUCT_COLUMNS)
    dtypes = {"color": pd.CategoricalDtype(colors), "size": pd.CategoricalDtype(SIZES)}
    return frame.astype({"the price": float, "new": bool, **dtypes})


def make_product_series(row):
    """Return one row of a product frame."""
    return pd.Series(row, PRODUCT_COLUMNS, object)


def make_product_data(colors=COLORS):
    """Return a random product frame, a noisy target, and the possible values of each column."""
    rng = np.random.default_rng(0)
    domains = [[0.0, 1.0, 2.0], [*colors, NAN], [False, True], SIZES]
    rows = ([values[rng.integers(len(values))] for values in domains] for _ in range(300))
    X = make_product_frame(rows, colors)
    y = X["the price"] * X["color"].isin(colors[::2]) + X["new"] + 2 * (X["size"] == 10)
    return X, y + 1.5 * X["color"].isna() + rng.normal(0, 0.3, 300), domains


def make_tabular_data():
    """Return 300 rows (a column with NaN, a complete one, and codes), a target and 3 classes."""
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(300, 2)).round(1), rng.integers(5, size=300)])
    target = rows[:, 0] * rows[:, 1] + rows[:, 2] % 2
    rows[:40, 0], target[:40] = NAN, 5
    return rows, target, np.digitize(target, [0, 1])
