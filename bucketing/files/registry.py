"""Every file format, for reading, writing, Dask and the command's check of the memory."""

import dataclasses
import pkgutil
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import IO, TYPE_CHECKING, Any

from ..graph import Graph
from .foreign import refuse_foreign, refuse_lfs_pointer
from .read_options import LayoutName, Reading, ReadOptions
from .write_options import WriteOptions

if TYPE_CHECKING:
    from .input_file import InputFile

HEAD_BYTES = 1 << 16
COMPRESSION_SUFFIXES = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
COMMON_OPTIONS = ("format", "undirected", "deduplicate", "num_nodes", "progress")
MATRIX_OPTIONS = ("features", "two_mode")
ARRAY_OPTIONS = (*MATRIX_OPTIONS, "source", "target")
TABLE_OPTIONS = (*ARRAY_OPTIONS, "text_ids")
SYNTAX_OPTIONS = ("delimiter", "comments", "encoding")
ARRAY_LAYOUTS: tuple[LayoutName, ...] = ("edges", "matrix", "edge-index")
TEXT_START = rb"(\xef\xbb\xbf)?\s*"
NUMBERS_OR_COMMENT = re.compile(TEXT_START + rb"([#%][^\0]*|[\d\s,;.]+)")
DIMACS_PARTS = {
    b"gap": rb'[ \t,;|"]',
    b"comments": rb'(?:[ \t"]*c[^\r\n]*+[\r\n]|[ \t,;|"]*+[\r\n])*+',
    b"rest": rb"[^\r\n]*+[\r\n]",
}
DIMACS_START = (
    rb"(?i)(\xef\xbb\xbf)?(%(comments)s%(rest)s){0,20}?%(comments)s%(gap)s*p%(gap)s+"
    rb"((w?cnf|aux)%(gap)s|[a-z]+(%(gap)s+\d+){2}(%(rest)s%(comments)s)?(%(gap)s*[aendvx]%(gap)s|\Z))"
) % DIMACS_PARTS
"""Titles and comments, the p line, and a line that begins with one of the format's letters."""


@dataclasses.dataclass(frozen=True)
class Format:
    """Functions are named as `module:function` within this package, and imported on first use."""

    name: str
    """For messages only."""
    reader: str
    options: tuple[str, ...] = ()
    """The fields of `ReadOptions` that apply, besides `COMMON_OPTIONS`."""
    layouts: tuple[LayoutName, ...] = ()
    """The values of `format` that apply."""
    magic: bytes | None = None
    """A pattern for the first `HEAD_BYTES` bytes."""
    suffixes: tuple[str, ...] = ()
    """These decide the format, whatever the content."""
    may_be_empty: bool = False
    writer: str | None = None
    written_suffixes: tuple[str, ...] = ()
    edge_estimator: str | None = None
    planner: str | None = None
    """Cuts a file into splits for Dask."""

    def read(self, file: "InputFile", options: ReadOptions) -> Reading:
        reader: Callable[[InputFile, ReadOptions], Reading] = load_function(self.reader)
        return reader(file, options)

    def write(self, graph: Graph, file: IO[bytes], options: WriteOptions) -> None:
        assert self.writer, "only a format with written_suffixes is chosen for writing"
        load_function(self.writer)(graph, file, options)

    def estimate_edges(self, file: "InputFile") -> int:
        """Without reading the file. It errs on the low side, down to 0 if nothing is known."""
        return int(load_function(self.edge_estimator)(file)) if self.edge_estimator else 0

    def check_options(self, options: ReadOptions) -> None:
        """Raise `ValueError` for an option that this format would ignore."""
        if options.format not in (None, *self.layouts):
            raise ValueError(
                f"`format={options.format!r}` does not apply to {self.name} files: leave it out"
            )
        for field in dataclasses.fields(ReadOptions):
            is_set = getattr(options, field.name) != field.default
            if is_set and field.name not in self.options + COMMON_OPTIONS:
                raise ValueError(
                    f"`{field.name}` does not apply to {self.name} files: leave it out"
                )


