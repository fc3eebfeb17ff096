"""The choice of an engine by model type."""

import subprocess
import sys

import pytest

from suffice.engines.registry import create_engine


def test_create_engine_rejects_unregistered_type():
    with pytest.raises(TypeError, match="No engine is registered for `model` of type str"):
        create_engine("model", None, None)


def test_registry_imports_no_engine():
    code = "import sys, suffice.engines.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "suffice.engines.registry" in modules
    for package in ("trees", "networks", "black_box"):
        assert f"suffice.engines.{package}" not in modules
