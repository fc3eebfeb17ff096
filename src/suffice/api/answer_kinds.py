"""The table of answer kinds, shared by `Question.ask`, batches, audits and the command line.

`suffice --help` imports this module, so it must not import NumPy, even indirectly.
"""

from collections.abc import Collection
from dataclasses import dataclass

from suffice.exceptions import SufficeError, format_values

SUMMARY_OPTIONS = ("over", "timeout")  # the parameters of `Question.summary` that a user types


@dataclass(frozen=True)
class AnswerKind:
    """The calling convention of one answer method of `Question`.

    Attributes
    ----------
    name : str
        The name of the kind, which is that of the method unless there is a `verb`.
    parameters : tuple of str
        Its parameters, other than `subject` and `timeout`.
    subject : str or None
        The parameter that takes the features that the answer is about, if there is one.
    is_subject_optional : bool
        Whether that parameter has a default.
    defaults_to_proof : bool
        Whether a front end passes the result of `sufficient()` if it is given no features.
    is_auditable : bool
        Whether an audit can explain its decisions with this kind.
    verb : str
        The word that precedes `name` in the method's name, if any.
    """

    name: str
    parameters: tuple[str, ...] = ()
    subject: str | None = None
    is_subject_optional: bool = False
    defaults_to_proof: bool = False
    is_auditable: bool = False
    verb: str = ""

    @property
    def method_name(self) -> str:
        """The name of the method of `Question`."""
        return f"{self.verb}_{self.name}" if self.verb else self.name

    @property
    def options(self) -> tuple[str, ...]:
        """All the parameters of the method, in the order of its signature."""
        subject = (self.subject,) if self.subject else ()
        return (*subject, *self.parameters, "timeout")

    @property
    def requires_subject(self) -> bool:
        """Whether the method cannot be called without `subject`."""
        return self.subject is not None and not self.is_subject_optional

    @property
    def cli_name(self) -> str:
        """The name as the command line spells it."""
        return self.name.replace("_", "-")

    def validate_options(self, options: Collection[str], *, is_partial: bool = False) -> None:
        """Check the names of keyword arguments against the method's parameters.

        Parameters
        ----------
        options
            The names, or a dict with them as keys.
        is_partial
            Whether more arguments may be added later, so that a required one may be absent.

        Raises
        ------
        SufficeError
            If an argument is unknown, or a required one is absent.
        """
        unknown = [name for name in options if name not in self.options]
        if self.requires_subject and not is_partial and self.subject not in options:
            cause = f"missing a required argument: {self.subject!r}"
        elif unknown:
            cause = f"got an unexpected keyword argument {unknown[0]!r}"
        else:
            return
        raise SufficeError(f"The options do not suit `{self.name}`: {cause}.")


ANSWER_KINDS = {
    kind.name: kind
    for kind in (
        AnswerKind("sufficient", ("within", "order", "method"), is_auditable=True),
        AnswerKind("smallest", ("costs",), is_auditable=True),
        AnswerKind("strongest", ("max_size",)),
        AnswerKind(
            "short",
            ("max_size", "max_error", "within", "over", "method", "seed"),
            is_auditable=True,
        ),
        AnswerKind("check", subject="features"),
        AnswerKind("margin", subject="features"),
        AnswerKind("ranges", subject="features", defaults_to_proof=True),
        AnswerKind("widen", subject="explanation", defaults_to_proof=True),
        AnswerKind("contrastive"),
        AnswerKind("what_if", ("anywhere",), subject="features", is_subject_optional=True),
        AnswerKind("enumerate", ("limit",)),
        AnswerKind("relevance", subject="feature"),
        AnswerKind("error", ("over", "seed"), subject="features"),
        AnswerKind("mistakes", subject="features"),
        AnswerKind("approximation", ("max_size", "within")),
        AnswerKind("attribution", ("method", "over", "seed"), verb="compute"),
        AnswerKind("reasons", ("count", "over", "seed"), is_auditable=True, verb="list"),
        AnswerKind(
            "recourse",
            ("actions", "count", "margin", "robust", "row", "to_class"),
            is_auditable=True,
            verb="find",
        ),
    )
}


def get_answer_kind(name: str) -> AnswerKind:
    """Return the answer kind with that name or method name, or raise `SufficeError`."""
    for kind in ANSWER_KINDS.values():
        if isinstance(name, str) and name in (kind.name, kind.method_name):
            return kind
    names = format_values(ANSWER_KINDS, len(ANSWER_KINDS))
    raise SufficeError(f"`kind` must be one of {names}; got {name!r}.")
