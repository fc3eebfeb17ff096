"""Selection of the renderer for each type of result."""

from collections.abc import Iterator

from suffice.rendering.blocks import Block, PlotImage
from suffice.rendering.parameters import ParameterNames
from suffice.rendering.text import (
    abductive,
    attribution,
    audit,
    counterfactual,
    inflated,
    probabilistic,
    ranges,
    recourse,
    summary,
)
from suffice.results.attribution import Attribution, Reasons
from suffice.results.audit import Audit
from suffice.results.base import Displayable
from suffice.results.counterfactuals import WhatIf
from suffice.results.explanations import (
    AbductiveExplanation,
    Approximation,
    Contrast,
    Enumeration,
    ProbabilisticExplanation,
    Rule,
)
from suffice.results.recourse import Recourse
from suffice.results.summaries import Summary
from suffice.results.verdicts import Error, Fact, Ranges, Verdict


def render_blocks(result: Displayable, parameter_names: ParameterNames | None) -> Iterator[Block]:
    """Render any result as blocks.

    Parameters
    ----------
    result
        An answer, a summary or an audit.
    parameter_names
        The front end's names for the library's parameters.

    Returns
    -------
    iterator of Block

    Raises
    ------
    TypeError
        If the type of `result` has no renderer.
    """
    match result:
        case AbductiveExplanation():
            return abductive.render_explanation(result, parameter_names)
        case Verdict():
            return abductive.render_verdict(result)
        case Enumeration():
            return abductive.render_enumeration(result)
        case Contrast():
            return counterfactual.render_contrast(result)
        case WhatIf():
            return counterfactual.render_what_if(result, parameter_names)
        case Recourse():
            return recourse.render_recourse(result, parameter_names)
        case Rule():
            return inflated.render_rule(result)
        case ProbabilisticExplanation():
            return probabilistic.render_explanation(result, parameter_names)
        case Error():
            return probabilistic.render_error(result)
        case Approximation():
            return probabilistic.render_approximation(result)
        case Ranges():
            return ranges.render_ranges(result)
        case Fact():
            return ranges.render_fact(result, parameter_names)
        case Attribution():
            return attribution.render_attribution(result, parameter_names)
        case Reasons():
            return attribution.render_reasons(result)
        case Audit():
            return audit.render_audit(result, parameter_names)
        case Summary():
            return summary.render_summary(result, parameter_names)
    raise TypeError(f"No renderer is defined for {type(result).__name__}.")


def render_default_plot(result: Displayable) -> Iterator[Block]:
    """Yield the image that follows a result's blocks in HTML, unless they have their own chart."""
    match result:
        case Ranges() | Audit():
            yield PlotImage(result)
        case AbductiveExplanation() | ProbabilisticExplanation() | Reasons() if result.features:
            yield PlotImage(result)
        case Recourse() if result.plans:
            yield PlotImage(result)
        case Attribution(method="formal") if any(result.values.values()):
            yield PlotImage(result)
