"""One explanation problem for each question, with its sufficiency oracle and its 0-1 loss."""
