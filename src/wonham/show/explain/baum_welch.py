"""One step of Baum-Welch. The new parameters are those of a fit, set beside the counts that they come from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wonham.chains import Dynamics, Start
from wonham.common.arrays import FloatArray
from wonham.emissions import Categorical, Gaussian, Poisson
from wonham.learn import Settings, climb_from
from wonham.parameters import LEAST_PROBABILITY, Values
from wonham.show.explain import setting
from wonham.show.explain.case import Case, log_sum
from wonham.show.explain.document import (
    Block,
    Equations,
    Heading,
    Line,
    Name,
    Number,
    Text,
    formula,
    say,
    series,
    tables,
    words,
)
from wonham.show.explain.passes import posterior

_MOST_LISTED = 200  # parameters that have no formula here


def baum_welch(case: Case) -> Iterator[Block]:
    process, is_unexpanded = case.process, case.chain.owners is None
    from_before = case.before is not None and case.end is None
    yield Heading(("One step of Baum-Welch",), 1)
    yield from setting.model(case)
    yield from _expectation(case, from_before)
    yield Heading(("Maximisation: the new parameters",))

    # A start that follows from the matrix has no closed-form update, but for the one move out of a given law.
    if is_unexpanded and not from_before and process.start.initial is None:
        process = process.starting_from(np.exp(case.start))
        yield say("This step treats $π$ as a parameter of its own, where a fit keeps it tied to the transitions.")
    climb = climb_from(process, case.data, Settings(), "em", 0, 0.0)
    if climb.problem.chain_step(climb.point) is None:
        yield say("No formula gives this chain's new parameters. A fit climbs by the gradient that $γ$ and $ξ$ give.")
        return
    old, fitted = climb.point.values, climb.run(1, 0.0, "em").point
    new = dict(fitted.values)
    if from_before:
        yield say("$x_0$ is given, and stays as it is.")
    elif is_unexpanded:
        yield say("The new law of the first state is $π′(j) = γ_1(j)$:")
        shares = zip(case.names, case.gamma[0], new.pop("initial"), strict=True)
        yield Equations([Line(formula("π′({})", name), ("= ", _fitted(case, *own))) for name, *own in shares])
    if is_unexpanded and not process.dynamics.reads_data and "transition" in new:
        yield from _transitions(case, _rows_of(fitted.dynamics), from_before)
        new = {path: values for path, values in new.items() if path.partition(".")[0] != "transition"}
    else:
        old, new = (_as_given(process.dynamics, values) for values in (old, new))
    yield from _emission(case, new)
    yield from _others(case, old, new)
    yield Heading(("Result",))
    yield say("A step never lowers the likelihood. Repeating it climbs to a local maximum.")
    rows = [("before", case.log_likelihood), ("after", climb.point.log_likelihood)]
    yield from tables(
        [("parameters",), words("$P$"), words("$ln P$")],
        [[(when,), (case.number(log),), (case.logarithm(log),)] for when, log in rows],
    )


def _rows_of(dynamics: Dynamics) -> FloatArray:
    """The matrix, with any end probabilities as one more column. A fit may hold them in another shape."""
    chain = dynamics.build(Start(np.ones(dynamics.n_states)), None)
    matrix = chain.pattern.dense(chain.matrices(np.zeros(1, np.int64)).weights[0])
    return matrix if chain.end is None else np.column_stack([matrix, chain.end])


def _as_given(dynamics: Dynamics, values: Values) -> Values:
    return {path: np.asarray(own) for path, own in dynamics.shown(values).items()}


def _moves(case: Case, row: int) -> tuple[FloatArray, FloatArray]:
    """The forward variable before a row, and the posterior of each move into the row."""
    alpha = case.alpha[row - 1] if row else case.before
    assert alpha is not None
    return alpha, alpha[:, None] + case.matrix(row) + case.scores[row] + case.beta[row] - case.log_likelihood


def _expectation(case: Case, from_before: bool) -> Iterator[Block]:
    yield Heading(("Expectation: where the chain was",))
    yield say(
        "The forward variable $α_t(j)$ is the probability of the observations up to step $t$ together with state $j$. "
        "The backward variable $β_t(j)$ is that of the later ones, given state $j$. The two passes give:"
    )
    yield from case.by_step(
        [*case.columns("b", case.scores), *case.columns("α", case.alpha), *case.columns("β", case.beta)]
    )
    total, symbol = case.number(case.log_likelihood), "A_[t+1]" if case.chain.varying else "A"
    yield say("The likelihood is $P = {}$.", total)
    yield from posterior(case)
    if rows := [row for row in case.shown if row or from_before]:
        yield say(
            "The probability of a move from state $i$ at step $t$ to state $j$ at the next, given all the "
            f"observations, is $ξ_t(i, j) = α_t(i) × {symbol}(i, j) × b_[t+1](j) × β_[t+1](j) / P${{}}:",
            words(", with $x_0$ in the place of $α_0$") * from_before,
        )
    for row in rows:
        (alpha, moves), matrix, lines = _moves(case, row), case.matrix(row), []
        for i, j in np.argwhere(matrix > -np.inf):
            product = formula(
                "{} / {}", case.times(alpha[i], matrix[i, j], case.scores[row, j], case.beta[row, j]), total
            )
            lines += series(case.at("ξ", row - 1, i, j), [product], "", (case.share(moves[i, j]),))
        yield from setting.step_matrix(case, row)
        yield Equations(lines)


def _fitted(case: Case, log: float, value: float) -> Number:
    """The fit's value, unless it is near the floor that keeps a fit's probabilities from becoming 0."""
    return case.share(math.log(value) if value > 1e6 * LEAST_PROBABILITY else log)


def _kept(case: Case, left: Text, value: float) -> Line:
    return Line(left, formula("= {}", case.plain(value)), (), ("kept: too little to count",))


def _shares(
    case: Case, lefts: Sequence[tuple[Text, Text]], terms: Sequence[FloatArray], whole: Text, fitted: FloatArray
) -> Equations:
    """One state's expected counts, their total, and the law that they make."""
    counts = np.array([log_sum(own, initial=-np.inf) for own in terms])
    total, lines = log_sum(counts), []
    for (left, _), own, count in zip(lefts, terms, counts, strict=True):
        listed: list[Text] = [(case.share(log),) for log in own] if case.is_whole else []
        lines += series(left, listed, " + ", (case.share(count),))
    lines += series(whole, [(case.share(count),) for count in counts], " + ", (case.share(total),))
    for (_, left), count, value in zip(lefts, counts, fitted, strict=True):
        if total == -np.inf or abs(math.exp(count - total) - value) > 1e-6:
            lines.append(_kept(case, left, value))
        else:
            ratio = formula("{} / {}", case.share(count), case.share(total))
            lines += series(left, [ratio], "", (_fitted(case, count - total, value),))
    return Equations(lines)


