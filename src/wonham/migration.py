"""`load_pickle`: today's objects from the pickles of wonham 0.1.0.

Those name private classes by module path, and hold their attributes. Each is turned here into the document that today's
class is pickled as, so nothing else in the library knows the old layout.
"""

import io
import pickle
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, ClassVar, NoReturn

lazy from scipy.sparse import csr_array

from wonham import engine
from wonham.common.documents import PathLike
from wonham.common.pickling import restore
from wonham.data import Executor, Partitioned
from wonham.errors import DataError, ModelError
from wonham.model import HMM
lazy from wonham.sklearn import HMMEstimator

State = dict[str, Any]


def load_pickle(path: PathLike) -> Any:
    """Open a pickle that this or an earlier release wrote.

    A pickle can run any code, so open only files that you trust. Pickle the result again, and plain `pickle.load` will
    open it in every later release.

    Parameters
    ----------
    path : str or path
        A file written by `pickle.dump`. It may hold models, data, results, streams, fits and estimators, alone or
        inside other objects.

    Returns
    -------
    object
        What was pickled, made of today's classes.

    Examples
    --------
    >>> import pathlib, pickle
    >>> _ = pathlib.Path("old.pickle").write_bytes(pickle.dumps(wh.load("examples/weather.toml")))
    >>> wh.load_pickle("old.pickle").states
    ('sunny', 'rainy', 'foggy')
    """
    try:
        with Path(path).open("rb") as file:
            loaded = (reader := _Reader(file)).load()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (pickle.UnpicklingError, EOFError) as error:
        raise ModelError(f"{path} is not a whole pickle: {error}.") from None
    return _converted(loaded) if reader.is_released else loaded


class _Released:
    """An object of a released class, as the arguments and the attributes that it was pickled with."""

    convert: ClassVar[Any]  # takes those, and returns today's object; None for a private class that has no heir
    arguments: tuple[Any, ...]
    _of = None  # an online fit pickled this method of HMM

    def __new__(cls, *arguments: Any) -> _Released:
        record = super().__new__(cls)
        vars(record)["arguments"] = arguments
        return record


class _Reader(pickle.Unpickler):
    is_released = False

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("wonham.") or module.startswith("wonham.errors"):
            return super().find_class(module, name)
        if module.startswith(("wonham.emissions", "wonham.transitions")) and name in _KINDS:
            return _today("class", name=name)
        self.is_released = True
        return type(name, (_Released,), {"convert": _converter(module, name)})


def _converted(loaded: Any) -> Any:
    """Copy by pickling again, which reaches our objects inside any others, and converts the innermost first."""
    buffer, code = io.BytesIO(), list[Any]()

    class Writer(pickle.Pickler):
        def persistent_id(self, one: Any) -> int | None:
            """Classes and functions are handed over as they are, since not all of them can be pickled."""
            if not isinstance(one, type | FunctionType):
                return None
            code.append(one)
            return len(code) - 1

        def reducer_override(self, one: Any) -> Any:
            convert = type(one).convert if isinstance(one, _Released) else None
            return NotImplemented if convert is None else (convert, (vars(one),))

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return code[number]

    Writer(buffer).dump(loaded)
    buffer.seek(0)
    return Reader(buffer).load()


def _today(kind: str, /, **document: Any) -> Any:
    return restore(kind, 1, document)


def _renamed(kind: str, **old_names: str) -> Callable[[State], Any]:
    """Convert an object whose document is its old attributes under new names."""
    return lambda state: _today(kind, **{new: state.get(old) for new, old in old_names.items()})


def _converter(module: str, name: str) -> Callable[[State], Any] | None:
    if module in ("wonham.bayes.dirichlet", "wonham.bayes.gamma", "wonham.bayes.normal"):
        return lambda state: _today("Conjugate", name=name, fields=_public(state))
    key = f"{module.rpartition('.')[2]}.{name}"
    if key in _FROM_ARGUMENTS:
        return lambda state: _FROM_ARGUMENTS[key](*state["arguments"])
    return _FROM_STATE.get(key)


def _public(state: State) -> State:
    return {name: value for name, value in state.items() if name != "arguments" and not name.startswith("_")}


# Models and data.

_KINDS = {
    *("Autoregressive", "Bernoulli", "Beta", "Binomial", "Categorical", "Diffusion", "Events", "Exponential", "Gamma"),
    *("Gaussian", "Joint", "LogNormal", "Mixture", "Multinomial", "MultivariateGaussian", "NegativeBinomial"),
    *("Poisson", "Regression", "Scores", "StudentT", "VonMises", "Weibull", "ZeroInflated"),
    *("Banded", "Fixed", "LeftToRight", "Logit", "PerStep", "Rates", "Ring", "SemiMarkov", "Sparse", "Switched"),
}
_ORIGIN = "backend", "index", "kept", "ids", "has_times", "file", "lines", "unit", "case_matters", "sequence_carry"
_ORIGIN_LAST = "header_guessed", "rows", "zone"


