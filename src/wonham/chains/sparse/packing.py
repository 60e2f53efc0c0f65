"""A sparse chain's rows as a fit wants them: rectangles with one law a row, padded with zeros."""

from collections.abc import Mapping

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine import NO_MOVE, Pattern
from wonham.parameters import LAW, Moves, Parameter

_WIDER = 4  # by this factor than most, a row goes into another rectangle, so that padding stays in proportion


class Packing:
    """The moves must be in order of their sources. End probabilities, if any, are each rectangle's last column."""

    def __init__(self, pattern: Pattern, has_end: bool) -> None:
        self._pattern, self._has_end = pattern, has_end
        counts = np.bincount(pattern.sources, minlength=pattern.states)
        firsts, usual = counts.cumsum() - counts, max(8.0, counts.mean())
        ranks = np.floor(np.log(np.maximum(counts / usual, 1.0)) / np.log(_WIDER))
        self._groups = {}  # by the suffix of its paths: a rectangle's states, and the move in each of its places
        for number, rank in enumerate(np.unique(ranks)):
            states = np.flatnonzero(ranks == rank)
            columns = np.arange(counts[states].max())
            moves = np.where(columns < counts[states, None], firsts[states, None] + columns, NO_MOVE)
            self._groups[f".{number + 1}" if number else ""] = states, moves

    def packed(self, of_moves: FloatArray, of_ends: FloatArray | None) -> dict[str, FloatArray]:
        padded = np.append(of_moves, 0.0)
        rectangles = {}
        for suffix, (states, moves) in self._groups.items():
            rows = padded[moves]
            rectangles[f"transition{suffix}"] = rows if of_ends is None else np.column_stack([rows, of_ends[states]])
        return rectangles

    def unpacked(self, values: Mapping[str, FloatArray]) -> tuple[FloatArray, FloatArray | None]:
        """The reverse. The ends may also come under paths of their own, as users are shown them."""
        of_moves, of_ends = np.empty(self._pattern.moves + 1), np.empty(self._pattern.states)
        for suffix, (states, moves) in self._groups.items():
            rows = values[f"transition{suffix}"]
            of_moves[moves] = rows[:, : moves.shape[1]]
            if self._has_end:
                of_ends[states] = values[f"end{suffix}"] if f"end{suffix}" in values else rows[:, -1]
        return of_moves[:-1], of_ends if self._has_end else None

    def parameters(self, weights: FloatArray, end: FloatArray | None) -> dict[str, Parameter]:
        targets, parameters = np.append(self._pattern.targets, NO_MOVE), {}
        packed = self.packed(weights, end)
        for suffix, (states, moves) in self._groups.items():
            key = f"transition{suffix}"
            parts = {key: np.s_[:, :-1], f"end{suffix}": np.s_[:, -1]} if self._has_end else None
            parameters[key] = Parameter(packed[key], LAW, parts=parts, moves=Moves(states, targets[moves]))
        return parameters

    def sources(self, path: str) -> IntArray:
        return self._groups[path.removeprefix("transition")][0][:, None]
