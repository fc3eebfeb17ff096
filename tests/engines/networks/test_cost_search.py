"""The cost search of networks and linear models, against enumeration and a MILP."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    StandardScaler,
)

from suffice import Explainer, Range
from suffice.engines.cost_search import Requirement
from suffice.engines.networks.costs import search as network_search
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.moves import FeatureMoves, Grid, MoveSpace
from tests.support.cost_search import (
    COST_KINDS,
    SEEDS,
    assert_matches_enumeration,
    create_move_space,
    finish_search,
)
from tests.support.random_networks import (
    compute_outputs,
    create_explainer,
    create_linear_layer,
    create_random_layers,
)

GRID_VALUES = [
    np.arange(-2, 5) / 2,
    np.arange(3) / 4,
    np.arange(-3, 4),
    np.arange(-20, 21, 5),
    [-1.5, 0, 0.25, 2],
    np.arange(2),
]
SCORE = LinearObjective((1.0,))
MARGINS = [LinearObjective((1.0, -1.0, 0.0)), LinearObjective((1.0, 0.0, -1.0))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("objective_kind", ["margin", "two_margins", "probability", "rank"])
@pytest.mark.parametrize("widths", [(), (12, 8), (5, 5, 5)], ids=str)
def test_network_cost_search_matches_enumeration(widths, objective_kind, seed, monkeypatch):
    monkeypatch.setattr(network_search, "STEP_BUDGET", 20_000)
    monkeypatch.setattr(network_search, "INITIAL_STACK_DEPTH", 2)
    rng = np.random.default_rng([seed, len(widths), len(objective_kind)])
    layers = create_random_layers(rng.integers(1000), widths, output_count=3)
    options = {"ordinal": True} if objective_kind == "rank" else {"target": 1}
    bound_model = create_explainer(layers, "softmax", **options)._bound_model
    objectives = {"margin": MARGINS[:1], "two_margins": MARGINS}.get(objective_kind)
    if objectives is None:
        objective = bound_model.score.objective
        objectives = [-objective if rng.integers(2) else objective]
    for cost_kind in COST_KINDS:
        moves, rows = create_move_space(rng, GRID_VALUES, cost_kind)
        create_search, outputs = (
            bound_model.engine.create_cost_search,
            compute_outputs(layers, rows),
        )
        assert_matches_enumeration(rng, create_search, objectives, moves, rows, outputs.T)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_linear", [True, False])
@pytest.mark.slow
def test_network_cost_search_matches_enumeration_in_raw_columns(is_linear, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "income": np.arange(60),
        "savings": np.arange(12) / 4,
        "age": np.arange(20, 70, 10),
        "job": ["clerk", "nurse", "pilot"],
    }
    data = pd.DataFrame(itertools.product(*columns.values()), columns=[*columns]).sample(
        frac=0.1, random_state=seed
    )
    steps = make_column_transformer(
        (make_pipeline(FunctionTransformer(np.log1p), StandardScaler()), ["income", "savings"]),
        (KBinsDiscretizer(3, strategy="uniform"), ["age"]),
        (OneHotEncoder(), ["job"]),
    )
    regressor = (
        LinearRegression()
        if is_linear
        else MLPRegressor(hidden_layer_sizes=(6,), max_iter=1, random_state=seed)
    )
    model = make_pipeline(steps, regressor).fit(data, rng.normal(size=len(data)))
    create_search = Explainer(model, data=data)._bound_model.engine.create_cost_search
    moves, rows = create_move_space(rng, [*columns.values()], COST_KINDS[seed % 3])
    outputs = model.predict(pd.DataFrame(rows, columns=[*columns]))[None]
    assert_matches_enumeration(rng, create_search, [SCORE], moves, rows, outputs)


@pytest.mark.parametrize("grid", [None, Grid(scale=100)])
def test_network_cost_search_refines_the_knots_of_a_nonlinear_step(grid):
    weights, domain = np.array([1.0, 2.0, 3.0]), Range(0, 10_000)
    data = np.random.default_rng(0).uniform(0, 10_000, (20, 3))
    model = make_pipeline(FunctionTransformer(np.log1p), LinearRegression())
    model.fit(data, np.log1p(data) @ weights)
    engine = Explainer(model, domains=dict.fromkeys(range(3), domain))._bound_model.engine
    moves = MoveSpace([FeatureMoves(0.0, domain, grid, unit_cost=1.0)] * 3)
    optimum = 500 * weights - 1  # at which the gradient is the same along each feature
    threshold = np.log1p(optimum) @ weights
    search = engine.create_cost_search([Requirement(SCORE, threshold)], moves)
    finish_search(search)
    assert search.lower_bound <= optimum.sum() + 0.03
    assert search.best_cost == pytest.approx(search.lower_bound, rel=1.01e-4)
    assert moves.allows_row(search.best_row)
    assert model.predict([search.best_row]) >= threshold


def minimize_cost_by_milp(hidden_layer, output_weights, threshold, moves):
    """Solve a big-M program on a layer of ReLUs. Its variables are steps up and down the grids."""
    weights, bias = hidden_layer
    row, (feature_count, unit_count) = np.array(moves.row), weights.shape
    steps = np.array([item.grid.step / item.grid.scale if item.grid else 1 for item in moves])
    lows, highs = np.array([(item.domain.low, item.domain.high) for item in moves]).T
    changes = np.hstack([weights.T * steps, -weights.T * steps])
    start, big_m = row @ weights + bias, (highs - lows) @ abs(weights) + abs(row @ weights + bias)
    identity, zeros = np.eye(unit_count), np.zeros((unit_count, unit_count))
    constraints = [
        LinearConstraint(np.hstack([-changes, identity, zeros]), start),
        LinearConstraint(np.hstack([-changes, identity, np.diag(big_m)]), ub=start + big_m),
        LinearConstraint(np.hstack([0 * changes, identity, -np.diag(big_m)]), ub=0),
        LinearConstraint([*[0] * 2 * feature_count, *output_weights, *zeros[0]], threshold),
    ]
    costs = np.array([item.unit_cost for item in moves]) * steps
    limits = np.concatenate([highs - row, row - lows]) / np.tile(steps, 2)
    result = milp(
        [*costs, *costs, *[0] * 2 * unit_count],
        constraints=constraints,
        integrality=[*[item.grid is not None for item in moves] * 2, *zeros[0], *[1] * unit_count],
        bounds=Bounds(0, [*limits.round(9), *big_m, *[1] * unit_count]),
        options={"mip_rel_gap": 1e-7},
    )
    return result.fun if result.success else math.inf


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_float32", [False, True])
def test_network_cost_search_matches_a_milp_on_continuous_features(is_float32, seed):
    rng = np.random.default_rng(seed)
    hidden, output = layers = create_random_layers(4 * seed, [10])
    domains = [Range(-2, 2)] * 6
    engine = create_explainer(layers, domains=domains, is_float32=is_float32)._bound_model.engine
    moves = MoveSpace(
        FeatureMoves(rng.uniform(-2, 2), domain, unit_cost=rng.uniform(0.5, 2))
        for domain in domains
    )
    threshold = compute_outputs(layers, [moves.row]).item() + 2
    search = engine.create_cost_search([Requirement(SCORE, threshold)], moves)
    finish_search(search)
    expected = minimize_cost_by_milp(
        hidden[:2], output.weights[:, 0], threshold - output.bias, moves
    )
    assert search.lower_bound <= expected + 1e-5
    tolerance = 1e-2 if is_float32 else 1e-5
    assert [search.lower_bound, search.best_cost] == pytest.approx([expected] * 2, rel=tolerance)
    if search.best_row:
        dtype = np.float32 if is_float32 else float
        assert compute_outputs(layers, [search.best_row], dtype).item() >= threshold


@pytest.mark.slow
@pytest.mark.parametrize("row_index", [0, 1, 40])
def test_network_cost_search_matches_a_milp_on_a_logistic_regression(row_index):
    data, labels = load_breast_cancer(return_X_y=True)
    data = (data / data.max(axis=0)).round(2)
    model = LogisticRegression().fit(data, labels)
    engine = Explainer(model, data=data)._bound_model.engine
    moves = MoveSpace(
        FeatureMoves(value, Range(column.min(), column.max()), Grid(scale=100), 1 / np.ptp(column))
        for value, column in zip(data[row_index].tolist(), data.T, strict=True)
    )
    search = engine.create_cost_search([Requirement(SCORE, 2)], moves)
    finish_search(search)
    expected = minimize_cost_by_milp((model.coef_.T, model.intercept_), [1], 2, moves)
    assert [search.lower_bound, search.best_cost] == pytest.approx([expected] * 2, rel=2e-6)
    assert model.decision_function([search.best_row]) >= 2


def test_network_cost_search_leaves_a_row_on_the_threshold_undecided():
    domain = Range(0, 9, integer=True)
    explainer = create_explainer([create_linear_layer([[1], [2]])], domains=[domain] * 2)
    moves = MoveSpace([FeatureMoves(0, domain, Grid(), unit_cost=1.0)] * 2)
    search = explainer._bound_model.engine.create_cost_search([Requirement(SCORE, 6)], moves)
    finish_search(search)
    assert search.lower_bound == pytest.approx(3)
    assert search.best_cost == 4


@pytest.mark.parametrize(("weight", "is_reached"), [(1, True), (1e-9, False)])
def test_network_cost_search_claims_no_infeasibility_on_an_unbounded_range(weight, is_reached):
    domain = Range(0, math.inf)
    explainer = create_explainer([create_linear_layer([[weight]])], domains=[domain])
    moves = MoveSpace([FeatureMoves(0.0, domain, fixed_cost=1.0)])
    search = explainer._bound_model.engine.create_cost_search([Requirement(SCORE, 100)], moves)
    finish_search(search)
    assert search.lower_bound == 1
    assert search.best_cost == 1 if is_reached else search.is_sampled
