"""Kernels for formulas: fixed loops in C++, around leaves that are generated for each."""
