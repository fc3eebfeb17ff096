"""The Numba kernels of the cost search."""
