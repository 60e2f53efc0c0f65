"""`wonham fit`. Like the other commands, it imports what it needs when it runs."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from wonham.cli.expressions import evaluate, split_name
from wonham.cli.options import DataFile, Reading, Running, command, examples
from wonham.cli.target import Target, refuse_unwritable
from wonham.common.schema import suggestion
from wonham.errors import ModelError

FIT_EXAMPLES = examples(
    "fit examples/sensors.csv --by sensor --column load --states 2 --emission gaussian -o model.toml",
    "fit examples/sensors.csv --by sensor -c alarms --states 1-3 --emission poisson --criterion held-out",
    "fit examples/sensors.csv --by sensor --states idle,busy -e load=gaussian -e alarms=poisson",
    "fit examples/fever.csv --start examples/fever.toml --method em --max-iterations 1",
)
Criterion = StrEnum("Criterion", {"bic": "bic", "aic": "aic", "held_out": "held-out"})
Method = StrEnum("Method", {"auto": "auto", "em": "em", "quasi_newton": "quasi-newton"})
_INTERRUPTED = 130  # the shells' exit code for Ctrl-C

_model, _search = (partial(typer.Option, rich_help_panel=title, show_default=False) for title in ("Model", "Search"))


@dataclass(frozen=True)
class Form:
    start: Annotated[
        str | None, _model(metavar="MODEL", help="Climb from this model file, whose zeros stay zero, with no search.")
    ] = None
    states: Annotated[
        str | None,
        _model("--states", "-k", metavar="N", help="A number, names such as calm,wild, or a range such as 2-5 to try."),
    ] = None
    emission: Annotated[
        list[str] | None,
        _model(
            "--emission",
            "-e",
            metavar="FAMILY",
            help="Such as poisson or 'binomial(trials=10)'. Or repeat COLUMN=FAMILY for each column.",
        ),
    ] = None
    transition: Annotated[
        str | None,
        _model(
            metavar="CHAIN",
            help="A matrix whose zeros stay zero, or left_to_right, banded, ring, semi_markov, rates (with --time), "
            "logit or switched (with --input).",
        ),
    ] = None
    initial: Annotated[
        str, _model(metavar="START", help="auto (the default), free, stationary, observed, a state or a vector.")
    ] = "auto"
    shared: Annotated[
        list[str] | None,
        _model(metavar="PATH", help="One value for all states: emission.std. Or tie entries: 'PATH[0]=PATH[2]'."),
    ] = None
    fixed: Annotated[
        list[str] | None,
        _model(
            metavar="PATH=VALUE", help="Hold at a value: 'emission.mean=[0, 2.5]'. A bare path keeps what is given."
        ),
    ] = None
    order_by: Annotated[str | None, _model(metavar="PATH", help="Sort the states by this: emission.std.")] = None
    pseudocount: Annotated[
        list[str] | None, _model(metavar="N", help="Added to every count. Or repeat PATH=N for some.")
    ] = None
    prior: Annotated[
        list[str] | None, _model(metavar="PATH=LAW", help="A SciPy distribution: 'emission.mean=norm(0, 10)'.")
    ] = None


@dataclass(frozen=True)
class Searching:
    criterion: Annotated[Criterion | None, _search(help="How to choose in a range of states; bic by default.")] = None
    method: Annotated[Method | None, _search(help="How to climb from --start; em is plain Baum-Welch.")] = None
    effort: Annotated[float | None, _search(metavar="X", help="Scales the number of starts; 1 by default.")] = None
    seed: Annotated[int | None, _search(min=0, metavar="N", help="Of the random starts; 0 by default.")] = None
    max_iterations: Annotated[int | None, _search(min=0, metavar="N", help="Of the final climb.")] = None
    tolerance: Annotated[float | None, _search(min=0, metavar="X", help="Stop at a gain below this.")] = None


@command
def fit(
    data_file: DataFile,
    form: Form,
    searching: Searching,
    reading: Reading,
    running: Running,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the model, as .toml or .json.")
    ] = None,
) -> None:
    """Learn a model from data, and print a summary of it."""
    from wonham.cli.partitions import data_to_fit

    _check_output(output, data_file, form.start)
    states, keywords = _states(form.states), _keywords(form)
    keywords |= {name: given for name, given in vars(searching).items() if given is not None}
    if form.start is not None:
        return _climb(form.start, data_file, keywords | {"states": states}, reading, running, output)
    if searching.method:
        raise typer.BadParameter("It needs a model to climb from, given with --start.", param_hint="--method")
    if searching.criterion and not isinstance(states, range | set):
        raise typer.BadParameter("It chooses among several, as in --states 2-5.", param_hint="--criterion")
    families = keywords["emission"]
    if isinstance(families, dict) and reading.columns is None:
        reading = replace(reading, columns=list(map(str, families)))
    with data_to_fit(data_file, reading, running, needs_memory=searching.criterion == "held-out") as data:
        return _learn(data, states, keywords, reading, output)


def _climb(
    start: str, data_file: str, keywords: dict[str, Any], reading: Reading, running: Running, output: Path | None
) -> None:
    from wonham.cli.partitions import data_to_fit
    from wonham.model import load

    for name in ("states", "emission", "transition", "order_by", "criterion", "effort", "seed"):
        if keywords.pop(name, None) is not None:
            option = f"--{name.replace('_', '-')}"
            raise typer.BadParameter("It is for a search, and cannot be used with --start.", param_hint=option)
    model = load(start)
    with data_to_fit(data_file, reading, running, model=model) as data:
        _show(model.fit(data, **keywords), output)


def _learn(data: Any, states: Any, keywords: dict[str, Any], reading: Reading, output: Path | None) -> None:
    from wonham import fitting, selection
    from wonham.cli.partitions import sample_of
    from wonham.inference import nothing_reads, unread_inputs

    if isinstance(families := keywords["emission"], dict):
        columns = dict(zip(reading.columns or (), sample_of(data).columns or (), strict=False))
        keywords["emission"] = {columns.get(str(name), name): family for name, family in families.items()}

    has_range = isinstance(states, range | set)
    if reading.inputs:
        count = min(max(states), fitting.MOST_STATES) if has_range else states
        form = fitting.initial_process(sample_of(data), count, keywords["emission"], keywords.get("transition"))
        if unread := unread_inputs(form, sample_of(data)):
            raise ModelError(f"{nothing_reads(unread)} Or leave it out of --input.")
    if has_range:
        chosen = selection.select(data, states, **keywords)
        _show(chosen.best, output, f"{chosen}\n\n", chosen.interrupted)
    else:
        _show(fitting.fit(data, states, **keywords), output)


def _show(best: Any, output: Path | None, heading: str = "", interrupted: bool = False) -> None:
    from wonham.learn import Reason

    if output is not None:
        best.model.save(output)
    Target(None, None, {}, "text").write(f"{heading}{best.summary()}\n")
    if interrupted or best.reason == Reason.INTERRUPTED:
        raise typer.Exit(_INTERRUPTED)


def _check_output(path: Path | None, *inputs: str | None) -> None:
    """Before the work starts, so that a mistake in -o does not lose a long fit."""
    if path is None:
        return
    if path.suffix.lower() not in (".toml", ".json"):
        raise typer.BadParameter(f"{str(path)!r} must end in .toml or .json.", param_hint="-o")
    refuse_unwritable(path, inputs)


def _states(text: str | None) -> int | range | set[int] | list[str] | None:
    """A range or a set holds the numbers to choose among."""
    if text is None:
        return None
    if bounds := re.fullmatch(r"\s*(\d{1,9})\s*-\s*(\d{1,9})\s*", text):
        if int(bounds[1]) > int(bounds[2]):
            raise typer.BadParameter(f"{text!r} runs backwards. Put the fewest first.", param_hint="--states")
        return range(int(bounds[1]), int(bounds[2]) + 1)
    items = [item.strip() for item in text.split(",")]
    if all(re.fullmatch(r"-?\d{1,9}", item) for item in items):
        return int(text) if len(items) == 1 else set(map(int, items))
    if len(items) == 1 or not all(items):
        message = f"{text!r} is not a number, a range such as 2-5, or names such as calm,wild."
        raise typer.BadParameter(message, param_hint="--states")
    return items


def _keywords(form: Form) -> dict[str, Any]:
    """Those of `wonham.fit`."""
    from wonham.chains import KINDS
    from wonham.emissions import FAMILIES

    is_literal = re.match(r"\s*([\[{]|\d+$)", form.initial)  # a vector, a mapping or a number, and so no name
    keywords = {
        "emission": _one_or_named(form.emission, "--emission", "COLUMN", FAMILIES),
        "initial": evaluate(form.initial, "--initial", {}) if is_literal else form.initial,
        "shared": list(map(_tie, form.shared or ())),
        "fixed": list(map(_held, form.fixed or ())),
        "order_by": form.order_by,
        "pseudocount": _one_or_named(form.pseudocount, "--pseudocount", "PATH", {}) or 0.0,
        "priors": dict(map(_prior, form.prior or ())),
    }
    if form.transition is not None:
        keywords["transition"] = chain = evaluate(form.transition, "--transition", {**FAMILIES, **KINDS})
        if isinstance(chain, str):
            raise ModelError(f"--transition is {chain!r}, not a matrix or a kind of chain.{suggestion(chain, KINDS)}")
    return keywords


def _tie(text: str) -> str | list[str]:
    paths = re.split(r"=(?=\s*(?:initial|transition|end|emission)\b)", text)
    return paths if len(paths) > 1 else text


def _held(text: str) -> str | dict[str, Any]:
    path, value = split_name(text)
    return text if path is None else {path: evaluate(value, "--fixed", {})}


def _one_or_named(texts: list[str] | None, option: str, what: str, known: dict[str, Any]) -> Any:
    if not texts:
        return None
    pairs = (split_name(text) for text in texts)
    named = {name: evaluate(text, option, known) for name, text in pairs}
    if len(named) < len(texts) or (None in named and len(named) > 1):
        raise typer.BadParameter(f"Give it once, or once for each {what.lower()} as {what}=...", param_hint=option)
    return named.get(None, named)


def _prior(text: str) -> tuple[str, Any]:
    from scipy import stats

    path, law = split_name(text)
    if path is None or "(" not in law:
        raise typer.BadParameter(f"{text!r} is not of the form 'emission.mean=norm(0, 10)'.", param_hint="--prior")
    laws = {name: kind for name, kind in vars(stats).items() if isinstance(kind, stats.rv_continuous)}
    return path, evaluate(law, "--prior", laws, lambda kind: kind.freeze)