def _transitions(case: Case, fitted: FloatArray, from_before: bool) -> Iterator[Block]:
    ends = words(" The expected number of endings in state $i$ is $n(i, end) = {}(i)$.", case.at("γ", case.rows - 1))
    yield say(
        "The expected number of moves from $i$ to $j$ is $n(i, j) = Σ_t ξ_t(i, j)$.{} The new $A′(i, j)$ is its share "
        "of their total $n(i)$:",
        ends * (case.end is not None),
    )
    first, matrix = int(not from_before), case.matrix(0)
    alpha = np.vstack([case.start if case.before is None else case.before, case.alpha[:-1]])
    for i, name in enumerate(case.names):
        moves = (alpha[:, i, None] + matrix[i] + case.scores + case.beta - case.log_likelihood)[first:]
        lefts = [(formula("n({}, {})", name, other), formula("A′({}, {})", name, other)) for other in case.names]
        terms = list(moves.T)
        if case.end is not None:
            lefts.append((formula("n({}, end)", name), formula("e′({})", name)))
            terms.append(case.gamma[-1:, i])
        yield _shares(case, lefts, terms, formula("n({})", name), fitted[i])


def _emission(case: Case, new: Values) -> Iterator[Block]:
    """Takes out of `new` what it explains."""
    emission: Any = case.process.emission
    if setting.is_single(case, Categorical) and not emission.unseen and len(emission.symbols) <= setting.MOST_SYMBOLS:
        yield say(
            "The expected number of times that state $j$ shows $y$ is $m(j, y)$, the sum of $γ_t(j)$ over the steps "
            "where $y$ was seen. The new $B′(j, y)$ is its share of their total $m(j)$:"
        )
        codes, symbols = case.data.codes(emission.alphabet), [Name.of(symbol) for symbol in emission.symbols]
        for j, (name, fitted) in enumerate(zip(case.names, new.pop("emission.probabilities"), strict=True)):
            lefts = [(formula("m({}, {})", name, symbol), formula("B′({}, {})", name, symbol)) for symbol in symbols]
            terms = [case.gamma[codes == code, j] for code in range(len(symbols))]
            yield _shares(case, lefts, terms, formula("m({})", name), fitted)
    elif setting.is_single(case, Gaussian):
        yield say(
            "Each observation $y_t$ counts towards state $j$ with weight $γ_t(j)$, and $m(j)$ is the total weight. The "
            "new mean is the weighted mean, and the new variance $std′^2$ the weighted mean of the squares about it:"
        )
        yield from _means(case, "mean", new.pop("emission.mean").ravel(), new.pop("emission.std").ravel())
    elif setting.is_single(case, Poisson):
        yield say(
            "Each count $y_t$ counts towards state $j$ with weight $γ_t(j)$, and $m(j)$ is the total weight. The new "
            "rate is the weighted mean:"
        )
        yield from _means(case, "rate", new.pop("emission.rate").ravel(), None)


