"""The commands. Help and completion must load no NumPy, so the work is reached through `wh` and `cli`, both lazy."""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import wonham as wh
from wonham import cli
from wonham.cli import decisions, many
from wonham.cli.fit import FIT_EXAMPLES, fit
from wonham.cli.options import (
    ARGUMENTS,
    DATA,
    DataFile,
    ModelFile,
    OutputFile,
    Reading,
    Running,
    SequenceId,
    Writing,
    command,
    examples,
)
from wonham.cli.table import MOST_ROWS
lazy from wonham.results import step_frames
lazy from wonham.show import FORMATS

Per = StrEnum("Per", ["sequence", "step"])
Subject = StrEnum("Subject", ["filter", "forward", "backward", "smooth", "viterbi", "baum-welch"])
Markup = StrEnum("Markup", ["text", "markdown", "latex", "html"])
Kind = StrEnum("Kind", ["series", "trellis", "densities", "residuals", "forecast"])
Image = StrEnum("Image", ["png", "svg", "pdf"])
Drawing = StrEnum("Drawing", ["png", "svg", "pdf", "dot", "mermaid"])

_FUTURE_HELP = "A file with the --time and --input columns of the rows to come, for a model that reads them."
_PLOTTED_STEPS = 20
_SUFFIXES = {"dot": (".dot", ".gv"), "mermaid": (".mmd", ".mermaid"), "html": (".html", ".htm")}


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


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"wonham {wh.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options that come before a command's name."""


