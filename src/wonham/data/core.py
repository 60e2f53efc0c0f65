"""`Data`, which holds one or many sequences, and the functions that make one from an array or a frame."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from operator import index
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import dask.dataframe as dd
lazy from narwhals.typing import IntoDataFrame, IntoSeries

from wonham.common.arrays import Array, FloatArray, IntArray, is_mapped
from wonham.common.names import Name, Names, listed
from wonham.common.pickling import Pickled
from wonham.data.channels import (
    NUMERIC,
    Channel,
    Levels,
    Table,
    decoded,
    decoded_table,
    factorise_array,
    list_table,
    stacked,
)
from wonham.data.coercion import as_table, channel_number, concatenated, name_list, named_columns, time_array
from wonham.data.dates import Times, read_times
from wonham.data.encoding import as_indices, as_numbers, unknown_labels
from wonham.data.frames import Frame, is_categorical, is_frame
from wonham.data.labels import KnownStates, as_given, known_states, label_table, named_states, with_written_sets
from wonham.data.origin import Origin
from wonham.data.roles import RememberedRoles, Roles, as_remembered, require_ids, roles_of
from wonham.data.sequences import (
    Carried,
    OutOfOrder,
    checked_lengths,
    checked_weights,
    first_disorder,
    grouped,
    moved_down,
    past_midnight,
    ranges,
    time_order,
)
from wonham.data.time_columns import frame_times, observations_and_times, with_remedy
from wonham.errors import DataError

if TYPE_CHECKING:
    from wonham.data.partitioned.core import Partitioned


type Observations = ArrayLike | Iterable[Any] | IntoDataFrame | IntoSeries
"""One sequence: a list, an array, or a pandas, Polars or Arrow series or frame."""
type DataLike = Data | Observations
"""One sequence, or a `Data`."""

type ColumnNames = Hashable | Iterable[Hashable]
"""The name of one column, or those of several."""

_blank = object.__new__
_PUBLIC = (
    *("from_sequences", "from_frame", "from_dask", "take", "select", "shift_inputs", "without_labels"),
    *("n_rows", "n_sequences", "lengths", "keys", "weights", "columns", "input_columns", "times", "inputs", "labels"),
    "ended",
)
# The attributes that a pickle holds as they are.
_PICKLED = (
    *("values", "levels", "lengths", "keys", "columns", "weights", "times", "order", "reordered", "earlier", "carry"),
    *("inputs", "input_columns", "input_shifts", "input_categories", "moments", "is_fragment"),
    *("transform", "step_interval", "raw_columns", "raw", "ended"),
)


class Data(Pickled):
    """One or many sequences of observations, with their times, inputs, known states and weights.

    Every method of a model also takes a list, an array or a frame as one sequence. Use `Data` when there are several
    sequences, or when more is known about the rows. `from_sequences`, `from_frame` and `wonham.read` make one too.

    Parameters
    ----------
    observations : list, array, series or frame of shape (T,) or (T, D)
        The rows of all sequences end to end, with a column for each channel. None and NaN are missing.
    lengths : array-like of shape (S,), optional
        The number of rows in each sequence. By default all the rows form one.
    times : array-like of shape (T,), optional
        Each row's time: numbers, dates, durations or dates as text. A sequence that runs strictly backwards is read in
        time order. Results always line up with the rows as they were given.
    inputs : array-like of shape (T,) or (T, P), frame or mapping, optional
        Covariates for each row. A frame or a mapping gives them names.
    labels : array-like of shape (T,), optional
        The state of each row where it is known, and None elsewhere. An entry may be a set of states that it lies in,
        or a mapping from states to weights that multiply their likelihoods. The states left out are ruled out.
    weights : array-like of shape (S,), optional
        How much each sequence counts: a finite number, 0 or more.
    ended : bool or array-like of shape (S,), optional
        False for a sequence that is still running, whose last row is then not taken for its end. It matters only to a
        model with end probabilities.
    sort : bool, default False
        Whether to sort rows whose times are out of order, instead of refusing them.

    Examples
    --------
    >>> data = wh.Data([0.1, 2.3, None, 1.9, 0.2], lengths=[3, 2])
    >>> data
    Data(rows=5, channels=1, sequences=2)
    >>> data[1]
    Data(rows=2, channels=1, sequences=1)
    """

    _kind = "Data"

    # Defaults live on the class, so that wrapping a bare array sets next to nothing.
    n_sequences: int = 1
    """The number of sequences, including any that are empty.

    >>> wh.Data([1, 2, 3], lengths=[2, 1]).n_sequences
    2
    """
    keys: tuple[Any, ...] | None = None
    """The id of each sequence in order of first appearance, or None if they have no ids.

    >>> import polars as pl
    >>> wh.Data.from_frame(pl.DataFrame({"id": ["b", "a", "b"], "x": [0.1, 0.2, 0.3]}), by="id").keys
    ('b', 'a')
    """
    weights: FloatArray | None = None
    """The weight of each sequence, of shape (S,), or None if all count alike.

    >>> wh.Data([1, 2, 3], lengths=[2, 1], weights=[1, 0.5]).weights.tolist()
    [1.0, 0.5]
    """
    ended: Array | None = None
    """Whether each sequence has ended, of shape (S,), or None if nothing was said and so all have.

    >>> wh.Data([1, 2, 3], lengths=[2, 1], ended=[True, False]).ended.tolist()
    [True, False]
    """
    columns: tuple[Any, ...] | None = None
    """The names of the observed channels, or None if they have none.

    >>> import polars as pl
    >>> wh.Data(pl.DataFrame({"step": [0.5], "angle": [0.1]})).columns
    ('step', 'angle')
    """
    times: Array | None = None
    """Each row's time, of shape (T,), or None. The sequences are end to end, and each is in time order.

    >>> wh.Data(["late", "early"], times=[9, 8]).times.tolist()
    [8, 9]
    """
    inputs: Array | None = None
    """Each row's inputs, of shape (T,) or (T, P), or None. The rows are in the same order as `times`.

    >>> wh.Data([0.1, 0.2], inputs={"dose": [5, 10]}).inputs.tolist()
    [5, 10]
    """
    input_columns: tuple[Any, ...] | None = None
    """The names of the inputs, or None if they have none.

    >>> wh.Data([0.1, 0.2], inputs={"dose": [5, 10]}).input_columns
    ('dose',)
    """

    # The other attributes are for the library. The stored rows are those of all sequences end to end, each in time
    # order. `values` is always a numeric (T, D) array, perhaps a view of the caller's. Where `levels[d]` is None,
    # channel d holds numbers with NaN for missing. Otherwise it holds indices into `levels[d]`, and
    # `len(levels[d])` for missing.
    values: Array
    levels: tuple[Levels | None, ...] = (None,)
    order: IntArray | None = None  # stored row r is the caller's row order[r]
    reordered = ""  # how the rows were put in time order, if they were: "reversed", "partly reversed" or "sorted"
    input_shifts: tuple[int, ...] | None = None  # how many rows each input has been moved down
    input_categories: tuple[bool, ...] | None = None  # whether each input came in a categorical type
    formula_inputs: tuple[str, ...] = ()  # those that a new part of a model does not read by default
    origin: Origin = Origin()
    roles: Roles | None = None  # the roles of the table's columns, if the rows came from a table
    earlier: IntArray | None = None  # in a block of a long file, how many rows each sequence has had before
    carry: FloatArray | None = None  # and what an emission keeps of those rows; see `Emission.carry_at`
    moments: FloatArray | None = None  # in a sample, each channel's mean and spread in the whole data; NaN if unknown
    is_fragment = False  # whether these are only some of a fit's rows, too few to judge spreads and symbols by
    sample: Data | None = None  # in a survey of partitions, those of its rows that come in unbroken stretches
    transform: str | None = None  # the one that made `values`, and so is not applied again
    step_interval: float | None = None  # the time that it required a step to take
    raw_columns: tuple[Any, ...] | None = None  # the names of the columns that it read
    raw: FloatArray | None = None  # and their values, which parts of the data do not keep
    _labels: Table | None = None
    _private: Array | None = None  # `values`, if they were put together here, so that no caller has a view of them

    def __init__(
        self,
        observations: Observations,
        *,
        lengths: ArrayLike | None = None,
        times: Observations | None = None,
        inputs: Observations | Mapping[Any, Observations] | None = None,
        labels: Observations | None = None,
        weights: ArrayLike | None = None,
        ended: ArrayLike | None = None,
        sort: bool = False,
    ) -> None:
        read = times if times is None or isinstance(times, Times) else read_times(times)
        if is_frame(observations):
            asked: dict[str, Any] = {"sort": sort} if read is None else {"time": False}
            vars(self).update(vars(data_from_frame(observations, Origin(), lengths=lengths, **asked)))
        else:
            self.values, self.levels = as_table(observations)
            if lengths is not None:
                self.divide(lengths)
        if weights is not None:
            self.weights = checked_weights(weights, self.n_sequences)
        self.mark_ends(ended)
        self.annotate(None, inputs, labels)
        if self.times is None:
            self.set_times(read, sort)

    @classmethod
    def from_sequences(
        cls,
        sequences: Iterable[Observations],
        *,
        labels: Iterable[Observations] | None = None,
        weights: ArrayLike | None = None,
        ended: ArrayLike | None = None,
    ) -> Data:
        """Make data from a list of sequences, which may have any lengths.

        Parameters
        ----------
        sequences : iterable of lists, arrays, series or frames
            Each has the shape (T_i,) or (T_i, D). The time column of a frame is found as in `from_frame`.
        labels : iterable of lists, optional
            For each sequence, the state of each row where it is known, and None elsewhere.
        weights : array-like of shape (S,), optional
            How much each sequence counts.
        ended : bool or array-like of shape (S,), optional
            False for a sequence that is still running.

        Returns
        -------
        Data

        Examples
        --------
        >>> wh.Data.from_sequences([["a", "b"], [], ["b", None, "a"]]).lengths.tolist()
        [2, 0, 3]
        """
        parts, times = observations_and_times(list(sequences)) if np.iterable(sequences) else (sequences, None)
        observations, lengths = concatenated(parts)
        if labels is not None:
            labels, label_lengths = concatenated(labels)
            if label_lengths != lengths:
                raise DataError(f"The labels have lengths {listed(label_lengths)}, the sequences {listed(lengths)}.")
        data = cls(observations, lengths=lengths, times=times, labels=labels, weights=weights, ended=ended)
        data._private = data.values
        return data

    @classmethod
    def from_frame(
        cls,
        frame: IntoDataFrame | IntoSeries,
        *,
        columns: ColumnNames | None = None,
        by: ColumnNames | None = None,
        time: Hashable | None = None,
        inputs: ColumnNames | None = None,
        label: Hashable | None = None,
        weights: Hashable | None = None,
        ended: Hashable | ArrayLike | None = None,
        sort: bool = False,
    ) -> Data:
        """Make data from the columns of a pandas, Polars or Arrow frame.

        Parameters
        ----------
        frame : frame or series
            Results line up with its rows, and their `to_frame()` answers in its library.
        columns : name or list of names, optional
            The observations. By default they are all the columns with no other role, except row numbers, years and
            dates.
        by : name or list of names, optional
            The ids. Rows that agree in these columns form a sequence, even if they are interleaved with others.
        time : name or False, optional
            The time. By default a column or an index of dates is taken, and False says that there is none. A sequence
            that runs strictly backwards is read in time order.
        inputs : name or list of names, optional
            The covariates.
        label : name, optional
            The known states, which are missing where the state is unknown.
        weights : name, optional
            How many times each sequence counts, as in a table of response patterns. All its rows must agree.
        ended : name, bool or array-like of shape (S,), optional
            The column that says, at each sequence's last row, whether it has ended. Or the flags themselves.
        sort : bool, default False
            Whether to sort rows whose times are out of order, instead of refusing them.

        Returns
        -------
        Data

        Examples
        --------
        >>> import polars as pl
        >>> diary = pl.DataFrame({"who": ["b", "a", "b"], "day": [1, 1, 2], "shoes": ["dirty", "clean", "dirty"]})
        >>> data = wh.Data.from_frame(diary, by="who", time="day")
        >>> data.columns, data.keys, data.lengths.tolist()
        (('shoes',), ('b', 'a'), [2, 1])
        """
        is_column = isinstance(ended, str | int) and not isinstance(ended, bool)
        roles = {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label, "weights": weights}
        data = data_from_frame(
            frame, Origin(), RememberedRoles(), None, **roles, ended=ended if is_column else None, sort=sort
        )
        data.mark_ends(None if is_column else ended)
        return data

    @staticmethod
    def from_dask(
        frame: dd.DataFrame | dd.Series,
        *,
        columns: ColumnNames | None = None,
        by: ColumnNames | None = None,
        time: Hashable | None = None,
        inputs: ColumnNames | None = None,
        label: Hashable | None = None,
        sort: bool = False,
    ) -> "Partitioned":
        """Make data in partitions from a Dask frame, whose rows stay on the workers.

        Parameters
        ----------
        frame : Dask frame or series
            A sequence may have rows in any number of its partitions.
        columns, by, time, inputs, label : optional
            The roles of the columns, as in `from_frame`.
        sort : bool, default False
            Whether to sort the rows within each partition. Rows that are out of order between partitions are refused.

        Returns
        -------
        Partitioned

        Examples
        --------
        >>> import dask.dataframe as dd
        >>> frame = dd.from_dict({"level": [0.1, 0.4, 2.2, 1.9]}, npartitions=2)
        >>> wh.Data.from_dask(frame)
        Partitioned(partitions=2)
        """
        from wonham.data.partitioned.cluster import from_dask  # the one import from a layer above, which needs Dask

        asked = {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label, "sort": sort}
        return from_dask(frame, asked)

    @property
    def n_rows(self) -> int:
        """The number of rows in all the sequences together.

        >>> wh.Data.from_sequences([[1, 2], [3]]).n_rows
        3
        """
        return len(self.values)

    @cached_property
    def lengths(self) -> IntArray:
        """The number of rows in each sequence, of shape (S,).

        >>> wh.Data.from_sequences([[1, 2], [3]]).lengths.tolist()
        [2, 1]
        """
        return np.array([len(self.values)], np.int64)

    @property
    def labels(self) -> Array | None:
        """Each row's known state or None, of shape (T,) and in the caller's order. It is None if there are no labels.

        >>> wh.Data([0.1, 2.3], labels=["calm", None]).labels.tolist()
        ['calm', None]
        """
        if self._labels is None:
            return None
        column, (levels,) = self._labels[0][:, 0], self._labels[1]
        gaps = unknown_labels(levels, self.origin)
        if levels is None:
            column, levels = factorise_array(column)
        names = map(as_given, levels)
        return self.in_callers_order(decoded(column, tuple(None if name in gaps else name for name in names)))

    def __getitem__(self, sequence: int) -> Data:
        """Return one sequence by its number, which counts from 0.

        >>> wh.Data.from_sequences([[1, 2], [3]])[-1]
        Data(rows=1, channels=1, sequences=1)
        """
        sequence = self._number(sequence)
        if self.n_sequences == 1:
            return self
        return self._lined_up(self.subset(slice(*self.offsets[sequence : sequence + 2]), [sequence]))

    def take(self, sequences: Iterable[int]) -> Data:
        """Return some whole sequences, with their times, inputs, labels and weights.

        Parameters
        ----------
        sequences : iterable of int
            Their numbers from 0, in the order wanted. A number may be repeated.

        Returns
        -------
        Data

        Examples
        --------
        >>> wh.Data.from_sequences([[1, 2], [3], [4, 5, 6]]).take([2, 0]).lengths.tolist()
        [3, 2]
        """
        chosen = [self._number(sequence) for sequence in sequences]
        lengths = self.lengths[chosen]
        return self._lined_up(self.subset(ranges(self.offsets[chosen], lengths), chosen, lengths))

    def select(self, columns: ColumnNames) -> Data:
        """Return some of the observed channels.

        Parameters
        ----------
        columns : name, int or list of them
            The channels in the order wanted, each by its name or else by its number from 0.

        Returns
        -------
        Data

        Examples
        --------
        >>> import polars as pl
        >>> wh.Data(pl.DataFrame({"a": [0.5], "b": [1.5], "c": [2.5]})).select(["c", "a"]).columns
        ('c', 'a')
        """
        names, spare = name_list(columns), self.origin.unobserved
        if spare and (lacking := [name for name in spare if name in names and name not in (self.columns or ())]):
            return self._with_unobserved(lacking).select(names)
        chosen = [channel_number(name, self.columns, len(self.levels)) for name in names]
        if not chosen:
            raise DataError("Select at least one column.")
        return self.replaced(
            values=self.values if chosen == list(range(len(self.levels))) else self.values.take(chosen, axis=1),
            levels=tuple(self.levels[channel] for channel in chosen),
            columns=self.columns and tuple(self.columns[channel] for channel in chosen),
            moments=None if self.moments is None else self.moments[:, chosen],
            roles=self.roles and self.roles._replace(asked={**self.roles.asked, "columns": tuple(names)}),
        )

    def shift_inputs(self, steps: int = 1, *, columns: ColumnNames | None = None) -> Data:
        """Move the inputs down within each sequence, for a table in which an input acts on a later row.

        The rows left vacant are missing. A model that is fitted to the result refuses data that is not shifted alike.

        Parameters
        ----------
        steps : int, default 1
            How many rows to move them.
        columns : name, int or list of them, optional
            The inputs to move, each by its name or its number from 0. By default all are moved.

        Returns
        -------
        Data

        Examples
        --------
        >>> wh.Data([0.1, 0.2, 0.3], inputs=[5, 6, 7]).shift_inputs().inputs.tolist()
        [nan, 5.0, 6.0]
        """
        if self.inputs is None:
            raise DataError("There are no inputs to shift. Name them with inputs= (--input).")
        moved = moved_down(self.inputs, self.lengths, steps, self.carried("inputs", self.inputs))
        is_chosen = np.ones(self.n_inputs, bool)
        if columns is not None:
            chosen = [channel_number(name, self.input_columns, self.n_inputs) for name in name_list(columns)]
            is_chosen = np.isin(np.arange(self.n_inputs), chosen)
            moved = np.where(is_chosen, moved, self.inputs)
        so_far = np.add(self.input_shifts or 0, steps * is_chosen)
        return self.replaced(inputs=moved, input_shifts=tuple(so_far.tolist()))

    def without_labels(self) -> Data:
        """Return the same data with no state known.

        Returns
        -------
        Data

        Examples
        --------
        >>> print(wh.Data([0.1, 2.3], labels=["calm", "wild"]).without_labels().labels)
        None
        """
        return self.replaced(_labels=None)

    def __repr__(self) -> str:
        return f"Data(rows={self.n_rows}, channels={len(self.levels)}, sequences={self.n_sequences})"

    def __dir__(self) -> list[str]:
        return list(_PUBLIC)

    def __sizeof__(self) -> int:
        """Count the arrays too, since Dask asks in order to decide what to move and when to spill to disk."""
        arrays = self.values, self.times, self.inputs, self.order
        return object.__sizeof__(self) + sum(array.nbytes for array in arrays if array is not None)

    def _document(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PICKLED} | {
            "labels": self._labels,
            "roles": self.roles and self.roles.document(),
            "origin": {field: value for field, value in self.origin._asdict().items() if field != "sequence_carry"},
        }

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        data = _blank(cls)
        vars(data).update({name: document[name] for name in _PICKLED if name in document})
        data.n_sequences, data._labels = len(data.lengths), document["labels"]
        data.roles = document["roles"] and Roles.from_document(document["roles"])
        data.origin = Origin(**document["origin"])
        return data

    # The rest is for the library's other layers. First, ways to read the rows.

    @property
    def has_labels(self) -> bool:
        return self._labels is not None

    @property
    def ends(self) -> bool | Array:
        """Whether end probabilities apply, as a trellis takes it: one flag for all the sequences, or one for each."""
        return (
            True
            if self.ended is None
            else self.ended
            if 0 < self.ended.sum() < len(self.ended)
            else bool(self.ended.all())
        )

    @property
    def n_inputs(self) -> int:
        return 0 if self.inputs is None else 1 if self.inputs.ndim == 1 else self.inputs.shape[1]

    @property
    def offsets(self) -> IntArray:
        """The bounds of the sequences: sequence i is the stored rows from `offsets[i]` up to `offsets[i + 1]`."""
        return np.array((0, len(self.values)), np.int64) if self.n_sequences == 1 else self._offsets

    @cached_property
    def _offsets(self) -> IntArray:
        return np.concatenate([[0], self.lengths.cumsum()])

    def first_rows(self) -> IntArray:
        """Return the first row of each sequence that has any. No transition leads into these rows."""
        return self.offsets[:-1][self.lengths > 0]

    def later_rows(self) -> Array:
        """Return a mask of the rows that follow another of their sequence."""
        later = np.ones(self.n_rows, bool)
        later[self.first_rows()] = False
        return later

    def codes(self, names: Names, channel: int = 0) -> Array:
        """Return each value's index among `names`, or `len(names)` if it is missing. It may be a view of `values`."""
        if self.origin.header_guessed and self.columns and names.find(self.columns[channel], True) is not None:
            raise DataError(
                f"{self.origin.file} begins with {self.columns[channel]!r}, which could be a column's name or a "
                f"{names.what}. Say which with header=True or header=False (--header or --no-header)."
            )
        column = self.values[:, channel]
        return as_indices(column, self.levels[channel], names, self.origin, lambda row: self.place(row, channel))

    def known_states(self, states: Names) -> KnownStates | None:
        """Look the labels up among a model's states."""
        if self._labels is None:
            return None
        return known_states(self._labels[0][:, 0], self._labels[1][0], states, self.origin, self.place)

    def label_codes(self, states: Names) -> Array | None:
        """Return the index of each row's known state, or `len(states)` if more than one is possible."""
        return None if (known := self.known_states(states)) is None else known.codes

    def label_names(self) -> list[Name]:
        """Return the states that occur among the labels, in sorted order."""
        return [] if self._labels is None else named_states(self._labels[0][:, 0], self._labels[1][0], self.origin)

    def numbers(self) -> Array:
        """Return the (T, D) observations, which must all be numbers."""
        count = len(self.levels)
        return self.values if self.levels.count(None) == count else np.column_stack([*map(self._numbers, range(count))])

    def _numbers(self, channel: int) -> Array:
        column, levels = self.values[:, channel], self.levels[channel]
        if levels is None:
            return column
        return as_numbers(column, levels, self.origin, lambda row: self.place(row, channel))

    def place(self, row: Any, channel: int | None = None) -> str:
        """Describe a stored row in the caller's terms, for a message. Positions count from 0 within a sequence."""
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

    def in_callers_order(self, stored: Array) -> Array:
        """Put one entry for each stored row back in the order in which the rows were given."""
        if self.order is None:
            return stored
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return stored.take(places, axis=0)  # twice as quick as assigning whole rows

    def in_stored_order(self, rows: Array, what: str) -> Array:
        """Put one entry for each of the caller's rows in stored order. `what` names the entries for a message."""
        if len(rows) != len(self.values):
            raise DataError(f"There are {len(rows)} {what} for {self.n_rows} rows; give one per row.")
        return rows if self.order is None else rows.take(self.order, axis=0)

    def to_frame(self, columns: Mapping[str, Array], backend: str | None = None) -> Any:
        """Make a frame of results that are in the caller's row order. It begins with the id and time columns."""
        leading = {}
        if self.n_sequences > 1 and not self.origin.ids:
            leading["sequence"] = np.repeat(self.keys or np.arange(self.n_sequences), self.lengths)
        if self.times is not None and not self.origin.has_times:
            leading["time"] = self.in_callers_order(self.times)
        return self.origin.frame(leading, columns, backend)

    # Parts and variants of the data.

    @property
    def is_exposed(self) -> bool:
        """Whether the caller can change the values later."""
        values = self.values
        return values is not self._private and (values.size < 2**20 or values.flags.writeable or not is_mapped(values))

    def copy(self) -> Self:
        """Return the same data, safe from later changes to the caller's arrays. A long read-only map is shared."""
        twin = _blank(type(self))
        twin.__dict__ = {**self.__dict__, "values": self.values.copy() if self.is_exposed else self.values}
        if self.inputs is not None:
            twin.inputs = self.inputs.copy()
        return twin

    def replaced(self, **changes: Any) -> Self:
        """Return a shallow copy with some attributes changed. Nothing is checked."""
        twin = _blank(type(self))
        twin.__dict__ = self.__dict__ | changes
        if "values" in changes:
            twin._private = None
        return twin

    def cut(self, lengths: Any) -> Data:
        """Return one sequence as several, which have these lengths."""
        return self.replaced(lengths=checked_lengths(lengths, self.n_rows), n_sequences=len(lengths), ended=None)

    def subset(self, rows: slice | IntArray, chosen: list[int], lengths: IntArray | None = None) -> Data:
        """Return some stored rows, which belong to the `chosen` sequences. Without `lengths` they are one sequence."""
        part = self.bare_rows(rows)
        part.moments = self.moments
        part.origin = self.origin.part(rows if self.order is None else self.order[rows])
        if lengths is not None:
            part.lengths, part.n_sequences = lengths, len(lengths)
        if self.weights is not None:
            part.weights = self.weights[chosen]
        if self.ended is not None:
            part.ended = self.ended[chosen]
        if self.earlier is not None:
            part.earlier = self.earlier[chosen]
        if self.carry is not None:
            part.carry = self.carry[chosen]
        if self.keys is not None:
            part.keys = tuple(self.keys[sequence] for sequence in chosen)
        return part

    def bare_rows(self, rows: slice | Array) -> Data:
        """Return some stored rows as one sequence. Unless `rows` is a slice, it refers to nothing of the data."""
        part = _blank(Data)
        part.values, part.levels = self.values[rows], self.levels
        if self.times is not None:
            part.times = self.times[rows]
        if self.inputs is not None:
            part.inputs = self.inputs[rows]
        if self._labels is not None:
            part._labels = self._labels[0][rows], self._labels[1]
        part.name_as(self)
        part.origin = Origin(file=self.origin.file, case_matters=self.origin.case_matters)
        return part

    def last_rows(self) -> Data:
        """Return the last row of each sequence, which messages still describe by its original position."""
        part = self.subset(self.offsets[1:] - 1, list(range(self.n_sequences)), np.ones(self.n_sequences, np.int64))
        part.earlier = self.lengths - 1 + (0 if self.earlier is None else self.earlier)
        part.origin = part.origin._replace(kept={})
        return part

    def as_expected(self, expected: RememberedRoles) -> Data:
        """Give data that was read without a model the roles that the model remembers, unless the caller named any."""
        assert self.roles is not None
        require_ids(expected, (*(self.columns or ()), *self.origin.unobserved), self.roles.by, "the data")
        # The rows of a partition are in place once it has margins.
        if type(self) is not Data or (roles := as_remembered(self.roles, expected)) is self.roles:
            return self
        changed = self.select(roles.columns).replaced(roles=roles)
        if roles.time != self.roles.time:
            column = self.select(roles.time)
            changed.origin = changed.origin._replace(
                has_times=False, kept={name: self.origin.kept[name] for name in roles.by if name in self.origin.kept}
            )
            changed.set_times(read_times(self.in_callers_order(decoded_table(column.values, column.levels))), False)
        return changed

    def _lined_up(self, part: Data) -> Data:
        """Make the results for some whole sequences of this data keep the caller's order within each sequence."""
        if self.reordered:
            rows = np.asarray(part.origin.rows)
            as_given = np.lexsort((rows, np.repeat(np.arange(part.n_sequences), part.lengths)))
            part.order, part.reordered = as_given.argsort(), self.reordered
            part.origin = part.origin._replace(rows=rows[as_given])
        return part

    def _number(self, sequence: int) -> int:
        if not -self.n_sequences <= index(sequence) < self.n_sequences:
            raise IndexError(f"There is no sequence {sequence}: the data has {self.n_sequences}, counted from 0.")
        return index(sequence) % self.n_sequences

    def _with_unobserved(self, names: list[Any]) -> Data:
        """Add channels from columns of the table that were left out automatically."""
        more = [(self.in_stored_order(values, "values"), levels) for values, levels in map(self.origin.channel, names)]
        values, levels = stacked([*zip(self.values.T, self.levels, strict=True), *more])
        return self.replaced(values=values, levels=levels, columns=(*(self.columns or ()), *names), moments=None)

    # Steps in building the data, which change it in place.

    def name_as(self, other: Data) -> None:
        """Take over the names and roles of another's columns."""
        self.columns, self.input_columns, self.input_shifts = other.columns, other.input_columns, other.input_shifts
        self.input_categories, self.roles = other.input_categories, other.roles
        self.transform, self.step_interval, self.raw_columns = other.transform, other.step_interval, other.raw_columns

    def annotate(self, times: Any, inputs: Any, labels: Any) -> None:
        """Set those that are not None, from the caller's order of rows. The times must already run forwards."""
        if inputs is not None:
            if is_frame(inputs) and hasattr(inputs, "columns"):
                frame = Frame(inputs)
                inputs = {name: frame[name].native for name in frame.names}
            if isinstance(inputs, Mapping):
                categories = tuple(map(is_categorical, inputs.values()))
                self.input_columns, inputs = tuple(inputs), named_columns(inputs)
            else:
                categories = (is_categorical(inputs),)
                inputs = decoded_table(*as_table(inputs))
            self.input_categories = categories if any(categories) else None
            self.inputs = self.in_stored_order(inputs, "inputs")
        if labels is not None:
            values, levels = label_table(labels)
            if self.origin.file is not None and not self.origin.case_matters:
                values, levels = with_written_sets((values, levels))
            self._labels = self.in_stored_order(values.copy(), "labels"), levels
        if times is not None:
            self.times = self.in_stored_order(time_array(times), "times")
            self.require_times_in_order(self.carried("times", self.times))

    def divide(self, lengths: Any) -> None:
        """Split the rows into sequences of these lengths."""
        self.lengths = checked_lengths(lengths, self.n_rows)
        self.n_sequences = len(self.lengths)

    def weigh(self, channel: Channel) -> None:
        """Take the sequences' weights from a column, whose rows are in the caller's order."""
        column, levels = self.in_stored_order(channel[0], "weights"), channel[1]
        if levels is not None and self.n_rows:
            raise DataError(f"The weights must be numbers, but their column holds {listed(levels, 3)}.")
        weights = np.ones(self.n_sequences)
        weights[self.lengths > 0] = column[self.first_rows()]
        self.weights = checked_weights(weights, self.n_sequences)
        if len(rows := np.flatnonzero(column != weights.repeat(self.lengths))):
            raise DataError(
                f"The weight at {self.place(rows[0])} is {column[rows[0]]:.12g}, unlike that of its sequence's first "
                "row. A weight counts a whole sequence, so name the id column with by= (--by)."
            )

    def mark_ends(self, ended: Any) -> None:
        """Take one flag for all the sequences, or one for each, unless there are none."""
        if ended is None:
            return
        flags = np.asarray(ended.to_numpy() if hasattr(ended, "to_numpy") else ended)
        if flags.ndim > 1 or flags.dtype.kind not in "biufO" or not all(flag in (0, 1) for flag in set(flags.flat)):
            raise DataError(f"ended is {ended!r:.60}; it must be True or False (1 or 0) for each sequence.")
        if flags.ndim and len(flags) != self.n_sequences:
            raise DataError(f"ended has {len(flags)} flags for {self.n_sequences} sequences; give one per sequence.")
        self.ended = np.broadcast_to(flags, self.n_sequences).astype(bool)

    def read_ends(self, channel: Channel) -> None:
        """Take each sequence's flag from its last row in a column, whose rows are in the caller's order."""
        flags = decoded(self.in_stored_order(channel[0], "flags")[self.offsets[1:][self.lengths > 0] - 1], channel[1])
        words = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0}
        self.mark_ends([words.get(str(flag).casefold(), flag) for flag in flags.tolist()] if self.n_rows else None)

    def group(self, ids: dict[Any, Any]) -> None:
        """Store the rows that agree in their ids together, as sequences. `ids` maps names to channels."""
        for name, (values, levels) in ids.items():
            absent = values != values if levels is None else values == len(levels)
            if absent.any():
                raise DataError(f"The id in column {name!r} is missing at {self.place(absent.argmax())}.")
        self.keys, self.lengths, self.order = grouped(list(ids.values()))
        self.n_sequences = len(self.keys)
        self.values = self.in_stored_order(self.values, "observations")

    def set_times(self, parsed: Times | None, sort: bool) -> None:
        """Take times that are in the caller's order of rows, and store all the rows in time order.

        A sequence that runs strictly backwards is turned round, and any other disorder is refused unless `sort`. One
        block of a longer file can only be checked.
        """
        if not isinstance(sort, bool | np.bool_):
            raise DataError(f"sort is {sort!r:.60}; it must be True or False.")
        if parsed is None:
            if sort:
                raise DataError("sort=True (--sort) puts the rows in time order, so name the time with time= (--time).")
            return
        times, sequence_carry = self.in_stored_order(parsed.values, "times"), self.origin.sequence_carry
        if sort:
            self._require_sortable(times)
        if parsed.is_clock:
            times = past_midnight(times, self.offsets, self._latest_times(times))
        self.times = times
        if sequence_carry is None and (order := time_order(times, self.offsets, sort)) is not None:
            self._rearrange(order)
        cure = "Give sort=True to read the rows in time order, or lengths= if there are several sequences."
        if sequence_carry is not None:
            cure = "A feed must send its rows in time order, and name an id column with --by if it has several."
        self.require_times_in_order(self.carried("times", self.times), cure)
        if parsed.text is not None:
            self.times = self.in_stored_order(parsed.text, "times")

    def _require_sortable(self, times: Array) -> None:
        if self.origin.sequence_carry is not None:
            raise DataError("sort=True (--sort) needs all the rows at once, so it cannot be used on a live feed.")
        if len(times) and times.dtype.kind not in "iufMm":
            raise DataError(f"The rows cannot be sorted: the time {times[0]!r:.60} is neither a number nor a date.")
        if (is_missing := times != times).any():
            raise DataError(f"The rows cannot be sorted: the time at {self.place(is_missing.argmax())} is missing.")

    def _latest_times(self, times: Array) -> Carried:
        """Return what `carried` would for the times, without recording this block's."""
        if self.origin.sequence_carry is None or self.earlier is None:
            return None
        going_on, latest = self.earlier > 0, self.origin.sequence_carry.latest("times")
        return self.offsets[:-1][going_on], times[:0] if latest is None else latest[going_on]

    def _rearrange(self, order: IntArray) -> None:
        """Put stored row `order[r]` at r. No row leaves its sequence."""
        firsts, lasts = self.offsets[:-1][self.lengths > 1], self.offsets[1:][self.lengths > 1] - 1
        if np.count_nonzero(np.abs(np.delete(np.diff(order), self.offsets[1:-1].clip(1, len(order) - 1) - 1)) != 1):
            self.reordered = "sorted"
        else:
            self.reordered = "reversed" if (order[firsts] == lasts).all() else "partly reversed"
        self.order = order if self.order is None else self.order[order]
        for name in ("values", "times", "inputs"):
            if (rows := getattr(self, name)) is not None:
                setattr(self, name, rows.take(order, axis=0))
        self._private = self.values
        if self._labels is not None:
            self._labels = self._labels[0][order], self._labels[1]

    def carried(self, what: str, rows: Array) -> Carried:
        """For a block of a long file, return the rows that continue a sequence and the entry before each.

        The block's last entries of `rows` are recorded under the name `what`, for the next block.
        """
        if self.origin.sequence_carry is None or self.earlier is None:
            return None
        going_on = self.earlier > 0
        return self.offsets[:-1][going_on], self.origin.sequence_carry.exchange(what, self, rows)[going_on]

    def require_times_in_order(self, before: Carried = None, cure: str = "") -> None:
        if self.times is not None and (found := first_disorder(self.times, self.offsets, before)):
            row, previous, is_backwards = found
            where = f"{', except' * is_backwards} at {self.place(row)}"
            raise OutOfOrder(
                f"Time runs backwards{where}: {_shown(self.times[row])} follows {_shown(previous)}.",
                cure or "Sort each sequence by time, and name the id column if there are several sequences.",
            )


