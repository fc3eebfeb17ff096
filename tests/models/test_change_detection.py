"""Detection of models that change, and isolation from steps that modify their input."""

import itertools
import weakref
from functools import partial
from types import SimpleNamespace

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.compose import make_column_transformer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from suffice import Explainer, answer_all, verify
from suffice.exceptions import ModelChangedError
from suffice.models import change_detection

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).integers(4, size=(80, 3)).astype(float)
Y = X @ [3, 1, -2]
A, B = X[Y.argmax()], X[Y.argmin()]
FOREST_OPTIONS = {"n_estimators": 4, "random_state": 0}


def refit_model(model):
    model.fit(X, -Y)


def refit_first_step(model):
    model[0].fit(2 * X + 1)


def add_trees(model):
    model.set_params(n_estimators=9).fit(X, -Y)


def replace_trees(model):
    model.estimators_[:20] = ensemble.RandomForestRegressor(20).fit(X, -Y).estimators_


def negate_coefficient(model):
    model.coef_[0] *= -1


CHANGES = {
    "tree": (tree.DecisionTreeRegressor, refit_model),
    "forest": (partial(ensemble.RandomForestRegressor, **FOREST_OPTIONS), refit_model),
    "warm start": (
        partial(ensemble.RandomForestRegressor, **FOREST_OPTIONS, warm_start=True),
        add_trees,
    ),
    "histogram": (partial(ensemble.HistGradientBoostingRegressor, max_iter=4), refit_model),
    "xgboost": (partial(xgb.XGBRegressor, **FOREST_OPTIONS), refit_model),
    "xgboost, one round": (
        partial(xgb.XGBRegressor, **FOREST_OPTIONS),
        lambda model: model.get_booster().update(xgb.DMatrix(X, -Y), 4),
    ),
    "xgboost, missing": (
        partial(xgb.XGBRegressor, **FOREST_OPTIONS),
        lambda m: m.set_params(missing=0.0),
    ),
    "xgboost, best round": (
        partial(xgb.XGBRegressor, **FOREST_OPTIONS),
        lambda model: model.get_booster().set_attr(best_iteration="0"),
    ),
    "half of a forest": (
        partial(ensemble.RandomForestRegressor, 40, random_state=0),
        replace_trees,
    ),
    "lightgbm": (partial(lgb.LGBMRegressor, **FOREST_OPTIONS, verbose=-1), refit_model),
    "linear, in place": (linear_model.Ridge, negate_coefficient),
    "network, one step": (
        partial(MLPRegressor, learning_rate_init=0.1, max_iter=40, random_state=0),
        lambda model: model.partial_fit(X, -Y),
    ),
    "a step alone": (
        lambda: make_pipeline(StandardScaler(), linear_model.Ridge()),
        refit_first_step,
    ),
    "black box": (neighbors.KNeighborsRegressor, refit_model),
}
WRAPPERS = {
    "itself": lambda model: model,
    "bound": lambda model: model.predict,
    "in a function": lambda model: lambda rows: model.predict(rows).round(9),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", CHANGES)
def test_changed_model_is_rejected_by_every_method(name, wrapper):
    make_model, change = CHANGES[name]
    model = make_model().fit(X, Y)
    explainer = Explainer(WRAPPERS[wrapper](model), X)
    question = explainer.why_above(A, B)
    question.enumerate()
    change(model)
    compute_scores = partial(explainer.scores, X)
    for method in question.sufficient, question.short, compute_scores, question.summary:
        with pytest.raises(ModelChangedError, match="refitted or changed"):
            method()
    with pytest.raises(ModelChangedError, match="refitted or changed"):
        explainer.why_cutoff(X[5], 0).sufficient()


@pytest.mark.parametrize("name", ["forest", "xgboost", "lightgbm", "a step alone", "black box"])
def test_refit_to_same_parameters_is_accepted(name):
    make_model, _ = CHANGES[name]
    model = make_model().fit(X, Y)
    question = Explainer(model, X).why_above(A, B)
    proof = question.sufficient()
    model.fit(X, Y).note = "saved"
    assert question.sufficient() == proof


def test_settings_that_do_not_affect_predictions_are_accepted():
    steps = make_column_transformer((StandardScaler(), [0, 1, 2]))
    model = make_pipeline(steps, tree.DecisionTreeRegressor()).fit(X, Y)
    question = Explainer(model, X).why_above(A, B)
    proof = question.sufficient()
    model.set_params(columntransformer__n_jobs=2, columntransformer__verbose=True)
    model.set_output(transform="pandas")
    assert question.sufficient() == proof
    assert verify(proof, model).holds


def test_probe_monitor_detects_change_in_native_state(monkeypatch):
    monkeypatch.setattr(change_detection, "MAX_PROBE_INTERVAL", 0)
    first, second = (xgb.train({}, xgb.DMatrix(X, y), 3) for y in (Y, -Y))
    question = Explainer(first, X).why_above(A, B)
    assert question.sufficient().optimal
    first.load_model(second.save_raw())
    for n_jobs in 1, 2:
        (answered,) = answer_all([question], n_jobs=n_jobs)
        assert "refitted or changed" in answered.message


@pytest.mark.usefixtures("no_determinism_check")
def test_closure_is_tracked_except_for_mutations_by_function_itself():
    weights, bias, scored_rows = np.array([3.0, 1, -2]), {"value": 0}, []

    def score_rows(rows):
        scored_rows.extend(map(tuple, rows))
        return rows @ weights + bias["value"]

    for change in (lambda: bias.update(value=1)), (lambda: weights.fill(2)):
        scored_rows.clear()
        explainer = Explainer(score_rows, X)
        question = explainer.why_above(A, B)
        question.sufficient()
        question.enumerate()
        assert len(scored_rows) == len(set(scored_rows))
        change()
        with pytest.raises(ModelChangedError, match="refitted or changed"):
            explainer.why_cutoff([9, 9, 9], 0)
        with pytest.raises(ModelChangedError, match="refitted or changed"):
            question.sufficient()


def test_black_box_fingerprint_is_taken_at_load_time():
    model = neighbors.KNeighborsRegressor().fit(X, Y)
    proof = Explainer(model, X).why_above(A, B).sufficient()
    model.fit(X, 2 * Y)
    assert "another model" in verify(proof, model).reason
    assert verify(proof, model.fit(X, Y)).holds


@pytest.mark.parametrize(
    "estimator_type", [linear_model.LogisticRegression, neighbors.KNeighborsClassifier]
)
def test_in_place_steps_do_not_modify_data(estimator_type):
    data, model = X + 10, make_pipeline(StandardScaler(copy=False), estimator_type())
    labels = model.fit(data.copy(), Y > 3).predict(data.copy())
    explainer = Explainer(model, data)
    assert [explainer.why_class(row).claim.label for row in data[:20]] == labels[:20].tolist()
    assert explainer.why_class(data[0]).sufficient().features
    assert (data == X + 10).all()


def test_black_box_refit_is_detected_without_a_changed_reference_point():
    points = np.array([*itertools.product([0, 1], repeat=9)])
    labels = points[:, 0].copy()
    model = neighbors.KNeighborsRegressor(1).fit(points, labels)
    used, unused = Explainer(lambda rows: model.predict(rows), points), Explainer(model, points)
    used.scores(points)
    labels[77] = 1
    model.fit(points, labels)
    for explainer in used, unused:
        with pytest.raises(ModelChangedError, match="refitted or changed"):
            explainer.scores(points)


SETTINGS = SimpleNamespace(sign=1)


def test_changes_to_nested_globals_and_external_state_are_detected(monkeypatch):
    class Service:
        sign = 1

    nested = Explainer(lambda rows: [*(SETTINGS.sign * row[0] for row in rows)], X)
    remote = Explainer(lambda rows: Service.sign * rows[:, 0], X)
    questions = [explainer.why_above(A, B) for explainer in (nested, remote)]
    monkeypatch.setattr(SETTINGS, "sign", -1)
    Service.sign = -1
    for question in questions:
        with pytest.raises(ModelChangedError, match="refitted or changed"):
            question.sufficient()
        monkeypatch.setattr(change_detection, "IDLE_SECONDS", 0)


def test_snapshot_tolerates_cycles_dead_proxies_and_raising_attributes():
    class Node:
        def predict(self, rows):
            return rows[:, 0]

    class RaisingAttributes:
        def __getattr__(self, name):
            raise KeyError(name)

    nodes = [Node() for _ in range(40)]
    for node in nodes:
        node.others = [RaisingAttributes(), weakref.proxy(Node()), *nodes]
    assert Explainer(nodes[0], X).why_above(A, B).sufficient().features == (0,)


def test_reimport_does_not_read_domains_again():
    model = ensemble.RandomForestRegressor(**FOREST_OPTIONS).fit(X, Y)
    question = Explainer(model, domains={0: iter(range(4))}).why_above(A, B)
    model.set_params(n_jobs=2)
    assert question.sufficient().optimal
