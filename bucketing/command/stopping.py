"""Clear up when the command is told to stop."""

import contextlib
import signal
import sys
from collections.abc import Iterator

# Slurm, Docker and `timeout` send the first, and a terminal that closes sends the second.
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def exit_on_termination() -> Iterator[None]:
    """By default these signals end Python on the spot, and leave its temporary files behind."""
    # What the caller ignores, as nohup does, stays ignored.
    handled = [number for number in SIGNALS if signal.getsignal(number) == signal.SIG_DFL]

    def stop(received: int, _frame: object) -> None:
        for number in handled:  # A second signal must not cut the clearing up short.
            signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + received)

    for number in handled:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
