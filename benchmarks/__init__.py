"""Benchmarks of speed and memory, as ratios within one run. See docs/benchmarks.md.

Each `benchmark_*` function returns a table: a header, and then rows of strings.
"""
