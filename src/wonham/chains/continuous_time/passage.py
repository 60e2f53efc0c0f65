"""From rates and spans of time to matrices, and from the matrices' posterior back to jumps and time spent."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from wonham.chains.continuous_time.matrix_exponential import Stack, exponentials, occupations, total_occupations
from wonham.chains.continuous_time.schedule import Schedule, Spans, chosen
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import LOWEST, Matrices, logarithm
from wonham.engine.simd import Floats, Ints, Kernel

_LARGEST_EFFECT = 600.0  # of the covariates on a rate's logarithm; an optimiser's wild step must not overflow
_LEAST_ENTRY_RATE = 1e-100  # that can multiply a plain matrix without underflow


class Flow(NamedTuple):
    """A chain in continuous time, as numbers."""

    rates: FloatArray  # with zeros on the diagonal
    reach: Array
    coefficients: FloatArray | None  # [from, to, covariate]
    centre: FloatArray | None
    exact: IntArray  # states whose time of entry is on record
    events: FloatArray | None  # each state's rate of events, none of which may fall within a watched span

    def rates_at(self, inputs: FloatArray | None) -> FloatArray:
        """One matrix, or one for each row of inputs."""
        if self.coefficients is None or inputs is None:
            return self.rates
        effects = np.tensordot(self.centred(inputs), self.coefficients, (-1, -1))
        most = _LARGEST_EFFECT - np.log(np.maximum(self.rates, 1.0))
        return self.rates * np.exp(np.minimum(np.maximum(effects, -_LARGEST_EFFECT), np.maximum(most, 0.0)))

    def centred(self, inputs: FloatArray) -> FloatArray:
        return inputs if self.centre is None else inputs - self.centre


class Totals(NamedTuple):
    """Expectations given the data, as views of one array."""

    jumps: FloatArray  # [from, to]
    exposure: FloatArray  # the time in `from`, weighted by what the covariates multiply the rate by
    slopes: FloatArray  # the gradient for the coefficients
    watched: FloatArray  # the time in each state during which events were looked for

    @staticmethod
    def size(flow: Flow) -> int:
        return 2 * flow.rates.size + (0 if flow.coefficients is None else flow.coefficients.size) + len(flow.rates)

    @staticmethod
    def of(sums: FloatArray, states: int) -> "Totals":
        jumps, exposure = sums[: 2 * states**2].reshape(2, states, states)
        return Totals(jumps, exposure, sums[2 * states**2 : -states].reshape(states, states, -1), sums[-states:])


class Passage:
    """The chain's way through some spans. An event is a jump to one more state, which the matrices leave out."""

    def __init__(self, flow: Flow, spans: Spans, matrices: Stack | None = None) -> None:
        """`matrices`, if they are known already, need not be worked out again."""
        self.flow, self.spans, self.states = flow, spans, len(flow.rates)
        self._rates = flow.rates_at(spans.inputs)
        if flow.events is not None and spans.watched is not None:
            is_unbroken = np.count_nonzero(spans.watched) == len(spans.watched)
            self._rates = _with_exit(self._rates, flow.events if is_unbroken else flow.events * spans.watched[:, None])
        self._entered = flow.exact if spans.watched is not None else flow.exact[:0]
        if matrices is None or len(self._entered):
            matrices = exponentials(self._rates, spans.gaps, flow.reach)
        if len(self._entered) and ((self._rates > 0) & (self._rates < _LEAST_ENTRY_RATE)).any():
            matrices = Stack(matrices.logs, True)
        self._whole = matrices

    @cached_property
    def _entries(self) -> list[tuple[FloatArray, FloatArray]]:
        """For each exact state, the density of entering it at a span's end: [span, from], and the share of that which
        comes by way of each state: [span, from, by].
        """
        (entries, is_log), found = self._whole, []
        for state in self._entered:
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
        """In a watched span, the column of an exact state is the density of entering it at the span's end."""
        if not len(self._entered):
            return self._whole
        assert self.spans.watched is not None
        entries = self._whole.entries.copy()
        for state, (densities, _) in zip(self._entered, self._entries, strict=True):
            np.copyto(entries[:, :, state], densities, where=self.spans.watched[:, None])
        return Stack(entries, self._whole.is_log)

    def _before_entries(self, which: Array | slice, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The shares as they were just before the exact entries; and those last jumps, as [span, from, exact state]."""
        last_jumps = np.empty((len(shares), self.states, len(self._entered)))
        if not len(self._entered):
            return shares, last_jumps
        assert self.spans.watched is not None
        shares = shares.copy()
        for number, (state, (_, by_way_of)) in enumerate(zip(self._entered, self._entries, strict=True)):
            entering = shares[:, :, state] * self.spans.watched[which, None]
            ways = by_way_of[which] * entering[:, :, None]
            shares[:, :, state] -= entering
            shares += ways
            last_jumps[:, :, number] = np.einsum("sik->sk", ways)
        return shares, last_jumps

    def accumulate(self, which: Array | slice, shares: FloatArray, sums: FloatArray) -> None:
        """Add the `Totals` of some of the spans, given the posterior of the states at their two ends."""
        (gaps, inputs, watched), totals = chosen(self.spans, which), Totals.of(sums, self.states)
        matrices, moves = Stack(self._whole.entries[which], self._whole.is_log), self.flow.rates > 0
        shares, last_jumps = self._before_entries(which, shares)
        if self._rates.ndim == 2:  # the spans differ only in length, so they count as one
            rates, last_jumps = self._rates, np.einsum("sie->ie", last_jumps)
            jumps, watched = total_occupations(rates, gaps, matrices, shares)[None], np.ones(1)
        else:
            rates = self._rates[which]
            jumps = occupations(rates, gaps, matrices, shares)
        jumps[:, :, self._entered] += last_jumps
        times = jumps.diagonal(0, 1, 2)

        totals.jumps[:] += np.einsum("sij->ij", jumps) * moves
        if self.flow.events is not None and watched is not None:
            totals.watched[:] += watched @ times
        if inputs is None:
            totals.exposure[:] += np.einsum("si->i", times)[:, None]
            return
        expected = rates[:, : self.states, : self.states] * times[:, :, None]
        totals.exposure[:] += np.einsum("sij->ij", expected) / np.where(moves, self.flow.rates, 1.0)
        totals.slopes[:] += np.tensordot(jumps * moves - expected, self.flow.centred(inputs), (0, 0))


def _with_exit(rates: FloatArray, exits: FloatArray) -> FloatArray:
    """With one more state, which is entered at these rates and never left. Either may be given for each span."""
    size = exits.shape[-1] + 1
    larger = np.zeros((*(rates.shape[:-2] or exits.shape[:-1]), size, size))
    larger[..., :-1, :-1], larger[..., :-1, -1] = rates, exits
    return larger


@Kernel
def _add_rows(rows: Floats, width: int, groups: Ints, totals: Floats) -> None:
    for row in range(len(groups)):
        for column in range(width):
            totals[groups[row] * width + column] += rows[row * width + column]


class Passages:
    """What the engine asks of a varying chain. Spans that repeat are worked out once, and others as they come."""

    def __init__(self, flow: Flow, schedule: Schedule) -> None:
        self.flow, self.schedule, self.states = flow, schedule, len(flow.rates)
        if schedule.distinct is not None:
            self._kept = Passage(flow, schedule.distinct)
            self._table = self._kept.matrices()

    def matrices(self, rows: IntArray) -> Matrices:
        if (picks := self.schedule.picks) is None:
            (entries, is_log), picks = Passage(self.flow, self.schedule.spans(rows)).matrices(), np.arange(len(rows))
        else:
            (entries, is_log), picks = self._table, picks[rows].astype(np.int64)
        return Matrices(entries.reshape(len(entries), self.states**2), picks, is_log)

    def accumulate(self, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        shape = -1, self.states, self.states
        if self.schedule.picks is None:
            known = Stack(matrices.weights.reshape(shape), matrices.is_log)
            return Passage(self.flow, self.schedule.spans(rows), known).accumulate(
                slice(None), shares.reshape(shape), sums
            )
        is_used = np.bincount(matrices.picks) > 0
        pooled = np.zeros((np.count_nonzero(is_used), self.states**2))
        _add_rows.run(np.ascontiguousarray(shares), self.states**2, (is_used.cumsum() - 1)[matrices.picks], pooled)
        return self._kept.accumulate(
            slice(len(is_used)) if is_used.all() else np.flatnonzero(is_used), pooled.reshape(shape), sums
        )
