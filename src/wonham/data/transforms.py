"""Turn raw values, such as prices or positions, into the ones that a model observes, within each sequence."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import listed
from wonham.common.schema import suggestion
from wonham.data.core import Data
from wonham.data.named_inputs import as_seconds
from wonham.data.roles import plain_name
from wonham.data.sequences import moved_down
from wonham.errors import DataError, ModelError

STEP_COLUMNS = "step", "angle"
_EARTH_RADIUS = 6371.0088  # the mean, in kilometres
_LONGITUDE = re.compile(r"(.*[ .-])?(lon|long|lng|longitude)")
_LATITUDE = re.compile(r"(.*[ .-])?(lat|latitude)")
_EAST, _NORTH = re.compile(r"(.*[ .-])?(x|east|easting)"), re.compile(r"(.*[ .-])?(y|north|northing)")
_SLACK = 0.5  # the share of the usual interval by which a step may take more or less time
_FEWEST_STEPS = 20  # that tell data on another schedule from data with a gap
_LAGS = 1, 3, 9, 27
_FEWEST_ROWS, _MOST_ROWS = 100, 2**15  # that are looked at to tell whether a series wanders


def _planar_steps(here: FloatArray, last: FloatArray, earlier: FloatArray) -> FloatArray:
    leaving, arriving = ((end - start) @ np.array([1, 1j]) for end, start in ((here, last), (last, earlier)))
    return _step_table(np.abs(leaving), leaving, arriving)


def _great_circle_steps(here: FloatArray, last: FloatArray, earlier: FloatArray) -> FloatArray:
    (leaving, cosine), (back, _) = _seen_from(last, here), _seen_from(last, earlier)
    return _step_table(_EARTH_RADIUS * np.arctan2(np.abs(leaving), cosine), leaving, -back)


def _seen_from(origin: FloatArray, point: FloatArray) -> tuple[Array, FloatArray]:
    """Place a longitude and latitude on the unit sphere: as east + i north of the origin, and along its vertical."""
    (east, north), start, end = np.radians(point - origin).T, np.radians(origin[:, 1]), np.radians(point[:, 1])
    bend = 2 * np.cos(end) * np.sin(east / 2) ** 2  # in this form short steps keep their digits
    return np.cos(end) * np.sin(east) + 1j * (np.sin(north) + np.sin(start) * bend), np.cos(north) - np.cos(
        start
    ) * bend


def _step_table(lengths: FloatArray, leaving: Array, arriving: Array) -> FloatArray:
    """Put each step's length beside the turn into it, anticlockwise. A step of no length has no direction."""
    turns = leaving * arriving.conj()
    return np.column_stack([lengths, np.where(turns == 0, np.nan, np.angle(turns))])


# For each transform: how many earlier rows it reads, and its function of a row and those, latest first.
_TRANSFORMS: dict[str, tuple[int, Callable[..., FloatArray]]] = {
    "log-return": (1, lambda here, last: np.log1p((here - last) / last)),
    "difference": (1, np.subtract),
    "log": (0, np.log),
    "steps": (2, _planar_steps),
    "great-circle": (2, _great_circle_steps),
}


def checked_transform(name: Any) -> str | None:
    """Return the name of a transform in its usual spelling."""
    spelt = re.sub("[ _]", "-", name.casefold()) if isinstance(name, str) else name
    if name is None or (isinstance(name, str) and spelt in _TRANSFORMS):
        return spelt
    hint = suggestion(name, _TRANSFORMS) if isinstance(name, str) else f" It must be one of {listed([*_TRANSFORMS])}."
    raise ModelError(f"transform is {name!r:.60}.{hint}")


def memory_of(name: str | None) -> int:
    """Return how many earlier rows a transform reads."""
    return 0 if name is None else _TRANSFORMS[name][0]


def takes_positions(name: str | None) -> bool:
    """Say whether a transform makes `STEP_COLUMNS` of two coordinates. Any other keeps the columns and their names."""
    return name in ("steps", "great-circle")


def _named_pair(columns: Sequence[Any] | None, *patterns: re.Pattern[str]) -> list[int] | None:
    """Find the one column that has each kind of name."""
    found = [[at for at, name in enumerate(columns or ()) if each.fullmatch(plain_name(name))] for each in patterns]
    return [places[0] for places in found] if all(len(places) == 1 for places in found) else None


