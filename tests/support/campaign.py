"""A trial is an emission, a chain and awkward data, all from one seed, with the oracle's answers."""

import zlib
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import oracles
import polars as pl
from campaign_chains import ACTIONS, CHAINS
from campaign_emissions import EMISSIONS, depths

import wonham as wh

AHEAD = 2  # rows that each sequence keeps back, for forecasts
SHAPES = [[1], [2], [5], [40], [330], [130, 0, 1, 70], [0, 3, 1, 0], [4, 9, 1, 6, 7, 2, 12, 3, 5, 8, 2, 6]]


class Rows(NamedTuple):
    times: Any
    x: Any  # an emission's input
    z: Any  # a chain's
    action: Any
    matrices: Any
    y: Any = None
    labels: Any = None

    def part(self, rows):
        return Rows(*(column[rows] for column in self))

    @property
    def seen(self):
        return self.part(slice(-AHEAD))


def together(sequences):
    return Rows(*map(np.concatenate, zip(*sequences, strict=True)))


def makes_no_sense(emission, chain):
    if emission in ("diffusion", "events"):
        return not chain.startswith("rates")
    return emission == "hamilton" and chain.startswith(("semi-Markov", "graph"))


class Trial:
    def __init__(self, emission, chain, seed, shapes=SHAPES):
        self.random = random = np.random.default_rng([seed, zlib.crc32(f"{emission} {chain}".encode())])
        self.source = EMISSIONS[emission](random)
        self.kind, self.states = CHAINS[chain](random, self.source.states), self.source.states
        self.reads = self.source.reads + self.kind.reads
        self.has = {name for name in ("gaps", "labels", "outliers", "weights", "frame") if random.random() < 0.35}
        self.clock = random.choice(["even", "few", "any"])
        self.lengths = np.minimum(shapes[random.integers(len(shapes))], self.kind.longest)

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
        y = self.source.draw(path, rows)
        if "outliers" in self.has:
            y[random.integers(count, size=2), 0] += self.source.outlier
        if "gaps" in self.has:
            start = random.integers(count)
            y[start : start + count // 4] = np.nan
            y[random.random(count if isinstance(self.source.emission, wh.Scores) else y.shape) < 0.1] = np.nan
        labels = np.where(random.random(count) < 0.1 * ("labels" in self.has), path, np.nan)
        y[length:] = labels[length:] = np.nan
        return rows._replace(y=y, labels=labels)

    def _interleave(self):
        """`order` is the place of each of the frame's rows among the sequences laid end to end."""
        ids = np.repeat(np.arange(len(self.seen)), [len(rows.x) for rows in self.seen])
        opens = np.diff(ids, prepend=-1) > 0
        shuffled = np.concatenate([ids[opens], self.random.permutation(ids[~opens])])
        self.order = np.argsort(np.argsort(shuffled, kind="stable"))
        rows = together(self.seen).part(self.order)
        given, channels = self.context(rows), {f"y{at}": column for at, column in enumerate(rows.y.T)}
        inputs = given.get("inputs", {})
        frame = pl.DataFrame({"id": shuffled, "time": rows.times, "label": rows.labels} | channels | inputs)
        if isinstance(self.source.emission, wh.Joint):
            frame, channels = frame.rename({"y0": "0", "y1": "1"}), ["0", "1"]
        self.data = wh.Data.from_frame(
            frame,
            columns=list(channels),
            by="id",
            time="time",
            inputs=list(inputs) or None,
            label="label" if "labels" in self.has else None,
        )

    def context(self, rows):
        """The times and inputs that the model reads."""
        inputs = {"x": rows.x, "z": rows.z, "depth": depths(rows), "action": np.array(ACTIONS)[rows.action]}
        inputs = {name: column for name, column in inputs.items() if name in self.reads}
        return ({"times": rows.times} if "times" in self.reads else {}) | ({"inputs": inputs} if inputs else {})

    def data_of(self, sequences, weights=None):
        rows, lengths = together(sequences), [len(rows.x) for rows in sequences]
        labels = None if np.isnan(rows.labels).all() else rows.labels
        y = rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y
        return wh.Data(y, lengths=lengths, labels=labels, weights=weights, **self.context(rows))

    def model_of(self, rows):
        transition = rows.matrices if self.kind.transition is None else self.kind.transition
        return wh.HMM(transition, self.source.emission, **self.kind.keywords)

    def truth(self, rows, ends=True):
        """The oracle's answers for one sequence, in the user's states."""
        spelled = self.source.lift(self.kind.spell(rows), rows, self.kind)
        scores, labels = self.source.scores(rows), rows.labels[:, None]
        if scores.shape[1] != len(spelled.owners):
            scores = scores[:, spelled.owners]
        scores = np.where(np.isnan(labels) | (labels == spelled.owners), scores, -np.inf)
        logs = oracles.log(spelled.first), oracles.log(spelled.moves), oracles.log(spelled.end) * ends
        found, owned = oracles.log_space(*logs, scores), np.eye(self.states)[spelled.owners]

        def of_path(path):
            """Only one path of the spelled chain goes through these states of the user's."""
            start, moves, end = logs
            kept = np.where(np.asarray(path)[:, None] == spelled.owners, scores, -np.inf)
            walked = [(start + kept[0]).argmax()]
            for t in range(1, len(kept)):
                walked.append((moves[t, walked[-1]] + kept[t]).argmax())
            return oracles.path_log_probability(start, moves, end, kept, walked)

        laws = {name: getattr(found, name) @ owned for name in ("predicted", "filtered", "smoothed")}
        if isinstance(self.source.emission, wh.Events):  # the silence before a row is a part of what it shows
            laws["predicted"][1:] = np.einsum("ti,tij->tj", laws["filtered"][:-1], self.kind.spell(rows).moves[1:])
        return SimpleNamespace(**vars(found) | laws | {"counts": owned.T @ found.counts @ owned, "of_path": of_path})
