"""A forked child has only the thread that forked, so a lock that another thread held would stay held for ever."""

import os
import sys
import threading
from functools import cached_property

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

# LLVM's own lock is also taken outside any compile, when the garbage of one is collected.
_COMPILER_LOCKS = global_compiler_lock, ffi.lib._lock


def guard_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_hold_compiler, after_in_parent=_free_compiler, after_in_child=_free_compiler)
        if sys.version_info < (3, 12):
            os.register_at_fork(after_in_child=_free_cached_properties)


def _hold_compiler() -> None:
    """Half a compile cannot be carried on, so a fork waits for its end."""
    for lock in _COMPILER_LOCKS:
        lock.__enter__()


def _free_compiler() -> None:
    for lock in reversed(_COMPILER_LOCKS):
        lock.__exit__(None, None, None)


def _free_cached_properties() -> None:
    """In Python 3.11 each has one lock for all the instances of its class."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("wonham.") and module]
    for kind in {item for module in modules for item in vars(module).values() if isinstance(item, type)}:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()
