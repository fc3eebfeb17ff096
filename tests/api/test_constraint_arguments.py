import json

import pandas as pd
import polars as pl
import pytest

import suffice
from suffice import Action, Explainer, Implies, Linked, Ordered, Range, SufficeError

COLUMNS = {
    "low": [0, 1, 2, 2],
    "high": [1, 1, 3, 3],
    "role": ["wife", "husband", None, "wife"],
    "sex": ["f", "m", "m", "f"],
}
DATA = pd.DataFrame(COLUMNS)
IS_HUSBAND = {"role": ["husband"]}


def create_explainer(constraints, data=DATA, **options):
    return Explainer(lambda X: X["low"] + X["high"], data=data, constraints=constraints, **options)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Linked("role"), "two or more features; got 'role'"),
        (lambda: Ordered({"low", "high"}), "needs a list"),
        (lambda: Ordered(["low", "low"]), "twice"),
        (lambda: Linked(["low", "high"], [(1, 2, 3)]), "needs 2 values"),
        (lambda: Implies({}, IS_HUSBAND), "`condition`.*at least one entry"),
        (lambda: Implies(IS_HUSBAND, {"sex": "m"}), "`consequence`.*'sex' must be a list"),
        (lambda: Action(cost=-1), "`cost`.*not negative; got -1"),
        (lambda: Action(cost=float("nan")), "`cost`"),
        (lambda: Action(step=0), "`step`.*positive"),
        (lambda: Action(direction="up"), "`direction`.*'up'"),
        (lambda: Action(allowed=(0, 10)), "`allowed`.*Range"),
    ],
)
def test_definitions_reject_malformed_arguments(create, message):
    with pytest.raises(SufficeError, match=message):
        create()


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (["low <= high"], "must be a list of suffice.Linked"),
        ([Ordered(["low", "hihg"])], r"Ordered\(\['low', 'hihg'\]\) is invalid.*no feature 'hihg'"),
        ([Ordered(["low", "sex"])], "'sex' has categories"),
        ([Implies({"role": ["Husband"]}, {"sex": ["m"]})], "'role' cannot take 'Husband'"),
        ([Implies(IS_HUSBAND, {"low": Range(5, 9)})], "'low' cannot take"),
        (
            [
                Implies(IS_HUSBAND, {"sex": ["m"]}),
                Implies(IS_HUSBAND, {"low": [1]}),
                Implies(IS_HUSBAND, {"sex": ["f"]}),
            ],
            r"contradictory: [^()]*\([^()]*\['m'\]}\) and Implies\([^()]*\['f'\]}\)\.$",
        ),
        (
            [
                Linked(["role", "sex"]),
                Ordered(["low", "high"]),
                Linked(["low", "high"], [(2, 1)]),
            ],
            r"contradictory: no row of the space satisfies Ordered.* and Linked\(\['low'",
        ),
    ],
)
def test_explainer_names_the_invalid_constraints(constraints, message):
    with pytest.raises(SufficeError, match=message):
        create_explainer(constraints)


def test_linked_needs_data_or_combinations():
    with pytest.raises(SufficeError, match="Pass `data`"):
        Explainer(sum, domains={"a": [0, 1], "b": [0, 1]}, constraints=[Linked(["a", "b"])])


@pytest.mark.parametrize("data", [DATA, pl.DataFrame(COLUMNS)])
def test_linked_allows_the_combinations_of_data_and_of_the_question(data):
    explainer = create_explainer([Linked(["role", "sex"])], data)
    claim = explainer.why_cutoff({"low": 0, "high": 1, "role": "wife", "sex": "m"}, 2).claim
    assert claim.origin.constraints[0].combinations == (
        ("wife", "f"),
        ("husband", "m"),
        (None, "m"),
    )
    assert claim.constraints.allows_row((0, 1, "wife", "m"))
    assert not claim.constraints.allows_row((0, 1, "husband", "f"))
    assert not explainer.why_cutoff(data[:1], 2).claim.constraints.allows_row((0, 1, "wife", "m"))


def test_question_names_the_constraint_that_its_row_violates():
    explainer = create_explainer([Ordered(["low", "high"])])
    row = {"low": 2, "high": 1, "role": "wife", "sex": "f"}
    with pytest.raises(SufficeError, match=r"position 0 violates.*Ordered.*'low': 2, 'high': 1"):
        explainer.why_above(row, DATA[:1])


def test_constraints_take_the_names_of_families():
    constraints = [Linked(["counts", "sex"]), Implies(IS_HUSBAND, {"counts": [1]})]
    explainer = create_explainer(constraints, families={"counts": ["low", "high"]})
    linked, implies = explainer.why_cutoff(DATA[:1], 2).claim.origin.constraints
    assert linked.features == ("low", "high", "sex")
    assert implies == Implies(IS_HUSBAND, {"low": [1], "high": [1]})


def test_record_restores_each_kind_of_constraint(tmp_path):
    constraints = [
        Ordered(["low", "high"]),
        Linked(["role", "sex"]),
        Implies({"role": [None]}, {"low": Range(1, 2), "sex": ["m"]}),
    ]
    proof = create_explainer(constraints).why_cutoff(DATA[:1], 2).sufficient()
    path = tmp_path / "proof.json"
    record = json.loads(proof.to_json(path))
    assert suffice.load(path).claim.origin.constraints == proof.claim.origin.constraints
    record["model"]["constraints"][0]["features"][0] = "other"
    path.write_text(json.dumps(record))
    with pytest.raises(SufficeError, match="damaged"):
        suffice.load(path)
