"""Chains with silent nodes, which a path passes through between two rows.

The silent nodes are the chain's last states, and no row is ever spent in one. They live inside the product with the
matrix: that first gives each of them its weight, in topological order, and then reads them like any other source. So a
row costs by the moves that were given, and the recursions are those of any other chain.
"""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.chain import SILENT_FIELDS, Chain, PackedChain, logarithm, parts_of_logs
from wonham.engine.limits import LOG_FLOOR, TIE
from wonham.engine.pattern import NO_MOVE, PanelLayout, Pattern, laid_out
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.errors import ModelError

_MOST_DIRECT_MOVES, _MOST_DIRECT_WORK = 2**24, 2**30


def _too_many_pairs() -> ModelError:
    return ModelError(
        "This needs a move for each pair of states that silent nodes join, and the graph is too large for that. "
        "log_likelihood, filter, smooth, viterbi and fit need no such moves."
    )


class SilentPattern(Pattern):
    """The moves of a chain whose states from `emitting` on are silent. A move between two of those leads upward."""

    def __init__(self, states: int, sources: IntArray, targets: IntArray, emitting: int, descends: bool = False):
        """In a transposed pattern, which `descends`, such a move leads downward."""
        super().__init__(states, sources, targets)
        self.emitting, self._descends = emitting, descends
        self.owners = np.minimum(np.arange(states), emitting - 1)

    def transposed(self) -> SilentPattern:
        return self._transposed

    @cached_property
    def _transposed(self) -> SilentPattern:
        return SilentPattern(self.states, self.targets, self.sources, self.emitting, not self._descends)

    @cached_property
    def into_silent(self) -> tuple[IntArray, IntArray, IntArray]:
        """The moves into silent nodes, in topological order of those nodes, with their sources and their targets."""
        moves = np.flatnonzero(self.targets >= self.emitting)
        moves = moves[np.lexsort((self.sources[moves], self.targets[moves] * (-1 if self._descends else 1)))]
        return moves, self.sources[moves], self.targets[moves]

    def _lay_out(self, rows: IntArray, columns: IntArray, width: int, may_gather: bool) -> PanelLayout:
        """Panels leave out the silent columns. Single columns, along which paths are traced, keep them."""
        kept = np.flatnonzero((columns < self.emitting) | (width == 1))
        layout = laid_out(self.states, rows[kept], columns[kept], width, may_gather)
        return layout._replace(moves=np.append(kept, NO_MOVE)[layout.moves])


@Kernel
def _spread(sources: Ints, targets: Ints, weights: Floats, maximises: bool, logs: Floats, taken: Ints) -> None:
    """Carry each row of log weights along the moves in turn. `taken` gets the best move into each node of the last."""
    for row in range(0, len(logs), len(taken)):
        for move in range(len(sources)):
            old, new = logs[row + targets[move]], logs[row + sources[move]] + weights[move]
            if new > old + TIE:
                taken[targets[move]] = move
            if new > -math.inf:
                logs[row + targets[move]] = max(old, new) + (
                    0.0 if maximises else math.log1p(math.exp(-abs(old - new)))
                )


@Kernel
def _flow_back(sources: Ints, targets: Ints, weights: Floats, logs: Floats, flows: Floats, counts: Floats) -> None:
    """Share out the flow through each node among the moves into it, by what each added to the node's log weight."""
    for move in range(len(sources) - 1, -1, -1):
        if flows[targets[move]] > 0.0 and logs[targets[move]] > -math.inf:
            counts[move] = flows[targets[move]] * math.exp(logs[sources[move]] + weights[move] - logs[targets[move]])
            flows[sources[move]] += counts[move]


