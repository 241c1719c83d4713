"""Run tasks on the OpenMP threads of another library.

After each of that library's operations its threads spin for milliseconds, waiting for the next.
They would take the cores from our own threads, so they are given our tasks instead. That takes the
functions that GCC compiles a parallel region to, and whose runtime torch brings on Linux.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.
FLAGS_FIELD = 6  # Of /proc/self/stat, after the name of the program.
SOFT_PAUSE = 1  # OpenMP's omp_pause_soft, which keeps the runtime's settings.
FIRST_PROCESS = os.getpid()

Helper = ctypes.CFUNCTYPE(None, ctypes.py_object)
_call_argument = Helper(lambda function: function())


class Team:
    """The threads of the runtime that `library` is linked to. `size` tells how many it uses.

    Raises `AttributeError` if there is no such runtime.
    """

    def __init__(self, library: str, size: Callable[[], int]) -> None:
        runtime = ctypes.CDLL(library)
        self._start, self._end = runtime.GOMP_parallel_start, runtime.GOMP_parallel_end
        self._start.argtypes = (Helper, ctypes.py_object, ctypes.c_uint)
        self._parallel = runtime.GOMP_parallel
        self._parallel.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
        self._start.restype = self._end.restype = self._parallel.restype = None
        self._pause, self._size, self._has_run = runtime.omp_pause_resource_all, size, False
        os.register_at_fork(before=self._end_threads)

    def _end_threads(self) -> None:
        """Threads that we started must not make the library hang in a forked child. The runtime
        starts new ones, on both sides, when it next needs them."""
        if self._has_run and not _is_forked(os.getpid()):
            self._pause(SOFT_PAUSE)

    def can_replace(self, threads: int) -> bool:
        """The whole team works or none of it, since the runtime ends the threads that it leaves
        out. Half as many will do: torch counts cores where we count their hardware threads."""
        size = self._size()
        is_about_right = size > 1 and size <= threads <= 2 * size
        return is_about_right and not sys.is_finalizing() and not _is_forked(os.getpid())

    def run(self, lead: Callable[[], None], help_out: Callable[[], None]) -> None:
        """Call `lead` here and `help_out` on every other thread, and wait for all."""
        errors: list[BaseException] = []

        def help_out_and_keep_errors() -> None:
            try:
                help_out()
            except BaseException as error:  # ctypes would only print it.
                errors.append(error)

        size, self._has_run = self._size(), True
        # Ctrl-C is noticed only after a call, so it cannot come between these two and their `try`.
        try:
            self._start(_call_argument, help_out_and_keep_errors, size)
            lead()
        finally:
            self._end()
        if errors:
            raise errors[0]

    def run_native(self, function: int, argument: int) -> None:
        """Call a C function on every thread, none of which then needs the GIL."""
        self._has_run = True
        self._parallel(function, argument, self._size(), 0)


@functools.cache
def _is_forked(process: int) -> bool:
    """GCC's runtime would wait for ever for the threads of the parent. Only Linux can tell of a
    fork that came before this module was loaded, so on other systems any process may be one."""
    with contextlib.suppress(OSError):
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return process != FIRST_PROCESS or bool(int(fields[FLAGS_FIELD]) & FORKED_WITHOUT_EXEC)
    return True
