"""The bootstrap: fit the model again to many data sets like the one that was observed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.schema import check_keys
from wonham.data import Data, Partitioned, as_table, concatenate_rows
from wonham.errors import DataError, ModelError
from wonham.inference import Process, from_document, owned, refined, to_document
from wonham.learn.batch import refine_each
from wonham.learn.fit_result import BatchResult, Interval
from wonham.learn.matching import matching_order, renumber
from wonham.learn.objective import Objective
from wonham.learn.optimiser import OptimiserRun
from wonham.learn.progress import Progress
from wonham.learn.summary import counted, digits_for, reported_entries
from wonham.learn.uncertainty import by_path
from wonham.parameters import ANGLE, MAX_ITERATIONS, Seed, Values, confidence, generator, one_of, whole_number, wrapped
from wonham.results import simulate
lazy from wonham import show

if TYPE_CHECKING:
    from wonham.learn.fitted import Fit
    from wonham.model import HMM

KINDS = ("parametric", "sequences")
MOST_REPLICATES = 100_000
_MOST_ROWS = 2**27  # of one replicate, in which a sequence of weight w is drawn w times
_TOLERANCE = 1e-6  # nats, which leaves an estimate about a thousandth of a standard error from its optimum


def replicates(process: Process, data: Data | Partitioned, kind: str, random: np.random.Generator) -> Iterator[Data]:
    """Return an endless supply of data sets: drawn from the model, or made of the data's sequences."""
    one_of(kind, "kind", KINDS)
    if not isinstance(data, Data):
        raise DataError("A bootstrap needs the data in memory, not in partitions.")
    copies, weights = _copies(data)
    if kind == "sequences":
        if np.count_nonzero(copies) < 2:
            raise DataError("kind='sequences' needs several sequences. For a single one, use kind='parametric'.")
        total, resampled = int(copies.sum()), data.replaced
        return (resampled(weights=weights * random.multinomial(total, copies / total)) for _ in count())
    shown = process.emission.known_states(data)
    has_sets = shown is not None and ((shown == len(process.states)) & ~_gaps(data)[:, 0]).any()
    if has_sets or process.known_states(data)[1] is not None:
        raise DataError("A model does not say when a state is known only in part. Use kind='sequences'.")
    if (rows := copies @ data.lengths) > _MOST_ROWS:
        raise DataError(
            f"With its weights the data has {rows:,.0f} rows, and a parametric bootstrap draws at most {_MOST_ROWS:,}."
        )
    if (copies != 1).any():
        chosen = np.repeat(np.arange(data.n_sequences), copies.astype(np.int64))
        data = data.take(chosen).replaced(weights=None if (weights == 1).all() else weights[chosen], keys=None)
    is_open_ended = process.dynamics.end is not None or process.dynamics.is_continuous
    return (_drawn_in_turn if is_open_ended else _drawn_at_once)(process, data, random)


def _copies(data: Data) -> tuple[Array, Array]:
    """Return how many sequences each one stands for, and the weight of each of those. Whole weights count copies."""
    weights: Array = (data.lengths > 0) * (1.0 if data.weights is None else data.weights)
    return (1.0 * (weights > 0), weights) if (weights % 1).any() else (weights, np.ones(len(weights)))


def _drawn_at_once(process: Process, data: Data, random: np.random.Generator) -> Iterator[Data]:
    """Draw new observations for the data's rows. Their states are paths of the posterior given no observations."""
    emission, bounds = process.emission, data.offsets.tolist()
    blank = data.without_labels().replaced(values=np.full(data.values.shape, np.nan), levels=(None,) * len(data.levels))
    trellis, gaps = refined(process, blank).trellis(blank), _gaps(data)
    # An emission that looks back must begin afresh in each sequence.
    spans = list(map(slice, bounds, bounds[1:])) if emission.lookback else [slice(None)]
    parts = [(span, blank.bare_rows(span)) for span in spans]
    while True:
        path = owned(trellis.chain, engine.sample_paths(trellis, 1, random)[0])
        drawn = np.concatenate([emission.simulate(path[span], random, rows) for span, rows in parts])
        yield _observing(process, data, gaps, drawn, path)


