"""A scorer's callbacks applied to rows with no chain between them."""

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.engine.chain import logarithm
from wonham.engine.evidence import Evidence, Scorer, Tile, accumulate, evidence_of, read, write_rows
from wonham.engine.job import new_tile
from wonham.engine.serial.rows import deal
from wonham.engine.simd import LANES, Floats, Kernel, call, scalars, splat

_STEPS = 16


@Kernel
def _score(evidence: Evidence, rows: int, states: int, tile: Tile, scores: Floats) -> None:
    scorer = evidence.scorer
    for start in range(0, rows, tile.steps * LANES):
        run = deal(tile, start, min(tile.steps * LANES, rows - start))
        read(evidence, tile, 0, run)
        call(scorer.score, scorer.parameters, tile.observed, run, states, evidence.channels, tile.scores)
        write_rows(tile.scores, states, tile, 0, run, scores, tile.starts, 0)


@Kernel
def _accumulate(evidence: Evidence, rows: int, states: int, tile: Tile, laws: Floats, statistics: Floats) -> None:
    for start in range(0, rows, tile.steps * LANES):
        run = deal(tile, start, min(tile.steps * LANES, rows - start))
        for i in range(run * states):
            tile.scores[i] = splat(0.0)
        for lane in range(LANES):
            for i in range(tile.lengths[lane] * states):
                scalars(tile.scores)[i * LANES + lane] = laws[tile.starts[lane] * states + i]
        accumulate(evidence, tile, 0, run, statistics)


def row_scores(scorer: Scorer, values: Array, states: int) -> FloatArray:
    """The (rows, states) log-likelihoods."""
    scores, tile = np.empty((len(values), states)), new_tile(_STEPS, states, values.shape[1])
    _score.run(evidence_of(scorer, values, states), len(values), states, tile, scores)
    return logarithm(scores) if scorer.linear else scores


def row_statistics(scorer: Scorer, values: Array, laws: FloatArray, size: int) -> FloatArray:
    """The scorer's statistics, with each row weighted by its row of `laws`."""
    statistics, (rows, states) = np.zeros(size), laws.shape
    if size:
        tile = new_tile(_STEPS, states, values.shape[1])
        _accumulate.run(evidence_of(scorer, values, states), rows, states, tile, np.ascontiguousarray(laws), statistics)
    return statistics
