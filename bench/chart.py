"""The README's chart."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

COLOURS = {"ours": "#d1495b", "NumPy": "#00798c", "SciPy": "#66a182", "torch": "#edae49"}


def draw(rows, about, path):
    rows = [row for row in rows if row["workload"] == "power law"]
    edges = [row["edges"] for row in rows]
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, colour in COLOURS.items():
        label = "bucketing" if name == "ours" else f"{name} recipe"
        axes.loglog(
            edges, [row["DGL"] / row[name] for row in rows], "o-", color=colour, label=label
        )
    for row in rows:
        ratio = row["DGL / ours"]
        place = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
        axes.annotate(f"{ratio:.{ratio < 10:d}f}x", (row["edges"], ratio), **place)
    axes.axhline(1, color="grey", linestyle="--", label="DGL's C++ scheduler")
    axes.set_title(
        f"degree_bucketing on power-law graphs, {about['threads']} cores of an {about['cpu']}"
    )
    axes.set(xlabel="edges", ylabel="times as fast as DGL")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", ncols=2)
    figure.savefig(path, dpi=110)
