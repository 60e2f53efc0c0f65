"""A model as a document of keys and values, which is what a model file holds."""

from typing import Any

from wonham.emissions import Emission
from wonham.errors import ModelError
from wonham.process import Process
from wonham.schema import check_keys
from wonham.transitions import Fixed

VERSION = 1
_KEYS = ("version", "states", "initial", "before", "transition", "end", "emission")


def to_document(process: Process) -> dict[str, Any]:
    return {
        "version": VERSION,
        "states": process.states.names,
        "initial": None if process.is_stationary or process.before is not None else process.initial,
        "before": process.before,
        "transition": process.dynamics.matrix,
        "end": process.dynamics.end,
        "emission": process.emission.document(),
    }


def from_document(document: dict[str, Any]) -> Process:
    # A file written by hand may leave the version out, and is then of the first.
    version = document.get("version", 1)
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ModelError(f"The file's version is {version!r}, and this wonham reads up to {VERSION}. Upgrade wonham.")
    check_keys(document, _KEYS, ["transition", "emission"], "a model")
    dynamics = Fixed(document["transition"], document.get("end"))
    emission = Emission.from_document(document["emission"])
    return Process(dynamics, emission, *map(document.get, ("states", "initial", "before")))
