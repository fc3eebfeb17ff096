"""Library-independent representations of models: tree ensembles, networks and black boxes."""
