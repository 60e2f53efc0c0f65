"""Quickest detection: a filter that compares a statistic of each row with a level, and may start again when it fires.

The statistic is the log-odds of some states, as in Shiryaev's rule, or else the row's surprise: minus its
log-likelihood given the rows before. The engine cannot restart a filter in mid-sequence, so this has a recursion of its
own. It keeps logarithms beside the probabilities, and so has unlimited range too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import saved_vector, spelt_logs
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import with_capacity
from wonham.engine import Chain, Trellis, logarithm, row_scores
from wonham.engine.simd import Floats, Ints, Kernel, inline
from wonham.errors import ModelError
from wonham.inference.process import Process

NO_EVIDENCE = 1e-14  # a row that every state scores this near 0 is missing, or only conditioned on
_TRUSTED = 1e-280  # a sum of probabilities above this has lost nothing to underflow
_AT_ONCE = 2**18  # numbers


class Rule(NamedTuple):
    """When an alarm fires."""

    is_fault: Array | None  # marks the states whose log-odds are watched; None for surprise
    level: float = math.inf


class _Nodes(NamedTuple):
    """A chain as the kernel reads it. The moves into node n are the entries from `bounds[n]` up to `bounds[n + 1]`."""

    bounds: Ints
    sources: Ints
    moves: Ints
    log_initial: Floats
    reads: Ints  # the column of the scores
    is_fault: Ints  # empty for surprise
    no_evidence: float  # the largest score of a missing row


@inline
def _log_sum(first: float, second: float) -> float:
    top = max(first, second)
    return top if top == -math.inf else top + math.log1p(math.exp(-abs(first - second)))


@inline
def _log_predicted(
    nodes: _Nodes, node: int, weights: Floats, log_weights: Floats, plain: Floats, logs: Floats
) -> float:
    total = 0.0
    for entry in range(nodes.bounds[node], nodes.bounds[node + 1]):
        total += plain[nodes.sources[entry]] * weights[nodes.moves[entry]]
    if total > _TRUSTED:
        return math.log(total)
    total = -math.inf
    for entry in range(nodes.bounds[node], nodes.bounds[node + 1]):
        total = _log_sum(total, logs[nodes.sources[entry]] + log_weights[nodes.moves[entry]])
    return total


@inline
def _log_odds(is_fault: Ints, plain: Floats, logs: Floats) -> float:
    inside = outside = 0.0
    for node in range(len(is_fault)):
        inside, outside = inside + plain[node] * is_fault[node], outside + plain[node] * (1 - is_fault[node])
    if min(inside, outside) > _TRUSTED:
        return math.log(inside / outside)
    inside = outside = -math.inf
    for node in range(len(is_fault)):
        if is_fault[node]:
            inside = _log_sum(inside, logs[node])
        else:
            outside = _log_sum(outside, logs[node])
    return inside - outside


@Kernel
def _detect(
    nodes: _Nodes,
    weights: Floats,
    log_weights: Floats,
    offsets: Ints,
    scores: Floats,
    sequences: Ints,
    level: float,
    carried: Floats,
    joint: Floats,
    statistics: Floats,
) -> None:
    """Each sequence has in `carried` its filtered probabilities and then their logarithms, or zeros if it is fresh."""
    count, width = len(joint), len(scores) // len(sequences)
    for row in range(len(sequences)):
        if sequences[row] < 0:
            continue
        plain = carried[sequences[row] * (2 * count + 1) :]
        logs, top, evidence = plain[count:], -math.inf, 0.0
        for node in range(count):
            if plain[2 * count]:
                joint[node] = _log_predicted(
                    nodes, node, weights[offsets[row] :], log_weights[offsets[row] :], plain, logs
                )
            else:
                joint[node] = nodes.log_initial[node]
            score = scores[row * width + nodes.reads[node]]
            joint[node] += score
            top, evidence = max(top, joint[node]), max(evidence, abs(score))
        statistic = math.inf  # for an impossible row, which is then passed over
        if top > -math.inf:
            total = 0.0
            for node in range(count):
                plain[node] = math.exp(joint[node] - top)
                total += plain[node]
            gained = top + math.log(total)
            for node in range(count):
                plain[node], logs[node] = plain[node] / total, joint[node] - gained
            plain[2 * count] = 1.0
            statistic = _log_odds(nodes.is_fault, plain, logs) if len(nodes.is_fault) else -gained
            statistic = statistic if evidence > nodes.no_evidence else math.nan  # a missing row raises no alarm
        statistics[row] = statistic
        if statistic >= level and len(nodes.is_fault):
            plain[2 * count] = 0.0


class Detector:
    """Applies a rule to any number of sequences, a block at a time. `statistics` are those of the latest block."""

    def __init__(self, process: Process, rule: Rule) -> None:
        if process.initial is None or (process.start.initial is None and process.dynamics.is_per_step):
            raise ModelError("An alarm starts afresh from the model's start, so give this chain one with initial=.")
        self._process, self.rule, self.statistics = process, rule, np.empty(0)
        self._carried: FloatArray | None = None  # [sequence, see `_detect`]
        self._prepared: tuple[Chain, Chain, _Nodes] | None = None

    @property
    def fired(self) -> Array:
        """Whether the alarm fired at each row of the latest block."""
        return self.statistics >= self.rule.level

    def _nodes(self, trellis: Trellis) -> tuple[Chain, _Nodes]:
        if self._prepared is None or self._prepared[0] is not trellis.chain:
            chain, process, is_fault = trellis.chain.direct(), self._process, self.rule.is_fault
            log_initial, owners = chain.log_initial, np.arange(chain.states) if chain.owners is None else chain.owners
            if process.dynamics.reads_data:  # a later block's chain does not have the model's start
                if chain.states != len(process.states):
                    raise ModelError(
                        "An alarm cannot follow a chain that varies under an emission that reads histories."
                    )
                log_initial = logarithm(process.initial)  # type: ignore[arg-type]
            evidence, layout = trellis.evidence, chain.pattern.layout(1)
            reads = np.arange(chain.states) if evidence.scored == chain.states else owners
            reads = evidence.owners[chain.states :] if len(evidence.owners) > chain.states else reads
            marks = np.zeros(0, np.int64) if is_fault is None else is_fault[owners].astype(np.int64)
            least = -1.0 if process.emission.changes_chain else NO_EVIDENCE  # its matrices are evidence too
            nodes = _Nodes(
                layout.bounds, layout.sources, layout.moves, log_initial, reads.astype(np.int64), marks, least
            )
            self._prepared = trellis.chain, chain, nodes
        return self._prepared[1:]

    def run(self, trellis: Trellis, held: IntArray | int = 0, numbers: IntArray | None = None) -> FloatArray:
        """Return the statistic of each row, but for the first `held` of each sequence. `numbers` name the sequences."""
        (chain, nodes), evidence, lengths = self._nodes(trellis), trellis.evidence, np.diff(trellis.bounds)
        numbers = np.arange(len(lengths)) if numbers is None else numbers
        sequences, statistics, joint = numbers.repeat(lengths), np.empty(trellis.rows), np.empty(chain.states)
        if np.any(held):
            sequences[np.arange(trellis.rows) < (trellis.bounds[:-1] + held).repeat(lengths)] = -1
        carried = np.zeros((0, 2 * chain.states + 1)) if self._carried is None else self._carried
        self._carried = with_capacity(carried, int(numbers.max(initial=0)) + 1, 0.0)
        at_once = max(1, _AT_ONCE // max(evidence.scored, chain.pattern.moves * (chain.varying is not None)))
        for first in range(0, trellis.rows, at_once):
            part = slice(first, min(first + at_once, trellis.rows))
            weights, picks, is_log = chain.matrices(np.arange(part.start, part.stop))
            both = (np.exp(weights), weights) if is_log else (weights, logarithm(weights))
            scores = row_scores(evidence.scorer, evidence.values[part], evidence.scored)
            offsets, level = picks * np.int64(chain.pattern.moves), self.rule.level
            _detect.run(nodes, *both, offsets, scores, sequences[part], level, self._carried, joint, statistics[part])
        self.statistics = statistics[sequences >= 0] if np.any(held) else statistics
        return self.statistics

    def document(self) -> list[Any]:
        """Return the state of the one sequence of a stream, which is empty if it starts afresh."""
        return [] if self._carried is None or not self._carried[0, -1] else spelt_logs(self._carried[0, :-1])

    def restore(self, state: Any, nodes: int) -> None:
        if state != []:
            self._carried = np.append(saved_vector(state, "detector", 2 * nodes), 1.0)[None]
