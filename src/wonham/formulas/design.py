"""The design of one parameter's formulas: raw inputs in, and a matrix out, with a coefficient for each column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, Immutable, IntArray, frozen
from wonham.common.pickling import Pickled
from wonham.common.schema import check_keys
from wonham.data import Data, centre_and_spread, check_independent
from wonham.errors import DataError, ModelError
from wonham.formulas.bases import Basis, Category, basis_of, learn
from wonham.formulas.syntax import RANDOM, Factor, Term, terms_of
from wonham.parameters import REAL, Domain, Parameter, Penalty, Pivot, Values, numbers

ODDS_UNIT = 3.0  # of a log-odds or a log-rate: about what one row can tell of a rare move
MOST_COLUMNS, MOST_LEVELS = 1000, 4000  # of a design, apart from its random intercepts; and of those
_MOST_NUMBERS = 2**30  # in its matrix
_KEYS = "formulas", "uses", "learnt"

Scaling = tuple[FloatArray, FloatArray]  # the centre and the spread of each column


def key_of(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class ModelMatrix:
    """A design's values in some data, with zeros in the rows that are not `needed`.

    The columns of random intercepts follow the `dense` ones, and are held as the column that each row has a 1 in.
    """

    def __init__(self, dense: FloatArray, groups: Sequence[IntArray], width: int, needed: Array) -> None:
        self.dense, self.groups, self.width, self.needed = dense, groups, width, needed

    @classmethod
    def of(cls, dense: FloatArray, needed: Array | None = None) -> Self:
        """Take columns of numbers as they are."""
        return cls(dense, (), dense.shape[1], np.ones(len(dense), bool) if needed is None else needed)

    @cached_property
    def centre_and_spread(self) -> Scaling:
        """Each dense column's mean and standard deviation, by which a fit scales the coefficients."""
        return centre_and_spread(self.dense if self.needed.all() else self.dense.compress(self.needed, axis=0))

    def effects(self, coefficients: FloatArray, rows: slice | IntArray) -> FloatArray:
        """Multiply some rows by (..., columns) coefficients, to give (rows, ...)."""
        table = coefficients.reshape(-1, self.width).T
        effects = self.dense[rows] @ table[: self.dense.shape[1]]
        for columns in self.groups:  # one more column stands for a missing id
            effects += np.vstack([table, np.zeros(table.shape[1])]).take(columns[rows], axis=0)
        return effects.reshape(len(effects), *coefficients.shape[:-1])

    def pull(self, slopes: FloatArray, rows: slice | IntArray) -> FloatArray:
        """Turn a (rows, ...) gradient in the `effects` into the (..., columns) gradient in the coefficients."""
        table = slopes.reshape(len(slopes), math.prod(slopes.shape[1:])).T
        pulled = np.zeros((len(table), self.width + 1))
        pulled[:, : self.dense.shape[1]] = table @ self.dense[rows]
        for columns in self.groups:
            pulled += [np.bincount(columns[rows], entry, self.width + 1) for entry in table]
        return pulled[:, :-1].reshape(*slopes.shape[1:], self.width)

    def take(self, rows: slice | IntArray) -> ModelMatrix:
        return ModelMatrix(self.dense[rows], [at[rows] for at in self.groups], self.width, self.needed[rows])

    def residuals(self, y: FloatArray, rows: Array) -> FloatArray:
        """Return what is left of some rows' (rows, any) numbers, less each id's mean and then least squares."""
        table = np.column_stack([y, self.dense[rows]])
        for ids in (np.zeros(len(y), np.int64), *(columns[rows] for columns in self.groups)):
            table -= np.array([np.bincount(ids, column) for column in table.T]).T[ids] / np.bincount(ids)[ids, None]
        y, x = np.split(table, [y.shape[1]], axis=1)
        return y - x @ np.linalg.lstsq(x, y)[0]

    def whole(self) -> FloatArray:
        """Return all the columns as one array."""
        if self.dense.shape[1] == self.width:
            return self.dense
        _require_room(len(self.dense), self.width)
        whole = np.pad(self.dense, ((0, 0), (0, self.width + 1 - self.dense.shape[1])))
        for columns in self.groups:
            whole[np.arange(len(whole)), columns] = 1.0
        return np.ascontiguousarray(whole[:, :-1])


