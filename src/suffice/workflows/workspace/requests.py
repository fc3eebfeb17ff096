"""What a user asks to know about a question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from suffice.api.answer_kinds import SUMMARY_OPTIONS, AnswerKind
from suffice.exceptions import SufficeError


@dataclass(frozen=True)
class AnswerRequest:
    """The kind of answer that a user asks for, and its options as typed.

    Attributes
    ----------
    kind
        The method of `Question`, or None for the summary.
    options
        Its keyword arguments. Its subject is always called `features`. That, `within` and `order`
        are lists of typed names, `costs` and `actions` are JSON, and `over` may be "query" or a
        path.
    protected
        Typed names of the columns that no what-if or plan changes, in the answer or on its page.

    Raises
    ------
    SufficeError
        If `kind` does not take one of the options, or needs one that is absent.
    """

    kind: AnswerKind | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    protected: Sequence[str] = ()

    def __post_init__(self) -> None:
        kind = self.kind
        for name in self.options:
            if name in self.accepted_options:
                continue
            if kind is None:
                raise SufficeError(f"`{name}` needs a `kind`.")
            raise SufficeError(f'`{name}` does not apply to `kind="{kind.name}"`.')
        if kind is None or "features" in self.options:
            return
        if kind.requires_subject and not kind.defaults_to_proof:
            raise SufficeError(f'`kind="{kind.name}"` needs `features`.')

    @property
    def method(self) -> str:
        """The name of the method of `Question`."""
        return self.kind.method_name if self.kind else "summary"

    @property
    def accepted_options(self) -> tuple[str, ...]:
        """The names that `options` may have."""
        kind = self.kind
        if kind is None:
            return SUMMARY_OPTIONS
        return tuple("features" if name == kind.subject else name for name in kind.options)
