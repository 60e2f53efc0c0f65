"""Smoothing over a stream's last few steps."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from wonham.arrays import FloatArray
from wonham.engine import inference
from wonham.engine.chain import Chain, Matrices, Varying, logarithm
from wonham.engine.evidence import evidence_of
from wonham.engine.live import with_matrices
from wonham.engine.scorers import given_scorer
from wonham.engine.tables import Table
from wonham.engine.trellis import Trellis
from wonham.process import by_state

# The log prediction followed by the scores, and the matrix into the step if that varies.
Step: TypeAlias = tuple[FloatArray, Table | None]


def log_weights(table: Table) -> FloatArray:
    return table.weights if table.is_log else logarithm(table.weights)


def smoothed_first(chain: Chain, steps: Sequence[Step]) -> FloatArray:
    workings, log_initial = np.array([working for working, _ in steps]), np.full(len(chain.log_end), -np.inf)
    log_initial[: chain.states] = workings[0, : chain.states]
    if tables := [log_weights(table) for _, table in steps if table is not None]:
        stack = np.array(tables)
        chain = with_matrices(chain, Varying(len(stack), lambda rows: Matrices(stack, rows, True)))
    evidence = evidence_of(given_scorer(), workings[:, chain.states :], chain.states)
    return by_state(chain, inference.smoothed(Trellis(chain, evidence, len(steps), None, log_initial, False))[0][0])
