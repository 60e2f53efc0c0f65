"""A trial is an emission, a chain and awkward data, all from one seed, with the oracle's answers."""

import math
import os
import zlib
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import oracles
import polars as pl
import pytest
from campaign_chains import ACTIONS, CHAINS
from campaign_emissions import EMISSIONS, depths

import wonham as wh

ROUNDS, SEED = float(os.environ.get("WONHAM_CAMPAIGN", "0")), int(os.environ.get("WONHAM_SEED", "0"))
AHEAD = 2  # rows that each sequence keeps back, for forecasts
FOR_FITS = [[60], [40, 0, 1, 25], [9, 12, 1, 14, 7, 11, 13, 8, 10]]
OPTIONS = "sets", "running", "transform"
SHAPES = [[1], [2], [5], [40], [330], [130, 0, 1, 70], [0, 3, 1, 0], [4, 9, 1, 6, 7, 2, 12, 3, 5, 8, 2, 6]]


class Rows(NamedTuple):
    times: Any
    x: Any  # an emission's input
    z: Any  # a chain's
    action: Any
    matrices: Any
    y: Any = None
    labels: Any = None
    factors: Any = None  # of each state's likelihood, where a label is a set or a mapping; elsewhere NaN
    raw: Any = None  # what the model is given, of which a transform makes y
    ended: Any = None  # whether the row's sequence has

    def part(self, rows):
        return Rows(*(column[rows] for column in self))

    @property
    def seen(self):
        return self.part(slice(-AHEAD))


def together(sequences):
    return Rows(*map(np.concatenate, zip(*sequences, strict=True)))


def labels_of(rows):
    """Each row's label as a user writes it: None, a state, a set of states or a mapping from states to weights."""
    labels = [None if np.isnan(label) else int(label) for label in rows.labels]
    for row in np.flatnonzero(~np.isnan(rows.factors[:, 0])):
        weights = {state: weight for state, weight in enumerate(rows.factors[row].tolist()) if weight}
        labels[row] = weights if set(weights.values()) != {1} else set(weights) if len(weights) > 1 else min(weights)
    return labels


def makes_no_sense(emission, chain):
    if emission in ("diffusion", "events"):
        return "rates" not in chain
    if chain == "graph with shared rows" and emission in ("observed", "garch", "joint of garch"):
        return True
    return emission == "hamilton" and chain.startswith(("semi-Markov", "graph"))


def trials(shift, every=1):
    """Each emission goes round the chains from a place of its own. The suite takes one emission in `every`."""
    random, found = np.random.default_rng([SEED, shift]), []
    for number, emission in enumerate(EMISSIONS):
        chains = [chain for chain in CHAINS if not makes_no_sense(emission, chain)]
        count = math.ceil(ROUNDS * len(chains)) if ROUNDS else int((number + shift) % every == 0)
        found += [
            (emission, chains[(SEED + number + shift + turn) % len(chains)], int(random.integers(10**6)))
            for turn in range(count)
        ]
    return pytest.mark.parametrize(("emission", "chain", "seed"), found)


