"""Write the manual's example files into the current directory.

`python examples/make.py` writes small synthetic ones, which the reference pages use.
`python examples/make.py DATA_DIRECTORY` writes those of the walk-throughs, from the public data
that `download.py` gets.
"""

import json
import sys
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_svmlight_file
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

RESULTS_PER_QUERY = 30

# Abbreviations of the feature list at https://www.microsoft.com/en-us/research/project/mslr/:
# 25 measures of each of five streams of a page, and then 11 more features.
MSLR_STREAMS = ["body", "anchor", "title", "url", "document"]
MSLR_MEASURES = [
    *["covered_terms", "covered_ratio", "stream_length", "idf"],
    *[
        f"{statistic}_{quantity}"
        for quantity in ("tf", "norm_tf", "tfidf")
        for statistic in ("sum", "min", "max", "mean", "var")
    ],
    *["boolean", "vsm", "bm25", "lmir_abs", "lmir_dir", "lmir_jm"],
]
MSLR_PAGE_FAMILIES = {
    "url_shape": ["url_slashes", "url_length"],
    "links": ["inlinks", "outlinks", "pagerank", "siterank"],
    "quality": ["quality_score", "quality_score2"],
    "clicks": ["query_url_clicks", "url_clicks", "url_dwell_time"],
}
MSLR_FEATURES = [
    *[f"{measure}_{stream}" for measure in MSLR_MEASURES for stream in MSLR_STREAMS],
    *[name for members in MSLR_PAGE_FAMILIES.values() for name in members],
]
MSLR_QUERY_COUNT = 10

ADULT_TRAINING_ROW_COUNT = 32_561
ADULT_APPLICANT_COUNT = 300
ADULT_REASON_CODES = {
    "age": "R01 Age",
    "education-num": "R02 Years of education",
    "capital-gain": "R03 Investment income",
    "capital-loss": "R04 Investment losses",
    "hours-per-week": "R05 Working hours",
    "workclass": "R06 Type of employer",
    "occupation": "R07 Occupation",
    "relationship": "R08 Position in household",
}
ADULT_CATEGORICAL_FEATURES = ["workclass", "occupation", "relationship"]

CREDIT_TRAINING_ROW_COUNT = 800
CREDIT_APPLICANT_COUNT = 90
CREDIT_COLUMNS = {
    "credit_amount": "amount",
    "duration": "months",
    "purpose": "purpose",
    "other_parties": "cosigner",
    "checking_status": "checking",
    "savings_status": "savings",
    "credit_history": "history",
    "other_payment_plans": "other_debts",
    "employment": "employment",
    "property_magnitude": "property",
    "housing": "housing",
    "age": "age",
}


def write_json(path, value):
    """Write a dict as JSON, with one line for each key."""
    lines = [f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()]
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_mslr(data_directory, part):
    """Return the features, the relevance grades and the query ids of one part of the sample."""
    path = data_directory / "ltr" / f"mslr-web10k-fold1-{part}-5k.txt.gz"
    X, grades, queries = load_svmlight_file(path, n_features=len(MSLR_FEATURES), query_id=True)
    return pd.DataFrame(X.toarray(), columns=MSLR_FEATURES), grades.astype(int), pd.Series(queries)


def write_mslr_example(data_directory):
    """Write a ranker to mslr.txt, held-out queries to results.csv, and families.json."""
    X, grades, queries = read_mslr(data_directory, "train")
    ranker = lgb.LGBMRanker(deterministic=True, force_col_wise=True, n_jobs=1, verbose=-1)
    ranker.fit(X, grades, group=queries.value_counts(sort=False))
    ranker.booster_.save_model("mslr.txt")

    X, grades, queries = read_mslr(data_directory, "test")
    labels = pd.DataFrame({"qid": queries, "doc": [f"d{index}" for index in X.index]})
    rows = pd.concat([labels.assign(grade=grades), X], axis=1)
    rows[queries.isin(queries.unique()[:MSLR_QUERY_COUNT])].to_csv("results.csv", index=False)

    stream_families = {f"{stream}_text": [f"*_{stream}"] for stream in MSLR_STREAMS}
    write_json("families.json", stream_families | MSLR_PAGE_FAMILIES)


def write_adult_example(data_directory):
    """Write a Pipeline to income.skops, held-out rows to people.csv, and codes.json."""
    table = pd.read_csv(data_directory / "tabular" / "adult.csv.gz")
    table = table.fillna(dict.fromkeys(ADULT_CATEGORICAL_FEATURES, "Unknown"))
    features = [*ADULT_REASON_CODES]
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ADULT_CATEGORICAL_FEATURES), remainder="passthrough"
    )
    classifier = HistGradientBoostingClassifier(max_depth=4, early_stopping=False)
    history = table[:ADULT_TRAINING_ROW_COUNT]
    model = make_pipeline(encoder, classifier).fit(history[features], history["target"] == ">50K")
    skops.io.dump(model, "income.skops")

    rows = table[ADULT_TRAINING_ROW_COUNT:].head(ADULT_APPLICANT_COUNT)[[*features, "sex", "race"]]
    rows.insert(0, "person", [f"P{number:03}" for number in range(1, len(rows) + 1)])
    rows.to_csv("people.csv", index=False)
    write_json("codes.json", ADULT_REASON_CODES)


