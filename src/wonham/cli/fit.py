"""`wonham fit`, with the options that describe a model and a search. It loads no NumPy until it runs."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from scipy import stats

import wonham as wh
from wonham import cli
from wonham.cli.expressions import evaluate, split_name
from wonham.cli.options import DataFile, Reading, Running, Writing, panel
from wonham.common.schema import suggestion
from wonham.errors import ModelError
lazy from wonham import fitting
lazy from wonham.chains import KINDS
lazy from wonham.data import Data, Partitioned, comes_in_runs, takes_positions, transformed_for_fit
lazy from wonham.emissions import FAMILIES
lazy from wonham.formulas import Formulas
lazy from wonham.inference import nothing_reads, unread_inputs
lazy from wonham.learn import Reason

FIT_EXAMPLES = (
    "fit examples/sensors.csv --by sensor --column load --states 2 --emission gaussian -o model.toml",
    "fit examples/sensors.csv --by sensor -c alarms --states 1-3 --emission poisson --criterion held-out",
    "fit examples/sensors.csv --by sensor --states idle,busy -e load=gaussian -e alarms=poisson",
    "fit examples/sensors.csv --by sensor --column load --states 2 --each -o fits.json",
    "fit examples/fever.csv --start examples/fever.toml --method em --max-iterations 1",
)
Criterion = StrEnum("Criterion", {"bic": "bic", "aic": "aic", "sequence_bic": "sequence-bic", "held_out": "held-out"})
Ending = StrEnum("Ending", {"any": "any", "last": "last"})
Errors = StrEnum("Errors", ["observed", "robust", "clustered"])
Resampling = StrEnum("Resampling", ["parametric", "sequences"])
Method = StrEnum("Method", {"auto": "auto", "em": "em", "quasi_newton": "quasi-newton"})
INTERRUPTED = 130  # the shells' exit code for Ctrl-C

_model, _search = panel("Model"), panel("Search")


@dataclass(frozen=True)
class Form:
    """The options that describe the model to fit."""

    start: Annotated[
        str | None, _model(metavar="MODEL", help="Start from this model file, whose zeros stay zero, with no search.")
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
    end: Annotated[Ending | None, _model(help="Learn how sequences end: in any state, or only in the last.")] = None
    transform: Annotated[
        str | None,
        _model(metavar="NAME", help="Model the log-return, difference, log or, of two coordinates, the steps."),
    ] = None
    formula: Annotated[
        list[str] | None,
        _model(metavar="PATH=TERMS", help="What a parameter depends on: 'transition=temp + (1 | animal)'. Repeat it."),
    ] = None
    clusters: Annotated[
        int | None, _model(min=1, metavar="N", help="A mixture of N models. --states may then list a number for each.")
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
        list[str] | None, _model(metavar="PATH=PRIOR", help="A SciPy distribution: 'emission.mean=norm(0, 10)'.")
    ] = None


@dataclass(frozen=True)
class Searching:
    """The options that control the optimiser."""

    criterion: Annotated[Criterion | None, _search(help="How to choose in a range of states; bic by default.")] = None
    method: Annotated[Method | None, _search(help="The optimiser for --start; em is plain Baum-Welch.")] = None
    effort: Annotated[float | None, _search(metavar="X", help="Scales the number of starts; 1 by default.")] = None
    seed: Annotated[int | None, _search(min=0, metavar="N", help="Of the random starts; 0 by default.")] = None
    max_iterations: Annotated[int | None, _search(min=0, metavar="N", help="Of the final run of the optimiser.")] = None
    tolerance: Annotated[float | None, _search(min=0, metavar="X", help="Stop at a gain below this.")] = None


def fit(
    data_file: DataFile,
    form: Form,
    searching: Searching,
    reading: Reading,
    running: Running,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the model, as .toml or .json.")
    ] = None,
    save_fit: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the whole fit, as .toml or .json, for wonham.load_fit."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an .html page with the estimates and the pictures.")
    ] = None,
    errors: Annotated[
        Errors | None,
        typer.Option(help="The kind of standard errors to print; observed by default.", show_default=False),
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="Fit a model to each sequence, and print a row for each. -o saves them all.")
    ] = False,
    bootstrap: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Also print the standard errors from N bootstrap refits.")
    ] = None,
    resample: Annotated[
        Resampling | None, typer.Option(help="The kind of bootstrap; parametric by default.", show_default=False)
    ] = None,
) -> None:
    """Learn a model from data, and print a summary of it."""
    check_outputs(output, save_fit, data_file, form.start)
    if report is not None:
        if report.suffix.lower() not in (".html", ".htm"):
            raise typer.BadParameter(f"{str(report)!r} must end in .html.", param_hint="--report")
        cli.outputs.refuse_unwritable(report, (data_file, form.start), "--report")
        from wonham.show import Picture  # noqa: F401  # fails without Matplotlib, before a long fit
    if resample is not None and bootstrap is None:
        raise typer.BadParameter("It needs the number of refits, given with --bootstrap.", param_hint="--resample")
    if each:
        refuse_with("--each", report=report, errors=errors, bootstrap=bootstrap)
        with many_fits(_fit_each, "--each", data_file, form, searching, reading, running) as fits:
            for path in filter(None, (output, save_fit)):
                fits.save(path)
            cli.outputs.Output(Writing()).write(_with_whole_counts(fits.to_frame().fill_nan(None)))
        raise typer.Exit(INTERRUPTED if fits.interrupted else 0)
    states, keywords = _arguments(form, searching)
    if form.start is None:
        learning = _search_from_data(data_file, states, keywords, reading, running, needs_memory=bootstrap is not None)
    else:
        learning = _fit_from_start(form.start, data_file, keywords | {"states": states}, reading, running)
    with learning as result:  # Standard errors need the data, which a cluster holds only within this context.
        is_selection = isinstance(states, range | set)
        best = result.best if is_selection else result
        if output is not None:
            best.model.save(output)
        if save_fit is not None:
            best.save(save_fit)
        heading = f"{result}\n\n" if is_selection else ""
        cli.outputs.Target(None, None, {}, "text").write(f"{heading}{best.summary(errors or 'observed')}\n")
        if bootstrap is not None:
            sample = best.bootstrap(bootstrap, resample or "parametric", seed=searching.seed or 0)
            cli.outputs.Target(None, None, {}, "text").write(f"\n{sample}\n")
        if report is not None:
            best.report(title="Standard input" if data_file == "-" else Path(data_file).name).save(report)
    if (is_selection and result.interrupted) or best.reason == Reason.INTERRUPTED:
        raise typer.Exit(INTERRUPTED)


def _fit_each(data: Data, states: Any, **options: Any) -> Any:
    if data.n_sequences == 1 and not data.origin.ids:
        raise typer.BadParameter(
            "The data is one sequence. Name the id column with --by. If each column is a series, stack them first.",
            param_hint="--each",
        )
    return wh.fit_each(data, states, **options)


def _with_whole_counts(frame: Any) -> Any:
    """Show the counts of a table of fits as integers. Weights can make a number of observations fractional."""
    return frame.cast({name: int for name in ("n_observations", "n_parameters") if not (frame[name] % 1).sum()})


def _arguments(form: Form, searching: Searching) -> tuple[Any, dict[str, Any]]:
    """Return the `states` of `wonham.fit` or `wonham.select`, and their keywords."""
    states: Any = _states(form.states)
    keywords = _keywords(form)
    if form.clusters is not None and isinstance(states, set):
        states = [int(count) for count in str(form.states).split(",")]  # one for each cluster, and no choice
    return states, keywords | {name: value for name, value in vars(searching).items() if value is not None}


def refuse_with(other: str, **options: object) -> None:
    """Refuse any of these options that was given."""
    if given := [name for name, value in options.items() if value]:
        raise typer.BadParameter(f"It cannot be used with {other}.", param_hint=f"--{given[0]}")


def many_fits(
    verb: Callable[..., Any],
    name: str,
    data_file: str,
    form: Form,
    searching: Searching,
    reading: Reading,
    running: Running,
) -> AbstractContextManager[Any]:
    """Call a `verb` that takes the arguments of `wonham.fit` and makes many searches. `name` is for messages."""
    refuse_with(name, start=form.start, stream=running.stream, scheduler=running.scheduler)
    states, keywords = _arguments(form, searching)
    if isinstance(states, range | set):
        raise typer.BadParameter(f"With {name}, give one number of states, or their names.", param_hint="--states")
    return _search_from_data(data_file, states, keywords, reading, running, verb, needs_memory=True)


@contextmanager
def _fit_from_start(
    start: str, data_file: str, keywords: dict[str, Any], reading: Reading, running: Running
) -> Iterator[Any]:
    for name in ("states", "emission", "transition", "end", "clusters", "order_by", "criterion", "effort", "seed"):
        if keywords.pop(name, None) is not None:
            option = f"--{name.replace('_', '-')}"
            raise typer.BadParameter("It is for a search, and cannot be used with --start.", param_hint=option)
    model = wh.HMM._of(wh.load(start)._process.with_transform(keywords["transform"]))
    if formulas := keywords["formulas"]:  # the file is read without the model, which knows nothing of their columns
        reading = _reading_for(formulas, data_file, reading, model._process.named_inputs)
        reading = replace(reading, columns=reading.columns or list(model.columns or ()) or None)
    with cli.inputs.data_to_fit(data_file, reading, running, None if formulas else model) as data:
        yield model.fit(data, **keywords)


@contextmanager
def _search_from_data(
    data_file: str,
    states: Any,
    keywords: dict[str, Any],
    reading: Reading,
    running: Running,
    verb: Callable[..., Any] | None = None,
    needs_memory: bool = False,
) -> Iterator[Any]:
    """Yield what the `verb` returns. By default that is a fit or, for a range or set of numbers, a selection."""
    is_selection, families = isinstance(states, range | set), keywords["emission"]
    names_columns = isinstance(families, dict) and not takes_positions(keywords["transform"])
    if "method" in keywords:
        raise typer.BadParameter("It needs a model to start from, given with --start.", param_hint="--method")
    if "criterion" in keywords and not is_selection:
        raise typer.BadParameter("It chooses among several, as in --states 2-5.", param_hint="--criterion")
    if names_columns and reading.columns is None:
        reading = replace(reading, columns=list(map(str, families)))
    if formulas := keywords["formulas"]:
        reading = _reading_for(formulas, data_file, reading, ())
    needs_memory |= keywords.get("criterion") == "held-out"
    with cli.inputs.data_to_fit(data_file, reading, running, needs_memory=needs_memory) as data:
        if names_columns:  # The options may spell a column differently from the file.
            columns = dict(zip(reading.columns or (), _sample(data).columns or (), strict=False))
            keywords["emission"] = {columns.get(str(name), name): family for name, family in families.items()}
        if reading.inputs and not formulas and keywords["clusters"] is None:
            count = min(max(states), fitting.MOST_STATES) if is_selection else states
            rows = transformed_for_fit(_sample(data), keywords["transform"], keywords["emission"])
            form = fitting.initial_process(rows, count, keywords["emission"], keywords.get("transition"))
            if unread := unread_inputs(form, rows):
                raise ModelError(f"{nothing_reads(unread)} Or leave it out of --input.")
        yield (verb or (wh.select if is_selection else wh.fit))(data, states, **keywords)


def _sample(data: Data | Partitioned) -> Data:
    return data.survey.sample if isinstance(data, Partitioned) else data


def check_outputs(model: Path | None, whole_fit: Path | None, *inputs: str | None) -> None:
    """Check the files to write before the work starts, so that a mistake does not lose a long fit."""

    for option, path in (("-o", model), ("--save-fit", whole_fit)):
        if path is not None:
            if path.suffix.lower() not in (".toml", ".json"):
                raise typer.BadParameter(f"{str(path)!r} must end in .toml or .json.", param_hint=option)
            cli.outputs.refuse_unwritable(path, inputs, option)
    if model and whole_fit and model.resolve() == whole_fit.resolve():
        raise typer.BadParameter("It names the same file as -o.", param_hint="--save-fit")


def _states(text: str | None) -> int | range | set[int] | list[str] | None:
    """Parse --states. A range or a set holds the numbers to choose among."""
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
    """Translate the options into the keywords of `wonham.fit`."""
    is_literal = re.match(r"\s*([\[{]|\d+$)", form.initial)  # a vector, a mapping or a number, and so no name
    keywords = {
        "emission": _one_or_named(form.emission, "--emission", "COLUMN", FAMILIES),
        "initial": evaluate(form.initial, "--initial", {}) if is_literal else form.initial,
        "formulas": _formulas(form.formula or []),
        "shared": list(map(_tie, form.shared or ())),
        "fixed": list(map(_fixed, form.fixed or ())),
        "order_by": form.order_by,
        "clusters": form.clusters,
        "end": form.end and (form.end == "any" or "last"),
        "transform": form.transform,
        "pseudocount": _one_or_named(form.pseudocount, "--pseudocount", "PATH", {}) or 0.0,
        "priors": dict(map(_prior, form.prior or ())),
    }
    if form.transition is not None:
        keywords["transition"] = chain = evaluate(form.transition, "--transition", {**FAMILIES, **KINDS})
        if isinstance(chain, str):
            raise ModelError(f"--transition is {chain!r}, not a matrix or a kind of chain.{suggestion(chain, KINDS)}")
    return keywords


def _formulas(texts: list[str]) -> dict[str, str] | None:
    """Parse --formula, in which R's ~ may stand for the =."""
    pairs = [re.split(r"[=~]", text, maxsplit=1) for text in texts]
    if wrong := [text for text, pair in zip(texts, pairs, strict=True) if len(pair) < 2 or "(" in pair[0]]:
        raise typer.BadParameter(f"{wrong[0]!r} is not of the form 'transition=temp'.", param_hint="--formula")
    if len(formulas := {path.strip(): terms for path, terms in pairs}) < len(texts):
        raise typer.BadParameter("Give it once for each path.", param_hint="--formula")
    return formulas or None


