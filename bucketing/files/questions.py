"""The error for a file that has more than one reading."""

from collections.abc import Iterable, Mapping

ROWS_SHOWN = 4
CHARACTERS_SHOWN = 72
EXPORT = "export an edge list as CSV, with the columns source and target"

AS_ADJACENCY = {"each row is a node, and then the nodes that it points to": "`format='adjacency'`"}
AS_MATRIX = {"it is an adjacency matrix": "`format='matrix'`"}
AS_EDGE_INDEX = {
    "the first row holds the sources, and the second the targets": "`format='edge-index'`"
}
AS_METIS = {"it is METIS: counts, and then each node's neighbours": "`format='metis'`"}
AS_CHOSEN_COLUMNS = {
    "each row is an edge": "`source` and `target`, each a name or a position from 0"
}


def question(cause: str, first_rows: Iterable[str], readings: Mapping[str, str]) -> ValueError:
    """`readings` maps each thing that the file may mean to the options that say so."""
    shown = [_printable(row) for row, _ in zip(first_rows, range(ROWS_SHOWN), strict=False)]
    lines = [f"{cause}. It begins:", *shown] if shown else [f"{cause}."]
    lines += [f"If {meaning}, give {options}." for meaning, options in readings.items()]
    if not readings:
        lines.append(f"No other reading fits these rows: if they hold a graph, {EXPORT}.")
    return ValueError("\n".join(lines))


def header_or_not(first_row_is: str, otherwise: str = "an edge") -> dict[str, str]:
    return {
        f"that row {first_row_is}": "`header=True`",
        f"that row is {otherwise}": "`header=False`",
    }


def _printable(row: str) -> str:
    """Indented, shortened, and without what would move a terminal's cursor."""
    start = row[:CHARACTERS_SHOWN].expandtabs(4)
    text = "".join(letter if letter.isprintable() else "?" for letter in start)
    return f"    {text} ..." if len(row) > CHARACTERS_SHOWN else f"    {text}"