TEXT = Format(
    name="text",
    reader="files.text.reader:read_text",
    options=(*TABLE_OPTIONS, *SYNTAX_OPTIONS, "header"),
    layouts=("edges",),
    writer="files.text.writer:write_text",
    written_suffixes=(".csv", ".tsv", ".txt", ".edges"),
    edge_estimator="files.text.reader:estimate_text_edges",
    planner="distributed.text_input:plan_text",
)
BINARY = Format(
    name="binary graph",
    reader="files.formats.binary:read_binary",
    options=("edge_width", "node_width"),
    suffixes=(".graph",),
    writer="files.formats.binary:write_binary",
    written_suffixes=(".graph",),
    planner="distributed.binary_input:plan_binary",
)
DIMACS = Format(
    name="DIMACS",
    reader="files.formats.dimacs:read_dimacs",
    options=("features", "delimiter", "encoding"),
    layouts=("dimacs",),
    magic=DIMACS_START,
)
# Those of text come first, since `format` chooses the first that lists it.
FORMATS = (
    TEXT,
    Format(
        name="adjacency list",
        reader="files.formats.adjacency:read_adjacency",
        options=(*SYNTAX_OPTIONS, "header", "text_ids", "two_mode"),
        layouts=("adjacency",),
        suffixes=(".adjlist",),
    ),
    Format(
        name="dense matrix",
        reader="files.formats.dense_matrix:read_dense_matrix",
        options=(*SYNTAX_OPTIONS, *MATRIX_OPTIONS, "header"),
        layouts=("matrix",),
    ),
    Format(
        name="edge index",
        reader="files.formats.edge_index:read_edge_index",
        options=(*SYNTAX_OPTIONS, "header", "text_ids", "two_mode"),
        layouts=("edge-index",),
    ),
    Format(
        name="METIS",
        reader="files.formats.metis:read_metis",
        options=(*SYNTAX_OPTIONS, "features"),
        layouts=("metis",),
        suffixes=(".metis",),
    ),
    Format(
        name="Parquet",
        reader="files.formats.columnar:read_parquet",
        options=TABLE_OPTIONS,
        layouts=("edges",),
        magic=rb"PAR1\x15",
        suffixes=(".parquet",),
        writer="files.formats.columnar:write_parquet",
        written_suffixes=(".parquet",),
        edge_estimator="files.formats.columnar:count_parquet_edges",
        planner="distributed.parquet_input:plan_parquet",
    ),
    BINARY,
    Format(
        name="Python",
        reader="files.formats.python:read_python",
        options=("identifiers",),
        suffixes=(".py", ".pyi"),
        may_be_empty=True,
    ),
    Format(
        name="model",
        reader="files.formats.models:read_dependencies",
        magic=rb"....TFL3|\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]",
        suffixes=(".onnx", ".tflite"),
    ),
    Format(
        name="Arrow",
        reader="files.formats.columnar:read_arrow",
        options=TABLE_OPTIONS,
        layouts=("edges",),
        magic=rb"ARROW1\x00|\xff{4}",
    ),
    Format(
        name="NumPy",
        reader="files.formats.npy:read_npy",
        options=ARRAY_OPTIONS,
        layouts=ARRAY_LAYOUTS,
        magic=rb"\x93NUMPY",
    ),
    Format(
        name="zip",
        reader="files.formats.npz:read_npz",
        options=(*ARRAY_OPTIONS, "array"),
        layouts=ARRAY_LAYOUTS,
        magic=rb"PK\x03\x04",
    ),
    Format(
        name="MATLAB",
        reader="files.formats.matlab:read_matlab",
        options=(*ARRAY_OPTIONS, "array"),
        layouts=ARRAY_LAYOUTS,
        magic=rb"MATLAB 5\.0 MAT-file",
    ),
    Format(
        name="Matrix Market",
        reader="files.formats.matrix_market:read_matrix_market",
        options=MATRIX_OPTIONS,
        layouts=("matrix",),
        magic=rb"(?i)" + TEXT_START + rb"%%?MatrixMarket",
    ),
    Format(
        name="GraphML",
        reader="files.formats.graph_languages:read_graphml",
        options=("features",),
        magic=TEXT_START + rb"(<[?!].*)?<graphml",
        suffixes=(".graphml",),
    ),
    Format(
        name="GEXF",
        reader="files.formats.graph_languages:read_gexf",
        options=("features",),
        magic=TEXT_START + rb"(<[?!].*)?<gexf",
        suffixes=(".gexf",),
    ),
    Format(
        name="node-link JSON",
        reader="files.formats.node_link:read_node_link",
        options=("features", "encoding"),
        magic=TEXT_START + rb'\{\s*"',
    ),
    Format(
        name="GML",
        reader="files.formats.graph_languages:read_gml",
        options=("features", "encoding"),
        magic=TEXT_START + rb"((Creator|Version|#)[^\n]*\n\s*+)*+graph\s*\[",
        suffixes=(".gml",),
    ),
    Format(
        name="Pajek",
        reader="files.formats.pajek:read_pajek",
        options=("features", "encoding"),
        magic=rb"(?i)" + TEXT_START + rb"(%[^\n]*\n\s*+)*+\*(vertices|network)",
    ),
    DIMACS,
)
WRITTEN_SUFFIXES = {suffix: known for known in FORMATS for suffix in known.written_suffixes}


def load_function(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = pkgutil.resolve_name(f"bucketing.{name}")
    return function


def format_suffix(path: PurePath) -> str:
    """The suffix in lower case, looking past that of a compression."""
    is_compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


def format_named_by(path: PurePath) -> Format | None:
    """The format that the suffix decides, if any."""
    suffix = format_suffix(path)
    return next((known for known in FORMATS if suffix in known.suffixes), None)


def find_format(path: PurePath, head: bytes, options: ReadOptions) -> Format:
    """The format of a file that begins with `head`, after decompression.

    A suffix decides where it can, and otherwise the first bytes do. `format` overrules the suffix.
    """
    refuse_lfs_pointer(head)
    layout = options.format
    by_content = next(
        (known for known in FORMATS if known.magic and re.match(known.magic, head, re.DOTALL)), None
    )
    if by_content is DIMACS and (layout or options.comments is not None or options.has_both_ends):
        by_content = None  # Its rows can be read as any other text.
    if layout is None:
        found = format_named_by(path) or by_content or TEXT
    else:
        found = by_content or next(known for known in FORMATS if layout in known.layouts)
    if not head and not found.may_be_empty:
        raise ValueError("the file is empty: check the step that wrote or downloaded it")
    if found is not BINARY:  # Its first bytes are counts, and so may be anything.
        refuse_foreign(head)
    elif NUMBERS_OR_COMMENT.fullmatch(head):
        raise ValueError(
            "it is text, not a binary graph: give `format='metis'` if it is METIS, or "
            "`format='edges'` if each row is an edge"
        )
    return found