class _Columns(NamedTuple):
    """The columns of one term: the products of those of its factors."""

    bases: tuple[tuple[Basis, bool], ...]  # each with whether it keeps its first level
    names: tuple[str, ...]

    @property
    def factor(self) -> Factor:
        return self.bases[0][0].factor

    @property
    def n_penalised(self) -> int:
        return len(self.names) if self.factor.basis == RANDOM else self.bases[0][0].n_penalised


class Design(Immutable, Pickled):
    """The formulas of one parameter, with the levels and knots that they learnt from the data.

    A fit with `formulas=` makes one. Its `names` are those of the parameter's coefficients: first the ordinary terms,
    and then the penalised ones, which are the smooths and the random intercepts.

    Parameters
    ----------
    formulas : str or list of str
        Right-hand sides, such as "temp + terrain".
    uses : array of int, optional
        For each entry of the parameter, the number of its formula, or -1 for none. By default all have the first.
    learnt : mapping, optional
        For each factor that needs them, its levels or its knots.

    Attributes
    ----------
    names : tuple of str
        The name of each column.
    inputs : tuple of str
        The inputs that the formulas read.

    Examples
    --------
    >>> wh.Design("temp * terrain", learnt={"terrain": {"levels": ["flat", "steep"]}}).names
    ('temp', 'terrain[steep]', 'temp:terrain[steep]')
    """

    _kind = "Design"
    formulas: tuple[str, ...]
    uses: IntArray
    learnt: dict[str, Any]
    names: tuple[str, ...]
    inputs: tuple[str, ...]
    n_ordinary: int
    _terms: list[_Columns]
    _places: dict[str, int]
    _in_formula: Array  # [formula, column], with a last row for the entries that have none

    def __init__(
        self, formulas: str | Sequence[str], uses: ArrayLike | None = None, learnt: Mapping[str, Any] | None = None
    ) -> None:
        texts = tuple(formulas) if isinstance(formulas, list | tuple) else (formulas,)
        parsed, learnt = list(map(terms_of, texts)), {} if learnt is None else learnt
        factors = {factor.label: factor for factor in _factors(parsed)}
        check_keys(learnt, factors, (), "what a design has learnt")
        bases = {label: basis_of(factor, learnt.get(label, {})) for label, factor in factors.items()}
        by_formula = [[_columns(term, terms, bases) for term in terms] for terms in parsed]
        terms = list({term.names: term for terms in by_formula for term in terms}.values())
        terms.sort(key=lambda term: term.factor.basis == RANDOM)
        ordinary = [*dict.fromkeys(name for term in terms for name in term.names[: len(term.names) - term.n_penalised])]
        names = tuple(dict.fromkeys([*ordinary, *(name for term in terms for name in term.names)]))
        levels = sum(len(term.names) for term in terms if term.factor.basis == RANDOM)
        if not names or len(names) - levels > MOST_COLUMNS or levels > MOST_LEVELS:
            raise _too_wide(texts, len(names))
        number = Domain(f"a formula's number below {len(texts)}, or -1", lambda at: np.isin(at, range(-1, len(texts))))
        named = [{name for term in terms for name in term.names} for terms in [*by_formula, []]]
        vars(self).update(
            formulas=texts,
            uses=frozen(numbers(0 if uses is None else uses, "uses", number, range(4), "an array").astype(np.int64)),
            learnt={label: basis.learnt for label, basis in bases.items() if basis.learnt},
            names=names,
            inputs=tuple(dict.fromkeys(name for factor in factors.values() for name in factor.inputs)),
            n_ordinary=len(ordinary),
            _terms=terms,
            _places={name: at for at, name in enumerate(names)},
            _in_formula=np.array([[name in own for name in names] for own in named]),
        )

    @classmethod
    def learn(cls, formulas: Sequence[str], uses: IntArray, data: Data, needed: Array) -> Self:
        """Learn the levels and knots from the `needed` rows, and refuse columns that those rows cannot tell apart."""
        if not needed.any():
            raise DataError(f"No row of the data bears on the formula {formulas[0]!r:.200}.")
        factors = {factor.label: factor for factor in _factors(list(map(terms_of, formulas)))}
        design = cls(formulas, uses, {label: learn(factor, data, needed) for label, factor in factors.items()})
        rows = design.matrix(data, needed).dense
        for is_used in (design._in_formula & ~design._is_offset)[:-1, : design.n_ordinary]:
            columns = np.flatnonzero(is_used)
            check_independent(rows[np.ix_(needed, columns)], [design.names[at] for at in columns])
        return design

    @classmethod
    def checked(cls, given: Any, shape: tuple[int, ...]) -> Design:
        """Take a design, its document or a formula, for coefficients of this shape."""
        if isinstance(given, dict):
            check_keys(given, _KEYS, _KEYS[:1], "a design")
        design = given if isinstance(given, Design) else cls(**given) if isinstance(given, dict) else cls(given)
        if len(design.names) != shape[-1] or design.uses.shape not in ((), shape[:-1]):
            wanted = (*(design.uses.shape or shape[:-1]), len(design.names))
            raise ModelError(f"coefficients has the shape {shape}, but the design calls for {wanted}.")
        return design

    def document(self) -> dict[str, Any]:
        return {"formulas": list(self.formulas), "uses": self.uses.tolist(), "learnt": self.learnt}

    def _document(self) -> dict[str, Any]:
        return self.document()

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)

    def __repr__(self) -> str:
        return f"Design({self.formulas[0] if len(self.formulas) == 1 else list(self.formulas)!r})"

    @property
    def is_penalised(self) -> bool:
        return self.n_ordinary < len(self.names)

    @cached_property
    def _is_offset(self) -> Array:
        return np.isin(self.names, [term.names[0] for term in self._terms if term.factor.basis == "offset"])

    def matrix(self, data: Data, needed: Array) -> ModelMatrix:
        """Work out the columns. The rows that are not `needed` may lack their inputs."""
        random = [term for term in self._terms if term.factor.basis == RANDOM]
        _require_room(data.n_rows, width := len(self.names) - sum(len(term.names) for term in random))
        dense, groups = np.zeros((data.n_rows, width)), []
        for term in self._terms:
            places, first = [self._places[name] for name in term.names], term.bases[0][0]
            if term in random and isinstance(first, Category):
                groups.append(np.array([*places, len(self.names)])[first.codes(data, needed, may_lack=True)])
            elif needed.any():
                parts = (basis.columns(data, needed, is_full) for basis, is_full in term.bases)
                dense[:, places] = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), parts)
        return ModelMatrix(dense, groups, len(self.names), needed)

    # Coefficients, which have the shape of the parameter and then an axis for the columns.

    def first_coefficients(self, shape: tuple[int, ...]) -> FloatArray:
        """Return those that a fit starts from: 1 for an offset, and otherwise 0."""
        return np.broadcast_to(1.0 * (self._in_formula[self.uses] & self._is_offset), (*shape, len(self.names))).copy()

    def split(self, path: str, amounts: Array) -> Values:
        """Put amounts for the coefficients under their paths: "coefficients", and "random" for the penalised ones."""
        parts = zip(("coefficients", "random"), np.split(amounts, [self.n_ordinary], axis=-1), strict=True)
        return {key_of(path, name): part for name, part in parts if part.size}

    def joined(self, path: str, values: Mapping[str, FloatArray]) -> FloatArray:
        """Undo `split`."""
        keys = key_of(path, "coefficients"), key_of(path, "random")
        return np.concatenate([values[key] for key in keys if key in values], axis=-1)

    def parameters(
        self, path: str, coefficients: FloatArray, scaling: Scaling, base: Parameter, intercept: str = "intercept"
    ) -> dict[str, Parameter]:
        """Describe the coefficients to a fit. `base` describes their intercept, whose name is `intercept`."""
        is_held = np.asarray(base.held)[..., None] | ~self._in_formula[self.uses] | self._is_offset
        held, count = self.split(path, np.broadcast_to(is_held, coefficients.shape)), self.n_ordinary
        centre, spread = (amounts[:count] for amounts in scaling)
        parameters = {}
        for key, values in self.split(path, coefficients).items():
            if key.endswith("coefficients"):
                parameter = slopes_parameter(values, self.names[:count], (centre, spread), base, intercept)
            else:
                unit, labels = np.asarray(base.scale)[..., None], self.names[count:]
                parameter = Parameter(values, REAL, unit, labels=labels, penalty=self._penalty)
            parameters[key] = parameter._replace(held=held[key], between_states=base.between_states)
        return parameters

    @cached_property
    def _penalty(self) -> Penalty:
        terms = [term for term in self._terms if term.n_penalised]
        ids = tuple(term.factor.inputs[0] if term.factor.basis == RANDOM else None for term in terms)
        of_column = np.repeat(np.arange(len(terms)), [term.n_penalised for term in terms])
        return Penalty(tuple(term.factor.label for term in terms), ids, of_column)


