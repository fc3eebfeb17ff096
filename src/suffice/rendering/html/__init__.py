"""Self-contained HTML pages, and their Jinja templates."""