def _process(state: State) -> Any:
    parts = dict(zip(("transition", "emission", "states", "initial", "before"), state["arguments"], strict=True))
    columns = {name: state[name] for name in ("columns", "id_columns", "input_columns", "input_shifts")}
    return _today("Process", **parts, **columns, time_column=None, schedule=state.get("_course"))


def _origin(*fields: Any) -> State:
    origin = dict(zip((*_ORIGIN, *_ORIGIN_LAST), fields, strict=True))
    del origin["sequence_carry"]
    return origin


def _data(state: State) -> Any:
    return _today("Data", **{"origin": {}} | _public(state), labels=state.get("_labels"), roles=None)


def _partitioned(state: State) -> Any:
    """A scan was a list of calls `_read(columns, file, first row, rows)`, one for each partition."""
    calls: list[Any] = [getattr(source, "args", (None,))[0] for source in state["_sources"]]
    if not calls or not all(isinstance(call, partial) and call.func.__name__ == "_read" for call in calls):
        return Partitioned([_lost_frame], Executor())
    columns = calls[0].args[0]
    names: State = {role: [columns.names[key] for key in keys] or None for role, keys in columns.used.items()}
    files, rows = list(dict.fromkeys(call.args[1] for call in calls)), max(call.args[3] for call in calls)
    names["time"] = names["time"] or False
    return _today("Scan", paths=files, missing=columns.spelling.arguments[1], rows=max(rows, 1), sort=False, **names)


def _lost_frame() -> NoReturn:
    raise DataError("The pickle's data was a Dask frame, which it cannot give back. Give the frame to the model again.")


def _sparse_matrix(state: State) -> Any:
    return csr_array((state["data"], state["indices"], state["indptr"]), shape=state["_shape"])


# Results.


def _paths(state: State) -> Any:
    process, data, totals = state["_process"], state["_data"], state.get("_totals")
    if totals is None:
        totals = engine.path_log_probabilities(process.trellis(data), state["_walked"])
    return _today("Paths", process=process, data=data, indices=state["_stored"], log_probabilities=totals)


def _in_partitions(kind: str, state: State) -> Any:
    solved = state["_solved"]
    return _today(kind, process=solved.process, data=solved.data, totals=solved.totals)


def _explained(part: Any) -> Any:
    if isinstance(part, _Released):
        return {"type": type(part).__name__} | {name: _explained(own) for name, own in _public(vars(part)).items()}
    return type(part)(map(_explained, part)) if isinstance(part, list | tuple) else part


# Fits.


def _by_position(path: str) -> str:
    """A number in a path was always a position."""
    name, bracket, index = path.rpartition("[")
    return name + bracket + re.sub(r"(?:^|(?<=[,:]))\s*(-?\d+)\s*(?=[,:\]])", r"#\1", index) if bracket else path


def _settings(settings: _Released, values: Mapping[str, Any], process: Any) -> State:
    fixed, shared, pseudocount, priors = settings.arguments
    fixed, shared = ([paths] if isinstance(paths, str) else list(paths) for paths in (fixed, shared))
    # Sharing one state's entries did nothing, and rates and log-odds were shared only among the moves into one state.
    shared = [path for path in shared if not re.search(r"\[[^:,]*[,\]]", path)]
    if type(process.dynamics).__name__ in ("Logit", "Rates"):
        moves = [key for key in values for path in shared if key.startswith("transition") and key.startswith(path)]
        shared = [path for path in shared if not path.startswith("transition") or "[" in path]
        shared += [f"{key}[:, {state}]" for key in moves for state in range(len(process.states))]
    mappings = {
        name: {_by_position(path): own for path, own in given.items()} if isinstance(given, Mapping) else given
        for name, given in (("pseudocount", pseudocount), ("priors", priors))
    }
    return {"fixed": list(map(_by_position, fixed)), "shared": list(map(_by_position, shared)), **mappings}


def _fit(state: State) -> Any:
    problem, values = state["_problem"], state["_values"]
    outcome = {
        name: state[name] for name in ("model", "log_likelihood", "history", "unused_states", "collapsed_states")
    }
    return _today(
        "Fit",
        **outcome,
        notes=(),
        stop=state["reason"],
        figures={},
        form=problem.process,
        data=problem.data,
        settings=_settings(problem.settings, values, problem.process),
        values=values,
        occupancy=state["_occupancy"],
    )


def _selection(state: State) -> Any:
    fits = state["_fits"]
    collapsed = [count for count, fit in fits.items() if fit.collapsed_states]
    return _today(
        "Selection", **_public(state), fits=fits, held_out=state["_held_out"], collapsed=collapsed, set_aside=[]
    )


def _arrays(statistics: Any) -> Any:
    """An emission's statistics as nested plain tuples."""
    if isinstance(statistics, _Released) and not statistics.arguments:  # a regression's design
        return tuple(vars(statistics)[name] for name in ("centre", "spread", "level", "noise"))
    fields = statistics.arguments if isinstance(statistics, _Released) else statistics
    return tuple(map(_arrays, fields)) if isinstance(fields, list | tuple) else fields


