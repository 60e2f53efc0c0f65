"""Random draws: whole sequences, and paths given the data."""

from typing import Any

import numpy as np

from wonham import engine
from wonham.data import Data, unobserved
from wonham.engine import walk
from wonham.inference import Process, owned
from wonham.parameters import most_rows, whole_number
from wonham.results.continuous.jumps import simulate_exactly
from wonham.results.paths import Paths
from wonham.results.simulation import Simulation


def simulate(process: Process, length: int, random: np.random.Generator, times: Any, inputs: Any) -> Simulation:
    dynamics, emission = process.dynamics, process.emission
    length = whole_number(length, "length", 0, most_rows(1 + emission.channels))
    rows = process.with_inputs(unobserved(1, length, emission.channels, times, inputs))
    if dynamics.is_continuous and length and (drawn := simulate_exactly(process, rows, random)) is not None:
        return drawn
    is_ready = process.is_memoryless and not dynamics.is_approximate
    chain = process.chain if is_ready else dynamics.build(process.start, dynamics.prepare(rows, process.start))
    path = owned(chain, walk(chain, length, random))
    return Simulation(process, path, emission.simulate(path, random, rows), rows)


def sample_paths(process: Process, data: Data, n: int, random: np.random.Generator) -> Paths:
    n = whole_number(n, "n", 1, most_rows(data.n_rows))
    trellis = process.trellis(data)
    process.require_possible(data, engine.log_likelihoods(trellis))
    return Paths(process, data, trellis.chain, engine.sample_paths(trellis, n, random))
