"""The options that commands share, and the decorator that makes a function a command and reports its errors."""

import functools
import inspect
import shlex
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from wonham.cli.table import printable
from wonham.errors import DataError, ModelError
lazy from wonham.data import Data

ARGUMENTS = "wonham.arguments"  # where the command line is kept, in the `meta` of Typer's context
# A suggestion for one of these keywords takes the place of what was typed. Any other is added to it.
_REPLACED = {"by": ("--by",), "columns": ("--column", "-c"), "encoding": ("--encoding",)}
_FILES_TO_READ = "data_file", "normal_file", "rows_file", "future"  # the parameters that `Reading` applies to
Format = StrEnum("Format", ["table", "csv", "tsv", "json", "jsonl", "parquet", "arrow", "xlsx", "bed"])
DataFormat = StrEnum("DataFormat", ["csv", "jsonl", "fasta", "tagged", "words", "letters"])
EmptyRows = StrEnum("EmptyRows", ["missing", "skip", "split"])


ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A .toml or .json model file.", show_default=False)]
DATA = typer.Argument(
    metavar="DATA",
    help="CSV, Excel, Parquet, Arrow, JSON Lines, NumPy, FASTA, tagged text, words or letters; - is standard input. "
    "Or the values themselves, as in a,b,?,a.",
    show_default=False,
)
DataFile = Annotated[str, DATA]
OutputFile = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write a file, in the format of its extension.", show_default=False
    ),
]
SequenceId = Annotated[
    str | None, typer.Option(metavar="ID", help="Only this sequence: its id, or without --by its number from 1.")
]


def examples(*lines: str) -> str:
    """Make the end of a command's help. Each line runs as it stands in a checkout."""
    return "\n\n".join(["Examples:", *(f"wonham {line}" for line in lines)])


def panel(title: str) -> Callable[..., Any]:
    """Make a `typer.Option` that the help lists under this title."""
    return functools.partial(typer.Option, rich_help_panel=title, show_default=False)


_column, _file, _output, _large = map(panel, ("Columns", "Unusual files", "Output", "Large data"))


@dataclass(frozen=True)
class Reading:
    """The options that say how to read DATA."""

    columns: Annotated[
        list[str] | None,
        _column("--column", "-c", metavar="NAME", help="The observations, by name or number. Repeat for several."),
    ] = None
    by: Annotated[list[str] | None, _column(metavar="NAME", help="The id that tells sequences apart.")] = None
    time: Annotated[str | None, _column(metavar="NAME", help="The time; by default a column of dates.")] = None
    no_time: Annotated[bool, _column("--no-time", help="Take the rows as they come, whatever their dates.")] = False
    sort: Annotated[bool, _column("--sort", help="Read rows that are out of order in time order.")] = False
    inputs: Annotated[
        list[str] | None,
        _column("--input", metavar="NAME", help="What drives the transitions or a regression. Repeat for several."),
    ] = None
    shift_inputs: Annotated[bool, _column("--shift-inputs", help="Let each row's input act on the next row.")] = False
    shift: Annotated[list[str] | None, _column(metavar="NAME", help="Likewise, for this input alone.")] = None
    label: Annotated[str | None, _column(metavar="NAME", help="Known states, empty where unknown.")] = None
    weights: Annotated[str | None, _column(metavar="NAME", help="How many times each sequence counts.")] = None
    ended: Annotated[str | None, _column(metavar="NAME", help="Whether each sequence has ended, at its last row.")] = (
        None
    )
    still_running: Annotated[bool, _column("--still-running", help="No sequence has ended yet.")] = False
    missing: Annotated[list[str] | None, _file(metavar="TEXT", help="A cell or FASTA letter that marks a gap.")] = None
    data_format: Annotated[DataFormat | None, _file(help="How to read a text file.")] = None
    sheet: Annotated[str | None, _file(metavar="NAME", help="The sheet of a workbook, by name or number.")] = None
    separator: Annotated[str | None, _file(metavar="CHAR", help="A character, or tab or space.")] = None
    decimal: Annotated[str | None, _file(metavar="CHAR", help="The decimal mark: a point or a comma.")] = None
    header: Annotated[bool | None, _file("--header/--no-header", help="Whether the first row holds names.")] = None
    skip: Annotated[int | None, _file(metavar="N", help="Leave out N lines above the table.")] = None
    skip_last: Annotated[int | None, _file(metavar="N", help="Leave out the last N rows.")] = None
    empty_rows: Annotated[
        EmptyRows | None, _file(help="Whether an empty row is a missing step, is skipped or ends a sequence.")
    ] = None
    pad_rows: Annotated[bool, _file("--pad-rows", help="Read the last cells of short rows as missing.")] = False
    date_format: Annotated[str | None, _file(metavar="FORM", help="How dates are spelt, such as %d/%m/%Y.")] = None
    encoding: Annotated[str, _file(metavar="NAME", help="The text encoding, if not UTF-8.")] = "utf-8"

    def keywords(self) -> dict[str, Any]:
        """Translate the options into the keywords of `wonham.read`."""
        keywords = asdict(self)
        keywords["format"] = keywords.pop("data_format")
        del keywords["shift_inputs"], keywords["shift"]
        if keywords.pop("still_running"):
            if self.ended is not None:
                raise typer.BadParameter("It cannot be used with --ended.", param_hint="--still-running")
            keywords["ended"] = False
        if keywords.pop("no_time"):
            if self.time is not None or self.sort:
                raise typer.BadParameter("It cannot be used with --time or --sort.", param_hint="--no-time")
            keywords["time"] = False
        return keywords

    @property
    def shifts_inputs(self) -> bool:
        return bool(self.shift_inputs or self.shift)

    def shifted(self, data: Data) -> Data:
        """Move the inputs that the options name down a row."""
        return data.shift_inputs(columns=None if self.shift_inputs else self.shift) if self.shifts_inputs else data

    def without_shifts(self) -> Reading:
        return replace(self, shift_inputs=False, shift=None)


