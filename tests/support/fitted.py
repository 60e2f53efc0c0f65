"""Data and checks that the tests of fitting share."""

import json

import numpy as np

import wonham as wh
from wonham.learn.objective import Objective, Settings
from wonham.learn.progress import Progress

PUSHED = wh.Logit([[0, -2], [-1.5, 0]], [[0, 1], [-0.8, 0]])
STICKY = [[0.9, 0.1], [0.2, 0.8]]


def two_levels(mean=(0.0, 3.0), std=(1.0, 0.7), transition=STICKY, **start):
    return wh.HMM(transition, wh.Gaussian(mean, std), **start)


def readings(length=300, seed=1):
    return np.array(two_levels().simulate(length, seed=seed).observations)


def walks(count, length):
    return wh.Data.from_sequences([readings(length, seed) for seed in range(count)])


def published(shared, case, file, column=None):
    """A case's data, and its models."""
    folder = shared / "cases" / case
    return wh.read(folder / file, columns=column), json.loads((folder / "expected.json").read_text())["models"]


def never_falls(history):
    return (np.diff(history) >= -1e-11 * np.abs(history[1:])).all()


def interrupt_at(monkeypatch, when):
    """Press Ctrl-C once, after the first pass over the data at which `when(progress)` holds."""
    count = Progress.__call__

    def call(progress):
        count(progress)
        if when(progress):
            monkeypatch.setattr(Progress, "__call__", count)
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "__call__", call)


def gradient_error(model, data, directions=None, **settings):
    """Along every coordinate, or along that many random directions."""
    problem = Objective(model._process, model._process.observed(data), Settings(**settings))
    vector = problem.vector
    centre = vector.encode(problem.start())
    point = problem.evaluate(vector.decode(centre))
    axes = (
        np.eye(len(centre)) if directions is None else np.random.default_rng(0).normal(size=(directions, len(centre)))
    )
    exact = axes @ vector.pull(centre, point.values, problem.gradient(point))
    sides = [
        [problem.evaluate(vector.decode(centre + side * 1e-6 * axis)).objective for axis in axes] for side in (1, -1)
    ]
    return np.abs(exact - np.subtract(*sides) / 2e-6).max() / np.abs(exact).max()
