"""The breakdown of a score into a few signed contributions, which tables and charts both show."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from suffice.rendering.formatting import (
    escape_control_characters,
    format_distinct,
    format_feature,
    format_label,
)
from suffice.rendering.text import claims, families
from suffice.rendering.text.abductive import sort_by_effect
from suffice.rendering.text.phrases import SCORE_DIGITS, get_phrases
from suffice.results.attribution import Attribution
from suffice.results.claims import Claim, ClassClaim, IntervalClaim, PairwiseClaim, TopKClaim
from suffice.results.explanations import AbductiveExplanation
from suffice.results.summaries import Summary
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName, Row
from suffice.space.universe import PAIR_ROW_LABELS, FeatureCopy

MAX_ROW_COUNT = 12
LEADING_TOWARDS_COUNT = 3  # of the greatest contributions, which take precedence over a proof
LEADING_AGAINST_COUNT = 2
NEGLIGIBLE_SHARE = 0.005  # of the greatest contribution; a smaller one would be rounded to 0
CONTRIBUTION_DIGITS = 3  # of the greatest contribution; all have the same decimals
MAX_EXTRA_DIGITS = 3  # for a total that is much smaller than its terms


@dataclass(frozen=True)
class BreakdownRow:
    """A feature, a family, the offset, the rest, or the total.

    Attributes
    ----------
    label
        Its name, formatted.
    member
        For a family, the member whose values `cells` has, formatted.
    cells
        Its value in each of the compared rows.
    role
        Its part in the proof, or for the rest, the number of them in the proof.
    value
        Its contribution.
    text
        `value`, rounded so that the rows add up to the total.
    side
        What it favours.
    is_towards
        Whether it works towards the outcome.
    is_feature
        Whether it is one feature or family.
    """

    label: str
    member: str = ""
    cells: Sequence[str] = ()
    role: str = ""
    value: float = 0.0
    text: str = ""
    side: str = ""
    is_towards: bool = False
    is_feature: bool = False


@dataclass(frozen=True)
class Breakdown:
    """The rows of a table of contributions, and of its waterfall chart.

    Attributes
    ----------
    features
        The features and families that have a row of their own.
    rows
        Those, with the ones towards the outcome first; then any offset, and the rest.
    value_headers
        The header of each of a row's `cells`.
    total
        The sum of `rows`, or `None` if there are no contributions.
    start, end
        The scores that the contributions lead from and to.
    start_name, end_name
        Whose scores those are, such as "B" and "A".
    units
        The units of the contributions.
    has_offset
        Whether the offsets have a contribution, so that `start` and `end` include them.
    """

    features: Sequence[FeatureName]
    rows: Sequence[BreakdownRow]
    value_headers: Sequence[str]
    total: BreakdownRow | None = None
    start: float = 0.0
    end: float = 0.0
    start_name: str = ""
    end_name: str = ""
    units: str = ""
    has_offset: bool = False

    def format_endpoints(self) -> list[str]:
        """Format `start` and `end`, with enough digits to distinguish them."""
        return format_distinct([self.start, self.end], SCORE_DIGITS)

    def list_spans(self) -> list[tuple[float, float]]:
        """Return where each bar of the waterfall starts and ends, with that of the total last."""
        levels = accumulate((row.value for row in self.rows), initial=self.start)
        return [*pairwise(levels), (self.start, self.end)]


def build_attribution_breakdown(attribution: Attribution, row_count: int) -> Breakdown:
    """Break Shapley values down into the `row_count` greatest, and the rest."""
    features = _select_features(attribution, (), (), row_count)
    claim = attribution.claim
    rows = families.get_compared_rows(claim)
    if attribution.over != "reference":
        rows = rows[: len(get_phrases(claim).column_headers)]
    return _add_contributions(_build_value_rows(claim, features, {}, rows), attribution, "")


def build_summary_breakdown(summary: Summary, row_count: int = MAX_ROW_COUNT) -> Breakdown:
    """Break a summary down into at most `row_count` features with their roles, and the rest."""
    claim, attribution, proof = summary.claim, summary.attribution, summary.leading_proof
    roles = dict.fromkeys(claims.list_given(claim), "given")
    proof_features = []
    if isinstance(proof, AbductiveExplanation):
        roles = get_roles(proof)
        proof_features = list(dict.fromkeys(map(families.get_family_name, sort_by_effect(proof))))
    short_features = map(families.get_family_name, getattr(summary.short, "features", ()))
    if isinstance(attribution, Attribution):
        features = _select_features(attribution, proof_features, short_features, row_count)
    else:
        features = list(dict.fromkeys([*short_features, *proof_features]))[:row_count]
    compared_rows = families.get_compared_rows(claim)[:2]  # A pair has no reference column.
    breakdown = _build_value_rows(claim, features, summary.leading_members, compared_rows)
    pairs = zip(features, breakdown.rows, strict=True)
    breakdown = replace(breakdown, rows=[replace(row, role=roles.get(f, "")) for f, row in pairs])
    if isinstance(attribution, Attribution):
        omitted_count = len(set(proof_features) - set(features))
        rest_role = f"{omitted_count:,}" if omitted_count else ""
        breakdown = _add_contributions(breakdown, attribution, rest_role)
    if any(claim.offsets) and not breakdown.has_offset:
        breakdown = replace(breakdown, rows=[*breakdown.rows, _build_offset_row(claim)])
    return breakdown


def format_addends(values: Sequence[float], total: float) -> list[str]:
    """Format signed numbers and then their sum, so that the texts add up exactly.

    Each text is within one unit of its last digit, by the largest remainder method.
    """
    greatest = max(map(abs, [*values, total]))
    if not 1e-300 < greatest < math.inf:
        return [f"{value:+g}" if value else "0" for value in [*values, total]]
    magnitude = math.floor(math.log10(greatest))
    decimals = CONTRIBUTION_DIGITS - 1 - magnitude
    if abs(total) > 1e-9 * greatest:  # Give the total two digits, unless it is a rounding error.
        total_decimals = 1 - math.floor(math.log10(abs(total)))
        decimals = min(max(decimals, total_decimals), decimals + MAX_EXTRA_DIGITS)
    exponent = 0 if -5 <= magnitude < 9 else magnitude
    decimals = max(decimals + exponent, 0)
    scale = 10.0 ** (decimals - exponent)
    units = [round(value * scale) for value in values]
    total_units = round(total * scale)
    shortfall = total_units - sum(units)
    step = 1 if shortfall > 0 else -1
    indices = [index for index, value in enumerate(values) if value]
    indices.sort(key=lambda index: step * (units[index] - values[index] * scale))
    for index in indices[: abs(shortfall)]:
        units[index] += step
    suffix = f"e{exponent}" if exponent else ""
    return [
        f"{count / 10**decimals:{'+' if count else ''}.{decimals}f}{suffix}" if value else "0"
        for count, value in zip([*units, total_units], [*values, total], strict=True)
    ]


def describe_side(attribution: Attribution, value: float) -> str:
    """Return the row, the class or the side of a boundary that a contribution favours."""
    claim = attribution.claim
    if value == 0:
        return "neither"
    is_towards = value * attribution.direction > 0
    is_upwards = is_towards == claim.is_above_boundary
    match claim:
        case PairwiseClaim():
            return "A" if is_towards else "B"
        case ClassClaim():
            return f"{'class' if is_towards else 'not'} {format_label(claim.label)}"
        case IntervalClaim():
            return "higher" if value > 0 else "lower"
        case TopKClaim():
            return f"top {claim.k:,}" if is_upwards else "outside"
    return "above" if is_upwards else "below"


def get_roles(proof: AbductiveExplanation) -> dict[FeatureName, str]:
    """Return "yes", "A only", "B only" or "given" for each family that a proof keeps."""
    roles = dict.fromkeys(claims.list_given(proof.claim), "given")
    for feature in proof.features:
        if isinstance(feature, FeatureCopy):
            roles[feature.feature] = "yes" if feature.feature in roles else f"{feature.row} only"
        else:
            roles[feature] = "yes"
    return roles


def _list_relevant(attribution: Attribution) -> list[FeatureName]:
    """Return all the families but the given ones that contribute nothing."""
    given = set(claims.list_given(attribution.claim))
    return [name for name, value in attribution.values.items() if value or name not in given]


def _select_features(
    attribution: Attribution,
    proof_features: Sequence[FeatureName],
    short_features: Iterable[FeatureName],
    row_count: int,
) -> list[FeatureName]:
    """Select the rows by precedence, and sort them: towards the outcome, then against it."""
    values, direction = attribution.values, attribution.direction
    strengths = {name: values[name] * direction for name in _list_relevant(attribution)}
    by_size = sorted(strengths, key=lambda name: -abs(strengths[name]))
    min_size = NEGLIGIBLE_SHARE * max(map(abs, strengths.values()), default=0)
    towards = [name for name in by_size if strengths[name] > min_size]
    against = [name for name in by_size if strengths[name] < -min_size]
    required = [
        *towards[:1],
        *against[:1],
        *towards[:LEADING_TOWARDS_COUNT],
        *against[:LEADING_AGAINST_COUNT],
        *short_features,
    ]
    if len({*required, *proof_features}) <= row_count:
        required += proof_features
    others = [name for name in by_size if abs(strengths[name]) > min_size or name in proof_features]
    selected = list(dict.fromkeys([*required, *others]))[:row_count]
    if len(selected) == len(by_size) - 1:  # The last one takes no more space than "1 other".
        selected = by_size
    return sorted(selected, key=lambda name: (strengths[name] < 0, -abs(strengths[name])))


def _build_value_rows(
    claim: Claim,
    features: Sequence[FeatureName],
    leading_members: Mapping[FeatureName, FeatureName],
    compared_rows: Sequence[Row],
) -> Breakdown:
    """Build a breakdown that has only the values of `features` in `compared_rows`."""

    def get_values(member: FeatureName) -> list[FeatureValue]:
        return [row[claim.space.index_by_name[member]] for row in compared_rows]

    rows = []
    for name in features:
        members = families.get_members(claim, name)
        most_varied = max(members, key=lambda member: len(set(get_values(member))))
        member = leading_members.get(name, most_varied)
        member_label = format_feature(member) if families.is_family(claim, name) else ""
        cells = format_distinct(get_values(member))
        rows.append(BreakdownRow(format_feature(name), member_label, cells, is_feature=True))
    headers = [*get_phrases(claim).column_headers.values(), "reference"][: len(compared_rows)]
    return Breakdown(features, rows, headers)


def _add_contributions(breakdown: Breakdown, attribution: Attribution, rest_role: str) -> Breakdown:
    """Give each row its contribution, and add the rows of the offset, the rest and the total."""
    claim, values = attribution.claim, attribution.values
    start, end = attribution.baseline, attribution.raw_score
    assert start is not None
    assert end is not None
    pairs = zip(breakdown.features, breakdown.rows, strict=True)
    rows = [replace(row, value=values[name]) for name, row in pairs]
    if rest := [name for name in _list_relevant(attribution) if name not in breakdown.features]:
        label = f"{len(rest):,} {'other features' if claim.families.is_trivial else 'others'}"
        label = label if rows else f"all {claims.format_family_count(claim, rest)}"
        rest_value = math.fsum(values[name] for name in rest)
        rows.append(BreakdownRow(label, role=rest_role, value=rest_value))
    has_offset = _are_offsets_in_raw_units(attribution)
    if has_offset:
        offset_a, offset_b = claim.offsets
        start, end = start + offset_b, end + offset_a
        rows.append(replace(_build_offset_row(claim), value=offset_a - offset_b))
    rows.append(BreakdownRow("total", value=end - start))
    texts = format_addends([row.value for row in rows[:-1]], end - start)
    *rows, total = [
        replace(
            row,
            text=text,
            side=describe_side(attribution, row.value),
            is_towards=row.value * attribution.direction > 0,
        )
        for row, text in zip(rows, texts, strict=True)
    ]
    end_name, start_name = "this row", "reference" if attribution.over == "reference" else "mean"
    if isinstance(claim, PairwiseClaim):
        end_name, start_name = PAIR_ROW_LABELS
    return replace(
        breakdown,
        rows=rows,
        total=total,
        start=start,
        end=end,
        start_name=start_name,
        end_name=end_name,
        units=escape_control_characters(attribution.units),
        has_offset=has_offset,
    )


def _build_offset_row(claim: Claim) -> BreakdownRow:
    """Build the row of the offsets, without a contribution."""
    offsets = [claim.offsets[index] for index in get_phrases(claim).column_headers]
    return BreakdownRow("(offset)", cells=format_distinct(offsets), role="given")


def _are_offsets_in_raw_units(attribution: Attribution) -> bool:
    """Return whether a pair has offsets, and each score is its raw score plus its offset."""
    claim = attribution.claim
    if not (isinstance(claim, PairwiseClaim) and any(claim.offsets)):
        return False
    raw_scores = attribution.raw_score, attribution.baseline
    terms = zip(claim.scores, raw_scores, claim.offsets, strict=True)
    return all(
        raw is not None and math.isclose(score, raw + offset, rel_tol=1e-6, abs_tol=1e-9)
        for score, raw, offset in terms
    )
