"""Partitions on Dask: on the current client's cluster, or else on Dask's local scheduler."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from uuid import uuid4

from wonham.data.core import Data, data_with_roles
from wonham.data.frames import Frame
from wonham.data.origin import Origin
from wonham.data.partitioned.core import Partitioned
from wonham.data.partitioned.executors import Executor, Handle, identity
from wonham.data.roles import ROLES, SAMPLE, Roles, roles_of
from wonham.engine import set_threads
from wonham.errors import DataError

try:
    import dask
    import dask.dataframe as dd
    import distributed
except ModuleNotFoundError as error:
    _message = f"{error}. Install it with: pip install 'dask[dataframe]' distributed"
    raise ModuleNotFoundError(_message, name=error.name) from None

_dask: Any = dask
_distributed: Any = distributed
_FETCHED_AT_ONCE = 8
_IMPORT_TOKEN = uuid4().hex


class Cluster(Executor):
    """Runs the partitions on Dask, where a handle is a `Delayed`.

    What is kept stays on the workers, and Dask computes it again if one of them dies.
    """

    def __init__(self, divisions: tuple[Any, ...] | None = None) -> None:
        """Given the `divisions` of a Dask frame, results come back as one."""
        self._divisions = divisions

    def defer(self, function: Callable[..., Any], *arguments: Handle) -> Handle:
        name = getattr(function, "func", function).__name__.strip("_")
        task = partial(_run, _this_process(), function)
        return _dask.delayed(task, pure=False, traverse=False)(*arguments, dask_key_name=f"wonham-{name}-{uuid4().hex}")

    def gather(self, handles: Sequence[Handle]) -> Iterable[Any]:
        with _still_there():
            return _dask.compute(*handles)

    def stream(self, handles: Sequence[Handle]) -> Iterator[Any]:
        for first in range(0, len(handles), _FETCHED_AT_ONCE):
            yield from self.gather(handles[first : first + _FETCHED_AT_ONCE])

    def keep(self, handles: Sequence[Handle], small: bool = False) -> list[Handle]:
        with _still_there():
            return list(_dask.persist(*handles) if small or self.home() else handles)

    def home(self) -> object:
        try:
            return _distributed.get_client().id
        except ValueError:
            return None

    def frame(self, handles: Sequence[Handle], numbers: Sequence[int], backend: str | None) -> Any:
        if self._divisions is None or backend not in (None, "pandas"):
            return super().frame(handles, numbers, backend)
        (empty,) = self.gather([self.defer(_without_rows, handles[0])])
        found = dict(zip(numbers, handles, strict=True))
        filled = [
            found[number] if number in found else self.defer(partial(identity, empty))
            for number in range(len(self._divisions) - 1)
        ]
        return dd.from_delayed(filled, empty, self._divisions, verify_meta=False)


@contextmanager
def _still_there() -> Iterator[None]:
    """Name the cause if the rows were kept on a cluster that is gone."""
    try:
        yield
    except (CancelledError, ValueError) as error:
        if not isinstance(error, CancelledError) and not str(error).startswith("Missing dependency"):
            raise
        raise DataError(
            "The rows were kept on a Dask cluster that no longer has them. Keep its client open for as long as you use "
            "the data, or a fit's summary and errors. The fit's model needs no cluster."
        ) from None


def _this_process() -> tuple[str, int]:
    """Identify this process. Its id may recur on another machine, and a forked process shares its token."""
    return _IMPORT_TOKEN, os.getpid()


def _run(client: tuple[str, int], function: Callable[..., Any], *arguments: Any) -> Any:
    if _this_process() != client:
        _leave_threads_to_dask()
    return function(*arguments)


@cache
def _leave_threads_to_dask() -> None:
    """Use one thread, since a worker already runs as many tasks at once as it has cores."""
    set_threads(1)


def _without_rows(frame: Any) -> Any:
    return frame.iloc[:0]


def connect_to_cluster(address: str, patience: float) -> Any:
    """Connect to a cluster that is already running, and wait for it to have a worker."""
    if not address.strip():
        raise DataError("The scheduler's address is empty; it must be one such as tcp://HOST:8786.")
    try:
        client = _distributed.Client(address, timeout=patience)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    try:
        client.wait_for_workers(1, patience)
    except TimeoutError:
        client.close()
        raise DataError(f"The Dask scheduler at {address!r} has no workers.") from None
    return client


def from_dask(frame: Any, asked: Mapping[str, Any]) -> Partitioned:
    """Make data from a Dask frame's partitions, all with the roles that its first rows show.

    `asked` are the keywords of `Data.from_dask`.
    """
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
    """Fetch the rows from which roles are judged, from as few partitions as hold enough."""
    count = 1
    while True:
        head = frame.partitions[:count].map_partitions(_head, meta=frame._meta).compute()
        if len(head) >= SAMPLE or count >= frame.npartitions:
            return head
        count *= 4


def _head(partition: Any) -> Any:
    return partition.head(SAMPLE)


def _converted(roles: Roles, partition: Any) -> Data:
    return data_with_roles(Frame(partition), Origin(), roles, {})
