"""The importer for XGBoost."""
