"""Audits: an explanation of every decision in ranked lists, with a resumable log."""
