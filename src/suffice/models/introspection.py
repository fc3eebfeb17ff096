"""Checks that an object is an unmodified instance of a library's class, with known behavior."""

from collections.abc import Sequence
from typing import Any

PREDICT_METHODS = ("predict", "predict_proba", "decision_function")


def get_library_name(cls: type) -> str:
    """Return the top-level package that defines `cls`."""
    return cls.__module__.partition(".")[0]


def is_patched(instance: Any, methods: tuple[str, ...] = PREDICT_METHODS) -> bool:
    """Return whether an attribute of `instance` overrides one of its class's `methods`."""
    return any(name in getattr(instance, "__dict__", ()) for name in methods)


def get_sklearn_class_name(instance: Any) -> str | None:
    """Return the class name of an unpatched scikit-learn or imbalanced-learn object, else None."""
    if get_library_name(type(instance)) not in ("sklearn", "imblearn"):
        return None
    if is_patched(instance, ("transform", *PREDICT_METHODS)):
        return None
    return type(instance).__name__


def select_active_steps(steps: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Return the Pipeline steps that affect a prediction. A sampler affects only training."""
    return [
        (name, step)
        for name, step in steps
        if not (step is None or isinstance(step, str) or hasattr(step, "fit_resample"))
    ]
