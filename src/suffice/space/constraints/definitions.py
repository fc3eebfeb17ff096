"""Constraints as users write them and records store them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from suffice.exceptions import SufficeError, format_values
from suffice.space.domains import Choices, Domain, normalize_value, parse_domain
from suffice.space.space import FeatureName, Row


@dataclass(frozen=True, init=False)
class Linked:
    """A constraint: some features take only the combinations of values that have been observed.

    Those are the combinations in the explainer's `data` and in the rows of the question. Missing
    counts as a value.

    Parameters
    ----------
    features
        Two or more features.
    combinations
        The allowed tuples of their values, in place of those in `data`.

    Raises
    ------
    SufficeError
        If there are fewer than two distinct features, or a combination has another length.

    Examples
    --------
    The model ignores the degree, but the degree determines the years of study:

    >>> from suffice import Explainer, Linked
    >>> explainer = Explainer(
    ...     lambda X: X[:, 1],
    ...     domains={"degree": [0, 1], "years": [12, 16]},
    ...     constraints=[Linked(["degree", "years"], [(0, 12), (1, 16)])],
    ... )
    >>> explainer.why_cutoff([1, 16], 15).check(["degree"]).holds
    True
    """

    # The field names are keys of stored records.
    features: tuple[FeatureName, ...]
    combinations: tuple[Row, ...]

    def __init__(
        self, features: Iterable[FeatureName], combinations: Iterable[Iterable[Any]] = ()
    ) -> None:
        object.__setattr__(self, "features", _parse_features("Linked", features))
        try:
            rows = dict.fromkeys(tuple(map(normalize_value, row)) for row in combinations)
        except TypeError:
            rows = {(): None}
        if any(len(row) != len(self.features) for row in rows):
            raise SufficeError(
                f"Each of the `combinations` of {self} needs {len(self.features)} values."
            )
        object.__setattr__(self, "combinations", tuple(rows))

    def __repr__(self) -> str:
        return f"Linked({list(self.features)!r})"


@dataclass(frozen=True, init=False)
class Ordered:
    """A constraint: the values of some numeric features never decrease, from first to last.

    A missing value is not compared.

    Parameters
    ----------
    features
        Two or more features, from the least to the greatest.

    Raises
    ------
    SufficeError
        If there are fewer than two distinct features.

    Examples
    --------
    >>> from suffice import Explainer, Ordered
    >>> explainer = Explainer(
    ...     lambda X: X[:, 0] + X[:, 1],
    ...     domains={"min": range(10), "max": range(10)},
    ...     constraints=[Ordered(["min", "max"])],
    ... )
    >>> explainer.why_cutoff([4, 5], 8).sufficient().features
    ('min',)
    """

    features: tuple[FeatureName, ...]  # the field name is a key of stored records

    def __init__(self, features: Iterable[FeatureName]) -> None:
        object.__setattr__(self, "features", _parse_features("Ordered", features))

    def __repr__(self) -> str:
        return f"Ordered({list(self.features)!r})"


@dataclass(frozen=True, init=False)
class Implies:
    """A constraint: a row that meets `condition` also meets `consequence`.

    Parameters
    ----------
    condition, consequence
        `{name: [values]}` or `{name: Range(low, high)}`, as in `domains`. A row meets one if each
        of its features has one of those values.

    Raises
    ------
    SufficeError
        If either is empty, or does not have that form.

    Examples
    --------
    >>> from suffice import Explainer, Implies, Range
    >>> explainer = Explainer(
    ...     lambda X: X[:, 1],
    ...     domains={"retired": [0, 1], "age": range(18, 100)},
    ...     constraints=[Implies({"retired": [1]}, {"age": Range(60, 99)})],
    ... )
    >>> explainer.why_cutoff([1, 70], 50).check(["retired"]).holds
    True
    """

    # The field names are keys of stored records.
    condition: dict[FeatureName, Domain] = field(hash=False)
    consequence: dict[FeatureName, Domain] = field(hash=False)

    def __init__(self, condition: Mapping[Any, Any], consequence: Mapping[Any, Any]) -> None:
        object.__setattr__(self, "condition", _parse_condition("condition", condition))
        object.__setattr__(self, "consequence", _parse_condition("consequence", consequence))

    @property
    def features(self) -> tuple[FeatureName, ...]:
        """The features of `condition`, then the others of `consequence`."""
        return tuple(self.condition | self.consequence)

    def __repr__(self) -> str:
        return (
            f"Implies({_format_condition(self.condition)}, {_format_condition(self.consequence)})"
        )


type Constraint = Linked | Ordered | Implies


def _parse_features(kind: str, features: Any) -> tuple[FeatureName, ...]:
    """Return the `features` argument of the constraint class named `kind` as a tuple."""
    is_ordered = isinstance(features, Iterable) and not isinstance(features, str | Mapping | set)
    names = tuple(map(normalize_value, features)) if is_ordered else ()
    if len(names) < 2:
        raise SufficeError(f"`{kind}` needs a list of two or more features; got {features!r}.")
    if len(set(names)) < len(names):
        raise SufficeError(f"`{kind}` lists a feature twice: {format_values(names, len(names))}.")
    return names


def _parse_condition(parameter: str, condition: Any) -> dict[FeatureName, Domain]:
    """Return one argument of `Implies` with a `Domain` for each feature."""
    if not (isinstance(condition, Mapping) and condition):
        raise SufficeError(
            f"The `{parameter}` of `Implies` must be a dict from features to lists of values or "
            f"Ranges, with at least one entry; got {condition!r}."
        )
    return {
        normalize_value(name): parse_domain(f"The `{parameter}` of `Implies` for {name!r}", values)
        for name, values in condition.items()
    }


def _format_condition(condition: dict[FeatureName, Domain]) -> str:
    """Return a condition as a user writes it."""
    entries = []
    for name, domain in condition.items():
        if isinstance(domain, Choices):
            entries.append(f"{name!r}: {list(domain.values)!r}")
        else:
            flags = (f", {flag}=True" for flag in ("integer", "missing") if getattr(domain, flag))
            entries.append(f"{name!r}: Range({domain.low}, {domain.high}{''.join(flags)})")
    return f"{{{', '.join(entries)}}}"
