"""The CUDA backend: C++ kernels, and the host code that launches them through a `Device`."""
