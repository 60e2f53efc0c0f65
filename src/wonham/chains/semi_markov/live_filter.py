"""The streaming semi-Markov filter. It cannot go back over its rows, so it sizes its tracks before visits need them.

Every so often it drops the ages that can never matter, and moves to a chain on which the others cannot reach the end of
their tracks for some rows. A state that is never entered again has no younger visits to make its old ones negligible,
so its track would grow for ever. Once such a visit is old and far behind, its paths are handed to a shadow: a filter on
the model's default chain, whose tails overrate them. The shadow shows, row by row, that they still count for nothing.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from wonham.chains.live_filter import LiveFilter, saved_prediction, saved_steps, spelt_logs
from wonham.chains.semi_markov.durations import Durations
from wonham.chains.semi_markov.expansion import MOST_PAIRS, AgeLimits, ExpandedChain
from wonham.common.arrays import FloatArray, IntArray
from wonham.engine import Chain, Evidence, MatrixTable, Trellis
from wonham.errors import DataError, ModelError
from wonham.parameters import whole_number

_LEAST_ROOM = 64  # rows
_LEAST_FOLLOWED = 10_000  # rows of a visit that is far behind
_FAR, _NEGLIGIBLE = 1000, 25  # nats


class SemiMarkovFilter(LiveFilter):
    """A live filter for unbounded durations. It begins on the default chain, and gets later ones from `build`."""

    saved_keys = (*LiveFilter.saved_keys, "ages", "room", "recent_ages", "abandoned")
    chain: ExpandedChain

    def __init__(self, default: ExpandedChain, durations: Durations, build: Callable[[Any], Any], lag: int) -> None:
        super().__init__(default, False, len(default.pattern.n_ages), lag)
        self._default, self._durations = default, durations
        self._build = lru_cache(1)(build)  # the latest chain is usually asked for again
        self._followed = max(_LEAST_FOLLOWED, int(default.pattern.n_ages.max()))
        self._room = 0  # for how many more rows the chain will do
        self._shadow: LiveFilter | None = None
        self._shadow_lead = 0.0  # the logarithm of the shadow's weight, where this filter's is 1

    def advance(self, evidence: Evidence, table: MatrixTable | None, row: int) -> FloatArray | None:
        if not self._room:
            self._make_room()
        filtered = self._shadowed(self._shadow, evidence, row) if self._shadow else self._advance_alone(evidence, row)
        self._room -= filtered is not None
        return filtered

    def _advance_alone(self, evidence: Evidence, row: int) -> FloatArray | None:
        return super().advance(_on(self.chain, evidence), None, row)

    def _shadowed(self, shadow: LiveFilter, evidence: Evidence, row: int) -> FloatArray | None:
        undo, filtered = self.checkpoint(), self._advance_alone(evidence, row)
        if shadow.advance(_on(self._default, evidence), None, row) is None:
            if filtered is not None:
                self._shadow = None
            return filtered
        self._shadow_lead += shadow.gained - self.gained
        if self._shadow_lead < -_NEGLIGIBLE:
            return filtered
        undo()
        raise DataError(
            f"The rows may now favour a visit that had lasted over {self._followed:,} rows and fallen far behind, "
            "which a stream follows no further. Use filter, or give SemiMarkov a larger followed=."
        )

    def _most_at_once(self, rows: int) -> int:
        if not self._room:
            self._make_room()
        return 0 if self._shadow else min(rows, self._room)

    def _in_bulk(self, trellis: Trellis, first: int, stop: int, probabilities: FloatArray) -> float:
        self._room -= stop - first
        trellis = trellis._replace(chain=self.chain, evidence=_on(self.chain, trellis.evidence))
        return super()._in_bulk(trellis, first, stop, probabilities)

    def checkpoint(self) -> Callable[[], None]:
        parts = [super().checkpoint(), *([self._shadow.checkpoint()] if self._shadow else [])]

        def undo() -> None:
            for part in parts:
                part()

        return undo

    def for_forecast(self, steps: int) -> tuple[AgeLimits, LiveFilter]:
        # With no observations to prolong it, a visit has hardly longer to go than a fresh one.
        if (rows := min(steps, int(self._durations.usual_ages.max()))) <= self._room:
            return _limits(self.chain.pattern.n_ages, self.chain.pattern.n_tracks), self
        chain, logs, _ = self._resized(self.log_predicted(), max(rows, _LEAST_ROOM))
        resized = LiveFilter(chain, False, self._n_states)
        resized.restart(logs)
        return _limits(chain.pattern.n_ages, chain.pattern.n_tracks), resized

    def _recent_on_one_chain(self) -> tuple[Chain, FloatArray, FloatArray]:
        patterns: list[Any] = [step.chain.pattern for step in self.recent]
        chain: Any = self.recent[0].chain
        if len(distinct := set(patterns)) > 1:
            chain = self._build(_limits(np.max([pattern.n_ages for pattern in distinct], axis=0), patterns[0].n_tracks))
        scores = [step.working[at.states + at.entries[:, 0]] for step, at in zip(self.recent, patterns, strict=True)]
        return chain, chain.pattern.taken_from(patterns[0], self.recent[0].working), np.array(scores)

    # Sizing the chain.

    def _resized(self, logs: FloatArray, rows: int) -> tuple[ExpandedChain, FloatArray, int]:
        """A chain that will do for at least so many rows, the prediction moved onto it, and the rows it will do for.

        A track is kept unless it is too short or twice too long, so that the chain seldom changes.
        """
        pattern, oldest, default = self.chain.pattern, self.chain.oldest(logs), self._default.pattern.n_ages
        matters = (pattern.ages <= oldest[pattern.owners]) & (logs[: pattern.states] > -np.inf)
        needed, is_unbounded = oldest + 1 + rows, self._durations.are_unbounded
        ample = np.maximum(default, needed + needed // 4)
        n_ages = np.where((pattern.n_ages >= needed) & (pattern.n_ages <= 2 * ample), pattern.n_ages, ample)
        n_tracks = int(pattern.tracks[matters].max(initial=0)) + 1
        chain = self._build(_limits(np.where(is_unbounded, n_ages, default), n_tracks))
        return chain, chain.pattern.taken_from(pattern, logs, matters), int((n_ages - 1 - oldest)[is_unbounded].min())

    def _make_room(self) -> None:
        logs, pattern, abandoned = self.log_predicted()[: self.chain.states], self.chain.pattern, self._abandoned()
        if abandoned is not None:  # Paths that rejoin the others go, or each long visit would overrate them more.
            abandoned[: self._default.states][self._default.are_outweighed(abandoned, pattern, logs)] = -np.inf
        if pattern.n_ages.max() > self._followed:
            is_behind = np.maximum.reduceat(logs, pattern.entries[:, 0]) < -_FAR
            if (is_lost := (is_behind & (self.chain.oldest(logs) > self._followed))[pattern.owners]).any():
                lost, logs = self._default.pattern.taken_from(pattern, logs, is_lost), np.where(is_lost, -np.inf, logs)
                abandoned = lost if abandoned is None else np.logaddexp(abandoned, lost)
        self.chain, logs, self._room = self._resized(logs, _LEAST_ROOM)
        self.restart(logs)
        if abandoned is not None:
            self._abandon(abandoned)

    def _abandoned(self) -> FloatArray | None:
        """The shadow's log weights for the next row."""
        return None if self._shadow is None else self._shadow.log_predicted() + self._shadow_lead

    def _abandon(self, logs: FloatArray) -> None:
        self._shadow, self._shadow_lead = self._shadow or LiveFilter(self._default, False, self._n_states), 0.0
        self._shadow.restart(logs)

    # Saving. A file names a chain by the length of each track, and the default chain by an empty list.

    def document(self) -> dict[str, Any]:
        def lengths(chain: Any) -> list[int]:
            return [] if chain is self._default else chain.pattern.n_ages.repeat(chain.pattern.n_tracks).tolist()

        state = super().document() | {"ages": lengths(self.chain), "room": self._room}
        state["recent_ages"] = [lengths(step.chain) for step in self.recent]
        if (abandoned := self._abandoned()) is not None:
            state["abandoned"] = spelt_logs(abandoned[: self._default.states])
        return state

    def restore(self, state: dict[str, Any], n_recent: int) -> None:
        self.chain = self._chain_of(self._saved_lengths(state.get("ages", [])))
        self._room = whole_number(state.get("room", 0), "room", 0, int(self.chain.pattern.n_ages.max()))
        if "abandoned" in state:
            self._abandon(saved_prediction(state, "abandoned", self._default))
        super().restore(state, n_recent)

    def _recent_chains(self, state: dict[str, Any], count: int) -> Sequence[Chain]:
        entries = saved_steps(state.get("recent_ages", [[]] * count), "recent_ages", count)
        return list(map(cache(self._chain_of), map(self._saved_lengths, entries)))

    def _saved_lengths(self, entry: Any) -> tuple[int, ...]:
        if not isinstance(entry, list) or len(entry) not in (0, self._n_states, 2 * self._n_states):
            raise ModelError(
                f"ages holds {entry!r:.60}; it must be a list with one or two numbers for each of {self._n_states} "
                "states."
            )
        return tuple(whole_number(length, "ages", 1, MOST_PAIRS) for length in entry)

    def _chain_of(self, lengths: tuple[int, ...]) -> ExpandedChain:
        n_tracks = len(lengths) // self._n_states
        return self._build(_limits(np.array(lengths[::n_tracks]), n_tracks)) if n_tracks else self._default


def _limits(n_ages: IntArray, n_tracks: int) -> AgeLimits:
    return AgeLimits(least=tuple(n_ages.tolist()), has_tails=False, is_summed=n_tracks == 1)


def _on(chain: Chain, evidence: Evidence) -> Evidence:
    return evidence._replace(owners=chain.owners)
