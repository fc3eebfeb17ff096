"""Scopes and families on continuous, categorical and missing values, and their invalid arguments.

`test_every_answer.py` compares each kind of answer with brute force on a finite space.
"""

import itertools
import json
import math
import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice import Between, Explainer, Radius, Range, SufficeError
from suffice.space.domains import Choices
from tests.support.brute_force import list_subsets

COLORS = ["blue", "green", "red"]
FAMILIES = {"money": ["income", "debt"]}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "income": rng.permutation(200) / 4,
            "color": pd.Categorical(rng.choice(COLORS, 200)),
            "debt": np.where(rng.random(200) < 0.2, np.nan, rng.integers(0, 9, 200)),
            "age": rng.integers(18, 30, 200),
        }
    )


@pytest.fixture(scope="module")
def model(data):
    y = data["income"] / 9 - data["debt"].fillna(12) / 2 + np.sin(data["age"])
    y += 3 * (data["color"] == "green")
    parameters = {"min_child_samples": 5, "min_data_per_group": 5, "learning_rate": 0.5}
    return lgb.LGBMRegressor(n_estimators=6, num_leaves=6, verbose=-1, **parameters).fit(data, y)


@pytest.fixture(scope="module")
def explainer(model, data):
    return Explainer(model, data)


@pytest.fixture(scope="module")
def family_explainer(model, data):
    return Explainer(model, data, families=FAMILIES)


def make_row(income=10.0, color="red", debt=3.0, age=20):
    return {"income": income, "color": color, "debt": debt, "age": age}


def list_values_between(name, first, second):
    """Return a value from every cell between two values. The splits lie on a grid of eighths."""
    if name == "color" or pd.isna(first) or pd.isna(second):
        return [first, second]
    low, high = sorted([first, second])
    return np.arange(low, high + 0.1, 0.25 if name == "income" else 1).tolist()


def test_between_matches_brute_force_with_categories_and_missing_values(explainer, model, data):
    order = np.argsort(-model.predict(data))
    for indices in np.sort(np.random.default_rng(1).choice(200, (5, 2), replace=False)):
        a, b = (data.iloc[order[index]] for index in indices)
        values = [list_values_between(name, a[name], b[name]) for name in data]
        grid = pd.DataFrame(itertools.product(*values), columns=data.columns)
        scores = model.predict(grid.astype({"color": data["color"].dtype}))
        matches_a, matches_b = (grid.eq(row) | (grid.isna() & row.isna()) for row in (a, b))
        question = explainer.why_above(a, b, scope="between")
        for features in map(list, list_subsets(data.columns)):
            lowest = scores[matches_a[features].all(axis=1)].min()
            highest = scores[matches_b[features].all(axis=1)].max()
            assert question.margin(features) == lowest - highest
            assert question.check(features).holds == (lowest >= highest)


def test_between_drops_features_on_which_rows_agree(explainer):
    a, b = make_row(income=45.0), make_row(income=2.0)
    question = explainer.why_above(a, b, scope="between")
    assert [proof.features for proof in question.enumerate().sufficient] == [("income",)]
    assert question.relevance("debt") == "never"
    assert len(question.with_scope(None).sufficient().features) > 1


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (
            Between(make_row(4.5, "blue", None, 25)),
            [Range(4.5, 10), Choices(("red", "blue")), Choices((3, None)), Range(20, 25)],
        ),
        (
            Radius(absolute={"money": 0.5, "debt": 2}),
            [Range(9.5, 10.5), Choices(("red",)), Range(1, 5), Range(20, 20)],
        ),
        (Radius(quantile=0), [Range(10, 10), Choices(tuple(COLORS)), Range(3, 3), Range(20, 20)]),
        (Radius(quantile=1), [Range(0, 49.75), Choices(tuple(COLORS)), Range(0, 8), Range(18, 29)]),
    ],
)
def test_scope_gives_its_documented_domains(family_explainer, scope, expected):
    claim = family_explainer.why_cutoff(make_row(), 0, scope=scope).claim
    assert list(claim.get_domains(0)) == expected


