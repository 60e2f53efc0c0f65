"""`Data` from the columns of a frame."""

from typing import Any

from wonham.data import frames, gather, sequences
from wonham.data.core import Data
from wonham.data.origin import Origin
from wonham.errors import DataError


def from_origin(native: Any, origin: Origin, **roles: Any) -> Data:
    """`roles` are the keywords of `Data.from_frame`. A reader's `origin` knows each row's file and line."""
    frame = frames.wrapped(native)
    named = frames.assigned(frame, roles)
    data = object.__new__(Data)
    data.values, data.levels = gather.frame_table(frame, named["columns"])
    data.columns = tuple(named["columns"])
    data.origin = origin._replace(
        backend=frame.implementation.value,
        index=frame.to_native().index if frame.implementation.is_pandas_like() else None,
        kept={name: frame.get_column(name).to_native() for name in named["by"] + named["time"]},
        ids=tuple(named["by"]),
        has_times=bool(named["time"]),
    )
    if named["by"]:
        group(data, {name: frames.series_channel(frame.get_column(name)) for name in named["by"]})
    if origin.ledger is not None:
        data.earlier = origin.ledger.enter(data)
    extras = [frame[:, [frame.columns.index(name) for name in named[role]]] for role in ("time", "inputs", "label")]
    data._annotate(*(extra.to_native() if extra.columns else None for extra in extras))
    return data


def group(data: Data, ids: dict[Any, Any]) -> None:
    """Store the rows that agree in their ids together, as sequences."""
    for name, (values, levels) in ids.items():
        absent = values != values if levels is None else values == len(levels)
        if absent.any():
            raise DataError(f"The id in column {name!r} is missing at {data.place(absent.argmax())}.")
    data.keys, data.lengths, data.order = sequences.grouped(list(ids.values()))
    data.n_sequences = len(data.keys)
    data.values = data._stored(data.values, "observations")
