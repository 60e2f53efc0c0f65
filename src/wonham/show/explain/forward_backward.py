"""The filter, the forward and backward passes, and the smoothed probabilities that the two passes give."""

from collections.abc import Iterator

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray
from wonham.inference import by_state
from wonham.show.document import Block, Equations, Heading, Line, Text
from wonham.show.explain.calculation import (
    Calculation,
    log_sum,
    model_section,
    step_evidence,
    step_matrix,
    total_likelihood,
)
from wonham.show.explain.notation import formula, joined, say, series, words


def filter_(calc: Calculation) -> Iterator[Block]:
    predicted, filtered, normalisers = engine.log_predicted(calc.trellis)
    before = calc.before if calc.end is None else None
    yield Heading(("The filter",), 1)
    yield from model_section(calc, with_first_move=before is None)
    yield from _filter_method(calc)
    for row, heading in calc.steps():
        yield from heading
        earlier = filtered[row - 1] if row else before
        if earlier is None:
            yield say("The prediction $p_1$ is the first state's distribution, $π$.")
        else:
            yield from _prediction(calc, row, earlier, predicted[row])
        yield from step_evidence(calc, row)
        if calc.scores[row].any() or abs(normalisers[row]) > 1e-12:
            yield from _update(calc, row, predicted[row], filtered[row], normalisers[row])
        else:
            yield say(
                "There is nothing to weigh by: ${} = 1$, and ${}$ is the prediction.", *(calc.at(s, row) for s in "cx")
            )
        yield from _estimate(calc, filtered[row])

    yield Heading(("Result",))
    yield from calc.by_step(
        [
            *calc.columns("p", predicted, True),
            *calc.columns("x", filtered, True),
            (("estimate",), [joined(" or ", _likeliest(calc, filtered[row])) for row in calc.shown]),
        ]
    )
    terms: list[Text] = [(calc.number(log),) for log in normalisers] if calc.is_whole else []
    if calc.end is None:
        yield say("The likelihood $P$ of all the observations is the product of the normalisers:")
    else:
        ending, last = calc.number(log_sum(filtered[-1] + calc.end)), calc.rows - 1
        shares = [
            formula("{} × {}", calc.share(x), calc.number(e)) for x, e in zip(filtered[-1], calc.end, strict=True)
        ]
        yield say(f"The sequence ends after step {last + 1}. The chance of that is:")
        yield Equations(series(formula("Σ_j {}(j) × e(j)", calc.at("x", last)), shares, " + ", (ending,)))
        yield say("The likelihood $P$ of all the observations is the product of the normalisers and that chance:")
        terms += [(ending,)] * calc.is_whole
    yield from total_likelihood(calc, terms, " × ")


def _filter_method(calc: Calculation) -> Iterator[Block]:
    yield Heading(("The method",))
    yield say(
        "The filter $x_t(j)$ is the probability of state $j$ at step $t$, given everything seen up to and including "
        "that step. Each step turns the last filter into the next:"
    )
    yield Equations(
        [
            Line(formula("p_t(j)"), formula(f"= Σ_i x_[t−1](i) × {calc.matrix_symbol}(i, j)"), (), ("predict",)),
            Line(formula("w_t(j)"), formula("= p_t(j) × b_t(j)"), (), ("weigh by what was seen",)),
            Line(formula("c_t"), formula("= Σ_j w_t(j)"), (), ("the normaliser",)),
            Line(formula("x_t(j)"), formula("= w_t(j) / c_t"), (), ("normalise",)),
        ]
    )
    short = " Here it sums to less than 1, as the sequence might have ended." * (calc.end is not None)
    yield say(
        f"The prediction adds up every way into state $j$, so it reads down column $j$ of the matrix.{short} The "
        "normaliser is how likely the observation was, given the earlier ones. The estimate is the likeliest state."
    )


