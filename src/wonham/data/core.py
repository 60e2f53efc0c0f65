"""`Data`: one or many sequences, as users make and rearrange them. `rows.py` has what the other layers read."""

from collections.abc import Iterable
from operator import index
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.common.names import listed
from wonham.data import frames, gather, shifts
from wonham.data.channels import stacked
from wonham.data.dates import Times, read_times
from wonham.data.meaning import unknown_labels
from wonham.data.origin import Origin
from wonham.data.rows import Rows, blank
from wonham.data.sequences import checked_weights, ranges
from wonham.errors import DataError

if TYPE_CHECKING:
    from wonham.data.partitioned.core import Partitioned


class Data(Rows):
    """Sequences of observations, with whatever else is known about their rows.

    `observations` holds the rows of all sequences end to end, and `lengths` says where to cut them. `times`, `inputs`
    and `labels` (known states, None where unknown) have one entry a row, and `weights` one a sequence.

    A sequence whose times run strictly backwards is read in time order, and with `sort` so is one in any other order.
    Results still line up with the rows as they were given.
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
        sort: bool = False,
    ) -> None:
        read = times if times is None or isinstance(times, Times) else read_times(times)
        if frames.is_frame(observations):
            from wonham.data.tabular import from_origin

            asked: dict[str, Any] = {"sort": sort} if read is None else {"time": False}
            vars(self).update(vars(from_origin(observations, Origin(), lengths=lengths, **asked)))
        else:
            self.values, self.levels = gather.table(observations)
            if lengths is not None:
                self.divide(lengths)
        if weights is not None:
            self.weights = checked_weights(weights, self.n_sequences)
        self.annotate(None, inputs, labels)
        if self.times is None:
            self.set_times(read, sort)

    @classmethod
    def from_sequences(cls, sequences: Iterable[Any], *, labels: Any = None, weights: Any = None) -> "Data":
        """Sequences of any lengths. `labels` holds a list of known states for each."""
        from wonham.data.tabular import observations_and_times

        parts, times = observations_and_times(list(sequences)) if np.iterable(sequences) else (sequences, None)
        observations, lengths = gather.concatenated(parts)
        if labels is not None:
            labels, label_lengths = gather.concatenated(labels)
            if label_lengths != lengths:
                raise DataError(f"The labels have lengths {listed(label_lengths)}, the sequences {listed(lengths)}.")
        return cls(observations, lengths=lengths, times=times, labels=labels, weights=weights)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        columns: Any = None,
        by: Any = None,
        time: Any = None,
        inputs: Any = None,
        label: Any = None,
        sort: bool = False,
    ) -> "Data":
        """Columns of a pandas, Polars or Arrow frame. Rows that agree in the `by` columns form a sequence.

        Without `time`, a column or an index of dates is the time; `time=False` says that none is. Without `columns`,
        the observations are all the other columns but row numbers, years and dates. A sequence that runs strictly
        backwards is read in time order, and with `sort` so is one in any other order.
        """
        from wonham.data.tabular import from_origin

        return from_origin(frame, Origin(), columns=columns, by=by, time=time, inputs=inputs, label=label, sort=sort)

    @staticmethod
    def from_dask(
        frame: Any,
        *,
        columns: Any = None,
        by: Any = None,
        time: Any = None,
        inputs: Any = None,
        label: Any = None,
        sort: bool = False,
    ) -> "Partitioned":
        """`from_frame` for a Dask frame, whose rows stay on the workers. A sequence may span any of its partitions.

        `sort` sorts the rows within each partition. Rows that are out of order between partitions are refused.
        """
        from wonham.data.partitioned.dask_frames import from_dask

        asked = {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label, "sort": sort}
        return from_dask(frame, asked)

    @property
    def labels(self) -> Array | None:
        """Each row's known state, or None where it is unknown. Like a result, it is in the caller's order of rows."""
        if self._labels is None:
            return None
        return gather.label_array(self._labels, self.order, unknown_labels(self._labels[1][0], self.origin))

    def __getitem__(self, sequence: int) -> "Data":
        """One sequence, by its number."""
        sequence = self._number(sequence)
        if self.n_sequences == 1:
            return self
        return self._lined_up(self.subset(slice(*self.offsets[sequence : sequence + 2]), [sequence]))

    def take(self, sequences: Iterable[int]) -> "Data":
        """Whole sequences, by their numbers and in the order given."""
        chosen = [self._number(sequence) for sequence in sequences]
        lengths = self.lengths[chosen]
        part = self.subset(ranges(self.offsets[chosen], lengths), chosen)
        part.lengths, part.n_sequences = lengths, len(chosen)
        return self._lined_up(part)

    def _lined_up(self, part: "Data") -> "Data":
        """Whole sequences of this data, whose results keep the caller's order within each sequence."""
        if self.reordered:
            rows = np.asarray(part.origin.rows)
            given = np.lexsort((rows, np.repeat(np.arange(part.n_sequences), part.lengths)))
            part.order, part.reordered = given.argsort(), self.reordered
            part.origin = part.origin._replace(rows=rows[given])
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
        names, spare = frames.name_list(columns), self.origin.unobserved
        if spare and (lacking := [name for name in spare if name in names and name not in (self.columns or ())]):
            return self._with_unobserved(lacking).select(names)
        chosen = [frames.channel_number(name, self.columns, len(self.levels)) for name in names]
        if not chosen:
            raise DataError("Select at least one column.")
        return self.replaced(
            values=self.values if chosen == list(range(len(self.levels))) else self.values.take(chosen, axis=1),
            levels=tuple(self.levels[channel] for channel in chosen),
            columns=self.columns and tuple(self.columns[channel] for channel in chosen),
            moments=None if self.moments is None else self.moments[:, chosen],
            roles=self.roles and self.roles._replace(asked={**self.roles.asked, "columns": tuple(names)}),
        )

    def _with_unobserved(self, names: list[Any]) -> "Data":
        """With more channels, from columns of the table that were left out unasked."""
        more = [(self.in_stored_order(values, "values"), levels) for values, levels in map(self.origin.channel, names)]
        values, levels = stacked([*zip(self.values.T, self.levels, strict=True), *more])
        return self.replaced(values=values, levels=levels, columns=(*(self.columns or ()), *names), moments=None)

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
