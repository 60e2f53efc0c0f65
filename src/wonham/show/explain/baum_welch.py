"""One step of Baum-Welch. The new parameters come from the fit itself, and are set beside the counts behind them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wonham.chains import Dynamics, Start
from wonham.common.arrays import FloatArray
from wonham.emissions import WorkedFormula
from wonham.learn import EMStep, em_step
from wonham.parameters import LEAST_PROBABILITY, Values
from wonham.show.document import Block, Equations, Heading, Line, Name, Number, Text
from wonham.show.explain.calculation import (
    Calculation,
    listed_symbols,
    log_sum,
    model_section,
    step_matrix,
    worked_formula,
)
from wonham.show.explain.forward_backward import posterior
from wonham.show.explain.notation import formula, say, series, tables, words

_MOST_LISTED = 200  # parameters that have no formula here


def baum_welch(calc: Calculation) -> Iterator[Block]:
    process, is_unexpanded = calc.process, calc.chain.owners is None
    from_before = calc.before is not None and calc.end is None
    yield Heading(("One step of Baum-Welch",), 1)
    yield from model_section(calc)
    yield from _expectation(calc, from_before)
    yield Heading(("Maximisation: the new parameters",))

    # A start that follows from the matrix has no closed-form update, unless it is one move from a given x_0.
    if is_unexpanded and not from_before and process.start.initial is None:
        process = process.starting_from(np.exp(calc.start))
        yield say("This step treats $π$ as a parameter of its own, where a fit keeps it tied to the transitions.")
    if (step := em_step(process, calc.data)) is None:
        yield say("No formula gives this chain's new parameters. A fit climbs by the gradient that $γ$ and $ξ$ give.")
        return
    new = dict(step.after)
    if from_before:
        yield say("$x_0$ is given, and stays as it is.")
    elif is_unexpanded:
        yield say("The new distribution of the first state is $π′(j) = γ_1(j)$:")
        shares = zip(calc.names, calc.gamma[0], new.pop("initial"), strict=True)
        yield Equations(
            [Line(formula("π′({})", name), ("= ", _fitted(calc, log, value))) for name, log, value in shares]
        )
        yield say("A fit updates $π$ in this way if it is given {}.", Name.of('initial="free"'))
    if is_unexpanded and not process.dynamics.reads_data and "transition" in new:
        yield from _transitions(calc, _rows_of(step.dynamics), from_before)
        new = {path: values for path, values in new.items() if path.partition(".")[0] != "transition"}
    yield from _emission(calc, new)
    yield from _without_formulas(calc, step, new)
    yield Heading(("Result",))
    yield say("A step never lowers the likelihood. Repeating it climbs to a local maximum.")
    rows = [("before", calc.log_likelihood), ("after", step.log_likelihood)]
    yield from tables(
        [("parameters",), words("$P$"), words("$ln P$")],
        [[(when,), (calc.number(log),), (calc.logarithm(log),)] for when, log in rows],
    )


def _rows_of(dynamics: Dynamics) -> FloatArray:
    """Return the transition matrix, with any end probabilities as one more column."""
    chain = dynamics.build(Start(np.ones(dynamics.n_states)), None)
    matrix = chain.pattern.dense(chain.matrices(np.zeros(1, np.int64)).weights[0])
    return matrix if chain.end is None else np.column_stack([matrix, chain.end])


def _moves(calc: Calculation, row: int) -> tuple[FloatArray, FloatArray]:
    """Return the forward variable before a row, and the posterior probability of each move into the row."""
    alpha = calc.alpha[row - 1] if row else calc.before
    assert alpha is not None
    return alpha, alpha[:, None] + calc.matrix(row) + calc.scores[row] + calc.beta[row] - calc.log_likelihood


def _expectation(calc: Calculation, from_before: bool) -> Iterator[Block]:
    yield Heading(("Expectation: where the chain was",))
    yield say(
        "The forward variable $α_t(j)$ is the probability of the observations up to step $t$ together with state $j$. "
        "The backward variable $β_t(j)$ is that of the later ones, given state $j$. The two passes give:"
    )
    yield from calc.by_step(
        [*calc.columns("b", calc.scores), *calc.columns("α", calc.alpha), *calc.columns("β", calc.beta)]
    )
    total, symbol = calc.number(calc.log_likelihood), "A_[t+1]" if calc.chain.varying else "A"
    yield say("The likelihood is $P = {}$.", total)
    yield from posterior(calc)
    if rows := [row for row in calc.shown if row or from_before]:
        yield say(
            "The probability of a move from state $i$ at step $t$ to state $j$ at the next, given all the "
            f"observations, is $ξ_t(i, j) = α_t(i) × {symbol}(i, j) × b_[t+1](j) × β_[t+1](j) / P${{}}:",
            words(", with $x_0$ in the place of $α_0$") * from_before,
        )
    for row in rows:
        (alpha, moves), matrix, lines = _moves(calc, row), calc.matrix(row), []
        for i, j in np.argwhere(matrix > -np.inf):
            product = formula(
                "{} / {}", calc.times(alpha[i], matrix[i, j], calc.scores[row, j], calc.beta[row, j]), total
            )
            lines += series(calc.at("ξ", row - 1, i, j), [product], "", (calc.share(moves[i, j]),))
        yield from step_matrix(calc, row)
        yield Equations(lines)


def _fitted(calc: Calculation, log: float, value: float) -> Number:
    """Format the fit's value, or the exact one where the fit holds a probability at its floor above 0."""
    return calc.share(math.log(value) if value > 1e6 * LEAST_PROBABILITY else log)


