"""A semi-Markov chain follows visits only so far. This lengthens it until the data's paths stay within that."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from wonham import engine
from wonham.chains import Expanded, Reach, SemiMarkov
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.engine import FORWARD, Expectations, Outputs, Trellis, solve
from wonham.inference.process import Process

Visits = Callable[[Process, Data], FloatArray]  # the rows that the paths of interest spend in each state of the chain
Verb = Callable[[Trellis], tuple[Array, FloatArray]]  # as in `inference`
Checked = tuple[Array, FloatArray, Callable[[], FloatArray]]  # what a verb returns, and the way to its visits
_NEGLIGIBLE = 1e-11  # of a likelihood
_MOST_TWINS, _MOST_RUNGS_KEPT = 8, 4096
_TWINS: WeakKeyDictionary[Process, dict[Reach, Process]] = WeakKeyDictionary()


def arrivals(sums: Expectations) -> FloatArray:
    return sums.pattern.transposed().by_source(sums.counts)


def _posterior(trellis: Trellis) -> FloatArray:
    return arrivals(engine.expectations(trellis)[0])


def of_posterior(process: Process, data: Data) -> FloatArray:
    return _posterior(process.trellis(data))


def at_worst_row(trellis: Trellis, steps: FloatArray | None = None) -> FloatArray:
    """The posterior, given just the rows up to the one at which the rough paths have most of the likelihood.

    A filter may believe in a long visit that later rows rule out, so the posterior given all the rows would miss it.
    """
    assert isinstance(trellis.chain, Expanded)
    exact_paths = trellis._replace(chain=trellis.chain.without_tails)
    steps = engine.step_log_likelihoods(trellis) if steps is None else steps
    with np.errstate(invalid="ignore"):  # both are minus infinity from an impossible row on
        excess = np.nancumsum(steps - engine.step_log_likelihoods(exact_paths))
    if excess.max(initial=0.0) <= _NEGLIGIBLE:
        return np.zeros(trellis.chain.states)
    rows = int(excess.argmax()) + 1
    return _posterior(trellis._replace(rows=rows, offsets=np.minimum(trellis.bounds, rows)))


def inherits_rough_weight(trellis: Trellis, exact: FloatArray) -> bool:
    """Whether, at any row, the filter rests on what the trellis's predictions have beyond the `exact` ones."""
    logs = trellis.log_initial
    assert logs is not None
    with np.errstate(all="ignore"):
        rough = np.where(exact < logs * (1 + 1e-13) - 1e-10, logs + np.log(-np.expm1(exact - logs)), -np.inf)
    if not len(suspects := np.flatnonzero(rough.max(axis=1) > -np.inf)):
        return False
    gains = engine.step_log_likelihoods(trellis._replace(log_initial=rough))
    gains -= engine.step_log_likelihoods(trellis)
    shares = (gains[slice(*trellis.bounds[at : at + 2])].cumsum().max(initial=-np.inf) for at in suspects)
    return bool(max(shares) > np.log(_NEGLIGIBLE))


def of_filter(process: Process, data: Data) -> FloatArray:
    return at_worst_row(process.trellis(data))


def _counted(trellis: Trellis, walked: IntArray) -> FloatArray:
    return np.bincount(walked.ravel(), minlength=trellis.chain.states).astype(np.float64)


def _best_path(trellis: Trellis) -> Checked:
    path, totals = engine.best_path(trellis)
    return path, totals, lambda: _counted(trellis, path if totals.min(initial=0.0) > -np.inf else path[:0])


def _smoothed(trellis: Trellis) -> Checked:
    laws = engine.by_row(trellis.rows, trellis.evidence.reported)
    sums, totals = engine.expectations(trellis, laws=laws)
    return laws, totals, partial(arrivals, sums)


def _filtered(trellis: Trellis) -> Checked:
    laws, steps = engine.by_row(trellis.rows, trellis.evidence.reported), np.empty(trellis.rows)
    totals = solve(FORWARD, trellis, Outputs(False, laws, step_log_likelihoods=steps))
    return laws, totals, partial(at_worst_row, trellis, steps)


_CHECKED: dict[Verb, Callable[[Trellis], Checked]] = {
    engine.best_path: _best_path,
    engine.smoothed: _smoothed,
    engine.filtered: _filtered,
}


def of_best_path(process: Process, data: Data) -> FloatArray:
    return _best_path(process.trellis(data, True))[2]()


def of_best_paths(count: int, process: Process, data: Data) -> FloatArray:
    return _counted(trellis := process.trellis(data, True), engine.best_paths(trellis, count)[0])


def along(process: Process, schedule: Reach) -> Process:
    """`Process.along`, remembered: building and packing a chain costs as much as a thousand rows."""
    twins = _TWINS.setdefault(process, {})
    if (twin := twins.get(schedule)) is not None:
        return twin
    if (twin := process.along(schedule)).chain.states <= _MOST_RUNGS_KEPT:
        if len(twins) >= _MOST_TWINS:
            twins.clear()
        twins[schedule] = twin
    return twin


def suited(process: Process, data: Data, visits: Visits = of_posterior, may_sum: bool = False) -> Process:
    """The process with a chain that is exact for this data. With `may_sum`, single paths will not be asked for."""
    if not (dynamics := process.dynamics).is_approximate:
        return process
    assert isinstance(dynamics, SemiMarkov)
    schedule = dynamics.cheapest(dynamics.prepare(data, process.start), process.start, may_sum)
    while True:
        twin = along(process, schedule)
        if (longer := dynamics.extended(schedule, twin.chain.pattern, partial(visits, twin, data))) is None:
            return twin
        schedule = longer


def solved(process: Process, data: Data, verb: Verb) -> tuple[Process, Trellis, Array, FloatArray]:
    """The suited process, its trellis, and what the verb makes of that. The verb's own pass serves in the check."""
    dynamics, is_path = process.dynamics, verb is engine.best_path
    assert isinstance(dynamics, SemiMarkov)
    schedule = dynamics.cheapest(dynamics.prepare(data, process.start), process.start, may_sum=not is_path)
    while True:
        twin = along(process, schedule)
        rows, totals, visits = _CHECKED[verb](trellis := twin.trellis(data, is_path))
        if (longer := dynamics.extended(schedule, twin.chain.pattern, visits)) is None:
            return twin, trellis, rows, totals
        schedule = longer