def _prediction(calc: Calculation, row: int, earlier: FloatArray, predicted: FloatArray) -> Iterator[Block]:
    matrix, lines = calc.matrix(row), []
    for j in calc.states:
        terms = [formula("{} × {}", calc.share(earlier[i]), calc.number(matrix[i, j])) for i in calc.states]
        lines += series(calc.at("p", row, j), terms, " + ", (calc.share(predicted[j]),))
    yield from step_matrix(calc, row)
    yield say("Predict, from ${}$:", calc.at("x", row - 1))
    yield Equations(lines)


def _update(
    calc: Calculation, row: int, predicted: FloatArray, filtered: FloatArray, normaliser: float
) -> Iterator[Block]:
    weights, total = [calc.number(log) for log in predicted + calc.scores[row]], calc.number(normaliser)
    weighing, dividing = [], series(calc.at("c", row), [(weight,) for weight in weights], " + ", (total,))
    for j in calc.states:
        product = formula("{} × {}", calc.share(predicted[j]), calc.number(calc.scores[row, j]))
        weighing += series(calc.at("w", row, j), [product], "", (weights[j],))
        dividing += series(
            calc.at("x", row, j), [formula("{} / {}", weights[j], total)], "", (calc.share(filtered[j]),)
        )
    yield (
        say("Weigh:") if calc.is_missing(row) else say("Weigh by how likely each state is to show {}:", calc.seen(row))
    )
    yield Equations(weighing)
    yield say("Normalise:")
    yield Equations(dividing)


def _likeliest(calc: Calculation, logs: FloatArray) -> list[Text]:
    """Return the names of the likeliest states, which are several if they tie."""
    logs = by_state(calc.chain, logs, np.logaddexp)
    return [(calc.state_names[state],) for state in np.flatnonzero(logs >= logs.max() - 1e-11)]


def _estimate(calc: Calculation, filtered: FloatArray) -> Iterator[Block]:
    logs, best = by_state(calc.chain, filtered, np.logaddexp), _likeliest(calc, filtered)
    if len(logs) < len(filtered):
        sums = (words("{} {}", name, calc.share(log)) for name, log in zip(calc.state_names, logs, strict=True))
        yield say("Each state's stages add up to: {}.", joined(", ", sums))
    how = "with probability {}" if len(best) == 1 else "which tie at {}"
    yield say(f"The estimate is {{}}, {how}.", joined(" or ", best), calc.share(logs.max()))


def forward(calc: Calculation) -> Iterator[Block]:
    yield Heading(("The forward algorithm",), 1)
    yield from model_section(calc)
    yield from _forward_pass(calc, "The method", "Result", 2)


def backward(calc: Calculation) -> Iterator[Block]:
    yield Heading(("The backward algorithm",), 1)
    yield from model_section(calc)
    yield from _backward_pass(calc, "The method", "Result", 2)


def smooth(calc: Calculation) -> Iterator[Block]:
    yield Heading(("The forward-backward algorithm",), 1)
    yield from model_section(calc)
    yield from _forward_pass(calc, "The forward pass", "All the forward variables", 3)
    yield from _backward_pass(calc, "The backward pass", "All the backward variables", 3)
    yield Heading(("Both together",))
    yield from posterior(calc)


