"""Formatting of feature names, values, numbers and domains.

Every function escapes the control characters in the user's text.
"""

import decimal
import math
from collections.abc import Callable, Sequence

from suffice.space.domains import Choices, Domain, FeatureValue
from suffice.space.space import FeatureName
from suffice.space.universe import FeatureCopy

MAX_LISTED_ITEMS = 12
MAX_NAMED_FEATURES = 6  # in an opening sentence
MAX_VALUE_LENGTH = 50
MAX_SIGNIFICANT_DIGITS = 17  # enough to distinguish any two float64 values
ROUND_UP = decimal.ROUND_CEILING

_ALLOWED_NONPRINTABLE = "\xa0\u202f\u3000\u200c\u200d"  # the spaces and joiners of ordinary writing
_ORDINAL_SUFFIXES = {1: "st", 2: "nd", 3: "rd"}


def escape_control_characters(text: object) -> str:
    """Escape every character that could move a terminal's cursor or change its colors."""
    return "".join(
        char if char.isprintable() or char in _ALLOWED_NONPRINTABLE else repr(char)[1:-1]
        for char in str(text)
    )


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters with an ellipsis, keeping the last ten."""
    return text if len(text) <= max_length else f"{text[: max_length - 11]}…{text[-10:]}"


def join_words(
    words: Sequence[str], conjunction: str = "and", max_count: int = MAX_LISTED_ITEMS
) -> str:
    """Join words into an English list, such as "a, b and c".

    Parameters
    ----------
    words
        The items.
    conjunction
        The word before the last item.
    max_count
        A longer list is cut, and ends with the number of omitted items.

    Returns
    -------
    str
    """
    if len(words) > max_count:
        listed_count = max_count - 2
        words = [*words[:listed_count], f"{len(words) - listed_count} more"]
    if len(words) <= 1:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def truncate_lines(lines: Sequence[str], max_count: int) -> list[str]:
    """Return the first `max_count` lines, and a line with the number of any others."""
    if len(lines) <= max_count:
        return list(lines)
    return [*lines[:max_count], f"and {len(lines) - max_count:,} more"]


def format_feature(feature: FeatureName) -> str:
    """Format a feature's name, such as "income", "feature 3" or "income of A"."""
    if isinstance(feature, FeatureCopy):
        return f"{format_feature(feature.feature)} of {feature.row}"
    return f"feature {feature}" if isinstance(feature, int) else escape_control_characters(feature)


def format_features(features: Sequence[FeatureName], max_count: int = MAX_LISTED_ITEMS) -> str:
    """Format up to `max_count` features as a list, such as "a and b" or "features 1 and 2"."""
    if len(features) > 1 and all(isinstance(feature, int) for feature in features):
        return f"features {join_words(list(map(str, features)), max_count=max_count)}"
    return join_words(list(map(format_feature, features)), max_count=max_count)


def format_value(value: FeatureValue, digits: int = 6) -> str:
    """Format a feature's value, with at least `digits` significant digits if it is a float."""
    if value is None:
        return "missing"
    if isinstance(value, float):
        if 1000 <= abs(value) < 1e15:  # Amounts of money read better in full, with their cents.
            digits = max(digits, len(f"{abs(value):.0f}") + 2)
        return f"{value + 0:.{digits}g}"  # Adding 0 turns -0.0 into 0.0.
    return truncate_text(escape_control_characters(value), MAX_VALUE_LENGTH)


def format_exact(value: FeatureValue) -> str:
    """Format a value without rounding, for a claim that can depend on its last digit."""
    return repr(value + 0).removesuffix(".0") if isinstance(value, float) else format_value(value)


def format_distinct(values: Sequence[FeatureValue], min_digits: int = 6) -> list[str]:
    """Format values with enough significant digits that different ones look different."""
    distinct_count = len(set(values))
    for digits in range(min_digits, MAX_SIGNIFICANT_DIGITS + 1):
        texts = [format_value(value, digits) for value in values]
        if len(set(texts)) >= distinct_count:
            break
    return texts


def format_change(old_value: FeatureValue, new_value: FeatureValue) -> str:
    """Format a change as "old -> new", with the new value exact; or an unchanged value alone."""
    if old_value == new_value:
        return format_value(old_value)
    old_text, _ = format_distinct([old_value, new_value])
    return f"{old_text} -> {format_exact(new_value)}"


