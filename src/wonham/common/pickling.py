"""Pickles that name no module or private class of ours, so that they still open after the code has been rearranged."""

from functools import cache
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self, SupportsIndex

from wonham import _unpickle
from wonham.errors import ModelError

VERSION = 1
# A kind is the name of its class on one of these faces.
_FACES = (
    "parameters",
    "formulas",
    "emissions",
    "chains",
    "data",
    "data.files",
    "inference",
    "results",
    "learn",
    "show",
    "model",
    "selection",
    "alignment",
)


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


class _ClassName(NamedTuple):
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, ("class", VERSION, {"name": self.name})


def with_classes_by_name(value: Any) -> Any:
    """For a document: our classes, such as `Gaussian` among a fit's options, are pickled by their public names."""
    if type(value) in (list, tuple):
        return type(value)(map(with_classes_by_name, value))
    if type(value) is dict:
        return {key: with_classes_by_name(item) for key, item in value.items()}
    is_ours = isinstance(value, type) and value.__module__.startswith("wonham.") and _find(value.__name__) is value
    return _ClassName(value.__name__) if is_ours else value


@cache
def _find(name: str) -> Any:
    found = (getattr(import_module(f"wonham.{face}"), name, None) for face in _FACES)
    return next((kind for kind in found if hasattr(kind, "_from_document")), None)


def restore(kind: str, version: int, document: dict[str, Any]) -> Any:
    """The object that a document stands for."""
    if version > VERSION:
        raise ModelError(f"The pickle's version is {version}, and this wonham reads up to {VERSION}. Upgrade wonham.")
    if (found := _find(name := document["name"] if kind == "class" else kind)) is None:
        raise ModelError(f"The pickle holds a {name}, which this wonham does not know. Upgrade wonham.")
    return found if kind == "class" else found._from_document(document)
