"""The command as a process of its own."""

import gc

# Searching the imported libraries for cycles, as they load and at exit, is a third of a short run.
OBJECTS_BETWEEN_COLLECTIONS = 500_000


def start() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    from .command import main

    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    start()
