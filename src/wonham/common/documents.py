"""JSON and TOML documents on disk, and files that are written whole or not at all."""

import errno
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
lazy import json
lazy import tomllib

lazy import msgspec

from wonham.errors import ModelError

PathLike = str | os.PathLike[str]

MOST_BYTES = 2**30
MOST_DEPTH = 64
_DESCRIPTORS = Path("/proc/self/fd")


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` once the block ends without an error."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # A device or a pipe must stay what it is.
            with target.open("wb") as file:
                yield file
        else:
            with _replacing(Path(os.path.realpath(target))) as file:
                yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    if target.exists() and not os.access(target, os.W_OK):  # renaming would pay no heed
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft, nameless = target.with_name(f".{os.urandom(8).hex()}.tmp"), _nameless_file(target.parent)
    try:
        with nameless or draft.open("xb") as file:
            if target.exists():
                os.chmod(file.fileno() if nameless else draft, target.stat().st_mode)  # noqa: PTH101
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # Only with a descriptor does Python use the system call that follows the link.
                os.link(_DESCRIPTORS / str(file.fileno()), draft, src_dir_fd=file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> BinaryIO | None:
    """One that vanishes even if the process is killed, where the system has such."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def read_document(path: PathLike) -> dict[str, Any]:
    """The mapping in a .json or .toml file."""
    kind = _kind(path)
    try:
        _check_size(Path(path).stat().st_size, path)
        text = Path(path).read_text(encoding="utf-8-sig")
        document = json.loads(text, object_pairs_hook=_without_repeats) if kind == "JSON" else tomllib.loads(text)
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid {kind}: {error!s:.200}.") from None
    except RecursionError:
        raise _too_deep(path) from None
    if not isinstance(document, dict):
        raise ModelError(f"{path} must hold an object of keys and values, not a {type(document).__name__}.")
    _check_depth(document, path)
    return document


def write_document(path: PathLike, mapping: Mapping[str, Any]) -> None:
    """Write a .json or .toml file with one matrix row a line. Keys whose value is None are left out."""
    kind = _kind(path)
    document = msgspec.to_builtins(mapping, enc_hook=lambda array: array.tolist())
    _check_depth(document, path)
    text = _json(document) if kind == "JSON" else "\n".join(_toml(document)).lstrip()
    _check_size(len(content := f"{text}\n".encode()), path)
    with write_atomically(path) as file:
        file.write(content)


def _kind(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Give the path of a .toml or .json file, not {path!r:.60}.")
    kind = Path(path).suffix[1:].upper()
    if kind not in ("JSON", "TOML"):
        raise ModelError(f"The file's name must end in .toml or .json, and {path!s:.300} does not.")
    return kind


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.60} is given twice")
    return table


def _check_size(size: int, path: PathLike) -> None:
    if size > MOST_BYTES:
        raise ModelError(f"{path} takes {size:,} bytes, and a model file at most {MOST_BYTES:,}.")


def _check_depth(document: dict[str, Any], path: PathLike) -> None:
    level: list[Any] = [document]
    for _ in range(MOST_DEPTH):
        groups = (group.values() if isinstance(group, dict) else group for group in level)
        level = [item for group in groups for item in group if type(item) in (dict, list, tuple)]
    if level:
        raise _too_deep(path)


def _too_deep(path: PathLike) -> ModelError:
    return ModelError(f"{path} nests lists and tables more than {MOST_DEPTH} deep, which is the limit.")


def _json(value: Any) -> str:
    if isinstance(value, dict):
        return _block("{}", [f"{_scalar(key)}: {_json(item)}" for key, item in value.items() if item is not None])
    return _array(value, _json) if isinstance(value, list | tuple) else _scalar(value)


def _toml(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    yield from _toml_pairs({key: value for key, value in table.items() if not isinstance(value, dict)})
    for key, value in table.items():
        if isinstance(value, dict):
            yield f"\n[{prefix}{_toml_key(key)}]"
            yield from _toml(value, f"{prefix}{_toml_key(key)}.")


def _toml_pairs(table: dict[str, Any]) -> list[str]:
    return [f"{_toml_key(key)} = {_toml_value(value)}" for key, value in table.items() if value is not None]


def _toml_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _scalar(key)


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_toml_pairs(value)) + "}"
    return _array(value, _toml_value) if isinstance(value, list | tuple) else _scalar(value)


def _array(items: list[Any] | tuple[Any, ...], spell: Callable[[Any], str]) -> str:
    cells = [spell(item) for item in items]
    nested = any(isinstance(item, list | tuple | dict) for item in items)
    return _block("[]", cells) if nested else f"[{', '.join(cells)}]"


def _block(brackets: str, lines: list[str]) -> str:
    body = ",\n".join(lines).replace("\n", "\n  ")
    return f"{brackets[0]}\n  {body}\n{brackets[1]}"


def _scalar(value: object) -> str:
    """JSON and TOML spell finite numbers, booleans and text alike, once DEL is escaped."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False).replace("\x7f", "\\u007f")