def coordinates(data: Data) -> Data:
    """Return the two columns of a table that are named as coordinates, or else all the columns."""
    pair = _named_pair(data.columns, _LONGITUDE, _LATITUDE) or _named_pair(data.columns, _EAST, _NORTH)
    return data.select([data.columns[at] for at in sorted(pair)]) if pair and data.columns else data


def _as_clock(times: Array | None, rows: int) -> FloatArray:
    """Return times as numbers, with dates in seconds. Rows that have no times get NaN."""
    if times is None or times.dtype.kind not in "iufMm":
        return np.full(rows, np.nan)
    return as_seconds(times) if times.dtype.kind in "Mm" else times.astype(np.float64)


def _step_durations(data: Data) -> FloatArray:
    durations = np.diff(_as_clock(data.times, data.n_rows), prepend=np.nan)[data.later_rows()]
    return durations[durations == durations]


def _is_off_schedule(durations: FloatArray, interval: float) -> Array:
    return np.abs(durations - interval) > _SLACK * interval


def _spelt(interval: float, data: Data) -> str:
    return f"{interval:g}" + " seconds" * (data.times is not None and data.times.dtype.kind in "Mm")


def usual_interval(name: str | None, data: Data) -> float | None:
    """Return the time from one position to the next, if the transform makes steps and most of them take about that."""
    if not takes_positions(name) or not len(durations := _step_durations(data.sample or data)):
        return None
    interval = float(np.quantile(durations, 0.5, method="lower"))
    return interval if interval > 0 and np.mean(np.abs(durations / interval - 1) < _SLACK / 2) >= 0.5 else None


class Transform:
    """A transform, for raw columns of these names. "steps" follows great circles if they are longitude and latitude.

    A step that took much more or less time than the `interval` is not comparable with the others, and is missing. With
    an interval, the raw rows that are kept for later have their time as a last column.
    """

    def __init__(self, name: str, columns: Sequence[Any] | None, interval: float | None = None) -> None:
        self.name, self.columns, self.interval, self._order = name, columns, interval, None
        if takes_positions(name):
            on_globe = _named_pair(columns, _LONGITUDE, _LATITUDE)
            name, self._order = "great-circle" if on_globe else name, on_globe or _named_pair(columns, _EAST, _NORTH)
        self._kind, (self.memory, self._function) = name, _TRANSFORMS[name]

    @property
    def is_on_globe(self) -> bool:
        return self._kind == "great-circle"

    def timed(self, values: FloatArray, times: Array | None) -> FloatArray:
        """Return raw rows as `of_values` takes them."""
        return values if self.interval is None else np.column_stack([values, _as_clock(times, len(values))])

    def of_values(self, values: FloatArray, earlier: Iterable[FloatArray]) -> FloatArray:
        """Transform (rows, channels) values, given those that came 1 to `memory` rows before each."""
        tables = [values, *earlier]
        if self.interval is not None:
            is_broken = _is_off_schedule(-np.diff([table[:, -1:] for table in tables], axis=0), self.interval)
            pairs = zip(is_broken, tables[1:], strict=True)
            tables = [values[:, :-1], *(np.where(broken, np.nan, table[:, :-1]) for broken, table in pairs)]
        return self._function(*(tables if self._order is None else (table[:, self._order] for table in tables)))

    def _require_same_schedule(self, data: Data) -> None:
        if self.interval is None or (data.earlier is not None and data.earlier.any()):
            return
        if (
            len(durations := _step_durations(data)) >= _FEWEST_STEPS
            and _is_off_schedule(durations, self.interval).all()
        ):
            raise DataError(
                f"The model's steps take {_spelt(self.interval, data)}, but these take about "
                f"{np.median(durations):g}. Resample the track, or give time=False (--no-time) if only the unit "
                "of its times differs."
            )

    def checked(self, values: FloatArray, place: Callable[[int, int], str]) -> FloatArray:
        """Refuse values outside the transform's domain. `place` describes a row and a channel."""
        if takes_positions(self.name) and values.shape[1] != 2:
            raise DataError(
                f"transform={self.name!r} needs two coordinates a row, but the data has {values.shape[1]}. "
                "Choose them with columns= (--column)."
            )
        is_wrong, rule = np.isinf(values), "finite numbers"
        if self._kind.startswith("log"):
            is_wrong, rule = (
                is_wrong | (values <= 0),
                "numbers above 0, such as prices, and not values that it has made",
            )
        elif self._kind == "great-circle":
            is_wrong = np.abs(values) > np.array([360, 90])[self._order or [0, 1]]
            rule = "a longitude and a latitude in degrees; coordinates on a plane take 'steps' and other names"
        if np.count_nonzero(is_wrong):
            row, channel = np.argwhere(is_wrong)[0].tolist()
            raise DataError(
                f"The value at {place(row, channel)} is {values[row, channel]:g}, but transform={self.name!r} "
                f"takes {rule}."
            )
        return values

    def __call__(self, data: Data, before: FloatArray | None = None) -> Data:
        """Transform data. `before` is the `memory` raw rows that precede it, if it goes on with one sequence."""
        values = np.array(data.numbers(), np.float64)
        if not data.n_rows:
            values = np.empty((0, 2 if takes_positions(self.name) else len(data.levels)))
        values = self.timed(self.checked(values, data.place), data.times)
        if before is None:
            self._require_same_schedule(data)
        earlier = [values]
        for lag in range(1, self.memory + 1):
            # A block of a long file knows the rows that its sequences had in the blocks before.
            carried = data.carried(f"lag {lag}", earlier[-1]) if before is None and data.n_rows else None
            earlier.append(moved_down(earlier[-1], data.lengths, 1, carried))
            if before is not None:
                earlier[-1][:1] = before[-lag]
        return data.replaced(
            values=(made := self.of_values(values, earlier[1:])),
            levels=(None,) * made.shape[1],
            columns=STEP_COLUMNS if takes_positions(self.name) else data.columns,
            transform=self.name,
            step_interval=self.interval,
            raw_columns=data.columns,
            raw=values if type(data) is Data else None,
            moments=None,
            sample=None if data.sample is None else self(data.sample),
            origin=data.origin._replace(unobserved={}),
        )


