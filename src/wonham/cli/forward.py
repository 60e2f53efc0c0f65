"""The work of `filter` and `score`, which need only one pass and so take a long file a block at a time."""

from collections.abc import Generator, Iterator
from functools import cache

import numpy as np
import polars as pl

from wonham.cli.inputs import blocks_for
from wonham.cli.options import Reading
from wonham.cli.outputs import Output, joined, probability_frame, probability_headings, sequence_ids
from wonham.data import Data, make_frame
from wonham.data.files import Pace, mapped
from wonham.inference import TableCarry, weighted_total
from wonham.model import HMM
from wonham.results import Filtered


def _blocks(
    model: HMM, data_file: str, reading: Reading, pace: Pace, only_scores: bool = False
) -> Generator[tuple[TableCarry | None, Data], None, None]:
    """Yield each block with the carry that takes it. There is no carry if the one block is the whole file."""
    dynamics = model._process.dynamics
    # Only the whole file shows how far to refine a chain, or whether it has as many rows as there are matrices.
    is_whole = pace == "blocks" and (dynamics.is_approximate or dynamics.is_per_step)
    carry_for = cache(
        lambda sequence_carry: (
            None if sequence_carry is None else TableCarry(model._process, sequence_carry, only_scores)
        )
    )
    blocks = blocks_for(model, data_file, reading, "whole" if is_whole else pace)
    return mapped(lambda block: (carry_for(block.origin.sequence_carry), block), blocks)


def write_filter(model: HMM, data_file: str, reading: Reading, pace: Pace, output: Output, predicted: bool) -> None:
    """Filter a file, and write each block's rows as soon as they are known."""
    summary: dict[str, float] = {}

    def answer(pair: tuple[TableCarry | None, Data]) -> tuple[TableCarry | None, Data, Filtered]:
        carry, block = pair
        if carry is None:
            return carry, block, model.filter(block)
        return carry, block, Filtered(model._process, block, carry.filter(block), carry.totals)

    def frames() -> Iterator[pl.DataFrame]:
        for carry, block, result in mapped(answer, _blocks(model, data_file, reading, pace)):  # noqa: B007
            yield probability_frame(result.to_frame(predicted=predicted), block, model.states, kinds, output.is_table)
        if carry is not None:
            carry.finish()
        summary["log_likelihood"] = result.log_likelihood

    kinds = ["predicted", "filtered"] if predicted else ["filtered"]
    output.write_blocks(frames(), probability_headings(model.states, kinds), summary)


def write_score(model: HMM, data_file: str, reading: Reading, output: Output, per: str | None) -> None:
    """Write a file's log-likelihood, in total or `per` "sequence" or "step"."""
    ids = []
    for carry, block in _blocks(model, data_file, reading, "whole" if per == "step" else "blocks", only_scores=True):
        if per == "step":
            return output.write(block.to_frame({"log_likelihood": model.log_likelihood(block, per="step")}))
        if carry is None:
            totals = model.log_likelihood(block, per="sequence")
        else:
            carry.filter(block)
            totals = carry.totals
        if per == "sequence":
            new = np.arange(block.n_sequences) if block.earlier is None else np.flatnonzero(block.earlier == 0)
            ids.append(pl.DataFrame(sequence_ids(block, new)))
        elif reading.weights:  # the block is the whole file
            totals = np.array([weighted_total(block, totals)])
    named = {column.name: column for column in pl.concat(ids, how="vertical_relaxed")} if ids else {}
    return output.write(joined(named, make_frame({"log_likelihood": totals if per else totals.sum(keepdims=True)})))
