"""Smoothing over a stream's last few steps."""

from collections.abc import Sequence

import numpy as np

from wonham import engine
from wonham.chains.live_filter import LiveFilter, Step
from wonham.common.arrays import FloatArray
from wonham.engine import Matrices, Table, Trellis, Varying, evidence_of, given_scorer, logarithm, with_matrices
from wonham.inference.process import by_state


def log_weights(table: Table) -> FloatArray:
    return table.weights if table.is_log else logarithm(table.weights)


def smoothed_first(running: LiveFilter, steps: Sequence[Step]) -> FloatArray:
    chain, log_initial, scores = running.on_one_chain(steps)
    if tables := [log_weights(step.table) for step in steps if step.table is not None]:
        stack = np.array(tables)
        chain = with_matrices(chain, Varying(len(stack), lambda rows: Matrices(stack, rows, True)))
    evidence = evidence_of(given_scorer(), scores, scores.shape[1], None, chain.owners)
    return by_state(chain, engine.smoothed(Trellis(chain, evidence, len(steps), None, log_initial, False))[0][0])
