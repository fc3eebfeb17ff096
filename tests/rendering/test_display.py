"""The user's names and values are displayed as text, whatever they contain."""

import html
import re

import numpy as np
import pandas as pd

from suffice import Explainer


def test_text_escapes_terminal_control_characters():
    name, value = "[red]x\x1b[2J\n", "\x1b]0;title\x07"
    explainer = Explainer(lambda X: X[:, 0] == value, domains={name: [value, "b"], "\r": ["\x9b"]})
    text = str(explainer.why_above([value, "\x9b"], ["b", "\x9b"]).sufficient())
    assert r"[red]x\x1b[2J\n" in text
    assert text.replace("\n", "").isprintable()


def test_html_and_plots_do_not_interpret_markup():
    name, label = "<b>$x^$</b>\x1b[2J", "<script>\x07"
    data = pd.DataFrame({name: ["<i>", "&amp;"], "other": [0, 1]})
    explainer = Explainer(lambda X: np.where(X[name] == "<i>", label, "no"), data=data)
    question = explainer.why_class(data.iloc[0])
    short, proof = question.short(), question.sufficient()
    for result in (question, short, proof, question.check([]), short.error):
        fragment = result._repr_html_()
        assert not re.search("<b>|<i>|<script>|[\x1b\x07]", fragment)
        assert not re.search("[\x1b\x07]", str(result))
        assert "<b>$x^$</b>" in html.unescape(fragment)
    for explanation in (short, proof):
        explanation.plot().figure.canvas.draw()  # As mathematics, "$x^$" would raise an error.


def test_text_truncates_long_values_to_the_line_width():
    data = pd.DataFrame({"text": ["good " * 300, "bad " * 300]})
    explainer = Explainer(lambda X: X["text"].str.contains("good"), data=data)
    question = explainer.why_class(data.iloc[0])
    lines = f"{question}\n{question.sufficient()}".split("\n")
    assert max(map(len, lines)) <= 88
