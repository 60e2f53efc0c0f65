"""Inference and an iteration of EM on problems drawn at random, against the faster of hmmlearn and dynamax."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl

import wonham as wh
from benchmarks import learners, peers
from benchmarks.catalogue import FIELDS
from benchmarks.iteration import one_iteration
from benchmarks.problems import Problem, draw
from benchmarks.timing import best_times, duration, speed_up, summary, table, timed

SEED, COUNT = 2028, 36  # the code was tuned on the seeds 0 and 2027
logging.getLogger("hmmlearn").setLevel(logging.ERROR)
_CHECKED = 2  # iterations, after which the answers are compared
_BUDGET = 0.04  # seconds for each timing


class Time(NamedTuple):
    seconds: float
    peer: str = ""
    agrees: bool = True


def way_in(way: str, y: np.ndarray, lengths: np.ndarray) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Functions that turn what the user holds into wonham's argument, and into the peers' rows and lengths."""
    if way == "array" or (way == "list" and len(lengths) == 1):
        return (lambda: y if len(lengths) == 1 else wh.Data(y, lengths=lengths)), lambda: None
    if way == "list":
        parts = [part.copy() for part in np.split(y, lengths.cumsum()[:-1])]
        return (lambda: wh.Data.from_sequences(parts)), lambda: (np.concatenate(parts), list(map(len, parts)))
    columns = {f"y{channel}": values.copy() for channel, values in enumerate(y.reshape(len(y), -1).T)}
    names, ids = list(columns), {} if len(lengths) == 1 else {"id": np.arange(len(lengths)).repeat(lengths)}
    frame = (pd if way == "pandas" else pl).DataFrame(columns | ids)

    def for_peers() -> Any:
        firsts = [np.flatnonzero(np.diff(frame[name].to_numpy())) for name in ids]
        return np.ascontiguousarray(frame[names].to_numpy()), firsts

    return (lambda: wh.Data.from_frame(frame, columns=names, by="id" if ids else None)), for_peers


def our_call(problem: Problem, model: wh.HMM, y: np.ndarray, lengths: np.ndarray) -> Callable[[], Any]:
    (data, _), verb = way_in(problem.way, y, lengths), getattr(model, problem.verb)
    return lambda: getattr(verb(data()), FIELDS[problem.verb])


def _has_hmmlearn(problem: Problem) -> bool:
    return not problem.has_gaps and problem.family != "Bernoulli"


def _fastest(times: list[Time]) -> Time:
    """A peer counts even with another answer, or one underflow would make a speed-up of hundreds and sway the mean."""
    return min(times, key=lambda time: time.seconds)


def peer_inference(problem: Problem, model: wh.HMM, y: np.ndarray, lengths: np.ndarray) -> Time:
    expected, given = (
        our_call(problem, model, y, lengths)(),
        (model, problem.verb, y, lengths if problem.length else None),
    )
    rivals, times = {"dynamax": peers.dynamax(*given)}, []
    if _has_hmmlearn(problem):
        rivals["hmmlearn"] = peers.hmmlearn(*given, "scaling")
    for name, rival in rivals.items():
        with suppress(ValueError):  # hmmlearn's scaling mode, when it underflows
            if rival is not None:
                seconds, answer = timed(rival.call)
                if not times or seconds < 3 * times[0].seconds:
                    seconds = min(seconds, best_times({name: rival.call}, _BUDGET)[name])
                times.append(Time(seconds, name, peers.agree(problem.verb, rival.answer(answer), expected)))
    best = _fastest(times)
    return best._replace(seconds=best.seconds + best_times({"": way_in(problem.way, y, lengths)[1]}, 0.005)[""])


def peer_iteration(problem: Problem, model: wh.HMM, y: np.ndarray, lengths: np.ndarray) -> Time:
    """The peers have no stationary start. They learn a free one, and are checked against wonham doing the same."""
    given = wh.HMM(model.transition, model.emission, initial=model.initial), y, lengths
    expected, rivals, times = learners.ours(*given)(_CHECKED), {"dynamax": learners.dynamax(*given)}, []
    if _has_hmmlearn(problem):
        rivals["hmmlearn"] = learners.hmmlearn(*given, "scaling")
    for name, rival in rivals.items():
        with suppress(ValueError), np.errstate(all="ignore"):
            seconds, matrix = timed(rival, _CHECKED)
            if name == "dynamax":  # it has no work outside its iterations
                seconds = best_times({name: partial(rival, 1)}, _BUDGET)[name]
            elif (seconds := seconds / _CHECKED) < 2 * times[0].seconds:
                seconds = one_iteration(rival, 2, _BUDGET)
            times.append(Time(seconds, name, bool(np.abs(matrix - expected).max() < 1e-6)))
    return _fastest(times)


def our_times(problem: Problem, model: wh.HMM, y: np.ndarray, lengths: np.ndarray) -> tuple[float, float]:
    inference = best_times({"": our_call(problem, model, y, lengths)}, _BUDGET)[""]
    # Where a state collapses on a few rows, rounding may end the run early.
    steps = len(model.fit(wh.Data(y, lengths=lengths), method="em", max_iterations=8, tolerance=0).history) - 1
    return inference, one_iteration(learners.ours(model, y, lengths), steps - 1, _BUDGET)


def _cell(ours: float, theirs: Time) -> str:
    return f"{speed_up(theirs.seconds / ours)} {duration(ours)} {theirs.peer[0]}{'' if theirs.agrees else ' †'}"


def run(seed: int = SEED, count: int = COUNT) -> str:
    rows, inference, iteration = [], {}, {}
    for problem in sorted(draw(seed, count), key=lambda problem: problem.states):
        made = problem, *problem.made()
        theirs, ours = (peer_inference(*made), peer_iteration(*made)), our_times(*made)
        inference[f"{problem}"], iteration[f"{problem}"] = (
            time.seconds / own for time, own in zip(theirs, ours, strict=True)
        )
        shape = problem.chain_label, problem.emission_label, problem.rows_label, problem.way, f"`{problem.verb}`"
        rows.append([*shape, *map(_cell, ours, theirs)])
        print(*rows[-1], sep=" | ", flush=True)
    header = ["states", "emission", "rows", "way in", "verb", "inference", "an iteration of EM"]
    return f"- Inference. {summary(inference)}\n- An iteration of EM. {summary(iteration)}\n\n{table(header, rows)}"
