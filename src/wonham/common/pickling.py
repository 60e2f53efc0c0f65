"""Pickles that name no module or private class of ours, so that they still open after the code has been rearranged."""

from importlib import import_module
from typing import Any, ClassVar, Self, SupportsIndex

from wonham import _unpickle
from wonham.errors import ModelError

VERSION = 1
# A kind is the name of its class on one of these faces.
_FACES = "data", "inference", "results", "learn", "show", "model", "selection", "sklearn"


class Pickled:
    """An object that is pickled as its kind, a version and a document.

    A document is a dict of built-in values, NumPy arrays, the user's own objects and other `Pickled` objects. A
    subclass that sets no `_kind` of its own is pickled in the ordinary way, which is enough to reach a worker.
    """

    __slots__ = ()
    _kind: ClassVar[str]

    def _document(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        raise NotImplementedError

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if "_kind" not in vars(type(self)):
            return super().__reduce_ex__(protocol)
        return _unpickle, (self._kind, VERSION, self._document())


def restore(kind: str, version: int, document: dict[str, Any]) -> Any:
    """The object that a document stands for."""
    if version > VERSION:
        raise ModelError(f"The pickle's version is {version}, and this wonham reads up to {VERSION}. Upgrade wonham.")
    for face in _FACES:
        if (found := getattr(import_module(f"wonham.{face}"), kind, None)) is not None:
            return found._from_document(document)
    raise ModelError(f"The pickle holds a {kind}, which this wonham does not know. Upgrade wonham.")
