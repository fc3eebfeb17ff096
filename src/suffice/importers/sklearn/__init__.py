"""The importers for scikit-learn estimators, their wrappers and skops files."""
