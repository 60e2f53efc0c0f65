"""What is given: the model, the observations, and what each step brings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.emissions import Categorical, Gaussian, Poisson, Scores
from wonham.show.explain.case import Case, log_sum
from wonham.show.explain.document import (
    Block,
    Equations,
    Heading,
    Line,
    Name,
    Text,
    formula,
    joined,
    say,
    series,
    words,
)

MOST_SYMBOLS = 24  # in a table of them all


def model(case: Case, with_first_law: bool = True) -> Iterator[Block]:
    yield Heading(("The model",))
    if case.chain.states > len(case.own_names):
        yield say(
            "The next move or observation depends on more than the present state, so each state is split into "
            "numbered stages. The calculation runs over those."
        )
    if case.process.dynamics.is_continuous:
        yield say("Time is continuous: the rates, and the time since the last step, give each step's matrix.")
    if case.chain.varying:
        yield say("$A_t(i, j)$ is the chance of moving from state $i$ to state $j$ on the way into step $t$.")
    else:
        yield say("$A(i, j)$ is the chance of moving from state $i$ to state $j$.{}", _ending(case))
        yield from _matrix(case, 0)
    yield from _emission(case)
    yield from _start(case, with_first_law)
    seen = joined(", ", map(case.seen, range(case.rows))) if case.is_whole else ()
    count = f"There are {case.rows:,} observations" if case.rows > 1 else "There is one observation"
    yield say(
        f"{count}{{}}. Numbers are shown to about {case.digits} digits and worked in full, so a last digit may differ "
        "from yours.",
        seen and (": ", *seen),
    )


def _ending(case: Case) -> Text:
    return () if case.end is None else words(" $e(i)$ is the chance that the sequence ends after state $i$.")


def _matrix(case: Case, row: int) -> Iterator[Block]:
    logs, columns = case.matrix(row), [words("to {}", name) for name in case.names]
    if case.end is not None:
        logs, columns = np.column_stack([logs, case.end]), [*columns, words("$e$")]
    corner = f"$A_[{row + 1}]$" if case.chain.varying else "$A$"
    return case.grid(corner, case.names, columns, [map(case.number, own) for own in logs])


def is_single(case: Case, family: type) -> bool:
    """Whether the emission is of this family, with one number a step."""
    emission = case.process.emission
    return type(emission) is family and emission.channels == 1 and case.chain.owners is None


def _emission(case: Case) -> Iterator[Block]:
    emission: Any = case.process.emission
    if isinstance(emission, Categorical):
        yield say("$B(j, y)$ is the chance that state $j$ shows $y$. For the $y$ seen at step $t$, call it $b_t(j)$.")
        if len(emission.symbols) <= MOST_SYMBOLS:
            cells = [map(case.plain, row) for row in emission.probabilities]
            yield from case.grid("$B$", case.own_names, [Name.of(symbol) for symbol in emission.symbols], cells)
        return
    if isinstance(emission, Scores):
        yield say("The data gives the logarithm of $b_t(j)$, the likelihood of step $t$ in state $j$.")
        return
    if is_single(case, Gaussian):
        yield say(
            "In state $j$ the observation is normal, and $b_t(j)$ is its density at the $y$ seen at step $t$: "
            "$φ((y − mean) / std) / std$, where $φ(z) = exp(−z^2 / 2) / √(2π)$. A density may exceed 1."
        )
    elif is_single(case, Poisson):
        yield say(
            "In state $j$ the observation is a Poisson count, and $b_t(j)$ is the chance of the $y$ seen at step $t$: "
            "$exp(−rate) × rate^y / y!$."
        )
    else:
        yield say(
            "$b_t(j)$ is the probability, or the density, of what was seen at step $t$ under the {} emission of "
            "state $j$. A density may exceed 1.",
            Name.of(type(emission).__name__),
        )
    shape = (len(case.own_names),)
    own = {
        Name.of(name): value.ravel()
        for name, value in emission.arguments().items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape in (shape, (*shape, 1))
    }
    if own:
        cells = [map(case.plain, row) for row in zip(*own.values(), strict=True)]
        yield from case.grid("state", case.own_names, list(own), cells)


def _law(case: Case, symbol: str, logs: FloatArray) -> Text:
    return joined(", ", (words(f"${symbol}({{}}) = {{}}$", case.names[j], case.share(logs[j])) for j in case.states))


def _start(case: Case, with_first_law: bool) -> Iterator[Block]:
    if case.before is None:
        is_stationary = all(law is None for law in case.process.start)
        how = "The first state has the law"
        if is_stationary:
            how = "No start is given, so the first state has the stationary law"
        yield say(f"{how} $π$: {{}}.", _law(case, "π", case.start))
        return
    yield say("One step before the first observation, the state has the law $x_0$: {}.", _law(case, "x_0", case.before))
    if with_first_law:
        if case.chain.varying:
            yield from _matrix(case, 0)
        matrix, lines = case.matrix(0), []
        going_on = case.number(log_sum(case.before[:, None] + matrix, None))
        closing = () if case.end is None else formula(") / {}", going_on)
        for j in case.states:
            terms = [case.times(case.before[i], matrix[i, j]) for i in case.states]
            left = formula("π({})", case.names[j])
            lines += series(left, terms, " + ", (case.share(case.start[j]),), "(" * bool(closing), closing)
        given = "" if case.end is None else ", given that the sequence does not end at once"
        yield say(f"One move later comes the first observation. The state then has the law $π${given}:")
        yield Equations(lines)


def step_matrix(case: Case, row: int) -> Iterator[Block]:
    """The matrix into a row, if each has its own."""
    if case.chain.varying:
        if case.data.inputs is not None:
            inputs = np.atleast_1d(case.data.inputs[row : row + 1][0]).tolist()
            shown = joined(", ", (case.plain(own) if isinstance(own, float) else Name.of(own) for own in inputs))
            yield say(f"The input at step {row + 1} is {{}}, and the matrix into that step is:", shown)
        else:
            yield say(f"The matrix into step {row + 1} is:")
        yield from _matrix(case, row)


def step_evidence(case: Case, row: int) -> Iterator[Block]:
    """Where a row's likelihoods come from, if they are not simply a column of B."""
    emission: Any = case.process.emission
    step, lefts = row + 1, [case.at("b", row, j) for j in case.states]
    results = [formula("= {}", case.number(log)) for log in case.emitted[row]]
    if case.is_missing(row) and not case.emitted[row].any():
        yield say(f"Nothing was seen at step {step}, so $b_[{step}](j) = 1$ in every state.")
    elif is_single(case, Gaussian):
        y, pairs = case.seen(row), zip(emission.mean.ravel(), emission.std.ravel(), strict=True)
        workings = [
            formula("= φ(({} {} {}) / {}) / {}", y, "+−"[int(mean >= 0)], case.plain(abs(mean)), *[case.plain(std)] * 2)
            for mean, std in pairs
        ]
        yield Equations(list(map(Line, lefts, workings, results)))
    elif is_single(case, Poisson):
        count = int(case.data.numbers()[row, 0])
        workings = [
            formula(f"= exp(−{{}}) × {{}}^[{count}] / {count}!", *[case.plain(rate)] * 2)
            for rate in emission.rate.ravel()
        ]
        yield Equations(list(map(Line, lefts, workings, results)))
    elif not isinstance(emission, Categorical) or emission.unseen or len(emission.symbols) > MOST_SYMBOLS:
        yield Equations(list(map(Line, lefts, results)))
    if (label := case.label(row)) is not None:
        yield say(f"The state at step {step} is known to be {{}}, so $b_[{step}](j)$ counts as 0 in the others.", label)


def likelihood(case: Case, terms: list[Text], sign: str) -> Iterator[Block]:
    lines = series(("P",), terms, sign, (case.number(case.log_likelihood),))
    yield Equations([*lines, Line(("ln P",), ("= ", case.logarithm(case.log_likelihood)))])