def _kept(calc: Calculation, left: Text, value: float) -> Line:
    return Line(left, formula("= {}", calc.plain(value)), (), ("kept: too little to count",))


def _normalised_counts(
    calc: Calculation, lefts: Sequence[tuple[Text, Text]], terms: Sequence[FloatArray], whole: Text, fitted: FloatArray
) -> Equations:
    """Work out one state's expected counts, their total, and the probabilities that they give."""
    counts = np.array([log_sum(logs, initial=-np.inf) for logs in terms])
    total, lines = log_sum(counts), []
    for (left, _), logs, count in zip(lefts, terms, counts, strict=True):
        listed: list[Text] = [(calc.share(log),) for log in logs] if calc.is_whole else []
        lines += series(left, listed, " + ", (calc.share(count),))
    lines += series(whole, [(calc.share(count),) for count in counts], " + ", (calc.share(total),))
    for (_, left), count, value in zip(lefts, counts, fitted, strict=True):
        if total == -np.inf or abs(math.exp(count - total) - value) > 1e-6:
            lines.append(_kept(calc, left, value))
        else:
            ratio = formula("{} / {}", calc.share(count), calc.share(total))
            lines += series(left, [ratio], "", (_fitted(calc, count - total, value),))
    return Equations(lines)


def _transitions(calc: Calculation, fitted: FloatArray, from_before: bool) -> Iterator[Block]:
    ends = words(" The expected number of endings in state $i$ is $n(i, end) = {}(i)$.", calc.at("γ", calc.rows - 1))
    yield say(
        "The expected number of moves from $i$ to $j$ is $n(i, j) = Σ_t ξ_t(i, j)$.{} The new $A′(i, j)$ is its share "
        "of their total $n(i)$:",
        ends * (calc.end is not None),
    )
    first, matrix = int(not from_before), calc.matrix(0)
    alpha = np.vstack([calc.start if calc.before is None else calc.before, calc.alpha[:-1]])
    for i, name in enumerate(calc.names):
        moves = (alpha[:, i, None] + matrix[i] + calc.scores + calc.beta - calc.log_likelihood)[first:]
        lefts = [(formula("n({}, {})", name, other), formula("A′({}, {})", name, other)) for other in calc.names]
        terms = list(moves.T)
        if calc.end is not None:
            lefts.append((formula("n({}, end)", name), formula("e′({})", name)))
            terms.append(calc.gamma[-1:, i])
        yield _normalised_counts(calc, lefts, terms, formula("n({})", name), fitted[i])


