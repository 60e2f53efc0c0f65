"""The verbs that learn a model from data alone: `fit`, `variational` and `gibbs`; and `load_fit`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Integral
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains import Clusters, Dynamics, Logit, count_states, initial_dynamics
from wonham.common.documents import PathLike
from wonham.common.names import Name, listed
from wonham.common.schema import suggestion
from wonham.data import (
    Data,
    DataLike,
    Partitioned,
    as_data,
    select_observed,
    taking_inputs,
    transformed_for_fit,
    with_numeric_times,
)
from wonham.emissions import Emission, default_family, initial_emission, inputs_named, observed_states, shape_of
from wonham.errors import DataError, ModelError
from wonham.formulas import Formulas
from wonham.inference import Process, nothing_reads, unread_inputs
from wonham.learn import Choices, Fit, Settings, counted, load_result, search_from, to_learn_from
from wonham.model import HMM
from wonham.parameters import (
    MAX_ITERATIONS,
    TOLERANCE,
    Held,
    Recipe,
    Seed,
    Tied,
    generator,
    require_one_order,
    whole_number,
)
lazy from wonham.learn import (
    BayesianOptions,
    GibbsFit,
    OptimiserRun,
    ParameterDistribution,
    VariationalFit,
    conjugate_of,
    fit_gibbs,
    fit_variational,
)

MOST_STATES = 1000

type EmissionLike = type[Emission] | Emission | Recipe | str | Mapping[Any, Any]
"""A family, its name, a family with options or with starting values, or a mapping from columns to those."""


def fit(
    data: DataLike | Partitioned,
    states: int | Iterable[Name] | None = None,
    emission: EmissionLike | None = None,
    *,
    transition: type[Dynamics] | Dynamics | Recipe | ArrayLike | None = None,
    end: bool | str | ArrayLike | None = None,
    formulas: Mapping[str, str] | None = None,
    transform: str | None = None,
    clusters: int | None = None,
    initial: ArrayLike | Name | Mapping[Any, float] = "auto",
    shared: Tied = (),
    fixed: Held = (),
    order_by: str | None = None,
    pseudocount: float | Mapping[str, Any] = 0.0,
    priors: Mapping[str, Any] | None = None,
    effort: float = 1,
    seed: Seed = 0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> Fit:
    """Search for the model of highest likelihood, from the data alone.

    Parameters
    ----------
    data : list, array, frame, Data or partitions
        One sequence of shape (rows,) or (rows, channels), or a `Data` for several.
    states : int or list of names, optional
        How many states there are, up to 1,000, or their names. Labels or a `transition` matrix can stand in for it.
    emission : family or mapping, optional
        A family such as `Gaussian`, one with options such as `Binomial.of(trials=10)`, or a mapping from columns to
        those. By default measurements are Gaussian, and text is categorical.
    transition : kind of chain or matrix, optional
        A kind such as `LeftToRight`, or a (states, states) matrix whose zeros stay zero.
    end : True, "last" or vector, optional
        True learns each state's probability of ending a sequence. With "last", every sequence ends in the last state.
        A vector gives starting values, whose zeros stay zero.
    formulas : mapping, optional
        Paths such as "emission.mean", "transition", "transition[0, 1]", "initial" or "clusters", and the right-hand
        sides that they depend on, such as "temp * terrain + s(hour, period=24) + (1 | animal)". The columns that they
        name become inputs.
    transform : {"log-return", "difference", "log", "steps", "great-circle"}, optional
        Model these in place of the raw values, within each sequence. "steps" makes the columns "step" and "angle" of
        two coordinates, and "great-circle" of a longitude and a latitude. The model remembers it and takes raw values.
    clusters : int, optional
        Fit a mixture of this many models, in which each sequence follows one. `states` and `transition` are then those
        of every cluster, or lists with an entry for each. The model's chain is a `Clusters`.
    initial : str, state, vector or mapping
        How the first state's probabilities are fitted: "auto", "free", "stationary" or "observed". Anything else is
        a known start.
    shared : path or list
        Parameters that have one value for all the states, such as "emission.std". An inner list ties its entries.
    fixed : mapping
        Paths, and the values that they are held at.
    order_by : path, optional
        The parameter that sorts the states. By default it is their mean, or their spread where the means overlap.
    pseudocount : float or mapping
        Added to the expected count behind every probability and rate, or behind those of the paths that it names.
    priors : mapping, optional
        Paths, and SciPy distributions or log-density functions. The fit is then the posterior mode.
    effort : float
        Scales the number of starts, merges and splits that the search tries.
    seed : int, Generator or None
        The seed of the random starts.
    max_iterations : int
        The most iterations of the final run of the optimiser.
    tolerance : float
        That run has converged when an iteration gains less log-likelihood than this.

    Returns
    -------
    Fit
        The best model found, with its criteria and its uncertainty. Ctrl-C returns the best so far.

    Examples
    --------
    >>> fit = wh.fit([1, 0, 2, 1, 9, 11, 10, 12], ["quiet", "busy"], wh.Poisson)
    >>> fit.model.emission.rate.round(1)
    array([ 1. , 10.5])
    """
    specification = Specification.of(**{name: value for name, value in locals().items() if name != "data"})
    rows, shown = specification.read(data)
    process = specification.form(shown)
    if specification.formulas is None:
        _warn_of_unread_inputs(process, shown, stacklevel=3)
    return specification.result(search_from(process, rows, *specification.search_arguments))


class Specification(SimpleNamespace):
    """The arguments of `fit` apart from its data, as attributes, and the steps that they lead to.

    Every verb that searches shares these steps, and so takes whatever `fit` takes.
    """

    @classmethod
    def of(cls, states: Any, emission: Any, **options: Any) -> Self:
        """Fill in the defaults of `fit`. Iterators are read now, since a batch needs them more than once."""
        if unknown := [name for name in options if name not in _DEFAULTS]:
            raise TypeError(f"There is no keyword {unknown[0]!r}.{suggestion(unknown[0], _DEFAULTS)}")
        states = list(islice(states, MOST_STATES + 1)) if isinstance(states, Iterator) else states
        given = cls(states=states, emission=emission, **_DEFAULTS | options)
        given.settings = Settings.of(given.fixed, given.shared, given.pseudocount, given.priors)
        given.formulas = Formulas.of(given.formulas)
        return given

    def read(self, data: Any, can_stream: bool = True) -> tuple[Data | Partitioned, Data]:
        """Return the data to fit, and rows in memory that show its form."""
        if self.formulas is not None:
            data = taking_inputs(data, self.formulas.inputs, ids=self.formulas.ids, are_needed=True)
        if named := inputs_named(self.emission):
            data = taking_inputs(data, named)
        return to_learn_from(
            data, can_stream and getattr(self.transition, "ndim", 0) < 3, self.transform, self.emission
        )

    def form(self, data: Data) -> Process:
        """Return the model that a search of this data sets out from."""
        chain, states = (self.transition, self.states) if self.clusters is None else self._mixture(data)
        process = initial_process(data, states, self.emission, chain, self.end, self.formulas)
        tied = (path for item in self.settings.shared for path in (item if isinstance(item, list) else [item]))
        named = (*self.settings.fixed, *tied, self.order_by, *(self.priors if isinstance(self.priors, Mapping) else ()))
        emission = process.emission.parameterised([str(path).removeprefix("emission.") for path in named])
        if emission is process.emission:
            return process
        return process.with_parts(process.dynamics, emission, process.start.initial)

    def _mixture(self, data: Data) -> tuple[Clusters, int | list[Name]]:
        """Return the chain that `clusters` asks for, and the number or the names of all its states."""
        count, states, chain = whole_number(self.clusters, "clusters", 1, MOST_STATES), self.states, self.transition
        if observed_states(self.emission, data):
            raise ModelError(
                "Each cluster has its own states, so an observation cannot name one. In place of Observed use "
                "Categorical, and hold its probabilities at 0 and 1 with fixed=."
            )
        if count > data.n_sequences and data.sample is None:
            raise DataError(
                f"clusters is {count}, but the data has {counted(data.n_sequences, 'sequence')} to share among them. "
                "Tell the sequences apart with Data.from_sequences or by= (--by)."
            )
        is_listed = np.iterable(states) and not isinstance(states, str)
        states = list(islice(states, MOST_STATES + 1)) if is_listed else [states] * count
        if is_listed and all(isinstance(name, str) for name in states):
            states = [[f"{name} {cluster}" for name in states] for cluster in range(count)]
        is_listed = isinstance(chain, list | tuple | np.ndarray) and all(len(shape_of(one)) != 1 for one in chain)
        chains = list(chain) if is_listed else [chain] * count
        for name, given in (("states", states), ("transition", chains)):
            if len(given) != count:
                raise ModelError(f"clusters is {count}, but {name} has {len(given)} entries. Give one for each.")
        names = [
            _state_names(data.without_labels(), own, None, chain) for own, chain in zip(states, chains, strict=True)
        ]
        total = whole_number(sum(map(len, names)), "The number of states of all the clusters", 1, MOST_STATES)
        chains = [initial_dynamics(chain, data, len(some)) for chain, some in zip(chains, names, strict=True)]
        mixture = Clusters.joining(chains, isinstance(self.initial, str) and self.initial == "free")
        return mixture, [name for some in names for name in some] if all(map(np.iterable, states)) else total

    @property
    def search_arguments(self) -> tuple[Settings, float, np.random.Generator, int, float, Choices]:
        """What `search_from` and `search_each` take after the models and their data."""
        has_transition = self.clusters is None and count_states(self.transition) is not None
        choices = Choices(self.initial, self.order_by, has_transition, self.formulas)
        return self.settings, self.effort, generator(self.seed), self.max_iterations, self.tolerance, choices

    def result(self, run: OptimiserRun) -> Fit:
        """Return the fit that a search has ended in."""
        return Fit(run, HMM._of)


_DEFAULTS: dict[str, Any] = fit.__kwdefaults__ or {}


def load_fit(path: PathLike) -> Fit | Any:
    """Read a fit that `Fit.save` wrote, or the saved result of `fit_each`, `Fit.bootstrap` or `walk_forward`.

    Parameters
    ----------
    path : str or path
        A .json or .toml file.

    Returns
    -------
    Fit
        It has its model, figures, history, notes, summary and table of estimates. It has the standard errors and the
        95% intervals if its summary had them. It has no data, so it refuses other intervals and pictures of the data.

    Examples
    --------
    >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).save("fit.toml")
    >>> wh.load_fit("fit.toml").model.emission.rate.round(1)
    array([4.])
    """
    return load_result(path, HMM._of)


def variational(
    data: DataLike,
    states: int | Iterable[Name] | None = None,
    emission: EmissionLike | None = None,
    *,
    priors: Mapping[str, Any] | ParameterDistribution | None = None,
    transform: str | None = None,
    prune: bool = True,
    order_by: str | None = None,
    start: HMM | None = None,
    effort: float = 1,
    seed: Seed = 0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = 1e-6,
) -> VariationalFit:
    """Approximate the posterior by variational Bayes, and take away the states that the data does not need.

    Parameters
    ----------
    data, states, emission, transform, order_by
        As for `fit`, where `states` is the most to keep. The emission must have a conjugate prior.
    priors : mapping, optional
        The fields of the priors of "initial", "transition" and "emission". What it leaves out is weak. An earlier fit's
        `posterior` serves too.
    prune : bool
        Whether to take states away while that raises the lower bound.
    start : HMM, optional
        A model to set out from, in place of `states`, `emission` and the search.
    effort, seed
        Of the search, as for `fit`.
    max_iterations : int
        The most iterations of the last ascent.
    tolerance : float
        That ascent has converged when an iteration raises the bound by less than this.

    Returns
    -------
    VariationalFit

    Examples
    --------
    >>> fit = wh.variational(([1] * 20 + [10] * 20) * 2, 4, wh.Poisson)
    >>> fit.n_pruned, fit.model.emission.rate.round()
    (2, array([ 1., 10.]))
    """
    options = _bayesian_options(data, states, emission, start, priors, order_by, effort, transform)
    return fit_variational(options, prune, seed, max_iterations, tolerance)


def gibbs(
    data: DataLike,
    states: int | Iterable[Name] | None = None,
    emission: EmissionLike | None = None,
    *,
    priors: Mapping[str, Any] | ParameterDistribution | None = None,
    transform: str | None = None,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    thin: int = 1,
    order_by: str | None = None,
    start: HMM | None = None,
    effort: float = 1,
    seed: Seed = 0,
) -> GibbsFit:
    """Draw from the posterior by Gibbs sampling.

    Parameters
    ----------
    data, states, emission, transform, order_by
        As for `fit`. The emission must have a conjugate prior.
    priors : mapping, optional
        As for `variational`.
    draws : int
        How many draws each chain keeps; at least 4.
    warmup : int
        How many sweeps each chain discards first.
    chains : int
        How many Markov chains to run, up to 1,000. Each sets out from its own search.
    thin : int
        Each chain keeps every `thin`-th sweep.
    start : HMM, optional
        A model to set out from, in place of `states`, `emission` and the searches.
    effort : float
        Of each search, as for `fit`.
    seed : int, Generator or None
        The seed of every draw.

    Returns
    -------
    GibbsFit

    Examples
    --------
    >>> sample = wh.gibbs([1] * 20 + [10] * 20, 2, wh.Poisson, draws=50, warmup=10, chains=2)
    >>> sample.draws["emission.rate"].shape
    (2, 50, 2)
    """
    options = _bayesian_options(data, states, emission, start, priors, order_by, effort, transform)
    return fit_gibbs(options, draws, warmup, chains, thin, seed)


def _bayesian_options(
    data: Any, states: Any, emission: Any, start: Any, priors: Any, order_by: str | None, effort: float, transform: Any
) -> BayesianOptions:
    data = as_data(data).copy()
    if start is None:
        data = transformed_for_fit(data, transform, emission)
        kind = Emission.named(emission) if isinstance(emission, str) else getattr(emission, "kind", emission)
        if isinstance(kind, type):
            conjugate_of(kind)  # before the family finds fault with its options or with the data
        process = initial_process(data, states, emission)
        _warn_of_unread_inputs(process, data, stacklevel=4)
        data = process.observed(data)
    elif not isinstance(start, HMM):
        raise ModelError(f"start must be an HMM, such as a fit's model, not {start!r:.60}.")
    elif states is not None or emission is not None:
        raise ModelError("A start has its own states and emission; leave out states= and emission=.")
    elif order_by is not None:
        raise ModelError("A start keeps the order of its own states; leave out order_by=.")
    elif effort != 1:
        raise ModelError("A start takes the place of the search; leave out effort=.")
    else:
        process = start._process.remembering(data := start._process.with_transform(transform).observed(data))
    return BayesianOptions(process, HMM._of, data, start is None, priors, order_by, effort)


def _warn_of_unread_inputs(process: Process, data: Data, stacklevel: int) -> None:
    """Warn, and do not refuse, if the model reads none of the inputs: it may be the null model of a comparison."""
    if 0 < len(unread := unread_inputs(process, data)) == data.n_inputs:
        warnings.warn(nothing_reads(unread), stacklevel=stacklevel)


def initial_process(
    data: Data, states: Any, emission: Any, transition: Any = None, end: Any = None, formulas: Formulas | None = None
) -> Process:
    """Return the form of model that these arguments of `fit` ask for, with every state alike."""
    data = select_observed(data, emission)
    names = _state_names(data, states, emission, transition)
    of_chain = data = data if formulas is None else data.replaced(formula_inputs=formulas.inputs)
    if formulas is not None and formulas.naming("transition"):  # then the chain reads nothing else
        of_chain = data.replaced(formula_inputs=data.input_columns or ())
        transition = (
            None if transition is Logit or (isinstance(transition, str) and transition == "logit") else transition
        )
    dynamics = initial_dynamics(transition, of_chain, len(names), end)
    family = default_family(data) if emission is None else emission
    neutral = initial_emission(
        family, with_numeric_times(data, getattr(dynamics, "unit", None)), dynamics.emission_rows
    )
    even = None if dynamics.has_own_start else np.full(len(names), 1 / len(names))
    process = Process(dynamics, neutral, names, even, None)
    require_one_order(process.states.names, transition=transition)
    if (suited := dynamics.initial_emission(neutral, data, process.states)) is not neutral:
        process = process.with_parts(dynamics, suited, process.start.initial)
    return process.remembering(data)


def _state_names(data: Data, states: Any, emission: Any, transition: Any) -> list[Name]:
    if np.iterable(states) and not isinstance(states, str):
        names = list(islice(states, MOST_STATES + 1))
        whole_number(len(names), "The number of states", 1, MOST_STATES)
        return names
    if (own := getattr(transition, "state_names", None)) and states in (None, len(own)):
        return _state_names(data, own, emission, transition)
    labels = data.label_names()
    if shown := observed_states(emission, data):
        labels = sorted({*shown, *labels}, key=lambda name: (isinstance(name, str), name))
    if states is None:
        states = len(labels) or count_states(transition)
    if states is None:
        raise ModelError(
            "Say how many states there are with states= (--states 3), or let select() choose (--states 1-5)."
        )
    count = whole_number(states, "states", 1, MOST_STATES)
    if len(labels) > count:
        source = "observations" if shown else "labels"
        raise ModelError(f"states is {count}, but the {source} name {len(labels)}: {listed(labels)}.")
    if all(isinstance(label, Integral) and not isinstance(label, bool) and 0 <= label < count for label in labels):
        return list(range(count))
    spare = (f"state {number}" for number in range(len(labels), 3 * count) if f"state {number}" not in labels)
    return [*labels, *spare][:count]
