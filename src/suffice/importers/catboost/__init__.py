"""The importer for CatBoost."""
