"""Text that all answers share: feature values, given features, the scope and warnings."""

from collections.abc import Iterable, Iterator, Sequence

from suffice.rendering.blocks import Block, ItemList, Paragraph, Table
from suffice.rendering.formatting import (
    MAX_LISTED_ITEMS,
    MAX_NAMED_FEATURES,
    format_count,
    format_distinct,
    format_domain,
    format_exact,
    format_feature,
    format_features,
    format_label,
    format_share,
    format_value,
    join_words,
)
from suffice.rendering.text import constraints, domains, families
from suffice.rendering.text.phrases import get_phrases
from suffice.results.claims import Claim, ScoreMismatch, TopKClaim
from suffice.space.domains import FeatureValue
from suffice.space.space import FeatureName, Row, Space
from suffice.space.universe import PAIR_ROW_LABELS, FeatureCopy, build_feature_copies

MAX_LISTED_DOMAINS = 12


def build_table_header(claim: Claim) -> list[str]:
    """Return the header of a table of feature values."""
    return ["feature", *get_phrases(claim).column_headers.values()]


def build_feature_row(claim: Claim, feature: FeatureName) -> list[str]:
    """Return the name of a feature or a family, and its values in each displayed row.

    A copy has values in its own row only. `render_family_members` is the legend for a family's.
    """
    rows = [claim.rows[row_index] for row_index in get_phrases(claim).column_headers]
    cells = format_cells(claim, feature, rows)
    if isinstance(feature, FeatureCopy):
        cells = [
            cell if row_label == feature.row else ""
            for row_label, cell in zip(PAIR_ROW_LABELS, cells, strict=True)
        ]
    return [format_feature(feature), *cells]


def format_cells(claim: Claim, feature: FeatureName, rows: Sequence[Row]) -> list[str]:
    """Return the value of a feature, or a few values of a family, in each of `rows`."""
    first, *others = families.get_members(claim, feature)
    if others:
        return families.format_member_values(claim, feature, rows)
    return format_distinct([row[claim.space.index_by_name[first]] for row in rows])


def render_family_members(claim: Claim, features: Sequence[FeatureName]) -> Iterator[Block]:
    """Yield the legend for the families among the rows of a table, if there are any."""
    return families.render_members(claim, features)


def list_given(claim: Claim) -> list[FeatureName]:
    """Return the given features, with a family's name in place of its members if all are given."""
    family_by_member = claim.families.family_by_member
    return list(dict.fromkeys(family_by_member.get(name, name) for name in claim.given))


def list_candidates(claim: Claim) -> list[FeatureName]:
    """Return the features and the families, or their copies, that are not given."""
    given = set(list_given(claim))
    names = tuple(name for name in claim.families.names if name not in given)
    return list(build_feature_copies(names) if claim.has_row_copies else names)


def count_candidates(claim: Claim) -> int:
    """Return the number of features and families that an explanation of `claim` can contain."""
    return len(list_candidates(claim))


def list_unfixed(claim: Claim, fixed: Sequence[FeatureName]) -> list[FeatureName]:
    """Return the candidates that are not in `fixed`. The scope may still pin some of them."""
    excluded = set(fixed)
    return [name for name in list_candidates(claim) if name not in excluded]


def list_pinned(claim: Claim) -> list[FeatureName]:
    """Return the candidates to which the scope leaves one value in every row that varies."""
    pinned = _find_pinned_features(claim)
    candidates = list_candidates(claim)
    return [name for name in candidates if pinned.issuperset(families.get_members(claim, name))]


def format_family_count(claim: Claim, features: Sequence[FeatureName]) -> str:
    """Format a count, such as "1 feature", "3 families" or "5 features and families"."""
    return f"{len(features):,} {families.get_noun(claim, features)}"


def format_size(claim: Claim, size: int) -> str:
    """Format a limit on the size of an explanation, in which a family counts as one."""
    if claim.families.is_trivial:
        return format_count(size, "feature")
    return "1 feature or family" if size == 1 else f"{size:,} features or families"


def summarize_features(claim: Claim, features: Sequence[FeatureName]) -> str:
    """Format a few features or families by name, and more as a share of the candidates."""
    if len(features) <= MAX_NAMED_FEATURES:
        return format_features(features)
    candidates = list_candidates(claim)
    if len(features) == len(candidates):
        return f"all {format_family_count(claim, candidates)}"
    return f"{len(features):,} of the {format_family_count(claim, candidates)}"


def describe_free_features(claim: Claim, fixed: Sequence[FeatureName]) -> str:
    """Return a noun phrase for the features that are neither `fixed` nor given, if any are."""
    unfixed = list_unfixed(claim, fixed)
    if not unfixed:
        return ""
    noun = families.get_noun(claim, unfixed)
    if not (fixed or claim.given):
        return f"the {noun}"
    return f"the other {noun}" if len(unfixed) == 1 else f"the other {len(unfixed):,} {noun}"