def _online_fit(state: State) -> Any:
    problem, learnt, values = state["_problem"], None, {}
    if state["_point"] is not None:
        values, _, _, _, _, expectations, statistics, *_ = state["_point"].arguments
        sums = dict(zip(("starts", "moves", "ends", "varying"), expectations.arguments, strict=False))
        learnt = {"values": values, "chain_sums": sums, "statistics": _arrays(statistics)}
    settings = _settings(state["_settings"], values, state["_process"])
    return _today(
        "OnlineFit",
        **{name.lstrip("_"): state[name] for name in ("_batch", "_lookahead", "_margin", "n_rows", "log_likelihood")},
        start=HMM._of(state["_process"]),
        retention=state["_kept"],
        fixed=settings["fixed"],
        shared=settings["shared"],
        first_batch=problem and problem.data,
        learnt=learnt,
        pending=[rows.replaced(times=None) for rows in state["_held"]],  # today's keeps only the latest time
        row_form=state["_form"] and state["_form"].replace(", times", ""),
        prediction=state["_given"].arguments[0],
        latest_time=None,
    )


def _bayesian(kind: str, state: State) -> Any:
    kept = _public(state) | {name[1:]: state[name] for name in ("_shares", "_data") if name in state}
    if kind == "GibbsFit":  # less what it had worked out on demand
        kept = {name: kept[name] for name in ("model", "prior", "draws", "interrupted", "data", "shares")}
    return _today(kind, **kept, note="")


def _estimator(state: State) -> Any:
    estimator = HMMEstimator()  # whose defaults stand for the parameters that are new
    estimator.__setstate__({name: value for name, value in state.items() if name != "arguments"})
    return estimator


# By the last part of the released module's path, and the name there.
_FROM_ARGUMENTS: dict[str, Callable[..., Any]] = {
    "component._rebuilt": lambda kind, arguments: _today("Component", kind=kind, arguments=arguments),
    "component.Recipe": lambda kind, arguments, options: _today(
        "Recipe", kind=kind, arguments=arguments, options=options
    ),
    "dynamics.Reach": lambda *fields: fields,
    "origin.Origin": _origin,
    "stream._resumed": lambda process, state: _today("Stream", process=process, state=state),
    "paths.Segment": lambda *fields: _today(
        "Segment", **dict(zip(("start", "stop", "state", "sequence"), fields, strict=True))
    ),
    "fit.Interval": lambda lower, upper: _today("Interval", lower=lower, upper=upper),
    "summary.Summary": lambda text: _today("Summary", text=text),
    "belief.Belief": lambda initial, transition, emission: _today(
        "ParameterDistribution", initial=initial, transition=transition, emission=emission
    ),
}
_ROWS = {"process": "_process", "data": "_data"}
_FROM_STATE: dict[str, Callable[[State], Any]] = {
    "model.HMM": _renamed("HMM", process="_process"),
    "core.Process": _process,
    "matrix.SparseMatrix": _sparse_matrix,
    **dict.fromkeys(["core.Data", "part.Part", "window.Window", "excerpt.Excerpt"], _data),
    "core.Partitioned": _partitioned,
    "sliced.Sliced": _renamed("Sliced", data="_whole", rows="_rows"),
    "laws.Filtered": _renamed("Filtered", **_ROWS, probabilities="_stored", log_likelihoods="_totals"),
    "laws.Smoothed": _renamed("Smoothed", **_ROWS, probabilities="_stored", log_likelihoods="_totals"),
    "paths.Path": _renamed("Path", **_ROWS, indices="_stored", log_probabilities="_totals"),
    "paths.Paths": _paths,
    "forecast.Forecast": _renamed(
        "Forecast",
        process="_process",
        probabilities="_laws",
        past="_past",
        future="_future",
        log_next="_log_next",
        latest="_latest",
        joined="_whole",
    ),
    "simulation.Simulation": _renamed(
        "Simulation", process="_process", rows="_rows", indices="indices", observations="observations", jumps="jumps"
    ),
    "jumps.JumpPath": lambda state: _today(
        "JumpPath", states=state["_names"].names, times=state["times"], indices=state["indices"]
    ),
    **{
        f"partitioned.{kind}": partial(_in_partitions, kind)
        for kind in ("FilteredPartitions", "SmoothedPartitions", "PathPartitions")
    },
    "explanation.Explanation": lambda state: _today("Explanation", blocks=_explained(state["_blocks"])),
    "diagram.Diagram": _renamed("Diagram", process="_process"),
    "report.Report": _renamed("Report", html="html"),
    "fit.Fit": _fit,
    "selection.Selection": _selection,
    "online.OnlineFit": _online_fit,
    "results.VariationalFit": partial(_bayesian, "VariationalFit"),
    "results.GibbsFit": partial(_bayesian, "GibbsFit"),
    "sklearn.HMMEstimator": _estimator,
}
