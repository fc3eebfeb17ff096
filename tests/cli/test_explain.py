"""The `why` commands give the library's answers, with the defaults that a file of rows implies."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.tree import DecisionTreeRegressor

import suffice
from tests.support.hiring import (
    CATEGORICAL_DTYPES,
    FEATURES,
    VALUES,
    fit_booster,
    fit_pipeline,
    generate_applicants,
)

INPUTS = "model.joblib rows.csv --trust-pickle"
X = generate_applicants()[FEATURES]
SCORES = fit_pipeline().predict_proba(X)[:, 1]
BEST, WORST = int(SCORES.argmax()), int(SCORES.argmin())

# Each command with the equivalent question, and each set of options with the equivalent call.
QUESTIONS = {
    "why-above": (
        f"{BEST} {WORST}",
        lambda explainer: explainer.why_above(X.iloc[BEST], X.iloc[WORST]),
    ),
    "why-class": ("3", lambda explainer: explainer.why_class(X.iloc[3])),
    "why-cutoff": (
        "c4 0.4 --id ID --given sex",
        lambda explainer: explainer.why_cutoff(X.iloc[4], 0.4, given=["sex"]),
    ),
    "why-top": ("5 10", lambda explainer: explainer.why_top(X, 5, 10)),
}
CALLS = {
    "": ("sufficient", {}),
    "--order Degree,test --method deletion": ("sufficient", {"order": ["degree", "test"]}),
    "--kind sufficient --within sex": ("sufficient", {"within": ["sex"]}),
    "--kind smallest --costs '{\"test\": 9}'": ("smallest", {"costs": {"test": 9}}),
    "--kind strongest --max-size 3": ("strongest", {"max_size": 3}),
    "--kind short --max-size 1 --over uniform": ("short", {"max_size": 1, "over": "uniform"}),
    "--kind short --max-error 0.2": ("short", {"max_error": 0.2}),
    "--kind check --features test --features years_worked": ("check", {"features": FEATURES[:2]}),
    "--kind margin --features test": ("margin", {"features": ["test"]}),
    "--kind ranges --features test": ("ranges", {"features": ["test"]}),
    "--kind widen --features 'years worked,test,degree,sex'": ("widen", {"explanation": FEATURES}),
    "--kind contrastive": ("contrastive", {}),
    "--kind what-if": ("what_if", {}),
    "--kind enumerate --limit 1": ("enumerate", {"limit": 1}),
    "--kind relevance --feature degree": ("relevance", {"feature": "degree"}),
    "--kind error --features test --over rows.csv": ("error", {"features": ["test"], "over": X}),
}


def list_command_cases():
    """Return every command with every set of options. The quick cases cover each of both."""
    cases = []
    for command_index, command in enumerate(QUESTIONS):
        for options_index, options in enumerate(CALLS):
            is_quick = options_index % len(QUESTIONS) == command_index
            cases.append(pytest.param(command, options, marks=() if is_quick else pytest.mark.slow))
    return cases


@pytest.fixture(scope="module")
def explainer():
    return suffice.Explainer(fit_pipeline(), X)


@pytest.fixture
def search_log():
    """Return rows of three queries, in which `degree` is a query-level feature."""
    rows = generate_applicants(50).assign(qid=["p"] * 25 + ["q"] * 20 + ["r"] * 5)
    rows["degree"] = rows["qid"].map({"p": "BSc", "q": "MSc", "r": "BSc"})
    rows["id"] = "d" + rows.groupby("qid").cumcount().astype(str)
    rows["first_pass"] = np.arange(50) / 8
    return rows.assign(score=fit_booster().predict(rows[FEATURES].astype(CATEGORICAL_DTYPES)))


@pytest.fixture
def ranker_data(run_command):
    """Save a small ranker as m.joblib in the command's directory, and return its training rows."""
    rows = np.random.default_rng(0).integers(5, size=(200, 2))
    frame = pd.DataFrame(rows, columns=["bm25", "terms"])
    joblib.dump(DecisionTreeRegressor().fit(frame, frame.sum(axis=1)), "m.joblib")
    return frame