def latest_raw(before: FloatArray | None, data: Data) -> FloatArray | None:
    """Return the raw rows that a `Transform` needs `before` the rows that follow some data, given that data's own."""
    if data.raw is None:
        return None
    memory = memory_of(data.transform)
    before = np.full((memory, data.raw.shape[1]), np.nan) if before is None else before
    new = data.raw[max(0, len(data.raw) - memory) :]
    return np.concatenate([before[len(new) :], new])


def describe_transform(transform: Transform, data: Data) -> str:
    """Return a note on what a model with this transform observes in some data."""
    note = f"The model observes the values after transform={transform.name!r}, and applies it to any data."
    note += " Steps are in kilometres." * transform.is_on_globe
    if not takes_positions(transform.name) or not len(durations := _step_durations(data)):
        return note
    if transform.interval is None:
        return note + " The rows are unevenly spaced in time, so the steps are not alike." * bool(np.ptp(durations))
    if count := np.count_nonzero(_is_off_schedule(durations, transform.interval)):
        usual = _spelt(transform.interval, data)
        note += f" Steps that took far from the usual {usual} count as missing: {count:,} of {len(durations):,}."
    return note


def transform_to_try(data: Data) -> str:
    """Return a note that names a transform if the observations wander like a random walk, and otherwise ""."""
    if data.transform is not None or data.n_rows < _FEWEST_ROWS or any(data.levels) or len(data.levels) > 64:
        return ""
    values = data.values[:_MOST_ROWS].astype(np.float64)
    sequences = np.searchsorted(data.offsets, np.arange(len(values)), "right")
    if not all(_wanders(column, sequences) for column in values.T):
        return ""
    named = _named_pair(data.columns, _LONGITUDE, _LATITUDE) or _named_pair(data.columns, _EAST, _NORTH)
    name = "steps" if named else "difference" if (values <= 0).any() else "log-return"
    return (
        f"The observations wander like a random walk, so these states may be only {'places' if named else 'levels'} "
        f"that they passed through. To find regimes of their changes, try transform={name!r} (--transform {name})"
        f"{', or steps if they are coordinates' * (not named and values.shape[1] == 2)}."
    )


def _wanders(column: FloatArray, sequences: Array) -> bool:
    """Say whether the typical change keeps growing with the lag. Among the levels of a few states it does not."""
    sizes: list[float] = []
    for lag in _LAGS:
        changes = np.abs(column[lag:] - column[:-lag])[sequences[lag:] == sequences[:-lag]]
        if len(changes := changes[changes == changes]) < _FEWEST_ROWS // 2:
            return False
        sizes.append(float(np.median(changes)))
        if lag > 1 and not sizes[-1] > 1.25 * sizes[-2]:  # a random walk gains the square root of 3
            return False
    return sizes[-1] > 3 * sizes[0] > 0 and bool(np.nanstd(column) > 4 * sizes[0])
