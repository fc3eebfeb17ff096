"""Rendering of results as text, HTML and plots.

Renderers read results and nothing else. Those in `text` turn a result into blocks, each of which
has a plain-text and an HTML form, and `html` assembles blocks into pages. Results reach all of this
through lazy imports of `display`.
"""
