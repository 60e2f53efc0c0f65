"""The hidden Markov model and its verbs. Those that learn or draw import their code when first called."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, overload

from numpy.typing import ArrayLike
lazy from scipy.sparse import sparray, spmatrix

from wonham.chains import Dynamics, dynamics_of
from wonham.common.arrays import FloatArray, Immutable
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.names import Name, listed
from wonham.common.pickling import Pickled
from wonham.common.schema import naming
from wonham.common.tensors import untraced
from wonham.data import DataLike, Observations
from wonham.emissions import Emission
from wonham.inference import (
    Process,
    at_inputs,
    from_document,
    memberships,
    refined,
    skips_transient_states,
    to_document,
    with_default_start,
)
from wonham.parameters import MAX_ITERATIONS, TOLERANCE, Held, Seed, Tied, generator, one_of, require_one_order
from wonham.results import (
    Filtered,
    Forecast,
    Path,
    Paths,
    Simulation,
    Smoothed,
    States,
    Stream,
    Wait,
    best_paths,
    forecast,
    infer,
    log_likelihood,
    residuals,
    sample_paths,
    simulate,
    wait_from_start,
)
lazy from wonham.learn import Fit, OnlineFit, fit_from
lazy from wonham.results import Alarm, Streams, calibrated_alarm
lazy from wonham.show import Diagram, Explanation, Picture, Report, explanation_of, model_card, plot_model

type Start = ArrayLike | Name | Mapping[Any, float]


class HMM(Immutable, Pickled):
    """A hidden Markov model: a chain of K hidden states, each of which emits an observation.

    A model never changes. Its methods answer questions about data, and `fit` returns a new model.

    Parameters
    ----------
    transition : array_like of shape (K, K), or a kind of chain
        `transition[i, j]` is the probability of moving from state i to state j. It may also be a SciPy sparse matrix,
        a stack with a matrix for each row, or a chain such as `Rates`, `Logit` or `SemiMarkov`.
    emission : emission
        The distribution of an observation in each state, such as `Gaussian` or `Categorical`.
    initial : array_like of shape (K,), a state's name, or a mapping from names to probabilities, optional
        The distribution of the state at the first observation. By default it is the stationary distribution. A chain
        with transient states starts by default in the one that leads to all the others.
    before : the same, optional
        The distribution one transition before the first observation, in place of `initial`.
    end : array_like of shape (K,), optional
        Each state's probability of ending the sequence. It sums to 1 with the state's row of `transition`.
    states : list of str or int, optional
        The states' names. By default they are 0, 1, 2 and so on.
    transform : {"log-return", "difference", "log", "steps", "great-circle"}, optional
        What turns raw values into those that the emission observes, as in `wonham.fit`.

    Examples
    --------
    >>> market = wh.HMM([[0.98, 0.02], [0.05, 0.95]], wh.Gaussian(mean=0, std=[1, 3]), states=["calm", "wild"])
    >>> market.viterbi([0.3, -0.5, 0.1, 6.1, -4.0]).states.tolist()
    ['calm', 'calm', 'calm', 'wild', 'wild']
    """

    _kind = "HMM"
    _process: Process

    def __init__(
        self,
        transition: ArrayLike | sparray | spmatrix | Dynamics,
        emission: Emission,
        *,
        initial: Start | None = None,
        before: Start | None = None,
        end: ArrayLike | None = None,
        states: Iterable[Name] | None = None,
        transform: str | None = None,
    ) -> None:
        process = Process(dynamics_of(transition, end), emission, states, initial, before)
        vars(self).update(_process=with_default_start(process).with_transform(transform))
        require_one_order(self.states, transition=transition, end=end, emission=emission)

    @classmethod
    def _of(cls, process: Process) -> HMM:
        model = cls.__new__(cls)
        vars(model).update(_process=process)
        return model

    @property
    def transition(self) -> Any:
        """The (K, K) matrix of transition probabilities, or the kind of chain that was given.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.transition.tolist()
        [[0.9, 0.1], [0.2, 0.8]]
        """
        return self._process.dynamics.public

    @property
    def emission(self) -> Any:
        """The emission, whose parameters are its attributes.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.emission.mean
        array([0., 3.])
        """
        return self._process.emission.public

    @property
    def initial(self) -> FloatArray | None:
        """The (K,) distribution of the state at the first observation, or None if that depends on the inputs.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.initial
        array([0.7, 0.2, 0.1])
        """
        return self._process.initial

    @property
    def end(self) -> FloatArray | None:
        """Each state's probability of ending the sequence, of shape (K,), or None if the model has no ends.

        Examples
        --------
        >>> wh.HMM([[0.9]], wh.Poisson([2]), end=[0.1]).end
        array([0.1])
        """
        return self._process.dynamics.end

    @property
    def states(self) -> tuple[Name, ...]:
        """The states' names, in the order of every result's columns.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.states
        ('sunny', 'rainy', 'foggy')
        """
        return self._process.states.names

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns that the model was fitted to, which it picks by name from a frame or a file. None for an array.

        Examples
        --------
        >>> import polars as pl
        >>> frame = pl.DataFrame({"day": range(6), "load": [1.0, 1.2, 5.1, 4.9, 1.1, 0.8], "heat": [3, 4, 9, 8, 5, 3]})
        >>> wh.fit(frame.select("load"), 1).model.columns
        ('load',)
        """
        return self._process.columns

    @property
    def input_columns(self) -> tuple[str, ...] | None:
        """The names of the inputs that the model reads, or None if they have no names.

        Examples
        --------
        >>> emission = wh.Regression(intercept=[0], coefficients=[[2]], std=1, inputs=["heat"])
        >>> wh.HMM([[1]], emission).input_columns
        ('heat',)
        """
        return self._process.input_columns

    @property
    def time_column(self) -> str | None:
        """The column that was the time in the data that the model was fitted to, or None.

        A column of that name is the time in any other frame or file too.

        Examples
        --------
        >>> import polars as pl
        >>> frame = pl.DataFrame({"day": range(6), "load": [1.0, 1.2, 5.1, 4.9, 1.1, 0.8], "heat": [3, 4, 9, 8, 5, 3]})
        >>> wh.fit(wh.Data.from_frame(frame, columns="load", time="day"), 1).model.time_column
        'day'
        """
        return self._process.time_column

    @property
    def transform(self) -> str | None:
        """The transform that every verb applies to raw values, or None. Forecasts and simulations are of its results.

        Examples
        --------
        >>> wh.fit([100, 101, 99, 103, 102], 1, transform="log-return").model.transform
        'log-return'
        """
        return self._process.transform

    def without_shifts(self) -> HMM:
        """The same model, for inputs that are already in the rows that they act on.

        A model fitted to `Data.shift_inputs` otherwise refuses data that is not shifted alike.

        Returns
        -------
        HMM

        Examples
        --------
        >>> data = wh.Data([None, 1.9, 4.1, 6.0, 8.2], inputs=[1, 2, 3, 4, 5]).shift_inputs()
        >>> model = wh.fit(data, 1, wh.Regression).model
        >>> model.without_shifts().forecast(steps=1, inputs=[5]).mean.round()
        array([10.])
        """
        return HMM._of(self._process.without_shifts())

    def at(self, inputs: Any = None, /, **named: Any) -> HMM:
        """The plain model of someone whose inputs stay at these values.

        Parameters
        ----------
        inputs : mapping, row of a frame, or list
            A value for each input that the model reads. A list has the order of `input_columns`. Random intercepts are
            0 unless their id is given.
        **named
            The same, as keywords.

        Returns
        -------
        HMM
            Its parameters depend on no inputs.

        Examples
        --------
        >>> chain = wh.Logit([[0, -2], [-2, 0]], [[0, 1], [0, 0]], inputs=["heat"])
        >>> wh.HMM(chain, wh.Poisson([1, 5])).at({"heat": 2}).transition.round(2)
        array([[0.5 , 0.5 ],
               [0.12, 0.88]])
        """
        return HMM._of(at_inputs(self._process, inputs, named))

    @overload
    def log_likelihood(self, data: DataLike, per: None = None) -> float: ...
    @overload
    def log_likelihood(self, data: DataLike, per: Literal["sequence", "step"]) -> FloatArray: ...
    @untraced
    def log_likelihood(self, data: DataLike, per: str | None = None) -> float | FloatArray:
        """The logarithm of the probability, or the density, of the data.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.
        per : {None, "sequence", "step"}
            One total, a value for each sequence, or a value for each row given the rows before it. Only the total is
            weighted by the sequences' weights.

        Returns
        -------
        float, or ndarray of shape (sequences,) or (T,)
            Minus infinity where the data is impossible.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> round(weather.log_likelihood(["dirty", "clean"]), 4)
        -1.9498
        """
        return log_likelihood(self._process, data, per)

    @untraced
    def filter(self, data: DataLike) -> Filtered:
        """The probability of each state at each row, given the rows up to that one.

        This is the forward algorithm, or the discrete Wonham filter.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.

        Returns
        -------
        Filtered
            Its `probabilities` have the shape (T, K).

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.filter([0.1, 2.8]).probabilities.round(2).tolist()
        [[0.99, 0.01], [0.15, 0.85]]
        """
        return infer(Filtered, self._process, data)

    @untraced
    def smooth(self, data: DataLike) -> Smoothed:
        """The probability of each state at each row, given the whole sequence.

        This is the forward-backward algorithm.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.

        Returns
        -------
        Smoothed
            Its `probabilities` have the shape (T, K).

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.smooth([0.1, 2.8]).probabilities.round(2).tolist()
        [[0.95, 0.05], [0.15, 0.85]]
        """
        return infer(Smoothed, self._process, data)

    @untraced
    def viterbi(self, data: DataLike) -> Path:
        """The likeliest path through the states.

        Of paths that tie, it is the one whose state is lowest at the last row where they differ.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.

        Returns
        -------
        Path
            Its `states` have the shape (T,).

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.viterbi(["dirty", "dirty", "clean", "clean"]).states.tolist()
        ['rainy', 'rainy', 'sunny', 'sunny']
        """
        return infer(Path, self._process, data)

    @untraced
    def best_paths(self, data: DataLike, k: int) -> Paths | tuple[Paths, ...]:
        """The k likeliest paths in order, or all the possible ones if they are fewer.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.
        k : int
            How many paths to find.

        Returns
        -------
        Paths
            Its `states` have the shape (T, k). Several sequences give a tuple with the paths of each.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> [path.indices.tolist() for path in model.best_paths([0.1, 2.8], 2)]
        [[0, 1], [0, 0]]
        """
        return best_paths(self._process, self._process.observed(data).copy(), k)

    @untraced
    def sample_paths(self, data: DataLike, n: int, *, seed: Seed = None) -> Paths:
        """Independent draws of the whole path, given the data.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.
        n : int
            How many paths to draw.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.

        Returns
        -------
        Paths
            Its `states` have the shape (T, n).

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.sample_paths([0.1, 2.8, 3.1], 100, seed=0).states.shape
        (3, 100)
        """
        data = self._process.observed(data).copy()
        return sample_paths(refined(self._process, data), data, n, generator(seed))

    @untraced
    def forecast(
        self,
        data: DataLike | None = None,
        *,
        steps: int,
        times: ArrayLike | None = None,
        inputs: Observations | Mapping[str, Observations] | None = None,
    ) -> Forecast:
        """The distribution of the states and the observations that follow the data.

        Parameters
        ----------
        data : array_like, series, frame or Data, optional
            What has been seen. Without it, the forecast's first row is the sequence's first.
        steps : int
            How many rows to look ahead.
        times, inputs : array_like with a row for each step, optional
            Those of the rows to come, for a model that reads them.

        Returns
        -------
        Forecast
            Its `probabilities` have the shape (steps, K).

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.forecast([0.1, 2.8, 3.1], steps=2).mean.round(1)
        array([2.4, 2. ])
        """
        return forecast(self._process, None if data is None else self._process.observed(data), steps, times, inputs)

    @untraced
    def memberships(self, data: DataLike) -> FloatArray:
        """The probability that each sequence belongs to each cluster of a mixture.

        In a chain other than `Clusters`, the clusters are the groups of states between which there are no moves.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.

        Returns
        -------
        ndarray of shape (sequences, clusters)

        Examples
        --------
        >>> data = wh.Data.from_sequences([[1, 0, 2], [9, 11, 8], [0, 1, 1]])
        >>> wh.fit(data, 1, wh.Poisson, clusters=2).model.memberships(data).round().tolist()
        [[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]]
        """
        return memberships(self._process, self._process.observed(data))

    @untraced
    def residuals(self, data: DataLike, *, given: str = "past") -> FloatArray:
        """Normal pseudo-residuals, which are standard normal if the model is right.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.
        given : {"past", "others"}
            Whether an observation is set against its distribution given the earlier rows, or given all the others.

        Returns
        -------
        ndarray of shape (T,) or (T, channels)
            NaN where the observation is missing.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Gaussian([10], [2])).residuals([12, 6]).round(2)
        array([ 1., -2.])
        """
        one_of(given, "given", ("past", "others"))
        data = self._process.observed(data)
        laws = self.filter(data).predicted
        return residuals(self._process, data, laws, None if given == "past" else self.smooth(data).log_beta)

    def simulate(
        self,
        length: int,
        *,
        seed: Seed = None,
        times: ArrayLike | None = None,
        inputs: Observations | Mapping[str, Observations] | None = None,
    ) -> Simulation:
        """Draw a sequence of states and observations.

        Parameters
        ----------
        length : int
            The number of rows. With end probabilities the sequence may stop sooner.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.
        times, inputs : array_like with a row for each step, optional
            For a model that reads them.

        Returns
        -------
        Simulation
            With `observations` and `states`.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.simulate(100, seed=0).observations.shape
        (100,)
        """
        return simulate(self._process, length, generator(seed), times, inputs)

    def explain(
        self, data: DataLike, of: str = "filter", *, steps: int | Iterable[int] | None = None, digits: int = 5
    ) -> Explanation:
        """A calculation written out step by step, with the numbers put into its formulas.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One short sequence.
        of : {"filter", "forward", "backward", "smooth", "viterbi", "baum-welch"}
            The calculation.
        steps : int or list of int, optional
            The steps to write out, counting from 1.
        digits : int
            The precision of the numbers shown.

        Returns
        -------
        Explanation
            It prints as text, and has Markdown, HTML and LaTeX forms.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> "0.259" in weather.explain(["dirty"], digits=3).to_text()
        True
        """
        return explanation_of(self._process, self._process.observed(data), of, steps, digits)

    def stream(self, lag: int = 0) -> Stream:
        """A filter for a live feed, which takes one observation at a time.

        Parameters
        ----------
        lag : int
            If above 0, the stream also smooths the state that many steps back.

        Returns
        -------
        Stream

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> live = model.stream()
        >>> live.update(0.1).round(2)
        array([0.99, 0.01])
        """
        return Stream(self._process, lag)

    def streams(self, lag: int = 0) -> Streams:
        """A fleet of streams, with one for each id, which is saved in one file.

        Parameters
        ----------
        lag : int
            As for `stream`.

        Returns
        -------
        Streams

        Examples
        --------
        >>> fleet = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1)).streams()
        >>> fleet["pump"].update(0.1).round(2)
        array([0.99, 0.01])
        """
        return Streams(self._process, lag)

    @untraced
    def alarm(
        self, states: States | None = None, *, run_length: float, normal: DataLike | None = None, seed: Seed = 0
    ) -> Alarm:
        """A threshold that gives false alarms as seldom as you ask, and finds a fault as soon as that allows.

        Parameters
        ----------
        states : name or list of names, optional
            The faulty states, on whose probability it fires. Without them it fires on a row that surprises the model.
        run_length : float
            The mean number of rows between false alarms.
        normal : array_like, series, frame or Data, optional
            Data with no fault, that the model was not fitted to, and if possible of 20 run lengths or more. Without it
            the threshold is found by simulating the model, and is only as right as the model is.
        seed : int, numpy.random.Generator or None
            The seed of the simulations.

        Returns
        -------
        Alarm
            With `threshold`, `delay`, `detect(data)` and `stream()`.

        Examples
        --------
        >>> model = wh.HMM([[0.999, 0.001], [0, 1]], wh.Gaussian([0, 2], 1), states=["sound", "worn"])
        >>> model.alarm("worn", run_length=100).detect([0.1, -0.4, 0.3, 2.2, 2.0])
        array([4])
        """
        return calibrated_alarm(self._process, states, run_length, normal, seed)

    def stationary(self) -> FloatArray:
        """The distribution of the state that a transition leaves unchanged.

        With end probabilities, it is that of the rows of the matrix scaled to sum to 1.

        Returns
        -------
        ndarray of shape (K,)

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.stationary().round(2)
        array([0.67, 0.33])
        """
        return self._process.dynamics.stationary(self._process.states)

    def expected_durations(self) -> FloatArray:
        """The mean length of a visit to each state, in rows or, in continuous time, in units of time.

        Returns
        -------
        ndarray of shape (K,)
            Infinite for a state that is never left.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.expected_durations()
        array([10.,  5.])
        """
        return self._process.dynamics.expected_durations()

    def time_to(self, states: States | None = None, *, start: Start | None = None) -> Wait:
        """The distribution of the wait from a sequence's first row until the chain is in one of these states.

        For the wait after some data, use `time_to` of the result of `filter`, or of a stream.

        Parameters
        ----------
        states : name or list of names, optional
            The states to wait for. "end" is the end of the sequence, which is also the default.
        start : a state's name, or probabilities as for `initial`, optional
            Where the chain is now, in place of the model's start.

        Returns
        -------
        Wait
            With `mean`, `quantile(q)` and `probability(within=)`.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1), states=["calm", "wild"])
        >>> round(model.time_to("wild", start="calm").mean, 2)
        10.0
        """
        return wait_from_start(self._process if start is None else self._process.starting_from(start), states)

    def fit(
        self,
        data: DataLike,
        *,
        formulas: Mapping[str, str] | None = None,
        initial: Start = "auto",
        fixed: Held = (),
        shared: Tied = (),
        pseudocount: float | Mapping[str, Any] = 0.0,
        priors: Mapping[str, Any] | None = None,
        transform: str | None = None,
        method: str = "auto",
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
    ) -> Fit:
        """Fit the parameters to data, from this model to the nearest optimum of the likelihood.

        The states keep their names and order, and zeros stay zero. To search from the data alone, use `wonham.fit`.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.
        formulas : mapping, optional
            Formulas to add to the model, as in `wonham.fit`. Their effects start from 0.
        initial : "auto", "free", "stationary", "observed", or a known state or distribution
            How the start is fitted, as in `wonham.fit`. Under "auto", a stationary start stays stationary.
        fixed : str, list of str, or mapping from paths to values
            Parameters to hold at their present values or at those given, such as "emission.std" or "transition[0, 1]".
        shared : str or list
            Parameters that have one value for all the states. An inner list ties its entries to one another.
        pseudocount : float, or mapping from paths to floats or arrays
            Added to the expected count behind each probability and rate.
        priors : mapping from paths to SciPy distributions or log-density functions, optional
            With these, the fit is the posterior mode.
        transform : str, optional
            As in `wonham.fit`, for a model that has none yet.
        method : {"auto", "em", "quasi-newton"}
            "em" is plain Baum-Welch. "auto" accelerates it, and uses quasi-Newton steps where it has no closed form.
        max_iterations : int
            The most iterations to take.
        tolerance : float
            The fit stops when an iteration gains less than this in log-likelihood.

        Returns
        -------
        Fit
            With the fitted `model`, its criteria and its standard errors.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> y = model.simulate(2000, seed=0).observations + 1
        >>> model.fit(y, shared="emission.std").model.emission.mean.round()
        array([1., 4.])
        """
        run = fit_from(
            self._process.with_transform(transform),
            data,
            formulas=formulas,
            initial=initial,
            fixed=fixed,
            shared=shared,
            pseudocount=pseudocount,
            priors=priors,
            method=method,
            max_iterations=max_iterations,
            tolerance=tolerance,
        )
        return Fit(run, HMM._of)

    def online(
        self,
        half_life: float | None = None,
        *,
        batch: int = 200,
        lookahead: int = 50,
        fixed: Held = (),
        shared: Tied = (),
    ) -> OnlineFit:
        """Learn from a live feed by online EM, starting from this model.

        Parameters
        ----------
        half_life : float, optional
            The number of rows over which a row's weight halves. By default nothing is forgotten.
        batch : int
            The number of rows between two changes of the model.
        lookahead : int
            How many later rows are in view when a batch's states are judged.
        fixed, shared
            As in `fit`.

        Returns
        -------
        OnlineFit
            Give it rows with `update`, and read its `model` at any time.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> live = model.online(half_life=1000)
        >>> live.update(model.simulate(3000, seed=0).observations + 1)
        >>> live.model.emission.mean.round()
        array([1., 4.])
        """
        return OnlineFit(self._process, HMM._of, half_life, batch, lookahead, fixed, shared)

    def plot(
        self,
        data: DataLike | None = None,
        kind: str | None = None,
        *,
        rows: slice | None = None,
        channels: Name | Iterable[Name] | None = None,
    ) -> Picture:
        """Draw the data with its states, or the model alone. It needs Matplotlib.

        Parameters
        ----------
        data : array_like, series, frame or Data, optional
            Without it, the picture is the state diagram.
        kind : {"series", "trellis", "densities", "residuals", "diagram"}, optional
            With data, the default is "series".
        rows : slice, optional
            The part of the data to show.
        channels : name, number or list of those, optional
            The channels to show.

        Returns
        -------
        Picture
            A Matplotlib figure.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.plot([0.1, 2.8, 3.1]).save("states.png")
        """
        return plot_model(self, data, kind, rows, channels)

    def diagram(self) -> Diagram:
        """The state diagram.

        Returns
        -------
        Diagram
            It can be drawn, or written as DOT or Mermaid.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.diagram().to_dot().startswith("digraph")
        True
        """
        return Diagram(self._process)

    def report(self, data: DataLike, *, title: str = "Hidden Markov model") -> Report:
        """One HTML page with the model, pictures of the data, its segments and diagnostics.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.
        title : str
            The page's heading.

        Returns
        -------
        Report

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.report(model.simulate(50, seed=0).observations).save("report.html")
        """
        return Report(self, self._process.observed(data), title)

    def save(self, path: PathLike) -> None:
        """Write the model to a file, whole or not at all. `wonham.load` reads it back exactly.

        Parameters
        ----------
        path : str or path
            It ends in .toml or .json.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian(mean=[0, 3], std=1))
        >>> model.save("model.toml")
        >>> wh.load("model.toml").emission.mean
        array([0., 3.])
        """
        process = self._process
        if process.initial is not None and skips_transient_states(process):  # it was asked for, so the file says so
            process = process.starting_from(process.initial)
        write_document(path, to_document(process))

    def _document(self) -> dict[str, Any]:
        return {"process": self._process}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> HMM:
        return cls._of(document["process"])

    def _repr_html_(self) -> str:
        return model_card(self._process)

    def __repr__(self) -> str:
        return f"HMM(states=[{listed(self.states)}], emission={self.emission!r})"


def load(path: PathLike) -> HMM:
    """Read a model from a file. The file holds no code, and opens in every later release.

    Parameters
    ----------
    path : str or path
        A .toml or .json file, written by `HMM.save` or by hand.

    Returns
    -------
    HMM

    Examples
    --------
    >>> wh.load("examples/weather.toml").states
    ('sunny', 'rainy', 'foggy')
    """
    document = read_document(path)
    document = {key: entry for key, entry in document.items() if key not in ("stream", "streams", "alarm")}
    with naming(path):
        process = from_document(document)
        if not {"version", "states"} <= document.keys():  # written by hand, since `save` writes both
            return HMM._of(with_default_start(process))
    if skips_transient_states(process):
        warnings.warn(
            f"{path} has no start, so its chain begins in states that it can never leave. Add initial to the file.",
            stacklevel=2,
        )
    return HMM._of(process)
