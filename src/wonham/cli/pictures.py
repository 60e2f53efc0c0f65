"""The commands that draw: plot, diagram and report."""

import re
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wonham.cli.options import DATA, DataFile, ModelFile, Reading, SequenceId, command, examples
from wonham.cli.target import Target

Kind = StrEnum("Kind", ["series", "trellis", "densities", "residuals", "forecast"])
Image = StrEnum("Image", ["png", "svg", "pdf"])
Drawing = StrEnum("Drawing", ["png", "svg", "pdf", "dot", "mermaid"])
_STEPS = 20
_SUFFIXES = {"dot": (".dot", ".gv"), "mermaid": (".mmd", ".mermaid"), "html": (".html", ".htm")}

OutputFile = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write a file, in the format of its extension.", show_default=False
    ),
]

PLOT_EXAMPLES = examples(
    "plot examples/fever.toml examples/fever.csv --kind trellis -o trellis.png",
    "plot examples/sensors.toml examples/sensors.csv --by sensor --time hour --sequence pump -o pump.svg",
)
DIAGRAM_EXAMPLES = examples(
    "diagram examples/weather.toml -o weather.png", "diagram examples/weather.toml --format mermaid"
)
REPORT_EXAMPLES = examples("report examples/weather.toml examples/weather.csv -o weather.html")


@command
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
        int | None, typer.Option(min=1, metavar="N", help=f"How far a forecast looks: {_STEPS}, or all of --future.")
    ] = None,
    future: Annotated[
        str | None, typer.Option(metavar="FILE", help="The times and inputs of the rows to forecast.")
    ] = None,
) -> None:
    """Draw the data shaded by state, the trellis, the densities, the residuals or a forecast."""
    target, span = Target(output, format, _suffixes(Image), "png", model_file, data_file, future), _span(rows)
    if data_file is None and kind not in ("densities", "forecast"):
        raise typer.BadParameter(f"A picture of the {kind} needs it.", param_hint="DATA")
    if span is not None and kind not in ("series", "trellis"):
        raise typer.BadParameter("It chooses a part of the series or the trellis only.", param_hint="--rows")
    if kind != "forecast" and (steps or future):
        raise typer.BadParameter("They need --kind forecast.", param_hint="--steps and --future")
    if sequence is not None and future is not None:
        raise typer.BadParameter("It cannot be used with --future.", param_hint="--sequence")
    import wonham.show.plot  # noqa: F401  # before any long read, in case Matplotlib is absent
    from wonham.cli import ahead
    from wonham.cli.inputs import chosen_sequence, data_for
    from wonham.model import load

    model = load(model_file)
    if future is not None or (kind == "forecast" and sequence is None and not model._process.is_memoryless):
        past = ahead.read_past(model, data_file, reading)
        forecast = ahead.forecast(model, past, future, reading, steps or (None if future else _STEPS))
        return target.write(forecast.plot(channels=channel).to_bytes(target.format))
    data = None if data_file is None else chosen_sequence(data_for(model, data_file, reading), sequence)
    if data is not None and span is not None and span.start >= data.n_rows:
        raise typer.BadParameter(f"The data has only {data.n_rows:,} steps.", param_hint="--rows")
    if kind == "forecast":
        picture = model.forecast(data, steps=steps or _STEPS).plot(channels=channel)
    else:
        picture = model.plot(data, str(kind), rows=span, channels=channel)
    return target.write(picture.to_bytes(target.format))


@command
def diagram(
    model_file: ModelFile,
    output: OutputFile = None,
    format: Annotated[Drawing | None, typer.Option(help="DOT by default, without -o.", show_default=False)] = None,
) -> None:
    """Draw the states with their transition and emission probabilities, or write them as DOT or Mermaid."""
    target = Target(output, format, _suffixes(Drawing), "dot", model_file)
    from wonham.model import load

    own = load(model_file).diagram()
    text = {"dot": own.to_dot, "mermaid": own.to_mermaid}.get(target.format)
    target.write(text() if text else own.plot().to_bytes(target.format))


@command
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
    target = Target(output, None, _suffixes(["html"]), "html", model_file, data_file)
    if target.on_terminal:
        raise typer.BadParameter("A terminal cannot show it. Name a file, such as out.html.", param_hint="-o")
    import wonham.show.plot  # noqa: F401
    from wonham.cli.inputs import model_and_data

    model, data = model_and_data(model_file, data_file, reading)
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
