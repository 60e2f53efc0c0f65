"""Machine code on disk, where a file that is damaged, stale or out of reach costs a compile and nothing else.

Numba's own cache numbers its files through an index. Two processes that compile at once can take the same number for
different signatures, and a later one then runs the wrong code. Here a file is named for its signature and its
processor, and opens with a digest.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

_DIGEST_BYTES = sha256().digest_size


class CodeCache(caching.FunctionCache):
    """Reads from any of Numba's folders, a read-only one too, and writes to the first that allows it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_func, self._name, source = function, function.__qualname__, function.__code__.co_filename
        places = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:
            places = [caching.UserProvidedCacheLocator]
        self._folders = [Path(place(function, source).get_cache_path()) for place in places]
        self._cache_path = str(self._folders[0])
        try:
            self._stamp = numba.__version__.encode() + Path(source).read_bytes()
        except OSError:
            self._folders = []  # nothing would tell when the code is stale

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        code = self._py_func.__code__
        key = self._name, code.co_firstlineno, sys.implementation.cache_tag, self._index_key(signature, codegen)
        name = f"{Path(code.co_filename).stem}.{code.co_name}.{sha256(repr(key).encode()).hexdigest()[:24]}.nbc"
        return [folder / name for folder in self._folders]

    def _digest(self, payload: bytes) -> bytes:
        return sha256(self._stamp + payload).digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would refresh the context, which imports SciPy and every overload. Loading needs only the runtime.
        rtsys.initialize(context)
        for path in self._paths(signature, context.codegen()):
            try:
                content = path.read_bytes()
            except OSError:
                continue
            if content[:_DIGEST_BYTES] == self._digest(payload := content[_DIGEST_BYTES:]):
                return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses, which mean nothing in another process
            return
        payload = serialize.dumps(compiled._reduce())
        for path in self._paths(signature, compiled.codegen):
            draft = path.with_suffix(f".{uuid4().hex[:12]}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._digest(payload) + payload)
                draft.replace(path)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()
