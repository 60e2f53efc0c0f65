"""Viterbi's algorithm, with its back-pointers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray, IntArray
from wonham.engine import TIE
from wonham.show.document import Block, Equations, Heading, Line, Text
from wonham.show.explain.calculation import (
    Calculation,
    model_section,
    step_evidence,
    step_matrix,
)
from wonham.show.explain.notation import formula, joined, say, series, words


def viterbi(calc: Calculation) -> Iterator[Block]:
    path, (total,) = engine.best_path(calc.trellis)
    relative, delta = _best_scores(calc)
    pointers: dict[int, list[Text]] = {0: [("–",)] * len(calc.states)}
    yield Heading(("Viterbi's algorithm",), 1)
    yield from model_section(calc)
    yield from _method(calc)
    for row, heading in calc.steps():
        yield from heading
        yield from step_matrix(calc, row) if row else ()
        yield from step_evidence(calc, row)
        matrix, lines, pointers[row] = calc.matrix(row), [], pointers.get(row, [])
        for j in calc.states:
            left, score, result = calc.at("δ", row, j), calc.number(calc.scores[row, j]), calc.number(delta[row][j])
            if not row:
                lines += series(left, [formula("{} × {}", calc.share(calc.start[j]), score)], "", (result,))
                continue
            closing, winners = formula(") × {}", score), _winners(relative[row - 1] + matrix[:, j])
            lines += series(left, list(map(calc.times, delta[row - 1], matrix[:, j])), ", ", (), "max(", closing)
            candidates = [calc.times(log) for log in delta[row - 1] + matrix[:, j]]
            lines += series((), candidates, ", ", (), "max(", formula("{} = {}", closing, result))
            pointers[row].append((calc.names[winners[0]],) if len(winners) else ("–",))
            pointer = Line(calc.at("ψ", row, j), formula("= {}", pointers[row][j]))
            remark = "no path leads here" if not len(winners) else "a tie goes to the first" * (len(winners) > 1)
            lines.append(replace(pointer, remark=words(remark)))
        yield Equations(lines)

    yield Heading(("Result",))
    arrows = [(words("$ψ_t({})$", calc.names[j]), [pointers[row][j] for row in calc.shown]) for j in calc.states]
    yield from calc.by_step([*calc.columns("δ", delta), *arrows])
    yield from _trace_back(calc, delta[calc.rows - 1], path, total)


def _best_scores(calc: Calculation) -> tuple[FloatArray, dict[int, FloatArray]]:
    """Return log δ at every row up to a constant for each row, and exactly at the rows that are needed."""
    needed = sorted({calc.rows - 1, *calc.shown, *(max(row - 1, 0) for row in calc.shown)})
    relative, delta = engine.log_delta(calc.trellis, needed)
    return relative, dict(zip(needed, delta, strict=True))


def _winners(candidates: FloatArray) -> IntArray:
    """Return the states whose scores tie for the best, or none if no path is possible."""
    return np.flatnonzero((candidates > -np.inf) & (candidates >= candidates.max() - TIE))


def _method(calc: Calculation) -> Iterator[Block]:
    yield Heading(("The method",))
    yield say(
        "$δ_t(j)$ is the probability of the best path that reaches state $j$ at step $t$, together with the "
        "observations so far. The back-pointer $ψ_t(j)$ remembers which state that path came from:"
    )
    way = f"δ_[t−1](i) × {calc.matrix_symbol}(i, j)"
    yield Equations(
        [
            Line(formula("δ_1(j)"), formula("= π(j) × b_1(j)")),
            Line(formula("δ_t(j)"), formula(f"= max_i ({way}) × b_t(j)")),
            Line(formula("ψ_t(j)"), formula(f"= argmax_i ({way})")),
        ]
    )


def _trace_back(calc: Calculation, final: FloatArray, path: IntArray, total: float) -> Iterator[Block]:
    last, names = calc.rows - 1, [calc.names[state] for state in path]
    if calc.end is None:
        yield say("The best path ends in the state with the largest ${}$:", calc.at("δ", last))
        terms = [calc.times(log) for log in final]
    else:
        yield say("The best path ends in the state with the largest ${}(j) × e(j)$:", calc.at("δ", last))
        terms = list(map(calc.times, final, calc.end))
    tie = ", the first of those that tie" * (len(_winners(final + (0 if calc.end is None else calc.end))) > 1)
    yield Equations(series(("P*",), terms, ", ", (calc.number(total),), "max(", (")",)))
    yield say(f"That is {{}}{tie}. From there, follow the back-pointers to each earlier state $s_t$:", names[last])
    lines = [Line(calc.at("s", last), formula("= {}", names[last]))]
    for row in calc.shown[::-1]:
        if row:
            lines += series(calc.at("s", row - 1), [calc.at("ψ", row, path[row])], "", (names[row - 1],))
    yield Equations(lines)
    shown = words(" is {}. It", joined(", ", (calc.state_names[calc.owners[j]] for j in path))) if calc.is_whole else ()
    yield say(
        "The best path{} has probability {} together with the observations, and {} given them.",
        shown,
        calc.number(total),
        calc.share(min(total - calc.log_likelihood, 0.0)),
    )