def write_credit_example(data_directory):
    """Write past loans to loans.csv, and other rows without their outcomes to applications.csv."""
    table = pd.read_csv(data_directory / "tabular" / "german-credit.csv")
    rows = table[[*CREDIT_COLUMNS]].rename(columns=CREDIT_COLUMNS)
    loans = rows.assign(risk=table["target"])[:CREDIT_TRAINING_ROW_COUNT]
    loans.to_csv("loans.csv", index=False)
    rows = rows.tail(CREDIT_APPLICANT_COUNT)
    rows.insert(0, "applicant", [f"A{number:02}" for number in range(1, len(rows) + 1)])
    rows.to_csv("applications.csv", index=False)


def generate_search_results(rng, query_count):
    """Return the features and the relevance grades of every query's results."""
    row_count = query_count * RESULTS_PER_QUERY
    rows = pd.DataFrame(
        {
            "query_length": rng.integers(1, 6, query_count).repeat(RESULTS_PER_QUERY),
            "title_bm25": rng.gamma(2, 2, row_count).round(2),
            "body_bm25": rng.gamma(4, 2, row_count).round(2),
            "click_rate": rng.beta(1, 12, row_count).round(3),
            "age_days": rng.integers(0, 900, row_count),
            "in_stock": (rng.random(row_count) < 0.8).astype(int),
            "price": rng.lognormal(3.5, 0.7, row_count).round(2),
        }
    )
    text_score = rows["title_bm25"] / rows["query_length"] + rows["body_bm25"] / 8
    relevance = text_score + 12 * rows["click_rate"] - rows["age_days"] / 900 + 2 * rows["in_stock"]
    return rows, np.digitize(relevance + rng.normal(0, 0.5, row_count), [4, 5.5, 7])


def write_search_example(rng):
    """Write a ranker to ranker.txt, and the results that it served for three queries to log.csv."""
    rows, grades = generate_search_results(rng, 200)
    ranker = lgb.LGBMRanker(n_estimators=40, num_leaves=8, n_jobs=1, verbose=-1)
    ranker.fit(rows, grades, group=[RESULTS_PER_QUERY] * 200)
    ranker.booster_.save_model("ranker.txt")
    rows, _ = generate_search_results(rng, 3)
    first_pass = (rows["body_bm25"] / 4).round(2)
    log = rows.assign(first_pass=first_pass, served=(ranker.predict(rows) + first_pass).round(4))
    log.insert(0, "doc", [f"d{index}" for index in range(len(log))])
    log.insert(0, "qid", np.repeat(["kettle", "lamp", "tent"], RESULTS_PER_QUERY))
    log.sort_values(["qid", "served"], ascending=[True, False]).to_csv("log.csv", index=False)


def generate_applicants(rng, row_count):
    """Return the features of `row_count` job applicants."""
    return pd.DataFrame(
        {
            "experience": rng.integers(0, 16, row_count),
            "test_score": rng.integers(40, 101, row_count),
            "degree": rng.choice(["none", "bachelor", "master"], row_count),
            "referred": rng.choice(["no", "yes"], row_count, p=[0.8, 0.2]),
            "sex": rng.choice(["female", "male"], row_count),
        }
    )


def write_shortlist_example(rng):
    """Write hiring.skops and applicants.csv. The training labels favor men, as the model learns."""
    history = generate_applicants(rng, 2000)
    score = history["experience"] / 4 + history["test_score"] / 12 + (history["degree"] == "master")
    score += 0.5 * (history["referred"] == "yes") + 0.6 * (history["sex"] == "male")
    was_hired = score + rng.normal(0, 1, len(history)) > 9.5
    encoder = make_column_transformer(
        (OneHotEncoder(), ["degree", "referred", "sex"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, GradientBoostingClassifier(n_estimators=60, random_state=0))
    skops.io.dump(model.fit(history, was_hired), "hiring.skops")
    rows = generate_applicants(rng, 40).assign(age=rng.integers(36, 60, 40))
    rows.insert(0, "applicant", [f"A{number:02}" for number in range(1, 41)])
    rows.to_csv("applicants.csv", index=False)


def write_examples(data_directory=None):
    """Write the walk-throughs' files from `data_directory`, or else the synthetic files."""
    if data_directory is None:
        write_search_example(np.random.default_rng(0))
        write_shortlist_example(np.random.default_rng(0))
    else:
        write_mslr_example(Path(data_directory))
        write_adult_example(Path(data_directory))
        write_credit_example(Path(data_directory))


if __name__ == "__main__":
    write_examples(*sys.argv[1:2])
