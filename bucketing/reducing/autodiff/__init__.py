"""Kernel calls within each library: its gradients, its tracers and its compiler."""
