"""The E-step, for a whole data set or for one block of it. Every way of fitting goes through `e_step`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, LabelWeights, Margins, PaddedPartition
from wonham.emissions import Accumulator, Emission, Training
from wonham.engine import NO_FLOATS, Chain, Expectations, Neighbours, Trellis, evidence_of
from wonham.inference import Process, by_state, weighted_total, with_label_weights
from wonham.parameters import Values

_NO_NEIGHBOURS = Neighbours()


class PreparedData(NamedTuple):
    """Data with all that a form of model needs of it, worked out once for a fit."""

    process: Process
    data: Data
    training: Training
    schedule: Any
    labels: Array | None
    margins: Margins | None = None  # of a block: the neighbouring rows that it holds but does not count
    label_weights: LabelWeights | None = None  # of the labels that are sets or weights

    def trellis(self, chain: Chain, emission: Emission, accumulator: Accumulator) -> Trellis:
        (chain, scored), data = emission.lifted(chain), self.data
        scorer, values, size, _ = accumulator
        if self.label_weights is not None:
            scorer, values = with_label_weights(scorer, values, size, self.label_weights, chain, scored)
        evidence = evidence_of(scorer, values, scored, self.labels, chain.owners)
        offsets = None if data.n_sequences == 1 and self.margins is None else data.offsets
        # A chain with no end probabilities counts every last row, since a semi-Markov visit is cut off there.
        return Trellis(chain, evidence, len(accumulator.values), offsets, ends=chain.end is None or data.ends)

    def count_observations(self) -> float:
        """Count the rows that have an observation or a label, by their weights."""
        data, lengths = self.data, self.data.lengths
        present = np.asarray(~np.isnan(self.process.emission.features(self.training)).all(axis=1))
        if self.labels is not None:
            present |= self.labels < len(self.process.states)
        if self.label_weights is not None:
            present |= (self.label_weights.table != 1).any(axis=1)[self.label_weights.codes]
        if isinstance(data, PaddedPartition):
            present, lengths = present[data.interior], data.margins.lengths
        return float(present.sum() if data.weights is None else np.repeat(data.weights, lengths)[present].sum())


def prepare_data(process: Process, data: Data) -> PreparedData:
    training, schedule = process.emission.prepare(data), process.prepare(data)
    labels, weights = process.known_states(data)
    return PreparedData(process, data, training, schedule, labels, label_weights=weights)


def prepare_block(process: Process, part: PaddedPartition) -> PreparedData:
    block = process.observed(part).replaced(is_fragment=True)
    return prepare_data(process, block)._replace(margins=part.margins)


class EStep(NamedTuple):
    """The expected sufficient statistics of the data under one model."""

    log_likelihood: float  # minus infinity if the data is impossible or the backward pass was skipped
    expectations: Expectations  # of the chain's starts, moves and ends
    statistics: Any = None  # the emission's
    posterior: FloatArray = NO_FLOATS  # (rows, states), if it was asked for
    block: Any = None  # the engine's totals and seams, for the neighbours of a block


def e_step(
    prepared: PreparedData,
    chain: Chain,
    emission: Emission,
    *,
    accumulator: Accumulator | None = None,
    share: float = 1.0,
    posterior: bool = False,
    neighbours: Neighbours = _NO_NEIGHBOURS,
    backward: bool = True,
) -> EStep:
    """Run the forward-backward algorithm, and gather the statistics of the chain and of the emission.

    `accumulator` scores the rows in place of the emission, and each row counts as `share` of one. A block takes the
    probabilities at its edges from its `neighbours`, and may skip the `backward` pass while those are in doubt.
    """
    data, weights = prepared.data, prepared.data.weights
    if share != 1:
        weights = np.full(data.n_sequences, share) * (1 if weights is None else weights)
    accumulator = accumulator or emission.accumulator(prepared.training)
    trellis, wants_rows = prepared.trellis(chain, emission, accumulator), accumulator.wants_posterior
    step = engine.e_step(
        trellis, weights, accumulator.size, posterior or wants_rows, prepared.margins, neighbours, backward
    )
    if not step.is_complete or not -np.inf < (log_likelihood := weighted_total(data, step.totals)) < np.inf:
        return EStep(-np.inf, step.expectations, None, step.smoothed, step)
    weighted = step.smoothed
    if wants_rows and weights is not None:
        weighted = weighted * np.repeat(weights, data.lengths)[:, None]
    statistics = emission.statistics(prepared.training, emission.sums(step.expectations), weighted)
    smoothed = by_state(trellis.chain, step.smoothed) if posterior else NO_FLOATS
    return EStep(log_likelihood, step.expectations, statistics, smoothed, step)


def chain_sums(expectations: Expectations) -> Values:
    """Return the arrays of a chain's expectations that add up over blocks."""
    starts = expectations.firsts.reshape(-1, expectations.pattern.states).sum(axis=0)
    return {
        "starts": starts,
        "moves": expectations.counts,
        "ends": expectations.last,
        "varying": expectations.varying_sums,
    }


def expectations_from(sums: Values | None, chain: Chain, emission: Emission) -> Expectations:
    """Turn `chain_sums` back into expectations. Without any, they are all zero."""
    chain, _ = emission.lifted(chain)
    zeros = chain.expectations(np.zeros(chain.initial.size), np.zeros(chain.pattern.moves), NO_FLOATS, NO_FLOATS)
    if sums is None:
        return zeros
    return zeros._replace(firsts=sums["starts"], counts=sums["moves"], last=sums["ends"], varying_sums=sums["varying"])


def weighted_sum(parts: Sequence[Values], shares: Sequence[float]) -> Values:
    return {
        key: np.sum([share * part[key] for part, share in zip(parts, shares, strict=True)], axis=0) for key in parts[0]
    }


def unmergeable_parts(process: Process, keep_rows: bool = False) -> list[str]:
    """Name the parts of a model whose M-step needs all the rows in one place."""
    chain = [] if process.dynamics.has_additive_statistics(process.start) else [type(process.dynamics).__name__]
    return chain + process.emission.unmergeable(keep_rows=keep_rows)
