"""The forward and backward passes, and the smoothed law that they give together."""

from collections.abc import Iterator

from wonham import engine
from wonham.show.explain import setting
from wonham.show.explain.case import Case
from wonham.show.explain.document import Block, Equations, Heading, Line, formula, say, series


def forward(case: Case) -> Iterator[Block]:
    yield Heading(("The forward algorithm",), 1)
    yield from setting.model(case)
    yield from _forward_pass(case, "The method", "Result", 2)


def backward(case: Case) -> Iterator[Block]:
    yield Heading(("The backward algorithm",), 1)
    yield from setting.model(case)
    yield from _backward_pass(case, "The method", "Result", 2)


def smooth(case: Case) -> Iterator[Block]:
    yield Heading(("The forward-backward algorithm",), 1)
    yield from setting.model(case)
    yield from _forward_pass(case, "The forward pass", "All the forward variables", 3)
    yield from _backward_pass(case, "The backward pass", "All the backward variables", 3)
    yield Heading(("Both together",))
    yield from posterior(case)


def _forward_pass(case: Case, opening: str, closing: str, level: int) -> Iterator[Block]:
    alpha, (predicted, _, normalisers) = case.alpha, engine.log_predicted(case.trellis)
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
            Line(formula("α_t(j)"), formula(f"= (Σ_i α_[t−1](i) × {case.matrix_symbol}(i, j)) × b_t(j)")),
        ]
    )
    for row, heading in case.steps(level):
        yield from heading
        yield from setting.step_matrix(case, row) if row else ()
        yield from setting.step_evidence(case, row)
        matrix, lines = case.matrix(row), []
        for j in case.states:
            left, score, result = case.at("α", row, j), case.number(case.scores[row, j]), case.number(alpha[row, j])
            if row:
                terms = [case.times(alpha[row - 1, i], matrix[i, j]) for i in case.states]
                lines += series(left, terms, " + ", (), "(", formula(") × {}", score))
                carried = case.number(predicted[row, j] + so_far[row - 1])
                lines.append(Line((), formula("= {} × {} = {}", carried, score, result)))
            else:
                lines += series(left, [formula("{} × {}", case.share(case.start[j]), score)], "", (result,))
        yield Equations(lines)

    yield Heading((closing,), level)
    yield from case.by_step(case.columns("α", alpha))
    if case.end is None:
        yield say(
            "The last step is in one state or another, so the likelihood $P$ is the sum of ${}$:",
            case.at("α", case.rows - 1),
        )
        yield from setting.likelihood(case, [case.times(log) for log in alpha[-1]], " + ")
    else:
        yield say("The sequence ends there, so the likelihood $P$ is $Σ_j {}(j) × e(j)$:", case.at("α", case.rows - 1))
        yield from setting.likelihood(case, list(map(case.times, alpha[-1], case.end)), " + ")


def _backward_pass(case: Case, opening: str, closing: str, level: int) -> Iterator[Block]:
    beta, last, symbol = case.beta, case.rows - 1, "A_[t+1]" if case.chain.varying else "A"
    yield Heading((opening,))
    yield say(
        "The backward variable $β_t(i)$ is the probability of the observations after step $t$, given state $i$ at that "
        "step. It starts at the last step and works back, adding up every way out of state $i$, along row $i$ of the "
        "matrix:"
    )
    yield Equations(
        [
            Line(formula("{}(i)", case.at("β", last)), formula("= 1" if case.end is None else "= e(i)")),
            Line(formula("β_t(i)"), formula(f"= Σ_j {symbol}(i, j) × b_[t+1](j) × β_[t+1](j)")),
        ]
    )
    for row, heading in case.steps(level, backwards=True):
        yield from heading
        if row == last:
            yield say("Nothing comes after it." if case.end is None else "Nothing comes after it but the end.")
            yield Equations(
                [Line(case.at("β", row, i), formula("= {}", case.number(beta[row, i]))) for i in case.states]
            )
            continue
        if not case.is_missing(row + 1):
            yield say(f"What counts here is the next observation, {{}} at step {row + 2}.", case.seen(row + 1))
        yield from setting.step_matrix(case, row + 1)
        yield from setting.step_evidence(case, row + 1)
        matrix, lines = case.matrix(row + 1), []
        for i in case.states:
            terms = list(map(case.times, matrix[i], case.scores[row + 1], beta[row + 1]))
            lines += series(case.at("β", row, i), terms, " + ", (case.number(beta[row, i]),))
        yield Equations(lines)

    yield Heading((closing,), level)
    yield from case.by_step(case.columns("β", beta))
    yield from setting.step_evidence(case, 0)
    yield say("The first observation is still to count. The likelihood $P$ is $Σ_j π(j) × b_1(j) × β_1(j)$:")
    terms = [
        formula("{} × {}", case.share(case.start[j]), case.times(case.scores[0, j], beta[0, j])) for j in case.states
    ]
    yield from setting.likelihood(case, terms, " + ")


def posterior(case: Case) -> Iterator[Block]:
    yield say(
        "The probability of state $j$ at step $t$, given all the observations, is $γ_t(j) = α_t(j) × β_t(j) / P$:"
    )
    lines, total = [], case.number(case.log_likelihood)
    for row in case.shown:
        for j in case.states:
            product = formula("{} / {}", case.times(case.alpha[row, j], case.beta[row, j]), total)
            lines += series(case.at("γ", row, j), [product], "", (case.share(case.gamma[row, j]),))
    yield Equations(lines)
    yield from case.by_step(case.columns("γ", case.gamma, True))