def _forward_pass(calc: Calculation, opening: str, closing: str, level: int) -> Iterator[Block]:
    alpha, (predicted, _, normalisers) = calc.alpha, engine.log_predicted(calc.trellis)
    so_far = normalisers.cumsum()
    yield Heading((opening,))
    yield say(
        "The forward variable $α_t(j)$ is the probability of the observations up to and including step $t$, together "
        "with being in state $j$ at that step. Each step carries the last one through the matrix, reading down column "
        "$j$, and weighs the result by what was seen:"
    )
    yield Equations(
        [
            Line(formula("α_1(j)"), formula("= π(j) × b_1(j)")),
            Line(formula("α_t(j)"), formula(f"= (Σ_i α_[t−1](i) × {calc.matrix_symbol}(i, j)) × b_t(j)")),
        ]
    )
    for row, heading in calc.steps(level):
        yield from heading
        yield from step_matrix(calc, row) if row else ()
        yield from step_evidence(calc, row)
        matrix, lines = calc.matrix(row), []
        for j in calc.states:
            left, score, result = calc.at("α", row, j), calc.number(calc.scores[row, j]), calc.number(alpha[row, j])
            if row:
                terms = [calc.times(alpha[row - 1, i], matrix[i, j]) for i in calc.states]
                lines += series(left, terms, " + ", (), "(", formula(") × {}", score))
                carried = calc.number(predicted[row, j] + so_far[row - 1])
                lines.append(Line((), formula("= {} × {} = {}", carried, score, result)))
            else:
                lines += series(left, [formula("{} × {}", calc.share(calc.start[j]), score)], "", (result,))
        yield Equations(lines)

    yield Heading((closing,), level)
    yield from calc.by_step(calc.columns("α", alpha))
    if calc.end is None:
        yield say(
            "The last step is in one state or another, so the likelihood $P$ is the sum of ${}$:",
            calc.at("α", calc.rows - 1),
        )
        yield from total_likelihood(calc, [calc.times(log) for log in alpha[-1]], " + ")
    else:
        yield say("The sequence ends there, so the likelihood $P$ is $Σ_j {}(j) × e(j)$:", calc.at("α", calc.rows - 1))
        yield from total_likelihood(calc, list(map(calc.times, alpha[-1], calc.end)), " + ")


def _backward_pass(calc: Calculation, opening: str, closing: str, level: int) -> Iterator[Block]:
    beta, last, symbol = calc.beta, calc.rows - 1, "A_[t+1]" if calc.chain.varying else "A"
    yield Heading((opening,))
    yield say(
        "The backward variable $β_t(i)$ is the probability of the observations after step $t$, given state $i$ at that "
        "step. It starts at the last step and works back, adding up every way out of state $i$, along row $i$ of the "
        "matrix:"
    )
    yield Equations(
        [
            Line(formula("{}(i)", calc.at("β", last)), formula("= 1" if calc.end is None else "= e(i)")),
            Line(formula("β_t(i)"), formula(f"= Σ_j {symbol}(i, j) × b_[t+1](j) × β_[t+1](j)")),
        ]
    )
    for row, heading in calc.steps(level, backwards=True):
        yield from heading
        if row == last:
            yield say("Nothing comes after it." if calc.end is None else "Nothing comes after it but the end.")
            yield Equations(
                [Line(calc.at("β", row, i), formula("= {}", calc.number(beta[row, i]))) for i in calc.states]
            )
            continue
        if not calc.is_missing(row + 1):
            yield say(f"What counts here is the next observation, {{}} at step {row + 2}.", calc.seen(row + 1))
        yield from step_matrix(calc, row + 1)
        yield from step_evidence(calc, row + 1)
        matrix, lines = calc.matrix(row + 1), []
        for i in calc.states:
            terms = list(map(calc.times, matrix[i], calc.scores[row + 1], beta[row + 1]))
            lines += series(calc.at("β", row, i), terms, " + ", (calc.number(beta[row, i]),))
        yield Equations(lines)

    yield Heading((closing,), level)
    yield from calc.by_step(calc.columns("β", beta))
    yield from step_evidence(calc, 0)
    yield say("The first observation is still to count. The likelihood $P$ is $Σ_j π(j) × b_1(j) × β_1(j)$:")
    terms = [
        formula("{} × {}", calc.share(calc.start[j]), calc.times(calc.scores[0, j], beta[0, j])) for j in calc.states
    ]
    yield from total_likelihood(calc, terms, " + ")


def posterior(calc: Calculation) -> Iterator[Block]:
    """Explain the smoothed probabilities."""
    yield say(
        "The probability of state $j$ at step $t$, given all the observations, is $γ_t(j) = α_t(j) × β_t(j) / P$:"
    )
    lines, total = [], calc.number(calc.log_likelihood)
    for row in calc.shown:
        for j in calc.states:
            product = formula("{} / {}", calc.times(calc.alpha[row, j], calc.beta[row, j]), total)
            lines += series(calc.at("γ", row, j), [product], "", (calc.share(calc.gamma[row, j]),))
    yield Equations(lines)
    yield from calc.by_step(calc.columns("γ", calc.gamma, True))
