"""A compiler pipeline that optimizes a kernel only as part of the entry point that calls it.

Numba optimizes each function with all its callees and emits machine code for it, and then repeats
that work for its caller. Python never calls a compiled kernel, so its own machine code is unused.
Skipping it saves about 40% of the compile time.
"""

from typing import Any

import llvmlite.binding as llvm
from numba import version_info
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# This module and `handles` use private APIs, which the tests have checked up to Numba 0.68.
IS_NUMBA_TESTED = version_info.short <= (0, 68)


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A code library that can be linked into others, but has no machine code of its own."""

    _final_module: Any

    def _optimize_final_module(self) -> None:
        """Keep the IR for callers, and emit only the global variables that Numba later assigns."""
        self._finalized, module = True, self._final_module
        self._get_module_for_linking()
        names = [variable.name for variable in module.global_variables]
        lines = [f'@"{name}" = common global i8* null\n' for name in names if "NumbaEnv" in name]
        stub = llvm.parse_assembly("".join(lines))
        stub.triple, stub.data_layout = module.triple, module.data_layout
        self._final_module = stub


class _LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    """Numba's default pipeline, with a `_LinkOnlyLibrary`."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


KernelCompiler = _LinkOnlyCompiler if IS_NUMBA_TESTED else Compiler