def test_quantile_radius_passes_a_share_of_the_rows_on_each_side(explainer):
    def get_domains(**values):
        question = explainer.why_cutoff(make_row(**values), 0, scope=Radius(quantile=0.145))
        return question.claim.get_domains(0)

    assert get_domains(income=10.0)[0] == Range(10 - 29 / 4, 10 + 29 / 4)
    assert get_domains(income=1.0)[0] == Range(0, 1 + 29 / 4)
    assert get_domains(income=99.0)[0] == Range(50 - 29 / 4, 99)
    assert get_domains(debt=None)[2] == Choices((None,))


def test_scope_stays_inside_declared_domains(model, data):
    domains = {"age": Range(19, 21, integer=True), "income": [0, 5, 10, 20]}
    scope = Radius(absolute={"age": 4.5, "income": 6})
    claim = Explainer(model, data, domains=domains).why_cutoff(make_row(), 0, scope=scope).claim
    income, _, _, age = claim.get_domains(0)
    assert (income, age) == (Choices((5, 10)), Range(19, 21, integer=True))


def test_reference_row_outside_the_data_extends_the_space():
    X = np.array([[0.0, 0.5], [1.5, 0.0], [1.0, 1.0]])
    linear = LinearRegression().fit(X, X @ [1, 2])
    question = Explainer(linear, X).why_cutoff([1, 1], 20, scope=Between([30.5, 1]))
    proof = question.sufficient()
    assert proof.features == (0,)
    assert suffice.verify(proof, linear).holds


def test_absolute_radius_makes_a_black_box_with_continuous_features_searchable():
    domains = {"x": Range(0, 1), "n": Range(0, math.inf, integer=True)}
    explainer = Explainer(lambda X: X[:, 0] + X[:, 1], domains=domains)
    for distance, holds in [(1, True), (2, False)]:
        question = explainer.why_cutoff([0.5, 4], 3, scope=Radius(absolute={"n": distance}))
        assert question.check([]).holds is holds


@pytest.mark.parametrize(
    "scope",
    [
        "between",
        Between(make_row(2.0, "blue", None)),
        Radius(quantile=0.3),
        Radius(absolute={"money": 30}),
    ],
)
def test_scoped_answers_load_verify_and_pickle(family_explainer, model, scope):
    a, b = make_row(40.0, "green", 1.0, 21), make_row(20.0, "red", 5.0, 27)
    question = family_explainer.why_above(a, b, scope=scope)
    proof = question.sufficient()
    answers = [proof, question.check([]), question.widen(proof), question.contrastive()]
    answers += [question.what_if(), question.what_if(["money"], anywhere=True)]
    for answer in answers:
        assert suffice.load(answer.to_json()) == answer
        assert suffice.verify(answer, model) == suffice.Verification(True)
    assert pickle.loads(pickle.dumps(question)).sufficient() == proof


def test_verify_rejects_a_record_whose_scope_or_families_were_altered(family_explainer, model):
    a, b = make_row(income=12.0, debt=2.0), make_row(income=10.0, debt=5.0)
    proof = family_explainer.why_above(a, b, scope="between").sufficient()
    assert proof.features == ("money",)
    record = json.loads(proof.to_json())
    unscoped = record | {"question": record["question"] | {"scope": None}}
    assert suffice.verify(json.dumps(unscoped), model).reason == "The features do not suffice."
    smaller = record | {"model": record["model"] | {"families": [["money", ["income"]]]}}
    assert suffice.verify(json.dumps(smaller), model).reason == "The features do not suffice."


def test_verify_rejects_a_counterexample_outside_the_scope(explainer, model):
    question = explainer.why_cutoff(make_row(income=45.0), explainer.scores([make_row(40.0)])[0])
    scope = json.loads(question.with_scope(Radius(absolute={"income": 1})).check([]).to_json())
    for answer in (question.check([]), question.what_if()):
        record = json.loads(answer.to_json())
        record["question"]["scope"] = scope["question"]["scope"]
        assert suffice.verify(json.dumps(record), model).holds is False


def test_family_name_stands_for_its_members_in_every_argument(model, data):
    domains = {"money": Range(0, 60, missing=True), "debt": Range(0, 9, missing=True)}
    explainer = Explainer(model, data, families=FAMILIES, domains=domains)
    assert [explainer.space.domains[index].high for index in (0, 2)] == [60, 9]
    question = explainer.why_cutoff(make_row(income=2.0), explainer.scores([make_row(45.0)])[0])
    assert question.what_if("money").features == ("income", "debt")
    assert question.what_if("income").features == ("income",)
    assert question.relevance("money") == "always"
    assert question.smallest(costs={"money": 7}).cost >= 7
    given = explainer.why_cutoff(make_row(), 0, given=["money"])
    assert given.claim.given == ("income", "debt")
    assert "money" not in given.sufficient().features


