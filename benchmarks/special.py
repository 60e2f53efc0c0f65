"""Inputs that the lanes cannot simply divide: a genome, a chain that never forgets, a short sequence, a live feed."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter

import wonham as wh
from benchmarks import peers
from benchmarks.inference import FAMILIES, fastest_peer, make_model, race
from benchmarks.places import CASES, EXAMPLES
from benchmarks.timing import best_times, duration, speed_up, table

GENOME = CASES / "lambda_phage" / "NC_001416.fasta"


def _left_to_right(states: int, rows: int) -> tuple[wh.HMM, np.ndarray]:
    leave = states / rows
    matrix = (1 - leave) * np.eye(states) + leave * np.eye(states, k=1)
    matrix[-1, -1] = 1
    model = wh.HMM(matrix, wh.Gaussian(1.5 * np.arange(states), np.ones(states)), initial=0)
    return model, np.array(model.simulate(rows, seed=0).observations)


def _inputs() -> Iterator[tuple[str, wh.HMM, np.ndarray]]:
    if GENOME.exists():
        named = wh.load(EXAMPLES / "lambda.toml")
        model = wh.HMM(named.transition, wh.Categorical(named.emission.probabilities), initial=named.initial)
        yield "lambda genome", model, wh.read(GENOME).codes(named.emission.alphabet).astype(np.int64)
    for states in (3, 10):
        yield f"left to right, {states} states, 300,000 steps", *_left_to_right(states, 300_000)
    for family in FAMILIES:
        model = make_model(family, 3)
        yield f"100 steps, 3 states, {family}", model, np.array(model.simulate(100, seed=0).observations)


def _on_arrays(family: str, verb: str) -> dict[str, float]:
    """100 steps again, where dynamax too takes a NumPy array and gives one back."""
    model = make_model(family, 3)
    y, parameters = np.array(model.simulate(100, seed=0).observations), peers.dynamax_parameters(model)
    run = peers.dynamax_verb(verb, type(model.emission))
    calls = {"wonham": peers.ours(model, verb, y, None).call, "dynamax": lambda: np.asarray(run(parameters, y, None))}
    if not peers.agree(verb, *(call() for call in calls.values())):
        raise AssertionError(f"dynamax and wonham differ in {verb}")
    return best_times(calls)


def _stream(family: str) -> dict[str, float]:
    model = make_model(family, 3)
    feed = model.simulate(1000, seed=0).observations.tolist()
    initial, matrix, *own = peers.dynamax_parameters(model)

    @jax.jit
    def step(predicted, y):
        result = hmm_filter(predicted, matrix, peers.dynamax_scores(model, y, own))
        return result.filtered_probs[0], result.filtered_probs[0] @ matrix

    def theirs():
        predicted = jnp.asarray(initial)
        for y in feed:
            law, predicted = step(predicted, y)
        return law.block_until_ready()

    def ours():
        update = model.stream().update
        for y in feed:
            law = update(y)
        return law

    np.testing.assert_allclose(ours(), theirs(), atol=1e-9)
    return {name: seconds / len(feed) for name, seconds in best_times({"wonham": ours, "dynamax": theirs}, 0.4).items()}


def _cell(times: dict[str, float]) -> str:
    if len(times) == 1:
        return f"{duration(times['wonham'])}; no peer is right"
    peer, seconds = fastest_peer(times)
    return f"{speed_up(seconds / times['wonham'])} {duration(times['wonham'])} {peer[0]}"


def run() -> str:
    rows = [[name, *(_cell(race(model, verb, y, None)) for verb in peers.VERBS)] for name, model, y in _inputs()]
    for family in FAMILIES:
        cells = (_cell(_on_arrays(family, verb)) for verb in peers.VERBS)
        rows.append([f"100 steps, 3 states, {family}, NumPy in and out", *cells])
    rows += [[f"`stream.update`, 3 states, {family}", "", _cell(_stream(family)), "", ""] for family in FAMILIES]
    return table(["input", *(f"`{verb}`" for verb in peers.VERBS)], rows)
