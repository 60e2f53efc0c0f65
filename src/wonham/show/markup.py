"""HTML for notebooks and reports. Every value passes through `escaped` on its way in."""

from html import escape
from typing import Any, NamedTuple

import numpy as np

from wonham.common.names import Names
from wonham.inference import Process
from wonham.show.moves import moves_of
from wonham.show.palette import colours
from wonham.show.parameters import tables_of
from wonham.show.tables import Columns, narrowed
from wonham.show.words import number, short

MOST_STATES = 24
_MOST_COLUMNS = 12
_LONGEST = 120
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class State(NamedTuple):
    """A cell that shows a state's colour before its name."""

    name: Any
    colour: str


def state_cells(states: Names, chosen: Any) -> list[State]:
    return list(map(State, (states.names[state] for state in chosen), colours(len(states), chosen)))


def escaped(value: object) -> str:
    if isinstance(value, State):
        return f'<span style="color:{value.colour}">&#9632;</span>&nbsp;{escaped(value.name)}'
    if isinstance(value, float | np.floating):
        return number(float(value))
    return escape(short(value, _LONGEST))


def table(columns: Columns, caption: str = "") -> str:
    names = "".join(f"<th>{escaped(name)}</th>" for name, _ in columns)
    rows = zip(*(cells for _, cells in columns), strict=True)
    body = "".join(f"<tr>{''.join(f'<td>{escaped(cell)}</td>' for cell in row)}</tr>" for row in rows)
    title = f'<caption style="caption-side:top;text-align:left">{escape(caption)}</caption>' * bool(caption)
    return f"<table>{title}<thead><tr>{names}</tr></thead><tbody>{body}</tbody></table>"


def facts_card(heading: str, facts: dict[str, str]) -> str:
    return card(heading, table([(name, [value]) for name, value in facts.items() if value]))


def card(heading: str, *parts: str) -> str:
    layout = "display:flex;flex-wrap:wrap;gap:0.5em 2em;align-items:flex-start"
    body = "".join(f'<div style="max-width:100%;overflow-x:auto">{part}</div>' for part in parts)
    title = f"<p><strong>{escape(heading)}</strong></p>" * bool(heading)
    return untypeset(f'{title}<div style="{layout}">{body}</div>')


def untypeset(html: str) -> str:
    """A notebook would otherwise take what stands between two dollar signs for a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def page(title: str, style: str, body: str) -> str:
    """A whole document, which may load nothing and run nothing. The title and the body are HTML."""
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{style}</style>\n</head>\n<body>\n{body}\n</body>\n</html>\n"
    )


def model_tables(process: Process) -> list[str]:
    states, moves = state_cells(process.states, range(len(process.states))[:MOST_STATES]), moves_of(process.dynamics)
    tables = [
        table([("state", states), *((name, values[:MOST_STATES]) for name, values in columns)], title)
        for title, columns in tables_of(process, _MOST_COLUMNS)
    ]
    if len(states) <= _MOST_COLUMNS and moves.weights.size:
        labels = np.full((len(states),) * 2, "", object)
        for move in moves.listed():
            labels[move.target, move.source] = move.label.replace("\n", ", ")
        tables.insert(0, table([("from \\ to", states), *zip(states, labels, strict=True)], moves.title))
    if (count := len(process.states)) > _MOST_COLUMNS:
        shown = f"The first {MOST_STATES} of {count:,} states. " * (count > MOST_STATES)
        tables.append(f"<p>{shown}The {len(moves.sources):,} moves are too many for a table.</p>")
    return tables


def model_card(process: Process) -> str:
    count = len(process.states)
    return card(f"Hidden Markov model with {count:,} state{'s' * (count > 1)}", *model_tables(process))


def result_table(states: Names, columns: Columns, gap_after: int | None) -> str:
    """As `text.table`, with the states in their colours."""

    def coloured(name: object) -> object:
        return name if (state := states.find(name)) is None else state_cells(states, [state])[0]

    shown = []
    for name, values in narrowed(columns, "…"):
        cells: list[Any] = list(values)
        if values.dtype.kind == "f":
            name, cells = coloured(name), [f"{value:.5f}" if abs(value) < 1e9 else value for value in values]
        elif str(name).split(" ")[0] in ("state", "path"):
            cells = list(map(coloured, cells))
        if gap_after is not None:
            cells.insert(gap_after, "⋮")
        shown.append((name, cells))
    return table(shown)
