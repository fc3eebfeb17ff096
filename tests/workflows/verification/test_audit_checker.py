"""`verify` derives an audit's lists again, and so detects every edit of its log."""

import copy
import itertools
import json

import numpy as np
import pytest

import suffice
from tests.support.audit_logs import ROWS, read_lines, run_audit, score_rows, write_lines
from tests.support.hiring import FEATURES, VALUES, fit_pipeline, generate_applicants


def select_entries(lines, kind):
    return [line for line in lines if line.get("subject", {}).get("kind") == kind]


def assign_subject(entry, subject):
    entry["subject"] = copy.deepcopy(subject)
    entry["question"]["ids"] = subject["ids"]
    entry.pop("attributions", None)


def replace_change_by_other_item(lines):
    entries = select_entries(lines, "protected")
    changed = next(entry for entry in entries if entry["changes"])
    subject = changed["subject"]
    changed.update(copy.deepcopy(next(entry for entry in entries if not entry["changes"])))
    assign_subject(changed, subject)


def swap_pairs(lines):
    first, *_, last = select_entries(lines, "pair")
    subjects = first["subject"], last["subject"]
    contents = copy.deepcopy((last, first))
    for entry, content, subject in zip((first, last), contents, subjects, strict=True):
        entry.update(content)
        assign_subject(entry, subject)


def edit_one_rank(lines):
    select_entries(lines, "protected")[-1]["subject"]["ranks"] = [2]


def edit_last_rank_everywhere(lines):
    for line in lines[1:-1]:
        line["subject"]["ranks"] = [min(rank, len(ROWS) - 1) for rank in line["subject"]["ranks"]]


def rename_last_item_to_first(lines):
    pairs = select_entries(lines, "pair")
    old_id, new_id = pairs[-1]["subject"]["ids"][1], pairs[0]["subject"]["ids"][0]
    lines[:] = json.loads(json.dumps(lines).replace(f'"{old_id}"', f'"{new_id}"'))


def inflate_query_count(lines):
    lines[0]["plan"].update(items=500, lists=491)


def exclude_ranked_item(lines):
    subject = {"kind": "row", "query": None, "ids": ["p3"], "ranks": []}
    lines.insert(1, {"subject": subject, "status": "error", "message": "Bad.", "relevance": []})


def drop_rival_from_boundary(lines):
    for entry in select_entries(lines, "boundary"):
        for key in ("rows", "scores", "ids"):
            del entry["question"][key][-2]


@pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (replace_change_by_other_item, "has another row"),
        (swap_pairs, "has another row"),
        (edit_one_rank, "other ids or ranks"),
        (edit_last_rank_everywhere, "has rank 10, and not 9"),
        (rename_last_item_to_first, "has another row"),
        (inflate_query_count, "fewer queries"),
        (exclude_ranked_item, "both ranked and excluded"),
        (drop_rival_from_boundary, "another list"),
    ],
)
def test_verify_refutes_true_records_in_inconsistent_list(tmp_path, forge, reason):
    path = tmp_path / "audit.jsonl"
    run_audit(path)
    assert suffice.verify(path, score_rows).holds
    lines = read_lines(path)
    forge(lines)
    result = suffice.verify(write_lines(path, lines), score_rows)
    assert result.holds is False
    assert reason in result.reason


def test_verify_refutes_renamed_pair_in_list_without_boundary(tmp_path):
    path = tmp_path / "audit.jsonl"
    run_audit(path, k=20)
    lines = read_lines(path)
    rename_last_item_to_first(lines)
    assert suffice.verify(write_lines(path, lines), score_rows).holds is False


def mark_as_error(entry):
    del entry["answer"]
    entry.update(status="error", message="It failed.")


def mark_as_unfinished(entry):
    entry.update(changes=[], optimal=False)


@pytest.mark.parametrize("hide_change", [mark_as_error, mark_as_unfinished])
def test_verify_leaves_audit_with_unsettled_entry_unsettled(tmp_path, hide_change):
    path = tmp_path / "audit.jsonl"
    run_audit(path)
    lines = read_lines(path)
    hide_change(next(line for line in lines if line.get("changes")))
    assert suffice.verify(write_lines(path, lines), score_rows).holds is None
    assert len(suffice.load(path).unsettled) == 1


