"""Kernels for reading text: scanning integers, and numbering names."""
