"""Likelihood, filter, smooth and Viterbi over a grid of sizes and shapes."""

import itertools

import numpy as np

import wonham as wh
from benchmarks import peers
from benchmarks.timing import best_times, figure, geometric_mean, speed_up, summary, table, timed

ROWS = {2: 10**6, 3: 10**6, 4: 10**6, 7: 500_000, 16: 250_000, 64: 60_000, 256: 20_000}
FAMILIES = ("categorical", "gaussian")
SHAPES = ("long", "equal", "ragged")


def make_model(family: str, states: int, seed: int = 0) -> wh.HMM:
    random = np.random.default_rng([seed, states])
    matrix = 0.9 * np.eye(states) + 0.1 * random.dirichlet(np.ones(states), states)
    if family == "categorical":
        return wh.HMM(matrix, wh.Categorical(random.dirichlet(np.ones(max(8, states)), states)))
    return wh.HMM(matrix, wh.Gaussian(1.5 * np.arange(states), random.uniform(0.8, 1.2, states)))


def make_lengths(shape: str, rows: int) -> np.ndarray | None:
    if shape == "long":
        return None
    if shape == "equal":
        return np.full(rows // 200, 200)
    lengths = np.random.default_rng(0).integers(20, 381, rows // 100)
    lengths = lengths[lengths.cumsum() < rows]
    return np.append(lengths, rows - lengths.sum())


def race(
    model: wh.HMM, verb: str, y: np.ndarray, lengths: np.ndarray | None, skip: tuple[str, ...] = ()
) -> dict[str, float]:
    """Seconds for wonham and for each peer that offers the verb and gets the same answer."""
    mine = peers.ours(model, verb, y, lengths)
    expected = mine.call()
    rivals = {f"hmmlearn {mode}": peers.hmmlearn(model, verb, y, lengths, mode) for mode in ("scaling", "log")}
    rivals["dynamax"] = peers.dynamax(model, verb, y, lengths)
    calls, once = {"wonham": mine.call}, {}
    for name, rival in rivals.items():
        if rival is None or name in skip:
            continue
        try:
            once[name], result = timed(rival.call)
        except ValueError:  # hmmlearn's scaling mode, when it underflows
            continue
        if peers.agree(verb, rival.answer(result), expected):
            calls[name] = rival.call
        else:
            print(f"  {name} gets another answer")
    # hmmlearn compiles nothing, so a first call that took twice as long as another peer's rules it out.
    quickest = min((once[name] for name in calls if name in once), default=0)
    slow = {name: once[name] for name in calls if name.startswith("hmmlearn") and once[name] > max(2 * quickest, 0.05)}
    return best_times({name: call for name, call in calls.items() if name not in slow}) | slow


def fastest_peer(times: dict[str, float]) -> tuple[str, float]:
    return min(((name, seconds) for name, seconds in times.items() if name != "wonham"), key=lambda pair: pair[1])


def run(sizes: tuple[int, ...] = tuple(ROWS)) -> str:
    cells, ratios = {}, {}
    for states, family in itertools.product(sizes, FAMILIES):
        model = make_model(family, states)
        y = np.array(model.simulate(ROWS[states], seed=1).observations)
        for shape, verb in itertools.product(SHAPES, peers.VERBS):
            # Log mode takes an exponential for every pair of states: it is far behind already at 7.
            times = race(model, verb, y, make_lengths(shape, len(y)), ("hmmlearn log",) * (states > 7))
            peer, seconds = fastest_peer(times)
            key = verb, family, shape, states
            ratios[key] = seconds / times["wonham"]
            cells[key] = f"{speed_up(ratios[key])} {figure(times['wonham'] / len(y) * 1e9)} {peer[0]}"
            print(*key, cells[key], flush=True)

    lines = [summary({f"{', '.join(key[:3])}, {key[3]} states": ratio for key, ratio in ratios.items()})]
    for verb in peers.VERBS:
        mean = geometric_mean(ratio for key, ratio in ratios.items() if key[0] == verb)
        rows = [
            [f"{family}, {shape}", *(cells[verb, family, shape, states] for states in sizes)]
            for family, shape in itertools.product(FAMILIES, SHAPES)
        ]
        lines.append(table([f"`{verb}`: {mean:.1f}x", *(f"{states} states" for states in sizes)], rows))
    return "\n\n".join(lines)
