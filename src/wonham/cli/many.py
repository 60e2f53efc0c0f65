"""The commands for many models: those of each sequence, of each cluster, and of each window of the past."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import numpy as np
lazy import polars as pl

import wonham as wh
from wonham import cli
from wonham.cli.decisions import Risk, number_list
from wonham.cli.fit import INTERRUPTED, Form, Searching, check_outputs, many_fits
from wonham.cli.options import DataFile, ModelFile, Reading, Running, Writing
from wonham.errors import ModelError
lazy from wonham.data import Data, make_frame
lazy from wonham.learn import Fits, WalkForward
lazy from wonham.results import checked_levels

EACH_EXAMPLES = ("each viterbi examples/sensor_fits.json examples/sensors.csv --by sensor",)
MEMBERSHIPS_EXAMPLES = ("memberships examples/sensor_mixture.toml examples/sensors.csv --by sensor",)
WALK_FORWARD_EXAMPLES = ("walk-forward examples/returns.csv --time day --states calm,wild --first 150 --every 25",)

Verb = StrEnum("Verb", ["filter", "smooth", "viterbi", "score", "forecast"])


def each(
    verb: Annotated[Verb, typer.Argument(metavar="VERB", help="filter, smooth, viterbi, score or forecast.")],
    fits_file: Annotated[str, typer.Argument(metavar="FITS", help="What fit --each saved.", show_default=False)],
    data_file: DataFile,
    risk: Risk,
    reading: Reading,
    writing: Writing,
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="How far to forecast; 1 by default.")] = None,
) -> None:
    """Give each sequence to its own model, as saved by fit --each."""
    asked = ["steps"] * (steps is not None) + [
        name for name in vars(risk) if getattr(risk, name) != getattr(Risk, name)
    ]
    if asked and verb != "forecast":
        raise typer.BadParameter("It is for a forecast.", param_hint=f"--{asked[0].replace('_', '-')}")
    output, fits = cli.outputs.Output(writing, fits_file, data_file), wh.load_fit(fits_file)
    if not isinstance(fits, Fits):
        raise ModelError(f"{fits_file} does not hold a fit for each sequence. Make one with wonham fit --each.")
    model = next(iter(fits.values())).model
    # Each model transforms its own series, so that a value that has no logarithm spoils no other.
    (data,) = cli.inputs.raw_blocks_for(model, data_file, reading, "whole")
    if verb == "score":
        frame = _with_ids(data, make_frame({"log_likelihood": np.asarray(fits.log_likelihood(data, "sequence"))}))
    elif verb == "forecast":
        forecasts, keys = fits.forecast(data, steps=steps or 1), data.keys or range(data.n_sequences)
        frames = [risk.frame(model, one).drop("sequence", strict=False) for one in forecasts.values()]
        sequences = np.repeat([number for number, key in enumerate(keys) if key in forecasts], steps or 1)
        frame = cli.outputs.joined(cli.outputs.sequence_ids(data, sequences), pl.concat(frames, how="diagonal_relaxed"))
    else:
        frame = getattr(fits, verb)(data).to_frame()
    output.write(frame.fill_nan(None))


def memberships(model_file: ModelFile, data_file: DataFile, reading: Reading, writing: Writing) -> None:
    """The probability that each sequence belongs to each cluster of a mixture."""
    output = cli.outputs.Output(writing, model_file, data_file)
    model, data = cli.inputs.model_and_data(model_file, data_file, reading)
    shares = model.memberships(data)
    columns = {str(cluster): column for cluster, column in enumerate(shares.T)}
    output.write(_with_ids(data, make_frame(columns | {"cluster": shares.argmax(axis=1)})))


def _with_ids(data: Data, frame: Any) -> Any:
    """Put the id columns before a frame that has a row for each sequence."""
    return cli.outputs.joined(cli.outputs.sequence_ids(data, np.arange(data.n_sequences)), frame)


def walk_forward(
    data_file: DataFile,
    first: Annotated[int, typer.Option(min=1, metavar="N", help="How many rows come before the first that is scored.")],
    every: Annotated[int, typer.Option(min=1, metavar="N", help="The number of rows between two refits.")],
    form: Form,
    searching: Searching,
    reading: Reading,
    writing: Writing,
    window: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most rows to fit; by default all the earlier ones.")
    ] = None,
    quantiles: Annotated[
        str, typer.Option(metavar="LIST", help="Add these quantiles of each step's forecast, such as 0.01,0.05.")
    ] = "",
    sequence: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this sequence: its id, or without --by its number from 1.")
    ] = None,
    save_fit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the run and its fits, as .toml or .json.")
    ] = None,
) -> None:
    """Refit to the past as time goes by, and give each step's state probabilities from before it was seen."""
    output = cli.outputs.Output(writing, data_file)
    check_outputs(None, save_fit, data_file)
    if save_fit and writing.output and save_fit.resolve() == writing.output.resolve():
        raise typer.BadParameter("It names the same file as -o.", param_hint="--save-fit")
    if levels := number_list(quantiles, "--quantiles"):
        checked_levels(levels)  # before the work

    def verb(data: Data, states: Any, **options: Any) -> tuple[Data, WalkForward]:
        data = cli.inputs.chosen_sequence(data, sequence)
        return data, wh.walk_forward(data, states, first=first, every=every, window=window, **options)

    with many_fits(verb, "walk-forward", data_file, form, searching, reading, Running()) as (data, run):
        if save_fit is not None:
            run.save(save_fit)
        steps = {"step": range(1, data.n_rows + 1)} if data.times is None else {}
        frame = run.to_frame(quantiles=levels).fill_nan(None)
        summary: dict[str, Any] = {"mean log score": np.nanmean(run.log_scores)}
        if levels and output.is_table and (shares := run.coverage(levels)).ndim == 1:
            summary |= {f"coverage {level:g}": share for level, share in zip(levels, shares, strict=True)}
        output.write(cli.outputs.joined(steps, frame), **summary)
    if run.interrupted:
        raise typer.Exit(INTERRUPTED)
