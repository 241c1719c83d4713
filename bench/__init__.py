"""Benchmarks. Run them with `python -m bench`; docs/performance.md gives the method."""
