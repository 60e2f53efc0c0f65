"""Every kind of chain at random, each with a twin that spells out its matrices by SciPy."""

import itertools
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from continuous_oracles import random_generator
from problems import random_matrix
from scipy import linalg, sparse, special, stats

import wonham as wh
from wonham.chains import StartFormula

ACTIONS = ["rest", "push"]


class Spelled(NamedTuple):
    """One sequence's chain, on states of which each belongs to one of the user's."""

    first: Any
    moves: Any  # into each row
    end: Any
    owners: Any


class Kind(NamedTuple):
    transition: Any  # None if each row brings its matrix
    keywords: dict
    spell: Any  # rows -> Spelled
    recipe: Any = None  # what `wh.fit` takes
    reads: tuple = ()
    generators: Any = None  # rows -> the generator before each
    longest: int = 10**9  # sequence that the twin can afford
    emits: Any = None  # each state's row of the emission, if some share one
    surviving: Any = None  # for rates that change within a gap: (rows, rates of leaving) -> the matrix before each


def stationary(matrix):
    law = np.abs(linalg.null_space(matrix.T - np.eye(len(matrix)), rcond=1e-9)[:, 0])
    return law / law.sum()


def random_start(random, states, forms):
    form = random.choice(forms)
    law = random.dirichlet(np.ones(states)) if random.random() < 0.7 else np.eye(states)[0]
    return {} if form == "stationary" else {str(form): law}


def plain(random, states, transition, matrices, forms=("initial", "before", "stationary"), end=None, **more):
    start = random_start(random, states, forms)

    def spell(rows):
        moves = np.broadcast_to(matrices(rows) if callable(matrices) else matrices, (len(rows.x), states, states))
        opening = moves[0] / moves[0].sum(axis=1, keepdims=True)
        first = start.get("initial", start["before"] @ moves[0] if "before" in start else None)
        first = stationary(opening) if first is None else first / first.sum()
        return Spelled(first, moves, np.ones(states) if end is None else end, np.arange(states))

    return Kind(transition, start | {"end": end}, spell, **more)


def fixed(random, states):
    matrix = random_matrix(random, random.choice(["mixing", "sticky", "periodic"]), states)
    return plain(random, states, matrix, matrix)


def reducible(random, states):
    matrix = random_matrix(random, random.choice(["reducible", "left to right"]), states)
    return plain(random, states, matrix, matrix, ("initial", "before"), recipe=matrix)


def ending(random, states):
    end = random.uniform(0.001, 0.1, states)
    matrix = random_matrix(random, "mixing", states) * (1 - end[:, None])
    return plain(random, states, matrix, matrix, end=end)


def scattered(random, states):
    matrix = random_matrix(random, "sparse", states)
    return plain(random, states, sparse.csr_array(matrix), matrix, recipe=sparse.csr_array(matrix))


def along_a_line(states, steps, back):
    matrix = sum(chance * np.eye(states, k=step - back) for step, chance in enumerate(steps))
    return matrix / matrix.sum(axis=1, keepdims=True)


def banded(random, states):
    steps = random.dirichlet([3, 9, 3])
    return plain(random, states, wh.Banded(states, steps), along_a_line(states, steps, 1), recipe=wh.Banded)


def left_to_right(random, states):
    steps = random.dirichlet([40, 2])
    chain, matrix = wh.LeftToRight(states, steps), along_a_line(states, steps, 0)
    return plain(random, states, chain, matrix, ("initial", "before"), recipe=wh.LeftToRight)


def ring(random, states):
    stay, move = steps = random.dirichlet([9, 3])
    matrix = stay * np.eye(states) + move * np.roll(np.eye(states), 1, axis=1)
    return plain(random, states, wh.Ring(states, steps), matrix, recipe=wh.Ring)


def ending_ring(random, states):
    (stay, move), end = random.dirichlet([9, 3]), random.uniform(0.001, 0.1, states)
    matrix = (stay * np.eye(states) + move * np.roll(np.eye(states), 1, axis=1)) * (1 - end[:, None])
    kind = plain(random, states, wh.Ring(states, [stay, move], end=end), matrix, end=end, recipe=wh.Ring)
    return kind._replace(keywords=kind.keywords | {"end": None})


