"""`python -m benchmarks.chart` plots the ratios in docs/benchmarks.md to docs/peers.png."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
# For each row of the chart: the section of the page, and the column with its ratios.
SOURCES = {
    "Proofs on trees\nagainst Veritas": ("Proofs against Veritas", "Ratio"),
    "Classes on trees\nagainst PyXAI": ("Classes against PyXAI", "Ratio"),
    "Proofs on networks\nagainst HiGHS": ("Networks", "Times as fast as HiGHS"),
    "Proofs on networks\nagainst Marabou": ("Networks", "As Marabou"),
    "Recourse on trees\nagainst treecf or HiGHS": ("Recourse against treecf and HiGHS", "Ratio"),
    "Short explanations\nagainst Anchors": ("Probabilistic explanations against Anchors", "Ratio"),
}


def parse_ratios(text, section, column):
    """Return the ratios in one column of a Markdown table, and which are only lower bounds."""
    body = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    rows = [line[2:-2].split(" | ") for line in body.splitlines() if line.startswith("| ")]
    header = next(row for row in rows if column in row)
    data_rows = [row for row in rows[rows.index(header) + 1 :] if "mean" not in row[0]]
    cells = " ".join(row[header.index(column)] for row in data_rows)
    matches = re.findall(r"(>?)(\d[\d,.]*)", cells)
    ratios = np.array([float(number.replace(",", "")) for _, number in matches])
    return ratios, np.array([prefix == ">" for prefix, _ in matches])


def draw_chart():
    text = (DOCS_DIRECTORY / "benchmarks.md").read_text()
    figure = Figure((8, 3.6), layout="constrained")
    ax = figure.subplots()
    for row_index, (section, column) in enumerate(SOURCES.values()):
        ratios, is_lower_bound = parse_ratios(text, section, column)
        heights = row_index + np.linspace(-0.2, 0.2, len(ratios))
        for marker, mask, label in [
            ("o", ~is_lower_bound, "measured"),
            (">", is_lower_bound, "at least: the peer was cut off"),
        ]:
            legend_label = label if row_index == 0 else None
            ax.scatter(
                ratios[mask], heights[mask], 22, "#1a5c94", marker=marker, label=legend_label
            )
    ax.axvline(50, color="grey", linestyle=":", label="50 times")
    ax.set_yticks(range(len(SOURCES)), SOURCES)
    ax.set(xscale="log", xlim=(1, None), xlabel="Times as fast as the peer")
    ax.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(DOCS_DIRECTORY / "peers.png", dpi=110)


if __name__ == "__main__":
    draw_chart()
