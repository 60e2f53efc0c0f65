"""What emissions that are made of other emissions have in common."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.schema import naming
from wonham.data import Data, inputs_of_all
from wonham.emissions.base import Emission
from wonham.emissions.checks import require_entries
from wonham.emissions.numerics import weighted_sum
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Chain, Scorer, ScorerPart, precomputed_scorer, row_scores
from wonham.errors import ModelError
from wonham.formulas import Formulas
from wonham.parameters import Parameter, Update

# Combined scorers keep SIMD vectors on a thread's stack, which holds some 65,000. Each scorer takes at least `_RUN`.
_MOST_VECTORS, _RUN = 40_000, 1024


class CompositeStatistics(NamedTuple):
    """The statistics of each child, and the sums that the composite itself learns from."""

    children: list[Any]
    sums: FloatArray


class Composite(Emission, abstract=True):
    """An emission made of named children, whose parameters have paths such as "child.mean".

    `Training.extra` holds the children's trainings.
    """

    n_states: int
    children: Mapping[str, Emission]
    vectors: int  # the stack that its scorer takes, with that of the scorers that it calls

    def _adopt(self, candidates: Mapping[str, Any], states: int | None = None) -> None:
        """Check the children and keep them. They may be emissions or, as in a model file, their documents."""
        children = {}
        for name, child in candidates.items():
            with naming(name):
                children[name] = child = Emission.from_document(child) if isinstance(child, dict) else child
                if not isinstance(child, Emission):
                    raise ModelError(
                        f"It must be an emission with its parameters, such as Gaussian(mean, std), not {child!r:.60}."
                    )
                if child.changes_chain or child.n_states is None:
                    raise ModelError(f"{type(child).__name__} cannot be a part of another emission.")
                if (states := states or child.n_states) != child.n_states:
                    raise ModelError(f"It has {child.n_states} states; it must have {states}, as the rest do.")
        parts = children.values()
        vars(self).update(
            children=children,
            n_states=states,
            lookback=max(part.lookback for part in parts),
            carry_size=sum(part.carry_size for part in parts),
            is_autoregressive=any(part.is_autoregressive for part in parts),
            inputs=inputs_of_all([part.inputs for part in parts]),
        )
        require_entries(self.entries, f"The parts of this {type(self).__name__}")

    def _reserve(self, terms: int) -> None:
        """Refuse a scorer that would overflow the stack with `terms` numbers a state and its widest child's input."""
        parts = self.children.values()
        vectors = terms * self.n_states + max(self.n_states, *(part.channels for part in parts))
        vars(self).update(vectors=max(vectors, _RUN) + max(getattr(part, "vectors", 0) for part in parts))
        if self.vectors > _MOST_VECTORS:
            raise ModelError(
                f"This {type(self).__name__} would hold {self.vectors:,} numbers at once for each row, and the most is "
                f"{_MOST_VECTORS:,}. Use fewer states, parts of fewer channels, or less nesting."
            )

    @property
    def entries(self) -> int:
        return sum(child.entries for child in self.children.values())

    def _shares(self, data: Data) -> list[Data]:
        """Return the data that each child observes."""
        raise NotImplementedError

    def _with_carries(self, shares: list[Data], data: Data) -> list[Data]:
        """Give each child's share of the data its own part of the carry."""
        if data.carry is None:
            return shares
        carries = np.split(data.carry, np.cumsum([child.carry_size for child in self.children.values()]), axis=1)
        return [share.replaced(carry=carry) for share, carry in zip(shares, carries, strict=False)]

    def carry_at(self, data: Data, rows: IntArray) -> FloatArray:
        return np.hstack(
            [child.carry_at(share, rows) for child, share in self._children_observing(data) if child.carry_size]
        )

    def _combined(self, parts: Sequence[ScorerPart]) -> Scorer:
        """Combine the children's scorers into one."""
        raise NotImplementedError

    def _posteriors_of_children(
        self, accumulators: Sequence[Accumulator], posterior: FloatArray
    ) -> Sequence[FloatArray]:
        """Return the (rows, states) weights from which each child learns."""
        return [posterior] * len(accumulators)

    def lifted(self, chain: Chain) -> tuple[Chain, int]:
        for name, child in self.children.items():
            if child.lifted(chain)[0] is not chain:
                raise ModelError(f"{name} depends on earlier states, so it cannot be a part of another emission.")
        return super().lifted(chain)

    @cached_property
    def _latest(self) -> dict[tuple[int, ...], tuple[Any, Scorer]]:
        """The last combined scorer, keyed by the ids of the children's, which it holds so that the ids stay unique."""
        return {}

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        pairs = [child.evidence(share, True) for child, share in self._children_observing(data)]
        scorers, blocks = zip(*pairs, strict=True)
        arrays = [*map(id, blocks)]
        key = *map(id, scorers), *map(arrays.index, arrays)
        if (found := self._latest.get(key)) is None:
            self._latest.clear()
            found = self._latest[key] = scorers, self._combined(_parts(scorers, blocks, [0] * len(blocks)))
        scorer, values = found[1], _side_by_side(blocks)
        # A stream has room for a row of observations or of scores, and no more.
        if values.shape[1] > max(self.channels, self.n_states):
            return precomputed_scorer(), row_scores(scorer, values, self.n_states)
        return scorer, values

    def _live_scorers(self) -> list[Scorer]:
        """Return the children's scorers for streams, or none at all unless each has one that reads numbers."""
        lives = [child.live() for child in self.children.values()]
        scorers = [live[0] for live in lives if live and live[1] is None]
        return scorers if len(scorers) == len(lives) else []

    def _children_observing(self, data: Data) -> Iterator[tuple[Emission, Data]]:
        return zip(self.children.values(), self._shares(data), strict=True)

    def _children_with[T](self, items: Iterable[T]) -> Iterator[tuple[str, Emission, T]]:
        return zip(self.children, self.children.values(), items, strict=True)

    def check(self, data: Data) -> None:
        for child, share in self._children_observing(data):
            child.check(share)

    def prepare(self, data: Data) -> Training:
        trainings: list[Training] = []
        for child, share in self._children_observing(data):
            training = child.prepare(share)
            if trainings and _are_equal(training.values, trainings[0].values):
                training = training._replace(values=trainings[0].values)
            trainings.append(training)
        return Training(_side_by_side([training.values for training in trainings]), extra=trainings)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {
            f"{name}.{key}": parameter._replace(parts=parameter.parts and _prefixed(name, parameter.parts))
            for name, child, prepared in self._children_with(training.extra)
            for key, parameter in child.parameters(prepared).items()
        }

    def _split_by_child[T](self, by_path: Mapping[str, T]) -> tuple[dict[str, dict[str, T]], dict[str, T]]:
        """Sort entries by the child that their path names, without that prefix. Also return those that name none."""
        by_child, left = {}, dict(by_path)
        # One name may begin with another, as "petal" and "petal.width" do.
        for name in sorted(self.children, key=len, reverse=True):
            paths = [path for path in left if path.startswith(f"{name}.")]
            by_child[name] = {path[len(name) + 1 :]: left.pop(path) for path in paths}
        return by_child, left

    def _with_children(self, children: Sequence[Emission], values: Mapping[str, FloatArray] | None = None) -> Self:
        return self._twin({**(values or {}), "children": dict(zip(self.children, children, strict=True))})

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        by_child, rest = self._split_by_child(values)
        return self._with_children(
            [child.with_parameters(by_child[name]) for name, child in self.children.items()], rest
        )

    def with_formulas(self, formulas: Formulas) -> Emission:
        shares = self._children_with(self._shares(formulas.data))
        return self._of_children([child.with_formulas(formulas.within(name, share)) for name, child, share in shares])

    def without_formulas(self) -> Emission:
        return self._of_children([child.without_formulas() for child in self.children.values()])

    def at_inputs(self, row: Data) -> Emission:
        return self._of_children([child.at_inputs(row) for child in self.children.values()])

    def _of_children(self, children: list[Emission]) -> Emission:
        return self if children == list(self.children.values()) else self._with_children(children).checked()

    def parameterised(self, paths: Collection[str]) -> Self:
        by_child = self._split_by_child(dict.fromkeys(paths))[0]
        children = [child.parameterised(by_child[name]) for name, child in self.children.items()]
        return self if children == list(self.children.values()) else self._with_children(children)

    @cached_property
    def _accumulators(self) -> dict[int, tuple[Training, list[Accumulator]]]:
        """The children's accumulators, kept from `accumulator` until `statistics` since each may cost a pass."""
        return {}

    def accumulator(self, training: Training) -> Accumulator:
        accumulators = [child.accumulator(prepared) for _, child, prepared in self._children_with(training.extra)]
        self._accumulators[id(training)] = training, accumulators
        scorers, blocks, sizes, wanted = zip(*accumulators, strict=True)
        unchanged = all(block is prepared.values for block, prepared in zip(blocks, training.extra, strict=True))
        values = training.values if unchanged else _side_by_side(blocks)
        return Accumulator(self._combined(_parts(scorers, blocks, sizes)), values, sum(sizes), any(wanted))

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> CompositeStatistics:
        _, accumulators = self._accumulators.pop(id(training))
        wanted = any(accumulator.wants_posterior for accumulator in accumulators)
        shares = self._posteriors_of_children(accumulators, posterior) if wanted else [posterior] * len(accumulators)
        found = []
        for at, child in enumerate(self.children.values()):
            found.append(child.statistics(training.extra[at], sums[: accumulators[at].size], shares[at]))
            sums = sums[accumulators[at].size :]
        return CompositeStatistics(found, sums)

    def unmergeable(self, keep_rows: bool = False) -> list[str]:
        return [name for child in self.children.values() for name in child.unmergeable(keep_rows)]

    def merge(
        self, parts: Sequence[CompositeStatistics], weights: Sequence[float], keep_rows: bool = False
    ) -> CompositeStatistics:
        by_child, sums = zip(*parts, strict=True)
        children = self._children_with(zip(*by_child, strict=True))
        merged = [child.merge(statistics, weights, keep_rows) for _, child, statistics in children]
        return CompositeStatistics(merged, weighted_sum(sums, weights))

    def statistics_to_arrays(self, statistics: CompositeStatistics) -> Any:
        children = self._children_with(statistics.children)
        return tuple(child.statistics_to_arrays(item) for _, child, item in children), statistics.sums

    def statistics_from_arrays(self, arrays: Any) -> CompositeStatistics:
        children = self._children_with(arrays[0])
        return CompositeStatistics([child.statistics_from_arrays(item) for _, child, item in children], arrays[1])

    def unconditional(self, statistics: CompositeStatistics) -> Self:
        children = self._children_with(statistics.children)
        return self._with_children([child.unconditional(item) for _, child, item in children])

    def leaves(self, data: Data) -> Iterator[tuple[Emission, Data]]:
        for child, observed in self._children_observing(data):
            yield from child.leaves(observed)

    def q_function(self, statistics: CompositeStatistics) -> FloatArray:
        return np.sum([child.q_function(item) for _, child, item in self._children_with(statistics.children)], axis=0)

    def m_step(self, statistics: CompositeStatistics, update: Update) -> dict[str, FloatArray] | None:
        values: dict[str, FloatArray] = {}
        for name, child, item in self._children_with(statistics.children):
            if (found := child.m_step(item, update.within(name))) is None:
                return None
            values |= _prefixed(name, found)
        return values

    def gradient(self, statistics: CompositeStatistics, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        by_child = self._split_by_child(parameters)[0]
        gradient: dict[str, FloatArray] = {}
        for name, child, item in self._children_with(statistics.children):
            gradient |= _prefixed(name, child.gradient(item, by_child[name]))
        return gradient

    def repeated(self, count: int) -> Self | None:
        children = [part for child in self.children.values() if (part := child.repeated(count)) is not None]
        if len(children) < len(self.children) or count * self.vectors > _MOST_VECTORS:
            return None
        return self._with_children(children)._twin({"n_states": count * self.n_states})

    def finished(self, training: Training, statistics: CompositeStatistics) -> Emission:
        children = zip(self.children.values(), training.extra, statistics.children, strict=True)
        return self._with_children([child.finished(prepared, found) for child, prepared, found in children]).checked()


def _prefixed[T](name: str, by_path: Mapping[str, T]) -> dict[str, T]:
    return {f"{name}.{path}": item for path, item in by_path.items()}


def _are_equal(a: Array, b: Array) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True))


def _parts(scorers: Sequence[Scorer], blocks: Sequence[Array], sizes: Sequence[int]) -> list[ScorerPart]:
    """Say where each scorer reads among `_side_by_side(blocks)`. Children that read one array share its columns."""
    firsts: dict[int, int] = {}
    parts, channel = [], 0
    for scorer, block, size in zip(scorers, blocks, sizes, strict=True):
        if id(block) not in firsts:
            firsts[id(block)], channel = channel, channel + block.shape[1]
        parts.append(ScorerPart(scorer, firsts[id(block)], block.shape[1], size))
    return parts


def _side_by_side(blocks: Sequence[Array]) -> Array:
    """Join the distinct arrays among `blocks` as the columns of one."""
    distinct = [*dict(zip(map(id, blocks), blocks, strict=True)).values()]
    return distinct[0] if len(distinct) == 1 else np.concatenate(distinct, axis=1, dtype=np.float64)
