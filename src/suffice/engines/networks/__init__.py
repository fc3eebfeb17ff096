"""The engine for ReLU networks and linear models.

`engine` is the entry point. It creates each `search`, which drives a `solver` and so the `kernels`.
Both read the model through an `evaluator`. `kernels.layout` defines pieces, coordinates, segments
and encoded points.
"""
