"""JSON and TOML documents on disk, and files that are written whole or not at all."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from wonham.errors import ModelError

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` once the block ends without an error."""
    target = Path(path)
    if target.exists() and not target.is_file():  # A device or a pipe must stay what it is.
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            raise type(error)(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def read_document(path: PathLike) -> dict[str, Any]:
    """The mapping in a .json or .toml file."""
    import msgspec

    kind = _kind(path)
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        document = msgspec.json.decode(text) if kind == "JSON" else msgspec.toml.decode(text)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{path} is not valid {kind}: {error}.") from None
    if not isinstance(document, dict):
        raise ModelError(f"{path} must hold an object of keys and values, not a {type(document).__name__}.")
    return document


def write_document(path: PathLike, mapping: Mapping[str, Any]) -> None:
    """Write a .json or .toml file with one matrix row a line. Keys whose value is None are left out."""
    import msgspec

    kind = _kind(path)
    document = msgspec.to_builtins(mapping, enc_hook=lambda array: array.tolist())
    text = _json(document) if kind == "JSON" else "\n".join(_toml(document)).lstrip()
    with write_atomically(path) as file:
        file.write(f"{text}\n".encode())


def _kind(path: PathLike) -> str:
    kind = Path(path).suffix[1:].upper()
    if kind not in ("JSON", "TOML"):
        raise ModelError(f"The name of a model file must end in .toml or .json, and {path} does not.")
    return kind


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
    import json

    return json.dumps(value, ensure_ascii=False, allow_nan=False).replace("\x7f", "\\u007f")
