"""The README's chart."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

COLOURS = {"the faster of eager and compiled PyG": "#9aa5b1", "after fuse(model)": "#d1495b"}


def draw(rows, about, path):
    rows = [row for row in rows if row["graph"] == "large"][::-1]
    figure = Figure(figsize=(7.5, 1 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    times = [[row["fused"] * row["gain"] for row in rows], [row["fused"] for row in rows]]
    for offset, lengths, (label, colour) in zip((0.2, -0.2), times, COLOURS.items(), strict=True):
        places = [place + offset for place in range(len(rows))]
        bars = axes.barh(places, lengths, 0.38, color=colour, label=label)
    gains = [f"{row['gain']:.1f}x ({row['gain, memory kept']:.1f}x)" for row in rows]
    axes.bar_label(bars, gains, padding=3, size=8)
    axes.set_yticks(range(len(rows)), [row["layer"] for row in rows])
    axes.set(xscale="log", xlabel="milliseconds, forward and backward (log scale)")
    axes.set_title(
        f"One layer on a million edges, {about['threads']} cores of an {about['cpu']}\n"
        "In brackets: the gain with freed memory kept"
    )
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=110)
