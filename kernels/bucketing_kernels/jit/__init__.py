"""What every Numba kernel stands on: compiling, the disk cache, threads and vector types."""
