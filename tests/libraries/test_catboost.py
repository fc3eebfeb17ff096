"""The CatBoost importer, against CatBoost's expected predictions."""

import catboost as cb
import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from suffice import Explainer, SufficeError
from tests.support.importing import (
    list_classes,
    list_flagged_features,
    list_scores,
    sample_near_thresholds,
)

BASE_OPTIONS = {
    "iterations": 23,
    "depth": 3,
    "verbose": 0,
    "allow_writing_files": False,
    "thread_count": 1,
}
GROW_OPTIONS = [{}, {"grow_policy": "Depthwise"}, {"grow_policy": "Lossguide", "nan_mode": "Max"}]


def add_missing_values(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < [0.1, 0.1, 0, 0], np.nan, rows)


def iterate_sources(model, directory):
    """Yield the estimator, and the path of its file in each format."""
    yield model
    for file_format in ("cbm", "json"):
        model.save_model(str(directory / file_format), format=file_format)
        yield directory / file_format


@pytest.mark.parametrize(
    "options",
    [
        *GROW_OPTIONS,
        {"loss_function": "Quantile"},
        {"boosting_type": "Ordered"},
        {"model_shrink_rate": 0.1},
        {"monotone_constraints": [1, 0, 0, 0]},
    ],
    ids=str,
)
def test_catboost_regressor_matches_library_exactly(options, rows, targets, tmp_path):
    rows = add_missing_values(rows)
    model = cb.CatBoostRegressor(**BASE_OPTIONS, **options).fit(rows, targets)
    for scale in (None, 0.3):
        if scale:
            model.set_scale_and_bias(scale, [7.0])
        for source in iterate_sources(model, tmp_path):
            explainer = Explainer(source, rows)
            samples = sample_near_thresholds(explainer, rows)
            tolerance = 1e-14 if str(source).endswith("json") else 0
            expected = model.predict(samples)
            assert list_scores(explainer, samples) == pytest.approx(expected, rel=tolerance, abs=0)


