"""`Partitioned`: data that is known by the way to load each of its partitions."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.common.pickling import Pickled
from wonham.data.core import Data
from wonham.data.origin import Ledger
from wonham.data.partitioned.executors import Executor, Handle
from wonham.data.partitioned.layout import Layout, assembled, rows_by_number
from wonham.data.partitioned.survey import Survey, surveyed
from wonham.data.roles import Expected, Roles, as_remembered
from wonham.data.sequences import ranges
from wonham.errors import DataError

# The rows in a margin. Most filters forget their start in far fewer; those that do not cost a second pass.
OVERLAP = 1024
_LEAST_OVERLAP = 8
_ROWS_IN_MARGINS = 2**20  # of all the partitions, as far as the least overlap allows


class Contents(NamedTuple):
    keys: tuple[Any, ...] | None
    lengths: IntArray
    ends: Any = None  # [sequence, its earliest or its latest time]
    falls: bool = False  # whether every sequence's rows were given latest first
    reordered: str = ""


def _contents(data: Data) -> Contents:
    if data.times is None or data.times.dtype.kind not in "iufMm" or not data.n_rows:
        return Contents(data.keys, data.lengths)
    ends = data.times[np.c_[data.offsets[:-1], data.offsets[1:] - 1]]
    falls = data.reordered == "reversed" or data.lengths.max() == 1
    return Contents(data.keys, data.lengths, ends, falls, data.reordered)


def _run_backwards(contents: Sequence[Contents], sequences: IntArray) -> bool:
    """Whether the rows of every sequence run strictly backwards, from partition to partition as within each."""
    if not contents or not all(own.falls for own in contents):
        return False
    order = sequences.argsort(kind="stable")
    ends, is_link = np.concatenate([own.ends for own in contents])[order], np.diff(sequences[order]) == 0
    return bool(is_link.any() and (ends[1:, 1] < ends[:-1, 0])[is_link].all())


class Partitioned(Pickled):
    """Data that is not in this process's memory. A sequence may have rows in any number of partitions, in their order.

    `log_likelihood`, `fit`, `filter`, `smooth` and `viterbi` take it. Until then only its first rows are read.
    """

    roles: Roles | None = None  # those of the table's columns
    _reordered = ""

    def __init__(
        self,
        sources: Sequence[Handle],
        executor: Executor,
        lengths: Sequence[int] | None = None,
        roles: Roles | None = None,
    ) -> None:
        """Each source is a handle on a `Data`. If their `lengths` are given, together they are one sequence."""
        self.executor, self._sources, self._lengths = executor, sources, lengths
        self.roles = roles
        self._loaded: dict[object, list[Handle]] = {}
        self._parts: dict[tuple[object, int], list[Handle]] = {}

    @property
    def n_rows(self) -> int:
        return self.layout.n_rows

    @property
    def n_sequences(self) -> int:
        return self.layout.n_sequences

    @property
    def lengths(self) -> IntArray:
        return np.diff(self.layout.offsets)

    @property
    def n_partitions(self) -> int:
        return len(self._sources)

    @property
    def keys(self) -> tuple[Any, ...] | None:
        """The sequences' ids, in order of first appearance."""
        return None if self.layout.keys is None else tuple(self.layout.keys)

    @property
    def weights(self) -> FloatArray | None:
        return self.layout.weights

    @property
    def reordered(self) -> str:
        """How the rows were put in time order, as for a `Data`."""
        return self._reordered if self.layout.n_rows else ""

    def _contents_of(self, numbers: Iterable[int]) -> list[Contents]:
        loaded = self._load()
        return list(self.executor.gather([self.executor.defer(_contents, loaded[number]) for number in numbers]))

    def _all_contents(self) -> list[Contents]:
        """Known lengths spare a pass over the data, unless its first rows do not run forwards."""
        if self._lengths is not None:
            first = [number for number, length in enumerate(self._lengths) if length][:1]
            is_timed = self.roles is not None and self.roles.time
            if not is_timed or not any(own.falls or own.reordered for own in self._contents_of(first)):
                return [Contents(None, np.array([length])) for length in self._lengths]
        return self._contents_of(range(len(self._sources)))

    @cached_property
    def layout(self) -> Layout:
        ledger, segments, has_keys, filled = Ledger(), [np.empty((3, 0), np.int64)], False, []
        for number, own in enumerate(self._all_contents()):
            has_keys = own.keys is not None
            if own.lengths.sum():
                ledger.enter(own)
                filled.append(own)
                segments.append(np.array([np.full(len(own.lengths), number), ledger.numbers, own.lengths]))
        is_backwards = _run_backwards(filled, np.concatenate(segments, axis=1)[1])
        ways = {own.reordered for own in filled if own.lengths.max() > 1}
        self._reordered = "reversed" if is_backwards or ways == {"reversed"} else "sorted" * any(ways)
        partitions, sequences, lengths = np.concatenate(segments[::-1] if is_backwards else segments, axis=1)
        count, keys = (len(ledger.keys), ledger.keys) if has_keys else (1, None)
        return Layout(partitions, sequences, lengths, count, keys, is_backwards=is_backwards)

    def converted(self, function: Callable[[Data], Data]) -> "Partitioned":
        """With a function that keeps the rows applied to each partition."""
        sources = [self.executor.defer(function, source) for source in self._sources]
        return Partitioned(sources, self.executor, self._lengths, self.roles)

    def as_expected(self, expected: Expected) -> "Partitioned":
        """With the roles that a model remembers, where they differ from those that were found without it."""
        if self.roles is None or (roles := as_remembered(self.roles, expected)) is self.roles:
            return self
        return _AsExpected(self, expected, roles)

    def _load(self) -> list[Handle]:
        if (home := self.executor.home()) not in self._loaded:
            self._loaded = {home: self.executor.keep(self._sources)}
        return self._loaded[home]

    def parts(self, memory: int = 0) -> list[Handle]:
        """A `Part` for each partition that has rows, for a model that looks `memory` rows back."""
        affordable = _ROWS_IN_MARGINS // max(1, 2 * len(self.layout.senders))
        overlap = max(min(OVERLAP, max(_LEAST_OVERLAP, affordable)), memory + 1)
        if (key := (self.executor.home(), overlap)) not in self._parts:
            self._parts = {key: self.executor.keep(self._assembled(overlap)) if self.n_rows else []}
            self._loaded = {}
        return self._parts[key]

    def _assembled(self, overlap: int) -> list[Handle]:
        """Each partition sets aside the rows that are in others' margins, so no part needs another's whole data."""
        layout, executor, count = self.layout, self.executor, len(self.layout.numbers)
        loaded = self._load()
        sources, margins = [loaded[n] for n in layout.numbers], [layout.margins(n, overlap) for n in range(count)]
        wanted = [
            ranges(
                np.c_[own.starts - own.before, own.starts + own.lengths].ravel(), np.c_[own.before, own.after].ravel()
            )
            for own in margins
        ]
        holders, places = layout.locate(np.concatenate(wanted))
        lent = [np.unique(places[own]) for own in rows_by_number(holders, count)]
        lenders = [number for number in range(count) if len(lent[number])]
        edges = [executor.defer(partial(Data.bare_rows, rows=lent[number]), sources[number]) for number in lenders]
        kept = dict(zip(lenders, executor.keep(edges, small=True), strict=True))

        parts, cuts = [], np.cumsum([len(rows) for rows in wanted])[:-1]
        for source, own, holder, place in zip(
            sources, margins, np.split(holders, cuts), np.split(places, cuts), strict=True
        ):
            neighbours = np.unique(holder).tolist()
            picks = [np.searchsorted(lent[number], place[holder == number]) for number in neighbours]
            assemble = partial(assembled, own, picks, holder.argsort(kind="stable").argsort())
            parts.append(executor.defer(assemble, source, *(kept[number] for number in neighbours)))
        return parts

    @cached_property
    def survey(self) -> Survey:
        """What a fit needs to know of the whole, found in one pass."""
        if not self.n_rows:
            raise DataError("There is nothing to learn from: the data has no rows.")
        return surveyed(self.layout, self.executor, self.parts())

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> "Partitioned":
        return document["data"].as_expected(Expected(**document["expected"]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": {}, "_parts": {}}

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise DataError(
            "This needs data in memory. Partitions serve log_likelihood, fit, select, filter, smooth and viterbi."
        )

    def __repr__(self) -> str:
        return f"Partitioned(partitions={self.n_partitions})"


class _AsExpected(Partitioned):
    """Partitions with the roles that a model remembers. They are pickled as the original and those roles."""

    _kind = "Partitioned"

    def __init__(self, original: Partitioned, expected: Expected, roles: Roles) -> None:
        converted = original.converted(partial(Data.as_expected, expected=expected))
        super().__init__(converted._sources, original.executor, original._lengths, roles)
        self._original, self._expected = original, expected

    def _document(self) -> dict[str, Any]:
        return {"data": self._original, "expected": self._expected._asdict()}
