"""Several answers to one question, collected for display.

An answer that could not be computed is replaced by the exception that says why.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from suffice.exceptions import SufficeError, Timeout
from suffice.results.attribution import Attribution
from suffice.results.base import Answer, Displayable, Status, plot_result
from suffice.results.claims import Claim
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import AbductiveExplanation, Explanation, ProbabilisticExplanation
from suffice.results.verdicts import Ranges
from suffice.space.space import FeatureName

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Summary(Displayable):
    """The default answer: the outcome, signed contributions, a proof and the nearest change.

    `Question.summary` returns it, and a printed `Question` shows it. A part that could not be
    computed is the `SufficeError` that says why.

    Attributes
    ----------
    claim : Claim
        The outcome that is explained.
    short : ProbabilisticExplanation or SufficeError
        The result of `Question.short`, within the greatest contributions towards the outcome.
    proof : AbductiveExplanation or SufficeError
        The result of `Question.sufficient`, in the question's own scope.
    other_proof : AbductiveExplanation, SufficeError or None
        For a question with a scope, the proof over the whole space. For a pair without one, the
        proof with `scope="between"`.
    attribution : Attribution, SufficeError or None
        The Shapley values. With `Between`, they are against the reference row.
    leading_members : dict
        For each family, the member that contributes most in the family's direction. It is empty
        if the members' contributions are not exact.
    what_if : WhatIf, SufficeError or None
        The changes that give another outcome, with the nearest first. It ignores any scope.
    is_change_outside_data : bool
        Whether `what_if` had to leave the range or the precision of `data`.
    """

    claim: Claim
    short: ProbabilisticExplanation | SufficeError
    proof: AbductiveExplanation | SufficeError
    _: KW_ONLY
    other_proof: AbductiveExplanation | SufficeError | None = None
    attribution: Attribution | SufficeError | None = None
    leading_members: Mapping[FeatureName, FeatureName] = field(default_factory=dict, hash=False)
    what_if: WhatIf | SufficeError | None = None
    is_change_outside_data: bool = False

    @property
    def leading_proof(self) -> AbductiveExplanation | SufficeError:
        """The proof that is shown: the scoped one, unless only the other could be computed."""
        proofs = [self.proof, self.other_proof]
        for proof in proofs if self.claim.scope else reversed(proofs):
            if isinstance(proof, AbductiveExplanation):
                return proof
        return self.proof

    @property
    def whole_space_proof(self) -> AbductiveExplanation | SufficeError | None:
        """The proof without a scope."""
        return self.other_proof if self.claim.scope else self.proof

    @property
    def best_answer(self) -> Explanation:
        """`proof`, or else `short`. If both failed, it raises the proof's error."""
        if isinstance(self.proof, Explanation):
            return self.proof
        if isinstance(self.short, Explanation):
            return self.short
        raise self.proof

    @property
    def status(self) -> Status:
        """The status of `best_answer`, which counts as unfinished if the proof timed out."""
        is_proof_timeout = isinstance(self.proof, Timeout)
        if isinstance(self.proof, SufficeError) and isinstance(self.short, SufficeError):
            return Status.TIMEOUT if is_proof_timeout else Status.ERROR
        return Status.UNFINISHED if is_proof_timeout else self.best_answer.status

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the waterfall chart of the contributions.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        SufficeError
            If the contributions could not be computed.
        """
        if not isinstance(self.attribution, Attribution):
            raise SufficeError(f"There are no contributions to plot. {self.attribution or ''}")
        return plot_result(self, ax)


@dataclass(frozen=True)
class ReportData:
    """The contents of the HTML page for one question.

    Attributes
    ----------
    summary
        The default answer, with which the page leads.
    answer
        The answer that was requested besides it, if any.
    ranges
        The score ranges with the features of a proof fixed: `answer` if it is one, or else the
        summary's leading proof.
    model_path, rows_path
        The files that the model and the rows came from, if they are known.
    """

    summary: Summary
    answer: Answer | None
    ranges: Ranges | SufficeError | None
    model_path: Path | None
    rows_path: Path | None

    @property
    def claim(self) -> Claim:
        """The outcome."""
        return self.summary.claim

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """The files that the page may not overwrite."""
        return (*self.claim.origin.input_paths, *filter(None, [self.rows_path]))
