"""Run a module on the stand-in GPU: `python -m tests.stand_in bucketing selftest`."""

import runpy
import sys

from . import UnavailableError, install

try:
    install()
except UnavailableError as error:
    sys.exit(f"The stand-in GPU cannot run here: {error}.")
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
