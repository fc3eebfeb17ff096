"""`--scope`, `--families` and `--protected` give the library's answers, or name what is invalid."""

import json
from itertools import cycle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import suffice
from suffice import Between, Radius
from suffice.workflows.workspace.families import parse_families
from tests.support.hiring import (
    CATEGORICAL_DTYPES,
    FEATURES,
    compute_all_scores,
    fit_booster,
    generate_applicants,
)

X = generate_applicants()[FEATURES].astype(CATEGORICAL_DTYPES)
SCORES = fit_booster().predict(X)
BEST, WORST = int(SCORES.argmax()), int(SCORES.argmin())
FAMILIES = {"merit": ["years_worked", "test"]}
FAMILIES_OPTION = """--families '{"merit": ["years*", "test"]}'"""
ROWS = X.rename(columns={"years worked": "years_worked"})  # as LightGBM's file names it

# Each command line with the method and the arguments of the equivalent question.
QUESTIONS = {
    f"why-above {{}} {BEST} {WORST}": ("why_above", ROWS.iloc[BEST], ROWS.iloc[WORST]),
    "why-class {} 3": ("why_class", ROWS.iloc[3]),
    "why-cutoff {} 4 0.4": ("why_cutoff", ROWS.iloc[4], 0.4),
    f"why-in-range {{}} {WORST} -0.5 0.3": ("why_in_range", ROWS.iloc[WORST], -0.5, 0.3),
    "why-top {} 5 10": ("why_top", ROWS, 5, 10),
}
SCOPES = {
    "between=7": Between(ROWS.iloc[7]),
    "quantile=0.25": Radius(quantile=0.25),
    """absolute='{"Merit": 2}'""": Radius(absolute={"merit": 2}),
}
CALLS = {
    "--within merit,degree --order degree": (
        "sufficient",
        {"within": ["merit", "degree"], "order": ["degree"]},
    ),
    """--kind smallest --costs '{"merit": 9}'""": ("smallest", {"costs": {"merit": 9}}),
    "--kind relevance --feature merit": ("relevance", {"feature": "merit"}),
    "--kind what-if --features merit": ("what_if", {"features": ["merit"]}),
    "--kind error --features merit": ("error", {"features": ["merit"]}),
    "--kind attribution": ("attribution", {}),
    "--kind attribution --method formal": ("attribution", {"method": "formal"}),
    "--kind reasons --count 2": ("reasons", {"count": 2}),
}


def list_command_cases():
    """Return each set of options with two commands, and the scopes in turn. Half are slow."""
    commands, scopes = cycle(QUESTIONS), cycle(SCOPES)
    return [
        pytest.param(next(commands), next(scopes), options, marks=marks)
        for marks in ((), pytest.mark.slow)
        for options in CALLS
    ]


@pytest.fixture(scope="module")
def explainer(model_directory):
    return suffice.Explainer(model_directory / "model.txt", ROWS, families=FAMILIES)


@pytest.fixture
def search_log(run_command):
    """Save log.csv, with three queries in which `degree` is a query-level feature."""
    rows = generate_applicants(50).assign(qid=["p"] * 25 + ["q"] * 20 + ["r"] * 5)
    rows["degree"] = rows["qid"].map({"p": "BSc", "q": "MSc", "r": "BSc"})
    rows["id"] = "d" + rows.groupby("qid").cumcount().astype(str)
    rows.to_csv("log.csv", index=False)
    return rows


def load_answer(run_command, command):
    """Run `command`, which must succeed, and return the answer that it records."""
    result = run_command(f"{command} --json")
    assert result.exit_code == 0, result.stderr
    return suffice.load(result.stdout)


@pytest.mark.parametrize(("command", "scope", "options"), list_command_cases())
def test_command_gives_library_answer_that_verifies(
    run_command, explainer, command, scope, options
):
    method, *arguments = QUESTIONS[command]
    kind, keywords = CALLS[options]
    inputs = f"model.txt rows.csv --data rows.csv --scope {scope} {FAMILIES_OPTION}"
    answer = load_answer(run_command, f"{command.format(inputs)} {options} --out r.json")
    question = getattr(explainer, method)(*arguments, scope=SCOPES[scope])
    assert str(answer) == str(question.named(answer.claim.ids).ask(kind, **keywords))
    assert run_command("verify r.json model.txt --data rows.csv").exit_code == 0


