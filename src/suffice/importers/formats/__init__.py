"""Decoders for serialization formats, limited to the parts that model files use."""
