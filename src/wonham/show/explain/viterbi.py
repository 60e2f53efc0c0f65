"""Viterbi's algorithm, with its back-pointers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray, IntArray
from wonham.engine import EXACT_VITERBI, TIE, Outputs, solve
from wonham.show.explain import setting
from wonham.show.explain.case import Case
from wonham.show.explain.document import Block, Equations, Heading, Line, Text, formula, joined, say, series, words


def viterbi(case: Case) -> Iterator[Block]:
    path, (total,) = engine.best_path(case.trellis)
    relative, delta = _best_scores(case)
    pointers: dict[int, list[Text]] = {0: [("–",)] * len(case.states)}
    yield Heading(("Viterbi's algorithm",), 1)
    yield from setting.model(case)
    yield from _method(case)
    for row, heading in case.steps():
        yield from heading
        yield from setting.step_matrix(case, row) if row else ()
        yield from setting.step_evidence(case, row)
        matrix, lines, pointers[row] = case.matrix(row), [], pointers.get(row, [])
        for j in case.states:
            left, score, result = case.at("δ", row, j), case.number(case.scores[row, j]), case.number(delta[row][j])
            if not row:
                lines += series(left, [formula("{} × {}", case.share(case.start[j]), score)], "", (result,))
                continue
            closing, winners = formula(") × {}", score), _winners(relative[row - 1] + matrix[:, j])
            lines += series(left, list(map(case.times, delta[row - 1], matrix[:, j])), ", ", (), "max(", closing)
            candidates = [case.times(log) for log in delta[row - 1] + matrix[:, j]]
            lines += series((), candidates, ", ", (), "max(", formula("{} = {}", closing, result))
            pointers[row].append((case.names[winners[0]],) if len(winners) else ("–",))
            pointer = Line(case.at("ψ", row, j), formula("= {}", pointers[row][j]))
            remark = "no path leads here" if not len(winners) else "a tie goes to the first" * (len(winners) > 1)
            lines.append(replace(pointer, remark=words(remark)))
        yield Equations(lines)

    yield Heading(("Result",))
    arrows = [(words("$ψ_t({})$", case.names[j]), [pointers[row][j] for row in case.shown]) for j in case.states]
    yield from case.by_step([*case.columns("δ", delta), *arrows])
    yield from _trace_back(case, delta[case.rows - 1], path, total)


def _best_scores(case: Case) -> tuple[FloatArray, dict[int, FloatArray]]:
    """The engine's scores, which are right up to a constant a row, and their true values where those are needed."""
    trellis, relative = case.trellis._replace(ends=False), np.empty((case.rows, case.chain.states))
    solve(EXACT_VITERBI, trellis, Outputs(log_filtered=relative))
    needed = {case.rows - 1, *case.shown, *(max(row - 1, 0) for row in case.shown)}
    tops = {row: solve(EXACT_VITERBI, trellis._replace(rows=row + 1), Outputs())[0] for row in needed}
    return relative, {row: relative[row] - relative[row].max() + top for row, top in tops.items()}


def _winners(candidates: FloatArray) -> IntArray:
    return np.flatnonzero((candidates > -np.inf) & (candidates >= candidates.max() - TIE))


def _method(case: Case) -> Iterator[Block]:
    yield Heading(("The method",))
    yield say(
        "$δ_t(j)$ is the probability of the best path that reaches state $j$ at step $t$, together with the "
        "observations so far. The back-pointer $ψ_t(j)$ remembers which state that path came from:"
    )
    way = f"δ_[t−1](i) × {case.matrix_symbol}(i, j)"
    yield Equations(
        [
            Line(formula("δ_1(j)"), formula("= π(j) × b_1(j)")),
            Line(formula("δ_t(j)"), formula(f"= max_i ({way}) × b_t(j)")),
            Line(formula("ψ_t(j)"), formula(f"= argmax_i ({way})")),
        ]
    )


def _trace_back(case: Case, final: FloatArray, path: IntArray, total: float) -> Iterator[Block]:
    last, names = case.rows - 1, [case.names[state] for state in path]
    if case.end is None:
        yield say("The best path ends in the state with the largest ${}$:", case.at("δ", last))
        terms = [case.times(log) for log in final]
    else:
        yield say("The best path ends in the state with the largest ${}(j) × e(j)$:", case.at("δ", last))
        terms = list(map(case.times, final, case.end))
    tie = ", the first of those that tie" * (len(_winners(final + (0 if case.end is None else case.end))) > 1)
    yield Equations(series(("P*",), terms, ", ", (case.number(total),), "max(", (")",)))
    yield say(f"That is {{}}{tie}. From there, follow the back-pointers to each earlier state $s_t$:", names[last])
    lines = [Line(case.at("s", last), formula("= {}", names[last]))]
    for row in case.shown[::-1]:
        if row:
            lines += series(case.at("s", row - 1), [case.at("ψ", row, path[row])], "", (names[row - 1],))
    yield Equations(lines)
    shown = words(" is {}. It", joined(", ", (case.own_names[case.owners[j]] for j in path))) if case.is_whole else ()
    yield say(
        "The best path{} has probability {} together with the observations, and {} given them.",
        shown,
        case.number(total),
        case.share(min(total - case.log_likelihood, 0.0)),
    )
