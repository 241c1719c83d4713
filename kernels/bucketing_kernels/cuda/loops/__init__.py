"""Users' reducers on a GPU, through numba-cuda. Only this package imports it."""

import importlib.util

import numpy as np

REMEDY = "pip install 'numba-cuda[cu13]' 'numpy<2.5', with cu12 if nvidia-smi shows CUDA 12"

# Without it, `numba.cuda` would be Numba's own, retired, CUDA target.
if importlib.util.find_spec("numba_cuda") is None:
    raise ImportError(f"your own reducers need numba-cuda on a GPU: {REMEDY}")
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    raise ImportError(f"your own reducers need numba-cuda, which needs an older NumPy: {REMEDY}")
