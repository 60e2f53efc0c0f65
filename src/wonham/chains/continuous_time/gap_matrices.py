"""From rates and gaps to transition matrices, and from the matrices' posterior back to jumps and time spent."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from wonham.chains.continuous_time.matrix_exponential import Stack, exponentials, occupations, total_occupations
from wonham.chains.continuous_time.schedule import Gaps, Schedule
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import LOWEST, Matrices, logarithm
from wonham.engine.simd import Floats, Ints, Kernel

_LARGEST_EFFECT = 600.0  # of the covariates on a rate's logarithm; an optimiser's wild step must not overflow
_LEAST_ENTRY_RATE = 1e-100  # that can multiply a plain matrix without underflow


class JumpProcess(NamedTuple):
    """The numbers that define a Markov jump process."""

    rates: FloatArray  # with zeros on the diagonal
    reach: Array  # whether each state can lead to each
    coefficients: FloatArray | None  # [from, to, covariate]
    centre: FloatArray | None
    exact: IntArray  # states whose time of entry is on record
    unit: str | None  # of time
    events: FloatArray | None = None  # each state's rate of events, none of which may fall within a watched gap

    def rates_at(self, inputs: FloatArray | None) -> FloatArray:
        """Return the matrix of rates, or one for each row of inputs."""
        if self.coefficients is None or inputs is None:
            return self.rates
        effects = np.tensordot(self.centred(inputs), self.coefficients, (-1, -1))
        most = _LARGEST_EFFECT - np.log(np.maximum(self.rates, 1.0))
        return self.rates * np.exp(np.minimum(np.maximum(effects, -_LARGEST_EFFECT), np.maximum(most, 0.0)))

    def centred(self, inputs: FloatArray) -> FloatArray:
        return inputs if self.centre is None else inputs - self.centre


class JumpStatistics(NamedTuple):
    """The expected sufficient statistics, as views of one array."""

    jumps: FloatArray  # [from, to]
    exposure: FloatArray  # the time in `from`, weighted by what the covariates multiply the rate by
    slopes: FloatArray  # the gradient for the coefficients
    watched: FloatArray  # the time in each state during which events were looked for

    @staticmethod
    def size(process: JumpProcess) -> int:
        slopes = 0 if process.coefficients is None else process.coefficients.size
        return 2 * process.rates.size + slopes + len(process.rates)

    @staticmethod
    def of(sums: FloatArray, states: int) -> "JumpStatistics":
        jumps, exposure = sums[: 2 * states**2].reshape(2, states, states)
        slopes = sums[2 * states**2 : -states].reshape(states, states, -1)
        return JumpStatistics(jumps, exposure, slopes, sums[-states:])


class GapMatrices:
    """The transition matrices over some gaps. An event is a jump to one more state, which they leave out."""

    def __init__(self, process: JumpProcess, gaps: Gaps, matrices: Stack | None = None) -> None:
        """`matrices` are the gaps' exponentials, if those are known already."""
        self.process, self.gaps, self.states = process, gaps, len(process.rates)
        self._rates = process.rates_at(gaps.inputs)
        if process.events is not None and gaps.watched is not None:
            is_unbroken = np.count_nonzero(gaps.watched) == len(gaps.watched)
            exits = process.events if is_unbroken else process.events * gaps.watched[:, None]
            self._rates = _with_exit(self._rates, exits)
        self._exact = process.exact if gaps.watched is not None else process.exact[:0]
        if matrices is None or len(self._exact):
            matrices = exponentials(self._rates, gaps.lengths, process.reach)
        if len(self._exact) and ((self._rates > 0) & (self._rates < _LEAST_ENTRY_RATE)).any():
            matrices = Stack(matrices.logs, True)
        self._exponentials = matrices

    @cached_property
    def _entry_densities(self) -> list[tuple[FloatArray, FloatArray]]:
        """For each exact state, the density of entering it at a gap's end, as [gap, from].

        Beside it is the share of that density which comes by way of each state, as [gap, from, by].
        """
        (entries, is_log), found = self._exponentials, []
        for state in self._exact:
            entering = self._rates[..., None, : self.states, state]
            if is_log:
                ways = entries + logarithm(entering)
                densities = np.logaddexp.reduce(ways, axis=2)
                found.append((densities, np.exp(ways - np.maximum(densities, LOWEST)[:, :, None])))
            else:
                ways = entries * entering
                densities = (ways.reshape(-1, ways.shape[2]) @ np.ones(ways.shape[2])).reshape(ways.shape[:2])
                found.append((densities, ways / np.where(densities > 0, densities, 1.0)[:, :, None]))
        return found

    def matrices(self) -> Stack:
        """Return the matrices. In a watched gap, an exact state's column is the density of entering it at the end."""
        if not len(self._exact):
            return self._exponentials
        assert self.gaps.watched is not None
        entries = self._exponentials.entries.copy()
        for state, (densities, _) in zip(self._exact, self._entry_densities, strict=True):
            np.copyto(entries[:, :, state], densities, where=self.gaps.watched[:, None])
        return Stack(entries, self._exponentials.is_log)

    def _before_entries(self, which: Array | slice, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the shares just before the exact entries, and those last jumps as [gap, from, exact state]."""
        last_jumps = np.empty((len(shares), self.states, len(self._exact)))
        if not len(self._exact):
            return shares, last_jumps
        assert self.gaps.watched is not None
        shares = shares.copy()
        for number, (state, (_, by_way_of)) in enumerate(zip(self._exact, self._entry_densities, strict=True)):
            entering = shares[:, :, state] * self.gaps.watched[which, None]
            ways = by_way_of[which] * entering[:, :, None]
            shares[:, :, state] -= entering
            shares += ways
            last_jumps[:, :, number] = np.einsum("sik->sk", ways)
        return shares, last_jumps

    def accumulate(self, which: Array | slice, shares: FloatArray, sums: FloatArray) -> None:
        """Add the `JumpStatistics` of some of the gaps, given the posterior of the states at their two ends."""
        (lengths, inputs, watched), statistics = self.gaps.take(which), JumpStatistics.of(sums, self.states)
        matrices, moves = Stack(self._exponentials.entries[which], self._exponentials.is_log), self.process.rates > 0
        shares, last_jumps = self._before_entries(which, shares)
        if self._rates.ndim == 2:  # the gaps differ only in length, so they count as one
            rates, last_jumps = self._rates, np.einsum("sie->ie", last_jumps)
            jumps, watched = total_occupations(rates, lengths, matrices, shares)[None], np.ones(1)
        else:
            rates = self._rates[which]
            jumps = occupations(rates, lengths, matrices, shares)
        jumps[:, :, self._exact] += last_jumps
        times = jumps.diagonal(0, 1, 2)

        statistics.jumps[:] += np.einsum("sij->ij", jumps) * moves
        if self.process.events is not None and watched is not None:
            statistics.watched[:] += watched @ times
        if inputs is None:
            statistics.exposure[:] += np.einsum("si->i", times)[:, None]
            return
        expected = rates[:, : self.states, : self.states] * times[:, :, None]
        statistics.exposure[:] += np.einsum("sij->ij", expected) / np.where(moves, self.process.rates, 1.0)
        statistics.slopes[:] += np.tensordot(jumps * moves - expected, self.process.centred(inputs), (0, 0))


def _with_exit(rates: FloatArray, exits: FloatArray) -> FloatArray:
    """Add one more state, which is entered at the `exits` and never left. Either may be given for each gap."""
    size = exits.shape[-1] + 1
    larger = np.zeros((*(rates.shape[:-2] or exits.shape[:-1]), size, size))
    larger[..., :-1, :-1], larger[..., :-1, -1] = rates, exits
    return larger


@Kernel
def _add_rows(rows: Floats, width: int, groups: Ints, totals: Floats) -> None:
    for row in range(len(groups)):
        for column in range(width):
            totals[groups[row] * width + column] += rows[row * width + column]


class RowMatrices:
    """The matrix into each row, for the engine. Gaps that repeat are worked out once, and others as they come."""

    def __init__(self, process: JumpProcess, schedule: Schedule) -> None:
        self.process, self.schedule, self.states = process, schedule, len(process.rates)
        if schedule.distinct is not None:
            self._distinct = GapMatrices(process, schedule.distinct)
            self._table = self._distinct.matrices()

    def matrices(self, rows: IntArray) -> Matrices:
        if (picks := self.schedule.picks) is None:
            entries, is_log = GapMatrices(self.process, self.schedule.gaps(rows)).matrices()
            picks = np.arange(len(rows))
        else:
            (entries, is_log), picks = self._table, picks[rows].astype(np.int64)
        return Matrices(entries.reshape(len(entries), self.states**2), picks, is_log)

    def accumulate(self, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        shape = -1, self.states, self.states
        if self.schedule.picks is None:
            known = Stack(matrices.weights.reshape(shape), matrices.is_log)
            gaps = GapMatrices(self.process, self.schedule.gaps(rows), known)
            return gaps.accumulate(slice(None), shares.reshape(shape), sums)
        is_used = np.bincount(matrices.picks) > 0
        pooled = np.zeros((np.count_nonzero(is_used), self.states**2))
        _add_rows.run(np.ascontiguousarray(shares), self.states**2, (is_used.cumsum() - 1)[matrices.picks], pooled)
        which = slice(len(is_used)) if is_used.all() else np.flatnonzero(is_used)
        return self._distinct.accumulate(which, pooled.reshape(shape), sums)
