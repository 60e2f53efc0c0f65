"""Results, summaries and models as printed tables and as cards for a notebook."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import Names
from wonham.inference import Process
from wonham.show.description import arrows, state_tables
from wonham.show.document import Block, Card, Content, Name, Paragraph, Table, printable
from wonham.show.labels import colours, number, short, spelt_times
from wonham.show.render.html import as_html
from wonham.show.render.text import as_text

type Columns = Sequence[tuple[object, Any]]  # the name and the cells of each
type ColumnsOfRows = Callable[[Array], Iterable[tuple[object, Array]]]  # gives a result's columns at some rows

MOST_STATES = 24
_MOST_COLUMNS, _END_ROWS, _LONGEST_CELL = 12, 5, 120


def text_table(columns: Columns) -> str:
    """Print right-aligned columns under their names, with dots in place of those that are too many."""
    spelt = [(printable(name), map(_text_cell, cells)) for name, cells in _narrowed(columns, "...")]
    return as_text([Table.of_columns(spelt, is_ruled=False, right_aligned=range(len(spelt)))])


def result_text(heading: str, n_rows: int, columns_of: ColumnsOfRows) -> str:
    """Print a result's first and last rows under a heading."""
    columns = [(name, _with_gap(list(cells), n_rows, "...")) for name, cells in _ends(n_rows, columns_of, "...")]
    return f"{heading}\n{text_table(columns)}"


def result_card(heading: str, n_rows: int, columns_of: ColumnsOfRows, states: Names) -> str:
    """Show a result's first and last rows as HTML, with the states in their colours."""

    def coloured(name: object) -> object:
        return name if (state := states.find(name)) is None else state_cells(states, [state])[0]

    columns = []
    for name, values in _ends(n_rows, columns_of, "…"):
        cells = list(values)
        if values.dtype.kind == "f":
            name, cells = coloured(name), [_text_cell(value) if abs(value) < 1e9 else value for value in values]
        elif str(name).split(" ")[0] in ("state", "path"):
            cells = list(map(coloured, cells))
        columns.append((name, _with_gap(cells, n_rows, "⋮")))
    return table_card(heading, columns)


def table_card(heading: str, columns: Columns) -> str:
    """Show columns as HTML under a heading."""
    return _card(heading, [card_table(columns)])


def facts_card(heading: str, facts: Mapping[str, str]) -> str:
    """Show the facts that are not empty as one row of HTML."""
    return table_card(heading, [(name, [value]) for name, value in facts.items() if value])


def model_card(process: Process, heading: str | None = None) -> str:
    """Show a model's parameters as HTML. The default heading counts its states."""
    count = len(process.states)
    default = f"Hidden Markov model with {count:,} state{'s' * (count > 1)}"
    return _card(default if heading is None else heading, model_tables(process))


def model_tables(process: Process) -> list[Block]:
    """Return tables of a model's moves and of its states' parameters."""
    count, chain = len(process.states), process.dynamics.describe()
    states = state_cells(process.states, range(count)[:MOST_STATES])
    blocks: list[Block] = [
        card_table([("state", states), *((name, values[:MOST_STATES]) for name, values in columns)], title)
        for title, columns in state_tables(process, chain, _MOST_COLUMNS)
    ]
    if count + len(chain.silent) > _MOST_COLUMNS:
        shown = f"The first {MOST_STATES} of {count:,} states. " * (count > MOST_STATES)
        blocks.append(Paragraph(f"{shown}The {len(chain.sources):,} moves are too many for a table."))
    elif chain.weights.size:
        states = [*states, *chain.silent]
        labels = np.full((len(states), len(states)), "", object)
        for arrow in arrows(chain):
            labels[arrow.target, arrow.source] = arrow.label.replace("\n", ", ")
        blocks.insert(0, card_table([("from \\ to", states), *zip(states, labels, strict=True)], chain.title))
    return blocks


def card_table(columns: Columns, caption: str = "") -> Table:
    """Make a table for HTML, with its numbers rounded and its longest texts shortened."""
    spelt = [(_card_cell(name), map(_card_cell, cells)) for name, cells in columns]
    return Table.of_columns(spelt, is_ruled=False, caption=caption)


def state_cells(states: Names, chosen: Any) -> list[Name]:
    """Return the names of the chosen states, with their colours."""
    return list(
        map(Name, (short(states.names[state], _LONGEST_CELL) for state in chosen), colours(len(states), chosen))
    )


def _card(heading: str, blocks: Sequence[Block]) -> str:
    return as_html([Card(heading, blocks)])


def _text_cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.5f}" if abs(float(value)) < 1e9 else f"{value:.5e}"
    return printable(value)


def _card_cell(value: object) -> Content:
    if isinstance(value, Name):
        return (value,)
    return number(float(value)) if isinstance(value, float | np.floating) else short(value, _LONGEST_CELL)


def _ends(n_rows: int, columns_of: ColumnsOfRows, dots: str) -> Columns:
    """Return the first and last rows of a result, with their numbers as the first column."""
    rows = np.arange(n_rows) if n_rows <= 2 * _END_ROWS else np.r_[:_END_ROWS, n_rows - _END_ROWS : n_rows]
    columns = [
        (name, np.array(spelt_times(values)) if values.dtype.kind == "M" else values)
        for name, values in columns_of(rows)
    ]
    return _narrowed([("", rows), *columns], dots)


def _with_gap(cells: list[Any], n_rows: int, dots: str) -> list[Any]:
    return cells if n_rows == len(cells) else [*cells[:_END_ROWS], dots, *cells[_END_ROWS:]]


def _narrowed(columns: Columns, dots: str) -> Columns:
    """Of too many columns, keep the first and the last ones, with a column of dots between them."""
    if len(columns) <= _MOST_COLUMNS:
        return columns
    return [*columns[: _MOST_COLUMNS - 3], (dots, np.array([dots for _ in columns[0][1]])), *columns[-2:]]
