"""The commands that draw: plot, diagram and report."""

import re
import sys
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wonham.cli.options import DATA, DataFile, ModelFile, Reading, command, examples
from wonham.errors import DataError

if TYPE_CHECKING:
    from wonham.data import Data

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
    "plot model.toml prices.csv --time date --column return -o regimes.svg",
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
    sequence: Annotated[str | None, typer.Option(metavar="ID", help="Draw only the sequence with this id.")] = None,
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
    target, span = _Target(output, format, list(Image), "png", model_file, data_file, future), _span(rows)
    if data_file is None and kind not in ("densities", "forecast"):
        raise typer.BadParameter(f"A picture of the {kind} needs it.", param_hint="DATA")
    if span is not None and kind not in ("series", "trellis"):
        raise typer.BadParameter("It chooses a part of the series or the trellis only.", param_hint="--rows")
    if kind != "forecast" and (steps or future):
        raise typer.BadParameter("They need --kind forecast.", param_hint="--steps and --future")
    if sequence is not None and future is not None:
        raise typer.BadParameter("It cannot be used with --future.", param_hint="--sequence")
    import wonham.plot  # noqa: F401  # before any long read, in case Matplotlib is absent
    from wonham.cli import ahead
    from wonham.cli.inputs import blocks_for
    from wonham.model import load

    model = load(model_file)
    if future is not None or (kind == "forecast" and sequence is None and not model._process.is_memoryless):
        past = ahead.read_past(model, data_file, reading)
        forecast = ahead.forecast(model, past, future, reading, steps or (None if future else _STEPS))
        return target.write(forecast.plot(channels=channel).to_bytes(target.format))
    (data,) = [None] if data_file is None else blocks_for(model, data_file, reading, "whole")
    if data is not None and sequence is not None:
        data = _sequence(data, sequence)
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
    target = _Target(output, format, list(Drawing), "dot", model_file)
    from wonham.model import load

    own = load(model_file).diagram()
    text = {"dot": own.to_dot, "mermaid": own.to_mermaid}.get(target.format)
    target.write(text().encode() if text else own.plot().to_bytes(target.format))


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
    target = _Target(output, None, ["html"], "html", model_file, data_file)
    import wonham.plot  # noqa: F401
    from wonham.cli.inputs import model_and_data

    model, data = model_and_data(model_file, data_file, reading)
    source = "Standard input" if data_file == "-" else Path(data_file).name
    target.write(model.report(data, title=title or f"{source} under {Path(model_file).name}").html.encode())


class _Target:
    """Checked before the work starts, so that a mistake in -o costs no time."""

    def __init__(
        self, path: Path | None, chosen: str | None, formats: list[str], usual: str, *inputs: str | None
    ) -> None:
        from wonham.cli.output import refuse_inputs

        self.path = None if path == Path("-") else path
        self.format = str(chosen or usual)
        if self.path is None:
            if self.format not in ("dot", "mermaid") and sys.stdout.isatty():
                raise typer.BadParameter(
                    f"A terminal cannot show it. Name a file, such as out.{self.format}.", param_hint="-o"
                )
            return
        refuse_inputs(self.path, inputs)
        if chosen is None:
            known = {suffix: str(kind) for kind in formats for suffix in _SUFFIXES.get(kind, [f".{kind}"])}
            if self.path.suffix.lower() not in known:
                raise typer.BadParameter(f"{str(self.path)!r} must end in one of {' '.join(known)}.", param_hint="-o")
            self.format = known[self.path.suffix.lower()]

    def write(self, content: bytes) -> None:
        from wonham.text.documents import write_atomically

        with nullcontext(sys.stdout.buffer) if self.path is None else write_atomically(self.path) as file:
            file.write(content)
            file.flush()


def _span(rows: str | None) -> slice | None:
    if rows is None:
        return None
    found = re.fullmatch(r"(\d{1,18})-(\d{0,18})", rows)
    if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
        raise typer.BadParameter(f"{rows!r} is not a range such as 1-200 or 500-.", param_hint="--rows")
    return slice(int(found[1]) - 1, int(found[2]) if found[2] else None)


def _sequence(data: "Data", wanted: str) -> "Data":
    from wonham.names import listed

    keys = data.keys or range(data.n_sequences)
    ids = [",".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
    if wanted not in ids:
        raise DataError(f"There is no sequence {wanted!r:.60}. The ids are {listed(ids)}.")
    return data[ids.index(wanted)]
