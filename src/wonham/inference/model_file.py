"""A model as a document of keys and values, which is what a model file holds."""

from typing import Any

from wonham.chains import Dynamics, dynamics_of
from wonham.common.schema import check_keys
from wonham.data import takes_positions
from wonham.emissions import Emission
from wonham.errors import ModelError
from wonham.inference.process import REMEMBERED, Process
from wonham.parameters import POSITIVE, numbers

VERSION = 1
_TOP_KEYS = ("version", "states", "initial", "before", "transition", "end")
_KEYS = (*_TOP_KEYS, "emission", *REMEMBERED)


def to_document(process: Process) -> dict[str, Any]:
    """The contents of a model file."""
    return {
        "version": VERSION,
        "states": process.states.names,
        "initial": process.start.initial,
        "before": process.start.before,
        "transition": process.dynamics.document(),
        "end": None if process.dynamics.has_own_start else process.dynamics.end,  # such a chain has its own end too
        **process.remembered,
        "emission": process.emission.document(),
    }


def from_document(document: dict[str, Any]) -> Process:
    """Check the contents of a model file, and build the model."""
    # A file written by hand may leave the version out, and is then of the first.
    version = document.get("version", 1)
    if type(version) is not int or version < 1:
        raise ModelError(f"version is {version!r:.60}; it must be a whole number without quotes, such as {VERSION}.")
    if version > VERSION:
        raise ModelError(f"The file's version is {version}, and this wonham reads up to {VERSION}. Upgrade wonham.")
    if isinstance(table := document.get("emission"), dict) and (strays := [key for key in _TOP_KEYS if key in table]):
        raise ModelError(f"{strays[0]} is inside the emission's table. It is the model's, so put it above [emission].")
    if "result" in document and "emission" not in document:
        raise ModelError("This file holds many fits, and not a model. Open it with wonham.load_fit (wonham each).")
    if "words" in document and "emission" not in document:
        raise ModelError("This file holds a lexicon, and not a model. Open it with wonham.load_lexicon.")
    check_keys(document, _KEYS, ["transition", "emission"], "a model")
    transition = document["transition"]
    dynamics = dynamics_of(
        Dynamics.from_document(transition) if isinstance(transition, dict) else transition, document.get("end")
    )
    emission = Emission.from_document(document["emission"])
    process = Process(dynamics, emission, *map(document.get, ("states", "initial", "before")))
    process = process.with_transform(document.get("transform"))
    if (interval := document.get("step_interval")) is not None:
        if not takes_positions(process.transform):
            raise ModelError("step_interval is for a model whose transform makes steps.")
        process.step_interval = float(numbers(interval, "step_interval", POSITIVE, [0], "a number"))
    process.columns = _column_names(document, "columns")
    process.id_columns = _column_names(document, "id_columns")
    process.time_column = document.get("time_column")
    if not isinstance(process.time_column, str | None):
        raise ModelError(f"time_column is {process.time_column!r:.60}; it must be a name.")
    process.input_columns = _column_names(document, "input_columns") or process.input_columns
    process.input_shifts = _shifts(document.get("input_shifts"), process.input_columns)
    return process


def _column_names(document: dict[str, Any], key: str) -> tuple[str, ...] | None:
    names = document.get(key)
    if names is not None and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ModelError(f"{key} is {names!r:.60}; it must be a list of names.")
    return tuple(names) if names else None


def _shifts(shifts: Any, names: tuple[str, ...] | None) -> tuple[int, ...] | None:
    if shifts is None:
        return None
    are_counts = isinstance(shifts, list) and all(type(rows) is int and rows >= 0 for rows in shifts)
    if not are_counts or (names and len(shifts) != len(names)):
        raise ModelError(f"input_shifts is {shifts!r:.60}; it must list a whole number of rows for each input.")
    return tuple(shifts) if any(shifts) else None
