"""Reducers on CPU threads, with the features in SIMD lanes. Start at `cpu_target`."""
