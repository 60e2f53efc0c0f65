"""Compile annotated functions with Numba, on first use, and keep the machine code on disk."""

import sys
import threading
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_type_hints

import numba
from numba import types
from numba.core import event
from numba.extending import register_jitable

from wonham.engine.simd.primitives import Type
from wonham.engine.simd.vectors import LANES

_F = TypeVar("_F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


def inline(function: _F) -> _F:
    """A part of a kernel."""
    register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    return function


def _numba_type(annotation: Any, optionals: bool) -> Type:
    if isinstance(annotation, UnionType):
        return _numba_type(annotation.__args__[0], optionals) if optionals else types.none
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    return types.BaseTuple.from_types(_member_types(annotation, optionals), annotation)


def _member_types(annotated: Any, optionals: bool) -> list[Type]:
    hints = get_type_hints(annotated, include_extras=True)
    return [_numba_type(annotation, optionals) for name, annotation in hints.items() if name != "return"]


@cache
def _engine_version() -> int:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


class _Notice(event.Listener):
    """Tells someone at a terminal, once, why a call is slow. Loading from the cache raises no such event."""

    given = False

    def on_start(self, _: object) -> None:
        if not self.given and sys.stderr is not None and sys.stderr.isatty():
            print("wonham: compiling for this processor; it takes a few seconds, this once.", file=sys.stderr)
        self.given = True

    def on_end(self, _: object) -> None:
        pass


_NOTICE = _Notice()
_COMPILING = threading.RLock()


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba's cache watches only the function's own file. The name is part of its key, so let it cover the rest.
        function.__qualname__ += f"_{LANES}_{_engine_version():08x}{'_checked' if numba.config.BOUNDSCHECK else ''}"
        self.function = function

    def _compile(self, build: Callable[[tuple[Type, ...]], Any], optionals: bool = False) -> Any:
        with _COMPILING, event.install_listener("numba:run_pass", _NOTICE):
            return build(tuple(_member_types(self.function, optionals)))


class Kernel(_Compiled):
    """A function that Python calls, as `kernel.run(...)`, and that releases the GIL.

    Its annotations are its signature. Calls skip Numba's dispatch, which would take longer than a short sequence
    does, so the caller answers for the arrays' types and for their being C-contiguous.
    """

    @cached_property
    def _dispatcher(self) -> Any:
        return numba.njit(nogil=True, cache=True, no_cfunc_wrapper=True, **_OPTIONS)(self.function)

    @cached_property
    def run(self) -> Callable[..., Any]:
        """With None for the arguments that may be None."""
        return self._compile(self._dispatcher.compile)

    @cached_property
    def run_with_all(self) -> Callable[..., Any]:
        return self._compile(self._dispatcher.compile, optionals=True)


class Callback(_Compiled):
    """A function that kernels `call` by its address, so that one compiled recursion serves every emission family."""

    @cached_property
    def address(self) -> int:
        def build(arguments: tuple[Type, ...]) -> Any:
            self._code = numba.cfunc(types.void(*arguments), cache=True, **_OPTIONS)(self.function)
            return self._code.address

        return int(self._compile(build))