def _shown(time: Any) -> str:
    """Write a time for a message."""
    if isinstance(time, np.timedelta64) and np.datetime_data(time.dtype)[0] in ("s", "ms", "us", "ns"):
        return str(time.astype("m8[us]").item())
    return str(np.datetime_as_string(time, "auto") if isinstance(time, np.datetime64) else time)


def as_data(source: Any, expected: RememberedRoles | None = None) -> Data:
    """Return a `Data` as it is, and anything else as one sequence. A frame's columns get the `expected` roles.

    Arrays and lists skip the constructor, since short calls would feel its cost.
    """
    kind = type(source)
    if kind is np.ndarray and source.ndim == 1 and source.dtype in NUMERIC:
        data = _blank(Data)
        data.values = source[:, None]
    elif kind is np.ndarray and source.ndim == 2 and source.size and source.dtype in NUMERIC:
        data = _blank(Data)
        data.values, data.levels = source, (None,) * source.shape[1]
    elif kind is list:
        data = _blank(Data)
        data.values, data.levels = list_table(source)
    elif expected is not None and is_frame(source):
        data = data_with_roles(frame := Frame(source), Origin(), roles_of(frame, {}, expected))
    else:
        data = source if isinstance(source, Data) else Data(source)
    return data


def data_from_frame(
    native: Any,
    origin: Origin,
    expected: RememberedRoles = RememberedRoles(),  # noqa: B008  # it is immutable
    lengths: Any = None,
    **asked: Any,
) -> Data:
    """Make data from a frame. `asked` are the keywords of `Data.from_frame`, and `origin` may name its file."""
    frame = Frame(native)
    return data_with_roles(frame, origin, roles_of(frame, asked, expected), lengths=lengths)


