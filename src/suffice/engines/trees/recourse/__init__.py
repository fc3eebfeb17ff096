"""The search for the cheapest row at which a tree ensemble meets linear requirements.

`candidates` gives each cell the cost of its cheapest value, and `search` runs the `kernels`.
"""