def test_proof_between_rows_is_minimal_by_brute_force(run_command):
    command = "why-above model.joblib rows.csv --trust-pickle --scope between"
    scores = compute_all_scores()
    a, b = sorted(X.iloc[:2].to_numpy().tolist(), key=lambda row: -scores[tuple(row)])
    order = "0 1" if a == X.iloc[0].tolist() else "1 0"
    domains = json.dumps({name: sorted(set(X[name])) for name in FEATURES})
    proof = load_answer(run_command, f"{command} {order} --domains '{domains}'")

    def is_allowed(point, row, fixed):
        for name, value, original, *ends in zip(FEATURES, point, row, a, b, strict=True):
            if name in fixed:
                ends = [original]
            if not (value in ends if isinstance(value, str) else min(ends) <= value <= max(ends)):
                return False
        return True

    def list_scores(row, fixed):
        return [score for point, score in scores.items() if is_allowed(point, row, fixed)]

    def is_sufficient(fixed):
        return min(list_scores(a, fixed)) >= max(list_scores(b, fixed))

    assert proof.claim.scope.kind == "between"
    assert is_sufficient(proof.features)
    assert not any(is_sufficient(set(proof.features) - {name}) for name in proof.features)


@pytest.mark.parametrize(
    ("options", "row_index"),
    [
        ("d22 --id id --scope between=d3", 3),  # only the query p has d22
        ("d2 --id id --qid q --scope between:D3", 28),
        ("2 --qid q --scope between=3", 28),
        ("2 --scope between=47", 47),
    ],
)
def test_reference_row_is_found_like_question_row(run_command, search_log, options, row_index):
    proof = load_answer(run_command, f"why-class model.txt log.csv {options}")
    assert list(proof.claim.scope.reference) == search_log[FEATURES].iloc[row_index].tolist()


@pytest.mark.slow
def test_family_keeps_its_query_level_member_given(run_command, search_log):
    command = """why-top model.txt log.csv 0 5 --families '{"person": ["degree", "sex"]}'"""
    assert load_answer(run_command, command).claim.given == ("degree",)
    what_if = load_answer(run_command, f"{command} --kind what-if --features person")
    assert (what_if.claim.given, what_if.features) == (("degree",), ("sex",))
    assert load_answer(run_command, f"{command} --free person").claim.given == ()
    assert load_answer(run_command, f"{command} --given person").claim.given == ("degree", "sex")


def test_attribution_against_query_verifies(run_command, search_log):
    command = "why-class model.txt log.csv 2 --qid q --kind attribution --out r.json"
    attribution = load_answer(run_command, command)
    rows = search_log[FEATURES][25:45].astype(CATEGORICAL_DTYPES)
    assert (attribution.over, attribution.rows) == ("query", 20)
    expected = fit_booster().predict(rows, raw_score=True).mean()
    assert abs(attribution.baseline) == pytest.approx(abs(expected))
    assert run_command("verify r.json model.txt --data log.csv").exit_code == 0
    assert load_answer(run_command, f"{command} --method formal").method == "formal"
    options = "--scope between=3 --over reference"
    assert load_answer(run_command, f"{command} {options}").over == "reference"


def test_domains_and_row_copies_take_family(run_command):
    command = f"why-above model.txt rows.csv {BEST} {WORST} {FAMILIES_OPTION} --separate"
    domains = """--domains '{"merit": {"low": 0, "high": 3000}}'"""
    verdict = load_answer(run_command, f"{command} {domains} --kind check --features B:merit")
    assert verdict.features == (("B", "merit"),)
    assert verdict.claim.space.domains[:2] == (suffice.Range(0, 3000),) * 2


def test_suggested_families_match_library_and_are_accepted(run_command):
    rng = np.random.default_rng(0)
    rows = rng.random((30, 3))[:, [0, 1, 0, 2, 1]] + rng.random((30, 5)) / 50
    joblib.dump(DecisionTreeRegressor(max_depth=3).fit(rows, rows.sum(axis=1)), "m.joblib")
    pd.DataFrame(rows).to_csv("n.csv", index=False, header=False)
    result = run_command("suggest-families m.joblib n.csv 3 --trust-pickle")
    assert result.record == suffice.suggest_families(rows, 3)
    assert list(result.record.values()) == [[0, 2], [1, 4]]
    Path("f.json").write_text(result.stdout, "utf-8-sig", newline="\r\n")
    command = "why-cutoff m.joblib n.csv 0 2 --trust-pickle --json --families"
    assert run_command(f"{command} f.json").record == run_command(f"{command} 3").record
    assert "already in use" in run_command(f"{command} f.json -o f.json --force").error_message