def data_with_roles(
    frame: Frame,
    origin: Origin,
    roles: Roles,
    settled: dict[str, str] | None = None,
    date_format: str | None = None,
    lengths: Any = None,
) -> Data:
    """Make data from a frame whose columns have their roles. It may be one block of a file, or one partition.

    `settled` remembers the format of the dates for the other blocks, and None says that there are no others.
    """
    data = _blank(Data)
    data.values, data.levels = frame.table(roles.columns)
    if len(data.levels) > 1:
        data._private = data.values
    data.columns, data.roles = roles.columns, roles
    data.origin = origin.with_frame(frame, roles)
    if roles.by:
        data.group({name: frame[name].channel() for name in roles.by})
    if lengths is not None:
        data.divide(lengths)
    if origin.sequence_carry is not None:
        data.earlier = origin.sequence_carry.enter(data)
    if roles.inputs or roles.label:
        labels = frame[roles.label[0]].native if roles.label else None
        data.annotate(None, {name: frame[name].native for name in roles.inputs} or None, labels)
    if roles.weights:
        if settled is not None:
            raise DataError("weights= (--weights) needs the whole table at once, not blocks or partitions.")
        data.weigh(frame[roles.weights[0]].channel())
    if roles.ended and settled is not None:
        raise DataError("ended= (--ended) needs the whole table at once. For a feed, give --still-running.")
    _set_times(data, frame, origin, roles, settled, date_format)
    if roles.ended:  # once the rows are in time order
        data.read_ends(frame[roles.ended[0]].channel())
    return data


def _set_times(
    data: Data, frame: Frame, origin: Origin, roles: Roles, settled: dict[str, str] | None, date_format: str | None
) -> None:
    if not roles.time:
        if "sort" in roles.asked:
            data.set_times(None, True)  # which refuses
        return

    is_index = frame.has_date_index and roles.time == tuple(frame.index_names)
    if is_index and data.order is None and frame.index.is_monotonic_increasing:
        data.times = frame.index_dates  # An index never changes, and pandas remembers whether it is in order.
        return

    is_whole = settled is None and (origin.file is None or "time" not in roles.asked)
    times = frame_times(frame, roles, origin, settled, date_format, is_whole)
    if origin.file is not None and times.dates is not None:
        data.origin = data.origin._replace(kept={**data.origin.kept, roles.time[0]: times.dates})
    try:
        data.set_times(times, "sort" in roles.asked)
    except OutOfOrder as error:
        if origin.sequence_carry is not None and origin.sequence_carry.is_live:
            raise
        raise with_remedy(error, frame, roles, times, settled is not None and origin.sequence_carry is None) from None
