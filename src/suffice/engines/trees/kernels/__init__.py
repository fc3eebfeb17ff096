"""Numba kernels of the tree engine.

`layout` describes the arrays, `entry_points` is the search's interface to Python, and `search`
runs its stages. `root_bounds`, `bottom_up`, `top_down` and `leaf_probabilities` are independent of
the search, and Python calls them directly. No kernel checks an index.
"""
