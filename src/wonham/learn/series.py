"""Data taken apart into series that each have their own model, and their results put together again."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np

from wonham.common.arrays import Array, frozen
from wonham.common.pickling import Pickled
from wonham.data import ColumnNames, Data, Partitioned, as_data, is_frame
from wonham.errors import DataError
from wonham.results import with_unique_names
lazy from wonham import show

_FORMS = (
    "Give a list of series, a mapping from keys to series, a Data with several sequences, or a frame with by= naming "
    "its id column. If each column is a series, give dict(frame.items())."
)


class Series(NamedTuple):
    """Each series by its key, or the error that reading it raised. `layout` says where their rows were."""

    parts: dict[Any, Data | DataError]
    layout: Data

    @classmethod
    def of(cls, source: Any, by: ColumnNames | None = None) -> Series:
        """Take apart anything that `fit_each` accepts."""
        whole = as_sequences(source, by)
        if isinstance(whole, Data):
            keys = whole.keys or range(whole.n_sequences)
            if len(set(keys)) < len(keys):
                raise DataError("Two of the sequences have the same id, and each needs its own.")
            return cls({key: whole[number] for number, key in enumerate(keys)}, without_values(whole))
        parts = {key: _read(series) for key, series in whole.items()}
        lengths = [part.n_rows if isinstance(part, Data) else 0 for part in parts.values()]
        layout, read = layout_of(list(parts), lengths), [part for part in parts.values() if isinstance(part, Data)]
        times = [part.in_callers_order(part.times) for part in read if part.times is not None]
        if len(times) == len(read) and len({one.dtype.kind for one in times}) == 1:
            layout = layout.replaced(times=np.concatenate(times))
        return cls(parts, layout)


def as_sequences(source: Any, by: ColumnNames | None) -> Data | Mapping[Any, Any]:
    """Return data with several sequences as it is, and a collection of series as a mapping."""
    if isinstance(source, Partitioned):
        raise DataError("A model for each series needs the data in memory, not in partitions.")
    if by is not None:
        if not is_frame(source):
            raise DataError("by= names the id column of a frame, and this data is no frame.")
        return Data.from_frame(source, by=by)
    if isinstance(source, Data | Mapping):
        return source
    if hasattr(source, "agg") and not is_frame(source):  # a grouped frame, whose items are a key and its rows
        return {key[0] if isinstance(key, tuple) and len(key) == 1 else key: rows for key, rows in source}
    if is_frame(source) or (getattr(source, "ndim", 3) < 3 and source.dtype != object):
        raise DataError(f"A frame or an array alone does not say which rows or columns make a series. {_FORMS}")
    series = list(source) if np.iterable(source) and not isinstance(source, str) else [None]
    if not any(
        isinstance(one, Data) or is_frame(one) or (np.iterable(one) and not isinstance(one, str)) for one in series
    ):
        raise DataError(f"The data holds no series. {_FORMS}")
    return dict(enumerate(series))


def _read(series: Any) -> Data | DataError:
    try:
        return as_data(series)
    except DataError as error:
        return error


def without_values(data: Data) -> Data:
    """Keep of the data what lines results up with its rows: their order, ids and times."""
    return data.without_labels().replaced(values=np.empty((data.n_rows, 0)), levels=(), inputs=None)


def layout_of(keys: list[Any], lengths: list[int]) -> Data:
    """Make data without values, whose sequences have these keys and lengths."""
    is_plain = len(set(map(type, keys))) == 1 and isinstance(keys[0], int | float | str)
    layout = without_values(Data(np.empty(sum(lengths)), lengths=lengths))
    return layout.replaced(keys=tuple(keys if is_plain else map(str, keys)))


def remembered_ids(source: Any, ids: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return the id columns of the data that models were fitted to, if this is a frame that has them."""
    columns = getattr(nw.from_native(source, pass_through=True), "columns", ()) if is_frame(source) else ()
    return ids if ids and set(ids) <= set(columns) else None


class Results(Mapping[Any, Any], Pickled):
    """What a verb of `Fits` returns: a mapping from each series' key to the result of its own model.

    It also has every member of those results. An array with an entry for each row, such as `probabilities` or `states`,
    is joined in the order of the data's rows, with NaN or None for a series that has no result. `log_likelihood` and
    `log_probability` are totals, and any other member is a dict by key.

    Examples
    --------
    >>> fits = wh.fit_each({"a": [1, 0, 9, 11], "b": [50, 52, 7]}, 2, wh.Poisson)
    >>> paths = fits.viterbi()
    >>> paths["b"].states.tolist(), paths.states.tolist()
    ([1, 1, 0], [0, 0, 1, 1, 1, 1, 0])
    """

    _kind = "Results"

    def __init__(self, results: dict[Any, Any], layout: Data) -> None:
        """`results` has an entry for each sequence of the `layout`, which is None if it has no result."""
        self._all, self._layout = results, layout
        self._results = {key: result for key, result in results.items() if result is not None}

    def __getitem__(self, key: Any) -> Any:
        return self._results[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        members = {key: getattr(result, name) for key, result in self._results.items()}
        if name in ("log_likelihood", "log_probability"):
            return float(sum(members.values()))
        if all(map(callable, members.values())):
            return lambda *given, **named: self._gathered({key: call(*given, **named) for key, call in members.items()})
        return self._gathered(members)

    def _gathered(self, members: dict[Any, Any]) -> Any:
        lengths = dict(zip(self._all, self._layout.lengths.tolist(), strict=True))
        are_rows = all(isinstance(one, np.ndarray) and one.shape[:1] == (lengths[key],) for key, one in members.items())
        return self._joined(members) if are_rows and len({one.shape[1:] for one in members.values()}) == 1 else members

    def _joined(self, arrays: dict[Any, Array]) -> Array:
        """Put the rows of each series where the data had them."""
        layout, found = self._layout, np.concatenate(list(arrays.values()))
        is_found = np.repeat([key in arrays for key in self._all], layout.lengths)
        places = np.arange(layout.n_rows)
        if layout.order is not None:  # each result is in the order in which its own rows were given
            places = layout.order[np.lexsort((layout.order, np.repeat(np.arange(layout.n_sequences), layout.lengths)))]
        shape = layout.n_rows, *found.shape[1:]
        joined = np.empty_like(found) if is_found.all() else np.full(shape, np.nan if found.dtype.kind == "f" else None)
        joined[places[is_found]] = found
        return frozen(joined)

    def _columns(self) -> dict[str, Array]:
        columns: dict[str, dict[Any, Array]] = {}
        for key, result in self._results.items():
            for name, values in with_unique_names(result._columns(slice(None))).items():
                columns.setdefault(name, {})[key] = values
        return {name: self._joined(arrays) for name, arrays in columns.items() if name != "sequence"}

    def to_frame(self, backend: str | None = None) -> Any:
        """Return all the results as one table, with the data's id and time columns.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default, the one that the data came from.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> wh.fit_each({"a": [1, 0, 9, 11], "b": [50, 52, 7]}, 2, wh.Poisson).filter().to_frame().columns
        ['sequence', '0', '1', 'state']
        """
        return self._layout.to_frame(self._columns(), backend)

    def __repr__(self) -> str:
        columns = self._columns()
        heading = f"Results of {len(self):,} series"
        return show.result_text(heading, self._layout.n_rows, lambda rows: [(n, at[rows]) for n, at in columns.items()])

    def _document(self) -> dict[str, Any]:
        return {"results": self._all, "layout": self._layout}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)