class SilentPaths:
    """The paths that begin at any nodes, pass only silent ones, and stop at the first that emits.

    They take the moves into silent nodes and then those out of them, or with `from_emitting` all the moves. To keep a
    path's last node apart from its first, nodes are laid out twice: as they are left, and as they are arrived at.
    """

    def __init__(self, pattern: SilentPattern, log_weights: FloatArray, from_emitting: bool = False) -> None:
        moves = np.append(pattern.into_silent[0], np.flatnonzero(pattern.targets < pattern.emitting))
        self._moves = moves = moves if from_emitting else moves[pattern.sources[moves] >= pattern.emitting]
        self._pattern, self._from_emitting, targets = pattern, from_emitting, pattern.targets[moves]
        arrivals = np.where(targets < pattern.emitting, targets + pattern.states, targets)
        self._edges = pattern.sources[moves], arrivals, log_weights[moves]
        self._taken = np.full(pattern.states + pattern.emitting, NO_MOVE)

    def _spread(self, starts: FloatArray, maximises: bool) -> FloatArray:
        emitting = starts[..., : self._pattern.emitting]
        logs = np.concatenate([starts, emitting - math.inf if self._from_emitting else emitting], axis=-1)
        self._taken.fill(NO_MOVE)
        _spread.run(*self._edges, maximises, logs, self._taken)
        return logs

    def arrivals(self, starts: FloatArray, maximises: bool = False) -> FloatArray:
        """The log weight with which the paths stop at each emitting node, given log weights to start at each node."""
        return self._spread(starts, maximises)[..., self._pattern.states :]

    def counts(self, starts: FloatArray, arrived: FloatArray) -> tuple[FloatArray, FloatArray]:
        """How many paths start at each node and take each move, if so many have `arrived` at each emitting node."""
        pattern, logs = self._pattern, self._spread(starts, False)
        flows, taken = np.append(np.zeros(pattern.states), arrived[: pattern.emitting]), np.zeros(len(self._moves))
        _flow_back.run(*self._edges, logs, flows, taken)
        places = np.append(np.arange(pattern.emitting) + pattern.states, np.arange(pattern.emitting, pattern.states))
        started = flows[places] * np.exp(starts - np.maximum(logs[places], -1e308))
        return started, np.bincount(self._moves, taken, pattern.moves)

    def best(self, starts: FloatArray, stops: list[int]) -> list[list[int]]:
        """The silent nodes on the best path to each of some emitting nodes."""
        self._spread(starts, True)
        routes: list[list[int]] = []
        for stop in stops:
            routes.append(route := [])
            move = self._taken[stop + self._pattern.states]
            while move != NO_MOVE and (node := int(self._edges[0][move])) >= self._pattern.emitting:
                route.append(node)
                move = self._taken[node]
            route.reverse()
        return routes