def describe_freedom(claim: Claim, fixed: Sequence[FeatureName], conjunction: str) -> str:
    """Return the end of a proof's sentence, on how the features outside `fixed` may change.

    A scope is a condition of the proof, and follows `conjunction`: "while", or "and" after others.
    """
    free_features = describe_free_features(claim, fixed)
    if not free_features:
        return ""
    under_constraints = constraints.format_qualifier(claim)
    if claim.scope is None:
        return f", however {free_features} may change{under_constraints}"
    verb = "stays" if len(list_unfixed(claim, fixed)) == 1 else "stay"
    separator = ", " if conjunction == "and" else " "
    scope = describe_scope(claim)
    return f"{separator}{conjunction} {free_features} {verb} {scope}{under_constraints}"


def describe_scope(claim: Claim) -> str:
    """Return where the free features may move, as a phrase that follows "vary" or "stay"."""
    if claim.scope is None:
        return "anywhere in the feature space"
    match claim.scope.kind:
        case "between":
            return "between A's and B's values"
        case "reference":
            owner = "each row's" if len(_get_varying_indices(claim)) > 1 else "the row's"
            return f"between {owner} values and the reference row's"
        case "quantile":
            return f"within a quantile radius of {format_share(claim.scope.quantile or 0)}"
    return "within the stated distances"


def define_scope(claim: Claim) -> str:
    """Return the sentences that define the scope of a claim."""
    scope = claim.scope
    if scope is None:
        return f"Scope: the whole feature space{constraints.format_qualifier(claim)}."
    if scope.kind == "quantile":
        return (
            f"Scope: a number may pass {format_share(scope.quantile or 0)} of the data's rows on "
            "either side of its value, and a category may be any."
        )
    if scope.kind == "absolute":
        if not scope.distances:
            return "Scope: no feature may move."
        moves = join_words(
            [f"{format_exact(size)} for {format_feature(name)}" for name, size in scope.distances]
        )
        is_partial = len(scope.distances) < len(claim.space.names)
        rest = " No other feature may move." if is_partial else ""
        return f"Scope: a distance of at most {moves}.{rest}"
    sentence = f"Scope: {describe_scope(claim)}."
    has_missing_value = any(None in row for row in [*claim.rows, scope.reference])
    if has_missing_value or not all(scope.mark_numeric_features(claim.space)):
        sentence += " A feature that is categorical, or missing in either row, takes either value."
    return sentence


def describe_empty_set(claim: Claim) -> str:
    """Return a noun phrase for an explanation that has no features besides the given ones."""
    return "no other feature" if claim.given else "no feature"


def format_conditional_sentence(claim: Claim, clause: str) -> str:
    """Turn `clause` into a sentence, which starts with the given features if there are any."""
    if claim.given:
        clause = f"with {format_features(list_given(claim))} as given, {clause}"
    return f"{clause[0].upper()}{clause[1:]}."


def format_qualifier(claim: Claim) -> str:
    """Return " within the scope", " under the constraints", both or neither, to fit `claim`."""
    under_constraints = constraints.format_qualifier(claim)
    if claim.scope is None:
        return under_constraints
    return " within the scope and the constraints" if under_constraints else " within the scope"


def qualify_clause(claim: Claim, clause: str) -> str:
    """Qualify a clause that is established only within a claim's scope and constraints."""
    qualifier = format_qualifier(claim).strip()
    return f"{qualifier}, {clause}" if qualifier else clause


def describe_query_features(features: Sequence[FeatureName]) -> str:
    """Return the sentence that says why the features of a query are given."""
    names = format_features(features)
    return f"Held as given, since each varies between queries but never within one: {names}."


def describe_mismatch(mismatch: ScoreMismatch) -> str:
    """Return the sentence that reports a difference between logged scores and the model's."""
    verb_phrase = "give another" if mismatch.is_reordered else "still give the same"
    return (
        f"Mismatch: the logged scores differ from the model's on {mismatch.differing_count:,} of "
        f"{format_count(mismatch.compared_count, 'row')}, and {verb_phrase} order."
    )


def list_warnings(mismatch: ScoreMismatch | None) -> list[str]:
    """Return the paragraphs that must precede an answer."""
    if mismatch is None:
        return []
    return [
        f"{describe_mismatch(mismatch)} They differ by up to {mismatch.max_difference:.4g}. What "
        "follows explains the model, and not what was served."
    ]


def render_given_features(claim: Claim) -> Iterator[Block]:
    """Yield the table of the given features and the offsets, if there are any."""
    column_headers = get_phrases(claim).column_headers
    given = list_given(claim)
    rows = [build_feature_row(claim, feature) for feature in given]
    if claim.offsets:
        offsets = [claim.offsets[row_index] for row_index in column_headers]
        rows.append(["(offset)", *format_distinct(offsets)])
    if rows:
        yield Table([["given", *column_headers.values()], *rows])
    yield from render_family_members(claim, given)


def render_context(claim: Claim) -> Iterator[Block]:
    """Yield the given features, the scope without its domains, the constraints and warnings."""
    yield from render_given_features(claim)
    yield Paragraph(define_scope(claim))
    yield from constraints.render_constraints(claim.origin.constraints)
    yield from render_input_warnings(claim)


