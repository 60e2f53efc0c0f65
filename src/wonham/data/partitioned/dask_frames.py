"""The partitions of a Dask frame as `Data`, all with the roles that the frame's first rows show."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from wonham.data.core import Data
from wonham.data.frames import ROLES, Frame
from wonham.data.origin import Origin
from wonham.data.partitioned.cluster import Cluster
from wonham.data.partitioned.core import Partitioned
from wonham.data.roles import SAMPLE, Roles
from wonham.data.tabular import roles_of, with_roles
from wonham.errors import DataError


def from_dask(frame: Any, asked: Mapping[str, Any]) -> Partitioned:
    """`asked` are the keywords of `Data.from_dask`."""
    import dask.dataframe as dd

    if isinstance(frame, dd.Series):
        frame = frame.to_frame("observation" if frame.name is None else frame.name)
    if not isinstance(frame, dd.DataFrame):
        raise DataError(f"Expected a Dask frame or series, not a {type(frame).__name__}. For others use from_frame.")
    roles = roles_of(empty := Frame(frame._meta), asked, call="wonham.Data.from_dask(frame")
    named = {name for role in ROLES for name in roles.asked.get(role, ())}
    unnamed = [name for name in (*empty.names, *empty.index_names) if name not in named]
    if len(unnamed) > ("columns" not in roles.asked) and not {"columns", "time"} <= set(roles.asked):
        roles = roles_of(Frame(_first_rows(frame)), asked, call=roles.call)
    if not roles.columns:
        raise DataError("The frame has no column left for the observations.")
    frame = frame[[name for name in frame.columns if name in roles.used or name in roles.ignored]].optimize()
    executor, convert = Cluster(frame.divisions), partial(_converted, roles)
    return Partitioned([executor.defer(convert, partition) for partition in frame.to_delayed()], executor, roles=roles)


def _first_rows(frame: Any) -> Any:
    """From as few partitions as hold enough of them."""
    count = 1
    while True:
        head = frame.partitions[:count].map_partitions(_head, meta=frame._meta).compute()
        if len(head) >= SAMPLE or count >= frame.npartitions:
            return head
        count *= 4


def _head(partition: Any) -> Any:
    return partition.head(SAMPLE)


def _converted(roles: Roles, partition: Any) -> Data:
    return with_roles(Frame(partition), Origin(), roles, {})
