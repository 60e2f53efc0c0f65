"""The work of `filter` and `score`, which need only one pass and so take a long file a block at a time."""

from collections.abc import Callable, Generator, Iterator
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import polars as pl
lazy import msgspec

from wonham.cli.inputs import blocks_for, raw_blocks_for
from wonham.cli.options import Reading
from wonham.cli.outputs import Output, joined, probability_frame, probability_headings, sequence_ids
from wonham.data import Data, SequenceCarry, make_frame
from wonham.data.files import Pace, mapped
from wonham.errors import ModelError
from wonham.inference import Detector, Rule, TableCarry, WatchingTable, to_document, weighted_total
from wonham.model import HMM
from wonham.results import Filtered
lazy from wonham.results import Streams, load_stream

_SAVE_EVERY = 10  # seconds


def _blocks(
    model: HMM, data_file: str, reading: Reading, pace: Pace, new_carry: Callable[[SequenceCarry], TableCarry]
) -> Generator[tuple[TableCarry | None, Data]]:
    """Yield each block with the carry that takes it. There is no carry if the one block is the whole file."""
    dynamics = model._process.dynamics
    # Only the whole file shows how far to refine a chain, or whether it has as many rows as there are matrices.
    is_whole = pace == "blocks" and (dynamics.is_approximate or dynamics.is_per_step)
    carry_for = cache(lambda sequence_carry: None if sequence_carry is None else new_carry(sequence_carry))
    blocks = blocks_for(model, data_file, reading, "whole" if is_whole else pace)
    return mapped(lambda block: (carry_for(block.origin.sequence_carry), block), blocks)


def write_filter(
    model: HMM,
    data_file: str,
    reading: Reading,
    pace: Pace,
    output: Output,
    predicted: bool,
    surprise: bool,
    alarm: Rule | None,
) -> None:
    """Filter a file, and write each block's rows as soon as they are known."""
    process, summary = model._process, dict[str, float]()
    rules = {"surprise": Rule(None) if surprise else None, "alarm": alarm}
    detectors = {name: Detector(process, rule) for name, rule in rules.items() if rule is not None}

    def answer(pair: tuple[TableCarry | None, Data]) -> tuple[TableCarry | None, Data, Filtered]:
        carry, block = pair
        if carry is not None:
            return carry, block, Filtered(process, block, carry.filter(block), carry.totals)
        result = model.filter(block)
        for detector in detectors.values():
            detector.run(process.trellis(block, True))
        return carry, block, result

    def frames() -> Iterator[pl.DataFrame]:
        new_carry = partial(WatchingTable, process, detectors=list(detectors.values()))
        for carry, block, result in mapped(answer, _blocks(model, data_file, reading, pace, new_carry)):  # noqa: B007
            frame = probability_frame(result.to_frame(predicted=predicted), block, model.states, kinds, output.is_table)
            found = {name: each.fired if name == "alarm" else each.statistics for name, each in detectors.items()}
            yield _followed_by(frame, block, found)
        if carry is not None:
            carry.finish()
        summary["log_likelihood"] = result.log_likelihood

    kinds = ["predicted", "filtered"] if predicted else ["filtered"]
    headings = [*probability_headings(model.states, kinds), *(("", name) for name in detectors)]
    output.write_blocks(frames(), headings, summary)


def _followed_by(frame: pl.DataFrame, block: Data, stored: dict[str, Any]) -> pl.DataFrame:
    """Add columns whose rows are in the block's stored order."""
    if not stored:
        return frame
    added = [pl.Series(name, block.in_callers_order(rows), nan_to_null=True) for name, rows in stored.items()]
    return joined({column.name: column for column in frame}, pl.DataFrame(added))


def write_resumed(
    model: HMM, data_file: str, reading: Reading, pace: Pace, output: Output, path: Path, alarm: Rule | None
) -> None:
    """Filter a file as the next rows of the streams that are saved at `path`, and keep that file up to date."""
    fleet = Streams(model._process, 0, alarm)
    if path.exists():
        if not isinstance(saved := load_stream(path), Streams) or _setting(saved) != _setting(fleet):
            raise ModelError(f"{path} does not hold a fleet of streams with this model and alarm. Name another file.")
        fleet = saved

    def answer(block: Data) -> pl.DataFrame:
        # One id can be an integer in one block and text in the next.
        spelt = {_spelt(key): key for key in fleet}
        keys = tuple(spelt.get(_spelt(key), key) for key in block.keys or range(block.n_sequences))
        stored = block.in_stored_order(fleet.extend(block.replaced(keys=keys)), "rows")
        frame = Filtered(model._process, block, stored, np.zeros(block.n_sequences)).to_frame()
        fired = np.zeros(block.n_rows, bool)
        for key, stop in zip(keys, block.offsets[1:], strict=True):
            fired[np.array(fleet[key].alarms, np.int64) + stop - fleet[key].steps] = True
        frame = probability_frame(frame, block, model.states, ["filtered"], output.is_table)
        return _followed_by(frame, block, {} if alarm is None else {"alarm": fired})

    def frames() -> Iterator[pl.DataFrame]:
        due = monotonic() + _SAVE_EVERY
        for frame in mapped(answer, raw_blocks_for(model, data_file, reading, pace)):
            yield frame
            if pace == "live" and monotonic() > due:
                fleet.save(path)
                due = monotonic() + _SAVE_EVERY

    headings = [*probability_headings(model.states, ["filtered"]), *[("", "alarm")] * (alarm is not None)]
    is_done = False
    try:
        output.write_blocks(frames(), headings, {})
        is_done = True
    finally:  # A feed's lines have been answered and will not come again. A file can be given again whole.
        if is_done or pace == "live":
            fleet.save(path)


def _setting(fleet: Any) -> Any:
    """A fleet's model and alarm, as values that can be compared."""
    return msgspec.to_builtins([to_document(fleet._process), fleet._rule], enc_hook=lambda array: array.tolist())


def _spelt(key: Any) -> Any:
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)


def write_score(model: HMM, data_file: str, reading: Reading, output: Output, per: str | None) -> None:
    """Write a file's log-likelihood, in total or `per` "sequence" or "step"."""
    ids = []
    new_carry = partial(TableCarry, model._process, only_scores=True)
    for carry, block in _blocks(model, data_file, reading, "whole" if per == "step" else "blocks", new_carry):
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
