"""Text that says what an audit covers: its items, decisions, scope and families."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low

from suffice.rendering.audit_table import classify_recourse
from suffice.rendering.blocks import Block, ItemList, Paragraph
from suffice.rendering.formatting import (
    format_count,
    format_feature,
    format_features,
    format_percent,
    format_value,
    join_words,
)
from suffice.rendering.text import claims
from suffice.rendering.text.audit.phrases import (
    describe_side,
    format_threshold,
    get_explanation_noun,
)
from suffice.results.audit import Audit
from suffice.results.audit_plan import AuditPlan
from suffice.space.scope import ResolvedScope

_RECOURSE_PHRASES = {
    "cheapest": "a plan that is proved cheapest",
    "found": "a plan that may not be the cheapest",
    "impossible": "a proof that no plan exists",
    "undecided": "neither a plan nor a proof that none exists",
}


def render_overview(audit: Audit) -> Iterator[Block]:
    """Yield the paragraphs on what was audited, and on which features were free."""
    plan = audit.plan
    sentences = [_describe_items(plan), _describe_decisions(audit)]
    if not audit.complete:
        sentences.append("It was interrupted or has lost entries, so that is not all of them.")
    if skipped_rows := audit.filter_entries("row"):
        rows = format_count(len(skipped_rows), "row")
        cause = "violated a constraint or " if audit.constraints else ""
        sentences.append(f"It leaves out {rows} that {cause}could not be ranked.")
    yield Paragraph(*sentences, *_describe_explanations(audit))
    sentences = _describe_recourse(audit)
    if plan.scope:
        sentences.append(f"Scope: free features vary {_describe_scope(plan.scope)}.")
    if plan.query_features:
        sentences.append(claims.describe_query_features(plan.query_features))
    if other_given := [name for name in plan.given if name not in plan.query_features]:
        sentences.append(f"Held as given: {format_features(other_given)}.")
    if sentences:
        yield Paragraph(*sentences)


def render_families(plan: AuditPlan) -> Iterator[Block]:
    """Yield the list of all the members of each family, if there are families."""
    lines = [
        f"{format_feature(name)}: {format_features(members, len(members))}"
        for name, members in plan.families
    ]
    if lines:
        yield ItemList("The members of a family are kept or freed together:", lines)


def _describe_items(plan: AuditPlan) -> str:
    """Return the sentence on the items and their score."""
    items = format_count(plan.item_count, "item")
    if plan.list_count > 1:
        items += f" in {plan.list_count:,} queries"
    if plan.threshold is None:
        return f"The audit ranks {items} by the {plan.score_name}."
    threshold = format_threshold(plan)
    return f"The audit compares the {plan.score_name} of {items} with a cut-off of {threshold}."


def _describe_decisions(audit: Audit) -> str:
    """Return the sentence that counts the explained decisions."""
    plan, explained = audit.plan, audit.explained_entries
    items = format_count(len(explained), "item")
    if plan.has_reasons:
        reasons = format_count(plan.max_reason_count or 0, "adverse reason")
        side = describe_side(plan, is_adverse=True)
        return f"It has up to {reasons} for each of {items} {side}."
    explanations = "proofs"
    if plan.kind == "short":
        explanations = "short explanations, which are measured and not proved,"
    if not plan.has_pairs:
        inside_count = sum(bool(entry.inside) for entry in explained)
        return (
            f"It has {explanations} for {items}: {inside_count:,} at or above it, and "
            f"{len(explained) - inside_count:,} below."
        )
    depth = ""
    if plan.depth is not None:
        depth = f" among the first {plan.depth:,}" + (" of each" if plan.list_count > 1 else "")
    pair_count = sum(entry.subject.kind == "pair" for entry in explained)
    return (
        f"It has {explanations} for {format_count(pair_count, 'pair')} of neighbours{depth}, and "
        f"for {format_count(len(explained) - pair_count, 'item')} at the edge of the top "
        f"{plan.k:,}."
    )


def _describe_explanations(audit: Audit) -> list[str]:
    """Return the sentences on the median size and failure rate, if there are explanations."""
    plan, explained = audit.plan, audit.explained_entries
    if not explained:
        return []
    candidate_count = len(audit.feature_names)
    candidates = format_count(candidate_count, "feature")
    if plan.families:
        has_features = candidate_count > len(plan.families)
        noun = "features and families" if has_features else "families"
        candidates = f"{candidate_count:,} {noun}"
    size = median_low(len(entry.features) for entry in explained)
    sentences = [f"The median {get_explanation_noun(plan)} has {size:,} of the {candidates}."]
    if errors := [entry.error for entry in explained if entry.error is not None]:
        sentences.append(
            f"At the median, one fails in {format_percent(median_low(errors))} of cases."
        )
    return sentences


def _describe_recourse(audit: Audit) -> list[str]:
    """Return the sentences that count the plans and state their conditions, if there are any."""
    options = audit.plan.recourse
    recourses = [entry.recourse for entry in audit.entries if entry.recourse is not None]
    if options is None or not recourses:
        return []
    counts = Counter(map(classify_recourse, recourses))
    clauses = [
        f"{phrase} for {format_count(counts[label], 'item')}"
        for label, phrase in _RECOURSE_PHRASES.items()
        if counts[label]
    ]
    features = format_features([name for name, _ in options.actions])
    sentences = [f"There is {join_words(clauses)}.", f"A plan may change {features}."]
    if options.margin:
        sentences.append(f"It has a margin of at least {format_value(options.margin)}.")
    if options.robust:
        sentences.append("It still works if each of its numbers goes further.")
    return sentences


def _describe_scope(scope: ResolvedScope) -> str:
    """Return a phrase that follows "vary"."""
    match scope.kind:
        case "between":
            return "only between the values of the two items that are compared"
        case "reference":
            return "only between an item's value and the reference row's"
        case "quantile":
            share = format_percent(scope.quantile or 0.0)
            return f"only within {share} of the data's rows on either side of an item's value"
    limits = [
        f"{format_value(distance)} for {format_feature(name)}" for name, distance in scope.distances
    ]
    return f"by at most {join_words(limits)}, and the others not at all" if limits else "not at all"
