"""The commands. Each imports what it needs when it runs, so that help and completion load neither Numba nor Polars."""

from enum import StrEnum
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from wonham.cli import pictures
from wonham.cli.explain import EXPLAIN_EXAMPLES, explain
from wonham.cli.fit import FIT_EXAMPLES, fit
from wonham.cli.options import ARGUMENTS, DATA, DataFile, ModelFile, Reading, Running, Writing, command, examples
from wonham.cli.table import MOST_ROWS


class _Commands(TyperGroup):
    """Keeps the command line, so that a refusal can show it with the options that it lacks."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Commands,
    help="Hidden Markov models: infer the hidden states behind a sequence of observations.",
    epilog=examples("filter examples/weather.toml examples/weather.csv --predicted", "filter --help"),
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Per = StrEnum("Per", ["sequence", "step"])
_ROWS_HELP = "A file with the --time and --input columns of the rows to come, for a model that reads them."


@app.callback()
def _group() -> None:
    """Keeps the command's name on the command line when only one is left."""


def narrow_to(name: str) -> None:
    """Typer would build the options of every command before it runs one."""
    named = [own for own in app.registered_commands if name == (own.name or getattr(own.callback, "__name__", None))]
    app.registered_commands = named or app.registered_commands


def _in_partitions(*arguments: Any, **options: Any) -> None:
    from wonham.cli.partitions import write

    write(*arguments, **options)