def clusters(random, states):
    sizes = [size for size in (states // 2, states - states // 2) if size]
    weights, firsts = random.dirichlet(np.ones(len(sizes))), [random.dirichlet(np.ones(size)) for size in sizes]
    matrices = [random.dirichlet(np.ones(size), size) for size in sizes]
    first, matrix = np.repeat(weights, sizes) * np.concatenate(firsts), linalg.block_diag(*matrices)

    def spell(rows):
        return Spelled(
            first, np.broadcast_to(matrix, (len(rows.x), states, states)), np.ones(states), np.arange(states)
        )

    chain = wh.Clusters(weights, firsts, matrices)
    return Kind(chain, {}, spell, recipe=chain)


def clusters_by_formula(random, states):
    kind, (intercept, slope) = clusters(random, states), random.normal(size=2)
    predictor = {"intercept": [0, intercept], "coefficients": [[0], [slope]], "design": "z"}

    def spell(rows):
        spelled, chances = kind.spell(rows), special.softmax([0, intercept + slope * rows.z[0]])
        return spelled._replace(first=spelled.first * (chances / kind.transition.weights)[kind.transition.cluster_of])

    return kind._replace(transition=StartFormula(kind.transition, predictor), spell=spell, reads=("z",))


def graph(random, states, shares_rows=False):
    """Some moves pass through silent nodes of their own, so that the best way between two states is the only one."""
    emits = random.permutation([*range(states), random.integers(states)]) if shares_rows else np.arange(states)
    states = len(emits)
    end = random.uniform(0.001, 0.1, states) * (random.random() < 0.5)
    first, matrix = random.dirichlet(np.ones(states)), random_matrix(random, "mixing", states) * (1 - end[:, None])
    edges = {("in", state): share for state, share in enumerate(first)}
    edges |= {(state, "out"): share for state, share in enumerate(end) if share}
    for (source, target), weight in np.ndenumerate(matrix):
        way = [source, *(f"{source}-{target}-{k}" for k in range(random.integers(3))), target]
        edges |= dict.fromkeys(itertools.pairwise(way), 1) | {(source, way[1]): weight}

    def spell(rows):
        moves = np.broadcast_to(matrix, (len(rows.x), states, states))
        return Spelled(first, moves, end if end.any() else np.ones(states), np.arange(states))

    chain = wh.Graph(edges, start="in", end="out" if end.any() else None, emits=dict(enumerate(emits.tolist())))
    return Kind(chain, {}, spell, recipe=chain, emits=emits)


def per_step(random, states):
    return plain(random, states, None, lambda rows: rows.matrices, ("initial", "before"))


def switched(random, states):
    stack = np.array([random_matrix(random, kind, states) for kind in ("sticky", "sparse")])
    chain = wh.Switched(dict(zip(ACTIONS, stack, strict=True)), inputs="action")
    recipe = wh.Switched.of(inputs="action")
    return plain(random, states, chain, lambda rows: stack[rows.action], recipe=recipe, reads=("action",))


def logit(random, states):
    intercept, slopes = random.normal(size=(2, states, states)) * (1 - np.eye(states))

    def matrices(rows):
        return special.softmax(intercept + slopes * rows.z[:, None, None], axis=2)

    chain = wh.Logit(intercept, slopes, inputs="z")
    return plain(random, states, chain, matrices, recipe=wh.Logit.of(inputs="z"), reads=("z",))


def rates(random, states, covariate=False):
    generator = random_generator(random, states) * random.choice([0.05, 1]) / states
    slopes = random.normal(size=(states, states)) * (1 - np.eye(states)) * 0.5 * covariate

    def generators(rows):
        jumps = generator * (1 - np.eye(states)) * np.exp(slopes * rows.z[:, None, None])
        return jumps - jumps.sum(axis=2)[..., None] * np.eye(states)

    def matrices(rows):
        return linalg.expm(generators(rows) * np.diff(rows.times, prepend=rows.times[0] - 1)[:, None, None]).clip(0)

    chain = wh.Rates(generator, coefficients=slopes[..., None], inputs="z") if covariate else wh.Rates(generator)
    forms, inputs = (("initial",), ["z"]) if covariate else (("initial", "stationary"), [])
    more = {"recipe": wh.Rates.of(inputs=inputs), "reads": ("times", *inputs), "generators": generators}
    return plain(random, states, chain, matrices, forms, **more)


def changing_rates(random, states):
    changes, stack = [0.3, 1.25, 9.0], np.array([random_generator(random, states) / states for _ in range(4)])

    def matrices(rows, leaving=0.0):
        bounds = np.clip(
            [-np.inf, *changes, np.inf], np.r_[rows.times[0], rows.times[:-1]][:, None], rows.times[:, None]
        )
        return reduce(np.matmul, linalg.expm((stack[:, None] - leaving) * np.diff(bounds).T[..., None, None])).clip(0)

    def spell(rows):
        return Spelled(first, matrices(rows), np.ones(states), np.arange(states))

    first, recipe = random.dirichlet(np.ones(states)), wh.Rates.of(changes=changes[1:2], inputs=[])
    return Kind(wh.Rates(stack, changes=changes), {"initial": first}, spell, recipe, ("times",), surviving=matrices)


def rates_by_formula(random, states):
    generator = random_generator(random, states) / states
    slopes = random.normal(size=(states, states, 3)) * (1 - np.eye(states))[..., None] * 0.5

    def generators(rows):
        effects = slopes[..., 0] * np.sin(rows.z)[:, None, None] + slopes.transpose(2, 0, 1)[1 + rows.action]
        jumps = generator * (1 - np.eye(states)) * np.exp(effects)
        return jumps - jumps.sum(axis=2)[..., None] * np.eye(states)

    def matrices(rows):
        return linalg.expm(generators(rows) * np.diff(rows.times, prepend=rows.times[0] - 1)[:, None, None]).clip(0)

    chain = wh.Rates(generator, coefficients=slopes, design=with_random_intercepts("sin(z)"))
    more = {"recipe": wh.Rates.of(inputs="z"), "reads": ("times", "z", "action"), "generators": generators}
    return plain(random, states, chain, matrices, ("initial",), **more)


def with_random_intercepts(terms):
    return wh.Design(f"{terms} + (1 | action)", learnt={"(1 | action)": {"levels": ACTIONS}})


def moves_with_random_intercepts(random, states):
    intercept, slopes, *own = random.normal(size=(4, states, states)) * (1 - np.eye(states))

    def matrices(rows):
        return special.softmax(intercept + slopes * rows.z[:, None, None] + np.array(own)[rows.action], axis=2)

    chain = wh.Logit(intercept, np.dstack([slopes, *own]), design=with_random_intercepts("z"))
    return plain(random, states, chain, matrices, recipe=wh.Logit.of(inputs="z"), reads=("z", "action"))


def moves_by_formula(random, states):
    intercept, slopes, pushed = random.normal(size=(3, states, states)) * (1 - np.eye(states))

    def matrices(rows):
        effects = slopes * np.sin(rows.z)[:, None, None] + pushed * rows.action[:, None, None]
        return special.softmax(intercept + effects, axis=2)

    design = wh.Design("sin(z) + action", learnt={"action": {"levels": ACTIONS}})
    chain = wh.Logit(intercept, np.dstack([slopes, pushed]), design=design)
    return plain(random, states, chain, matrices, recipe=wh.Logit.of(inputs="z"), reads=("z", "action"))


def start_by_formula(random, states, of):
    kind = of(random, states)
    intercept, slopes = random.normal(size=(2, states)) * (np.arange(states) > 0)
    chain = StartFormula(kind.transition, {"intercept": intercept, "coefficients": slopes[:, None], "design": "z"})

    def spell(rows):
        return kind.spell(rows)._replace(first=special.softmax(intercept + slopes * rows.z[0]))

    recipe = (wh.Rates if kind.generators else wh.Logit).of(inputs="z")
    return kind._replace(transition=chain, keywords={}, spell=spell, recipe=recipe, reads=(*kind.reads, "z"))


def ladders(first, lengths, jumps, rows):
    """States (state, whether it is the first visit, age). `first[k, r]` is P(start in k, with r + 1 rows to go)."""
    states, ages = len(jumps), min(rows, lengths.shape[1])
    index = np.arange(states * 2 * ages).reshape(states, 2, ages)
    law, matrix = np.zeros(index.size), np.zeros((index.size, index.size))
    law[index[:, 1, 0]] = first.sum(axis=1)
    for side, table in enumerate([lengths, first]):
        left = np.pad(table[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
        for state, age in zip(*np.nonzero(left[:, :ages]), strict=True):
            matrix[index[state, side, age], index[:, 0, 0]] = table[state, age] / left[state, age] * jumps[state]
            if age + 1 < ages:
                matrix[index[state, side, age], index[state, side, age + 1]] = left[state, age + 1] / left[state, age]
    owners = np.repeat(np.arange(states), 2 * ages)
    return Spelled(law, np.broadcast_to(matrix, (rows, *matrix.shape)), np.ones(len(law)), owners)


def semi_markov(random, states, tabled=False, discretised=False):
    jumps = (random.random((states, states)) + 0.1) * (1 - np.eye(states))
    jumps /= jumps.sum(axis=1, keepdims=True)
    mean, size, extra = random.uniform(0.5, 3, (states, 1)), random.uniform(1, 4, (states, 1)), np.arange(300)
    if tabled:
        durations = lengths = random.dirichlet(np.ones(3), states)
    elif discretised:
        durations, law = wh.Gamma(size[:, 0], mean[:, 0]), stats.gamma(size, scale=mean)
        if random.random() < 0.5:
            durations, law = (
                wh.LogNormal(mean[:, 0] / 2, size[:, 0] / 10),
                stats.lognorm(size / 10, 0, np.exp(mean / 2)),
            )
        lengths = law.pdf(extra + 1) / law.pdf(extra + 1).sum(axis=1, keepdims=True)
    elif random.random() < 0.5:
        durations, lengths = wh.Poisson(mean[:, 0]), stats.poisson.pmf(extra, mean)
    else:
        durations = wh.NegativeBinomial(mean[:, 0], size[:, 0])
        lengths = stats.nbinom.pmf(extra, size, size / (size + mean))
    start, censored = random_start(random, states, ["initial", "before", "stationary"]), bool(random.random() < 0.5)
    survival = lengths[:, ::-1].cumsum(axis=1)[:, ::-1]
    if start:
        opening = survival / survival.sum(axis=1, keepdims=True) if censored else lengths
        first = next(iter(start.values()))[:, None] * opening
    else:
        first = stationary(jumps)[:, None] * survival
        first /= first.sum()
    if "before" in start:
        first = np.pad(first[:, 1:], ((0, 0), (0, 1))) + (first[:, 0] @ jumps)[:, None] * lengths
    return Kind(
        wh.SemiMarkov(jumps, durations, censored),
        start,
        lambda rows: ladders(first, lengths, jumps, len(rows.x)),
        wh.SemiMarkov.of("table", longest=3) if tabled else wh.SemiMarkov.of(type(durations)),
        longest=10**9 if tabled else 14,
    )


CHAINS = {
    "fixed": fixed,
    "reducible": reducible,
    "ending": ending,
    "sparse": scattered,
    "banded": banded,
    "left to right": left_to_right,
    "ring": ring,
    "clusters": clusters,
    "graph": graph,
    "per step": per_step,
    "switched": switched,
    "logit": logit,
    "moves by a formula": moves_by_formula,
    "start by a formula": lambda random, states: start_by_formula(random, states, fixed),
    "rates and a start by a formula": lambda random, states: start_by_formula(random, states, rates),
    "rates": rates,
    "rates with a covariate": lambda random, states: rates(random, states, True),
    "semi-Markov": semi_markov,
    "semi-Markov table": lambda random, states: semi_markov(random, states, True),
    "semi-Markov density": lambda random, states: semi_markov(random, states, discretised=True),
    "ending ring": ending_ring,
    "clusters by a formula": clusters_by_formula,
    "graph with shared rows": lambda random, states: graph(random, states, True),
    "moves with random intercepts": moves_with_random_intercepts,
    "rates by a formula": rates_by_formula,
    "changing rates": changing_rates,
}
