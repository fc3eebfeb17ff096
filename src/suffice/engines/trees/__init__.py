"""The tree engine: exact bounds on tree ensembles, by branch and bound with dual decomposition.

1. `partitions` divides each feature into cells (`cells`), and `flattening` restates every split as
   a test on cells. `ensemble` holds the result.
2. `search` maximizes a linear objective with the `kernels`, and `nonlinear_search` reduces other
   objectives to linear ones.
3. `masking` and `leaf_distribution` give the outputs when free features are resampled.
4. `penalties` and `chains` add constraints to a search, and `recourse` finds the cheapest plan.
5. `engine` presents all of this as an `Engine`.
"""