def _reading_for(formulas: dict[str, str], data_file: str, reading: Reading, known: tuple[Any, ...]) -> Reading:
    """Read the columns that formulas name as inputs, and tell the sequences apart as `wonham.fit` does in a frame."""
    wanted = Formulas(formulas)
    if wanted.ids and not reading.by and Path(data_file).is_file() and not known:
        bare = replace(reading.without_shifts(), inputs=None, label=None, time=None, sort=False, no_time=True)
        bare = replace(bare, date_format=None)
        ids = cli.inputs.read_data(data_file, replace(bare, columns=list(wanted.ids)))
        by = [name for name, codes in zip(wanted.ids, ids.values.T, strict=True) if comes_in_runs(codes)]
        reading = replace(reading, by=by or None)
    return replace(reading, inputs=list(dict.fromkeys([*(reading.inputs or known), *wanted.inputs])) or None)


def _tie(text: str) -> str | list[str]:
    paths = re.split(r"=(?=\s*(?:initial|transition|end|emission)\b)", text)
    return paths if len(paths) > 1 else text


def _fixed(text: str) -> str | dict[str, Any]:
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
    path, call = split_name(text)
    if path is None or "(" not in call:
        raise typer.BadParameter(f"{text!r} is not of the form 'emission.mean=norm(0, 10)'.", param_hint="--prior")
    known = {name: kind for name, kind in vars(stats).items() if isinstance(kind, stats.rv_continuous)}
    return path, evaluate(call, "--prior", known, lambda kind: kind.freeze)
