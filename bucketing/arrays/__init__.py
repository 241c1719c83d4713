"""Between the caller's array library and the kernels' flat arrays."""