@pytest.mark.parametrize(("command", "options"), list_command_cases())
def test_command_gives_library_answer_that_verifies(run_command, explainer, command, options):
    arguments, build_question = QUESTIONS[command]
    kind, keywords = CALLS[options]
    report = "--report r.html" if kind == "check" else ""
    result = run_command(f"{command} {INPUTS} {arguments} {options} --json --out r.json {report}")
    assert result.record == json.loads(Path("r.json").read_text())
    answer = suffice.load("r.json")
    question = build_question(explainer).named(answer.claim.ids)
    assert str(answer) == str(question.ask(kind, **keywords))
    assert run_command("verify r.json model.joblib --trust-pickle --data rows.csv").exit_code == 0


def test_default_answer_is_summary_with_proof(run_command):
    result = run_command(f"why-above model.skops rows.csv c{BEST} c{WORST} --id id")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.text.startswith(f"A (c{BEST}) ranks above B (c{WORST})")
    assert result.text.index("contribution") < result.text.index("Proved:")
    assert "`" not in result.stdout


@pytest.mark.parametrize("kind", ["ranges", "widen"])
def test_features_default_to_those_of_proof(run_command, kind):
    command = "why-class model.txt rows.csv 0 --json"
    expected = run_command(command).record["features"]
    assert run_command(f"{command} --kind {kind}").record["features"] == expected


def test_few_rows_never_define_space(run_command):
    generate_applicants(3).to_csv("few.csv", index=False)
    Path("d.json").write_text(json.dumps(VALUES | {"test": {"min": 0, "max": 3000}}))
    result = run_command("why-class model.txt few.csv 0 --out r.json")
    assert "Proved:" in result.text
    assert "--data" in result.text
    assert suffice.load("r.json").claim.space.domains[0] == suffice.Range(-np.inf, np.inf)
    command = "why-class linear.joblib few.csv 0 --trust-pickle --out r.json"
    assert "Pass --data" in run_command(command).error_message
    for option, bounds in [("--data rows.csv", (0.25, 2000.75)), ("--domains d.json", (0, 3000))]:
        assert run_command(f"{command} {option}").exit_code == 0
        assert suffice.load("r.json").claim.space.domains[1] == suffice.Range(*bounds)


def test_space_includes_missing_value_of_any_row(run_command, ranker_data):
    ranker_data.to_csv("data.csv", index=False)
    Path("q.csv").write_text("bm25,terms\n2,1\n1,1\n0,\n")
    for options in ("", "--data data.csv"):
        record = run_command(f"why-above m.joblib q.csv 0 1 --trust-pickle --json {options}").record
        assert [domain["missing"] for domain in record["space"]["domains"]] == [False, True]


def test_list_given_features_and_error_come_from_query(run_command, search_log):
    search_log.to_csv("log.csv", index=False)
    command = "why-top model.txt log.csv"
    record = run_command(f"{command} d2 5 --id id --qid Q --kind short --json --out r.json").record
    assert record["question"]["rows"] == search_log[FEATURES][25:45].to_numpy().tolist()
    assert (record["question"]["given"], record["question"]["position"]) == (["degree"], 2)
    assert (record["error"]["over"], record["error"]["rows"]) == ("query", 20)
    assert run_command("verify r.json model.txt --data log.csv").exit_code == 0
    for arguments in ("27 5", "2 5 --qid q"):
        result = run_command(f"{command} {arguments} --kind short --json")
        assert result.record["error"] == record["error"]


def test_small_query_is_background_only_on_request(run_command, search_log):
    search_log.to_csv("log.csv", index=False)
    command = "why-class model.txt log.csv 0 --qid r --kind error --features sex --json"
    assert run_command(command).record["over"] != "query"
    record = run_command(f"{command} --over query").record
    assert (record["over"], record["rows"]) == ("query", 5)


def test_separate_option_names_each_copy_of_feature(run_command):
    command = f"why-above model.txt rows.csv {BEST} {WORST} --separate --json --kind"
    assert run_command(f"{command} relevance --feature B:sex").record["features"] == [["B", "sex"]]
    assert run_command(f"{command} what-if --feature test").record["features"] == ["test"]


