"""Engines: for each model type, its outputs at points, and bounds on their maximum over a box.

`base` defines the interface, and `registry.create_engine` chooses the implementation.
"""
