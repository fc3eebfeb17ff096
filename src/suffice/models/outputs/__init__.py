"""The mapping from a model's raw outputs to scores, classes and objectives."""
