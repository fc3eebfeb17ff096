"""Explanations: problems that turn an engine's bounds into oracles, and methods that use them."""
