"""Every file format, for reading, writing, Dask and the command's check of the memory."""

import dataclasses
import pkgutil
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import IO, TYPE_CHECKING, Any

from ..graph import Graph
from .read_options import Reading, ReadOptions
from .write_options import WriteOptions

if TYPE_CHECKING:
    from .input_file import InputFile

HEAD_BYTES = 64
COMPRESSION_SUFFIXES = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
COMMON_OPTIONS = ("undirected", "num_nodes", "progress")
COLUMN_OPTIONS = ("source", "target")
TABLE_OPTIONS = (*COLUMN_OPTIONS, "text_ids")


@dataclasses.dataclass(frozen=True)
class Format:
    """Functions are named as `module:function` within this package, and imported on first use."""

    name: str
    """For messages only."""
    reader: str
    options: tuple[str, ...] = ()
    """The fields of `ReadOptions` that apply, besides `COMMON_OPTIONS`."""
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
        for field in dataclasses.fields(ReadOptions):
            is_set = getattr(options, field.name) != field.default
            if is_set and field.name not in self.options + COMMON_OPTIONS:
                raise ValueError(
                    f"`{field.name}` does not apply to a {self.name} file: leave it out"
                )


TEXT = Format(
    name="text",
    reader="files.text.reader:read_text",
    options=(*TABLE_OPTIONS, "header", "delimiter", "comments", "encoding"),
    writer="files.text.writer:write_text",
    written_suffixes=(".csv", ".tsv", ".txt", ".edges"),
    edge_estimator="files.text.reader:estimate_text_edges",
    planner="distributed.text_input:plan_text",
)
FORMATS = (
    TEXT,
    Format(
        name="Parquet",
        reader="files.formats.columnar:read_parquet",
        options=TABLE_OPTIONS,
        magic=rb"PAR1\x15",
        suffixes=(".parquet",),
        writer="files.formats.columnar:write_parquet",
        written_suffixes=(".parquet",),
        edge_estimator="files.formats.columnar:count_parquet_edges",
        planner="distributed.parquet_input:plan_parquet",
    ),
    Format(
        name="binary graph",
        reader="files.formats.binary:read_binary",
        options=("edge_width", "node_width"),
        suffixes=(".graph",),
        writer="files.formats.binary:write_binary",
        written_suffixes=(".graph",),
        planner="distributed.binary_input:plan_binary",
    ),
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
        magic=rb"ARROW1\x00|\xff{4}",
    ),
    Format(
        name="NumPy",
        reader="files.formats.npy:read_npy",
        options=COLUMN_OPTIONS,
        magic=rb"\x93NUMPY",
    ),
    Format(
        name="zip or sparse matrix",
        reader="files.formats.sparse_npz:read_sparse_npz",
        magic=rb"PK\x03\x04",
    ),
    Format(
        name="Matrix Market",
        reader="files.formats.matrix_market:read_matrix_market",
        magic=rb"(?i)(\xef\xbb\xbf)?\s*%%?MatrixMarket",
    ),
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


def find_format(path: PurePath, head: bytes) -> Format:
    """By the suffix where that decides, and otherwise by the first bytes, after decompression."""
    by_content = (
        known for known in FORMATS if known.magic and re.match(known.magic, head, re.DOTALL)
    )
    found = format_named_by(path) or next(by_content, TEXT)
    if not head and not found.may_be_empty:
        raise ValueError("the file is empty: check the step that wrote or downloaded it")
    return found
