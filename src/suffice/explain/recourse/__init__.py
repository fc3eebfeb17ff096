"""Recourse: the cheapest changes to one row that reverse an outcome."""