def test_what_if_skips_feature_that_is_constant_over_list(run_command, ranker_data):
    Path("q.csv").write_text("bm25,terms\n2,1\n1,1\n0,1\n")
    command = "why-above m.joblib q.csv 0 1 --trust-pickle"

    def collect_changed_features(options):
        changes = run_command(f"{command} --kind what-if --json {options}").record["changes"]
        return {name for change in changes for name, _ in change["values"]}

    assert collect_changed_features("") == {"bm25"}
    assert collect_changed_features("--free terms") == {"bm25", "terms"}
    text = run_command(f"{command} --kind what-if").text
    assert "constant over the list: terms. Pass --free" in text
    run_command(f"{command} --report r.html")
    page = Path("r.html").read_text()
    assert "bm25 from" in page
    assert "-&gt;" not in page  # the table of several changes


def test_constant_logged_scores_and_empty_column_are_reported(run_command):
    generate_applicants().assign(served=1, degree=None).to_csv("r.csv")
    stderr = run_command("why-top model.txt r.csv 0 3 --score served").stderr
    assert "another order" in stderr
    assert "'degree' is missing in every row" in stderr


def test_logged_scores_are_compared_including_offsets(run_command, search_log):
    offsets = search_log["first_pass"]
    final_scores = search_log["score"] + offsets
    search_log.assign(served=final_scores.round(3)).to_csv("log.csv")
    command = "why-top model.txt log.csv 0 3"
    assert "match the model's on 25 rows" in run_command(f"{command} --score score").stderr
    stderr = run_command(f"{command} --score served --report r.html").stderr
    assert stderr.startswith("Mismatch: the logged scores differ from the model's on 24 of 25 rows")
    assert "another order" in stderr
    assert "pass --offset" in stderr
    assert "Mismatch" in Path("r.html").read_text()

    command = "why-above model.txt log.csv 24 0 --offset first_pass"
    result = run_command(f"{command} --score served --json")
    assert "match the model's on 25 rows" in result.stderr
    assert result.record["question"]["scores"] == final_scores[[24, 0]].tolist()
    assert result.record["features"] == []
    text = run_command(f"{command} --kind sufficient").text
    assert text.count(f"(offset) {offsets[24]:g} {offsets[0]:g}") == 1


def test_missing_option_accepts_number(run_command, ranker_data):
    model = xgb.XGBRegressor(n_estimators=5, missing=2).fit(ranker_data, ranker_data["bm25"] == 2)
    model.save_model("m.json")
    ranker_data.assign(served=model.predict(ranker_data)).to_csv("q.csv", index=False)
    command = "why-cutoff m.json q.csv 0 0.5 --score served --out r.json"
    assert run_command(command).exit_code == 4
    assert run_command(f"{command} --missing 2").exit_code == 0
    assert run_command("verify r.json m.json --data q.csv").exit_code == 0
    assert "or a finite number" in run_command(f"{command} --missing two").error_message


def test_why_cutoff_accepts_negative_threshold(run_command):
    record = run_command("why-cutoff model.txt rows.csv 0 -1.5 --json").record
    assert record["question"]["threshold"] == -1.5


def test_exit_code_distinguishes_answer_timeout_and_refutation(run_command):
    command = f"why-above model.txt rows.csv {BEST} {WORST}"
    assert run_command(f"{command} --kind check --features sex --out verdict.json").exit_code == 0
    unfinished = run_command(f"{command} --timeout 0 --json")
    assert unfinished.exit_code == 3
    assert json.loads(unfinished.stdout)["undecided"]
    assert run_command(f"{command} --timeout 0").exit_code == 3
    timed_out = run_command(f"{command} --kind margin --features sex --timeout 0")
    assert (timed_out.exit_code, timed_out.stdout) == (3, "")
    assert run_command("verify verdict.json model.txt").exit_code == 0
    assert run_command("verify verdict.json model.skops").exit_code == 1
    forged = Path("verdict.json").read_text().replace('"holds": false', '"holds": true')
    Path("forged.json").write_text(forged)
    assert run_command("verify forged.json model.txt").exit_code == 1


def test_why_above_rejects_reversed_pair(run_command):
    result = run_command(f"why-above model.txt rows.csv {WORST} {BEST}")
    assert "ranks below the second" in result.error_message
