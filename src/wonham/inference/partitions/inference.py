"""Likelihood, filtering, smoothing and Viterbi on data in partitions."""

from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wonham.chains import Expanded
from wonham.common.arrays import Array, FloatArray
from wonham.data import Handle, Part, Partitioned
from wonham.engine import FORWARD, SMOOTH, VITERBI, Outputs, Trellis, by_row, empty_sums, part_of
from wonham.errors import ModelError
from wonham.inference.exactness import arrivals, at_worst_row, inherits_rough_weight, suited
from wonham.inference.partitions.passes import Pass, Report
from wonham.inference.partitions.within import Given, solve_within
from wonham.inference.process import Process, by_state, owned

# By the name of the output that holds a verb's rows; "totals" has none.
_RECURSIONS = {
    "totals": FORWARD,
    "step_log_likelihoods": FORWARD,
    "filtered": FORWARD,
    "smoothed": SMOOTH,
    "path": VITERBI,
}


def parts_for(process: Process, data: Partitioned) -> list[Handle]:
    if process.dynamics.is_per_step:
        raise ModelError(
            "A transition with a matrix for each row is as large as the data, so it cannot be run on partitions. "
            "Use Switched or another chain that reads inputs."
        )
    return data.parts(process.emission.lookback)


def observed(process: Process, part: Part) -> Part:
    selected = process.observed(part)
    assert isinstance(selected, Part)
    return selected


class Rows(NamedTuple):
    """A partition's share of a result."""

    part: Part
    stored: Array
    totals: FloatArray


class Solved:
    """A pass that has settled what crosses each link. Any partition's rows then follow from it alone."""

    def __init__(self, process: Process, data: Partitioned, output: str = "totals") -> None:
        self._parts, self.data, self._output = parts_for(process, data), data, output
        self.process = process = suited(process, data, partial(_visits, output))  # type: ignore[arg-type]
        self._pass = Pass(data, self._parts, partial(_solve, process, output), _RECURSIONS[output] is not FORWARD)
        totals = np.concatenate([np.empty(0), *self._pass.results])
        self.totals: FloatArray = np.bincount(data.layout.sequences, totals, data.n_sequences).astype(np.float64)

    def require_possible(self) -> "Solved":
        if self._output != "totals" and not self._pass.is_possible:
            Solved(self.process, self.data).require_possible()
        for number in self._pass.impossible[:1]:
            refuse = partial(refuse_impossible, self.process, self._pass.given[number])
            list(self.data.executor.gather([self.data.executor.defer(refuse, self._parts[number])]))
        return self

    def rows(self) -> list[Handle]:
        """On each partition's `Rows`."""
        return [
            self.data.executor.defer(partial(_rows, self.process, self._output, given), part)
            for given, part in zip(self._pass.given, self._parts, strict=True)
        ]


def _solve(process: Process, output: str, given: Given, backward: bool, part: Part) -> Report:
    part = observed(process, part)
    trellis = process.trellis(part, output == "path")
    crossings = solve_within(_RECURSIONS[output], trellis, part, given, Outputs(backward))
    if crossings.totals.min() == -np.inf:
        process.emission.check(part)
    return Report.of(part, crossings, crossings.totals)


def _visits(output: str, process: Process, data: Any) -> FloatArray:
    """As `exactness.Visits`."""
    parts, visits = parts_for(process, data), np.zeros(process.chain.states)
    done = Pass(data, parts, partial(_count_visits, output, process), backward=True)
    if not done.is_possible:
        return visits
    visits += sum(counted for counted, _ in done.results)
    if output in ("filtered", "step_log_likelihoods"):
        exact = Pass(data, parts, partial(_exact_predictions, process), backward=False)
        checks = [
            data.executor.defer(partial(_filters_visits, process, assumed, lower), part)
            for (_, assumed), lower, part in zip(done.results, exact.results, parts, strict=True)
        ]
        visits += sum(data.executor.gather(checks))
    return visits


def _count_visits(output: str, process: Process, given: Given, backward: bool, part: Part) -> Report:
    """With the predictions that the part assumed."""
    part = observed(process, part)
    trellis, chain = process.trellis(part, output == "path"), process.chain
    if output == "path":
        path = np.zeros(trellis.rows, np.int64)
        crossings = solve_within(VITERBI, trellis, part, given, Outputs(backward, path=path))
        visits: Array = np.bincount(path[part.own].clip(0, chain.states - 1), minlength=chain.states)
    else:
        sums = empty_sums(chain, 0)
        crossings = solve_within(SMOOTH, trellis, part, given, Outputs(True, sums=sums) if backward else Outputs())
        visits = arrivals(chain.expectations(sums.first, sums.moves, sums.last, sums.statistics))
    return Report.of(part, crossings, (visits, crossings.seams.assumed_prediction))


def _exact_predictions(process: Process, given: Given, backward: bool, part: Part) -> Report:
    """Those of the paths that use no tail."""
    trellis = process.trellis(part := observed(process, part))
    assert isinstance(trellis.chain, Expanded)
    crossings = solve_within(FORWARD, trellis._replace(chain=trellis.chain.without_tails), part, given, Outputs())
    return Report.of(part, crossings, crossings.seams.assumed_prediction)


def _filters_visits(process: Process, assumed: FloatArray, exact: FloatArray, part: Part) -> FloatArray:
    """A tail may be used in this part, or in an earlier one by paths that come to matter only now."""
    trellis = process.trellis(part := observed(process, part))
    logs = np.tile(trellis.chain.log_initial, (2, part.n_sequences, 1))
    logs[:, part.margins.before > 0, : trellis.chain.states] = assumed, exact
    own = part_of(trellis, part.own_starts, part.own_starts + part.margins.lengths, logs[0])
    return at_worst_row(own) + inherits_rough_weight(own, logs[1])


def _rows(process: Process, output: str, given: Given, part: Part) -> Rows:
    part, recursion = observed(process, part), _RECURSIONS[output]
    trellis = process.trellis(part, output == "path")
    rows: Array = np.empty(trellis.rows, np.int64 if output == "path" else np.float64)
    if output in ("filtered", "smoothed"):
        rows = by_row(trellis.rows, trellis.evidence.reported)
    out = Outputs(recursion is not FORWARD)._replace(**{output: rows})  # type: ignore[arg-type]
    totals = solve_within(recursion, trellis, part, given, out).totals
    rows = rows[part.own]
    if output == "path":
        return Rows(part, owned(trellis.chain, rows), totals)
    return Rows(part, by_state(trellis.chain, rows) if rows.ndim > 1 else rows, totals)


def refuse_impossible(process: Process, given: Given, part: Part) -> NoReturn:
    part = observed(process, part)

    def steps(trellis: Trellis) -> FloatArray:
        found = np.zeros(trellis.rows)
        solve_within(FORWARD, trellis, part, given, Outputs(step_log_likelihoods=found))
        return found

    process.refuse_impossible(part, steps)
