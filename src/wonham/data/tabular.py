"""`Data` from the columns of a frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wonham.data import gather, sequences
from wonham.data.ambiguity import likely_id
from wonham.data.core import Data
from wonham.data.dates import Times, combined, month_numbers, read_times
from wonham.data.frames import Frame, is_frame
from wonham.data.origin import Origin
from wonham.data.roles import Ambiguous, Expected, Roles, as_remembered, assign_roles, require_ids, unit_of
from wonham.data.rows import blank
from wonham.errors import DataError


def from_origin(
    native: Any,
    origin: Origin,
    expected: Expected = Expected(),  # noqa: B008  # it is immutable
    lengths: Any = None,
    **asked: Any,
) -> Data:
    """`asked` are the keywords of `Data.from_frame`. A reader's `origin` knows each row's file and line."""
    frame = Frame(native)
    return with_roles(frame, origin, roles_of(frame, asked, expected), lengths=lengths)


def roles_of(
    frame: Frame,
    asked: Mapping[str, Any],
    expected: Expected = Expected(),  # noqa: B008
    call: str = "wonham.Data.from_frame(frame",
) -> Roles:
    try:
        return assign_roles(frame, asked, expected, call=call)
    except Ambiguous as error:
        given = {key: value for key, value in asked.items() if value is not None and (key != "sort" or value)}
        raise error.with_call(call, given) from None


def with_roles(
    frame: Frame,
    origin: Origin,
    roles: Roles,
    settled: dict[str, str] | None = None,
    date_format: str | None = None,
    lengths: Any = None,
) -> Data:
    """The rows of a frame whose columns have their roles. It may be one block of a file, or one partition.

    `settled` keeps the form of its dates for the other blocks. None says that there are no others.
    """
    data = blank(Data)
    data.values, data.levels = gather.frame_table(frame, list(roles.columns))
    data.columns, data.roles = roles.columns, roles
    kept = {name: frame[name] for name in (*roles.by, *roles.time) if name not in frame.index_names}
    data.origin = origin._replace(
        backend=frame.library.name,
        index=frame.index,
        kept=kept,
        ids=roles.by,
        has_times=bool(roles.time),
        unobserved={name: frame[name] for name in roles.set_aside if name in frame},
    )
    if roles.by:
        group(data, {name: frame.channel(name) for name in roles.by})
    if lengths is not None:
        data.divide(lengths)
    if origin.ledger is not None:
        data.earlier = origin.ledger.enter(data)
    if roles.inputs or roles.label:
        labels = frame[roles.label[0]] if roles.label else None
        data.annotate(None, {name: frame[name] for name in roles.inputs} or None, labels)
    if not roles.time:
        data.set_times(None, "sort" in roles.asked)
        return data

    is_index = frame.has_date_index and roles.time == tuple(frame.index_names)
    if is_index and data.order is None and frame.index.is_monotonic_increasing:
        data.times = frame.index_dates  # An index never changes, and pandas remembers whether it is in order.
        return data

    is_whole = settled is None and (origin.file is None or "time" not in roles.asked)
    times = _times(frame, roles, origin, settled, date_format, is_whole)
    if origin.file is not None and times.dates is not None:
        kept[roles.time[0]] = times.dates
    try:
        data.set_times(times, "sort" in roles.asked)
    except sequences.OutOfOrder as error:
        if origin.ledger is not None and origin.ledger.is_live:
            raise
        raise _mended(error, frame, roles, times, settled is not None and origin.ledger is None) from None
    return data


def _times(
    frame: Frame,
    roles: Roles,
    origin: Origin,
    settled: dict[str, str] | None = None,
    date_format: str | None = None,
    is_whole: bool = True,
) -> Times:
    def read(name: Any, form: str | None) -> Times:
        def place(row: int) -> str:
            return f"{', '.join(origin.describe(row, -1))}, column {name!r}"

        return read_times(frame[name], settled, repr(name), form, place, is_whole)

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


def _mended(error: sequences.OutOfOrder, frame: Frame, roles: Roles, times: Times, is_partition: bool) -> DataError:
    """The refusal, with the keywords that would put the rows in order."""
    taken = {*roles.by, *roles.time, *roles.inputs, *roles.label, *roles.asked.get("columns", ())}
    free = [name for name in (*frame.index_names, *frame.names) if name not in taken]
    keywords: dict[str, Any] = {"sort": True}
    advice = "Rows that are out of order can be sorted, and several sequences need an id column, named with by= (--by)."
    for sort in (False, True):
        if (found := likely_id(frame, free, roles.by, times.values, sort)) is not None:
            keywords = {"by": [*roles.by, found]} | ({"sort": True} if sort else {})
            advice = f"Column {found!r} seems to tell several sequences apart."
            break
    if "time" not in roles.asked:
        advice += f" If the rows do not follow {roles.time[0]!r}, give time=False (--no-time)."
    if is_partition and "sort" in keywords:  # which may not be enough
        limit = "sort=True (--sort) sorts within each partition, but not between partitions."
        return DataError(f"{error.fault} {advice} {limit}")
    return Ambiguous(f"{error.fault} {advice}", **keywords).with_call(roles.call, roles.asked)


def group(data: Data, ids: dict[Any, Any]) -> None:
    """Store the rows that agree in their ids together, as sequences."""
    for name, (values, levels) in ids.items():
        absent = values != values if levels is None else values == len(levels)
        if absent.any():
            raise DataError(f"The id in column {name!r} is missing at {data.place(absent.argmax())}.")
    data.keys, data.lengths, data.order = sequences.grouped(list(ids.values()))
    data.n_sequences = len(data.keys)
    data.values = data.in_stored_order(data.values, "observations")


def observations_and_times(parts: list[Any]) -> tuple[list[Any], Times | None]:
    """Sequences, of which any may be a frame, without their time columns. With them come the times, end to end."""
    frames = {at: Frame(part) for at, part in enumerate(parts) if is_frame(part)}
    if not frames:
        return parts, None
    longest = frames[max(frames, key=lambda at: len(parts[at]))]
    usual, parts, times = roles_of(longest, {}), list(parts), {}
    for at, frame in frames.items():
        is_alike = (frame.names, frame.index_names) == (longest.names, longest.index_names)
        roles = usual if is_alike else roles_of(frame, {})
        parts[at] = gather.plain(*gather.frame_table(frame, list(roles.columns)))
        if roles.time and len(parts[at]):
            times[at] = _times(frame, roles, Origin())
    kinds = {own.values.dtype.kind in "Mm" and own.values.dtype.kind for own in times.values()}
    if len(kinds) == 1 and all(at in times or (at in frames and not len(part)) for at, part in enumerate(parts)):
        values, clocks, _, texts = zip(*times.values(), strict=True)
        whole = np.concatenate(values)
        return parts, Times(whole, all(clocks), text=None if all(own is None for own in texts) else whole.astype(str))
    for at, own in times.items():
        if sequences.first_disorder(own.values, np.array([0, len(own.values)]), None):
            raise DataError(
                f"Time runs backwards in sequence {at}. Sort it, or give all the sequences times of one kind."
            )
    return parts, None


def as_expected(data: Data, expected: Expected) -> Data:
    """Data that was read without a model, with the roles that the model remembers where the caller named none."""
    assert data.roles is not None
    require_ids(expected, (*(data.columns or ()), *data.origin.unobserved), data.roles.by, "the data")
    # The rows of a partition are in place once it has margins.
    if type(data) is not Data or (roles := as_remembered(data.roles, expected)) is data.roles:
        return data
    changed = data.select(roles.columns).replaced(roles=roles)
    if roles.time != data.roles.time:
        column = data.select(roles.time)
        changed.origin = changed.origin._replace(
            has_times=False, kept={name: data.origin.kept[name] for name in roles.by if name in data.origin.kept}
        )
        changed.set_times(read_times(data.in_callers_order(gather.plain(column.values, column.levels))), False)
    return changed
