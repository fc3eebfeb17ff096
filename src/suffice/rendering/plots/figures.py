"""Selection of the plot for each type of result, and its output as a figure or as SVG."""

import io
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from suffice.rendering.breakdown import build_summary_breakdown
from suffice.rendering.plots.attribution import ReasonsPlot, WaterfallPlot, create_attribution_plot
from suffice.rendering.plots.audit import create_audit_plot
from suffice.rendering.plots.base import MAX_ROWS, Plot
from suffice.rendering.plots.explanations import EffectsPlot, ErrorPlot
from suffice.rendering.plots.ranges import RangesPlot
from suffice.rendering.plots.recourse import RecoursePlot
from suffice.results.attribution import Attribution, Reasons
from suffice.results.audit import Audit
from suffice.results.base import Displayable
from suffice.results.explanations import AbductiveExplanation, ProbabilisticExplanation
from suffice.results.recourse import Recourse
from suffice.results.summaries import Summary
from suffice.results.verdicts import Ranges

# Text stays text, so that the viewer's fonts draw it, and element ids are reproducible.
_SVG_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "suffice"}

type Plottable = Displayable | Plot


def create_plot(result: Plottable, max_rows: int | None = MAX_ROWS) -> Plot:
    """Return the default plot of a result.

    Parameters
    ----------
    result
        The result. A `Plot` is returned unchanged.
    max_rows
        The greatest number of features to draw for a proof or a recourse, or `None` for all.

    Returns
    -------
    Plot

    Raises
    ------
    TypeError
        If the type of `result` has no plot.
    """
    match result:
        case Plot():
            return result
        case AbductiveExplanation():
            return EffectsPlot(result, max_rows)
        case ProbabilisticExplanation():
            return ErrorPlot(result)
        case Recourse():
            return RecoursePlot(result, max_rows)
        case Ranges():
            return RangesPlot(result)
        case Attribution():
            return create_attribution_plot(result)
        case Reasons():
            return ReasonsPlot(result)
        case Summary():
            return WaterfallPlot(build_summary_breakdown(result))
        case Audit():
            return create_audit_plot(result)
    raise TypeError(f"No plot is defined for {type(result).__name__}.")


def draw_result(result: Plottable, ax: Axes | None) -> Axes:
    """Draw a result on `ax`, or on a new pyplot figure if that is `None`, and return the axes."""
    plot = create_plot(result, max_rows=None)
    if ax is None:
        from matplotlib import pyplot  # It selects a backend, which pages do not need.

        _, ax = pyplot.subplots(figsize=plot.figure_size, layout="constrained")
    return plot.draw(ax)


def render_svg(plot: Plot) -> bytes:
    """Return a plot as an SVG document, which is the same on every run."""
    buffer = io.BytesIO()
    with rc_context(_SVG_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(plot.figure_size, layout="constrained")
        plot.draw(figure.subplots())
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
