"""Which cluster of a mixture each sequence belongs to."""

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from wonham import engine
from wonham.chains import Dynamics
from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference.process import Process, by_state
from wonham.inference.refinement import refined


def memberships(process: Process, data: Data) -> FloatArray:
    """Return the posterior of each sequence's cluster, which is that of the state at its first row."""
    cluster_of, has_rows = _clusters(process.dynamics), data.lengths > 0
    states = np.empty((data.n_sequences, len(cluster_of)))
    states[:] = np.nan if process.initial is None else process.initial
    smoothed, totals = engine.smoothed(trellis := refined(process, data).trellis(data))
    process.require_possible(data, totals)
    states[has_rows] = by_state(trellis.chain, smoothed[data.first_rows()])
    return states @ (cluster_of[:, None] == np.arange(cluster_of.max() + 1))


def _clusters(dynamics: Dynamics) -> IntArray:
    if dynamics.cluster_of is not None:
        return dynamics.cluster_of
    moves = dynamics.possible_moves()
    count, components = (1, np.zeros(0, np.int64)) if moves is None else connected_components(moves > 0, directed=False)
    if count == 1:
        raise ModelError("The model is no mixture, since its moves join all its states. Fit one with clusters=.")
    return components
