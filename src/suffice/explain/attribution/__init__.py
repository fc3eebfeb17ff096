"""Shapley attribution, and the reasons that are selected by it."""