def _emission(calc: Calculation, new: Values) -> Iterator[Block]:
    """Explain the emission's update if there is a formula for it, and take those parameters out of `new`."""
    if (alphabet := listed_symbols(calc)) is not None and calc.chain.owners is None:
        yield say(
            "The expected number of times that state $j$ shows $y$ is $m(j, y)$, the sum of $γ_t(j)$ over the steps "
            "where $y$ was seen. The new $B′(j, y)$ is its share of their total $m(j)$:"
        )
        codes, symbols = calc.data.codes(alphabet), [Name.of(symbol) for symbol in alphabet.names]
        for j, (name, fitted) in enumerate(zip(calc.names, new.pop("emission.probabilities"), strict=True)):
            lefts = [(formula("m({}, {})", name, symbol), formula("B′({}, {})", name, symbol)) for symbol in symbols]
            terms = [calc.gamma[codes == code, j] for code in range(len(symbols))]
            yield _normalised_counts(calc, lefts, terms, formula("m({})", name), fitted)
    elif worked := worked_formula(calc):
        yield say(worked.m_step)
        means = new.pop(f"emission.{worked.mean}").ravel()
        yield from _means(calc, worked, means, new.pop(f"emission.{worked.std}").ravel() if worked.std else None)


def _means(calc: Calculation, worked: WorkedFormula, means: FloatArray, stds: FloatArray | None) -> Iterator[Block]:
    """Work out each state's weighted mean, and its weighted standard deviation if it has one."""
    y = calc.data.numbers()[:, 0].astype(np.float64)
    y, gamma = y[~np.isnan(y)], calc.gamma[~np.isnan(y)]

    def signed(value: float) -> Text:
        return formula("({})" if value < 0 else "{}", calc.plain(value))

    def average(left: Text, logs: FloatArray, values: FloatArray, shown: list[Text], fitted: float) -> list[Line]:
        total = log_sum(logs, initial=-np.inf)
        if total == -np.inf:
            return [_kept(calc, left, fitted)]
        terms = [formula("{} × {}", calc.share(log), value) for log, value in zip(logs, shown, strict=False)]
        found, mass = float(np.exp(logs - total) @ values), calc.share(total)
        agrees = math.isclose(found, fitted, rel_tol=1e-6, abs_tol=1e-9 * float(np.abs(values).max()))
        result = (calc.plain(fitted if agrees else found),)
        lines = series(left, terms, " + ", result, "(", formula(") / {}", mass))
        if not agrees:
            lines[-1] = replace(lines[-1], remark=words("a fit takes {}", calc.plain(fitted)))
        return lines

    listed = y if calc.is_whole else y[:0]
    for j, name in enumerate(calc.names):
        logs = gamma[:, j]
        weights: list[Text] = [(calc.share(log),) for log in logs[: len(listed)]]
        lines = series(formula("m({})", name), weights, " + ", (calc.share(log_sum(logs, initial=-np.inf)),))
        lines += average(formula(f"{worked.mean}′({{}})", name), logs, y, list(map(signed, listed)), means[j])
        if stds is not None:
            squares = [formula("({} − {})^2", calc.plain(value), signed(means[j])) for value in listed]
            lines += average(formula(f"{worked.std}′({{}})^2", name), logs, (y - means[j]) ** 2, squares, stds[j] ** 2)
            lines.append(Line(formula(f"{worked.std}′({{}})", name), formula("= {}", calc.plain(stds[j]))))
        yield Equations(lines)


def _without_formulas(calc: Calculation, step: EMStep, new: Values) -> Iterator[Block]:
    """List the remaining parameters before and after the step."""
    entries = [
        (key, at)
        for key in new
        for at, value in enumerate(step.before[key].flat)
        if value or not step.paths.parameters[key].moves  # a sparse matrix's rows are padded with zeros
    ]
    if not entries:
        return
    yield say(
        "These parameters are chosen to raise the expected log-likelihood, in which each state counts with weight $γ$ "
        "and each move with weight $ξ${}:",
        f". The first {_MOST_LISTED} of {len(entries):,} are listed" * (len(entries) > _MOST_LISTED),
    )
    rows: list[list[Text]] = [
        [(Name.of(step.paths.label_at(key, at)),), *((calc.plain(side[key].item(at)),) for side in (step.before, new))]
        for key, at in entries[:_MOST_LISTED]
    ]
    yield from tables([("parameter",), ("before",), ("after",)], rows)
