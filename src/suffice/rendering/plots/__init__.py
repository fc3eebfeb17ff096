"""Matplotlib plots of results, for `plot()`, notebooks and pages."""