@app.command(
    "filter",
    epilog=examples(
        "filter examples/weather.toml examples/weather.csv --predicted",
        "filter examples/sensors.toml - --follow --by sensor < examples/sensors.csv",
    ),
)
@command
def filter_(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    running: Running,
    predicted: Annotated[
        bool, typer.Option("--predicted", help="Show the working: what was seen and the law before seeing it.")
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Answer each line of a pipe as it arrives.")] = False,
) -> None:
    """The probability of each state at each step, given the data up to that step."""
    from wonham.cli.forward import write_filter
    from wonham.cli.output import Output
    from wonham.model import load

    output = Output(writing, model_file, data_file)
    if running.wants_partitions(data_file):
        _in_partitions("filter", model_file, data_file, reading, running, output, predicted=predicted, follow=follow)
        return
    if follow and predicted:
        raise typer.BadParameter("It cannot be used with --follow.", param_hint="--predicted")
    if follow and reading.sort:
        raise typer.BadParameter("A live feed cannot be sorted.", param_hint="--sort")
    if follow:
        output.make_live()
    if predicted:
        output.round_for_reading()
    pace: Any = "live" if follow else "whole" if predicted else "blocks"
    write_filter(load(model_file), data_file, reading, pace, output, predicted)


@app.command(
    epilog=examples(
        "smooth examples/weather.toml examples/weather.csv",
        "smooth examples/sensors.toml examples/sensors.csv --by sensor --time hour -o out.xlsx",
    )
)
@command
def smooth(model_file: ModelFile, data_file: DataFile, reading: Reading, writing: Writing, running: Running) -> None:
    """The probability of each state at each step, given all the data."""
    from wonham.cli.inputs import model_and_data
    from wonham.cli.output import Output
    from wonham.cli.views import law_frame, law_headings

    output = Output(writing, model_file, data_file)
    if running.wants_partitions(data_file):
        _in_partitions("smooth", model_file, data_file, reading, running, output)
        return
    model, data = model_and_data(model_file, data_file, reading)
    result = model.smooth(data)
    frame = law_frame(result.to_frame(), data, model.states, ["smoothed"], output.is_table)
    output.write(frame, law_headings(model.states, ["smoothed"]), log_likelihood=result.log_likelihood)


@app.command(
    epilog=examples(
        "viterbi examples/fever.toml examples/fever.csv",
        "viterbi examples/sensors.toml examples/sensors.csv --by sensor --time hour --segments",
    )
)
@command
def viterbi(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    running: Running,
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
    from wonham.cli.inputs import model_and_data
    from wonham.cli.output import Output
    from wonham.cli.views import path_frames, segment_frame, with_observations, with_tokens

    output = Output(writing, model_file, data_file)
    if running.wants_partitions(data_file):
        _in_partitions("viterbi", model_file, data_file, reading, running, output, segments=segments)
        return
    model, data = model_and_data(model_file, data_file, reading)
    path = model.viterbi(data)
    is_tagged = data.origin.case_matters or getattr(model.emission, "unseen", None) is not None  # a corpus
    if segments or (segments is None and output.is_table and data.n_rows > MOST_ROWS and not is_tagged):
        output.write(segment_frame(path, data), log_probability=path.log_probability)
    elif is_tagged:
        output.write(with_tokens(path.to_frame(), data), log_probability=path.log_probability)
    elif output.is_table:
        output.write(with_observations(path.to_frame(), data, 1), log_probability=path.log_probability)
    else:
        output.write_blocks(path_frames(path.indices, model.states, data), (), {})


@app.command(
    epilog=examples(
        "score examples/boxes.toml examples/boxes.csv",
        "score examples/sensors.toml examples/sensors.csv --by sensor --per sequence",
    )
)
@command
def score(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    running: Running,
    per: Annotated[Per | None, typer.Option(help="Split the total into its parts.", show_default=False)] = None,
) -> None:
    """The log-likelihood of the data."""
    from wonham.cli.forward import write_score
    from wonham.cli.output import Output
    from wonham.model import load

    output = Output(writing, model_file, data_file)
    if running.wants_partitions(data_file):
        _in_partitions("score", model_file, data_file, reading, running, output, per=per)
        return
    write_score(load(model_file), data_file, reading, output, per)


@app.command(
    epilog=examples(
        "forecast examples/weather.toml examples/weather.csv --steps 3",
        "forecast examples/sensors.toml examples/sensors.csv --by sensor --steps 2 --quantiles 0.1,0.9",
    )
)
@command
def forecast(
    model_file: ModelFile,
    reading: Reading,
    writing: Writing,
    data_file: Annotated[str | None, DATA] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many steps ahead: 1, or all of --future.")
    ] = None,
    future: Annotated[str | None, typer.Option(metavar="FILE", help=_ROWS_HELP)] = None,
    quantiles: Annotated[
        str, typer.Option(metavar="LIST", help="The quantiles to show when the observations are numbers.")
    ] = "0.05,0.5,0.95",
) -> None:
    """The law of the states and observations after the data, or from the start if there is none."""
    from wonham.cli import ahead
    from wonham.cli.inputs import symbols_of
    from wonham.cli.output import Output
    from wonham.cli.views import with_ids
    from wonham.model import load

    try:
        levels = [float(level) for level in quantiles.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"{quantiles!r} is not a list such as 0.1,0.9.", param_hint="--quantiles") from None
    output, model = Output(writing, model_file, data_file, future), load(model_file)
    past = ahead.read_past(model, data_file, reading)
    result = ahead.forecast(model, past, future, reading, steps)
    output.write(with_ids(result.to_frame(quantiles=() if symbols_of(model) else levels), past))


@app.command(
    epilog=examples(
        "simulate examples/weather.toml --length 500 --seed 1 -o walk.csv",
        "simulate examples/sensors.toml examples/sensors.csv --time hour",
    )
)
@command
def simulate(
    model_file: ModelFile,
    reading: Reading,
    writing: Writing,
    rows_file: Annotated[str | None, typer.Argument(metavar="ROWS", help=_ROWS_HELP, show_default=False)] = None,
    length: Annotated[
        int | None, typer.Option("--length", "-n", min=1, metavar="N", help="How many steps: 100, or all of ROWS.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the draw repeatable.")] = None,
) -> None:
    """Draw states and observations from the model."""
    from wonham.cli.ahead import simulation
    from wonham.cli.output import Output
    from wonham.model import load

    output = Output(writing, model_file, rows_file)
    output.write(simulation(load(model_file), rows_file, reading, length, seed).to_frame())


app.command(epilog=FIT_EXAMPLES)(fit)
app.command(epilog=EXPLAIN_EXAMPLES)(explain)
app.command(epilog=pictures.PLOT_EXAMPLES)(pictures.plot)
app.command(epilog=pictures.DIAGRAM_EXAMPLES)(pictures.diagram)
app.command(epilog=pictures.REPORT_EXAMPLES)(pictures.report)
