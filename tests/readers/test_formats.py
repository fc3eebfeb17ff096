"""Every file format and dialect gives bit-identical rows, or an error that names the cause."""

import gzip
import json
from pathlib import Path

import joblib
import lightgbm as lgb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from tests.support.hiring import FEATURES, generate_applicants
from tests.support.marks import mark_surplus_slow

ROWS = generate_applicants(24)
ROWS.loc[2, "test"], ROWS.loc[5, "test"], ROWS.loc[6, "sex"] = None, -3.5, None
PLAIN_CSV = ROWS.to_csv(index=False)
HEADER, *LINES = PLAIN_CSV.splitlines()
EXPECTED_ROWS = ROWS[FEATURES].astype(object).where(ROWS.notna(), None).to_numpy().tolist()
TOP_ARGUMENTS = "0 3 --kind check --features '' --json"


def join_lines(*parts):
    return "\n".join(parts) + "\n"


def format_test_scores(formatter, **options):
    """Return the rows as CSV, with `formatter` applied to the column `test`."""
    return ROWS.assign(test=ROWS["test"].map(formatter, "ignore")).to_csv(index=False, **options)


TEXTS = {
    "clean": PLAIN_CSV,
    "tabs": ROWS.to_csv(sep="\t"),
    "pipes": ROWS.to_csv(sep="|", index=False),
    "semicolons and decimal commas": ROWS.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": ROWS.to_csv(decimal=",", index=False),
    "thousands": format_test_scores("{:,}".format),
    "German thousands": format_test_scores(
        lambda n: f"{n:,}".translate({44: ".", 46: ","}), sep=";"
    ),
    "French thousands": format_test_scores(
        lambda n: f"{n:,}".translate({44: "\u202f", 46: ","}), sep=";"
    ),
    "currency": format_test_scores(lambda n: f"(${-n})" if n < 0 else f"${n}"),
    "Unicode minus": PLAIN_CSV.replace("-", "\u2212"),
    "byte order mark and CRLF": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "CR": PLAIN_CSV.replace("\n", "\r"),
    "a title": join_lines("sep=,", "Applicants, by test", ",,,,,", "", HEADER, *LINES),
    "blank rows and separators": join_lines(
        HEADER, "-----", "", *LINES[:4], ",,,,,", "# more", *LINES[4:], ""
    ),
    "repeated header": join_lines(HEADER, *LINES[:4], HEADER, *LINES[4:]),
    "a total and a note": join_lines(HEADER, *LINES, "Total,99,,,,", "Printed on Monday"),
    "case and padding": join_lines(" YearsWorked , TEST,Degree ,Sex,id,town", *LINES).replace(
        "MSc", " msc "
    ),
    "reversed columns": ROWS.iloc[:, ::-1].to_csv(index=False),
    "missing tokens": ROWS.to_csv(index=False, na_rep="N/A"),
    "multiline cell": ROWS.assign(town='says "a",\nthen b').to_csv(index=False),
    "trailing commas": join_lines(HEADER, *(line + "," for line in LINES)),
    "JSON Lines": ROWS.to_json(orient="records", lines=True),
    "two spellings": ROWS.to_json(orient="records", lines=True).replace('"test"', '"Test"', 3),
    "a JSON array": ROWS.to_json(orient="records", indent=2),
    "nested JSON": join_lines(*(json.dumps({"features": row}) for row in ROWS.to_dict("records"))),
}


@pytest.mark.parametrize("name", mark_surplus_slow(TEXTS, 8))
def test_text_dialect_gives_same_rows(run_command, name):
    Path("r.txt").write_bytes(TEXTS[name].encode())
    Path("r.gz").write_bytes(gzip.compress(TEXTS[name].encode()))
    for path in ("r.txt", "r.gz"):
        assert run_command(f"why-top model.txt {path} {TOP_ARGUMENTS}").rows == EXPECTED_ROWS


