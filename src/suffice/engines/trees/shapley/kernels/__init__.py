"""The two Numba kernels of Shapley values: by traversal, and from tables of patterns."""
