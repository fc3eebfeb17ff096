"""Plots of abductive and probabilistic explanations."""

import math

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from suffice.rendering.formatting import ROUND_UP, format_feature, format_percent
from suffice.rendering.plots.base import (
    AGAINST_COLOR,
    LITERAL_TEXT,
    NEUTRAL_COLOR,
    TOWARDS_COLOR,
    Plot,
)
from suffice.rendering.text.abductive import sort_by_effect
from suffice.rendering.text.phrases import get_phrases
from suffice.rendering.text.probabilistic import RESAMPLING_PHRASES
from suffice.results.claims import PairwiseClaim
from suffice.results.explanations import AbductiveExplanation, ProbabilisticExplanation


class ErrorPlot(Plot):
    """The error rate of a probabilistic explanation as each feature is added."""

    alt_text = "How often the set fails as each feature is added"

    def __init__(self, explanation: ProbabilisticExplanation) -> None:
        step_labels = [f"+ {format_feature(feature)}" for feature, _ in explanation.steps]
        super().__init__(["nothing kept", *step_labels])
        self._explanation = explanation

    def _draw_data(self, ax: Axes) -> None:
        explanation = self._explanation
        errors = [explanation.baseline.value, *(error for _, error in explanation.steps)]
        if explanation.error.allowed_rows == 0:
            errors[-1] = math.nan
        bar_labels = list(map(format_percent, errors))
        errors = [0 if math.isnan(error) else error for error in errors]
        if explanation.error.draws and not explanation.error.exact:
            bar_labels[-1] += f" (at most {format_percent(explanation.error.bound, ROUND_UP)})"
        bars = ax.barh(
            range(len(errors)),
            errors,
            color=[NEUTRAL_COLOR] + [TOWARDS_COLOR] * len(explanation.steps),
        )
        ax.bar_label(bars, bar_labels, padding=3)
        ax.set_xlim(0, 1.15 * max(*errors, 0.001))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        change = get_phrases(explanation.claim).change_clause
        resampled = RESAMPLING_PHRASES[explanation.error.over]
        if explanation.claim.origin.constraints:
            resampled += ",\nunder the constraints"
        ax.set_xlabel(
            f"Share of cases that fail: how often {change}\nwhen the other features are {resampled}"
        )


class EffectsPlot(Plot):
    """The `max_rows` greatest effects of the features of a proof."""

    alt_text = "A bar for each feature"

    def __init__(self, proof: AbductiveExplanation, max_rows: int | None) -> None:
        self._proof = proof
        self._effects = dict(list(sort_by_effect(proof).items())[:max_rows])
        super().__init__(list(map(format_feature, self._effects)))

    def _draw_data(self, ax: Axes) -> None:
        proof, effects = self._proof, self._effects
        claim = proof.claim
        colors = [TOWARDS_COLOR if effect >= 0 else AGAINST_COLOR for effect in effects.values()]
        ax.barh(range(len(effects)), list(effects.values()), color=colors or None)
        ax.axvline(0, color="0.3", linewidth=0.8)
        if claim.has_row_copies:
            axis_label = "The lead that A loses if one value is the other row's"
        elif isinstance(claim, PairwiseClaim):
            axis_label = "The lead that A loses if A and B swap that one value"
        else:
            margin_noun = get_phrases(claim).margin_noun or "the lead"
            axis_label = f"How far {margin_noun} falls\nif that one value is at its worst"
        if claim.scope and not isinstance(claim, PairwiseClaim):
            axis_label += " within the scope"
        if not claim.families.is_trivial:
            is_pair = isinstance(claim, PairwiseClaim)
            axis_label += f"\n(a family {'moves whole' if is_pair else 'sums its members'})"
        if claim.origin.constraints:
            axis_label += "\n(as the constraints allow)"
        if len(effects) < len(proof.features):
            axis_label += f"\n(the {len(effects)} greatest of {len(proof.features)})"
        ax.set_xlabel(axis_label, **LITERAL_TEXT)
