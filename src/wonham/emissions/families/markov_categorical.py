"""Symbols that depend on the state and on the symbols before them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.common.names import Name, Names
from wonham.data import Data, Row
from wonham.emissions.base import ForecastContext, RowScorer, Series, moved
from wonham.emissions.checks import MOST, require_entries, shape_of
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.families.categorical import Categorical, Proportions, indicators
from wonham.emissions.gaps import check_gaps
from wonham.emissions.predictive import Distribution
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Scorer, counting, table_scorer
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.errors import ModelError
from wonham.parameters import laws, whole_number

_MOST_ORDER = 20
_LAYOUT = "for each state, a matrix with a row for each context of earlier symbols"


@Kernel
def _draw(
    cumulative: Floats, symbols: int, contexts: int, firsts: Ints, paths: Ints, chances: Floats, codes: Ints
) -> None:
    steps = len(paths) // len(firsts)
    for path in range(len(firsts)):
        context = firsts[path]
        for row in range(path * steps, (path + 1) * steps):
            bounds, code = cumulative[(paths[row] * contexts + context) * symbols :], 0
            while bounds[code] <= chances[row] * bounds[symbols - 1]:
                code += 1
            codes[row], context = code, (context * symbols + code) % contexts


def require_table(states: int, symbols: int, order: int) -> None:
    """Refuse an order that makes too large a table."""
    if (cases := symbols ** (whole_number(order, "order", 1, _MOST_ORDER) + 1)) > MOST["symbols"]:
        raise ModelError(
            f"{symbols:,} symbols at order {order} make {cases:,} cases, and the most is {MOST['symbols']:,}."
        )
    require_entries(states * cases, f"{states:,} states and {cases:,} cases")


class MarkovCategorical(Proportions):
    """Symbols that depend on the `order` symbols before them: `probabilities[state, context, symbol]`.

    `Categorical.of(order=1)` fits one. The first `order` rows of a sequence are no evidence, nor are the `order` rows
    after a missing one.

    Parameters
    ----------
    probabilities : array_like of shape (states, symbols**order, symbols)
        Each row sums to 1. The contexts are in dictionary order with the oldest symbol first, as in AA, AC, ..., TT.
        They may instead have an axis for each earlier symbol.
    symbols : sequence of str or int, optional
        The symbol of each column. By default they are 0, 1, 2, ...

    Attributes
    ----------
    order : int
        How many earlier symbols make a context.

    Examples
    --------
    >>> repeats, alternates = [[0.9, 0.1], [0.1, 0.9]], [[0.1, 0.9], [0.9, 0.1]]
    >>> emission = wh.MarkovCategorical([repeats, alternates], symbols=["a", "b"])
    >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).viterbi(list("aaaababa")).states.tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    symbols: tuple[Name, ...]
    alphabet: Names
    order: int
    n_states: int
    channels = 1
    is_autoregressive = True
    advice_on_gaps = "Use a lower order, or make the gap a symbol of its own."
    _public = (*Proportions._public, "order")
    _unconditional: FloatArray | None = None  # each state's probabilities for a row that has no context

    def __init__(self, probabilities: ArrayLike, symbols: Iterable[Name] | Names | None = None) -> None:
        require_entries(int(np.prod(shape_of(probabilities, _MOST_ORDER + 2), dtype=float)), "These probabilities")
        table = laws(probabilities, "probabilities", range(3, _MOST_ORDER + 3), _LAYOUT)
        states, *contexts, count = table.shape
        order = len(contexts) if len(contexts) > 1 or count == 1 else round(np.log(contexts[0]) / np.log(count))
        if not order or contexts not in ([count**order], [count] * order):
            raise ModelError(
                f"probabilities has the shape {table.shape}; with {count} symbols it needs "
                f"{count}, {count**2}, ... contexts."
            )
        require_table(states, count, order)
        alphabet = symbols if isinstance(symbols, Names) else Names(symbols, count, "symbol")
        table = table.reshape(states, -1, count)
        vars(self).update(probabilities=table, n_states=states, symbols=alphabet.names, alphabet=alphabet)
        vars(self).update(order=order, lookback=order)

    @classmethod
    def like(cls, plain: Categorical, order: int) -> Self:
        """Return the emission in which every context has the probabilities of a plain one."""
        require_table(len(plain.probabilities), len(plain.symbols), order)
        return cls(plain.probabilities[:, None].repeat(len(plain.symbols) ** order, axis=1), plain.alphabet)

    def _numbers(self, data: Data) -> FloatArray:
        self.check_channels(data)
        codes = data.codes(self.alphabet)
        return np.where(codes < len(self.symbols), codes, np.nan)

    def series(self, data: Data) -> Iterator[Series]:
        yield Series(self._numbers(data)[:, None], 0, self.order)

    def _contexts(self, numbers: FloatArray) -> FloatArray:
        """Number the symbols before each row, whether or not they are of its sequence. A gap among them gives NaN."""
        contexts = np.zeros(len(numbers))
        for back in range(1, self.order + 1):
            contexts[back:] += numbers[:-back] * len(self.symbols) ** (back - 1)
        return contexts

    def _cases(self, data: Data) -> FloatArray:
        """Return each row's place in `_table`, or NaN if it is no evidence."""
        (series,) = self.series(data)
        has_past, numbers = check_gaps(self, data, series)[0], series.values[:, 0]
        alone = np.nan if self._unconditional is None else self.probabilities.shape[1]
        return (np.where(has_past, self._contexts(numbers), alone) * len(self.symbols) + numbers)[:, None]

    @cached_property
    def _table(self) -> FloatArray:
        table = self.probabilities.reshape(len(self.probabilities), -1)
        return (table if self._unconditional is None else np.hstack([table, self._unconditional])).T

    @cached_property
    def _scorers(self) -> dict[bool, Scorer]:
        return {}

    def _scorer(self, logs: bool) -> Scorer:
        if logs not in self._scorers:
            self._scorers[logs] = table_scorer(self._table, is_log=False, logs=logs)
        return self._scorers[logs]

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        return self._scorer(logs), self._cases(data)

    def row_scorer(self, window: Data) -> RowScorer:
        def lay_out(earlier: Sequence[Row], row: Row) -> list[Any]:
            case = 0.0 if len(earlier) >= self.order else np.nan
            for (value,), *_ in (*earlier, row)[-self.order - 1 :]:
                code = self.alphabet.positions.get(value, np.nan) if type(value) in (str, int, float) else np.nan
                case = case * len(self.symbols) + code
            return [case]

        return RowScorer(self._scorer(False), 1, lay_out)

    def check(self, data: Data) -> None:
        data.codes(self.alphabet)

    def describe(self) -> Description:
        """Tabulate the probabilities after each of the first contexts."""
        count, shown = len(self.symbols), {}
        for case in range(min(self.probabilities[0].size, 64)):
            *before, symbol = (str(self.symbols[code]) for code in np.unravel_index(case, [count] * (self.order + 1)))
            shown[f"{symbol} after {' '.join(before)}"] = self.probabilities[:, case // count, case % count]
        return Description([ChannelDescription(self.alphabet)], parameters=shown)

    # Simulations and forecasts. Where the earlier symbols are not known, all contexts are alike.

    def _context_before(self, whole: Data, row: int, first: int) -> FloatArray:
        """Return the probability of each context at a row of the sequence that begins at the row `first`."""
        known = self._numbers(whole.bare_rows(slice(max(first, row - self.order), row)))
        count, chances = len(self.symbols), np.ones(1)
        for code in np.append(np.full(self.order - len(known), np.nan), known):
            chances = np.outer(chances, np.arange(count) == code if code == code else np.full(count, 1 / count)).ravel()
        return chances

    def _drawn(self, paths: IntArray, chances: FloatArray, random: np.random.Generator) -> Array:
        firsts, codes = random.choice(len(chances), len(paths), p=chances), np.empty(paths.shape, np.int64)
        table = np.ascontiguousarray(self.probabilities.cumsum(axis=2))
        paths = np.ascontiguousarray(paths, np.int64)
        _draw.run(table, len(self.symbols), len(chances), firsts, paths, random.random(paths.shape), codes)
        return self.alphabet.array[codes]

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        contexts = self.probabilities.shape[1]
        return self._drawn(states[None], np.full(contexts, 1 / contexts), random)[0]

    def scenarios(self, paths: IntArray, whole: Data, random: np.random.Generator) -> Array:
        return self._drawn(paths, self._context_before(whole, whole.n_rows - paths.shape[1], 0), random)

    def forecast(self, context: ForecastContext) -> Distribution:
        return self.predictive(context.probabilities, context.whole)

    def forecast_symbols(self, context: ForecastContext) -> FloatArray:
        """Follow the joint distribution of the chain's state and the context."""
        chain, whole, count = context.chain(), context.whole, len(self.symbols)
        owners = np.arange(chain.states) if chain.owners is None else chain.owners
        steps = context.future.n_rows // whole.n_sequences
        found = np.zeros((whole.n_sequences, steps, self.n_states, count))
        for sequence, (first, row) in enumerate(zip(whole.offsets, whole.offsets[1:] - steps, strict=False)):
            probabilities = context.predicted(row)
            assert probabilities is not None
            joint = np.outer(probabilities[: chain.states], self._context_before(whole, row, first))
            for step in range(steps):
                cases = (moved(joint, chain, row + step) if step else joint)[..., None] * self.probabilities[owners]
                np.add.at(found[sequence, step], owners, cases.sum(axis=1))
                joint = cases.reshape(chain.states, count, -1).sum(axis=1) / cases.sum()
        return (found / above_zero(found.sum(axis=3, keepdims=True))).reshape(-1, self.n_states, count)

    # Learning.

    @classmethod
    def initialise(cls, data: Data, states: int, symbols: Iterable[Name] | None = None, order: int = 1) -> Self:
        return cls.like(Categorical.initialise(data, states, symbols, "refuse"), order)

    def prepare(self, data: Data) -> Training:
        return Training(self._cases(data))

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(scorer := counting(self._scorer(False)), training.values, scorer.parameters.size)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> FloatArray:
        return sums.reshape(-1, len(self.probabilities))[: self.probabilities[0].size].T.reshape(
            self.probabilities.shape
        )

    def unconditional(self, statistics: Any) -> Self:
        counts = statistics.sum(axis=1) + 0.5
        return self._twin({"_unconditional": counts / counts.sum(axis=1, keepdims=True)})

    def features(self, training: Training) -> FloatArray:
        """Code each pair of the last symbol and this one, as `Categorical` codes a symbol."""
        pairs = len(self.symbols) ** 2
        return indicators(np.nan_to_num(training.values[:, 0] % pairs, nan=pairs).astype(np.intp), pairs)

    def ranks(self) -> FloatArray:
        return self.probabilities.mean(axis=1) @ np.arange(len(self.symbols))
