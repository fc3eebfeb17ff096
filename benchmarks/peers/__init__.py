"""Drivers for the other tools that the benchmarks compare against."""
