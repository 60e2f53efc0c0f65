"""A trellis of the caller's own log-weights, which need not be probabilities."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from wonham import engine
from wonham.chains import LOG_WEIGHT, Dynamics, Start
from wonham.common.arrays import FloatArray, Immutable, IntArray, frozen
from wonham.common.pickling import Pickled
from wonham.common.tensors import detached, untraced
from wonham.data import Data
from wonham.emissions import Scores
from wonham.engine import Chain, Matrices, Pattern, Varying
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.parameters import numbers
from wonham.results import Path, Smoothed

MOST_CANDIDATES = 4096
MOST_WEIGHTS = 2**28  # rows times the square of the most candidates in a row


class LogWeights(Dynamics, abstract=True):
    """A chain given by log-weights of at most 0: one matrix, or the one out of each row."""

    weights: FloatArray  # (matrices, candidates, candidates)
    first: FloatArray
    last: FloatArray
    sizes: IntArray  # the number of candidates in each row

    def __init__(self, weights: FloatArray, first: FloatArray, last: FloatArray, sizes: IntArray) -> None:
        vars(self).update(weights=weights, first=first, last=last, sizes=sizes, n_states=len(first))

    def build(self, start: Start, schedule: None) -> Chain:
        weights, first, last = self.weights, self.first, self.last
        pattern = Pattern.of(np.where(weights.max(axis=0) > -math.inf, 1.0, 0.0))
        logs = np.ascontiguousarray(pattern.weights(weights))
        moves = Varying(len(logs) + 1, lambda rows: Matrices(logs, np.maximum(rows - 1, 0), True))
        chain = Chain(np.exp(first), pattern, logs[0] if len(logs) == 1 else moves, np.exp(last), is_log=True)
        chain.log_initial[: len(first)], chain.log_end[: len(last)] = first, last
        return chain


def _sizes(process: Process) -> IntArray:
    return cast(LogWeights, process.dynamics).sizes


class RaggedSmoothed(Smoothed):
    """What `Trellis.smooth` returns if the rows differ in their numbers of candidates."""

    _kind = "RaggedSmoothed"

    @cached_property
    def probabilities(self) -> list[FloatArray]:  # type: ignore[override]
        """A vector for each row, as long as its scores."""
        return [row[:size] for row, size in zip(self._rows, _sizes(self._process), strict=True)]


class Trellis(Immutable, Pickled):
    """Candidates in each row, with your own log-weights for them and for the moves between them.

    A path takes one candidate from each row, and its log-weight is the sum of its scores and its moves. Nothing is
    normalised, so this serves map matching, conditional random fields and any other shortest path through rows.

    Parameters
    ----------
    scores : array of shape (rows, candidates), or a list with a vector for each row
        The log-weight of each candidate. The rows may differ in length.
    log_weights : one matrix, or a list of rows - 1
        `log_weights[t][i][j]` is that of the move from candidate i of row t to candidate j of the next. Minus infinity
        or None rules a move out.
    start, end : vector, optional
        Further log-weights for the candidates of the first row and of the last.

    Examples
    --------
    >>> trellis = wh.Trellis([[0, -1], [-2, 0, -1]], [[[0, None, -3], [0, 0, -1]]])
    >>> best = trellis.viterbi()
    >>> best.indices.tolist(), best.log_probability
    ([1, 1], -1.0)
    """

    _kind = "Trellis"
    _process: Process
    _data: Data

    def __init__(
        self,
        scores: ArrayLike | Sequence[ArrayLike],
        log_weights: ArrayLike | Sequence[ArrayLike],
        *,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
    ) -> None:
        table, sizes = _padded_scores(detached(scores, ModelError))
        weights = _padded_weights(detached(log_weights, ModelError), sizes)
        first, last = np.full((2, table.shape[1]), -math.inf)
        for target, given, name, size in (first, start, "start", sizes[0]), (last, end, "end", sizes[-1]):
            target[:size] = 0.0 if given is None else _logs(given, name, (size,))
        # The engine is exact for weights of at most 1, so each largest one goes to the scores of its row.
        for logs, rows in (first[None], table[:1]), (weights, table[1:]), (last[None], table[-1:]):
            tops = np.nan_to_num(logs.reshape(len(logs), -1).max(axis=1, keepdims=True), neginf=0.0)
            logs -= tops.reshape(-1, *[1] * (logs.ndim - 1))
            rows += tops
        process = Process(LogWeights(weights, first, last, sizes), Scores(), None, None, None)
        vars(self).update(_process=process, _data=Data(table))

    def log_likelihood(self) -> float:
        """The logarithm of the summed weights of all the paths.

        Returns
        -------
        float
            Minus infinity if every path is ruled out.

        Examples
        --------
        >>> round(wh.Trellis([[0, 0], [0, 0]], [[0, 0], [0, 0]]).log_likelihood(), 4)
        1.3863
        """
        return float(self._process.log_likelihoods(self._data).item())

    @untraced
    def smooth(self) -> Smoothed:
        """Each candidate's share of the summed weights of the paths.

        Returns
        -------
        Smoothed
            Its `probabilities` have the shape of the scores: an array, or a list of vectors if their lengths differ.

        Examples
        --------
        >>> wh.Trellis([[0], [0, 0]], [[[np.log(3), 0]]]).smooth().probabilities[1]
        array([0.75, 0.25])
        """
        probabilities, totals = engine.smoothed(self._process.trellis(self._data))
        kind = RaggedSmoothed if np.ptp(_sizes(self._process)) else Smoothed
        return kind(self._process, self._data, probabilities, totals) if totals > -math.inf else self._refuse()

    @untraced
    def viterbi(self) -> Path:
        """The path of the greatest weight.

        Returns
        -------
        Path
            Its `indices` are the chosen candidate of each row, and its `log_probability` is its log-weight.

        Examples
        --------
        >>> wh.Trellis([[0, -1], [-5, 0]], [[0, -9], [0, 0]]).viterbi().indices
        array([1, 1])
        """
        path, totals = engine.best_path(self._process.trellis(self._data, True))
        return Path(self._process, self._data, path, totals) if totals > -math.inf else self._refuse()

    def _refuse(self) -> NoReturn:
        steps = engine.step_log_likelihoods(self._process.trellis(self._data)._replace(ends=False))
        if steps.min() > -math.inf:
            raise DataError("end rules out every candidate of the last row that a path can reach.")
        raise DataError(
            f"No path reaches row {steps.argmin()}: its candidates, or the moves to them, are all ruled out."
        )

    def _document(self) -> dict[str, Any]:
        return {"process": self._process, "data": self._data}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        trellis = cls.__new__(cls)
        vars(trellis).update(_process=document["process"], _data=document["data"])
        return trellis

    def __repr__(self) -> str:
        return f"Trellis({self._data.n_rows:,} rows, up to {len(self._process.states):,} candidates)"


def _without_none(given: Any) -> Any:
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    if isinstance(given, list | tuple):
        return [_without_none(item) for item in given]
    return -math.inf if given is None else given


def _logs(given: Any, name: str, shape: tuple[int, ...] | None = None, dimensions: int = 1) -> FloatArray:
    form = "a vector" if shape is None else f"of shape {tuple(map(int, shape))}"
    logs = numbers(_without_none(given), name, LOG_WEIGHT, [dimensions if shape is None else len(shape)], form)
    if shape is not None and logs.shape != shape:
        raise ModelError(f"{name} must be {form}, with an entry for each candidate, but its shape is {logs.shape}.")
    return logs


def _is_array(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.dtype != object


def _require_room(candidates: int, matrices: int) -> None:
    if candidates > MOST_CANDIDATES or matrices * candidates**2 > MOST_WEIGHTS:
        raise ModelError(
            f"A row has {candidates:,} candidates. The most is {MOST_CANDIDATES:,}, and the matrices may hold "
            f"{MOST_WEIGHTS:,} weights once they are all of that size. Keep fewer candidates, or cut the rows up."
        )


def _padded_scores(scores: Any) -> tuple[FloatArray, IntArray]:
    """Return the scores as a table, in which the candidates that a row lacks are ruled out, and each row's number."""
    scores = np.asarray(scores) if hasattr(scores, "to_numpy") else scores
    if not isinstance(scores, list | tuple | np.ndarray) or not np.iterable(scores) or not len(scores):
        raise ModelError(f"scores is {scores!r:.60}; it must have a vector for each row.")
    if _is_array(scores) and scores.ndim == 2:  # type: ignore[union-attr]
        _require_room(len(scores[0]), 1)
        return _logs(scores, "scores", dimensions=2).copy(), frozen(np.full(len(scores), len(scores[0])))
    rows = [_logs(row, f"scores[{number}]") for number, row in enumerate(scores)]
    sizes = np.array([len(row) for row in rows])
    _require_room(sizes.max(), len(rows) - 1 if np.ptp(sizes) else 1)
    table = np.full((len(rows), sizes.max()), -math.inf)
    table[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(rows)
    return table, frozen(sizes)


def _padded_weights(given: Any, sizes: IntArray) -> FloatArray:
    """Return one matrix, or the one out of each row, as (matrices, candidates, candidates)."""
    most, count = int(sizes.max()), len(sizes) - 1
    given = np.asarray(given) if hasattr(given, "to_numpy") else given
    if not isinstance(given, list | tuple | np.ndarray) or not np.iterable(given):
        raise ModelError(f"log_weights is {given!r:.60}; it must be one matrix, or a list of {count:,}.")
    if not count and not len(given):
        return np.zeros((1, most, most))
    if len(given) and not (np.iterable(given[0]) and any(map(np.iterable, given[0]))):
        if np.ptp(sizes):
            raise ModelError(
                f"The rows differ in their candidates, so log_weights must be a list of {count:,} matrices."
            )
        return _logs(given, "log_weights", (most, most))[None].copy()
    if len(given) != count:
        raise ModelError(f"log_weights has {len(given):,} matrices, but {count + 1:,} rows need one, or {count:,}.")
    _require_room(most, count)
    if _is_array(given) and not np.ptp(sizes):
        return _logs(given, "log_weights", (count, most, most)).copy()
    weights = np.full((count, most, most), -math.inf)
    for row, (matrix, before, after) in enumerate(zip(given, sizes[:-1].tolist(), sizes[1:].tolist(), strict=True)):
        weights[row, :before, :after] = _logs(matrix, f"log_weights[{row}]", (before, after))
    return weights