def flip_relevance(entry):
    entry["relevance"][0][1] = "never" if entry["relevance"][0][1] == "always" else "always"


def remove_answer(entry):
    del entry["answer"]
    entry.update(status="timeout", message="Time ran out.")


def replace_answer_by_fact(entry):
    entry.update(answer="fact", method="contrastive", value="a change")


def move_threshold_out_of_reach(entry):
    question = entry["question"]
    question["threshold"] = -9.0 if question["scores"][0] >= question["threshold"] else 9.0
    entry["changes"].clear()


def forge_log(path, kind, edit):
    """Return the text of a log after `edit` of its plan, or of a nonempty entry of `kind`."""
    header, *entries, end = read_lines(path)
    if kind == "plan":
        edit(header["plan"])
    else:
        candidates = select_entries(entries, kind)
        edit(next(entry for entry in candidates if entry.get("changes", entry["features"])))
    return "".join(json.dumps(line) + "\n" for line in (header, *entries, end))


@pytest.fixture(scope="module")
def hiring_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("audit") / "audit.jsonl"
    explainer = suffice.Explainer(
        fit_pipeline(), generate_applicants(200)[FEATURES], domains=VALUES
    )
    suffice.audit(explainer, generate_applicants(), protected=["sex"], path=path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "edit", "reason"),
    [
        ("pair", lambda entry: entry["features"].pop(), "do not suffice"),
        ("pair", lambda entry: entry["subject"]["ids"].reverse(), "does not match"),
        ("pair", flip_relevance, "wrong about the relevance"),
        ("pair", lambda entry: entry["relevance"].clear(), "relevance is missing"),
        ("pair", remove_answer, "no record"),
        ("pair", replace_answer_by_fact, "does not match"),
        ("boundary", lambda entry: entry["subject"].update(ranks=[1]), "does not match"),
        ("protected", lambda entry: entry["changes"].clear(), "other changes"),
        ("protected", move_threshold_out_of_reach, "another boundary"),
        ("plan", lambda plan: plan.update(kind="short"), "does not match"),
        ("plan", lambda plan: plan.update(score_name="merit"), "does not match"),
        ("plan", lambda plan: plan.update(of_queries=["sex"]), "not given"),
        ("plan", lambda plan: plan.update(items=41), "pairs are missing"),
    ],
)
def test_verify_refutes_log_with_one_false_line(hiring_log, kind, edit, reason):
    result = suffice.verify(forge_log(hiring_log, kind, edit), fit_pipeline())
    assert result.holds is False
    assert reason in result.reason


def test_verify_refutes_absence_of_change_over_narrowed_domain(tmp_path):
    def narrow_domain(entry):
        entry["changes"].clear()
        value = entry["question"]["rows"][0][0]
        entry["tried"]["domains"][0].update(low=value, high=value)

    X = generate_applicants(20)[FEATURES]
    path = tmp_path / "audit.jsonl"
    suffice.audit(suffice.Explainer(fit_pipeline(), X), X, protected=["years worked"], path=path)
    assert suffice.verify(path, fit_pipeline()).holds
    forged = forge_log(path, "protected", narrow_domain)
    assert "Not all the values" in suffice.verify(forged, fit_pipeline()).reason


def test_verify_refutes_deletion_or_duplication_of_any_line(tmp_path):
    def sum_features(X):
        return X.sum(axis=1)

    rows = np.random.default_rng(0).integers(5, size=(8, 3))
    path = tmp_path / "audit.jsonl"
    suffice.audit(suffice.Explainer(sum_features, rows), rows, 3, protected=[1], path=path)
    assert suffice.verify(path, sum_features).holds
    lines = read_lines(path)
    for index, copy_count in itertools.product(range(2, len(lines) - 1), (0, 1)):
        replacement = [lines[index - 1]] * copy_count
        write_lines(path, [*lines[:index], *replacement, *lines[index + 1 :]])
        assert suffice.verify(path, sum_features).holds is False
