"""Threads for kernels, which release the GIL. Numba's own `prange` breaks under fork and inside other pools."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from wonham.engine.resources import usable_cores
from wonham.errors import ModelError

# A task yields between its kernel calls, and is dropped there once the work is interrupted.
Task = Iterator[None]


_threads = usable_cores()
_helpers: ThreadPoolExecutor


def _new_helpers() -> None:
    global _helpers
    _helpers = ThreadPoolExecutor(max(1, _threads - 1), "wonham")


_new_helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_helpers)


def set_threads(count: int) -> int:
    """Set the number of threads that wonham computes on. Results do not depend on it, down to the last bit.

    By default it is the number of cores that the process may use, or `NUMBA_NUM_THREADS` if that is set.

    Parameters
    ----------
    count : int
        The number of threads, at least 1. The calling thread is one of them.

    Returns
    -------
    int
        The number in use until now, with which the setting can be put back.

    Examples
    --------
    >>> previous = wh.set_threads(1)
    >>> wh.set_threads(previous)
    1
    """
    global _threads
    if not isinstance(count, int) or count < 1:
        raise ModelError(f"The number of threads is {count!r}; it must be a whole number of at least 1.")
    previous, _threads = _threads, count
    _new_helpers()
    return previous


def run_tasks(tasks: Sequence[Task]) -> None:
    """Run the tasks on the pool's threads, and wait for them.

    The calling thread works too, so a single task wakes no other thread, and Ctrl-C is noticed between kernel calls.
    """
    waiting: deque[Task] = deque(tasks)
    interrupted: list[bool] = []

    def work() -> None:
        try:
            for task in _taken_from(waiting):
                for _ in task:
                    if interrupted:
                        return
        except BaseException:
            waiting.clear()
            interrupted.append(True)
            raise

    helpers = [_offer(work) for _ in range(min(_threads, len(tasks)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def run_in_background[T](function: Callable[[], T]) -> Callable[[], T]:
    """Start a call on another thread, if there is one, and return a function that waits for its result."""
    if _threads == 1:
        return function
    future = _offer(function)
    return lambda: function() if future.cancel() else future.result()


def _offer[T](function: Callable[[], T]) -> Future[T]:
    """Offer a call to the pool.

    No thread may take it up, as when Python is shutting down. The caller then cancels it and does the work itself.
    """
    future: Future[T] = Future()

    def take_up() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    with suppress(RuntimeError):
        _helpers.submit(take_up)
    return future


def _taken_from(waiting: deque[Task]) -> Iterator[Task]:
    try:
        while True:
            yield waiting.popleft()
    except IndexError:
        return
