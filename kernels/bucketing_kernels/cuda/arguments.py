"""The structs of job.cuh, which says what each field means. Every field is eight bytes."""

import ctypes

WORD = ctypes.c_uint64


class Column(ctypes.Structure):
    _fields_ = (("data", WORD), ("width", WORD))


class Job(ctypes.Structure):
    _fields_ = (
        ("keys", Column),
        ("listed", Column),
        ("first_payload", Column),
        ("second_payload", Column),
        ("degrees", Column),
        ("nodes", Column),
        ("node_counts", Column),
        ("edge_counts", Column),
        ("new_keys", Column),
        ("first_column", Column),
        ("second_column", Column),
        ("report", WORD),
        ("partials", WORD),
        ("block_nodes", WORD),
        ("bucket_starts", WORD),
        ("edges", WORD),
        ("low", WORD),
        ("carries_payload", WORD),
    )


class Sort(ctypes.Structure):
    _fields_ = (
        ("keys", WORD),
        ("values", WORD),
        ("spare_keys", WORD),
        ("spare_values", WORD),
        ("digit_counts", WORD),
        ("count", WORD),
        ("blocks", WORD),
        ("shift", WORD),
    )
