"""Text on how the model uses a protected column, directly and through proxies."""

from collections.abc import Iterator, Sequence

from suffice.rendering.blocks import Block, Paragraph, Table
from suffice.rendering.formatting import (
    format_count,
    format_feature,
    format_features,
    format_item,
    format_percent,
    join_words,
)
from suffice.rendering.text import claims
from suffice.rendering.text.audit.phrases import describe_side, get_boundary_phrases
from suffice.results.audit import Audit, AuditEntry
from suffice.results.audit_plan import AuditPlan
from suffice.results.base import Status
from suffice.results.findings import ColumnFindings
from suffice.space.space import FeatureName

MAX_NAMED_ITEMS = 4  # in a sentence; more are counted
MAX_NAMED_PROXIES = 3

_UNKNOWN_CATEGORY_HINT = "If that is a typo, correct it and audit again."


def describe_model_use(audit: Audit, name: FeatureName) -> list[str]:
    """Return the sentences on whether the model reads a column, and on what that changes."""
    if name in audit.non_inputs:
        return ["It is not an input of the model, so no change to it was tried."]
    if name in audit.unread:
        return [f"It is proved that the model never reads {format_feature(name)}."]
    sentences = []
    if (verdicts := list_change_verdicts(audit, name)) is not None:
        sentences += _describe_changes(audit.plan, f"only its {format_feature(name)}", verdicts)
    return sentences + _describe_tied_features(audit, name) + _describe_relevance(audit, name)


def describe_joint_changes(audit: Audit) -> list[str]:
    """Return the sentences on changes to all the protected inputs at once, if there are several."""
    inputs = audit.plan.protected_inputs
    if len(inputs) < 2:
        return []
    names = join_words(list(map(format_feature, inputs)))
    return _describe_changes(audit.plan, f"any of {names}", _list_joint_verdicts(audit))


def list_change_verdicts(
    audit: Audit, name: FeatureName
) -> list[tuple[AuditEntry, bool | None]] | None:
    """List whether a change to one protected input alone changes the outcome of each item.

    Parameters
    ----------
    audit
        The audit.
    name
        The protected input.

    Returns
    -------
    list of (AuditEntry, bool or None), or None
        Each item's entry with its verdict, which is `None` if it is undecided. There is no list if
        the audit varied several inputs only jointly, as in format 1.
    """
    if len(audit.plan.protected_inputs) == 1:
        return _list_joint_verdicts(audit)
    entries = audit.filter_entries("protected")
    if not any(entry.changed_alone for entry in entries):
        return None
    return [(entry, dict(entry.changed_alone).get(name)) for entry in entries]


def describe_proxies(findings: ColumnFindings) -> str:
    """Return the sentence that names the inputs that best predict a column."""
    proxies = [
        f"{format_feature(proxy.feature)} ({format_percent(proxy.strength)}"
        + (", never read)" if proxy.is_unread else ")")
        for proxy in findings.proxies[:MAX_NAMED_PROXIES]
    ]
    if not proxies:
        return "No single input predicts it better than chance in these items."
    return f"Best predicted by {join_words(proxies)}."


def render_proxy_table(findings: ColumnFindings) -> Iterator[Block]:
    """Yield all the proxies of a column, with the definition of their strength."""
    if not findings.proxies:
        yield Paragraph(describe_proxies(findings))
        return
    yield Paragraph(
        f"The share of the variation in {format_feature(findings.column)} that each input explains "
        "alone, from 0% for an unrelated input to 100% for a copy."
    )
    rows = [
        [
            format_feature(proxy.feature) + (" (never read)" if proxy.is_unread else ""),
            format_percent(proxy.strength),
        ]
        for proxy in findings.proxies
    ]
    yield Table([["input", "explains"], *rows], right_aligned=[1])


def render_unknown_categories(audit: Audit) -> Iterator[Block]:
    """Yield a paragraph on any categories of protected inputs that the model has not seen."""
    yield from claims.render_unknown_categories(audit.unknown_categories, _UNKNOWN_CATEGORY_HINT)


