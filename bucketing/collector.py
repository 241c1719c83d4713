"""Garbage collection in the processes that are ours alone: the command and its workers."""

import atexit
import gc

OBJECTS_BETWEEN_COLLECTIONS = 500_000


def collect_rarely() -> None:
    """Searching the libraries for cycles, as they load and at exit, is a third of a short run."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