@pytest.mark.parametrize(
    ("text", "features", "expected"),
    [
        ('{"f": "x[1]"}', ["x1", "x[1]"], {"f": ["x[1]"]}),
        ('{"f": "x[12]"}', ["x1", "x[1]", "x2"], {"f": ["x1", "x2"]}),
        ('{"f": "a*"}', ["a1", "A2"], {"f": ["a1"]}),
        ('\ufeff{"f": "BM25*"}', ["bm25 body", "age"], {"f": ["bm25 body"]}),
        ('{"3": [3, "4", "1?"]}', range(1, 12), {3: [3, 4, 10, 11]}),
    ],
)
def test_parse_families_prefers_name_to_pattern(text, features, expected):
    assert parse_families(text, features) == expected


@pytest.mark.slow
def test_protected_feature_is_never_suggested(run_command):
    command = "why-class model.txt rows.csv"
    for row in range(len(X)):
        what_if = load_answer(run_command, f"{command} {row} --kind what-if")
        changed = {name for change in what_if for name in change.values}
        if len(changed) > 1:
            break
    protected = next(iter(what_if.changes[0].values))
    options = f"{row} --protected {protected},town"
    what_if = load_answer(run_command, f"{command} {options} --kind what-if")
    assert {name for change in what_if for name in change.values} == changed - {protected}

    text = run_command(f"{command} {options} --report r.html").text
    assert protected not in text.partition("Nearest change")[2]
    assert protected in run_command(f"{command} {row}").text.partition("Nearest change")[2]
    page = Path("r.html").read_text()
    assert {name for name in changed if f"{name} from " in page} == changed - {protected}
    assert "rows.csv" in page


def test_default_answer_fits_one_screen_with_its_notices(run_command):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((60, 30))).add_prefix("feature_with_a_long_name_")
    rows.iloc[:, :8] = rng.random((3, 8)).repeat(20, axis=0)  # query-level
    model = DecisionTreeRegressor(max_features=1, random_state=0).fit(rows, rng.random(60))
    joblib.dump(model, "m.joblib")
    rows.assign(qid=np.arange(60) // 20, served=np.arange(60)).to_csv("q.csv", index=False)
    result = run_command("why-top m.joblib q.csv 0 5 --trust-pickle --score served")
    assert result.exit_code == 4
    assert result.text.startswith("Mismatch")
    assert "Held as given, since" in result.text
    assert len(result.stdout.splitlines()) <= 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scope near", "--scope must be between, between=ROW, quantile=SHARE or absolute=JSON"),
        ("--scope between", "between=ROW"),
        ("--scope between=40", "reference row of --scope is invalid. There is no row 40"),
        ("--scope quantile=10%", "--scope quantile must be a share from 0 to 1"),
        ("--scope absolute=nothing.json", "Cannot read 'nothing.json', for --scope absolute"),
        ("""--scope absolute='{"sex": 1}'""", "'sex' is categorical"),
        ("--families 0", "a count of 1 or more"),
        ("--families 5", "5 families from the model's 4 features"),
        ("--families '[1]'", "--families must be a JSON object"),
        ("""--families '{"f": "bm25*"}'""", "'bm25*', which matches no feature"),
        ("""--families '{"f": ["age"]}'""", "'age', which is no feature"),
        ("""--families '{"f": [null]}'""", "a name, a number or a pattern"),
        ("""--families '{"f": "*e*", "g": "sex"}'""", "'f' and 'g' overlap: both have 'sex'"),
        ("""--families '{"f": "test", "f": "sex"}'""", "the key 'f' occurs 2 times"),
        (f"{FAMILIES_OPTION} --kind check --features test", "a member of the family 'merit'"),
        (f"{FAMILIES_OPTION} --kind what-if --feature test --protected merit", "is --protected"),
        ("--protected race", "no column 'race'"),
        ("--kind attribution --method lime", "--method must be"),
        ("--kind reasons --over reference", "--over reference needs --scope between=ROW"),
        ("--count 2", "--count needs a --kind"),
    ],
)
def test_invalid_option_gets_error_with_cause(run_command, options, message):
    error_message = run_command(f"why-class model.txt rows.csv 0 {options}").error_message
    assert message in error_message
    assert "`" not in error_message


@pytest.mark.parametrize("option", ["--scope quantile=0.1", "--families 2"])
def test_option_that_needs_data_says_why_rows_cannot_serve(run_command, option):
    generate_applicants(3).to_csv("few.csv", index=False)
    error_message = run_command(f"why-class model.txt few.csv 0 {option}").error_message
    assert "'few.csv' has 3 rows" in error_message
    assert "Pass --data" in error_message


def test_why_in_range_rejects_invalid_bounds(run_command):
    command = f"why-in-range model.txt rows.csv {BEST}"
    assert "HIGH must be a number" in run_command(f"{command} 0 top").error_message
    assert "`" not in run_command(f"{command} -inf -1e-3").error_message
