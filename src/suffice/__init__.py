"""Explain a model's rankings and predictions with a few features that decide them.

Start with `Explainer`. Its `why_*` methods return a `Question`, whose methods compute abductive,
contrastive, inflated, counterfactual and probabilistic explanations.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from suffice.exceptions import RoundingTimeout, SufficeError, Timeout

if TYPE_CHECKING:
    from suffice.api.constraint_suggestions import ConstraintSuggestions, suggest_constraints
    from suffice.api.explainer import Explainer
    from suffice.api.family_suggestions import suggest_families
    from suffice.api.question import Question
    from suffice.results.attribution import Attribution, Reasons
    from suffice.results.audit import Audit
    from suffice.results.base import Answer, Status
    from suffice.results.batch import Answered
    from suffice.results.counterfactuals import Change, WhatIf
    from suffice.results.explanations import (
        AbductiveExplanation,
        Approximation,
        Contrast,
        Enumeration,
        Explanation,
        ProbabilisticExplanation,
        Rule,
    )
    from suffice.results.recourse import Plan, Recourse
    from suffice.results.verdicts import Error, Fact, Ranges, Verdict, Verification
    from suffice.space.actions import Action
    from suffice.space.constraints.definitions import Implies, Linked, Ordered
    from suffice.space.domains import Range
    from suffice.space.scope import Between, Radius
    from suffice.workflows.audit.planning import audit
    from suffice.workflows.batch import answer_all
    from suffice.workflows.loading import load
    from suffice.workflows.verification.verifier import verify

__all__ = [
    "AbductiveExplanation",
    "Action",
    "Answer",
    "Answered",
    "Approximation",
    "Attribution",
    "Audit",
    "Between",
    "Change",
    "ConstraintSuggestions",
    "Contrast",
    "Enumeration",
    "Error",
    "Explainer",
    "Explanation",
    "Fact",
    "Implies",
    "Linked",
    "Ordered",
    "Plan",
    "ProbabilisticExplanation",
    "Question",
    "Radius",
    "Range",
    "Ranges",
    "Reasons",
    "Recourse",
    "RoundingTimeout",
    "Rule",
    "Status",
    "SufficeError",
    "Timeout",
    "Verdict",
    "Verification",
    "WhatIf",
    "answer_all",
    "audit",
    "load",
    "suggest_constraints",
    "suggest_families",
    "verify",
]

# Imported on first use, so that the command line starts without NumPy and Numba.
_MODULE_BY_NAME = {
    "AbductiveExplanation": "results.explanations",
    "Action": "space.actions",
    "Answer": "results.base",
    "Answered": "results.batch",
    "Approximation": "results.explanations",
    "Attribution": "results.attribution",
    "Audit": "results.audit",
    "Between": "space.scope",
    "Change": "results.counterfactuals",
    "ConstraintSuggestions": "api.constraint_suggestions",
    "Contrast": "results.explanations",
    "Enumeration": "results.explanations",
    "Error": "results.verdicts",
    "Explainer": "api.explainer",
    "Explanation": "results.explanations",
    "Fact": "results.verdicts",
    "Implies": "space.constraints.definitions",
    "Linked": "space.constraints.definitions",
    "Ordered": "space.constraints.definitions",
    "Plan": "results.recourse",
    "ProbabilisticExplanation": "results.explanations",
    "Question": "api.question",
    "Radius": "space.scope",
    "Range": "space.domains",
    "Ranges": "results.verdicts",
    "Reasons": "results.attribution",
    "Recourse": "results.recourse",
    "Rule": "results.explanations",
    "Status": "results.base",
    "Verdict": "results.verdicts",
    "Verification": "results.verdicts",
    "WhatIf": "results.counterfactuals",
    "answer_all": "workflows.batch",
    "audit": "workflows.audit.planning",
    "load": "workflows.loading",
    "suggest_constraints": "api.constraint_suggestions",
    "suggest_families": "api.family_suggestions",
    "verify": "workflows.verification.verifier",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'suffice' has no attribute {name!r}")
    module = import_module(f"suffice.{_MODULE_BY_NAME[name]}")
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