def test_excel_parquet_and_utf16_give_same_rows(run_command):
    with pd.ExcelWriter("r.xlsx", engine="openpyxl") as workbook:
        pd.DataFrame({"About": ["this"]}).to_excel(workbook, sheet_name="notes")
        ROWS.to_excel(workbook, sheet_name="2024", startrow=3, startcol=1)
        workbook.sheets["2024"]["A1"] = "Applicants"
    frame = pl.DataFrame(EXPECTED_ROWS, FEATURES, orient="row")
    frame.with_columns(pl.col("degree").cast(pl.Categorical), extra=[1, 2]).write_parquet("r.pq")
    Path("r.csv").write_text(PLAIN_CSV, "utf-16")
    for path in ("r.xlsx", "r.pq", "r.csv --encoding utf-16"):
        assert run_command(f"why-top model.txt {path} {TOP_ARGUMENTS}").rows == EXPECTED_ROWS
    assert (
        "--encoding utf-16" in run_command(f"why-top model.txt r.csv {TOP_ARGUMENTS}").error_message
    )
    workbook = openpyxl.load_workbook("r.xlsx")
    workbook.copy_worksheet(workbook["2024"])["D5"] = "=1+1"
    workbook.save("r.xlsx")
    assert "--sheet" in run_command(f"why-top model.txt r.xlsx {TOP_ARGUMENTS}").error_message
    assert (
        run_command(f"why-top model.txt r.xlsx {TOP_ARGUMENTS} --sheet 2024").rows == EXPECTED_ROWS
    )
    assert (
        "'test' is '=1+1'"
        in run_command(
            f"why-top model.txt r.xlsx {TOP_ARGUMENTS} --sheet '2024 copy'"
        ).error_message
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (join_lines("years worked;test;degree;sex", "1;1.234;BSc;f"), "could be 1.234 or 1234"),
        (join_lines("years worked,test,degree,sex", '1,"1,234",BSc,f'), "could be 1234 or 1.234"),
        (join_lines(HEADER, "1,12%,BSc,f,a,x"), "On line 2, 'test' is '12%'"),
        (join_lines(HEADER, "1,12\u00b9,BSc,f,a,x"), "not a number"),
        (join_lines(HEADER, "1,1$5,BSc,f,a,x"), "not a number"),
        (join_lines(HEADER, "1,12.10.202,BSc,f,a,x"), "not a number"),
        (
            join_lines(HEADER, *LINES, "test,years worked,degree,sex,id,town"),
            "header in another order",
        ),
        (
            '{"a": {"years worked": 1, "test": 2, "degree": "BSc", "sex": "f"}, "b": {"test": 3}}',
            "'2 or 3'",
        ),
        (join_lines(HEADER, "1,1 2,BSc,f,a,x"), "not a number"),
        (join_lines(HEADER, "1,1,5,BSc,f,a,x", *LINES), "Line 2 has 7 cells"),
        (join_lines(HEADER, *LINES, "1,15"), "Line 26 has 2 cells"),
        (join_lines(HEADER, '1,2,BSc,f,a,"x', *LINES), "quote on line 2 is not closed"),
        (
            join_lines(HEADER + ",Test ", *(line + ",1" for line in LINES)).replace(
                ",test", ",TEST"
            ),
            "any of 'TEST', 'Test'",
        ),
        (ROWS.drop(columns="sex").to_csv(), "lacks the column 'sex'"),
        (join_lines(*LINES), "no header and 6 columns"),
        (join_lines(HEADER), "no rows"),
        ("", "no rows"),
        (TEXTS["a JSON array"][:-30], "JSON is not valid"),
        (TEXTS["JSON Lines"][:-30], "Line 24 is not valid JSON"),
    ],
)
def test_ambiguous_or_malformed_file_is_rejected_with_cause(run_command, text, cause):
    Path("r.txt").write_text(text)
    assert cause in run_command(f"why-top model.txt r.txt {TOP_ARGUMENTS}").error_message


def test_decimal_option_resolves_ambiguous_number(run_command):
    Path("r.csv").write_text(join_lines("years worked;test;degree;sex", "1;1.234;BSc;f"))
    values = [
        run_command(f"why-top model.txt r.csv {TOP_ARGUMENTS} --decimal {mark}").rows[0][1]
        for mark in ".,"
    ]
    assert values == [1.234, 1234]


def test_unrecognized_subheader_does_not_shift_positions(run_command):
    Path("r.csv").write_text(join_lines(HEADER, "worked,result,,,,", *LINES))
    assert "On line 2" in run_command("why-class model.txt r.csv 4").error_message
    assert run_command("why-class model.txt r.csv c4 --id id --json").rows == [EXPECTED_ROWS[4]]


def test_category_is_neither_total_label_nor_evidence_of_decimal_mark(run_command):
    X = pd.DataFrame({"grade": ["good", "average"] * 30, "band": ["1.1", "1.2", "2.1"] * 20})
    X = X.astype("category").assign(weight=range(60))
    lgb.LGBMRegressor(verbose=-1).fit(X, X["weight"]).booster_.save_model("m.txt")
    Path("r.csv").write_text(join_lines("grade;band;weight", "good;1.1;1,250", "average;2.1;3,125"))
    assert "--decimal" in run_command(f"why-top m.txt r.csv {TOP_ARGUMENTS}").error_message
    rows = run_command(f"why-top m.txt r.csv {TOP_ARGUMENTS} --decimal ,").rows
    assert rows == [["good", "1.1", 1.25], ["average", "2.1", 3.125]]


