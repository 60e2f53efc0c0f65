"""`Partitioned`, which holds the way to load each partition of some data and not its rows."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.common.pickling import Pickled
from wonham.data.core import Data
from wonham.data.origin import SequenceCarry
from wonham.data.partitioned.executors import Executor, Handle
from wonham.data.partitioned.layout import SegmentMap, assembled, rows_by_number
from wonham.data.partitioned.survey import Survey, surveyed
from wonham.data.roles import RememberedRoles, Roles, as_remembered
from wonham.data.sequences import ranges
from wonham.errors import DataError

# The rows in a margin. Most filters forget their start in far fewer; those that do not cost a second pass.
OVERLAP = 1024
_LEAST_OVERLAP = 8
_ROWS_IN_MARGINS = 2**20  # of all the partitions, as far as the least overlap allows


class Contents(NamedTuple):
    """The sequences that one partition holds."""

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
    if not contents or not all(part.falls for part in contents):
        return False
    order = sequences.argsort(kind="stable")
    ends, is_link = np.concatenate([part.ends for part in contents])[order], np.diff(sequences[order]) == 0
    return bool(is_link.any() and (ends[1:, 1] < ends[:-1, 0])[is_link].all())


class Partitioned(Pickled):
    """Data that is too large for memory, and is read a partition at a time.

    Get one from `wonham.scan` or `Data.from_dask`, which read only the first rows. It can be given to `fit`, `select`,
    `log_likelihood`, `filter`, `smooth` and `viterbi`. A sequence may have rows in any number of partitions.

    Examples
    --------
    >>> parts = wh.scan(np.zeros(1000), rows=400)
    >>> parts
    Partitioned(partitions=3)
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0.0, 3.0], [1.0, 1.0]))
    >>> model.filter(parts).probabilities.shape
    (1000, 2)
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
        # Each source is a handle on a `Data`. If their `lengths` are given, together they are one sequence.
        self.executor, self._sources, self._lengths = executor, sources, lengths
        self.roles = roles
        self._loaded: dict[object, list[Handle]] = {}
        self._parts: dict[tuple[object, int], list[Handle]] = {}

    @property
    def n_rows(self) -> int:
        """The number of rows in all the partitions. Counting them may take a pass over the data.

        >>> wh.scan(np.zeros(1000), rows=400).n_rows
        1000
        """
        return self.layout.n_rows

    @property
    def n_sequences(self) -> int:
        """The number of sequences.

        >>> wh.scan(np.zeros(1000), rows=400).n_sequences
        1
        """
        return self.layout.n_sequences

    @property
    def lengths(self) -> IntArray:
        """The number of rows in each sequence, of shape (S,).

        >>> wh.scan(np.zeros(1000), rows=400).lengths.tolist()
        [1000]
        """
        return np.diff(self.layout.offsets)

    @property
    def n_partitions(self) -> int:
        """The number of partitions.

        >>> wh.scan(np.zeros(1000), rows=400).n_partitions
        3
        """
        return len(self._sources)

    @property
    def keys(self) -> tuple[Any, ...] | None:
        """The id of each sequence in order of first appearance, or None if they have no ids.

        >>> wh.scan(np.zeros(1000), rows=400).keys is None
        True
        """
        return None if self.layout.keys is None else tuple(self.layout.keys)

    @property
    def weights(self) -> FloatArray | None:
        """The weight of each sequence, of shape (S,), or None if all count alike.

        >>> wh.scan(np.zeros(1000), rows=400).weights is None
        True
        """
        return self.layout.weights

    @property
    def reordered(self) -> str:
        """How the rows were put in time order, as for a `Data`."""
        return self._reordered if self.layout.n_rows else ""

    def _contents_of(self, numbers: Iterable[int]) -> list[Contents]:
        loaded = self._load()
        return list(self.executor.gather([self.executor.defer(_contents, loaded[number]) for number in numbers]))

    def _all_contents(self) -> list[Contents]:
        """Return each partition's contents. Known lengths spare a pass, unless the first rows do not run forwards."""
        if self._lengths is not None:
            first = [number for number, length in enumerate(self._lengths) if length][:1]
            is_timed = self.roles is not None and self.roles.time
            if not is_timed or not any(contents.falls or contents.reordered for contents in self._contents_of(first)):
                return [Contents(None, np.array([length])) for length in self._lengths]
        return self._contents_of(range(len(self._sources)))

    @cached_property
    def layout(self) -> SegmentMap:
        """Which partition holds which rows of which sequence."""
        sequence_carry, segments, has_keys, filled = SequenceCarry(), [np.empty((3, 0), np.int64)], False, []
        for number, contents in enumerate(self._all_contents()):
            has_keys = contents.keys is not None
            if contents.lengths.sum():
                sequence_carry.enter(contents)
                filled.append(contents)
                segments.append(
                    np.array([np.full(len(contents.lengths), number), sequence_carry.numbers, contents.lengths])
                )
        is_backwards = _run_backwards(filled, np.concatenate(segments, axis=1)[1])
        ways = {contents.reordered for contents in filled if contents.lengths.max() > 1}
        self._reordered = "reversed" if is_backwards or ways == {"reversed"} else "sorted" * any(ways)
        partitions, sequences, lengths = np.concatenate(segments[::-1] if is_backwards else segments, axis=1)
        count, keys = (len(sequence_carry.keys), sequence_carry.keys) if has_keys else (1, None)
        return SegmentMap(partitions, sequences, lengths, count, keys, is_backwards=is_backwards)

    def converted(self, function: Callable[[Data], Data]) -> Partitioned:
        """Apply to each partition a function that neither adds nor drops rows."""
        sources = [self.executor.defer(function, source) for source in self._sources]
        return Partitioned(sources, self.executor, self._lengths, self.roles)

    def as_expected(self, expected: RememberedRoles) -> Partitioned:
        """Give the columns the roles that a model remembers, where they differ from those found without it."""
        if self.roles is None or (roles := as_remembered(self.roles, expected)) is self.roles:
            return self
        return _AsExpected(self, expected, roles)

    def _load(self) -> list[Handle]:
        if (home := self.executor.home()) not in self._loaded:
            self._loaded = {home: self.executor.keep(self._sources)}
        return self._loaded[home]

    def parts(self, memory: int = 0) -> list[Handle]:
        """Return handles on the partitions that have rows, with margins for a model that looks `memory` rows back."""
        affordable = _ROWS_IN_MARGINS // max(1, 2 * len(self.layout.senders))
        overlap = max(min(OVERLAP, max(_LEAST_OVERLAP, affordable)), memory + 1)
        if (key := (self.executor.home(), overlap)) not in self._parts:
            self._parts = {key: self.executor.keep(self._assembled(overlap)) if self.n_rows else []}
            self._loaded = {}
        return self._parts[key]

    def _assembled(self, overlap: int) -> list[Handle]:
        """Give each partition its margins.

        Each first sets aside those of its rows that are in the others' margins, so that none needs another's whole
        data.
        """
        layout, executor, count = self.layout, self.executor, len(self.layout.numbers)
        loaded = self._load()
        sources, margins = [loaded[n] for n in layout.numbers], [layout.margins(n, overlap) for n in range(count)]
        wanted = [
            ranges(
                np.c_[each.starts - each.before, each.starts + each.lengths].ravel(),
                np.c_[each.before, each.after].ravel(),
            )
            for each in margins
        ]
        holders, places = layout.locate(np.concatenate(wanted))
        lent = [np.unique(places[rows]) for rows in rows_by_number(holders, count)]
        lenders = [number for number in range(count) if len(lent[number])]
        edges = [executor.defer(partial(Data.bare_rows, rows=lent[number]), sources[number]) for number in lenders]
        kept = dict(zip(lenders, executor.keep(edges, small=True), strict=True))

        parts, cuts = [], np.cumsum([len(rows) for rows in wanted])[:-1]
        for source, each, holder, place in zip(
            sources, margins, np.split(holders, cuts), np.split(places, cuts), strict=True
        ):
            neighbours = np.unique(holder).tolist()
            picks = [np.searchsorted(lent[number], place[holder == number]) for number in neighbours]
            assemble = partial(assembled, each, picks, holder.argsort(kind="stable").argsort())
            parts.append(executor.defer(assemble, source, *(kept[number] for number in neighbours)))
        return parts

    @cached_property
    def survey(self) -> Survey:
        """What a fit needs to know of the whole, found in one pass."""
        if not self.n_rows:
            raise DataError("There is nothing to learn from: the data has no rows.")
        return surveyed(self.layout, self.executor, self.parts())

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Partitioned:
        """Read what `_AsExpected` wrote. Scans and arrays have kinds of their own."""
        return document["data"].as_expected(RememberedRoles(**document["expected"]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": {}, "_parts": {}}

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise DataError(
            "This needs data in memory. Partitions serve log_likelihood, fit, select, filter, smooth and viterbi."
        )

    def __dir__(self) -> list[str]:
        return ["keys", "lengths", "n_partitions", "n_rows", "n_sequences", "weights"]

    def __repr__(self) -> str:
        return f"Partitioned(partitions={self.n_partitions})"


class _AsExpected(Partitioned):
    """Partitions with the roles that a model remembers. They are pickled as the original and those roles."""

    _kind = "Partitioned"

    def __init__(self, original: Partitioned, expected: RememberedRoles, roles: Roles) -> None:
        converted = original.converted(partial(Data.as_expected, expected=expected))
        super().__init__(converted._sources, original.executor, original._lengths, roles)
        self._original, self._expected = original, expected

    def _document(self) -> dict[str, Any]:
        return {"data": self._original, "expected": self._expected._asdict()}
