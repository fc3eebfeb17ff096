"""Recourse against treecf and HiGHS, recourse for a lender, and proofs under constraints."""

import math
import warnings
from statistics import geometric_mean, median

import numpy as np
from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

from benchmarks import datasets
from benchmarks.measurement import (
    format_median_and_worst,
    format_milliseconds,
    measure_cpu_time,
    time_best_call,
    time_call,
)
from benchmarks.peers.recourse_milp import RecourseProgram
from suffice import Action, Explainer, Implies, Linked, Ordered

TIMEOUT_SECONDS = 10
COST_TOLERANCE = 1e-6
DATA_SETS = [
    "pima-indians",
    "magic-gamma",
    "german-credit",
    "ionosphere",
    "biodegradation",
    "spambase",
]
APPLICANT_COUNT = 1000
MARRIED = ["Married-civ-spouse", "Married-AF-spouse"]
ADULT_CONSTRAINTS = [
    Linked(["education", "education-num"]),
    Implies({"relationship": ["Husband", "Wife"]}, {"marital-status": MARRIED}),
    Implies({"relationship": ["Husband"]}, {"sex": ["Male"]}),
    Implies({"relationship": ["Wife"]}, {"sex": ["Female"]}),
]
ADULT_ACTIONS = {
    "education": Action(cost=0),
    "education-num": Action(cost=2, direction="increase"),
    "hours-per-week": Action(),
    "capital-gain": Action(cost=5, direction="increase", step=100),
    "capital-loss": Action(direction="decrease"),
    "occupation": Action(cost=0.5),
    "workclass": Action(cost=0.5),
}
# In MSLR, the minimum, maximum and mean of a statistic start at these columns, for five streams.
MSLR_CONSTRAINTS = [
    Ordered([start + stream, start + 10 + stream, start + 5 + stream])
    for start in (25, 50, 75)
    for stream in range(5)
]


def find_recourse(explainer, row, actions=None):
    return explainer.why_class(row).find_recourse(actions, timeout=TIMEOUT_SECONDS)


def get_least_cost(recourse):
    """Return the proved least cost, or None."""
    if not recourse.optimal:
        return None
    return recourse.plans[0].cost if recourse.plans else math.inf


class TreecfPeer:
    """The exact search of treecf, with the same range, precision and costs."""

    def __init__(self, model, X, decimals):
        import treecf

        names = [f"f{feature}" for feature in range(X.shape[1])]
        lows, highs = X.min(axis=0), X.max(axis=0)
        self._explainer = treecf.Explainer(
            model,
            constraints=list(map(treecf.Range, names, lows, highs, strict=True)),
            normalizers=np.where(highs > lows, highs - lows, 1),
            value_policy={
                name: treecf.Grid(10.0**-count)
                for name, count in zip(names, decimals, strict=True)
                if count is not None
            },
        )
        self._targets = {
            sign: treecf.Target.raw(op=operator, value=0.0)
            for sign, operator in ((1, ">="), (-1, "<="))
        }

    def solve(self, row, sign, timeout):
        """Return the least cost, or None if it is not proved."""
        with warnings.catch_warnings(action="ignore"):
            result = self._explainer.explain(
                row, self._targets[sign], "exact", timeout, seed=0, node_budget=10**12
            )
        return {"optimal": getattr(result, "distance", None), "certified": math.inf}.get(
            result.proof
        )


