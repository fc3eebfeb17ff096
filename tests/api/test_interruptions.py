"""Questions survive Ctrl-C at any line, concurrent threads and unlimited repetition."""

import gc
import itertools
import linecache
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

from suffice import Explainer
from suffice.algorithms.hitting_sets import MapSolver

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


def compute_scores(rows):
    return rows @ [3, 1, -2, 1, 0.5] + rows[:, 0] * rows[:, 3]


X = np.random.default_rng(0).integers(4, size=(150, 5)).astype(float)
Y = compute_scores(X)
PAIRS = X[np.argsort(-Y)].reshape(2, 75, 5).swapaxes(0, 1)[:60]  # a high row and a low row each
ANSWER_KINDS = ["sufficient", "smallest", "contrastive", "what_if", "short", "enumerate"]


@pytest.fixture(
    scope="module",
    params=["trees", "network", pytest.param("pipeline", marks=pytest.mark.slow), "black box"],
)
def model(request):
    network = MLPRegressor(hidden_layer_sizes=[6], solver="lbfgs", max_iter=60, random_state=0)
    estimators = {
        "trees": GradientBoostingRegressor(n_estimators=25, random_state=0),
        "network": network,
        "pipeline": make_pipeline(QuantileTransformer(n_quantiles=9), network),
    }
    if request.param == "black box":
        return compute_scores
    return estimators[request.param].fit(X, Y)


@contextmanager
def interrupt_after(line_count):
    """Raise `KeyboardInterrupt` after `line_count` lines of the package. Yield the line counter."""
    line_counter = itertools.count()

    def trace_frame(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("suffice."):
            return None
        # Python handles no signal between the end of a `with` block and its `__exit__`.
        source = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        is_interruptible = event == "line" and not source.lstrip().startswith("with ")
        if is_interruptible and next(line_counter) == line_count:
            raise KeyboardInterrupt
        return trace_frame

    sys.settrace(trace_frame)
    try:
        yield line_counter
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("interrupt_count", [8, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ANSWER_KINDS)
def test_question_gives_same_answer_after_interrupt(model, kind, interrupt_count):
    pairs = PAIRS[:12]
    reference = Explainer(model, X)
    expected = [reference.why_above(*pair).ask(kind) for pair in pairs]
    with interrupt_after(-1) as line_counter:
        reference.why_above(*pairs[0]).ask(kind)
    explainer, rng = Explainer(model, X), np.random.default_rng(0)
    for line_count in rng.integers(next(line_counter), size=interrupt_count):
        index = line_count % len(pairs)
        question = explainer.why_above(*pairs[index])
        with interrupt_after(line_count):
            question.ask(kind)
        assert question.ask(kind) == expected[index]


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_map_solver_raises_keyboard_interrupt_on_sigint(request):
    """The pigeonhole formula for 14 pigeons would take the SAT solver hours."""
    # A shell starts background jobs with SIGINT ignored, and this test would then never end.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    pigeon_count, hole_count = 14, 13

    def get_variable_bit(pigeon, hole):
        return 1 << (hole_count * pigeon + hole)

    solver = MapSolver(range(pigeon_count * hole_count), lambda: None)
    for pigeon in range(pigeon_count):
        solver.require_intersection(sum(get_variable_bit(pigeon, h) for h in range(hole_count)))
        for other, hole in itertools.product(range(pigeon), range(hole_count)):
            solver.block_supersets(get_variable_bit(pigeon, hole) | get_variable_bit(other, hole))
    for _ in range(2):
        sender = subprocess.Popen(["sh", "-c", f"sleep 0.2; kill -INT {os.getpid()}"])
        with sender, pytest.raises(KeyboardInterrupt):
            solver.find_seed(large=False)


def test_explainer_gives_same_answers_across_threads_and_copies(model):
    pairs = PAIRS[:16]
    jobs = list(itertools.product(range(len(pairs)), ANSWER_KINDS))
    reference, shared = Explainer(model, X), Explainer(model, X)
    expected = [reference.why_above(*pairs[index]).ask(kind) for index, kind in jobs]
    questions = [shared.why_above(*pair) for pair in pairs]
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(questions[index].ask, kind) for index, kind in jobs]
            assert [future.result() for future in futures] == expected
    finally:
        sys.setswitchinterval(switch_interval)
    copy = pickle.loads(pickle.dumps(shared))
    assert [copy.why_above(*pairs[index]).ask(kind) for index, kind in jobs[:12]] == expected[:12]


def test_explainer_does_not_leak_objects(model):
    explainer, rng = Explainer(model, X), np.random.default_rng(1)

    def count_objects_after(question_count):
        for row in rng.integers(4, size=(question_count, 5)):
            explainer.why_cutoff(row, 7.77).sufficient()
        gc.collect()
        return len(gc.get_objects())

    initial_count = count_objects_after(100)
    assert count_objects_after(200) - initial_count < 100  # bounded caches still fill
