"""Forced alignment of a network's frame scores with a transcript, by connectionist temporal classification (CTC).

A transcript of L labels is a chain of 2L + 1 nodes: the labels, with a blank before, between and after them. Each move
has a weight of 1. A path stays, steps on, or skips the blank between two different labels.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wonham import engine
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Names
from wonham.common.tensors import detached, untraced
from wonham.data import Data
from wonham.engine import BatchPattern, Chain, evidence_of, precomputed_scorer
from wonham.errors import DataError
from wonham.parameters import whole_number
from wonham.results import BETWEEN, Aligned, Alignment

MOST_FRAMES = 2**22
# Frames times nodes, beyond which a sequence goes block by block. A path needs memory for each, and a sum only time.
_CELLS_TRACED, _CELLS_SUMMED = 2**23, 2**27
_BLOCK, _KEPT_CELLS = 256, 2**26  # the fewest frames in a block, and the most numbers in all the checkpoints
_BEAM = 100.0  # nats
_NEGLIGIBLE = 40.0  # nats


@untraced
def ctc_align(log_probabilities: ArrayLike | Sequence[ArrayLike], targets: ArrayLike, blank: int = 0) -> Alignment:
    """Align a network's frame scores with a transcript, under the rules of connectionist temporal classification.

    Parameters
    ----------
    log_probabilities : array or tensor of shape (frames, classes)
        The log-probability of each class in each frame. For a batch, a list of those, or one of shape (sequences,
        frames, classes). Logits give the same path, but shift the likelihood.
    targets : list of int
        The transcript as classes, with no blanks. For a batch, a list of those.
    blank : int
        The class that stands for no label.

    Returns
    -------
    Alignment
        Its `states` are each frame's class, and it has a segment for each label. Both the path and the likelihood are
        exact, also for hours of speech.

    Examples
    --------
    >>> frames = np.log([[0.1, 0.8, 0.1], [0.8, 0.1, 0.1], [0.1, 0.1, 0.8], [0.1, 0.1, 0.8]])
    >>> alignment = wh.ctc_align(frames, [1, 2])
    >>> alignment.states.tolist(), round(alignment.log_likelihood, 3)
    ([1, 0, 2, 2], -0.422)
    """
    frames, targets = detached(log_probabilities, DataError), detached(targets, DataError)
    try:
        is_batch = np.ndim(frames[0]) > 1
    except TypeError, ValueError, LookupError:
        is_batch = False
    if not is_batch:
        return _alignment([_utterance(frames, targets, blank, "")])
    if len(frames) == 1 and np.iterable(targets) and not any(map(np.iterable, targets)):
        targets = [targets]  # type: ignore[assignment]
    if not np.iterable(targets) or len(transcripts := list(targets)) != len(frames):
        raise DataError(
            f"log_probabilities has {len(frames):,} sequences, so targets must have as many transcripts. A batch has "
            "the shape (sequences, frames, classes)."
        )
    pairs = enumerate(zip(frames, transcripts, strict=True))
    return _alignment([_utterance(*pair, blank, f" of sequence {number}") for number, pair in pairs])


class _Utterance(NamedTuple):
    """A transcript's chain, and a copy of the scores of the classes that it reads."""

    scores: FloatArray  # [frame, column]
    reads: IntArray  # the column of each node
    classes: IntArray  # the class of each column
    n_classes: int


def _array(given: Any, name: str, dimensions: int, kinds: str, form: str) -> Array:
    try:
        array = np.asarray(detached(given, DataError))
    except ValueError:
        raise DataError(f"{name} must be {form}, but its rows differ in length.") from None
    if array.ndim != dimensions or (array.dtype.kind not in kinds and array.size):
        raise DataError(f"{name} must be {form}, but it has the shape {array.shape} and holds {array.dtype}.")
    return array


