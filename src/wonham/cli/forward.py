"""The work of `filter` and `score`, which need only one pass and so take a long file a block at a time."""

from collections.abc import Generator, Iterator
from functools import cache

import numpy as np
import polars as pl

from wonham.cli.inputs import blocks_for
from wonham.cli.options import Reading
from wonham.cli.output import Output
from wonham.cli.views import joined, law_frame, law_headings, sequence_ids
from wonham.data import Data, make_frame
from wonham.data.files import Pace, mapped
from wonham.inference import Streams
from wonham.model import HMM
from wonham.results import Filtered


def _blocks(
    model: HMM, data_file: str, reading: Reading, pace: Pace
) -> Generator[tuple[Streams | None, Data], None, None]:
    """Each with the streams that it carries on. There are none if the one block is the whole file."""
    dynamics = model._process.dynamics
    # Only the whole file shows how long its visits are, and whether there are matrices to spare.
    is_whole = pace == "blocks" and (dynamics.is_approximate or dynamics.is_per_step)
    streams_for = cache(lambda ledger: None if ledger is None else Streams(model._process, ledger))
    blocks = blocks_for(model, data_file, reading, "whole" if is_whole else pace)
    return mapped(lambda block: (streams_for(block.origin.ledger), block), blocks)


def write_filter(model: HMM, data_file: str, reading: Reading, pace: Pace, output: Output, predicted: bool) -> None:
    summary: dict[str, float] = {}

    def answer(given: tuple[Streams | None, Data]) -> tuple[Streams | None, Data, Filtered]:
        streams, block = given
        if streams is None:
            return streams, block, model.filter(block)
        return streams, block, Filtered(model._process, block, streams.filter(block), streams.totals)

    def frames() -> Iterator[pl.DataFrame]:
        for streams, block, result in mapped(answer, _blocks(model, data_file, reading, pace)):  # noqa: B007
            yield law_frame(result.to_frame(predicted=predicted), block, model.states, laws, output.is_table)
        if streams is not None:
            streams.finish()
        summary["log_likelihood"] = result.log_likelihood

    laws = ["predicted", "filtered"] if predicted else ["filtered"]
    output.write_blocks(frames(), law_headings(model.states, laws), summary)


def write_score(model: HMM, data_file: str, reading: Reading, output: Output, per: str | None) -> None:
    ids = []
    for streams, block in _blocks(model, data_file, reading, "whole" if per == "step" else "blocks"):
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
