"""A semi-Markov chain follows visits only so far. This lengthens it until the data's paths stay within that."""

import warnings
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.data import Data
from wonham.engine import inference, paths
from wonham.engine.chain import Expectations
from wonham.engine.pattern import Pattern
from wonham.engine.trellis import Trellis
from wonham.process.core import Process
from wonham.transitions.semi_markov.dynamics import Reach, SemiMarkov
from wonham.transitions.semi_markov.ladders import Expanded

Visits = Callable[[Process, Data], FloatArray]  # the rows that the paths of interest spend in each state of the chain
_NEGLIGIBLE = 1e-11  # of a likelihood
_MOST_TWINS, _MOST_RUNGS_KEPT = 8, 4096
_TWINS: WeakKeyDictionary[Process, dict[Reach, Process]] = WeakKeyDictionary()


def arrivals(sums: Expectations) -> FloatArray:
    return sums.pattern.transposed().by_source(sums.counts)


def _posterior(trellis: Trellis) -> FloatArray:
    return arrivals(inference.expectations(trellis)[0])


def of_posterior(process: Process, data: Data) -> FloatArray:
    return _posterior(process.trellis(data))


def at_worst_row(trellis: Trellis) -> FloatArray:
    """The posterior, given just the rows up to the one at which the rough paths have most of the likelihood.

    A filter may believe in a long visit that later rows rule out, so the posterior given all the rows would miss it.
    """
    assert isinstance(trellis.chain, Expanded)
    exact_paths = trellis._replace(chain=trellis.chain.without_tails)
    with np.errstate(invalid="ignore"):  # both are minus infinity from an impossible row on
        excess = np.nancumsum(inference.step_log_likelihoods(trellis) - inference.step_log_likelihoods(exact_paths))
    if excess.max(initial=0.0) <= _NEGLIGIBLE:
        return np.zeros(trellis.chain.states)
    rows = int(excess.argmax()) + 1
    return _posterior(trellis._replace(rows=rows, offsets=np.minimum(trellis.bounds, rows)))


def of_filter(process: Process, data: Data) -> FloatArray:
    return at_worst_row(process.trellis(data))


def _counted(trellis: Trellis, walked: IntArray) -> FloatArray:
    return np.bincount(walked.ravel(), minlength=trellis.chain.states).astype(np.float64)


def of_best_path(process: Process, data: Data) -> FloatArray:
    path, totals = inference.best_path(trellis := process.trellis(data, True))
    return _counted(trellis, path if totals.min(initial=0.0) > -np.inf else path[:0])


def of_best_paths(count: int, process: Process, data: Data) -> FloatArray:
    return _counted(trellis := process.trellis(data, True), paths.best_paths(trellis, count)[0])


def along(process: Process, course: Reach) -> Process:
    """`Process.along`, remembered: building and packing a chain costs as much as a thousand rows."""
    twins = _TWINS.setdefault(process, {})
    if (twin := twins.get(course)) is not None:
        return twin
    if (twin := process.along(course)).chain.states <= _MOST_RUNGS_KEPT:
        if len(twins) >= _MOST_TWINS:
            twins.clear()
        twins[course] = twin
    return twin


def suited(process: Process, data: Data, visits: Visits = of_posterior) -> Process:
    """The process with a chain that is exact for this data."""
    if not (dynamics := process.dynamics).is_approximate:
        return process
    assert isinstance(dynamics, SemiMarkov)
    course = dynamics.cheapest(dynamics.course(data, process.start), process.start, visits is of_filter)
    while True:
        twin = along(process, course)
        if (longer := dynamics.extended(course, twin.chain.pattern, partial(visits, twin, data))) is None:
            return twin
        course = longer


def watch(process: Process, pattern: Pattern, visits: FloatArray | Trellis) -> None:
    """A stream cannot go back over its rows with a longer chain, so it says when it needed one."""
    counted = partial(at_worst_row, visits) if isinstance(visits, Trellis) else lambda: visits
    if process.dynamics.extended(None, pattern, counted):
        warnings.warn(
            "A visit may have lasted longer than the stream follows visits, so its results are now approximate. "
            "Give SemiMarkov a larger followed=, in rows.",
            stacklevel=3,
        )
