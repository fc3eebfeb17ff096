"""The feature space: domains, their product, and boxes inside it.

Everything here works on plain Python values. `suffice.tabular` converts users' tables to them.
"""
