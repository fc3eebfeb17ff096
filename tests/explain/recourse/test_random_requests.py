"""Random requests for recourse on each type of model, against brute force."""

import functools
import math

import lightgbm as lgb
import pytest
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from suffice._utils.deadline import Deadline
from tests.support.marks import mark_surplus_slow
from tests.support.reference_recourse import KINDS, ModelTable, RecourseCase

ENSEMBLE = {"n_estimators": 6, "max_depth": 4, "random_state": 0, "n_jobs": 1}
LIGHTGBM = {"learning_rate": 0.5, "min_child_samples": 3, "verbose": -1, **ENSEMBLE}
SATURATED = {"objective": "multiclassova", "learning_rate": 30, "max_delta_step": 1}


def add_encoder(estimator):
    steps = (StandardScaler(), [0, 3]), (OneHotEncoder(), [1, 2])
    return make_pipeline(make_column_transformer(*steps), estimator)


MODELS = {  # the arguments of `ModelTable`
    "boosted": (xgb.XGBClassifier(**ENSEMBLE), 2, 0),
    "black box": (KNeighborsClassifier(7), 3, 2),
    "linear": (LogisticRegression(), 3, 1),
    "tree": (DecisionTreeRegressor(max_depth=6, random_state=0), 5),
    "forest": (RandomForestClassifier(**ENSEMBLE), 3, 1),
    "softmax": (lgb.LGBMClassifier(**LIGHTGBM), 3, 0),
    "one-vs-rest": (lgb.LGBMClassifier(**LIGHTGBM | SATURATED), 3, 2),
    "ordinal": (lgb.LGBMClassifier(**LIGHTGBM), 4, None, True),
    "network": (
        add_encoder(MLPClassifier((6,), solver="lbfgs", max_iter=20, random_state=0)),
        2,
        1,
    ),
}


@functools.cache
def build_table(model):
    return ModelTable(*MODELS[model])


def check_cases(model, seeds):
    table = build_table(model)
    for seed in seeds:
        for kind in KINDS:
            if kind != "class" or table.options["target"] is not None:
                case = RecourseCase(table, kind, seed)
                case.check_recourse(case.question.find_recourse(**case.request))


@pytest.mark.parametrize("model", mark_surplus_slow(MODELS))
def test_find_recourse_matches_brute_force(model):
    start = 3 * list(MODELS).index(model)
    check_cases(model, range(start, start + 3))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("model", MODELS)
def test_find_recourse_matches_brute_force_on_many_requests(model):
    check_cases(model, range(100, 160))


@pytest.mark.parametrize("seed", mark_surplus_slow(range(0, 30, 10)))
def test_robust_plans_match_brute_force(seed):
    for case_seed in range(seed, seed + 10):
        case = RecourseCase(build_table("boosted"), "class", case_seed, robust=True, actions=None)
        case.check_recourse(case.question.find_recourse(**case.request))


@pytest.mark.parametrize("seed", mark_surplus_slow(range(6), 2))
def test_find_recourse_is_sound_wherever_the_deadline_expires(seed, monkeypatch):
    case = RecourseCase(build_table("boosted"), "class", seed, robust=True, actions=None, count=2)
    plans = case.list_plans(case.actions)
    least_cost = min(map(case.compute_cost, plans), default=math.inf)
    finished = case.question.find_recourse(**case.request)
    has_expired = Deadline.has_expired

    def expire_after_polls(deadline, *arguments, **options):
        if next(polls, None) is None:
            deadline.cancel()
        return has_expired(deadline, *arguments, **options)

    monkeypatch.setattr(Deadline, "has_expired", expire_after_polls)
    for poll_count in (0, 1, 2, 4, 8, 16, 32, 10**6):
        polls = iter(range(poll_count))
        recourse = case.question.find_recourse(**case.request)
        assert recourse.lower_bound <= least_cost + 1e-12
        assert recourse.feasible in (None, bool(plans))
        for plan in recourse.plans:
            assert case.get_row(plan) in plans
            assert case.holds_in_ranges(plan)
        if recourse.optimal:
            assert [plan.values for plan in recourse.plans] == [p.values for p in finished.plans]
        assert recourse.timed_out or recourse == finished
