"""The cheapest plan on a network or a linear model."""
