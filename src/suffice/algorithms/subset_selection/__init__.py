"""Searches for a small set of features with a low error: a probabilistic explanation.

This is Problem 1 of Bounia and Koriche, "Approximating Probabilistic Explanations via Supermodular
Minimization", 2023: minimize the error over the subsets of `within`, up to a size limit.
"""
