"""The bound on a network's rounding error, and the checks that it leaves undecided."""

import numpy as np
import pytest
from scipy.special import expit

from suffice import Range, Timeout
from suffice.explain.context import ProblemContext
from suffice.explain.problems.order_statistic import OrderStatisticSearch, RivalRows
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.space import Box
from tests.support.random_networks import (
    DenseLayer,
    compute_outputs,
    create_explainer,
    create_linear_layer,
    create_random_layers,
    sample_rows,
)

SUM_LAYERS = [create_linear_layer([[1], [1]])]
UNIT_SQUARE = (Range(0, 1),) * 2


def round_to_float32(array):
    return array.astype(np.float32).astype(float)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_error_bound_covers_float32_in_either_order_and_is_not_vacuous(seed, activation):
    layers = [
        DenseLayer(*map(round_to_float32, layer)) for layer in create_random_layers(seed, (30, 30))
    ]
    first, second = layers[:2]
    first.bias[:] += 100  # so that the second layer's sums cancel
    center = np.maximum(compute_outputs([first], [[0] * 6]), 0)[0] @ second.weights
    second.bias[:] = round_to_float32(second.bias - center)
    engine = create_explainer(layers, activation, is_float32=True).bound_model.engine
    rows = sample_rows(np.random.default_rng(0), 500)
    points = np.array([engine.encode_row(tuple(row)) for row in rows.tolist()])
    reversed_layers = [DenseLayer(*map(np.flip, layer)) for layer in layers]
    for outputs in (
        compute_outputs(layers, rows, np.float32),
        compute_outputs(reversed_layers, rows[:, ::-1], np.float32),
    ):
        errors = abs(outputs - engine.compute_outputs(points))[:, 0]
        assert 1e-4 < (errors / engine.compute_error_bounds(points)).max() < 1


def test_error_bound_covers_cancellation_between_linear_layers():
    layers = [create_linear_layer([[1e4, 1e4 + 1]]), create_linear_layer([[-1], [1]])]
    engine = create_explainer(layers, is_float32=True, domains=[Range(0, 1)]).bound_model.engine
    rows = np.random.default_rng(0).random((200, 1))
    errors = abs(compute_outputs(layers, rows, np.float32) - engine.compute_outputs(rows))[:, 0]
    assert errors.max() > 1e-4
    assert (errors < engine.compute_error_bounds(rows)).all()


def test_check_within_error_bound_is_undecided_and_gives_reason():
    explainer = create_explainer(SUM_LAYERS, domains=UNIT_SQUARE)
    question = explainer.why_cutoff([1, 0.5], 1.0)
    verdict = question.check([0])
    assert verdict.holds is None
    assert not verdict.timed_out
    assert "own rounding" in str(verdict).replace("\n", " ")
    with pytest.raises(Timeout, match="rounding"):
        bool(verdict)
    proof = question.sufficient()
    assert (proof.features, proof.undecided, proof.optimal) == ((0, 1), (1,), False)
    assert not proof.timed_out
    assert "rounding error bound" in str(proof).replace("\n", " ")
    assert "Time ran out" not in f"{question.smallest()} {question.enumerate()} {question}"
    assert question.margin([0]) == pytest.approx(0, abs=1e-9)
    assert explainer.why_cutoff([1, 0.5], 1 - 1e-9).check([0]).holds
    assert explainer.why_cutoff([1, 0.5], 1 + 1e-9).check([0]).holds is False


def test_outcome_within_error_bound_has_counterexamples_but_no_proof():
    explainer = create_explainer(SUM_LAYERS, domains=UNIT_SQUARE)
    for tied in explainer.why_above([1, 0], [0, 1]), explainer.why_top(np.eye(2), 0, 1, vary="all"):
        with pytest.raises(Timeout, match="More time would not help"):
            tied.sufficient()
        with pytest.raises(Timeout, match="outcome itself"):
            tied.smallest()
        assert tied.check([0, 1]).holds is None
        assert tied.check([]).holds is False
        assert tied.short(1).error
        assert "rounding" in str(tied)


def test_saturated_float32_sigmoid_gives_no_false_counterexample():
    layers = [create_linear_layer([[30], [5]])]
    explainer = create_explainer(layers, "sigmoid", is_float32=True, domains=[Range(-1, 1)] * 2)
    assert expit(np.float32(25)) == expit(np.float32(32))
    assert explainer.why_above([1, 1], [0.9, 0]).check([0]).holds is None
    assert explainer.why_above([-0.9, 1], [-1, 0]).check([0]).holds is False
    assert explainer.why_above([1, 1], [0, 0]).check([0]).holds


@pytest.mark.parametrize("sign", [1, -1])
def test_proofs_and_counterexamples_stay_outside_error_bound(sign):
    explainer = create_explainer(SUM_LAYERS, is_float32=True, domains=UNIT_SQUARE)
    error_bound = explainer.bound_model.engine.compute_error_bounds(np.array([[1.0, 0.0]])).item()
    for multiple, expected in [(0.8, None), (8, sign < 0)]:
        threshold = 1 + sign * multiple * error_bound
        assert explainer.why_cutoff([1, 0.5], threshold).check([0]).holds is expected
        items = [[1, 0.5], [0.5, threshold - 0.5], [0, 0]]
        assert explainer.why_top(items, 0, 1, vary="all").check([0]).holds is False
    close_items = [[1, 0], [0.5, 0.5 - 1.5 * error_bound], [0, 0]]
    assert explainer.why_top(close_items, 0, 1, vary="all").check([0, 1]).holds is None
    assert explainer.why_top(close_items, 1, 1, vary="all").check([0, 1]).holds is None

    integers = [Range(0, 9, integer=True)] * 2
    explainer = create_explainer(SUM_LAYERS, is_float32=True, domains=integers)
    changes = explainer.why_cutoff([5, 5], 8 + error_bound).what_if([0])
    assert [change.values for change in changes] == [{0: 2}]


def test_order_statistic_lower_bound_subtracts_error_bound_of_every_row():
    model = create_explainer(SUM_LAYERS, is_float32=True, domains=UNIT_SQUARE).bound_model
    engine = model.engine
    rows = [(0.0, value) for value in np.linspace(0.1, 0.2, 8).tolist()]
    points = np.array(rows)
    outputs = engine.compute_outputs(points).T
    rivals = RivalRows([*range(8)], rows, points, outputs, [UNIT_SQUARE] * 8, UNIT_SQUARE)
    search = OrderStatisticSearch(
        ProblemContext.from_rows(model, engine, []),
        LinearObjective((1.0,)),
        rivals,
        6,
        None,
        needs_witness=True,
    )
    search.set_box(Box(UNIT_SQUARE, rows[0], 0b10))
    for _ in range(50):
        search.tighten_bounds(1.0)
    witnesses = np.array([*search.get_row_witnesses().values()])
    assert len(witnesses) == 6
    assert 1 < search.lower_bound < witnesses.sum(axis=1).min() - 1e-7
