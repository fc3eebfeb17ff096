"""The entry points that render any result as text, notebook HTML, a page or a plot."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from suffice.rendering.blocks import Block, Paragraph
from suffice.rendering.parameters import ParameterNames
from suffice.rendering.text.claims import list_warnings
from suffice.rendering.text.dispatch import render_blocks, render_default_plot
from suffice.rendering.text.summary import format_summary
from suffice.results.audit import Audit
from suffice.results.base import Answer, Displayable
from suffice.results.summaries import ReportData, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from suffice.rendering.plots.figures import Plottable

# These CSS classes keep Jupyter's MathJax from reading a "$" in the user's text as mathematics.
_NOTEBOOK_WRAPPER = '<div class="tex2jax_ignore mathjax_ignore" style="max-width: 60em">{}</div>'


def render_text(result: Displayable, parameter_names: ParameterNames | None = None) -> str:
    """Render a result as plain text.

    Parameters
    ----------
    result
        An answer, a summary or an audit.
    parameter_names
        The front end's names for the library's parameters.

    Returns
    -------
    str
    """
    if isinstance(result, Summary):
        return format_summary(result, parameter_names)
    return "\n\n".join(map(str, _render_with_warnings(result, parameter_names)))


def render_html(result: Displayable) -> str:
    """Render a result as an HTML fragment for a notebook, with its plot if it has one."""
    return wrap_notebook_html([*_render_with_warnings(result, None), *render_default_plot(result)])


def wrap_notebook_html(blocks: Iterable[Block]) -> str:
    """Join blocks into an HTML fragment for a notebook."""
    return _NOTEBOOK_WRAPPER.format("".join(block.to_html() for block in blocks))


def render_page(
    result: ReportData | Audit,
    notes: Sequence[str],
    parameter_names: ParameterNames | None = None,
) -> str:
    """Render a self-contained HTML page.

    Parameters
    ----------
    result
        The contents of a question's page, or an audit.
    notes
        Paragraphs for the top of the page.
    parameter_names
        The front end's names for the library's parameters.

    Returns
    -------
    str
    """
    from suffice.rendering.html import audit_page, question_page  # Only pages need Jinja.

    notes = [*_list_warnings(result), *notes]
    if isinstance(result, Audit):
        return audit_page.render_audit_page(result, notes, parameter_names)
    return question_page.render_question_page(result, notes, parameter_names)


def render_plot(result: Plottable, ax: Axes | None) -> Axes:
    """Draw a result on `ax`, or on a new figure if that is `None`, and return the axes."""
    from suffice.rendering.plots import figures  # Matplotlib is slow to import.

    return figures.draw_result(result, ax)


def _render_with_warnings(
    result: Displayable, parameter_names: ParameterNames | None
) -> list[Block]:
    """Return the warnings about a result, followed by its blocks."""
    return [*map(Paragraph, _list_warnings(result)), *render_blocks(result, parameter_names)]


def _list_warnings(result: Displayable | ReportData) -> list[str]:
    """Return the warnings that must precede a result."""
    if isinstance(result, Audit):
        return list_warnings(result.score_mismatch)
    assert isinstance(result, Answer | Summary | ReportData)
    return list_warnings(result.claim.score_mismatch)
