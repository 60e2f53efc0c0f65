"""Likelihood, filtering, smoothing and Viterbi on data in partitions."""

from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray
from wonham.data import Handle, PaddedPartition, Partitioned, memory_of
from wonham.engine import Neighbours, Trellis, sub_trellis
from wonham.errors import ModelError
from wonham.inference.partitions.passes import Pass, Report
from wonham.inference.process import Process, by_state, owned
from wonham.inference.refinement import NEGLIGIBLE, Output, arrivals, filtered_visits, refine


def parts_for(process: Process, data: Partitioned) -> list[Handle]:
    """A handle on each partition, with margins as long as the model needs."""
    if process.dynamics.is_per_step:
        raise ModelError(
            "A transition with a matrix for each row is as large as the data, so it cannot be run on partitions. "
            "Use Switched or another chain that reads inputs."
        )
    if process.emission.carry_size:
        raise ModelError(
            f"A row of this {type(process.emission).__name__} emission depends on all the rows before it, so it "
            "cannot be run on partitions. Read the data into memory, or filter it in blocks with a stream."
        )
    return data.parts(process.emission.lookback + memory_of(process.transform))


def observed(process: Process, part: PaddedPartition) -> PaddedPartition:
    """The partition with its columns in the model's order."""
    selected = process.observed(part)
    assert isinstance(selected, PaddedPartition)
    return selected


class Rows(NamedTuple):
    """A partition's share of a result."""

    part: PaddedPartition
    stored: Array
    totals: FloatArray


class Solved:
    """A pass that has settled what crosses between the partitions. Each one's rows then follow from it alone."""

    def __init__(self, process: Process, data: Partitioned, output: Output = "totals") -> None:
        self._parts, self.data, self._output = parts_for(process, data), data, output
        if process.dynamics.is_approximate:
            process = refine(process, data, lambda candidate: (None, partial(self._visits, candidate)), True)[0]
        self.process = process
        self._pass = Pass(data, self._parts, partial(_solve, process, output), output in ("smoothed", "path"))
        totals = np.concatenate([np.empty(0), *self._pass.results])
        self.totals: FloatArray = np.bincount(data.layout.sequences, totals, data.n_sequences).astype(np.float64)

    def require_possible(self) -> Solved:
        """Refuse the data if any row has probability zero."""
        if self._output != "totals" and not self._pass.is_possible:
            Solved(self.process, self.data).require_possible()
        for number in self._pass.impossible[:1]:
            refuse = partial(refuse_impossible, self.process, self._pass.neighbours[number])
            list(self.data.executor.gather([self.data.executor.defer(refuse, self._parts[number])]))
        return self

    def rows(self) -> list[Handle]:
        """A handle on each partition's `Rows`, which are computed when it is read."""
        return [
            self.data.executor.defer(partial(_rows, self.process, self._output, neighbours), part)
            for neighbours, part in zip(self._pass.neighbours, self._parts, strict=True)
        ]

    def _visits(self, process: Process) -> FloatArray:
        """The rows that the output's paths spend in each state of an approximate chain, for `refine`."""
        data, parts, visits = self.data, self._parts, np.zeros(process.chain.states)
        counted = Pass(data, parts, partial(_count_visits, process, self._output), backward=True)
        if not counted.is_possible:
            return visits
        visits += sum(counts for counts, _ in counted.results)
        if self._output in ("filtered", "step_log_likelihoods"):
            exact = Pass(data, parts, partial(_exact_predictions, process), backward=False)
            checks = [
                data.executor.defer(partial(_filtered_visits, process, assumed, lower), part)
                for (_, assumed), lower, part in zip(counted.results, exact.results, parts, strict=True)
            ]
            visits += sum(data.executor.gather(checks))
        return visits


# The tasks that run on one partition, wherever it is.


