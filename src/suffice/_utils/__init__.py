"""Utilities that know nothing of models or explanations."""
