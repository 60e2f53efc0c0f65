"""`Alarm`: a threshold on the probability of a fault, or on surprise."""

import math
from contextlib import suppress
from typing import Any, Self

import numpy as np

from wonham.common.arrays import FloatArray, Immutable, IntArray, frozen
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.names import Name, listed
from wonham.common.pickling import Pickled
from wonham.common.schema import naming
from wonham.data import Data, DataLike
from wonham.errors import DataError, ModelError
from wonham.inference import Detector, Process, Rule, from_document, to_document
from wonham.parameters import Domain, Seed, generator, numbers
from wonham.results.calibration import calibrated_level, mean_delay
from wonham.results.fleet import Streams
from wonham.results.stream import Stream, rule_document, rule_of
from wonham.results.waits import States, chosen_states

_RUN_LENGTH = Domain("at least 2 and at most 1e15", lambda rows: (rows >= 2) & (rows <= 1e15))
_DELAY = Domain("a number of rows, or nan", lambda rows: ~(rows < 0))


def _checked(process: Process, data: DataLike) -> Data:
    observed = process.observed(data).without_labels()
    process.emission.check_channels(observed)
    process.emission.check(observed)
    return observed


def calibrated_alarm(
    process: Process, states: States | None, run_length: float, normal: DataLike | None, seed: Seed
) -> Alarm:
    """This is `HMM.alarm`."""
    run_length, random = float(numbers(run_length, "run_length", _RUN_LENGTH, [0], "a number of rows")), generator(seed)
    is_fault = None if states is None else chosen_states(process.states, states)
    if is_fault is not None and process.initial is not None and not process.initial[~is_fault].any():
        raise ModelError("The model is certain to start in those states, so an alarm would fire at every row.")
    data = None if normal is None else _checked(process, normal)
    rule, delay = Rule(is_fault, calibrated_level(process, is_fault, run_length, data, random)), math.nan
    if is_fault is not None:
        with suppress(ModelError, DataError):  # not every model can be simulated
            delay = mean_delay(process, rule, data, random)
    return Alarm(process, rule, run_length, delay)


