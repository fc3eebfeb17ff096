"""Conversion between users' tables and rows and the plain values of `suffice.space`.

A native table is a pandas or Polars frame, a 2-D array or a sparse matrix. Its columns are the
model's features, except that a one-hot group of columns is a single feature.
"""
