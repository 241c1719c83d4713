"""The picture that `--plot` draws."""

from pathlib import Path

from ..files.atomic import replacing
from .summary import BucketSize

try:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, StrMethodFormatter
except ImportError as error:
    raise ImportError("--plot needs Matplotlib: pip install matplotlib") from error

SUFFIXES = (".png", ".svg", ".pdf")
MAX_LINEAR_DEGREE = 40


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: --plot writes {', '.join(SUFFIXES)}: use one of those suffixes")


def draw_buckets(buckets: list[BucketSize], title: str, path: Path) -> None:
    """Bars for the few degrees of a mesh, and log-log dots for a power law."""
    busy = [bucket for bucket in buckets if bucket.degree]
    idle = sum(bucket.nodes for bucket in buckets if not bucket.degree)
    degrees = [bucket.degree for bucket in busy]
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(
        title + (f" ({idle:,} nodes of degree 0 not shown)" if idle else ""), parse_math=False
    )
    panels = (
        ("Degree distribution", "nodes", [bucket.nodes for bucket in busy]),
        ("Messages in each bucket", "messages", [bucket.edges for bucket in busy]),
    )
    for axes, (heading, unit, values) in zip(figure.subplots(1, 2), panels, strict=True):
        if max(degrees, default=0) > MAX_LINEAR_DEGREE:
            axes.loglog(degrees, values, ".", markersize=5)
        else:
            axes.bar_label(axes.bar(degrees, values), fmt="{:,.0f}" if len(busy) <= 8 else "")
            axes.set_xlim(0, max(degrees, default=0) + 1)
            axes.margins(y=0.1)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(integer=True))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.set(title=heading, xlabel="degree", ylabel=unit)
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)
