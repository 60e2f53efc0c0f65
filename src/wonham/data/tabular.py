"""`Data` from the columns of a frame."""

from typing import Any

from wonham.data import frames, gather, sequences
from wonham.data.core import Data
from wonham.data.origin import Origin
from wonham.data.rows import blank
from wonham.errors import DataError


def from_origin(native: Any, origin: Origin, **roles: Any) -> Data:
    """`roles` are the keywords of `Data.from_frame`. A reader's `origin` knows each row's file and line."""
    frame = frames.Frame(native)
    named = frames.assigned(frame, roles)
    data = blank(Data)
    data.values, data.levels = gather.frame_table(frame, named["columns"])
    data.columns = tuple(named["columns"])
    data.origin = origin._replace(
        backend=frame.library.name,
        index=frame.index,
        kept={name: frame[name] for name in named["by"] + named["time"]},
        ids=tuple(named["by"]),
        has_times=bool(named["time"]),
    )
    if named["by"]:
        group(data, {name: frame.channel(name) for name in named["by"]})
    if origin.ledger is not None:
        data.earlier = origin.ledger.enter(data)
    times, labels = (frame[named[role][0]] if named[role] else None for role in ("time", "label"))
    data.annotate(times, {name: frame[name] for name in named["inputs"]} or None, labels)
    return data


def group(data: Data, ids: dict[Any, Any]) -> None:
    """Store the rows that agree in their ids together, as sequences."""
    for name, (values, levels) in ids.items():
        absent = values != values if levels is None else values == len(levels)
        if absent.any():
            raise DataError(f"The id in column {name!r} is missing at {data.place(absent.argmax())}.")
    data.keys, data.lengths, data.order = sequences.grouped(list(ids.values()))
    data.n_sequences = len(data.keys)
    data.values = data.in_stored_order(data.values, "observations")
