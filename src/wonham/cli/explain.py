"""`wonham explain`. Like the other commands, it imports what it needs when it runs."""

import re
import sys
from collections.abc import Iterator
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wonham.cli.options import DataFile, Format, ModelFile, Reading, Writing, command, examples
from wonham.errors import DataError

if TYPE_CHECKING:
    from wonham.data import Data

EXPLAIN_EXAMPLES = examples(
    "explain examples/weather.toml dirty,dirty,clean",
    "explain examples/fever.toml examples/fever.csv --of viterbi -o working.tex",
    "explain model.toml long.csv --of forward --steps 1,50-52",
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
    sequence: Annotated[
        str | None, typer.Option(metavar="ID", help="Which of several: its id, or without --by its number from 1.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .txt, .md, .tex or .html file.")
    ] = None,
    format: Annotated[Markup | None, typer.Option(help="By default text, or that of the file's extension.")] = None,
    digits: Annotated[int, typer.Option(min=2, max=10, metavar="N", help="How many digits to show.")] = 5,
) -> None:
    """Write a calculation out step by step, with the numbers put into the formulas."""
    from wonham.cli.inputs import model_and_data
    from wonham.cli.output import Output
    from wonham.explain.explanation import FORMATS
    from wonham.text.documents import write_atomically

    target = Output(Writing(output, Format["table"]), model_file, data_file)  # refuses to replace an input
    kind = format or ("text" if target.path is None else FORMATS.get(target.path.suffix.lower()))
    if kind is None:
        message = f"{str(output)!r} must end in one of {' '.join(FORMATS)}, or come with --format."
        raise typer.BadParameter(message, param_hint="-o")
    chosen = None if steps is None else _steps(steps)
    model, data = model_and_data(model_file, data_file, reading)
    explanation = model.explain(_one(data, sequence), of, steps=chosen, digits=digits)
    text = f"{getattr(explanation, f'to_{kind}')()}\n"
    if target.path is None:
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding if target.on_terminal else "utf-8", "backslashreplace"))
        sys.stdout.buffer.flush()
    else:
        with write_atomically(target.path) as file:
            file.write(text.encode())


def _steps(text: str) -> Iterator[int]:
    spans = [re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part) for part in text.split(",")]
    ranges = [span and range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans]
    if not all(ranges):
        raise typer.BadParameter(f"{text!r} is not a list such as 1,50-52.", param_hint="--steps")
    return chain.from_iterable(filter(None, ranges))


def _one(data: "Data", wanted: str | None) -> "Data":
    from wonham.names import listed

    if wanted is None:
        return data
    keys = data.keys or range(1, data.n_sequences + 1)
    ids = [",".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
    if wanted not in ids:
        raise DataError(f"There is no sequence {wanted!r}. The data has {listed(ids)}.")
    return data[ids.index(wanted)]
