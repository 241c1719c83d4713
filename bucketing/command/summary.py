"""The table that the commands print."""

from itertools import groupby
from typing import NamedTuple

BAR_WIDTH = 24
MAX_SINGLE_ROWS = 12


class BucketSize(NamedTuple):
    degree: int
    nodes: int

    @property
    def edges(self) -> int:
        return self.degree * self.nodes


def print_summary(
    heading: str, notes: tuple[str, ...], buckets: list[BucketSize], by: str, timing: str
) -> None:
    """A row for each bucket or, if they are many, for each doubling of the degree."""
    busy = [bucket for bucket in buckets if bucket.degree]
    idle = sum(bucket.nodes for bucket in buckets if not bucket.degree)
    print(heading)
    for note in notes:
        print(f"Note: {note}")
    zero = f", and {_counted(idle, 'node')} of degree 0" if idle else ""
    print(f"{_counted(len(busy), 'bucket')} by {by}{zero}\n")

    is_short = len(busy) <= MAX_SINGLE_ROWS
    groups = [
        list(group)
        for _, group in groupby(
            busy, lambda item: item.degree if is_short else item.degree.bit_length()
        )
    ]
    totals = [sum(bucket.edges for bucket in group) for group in groups]
    rows = [("degree", "buckets", "nodes", "edges", "")]
    for group, edges in zip(groups, totals, strict=True):
        degrees = f"{group[0].degree}-{group[-1].degree}" if group[1:] else f"{group[0].degree}"
        nodes = sum(bucket.nodes for bucket in group)
        bar = "#" * round(BAR_WIDTH * edges / max(totals))
        rows.append((degrees, f"{len(group):,}", f"{nodes:,}", f"{edges:,}", bar))
    if groups:
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        for *cells, bar in rows:
            print("  ".join(["", *map(str.rjust, cells, widths), bar]).rstrip())
        print()
    print(timing)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