class SilentChain(Chain):
    """A chain on a `SilentPattern`. It is given the logarithms of its weights, and may start and end at any node.

    To the recursions, it starts and ends at emitting nodes, with the weights of the silent paths to and from those.
    """

    pattern: SilentPattern
    weights: FloatArray

    def __init__(self, log_start: FloatArray, pattern: SilentPattern, logs: FloatArray, log_stop: FloatArray | None):
        self.log_start, self.log_stop = log_start, log_stop
        self.openings, self.closings = SilentPaths(pattern, logs), SilentPaths(pattern.transposed(), logs)
        super().__init__(np.zeros(pattern.states), pattern, logs, None, pattern.owners, is_log=True)
        self.log_open[pattern.emitting :] = -np.inf
        self.log_initial, self.log_end = self._terminals(maximises=False)
        self.initial = np.exp(self.log_initial[: self.states])
        self.end = None if log_stop is None else np.exp(self.log_end[: self.states])

    def _terminals(self, maximises: bool) -> tuple[FloatArray, FloatArray]:
        initial, end = np.full(len(self.log_open), -np.inf), self.log_open.copy()
        initial[: self.pattern.emitting] = self.openings.arrivals(self.log_start, maximises)
        if self.log_stop is not None:
            end[: self.pattern.emitting] = self.closings.arrivals(self.log_stop, maximises)
        return initial, end

    def reversed(self, rows: int) -> SilentChain:
        return SilentChain(self.log_end[: self.states], self.pattern.transposed(), self.weights, None)

    def _listed(self, pattern: SilentPattern, serial: bool, maximises: bool) -> FloatArray:
        moves, sources, targets = pattern.into_silent
        logs = self.weights[moves]
        mantissas, exponents = parts_of_logs(np.where(logs > -np.inf, logs, 0.0))
        if not serial:  # the lanes take plain weights
            mantissas = np.exp(np.maximum(logs, LOG_FLOOR)) * (logs > -np.inf)
        fields = targets, sources, logs if maximises else mantissas, np.where(logs > -np.inf, exponents, logs), moves
        assert len(fields) == SILENT_FIELDS
        return np.stack(fields, axis=1, dtype=np.float64)

    def _with_silent(self, packed: PackedChain, serial: bool, maximises: bool) -> PackedChain:
        forward, backward = (
            panels._replace(emitting=self.pattern.emitting, silent=self._listed(pattern, serial, maximises))
            for panels, pattern in ((packed.forward, self.pattern), (packed.backward, self.pattern.transposed()))
        )
        return packed._replace(forward=forward, backward=backward)

    def _sums(self, serial: bool) -> PackedChain:
        return self._with_silent(super()._sums(serial), serial, False)

    def _maxima(self, serial: bool) -> PackedChain:
        log_initial, log_end = self._terminals(maximises=True)
        return self._with_silent(super()._maxima(serial), serial, True)._replace(
            log_initial=log_initial, log_end=log_end
        )

    def _starting_at(self, nodes: IntArray) -> FloatArray:
        return logarithm(1.0 * (nodes[..., None] == np.arange(self.states)))

    @cached_property
    def _steps(self) -> SilentPaths:
        return SilentPaths(self.pattern, self.weights, from_emitting=True)

    def direct(self, maximises: bool = False) -> Chain:
        emitting, moves, count = np.arange(self.pattern.emitting), [], 0
        if len(emitting) * self.pattern.moves > _MOST_DIRECT_WORK:
            raise _too_many_pairs()
        for nodes in np.array_split(emitting, 1 + self.states * len(emitting) // 2**20):
            logs = self._steps.arrivals(self._starting_at(nodes), maximises)
            rows, targets = np.nonzero(logs > -np.inf)
            moves.append((nodes[rows], targets, logs[rows, targets]))
            if (count := count + len(rows)) > _MOST_DIRECT_MOVES:
                raise _too_many_pairs()
        sources, targets, logs = map(np.concatenate, zip(*moves, strict=True))
        chain = Chain(self.initial, Pattern(self.states, sources, targets), logs, self.end, self.owners, is_log=True)
        chain.log_initial, chain.log_end = self._terminals(maximises)
        return chain

    def with_rows_for_silent(self) -> Chain:
        end = None if self.log_stop is None else np.exp(self.log_stop)
        pattern = Pattern(self.states, self.pattern.sources, self.pattern.targets)
        return Chain(np.exp(self.log_start), pattern, np.exp(self.weights), end)

    def route(self, path: IntArray, ends: bool = True) -> list[int]:
        """A path of emitting nodes with the silent ones put in, by the best way between each two."""
        if not len(path):
            return []
        states, between = path.tolist(), dict[int, dict[int, list[int]]]()
        for source, target in set(pairwise(states)):
            between.setdefault(source, {})[target] = []
        for source, ways in between.items():
            ways.update(zip(ways, self._steps.best(self._starting_at(np.array(source)), list(ways)), strict=True))
        nodes = [*self.openings.best(self.log_start, states[:1])[0], states[0]]
        for source, target in pairwise(states):
            nodes += [*between[source][target], target]
        if ends and self.log_stop is not None:
            nodes += self.closings.best(self.log_stop, states[-1:])[0][::-1]
        return nodes
