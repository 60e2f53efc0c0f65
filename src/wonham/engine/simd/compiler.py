"""Compile annotated functions with Numba, on first use, and keep the machine code on disk."""

import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from types import UnionType
from typing import Any, get_type_hints

import numba
from numba import types
from numba.core import event
from numba.extending import register_jitable

from wonham.engine.forks import KERNEL_LOCK, guard_forks
from wonham.engine.simd.cache import CodeCache
from wonham.engine.simd.primitives import Type
from wonham.engine.simd.vectors import LANES

_OPTIONS = {"error_model": "numpy"}
# Kernels allocate nothing, so they need no reference counting. Their parts inherit this.
_PRIVATE_OPTIONS = _OPTIONS | {"_nrt": False}
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


@cache
def _inline_options() -> dict[str, Any]:
    """An inlined function needs no wrapper for C, which is slow to compile. That option is undocumented."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True}
    with suppress(ImportError):
        from numba.core.cpu import CPUTargetOptions

        if hasattr(CPUTargetOptions, "no_cfunc_wrapper"):
            options |= {"no_cfunc_wrapper": True}
            from wonham.engine.simd.parts import IS_SUPPORTED, PartCompiler

            options |= {"pipeline_class": PartCompiler} if IS_SUPPORTED else {}
    return options


def inline[F: Callable[..., Any]](function: F) -> F:
    """Make a function callable from kernels, into which it is inlined."""
    register_jitable(**_inline_options())(function)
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
    """A checksum of the engine's source, any of which a kernel may have inlined."""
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


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Lift NUMBA_DISABLE_JIT for a while. People set it to debug their own code, and a kernel cannot run as Python."""
    with suppress(AttributeError):
        numba.config.reload_config()  # or the compiler would, and undo this if the environment has changed
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        # The cache watches only the function's own file. The name is part of its key, so let it cover the rest.
        function.__qualname__ += f"_{LANES}_{_engine_version():08x}{'_checked' if numba.config.BOUNDSCHECK else ''}"
        self.function = function
        self._built: dict[bool, Any] = {}  # keeps the machine code alive

    def _build(self, arguments: tuple[Type, ...]) -> Any:
        """Compile through Numba's public interface alone."""
        raise NotImplementedError

    def _build_cached(self, arguments: tuple[Type, ...]) -> Any:
        """Load the machine code, or compile and save it. This needs private names, which any release may change."""
        raise NotImplementedError

    def _compiled(self, optionals: bool = False) -> Any:
        """Built once, however many threads ask."""
        with KERNEL_LOCK, _jit_enabled(), event.install_listener("numba:run_pass", _NOTICE):
            if optionals not in self._built:
                arguments = tuple(_member_types(self.function, optionals))
                try:
                    self._built[optionals] = self._build_cached(arguments)
                except Exception:  # a fault in the function itself is raised again
                    self._built[optionals] = self._build(arguments)
            return self._built[optionals]


class Kernel(_Compiled):
    """A function that Python calls, as `kernel.run(...)`, and that releases the GIL.

    Its annotations are its signature. Calls skip Numba's dispatch, which would take longer than a short sequence
    does, so the caller answers for the arrays' types and for their being C-contiguous.
    """

    def _build(self, arguments: tuple[Type, ...]) -> Any:
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(self.function)
        return dispatcher, dispatcher.compile(arguments)

    def _build_cached(self, arguments: tuple[Type, ...]) -> Any:
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_PRIVATE_OPTIONS)(self.function)
        dispatcher._cache = CodeCache(self.function)
        return dispatcher, dispatcher.compile(arguments)

    @cached_property
    def run(self) -> Callable[..., Any]:
        """The entry point that takes None for every argument that may be None."""
        return self._entry(optionals=False)

    @cached_property
    def run_with_all(self) -> Callable[..., Any]:
        """The entry point that takes None for no argument."""
        return self._entry(optionals=True)

    def _entry(self, optionals: bool) -> Callable[..., Any]:
        _, entry = self._compiled(optionals)
        return entry


class Callback(_Compiled):
    """A function that kernels `call` by its address, so that one compiled recursion serves every emission family."""

    def _build(self, arguments: tuple[Type, ...]) -> Any:
        return numba.cfunc(types.void(*arguments), **_OPTIONS)(self.function)

    def _build_cached(self, arguments: tuple[Type, ...]) -> Any:
        from numba.core.ccallback import CFunc

        callback: Any = CFunc(self.function, (arguments, types.void), {}, _PRIVATE_OPTIONS)
        callback._cache = CodeCache(self.function)
        callback.compile()
        return callback

    @cached_property
    def address(self) -> int:
        return int(self._compiled().address)
