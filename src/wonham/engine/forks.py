"""A forked child has only the thread that forked, so a lock that another thread held would stay held for ever."""

import os
import threading
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

KERNEL_LOCK = threading.RLock()  # held while one of our kernels is compiled or loaded

# The caller may be compiling code of their own, and LLVM's lock is also taken when a compile's garbage is collected.
# Both names are private, so either may be gone.
_COMPILER_LOCKS: list[Any] = [KERNEL_LOCK]
for _name in ("numba.core.compiler_lock:global_compiler_lock", "llvmlite.binding.ffi:lib._lock"):
    with suppress(ImportError, AttributeError):
        _COMPILER_LOCKS.append(resolve_name(_name))


def guard_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_hold_compiler, after_in_parent=_free_compiler, after_in_child=_free_compiler)


def _hold_compiler() -> None:
    """Half a compile cannot be carried on, so a fork waits for its end."""
    for lock in _COMPILER_LOCKS:
        lock.__enter__()


def _free_compiler() -> None:
    for lock in reversed(_COMPILER_LOCKS):
        lock.__exit__(None, None, None)
