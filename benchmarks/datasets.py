"""Public data sets, and the models that are fitted to them.

A `fit_*` function returns a model, its training rows, and held-out rows or groups of rows.
"""

import gzip
import warnings
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb
from sklearn.datasets import load_svmlight_file
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

# The training file, the test file and the number of features.
RANKING_FILES = {
    "mq2008": ("mq2008-fold1-train", "mq2008-fold1-test", 46),
    "mslr": ("mslr-web10k-fold1-train-5k", "mslr-web10k-fold1-test-5k", 136),
}
CLASSIFIERS = {
    "xgboost": xgb.XGBClassifier,
    "lightgbm": partial(lgb.LGBMClassifier, verbose=-1),
    "forest": partial(RandomForestClassifier, random_state=0),
}


def read_table(data_directory, name):
    """Return the features and the target of a tabular data set."""
    table = pd.read_csv(next((data_directory / "tabular").glob(f"{name}.csv*")))
    return table, table.pop("target")


def read_binary_task(data_directory, name):
    """Return numeric features, and the most common class against the rest or a split label."""
    table, y = read_table(data_directory, name)
    if name == "loan-eligibility":
        table, y = table.dropna(), y[table.notna().all(axis=1)]
    if name == "meta-data":
        y = y > y.median()
    elif name == "student-performance-por":
        y = y >= 10  # the pass mark
    table = pd.get_dummies(table.drop(columns="subject_id", errors="ignore"))
    return table.fillna(table.median()).to_numpy(float), (y == y.mode()[0]).to_numpy()


def read_coded_task(data_directory, name):
    """Return features and classes with text coded in alphabetical order, and the categories."""
    table, y = read_table(data_directory, name)
    categories = {}
    for column in table.select_dtypes(exclude="number"):  # the peers take only numbers
        table[column], labels = pd.factorize(table[column], sort=True)
        categories[table.columns.get_loc(column)] = list(labels)
    return table.to_numpy(float), pd.factorize(y, sort=True)[0], categories


def fit_ranker(data_directory, name, tree_count, leaf_count):
    """Fit a LightGBM ranker. Each group has the results of one test query, in ranked order."""
    train_stem, test_stem, feature_count = RANKING_FILES[name]

    def read_queries(stem):
        with gzip.open(data_directory / "ltr" / f"{stem}.txt.gz") as file:
            X, grades, queries = load_svmlight_file(file, n_features=feature_count, query_id=True)
        return X.toarray(), grades, np.flatnonzero(np.diff(queries)) + 1

    X, grades, starts = read_queries(train_stem)
    model = lgb.LGBMRanker(n_estimators=tree_count, num_leaves=leaf_count, n_jobs=1, verbose=-1)
    model.fit(X, grades, group=np.diff([0, *starts, len(X)]))
    rows, _, starts = read_queries(test_stem)
    queries = [items for items in np.split(rows, starts) if len(items) >= 8]
    return model, X, [items[np.argsort(-model.predict(items), kind="stable")] for items in queries]


def fit_ranker_with_pairs(data_directory, *settings):
    """Run `fit_ranker`, and keep only the first and the eighth result of each query."""
    model, X, rankings = fit_ranker(data_directory, *settings)
    return model, X, [items[[0, 7]] for items in rankings]


def fit_ranker_with_rows(data_directory, *settings):
    """Run `fit_ranker_with_pairs`, and concatenate the pairs."""
    model, X, pairs = fit_ranker_with_pairs(data_directory, *settings)
    return model, X, np.concatenate(pairs)


def fit_classifier(data_directory, name, library, tree_count, depth):
    """Fit a tree ensemble to 80% of the rows."""
    X, y, _ = read_coded_task(data_directory, name)
    X, rows, y, _ = train_test_split(X, y, test_size=0.2, random_state=0)
    model = CLASSIFIERS[library](n_estimators=tree_count, max_depth=depth, n_jobs=1)
    return model.fit(X, y), X, rows


def fit_classifier_with_pairs(data_directory, *settings):
    """Run `fit_classifier`, and draw 100 pairs of held-out rows, each in ranked order."""
    model, X, rows = fit_classifier(data_directory, *settings)
    scores, rng = model.predict_proba(rows)[:, 1], np.random.default_rng(0)
    index_pairs = (rng.choice(len(rows), 2, replace=False) for _ in range(100))
    return model, X, [rows[indices[np.argsort(-scores[indices])]] for indices in index_pairs]


def fit_network(data_directory, name, hidden_widths):
    """Fit a scaler and a ReLU network to every other row. The second result has all the rows."""
    X, y = read_binary_task(data_directory, name)
    model = make_pipeline(StandardScaler(), MLPClassifier(hidden_widths, random_state=0))
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X[1::2], y[1::2]), X, X[::2]


def fit_black_box(data_directory, feature_count):
    """Fit a network to the tertiles of each feature, and hide it behind a function."""
    X, y = read_binary_task(data_directory, "biodegradation")
    ranks = pd.DataFrame(X[:, :feature_count]).rank(method="first")
    X = (3 * ranks / (len(X) + 1)).to_numpy(int)
    with warnings.catch_warnings(action="ignore"):
        model = MLPClassifier(random_state=0).fit(X[1::2], y[1::2])
    return (lambda rows: model.predict_proba(rows)[:, 1]), X, X[::2]


def describe_classifier(name, library, tree_count, depth):
    """Return a label such as "adult, forest 100xd6"."""
    depth_label = f"d{depth}" if depth else "full"
    return f"{name}, {library} {tree_count}x{depth_label}"


def describe_ranker(name, tree_count, leaf_count):
    """Return a label such as "MSLR, LightGBM 100x31"."""
    return f"{name.upper()}, LightGBM {tree_count}x{leaf_count}"
