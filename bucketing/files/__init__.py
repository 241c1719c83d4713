"""Graphs and schedules on disk. Each format has a module; `reading` and `writing` list them."""