class Trial:
    def __init__(self, emission, chain, seed, shapes=SHAPES, options=()):
        """Each of the `options` is taken up by chance."""
        self.random = random = np.random.default_rng([seed, zlib.crc32(f"{emission} {chain}".encode())])
        self.source = EMISSIONS[emission](random)
        self.kind = CHAINS[chain](random, self.source.states)
        self.emits = np.arange(self.source.states) if self.kind.emits is None else self.kind.emits
        self.states = len(self.emits)
        self.reads = self.source.reads + self.kind.reads
        self.has = {name for name in ("gaps", "labels", "outliers", "weights", "frame") if random.random() < 0.35}
        self.clock = random.choice(["even", "few", "any"])
        self.lengths = np.minimum(shapes[random.integers(len(shapes))], self.kind.longest)
        self.has |= {name for name in options if random.random() < 0.35}
        if self.states > self.source.states:  # states that share a row refuse labels that are sets
            self.has -= {"sets"}

    def draw(self):
        self.sequences = [self._sequence(length) for length in self.lengths if length or "frame" not in self.has]
        self.seen = [rows.seen for rows in self.sequences]
        self.weights, self.order = None, np.arange(self.lengths.sum())
        if "frame" in self.has:
            self._interleave()
        else:
            if "weights" in self.has:
                self.weights = np.where(self.lengths == self.lengths.max(), 1.5, self.random.choice([0, 0.5, 3]))
            self.data = self.data_of(self.seen, weights=self.weights)
        self.model = self.model_of(together(self.seen).part(self.order))
        return self

    def _sequence(self, length):
        random, count = self.random, length + AHEAD
        gaps = {"even": np.full(count, 0.25), "few": random.choice([0.125, 1], count)}
        times = gaps.get(self.clock, random.exponential(0.5, count) + 1e-3).cumsum()
        matrices = random.dirichlet(np.ones(self.states), (count, self.states))
        rows = Rows(times, *random.normal(size=(2, count)), random.integers(2, size=count), matrices)
        spelled, path = self.kind.spell(rows), []
        for t in range(count):
            weights = (spelled.moves[t, path[-1]] if t else spelled.first).cumsum()
            path.append(np.searchsorted(weights, random.random() * weights[-1], "right"))
        path = spelled.owners[path]
        y = self.source.draw(self.emits[path], rows)
        if "outliers" in self.has:
            y[random.integers(count, size=2), 0] += self.source.outlier
        if "gaps" in self.has:
            start = random.integers(count)
            y[start : start + count // 4] = np.nan
            y[random.random(count if isinstance(self.source.emission, wh.Scores) else y.shape) < 0.1] = np.nan
        labels = np.where(random.random(count) < 0.1 * ("labels" in self.has), path, np.nan)
        y[length:] = labels[length:] = np.nan
        factors, raw = np.full((count, self.states), np.nan), y
        if "sets" in self.has:
            marked = np.flatnonzero((random.random(length) < 0.2) & np.isnan(labels[:length]))
            factors[marked] = random.choice(
                [0, 1] if random.random() < 0.5 else [0, 0.25, 1, 3], (len(marked), self.states)
            )
            factors[marked, path[marked]] = 1
        if "transform" in self.has:
            raw = np.nancumsum(y, axis=0) + 0 * y
            y = np.diff(raw, axis=0, prepend=np.nan)
        ended = np.full(count, "running" not in self.has or random.random() < 0.5)
        return rows._replace(y=y, labels=labels, factors=factors, raw=raw, ended=ended)

    def _interleave(self):
        """`order` is the place of each of the frame's rows among the sequences laid end to end."""
        ids = np.repeat(np.arange(len(self.seen)), [len(rows.x) for rows in self.seen])
        opens = np.diff(ids, prepend=-1) > 0
        shuffled = np.concatenate([ids[opens], self.random.permutation(ids[~opens])])
        self.order = np.argsort(np.argsort(shuffled, kind="stable"))
        rows = together(self.seen).part(self.order)
        prefix = "" if isinstance(self.source.emission, wh.Joint) else "y"
        channels = {f"{prefix}{at}": column for at, column in enumerate(rows.raw.T)}
        inputs, labels = self.context(rows).get("inputs", {}), rows.labels
        if "sets" in self.has:
            labels = pl.Series([None if label is None else str(label) for label in labels_of(rows)], dtype=pl.String)
        columns = {"id": shuffled, "time": rows.times, "label": labels, "ended": rows.ended}
        self.frame = pl.DataFrame(columns | channels | inputs)
        self.roles = {"columns": list(channels), "by": "id", "time": "time", "inputs": list(inputs) or None}
        self.roles |= {"label": "label" if self.has & {"labels", "sets"} else None}
        self.roles |= {"ended": "ended"} if "running" in self.has else {}
        table = (
            self.frame.with_columns(pl.Series("label", labels_of(rows), pl.Object))
            if "sets" in self.has
            else self.frame
        )
        self.data = wh.Data.from_frame(table, **self.roles)

    def context(self, rows):
        """The times and inputs that the model reads."""
        inputs = {"x": rows.x, "z": rows.z, "depth": depths(rows), "action": np.array(ACTIONS)[rows.action]}
        inputs = {name: column for name, column in inputs.items() if name in self.reads}
        return ({"times": rows.times} if "times" in self.reads else {}) | ({"inputs": inputs} if inputs else {})

    def data_of(self, sequences, weights=None):
        rows, lengths = together(sequences), [len(rows.x) for rows in sequences]
        labels = None if np.isnan(rows.labels).all() else rows.labels
        labels = labels if np.isnan(rows.factors).all() else labels_of(rows)
        ended = [bool(rows.ended.all()) for rows in sequences] if "running" in self.has else None
        y = rows.raw[:, 0] if rows.raw.shape[1] == 1 else rows.raw
        return wh.Data(y, lengths=lengths, labels=labels, weights=weights, ended=ended, **self.context(rows))

    def model_of(self, rows):
        transition = rows.matrices if self.kind.transition is None else self.kind.transition
        return wh.HMM(transition, self.source.emission, transform=self.transform, **self.kind.keywords)

    def search_options(self):
        """The arguments with which `wh.fit` looks for such a model."""
        recipe, columns = self.source.recipe, self.data.columns
        return {
            "states": self.states,
            "emission": dict(zip(columns, recipe.values(), strict=True))
            if isinstance(recipe, dict) and columns
            else recipe,
            "transition": self.model.transition if self.kind.transition is None else self.kind.recipe,
            "formulas": self.source.formulas,
            "transform": self.transform,
        }

    @property
    def transform(self):
        return "difference" if "transform" in self.has else None

    def truth(self, rows, ends=True):
        """The oracle's answers for one sequence, in the user's states."""
        spelled = self.source.lift(self.kind.spell(rows), rows, self.kind)
        scores, labels = self.source.scores(rows), rows.labels[:, None]
        if self.kind.emits is not None or scores.shape[1] != len(spelled.owners):
            scores = scores[:, self.emits[spelled.owners]]
        scores = scores + oracles.log(np.nan_to_num(rows.factors, nan=1))[:, spelled.owners]
        scores = np.where(np.isnan(labels) | (labels == spelled.owners), scores, -np.inf)
        logs = (
            oracles.log(spelled.first),
            oracles.log(spelled.moves),
            oracles.log(spelled.end) * (ends and rows.ended.all()),
        )
        found, owned = oracles.log_space(*logs, scores), np.eye(self.states)[spelled.owners]

        def of_path(path):
            """Only one path of the spelled chain goes through these states of the user's."""
            start, moves, end = logs
            kept = np.where(np.asarray(path)[:, None] == spelled.owners, scores, -np.inf)
            walked = [(start + kept[0]).argmax()]
            for t in range(1, len(kept)):
                walked.append((moves[t, walked[-1]] + kept[t]).argmax())
            return oracles.path_log_probability(start, moves, end, kept, walked)

        if found.log_likelihood == -np.inf:
            return found
        laws = {name: getattr(found, name) @ owned for name in ("predicted", "filtered", "smoothed")}
        if isinstance(self.source.emission, wh.Events):  # the silence before a row is a part of what it shows
            laws["predicted"][1:] = np.einsum("ti,tij->tj", laws["filtered"][:-1], self.kind.spell(rows).moves[1:])
        return SimpleNamespace(**vars(found) | laws | {"counts": owned.T @ found.counts @ owned, "of_path": of_path})
