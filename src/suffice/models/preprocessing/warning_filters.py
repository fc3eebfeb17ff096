"""Suppression of a library's warnings in the calling thread only.

Unless the interpreter runs with context-aware warnings, `warnings.catch_warnings` replaces the
filters of the whole process. It then hides the warnings of other threads, and overlapping calls can
leave all warnings disabled.
"""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_is_ignoring = ContextVar("is_ignoring_warnings", default=False)


class _ContextualCategory(type):
    """A metaclass whose classes match every warning inside `ignore_warnings`, and none outside."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        return _is_ignoring.get()


class _IgnoredWarning(Warning, metaclass=_ContextualCategory):
    """The category of the filter that `ignore_warnings` inserts."""


class _SharedFilterScope:
    """One `warnings.catch_warnings` block, which is open while any thread is inside it.

    Libraries call `catch_warnings` themselves, and overlapping calls restore each other's filters.
    The last thread to leave restores the original ones, so the calls need not be serialized.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_count = 0
        self._stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._active_count:
                self._stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", _IgnoredWarning)
            self._active_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_count -= 1
            if not self._active_count:
                self._stack.close()


_filter_scope = _SharedFilterScope()


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """Ignore the calling thread's warnings, such as those about missing feature names."""
    if sys.flags.context_aware_warnings:
        with warnings.catch_warnings(action="ignore"):
            yield
    else:
        with _is_ignoring.set(True), _filter_scope:
            yield
