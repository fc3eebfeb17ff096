"""Fixtures for the importers' tests."""

import json

import pytest


@pytest.fixture
def save_model(tmp_path):
    """Return a function that writes bytes, text or a JSON document to one file."""

    def write_content(content, encoding="utf-8", newline="\n"):
        path = tmp_path / "model"
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            path.write_text(text, encoding, newline=newline)
        return path

    return write_content
