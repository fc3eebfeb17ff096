"""The user-facing classes, `Explainer` and `Question`, and the table of answer kinds."""
