"""`Data`: one or many sequences, as users make and rearrange them. `rows.py` has what the other layers read."""

from collections.abc import Iterable
from operator import index
from typing import TYPE_CHECKING, Any

from wonham.arrays import Array, IntArray
from wonham.data import frames, gather, shifts
from wonham.data.origin import Origin
from wonham.data.rows import Rows, blank
from wonham.data.sequences import checked_lengths, checked_weights, ranges
from wonham.errors import DataError
from wonham.names import listed

if TYPE_CHECKING:
    from wonham.data.partitioned import Partitioned


class Data(Rows):
    """Sequences of observations, with whatever else is known about their rows.

    `observations` holds the rows of all sequences end to end, and `lengths` says where to cut them. `times`, `inputs`
    and `labels` (known states, None where unknown) have one entry a row, and `weights` one a sequence.
    """

    _shown = (
        *("from_sequences", "from_frame", "from_dask", "take", "select", "shift_inputs", "without_labels"),
        *("n_rows", "n_sequences", "lengths", "keys", "weights", "columns", "input_columns"),
        *("times", "inputs", "labels"),
    )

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
            self.lengths = checked_lengths(lengths, self.n_rows)
            self.n_sequences = len(self.lengths)
        if weights is not None:
            self.weights = checked_weights(weights, self.n_sequences)
        self.annotate(times, inputs, labels)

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

    @property
    def labels(self) -> Array | None:
        """Each row's known state, or None where it is unknown. Like a result, it is in the caller's order of rows."""
        return None if self._labels is None else gather.label_array(self._labels, self.order)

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
        part = self.subset(ranges(self.offsets[chosen], lengths), chosen)
        part.lengths, part.n_sequences = lengths, len(chosen)
        return part

    def _number(self, sequence: int) -> int:
        if not -self.n_sequences <= index(sequence) < self.n_sequences:
            raise IndexError(f"There is no sequence {sequence}: the data has {self.n_sequences}, counted from 0.")
        return index(sequence) % self.n_sequences

    def subset(self, rows: slice | IntArray, chosen: list[int]) -> "Data":
        part = blank(Data)
        part.fill_from(self, rows, chosen)
        return part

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
        return self.replaced(_labels=None)

    def __repr__(self) -> str:
        return f"Data(rows={self.n_rows}, channels={len(self.levels)}, sequences={self.n_sequences})"
