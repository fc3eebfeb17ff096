"""Exact interventional Shapley values of tree ensembles."""
