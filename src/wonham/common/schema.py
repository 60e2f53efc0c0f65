"""Checking the keys of a document that a user may have typed."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
lazy from difflib import get_close_matches

from wonham.errors import ModelError


def suggestion(given: str, known: Collection[str]) -> str:
    close = get_close_matches(given[:60].lower(), known, 1)
    return f" Did you mean {close[0]!r}?" if close else f" The choices are {', '.join(known)}."


def check_keys(document: Any, known: Collection[str], required: Iterable[str], what: str) -> None:
    if not isinstance(document, dict):
        raise ModelError(f"{what.capitalize()} must be a table of keys and values, not {document!r:.60}.")
    for key in document:
        if key not in known:
            raise ModelError(f"{key!r:.60} is not a key of {what}.{suggestion(key, known) if known else ''}")
    for key in required:
        if key not in document:
            raise ModelError(f"{what.capitalize()} needs the key {key!r}.")


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Say which file a ModelError is about."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None