@pytest.fixture
def unnamed_model(run_command):
    """Save a model without feature names. Return rows whose last bits matter, targets and it."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4)) * 10.0 ** rng.integers(-9, 9, size=(200, 4))
    X[rng.random(X.shape) < 0.2] = 0
    y = np.sign(X) @ [1, 2, 3, 4]
    model = lgb.LGBMRegressor(n_estimators=5, verbose=-1).fit(X, y)
    model.booster_.save_model("unnamed.txt")
    return X, y, model


def format_letor(X, first_number=1):
    lines = ["# synthetic"]
    for index, row in enumerate(X.tolist()):
        pairs = " ".join(f"{number}:{value!r}" for number, value in enumerate(row, first_number))
        lines.append(f"1 qid:7 {pairs} #docid = D{index} x = 1:2")
    return join_lines(*lines)


def test_numbers_are_exact_for_model_without_names(run_command, unnamed_model):
    X, _, model = unnamed_model
    frame = pd.DataFrame(X)
    named = frame.add_prefix("f").assign(label=1)
    files = {
        "headerless": frame.to_csv(index=False, header=False),
        "counted": frame.to_csv(),
        "numbered": named.iloc[:, ::-1].to_csv(sep=";", decimal=","),
        "in_order --ignore label": named.set_axis([*"dcba", "label"], axis=1).to_csv(),
        "mapped --feature-names d,c,b,a": frame.set_axis([*"dcba"], axis=1).iloc[:, ::-1].to_csv(),
        "json": join_lines(*map(json.dumps, named.to_dict("records"))),
        "letor": format_letor(X),
        "from_zero": format_letor(X, 0),
    }
    for name, text in files.items():
        Path(name.split()[0]).write_text(text)
        question = run_command(f"why-top unnamed.txt {name} {TOP_ARGUMENTS}").record["question"]
        assert (question["rows"], question["scores"]) == (X.tolist(), model.predict(X).tolist())
    assert (
        "--feature-names"
        in run_command(f"why-top unnamed.txt in_order {TOP_ARGUMENTS}").error_message
    )
    record = run_command("why-cutoff unnamed.txt letor D5 0 --id docid --json").record
    assert (record["space"]["names"], record["question"]["rows"]) == ([1, 2, 3, 4], [X[5].tolist()])


@pytest.mark.parametrize("zero_based", [False, True])
def test_sparse_text_matches_library_predictions(run_command, unnamed_model, zero_based):
    X, y, model = unnamed_model
    dump_svmlight_file(X, y, "r.txt", zero_based=zero_based)
    sparse = load_svmlight_file("r.txt")[0]
    xgboost_model = xgb.XGBRegressor(n_estimators=5).fit(sparse, y)
    xgboost_model.save_model("x.json")
    for command, scores in [
        ("unnamed.txt r.txt", model.predict(sparse)),
        ("x.json r.txt", xgboost_model.predict(sparse)),
        ("x.json r.txt --absent zero", xgboost_model.predict(sparse.toarray())),
    ]:
        assert (
            run_command(f"why-top {command} {TOP_ARGUMENTS}").record["question"]["scores"]
            == scores.tolist()
        )


def test_first_row_of_booleans_or_missing_values_is_kept(run_command, unnamed_model):
    for first_lines, row in [
        ("1.5,True,False,2", [1.5, 1, 0, 2]),
        ("1.5,NA,NA,2", [1.5, None, None, 2]),
        ("a,b,c,d\nNA,NA,-,-", [None] * 4),
    ]:
        Path("r.csv").write_text(join_lines(first_lines, "5,6,7,8"))
        assert run_command(f"why-top unnamed.txt r.csv {TOP_ARGUMENTS}").rows == [row, [5, 6, 7, 8]]
    Path("r.csv").write_text(join_lines("1.5,,,", "5,6,7,8"))
    assert (
        "a title or a row"
        in run_command(f"why-top unnamed.txt r.csv {TOP_ARGUMENTS}").error_message
    )


def test_letor_requires_first_index_if_ambiguous(run_command, unnamed_model):
    Path("r.txt").write_text("1 1:5 3:7\n0 2:6\n")
    assert (
        "--first-index" in run_command(f"why-top unnamed.txt r.txt {TOP_ARGUMENTS}").error_message
    )
    rows = [
        run_command(f"why-top unnamed.txt r.txt {TOP_ARGUMENTS} --first-index {first_index}").rows[
            0
        ]
        for first_index in (0, 1)
    ]
    assert rows == [[0, 5, 0, 7], [5, 0, 7, 0]]


def test_letor_rejects_invalid_line(run_command, unnamed_model):
    for line, cause in [
        ("1 1:5 9:7", "has feature 9"),
        ("1 1:5 4:1 4:2", "4 twice"),
        ("1 4:1 2:x", "'2:x'"),
        ("Total", "has no features"),
    ]:
        Path("r.txt").write_text(join_lines("1 1:1 4:1", line))
        assert cause in run_command(f"why-top unnamed.txt r.txt {TOP_ARGUMENTS}").error_message


def test_solr_and_elasticsearch_logs_give_model_scores(run_command):
    weights = {"title": 2.0, "page rank": 0.5}
    model = {"class": "org.apache.solr.ltr.model.LinearModel", "params": {"weights": weights}}
    Path("m.json").write_text(
        json.dumps(model | {"features": [{"name": name} for name in weights]})
    )
    docs = [
        {"id": "a", "title": "Dune", "score": 3.5, "[features]": "title=1.5,page rank=1.0,x=0.0"},
        {"id": "b", "title": "Emma", "score": 0.125, "[features]": "page rank=2.5E-1"},
    ]
    logs = [[{"name": "title", "value": 1.5}, {"name": "page rank", "value": 1.0}]]
    logs += [[{"name": "title"}, {"name": "page rank", "value": 0.25}]]
    hits = [
        {
            "_id": doc["id"],
            "_score": doc["score"],
            "_source": {"title": doc["title"]},
            "fields": {"_ltrlog": [{"main": log}]},
        }
        for doc, log in zip(docs, logs, strict=True)
    ]
    domains = json.dumps({name: {"low": 0, "high": 2, "missing": True} for name in weights})
    for response, absent in [({"response": {"docs": docs}}, 0), ({"hits": {"hits": hits}}, None)]:
        Path("r.json").write_text(json.dumps(response, indent=1))
        result = run_command(
            f"why-above m.json r.json a b --id id --score score --domains '{domains}' --json"
        )
        assert result.rows == [[1.5, 1.0], [absent, 0.25]]
        assert "match the model's on 2 rows" in result.stderr
    Path("r.json").write_text(json.dumps({"response": {"docs": [*docs, {"id": "c"}]}}))
    assert (
        "no features are logged"
        in run_command(f"why-top m.json r.json 0 1 --domains '{domains}'").error_message
    )


def test_pipeline_receives_column_types_of_training(run_command):
    rng = np.random.default_rng(0)
    choices = {"zip": ["01", "02", "NA"], "floor": [1, 2, 3], "owner": [True, False]}
    X = pd.DataFrame({name: rng.choice(values, 60) for name, values in choices.items()})
    X = X.assign(size=rng.random(60), insured=rng.random(60) < 0.5, secret=range(7000, 7060))
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), [*choices]), ("passthrough", ["size", "insured"])
    )
    X.to_csv("r.csv", index=False)
    X.drop(columns="secret").replace({"01": "1"}).to_excel("r.xlsx", index=False)
    for final_steps in (
        [DecisionTreeRegressor()],
        [LinearRegression()],
        [PCA(3), LinearRegression()],
    ):
        model = make_pipeline(columns, *final_steps).fit(X, rng.random(60))
        joblib.dump(model, "m.pkl")
        # PCA makes the model a black box, which needs even the column that it drops.
        is_black_box = len(final_steps) > 1
        for path in ["r.csv"] if is_black_box else ["r.csv", "r.xlsx"]:
            result = run_command(
                f"why-top m.pkl {path} 0 3 --kind short --data r.csv --trust-pickle --json"
            )
            assert result.record["question"]["scores"] == pytest.approx(model.predict(X), abs=1e-9)
            assert is_black_box or [row[-1] for row in result.rows] == [None] * 60


def test_published_models_read_their_published_rows(run_command, shared_data):
    solr, demo = shared_data / "models/solr-grammar", shared_data / "models/elasticsearch-demo"
    arguments = f"{solr}/model1_test.txt 954 950 --id docid --qid 9104 --json"
    named, numbered = (
        run_command(f"why-above {solr}/model1.{kind} {arguments}").record
        for kind in ("json", "txt")
    )
    assert named["question"]["rows"][0] == [36.72793, 7.0735903, 24.197304, 33.418873, 20.412113]
    assert [named["space"]["names"][number - 1] for number in numbered["features"]] == named[
        "features"
    ]
    arguments = f"why-above {demo}/xgb-model.json {demo}/xgboost.txt 0 5 --json"
    assert "--feature-names" in run_command(arguments).error_message
    assert run_command(f"{arguments} --feature-names {demo}/featmap.txt").rows[0] == [
        0,
        9.169009,
        22.169247,
    ]
