"""A named tuple of arrays that stays in native memory, and that kernels pass as one pointer.

Numba otherwise passes each field of each array as a separate argument. With dozens of arrays, those
arguments take most of LLVM's compile time.

The pointer relies on the memory layout of a Numba `StructRef`, which is private. On a Numba release
that has not been tested, importing this module checks that layout.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.experimental import structref
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from suffice._utils.jit.decorators import jit_entry_point
from suffice._utils.jit.linking import IS_NUMBA_TESTED
from suffice.exceptions import ExecutionError


@structref.register
class _HandleType(types.StructRef):  # type: ignore[misc]
    """The Numba type of `TupleHandle`."""


class TupleHandle(structref.StructRefProxy):  # type: ignore[misc]
    """A reference that keeps a named tuple and its arrays alive. The tuple is immutable."""


structref.define_proxy(TupleHandle, _HandleType, ["content"])


@jit_entry_point
def create_handle(content: Any) -> Any:
    """Return a `TupleHandle` to the named tuple `content`, whose arrays are shared, not copied."""
    return TupleHandle(content)


class _PointerType(types.Type):  # type: ignore[misc]
    """The Numba type of a borrowed pointer to a named tuple of type `target`."""

    def __init__(self, target: Any) -> None:
        super().__init__(f"pointer({target})")
        self.target = target


@register_model(_PointerType)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    """The LLVM representation of `_PointerType`."""

    def __init__(self, manager: Any, pointer_type: _PointerType) -> None:
        llvm_type = manager.lookup(pointer_type.target).get_value_type().as_pointer()
        super().__init__(manager, pointer_type, llvm_type)


@intrinsic  # type: ignore[untyped-decorator]
def dereference_handle(_: Any, handle: Any) -> Any:
    """Return, in compiled code, a pointer to the tuple. It is valid while `handle` is alive."""
    pointer_type = _PointerType(handle.field_dict["content"])

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        proxy = cgutils.create_struct_proxy(handle)(context, builder, value=arguments[0])
        address = context.nrt.meminfo_data(builder, proxy.meminfo)
        return builder.bitcast(address, context.get_value_type(pointer_type))

    return pointer_type(handle), generate_code


@infer_getattr
class _PointerAttributes(AttributeTemplate):  # type: ignore[misc]
    """The types of a pointer's attributes. A nested named tuple is again a pointer."""

    key = _PointerType

    def generic_resolve(self, pointer_type: _PointerType, name: str) -> Any:
        field_type = pointer_type.target[pointer_type.target.fields.index(name)]
        return _PointerType(field_type) if isinstance(field_type, types.NamedTuple) else field_type


@lower_getattr_generic(_PointerType)  # type: ignore[untyped-decorator]
def _lower_pointer_getattr(
    context: Any, builder: Any, pointer_type: _PointerType, pointer: Any, name: str
) -> Any:
    """Generate the code that reads the attribute `name` through `pointer`."""
    index = pointer_type.target.fields.index(name)
    field_type = pointer_type.target[index]
    address = cgutils.gep_inbounds(builder, pointer, 0, index)
    if isinstance(field_type, types.NamedTuple):
        return address
    value = _load_invariant(builder, address)
    if context.enable_nrt:
        context.nrt.incref(builder, field_type, value)
    return value


def _load_invariant(builder: Any, address: Any) -> Any:
    """Load a value one scalar at a time, each marked invariant so that LLVM can hoist it."""
    llvm_type = address.type.pointee
    if not hasattr(llvm_type, "elements"):
        value = builder.load(address)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    value = llvm_type(None)
    for index in range(len(llvm_type.elements)):
        element = _load_invariant(builder, cgutils.gep_inbounds(builder, address, 0, index))
        value = builder.insert_value(value, element, index)
    return value


class _Probe(NamedTuple):
    """A tuple with each kind of field that kernels read through a handle."""

    flag: bool
    number: float
    content: Any  # an array, or another `_Probe`


@jit_entry_point
def _read_probe(handle: Any) -> tuple[Any, ...]:
    """Return the fields of two nested `_Probe` tuples."""
    outer = dereference_handle(handle)
    inner = outer.content
    return outer.flag, outer.number, inner.flag, inner.number, len(inner.content), inner.content[-1]


def validate_handle_layout() -> None:
    """Check that compiled code reads through a handle what Python has stored in it.

    Raises
    ------
    ExecutionError
        If the installed Numba cannot compile handles, or lays them out differently.
    """
    message = (
        f"Numba {numba.__version__} is incompatible with this version of suffice. "
        "Upgrade suffice, or install Numba 0.68."
    )
    probe = _Probe(True, 0.5, _Probe(False, 1.5, np.array([5, 6, 7])))
    try:
        actual = _read_probe(create_handle(probe))
    except Exception as error:
        raise ExecutionError(message) from error
    if actual != (True, 0.5, False, 1.5, 3, 7):
        raise ExecutionError(message)


if not IS_NUMBA_TESTED:
    validate_handle_layout()
