"""Read the times of a frame whose columns have their roles, and say how to mend rows that are out of order."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.data.channels import decoded_table
from wonham.data.dates import Times, combined, month_numbers, read_times
from wonham.data.frames import Frame, is_frame
from wonham.data.origin import Origin
from wonham.data.roles import Ambiguous, Roles, roles_of, unit_of
from wonham.data.sequences import OutOfOrder, first_disorder, separates_times
from wonham.errors import DataError

_MOST_TRIED = 30  # columns, in the search for an id


def frame_times(
    frame: Frame,
    roles: Roles,
    origin: Origin,
    settled: dict[str, str] | None = None,
    date_format: str | None = None,
    is_whole: bool = True,
) -> Times:
    """Read the time column, or combine the columns that each hold a part of the time. See `read_times`."""

    def read(name: Any, form: str | None) -> Times:
        def place(row: int) -> str:
            return f"{', '.join(origin.describe(row, -1))}, column {name!r}"

        column = frame[name]
        given = column.array() if column.is_numeric or column.kind == "date" else column.native
        return read_times(given, settled, repr(name), form, place, is_whole)

    first = read(roles.time[0], date_format)
    if len(roles.time) == 1:
        return first
    parts = [first.values]
    for name in roles.time[1:]:
        part = read(name, None).values
        if (known := part if part.dtype.kind in "iufm" else month_numbers(part.tolist())) is None:
            raise DataError(f"Column {name!r} holds a part of the time, but some of its cells do not.")
        parts.append(known)
    return first._replace(values=combined(parts, list(map(unit_of, roles.time))))


def with_remedy(error: OutOfOrder, frame: Frame, roles: Roles, times: Times, is_partition: bool) -> DataError:
    """Return the error for rows that are out of order, with the keywords that would put them in order."""
    taken = {*roles.by, *roles.time, *roles.inputs, *roles.label, *roles.asked.get("columns", ())}
    free = [name for name in (*frame.index_names, *frame.names) if name not in taken]
    keywords: dict[str, Any] = {"sort": True}
    advice = "Rows that are out of order can be sorted, and several sequences need an id column, named with by= (--by)."
    for sort in (False, True):
        if (found := _likely_id(frame, free, roles.by, times.values, sort)) is not None:
            keywords = {"by": [*roles.by, found]} | ({"sort": True} if sort else {})
            advice = f"Column {found!r} seems to tell several sequences apart."
            break
    if "time" not in roles.asked:
        advice += f" If the rows do not follow {roles.time[0]!r}, give time=False (--no-time)."
    if is_partition and "sort" in keywords:  # which may not be enough
        limit = "sort=True (--sort) sorts within each partition, but not between partitions."
        return DataError(f"{error.fault} {advice} {limit}")
    return Ambiguous(f"{error.fault} {advice}", **keywords).with_call(roles.call, roles.asked)


def _likely_id(frame: Frame, names: Iterable[Any], by: Collection[Any], times: Array, may_sort: bool) -> Any:
    """Return the first of these columns that would split the rows into sequences with no time repeated, or None."""
    known = times[times == times]
    if len(np.unique(known)) == len(known):
        return None
    ids = [frame[name].channel() for name in by]
    for name in [name for name in names if frame[name].kind in ("whole", "text")][:_MOST_TRIED]:
        values, levels = channel = frame[name].channel()
        is_complete = (values == values if levels is None else values < len(levels)).all()
        if is_complete and separates_times([*ids, channel], times, may_sort):
            return name
    return None


def observations_and_times(parts: list[Any]) -> tuple[list[Any], Times | None]:
    """Take the time columns out of those sequences that are frames. Return the rest, and the times end to end."""
    if not any(map(is_frame, dict(zip(map(type, parts), parts, strict=True)).values())):  # one of each type
        return parts, None
    frames = {at: Frame(part) for at, part in enumerate(parts) if is_frame(part)}
    longest = frames[max(frames, key=lambda at: len(parts[at]))]
    usual, parts, times = roles_of(longest, {}), list(parts), {}
    for at, frame in frames.items():
        is_alike = (frame.names, frame.index_names) == (longest.names, longest.index_names)
        roles = usual if is_alike else roles_of(frame, {})
        parts[at] = decoded_table(*frame.table(roles.columns))
        if roles.time and len(parts[at]):
            times[at] = frame_times(frame, roles, Origin())
    kinds = {read.values.dtype.kind in "Mm" and read.values.dtype.kind for read in times.values()}
    if len(kinds) == 1 and all(at in times or (at in frames and not len(part)) for at, part in enumerate(parts)):
        values, clocks, _, texts = zip(*times.values(), strict=True)
        whole = np.concatenate(values)
        return parts, Times(whole, all(clocks), text=None if all(read is None for read in texts) else whole.astype(str))
    for at, read in times.items():
        if first_disorder(read.values, np.array([0, len(read.values)]), None):
            raise DataError(
                f"Time runs backwards in sequence {at}. Sort it, or give all the sequences times of one kind."
            )
    return parts, None