def slopes_parameter(
    coefficients: FloatArray, names: Any, scaling: Scaling, base: Parameter, intercept: str
) -> Parameter:
    """Describe to a fit the coefficients that go with an intercept, which `base` describes and `intercept` names.

    The fit turns them about their columns' centre and measures them by their spread, which are the `scaling`.
    """
    (centre, spread), held = scaling, np.asarray(base.held)[..., None]
    pivot, units = Pivot(intercept, centre, (coefficients.ndim - 1,)), np.asarray(base.scale)[..., None] / spread
    return Parameter(
        coefficients, REAL, units, between_states=base.between_states, held=held, pivot=pivot, labels=names
    )


def periods_in(document: Any) -> Iterator[tuple[str, str]]:
    """Yield each input that a model's document reads as time stamps, with the word for its period."""
    if isinstance(document, Mapping):
        if "formulas" in document and "uses" in document:
            for factor in _factors(list(map(terms_of, document["formulas"]))):
                if isinstance(period := factor.options.get("period"), str):
                    yield factor.inputs[0], period
        document = list(document.values())
    for part in document if isinstance(document, list) else ():
        if isinstance(part, Mapping | list):
            yield from periods_in(part)


def _factors(formulas: Sequence[Sequence[Term]]) -> Iterator[Factor]:
    return (factor for terms in formulas for term in terms for factor in term)


