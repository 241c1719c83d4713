"""Kernels around a user's per-node function. `cpu.run` and `cuda.run` both take a `Work`."""
