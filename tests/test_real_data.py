"""Pairwise proofs on public data, checked against the model's own predictions."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

from benchmarks import datasets
from suffice import Explainer

pytestmark = pytest.mark.slow


def test_search_ranker_proofs_are_sufficient_and_minimal(shared_data):
    model, X, pairs = datasets.fit_ranker_with_pairs(shared_data, "mq2008", 100, 31)
    explainer, rng = Explainer(model, data=X), np.random.default_rng(0)
    for a, b in pairs[:20]:
        question = explainer.why_above(a, b)
        proof = question.sufficient()
        assert proof.optimal
        fixed = np.isin(range(46), proof.features)
        samples = np.take_along_axis(X, rng.integers(len(X), size=(1000, 46)), axis=0)
        above, below = (model.predict(np.where(fixed, row, samples)) for row in (a, b))
        assert above.min() - below.max() >= question.margin(proof.features) >= 0
        for feature in proof.features:
            rows = question.check(set(proof.features) - {feature}).counterexample
            assert np.diff(model.predict(np.array(rows))) > 0


def test_credit_model_proofs_are_minimal(shared_data):
    X = pd.read_csv(shared_data / "tabular" / "loan-eligibility.csv")
    y = pd.factorize(X.pop("target"))[0]
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    model = xgb.XGBClassifier(enable_categorical=True, n_jobs=1).fit(X, y)
    explainer, ranking = Explainer(model, data=X), np.argsort(-model.predict_proba(X)[:, 1])
    for rank in range(0, 300, 30):
        question = explainer.why_above(X.iloc[[ranking[rank]]], X.iloc[[ranking[-1 - rank]]])
        features = question.sufficient().features
        for feature in features:
            rows = pd.concat(question.check(set(features) - {feature}).counterexample)
            assert np.diff(model.predict_proba(rows)[:, 1]) > 0
