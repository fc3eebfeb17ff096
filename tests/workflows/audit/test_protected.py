"""An audit never reports a protected column as irrelevant if the model reads an encoding of it."""

import csv
import json

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import suffice
from tests.support.rendering import flatten_text

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "skill": RNG.normal(size=300).round(2),
        "sex": RNG.choice(["f", "m"], 300),
        "race": RNG.choice(["Asian", "Black", "White"], 300),
        "age": RNG.integers(18, 70, 300),
    }
)
IS_MALE = (PEOPLE["sex"] == "m").astype(int)
ENCODINGS = {
    "sex_m": ("sex", IS_MALE),
    "x7": ("sex", 2 - IS_MALE),
    "with_typo": ("sex", IS_MALE.mask(PEOPLE.index == 5, 1 - IS_MALE)),
    "status": ("sex", 2 * RNG.integers(2, size=300) + IS_MALE),
    "ethnicity": ("race", PEOPLE["race"].map({"Asian": 2, "Black": 0, "White": 1})),
    "birth_year": ("age", 2026 - PEOPLE["age"]),
    "is_senior": ("age", (PEOPLE["age"] > 45).astype(int)),
}


def build_explainer(inputs, **arguments):
    """Return an explainer of a tree that reads skill and `inputs`, and the items to audit."""
    X = PEOPLE[["skill"]].assign(**inputs)
    model = DecisionTreeRegressor(max_depth=6, random_state=0).fit(X, (X / X.std()).sum(axis=1))
    return suffice.Explainer(model, X, **arguments), PEOPLE.assign(**inputs)


@pytest.mark.parametrize("name", ENCODINGS)
def test_audit_refuses_and_names_encoding_of_protected_column(name):
    protected, values = ENCODINGS[name]
    explainer, items = build_explainer({name: values})
    with pytest.raises(suffice.SufficeError, match=f"reads '{name}'.*column '{protected}'"):
        suffice.audit(explainer, items[:40], 5, protected=[protected])
    assert suffice.audit(explainer, items[:40], 5, protected=[protected, name]).changed


def test_audit_finds_named_dummy_in_list_of_one_sex():
    explainer, items = build_explainer({"sex_m": IS_MALE})
    with pytest.raises(suffice.SufficeError, match="'sex_m'"):
        suffice.audit(explainer, items[items["sex"] == "f"][:4], 2, protected=["sex"])


def test_audit_finds_dummy_named_after_category_in_few_rows():
    explainer, items = build_explainer({"isWhite": (PEOPLE["race"] == "White").astype(int)})
    with pytest.raises(suffice.SufficeError, match="'isWhite'"):
        suffice.audit(explainer, items.drop_duplicates("race"), 2, protected=["race"])


def test_audit_requires_group_for_several_dummies():
    dummies = dict(pd.get_dummies(PEOPLE["race"], dtype=int).drop(columns="Asian"))
    explainer, items = build_explainer(dummies)
    with pytest.raises(suffice.SufficeError, match=r"'Black', 'White'.*`groups`"):
        suffice.audit(explainer, items[:40], 5, protected=["race"])
    explainer, _ = build_explainer(dummies, groups={"race": [*dummies]})
    assert suffice.audit(explainer, items[:40], 5, protected=["race"]).changed


def test_audit_refuses_unread_input_whose_copy_is_read():
    explainer, items = build_explainer({"is_male": IS_MALE, "is_female": 1 - IS_MALE})
    X = items[["skill", "is_male", "is_female"]]
    model = DecisionTreeRegressor(max_depth=2).fit(X.assign(is_male=0), X["is_female"])
    explainer = suffice.Explainer(model, X)
    assert "is_male" in explainer.unread
    with pytest.raises(suffice.SufficeError, match="reads 'is_female'"):
        suffice.audit(explainer, X[:40], 5, protected=["is_male"])


@pytest.mark.parametrize("row_count", [4, 10, 40, 300])
def test_audit_accepts_unrelated_inputs(row_count):
    rng = np.random.default_rng(row_count)
    inputs = {f"x{count}": rng.integers(count, size=300) for count in (2, 3, 5, 50, 10**6)}
    explainer, items = build_explainer(inputs)
    protected = ["sex", "race", "age"]
    result = suffice.audit(explainer, items[:row_count], 2, protected=protected, timeout=0)
    assert result.non_inputs == tuple(protected)


def test_audit_counts_query_level_column_once_per_query():
    queries = np.arange(300) // 100
    explainer, items = build_explainer({"query_length": np.array([2, 5, 3])[queries]})
    items["sex"] = np.array(["f", "m", "f"])[queries]
    assert suffice.audit(explainer, items, queries=queries, protected=["sex"]).non_inputs


def test_audit_distinguishes_non_input_from_unread_input(tmp_path):
    X = PEOPLE[["skill", "age"]]
    explainer = suffice.Explainer(DecisionTreeRegressor(max_depth=2).fit(X, X["skill"]), X)
    path = tmp_path / "audit.csv"
    result = suffice.audit(explainer, PEOPLE[:20], 5, protected=["sex", "age"], csv=path)
    assert (result.non_inputs, result.unread) == (("sex",), ("age",))
    assert "It is proved that the model never reads age." in flatten_text(result)
    assert "It is not an input of the model" in result.report()
    with path.open(encoding="utf-8-sig") as file:
        cells = {(row["relevance of sex"], row["relevance of age"]) for row in csv.DictReader(file)}
    assert cells == {("not an input", "never")}


def collect_new_values(result):
    """Return the values that an audit's single-feature changes assign."""
    return {new_value for entry in result.changed for ((_, _, new_value),) in entry.changes}


