"""Renderers that turn each kind of result into a sequence of blocks."""
