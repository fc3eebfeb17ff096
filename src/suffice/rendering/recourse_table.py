"""The plans of a `Recourse` as a data frame."""

from typing import Any

from suffice.rendering.text.advice import format_advice
from suffice.rendering.text.recourse import describe_status
from suffice.results.claims import ClassClaim, PairwiseClaim, TopKClaim
from suffice.results.recourse import Recourse


def build_frame(recourse: Recourse) -> Any:
    """Return a row for each plan or, if there is none, one row whose `note` says why."""
    import pandas as pd

    claim = recourse.claim
    outcome_columns = ["score"]
    if isinstance(claim, ClassClaim):
        outcome_columns.append("class")
    elif isinstance(claim, PairwiseClaim | TopKClaim):
        outcome_columns.append("rank")
    rows: list[dict[str, Any]] = [
        {
            "advice": format_advice(plan),
            "cost": plan.cost,
            "score": plan.score,
            "class": plan.label,
            "rank": plan.rank,
        }
        for plan in recourse.plans
    ]
    changes = [plan.values for plan in recourse.plans] or [{}]
    new_columns = {  # A nullable array keeps whole numbers whole.
        f"new {name}": pd.array([values.get(name) for values in changes])
        for name in recourse.actions
    }
    frame = pd.DataFrame(rows or [{}], columns=["advice", "cost", *outcome_columns])
    frame = pd.concat([frame, pd.DataFrame(new_columns)], axis=1)
    frame["note"] = describe_status(recourse)
    if claim.ids:
        frame.insert(0, "item", claim.ids[recourse.row_index])
    return frame
