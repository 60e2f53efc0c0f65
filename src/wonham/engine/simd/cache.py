"""Machine code on disk, where a file that is damaged, stale or out of reach costs a compile and nothing else.

Numba's own cache numbers its files through an index. Two processes that compile at once can take the same number for
different signatures, and a later one then runs the wrong code. Here a file is named for its signature and its
processor, and opens with a digest.

Numba has no public way to save or load machine code. Its private names are therefore looked up only when they are
used, and any error in using them counts as a miss.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba

_DIGEST_BYTES = sha256().digest_size


class CodeCache:
    """Reads from any of Numba's folders, a read-only one too, and writes to the first that allows it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            # Numba would refresh the context, which imports SciPy and every overload. Loading needs only the runtime.
            rtsys.initialize(context)
            for path in self._paths(signature, context.codegen()):
                with suppress(OSError):
                    content = path.read_bytes()
                    if content[:_DIGEST_BYTES] == self._digest(payload := content[_DIGEST_BYTES:]):
                        return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            from numba.core.serialize import dumps

            if not compiled.library.has_dynamic_globals:  # those are addresses, which mean nothing in another process
                payload = dumps(compiled._reduce())
                _write_to_first(self._paths(signature, compiled.codegen), self._digest(payload) + payload)

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        from numba.core import caching
        from numba.core.serialize import dumps

        function, code = self._function, self._function.__code__
        enclosed = dumps([cell.cell_contents for cell in function.__closure__ or ()])
        source = function.__qualname__, code.co_firstlineno, code.co_code, enclosed
        key = source, signature, sys.implementation.cache_tag, codegen.magic_tuple()
        name = f"{Path(code.co_filename).stem}.{code.co_name}.{sha256(repr(key).encode()).hexdigest()[:24]}.nbc"
        places = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:
            places = [caching.UserProvidedCacheLocator]
        return [Path(place(function, code.co_filename).get_cache_path()) / name for place in places]

    def _digest(self, payload: bytes) -> bytes:
        """Covers the source file too, so a function without one is never cached: nothing would tell it is stale."""
        versions = f"{numba.__version__} {llvmlite.__version__}".encode()
        return sha256(versions + Path(self._function.__code__.co_filename).read_bytes() + payload).digest()


def _write_to_first(paths: list[Path], content: bytes) -> None:
    for path in paths:
        draft = path.with_suffix(f".{uuid4().hex[:12]}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(path)
            return
        except OSError:
            with suppress(OSError):
                draft.unlink()
