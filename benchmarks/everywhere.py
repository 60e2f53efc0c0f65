"""Every verb for every family and chain, and every way in, on small and large inputs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
from dynamax.hidden_markov_model import DiagonalGaussianHMM, hmm_posterior_sample

import wonham as wh
from benchmarks import peers
from benchmarks.catalogue import CHAINS, FAMILIES, LARGE, MEDIUM, PATIENCE, SIZES, SMALL, STATES, Entry
from benchmarks.timing import best_times, figure, table, timed

_AHEAD, _ITERATIONS = 10, 3
_OTHERS = ("sample_paths", "best_paths", "forecast", "simulate", "residuals", "fit")


def _calls(entry: Entry, rows: int) -> dict[str, Callable[[], object]]:
    model, data = entry.model(rows), entry.data(rows)
    calls = {verb: partial(getattr(model, verb), data) for verb in peers.VERBS}
    if rows > MEDIUM:
        return calls
    ahead = {name: values[rows:] for name, values in entry.extras(rows + _AHEAD).items()}
    return calls | {
        "sample_paths": partial(model.sample_paths, data, 1, seed=0),
        "best_paths": partial(model.best_paths, data, 3),
        "forecast": partial(entry.model(rows + _AHEAD).forecast, data, steps=_AHEAD, **ahead),
        "simulate": partial(model.simulate, rows, seed=0, **entry.extras(rows)),
        "residuals": partial(model.residuals, data),
        "fit": partial(model.fit, data, max_iterations=_ITERATIONS, tolerance=0),
    }


def _seconds(call: Callable[[], object]) -> float | None:
    """None for a verb that the model refuses."""
    with suppress(wh.ModelError):
        return best_times({"call": call}, 0.02)["call"]
    return None


def _cell(*seconds: float | None) -> str:
    """Microseconds for the small input, and nanoseconds a row for the others."""
    scales = 1e6, 1e9 / MEDIUM, 1e9 / LARGE
    return " / ".join("-" if own is None else figure(own * scale) for own, scale in zip(seconds, scales, strict=False))


def _update(entry: Entry) -> str:
    model, values, extras = entry.model(SMALL), entry.data(SMALL).values, entry.extras(SMALL)
    named = {"time" if name == "times" else name: own.tolist() for name, own in extras.items()}
    feed = [(y, {name: own[row] for name, own in named.items()}) for row, y in enumerate(values.squeeze().tolist())]

    def follow() -> None:
        update = model.stream().update
        for y, keywords in feed:
            update(y, **keywords)

    return figure(best_times({"feed": follow}, 0.02)["feed"] / SMALL * 1e6)


def _verbs(name: str, entry: Entry) -> tuple[list[str], list[str]]:
    small, medium = ({verb: _seconds(call) for verb, call in _calls(entry, rows).items()} for rows in (SMALL, MEDIUM))
    large = {
        verb: min(timed(call)[0], timed(call)[0]) if medium[verb] * LARGE / MEDIUM < PATIENCE else None
        for verb, call in _calls(entry, LARGE).items()
    }
    core = [name, *(_cell(small[verb], medium[verb], large[verb]) for verb in peers.VERBS), _update(entry)]
    others = [name, *(_cell(small[verb], medium[verb]) for verb in _OTHERS)]
    print(*core, *others[1:], sep=" | ", flush=True)
    return core, others


def _against_hmmlearn(model: wh.HMM, y: np.ndarray, lengths: list[int] | None = None) -> Iterator[float]:
    data = wh.Data(y, lengths=lengths)
    for verb in ("log_likelihood", "smooth", "viterbi"):
        calls, expected = {"wonham": partial(getattr(model, verb), data)}, peers.ours(model, verb, y, lengths).call()
        for mode in ("scaling", "log"):
            rival = peers.hmmlearn(model, verb, y, lengths, mode)
            with suppress(ValueError):  # the scaling mode, when it underflows
                if rival and peers.agree(verb, rival.call(), expected):
                    calls[mode] = rival.call
        times = best_times(calls, 0.02)
        yield min(seconds for name, seconds in times.items() if name != "wonham") / times["wonham"]


def _peer_rows() -> Iterator[list[str]]:
    for name in ("Poisson", "Multinomial, 6 channels", "MultivariateGaussian, 3 channels", "Mixture of 2 Gaussians"):
        entry = FAMILIES[name]
        sizes = [_against_hmmlearn(entry.model(rows), entry.data(rows).values) for rows in (SMALL, MEDIUM)]
        yield [name, *_pairs(*sizes)]
    words = wh.HMM(np.diag([0.9] * 11 + [1]) + 0.1 * np.eye(12, k=1), wh.Gaussian(1.5 * np.arange(12), 1), initial=0)
    y = np.concatenate([words.simulate(125, seed=seed).observations for seed in range(800)])
    ratios = _against_hmmlearn(words, y, [125] * 800)
    yield ["left to right, 12 states, 800 sequences of 125 rows", *(f"{figure(ratio)}x" for ratio in ratios)]


def _draws_against_dynamax(rows: int) -> Iterator[float]:
    model, y = FAMILIES["Gaussian"].model(rows), FAMILIES["Gaussian"].data(rows).values[:, 0]
    initial, matrix, *own = peers.dynamax_parameters(model)
    peer, key, on_device = DiagonalGaussianHMM(STATES, 1), jax.random.key(0), jax.device_put(y)
    parameters, _ = peer.initialize(key, "prior", initial, matrix, own[0], own[1] ** 0.5)
    draw = jax.jit(lambda key, y: hmm_posterior_sample(key, initial, matrix, peers.dynamax_scores(model, y, own)))
    simulate = jax.jit(lambda key: peer.sample(parameters, key, rows))
    for ours, theirs in [
        (partial(model.sample_paths, y, 1, seed=0), lambda: jax.block_until_ready(draw(key, on_device))),
        (partial(model.simulate, rows, seed=0), lambda: jax.block_until_ready(simulate(key))),
    ]:
        theirs()
        times = best_times({"wonham": ours, "dynamax": theirs}, 0.05)
        yield times["dynamax"] / times["wonham"]


def _pairs(small: Iterable[float], medium: Iterable[float]) -> list[str]:
    return [f"{figure(first)}x / {figure(second)}x" for first, second in zip(small, medium, strict=True)]


def _ways_in(rows: int) -> dict[str, Callable[[], object]]:
    numbers, y = FAMILIES["Gaussian"].model(rows), FAMILIES["Gaussian"].data(rows).values[:, 0]
    table, names = FAMILIES["Categorical"].emission.probabilities, np.array([f"symbol {code}" for code in range(6)])
    symbols = wh.HMM(numbers.transition, wh.Categorical(table, symbols=names.tolist()))
    codes = FAMILIES["Categorical"].data(rows).values[:, 0]
    words, ids = names.astype(object)[codes].tolist(), np.arange(rows) % max(2, rows // 1000)
    floats, texts = y.tolist(), names[codes]
    polars, pandas = pl.DataFrame({"y": y, "word": words, "id": ids}), pd.DataFrame({"y": y, "word": words})

    def framed(model: wh.HMM, frame: object, **roles: str) -> Callable[[], object]:
        return lambda: model.filter(wh.Data.from_frame(frame, **roles)).to_frame()

    return {
        "an array of numbers": partial(numbers.filter, y),
        "a list of numbers": partial(numbers.filter, floats),
        "an array of strings": partial(symbols.filter, texts),
        "a list of strings": partial(symbols.filter, words),
        "`stream.extend`, an array": lambda: numbers.stream().extend(y),
        "Polars to Polars, numbers": framed(numbers, polars, columns="y"),
        "Polars to Polars, strings": framed(symbols, polars, columns="word"),
        "Polars to Polars, interleaved ids": framed(numbers, polars, columns="y", by="id"),
        "pandas to pandas, numbers": framed(numbers, pandas, columns="y"),
        "pandas to pandas, strings": framed(symbols, pandas, columns="word"),
    }


def _interface_rows() -> list[list[str]]:
    sizes = [{name: _seconds(call) for name, call in _ways_in(rows).items()} for rows in SIZES]
    return [[name, _cell(*(times[name] for times in sizes))] for name in sizes[0]]


def run() -> str:
    core, others = zip(*(_verbs(name, entry) for name, entry in (FAMILIES | CHAINS).items()), strict=True)
    draws = _pairs(_draws_against_dynamax(SMALL), _draws_against_dynamax(MEDIUM))
    tables = [
        table([f"{STATES} states", *(f"`{verb}`" for verb in peers.VERBS), "`update`, µs"], core),
        table([f"{STATES} states", *(f"`{verb}`" for verb in _OTHERS)], others),
        table(["times faster than hmmlearn", "`log_likelihood`", "`smooth`", "`viterbi`"], _peer_rows()),
        table(["times faster than dynamax", "`sample_paths`", "`simulate`"], [["Gaussian", *draws]]),
        table(["`filter` through", "time"], _interface_rows()),
    ]
    return "\n\n".join(tables)
