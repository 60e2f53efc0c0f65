"""The commands."""

from enum import StrEnum
from typing import Annotated

import polars as pl
import typer

from wonham.cli.inputs import model_and_data, symbols_of
from wonham.cli.options import Reading, Writing, command
from wonham.cli.output import TABLE_DIGITS, Output
from wonham.cli.table import MOST_ROWS
from wonham.cli.views import segment_frame, sequence_frame, with_observations
from wonham.data import Data, make_frame
from wonham.model import load

app = typer.Typer(
    help="Hidden Markov models: infer the hidden states behind a sequence of observations.",
    epilog="Try: wonham filter examples/weather.toml examples/weather.csv --predicted",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DATA = typer.Argument(metavar="DATA", help="A CSV, TSV or FASTA file, or - for standard input.", show_default=False)
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A .toml or .json model file.", show_default=False)]
DataFile = Annotated[str, _DATA]
Per = StrEnum("Per", ["sequence", "step"])


@app.command("filter")
@command
def filter_(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    predicted: Annotated[
        bool, typer.Option("--predicted", help="Show the working: what was seen and the law before seeing it.")
    ] = False,
) -> None:
    """The probability of each state at each step, given the data up to that step."""
    output = Output(writing, model_file, data_file)
    model, data = model_and_data(model_file, data_file, reading)
    result = model.filter(data)
    if predicted and output.path is None and output.digits is None:
        output.digits = TABLE_DIGITS
    laws = ["predicted", "filtered"] if predicted else ["filtered"]
    _write_laws(output, result.to_frame(predicted=predicted), data, model.states, laws, result.log_likelihood)


@app.command()
@command
def smooth(model_file: ModelFile, data_file: DataFile, reading: Reading, writing: Writing) -> None:
    """The probability of each state at each step, given all the data."""
    output = Output(writing, model_file, data_file)
    model, data = model_and_data(model_file, data_file, reading)
    result = model.smooth(data)
    _write_laws(output, result.to_frame(), data, model.states, ["smoothed"], result.log_likelihood)


def _write_laws(
    output: Output, frame: pl.DataFrame, data: Data, states: tuple[object, ...], laws: list[str], total: float
) -> None:
    """The frame ends with a column for each law and state, and then the likeliest state."""
    titles = [*((law, str(state)) for law in laws for state in states), ("", "estimate")]
    headings = dict(zip(frame.columns[-len(titles) :], titles, strict=True))
    if output.is_table or "predicted" in laws:
        frame = with_observations(frame, data, len(titles))
    output.write(frame, headings, log_likelihood=total)


@app.command()
@command
def viterbi(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    segments: Annotated[
        bool | None,
        typer.Option(
            "--segments/--steps",
            help="A row for each run of one state, or for each step. A long table has segments by default.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """The likeliest path of states."""
    output = Output(writing, model_file, data_file)
    model, data = model_and_data(model_file, data_file, reading)
    path = model.viterbi(data)
    if segments or (segments is None and output.is_table and data.n_rows > MOST_ROWS):
        frame = segment_frame(path.segments(), data)
    else:
        frame = with_observations(path.to_frame(), data, 1) if output.is_table else path.to_frame()
    output.write(frame, log_probability=path.log_probability)


@app.command()
@command
def score(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    per: Annotated[Per | None, typer.Option(help="Split the total into its parts.", show_default=False)] = None,
) -> None:
    """The log-likelihood of the data."""
    output = Output(writing, model_file, data_file)
    model, data = model_and_data(model_file, data_file, reading)
    if per == "step":
        output.write(data.to_frame({"log_likelihood": model.log_likelihood(data, per="step")}))
    elif per == "sequence":
        output.write(sequence_frame({"log_likelihood": model.log_likelihood(data, per="sequence")}, data))
    else:
        output.write(make_frame({"log_likelihood": [model.log_likelihood(data)]}))


@app.command()
@command
def forecast(
    model_file: ModelFile,
    reading: Reading,
    writing: Writing,
    data_file: Annotated[str | None, _DATA] = None,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="How many steps ahead.")] = 1,
    quantiles: Annotated[
        str, typer.Option(metavar="LIST", help="The quantiles to show when the observations are numbers.")
    ] = "0.05,0.5,0.95",
) -> None:
    """The law of the states and observations after the data, or from the start if there is none."""
    try:
        levels = [float(level) for level in quantiles.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"{quantiles!r} is not a list such as 0.1,0.9.", param_hint="--quantiles") from None
    output = Output(writing, model_file, data_file)
    model, data = (load(model_file), None) if data_file is None else model_and_data(model_file, data_file, reading)
    result = model.forecast(data, steps=steps)
    output.write(result.to_frame() if symbols_of(model) else result.to_frame(quantiles=levels))


@app.command()
@command
def simulate(
    model_file: ModelFile,
    writing: Writing,
    length: Annotated[int, typer.Option("--length", "-n", min=1, metavar="N", help="How many steps.")] = 100,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the draw repeatable.")] = None,
) -> None:
    """Draw states and observations from the model."""
    output = Output(writing, model_file)
    output.write(load(model_file).simulate(length, seed=seed).to_frame())