def _drawn_in_turn(process: Process, data: Data, random: np.random.Generator) -> Iterator[Data]:
    """Simulate each sequence alone, since the model may decide when it ends, or at what times it is seen."""
    ends = process.dynamics.end is not None
    parts = [(part := data[number], _gaps(part)) for number in range(data.n_sequences)]
    while True:
        blocks, have_ended = [], []
        for part, gaps in parts:
            is_timed = not ends or part.inputs is not None
            # It lasts as long as the model says, but one that was still running is seen for no longer than it was.
            most = part.n_rows if is_timed or not part.ends else 100 * int(data.lengths.max())
            if not is_timed:
                drawn = simulate(process, most, random, None, None)
            else:
                inputs: Any = part.inputs
                if part.input_columns is not None and inputs is not None:
                    inputs = dict(zip(part.input_columns, inputs.reshape(len(inputs), -1).T, strict=True))
                drawn = simulate(process, most, random, part.times, inputs)
            have_ended.append(len(drawn.indices) < most)
            # Rows beyond the sequence's own are like its last.
            like = np.minimum(np.arange(len(drawn.indices)), part.n_rows - 1)
            rows = part.bare_rows(like).replaced(times=drawn.data.times)
            blocks.append(_observing(process, rows, gaps[like], drawn.observations, drawn.indices))
        whole = concatenate_rows(blocks).cut([block.n_rows for block in blocks])
        yield whole.replaced(weights=data.weights, ended=np.array(have_ended) if ends else None)


def _gaps(data: Data) -> Array:
    """Flag the missing values, as (rows, channels)."""
    columns = zip(data.values.T, data.levels, strict=True)
    return np.column_stack([codes != codes if levels is None else codes == len(levels) for codes, levels in columns])


def _observing(process: Process, data: Data, gaps: Array, observations: Array, path: IntArray) -> Data:
    """Put new observations and states in the data's rows. What was missing or had no label stays so."""
    values, levels = as_table(observations)
    if gaps.any():
        values = np.where(gaps, [np.nan if names is None else len(names) for names in levels], values)
    changes: dict[str, Any] = {"values": values, "levels": levels, "moments": None}
    if (labels := data.label_codes(states := process.states)) is not None:
        changes["_labels"] = np.where(labels < len(states), path, len(states))[:, None], (states.names,)
    return data.replaced(**changes)


def bootstrap(fit: "Fit", n: int, kind: str, seed: Seed) -> Bootstrap:
    """Refit from the fit's own estimates, under its restrictions and priors. This is `Fit.bootstrap`."""
    n, process, data = whole_number(n, "n", 2, MOST_REPLICATES), fit.model._process, fit._rows("A bootstrap")
    problems = ((process, sample) for sample in islice(replicates(process, data, kind, generator(seed)), n))
    # The settings already hold a start that was known or derived, and under "auto" one that is left out stays out.
    initial = "auto" if process.start.initial is None else "free"
    outcomes = refine_each(problems, fit._settings, initial, MAX_ITERATIONS, _TOLERANCE)
    models, found, errors = [], [], []
    with Progress("Bootstrap", "; interrupt to keep those that are done") as progress, suppress(KeyboardInterrupt):
        for outcome in progress.counting(outcomes, n):
            if not isinstance(outcome, OptimiserRun):
                errors.append(outcome)
                continue
            renumber(outcome, matching_order(outcome, process), is_start_derived=data.n_sequences == 1)
            model = fit.model._of(outcome.objective.process_at(outcome.point))
            found.append(_estimates(outcome.objective, outcome.point.values))
            models.append(model)
    if len(models) < 2:
        raise errors[0] if errors else KeyboardInterrupt
    if errors:
        warnings.warn(f"{len(errors):,} of {n:,} replicates could not be fitted. The first: {errors[0]}", stacklevel=3)
    objective = fit._objective
    estimates = _estimates(objective, fit._values)
    draws = {path: np.array([one[path] for one in found[: len(models)]]) for path in estimates}
    for path, (key, _) in objective.paths.parts.items():
        if objective.blocks[key].domain is ANGLE:  # on the turn of the circle that is nearest the estimate
            draws[path] = estimates[path] + wrapped(draws[path] - estimates[path])
    entries = reported_entries(objective, estimates)
    labels = [objective.paths.label(path, at) for path in entries for at in np.argwhere(entries[path]).tolist()]
    return Bootstrap(fit.model, models, kind, len(errors), estimates, draws, entries, labels)


def _estimates(objective: Objective, values: Values) -> Values:
    return by_path(objective, values, objective.process.dynamics.derived(values))