def compare_on_data_set(data_directory, name, question_count):
    """Return the table's row for one data set, and the ratio on each question."""
    model, X, rows = datasets.fit_classifier(data_directory, name, "xgboost", 100, 4)
    explainer = Explainer(model, data=X)
    decimals = [profile.decimals for profile in explainer.bound_model.column_profiles]
    peers = [TreecfPeer(model, X, decimals), RecourseProgram(model, X, decimals)]
    find_recourse(explainer, rows[-1])  # loads the kernels
    rows = rows[((X.min(axis=0) <= rows) & (rows <= X.max(axis=0))).all(axis=1)][:question_count]
    seconds, proved, differing = (np.zeros((len(rows), 3)) for _ in range(3))
    for index, (row, label) in enumerate(zip(rows, model.predict(rows), strict=True)):
        recourse, seconds[index, 0] = time_best_call(find_recourse, explainer, row)
        costs = [get_least_cost(recourse)]
        for column, peer in enumerate(peers, 1):
            cost, elapsed = time_best_call(peer.solve, row, 1 - 2 * int(label), TIMEOUT_SECONDS)
            costs.append(cost)
            seconds[index, column] = TIMEOUT_SECONDS if cost is None else elapsed
        proved[index] = [cost is not None for cost in costs]
        differing[index] = [
            None not in (cost, costs[0])
            and not math.isclose(cost, costs[0], abs_tol=COST_TOLERANCE)
            for cost in costs
        ]
    ratios = seconds[:, 1:].min(axis=1) / seconds[:, 0]
    cells = [
        f"{format_milliseconds(time, 1)} ({count:g})"
        for time, count in zip(np.median(seconds, axis=0), proved.sum(axis=0), strict=True)
    ]
    mismatches = ", ".join(f"{count:g}" for count in differing.sum(axis=0)[1:])
    bound = "" if proved[:, 1:].any(axis=1).all() else ">"
    return [
        name,
        str(X.shape[1]),
        *cells,
        mismatches,
        f"{bound}{geometric_mean(ratios):.0f}",
    ], ratios


def benchmark_against_peers(data_directory, question_count):
    """Time a proved least cost on XGBoost 100xd4, against the faster peer on each row."""
    header = ["data set", "features", "ms (proved)", "treecf", "HiGHS", "other costs", "ratio"]
    results = [compare_on_data_set(data_directory, name, question_count) for name in DATA_SETS]
    mean_ratio = geometric_mean(np.concatenate([ratios for _, ratios in results]))
    footer = ["geometric mean", *[""] * 5, f"{mean_ratio:.0f}"]
    return [header, *(row for row, _ in results), footer]


def benchmark_large_model(data_directory, question_count):
    """Count the proofs on Spambase with 300xd6, and compare the plan after 50 ms with the last."""
    model, X, rows = datasets.fit_classifier(data_directory, "spambase", "xgboost", 300, 6)
    explainer = Explainer(model, data=X)
    find_recourse(explainer, rows[-1])
    runs = [time_call(find_recourse, explainer, row) for row in rows[:question_count]]
    early_ratios = [
        min((plan.cost for plan in early.plans), default=math.inf) / recourse.plans[0].cost
        for row, (recourse, _) in zip(rows, runs, strict=False)
        for early in [explainer.why_class(row).find_recourse(timeout=0.05)]
    ]
    return [
        ["rows", "proved", "median (worst) ms", "cost after 50 ms, median (worst)"],
        [
            str(len(runs)),
            str(sum(recourse.optimal for recourse, _ in runs)),
            format_median_and_worst([seconds for _, seconds in runs]),
            f"{median(early_ratios):.2f} ({max(early_ratios):.2f})",
        ],
    ]


def read_adult(data_directory):
    """Return the training rows, their labels and the test rows, with categorical columns.

    Test rows that violate `ADULT_CONSTRAINTS` are left out.
    """
    table, y = datasets.read_table(data_directory, "adult")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    train, test = table[:32_561], table[32_561:]
    return train, (y[:32_561] == ">50K").astype(int), test[mark_realistic_rows(test, table)]


def mark_realistic_rows(rows, data):
    """Return whether each of `rows` satisfies `ADULT_CONSTRAINTS`, by pandas alone."""
    education = ["education", "education-num"]
    is_linked = rows.set_index(education).index.isin(data.set_index(education).index)
    sex = rows["relationship"].astype(object).map({"Husband": "Male", "Wife": "Female"})
    is_spouse = (sex == rows["sex"].astype(object)) & rows["marital-status"].isin(MARRIED)
    return is_linked & (sex.isna() | is_spouse)


