"""Scenarios, risk figures, waits and alarms, and a feed through the command with its alarms."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import wonham as wh
from benchmarks.command import SENSORS, _cost
from benchmarks.timing import best_times, duration, table

MARKET = wh.HMM([[0.98, 0.02], [0.05, 0.95]], wh.Gaussian([0.08, -0.15], [0.7, 2.0]))
PLANT = wh.HMM(
    0.997 * np.eye(3) + 0.001, wh.Gaussian([0, 1, 3], 1), states=["sound", "worn", "failing"], initial="sound"
)


def _numpy_scenarios(opening: np.ndarray, count: int, steps: int) -> np.ndarray:
    """What a user would write: all the scenarios take each step together."""
    random, draws, to_wild = np.random.default_rng(0), np.empty((steps, count)), MARKET.transition[:, 1]
    states = (random.random(count) < opening[1]).view(np.int8)
    for step in range(steps):
        draws[step] = MARKET.emission.mean.take(states) + MARKET.emission.std.take(states) * random.standard_normal(
            count
        )
        states = (random.random(count) < to_wild.take(states)).view(np.int8)
    return draws.T


def _lines_a_second(alarm: wh.results.Alarm, lines: int) -> list[float]:
    with TemporaryDirectory() as name:
        file, feed = Path(name, "alarm.json"), Path(name, "feed.csv")
        alarm.save(file)
        frame = pl.DataFrame({"y": np.random.default_rng(0).normal(size=lines)})
        frame.with_columns(sensor=pl.int_range(pl.len()) % SENSORS).write_csv(feed, float_precision=6)
        command = ["-m", "wonham", "filter", file, "-", "--follow", "--surprise"]
        choices = ["--column", "y"], ["--by", "sensor"]
        return [lines / _cost([*command, *options], Path(os.devnull), feed).seconds for options in choices]


def run() -> str:
    returns, readings = MARKET.simulate(5000, seed=0).observations, np.random.default_rng(0).normal(size=10**6)
    month, alarm = MARKET.forecast(returns, steps=20), PLANT.alarm(["worn", "failing"], run_length=1000)
    for draws in (month.sample(50_000, seed=0), _numpy_scenarios(month.probabilities[0], 50_000, 20)):
        np.testing.assert_allclose(draws.std(axis=0), month.std, rtol=0.03)
    live, watched = PLANT.stream(), alarm.stream()
    calls = {
        "a million scenario steps: 50,000 of 20 days": lambda: month.sample(50_000, seed=0),
        "the same, written in NumPy": lambda: _numpy_scenarios(month.probabilities[0], 50_000, 20),
        "the shortfall of each of 20 days": lambda: month.shortfall(0.025),
        "that of their running sum": lambda: month.cumulative().shortfall(0.025),
        "a value at risk for each of 5,000 past days": lambda: MARKET.filter(returns).predictive.quantile(0.01),
        "the mean and the median wait, from a stream": lambda: (
            (wait := live.time_to("failing")).mean,
            wait.quantile(0.5),
        ),
        "calibrating an alarm on a million rows": lambda: PLANT.alarm("worn", run_length=1000, normal=readings),
        "`detect` on a million rows": lambda: alarm.detect(readings),
        "one `update` of a stream with an alarm": lambda: watched.update(0.1),
    }
    rows = [[name, duration(seconds)] for name, seconds in best_times(calls, budget=0.3).items()]
    alone, interleaved = _lines_a_second(alarm, 2 * 10**6)
    return (
        f"{table(['job', 'time'], rows)}\n\nWith each row's surprise and alarm, `filter --follow` answers "
        f"{round(alone, -3):,.0f} lines a second through a pipe, and {round(interleaved, -3):,.0f} with {SENSORS:,} "
        "interleaved ids. That is over two million lines, and includes starting up."
    )
