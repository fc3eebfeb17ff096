"""Algorithms on sets of features, which know nothing of models.

A set is a bitset: an `int` whose bit i stands for feature i. An algorithm sees a question only
through an `oracle.Oracle` or a `subset_selection.base.ErrorFunction`.
"""