def count_valid_plans(model, data, before, plans):
    """Count the plans that the model approves, and that obey the actions and the constraints."""
    after = before.copy()
    for index, plan in zip(before.index, plans, strict=True):
        for name, value in plan.values.items():
            after.loc[index, name] = value
    is_valid = (model.predict(after) == 1) & mark_realistic_rows(after, data)
    is_valid &= np.array([set(plan.values) <= set(ADULT_ACTIONS) for plan in plans])
    for name, action in ADULT_ACTIONS.items():
        if action.direction:
            change = (after[name] - before[name]) * (1 if action.direction == "increase" else -1)
            is_valid &= (change >= 0) & (change % (action.step or 1) == 0)
    return int(is_valid.sum())


def benchmark_lender(data_directory):
    """Time recourse for declined Adult rows, with actions and constraints."""
    X, y, test = read_adult(data_directory)
    table = [["model", "rows", "proved", "plans", "valid", "median (worst) ms"]]
    for label, model in {
        "XGBoost 200xd6": XGBClassifier(n_estimators=200, enable_categorical=True, n_jobs=1),
        "LightGBM 200x31": LGBMClassifier(n_estimators=200, n_jobs=1, verbose=-1),
    }.items():
        explainer = Explainer(model.fit(X, y), data=X, constraints=ADULT_CONSTRAINTS)
        declined = test[model.predict(test) == 0][:APPLICANT_COUNT]
        rows = [row for _, row in declined.iterrows()]
        find_recourse(explainer, rows[-1], ADULT_ACTIONS)
        runs = [time_call(find_recourse, explainer, row, ADULT_ACTIONS) for row in rows]
        plans = [recourse.plans[0] for recourse, _ in runs if recourse.plans]
        has_plan = [bool(recourse.plans) for recourse, _ in runs]
        counts = (
            len(runs),
            sum(recourse.optimal for recourse, _ in runs),
            len(plans),
            count_valid_plans(model, X, declined[has_plan], plans),
        )
        times = format_median_and_worst([seconds for _, seconds in runs])
        table.append([label, *map(str, counts), times])
    return table


def compare_proofs(model, X, constraints, method_name, cases):
    """Return the cells for proofs without and with `constraints`, on the cases that obey them."""
    explainers = Explainer(model, data=X), Explainer(model, data=X, constraints=constraints)
    bound_model = explainers[1].bound_model
    cases = [
        rows
        for rows in cases
        if all(bound_model.constraints.allows_row(bound_model.read_row(row).values) for row in rows)
    ]

    def prove(explainer, rows):
        return getattr(explainer, method_name)(*rows).sufficient()

    runs = [[measure_cpu_time(prove, item, rows) for item in explainers] for rows in cases]
    seconds = np.array([[elapsed for _, elapsed in pair] for pair in runs])
    sizes = np.median([[len(proof.features) for proof, _ in pair] for pair in runs], axis=0)
    return [
        str(len(cases)),
        *map(format_median_and_worst, seconds.T),
        f"{geometric_mean(seconds[:, 1] / seconds[:, 0]):.2f}",
        f"{sizes[0]:g}, {sizes[1]:g}",
    ]


def benchmark_constrained_proofs(data_directory):
    """Time a question and its proof under the natural constraints, against one without."""
    table = [["model", "questions", "without, ms (worst)", "with", "ratio", "median sizes"]]
    X, y, test = read_adult(data_directory)
    cases = [[row] for _, row in test[:200].iterrows()]
    for tree_count, depth in ((100, 4), (300, 6)):
        model = XGBClassifier(
            n_estimators=tree_count, max_depth=depth, enable_categorical=True, n_jobs=1
        ).fit(X, y)
        label = datasets.describe_classifier("adult", "XGBoost", tree_count, depth)
        table.append([label, *compare_proofs(model, X, ADULT_CONSTRAINTS, "why_class", cases)])
    for settings in (("mslr", 100, 31), ("mslr", 300, 31)):
        model, X, pairs = datasets.fit_ranker_with_pairs(data_directory, *settings)
        cells = compare_proofs(model, X, MSLR_CONSTRAINTS, "why_above", pairs)
        table.append([datasets.describe_ranker(*settings), *cells])
    return table
