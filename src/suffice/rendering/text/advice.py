"""A plan as advice. Its ranges are rounded inward, so that every printed value works."""

import math
from decimal import Decimal

from suffice.rendering.formatting import (
    format_distinct,
    format_exact,
    format_exact_domain,
    format_feature,
    round_endpoint,
)
from suffice.results.recourse import Plan
from suffice.space.domains import Choices, FeatureValue, Range, is_number
from suffice.space.space import FeatureName

MIN_GROUPED_NUMBER = 10_000  # A year has no thousands separator.


def format_advice(plan: Plan) -> str:
    """Return a plan on one line, which starts with a verb."""
    return "; ".join(list_instructions(plan))


def list_instructions(plan: Plan) -> list[str]:
    """Return a clause for each change, such as "raise income to between 7 and 9 (now 5)"."""
    instructions = []
    for name in plan.values:
        old_text, new_text = format_move(plan, name)
        verb = _choose_verb(plan.original[name], plan.ranges[name])
        instructions.append(f"{verb} {format_feature(name)} to {new_text} (now {old_text})")
    return instructions


def format_move(plan: Plan, name: FeatureName) -> tuple[str, str]:
    """Format a feature's current value, and those that work; a list starts with the plan's own."""
    old_value, domain = plan.original[name], plan.ranges[name]
    if isinstance(domain, list):
        values = Choices.from_values([plan.values[name], *domain])
        return format_distinct([old_value, *values.values])[0], format_exact_domain(values)
    low = round_endpoint(domain.low, domain.high)
    high = round_endpoint(domain.high, low)
    old_text, *_ = format_distinct([old_value, low, high])
    numbers = filter(is_number, [old_value, low, high])
    if not any(MIN_GROUPED_NUMBER <= abs(number) < math.inf for number in numbers):
        return old_text, format_exact_domain(Range(low, high))
    new_text = format_exact_domain(Range(low, high), lambda end: _group_digits(format_exact(end)))
    return _group_digits(old_text), new_text


def _choose_verb(old_value: FeatureValue, domain: Range | list[FeatureValue]) -> str:
    """Return "raise" or "lower" if all of a range is on that side of `old_value`."""
    if isinstance(domain, Range) and is_number(old_value):
        if old_value < domain.low:
            return "raise"
        if old_value > domain.high:
            return "lower"
    return "change"


def _group_digits(text: str) -> str:
    """Insert thousands separators, if `text` is a number in positional notation."""
    is_positional = text.removeprefix("-").replace(".", "", 1).isdecimal()
    return f"{Decimal(text):,f}" if is_positional else text