class Bootstrap(BatchResult):
    """The models that a bootstrap fitted, and the uncertainty that their spread shows. `Fit.bootstrap` returns one.

    Its table is that of `Fit.to_frame`, with the bootstrap's standard errors and 95% limits.

    Examples
    --------
    >>> sample = wh.fit([1, 0, 2, 1, 9, 11, 10, 12] * 3, 2, wh.Poisson).bootstrap(20, seed=0)
    >>> len(sample.models), sample.kind, sample.n_failed
    (20, 'parametric', 0)
    """

    _kind = "Bootstrap"
    _attributes = "model", "models", "kind", "n_failed", "_estimates", "_draws", "_entries", "_labels"

    model: "HMM"
    """The model that was fitted to the data."""
    models: "tuple[HMM, ...]"
    """The model of each replicate, with its states matched to those of `model`."""
    kind: str
    """How the replicates were made: "parametric" or "sequences"."""
    n_failed: int
    """The number of replicates that could not be fitted, and are left out."""
    _estimates: Values
    _draws: Values  # by path, with a leading axis of replicates
    _entries: dict[str, Array]  # those that have a row in a table
    _labels: list[str]  # of those rows

    def __init__(self, model: "HMM", models: Any, kind: str, n_failed: int, *tables: Any) -> None:
        vars(self).update(zip(self._attributes, (model, tuple(models), kind, n_failed, *tables), strict=True))

    def _errors(self) -> Values:
        with np.errstate(invalid="ignore", over="ignore"):
            deviations = {path: np.where(draws == draws[0], 0, draws - draws[0]) for path, draws in self._draws.items()}
            return {path: frozen(np.asarray(amounts.std(axis=0, ddof=1))) for path, amounts in deviations.items()}

    def _limits(self, level: float) -> list[Values]:
        """Return the order statistics just outside the two quantiles."""
        rank = int((1 - confidence(level)) / 2 * (len(self.models) - 1))
        ordered = {path: np.sort(draws, axis=0) for path, draws in self._draws.items()}
        return [{path: frozen(np.array(draws[at])) for path, draws in ordered.items()} for at in (rank, -1 - rank)]

    def standard_errors(self) -> dict[str, FloatArray]:
        """Return the standard deviation of each parameter over the replicates.

        Returns
        -------
        dict of str to ndarray
            For each parameter's path, an array of its shape. Fixed entries have 0.

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).bootstrap(50, seed=0).standard_errors()["emission.rate"].round()
        array([1.])
        """
        return self.model._process.dynamics.shown(self._errors())

    def intervals(self, level: float = 0.95) -> dict[str, Interval]:
        """Return percentile intervals for the parameters.

        Parameters
        ----------
        level : float
            The confidence level, between 0 and 1.

        Returns
        -------
        dict of str to Interval
            For each parameter's path, the lower and the upper limits, each of its shape.

        Examples
        --------
        >>> lower, upper = wh.fit([3, 5, 4, 4], 1, wh.Poisson).bootstrap(50, seed=0).intervals(0.9)["emission.rate"]
        >>> bool(lower < 4 < upper)
        True
        """
        lower, upper = map(self.model._process.dynamics.shown, self._limits(level))
        return {path: Interval(lower[path], upper[path]) for path in lower}

    def _columns(self) -> dict[str, Any]:
        tables = self._estimates, self._errors(), *self._limits(0.95)
        cells = (np.concatenate([table[path][flags] for path, flags in self._entries.items()]) for table in tables)
        return {"parameter": self._labels} | dict(zip(("estimate", "std_error", "lower", "upper"), cells, strict=True))

    def _spelt_columns(self) -> dict[str, Any]:
        """Give numbers their significant digits, since fixed decimals would show a small parameter as 0."""
        labels, *numbers = (columns := self._columns()).values()
        digits = [max(5, digits_for(estimate, error)) for estimate, error in zip(*numbers[:2], strict=True)]
        cells = ([f"{value:.{count}g}" for value, count in zip(column, digits, strict=True)] for column in numbers)
        return dict(zip(columns, (labels, *cells), strict=True))

    def _shown(self, columns: dict[str, Any] | None = None) -> tuple[str, int, Callable[[Array], Any]]:
        return super()._shown(self._spelt_columns())

    def __str__(self) -> str:
        return f"{self._heading()}\n\n{show.text_table(list(self._spelt_columns().items()))}"

    def _contents(self) -> dict[str, Any]:
        models = [to_document(model._process) for model in self.models]
        return self._document() | {"model": to_document(self.model._process), "models": models}

    @classmethod
    def _from_contents(cls, document: dict[str, Any], as_model: Callable[[Process], "HMM"]) -> Self:
        keys = [name.lstrip("_") for name in cls._attributes]
        check_keys(document, keys, keys, "a bootstrap")
        one_of(document["kind"], "kind", KINDS)
        tables = [
            {path: frozen(np.array(array, kind)) for path, array in document[name].items()}
            for name, kind in (("estimates", np.float64), ("draws", np.float64), ("entries", np.bool_))
        ]
        model, *models = (as_model(from_document(one)) for one in [document["model"], *document["models"]])
        if any(draws.shape[:1] != (len(models),) for draws in tables[1].values()) or len(models) < 2:
            raise ModelError("A bootstrap needs two models or more, and a draw of each parameter for each.")
        failed = whole_number(document["n_failed"], "n_failed", 0, MOST_REPLICATES)
        loaded = cls(model, models, document["kind"], failed, *tables, list(map(str, document["labels"])))
        if len(set(map(len, loaded._columns().values()))) > 1:
            raise ModelError("The labels and the estimates of this bootstrap differ in number.")
        return loaded

    def _heading(self) -> str:
        failed = f"; {self.n_failed:,} more could not be fitted" * bool(self.n_failed)
        return f"Bootstrap of {counted(len(self.models), 'replicate')}, of the kind {self.kind!r}{failed}"
