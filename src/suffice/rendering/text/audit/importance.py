"""Text for the importance of features in an audit, and their share of the explanations."""

import math
from collections.abc import Iterator

from suffice.rendering.blocks import Block, Paragraph, Table
from suffice.rendering.formatting import (
    escape_control_characters,
    format_count,
    format_feature,
    format_features,
    format_percent,
    format_value,
)
from suffice.rendering.text.audit.phrases import get_explanation_noun
from suffice.results.audit import Audit
from suffice.space.space import FeatureName

MAX_NAMED_FEATURES = 8
MAX_EXTRA_ROWS = 3  # so few are shown, and not counted in a last row


def render_importance(audit: Audit, max_rows: int) -> Iterator[Block]:
    """Yield the section on the `max_rows` most important features."""
    if not (audit.explained_entries or audit.attributions):
        return
    if rank_features(audit):
        yield Paragraph(*define_importance(audit))
        yield from render_importance_table(audit, max_rows)
    sentences = describe_missing_attributions(audit)
    sentences += describe_unused_features(audit) + describe_missing_codes(audit)
    if sentences:
        yield Paragraph(*sentences)


def define_importance(audit: Audit) -> list[str]:
    """Return the sentences that define the columns of the table."""
    attribution, item_count = audit.plan.attribution, len(audit.attributions)
    if attribution is None or not item_count:
        noun = get_explanation_noun(audit.plan)
        return [f"How often each feature is needed: the share of the {noun}s that contain it."]
    estimated = "" if attribution.exact else "estimated "
    items = format_count(item_count, "item")
    if attribution.stride > 1:
        items = f"a sample of {items}"
    if audit.plan.depth is not None and item_count < audit.plan.item_count:
        items += " in the explained decisions"
    units = escape_control_characters(attribution.units)
    return [
        f"Importance is the {estimated}mean absolute Shapley value of the {units}, over {items}.",
        *(["Shapley values ignore the constraints."] if audit.constraints else []),
    ]


def render_importance_table(audit: Audit, max_rows: int | None = None) -> Iterator[Block]:
    """Yield the table of each feature's importance, share of the explanations and reason code."""
    importance, frequency = format_importance(audit), audit.frequency
    names = rank_features(audit)
    columns = {"feature": list(map(format_feature, names))}
    if importance:
        columns["importance"] = [importance[name] for name in names]
    if audit.explained_entries:
        columns[name_share_column(audit)] = [format_percent(frequency[name]) for name in names]
    number_indices = range(1, len(columns))
    if codes := dict(audit.plan.reason_codes):
        columns["code"] = [format_value(codes.get(name, "")) for name in names]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    if max_rows is not None and len(rows) > max_rows + MAX_EXTRA_ROWS:
        rows[max_rows:] = [[f"({len(rows) - max_rows:,} more)", *[""] * (len(columns) - 1)]]
    if rows:
        yield Table([list(columns), *rows], right_aligned=number_indices)


def rank_features(audit: Audit) -> list[FeatureName]:
    """Return the features that have an attribution or are in an explanation, the greatest first."""
    importance, frequency = audit.importance, audit.frequency
    return [name for name in importance or frequency if importance.get(name) or frequency[name]]


def format_importance(audit: Audit) -> dict[FeatureName, str]:
    """Format each importance with the same decimals, which give the greatest three digits."""
    importance = audit.importance
    greatest = max(importance.values(), default=0.0)
    if not 1e-4 < greatest < 1e9:
        return {name: f"{value:.3g}" for name, value in importance.items()}
    decimals = max(0, 2 - math.floor(math.log10(greatest)))
    return {name: f"{value:,.{decimals}f}" for name, value in importance.items()}


def name_share_column(audit: Audit) -> str:
    """Return the heading for the share of the explanations that contain a feature."""
    return f"share of {get_explanation_noun(audit.plan)}s"


def describe_missing_attributions(audit: Audit) -> list[str]:
    """Return the sentence on the items whose Shapley values were not computed, if there are any."""
    count = sum(not item.values for entry in audit.entries for item in entry.attributions)
    if not count:
        return []
    return [
        f"Importance leaves out {format_count(count, 'item')}: computing Shapley values "
        "timed out, or the model failed on a mix of an item and a background row."
    ]


def describe_unused_features(audit: Audit) -> list[str]:
    """Return the sentence on the features that no proof or short explanation keeps, if any."""
    if audit.plan.has_reasons or not audit.explained_entries:
        return []
    always_missing = set(audit.space.always_missing_names)
    frequency = audit.frequency
    unused = [name for name in frequency if not frequency[name] and name not in always_missing]
    return [f"Never kept: {format_features(unused, MAX_NAMED_FEATURES)}."] if unused else []


def describe_missing_codes(audit: Audit) -> list[str]:
    """Return the sentence on the reasons that have no code, if other features have one."""
    codes = dict(audit.plan.reason_codes)
    uncoded = [name for name, share in audit.frequency.items() if share and name not in codes]
    if not (codes and uncoded):
        return []
    return [f"Listed by name, without a reason code: {format_features(uncoded)}."]
