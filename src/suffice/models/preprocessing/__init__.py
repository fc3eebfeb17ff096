"""The mapping from the user's features to a model's inputs: Pipeline steps and one-hot groups."""
