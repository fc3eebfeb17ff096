"""The importer for LightGBM."""
