"""Symbols from an alphabet, with policies for the symbols that a fit never saw."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.common.names import Name, Names, listed
from wonham.data import Data, factorise_array, sorted_names
from wonham.emissions.base import FAMILIES, Emission
from wonham.emissions.checks import MOST, require_room, with_room
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.numerics import by_state, weighted_sum
from wonham.emissions.training import Accumulator, Training, with_gaps
from wonham.engine import Scorer, choose, counting, is_readable, table_scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import LAW, LEAST_PROBABILITY, Domain, Parameter, Update, axes_of, laws, whole_number

UNSEEN = "<unseen>"
POLICIES = ("auto", "refuse", "symbol", "rare", "text")
STAND_IN = 0.5  # the share of a rare symbol's probability that goes to unseen symbols like it
_LONGEST_SUFFIX = 4
_TRUST = 3.0  # a class of this many rare words counts as much as the wider class around it
_FEATURES = 12
_FEW_WORDS = 12  # So small an alphabet is no corpus, and a difference in case is a slip of typing.
_OPEN_FROM = 20  # with so many words seen once, new ones are expected; DNA and dice have next to none


class Proportions(Emission, abstract=True):
    """What `Categorical` and `Multinomial` share: each state has probabilities, learnt from expected counts."""

    probabilities: FloatArray
    can_merge = True

    def _take(self, probabilities: ArrayLike, columns: str) -> None:
        table = laws(with_room(probabilities, columns), "probabilities", [2], "a matrix with a row for each state")
        vars(self).update(probabilities=table, n_states=len(table))

    @property
    def entries(self) -> int:
        return self.probabilities.size

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {"probabilities": Parameter(self.probabilities, LAW, labels=getattr(self, "symbols", None))}

    def merge(self, parts: Sequence[FloatArray], weights: Sequence[float], keep_rows: bool = False) -> FloatArray:
        return weighted_sum(parts, weights)

    def q_function(self, statistics: FloatArray) -> FloatArray:
        return by_state(statistics * np.log(above_zero(self.probabilities)))

    def m_step(self, statistics: FloatArray, update: Update) -> dict[str, FloatArray]:
        return {"probabilities": update.law("probabilities", statistics)}

    def gradient(self, statistics: FloatArray, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return {"probabilities": statistics / above_zero(self.probabilities)}

    def repeated(self, count: int) -> Self:
        return self._twin({"n_states": count * len(self.probabilities)})

    def ranks(self) -> FloatArray:
        return self.probabilities @ np.arange(self.probabilities.shape[1])


def word_shape(word: str) -> str:
    """Abbreviate runs of capitals, other letters, digits and anything else: "Xx" for Paris and "9-9" for 3.14."""
    kinds = ("X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else "-" for c in word)
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))[:4]


def _classes(symbol: Any, is_text: bool) -> list[tuple[str, ...]]:
    """List the classes that hold a symbol, from the widest, which holds every symbol, to the narrowest."""
    if not is_text:
        return [()]
    word = str(symbol)
    shape, lengths = word_shape(word), range(min(len(word), _LONGEST_SUFFIX) + 1)
    return [(), (shape[:1],), *((shape, word[len(word) - length :].casefold()) for length in lengths)]


class StandIns:
    """Scores a symbol that was never seen by those that were seen only once.

    `shares[k, i]` is the probability that state k emits an unseen symbol which resembles `rare[i]`.
    """

    def __init__(self, rare: Sequence[Name], shares: FloatArray, is_text: bool) -> None:
        self._shares, self._is_text = shares.T, is_text
        self._members: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._means: dict[tuple[str, ...], FloatArray] = {}
        for position, symbol in enumerate(rare):
            for key in _classes(symbol, is_text):
                self._members[key].append(position)

    def chances(self, symbol: Any) -> FloatArray:
        """Return each state's probability of an unseen symbol in this one's narrowest class that has members."""
        mean, size = np.zeros(self._shares.shape[1]), 0
        for key in _classes(symbol, self._is_text):
            if not (members := self._members.get(key)):
                break
            if key not in self._means:
                trust = _TRUST if size else 0.0
                self._means[key] = (self._shares[members].sum(axis=0) + trust * mean) / (len(members) + trust)
            mean, size = self._means[key], len(members)
        return mean * size


class Categorical(Proportions):
    """Symbols from an alphabet: state k emits symbol m with `probabilities[k, m]`.

    Parameters
    ----------
    probabilities : array_like of shape (states, symbols)
        Each row sums to 1.
    symbols : sequence of str or int, optional
        The symbol of each column. By default they are 0, 1, 2, ...
    unseen : {"refuse", "symbol", "rare", "text"}, optional
        What to do with any other symbol; by default it is refused. The other policies need `"<unseen>"` among the
        symbols. With "symbol" it is read as that one. With "rare" the symbols in `rare` also give it half their
        probability, and with "text" only those of them that have its shape and ending do.
    rare : sequence, optional
        The symbols that stand in for unseen ones. A fit takes those that occur once.

    Notes
    -----
    For `wonham.fit`, `Categorical.of(symbols=None, unseen="auto")` takes the same two options. Without `symbols`, they
    are those of the data, sorted. "auto" refuses unseen symbols unless 20 or more words occur only once.
    `Categorical.of(order=1)` makes each symbol depend on the one before, and fits a `MarkovCategorical`.

    Examples
    --------
    >>> emission = wh.Categorical([[0.9, 0.1], [0.1, 0.9]], symbols=["sun", "rain"])
    >>> wh.HMM([[0.8, 0.2], [0.2, 0.8]], emission).viterbi(["sun", "sun", "rain", "rain"]).states.tolist()
    [0, 0, 1, 1]
    """

    symbols: tuple[Name, ...]
    alphabet: Names
    unseen: str | None
    rare: tuple[Name, ...] | None
    channels = 1
    _rare_codes: IntArray

    def __init__(
        self,
        probabilities: ArrayLike,
        symbols: Iterable[Name] | Names | None = None,
        unseen: str | None = None,
        rare: Iterable[Name] | None = None,
    ) -> None:
        self._take(probabilities, "symbols")
        if symbols is None:
            _refuse_other_numbers(probabilities)
        alphabet = symbols if isinstance(symbols, Names) else Names(symbols, self.probabilities.shape[1], "symbol")
        unseen = _checked_policy(unseen, alphabet)
        codes = _codes_of_rare(rare, alphabet, unseen)
        rare = tuple(alphabet.names[code] for code in codes) or None
        vars(self).update(symbols=alphabet.names, alphabet=alphabet, unseen=unseen, rare=rare, _rare_codes=codes)

    # What `WithFormulas` asks of a family, with `probabilities` that may have an axis of rows in front.

    domains: ClassVar[dict[str, Domain]] = {"probabilities": LAW}

    @property
    def layout(self) -> tuple[int]:
        return (self.n_states or 0,)

    def with_formulas(self, formulas: Any) -> Emission:
        return FAMILIES["with_formulas"].of_family(self, formulas)  # type: ignore[attr-defined]

    def observed(self, data: Data) -> Array:
        return with_gaps(data.codes(self.alphabet), len(self.symbols))[:, None]

    def at_rows(self, data: Data) -> dict[str, FloatArray]:
        return {}

    def laid_out(self, values: dict[str, FloatArray]) -> Self:
        return self._twin(values | {"n_states": len(values["probabilities"])})

    def taking(self, index: Any) -> Self:
        return self.laid_out({"probabilities": self.probabilities[index]})

    def _is_symbol(self, y: FloatArray) -> Array:
        return y[..., None] == np.arange(len(self.symbols))

    def log_density(self, y: FloatArray) -> FloatArray:
        return np.log((self._is_symbol(y) * self.probabilities).sum(axis=-1))

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return {"probabilities": self._is_symbol(y) / above_zero(self.probabilities)}

    # Scoring.

    @property
    def _policy(self) -> str | None:
        """The policy in force. "auto" becomes "symbol" if a pseudocount has given "<unseen>" some probability."""
        if self.unseen != "auto":
            return self.unseen
        return "symbol" if self.probabilities[:, self.alphabet.positions[UNSEEN]].max() > 1e-20 else "rare"

    @cached_property
    def _table(self) -> FloatArray:
        """The (symbols, states) probabilities. A fit keeps them in column order, so that this needs no copy."""
        if self._policy in (None, "symbol"):
            return self.probabilities.T
        table = self.probabilities.T.copy()
        table[self._rare_codes] *= 1 - STAND_IN
        return table

    @cached_property
    def _stand_ins(self) -> StandIns:
        # What a pseudocount gives to every symbol alike says nothing about new ones.
        excess = self.probabilities[:, self._rare_codes] - self.probabilities[:, [self.alphabet.positions[UNSEEN]]]
        return StandIns(self.rare or (), STAND_IN * np.maximum(excess, 0.0), self.unseen == "text")

    def _probabilities_of_unseen(self, symbol: Any) -> FloatArray:
        """Return each state's probability of a symbol that is not in the alphabet."""
        least = self._table[self.alphabet.positions[UNSEEN]]
        if self._policy == "symbol":
            return least
        if self.unseen != "text":
            return self._stand_ins.chances(symbol) + least
        chances = self._stand_ins.chances(symbol) + least / len(self.symbols)  # shared among the classes of words
        if (code := self.alphabet.find(str(symbol).lower())) is not None:
            # The same word in lower case is as good a guide as all the rare ones.
            known = np.maximum(self._table[code] - least, 0.0)
            chances = (chances + known * (chances.sum() / max(known.sum(), 1e-300))) / 2
        return chances

    def _looked_up(self, data: Data) -> tuple[Array, list[tuple[Any, int | None]]]:
        """Return each row's index among the data's distinct values, and each of those with its code or None."""
        numbers, levels = data.values[:, 0], data.levels[0]
        if levels is None:
            numbers, levels = factorise_array(numbers)
        return numbers, [(level, self.alphabet.find(level, data.origin.file is not None, False)) for level in levels]

    @cached_property
    def _scorers(self) -> dict[tuple[bool, bool], Scorer]:
        return {}

    def _scorer(self, coded: bool, logs: bool) -> Scorer:
        if (scorer := self._scorers.get((coded, logs))) is None:
            # Among codes, the one after the last symbol stands for a missing value.
            table = np.vstack([self._table, np.ones(len(self.probabilities))]) if coded else self._table
            scorer = self._scorers[coded, logs] = table_scorer(table, is_log=False, logs=logs)
        return scorer

    def reads_in_place(self, data: Data) -> bool:
        return self.alphabet.is_default and data.levels == (None,) and is_readable(data.values)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        if self.alphabet.is_default and data.levels == (None,) and data.origin.file is None:
            return self._scorer(False, logs), data.values
        self.check_channels(data)
        if not self.unseen:
            return self._scorer(True, logs), data.codes(self.alphabet)[:, None]
        numbers, found = self._looked_up(data)
        rows = [self._probabilities_of_unseen(symbol) if code is None else self._table[code] for symbol, code in found]
        table = np.array([*rows, np.ones(len(self.probabilities))])
        return table_scorer(table, is_log=False, logs=logs), numbers[:, None]

    def live(self) -> tuple[Scorer, Mapping[Any, int]]:
        return self._scorer(False, False), self.alphabet.positions

    def check(self, data: Data) -> None:
        if not self.unseen:
            data.codes(self.alphabet)

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return self.alphabet.array[choose(self.probabilities, states, random)]

    def describe(self) -> Description:
        return Description([ChannelDescription(self.alphabet, bool(self.unseen))], probabilities=self.probabilities)

    @classmethod
    def initialise(
        cls, data: Data, states: int, symbols: Iterable[Name] | None = None, unseen: str = "auto", order: int = 0
    ) -> Any:
        """Start from the symbols' overall frequencies, and settle the policy for unseen ones."""
        if whole_number(order, "order", 0, 2**31):
            if unseen not in ("auto", "refuse", None):
                raise ModelError(
                    f"With an order, symbols that were not seen are refused, so leave out unseen={unseen!r:.60}."
                )
            return FAMILIES["markov_categorical"].of(symbols, order).initialise(data, states)
        names = sorted_names(data.values[:, 0], data.levels[0]) if symbols is None else _listed_symbols(symbols)
        require_room(states, len(names), "symbols")
        if not names:
            raise DataError("The data has no observations to learn from.")
        alphabet = Names(names, len(names), "symbol")
        counts = np.bincount(data.codes(alphabet), minlength=len(names))[: len(names)]
        rare, shares = [names[code] for code in np.flatnonzero(counts == 1)], (counts + 1) / (counts + 1).sum()
        if unseen == "auto" and (symbols is not None or sum(isinstance(name, str) for name in rare) < _OPEN_FROM):
            unseen = "refuse"
        if symbols is None and unseen in (None, "refuse") and len(kept := _one_case(names, counts, data)) < len(names):
            return cls.initialise(data, states, kept, unseen)
        if unseen in ("rare", "text") and not rare:
            raise DataError(
                f"unseen={unseen!r} learns from the symbols that occur once, and the data has none. "
                "Use unseen='symbol' with a pseudocount."
            )
        if unseen not in (None, "refuse") and UNSEEN not in alphabet.positions:
            alphabet, shares = Names([*names, UNSEEN], len(names) + 1, "symbol"), np.append(shares, LEAST_PROBABILITY)
        return cls(np.tile(shares, (states, 1)), alphabet, unseen, rare if unseen in ("auto", "rare", "text") else None)

    def prepare(self, data: Data) -> Training:
        self.check_channels(data)
        if self.unseen == "symbol":
            numbers, found = self._looked_up(data)
            known = [self.alphabet.positions[UNSEEN] if code is None else code for _, code in found]
            codes = np.array([*known, len(self.symbols)])[numbers.astype(np.intp)]
        else:
            codes = data.codes(self.alphabet)
        return Training(with_gaps(codes, len(self.symbols))[:, None], extra=codes)

    def accumulator(self, training: Training) -> Accumulator:
        scorer = counting(table_scorer(self._table, is_log=False, logs=False))
        return Accumulator(scorer, training.values, scorer.parameters.size)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> FloatArray:
        return sums.reshape(-1, len(self.probabilities))[: len(self.symbols)].T

    def finished(self, training: Training, statistics: Any) -> Categorical:
        policy = self._policy
        return type(self)(self.probabilities, self.alphabet, policy, None if policy == "symbol" else self.rare)

    def with_final_symbols(self, data: Data, states: Names, exact: IntArray, enters: Array) -> Self:
        if not len(final := self._final_symbols(data)):
            return self
        symbols = [self.symbols[code] for code in final]
        named = [self.alphabet.find(states.names[state]) for state in exact]
        if not states.is_default and set(named) <= set(final.tolist()):
            final = np.array(named)
        elif len(final) < len(exact):
            return self
        elif len(final) > len(exact) or not ((enters == enters[:, :1]).all() or str not in map(type, symbols)):
            raise DataError(
                f"The symbols {listed(symbols)} only ever end a sequence, and it is not clear which of them shows an "
                "entry to which exact state. Name those states after their symbols with states=, or give the rows "
                "labels."
            )
        shares = self.probabilities.copy()
        shares[exact] = shares[:, final] = 0.0
        shares[exact, final] = 1.0
        totals = shares.sum(axis=1, keepdims=True)
        return self.with_parameters({"probabilities": shares / totals}).checked() if totals.all() else self

    def _final_symbols(self, data: Data) -> IntArray:
        """Return the codes of the symbols that occur, and after which nothing is observed in the same sequence."""
        codes, count = data.codes(self.alphabet), len(self.symbols)
        rows = np.flatnonzero(codes < count)
        sequences, codes = data.offsets.searchsorted(rows, "right"), codes[rows]
        followed = np.bincount(codes[:-1][sequences[:-1] == sequences[1:]], minlength=count)
        return np.flatnonzero((np.bincount(codes, minlength=count) > 0) & (followed == 0))

    def features(self, training: Training) -> FloatArray:
        return indicators(training.extra, len(self.symbols))


