"""What all explanations share: the calculation's quantities, the model, and each step's matrix and likelihoods."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray, IntArray
from wonham.common.names import Names
from wonham.data import Data, decoded, is_missing
from wonham.emissions import WorkedFormula
from wonham.engine import logarithm, row_scores
from wonham.errors import DataError
from wonham.inference import Process
from wonham.show.document import Block, Equations, Heading, Line, Name, Script, Text
from wonham.show.explain.notation import Figures, formula, joined, say, series, tables, words
from wonham.show.labels import spelt_times

log_sum = np.logaddexp.reduce
_MOST_SYMBOLS = 24  # in a table of them all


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
        if chain.end is not None and not np.all(data.ends):
            raise DataError("An explanation takes the sequence to have ended. Leave out ended= (--still-running).")
        self.end = None if chain.end is None else chain.log_end[: chain.states]
        known = data.known_states(process.states)
        self.labels, self.label_weights = (known.codes if known else None), (known.weights if known else None)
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
        return scores if evidence.width == evidence.channels else scores[:, evidence.owners[-self.chain.states :]]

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

    def has_label_weights(self, row: int) -> bool:
        """Whether a row's label is a set or a mapping."""
        if self.label_weights is None:
            return False
        weights = self.label_weights.table[self.label_weights.codes[row]]
        return bool(weights.max() != 1 or (self.label(row) is None and weights.min() != 1))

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


def model_section(calc: Calculation, with_first_move: bool = True) -> Iterator[Block]:
    """Describe the model and the observations. `with_first_move` also works out π from a given x_0."""
    yield Heading(("The model",))
    if calc.chain.states > len(calc.state_names):
        yield say(
            "The next move or observation depends on more than the present state, so each state is split into "
            "numbered stages. The calculation runs over those."
        )
    if calc.process.dynamics.is_continuous:
        yield say("Time is continuous: the rates, and the time since the last step, give each step's matrix.")
    if calc.chain.varying:
        yield say("$A_t(i, j)$ is the chance of moving from state $i$ to state $j$ on the way into step $t$.")
    else:
        yield say("$A(i, j)$ is the chance of moving from state $i$ to state $j$.{}", _ending(calc))
        yield from _matrix(calc, 0)
    yield from _emission(calc)
    yield from _start(calc, with_first_move)
    seen = joined(", ", map(calc.seen, range(calc.rows))) if calc.is_whole else ()
    count = f"There are {calc.rows:,} observations" if calc.rows > 1 else "There is one observation"
    yield say(
        f"{count}{{}}. Numbers are shown to about {calc.digits} digits and worked in full, so a last digit may differ "
        "from yours.",
        seen and (": ", *seen),
    )


def _ending(calc: Calculation) -> Text:
    return () if calc.end is None else words(" $e(i)$ is the chance that the sequence ends after state $i$.")


def _matrix(calc: Calculation, row: int) -> Iterator[Block]:
    logs, columns = calc.matrix(row), [words("to {}", name) for name in calc.names]
    if calc.end is not None:
        logs, columns = np.column_stack([logs, calc.end]), [*columns, words("$e$")]
    corner = f"$A_[{row + 1}]$" if calc.chain.varying else "$A$"
    return calc.grid(corner, calc.names, columns, [map(calc.number, line) for line in logs])


def worked_formula(calc: Calculation) -> WorkedFormula | None:
    """Return the emission's formula, if it has one and each step has one number that depends on the state alone."""
    emission = calc.process.emission
    return emission.describe().formula if emission.channels == 1 and calc.chain.owners is None else None


def listed_symbols(calc: Calculation) -> Names | None:
    """Return the symbols, if every likelihood is simply an entry of the table B that the explanation prints."""
    described = calc.process.emission.describe()
    channel, symbols = described.channels[0], described.symbols
    return channel.alphabet if symbols and len(symbols) <= _MOST_SYMBOLS and not channel.accepts_unseen else None


def _emission(calc: Calculation) -> Iterator[Block]:
    emission = calc.process.emission
    described = emission.describe()
    if (symbols := described.symbols) and (probabilities := described.probabilities) is not None:
        yield say("$B(j, y)$ is the chance that state $j$ shows $y$. For the $y$ seen at step $t$, call it $b_t(j)$.")
        if len(symbols) <= _MOST_SYMBOLS:
            cells = [map(calc.plain, row) for row in probabilities]
            yield from calc.grid("$B$", calc.state_names, [Name.of(symbol) for symbol in symbols], cells)
        return
    if described.reads_scores:
        yield say("The data gives the logarithm of $b_t(j)$, the likelihood of step $t$ in state $j$.")
        return
    if worked := worked_formula(calc):
        yield say(worked.definition)
    else:
        yield say(
            "$b_t(j)$ is the probability, or the density, of what was seen at step $t$ under the {} emission of "
            "state $j$. A density may exceed 1.",
            Name.of(type(emission.public).__name__),
        )
    shape = (len(calc.state_names),)
    parameters = {
        Name.of(name): value.ravel()
        for name, value in emission.arguments().items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape in (shape, (*shape, 1))
    }
    if parameters:
        cells = [map(calc.plain, row) for row in zip(*parameters.values(), strict=True)]
        yield from calc.grid("state", calc.state_names, list(parameters), cells)


