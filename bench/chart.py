"""The README's chart."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

COLOURS = {"PyG": "#9aa5b1", "fused": "#d1495b"}


def draw(rows, about, path):
    rows = [row for row in rows if row["graph"] == "large"][::-1]
    figure = Figure(figsize=(7.5, 1 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for offset, (name, colour) in zip((0.2, -0.2), COLOURS.items(), strict=True):
        places = [place + offset for place in range(len(rows))]
        label = "plain PyG" if name == "PyG" else "after fuse(model)"
        bars = axes.barh(places, [row[name] for row in rows], 0.38, color=colour, label=label)
    axes.bar_label(bars, [f"{row['PyG / fused']:.1f}x as fast" for row in rows], padding=3, size=8)
    axes.set_yticks(range(len(rows)), [row["layer"] for row in rows])
    axes.set(xscale="log", xlabel="milliseconds, forward and backward (log scale)")
    axes.set_title(f"One layer on a million edges, {about['threads']} cores of an {about['cpu']}")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=110)