def _register(*example_lines: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a function the command of its name, whose help ends with these examples."""
    epilog = examples(*example_lines)
    return lambda function: app.command(function.__name__.rstrip("_").replace("_", "-"), epilog=epilog)(
        command(function)
    )


def narrow_to(name: str) -> None:
    """Drop every command but the one that is named, since Typer would build the options of all before it ran one."""
    named = [info for info in app.registered_commands if info.name == name]
    app.registered_commands = named or app.registered_commands


@_register(
    "filter examples/weather.toml examples/weather.csv --predicted",
    "filter examples/sensors.toml - --follow --by sensor < examples/sensors.csv",
)
def filter_(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    running: Running,
    predicted: Annotated[
        bool,
        typer.Option("--predicted", help="Show the working: what was seen and the probabilities before seeing it."),
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Answer each line of a pipe as it arrives.")] = False,
    surprise: Annotated[
        bool, typer.Option("--surprise", help="Add minus each row's log-likelihood, given the rows before it.")
    ] = False,
    resume: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Go on from the streams in this .json file, if it exists, and save them in it."
        ),
    ] = None,
) -> None:
    """The probability of each state at each step, given the data up to that step, and any alarm that MODEL holds."""
    output, (model, alarm) = cli.outputs.Output(writing, model_file, data_file), cli.inputs.model_and_alarm(model_file)
    asked = {"predicted": predicted, "follow": follow, "surprise": surprise, "resume": bool(resume)}
    if running.wants_partitions(data_file, **asked):
        if alarm is not None:
            raise typer.BadParameter("An alarm takes the rows in turn; give --no-stream.", param_hint="MODEL")
        _write_partitioned("filter", model_file, data_file, reading, running, output)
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
    if resume is None:
        cli.forward.write_filter(model, data_file, reading, pace, output, predicted, surprise, alarm)
    elif predicted or surprise:
        raise typer.BadParameter("It cannot be used with --predicted or --surprise.", param_hint="--resume")
    else:
        cli.outputs.Target(resume, None, {".json": "streams", ".toml": "streams"}, "streams", model_file, data_file)
        cli.forward.write_resumed(model, data_file, reading, pace, output, resume, alarm)


@_register(
    "smooth examples/weather.toml examples/weather.csv",
    "smooth examples/sensors.toml examples/sensors.csv --by sensor --time hour -o out.xlsx",
)
def smooth(model_file: ModelFile, data_file: DataFile, reading: Reading, writing: Writing, running: Running) -> None:
    """The probability of each state at each step, given all the data."""
    output = cli.outputs.Output(writing, model_file, data_file)
    if running.wants_partitions(data_file):
        _write_partitioned("smooth", model_file, data_file, reading, running, output)
        return
    model, data = cli.inputs.model_and_data(model_file, data_file, reading)
    result = model.smooth(data)
    frame = cli.outputs.probability_frame(result.to_frame(), data, model.states, ["smoothed"], output.is_table)
    output.write(
        frame, cli.outputs.probability_headings(model.states, ["smoothed"]), log_likelihood=result.log_likelihood
    )


def _write_partitioned(
    verb: str, model_file: str, data_file: str, reading: Reading, running: Running, output: cli.outputs.Output
) -> None:
    """Run `filter` or `smooth` on data in partitions."""
    model = wh.load(model_file)
    with cli.inputs.partitions_for(model, data_file, reading, running) as data:
        result, headings = getattr(model, verb)(data), cli.outputs.probability_headings(model.states, [f"{verb}ed"])
        output.write_blocks(result.frames(), headings, {"log_likelihood": result.log_likelihood})


@_register(
    "viterbi examples/fever.toml examples/fever.csv",
    "viterbi examples/sensors.toml examples/sensors.csv --by sensor --time hour --segments",
)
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
    dwell_times: Annotated[
        bool, typer.Option("--dwell-times", help="A row for each state, with how long its visits last.")
    ] = False,
) -> None:
    """The likeliest path of states. With --format bed, or -o FILE.bed, its segments for a genome browser."""
    if dwell_times and segments is not None:
        raise typer.BadParameter("It takes the place of --segments and --steps.", param_hint="--dwell-times")
    output = cli.outputs.Output(writing, model_file, data_file, may_be_bed=segments is not False and not dwell_times)
    if running.wants_partitions(data_file, segments=segments or output.is_bed, dwell_times=dwell_times):
        with cli.inputs.partitions_for(model := wh.load(model_file), data_file, reading, running) as partitions:
            result: Any = model.viterbi(partitions)
            output.write_blocks(result.frames(), (), {"log_probability": result.log_probability})
        return
    model, data = cli.inputs.model_and_data(model_file, data_file, reading)
    path, description = model.viterbi(data), model.emission.describe()
    is_corpus = data.origin.case_matters or (description.symbols and description.channels[0].accepts_unseen)
    if output.is_bed:
        ids = cli.outputs.sequence_ids(data, data.offsets[:1]) if data.n_rows else {}
        output.write_text(path.to_bed("_".join(str(column[0]) for column in ids.values()) or "sequence"))
    elif dwell_times:
        output.write(path.dwell_times("polars"), log_probability=path.log_probability)
    elif segments or (segments is None and output.is_table and data.n_rows > MOST_ROWS and not is_corpus):
        output.write(cli.outputs.segment_frame(path, data), log_probability=path.log_probability)
    elif is_corpus:
        output.write(cli.outputs.with_tokens(path.to_frame(), data), log_probability=path.log_probability)
    elif output.is_table:
        output.write(cli.outputs.with_observations(path.to_frame(), data, 1), log_probability=path.log_probability)
    else:
        output.write_blocks(cli.outputs.path_frames(path.indices, model.states, data), (), {})


@_register(
    "score examples/boxes.toml examples/boxes.csv",
    "score examples/sensors.toml examples/sensors.csv --by sensor --per sequence",
)
def score(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    writing: Writing,
    running: Running,
    per: Annotated[Per | None, typer.Option(help="Split the total into its parts.", show_default=False)] = None,
) -> None:
    """The log-likelihood of the data."""
    output, model = cli.outputs.Output(writing, model_file, data_file), wh.load(model_file)
    if not running.wants_partitions(data_file):
        cli.forward.write_score(model, data_file, reading, output, per)
        return
    with cli.inputs.partitions_for(model, data_file, reading, running) as data:
        if per == "step":
            output.write_blocks(step_frames(model._process, data), (), {})
        else:
            totals = model.log_likelihood(data, "sequence" if per else None)
            output.write(cli.outputs.totals_frame(totals, data, reading.by, with_ids=bool(per)))


@_register(
    "forecast examples/weather.toml examples/weather.csv --steps 3",
    "forecast examples/sensors.toml examples/sensors.csv --by sensor --steps 2 --quantiles 0.1,0.9",
)
def forecast(
    model_file: ModelFile,
    risk: decisions.Risk,
    reading: Reading,
    writing: Writing,
    data_file: Annotated[str | None, DATA] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many steps ahead: 1, or all of --future.")
    ] = None,
    future: Annotated[str | None, typer.Option(metavar="FILE", help=_FUTURE_HELP)] = None,
    scenarios: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Write so many random futures in place of the distribution.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the scenarios repeatable.")] = None,
) -> None:
    """The distribution of the states and observations after the data, or from the start if there is none."""
    if scenarios is None and seed is not None:
        raise typer.BadParameter("It needs --scenarios.", param_hint="--seed")
    if scenarios is not None and (risk.shortfall or risk.std):
        raise typer.BadParameter("It cannot be used with --shortfall or --std.", param_hint="--scenarios")
    output, model = cli.outputs.Output(writing, model_file, data_file, future), wh.load(model_file)
    past = cli.future.read_past(model, data_file, reading)
    result = cli.future.forecast_after(model, past, future, reading, steps)
    if scenarios is None:
        output.write(cli.outputs.with_ids(risk.frame(model, result), past))
    else:
        output.write(cli.outputs.with_ids(decisions.scenario_frame(model, risk.summed(result), scenarios, seed), past))


@_register(
    "simulate examples/weather.toml --length 500 --seed 1 -o walk.csv",
    "simulate examples/sensors.toml examples/sensors.csv --time hour",
)
def simulate(
    model_file: ModelFile,
    reading: Reading,
    writing: Writing,
    rows_file: Annotated[str | None, typer.Argument(metavar="ROWS", help=_FUTURE_HELP, show_default=False)] = None,
    length: Annotated[
        int | None, typer.Option("--length", "-n", min=1, metavar="N", help="How many steps: 100, or all of ROWS.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the draw repeatable.")] = None,
) -> None:
    """Draw states and observations from the model."""
    output = cli.outputs.Output(writing, model_file, rows_file)
    output.write(cli.future.simulation(wh.load(model_file), rows_file, reading, length, seed).to_frame())


_register(*FIT_EXAMPLES)(fit)
_register(*many.EACH_EXAMPLES)(many.each)
_register(*many.MEMBERSHIPS_EXAMPLES)(many.memberships)
_register(*many.WALK_FORWARD_EXAMPLES)(many.walk_forward)
_register(*decisions.BACKTEST_EXAMPLES)(decisions.backtest)
_register(*decisions.TIME_TO_EXAMPLES)(decisions.time_to)
_register(*decisions.ALARM_EXAMPLES)(decisions.alarm)


@_register(
    "explain examples/weather.toml dirty,dirty,clean",
    "explain examples/fever.toml examples/fever.csv --of viterbi -o working.tex",
    "explain examples/sensors.toml examples/sensors.csv --by sensor --sequence pump --of forward --steps 1,20-22",
)
def explain(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    of: Annotated[Subject, typer.Option(case_sensitive=False, help="The calculation.")] = Subject["filter"],
    steps: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The steps to write out, such as 1,50-52. By default all of up to 12."),
    ] = None,
    sequence: SequenceId = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .txt, .md, .tex or .html file.")
    ] = None,
    format: Annotated[Markup | None, typer.Option(help="By default text, or that of the file's extension.")] = None,
    digits: Annotated[int, typer.Option(min=2, max=10, metavar="N", help="How many digits to show.")] = 5,
) -> None:
    """Write a calculation out step by step, with the numbers put into the formulas."""
    target = cli.outputs.Target(output, format, FORMATS, "text", model_file, data_file)
    chosen = None if steps is None else _steps(steps)
    model, data = cli.inputs.model_and_data(model_file, data_file, reading)
    explanation = model.explain(cli.inputs.chosen_sequence(data, sequence), of, steps=chosen, digits=digits)
    target.write(getattr(explanation, f"to_{target.format}")() + "\n")


def _steps(text: str) -> Iterator[int]:
    spans = [re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part) for part in text.split(",")]
    ranges = [span and range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans]
    if not all(ranges):
        raise typer.BadParameter(f"{text!r} is not a list such as 1,50-52.", param_hint="--steps")
    return chain.from_iterable(filter(None, ranges))


@_register(
    "plot examples/fever.toml examples/fever.csv --kind trellis -o trellis.png",
    "plot examples/sensors.toml examples/sensors.csv --by sensor --time hour --sequence pump -o pump.svg",
)
def plot(
    model_file: ModelFile,
    reading: Reading,
    data_file: Annotated[str | None, DATA] = None,
    kind: Annotated[Kind, typer.Option(help="Densities and a forecast can do without data.")] = Kind["series"],
    output: OutputFile = None,
    format: Annotated[Image | None, typer.Option(help="PNG in a pipe by default.", show_default=False)] = None,
    sequence: SequenceId = None,
    rows: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Draw only these steps of a series or trellis, from 1.")
    ] = None,
    channel: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Draw only this observed column. Repeat for several.")
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"How far a forecast looks: {_PLOTTED_STEPS}, or all of --future."),
    ] = None,
    future: Annotated[
        str | None, typer.Option(metavar="FILE", help="The times and inputs of the rows to forecast.")
    ] = None,
) -> None:
    """Draw the data shaded by state, the trellis, the densities, the residuals or a forecast."""
    target, span = (
        cli.outputs.Target(output, format, _suffixes(Image), "png", model_file, data_file, future),
        _span(rows),
    )
    if data_file is None and kind not in ("densities", "forecast"):
        raise typer.BadParameter(f"A picture of the {kind} needs it.", param_hint="DATA")
    if span is not None and kind not in ("series", "trellis"):
        raise typer.BadParameter("It chooses a part of the series or the trellis only.", param_hint="--rows")
    if kind != "forecast" and (steps or future):
        raise typer.BadParameter("They need --kind forecast.", param_hint="--steps and --future")
    if sequence is not None and future is not None:
        raise typer.BadParameter("It cannot be used with --future.", param_hint="--sequence")
    from wonham.show import Picture  # noqa: F401  # fails without Matplotlib, before any long read

    model = wh.load(model_file)
    if future is not None or (kind == "forecast" and sequence is None and not model._process.is_memoryless):
        past = cli.future.read_past(model, data_file, reading)
        forecast = cli.future.forecast_after(
            model, past, future, reading, steps or (None if future else _PLOTTED_STEPS)
        )
        return target.write(forecast.plot(channels=channel).to_bytes(target.format))
    data = (
        None
        if data_file is None
        else cli.inputs.chosen_sequence(cli.inputs.data_for(model, data_file, reading), sequence)
    )
    if data is not None and span is not None and span.start >= data.n_rows:
        raise typer.BadParameter(f"The data has only {data.n_rows:,} steps.", param_hint="--rows")
    if kind == "forecast":
        picture = model.forecast(data, steps=steps or _PLOTTED_STEPS).plot(channels=channel)
    else:
        picture = model.plot(data, str(kind), rows=span, channels=channel)
    return target.write(picture.to_bytes(target.format))


@_register("diagram examples/weather.toml -o weather.png", "diagram examples/weather.toml --format mermaid")
def diagram(
    model_file: ModelFile,
    output: OutputFile = None,
    format: Annotated[Drawing | None, typer.Option(help="DOT by default, without -o.", show_default=False)] = None,
) -> None:
    """Draw the states with their transition and emission probabilities, or write them as DOT or Mermaid."""
    target = cli.outputs.Target(output, format, _suffixes(Drawing), "dot", model_file)
    drawing = wh.load(model_file).diagram()
    text = {"dot": drawing.to_dot, "mermaid": drawing.to_mermaid}.get(target.format)
    target.write(text() if text else drawing.plot().to_bytes(target.format))


@_register("report examples/weather.toml examples/weather.csv -o weather.html")
def report(
    model_file: ModelFile,
    data_file: DataFile,
    reading: Reading,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The .html file.", show_default=False)
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="By default, the names of the files.")] = None,
) -> None:
    """Write one HTML page with the model, the pictures, the segments and the diagnostics."""
    target = cli.outputs.Target(output, None, _suffixes(["html"]), "html", model_file, data_file)
    if target.on_terminal:
        raise typer.BadParameter("A terminal cannot show it. Name a file, such as out.html.", param_hint="-o")
    from wonham.show import Picture  # noqa: F401  # fails without Matplotlib, before any long read

    model, data = cli.inputs.model_and_data(model_file, data_file, reading)
    source = "Standard input" if data_file == "-" else Path(data_file).name
    target.write(model.report(data, title=title or f"{source} under {Path(model_file).name}").html)


def _suffixes(formats: Iterable[str]) -> dict[str, str]:
    return {suffix: kind for kind in formats for suffix in _SUFFIXES.get(kind, [f".{kind}"])}


def _span(rows: str | None) -> slice | None:
    if rows is None:
        return None
    found = re.fullmatch(r"(\d{1,18})-(\d{0,18})", rows)
    if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
        raise typer.BadParameter(f"{rows!r} is not a range such as 1-200 or 500-.", param_hint="--rows")
    return slice(int(found[1]) - 1, int(found[2]) if found[2] else None)
