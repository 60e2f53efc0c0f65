"""The work of `filter` and `score`, which need only one pass and so take a long file a block at a time."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from wonham.cli.inputs import blocks_for
from wonham.cli.options import Reading
from wonham.cli.output import Output
from wonham.cli.streams import Streams
from wonham.cli.views import joined, law_frame, law_headings, sequence_ids
from wonham.data import Data, make_frame
from wonham.io.source import Pace
from wonham.model import HMM
from wonham.results import Filtered


def _begin(model: HMM, data_file: str, reading: Reading, pace: Pace) -> tuple[Streams | None, Iterator[Data]]:
    """There are no streams if the one block is the whole file."""
    dynamics = model._process.dynamics
    # Only the whole file shows how long its visits are, and whether there are matrices to spare.
    is_whole = pace == "blocks" and (dynamics.is_approximate or dynamics.is_per_step)
    blocks = blocks_for(model, data_file, reading, "whole" if is_whole else pace)
    first = next(blocks)
    ledger = first.origin.ledger
    return None if ledger is None else Streams(model._process, ledger), chain(iter([first]), blocks)


def write_filter(model: HMM, data_file: str, reading: Reading, pace: Pace, output: Output, predicted: bool) -> None:
    streams, blocks = _begin(model, data_file, reading, pace)
    summary: dict[str, float] = {}

    def frames() -> Iterator[pl.DataFrame]:
        for block in blocks:
            if streams is None:
                result = model.filter(block)
            else:
                result = Filtered(model._process, block, streams.filter(block), streams.totals)
            yield law_frame(result.to_frame(predicted=predicted), block, model.states, laws, output.is_table)
        if streams is not None:
            streams.finish()
        summary["log_likelihood"] = result.log_likelihood

    laws = ["predicted", "filtered"] if predicted else ["filtered"]
    output.write_blocks(frames(), law_headings(model.states, laws), summary)


def write_score(model: HMM, data_file: str, reading: Reading, output: Output, per: str | None) -> None:
    streams, blocks = _begin(model, data_file, reading, "whole" if per == "step" else "blocks")
    ids = []
    for block in blocks:
        if per == "step":
            return output.write(block.to_frame({"log_likelihood": model.log_likelihood(block, per="step")}))
        if streams is None:
            totals = model.log_likelihood(block, per="sequence")
        else:
            streams.score(block)
            totals = streams.totals
        if per == "sequence":
            new = np.arange(block.n_sequences) if block.earlier is None else np.flatnonzero(block.earlier == 0)
            ids.append(pl.DataFrame(sequence_ids(block, new)))
    named = {column.name: column for column in pl.concat(ids, how="vertical_relaxed")} if ids else {}
    return output.write(joined(named, make_frame({"log_likelihood": totals if per else totals.sum(keepdims=True)})))
