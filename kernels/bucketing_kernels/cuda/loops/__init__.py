"""Users' reducers on a GPU, through numba-cuda. Only this package imports it."""

import importlib.util

import numpy as np

from ..device import WHEN_CUDA_12

REMEDY = f"pip install 'numba-cuda[cu13]' 'numpy<2.5', with cu12 {WHEN_CUDA_12}"

# Without it, `numba.cuda` would be Numba's own, retired, CUDA target.
if importlib.util.find_spec("numba_cuda") is None:
    raise ImportError(f"your own reducers need numba-cuda on a GPU: {REMEDY}")
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    raise ImportError(f"your own reducers need numba-cuda, which needs an older NumPy: {REMEDY}")
