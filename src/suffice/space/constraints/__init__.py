"""Constraints, which remove impossible rows from a space.

`definitions` has what users write and records store. `relations` has the logic of each kind, over
feature indices, and a `ConstraintSet` combines those.
"""
