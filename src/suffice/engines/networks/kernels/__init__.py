"""Numba kernels for branch and bound on linear relaxations. `layout` describes their arrays."""
