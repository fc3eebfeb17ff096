"""The Numba kernels of the algorithms."""
