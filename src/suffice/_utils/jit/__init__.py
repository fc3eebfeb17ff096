"""Numba utilities: the decorators of all compiled code, and two ways to shorten its compilation."""
