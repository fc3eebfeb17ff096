"""Text for inflated explanations. Endpoints are rounded inward, so that the printed rule holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suffice.rendering.blocks import Block, Paragraph, Table
from suffice.rendering.formatting import (
    format_exact,
    format_feature,
    format_features,
    format_value,
    join_words,
    round_endpoint,
)
from suffice.rendering.text import claims, constraints
from suffice.rendering.text.phrases import get_phrases
from suffice.results.claims import TopKClaim
from suffice.results.explanations import Rule
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.space.space import FeatureName
from suffice.space.universe import FeatureCopy

MAX_COMPLETE_TABLE_ROWS = 15


class _Condition(NamedTuple):
    """One row of a rule's table. It is restrictive unless it allows every value of the scope."""

    name: FeatureName
    value: str
    text: str
    is_restrictive: bool


def render_rule(rule: Rule) -> Iterator[Block]:
    """Yield the blocks of an inflated explanation."""
    claim = rule.claim
    phrases = get_phrases(claim)
    clause = f"it is proved that {phrases.invariant_clause}"
    if rule.features:
        clause += " while all of these conditions hold"
        if isinstance(claim, TopKClaim) and claim.vary == "all":
            clause += " and the other items keep their values of the same features"
    clause += claims.describe_freedom(claim, rule.features, "and" if rule.features else "while")
    sentences = [phrases.outcome_sentence, claims.format_conditional_sentence(claim, clause)]
    if rule.undecided:
        undecided = format_features(rule.undecided)
        sentences.append(f"Time ran out, so {undecided} may be widened further.")
    elif rule.features:
        qualifier = claims.format_qualifier(claim)
        sentences.append(f"No condition can be widened{qualifier}.")
    sentences += constraints.describe_unused_features(claim, rule.features)
    if rule.tie:
        sentences.append(phrases.tie_sentence)
    yield Paragraph(*sentences)
    yield from _render_conditions(rule)
    yield from claims.render_assumptions(claim, rule.features)


def _render_conditions(rule: Rule) -> Iterator[Block]:
    """Yield the table of conditions. A long one omits those that allow the whole scope."""
    conditions = list(_list_conditions(rule))
    omitted = []
    if len(conditions) > MAX_COMPLETE_TABLE_ROWS:
        omitted = [condition.name for condition in conditions if not condition.is_restrictive]
        conditions = [condition for condition in conditions if condition.is_restrictive]
    if conditions:
        rows = [[format_feature(name), value, text] for name, value, text, _ in conditions]
        yield Table([["feature", "value", "condition"], *rows])
    if omitted:
        values = f"any value{claims.format_qualifier(rule.claim)}"
        yield Paragraph(f"The rule allows {values} of {format_features(omitted)}.")


def _list_conditions(rule: Rule) -> Iterator[_Condition]:
    """Yield the condition on each of the model's features, in each row that has one."""
    claim = rule.claim
    row_labels = get_phrases(claim).column_headers
    is_pair = len(row_labels) > 1
    domains_by_row = dict(zip(row_labels, rule.domains, strict=True))
    scopes_by_row = {row_index: claim.get_domains(row_index) for row_index in row_labels}
    for index, feature in enumerate(claim.space.names):
        for row_index, domains in domains_by_row.items():
            if feature not in domains:
                continue
            name = FeatureCopy(row_labels[row_index], feature) if is_pair else feature
            value, allowed = claim.rows[row_index][index], domains[feature]
            # Relative to the whole domain, "at least 5" cannot claim more than the scope gives.
            full_domain = claim.space.domains[index]
            text = _format_condition(allowed, full_domain, value, feature in rule.integer_features)
            is_restrictive = not _is_whole_domain(allowed, scopes_by_row[row_index][index])
            yield _Condition(name, format_value(value), text, is_restrictive)


def _is_whole_domain(allowed: Range | list[FeatureValue], domain: Domain) -> bool:
    """Return whether the `allowed` subset of `domain` is all of it."""
    return len(allowed) == domain.size if isinstance(allowed, list) else allowed == domain


def _format_condition(
    allowed: Range | list[FeatureValue], full_domain: Domain, value: FeatureValue, is_integer: bool
) -> str:
    """Describe the `allowed` subset of a feature's domain, which contains the row's `value`."""
    if isinstance(allowed, list):
        return _format_allowed_values(allowed, full_domain)
    if allowed == full_domain:
        return "anything"
    assert isinstance(full_domain, Range)
    if is_integer and np.ceil(allowed.low) <= allowed.high:
        allowed = replace(allowed, integer=True)
    # Rounding may not pass the row's value or, if that is missing, the other endpoint.
    low_limit = allowed.high if value is None else value
    low = format_exact(round_endpoint(allowed.low, low_limit))
    high_limit = float(low) if value is None else value
    high = format_exact(round_endpoint(allowed.high, high_limit))
    has_low = allowed.low > full_domain.low
    has_high = allowed.high < full_domain.high
    if has_low and has_high:
        text = low if low == high else f"from {low} to {high}"
    elif has_low:
        text = f"at least {low}"
    elif has_high:
        text = f"at most {high}"
    else:
        text = "any number"
    return f"{text}, or missing" if allowed.missing else text


def _format_allowed_values(allowed: list[FeatureValue], full_domain: Domain) -> str:
    """List the `allowed` values, or the excluded ones if those are fewer."""
    if isinstance(full_domain, Choices):
        if allowed == list(full_domain.values):
            return "anything"
        allowed_set = set(allowed)
        excluded = [format_value(value) for value in full_domain.values if value not in allowed_set]
        if len(excluded) < len(allowed):
            return f"anything but {join_words(excluded, 'or', max_count=len(excluded))}"
    return join_words(list(map(format_value, allowed)), "or")