def render_assumptions(claim: Claim, fixed: Sequence[FeatureName]) -> Iterator[Block]:
    """Yield what a proof assumes: the given features, the free domains and the constraints."""
    yield from render_given_features(claim)
    yield from _render_free_domains(claim, fixed)
    yield from constraints.render_constraints(claim.origin.constraints)
    yield from render_input_warnings(claim)


def list_model_features(claim: Claim, features: Iterable[FeatureName]) -> list[FeatureName]:
    """Replace each family by its members, and each copy of one by copies of its members."""
    return [
        FeatureCopy(name.row, member) if isinstance(name, FeatureCopy) else member
        for name in features
        for member in families.get_members(claim, name)
    ]


def render_domains(
    heading: str, space: Space, excluded: Sequence[FeatureName], *, mention_missing: bool = False
) -> Iterator[Block]:
    """Render the domains of a space, with one line for all the features that share a domain.

    Parameters
    ----------
    heading
        The text above the list.
    space
        The features and their domains. Those that are always missing are omitted.
    excluded
        The features, or copies of features, to omit.
    mention_missing
        Whether to add a line if some domain has no missing value.

    Yields
    ------
    Block
        The list, unless it is empty.
    """
    omitted = {*excluded, *space.always_missing_names}
    features_by_domain = domains.group_by_domain(space.names, [space.domains], omitted)
    lines = domains.format_domain_lines(features_by_domain)
    if mention_missing:
        lines += domains.describe_missing_values(features_by_domain)
    if lines:
        yield ItemList(heading, lines)


def render_input_warnings(claim: Claim) -> Iterator[Block]:
    """Yield what may be unintended: the order of string classes, and unknown categories."""
    if any(isinstance(level, str) for level in claim.levels):
        labels = list(map(format_label, claim.levels))
        classes = join_words(labels, max_count=len(labels))
        yield Paragraph(f"From the lowest to the highest, the classes are {classes}.")
    yield from render_unknown_categories(claim.space.unknown_categories)


def render_unknown_categories(
    categories: Sequence[tuple[FeatureName, FeatureValue]], *hints: str
) -> Iterator[Block]:
    """Yield a paragraph on any (feature, category) pairs unknown to the model, with `hints`."""
    items = [f'"{format_value(value)}" for {format_feature(name)}' for name, value in categories]
    if items:
        yield Paragraph(f"Not among the known categories: {join_words(items)}.", *hints)


def _get_varying_indices(claim: Claim) -> Sequence[int]:
    """Return the indices of the rows whose free features vary."""
    if isinstance(claim, TopKClaim) and claim.vary == "item":
        return [claim.position]
    return range(len(claim.rows))


def _find_pinned_features(claim: Claim) -> set[FeatureName]:
    """Return the model's features to which the scope leaves one value in every row that varies."""
    pinned = set(claim.space.names) if claim.scope else set()
    for row_index in _get_varying_indices(claim):
        pairs = zip(claim.space.names, claim.get_domains(row_index), strict=True)
        pinned.difference_update(name for name, domain in pairs if domain.size > 1)
        if not pinned:
            break
    return pinned


def _render_free_domains(claim: Claim, fixed: Sequence[FeatureName]) -> Iterator[Block]:
    """Yield the scope, the features that it pins, and the domains of the free features."""
    excluded = set(fixed)
    pinned = [name for name in list_pinned(claim) if name not in excluded]
    sentences = [define_scope(claim)]
    if pinned:
        sentences.append(f"Within it, {summarize_features(claim, pinned)} cannot change.")
    omitted = {
        *list_model_features(claim, fixed),
        *_find_pinned_features(claim),
        *claim.given,
        *claim.space.always_missing_names,
    }
    phrases = get_phrases(claim)
    row_domains = [claim.get_domains(row_index) for row_index in phrases.column_headers]
    features_by_domain = domains.group_by_domain(claim.space.names, row_domains, omitted)
    subject = "The other" if fixed or pinned or claim.given else "The"
    free_count = sum(map(len, features_by_domain.values()))
    subject += " feature is free" if free_count == 1 else " features are free"
    if claim.scope:  # Otherwise the scope's sentence names the constraints.
        subject += constraints.format_qualifier(claim)
    # A scope gives nearly every feature its own domain, and each item of a list its own domains.
    is_too_long = len(features_by_domain) > MAX_LISTED_DOMAINS
    has_hidden_rows = len(_get_varying_indices(claim)) > len(row_domains)
    if not features_by_domain:
        yield Paragraph(*sentences)
    elif claim.scope and (is_too_long or has_hidden_rows):
        yield Paragraph(*sentences, f"{subject} within it{phrases.independence_suffix}.")
    else:
        sentences.append(f"{subject} to take these values{phrases.independence_suffix}:")
        lines = domains.format_domain_lines(features_by_domain)
        if len(lines) == 1 and free_count > MAX_LISTED_ITEMS:
            lines = [f"all {free_count:,}: {format_domain(*features_by_domain)}"]
        if claim.scope is None:
            lines += domains.describe_missing_values(features_by_domain)
        yield ItemList(" ".join(sentences), lines)
