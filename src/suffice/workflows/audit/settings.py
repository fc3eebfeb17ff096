"""The arguments of an audit that need no model, and their conflicts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from suffice._utils.deadline import validate_timeout
from suffice.api.answer_kinds import ANSWER_KINDS
from suffice.exceptions import SufficeError, format_values, validate_count
from suffice.results.audit_plan import REASON_KINDS
from suffice.space.space import FeatureName

DEFAULT_K = 10
DEFAULT_REASON_COUNT = 4
RECOURSE_OPTIONS = ("actions", "count", "margin", "robust")


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """What to audit. The attributes are the arguments of `audit`.

    Attributes
    ----------
    options
        Keyword arguments of the method of `kind`, including `timeout`. With `"recourse"`, also
        `over` and `seed`, for the reasons.

    Raises
    ------
    SufficeError
        If an argument is invalid, or two conflict.
    """

    k: int | None = None
    threshold: Any = None
    depth: int | None = None
    adverse: str = "low"
    scope: Any = None
    given: Iterable[FeatureName] = ()
    kind: str = "sufficient"
    reason_count: int | None = None
    reason_codes: Mapping[FeatureName, Any] | None = None
    attribution: bool = True
    options: dict[str, Any] = field(default_factory=lambda: {"timeout": None})

    def __post_init__(self) -> None:
        auditable_kinds = [name for name in ANSWER_KINDS if ANSWER_KINDS[name].is_auditable]
        if not (isinstance(self.kind, str) and self.kind in auditable_kinds):
            raise SufficeError(
                f"An audit's `kind` must be one of {format_values(auditable_kinds)}; "
                f"got {self.kind!r}."
            )
        if self.kind != "recourse":
            ANSWER_KINDS[self.kind].validate_options(self.options)
        elif unknown := self.explanation_options.keys() - {"over", "seed", "timeout"}:
            raise SufficeError(f'An audit with `kind="recourse"` takes no option {min(unknown)!r}.')
        validate_timeout(self.options["timeout"])
        counts = {"k": self.k, "depth": self.depth, "reason_count": self.reason_count}
        counts["count"] = self.options.get("count")
        for name, count in counts.items():
            if count is not None or name in self.options:
                validate_count(name, count, minimum=1)
        if not (isinstance(self.adverse, str) and self.adverse in ("low", "high")):
            raise SufficeError(
                '`adverse` must be "low" or "high", the scores that get the adverse outcome; '
                f"got {self.adverse!r}."
            )
        if not isinstance(self.attribution, bool):
            raise SufficeError(f"`attribution` must be True or False; got {self.attribution!r}.")
        self._validate_combination()

    @property
    def top_size(self) -> int | None:
        """`k` or its default, or None if there is a threshold."""
        return None if self.threshold is not None else int(self.k or DEFAULT_K)

    @property
    def max_reason_count(self) -> int | None:
        """The greatest number of reasons for one item, or None if the kind has no reasons."""
        count = self.options.get("count") if self.kind == "reasons" else self.reason_count
        return int(count or DEFAULT_REASON_COUNT) if self.kind in REASON_KINDS else None

    @property
    def explanation_kind(self) -> str:
        """The kind of answer that explains a decision. A recourse comes in addition to it."""
        return "reasons" if self.kind == "recourse" else self.kind

    @property
    def explanation_options(self) -> dict[str, Any]:
        """`options`, without those that only a recourse takes."""
        excluded = RECOURSE_OPTIONS if self.kind == "recourse" else ()
        return {name: value for name, value in self.options.items() if name not in excluded}

    def _validate_combination(self) -> None:
        """Raise `SufficeError` if two arguments conflict."""
        if self.k is not None and self.threshold is not None:
            raise SufficeError("An audit has one cut-off. Pass either `k` or `threshold`.")
        if self.reason_codes is not None and self.kind not in REASON_KINDS:
            raise SufficeError('`reason_codes` needs `kind="reasons"` or `kind="recourse"`.')
        if self.reason_count is not None and self.kind != "recourse":
            raise SufficeError('`reason_count` needs `kind="recourse"`. Otherwise, pass `count`.')
        if self.threshold is None and self.kind not in REASON_KINDS:
            return
        cause = f'`kind="{self.kind}"`' if self.threshold is None else "`threshold`"
        no_pairs = f"an audit with {cause} explains each item alone, and has no pairs"
        if self.depth is not None:
            raise SufficeError(f"`depth` limits the pairs, but {no_pairs}.")
        if isinstance(self.scope, str) and self.scope == "between":
            raise SufficeError(
                f'`scope="between"` needs the two rows of a pair, but {no_pairs}. Name the other '
                "row with `Between(reference_row)`."
            )