def _columns(term: Term, formula: Sequence[Term], bases: Mapping[str, Basis]) -> _Columns:
    """As in R, a category drops its first level unless the formula lacks the term that is left without it."""
    present, labels = [set(), *({factor.label for factor in other} for other in formula)], [at.label for at in term]
    parts = tuple((bases[at.label], at.basis == RANDOM or set(labels) - {at.label} not in present) for at in term)
    names = [basis.names(is_full) for basis, is_full in parts]
    if (count := math.prod(map(len, names))) > MOST_LEVELS:
        raise _too_wide([":".join(labels)], count)
    if term[0].basis == RANDOM:  # so that they differ from the columns of the same id as a category
        names = [[f"1 | {name}" for name in names[0]]]
    return _Columns(parts, tuple(reduce(lambda firsts, lasts: [f"{a}:{b}" for a in firsts for b in lasts], names)))


def _too_wide(formulas: Sequence[Any], count: int) -> ModelError:
    return ModelError(
        f"The formula {' and '.join(formulas)!r:.200} makes {count:,} columns. It may make from 1 to {MOST_COLUMNS:,}, "
        f"and {MOST_LEVELS:,} more for random intercepts. A column of text has one for each distinct value."
    )


def _require_room(rows: int, columns: int) -> None:
    if rows * columns > _MOST_NUMBERS:
        raise DataError(
            f"A formula's {columns:,} columns for {rows:,} rows are more than {_MOST_NUMBERS:,} numbers. "
            "Give the data in partitions, or use fewer terms."
        )
