"""Graphs of computations: trees, syntax and operators, with their orders and pictures."""
