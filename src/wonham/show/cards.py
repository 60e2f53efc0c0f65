"""Results, fits and models as text and as HTML cards for a notebook."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import Names
from wonham.inference import Process
from wonham.show import markup
from wonham.show.markup import facts_card as facts_card
from wonham.show.tables import Columns, table
from wonham.show.words import spelt_times

ColumnsOf = Callable[[Any], Iterable[tuple[object, Array]]]
text_table = table


def _glimpse(count: int, columns_of: ColumnsOf) -> tuple[Columns, int | None]:
    rows = np.arange(count) if count <= 10 else np.r_[:5, count - 5 : count]
    columns = [
        (name, np.array(spelt_times(values)) if values.dtype.kind == "M" else values)
        for name, values in columns_of(rows)
    ]
    return [("", rows), *columns], 5 if count > 10 else None


def result_text(heading: str, count: int, columns_of: ColumnsOf) -> str:
    return f"{heading}\n{table(*_glimpse(count, columns_of))}"


def result_card(heading: str, count: int, columns_of: ColumnsOf, states: Names) -> str:
    return markup.card(heading, markup.result_table(states, *_glimpse(count, columns_of)))


def table_card(heading: str, columns: Columns) -> str:
    return markup.card(heading, markup.table(columns))


def model_card(process: Process, heading: str | None = None) -> str:
    return markup.model_card(process) if heading is None else markup.card(heading, *markup.model_tables(process))
