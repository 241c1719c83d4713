"""Graphs and schedules on disk. `registry` lists the formats, and each has a module."""