def _means(case: Case, what: str, means: FloatArray, stds: FloatArray | None) -> Iterator[Block]:
    y = case.data.numbers()[:, 0].astype(np.float64)
    y, gamma = y[~np.isnan(y)], case.gamma[~np.isnan(y)]

    def signed(value: float) -> Text:
        return formula("({})" if value < 0 else "{}", case.plain(value))

    def average(left: Text, logs: FloatArray, values: FloatArray, shown: list[Text], fitted: float) -> list[Line]:
        total = log_sum(logs, initial=-np.inf)
        if total == -np.inf:
            return [_kept(case, left, fitted)]
        terms = [formula("{} × {}", case.share(log), value) for log, value in zip(logs, shown, strict=False)]
        found, mass = float(np.exp(logs - total) @ values), case.share(total)
        agrees = math.isclose(found, fitted, rel_tol=1e-6, abs_tol=1e-9 * float(np.abs(values).max()))
        result = (case.plain(fitted if agrees else found),)
        lines = series(left, terms, " + ", result, "(", formula(") / {}", mass))
        if not agrees:
            lines[-1] = replace(lines[-1], remark=words("a fit takes {}", case.plain(fitted)))
        return lines

    listed = y if case.is_whole else y[:0]
    for j, name in enumerate(case.names):
        logs = gamma[:, j]
        weights: list[Text] = [(case.share(log),) for log in logs[: len(listed)]]
        lines = series(formula("m({})", name), weights, " + ", (case.share(log_sum(logs, initial=-np.inf)),))
        lines += average(formula(f"{what}′({{}})", name), logs, y, list(map(signed, listed)), means[j])
        if stds is not None:
            squares = [formula("({} − {})^2", case.plain(value), signed(means[j])) for value in listed]
            lines += average(formula("std′({})^2", name), logs, (y - means[j]) ** 2, squares, stds[j] ** 2)
            lines.append(Line(formula("std′({})", name), formula("= {}", case.plain(stds[j]))))
        yield Equations(lines)


def _others(case: Case, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Block]:
    entries = [(path, index) for path, values in new.items() for index in np.ndindex(values.shape)]
    if not entries:
        return
    yield say(
        "These parameters are chosen to raise the expected log-likelihood, in which each state counts with weight $γ$ "
        "and each move with weight $ξ$. Their indices count from 0{}:",
        f", and the first {_MOST_LISTED} of {len(entries):,} are listed" * (len(entries) > _MOST_LISTED),
    )
    rows: list[list[Text]] = [
        [(Name.of(f"{path}{list(index) or ''}"),), (case.plain(old[path][index]),), (case.plain(new[path][index]),)]
        for path, index in entries[:_MOST_LISTED]
    ]
    yield from tables([("parameter",), ("before",), ("after",)], rows)
