"""Text for audits: the printed summary, and the sections that the page shares with it."""

from suffice.rendering.text.audit.summary import render_audit

__all__ = ["render_audit"]
