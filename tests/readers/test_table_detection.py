"""Merged cells, subheaders, spaces, missing headers and sidecars, against the model's scores."""

import gzip
from io import BytesIO, StringIO
from pathlib import Path

import lightgbm as lgb
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xgboost as xgb

from suffice.readers import excel
from tests.support.hiring import FEATURES, fit_booster, generate_applicants

TOP_ARGUMENTS = "0 3 --kind check --features '' --json"
ROWS = generate_applicants(8)
HEADER, *LINES = ROWS.to_csv(index=False).splitlines()
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)).round(2), columns=[*"abc"])
X = FRAME[:8].to_numpy()


def predict_applicants(rows):
    return fit_booster().predict(rows[FEATURES].astype({"degree": "category", "sex": "category"}))


def read_scores(run_command, arguments):
    return run_command(f"why-top {arguments} {TOP_ARGUMENTS}").record["question"]["scores"]


def write_lines(*lines, path="r.txt"):
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def write_workbook(rows, *ranges):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for reference in ranges:
        workbook.active.merge_cells(reference)
    workbook.save("r.xlsx")


def format_array(array, **options):
    text = StringIO()
    np.savetxt(text, array, **options)
    return text.getvalue()


@pytest.fixture(scope="module")
def numeric_booster():
    model = lgb.LGBMRegressor(n_estimators=10, min_child_samples=5, verbose=-1, n_jobs=1)
    return model.fit(FRAME, FRAME.a + 2 * FRAME.b * FRAME.c).booster_


@pytest.fixture
def predict(run_command, numeric_booster):
    """Save one model as named.txt and as unnamed.txt, and return its predict function."""
    text = numeric_booster.model_to_string()
    Path("named.txt").write_text(text)
    Path("unnamed.txt").write_text(text.replace("=a b c", "=Column_0 Column_1 Column_2"))
    return lambda rows: numeric_booster.predict(np.array(rows, float)).tolist()


def test_merged_cells_share_features_ids_and_queries(run_command, predict):
    rows = [["qid", "id", *"abc"], ["q", "x", 2, 1, 1], [None, "y", None, -1, None]]
    rows += [[None, "z", None, 1, -1], ["r", None, -2, 1, 1], [None, "w", 0, 1, 1]]
    write_workbook(rows, "A2:A4", "A5:A6", "B4:B5", "C2:C4", "D3:E3")
    assert read_scores(run_command, "named.txt r.xlsx") == predict(
        [[2, 1, 1], [2, -1, -1], [2, 1, -1]]
    )
    question = run_command("why-above named.txt r.xlsx w z --id id --json").record["question"]
    assert question["scores"] == predict([[0, 1, 1], [-2, 1, 1]])


@pytest.mark.parametrize("model", ["named.txt", "unnamed.txt"])
@pytest.mark.parametrize(
    ("header", "ranges"),
    [
        ([["Results"], [], [*"abc"]], ["A1:C2"]),
        ([[2026], [*"abc"]], ["A1:C1"]),
        ([["a", "Tests"], [None, "b", "c"]], ["A1:A2", "B1:C1"]),
        ([["Age", "Tests"], [*"abc"]], ["B1:C1"]),
        ([[*"abc"], [None, "kg", "cm"]], ["A1:A2"]),
        ([[*"abc"], []], ["A1:A2", "B1:B2", "C1:C2"]),
    ],
)
def test_merged_titles_and_headers_are_not_rows(run_command, predict, model, header, ranges):
    write_workbook([*header, *X.tolist()], *ranges)
    record = run_command(f"why-top {model} r.xlsx {TOP_ARGUMENTS}").record
    assert (record["question"]["scores"], record["space"]["names"]) == (predict(X), [*"abc"])


def test_merged_layout_duplicates_no_rows_or_columns(run_command, predict):
    rows = [["a", None, "b", "c"], [2, None, 1, 1], [], [-2, None, 1, -1], [2026]]
    write_workbook(rows, "A1:B1", "A2:B3", "C2:C3", "D2:D3", "A4:B4", "A5:D5")
    assert read_scores(run_command, "named.txt r.xlsx") == predict([[2, 1, 1], [-2, 1, -1]])