def format_label(label: FeatureValue) -> str:
    """Format a class label, in quotes if it is a string."""
    return escape_control_characters(repr(label)) if isinstance(label, str) else format_value(label)


def format_item(item_id: int | str) -> str:
    """Format a row's identifier. An `int` is its position."""
    return f"row {item_id}" if isinstance(item_id, int) else format_value(item_id)


def format_query_suffix(query: str | None) -> str:
    """Return " in query Q", or an empty string if there is no query."""
    return "" if query is None else f" in query {format_value(query)}"


def format_ordinal(number: int) -> str:
    """Format an ordinal number, such as "2nd" or "11th"."""
    suffix = "th" if number % 100 in (11, 12, 13) else _ORDINAL_SUFFIXES.get(number % 10, "th")
    return f"{number:,}{suffix}"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "2 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_percent(fraction: float, rounding: str = decimal.ROUND_HALF_EVEN) -> str:
    """Format a fraction as a percentage.

    Parameters
    ----------
    fraction
        From 0 to 1, or NaN if it was not measured.
    rounding
        A rounding mode of the `decimal` module.

    Returns
    -------
    str
        It has two significant digits, or more if a fraction below 1 would read as "100%".
    """
    if math.isnan(fraction):
        return "not measured"
    exact = decimal.Decimal(repr(fraction)).scaleb(2)
    for digits in range(2, 30):
        rounded = decimal.Context(digits, rounding).plus(exact)
        if rounded < 100 or rounded == exact:
            break
    return f"{rounded.normalize():f}%"


def format_share(share: float) -> str:
    """Format a fraction that the user chose as a percentage, without rounding it."""
    return f"{decimal.Decimal(repr(share)).scaleb(2).normalize():f}%"


def format_domain(domain: Domain) -> str:
    """Describe a domain, such as "a or b" or "any number from 0 to 1, or missing"."""
    if isinstance(domain, Choices):
        text = join_words(list(map(format_value, domain.values)), "or")
        is_truncated = domain.size > MAX_LISTED_ITEMS
        if is_truncated and None in domain.values[MAX_LISTED_ITEMS - 2 :]:
            return f"{text}, including missing"
        return text
    low, high = format_distinct([domain.low, domain.high])
    text = "any whole number" if domain.integer else "any number"
    if domain.low == domain.high:
        text = low
    elif math.isfinite(domain.low) and math.isfinite(domain.high):
        text += f" from {low} to {high}"
    elif math.isfinite(domain.low):
        text += f" from {low} up"
    elif math.isfinite(domain.high):
        text += f" up to {high}"
    return f"{text}, or missing" if domain.missing else text


def format_exact_domain(
    domain: Domain, format_number: Callable[[float], str] = format_exact
) -> str:
    """Describe a domain without rounding, such as "a or b", "between 1 and 2" or "at least 5"."""
    if isinstance(domain, Choices):
        return join_words(list(map(format_exact, domain.values)), "or")
    low, high = format_number(domain.low), format_number(domain.high)
    text = f"between {low} and {high}"
    if domain.low == domain.high:
        text = low
    elif domain.high == math.inf:
        text = "any number" if domain.low == -math.inf else f"at least {low}"
    elif domain.low == -math.inf:
        text = f"at most {high}"
    return f"{text} or missing" if domain.missing else text


def round_endpoint(endpoint: float, limit: float) -> float:
    """Round towards `limit` to six digits or two decimals, or more finely so as not to pass it."""
    magnitude = max(abs(endpoint), min(abs(limit), 1.0))
    if magnitude >= 1e15:
        return endpoint
    if magnitude <= 1e-30:  # LightGBM's threshold for zero
        magnitude = 1.0
    exact = decimal.Decimal(repr(endpoint))
    rounding = decimal.ROUND_CEILING if endpoint < limit else decimal.ROUND_FLOOR
    coarsest_exponent = min(decimal.Decimal(magnitude).adjusted() - 5, -2)
    for exponent in range(coarsest_exponent, coarsest_exponent - 12, -1):
        rounded = float(exact.quantize(decimal.Decimal(1).scaleb(exponent), rounding))
        if min(endpoint, limit) <= rounded <= max(endpoint, limit):
            return rounded
    return endpoint


def describe_stop_reason(timed_out: bool) -> str:
    """Return the clause that says why an answer is unfinished."""
    return "Time ran out" if timed_out else "A check fell inside the model's rounding error bound"
