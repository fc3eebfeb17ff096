"""The Numba utilities: the disk cache, and the check of the handles' memory layout."""

import pytest

from suffice._utils.jit import handles
from suffice._utils.jit.decorators import jit_entry_point
from suffice.exceptions import ExecutionError


def test_jit_entry_point_compiles_without_cache_directory():
    namespace = {}
    # Numba finds no cache directory for a function without a source file.
    exec("def double_value(x): return 2 * x", namespace)
    assert jit_entry_point(namespace["double_value"])(21) == 42


def test_validate_handle_layout_accepts_installed_numba():
    handles.validate_handle_layout()


@pytest.mark.parametrize(
    "read_probe",
    [lambda _: (True, 0.5, True, 1.5, 3, 7), lambda handle: handle.removed_attribute],
    ids=["wrong value", "changed API"],
)
def test_validate_handle_layout_rejects_incompatible_numba(monkeypatch, read_probe):
    monkeypatch.setattr(handles, "_read_probe", read_probe)
    with pytest.raises(ExecutionError, match=r"Numba \S+ is incompatible"):
        handles.validate_handle_layout()