def test_merged_ranges_are_found_across_chunks(monkeypatch):
    monkeypatch.setattr(excel, "CHUNK_BYTES", 30)
    xml = "".join(f'<x:mergeCell ref="B{line}:C{line + 1}"/>' for line in range(1, 21, 2))
    ranges = excel.read_merged_ranges(BytesIO(xml.encode()))
    assert sorted(ranges) == [(slice(1, 3), line, line + 1) for line in range(1, 21, 2)]


@pytest.mark.parametrize(
    "subheader",
    [
        "-,-,-,-,-,-",
        "-,-,,,,",
        "years,points,,,,",
        "kg,widgets,-,-,id,text",
        "(years),[EUR],,,,",
        "%,km/h,,,,",
        ":-:,--,--,--,--,--",
        "[a],[pt],,,,\n--,--,--,--,--,--",
    ],
)
def test_subheader_is_not_a_row(run_command, subheader):
    write_lines(HEADER, subheader, *LINES[:4], HEADER, subheader, *LINES[4:])
    assert read_scores(run_command, "model.txt r.txt") == predict_applicants(ROWS).tolist()


@pytest.mark.parametrize("first_line", ["NA,NA,NA,NA,,", "-,-,-,-,c9,", "-,-,MSc,m,,", "-,-,,m,,"])
def test_first_row_of_missing_values_is_a_row(run_command, first_line):
    write_lines(HEADER, first_line, *LINES)
    rows = pd.read_csv("r.txt", na_values=["-", "NA", ""], keep_default_na=False)
    assert read_scores(run_command, "model.txt r.txt") == predict_applicants(rows).tolist()


@pytest.mark.parametrize(
    ("first_line", "cause"),
    [
        ("-,-,-,-,-,-", "only dashes"),
        ("pending,pending,,,,", "'pending'"),
        ("[redacted],[redacted],,,c9,", "'[redacted]'"),
        ("(none),(none),,,,", "'(none)'"),
    ],
)
def test_ambiguous_first_row_prevents_lookup_by_position(run_command, first_line, cause):
    write_lines(HEADER, first_line, *LINES, "1,-,BSc,f,c8,x")
    assert cause in run_command("why-class model.txt r.txt 2").error_message


APPLICANT_TEXTS = {
    "markdown": "\n".join(
        f"| {line.replace(',', ' | ')} |" for line in [HEADER, "-,-,-,-,-,-", *LINES]
    ),
    "pandas": ROWS.to_string(),
    "pandas without index": ROWS.to_string(index=False),
    "R": ROWS.set_axis([*"12345678"]).to_csv(sep=" ", quoting=2, index_label=False),
    "decimal commas": ROWS.to_csv(sep=" ", decimal=",", index=False),
    "wide gaps": "\n".join([HEADER, *LINES]).replace(",x", ",New York").replace(",", "   "),
    "title and comment": "The applicants\n# seed 1\n" + ROWS.to_csv(sep=" ", index=False),
    "no header": ROWS[FEATURES].to_csv(index=False, header=False),
    "two levels": "\n".join(["years worked,Facts,,,,", ",test,degree,sex,id,town", *LINES]),
}


@pytest.mark.parametrize("name", APPLICANT_TEXTS)
def test_layout_with_categories_gives_model_scores(run_command, name):
    write_lines(APPLICANT_TEXTS[name])
    assert read_scores(run_command, "model.txt r.txt") == predict_applicants(ROWS).tolist()


@pytest.mark.parametrize("model", ["named.txt", "unnamed.txt"])
@pytest.mark.parametrize(
    "text",
    [
        format_array(X),
        format_array(X, fmt="%8.2f", header="a b c", footer="end of run 1"),
        format_array(X, header="written by me\na b c"),
        format_array(X, header="written by a script"),
        format_array(X, header="a,b,c", delimiter=","),
        format_array(X, delimiter="\t"),
        FRAME[:8].to_csv(sep=" ", index_label=False),
    ],
    ids=range(7),
)
def test_numeric_layout_gives_model_scores(run_command, predict, model, text):
    write_lines(text)
    assert read_scores(run_command, f"{model} r.txt") == predict(X)