def indicators(codes: Array, count: int) -> FloatArray:
    """Code each symbol by an indicator or, in a large alphabet, by random bits that keep distances on average."""
    points = np.eye(count) if count <= _FEATURES else np.random.default_rng(0).choice([0, 1], (count, _FEATURES))
    return np.vstack([points, np.full(points.shape[1], np.nan)])[codes]


def _one_case(names: Sequence[Name], counts: Array, data: Data) -> Sequence[Name]:
    """Keep only the commonest spelling of each word in a file that has `SUN` among `sun`, and warn.

    Case may carry meaning, as in the genotypes `Aa` and `aa` or in a corpus. Then every spelling is kept.
    """
    if data.origin.file is None or data.origin.case_matters:
        return names
    spellings: dict[str, list[str]] = {}
    for code in np.argsort(-counts, kind="stable"):
        spellings.setdefault(str(names[code]).casefold(), []).append(str(names[code]))
    if not (groups := [group for group in spellings.values() if len(group) > 1]):
        return names
    are_slips = len(spellings) <= _FEW_WORDS and all(
        len(word) > 2 and word in (word.lower(), word.upper(), word.title(), word.capitalize())
        for group in groups
        for word in group
    )
    warnings.warn(
        f"The symbols {listed(groups[0])} of {data.origin.file} differ only in letter case, and are fitted as "
        f"{'one symbol' if are_slips else 'separate symbols'}. To choose, list the symbols as in "
        "Categorical.of(symbols=[...]) (--emission 'categorical(symbols=[...])').",
        stacklevel=2,
    )
    dropped = {word for group in groups for word in group[1:]} if are_slips else ()
    return [name for name in names if name not in dropped]


