"""Compile annotated functions with Numba, on first use, and keep the machine code on disk."""

import sys
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, Union, get_origin, get_type_hints

import numba
from numba import types
from numba.core import event
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from wonham.engine.forks import guard_forks
from wonham.engine.simd.cache import CodeCache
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
    if get_origin(annotation) in (Union, UnionType):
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
guard_forks()


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        # The cache watches only the function's own file. The name is part of its key, so let it cover the rest.
        function.__qualname__ += f"_{LANES}_{_engine_version():08x}{'_checked' if numba.config.BOUNDSCHECK else ''}"
        self.function = function
        self._built: dict[bool, Any] = {}  # keeps the machine code alive

    def _build(self, arguments: tuple[Type, ...]) -> Any:
        raise NotImplementedError

    def _compiled(self, optionals: bool = False) -> Any:
        """Built once, however many threads ask."""
        with global_compiler_lock, event.install_listener("numba:run_pass", _NOTICE):
            if optionals not in self._built:
                self._built[optionals] = self._build(tuple(_member_types(self.function, optionals)))
            return self._built[optionals]


class Kernel(_Compiled):
    """A function that Python calls, as `kernel.run(...)`, and that releases the GIL.

    Its annotations are its signature. Calls skip Numba's dispatch, which would take longer than a short sequence
    does, so the caller answers for the arrays' types and for their being C-contiguous.
    """

    def _build(self, arguments: tuple[Type, ...]) -> Any:
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(self.function)
        dispatcher._cache = CodeCache(self.function)
        dispatcher.compile(arguments)
        return dispatcher

    @cached_property
    def run(self) -> Callable[..., Any]:
        """With None for the arguments that may be None."""
        return self._entry(optionals=False)

    @cached_property
    def run_with_all(self) -> Callable[..., Any]:
        return self._entry(optionals=True)

    def _entry(self, optionals: bool) -> Callable[..., Any]:
        (compiled,) = self._compiled(optionals).overloads.values()
        return compiled.entry_point


class Callback(_Compiled):
    """A function that kernels `call` by its address, so that one compiled recursion serves every emission family."""

    def _build(self, arguments: tuple[Type, ...]) -> Any:
        callback: Any = CFunc(self.function, (arguments, types.void), {}, _OPTIONS)
        callback._cache = CodeCache(self.function)
        callback.compile()
        return callback

    @cached_property
    def address(self) -> int:
        return int(self._compiled().address)
