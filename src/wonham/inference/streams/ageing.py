"""A semi-Markov chain's filter, which cannot go back over its rows and so fits its ladders to the visits ahead of time.

Every so often it drops the ages that can never matter, and takes ladders on which the others cannot reach the top for
some rows. A state that is never entered again has no younger visits to make its old ones negligible, so its ladder
would grow for ever. Once it is old and far behind, its paths are handed to a shadow: a filter on the model's own chain,
whose tails overrate them. That shows, row by row, that they still count for nothing.
"""

from collections.abc import Callable, Sequence

import numpy as np

from wonham.chains import Expanded, Ladders, Reach, SemiMarkov
from wonham.chains.live_filter import LiveFilter, Step
from wonham.common.arrays import FloatArray, IntArray
from wonham.engine import Chain, Evidence, Table, Trellis
from wonham.errors import DataError
from wonham.inference.exactness import along
from wonham.inference.process import Process

_LEAST_ROOM = 64  # rows
_LEAST_FOLLOWED = 10_000  # rows of a visit that is far behind
_FAR, _NEGLIGIBLE = 1000, 25  # nats


class Ageing(LiveFilter):
    chain: Expanded

    def __init__(self, process: Process, lag: int = 0) -> None:
        super().__init__(process.chain, False, len(process.states), lag)
        assert isinstance(process.dynamics, SemiMarkov)
        self._process, self._dynamics, self._own = process, process.dynamics, self.chain
        self._followed = max(_LEAST_FOLLOWED, int(self._own.pattern.heights.max()))
        self._latest = Reach(), process
        self.room = 0  # for how many more rows the ladders will do
        self._shadow: LiveFilter | None = None
        self._lead = 0.0  # the logarithm of the shadow's weight, where the filter's is 1

    def heights_of(self, chain: Chain) -> list[int]:
        """Of each ladder, for a file. There are none for the model's own chain, on which a stream begins."""
        return [] if chain is self._own else _ladders_of(chain).heights.repeat(_ladders_of(chain).each).tolist()

    def chain_of(self, heights: Sequence[int]) -> Expanded:
        each = len(heights) // self._reported
        return _expanded(self._on_ladders(np.array(heights[::each]), each)) if each else self._own

    def _on_ladders(self, heights: IntArray, each: int) -> Process:
        """The latest is at hand even if it is too large for `along` to keep."""
        schedule = Reach(least=tuple(heights.tolist()), has_tails=False, is_summed=each == 1)
        if schedule != self._latest[0]:
            self._latest = schedule, along(self._process, schedule)
        return self._latest[1]

    def _fitted(self, logs: FloatArray, rows: int) -> tuple[Process, FloatArray, int]:
        """The process on ladders that will do for at least so many rows, the prediction on them, and their room."""
        ladders, oldest = self.chain.pattern, self.chain.oldest(logs)
        matters = (ladders.ages <= oldest[ladders.owners]) & (logs[: ladders.states] > -np.inf)
        heights, room = self._dynamics.with_room(ladders.heights, oldest, rows)
        process = self._on_ladders(heights, int(ladders.which[matters].max(initial=0)) + 1)
        return process, _expanded(process).pattern.taken_from(ladders, logs, matters), room

    def for_forecast(self, steps: int) -> tuple[Process, LiveFilter]:
        """With no evidence to draw a visit out, it has hardly longer to go than a fresh one."""
        if (rows := min(steps, self._dynamics.longest_usual_visit)) <= self.room:
            return self._on_ladders(self.chain.pattern.heights, self.chain.pattern.each), self
        process, logs, _ = self._fitted(self.log_predicted(), max(rows, _LEAST_ROOM))
        running = LiveFilter(process.chain, False, self._reported)
        running.restart(logs)
        return process, running

    def on_one_chain(self, steps: Sequence[Step]) -> tuple[Chain, FloatArray, FloatArray]:
        ladders, chain = [_ladders_of(step.chain) for step in steps], steps[0].chain
        if len(distinct := set(ladders)) > 1:
            chain = self._on_ladders(np.max([own.heights for own in distinct], axis=0), ladders[0].each).chain
        scores = np.array([step.working[own.states + own.feet[:, 0]] for step, own in zip(steps, ladders, strict=True)])
        return chain, _ladders_of(chain).taken_from(ladders[0], steps[0].working), scores

    def _make_room(self) -> None:
        logs, ladders, abandoned = self.log_predicted()[: self.chain.states], self.chain.pattern, self.abandoned
        if abandoned is not None:  # Paths that rejoin the others go, or each long visit would overrate them more.
            abandoned[: self._own.states][self._own.are_outweighed(abandoned, ladders, logs)] = -np.inf
        if ladders.heights.max() > self._followed:
            is_behind = np.maximum.reduceat(logs, ladders.feet[:, 0]) < -_FAR
            if (is_lost := (is_behind & (self.chain.oldest(logs) > self._followed))[ladders.owners]).any():
                lost, logs = self._own.pattern.taken_from(ladders, logs, is_lost), np.where(is_lost, -np.inf, logs)
                abandoned = lost if abandoned is None else np.logaddexp(abandoned, lost)
        process, logs, self.room = self._fitted(logs, _LEAST_ROOM)
        self.chain = _expanded(process)
        self.restart(logs)
        if abandoned is not None:
            self.abandon(abandoned)

    @property
    def abandoned(self) -> FloatArray | None:
        """The shadow's log weights for the next row, padded."""
        return None if self._shadow is None else self._shadow.log_predicted() + self._lead

    def abandon(self, logs: FloatArray) -> None:
        self._shadow, self._lead = self._shadow or LiveFilter(self._own, False, self._reported), 0.0
        self._shadow.restart(logs)

    def checkpoint(self) -> Callable[[], None]:
        parts = [super().checkpoint(), *([self._shadow.checkpoint()] if self._shadow else [])]

        def undo() -> None:
            for part in parts:
                part()

        return undo

    def advance(self, evidence: Evidence, table: Table | None, row: int) -> FloatArray | None:
        if not self.room:
            self._make_room()
        law = self._shadowed(self._shadow, evidence, row) if self._shadow else self._advance_alone(evidence, row)
        self.room -= law is not None
        return law

    def _advance_alone(self, evidence: Evidence, row: int) -> FloatArray | None:
        return super().advance(_on(self.chain, evidence), None, row)

    def _shadowed(self, shadow: LiveFilter, evidence: Evidence, row: int) -> FloatArray | None:
        undo, law = self.checkpoint(), self._advance_alone(evidence, row)
        if shadow.advance(_on(self._own, evidence), None, row) is None:
            if law is not None:
                self._shadow = None
            return law
        self._lead += shadow.gained - self.gained
        if self._lead < -_NEGLIGIBLE:
            return law
        undo()
        raise DataError(
            f"The rows may now favour a visit that had lasted over {self._followed:,} rows and fallen far behind, "
            "which a stream follows no further. Use filter, or give SemiMarkov a larger followed=."
        )

    def _at_once(self, rows: int) -> int:
        if not self.room:
            self._make_room()
        return 0 if self._shadow else min(rows, self.room)

    def _in_bulk(self, trellis: Trellis, first: int, stop: int, laws: FloatArray) -> float:
        self.room -= stop - first
        trellis = trellis._replace(chain=self.chain, evidence=_on(self.chain, trellis.evidence))
        return super()._in_bulk(trellis, first, stop, laws)


def _expanded(process: Process) -> Expanded:
    assert isinstance(process.chain, Expanded)
    return process.chain


def _ladders_of(chain: Chain) -> Ladders:
    assert isinstance(chain.pattern, Ladders)
    return chain.pattern


def _on(chain: Chain, evidence: Evidence) -> Evidence:
    return evidence._replace(owners=chain.owners)


def running_for(process: Process, chain: Chain, lag: int) -> LiveFilter:
    if process.dynamics.is_approximate:
        return Ageing(process, lag)
    return LiveFilter(chain, process.dynamics.reads_data, len(process.states), lag)