def _listed_symbols(symbols: Iterable[Name]) -> list[Name]:
    if isinstance(symbols, Sized):
        require_room(1, len(symbols), "symbols")
    names = list(islice(symbols, MOST["symbols"] + 1))
    require_room(1, len(names), "symbols")
    return names


def _refuse_other_numbers(probabilities: Any) -> None:
    """Refuse a frame whose columns are numbered otherwise than from 0, as a die's faces are, which would be shifted."""
    for _, labels, is_first in axes_of(probabilities, "probabilities"):
        if not is_first and all(type(label) is int for label in labels) and labels != tuple(range(len(labels))):
            raise ModelError(
                f"probabilities has the columns {listed(labels)}, but without symbols= the symbols count from 0. "
                "Give those columns as symbols=."
            )


def _checked_policy(unseen: Any, alphabet: Names) -> str | None:
    if unseen is not None and not (isinstance(unseen, str) and unseen in POLICIES):
        raise ModelError(f"unseen is {unseen!r:.60}; it must be one of {listed(POLICIES)}.")
    if unseen in (None, "refuse"):
        return None
    if UNSEEN not in alphabet.positions:
        raise ModelError(f"With unseen={unseen!r}, one of the symbols must be {UNSEEN!r}.")
    return unseen


def _codes_of_rare(rare: Any, alphabet: Names, unseen: str | None) -> IntArray:
    if rare is not None and (unseen in (None, "symbol") or isinstance(rare, str) or not np.iterable(rare)):
        raise ModelError(f"rare is {rare!r:.60}; it must be a list of symbols, and needs unseen='rare' or 'text'.")
    symbols = [] if rare is None else _listed_symbols(rare)
    codes = [alphabet.find(symbol) for symbol in symbols]
    if None in codes:
        raise ModelError(f"The rare symbol {symbols[codes.index(None)]!r:.60} is not one of the symbols.")
    return np.unique(np.array(codes, np.int64))