def test_family_may_have_the_name_of_a_member(model, data):
    explainer = Explainer(model, data, families={"income": ["income", "debt"]})
    a, b = make_row(income=45.0, debt=0.0), make_row(income=2.0, debt=8.0)
    question = explainer.why_above(a, b, scope="between")
    assert question.sufficient().features == ("income",)
    assert question.what_if("income").features == ("income", "debt")
    assert suffice.verify(question.what_if(), model).holds


def test_effect_of_a_family_in_a_pair_is_that_of_swapping_it_whole(family_explainer):
    a, b = make_row(45.0, "green", 0.0), make_row(2.0, "red", 8.0)
    proof = family_explainer.why_above(a, b).sufficient(order=["color", "age"])
    swapped = [make_row(2.0, "green", 8.0), make_row(45.0, "red", 0.0)]
    score_a, score_b, swapped_a, swapped_b = family_explainer.scores([a, b, *swapped])
    effect = proof.effects[proof.features.index("money")]
    assert effect == pytest.approx((score_a - score_b) - (swapped_a - swapped_b))


@pytest.mark.parametrize(
    ("families", "message"),
    [
        (
            {"f": ["income", "salary"]},
            "family 'f' has an unknown member. There is no feature 'salary'",
        ),
        (
            {"f": ["income", "debt"], "g": ["debt"]},
            "families 'f' and 'g' overlap: both have 'debt'",
        ),
        ({"f": []}, "family 'f' is empty"),
        ({"f": "income"}, "family 'f' must be a list of features"),
        ({"age": ["income"]}, "has the name of a feature that is not one of its members"),
        ({None: ["income"]}, "name must be a string or an integer"),
        ([["income", "debt"]], "`families` must be a dict"),
    ],
)
def test_explainer_rejects_invalid_families(model, data, families, message):
    with pytest.raises(SufficeError, match=message):
        Explainer(model, data, families=families)


def test_member_of_a_family_cannot_be_fixed_alone(family_explainer):
    with pytest.raises(SufficeError, match="'debt' is a member of the family 'money'"):
        family_explainer.why_cutoff(make_row(), 0).check(["debt"])


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ("between", "needs the two rows of a pair"),
        ("near", "`scope` must be None"),
        (make_row(), "`scope` must be None"),
        (Between([1, 2]), "reference row of `scope` is invalid"),
        (Between(make_row(income="high")), "reference row of `scope` is invalid"),
        (Radius(absolute={"salary": 1}), "There is no feature 'salary'"),
        (Radius(absolute={"color": 1}), "'color' is categorical"),
        (Radius(quantile=0.1), "share of the rows of `data`, and there are none"),
    ],
)
def test_question_rejects_an_invalid_scope(model, scope, message):
    explainer = Explainer(model)
    with pytest.raises(SufficeError, match=message):
        explainer.why_cutoff(make_row(), 0, scope=scope)
    with pytest.raises(SufficeError, match=message):
        explainer.why_top([make_row(), make_row(1.0)], 0, 1, vary="all", scope=scope)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"quantile": 0.1, "absolute": {}}, "exactly one"),
        ({"quantile": 10}, "share from 0 to 1"),
        ({"quantile": math.nan}, "share from 0 to 1"),
        ({"absolute": 5}, "must be a dict"),
        ({"absolute": {"income": -1}}, "distance for 'income'"),
    ],
)
def test_radius_rejects_invalid_arguments(arguments, message):
    with pytest.raises(SufficeError, match=message):
        Radius(**arguments)


def test_scope_ending_on_a_split_threshold_matches_brute_force():
    X = np.arange(10.0)[:, None]
    tree = DecisionTreeRegressor().fit(X, np.random.default_rng(0).permutation(10))
    explainer = Explainer(tree)
    ends = np.arange(0, 9.5, 0.5)  # the thresholds are the halves
    scores = tree.predict(ends[:, None])
    for first, last in itertools.combinations(range(len(ends)), 2):
        question = explainer.why_cutoff([ends[first]], 0, scope=Between([ends[last]]))
        expected = scores[first : last + 1]
        assert question.ranges([]).ends == ((expected.min(), expected.max()),)