def test_catboost_count_model_and_ranker_match_library(rows, targets, tmp_path):
    for model in [
        cb.CatBoostRegressor(**BASE_OPTIONS, loss_function="Poisson").fit(rows, abs(targets)),
        cb.CatBoostRanker(**BASE_OPTIONS).fit(rows, targets > 0, group_id=np.arange(300) // 10),
    ]:
        for source in iterate_sources(model, tmp_path):
            assert list_scores(Explainer(source), rows) == pytest.approx(
                model.predict(rows), rel=1e-14, abs=0
            )


@pytest.mark.parametrize("options", GROW_OPTIONS, ids=str)
@pytest.mark.parametrize("loss", ["Logloss", "MultiClass", "MultiClassOneVsAll"])
def test_catboost_classifier_matches_library(loss, options, rows, targets, tmp_path):
    labels = np.array(["low", "mid", "top"])[
        np.digitize(targets, [-1, 9 if loss == "Logloss" else 0])
    ]
    model = cb.CatBoostClassifier(**BASE_OPTIONS, **options, loss_function=loss).fit(rows, labels)
    if loss == "Logloss" and options:
        model.set_probability_threshold(0.7)
    for source in iterate_sources(model, tmp_path):
        explainer = Explainer(source, target="mid")
        tolerance = 1e-14 if loss == "MultiClass" or str(source).endswith("json") else 0
        expected = model.predict_proba(rows)[:, 1]
        assert list_scores(explainer, rows) == pytest.approx(expected, rel=tolerance, abs=0)
        assert list_classes(explainer, rows[:80]) == model.predict(rows[:80]).ravel().tolist()
        question = explainer.why_class(rows[0])
        resampled, fixed_features = rows.copy(), list(question.sufficient().features)
        resampled[:, fixed_features] = rows[0, fixed_features]
        assert set(model.predict(resampled).ravel()) == {question.claim.label}


def test_catboost_categories_require_estimator_and_data(rows, targets, tmp_path):
    X = pd.DataFrame(
        {
            "town": [f"t{int(x)}" for x in 3 * rows[:, 0]],
            "x": rows[:, 1],
            "side": (rows[:, 2] > 0) * 5,
        }
    )
    model = cb.CatBoostRegressor(
        **BASE_OPTIONS, cat_features=["town", "side"], max_ctr_complexity=1
    ).fit(X, targets + X.side)
    explainer = Explainer(model, X)
    shuffled = X.apply(
        lambda column: column.sample(frac=1, random_state=len(column.name)).to_numpy()
    )
    assert list_scores(explainer, shuffled) == model.predict(shuffled).tolist()
    with pytest.raises(SufficeError, match="'new' for 'town'"):
        explainer.why_cutoff({**X.iloc[0], "town": "new"}, 0)
    for source in iterate_sources(model, tmp_path):
        with pytest.raises(SufficeError, match="`cat_features`"):
            Explainer(source)
    X["kind"] = [f"k{int(x)}" for x in 2 * rows[:, 3]]
    combining_model = cb.CatBoostRegressor(
        **BASE_OPTIONS | {"iterations": 250, "depth": 6}, cat_features=["town", "kind"]
    )
    with pytest.raises(SufficeError, match="max_ctr_complexity"):
        Explainer(combining_model.fit(X, targets), X)


def test_catboost_rejects_unusable_models(rows, targets, tmp_path):
    with pytest.raises(SufficeError, match="not fitted"):
        Explainer(cb.CatBoostRegressor())
    with pytest.raises(SufficeError, match="RMSEWithUncertainty"):
        Explainer(
            cb.CatBoostRegressor(**BASE_OPTIONS, loss_function="RMSEWithUncertainty").fit(
                rows, targets
            )
        )
    _, *paths = iterate_sources(cb.CatBoostRegressor(**BASE_OPTIONS).fit(rows, targets), tmp_path)
    for path in paths:
        path.write_bytes(path.read_bytes()[:-200])
        with pytest.raises(SufficeError, match="damaged"):
            Explainer(path)


def test_catboost_in_pipeline_matches_library(rows, targets):
    steps = (
        RandomOverSampler(random_state=0),
        StandardScaler(),
        cb.CatBoostClassifier(**BASE_OPTIONS),
    )
    pipeline = make_pipeline(*steps).fit(rows, (targets > 0) * 1)
    explainer = Explainer(pipeline, rows)
    samples = sample_near_thresholds(explainer, rows)
    assert list_scores(explainer, samples) == pytest.approx(
        pipeline.predict_proba(samples)[:, 1], rel=1e-14
    )


class LogisticLoss:
    def calc_ders_range(self, approxes, targets, weights):
        return [
            (target - 1 / (1 + np.exp(-raw)), -0.25)
            for raw, target in zip(approxes, targets)  # noqa: B905
        ]


class SoftmaxLoss:
    def calc_ders_multi(self, approxes, target, weight):
        probabilities = np.exp(approxes) / np.exp(approxes).sum()
        hessian = np.outer(probabilities, probabilities) - np.diag(probabilities)
        return list(np.eye(3)[int(target)] - probabilities), hessian.tolist()


def fit_classifier(rows, labels, **options):
    return cb.CatBoostClassifier(**BASE_OPTIONS | {"iterations": 4}, **options).fit(rows, labels)


def fit_sum(rows, labels):
    summands = [fit_classifier(rows, labels, random_seed=seed) for seed in (0, 1)]
    return cb.to_classifier(cb.sum_models(summands, [0.5, 0.5]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([2, 5], None),
        (["a", "b", "c"], None),
        ([0, 1], {"loss_function": LogisticLoss(), "eval_metric": "Logloss"}),
        pytest.param(
            [1, 2, 3],
            {"loss_function": SoftmaxLoss(), "eval_metric": "MultiClass"},
            marks=pytest.mark.slow,
        ),
        ([1, 2, 4], {"loss_function": "MultiClass", "classes_count": 6}),
        ([1, 3], {"loss_function": "MultiClassOneVsAll", "classes_count": 4}),
        (["a", "b", "d"], {"loss_function": "MultiClass", "class_names": [*"dcba"]}),
    ],
    ids=["sum", "sum of 3", "custom", "custom of 3", "absent", "absent of 2", "absent name"],
)
def test_catboost_classifier_keeps_link_and_labels(labels, options, rows, targets, tmp_path):
    y = np.array(labels)[targets.argsort().argsort() * len(labels) // len(targets)]
    model = fit_sum(rows, y) if options is None else fit_classifier(rows, y, **options)
    expected = model.predict_proba(rows)[:, model.classes_.tolist().index(labels[-1])]
    for source in iterate_sources(model, tmp_path):
        explainer = Explainer(source, rows, target=labels[-1])
        assert explainer.scores(rows) == pytest.approx(expected, abs=1e-12)
        assert list_classes(explainer, rows[:20]) == model.predict(rows[:20]).ravel().tolist()


def test_catboost_summed_count_model_has_no_link(rows, targets, tmp_path):
    summand = cb.CatBoostRegressor(**BASE_OPTIONS, loss_function="Poisson").fit(rows, abs(targets))
    model = cb.to_regressor(cb.sum_models([summand, summand]))
    for source in iterate_sources(model, tmp_path):
        assert Explainer(source).scores(rows) == pytest.approx(model.predict(rows), abs=1e-12)


def test_catboost_flags_features_with_nan(rows, targets, tmp_path):
    for data, expected in (rows, []), (add_missing_values(rows), [0, 1]):
        for source in iterate_sources(
            cb.CatBoostRegressor(**BASE_OPTIONS).fit(data, targets), tmp_path
        ):
            assert list_flagged_features(source) == expected