def _solve(process: Process, output: Output, neighbours: Neighbours, backward: bool, part: PaddedPartition) -> Report:
    trellis = process.trellis(part := observed(process, part), output == "path")
    block = engine.solve_block(trellis, part.margins, neighbours, output, backward, keep_rows=False)
    if block.totals.min() == -np.inf:
        process.emission.check(part)
    return Report(block.seams, block.totals, block.totals)


def _rows(process: Process, output: Output, neighbours: Neighbours, part: PaddedPartition) -> Rows:
    trellis = process.trellis(part := observed(process, part), output == "path")
    block = engine.solve_block(trellis, part.margins, neighbours, output)
    rows = block.rows[part.interior]
    if output == "path":
        return Rows(part, owned(trellis.chain, rows), block.totals)
    return Rows(part, by_state(trellis.chain, rows) if rows.ndim > 1 else rows, block.totals)


def refuse_impossible(process: Process, neighbours: Neighbours, part: PaddedPartition) -> NoReturn:
    """Raise the error for the partition's first row of probability zero."""
    part = observed(process, part)
    process.refuse_impossible(
        part, lambda trellis: engine.solve_block(trellis, part.margins, neighbours, "step_log_likelihoods").rows
    )


def _count_visits(
    process: Process, output: Output, neighbours: Neighbours, backward: bool, part: PaddedPartition
) -> Report:
    """Report the visits to the chain's states, and the predictions that the partition assumed at its start."""
    trellis, states = process.trellis(part := observed(process, part), output == "path"), process.chain.states
    if output == "path":
        block = engine.solve_block(trellis, part.margins, neighbours, "path", backward)
        visits = np.bincount(block.rows[part.interior].clip(0, states - 1), minlength=states)
        return Report(block.seams, block.totals, (visits, block.seams.assumed_prediction))
    step = engine.e_step(trellis, part.weights, margins=part.margins, neighbours=neighbours, backward=backward)
    return Report(step.seams, step.totals, (arrivals(step.expectations), step.seams.assumed_prediction))


def _exact_predictions(process: Process, neighbours: Neighbours, backward: bool, part: PaddedPartition) -> Report:
    """Report the predictions at the partition's start, counting only the paths whose weights are exact."""
    trellis = process.trellis(part := observed(process, part))
    trellis = trellis._replace(chain=process.dynamics.exact_part(trellis.chain))
    block = engine.solve_block(trellis, part.margins, neighbours, keep_rows=False)
    return Report(block.seams, block.totals, block.seams.assumed_prediction)


def _filtered_visits(process: Process, assumed: FloatArray, exact: FloatArray, part: PaddedPartition) -> FloatArray:
    """The visits that matter to a filter. They may lie in an earlier partition, on paths that matter only now."""
    trellis = process.trellis(part := observed(process, part))
    logs = np.tile(trellis.chain.log_initial, (2, part.n_sequences, 1))
    logs[:, part.margins.before > 0, : trellis.chain.states] = assumed, exact
    inner = sub_trellis(trellis, part.interior_starts, part.interior_starts + part.margins.lengths, logs[0])
    return filtered_visits(process, inner) + _inherits_approximate_weight(inner, logs[1])


def _inherits_approximate_weight(trellis: Trellis, exact: FloatArray) -> bool:
    """Whether, at any row, the filter rests on what the trellis's first predictions have beyond the `exact` ones."""
    logs = trellis.log_initial
    assert logs is not None
    with np.errstate(all="ignore"):
        excess = np.where(exact < logs * (1 + 1e-13) - 1e-10, logs + np.log(-np.expm1(exact - logs)), -np.inf)
    if not len(suspects := np.flatnonzero(excess.max(axis=1) > -np.inf)):
        return False
    gains = engine.step_log_likelihoods(trellis._replace(log_initial=excess)) - engine.step_log_likelihoods(trellis)
    shares = (gains[slice(*trellis.bounds[at : at + 2])].cumsum().max(initial=-np.inf) for at in suspects)
    return bool(max(shares) > np.log(NEGLIGIBLE))
