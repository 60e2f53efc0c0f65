"""The filter: predict, weigh, normalise, estimate."""

from collections.abc import Iterator

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray
from wonham.inference import by_state
from wonham.show.explain import setting
from wonham.show.explain.case import Case, log_sum
from wonham.show.explain.document import Block, Equations, Heading, Line, Text, formula, joined, say, series, words


def filter_(case: Case) -> Iterator[Block]:
    predicted, filtered, normalisers = engine.log_predicted(case.trellis)
    before = case.before if case.end is None else None
    yield Heading(("The filter",), 1)
    yield from setting.model(case, with_first_law=before is None)
    yield from _method(case)
    for row, heading in case.steps():
        yield from heading
        earlier = filtered[row - 1] if row else before
        if earlier is None:
            yield say("The prediction $p_1$ is the first state's law, $π$.")
        else:
            yield from _prediction(case, row, earlier, predicted[row])
        yield from setting.step_evidence(case, row)
        if case.scores[row].any() or abs(normalisers[row]) > 1e-12:
            yield from _update(case, row, predicted[row], filtered[row], normalisers[row])
        else:
            yield say(
                "There is nothing to weigh by: ${} = 1$, and ${}$ is the prediction.", *(case.at(s, row) for s in "cx")
            )
        yield from _estimate(case, filtered[row])

    yield Heading(("Result",))
    yield from case.by_step(
        [
            *case.columns("p", predicted, True),
            *case.columns("x", filtered, True),
            (("estimate",), [joined(" or ", _likeliest(case, filtered[row])) for row in case.shown]),
        ]
    )
    terms: list[Text] = [(case.number(log),) for log in normalisers] if case.is_whole else []
    if case.end is None:
        yield say("The likelihood $P$ of all the observations is the product of the normalisers:")
    else:
        ending, last = case.number(log_sum(filtered[-1] + case.end)), case.rows - 1
        shares = [
            formula("{} × {}", case.share(x), case.number(e)) for x, e in zip(filtered[-1], case.end, strict=True)
        ]
        yield say(f"The sequence ends after step {last + 1}. The chance of that is:")
        yield Equations(series(formula("Σ_j {}(j) × e(j)", case.at("x", last)), shares, " + ", (ending,)))
        yield say("The likelihood $P$ of all the observations is the product of the normalisers and that chance:")
        terms += [(ending,)] * case.is_whole
    yield from setting.likelihood(case, terms, " × ")


def _method(case: Case) -> Iterator[Block]:
    yield Heading(("The method",))
    yield say(
        "The filter $x_t(j)$ is the probability of state $j$ at step $t$, given everything seen up to and including "
        "that step. Each step turns the last filter into the next:"
    )
    yield Equations(
        [
            Line(formula("p_t(j)"), formula(f"= Σ_i x_[t−1](i) × {case.matrix_symbol}(i, j)"), (), ("predict",)),
            Line(formula("w_t(j)"), formula("= p_t(j) × b_t(j)"), (), ("weigh by what was seen",)),
            Line(formula("c_t"), formula("= Σ_j w_t(j)"), (), ("the normaliser",)),
            Line(formula("x_t(j)"), formula("= w_t(j) / c_t"), (), ("normalise",)),
        ]
    )
    short = " Here it sums to less than 1, as the sequence might have ended." * (case.end is not None)
    yield say(
        f"The prediction adds up every way into state $j$, so it reads down column $j$ of the matrix.{short} The "
        "normaliser is how likely the observation was, given the earlier ones. The estimate is the likeliest state."
    )


def _prediction(case: Case, row: int, earlier: FloatArray, predicted: FloatArray) -> Iterator[Block]:
    matrix, lines = case.matrix(row), []
    for j in case.states:
        terms = [formula("{} × {}", case.share(earlier[i]), case.number(matrix[i, j])) for i in case.states]
        lines += series(case.at("p", row, j), terms, " + ", (case.share(predicted[j]),))
    yield from setting.step_matrix(case, row)
    yield say("Predict, from ${}$:", case.at("x", row - 1))
    yield Equations(lines)


def _update(case: Case, row: int, predicted: FloatArray, filtered: FloatArray, normaliser: float) -> Iterator[Block]:
    weights, total = [case.number(log) for log in predicted + case.scores[row]], case.number(normaliser)
    weighing, dividing = [], series(case.at("c", row), [(weight,) for weight in weights], " + ", (total,))
    for j in case.states:
        product = formula("{} × {}", case.share(predicted[j]), case.number(case.scores[row, j]))
        weighing += series(case.at("w", row, j), [product], "", (weights[j],))
        dividing += series(
            case.at("x", row, j), [formula("{} / {}", weights[j], total)], "", (case.share(filtered[j]),)
        )
    yield (
        say("Weigh:") if case.is_missing(row) else say("Weigh by how likely each state is to show {}:", case.seen(row))
    )
    yield Equations(weighing)
    yield say("Normalise:")
    yield Equations(dividing)


def _likeliest(case: Case, logs: FloatArray) -> list[Text]:
    logs = by_state(case.chain, logs, np.logaddexp)
    return [(case.own_names[state],) for state in np.flatnonzero(logs >= logs.max() - 1e-11)]


def _estimate(case: Case, filtered: FloatArray) -> Iterator[Block]:
    logs, best = by_state(case.chain, filtered, np.logaddexp), _likeliest(case, filtered)
    if len(logs) < len(filtered):
        sums = (words("{} {}", name, case.share(log)) for name, log in zip(case.own_names, logs, strict=True))
        yield say("Each state's stages add up to: {}.", joined(", ", sums))
    how = "with probability {}" if len(best) == 1 else "which tie at {}"
    yield say(f"The estimate is {{}}, {how}.", joined(" or ", best), case.share(logs.max()))
