"""The structs of the C++ beside this file, which says what each field means.

Every number and address is eight bytes.
"""

import ctypes

WORD = ctypes.c_uint64


def words(*names: str) -> tuple[tuple[str, type[ctypes.c_uint64]], ...]:
    return tuple((name, WORD) for name in names)


class Column(ctypes.Structure):
    _fields_ = words("data", "width")


def columns(*names: str) -> tuple[tuple[str, type[Column]], ...]:
    return tuple((name, Column) for name in names)


class OrderJob(ctypes.Structure):
    _fields_ = (
        *columns("keys", "listed", "first_payload", "second_payload"),
        *columns("degrees", "nodes", "node_counts", "edge_counts"),
        *columns("new_keys", "first_column", "second_column", "starts"),
        *words("report", "partials", "block_nodes", "bucket_starts", "arrivals"),
        *words("edges", "low", "carries_payload", "num_nodes", "rows"),
    )


class Sort(ctypes.Structure):
    _fields_ = (
        *words("keys", "values", "spare_keys", "spare_values", "digit_counts"),
        *words("count", "blocks", "shift", "counted"),
    )


class LayoutArrays(ctypes.Structure):
    _fields_ = words("nodes", "starts", "edges", "rows", "slots")


class Fill(ctypes.Structure):
    _fields_ = (*columns("array"), *words("count", "bits"))


class SlotJob(ctypes.Structure):
    _fields_ = (
        *columns("nodes", "starts", "edges", "ids", "result"),
        *words("rows", "slots", "limit"),
    )


class FlagSearch(ctypes.Structure):
    _fields_ = words("flags", "count", "first")
