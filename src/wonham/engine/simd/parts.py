"""Compile the parts of kernels only as far as LLVM's intermediate form.

Numba would optimise each part and make machine code of it, although a part only ever runs inlined in a kernel that is
optimised as a whole. That is a fifth of the time of a first call. This uses private names of Numba's, and
`compiler` does without it if one is gone.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_OVERRIDDEN = "_optimize_final_module", "_finalize_final_module", "_get_module_for_linking"
IS_SUPPORTED = all(hasattr(JITCodeLibrary, name) for name in _OVERRIDDEN)


class _PartLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Set a copy aside for the kernels, and mark the functions of this one so that no code is made for them."""
        self._finalized = True
        if self._get_module_for_linking() is not self._final_module:
            for function in self._final_module.functions:
                if not function.is_declaration:
                    function.linkage = "available_externally"
        self._finalized = False
        super()._finalize_final_module()


class PartCompiler(Compiler):
    """Numba's own pipeline, with the library above."""

    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        super().__init__(typing, target, library or _PartLibrary(target.codegen(), "part"), *others)
