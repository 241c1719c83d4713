"""The CUDA backend. `pipeline` launches the kernels of `kernels.cu` through a `Device`."""