def _distribution(calc: Calculation, symbol: str, logs: FloatArray) -> Text:
    return joined(", ", (words(f"${symbol}({{}}) = {{}}$", calc.names[j], calc.share(logs[j])) for j in calc.states))


def _start(calc: Calculation, with_first_move: bool) -> Iterator[Block]:
    if calc.before is None:
        is_stationary = all(part is None for part in calc.process.start) and not calc.process.dynamics.has_default_start
        how = "The first state has the distribution"
        if is_stationary:
            how = "No start is given, so the first state has the stationary distribution"
        yield say(f"{how} $π$: {{}}.", _distribution(calc, "π", calc.start))
        return
    yield say(
        "One step before the first observation, the state has the distribution $x_0$: {}.",
        _distribution(calc, "x_0", calc.before),
    )
    if with_first_move:
        if calc.chain.varying:
            yield from _matrix(calc, 0)
        matrix, lines = calc.matrix(0), []
        going_on = calc.number(log_sum(calc.before[:, None] + matrix, None))
        closing = () if calc.end is None else formula(") / {}", going_on)
        for j in calc.states:
            terms = [calc.times(calc.before[i], matrix[i, j]) for i in calc.states]
            left = formula("π({})", calc.names[j])
            lines += series(left, terms, " + ", (calc.share(calc.start[j]),), "(" * bool(closing), closing)
        given = "" if calc.end is None else ", given that the sequence does not end at once"
        yield say(f"One move later comes the first observation. The state then has the distribution $π${given}:")
        yield Equations(lines)


def step_matrix(calc: Calculation, row: int) -> Iterator[Block]:
    """Show the matrix into a row, if it differs from row to row."""
    if calc.chain.varying:
        if calc.data.inputs is not None:
            inputs = np.atleast_1d(calc.data.inputs[row : row + 1][0]).tolist()
            shown = joined(", ", (calc.plain(x) if isinstance(x, float) else Name.of(x) for x in inputs))
            yield say(f"The input at step {row + 1} is {{}}, and the matrix into that step is:", shown)
        else:
            yield say(f"The matrix into step {row + 1} is:")
        yield from _matrix(calc, row)


def step_evidence(calc: Calculation, row: int) -> Iterator[Block]:
    """Show where a row's likelihoods come from, unless they are simply a column of B."""
    step, lefts = row + 1, [calc.at("b", row, j) for j in calc.states]
    results = [formula("= {}", calc.number(log)) for log in calc.emitted[row]]
    if calc.is_missing(row) and not calc.emitted[row].any():
        yield say(f"Nothing was seen at step {step}, so $b_[{step}](j) = 1$ in every state.")
    elif worked := worked_formula(calc):
        workings = [_substituted(calc, worked.density, row, j) for j in calc.states]
        yield Equations(list(map(Line, lefts, workings, results)))
    elif listed_symbols(calc) is None:
        yield Equations(list(map(Line, lefts, results)))
    if (label := calc.label(row)) is not None:
        yield say(f"The state at step {step} is known to be {{}}, so $b_[{step}](j)$ counts as 0 in the others.", label)
    if calc.has_label_weights(row):
        yield say(f"$b_[{step}](j)$ includes the weight that the label at step {step} gives each state.")


def _substituted(calc: Calculation, density: str, row: int, state: int) -> Text:
    """Put a row's observation and a state's parameters into a density. To subtract a negative parameter is to add."""
    values: list[Any] = []

    def filled(field: re.Match[str]) -> str:
        minus, name = field[1] or "", field[2]
        if name == "count":
            return f"{minus}{int(calc.data.numbers()[row, 0])}"
        if name == "y":
            values.append(calc.seen(row))
            return minus + "{}"
        value = getattr(calc.process.emission, name).ravel()[state]
        values.append(calc.plain(abs(value) if minus else value))
        return "+ {}" if minus and value < 0 else minus + "{}"

    return formula("= " + re.sub(r"(− )?\{(\w+)\}", filled, density), *values)


def total_likelihood(calc: Calculation, terms: list[Text], sign: str) -> Iterator[Block]:
    """Show the likelihood as a sum or a product of terms, and its logarithm."""
    lines = series(("P",), terms, sign, (calc.number(calc.log_likelihood),))
    yield Equations([*lines, Line(("ln P",), ("= ", calc.logarithm(calc.log_likelihood)))])