def fit_model_on_race(kind):
    """Return a model of skill and race, which accepts unknown categories."""
    X = PEOPLE[["skill", "race"]]
    if kind == "booster":
        X = X.assign(race=pd.Categorical(X["race"].mask(X.index % 4 == 0)))
        model = lgb.LGBMRegressor(n_estimators=20, min_data_per_group=1, verbose=-1)
        return model.fit(X, X["skill"] - 9 * X["race"].isna())
    preprocessor = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["race"]), remainder="passthrough"
    )
    regressor = GradientBoostingRegressor(n_estimators=20) if kind == "pipeline" else SVR()
    return make_pipeline(preprocessor, regressor).fit(X, X["skill"] + 3 * (X["race"] == "White"))


@pytest.mark.slow
@pytest.mark.parametrize("is_in_data", [False, True])
@pytest.mark.parametrize("kind", ["booster", "pipeline", "black box"])
def test_audit_flags_unseen_category_and_changes_no_item_to_it(kind, is_in_data, tmp_path):
    clean = PEOPLE[["skill", "race"]][:12].assign(skill=np.arange(12) % 4)
    items = clean.assign(race=clean["race"].mask(clean.index == 3, "Wihte"))
    model, path = fit_model_on_race(kind), tmp_path / "audit.jsonl"
    data = items if is_in_data else clean
    if kind == "booster":
        data = data.astype({"race": "category"})
    result = suffice.audit(suffice.Explainer(model, data), items, 4, protected=["race"], path=path)
    assert result.unknown_categories == suffice.load(path).unknown_categories
    assert result.unknown_categories == (("race", "Wihte"),)
    assert 'Not among the known categories: "Wihte" for race' in flatten_text(result)
    assert "Not among the known categories" in result.report()
    new_values = collect_new_values(result)
    assert new_values
    assert new_values <= {"Asian", "Black", "White"}
    assert suffice.verify(path, model).holds


@pytest.mark.parametrize("kind", ["pipeline", "black box"])
def test_audit_tries_known_category_that_only_items_have(kind):
    items = PEOPLE[["skill", "race"]][:12].assign(skill=np.arange(12) % 4)
    explainer = suffice.Explainer(fit_model_on_race(kind), items[items["race"] != "White"])
    result = suffice.audit(explainer, items, 4, protected=["race"])
    assert not result.unknown_categories
    assert "White" in collect_new_values(result)


def test_verify_rejects_known_category_that_is_called_unseen(tmp_path):
    items, model = PEOPLE[["skill", "race"]][:6], fit_model_on_race("pipeline")
    path = tmp_path / "audit.jsonl"
    suffice.audit(suffice.Explainer(model, items), items, 2, protected=["race"], path=path)
    header, entries = path.read_text().split("\n", 1)
    content = json.loads(header)
    content["space"]["unseen"] = [["race", "White"]]
    assert "called unseen" in suffice.verify(f"{json.dumps(content)}\n{entries}", model).reason


def test_audit_finds_copy_in_data_if_list_has_one_value():
    X = PEOPLE[["skill"]].assign(x1=IS_MALE, x2=3 - IS_MALE)
    explainer = suffice.Explainer(LinearRegression().fit(X, X["skill"] + IS_MALE), X)
    with pytest.raises(suffice.SufficeError, match="reads 'x2'"):
        suffice.audit(explainer, X[IS_MALE == 0][:30], 5, protected=["x1"])


def test_audit_finds_named_dummy_despite_some_disagreement():
    explainer, items = build_explainer({"sex_m": IS_MALE.mask(PEOPLE.index < 3, 1 - IS_MALE)})
    with pytest.raises(suffice.SufficeError, match="reads 'sex_m'"):
        suffice.audit(explainer, items[:30], 5, protected=["sex"])


def test_audit_tries_protected_numbers_of_other_items():
    X = pd.DataFrame({"skill": [0, 90, 40, 70], "age": [20, 30, 25, 21]})
    model = LinearRegression().fit(X, X["skill"] - X["age"])
    items = pd.DataFrame({"skill": [90, 70, 0], "age": [20, 25, 59]})
    result = suffice.audit(suffice.Explainer(model, X), items, 1, protected=["age"])
    assert [(entry.subject.ids, entry.changes) for entry in result.changed] == [
        ((0,), ((("age", 20, 46),),))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 2, 5, 6])
def test_audit_of_binned_scorecard_settles_exact_ties(k, tmp_path):
    X = PEOPLE[["skill", "sex"]].assign(skill=np.arange(300) % 9)
    preprocessor = make_column_transformer(
        (KBinsDiscretizer(3, strategy="uniform"), ["skill"]), (OneHotEncoder(), ["sex"])
    )
    model = make_pipeline(preprocessor, LinearRegression()).fit(X, X["skill"] + 1.3 * IS_MALE)
    items = pd.DataFrame({"skill": [8, 7, 6, 8, 5, 4, 3, 4, 0, 1], "sex": [*"mmff"] * 2 + [*"mf"]})
    path = tmp_path / "audit.jsonl"
    result = suffice.audit(suffice.Explainer(model, X), items, k, protected=["sex"], path=path)
    swapped = items.assign(sex=items["sex"].map({"f": "m", "m": "f"}))
    scores, new_scores = (model.predict(rows).round(9) for rows in (items, swapped))

    def is_in_top(index, score):
        return (np.delete(scores, index) > score).sum() < k

    expected = {i for i in range(10) if is_in_top(i, scores[i]) != is_in_top(i, new_scores[i])}
    assert {entry.subject.ids[0] for entry in result.changed} == expected != set()
    assert not result.unsettled
    assert suffice.verify(path, model).holds