@dataclass(frozen=True)
class Running:
    """The options that say whether to take the data in partitions, and where."""

    stream: Annotated[
        bool | None,
        _large("--stream/--no-stream", help="Read Parquet or .npy a partition at a time, as fit does a long file."),
    ] = None
    scheduler: Annotated[
        str | None, _large(metavar="ADDRESS", help="Run on this Dask cluster, whose workers read Parquet themselves.")
    ] = None

    def wants_partitions(self, data_file: str, **in_memory_only: bool | None) -> bool:
        """Whether the data is to be taken in partitions. If so, any of the options `in_memory_only` is refused."""
        wants = self.scheduler is not None or (Path(data_file).is_dir() if self.stream is None else self.stream)
        if wants and (refused := [name for name, value in in_memory_only.items() if value]):
            raise typer.BadParameter(
                "It cannot be used with --stream or --scheduler.", param_hint=f"--{refused[0].replace('_', '-')}"
            )
        return wants


@dataclass(frozen=True)
class Writing:
    """The options that say where a table of results goes."""

    output: Annotated[
        Path | None, _output("--output", "-o", metavar="FILE", help="Write a file, in the format of its extension.")
    ] = None
    format: Annotated[Format | None, _output(help="By default a table on a terminal and CSV in a pipe.")] = None
    digits: Annotated[
        int | None, _output(min=0, max=17, metavar="N", help="Decimals. By default 5 in a table and all in CSV.")
    ] = None


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Let a function take a dataclass of options as one parameter, and turn errors into a message and exit code 1."""
    single = dict(inspect.signature(function).parameters)
    groups: dict[str, Any] = {
        name: single.pop(name).annotation for name in list(single) if is_dataclass(single[name].annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    parameters = [*single.values(), *(field for group in fields.values() for field in group.values())]

    @functools.wraps(function)
    def run(context: typer.Context, **values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        try:
            if "reading" in groups and not any(map(values.get, _FILES_TO_READ)) and values["reading"] != Reading():
                raise DataError("The options say how to read a file, but there is none: give it after the model.")
            with warnings.catch_warnings():
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = lambda message, *_, **__: _say("note", message)
                return function(**values)
        except (ModelError, DataError, ModuleNotFoundError) as error:
            _say("error", _with_command(error, context.meta.get(ARGUMENTS)))
        except ConnectionError as error:
            _say("error", f"A connection was lost: {error}.")
        except OSError as error:
            _say("error", f"Cannot write {error.filename or 'the result'}: {error.strerror or error}.")
        except MemoryError:
            _say("error", "There is not enough memory for this.")
        raise typer.Exit(1)

    parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _with_command(error: Exception, arguments: list[str] | None) -> str:
    """End the message with the whole command that would work, if the error knows the keywords that settle it."""
    keywords: dict[str, Any] = getattr(error, "keywords", {})
    if not keywords or not arguments:
        return str(error)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    kept, added = arguments[:end], []
    for keyword, values in keywords.items():
        option = "--column" if keyword == "columns" else f"--{keyword.replace('_', '-')}"
        kept = _without(kept, _REPLACED.get(keyword, ()))
        for value in values if isinstance(values, list | tuple) else [values]:
            added += [option] if value is True else [option, str(value)]
    line = shlex.join(["wonham", *kept, *added, *arguments[end:]])
    return f"{getattr(error, 'reason', error)} This would work:\n  {line}"


def _without(arguments: list[str], options: tuple[str, ...]) -> list[str]:
    """Remove these options and their values."""
    values = {at + 1 for at, word in enumerate(arguments) if word in options}
    return [word for at, word in enumerate(arguments) if at not in values and word.partition("=")[0] not in options]


def _say(kind: str, message: object) -> None:
    print(f"wonham: {kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
