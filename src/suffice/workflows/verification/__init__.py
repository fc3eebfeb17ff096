"""Verification: proving a record again from the model, trusting none of its conclusions."""
