"""The Numba decorators of this package. None enables `fastmath`, so rounding is predictable.

| Decorator | Called from | May allocate |
|---|---|---|
| `jit_entry_point`, `jit_ufunc` | Python | Yes |
| `jit_allocating` | Entry points and other allocating functions | Yes |
| `jit_kernel`, `jit_inline_kernel` | Any compiled function | No |

A function of the last two rows is compiled into its callers, and stays a plain function in Python.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, cast

from numba import njit, vectorize
from numba.core import event
from numba.extending import register_jitable

from suffice._utils.jit.linking import KernelCompiler

_KERNEL_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": KernelCompiler,
}


def jit_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from Python, with the GIL released, and cache it on disk."""
    decorator = partial(njit, nogil=True, no_cfunc_wrapper=True)
    return cast(Function, _compile_with_cache(decorator, function))


def jit_ufunc(function: Callable[[float], float]) -> Callable[[Any], Any]:
    """Compile a ufunc that applies `function`, compiled or not, to each float64 of an array."""
    python_function = getattr(function, "py_func", function)
    decorator = partial(vectorize, "float64(float64)")
    return cast(Callable[[Any], Any], _compile_with_cache(decorator, python_function))


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into its callers, without reference counting. It must not allocate."""
    return cast(Function, register_jitable(**_KERNEL_OPTIONS)(function))


def jit_inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that LLVM must inline, because a call would copy every array's header."""
    # Do not use Numba's own inline="always": with Numba 0.68 it miscompiles the tree search.
    return cast(Function, register_jitable(**_KERNEL_OPTIONS, forceinline=True)(function))


def jit_allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into callers that are not kernels. It may allocate and return arrays."""
    return cast(Function, register_jitable(function))


def notify_on_compile(callback: Callable[[], None]) -> AbstractContextManager[Any]:
    """Report that compilation has started.

    Parameters
    ----------
    callback
        Called at most once, when the first function that is not in the cache starts to compile.

    Returns
    -------
    context manager
        The scope in which compilation is reported.
    """
    call_once = cache(callback)

    class CompileListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            call_once()

        def on_end(self, _: Any) -> None:
            pass

    scope: AbstractContextManager[Any] = event.install_listener("numba:compile", CompileListener())
    return scope


def _compile_with_cache(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Apply `decorator` with a disk cache, or without one if no cache directory is writable."""
    try:
        return decorator(cache=True)(function)
    except RuntimeError:
        return decorator()(function)
