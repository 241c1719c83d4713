"""Files that may hold a graph, but are not read: what they are, and how to export them."""

import re
from collections.abc import Collection

WORKBOOK = "it is a workbook: save the sheet as CSV"
PICKLE = (
    "it is a pickle, which could run any code, and so is never opened here: if you trust it, load "
    "it in Python, and save the edges with numpy.save or bucketing.write_graph"
)
TORCH = (
    "it is a PyTorch file, which holds a pickle, and so is never opened here: if you trust it, "
    "load it with torch.load, and save its edge_index with numpy.save"
)
LFS_POINTER = re.compile(rb"version https://git-lfs\.")
BY_FIRST_BYTES = {
    rb"\xd0\xcf\x11\xe0": WORKBOOK,
    rb"\x80\x02\x8a\x0al\xfc\x9cF": TORCH,
    rb"\x80[\x02-\x05]|\([dl]p\d+\n|ccopy_reg\n|cnumpy\.": PICKLE,
    rb"MATLAB 7\.3": "it is a MATLAB file of version 7.3: save it again with the option -v7",
    rb"\x89HDF": "it is an HDF5 file: load the edges with h5py, and save them with numpy.save",
}
BY_MEMBER = {r"xl/workbook\.\w+|content\.xml": WORKBOOK, r"[^/]*/data\.pkl": TORCH}


def refuse_lfs_pointer(head: bytes) -> None:
    """It takes the place of a file of any format, under that file's name."""
    if LFS_POINTER.match(head):
        raise ValueError(
            "it is a Git LFS pointer, not the data: fetch the file itself, with 'git lfs pull' or "
            "from its download link"
        )


def refuse_foreign(head: bytes) -> None:
    """Raise `ValueError` if these are the first bytes of such a file."""
    for pattern, advice in BY_FIRST_BYTES.items():
        if re.match(pattern, head):
            raise ValueError(advice)


def refuse_foreign_archive(members: Collection[str]) -> None:
    """Raise `ValueError` unless a zip archive with these members is NumPy's."""
    for pattern, advice in BY_MEMBER.items():
        if any(re.fullmatch(pattern, name) for name in members):
            raise ValueError(advice)
    if not all(name.endswith(".npy") for name in members):
        raise ValueError(
            "it is a zip archive of several files: unpack it, and give the one that holds the edges"
        )
