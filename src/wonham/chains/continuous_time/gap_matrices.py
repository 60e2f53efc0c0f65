"""From rates and gaps to transition matrices, and from the matrices' posterior back to jumps and time spent."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wonham.chains.continuous_time.matrix_exponential import (
    Stack,
    exponentials,
    occupations,
    one_exponential,
    total_occupations,
)
from wonham.chains.continuous_time.periods import Periods
from wonham.chains.continuous_time.schedule import Gaps, Schedule
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.data import Row, are_finite, gap_between
from wonham.engine import LOWEST, Matrices, MatrixTable, logarithm, one_matrix
from wonham.engine.simd import Floats, Ints, Kernel

_LARGEST_EFFECT = 600.0  # of the covariates on a rate's logarithm; an optimiser's wild step must not overflow
_LEAST_ENTRY_RATE = 1e-100  # that can multiply a plain matrix without underflow
_LEAST_FACTOR = 1e-100  # so that a product of two stays far above underflow


class JumpProcess(NamedTuple):
    """The numbers that define a Markov jump process."""

    rates: FloatArray  # with zeros on the diagonal
    reach: Array  # whether each state can lead to each
    coefficients: FloatArray | None  # [from, to, covariate]
    centre: FloatArray | None
    exact: IntArray  # states whose time of entry is on record
    unit: str | None  # of time
    events: FloatArray | None = None  # each state's rate of events, none of which may fall within a watched gap
    times_every_jump: bool = False  # and not only the entries to `exact` states
    periods: Periods | None = None  # if the rates change; `rates` and `reach` are then those of the first period
    later: tuple[tuple[FloatArray, Array], ...] = ()  # the rates and the reach of each further period

    def by_period(self) -> list[JumpProcess]:
        """Return a process without changes for each period."""
        if self.periods is None:
            return [self]
        parts = (self.rates, self.reach), *self.later
        return [self._replace(rates=rates, reach=reach, periods=None, later=()) for rates, reach in parts]

    def rates_in(self, gaps: Gaps) -> FloatArray:
        """Return the matrix of rates, or one for the end of each gap."""
        if self.periods is None or gaps.ends is None:
            return self.rates_at(gaps.inputs)
        rates, periods = np.empty((len(gaps.lengths), *self.rates.shape)), self.periods.at(gaps.ends)
        for period, process in enumerate(self.by_period()):
            rates[periods == period] = process.rates_at(gaps.take(periods == period).inputs)
        return rates

    def rates_at(self, inputs: FloatArray | None) -> FloatArray:
        """Return the matrix of rates, or one for each row of inputs."""
        if self.coefficients is None or inputs is None:
            return self.rates
        slopes = self.coefficients.reshape(self.rates.size, -1)
        effects, rates = self.centred(inputs) @ slopes.T, self.rates.ravel()  # flat, since short rows broadcast slowly
        if (
            not -_LARGEST_EFFECT
            <= effects.min(initial=0.0)
            <= effects.max(initial=0.0)
            <= _LARGEST_EFFECT - math.log1p(rates.max())
        ):
            most = _LARGEST_EFFECT - np.log(np.maximum(rates, 1.0))
            effects = np.minimum(np.maximum(effects, -_LARGEST_EFFECT), np.maximum(most, 0.0))
        return (rates * np.exp(effects)).reshape(*inputs.shape[:-1], *self.rates.shape)

    def centred(self, inputs: FloatArray) -> FloatArray:
        return inputs if self.centre is None else inputs - self.centre


class JumpStatistics(NamedTuple):
    """The expected sufficient statistics, as views of one array. Each period has its own, end to end."""

    jumps: FloatArray  # [from, to]
    exposure: FloatArray  # the time in `from`, weighted by what the covariates multiply the rate by
    slopes: FloatArray  # the gradient for the coefficients
    watched: FloatArray  # the time in each state during which events were looked for

    @staticmethod
    def size(process: JumpProcess) -> int:
        slopes = 0 if process.coefficients is None else process.coefficients.size
        return (2 * process.rates.size + slopes + len(process.rates)) * (1 + len(process.later))

    @staticmethod
    def of(sums: FloatArray, states: int) -> JumpStatistics:
        jumps, exposure = sums[: 2 * states**2].reshape(2, states, states)
        slopes = sums[2 * states**2 : -states].reshape(states, states, -1)
        return JumpStatistics(jumps, exposure, slopes, sums[-states:])


def gap_matrices(process: JumpProcess, gaps: Gaps, matrices: Stack | None = None) -> GapMatrices | PiecewiseMatrices:
    """Return the transition matrices over some gaps. `matrices` are the result's own, if those are known already."""
    if process.periods is not None:
        return PiecewiseMatrices(process, process.periods, gaps)
    if process.times_every_jump and gaps.watched is not None:
        return TimedJumpMatrices(process, gaps)
    return GapMatrices(process, gaps, matrices)


