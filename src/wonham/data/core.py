"""`Data`: one or many sequences, stored end to end."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from operator import index
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from wonham.arrays import Array, FloatArray, IntArray, is_mapped
from wonham.data import frames, gather, meaning, sequences, shifts
from wonham.data.channels import Table
from wonham.data.factorise import Levels
from wonham.data.origin import Origin
from wonham.errors import DataError
from wonham.names import Names, listed

if TYPE_CHECKING:
    from wonham.data.partitioned import Partitioned

_blank = object.__new__


class Data:
    """Sequences of observations, with whatever else is known about their rows.

    `observations` holds the rows of all sequences end to end, and `lengths` says where to cut them. `times`, `inputs`
    and `labels` (known states, None where unknown) have one entry a row, and `weights` one a sequence.

    `values` is always a numeric (T, D) array, perhaps a view of the caller's. Where `levels[d]` is None, channel d
    holds numbers with NaN for missing. Otherwise it holds indices into `levels[d]`, with its length for missing.
    """

    # Defaults live on the class, so that wrapping a bare array sets next to nothing.
    values: Array
    levels: tuple[Levels | None, ...] = (None,)
    columns: tuple[Any, ...] | None = None
    n_sequences: int = 1
    keys: tuple[Any, ...] | None = None
    weights: FloatArray | None = None
    times: Array | None = None
    inputs: Array | None = None
    input_columns: tuple[Any, ...] | None = None
    input_shifts: tuple[int, ...] | None = None  # how many rows each input has been moved down
    order: IntArray | None = None  # stored row r is the caller's row order[r]
    earlier: IntArray | None = None  # in a block of a long file: how many rows each sequence has had before
    moments: FloatArray | None = None  # in a sample: each channel's mean, and its spread, in the whole; NaN if unknown
    is_fragment = False  # a fit learns from it, but judges spreads and variety by other rows
    origin: Origin = Origin()
    known_states: Table | None = None

    def __init__(
        self,
        observations: Any,
        *,
        lengths: Any = None,
        times: Any = None,
        inputs: Any = None,
        labels: Any = None,
        weights: Any = None,
    ) -> None:
        if frames.is_frame(observations):
            vars(self).update(vars(Data.from_frame(observations)))
        else:
            self.values, self.levels = gather.table(observations)
        if lengths is not None:
            self.lengths = sequences.checked_lengths(lengths, self.n_rows)
            self.n_sequences = len(self.lengths)
        if weights is not None:
            self.weights = sequences.checked_weights(weights, self.n_sequences)
        self._annotate(times, inputs, labels)

    @classmethod
    def from_sequences(cls, sequences: Iterable[Any], *, labels: Any = None, weights: Any = None) -> "Data":
        """Sequences of any lengths. `labels` holds a list of known states for each."""
        observations, lengths = gather.concatenated(sequences)
        if labels is not None:
            labels, label_lengths = gather.concatenated(labels)
            if label_lengths != lengths:
                raise DataError(f"The labels have lengths {listed(label_lengths)}, the sequences {listed(lengths)}.")
        return cls(observations, lengths=lengths, labels=labels, weights=weights)

    @classmethod
    def from_frame(
        cls, frame: Any, *, columns: Any = None, by: Any = None, time: Any = None, inputs: Any = None, label: Any = None
    ) -> "Data":
        """Columns of a pandas, Polars or Arrow frame. Rows that agree in the `by` columns form a sequence.

        Without `columns`, the observations are all the columns that no other keyword names.
        """
        from wonham.data.tabular import from_origin

        return from_origin(frame, Origin(), columns=columns, by=by, time=time, inputs=inputs, label=label)

    @staticmethod
    def from_dask(
        frame: Any, *, columns: Any = None, by: Any = None, time: Any = None, inputs: Any = None, label: Any = None
    ) -> "Partitioned":
        """`from_frame` for a Dask frame, whose rows stay on the workers. A sequence may span any of its partitions."""
        from wonham.data.partitioned.cluster import from_dask

        return from_dask(frame, {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label})

    def _annotate(self, times: Any, inputs: Any, labels: Any) -> None:
        if isinstance(inputs, Mapping):
            self.input_columns, inputs = tuple(inputs), gather.named_columns(inputs)
        if inputs is not None:
            if frames.is_frame(inputs) and hasattr(inputs, "columns"):
                self.input_columns = tuple(frames.wrapped(inputs).columns)
            self.inputs = self._stored(gather.plain(*gather.table(inputs)), "inputs")
        if labels is not None:
            values, levels = gather.label_table(labels)
            self.known_states = self._stored(values.copy(), "labels"), levels
        if times is not None:
            self.times = self._stored(gather.time_array(times), "times")
            before = self._carried("times", self.times)
            if (step := sequences.first_step_back(self.times, self.offsets, before)) is not None:
                self._refuse_step_back(*step)

    def _refuse_step_back(self, row: int, previous: Any) -> NoReturn:
        assert self.times is not None
        raise DataError(
            f"Time runs backwards at {self.place(row)}: {self.times[row]} follows {previous}. "
            "Sort each sequence by time, and name the id column if there are several sequences."
        )

    def _carried(self, what: str, rows: Array) -> tuple[IntArray, Array] | None:
        """For a block: the rows where sequences carry on from earlier blocks, and the entry before each."""
        if self.origin.ledger is None or self.earlier is None:
            return None
        going_on = self.earlier > 0
        return self.offsets[:-1][going_on], self.origin.ledger.exchange(what, self, rows)[going_on]

    def _stored(self, rows: Array, what: str) -> Array:
        if len(rows) != self.n_rows:
            raise DataError(f"There are {len(rows)} {what} for {self.n_rows} rows; give one per row.")
        return rows if self.order is None else rows[self.order]

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def has_labels(self) -> bool:
        return self.known_states is not None

    @property
    def labels(self) -> Array | None:
        """Each row's known state, or None where it is unknown. Like a result, it is in the caller's order of rows."""
        return None if self.known_states is None else gather.label_array(self.known_states, self.order)

    @cached_property
    def lengths(self) -> IntArray:
        return np.array([len(self.values)], np.int64)

    @property
    def offsets(self) -> IntArray:
        """Sequence i is the stored rows from `offsets[i]` up to `offsets[i + 1]`."""
        return np.array((0, len(self.values)), np.int64) if self.n_sequences == 1 else self._offsets

    @cached_property
    def _offsets(self) -> IntArray:
        return np.concatenate([[0], self.lengths.cumsum()])

    def codes(self, names: Names, channel: int = 0) -> Array:
        """Each value's index among `names`, and `len(names)` where it is missing. May share memory with `values`."""
        if self.origin.header_guessed and self.columns and names.find(self.columns[channel], True) is not None:
            raise DataError(
                f"{self.origin.file} begins with {self.columns[channel]!r}, which could be a column's name or a "
                f"{names.what}. Say which with header=True or header=False (--header or --no-header)."
            )
        column = self.values[:, channel]
        return meaning.indices(column, self.levels[channel], names, self.origin, lambda row: self.place(row, channel))

    def label_codes(self, states: Names) -> Array | None:
        """Each row's known state, and `len(states)` where it is unknown."""
        if (own := self.known_states) is None:
            return None
        return meaning.indices(own[0][:, 0], own[1][0], states, self.origin, self.place).astype(np.int32)

    def numbers(self) -> Array:
        """The (T, D) observations, which must all be numbers."""
        count = len(self.levels)
        return self.values if self.levels.count(None) == count else np.column_stack([*map(self._numbers, range(count))])

    def _numbers(self, channel: int) -> Array:
        column, levels = self.values[:, channel], self.levels[channel]
        if levels is None:
            return column
        return meaning.numbers(column, levels, self.origin, lambda row: self.place(row, channel))

    def place(self, row: Any, channel: int | None = None) -> str:
        """A stored row in the caller's terms, for a message. Positions count from 0 within their sequence."""
        sequence = int(np.searchsorted(self.lengths.cumsum(), row, "right"))
        position = int(row - self.lengths[:sequence].sum() + (0 if self.earlier is None else self.earlier[sequence]))
        place = f"position {position}"
        if self.keys is not None or self.n_sequences > 1:
            place += f" of sequence {sequence if self.keys is None else self.keys[sequence]!r}"
        details = self.origin.describe(row if self.order is None else self.order[row], position)
        return self._detailed(place, details, channel)

    def _detailed(self, place: str, details: list[str], channel: int | None) -> str:
        if channel is not None and (self.columns or len(self.levels) > 1):
            details.append(f"column {self.columns[channel] if self.columns else int(channel)!r}")
        return f"{place} ({', '.join(details)})" if details else place

    def __getitem__(self, sequence: int) -> "Data":
        """One sequence, by its number."""
        sequence = self._number(sequence)
        if self.n_sequences == 1:
            return self
        return self.subset(slice(*self.offsets[sequence : sequence + 2]), [sequence])

    def take(self, sequences: Iterable[int]) -> "Data":
        """Whole sequences, by their numbers and in the order given."""
        chosen = [self._number(sequence) for sequence in sequences]
        lengths = self.lengths[chosen]
        rows = np.arange(lengths.sum()) + np.repeat(self.offsets[chosen] - (lengths.cumsum() - lengths), lengths)
        part = self.subset(rows, chosen)
        part.lengths, part.n_sequences = lengths, len(chosen)
        return part

    def _number(self, sequence: int) -> int:
        if not -self.n_sequences <= index(sequence) < self.n_sequences:
            raise IndexError(f"There is no sequence {sequence}: the data has {self.n_sequences}, counted from 0.")
        return index(sequence) % self.n_sequences

    def subset(self, rows: slice | IntArray, chosen: list[int]) -> "Data":
        part = _blank(Data)
        part.values, part.levels = self.values[rows], self.levels
        part._name_as(self)
        part.moments = self.moments
        for name, span in (("times", rows), ("inputs", rows), ("weights", chosen), ("earlier", chosen)):
            if (whole := getattr(self, name)) is not None:
                setattr(part, name, whole[span])
        if self.keys is not None:
            part.keys = tuple(self.keys[sequence] for sequence in chosen)
        if self.known_states is not None:
            part.known_states = self.known_states[0][rows], self.known_states[1]
        part.origin = self.origin.part(rows if self.order is None else self.order[rows])
        return part

    def _name_as(self, other: "Data") -> None:
        self.columns, self.input_columns, self.input_shifts = other.columns, other.input_columns, other.input_shifts

    def select(self, columns: Any) -> "Data":
        """The given channels in the given order, each by its name or else by its number from 0."""
        chosen = [frames.channel_number(name, self.columns, len(self.levels)) for name in frames.name_list(columns)]
        if not chosen:
            raise DataError("Select at least one column.")
        return self.replaced(
            values=self.values if chosen == list(range(len(self.levels))) else self.values.take(chosen, axis=1),
            levels=tuple(self.levels[channel] for channel in chosen),
            columns=self.columns and tuple(self.columns[channel] for channel in chosen),
            moments=None if self.moments is None else self.moments[:, chosen],
        )

    def shift_inputs(self, steps: int = 1, *, columns: Any = None) -> "Data":
        """The inputs moved down by `steps` rows within each sequence, for a table whose input acts on a later row.

        The rows left vacant are missing. `columns` picks some of the inputs, by name or number. A model that is fitted
        to the result refuses data that is not shifted alike.
        """
        return shifts.shifted(self, steps, columns)

    def without_labels(self) -> "Data":
        return self.replaced(known_states=None)

    def copy(self) -> "Data":
        """The same data, safe from later changes to the caller's array."""
        values, twin = self.values, _blank(Data)
        twin.__dict__ = self.__dict__.copy()
        if values.size < 2**20 or values.flags.writeable or not is_mapped(values):
            twin.values = values.copy()
        if self.inputs is not None:
            twin.inputs = self.inputs.copy()
        return twin

    def replaced(self, **changes: Any) -> Self:
        twin = _blank(type(self))
        twin.__dict__ = self.__dict__ | changes
        return twin

    def to_frame(self, columns: Mapping[str, Array], backend: str | None = None) -> Any:
        """Results, given in the caller's row order, as a frame that begins with the id and time columns."""
        own = {}
        if self.n_sequences > 1 and not self.origin.ids:
            own["sequence"] = np.repeat(self.keys or np.arange(self.n_sequences), self.lengths)
        if self.times is not None and not self.origin.has_times:
            own["time"] = self.times
        return self.origin.frame(own, columns, backend)

    def __sizeof__(self) -> int:
        """Dask asks, to decide what is worth moving and when to spill to disk."""
        arrays = self.values, self.times, self.inputs, self.order
        return object.__sizeof__(self) + sum(array.nbytes for array in arrays if array is not None)

    def __repr__(self) -> str:
        return f"Data(rows={self.n_rows}, channels={len(self.levels)}, sequences={self.n_sequences})"
