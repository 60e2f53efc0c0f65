"""`Streams`: a stream for each of many ids, saved in one file; and `load_stream`."""

from collections.abc import Hashable, Iterator, MutableMapping
from typing import Any, Self

import numpy as np

from wonham.common.arrays import FloatArray, frozen
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.pickling import Pickled
from wonham.common.schema import check_keys, naming
from wonham.data import DataLike
from wonham.errors import DataError, ModelError
from wonham.inference import Process, Rule, from_document, to_document
from wonham.results.stream import Stream, rule_document, rule_of


class Streams(Pickled, MutableMapping[Any, Stream]):
    """A mapping from ids to the streams of one model. Looking up a new id starts a stream for it.

    Make one with `HMM.streams` or `Alarm.streams`, or resume one with `load_stream`. An id is text, a number, or a
    tuple of those.

    Examples
    --------
    >>> fleet = wh.load("examples/weather.toml").streams()
    >>> fleet["north"].update("dirty").round(3)
    array([0.259, 0.593, 0.148])
    >>> list(fleet)
    ['north']
    """

    _kind = "Streams"

    def __init__(self, process: Process, lag: int = 0, rule: Rule | None = None) -> None:
        self._process, self._lag, self._rule = process, Stream(process, lag, rule).lag, rule
        self._streams: dict[Any, Stream] = {}

    def __getitem__(self, key: Hashable) -> Stream:
        if (stream := self._streams.get(key)) is None:
            if self._streams and self._process.dynamics.is_per_step:
                raise ModelError(
                    "A transition with a matrix for each row serves one stream. For several, use Switched."
                )
            stream = self._streams[_checked_id(key)] = Stream(self._process, self._lag, self._rule)
        return stream

    def __setitem__(self, key: Hashable, stream: Stream) -> None:
        if not isinstance(stream, Stream) or stream._process is not self._process or stream._rule is not self._rule:
            raise ModelError("A fleet takes only its own streams, or copies of them.")
        self._streams[_checked_id(key)] = stream

    def __delitem__(self, key: Hashable) -> None:
        del self._streams[key]

    def __contains__(self, key: object) -> bool:
        return key in self._streams

    def get(self, key: Hashable, default: Any = None) -> Any:
        """Return the stream of an id if it has one, without starting it.

        >>> print(wh.load("examples/weather.toml").streams().get("north"))
        None
        """
        return self._streams.get(key, default)

    def pop(self, key: Hashable, *default: Any) -> Any:
        """Take an id's stream out of the fleet, and return it.

        >>> print(wh.load("examples/weather.toml").streams().pop("north", None))
        None
        """
        return self._streams.pop(key, *default)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._streams)

    def __len__(self) -> int:
        return len(self._streams)

    def extend(self, data: DataLike) -> FloatArray:
        """Give each id's stream its rows. If any row is refused, no stream takes any.

        Parameters
        ----------
        data : Data
            Sequences with ids, as `Data.from_frame` or `wonham.read` makes with `by=`.

        Returns
        -------
        ndarray of shape (rows, states)
            The filtered probabilities, lined up with the rows as they were given.

        Examples
        --------
        >>> fleet = wh.load("examples/sensors.toml").streams()
        >>> fleet.extend(wh.read("examples/sensors.csv", by="sensor")).shape
        (60, 2)
        """
        rows = self._process.selected(data)
        if rows.keys is None:
            raise DataError("A fleet tells its streams apart by their ids. Name the id column with by= (--by).")
        parts = [rows.subset(slice(*rows.offsets[at : at + 2]), [at]) for at in range(rows.n_sequences)]
        found, before = [], {key: self._streams[key]._carry.document() for key in rows.keys if key in self}
        try:
            for key, part in zip(rows.keys, parts, strict=True):
                found.append(self[key].extend(part))
        except BaseException:
            for key in rows.keys[: len(found) + 1]:
                if key in before:
                    self._streams[key]._carry = Stream(self._process, self._streams[key].lag, self._rule)._carry
                    self._streams[key]._carry.restore(before[key])
                else:
                    self._streams.pop(key, None)
            raise
        return frozen(rows.in_callers_order(np.concatenate([np.empty((0, len(self._process.states))), *found])))

    def save(self, path: PathLike) -> None:
        """Write the model once, and every stream's state, to one file. `load_stream` goes on from it bit for bit.

        Parameters
        ----------
        path : str or path
            A name that ends in ``.json`` or ``.toml``.

        Examples
        --------
        >>> wh.load("examples/weather.toml").streams().save("fleet.json")
        """
        document = self._document()
        write_document(path, to_document(document.pop("process")) | document)

    def _document(self) -> dict[str, Any]:
        states = {"ids": list(self._streams), "states": [stream._carry.document() for stream in self.values()]}
        alarm = {} if self._rule is None else {"alarm": rule_document(self._process, self._rule)}
        return {"process": self._process, "streams": {"lag": self._lag} | states} | alarm

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        process, table = document["process"], document["streams"]
        check_keys(table, keys := ("lag", "ids", "states"), keys, "a fleet's streams")
        if not all(isinstance(table[key], list) for key in keys[1:]) or len(table["ids"]) != len(table["states"]):
            raise ModelError("ids and states must be lists with an entry for each stream.")
        fleet = cls(process, table["lag"], rule_of(process, document.get("alarm")))
        for key, state in zip(table["ids"], table["states"], strict=True):
            fleet[_checked_id(key)]._carry.restore(state)
        return fleet

    def __repr__(self) -> str:
        return f"Streams(ids={len(self)}, lag={self._lag})"


def _checked_id(key: Any) -> Any:
    """Return an id as a file can hold it."""
    parts = tuple(
        part.item() if isinstance(part, np.generic) else part
        for part in (key if isinstance(key, tuple | list) else [key])
    )
    if not all(isinstance(part, str | int) or (isinstance(part, float) and np.isfinite(part)) for part in parts):
        raise ModelError(f"A stream's id is {key!r:.60}; it must be text, a number, or a tuple of those.")
    return parts if isinstance(key, tuple | list) else parts[0]


def load_stream(path: PathLike) -> Any:
    """Resume a stream that `Stream.save` wrote, or a fleet of them that `Streams.save` wrote.

    Parameters
    ----------
    path : str or path
        A ``.json`` or ``.toml`` file.

    Returns
    -------
    Stream or Streams

    Examples
    --------
    >>> live = wh.load("examples/weather.toml").stream()
    >>> _ = live.extend(["dirty", "dirty"])
    >>> live.save("live.json")
    >>> wh.load_stream("live.json").steps
    2
    """
    document = read_document(path)
    with naming(path):
        state, fleet, alarm = (document.pop(key, None) for key in ("stream", "streams", "alarm"))
        if state is None and fleet is None:
            raise ModelError("It holds a model but no stream; open it with load.")
        parts = {"process": from_document(document), "state": state, "streams": fleet, "alarm": alarm}
        return (Streams if state is None else Stream)._from_document(parts)