def _utterance(frames: Any, labels: Any, blank: int, of: str) -> _Utterance:
    frames = _array(frames, f"log_probabilities{of}", 2, "fiu", "numbers of shape (frames, classes)")
    labels = _array(labels, f"targets{of}", 1, "iu", "a list of whole numbers").astype(np.int64)
    count, n_classes = frames.shape
    if not 0 < count <= MOST_FRAMES or not n_classes:
        raise DataError(
            f"log_probabilities{of} has the shape {frames.shape}; it needs from 1 to {MOST_FRAMES:,} frames."
        )
    blank = whole_number(blank, "blank", -n_classes, n_classes - 1) % n_classes
    if np.count_nonzero(wrong := (labels < 0) | (labels >= n_classes) | (labels == blank)):
        raise DataError(
            f"targets{of} has {labels[wrong.argmax()]} at position {wrong.argmax()}. A label is a class from 0 to "
            f"{n_classes - 1} other than the blank, {blank}; leave out any padding."
        )
    if count < (fewest := len(labels) + np.count_nonzero(labels[1:] == labels[:-1])):
        raise DataError(
            f"The {len(labels):,} targets{of} need at least {fewest:,} frames, with a blank between equal labels, and "
            f"there are {count:,}."
        )
    nodes, is_used = np.full(2 * len(labels) + 1, blank), np.zeros(n_classes, bool)
    nodes[1::2] = labels
    is_used[nodes] = True
    (classes,) = is_used.nonzero()
    scores = frames.take(classes, axis=1).astype(np.float64, copy=False)
    if not scores.max() < math.inf:
        frame, column = np.argwhere(~(scores < math.inf))[0]
        raise DataError(
            f"log_probabilities{of} has {scores[frame, column]} for class {classes[column]} at frame {frame}; it must "
            "be a finite number or minus infinity."
        )
    if frames[0].min() >= 0 and abs(frames[0].sum() - 1) < 0.01 and scores.min() >= 0:
        raise DataError(f"log_probabilities{of} holds probabilities. Take their logarithm first.")
    return _Utterance(scores, classes.searchsorted(nodes), classes, n_classes)


def _trellis(scores: FloatArray, lengths: Sequence[int], chains: Sequence[IntArray]) -> engine.Trellis:
    """The trellis of some transcripts' nodes."""
    sizes, reads = np.array([len(chain) for chain in chains]), np.concatenate(chains)
    stops, nodes = sizes.cumsum(), np.arange(len(reads))
    left = stops.repeat(sizes) - nodes  # in its chain, counting itself
    steps = nodes[left > 1]
    skips = nodes[:-2][(left[:-2] > 2) & (reads[2:] != reads[:-2])]  # two blanks are equal too
    sources, targets = np.concatenate([nodes, steps, skips]), np.concatenate([nodes, steps + 1, skips + 2])
    pattern = BatchPattern(sizes, sources, targets, reads, scores.shape[1])
    start, end = pattern.spread(sizes.repeat(sizes) - left < 2), pattern.spread(left <= 2)
    chain = Chain(start, pattern, np.ones(len(sources)), end, pattern.owners)
    evidence = evidence_of(precomputed_scorer(), scores, scores.shape[1], None, pattern.owners)
    return engine.Trellis(chain, evidence, len(scores), np.cumsum([0, *lengths]))


def _alignment(utterances: list[_Utterance]) -> Alignment:
    return Alignment(partial(_best_paths, utterances), partial(_log_likelihoods, utterances))


def _split(utterances: list[_Utterance], most_cells: int) -> tuple[list[int], list[int]]:
    """Tell the short utterances, which are solved together, from the long ones."""
    short = [at for at, one in enumerate(utterances) if len(one.scores) * len(one.reads) <= most_cells]
    return short, sorted(set(range(len(utterances))).difference(short))


def _together(utterances: list[_Utterance]) -> engine.Trellis:
    lengths, scores = [len(one.scores) for one in utterances], utterances[0].scores
    if len(utterances) > 1:
        scores, row = np.zeros((sum(lengths), max(len(one.classes) for one in utterances))), 0
        for one in utterances:
            scores[row : (row := row + len(one.scores)), : len(one.classes)] = one.scores
    return _trellis(scores, lengths, [one.reads for one in utterances])


def _log_likelihoods(utterances: list[_Utterance]) -> FloatArray:
    totals, (short, long) = np.empty(len(utterances)), _split(utterances, _CELLS_SUMMED)
    if short:
        totals[short] = engine.log_likelihoods(_together([utterances[at] for at in short]))
    for at in long:
        totals[at] = _Blocks(utterances[at], maximises=False).total
    return totals