class Alarm(Immutable, Pickled):
    """What `HMM.alarm` returns: a threshold with a known time between false alarms.

    An alarm on states fires when their filtered probability reaches the threshold, and its filter then starts afresh.
    One on surprise fires at each row whose log-likelihood, given the rows before it, is minus the threshold or less.

    Attributes
    ----------
    run_length : float
        The mean number of rows between false alarms that was asked for.
    delay : float
        The mean number of faulty rows up to the alarm, counting the one that raises it, under the model. It is NaN for
        surprise, which has no model of a fault.

    Examples
    --------
    >>> model = wh.HMM([[0.999, 0.001], [0, 1]], wh.Gaussian([0, 2], 1), states=["sound", "worn"])
    >>> alarm = model.alarm("worn", run_length=100)
    >>> round(alarm.delay), alarm.detect([0.1, -0.4, 0.3, 2.2, 2.0]).tolist()
    (2, [4])
    """

    _kind = "Alarm"
    _process: Process
    _rule: Rule
    run_length: float
    delay: float

    def __init__(self, process: Process, rule: Rule, run_length: float, delay: float) -> None:
        vars(self).update(_process=process, _rule=rule, run_length=run_length, delay=delay)

    @property
    def states(self) -> tuple[Name, ...] | None:
        """The states that it watches for, or None if it watches surprise.

        Examples
        --------
        >>> print(wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).states)
        None
        """
        names, is_fault = self._process.states.names, self._rule.is_fault
        return None if is_fault is None else tuple(names[state] for state in np.flatnonzero(is_fault))

    @property
    def threshold(self) -> float:
        """The probability of the states at which it fires, or the surprise in nats.

        Examples
        --------
        >>> round(wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).threshold, 1)
        2.8
        """
        return float(self._as_shown(np.array(self._rule.level)))

    @np.errstate(invalid="ignore")
    def _as_shown(self, statistics: FloatArray) -> FloatArray:
        return statistics if self._rule.is_fault is None else np.exp(-np.logaddexp(0.0, -statistics))

    def _run(self, data: DataLike) -> FloatArray:
        observed = _checked(self._process, data)
        return observed.in_callers_order(Detector(self._process, self._rule).run(self._process.trellis(observed, True)))

    def detect(self, data: DataLike) -> IntArray:
        """Return the rows at which the alarm fires. It starts afresh after each, and with each sequence.

        Parameters
        ----------
        data : array_like, series, frame or Data
            One sequence with time running down the rows, or a `Data` for several. None and NaN are missing.

        Returns
        -------
        array of int
            Positions among all the rows as they were given, from 0.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).detect([0.3, -2.5, None, 1.1])
        array([1])
        """
        return frozen(np.flatnonzero(self._run(data) >= self._rule.level))

    def statistics(self, data: DataLike) -> FloatArray:
        """Return what is compared with the threshold at each row.

        Parameters
        ----------
        data : array_like, series, frame or Data
            As for `detect`.

        Returns
        -------
        array of shape (rows,)
            It is NaN for a missing row, which raises no alarm.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).statistics([0.3, -2.5, None]).round(2)
        array([0.96, 4.04,  nan])
        """
        return frozen(self._as_shown(self._run(data)))

    def stream(self, lag: int = 0) -> Stream:
        """Return a stream of the model, whose `alarms` say when this alarm fires.

        Parameters
        ----------
        lag : int
            As for `HMM.stream`.

        Returns
        -------
        Stream

        Examples
        --------
        >>> live = wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).stream()
        >>> _ = live.update(-2.5)
        >>> live.alarms
        (0,)
        """
        return Stream(self._process, lag, self._rule)

    def streams(self, lag: int = 0) -> Streams:
        """Return a fleet of such streams, with one for each id.

        Parameters
        ----------
        lag : int
            As for `HMM.stream`.

        Returns
        -------
        Streams

        Examples
        --------
        >>> fleet = wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).streams()
        >>> _ = fleet["pump"].update(-2.5)
        >>> [name for name, live in fleet.items() if live.alarms]
        ['pump']
        """
        return Streams(self._process, lag, self._rule)

    def save(self, path: PathLike) -> None:
        """Write the model with the alarm to a file. `load_alarm` reads the alarm back, and `load` the model.

        Parameters
        ----------
        path : str or path
            A name that ends in ``.json`` or ``.toml``.

        Examples
        --------
        >>> wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).save("alarm.toml")
        """
        write_document(path, to_document(self._process) | {"alarm": self._document()["alarm"]})

    def _document(self) -> dict[str, Any]:
        figures = {"run_length": self.run_length, "delay": self.delay if math.isfinite(self.delay) else str(self.delay)}
        return {"process": self._process, "alarm": rule_document(self._process, self._rule) | figures}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        process, table = document["process"], document["alarm"]
        rule = rule_of(process, table)
        run_length = float(numbers(table.get("run_length"), "run_length", _RUN_LENGTH, [0], "a number"))
        delay = float(numbers(table.get("delay"), "delay", _DELAY, [0], "a number"))
        return cls(process, rule, run_length, delay)

    def __repr__(self) -> str:
        watched = "surprise" if self.states is None else f"states=[{listed(self.states)}]"
        delay = "" if math.isnan(self.delay) else f", delay={self.delay:.3g}"
        return f"Alarm({watched}, threshold={self.threshold:.4g}, run_length={self.run_length:g}{delay})"


def load_alarm(path: PathLike) -> Alarm:
    """Read an alarm that `Alarm.save` or ``wonham alarm`` wrote.

    Parameters
    ----------
    path : str or path
        A ``.json`` or ``.toml`` file.

    Returns
    -------
    Alarm

    Examples
    --------
    >>> wh.HMM([[1]], wh.Gaussian([0], 1)).alarm(run_length=20).save("alarm.toml")
    >>> wh.load_alarm("alarm.toml").run_length
    20.0
    """
    document = read_document(path)
    with naming(path):
        if "alarm" not in document or document.keys() & {"stream", "streams"}:
            raise ModelError("It is not an alarm's file. Make one with model.alarm, or with wonham alarm.")
        table = document.pop("alarm")
        return Alarm._from_document({"process": from_document(document), "alarm": table})
