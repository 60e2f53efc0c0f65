"""Refining an approximate chain until it is exact for the data at hand.

An approximate chain overrates some of its paths, and knows which of its states those pass through. A pass over the
data says how many rows the paths of interest spend in each state. From that the chain either finds itself exact enough
or proposes a finer schedule, and the pass is run again.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data, Partitioned
from wonham.engine import Expectations, Trellis
from wonham.inference.process import Process

type Output = Literal["totals", "step_log_likelihoods", "filtered", "smoothed", "path"]
type Visits = Callable[[], FloatArray]  # computes the rows spent in each of the chain's states
_MOST_WATCHED = 16  # each takes a column of the result
NEGLIGIBLE = 1e-11  # as a share of a likelihood


def refine[T](
    process: Process, data: Data | Partitioned, attempt: Callable[[Process], tuple[T, Visits]], needs_paths: bool
) -> tuple[Process, T]:
    """Try ever finer schedules, and return the process on the first that is exact, with the result of its attempt."""
    dynamics = process.dynamics
    schedule = dynamics.first_schedule(data, process.start, needs_paths)
    while True:
        result, visits = attempt(candidate := process.along(schedule))
        if (schedule := dynamics.refine(schedule, candidate.chain.pattern, visits)) is None:
            return candidate, result


def refined(
    process: Process, data: Data, output: Output = "smoothed", *, paths: int | None = None, needs_paths: bool = True
) -> Process:
    """The process with a chain that is exact for an output on this data, or for its best few `paths`.

    Unless it `needs_paths`, the caller only sums over paths, which may allow a smaller chain.
    """
    if not process.dynamics.is_approximate:
        return process

    def visits(candidate: Process) -> FloatArray:
        trellis = candidate.trellis(data, output == "path")
        if paths is not None:
            return _path_visits(trellis, engine.best_paths(trellis, paths)[0])
        if output == "path":
            return _best_path(trellis)[1]()
        return _smoothed_visits(trellis) if output in ("totals", "smoothed") else filtered_visits(candidate, trellis)

    return refine(process, data, lambda candidate: (None, partial(visits, candidate)), needs_paths)[0]


def solve_refined(process: Process, data: Data, output: Output) -> tuple[Process, tuple[Array, FloatArray]]:
    """Filter, smooth or decode on an approximate chain. The pass that gives the rows also serves to check the chain.

    Returns the refined process, with the output's rows and each sequence's total.
    """

    def attempt(candidate: Process) -> tuple[tuple[Array, FloatArray], Visits]:
        trellis = candidate.trellis(data, output == "path")
        if output == "path":
            return _best_path(trellis)
        if output == "smoothed":
            return _smoothed(trellis, candidate.dynamics.approximate_states(trellis.chain.pattern))
        steps = np.empty(trellis.rows)
        return engine.filtered(trellis, steps), partial(filtered_visits, candidate, trellis, steps)

    return refine(process, data, attempt, needs_paths=output == "path")


def arrivals(expectations: Expectations) -> FloatArray:
    """The expected number of moves into each of the chain's states."""
    return expectations.pattern.transposed().by_source(expectations.counts)


def _smoothed_visits(trellis: Trellis) -> FloatArray:
    return arrivals(engine.e_step(trellis).expectations)


def _smoothed(trellis: Trellis, watched: IntArray) -> tuple[tuple[Array, FloatArray], Visits]:
    """Smooth, and find the visits to the `watched` states by reporting them apart. Counting moves costs more."""
    evidence, owners = trellis.evidence, trellis.chain.owners
    if owners is None or len(evidence.labels) or evidence.width == evidence.channels or len(watched) > _MOST_WATCHED:
        step = engine.e_step(trellis, smoothed=True)
        return (step.smoothed, step.totals), partial(arrivals, step.expectations)
    is_watched = np.bincount(watched, minlength=len(owners)) > 0
    begins = np.append(True, (owners[1:] != owners[:-1]) | is_watched[1:] | is_watched[:-1])
    groups, reads = begins.cumsum() - 1, evidence.owners[-len(owners) :]
    apart = evidence._replace(owners=np.concatenate([groups, reads]), reported=int(groups[-1]) + 1)
    rows, totals = engine.smoothed(trellis._replace(evidence=apart))
    visits = (np.einsum("rg->g", rows) if np.isfinite(totals).all() else np.zeros(apart.reported))[groups] * is_watched
    return (rows @ np.eye(evidence.reported)[owners[begins]], totals), lambda: visits


def _path_visits(trellis: Trellis, paths: IntArray) -> FloatArray:
    return np.bincount(paths.ravel(), minlength=trellis.chain.states).astype(np.float64)


def _best_path(trellis: Trellis) -> tuple[tuple[Array, FloatArray], Visits]:
    path, totals = engine.best_path(trellis)
    is_possible = totals.min(initial=0.0) > -np.inf
    return (path, totals), partial(_path_visits, trellis, path if is_possible else path[:0])


def filtered_visits(process: Process, trellis: Trellis, steps: FloatArray | None = None) -> FloatArray:
    """The visits that matter to a filter, given each row's log-likelihood as `steps` if that is at hand.

    A filter may favour overrated paths that later rows rule out, which smoothing over all the rows would miss. So this
    smooths only up to the row at which those paths have their largest share of the likelihood.
    """
    exact_paths = trellis._replace(chain=process.dynamics.exact_part(trellis.chain))
    steps = engine.step_log_likelihoods(trellis) if steps is None else steps
    with np.errstate(invalid="ignore"):  # both are minus infinity from an impossible row on
        excess = np.nancumsum(steps - engine.step_log_likelihoods(exact_paths))
    if excess.max(initial=0.0) <= NEGLIGIBLE:
        return np.zeros(trellis.chain.states)
    rows = int(excess.argmax()) + 1
    return _smoothed_visits(trellis._replace(rows=rows, offsets=np.minimum(trellis.bounds, rows)))
