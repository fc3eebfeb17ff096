"""Numba kernels of the cost search, which extend those of the tree engine.

`layout` describes the arrays and the bound. `greedy` finds plans, and `search` proves one cheapest
with `budget` and `multipliers`. No kernel checks an index.
"""
