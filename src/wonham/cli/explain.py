"""`wonham explain`. Like the other commands, it imports what it needs when it runs."""

import re
from collections.abc import Iterator
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from wonham.cli.options import DataFile, ModelFile, Reading, SequenceId, command, examples
from wonham.cli.target import Target

EXPLAIN_EXAMPLES = examples(
    "explain examples/weather.toml dirty,dirty,clean",
    "explain examples/fever.toml examples/fever.csv --of viterbi -o working.tex",
    "explain examples/sensors.toml examples/sensors.csv --by sensor --sequence pump --of forward --steps 1,20-22",
)
Subject = StrEnum("Subject", ["filter", "forward", "backward", "smooth", "viterbi", "baum-welch"])
Markup = StrEnum("Markup", ["text", "markdown", "latex", "html"])


@command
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
    from wonham.cli.inputs import chosen_sequence, model_and_data
    from wonham.show import FORMATS

    target = Target(output, format, FORMATS, "text", model_file, data_file)
    chosen = None if steps is None else _steps(steps)
    model, data = model_and_data(model_file, data_file, reading)
    explanation = model.explain(chosen_sequence(data, sequence), of, steps=chosen, digits=digits)
    target.write(getattr(explanation, f"to_{target.format}")() + "\n")


def _steps(text: str) -> Iterator[int]:
    spans = [re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part) for part in text.split(",")]
    ranges = [span and range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans]
    if not all(ranges):
        raise typer.BadParameter(f"{text!r} is not a list such as 1,50-52.", param_hint="--steps")
    return chain.from_iterable(filter(None, ranges))