def row_matrices(process: JumpProcess) -> Callable[[Row, Row], MatrixTable | None] | None:
    """Return a stream's way to the matrix between two rows, if that follows from their gap alone."""
    if process.coefficients is not None or process.periods or process.times_every_jump or len(process.exact):
        return None
    rates = process.rates if process.events is None else _with_exit(process.rates, process.events)
    table, latest = one_matrix(np.empty(process.rates.size), False), math.nan
    write = one_exponential(rates, process.reach, table.weights)

    def into(last: Row, row: Row) -> MatrixTable | None:
        nonlocal latest
        gap = gap_between(last, row, process.unit)
        if gap != gap or (process.events is not None and not are_finite(row.values)):  # nobody watched for events
            return None
        if gap != latest:
            latest = gap if write(gap) else math.nan
        return table if gap == latest else None

    return into


class GapMatrices:
    """The transition matrices over gaps of steady rates. An event is a jump to one more state, which they leave out."""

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

    def _ways_into(self, state: int, which: Array | slice = slice(None)) -> FloatArray:
        """Return the density of entering an exact state at a gap's end by way of each state, as [gap, from, by]."""
        entries, is_log = self._exponentials
        entering = (self._rates if self._rates.ndim == 2 else self._rates[which])[..., None, : self.states, state]
        return entries[which] + logarithm(entering) if is_log else entries[which] * entering

    def _densities_into(self, state: int) -> FloatArray:
        """Return the sum of those ways, as [gap, from]."""
        entries, is_log = self._exponentials
        if is_log:
            return np.logaddexp.reduce(self._ways_into(state), axis=2)
        entering = self._rates[..., : self.states, state]
        if entering.ndim == 1:
            return (entries.reshape(-1, self.states) @ entering).reshape(-1, self.states)
        return np.einsum("sij,sj->si", entries, entering)

    def matrices(self) -> Stack:
        """Return the matrices. In a watched gap, an exact state's column is the density of entering it at the end."""
        if not len(self._exact):
            return self._exponentials
        timed = self.gaps.timed
        assert timed is not None
        entries = self._exponentials.entries.copy()
        for state in self._exact:
            np.copyto(entries[:, :, state], self._densities_into(state), where=timed[:, None])
        return Stack(entries, self._exponentials.is_log)

    def _before_entries(self, which: Array | slice, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the shares just before the exact entries, and those last jumps as [gap, from, exact state]."""
        last_jumps = np.zeros((len(shares), self.states, len(self._exact)))
        if not len(self._exact):
            return shares, last_jumps
        timed, numbers = self.gaps.timed, np.arange(len(self.gaps.lengths))[which]
        assert timed is not None
        shares = shares.copy()
        for number, state in enumerate(self._exact):
            ending = np.flatnonzero(timed[which] & (shares[:, :, state] @ np.ones(self.states) > 0))  # mostly few do
            ways = self._ways_into(state, numbers[ending])
            if self._exponentials.is_log:
                ways = np.exp(ways - np.maximum(ways.max(axis=2, keepdims=True), LOWEST))
            ways = ways / above_zero(ways @ np.ones((self.states, 1))) * shares[ending, :, state, None]
            last_jumps[ending, :, number] = np.einsum("sik->sk", ways)
            ways[:, :, state] = -shares[ending, :, state]
            shares[ending] += ways
        return shares, last_jumps

    def accumulate(self, which: Array | slice, shares: FloatArray, sums: FloatArray) -> None:
        """Add the `JumpStatistics` of some of the gaps, given the posterior of the states at their two ends."""
        gaps, matrices = self.gaps.take(which), Stack(self._exponentials.entries[which], self._exponentials.is_log)
        lengths, watched = gaps.lengths, gaps.watched
        shares, last_jumps = self._before_entries(which, shares)
        if self._rates.ndim == 2:  # the gaps differ only in length, so they count as one
            rates, last_jumps = self._rates, np.einsum("sie->ie", last_jumps)
            jumps, watched = total_occupations(rates, lengths, matrices, shares)[None], np.ones(1)
        else:
            rates = self._rates[which]
            jumps = occupations(rates, lengths, matrices, shares)
        jumps[:, :, self._exact] += last_jumps
        if self.process.events is not None and watched is not None:
            JumpStatistics.of(sums, self.states).watched[:] += watched @ jumps.diagonal(0, 1, 2)
        self._add(jumps, rates, gaps.inputs, sums)

    def _add(self, jumps: FloatArray, rates: FloatArray, inputs: FloatArray | None, sums: FloatArray) -> None:
        """Add each gap's expected jumps, which have the expected time in each state on their diagonal."""
        statistics, moves, area = JumpStatistics.of(sums, self.states), self.process.rates > 0, self.states**2
        if inputs is None:
            total = np.einsum("sij->ij", jumps)
            statistics.jumps[:] += total * moves
            statistics.exposure[:] += total.diagonal()[:, None]
            return
        flat, times = jumps.reshape(-1, area), jumps.diagonal(0, 1, 2).repeat(self.states, axis=1)
        expected, ones = rates[:, : self.states, : self.states].reshape(-1, area) * times, np.ones(len(flat))
        statistics.jumps[:] += (ones @ flat).reshape(moves.shape) * moves
        statistics.exposure[:] += (ones @ expected).reshape(moves.shape) / np.where(moves, self.process.rates, 1.0)
        surplus = (flat - expected).T @ self.process.centred(inputs)
        statistics.slopes[:] += surplus.reshape(statistics.slopes.shape) * moves[:, :, None]


class TimedJumpMatrices(GapMatrices):
    """The matrices when every jump is on record. In a watched gap the chain stays, and may jump only at the end."""

    def __init__(self, process: JumpProcess, gaps: Gaps) -> None:
        assert gaps.watched is not None
        self.process, self.gaps, self.states = process, gaps, len(process.rates)
        self._rates, self._unwatched = process.rates_at(gaps.inputs), ~gaps.watched
        self._others = GapMatrices(process, gaps.take(self._unwatched)._replace(watched=None))

    def matrices(self) -> Stack:
        timed = self.gaps.timed
        assert timed is not None
        logs = logarithm(self._rates * timed[:, None, None] + np.eye(self.states))
        logs -= (self._rates.sum(axis=-1) * self.gaps.lengths[:, None])[:, :, None]
        logs[self._unwatched] = self._others.matrices().logs
        return Stack(logs, True)

    def accumulate(self, which: Array | slice, shares: FloatArray, sums: FloatArray) -> None:
        gaps, unwatched, diagonal = self.gaps.take(which), self._unwatched[which], np.arange(self.states)
        if unwatched.any():
            self._others.accumulate((self._unwatched.cumsum() - 1)[which][unwatched], shares[unwatched], sums)
        jumps = shares * ~unwatched[:, None, None]
        jumps[:, diagonal, diagonal] = jumps.sum(axis=2) * gaps.lengths[:, None]
        self._add(jumps, self._rates if self._rates.ndim == 2 else self._rates[which], gaps.inputs, sums)


class _Piece(NamedTuple):
    """The parts of some gaps that lie in one period."""

    period: int
    numbers: IntArray  # of the gaps
    matrices: GapMatrices | PiecewiseMatrices
    continuing: IntArray  # the positions, among these gaps, of those that began in an earlier period
    # For those, the matrices over the earlier periods, over this one, and over both.
    before: Stack
    during: Stack
    product: Stack


class PiecewiseMatrices:
    """The matrices over gaps in which the rates may change. Each is the product of those over its periods."""

    def __init__(self, process: JumpProcess, periods: Periods, gaps: Gaps) -> None:
        assert gaps.ends is not None
        self._count, self._periods, self._pieces = len(gaps.lengths), len(process.later) + 1, []
        last, is_begun = periods.at(gaps.ends), np.zeros(self._count, bool)
        whole = Stack(np.zeros((self._count, *process.rates.shape)), False)
        for period, steady in enumerate(process.by_period()):
            lengths = periods.overlap(period, gaps.ends, gaps.lengths)
            if not len(numbers := np.flatnonzero((lengths > 0) | (last == period))):
                continue
            is_cut = last != period if gaps.is_cut is None else gaps.is_cut | (last != period)
            matrices = gap_matrices(steady, gaps._replace(lengths=lengths, is_cut=is_cut).take(numbers))
            own, continuing = matrices.matrices(), np.flatnonzero(is_begun[numbers])
            before, during = _some(whole, numbers[continuing]), _some(own, continuing)
            product, is_begun[numbers] = _product(before, during), True
            whole = _replaced(_replaced(whole, numbers, own), numbers[continuing], product)
            self._pieces.append(_Piece(period, numbers, matrices, continuing, before, during, product))
        self._whole = whole

    def matrices(self) -> Stack:
        return self._whole

    def accumulate(self, which: Array | slice, shares: FloatArray, sums: FloatArray) -> None:
        """Go back through the periods, and find the posterior of the state at each change within a gap."""
        left = np.zeros((self._count, *shares.shape[1:]))
        left[which] = shares
        for period, numbers, matrices, continuing, before, during, product in reversed(self._pieces):
            own = left[numbers]
            if len(continuing):
                totals = product.logs
                ratios = Stack(logarithm(own[continuing]) - np.where(totals > -np.inf, totals, np.inf), True)
                own[continuing] = np.exp(during.logs + _product(_transposed(before), ratios).logs)
                left[numbers[continuing]] = np.exp(before.logs + _product(ratios, _transposed(during)).logs)
            matrices.accumulate(slice(None), own, sums.reshape(self._periods, -1)[period])


def _some(stack: Stack, which: IntArray) -> Stack:
    return Stack(stack.entries[which], stack.is_log)


def _transposed(stack: Stack) -> Stack:
    return Stack(stack.entries.mT, stack.is_log)


def _replaced(stack: Stack, which: IntArray, part: Stack) -> Stack:
    """Put some matrices into a stack, in place unless it must change to logarithms."""
    if part.is_log and not stack.is_log:
        stack = Stack(stack.logs, True)
    stack.entries[which] = part.logs if stack.is_log else part.entries
    return stack


def _product(left: Stack, right: Stack) -> Stack:
    """Multiply two stacks, in logarithms if an entry of the product might not fit a double."""
    sizes = (np.abs(side.logs) for side in (left, right))
    if all(size.max(initial=0.0, where=size < np.inf) < -np.log(_LEAST_FACTOR) for size in sizes):
        return Stack(left.plain @ right.plain, False)
    first, second, logs = left.logs, right.logs, np.full(left.entries.shape, -np.inf)
    for state in range(left.entries.shape[2]):
        np.logaddexp(logs, first[:, :, state, None] + second[:, None, state], out=logs)
    return Stack(logs, True)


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
            self._distinct = gap_matrices(process, schedule.distinct)
            self._table = self._distinct.matrices()

    def matrices(self, rows: IntArray) -> Matrices:
        if (picks := self.schedule.picks) is None:
            entries, is_log = gap_matrices(self.process, self.schedule.gaps(rows)).matrices()
            picks = np.arange(len(rows))
        else:
            (entries, is_log), picks = self._table, picks[rows].astype(np.int64)
        return Matrices(entries.reshape(len(entries), self.states**2), picks, is_log)

    def accumulate(self, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        shape = -1, self.states, self.states
        if self.schedule.picks is None:
            known = Stack(matrices.weights.reshape(shape), matrices.is_log)
            gaps = gap_matrices(self.process, self.schedule.gaps(rows), known)
            return gaps.accumulate(slice(None), shares.reshape(shape), sums)
        is_used = np.bincount(matrices.picks) > 0
        pooled = np.zeros((np.count_nonzero(is_used), self.states**2))
        _add_rows.run(np.ascontiguousarray(shares), self.states**2, (is_used.cumsum() - 1)[matrices.picks], pooled)
        which = slice(len(is_used)) if is_used.all() else np.flatnonzero(is_used)
        return self._distinct.accumulate(which, pooled.reshape(shape), sums)