def _best_paths(utterances: list[_Utterance]) -> tuple[Data, Names, Aligned]:
    totals, paths, (short, long) = np.empty(len(utterances)), dict[int, IntArray](), _split(utterances, _CELLS_TRACED)
    if short:
        path, totals[short] = engine.best_path(trellis := _together([utterances[at] for at in short]))
        paths.update(zip(short, np.split(path, trellis.bounds[1:-1]), strict=True))
    for at in long:
        totals[at] = (blocks := _Blocks(utterances[at], maximises=True)).total
        if blocks.total > -math.inf:
            paths[at] = blocks.path()
    if totals.min() == -math.inf:
        of = f" of sequence {totals.argmin()}" * (len(totals) > 1)
        raise DataError(f"Every alignment{of} meets a log-probability of minus infinity, so none is the best.")
    nodes = np.concatenate([paths[at] for at in range(len(utterances))])
    classes = np.concatenate([one.classes[one.reads[paths[at]]] for at, one in enumerate(utterances)])
    data = Data(classes, lengths=[len(one.scores) for one in utterances])
    names = Names(None, max(one.n_classes for one in utterances), "class")
    return data, names, Aligned(classes, np.where(nodes % 2, nodes // 2, BETWEEN), nodes, totals)


class _Window(NamedTuple):
    """The nodes that are kept at the first frame of a block."""

    frame: int
    first: int
    logs: FloatArray  # their log predictions, less a constant


class _Blocks:
    """A long utterance, run a block of frames at a time on a window of its nodes.

    A first pass keeps the nodes within a beam of the best, and so gives a lower bound on the answer. No path can gain
    more from the frames to come than their best scores, so a node that would stay below the bound even then cannot
    matter. If the beam dropped any other node, a second pass drops only those, and so the answer is exact.
    """

    def __init__(self, utterance: _Utterance, maximises: bool) -> None:
        self.scores, self.reads, self.maximises = utterance.scores, utterance.reads, maximises
        frames, nodes = len(self.scores), len(self.reads)
        self.size = max(_BLOCK, frames * nodes // _KEPT_CELLS)
        # From one node, no two paths read the same classes. So a sum over paths is at most that over all classes.
        gains = self.scores.max(axis=1) if maximises else np.logaddexp.reduce(self.scores, axis=1)
        self.most_gained = gains[::-1].cumsum()[::-1]
        # The frames that each node needs, counting its own: one for each label to come, and one between equal labels.
        needs = np.arange(nodes) % 2
        needs[2:-2:2] = self.reads[1:-2:2] == self.reads[3::2]
        self.needs = needs[::-1].cumsum()[::-1] + (needs == 0)

        dropped = self._run(None)
        least = self.total - _NEGLIGIBLE - math.log(frames * nodes)
        if dropped > least:
            self._run(least)

    def _block(self, window: _Window, stop: int, nodes: slice, end: int | None = None) -> engine.Trellis:
        """The trellis from a window's frame up to `stop`, on some nodes. With `end`, paths must finish in that node."""
        trellis = _trellis(self.scores[window.frame : stop], [stop - window.frame], [self.reads[nodes]])
        chain, known = trellis.chain, window.logs[nodes.start - window.first : nodes.stop - window.first]
        chain.log_initial[:] = -math.inf
        chain.log_initial[: len(known)] = known
        ends = np.arange(len(chain.log_end)) + nodes.start
        may_end = (ends >= len(self.reads) - 2) & (ends < nodes.stop) if end is None else ends == end
        chain.log_end[:] = np.where(may_end, 0.0, -math.inf)
        return trellis

    def _ahead(self, window: _Window) -> slice:
        return slice(window.first, min(len(self.reads), window.first + len(window.logs) + 2 * self.size))

    def _run(self, least: float | None) -> float:
        """Find `total` and `windows`, dropping the nodes that cannot reach `least`, or else those outside the beam.

        Returns the most that any dropped node could have reached.
        """
        self.windows, self.total = [window := _Window(0, 0, np.zeros(min(2, len(self.reads))))], -math.inf
        total, dropped, frames = 0.0, -math.inf, len(self.scores)
        for stop in range(self.size, frames, self.size):
            nodes = self._ahead(window)
            gain, logs = engine.advance_one(self._block(window, stop, nodes), self.maximises)
            logs = np.where(self.needs[nodes] <= frames - stop, logs[: nodes.stop - nodes.start], -math.inf)
            reach = logs + ((total := total + gain) + self.most_gained[stop])
            kept = np.flatnonzero(reach > (reach.max() - _BEAM if least is None else least))
            if not len(kept):
                return dropped
            dropped = max(dropped, *(part.max(initial=-math.inf) for part in (reach[: kept[0]], reach[kept[-1] + 1 :])))
            window = _Window(stop, nodes.start + int(kept[0]), logs[kept[0] : kept[-1] + 1].copy())
            self.windows.append(window)
        last = self._block(window, frames, self._ahead(window))
        self.total = total + (engine.best_path(last)[1] if self.maximises else engine.log_likelihoods(last)).item()
        return dropped

    def path(self) -> IntArray:
        return np.concatenate(list(self._traced())[::-1])

    def _traced(self) -> Iterator[IntArray]:
        """Yield each block's path, from the last. A path moves two nodes a frame at most, so few nodes matter."""
        following, stop = None, len(self.scores)
        for window in reversed(self.windows):
            last = len(self.reads) - 1 if following is None else following
            nodes = slice(max(window.first, last - 2 * self.size - 1), last + 1)
            path = engine.best_path(self._block(window, stop + (following is not None), nodes, following))[0]
            yield path[: stop - window.frame] + nodes.start
            following, stop = int(path[0]) + nodes.start, window.frame
