"""A matrix for each row against dynamax, a banded Viterbi against librosa, and banded chains as they grow."""

from functools import partial

import jax
import jax.numpy as jnp
import librosa
import numpy as np

import wonham as wh
from benchmarks import peers
from benchmarks.jax_families import arrays
from benchmarks.timing import best_times, duration, speed_up, table

_HEADINGS = [f"`{verb}`" for verb in peers.VERBS]


def _cell(ours: float, theirs: float, rows: int) -> str:
    return f"{speed_up(theirs / ours)} {duration(ours / rows)}"


def _per_step(states: int, rows: int) -> list[str]:
    matrices = 0.9 * np.eye(states) + 0.1 * np.random.default_rng(0).dirichlet(np.ones(states), (rows, states))
    emission = wh.Gaussian(1.5 * np.arange(states), np.ones(states))
    build = partial(wh.HMM, matrices, emission, initial=np.full(states, 1 / states))
    model = build()
    y = np.array(model.simulate(rows, seed=0).observations)
    # Its matrix t leads out of row t.
    parameters = tuple(map(jnp.asarray, (model.initial, np.roll(matrices, -1, axis=0), *arrays(emission))))
    cells, on_device = [f"{states} states, {rows:,} rows"], jnp.asarray(y)
    for verb in peers.VERBS:
        run = peers.dynamax_verb(verb, wh.Gaussian)
        calls = {
            "wonham": peers.ours(model, verb, y, None).call,
            "dynamax": lambda run=run: jax.block_until_ready(run(parameters, on_device, None)),
        }
        if not peers.agree(verb, *(np.asarray(call()) for call in calls.values())):
            raise AssertionError(f"dynamax and wonham differ in {verb} with {states} states")
        cells.append(_cell(*best_times(calls, 0.3).values(), rows))
    return [*cells, duration(best_times({"build": build})["build"] / rows)]


def _banded_viterbi(states: int, rows: int) -> list[list[str]]:
    steps = np.bartlett(13)[1:-1]
    chain, start = wh.Banded(states, steps / steps.sum()), np.full(states, 1 / states)
    y = wh.HMM(chain, wh.Gaussian(np.arange(states), np.full(states, 5)), initial=start).simulate(rows, seed=0)
    likelihoods = 0.9 * np.exp(-0.5 * ((y.observations[:, None] - np.arange(states)) / 5) ** 2) + 1e-3
    matrix, logs, by_state = np.asarray(chain), np.log(likelihoods), np.ascontiguousarray(likelihoods.T)
    calls = {"librosa": partial(librosa.sequence.viterbi, by_state, matrix, p_init=start)}
    for name, transition in (("`wh.Banded`", chain), ("a dense array", matrix)):
        calls[name] = peers.ours(wh.HMM(transition, wh.Scores(), initial=start), "viterbi", logs, None).call
    expected, *paths = (call() for call in calls.values())
    if not all(peers.agree("viterbi", expected, path) for path in paths):
        raise AssertionError("librosa and wonham find different paths")
    times = best_times(calls, 0.5)
    theirs = times.pop("librosa")
    return [[name, _cell(ours, theirs, rows), duration(theirs / rows)] for name, ours in times.items()]


def _growing(states: int, rows: int) -> list[str]:
    model = wh.HMM(wh.Banded(states), wh.Gaussian(np.arange(states), np.ones(states)))
    y = np.array(model.simulate(rows, seed=0).observations)
    calls = {verb: peers.ours(model, verb, y, None).call for verb in peers.VERBS}
    for call in calls.values():
        call()
    return [f"{states:,} states, {rows:,} rows", *(duration(time / rows) for time in best_times(calls).values())]


def run(scale: float = 1.0) -> str:
    def rows(count: int) -> int:
        return max(4, int(count * scale))

    per_step = [_per_step(states, rows(count)) for states, count in ((2, 10**6), (4, 500_000), (8, 10**5), (32, 10**4))]
    growing = [_growing(states, rows(count)) for states, count in ((1000, 5000), (10_000, 1000), (100_000, 300))]
    return "\n\n".join(
        [
            table(["a matrix for each row", *_HEADINGS, "building the model"], per_step),
            table(["1,000 banded states, given as", "`viterbi`", "librosa"], _banded_viterbi(1000, rows(2000))),
            table(["a row of a banded chain", *_HEADINGS], growing),
        ]
    )
