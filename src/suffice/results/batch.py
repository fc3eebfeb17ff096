"""The answer to one question of a batch, with its status."""

from dataclasses import dataclass
from typing import Any

from suffice.exceptions import SufficeError, Timeout
from suffice.results.attribution import Reasons
from suffice.results.base import Answer, Status
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import Explanation, Rule
from suffice.results.recourse import Recourse
from suffice.results.verdicts import Error, Fact, Ranges, Verdict
from suffice.space.space import FeatureName


@dataclass(frozen=True)
class Answered:
    """The answer to one question of a batch, or why it has none. `answer_all` returns a list.

    Attributes
    ----------
    status : Status
        `"done"`; `"unfinished"` if the answer is true but leaves something undecided; or
        `"timeout"` or `"error"` if there is no answer.
    answer : Answer or None
        The answer, as a result that has a record: a plain value is wrapped in a `Fact`.
    message : str
        Why there is no answer, or an empty string if there is one.
    """

    status: Status
    answer: Answer | None = None
    message: str = ""

    @classmethod
    def from_answer(cls, answer: Answer) -> Answered:
        """Wrap an answer, with its own status.

        Parameters
        ----------
        answer
            What a question returned.

        Returns
        -------
        Answered
        """
        return cls(answer.status, answer)

    @classmethod
    def from_error(cls, error: SufficeError) -> Answered:
        """Wrap an exception, with the status of a timeout or of an error.

        Parameters
        ----------
        error
            What a question raised.

        Returns
        -------
        Answered
        """
        status = Status.TIMEOUT if isinstance(error, Timeout) else Status.ERROR
        return cls(status, message=str(error))

    @property
    def value(self) -> Any:
        """What the `Question` method returns, or `None` if there is no answer."""
        return self.answer.value if isinstance(self.answer, Fact) else self.answer

    @property
    def features(self) -> tuple[FeatureName, ...] | None:
        """The `features` of `value`, or `None` if it has none. A recourse has its first plan's."""
        if isinstance(self.answer, Recourse) and self.answer.plans:
            return self.answer.plans[0].features
        if isinstance(
            self.answer, Explanation | Rule | WhatIf | Verdict | Error | Ranges | Reasons
        ):
            return self.answer.features
        return None
