"""Inferring the space from a table, and preserving the types of tables and rows."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from suffice import Explainer, Range, SufficeError
from suffice.space.domains import Choices
from suffice.tabular.conventions import InputConventions
from suffice.tabular.table import Table

COLUMNS = {
    "town": ["Bath", None, "Ely", "Bath"],
    "grade": ["b", "a", "b", "a"],
    "owner": [True, False, True, True],
    "rooms": [1, 4, 2, 2],
    "floors": [1.0, None, 3.0, 1.0],
}
DOMAINS = (
    Choices(("Bath", "Ely", None)),
    Choices(("a", "b")),
    Choices((False, True)),
    Range(1, 4, integer=True),
    Range(1, 3, integer=True, missing=True),
)
PANDAS, POLARS = pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS)
FRAMES = {
    "pandas": PANDAS,
    "objects": pd.DataFrame(COLUMNS, dtype=object),
    "nullable": PANDAS.convert_dtypes(),
    "categorical": PANDAS.astype(
        {"town": "category", "grade": pd.CategoricalDtype([*"cba"], True)}
    ),
    "narrow": PANDAS.astype({"rooms": "int8", "floors": "float32"}),
    "polars": POLARS,
    "enum": POLARS.cast({"town": pl.Categorical, "grade": pl.Enum([*"cba"]), "rooms": pl.UInt8}),
    "nan": POLARS.fill_null(math.nan).cast({"rooms": pl.Int64}),
}


def score_by_rooms(X):
    return np.asarray(X["rooms"], float)


@pytest.mark.parametrize("kind", FRAMES)
def test_frame_determines_space_and_types_of_batches(kind):
    data, batches = FRAMES[kind], []

    def model(X):
        batches.append(X)
        return score_by_rooms(X)

    explainer = Explainer(model, data=data)
    assert explainer.space.names == tuple(COLUMNS)
    assert explainer.space.domains == DOMAINS
    assert explainer.why_above(data[1:2], data[0:1]).sufficient().features == ("rooms",)
    assert batches
    for batch in batches:
        assert type(batch) is type(data)
        assert list(batch.dtypes) == list(data.dtypes)

    higher, lower = explainer.why_above(data[1:2], data[0:1]).check([]).counterexample
    assert list(higher.dtypes) == list(data.dtypes)
    assert score_by_rooms(higher) < score_by_rooms(lower)


@pytest.mark.parametrize("kind", FRAMES)
def test_value_outside_column_type_reaches_model_unchanged(kind):
    received_values = set()

    def model(X):
        received_values.update(zip(X["grade"], X["rooms"], X["floors"], strict=True))
        return np.zeros(len(X))

    domains = {"grade": ["z"], "rooms": [-300, 0.5], "floors": [0.1]}
    row = ["Ely", "z", True, 0.5, 0.1]
    Explainer(model, data=FRAMES[kind], domains=domains).why_above(row, row).margin([])
    assert received_values == {("z", -300, 0.1), ("z", 0.5, 0.1)}


@pytest.mark.parametrize("marker", [None, math.nan])
@pytest.mark.parametrize(
    "make_table",
    [
        lambda cells: pd.DataFrame({"c": cells}, dtype=object),
        lambda cells: pl.DataFrame({"c": cells}, schema={"c": pl.Float64}),
        lambda cells: np.array(cells, object)[:, None],
    ],
    ids=["pandas", "polars", "array"],
)
def test_missing_value_uses_marker_of_data(make_table, marker):
    def model(X):
        cells = X[:, 0] if isinstance(X, np.ndarray) else X["c"]
        return [{str(marker): 5, "1": 1, "1.0": 1}[str(cell)] for cell in cells]

    explainer = Explainer(model, data=make_table([1.0, marker]))
    assert explainer.why_above([None], [math.nan]).claim.scores == (5, 5)
    _, lower = explainer.why_above(make_table([1.0]), make_table([1.0])).check([]).counterexample
    assert model(lower) == [5]
    with pytest.raises(SufficeError, match=f"may tell them apart. Write {marker}"):
        explainer.why_above(make_table([math.nan if marker is None else None]), make_table([1.0]))


@pytest.mark.parametrize("kind", ["pandas", "narrow", "polars"])
def test_widened_row_does_not_change_types_of_other_rows(kind):
    def model(X):
        return [str(cell) == "2" for cell in np.asarray(X["rooms"]).tolist()]

    explainer = Explainer(model, data=FRAMES[kind], domains={"rooms": [1, 2, 2.5, 1000]})
    row = ["Ely", "a", True, 1, 1]
    assert explainer.why_above(row, row).margin([]) == -1


def test_extended_domain_does_not_change_types_of_later_batches():
    explainer = Explainer(lambda X: np.where(~X["owner"], 1, 0), data=PANDAS)
    a, b = POLARS.row(1, named=True), POLARS.row(0, named=True)
    with pytest.raises(SufficeError, match="raised TypeError"):
        explainer.why_above({**a, "owner": None}, b)
    assert explainer.why_above(a, b).sufficient().features == ("owner",)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([False, True], bool),
        ([0, 1], np.int64),
        ([0, None], float),
        ([0, 0.5], float),
        ([0, "a"], object),
    ],
)
def test_array_has_dtype_of_domains_without_data(values, dtype):
    explainer = Explainer(lambda X: np.full(len(X), X.dtype == dtype), domains={"x": values})
    assert explainer.why_above(values[:1], values[:1]).claim.scores == (1, 1)


def test_integers_beyond_float64_are_exact_or_rejected():
    data = pd.DataFrame({"id": [2**60 + 1, 2**60 + 2]})
    with pytest.raises(SufficeError, match="List its values in `domains`"):
        Explainer(lambda X: X["id"] % 2, data=data).why_above(data[:1], data[1:], given=["id"])
    explainer = Explainer(lambda X: X["id"] % 2, data=data, domains={"id": data["id"]})
    assert explainer.why_above(data[:1], data[1:]).claim.scores == (1, 0)


@pytest.mark.parametrize(
    "get_row",
    [
        lambda i: PANDAS.iloc[i],
        lambda i: PANDAS.iloc[i][::-1],
        lambda i: PANDAS.iloc[[i], ::-1],
        lambda i: POLARS[i],
        lambda i: POLARS.row(i),
        lambda i: dict(reversed(POLARS.row(i, named=True).items())),
        lambda i: PANDAS.to_numpy()[i],
        lambda i: PANDAS.to_numpy()[[i]],
    ],
)
def test_row_of_any_type_round_trips(get_row):
    explainer = Explainer(score_by_rooms, data=PANDAS)
    question = explainer.why_above(get_row(1), get_row(0))
    assert question.claim.rows == (POLARS.row(1), POLARS.row(0))
    verdict = question.check(["town", "floors"])
    higher, lower = verdict.counterexample
    assert type(higher) is type(get_row(1))
    assert np.shape(higher) == np.shape(get_row(1))
    assert explainer.why_above(lower, higher).claim.rows == verdict.counterexample_values[::-1]


def test_counterexample_is_not_rounded_to_dtype_of_row():
    model = DecisionTreeRegressor().fit([[0.0], [0.4], [0.8]], [1, 0, 0.5])
    for make_row in (np.array, pd.Series, pl.Series):
        higher, lower = (
            Explainer(model).why_above(make_row([0]), make_row([1])).check([]).counterexample
        )
        assert type(higher) is type(make_row([0]))
        assert 0.2 < higher[0] <= 0.6 or lower[0] <= 0.2
    higher, _ = Explainer(model).why_above(np.array([1]), np.array([0.4])).check([]).counterexample
    assert model.predict([higher]) == 0


@pytest.mark.parametrize(
    "make_matrix", [np.array, list, sparse.csr_matrix, sparse.coo_array, sparse.dok_matrix]
)
def test_function_receives_array_for_any_matrix_type(make_matrix):
    def model(X):
        assert type(X) is np.ndarray
        return X[:, 0]

    explainer = Explainer(model, data=make_matrix([[0, 2, 0.5], [3, 2, 1.5]]))
    assert explainer.space.names == (0, 1, 2)
    assert explainer.space.domains == (Range(0, 3, True), Range(2, 2, True), Range(0.5, 1.5))
    row = [3, 2, 1] if make_matrix is list else make_matrix([[3, 2, 1]])
    assert explainer.why_above(row, [0, 2, 1], given=[2]).sufficient().features == (0,)


def test_tree_domains_are_unbounded():
    X = pd.DataFrame({"x": [1.0, 2.0, None], "n": [1, 3, 2], "b": [True, True, True]})
    model = DecisionTreeRegressor().fit(X, [1, 1, 3])
    unbounded = Range(-math.inf, math.inf)
    assert Explainer(model).space.domains == (
        unbounded.include_value(None),
        unbounded,
        unbounded,
    )
    domains_with_data = (unbounded.include_value(None), unbounded, Choices((False, True)))
    assert Explainer(model, data=X).space.domains == domains_with_data


def test_explainer_ignores_later_changes_to_data():
    data = PANDAS.copy()
    explainer = Explainer(score_by_rooms, data=data)
    data["rooms"] = 2
    assert explainer.why_above(PANDAS.iloc[1], PANDAS.iloc[0]).margin([]) == -3


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_exclude_ignored_column_leaves_original_unchanged(kind):
    table = Table(FRAMES[kind]).copy()
    reduced = table.exclude_ignored_column(InputConventions(ignored_column="town"))
    assert (reduced.names, reduced.column_count) == (tuple(COLUMNS)[1:], 4)
    assert (table.names, table.native.shape) == (tuple(COLUMNS), (4, 5))
    assert table.exclude_ignored_column(InputConventions(ignored_column="qid")) is table


ROW = POLARS.row(0, named=True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {name: value for name, value in ROW.items() if name != "grade"},
            "lacks the column 'grade'",
        ),
        ({**ROW, "id": 7}, "unknown column 'id'"),
        ({**ROW, "rooms": "two"}, "'rooms' is a number, but this row has 'two'"),
        (
            {**ROW, "floors": 9},
            r"'floors' is 9 in this row, outside the domain given for it, \[1, 2\]",
        ),
        ({**ROW, "floors": None}, "'floors' is missing in this row"),
        ({**ROW, "town": ["Bath"]}, "one number or one category"),
        ([1, 2], "2 values, but there are 5 features"),
        (PANDAS, r"not a table of shape \(4, 5\)"),
        (3, "not 3"),
        (PANDAS.iloc[0].rename({"grade": "town"}), "several columns named 'town'"),
    ],
)
def test_question_rejects_invalid_row(row, message):
    explainer = Explainer(score_by_rooms, data=PANDAS, domains={"floors": [1, 2]})
    with pytest.raises(SufficeError, match=message):
        explainer.why_above(row, ROW)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass `data` or `domains`"),
        ({"data": PANDAS[:0]}, "empty"),
        ({"data": [1, 2]}, "2-D array"),
        ({"data": "rows.csv"}, "not a str"),
        ({"data": PANDAS[["town", "town"]]}, "several columns named 'town'"),
        ({"data": PANDAS, "domains": {"twon": ["x"]}}, "unknown column 'twon'"),
        ({"domains": {"x": []}}, "empty"),
        ({"domains": {"x": "abc"}}, "list of values"),
        ({"domains": {"x": (0, 10)}}, "suffice.Range"),
        ({"domains": {"x": range(0, 10**8, 10)}}, "limit is 1,048,576"),
        ({"data": POLARS.lazy()}, "not a LazyFrame. Read or collect"),
        ({"data": pd.DataFrame({"tags": [[1]]})}, "column 'tags'"),
        ({"data": pl.DataFrame({"c": [None, math.nan]})}, "'c' has both None and nan"),
        (
            {"data": pd.DataFrame({"c": ["x", None, math.nan]}, dtype=object)},
            "has both None and nan",
        ),
        ({"domains": [[0, 1]]}, "a dict"),
    ],
)
def test_explainer_rejects_invalid_data_or_domains(options, message):
    with pytest.raises(SufficeError, match=message):
        Explainer(score_by_rooms, **options)
