"""A model and one sequence, with the quantities and the notation that every explanation needs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Data, decoded, is_missing
from wonham.engine import logarithm, row_scores
from wonham.inference import Process
from wonham.show.document import Block, Heading, Name, Script, Text
from wonham.show.explain.notation import Figures, formula, joined, say, tables, words
from wonham.show.labels import spelt_times

log_sum = np.logaddexp.reduce


class Calculation:
    """The calculation that is being explained.

    Arrays hold logarithms, by row and by the chain's state. Steps count from 1, so row r is step r + 1. `shown` lists
    the rows that are written out.
    """

    def __init__(self, process: Process, data: Data, shown: Sequence[int], figures: Figures) -> None:
        self.process, self.data, self.shown, self.rows = process, data, shown, data.n_rows
        self.number, self.share, self.plain = figures.of_log, figures.share, figures.plain
        self.digits, self.logarithm = figures.digits, figures.logarithm
        self.trellis = process.trellis(data, True)
        self.chain = chain = self.trellis.chain
        self.states = range(chain.states)
        self.owners: IntArray = np.arange(chain.states) if chain.owners is None else chain.owners
        self.start = chain.log_initial.ravel()[: chain.states]
        self.end = None if chain.end is None else chain.log_end[: chain.states]
        self.labels = data.label_codes(process.states)
        self.is_whole = len(shown) == self.rows  # every step is written out
        self.matrix_symbol = "A_t" if chain.varying else "A"

    @cached_property
    def state_names(self) -> list[Name]:
        """The names of the user's states."""
        return [Name.of(name) for name in self.process.states.names]

    @cached_property
    def names(self) -> list[Name]:
        """The names of the chain's states. Where one of the user's has several stages, they are numbered."""
        counts, firsts = np.bincount(self.owners), np.searchsorted(self.owners, self.owners)
        return [
            Name(f"{self.state_names[owner].text}/{state - firsts[state] + 1}")
            if counts[owner] > 1
            else self.state_names[owner]
            for state, owner in enumerate(self.owners)
        ]

    @cached_property
    def emitted(self) -> FloatArray:
        """Each row's likelihood in each state."""
        evidence = self.trellis.evidence
        scores = row_scores(evidence.scorer, evidence.values, evidence.scored)
        return scores if evidence.scored == self.chain.states else scores[:, self.owners]

    @cached_property
    def scores(self) -> FloatArray:
        """Each row's likelihood in each state, but 0 in the states that a label rules out."""
        if self.labels is None:
            return self.emitted
        labels = self.labels[:, None]
        return np.where((labels == self.owners) | (labels == len(self.state_names)), self.emitted, -np.inf)

    @cached_property
    def log_likelihood(self) -> float:
        return float(engine.log_likelihoods(self.trellis)[0])

    @cached_property
    def alpha(self) -> FloatArray:
        return engine.log_alpha(self.trellis)

    @cached_property
    def beta(self) -> FloatArray:
        return engine.log_beta(self.trellis)

    @cached_property
    def gamma(self) -> FloatArray:
        return self.alpha + self.beta - self.log_likelihood

    def matrix(self, row: int) -> FloatArray:
        """Return the transition matrix that leads into a row."""
        weights, (pick,), is_log = self.chain.matrices(np.array([row]))
        pattern, logs = self.chain.pattern, np.full((self.chain.states,) * 2, -np.inf)
        logs[pattern.sources, pattern.targets] = weights[pick] if is_log else logarithm(weights[pick])
        return logs

    @cached_property
    def before(self) -> FloatArray | None:
        """The state's distribution at step 0, if one is given and the first matrix acts on it."""
        before = self.process.start.before
        return None if before is None or self.chain.owners is not None else logarithm(before)

    def observed(self, row: int) -> list[Any]:
        cells = zip(self.data.values[row : row + 1].T, self.data.levels, strict=True)
        return [decoded(*channel).tolist()[0] for channel in cells]

    def is_missing(self, row: int) -> bool:
        return all(map(is_missing, self.observed(row)))

    def label(self, row: int) -> Name | None:
        """Return the state that a row is known to be in, if any."""
        if self.labels is None or self.labels[row] == len(self.state_names):
            return None
        return self.state_names[self.labels[row]]

    def seen(self, row: int) -> Text:
        """Write a row's observation."""
        values = self.observed(row)
        parts = ["?" if is_missing(y) else self.plain(y) if isinstance(y, float) else Name.of(y) for y in values[:4]]
        listed = joined(", ", parts + ["…"] * (len(values) > 4))
        return listed if len(parts) == 1 else words("({})", listed)

    def at(self, letter: str, row: int, *states: int) -> Text:
        """Write a variable at a row and some states, such as x_2(rainy)."""
        named = formula("({})", joined(", ", (self.names[state] for state in states))) if states else ()
        return (letter, Script(str(row + 1), False), *named)

    def times(self, *logs: float) -> Text:
        """Write the product of the numbers that have these logarithms."""
        return joined(" × ", map(self.number, logs))

    def steps(self, level: int = 2, backwards: bool = False) -> Iterator[tuple[int, list[Block]]]:
        """Yield each row that is shown with its heading, after a word on any that are left out before it."""
        previous = self.rows if backwards else -1
        for row in self.shown[:: -1 if backwards else 1]:
            low, high = sorted((previous, row))
            blocks: list[Block] = []
            if high - low > 1:
                left_out = f"Step {high} goes" if high - low == 2 else f"Steps {low + 2} to {high} go"
                blocks.append(say(f"{left_out} the same way, and {'is' if high - low == 2 else 'are'} left out here."))
            times = self.data.times
            when = () if times is None else words(" (time {})", Name.of(*spelt_times(times[row : row + 1])))
            seen = ("nothing seen",) if self.is_missing(row) else self.seen(row)
            yield row, [*blocks, Heading(words(f"Step {row + 1}{{}}: {{}}", when, seen), level)]
            previous = row

    def by_step(self, columns: Iterable[tuple[Text, Sequence[Any]]]) -> Iterator[Block]:
        """Yield a table with a row for each step shown."""
        header, cells = zip(*columns, strict=True)
        rows = [
            [(str(row + 1),), self.seen(row), *(formula("{}", column[at]) for column in cells)]
            for at, row in enumerate(self.shown)
        ]
        return tables([words("$t$"), ("seen",), *header], rows, 2)

    def columns(self, letter: str, logs: Any, shares: bool = False) -> list[tuple[Text, Sequence[Any]]]:
        """Return a variable's columns for `by_step`, one for each state."""
        spell = self.share if shares else self.number
        return [
            (words(f"${letter}_t({{}})$", self.names[j]), [spell(logs[row][j]) for row in self.shown])
            for j in self.states
        ]

    def grid(self, corner: str, rows: Sequence[Name], columns: Sequence[Any], cells: Any) -> Iterator[Block]:
        """Yield a table with named rows and columns."""
        header = [words(corner), *(formula("{}", column) for column in columns)]
        return tables(header, [[(name,), *((cell,) for cell in row)] for name, row in zip(rows, cells, strict=True)])