def test_numpy_header_orders_columns(run_command, predict):
    for model, header in [("named", "c b a"), ("unnamed", "Column_2 Column_1 Column_0")]:
        write_lines(format_array(X[:, ::-1], header=header))
        assert read_scores(run_command, f"{model}.txt r.txt") == predict(X)
    assert (
        "lacks the column" in run_command(f"why-top named.txt r.txt {TOP_ARGUMENTS}").error_message
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FRAME[:8].assign(**{"full name": "x"}).to_string(), "cannot be used"),
        ("a b c\n1 2 3\n1   3\n1 2 3", "Line 3 has 2 cells"),
        ("a b c\n1.5 2 3 4\n2.5 2 3 4", "has 4 cells"),
        ("id a b c y time\n1 2 3 4 0 May 1st\n2 2 3 4 0 May 2nd", "has 7 cells"),
        ("# c b a\n1.5,2,3\n2.5,2,3", "another order"),
        ("# columns: c b a\n1.5 2 3\n2.5 2 3", "another order"),
    ],
    ids=range(6),
)
def test_ambiguous_columns_are_rejected(run_command, predict, text, cause):
    write_lines(text)
    assert cause in run_command(f"why-top named.txt r.txt {TOP_ARGUMENTS}").error_message


@pytest.mark.parametrize("model", ["named.txt", "unnamed.txt"])
def test_headerless_label_column_names_remedy(run_command, predict, model):
    write_lines(format_array(np.column_stack([np.ones(8), X]), delimiter="\t"))
    assert "--ignore 0" in run_command(f"why-top {model} r.txt {TOP_ARGUMENTS}").error_message
    write_lines(3, 5, path="r.txt.query")
    assert read_scores(run_command, f"{model} r.txt --ignore 0 --qid 2") == predict(X[3:])


@pytest.mark.parametrize(
    ("rows", "sidecar"), [("r", "r.query"), ("r", "r.group"), ("r.gz", "r.query")]
)
def test_sidecar_splits_queries(run_command, predict, rows, sidecar):
    lines = [f"1 0:{a} 1:{b} 2:{c}" for a, b, c in X]
    write_lines(lines[0], "1 0:x", *lines[2:], path="r")
    Path("r.gz").write_bytes(gzip.compress(Path("r").read_bytes()))
    write_lines(3, 5, path=sidecar)
    assert read_scores(run_command, f"named.txt {rows} --qid 2") == predict(X[3:])
    assert "Line 2" in run_command(f"why-top named.txt {rows} {TOP_ARGUMENTS}").error_message
    assert (
        run_command(f"why-top named.txt {rows} {TOP_ARGUMENTS} --qid 2 --out {sidecar}").exit_code
        == 2
    )
    assert Path(sidecar).read_text() == "3\n5\n"


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [("3 4", "sum to 7"), ("9 -1", "-1"), ("3.5 4.5", "3.5"), ("x", "'x'"), ("3 5", "contradicts")],
)
def test_invalid_sidecar_is_rejected(run_command, predict, sizes, cause):
    FRAME[:8].assign(qid=[*"ppppqqqq"]).to_csv("r.csv")
    write_lines(*sizes.split(), path="r.csv.query")
    assert cause in run_command(f"why-top named.txt r.csv {TOP_ARGUMENTS}").error_message
    assert read_scores(run_command, "named.txt r.csv --query qid") == predict(X[:4])


def test_xgboost_ranker_accepts_qid_column(run_command):
    rows = FRAME[:40].assign(qid=np.arange(40) // 10)
    model = xgb.XGBRanker(n_estimators=3, n_jobs=1).fit(rows, rows.a > rows.b)
    model.save_model("m.json")
    rows.to_csv("r.csv", index=False)
    assert read_scores(run_command, "m.json r.csv --qid 1") == model.predict(rows[10:20]).tolist()