def list_caveats(audit: Audit) -> list[str]:
    """Return the sentences that define the findings on protected columns, and limit them."""
    plan = audit.plan
    sentences = []
    if audit.findings:
        sentences.append(f"Selected items are {describe_side(plan, is_adverse=False)}.")
    if any(findings.proxies for findings in audit.findings.values()):
        sentences.append("A predictor's percentage is the variation that it explains (R²).")
    if plan.protected_inputs and (plan.scope or plan.families):
        space = "all the allowed rows" if audit.constraints else "the whole feature space"
        sentences.append(f"These findings use {space}, without families.")
    if any(_list_tied_features(audit, name) for name in plan.protected_inputs):
        sentences.append("A constraint can hide a column's effect: audit without it to see all.")
    return [*sentences, "Proxies are not ruled out: inputs can also predict a column together."]


def _list_joint_verdicts(audit: Audit) -> list[tuple[AuditEntry, bool | None]]:
    """List whether a change to any of the protected inputs changes the outcome of each item."""
    return [
        (entry, bool(entry.changes) if entry.changes or entry.status == Status.DONE else None)
        for entry in audit.filter_entries("protected")
    ]


def _describe_changes(
    plan: AuditPlan, subject: str, verdicts: Sequence[tuple[AuditEntry, bool | None]]
) -> list[str]:
    """Return the sentences on the items whose outcome would differ if `subject` changed."""
    phrases = get_boundary_phrases(plan)
    if not verdicts:
        if plan.k is not None and plan.item_count <= plan.k * plan.list_count:
            return [f"No item is {phrases.outside}, so no change was tried."]
        return []
    changed = [entry for entry, is_changed in verdicts if is_changed]
    undecided_count = sum(is_changed is None for _, is_changed in verdicts)

    clauses: list[str] = []
    for is_inside, verb in ((True, phrases.leave), (False, phrases.enter)):
        ids = [entry.subject.ids[0] for entry in changed if entry.inside == is_inside]
        if ids:
            items = format_count(len(ids), "item")
            if len(changed) <= MAX_NAMED_ITEMS and plan.list_count == 1:
                items = join_words(list(map(format_item, ids)))
            clauses.append(f"{items} could {verb} {'it' if clauses else phrases.boundary}")
    if not clauses:
        clauses = [f"no item {'was found to' if undecided_count else 'could'} get another outcome"]
    sentences = [f"If {subject} changed, {', and '.join(clauses)}."]
    if undecided_count:
        sentences.append(f"For {format_count(undecided_count, 'item')}, that was not settled.")
    return sentences


def _list_tied_features(audit: Audit, name: FeatureName) -> list[FeatureName]:
    """Return the other features of the constraints on `name`."""
    constraints = [item for item in audit.constraints if name in item.features]
    features = dict.fromkeys(feature for item in constraints for feature in item.features)
    return [feature for feature in features if feature != name]


def _describe_tied_features(audit: Audit, name: FeatureName) -> list[str]:
    """Return the sentence on the constraints that limit the changes to `name`, if any."""
    if not (features := _list_tied_features(audit, name)):
        return []
    names = format_features(features)
    return [f"Constraints tie it to {names}, so only the changes that they allow were tried."]


def _describe_relevance(audit: Audit, name: FeatureName) -> list[str]:
    """Return the sentence on the explanations that contain a protected input, if there are any."""
    plan = audit.plan
    if plan.has_reasons:
        explained = audit.explained_entries
        count = sum(name in plan.list_protected(entry.features) for entry in explained)
        items = format_count(len(explained), "item")
        return [f"It is among the adverse reasons of {count:,} of {items}."] if explained else []
    counts = audit.relevance[name]
    if not counts.total():
        return []
    undecided = f"; undecided in {counts[None]:,}" if counts[None] else ""
    return [
        f"Minimal proofs keep it always in {format_count(counts['always'], 'decision')}, "
        f"sometimes in {counts['sometimes']:,}, never in {counts['never']:,}{undecided}."
    ]
