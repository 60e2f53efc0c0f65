"""A chain given as a graph of named nodes, which may share rows of the emission or be silent."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sized
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start
from wonham.chains.description import ChainDescription
from wonham.chains.passage import Passage
from wonham.chains.sizes import MOST_DENSE_STATES
from wonham.chains.sparse.dynamics import MOST_STATES, Packing, Sparse
from wonham.chains.stationary import normalise_rows
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero, frozen
from wonham.common.names import Name, Names, listed
from wonham.emissions import Emission, tied_to
from wonham.engine import Chain, Expectations, Pattern, SilentChain, SilentPattern, logarithm
from wonham.errors import ModelError
from wonham.parameters import PROBABILITY, ROUNDING, Parameter, Update, as_shown, numbers, whole_number

MOST_EDGES = 2**22

Nodes = Name | Iterable[Name] | Mapping[Any, float]


class Graph(Dynamics):
    """A chain of named nodes and the edges between them. Nodes may share a row of the emission, or be silent.

    A path passes through silent nodes between two rows, as through the delete states of a profile. The model's states
    are the nodes that emit, and `Path.nodes` has the silent ones too.

    Parameters
    ----------
    edges : mapping from (from, to) to a probability
        Nodes are named by text or whole numbers. The edges out of each node sum to 1. No cycle may be wholly silent.
    start : node, list of nodes, or mapping from nodes to probabilities
        Where every path begins. A fit keeps it as it is, and learns the edges out of a silent start.
    end : node, list of nodes, or mapping from nodes to probabilities, optional
        Every path must then finish at one of these nodes. A mapping gives each one's probability of ending the
        sequence, which sums to 1 with its edges.
    emits : mapping from nodes to whole numbers
        The row of the emission that each node reads, in the order of the model's states. Any other node is silent.

    Attributes
    ----------
    edges, start, emits
        As they were given, or as a fit has left them.
    nodes : tuple
        The states, and then the silent nodes in an order in which paths can pass them.
    end : array of shape (states,) or None
        Each state's probability of ending the sequence, by any way through silent nodes.

    Examples
    --------
    >>> edges = {("in", "a"): 0.9, ("in", "skip"): 0.1, ("a", "b"): 1, ("skip", "b"): 1, ("b", "out"): 1}
    >>> graph = wh.Graph(edges, start="in", end="out", emits={"a": 0, "b": 1})
    >>> wh.HMM(graph, wh.Gaussian([0, 5], 1)).viterbi([4.8]).nodes.tolist()
    ['in', 'skip', 'b', 'out']
    """

    _public = ("nodes",)
    has_default_start = has_own_start = True
    is_symmetric = False
    nodes: tuple[Name, ...]
    start: Any
    emits: Mapping[Name, int]
    _given_end: Any
    _pattern: Pattern  # of all the nodes, with the edges in order of their sources
    _order: IntArray  # the move of each edge, as they were given
    _weights: FloatArray
    _start: FloatArray  # the weight to start at each node
    _stop: FloatArray | None  # and to end there
    _packing: Packing

    def __init__(
        self,
        edges: Mapping[tuple[Any, Any], float],
        *,
        start: Nodes,
        end: Nodes | None = None,
        emits: Mapping[Any, int],
    ) -> None:
        pairs, weights = _checked_edges(edges)
        rows = _checked_emits(emits)
        names = _ordered_nodes(pairs, list(rows))
        sources, targets = np.array([[names.positions[node] for node in pair] for pair in pairs]).T
        order = np.lexsort((targets, sources))
        moves = len(names), sources[order], targets[order]
        pattern = Pattern(*moves) if len(names) == len(rows) else SilentPattern(*moves, len(rows))
        start, starts = _weights_of(start, "start", names)
        end, stops = (None, None) if end is None else _weights_of(end, "end", names)
        if isinstance(start, dict) and abs(starts.sum() - 1) > ROUNDING:
            raise ModelError(f"The probabilities of start sum to {starts.sum():.6g}; they must sum to 1.")
        vars(self).update(
            nodes=names.names,
            n_states=len(rows),
            state_names=names.names[: len(rows)],
            start=start,
            emits=MappingProxyType(rows),
            _given_end=end,
            _pattern=pattern,
            _order=order.argsort(),
            _start=starts / (total if abs((total := starts.sum()) - 1) > 1e-14 else 1.0),
            _packing=Packing(pattern, isinstance(end, dict), names.names),
        )
        vars(self).update(self._normalised(weights[order], stops))
        vars(self).update(fewest_rows=self._fewest_rows())

    def _normalised(self, weights: FloatArray, stop: FloatArray | None) -> dict[str, Any]:
        """Check that the ways out of each node sum to 1, and remove the rounding error."""
        sums, is_shared = self._pattern.by_source(weights), isinstance(self._given_end, dict)
        if stop is not None:
            sums = sums + stop if is_shared else np.where((sums == 0) & (stop > 0), 1.0, sums)
        if (wrong := np.abs(sums - 1) > ROUNDING * (1 + 1e-9)).any():
            node, total = self.nodes[wrong.argmax()], sums[wrong.argmax()]
            if not total:
                raise ModelError(f"No edge leaves the node {node!r:.60}. Give it one, or name it in end=.")
            with_end = ", with its end probability," * is_shared
            raise ModelError(f"The edges out of {node!r:.60}{with_end} sum to {total:.6g}; they must sum to 1.")
        sums[np.abs(sums - 1) <= 1e-14 * np.maximum(1, np.bincount(self._pattern.sources, minlength=len(sums)))] = 1.0
        stop = stop / sums if stop is not None and is_shared else stop
        return {"_weights": weights / sums[self._pattern.sources], "_stop": stop}

    def _fewest_rows(self) -> int:
        """Return the length of the shortest sequence, and refuse a graph that has none."""
        pattern, possible = self._pattern, self._weights > 0
        bounds = pattern.sources[possible].searchsorted(np.arange(pattern.states + 1)).tolist()
        targets, rows = pattern.targets[possible].tolist(), dict[int, int]()
        # A breadth-first search, in which a silent node adds no row and so goes to the front of the queue.
        queue = deque((node, int(node < self.n_states)) for node in np.flatnonzero(self._start)[::-1].tolist())
        while queue:
            node, count = queue.popleft()
            if node not in rows:
                rows[node] = count
                for target in targets[bounds[node] : bounds[node + 1]]:
                    (queue.append if target < self.n_states else queue.appendleft)(
                        (target, count + (target < self.n_states))
                    )
        if not any(rows.values()):
            raise ModelError("No node that emits can be reached from the start, so nothing could be observed.")
        if self._stop is None:
            return 0
        ends = np.flatnonzero(self._stop).tolist()
        if not (lengths := [rows[node] for node in ends if node in rows]):
            raise ModelError(
                f"The end, {listed([self.nodes[node] for node in ends])}, cannot be reached from the start. "
                f"Paths get as far as {self.nodes[list(rows)[-1]]!r:.60}."
            )
        return min(lengths)

    @cached_property
    def edges(self) -> Mapping[tuple[Name, Name], float]:
        return MappingProxyType(self._by_edge(self._weights))

    def _by_edge(self, amounts: FloatArray) -> dict[tuple[Name, Name], float]:
        columns = (part[self._order].tolist() for part in (self._pattern.sources, self._pattern.targets, amounts))
        return {
            (self.nodes[source], self.nodes[target]): amount for source, target, amount in zip(*columns, strict=True)
        }

    def _by_end(self, amounts: FloatArray) -> dict[Name, float]:
        return {
            node: amount for node, amount in zip(self.nodes, amounts.tolist(), strict=True) if node in self._given_end
        }

    @cached_property
    def end(self) -> FloatArray | None:  # type: ignore[override]
        return None if (end := self._chain.end) is None else frozen(end[: self.n_states])

    def arguments(self) -> dict[str, Any]:
        end = self._by_end(self._stop) if isinstance(self._given_end, dict) else self._given_end  # type: ignore[arg-type]
        return {"edges": dict(self.edges), "start": self.start, "end": end, "emits": dict(self.emits)}

    def document(self) -> dict[str, Any]:
        """A file's keys can only be text, so each mapping becomes a list."""
        arguments = self.arguments()
        edges = [[*pair, weight] for pair, weight in arguments.pop("edges").items()]
        lists = {key: list(value.items()) if isinstance(value, dict) else value for key, value in arguments.items()}
        return {self.key: self.family, **lists, "edges": edges}

    def __repr__(self) -> str:
        silent = len(self.nodes) - self.n_states
        return f"Graph({self.n_states:,} states, {silent:,} silent nodes, {self._pattern.moves:,} edges)"

    # Running it.

    def suited(self, emission: Emission) -> Emission:
        return tied_to(emission, self.emits)

    def with_state_names(self, states: Names) -> Self:
        if states.names != self.state_names:
            raise ModelError(f"The states of a Graph are the nodes in emits, {listed(self.nodes[: self.n_states])}.")
        return self

    @property
    def emission_rows(self) -> int:
        return max(self.emits.values()) + 1

    def with_end(self, end: ArrayLike) -> Dynamics:
        raise ModelError("A Graph has its own end. Give end= to the Graph.")

    @cached_property
    def _chain(self) -> Chain:
        if not isinstance(self._pattern, SilentPattern):
            return Chain(self._start, self._pattern, self._weights, self._stop)
        stop = None if self._stop is None else logarithm(self._stop)
        return SilentChain(logarithm(self._start), self._pattern, logarithm(self._weights), stop)

    def build(self, start: Start, schedule: None) -> Chain:
        return self._chain

    def initial_probabilities(self, start: Start, states: Names) -> FloatArray:
        if start.initial is not None or start.before is not None:
            raise ModelError("A Graph has its own start, so its model takes no initial= or before=.")
        logs = self._chain.log_initial[: self.n_states]
        return normalise_rows(np.exp(logs - logs.max()))

    def as_matrix(self, pattern: Pattern, amounts: FloatArray) -> Any:
        return super().as_matrix(pattern, amounts) if pattern.states <= MOST_DENSE_STATES else pattern.sparse(amounts)

    def nodes_along(self, path: IntArray, states: Names, ends: bool) -> Array:
        return self._node_names[self._chain.route(path, ends) if isinstance(self._chain, SilentChain) else path]

    @cached_property
    def _node_names(self) -> Array:
        return Names(self.nodes, len(self.nodes), "node").array

    def describe(self) -> ChainDescription:
        pattern, kept = self._pattern, (weights := as_shown(self._weights)) > 0
        moves = pattern.sources[kept], pattern.targets[kept], weights[kept, None]
        silent = self.nodes[self.n_states :]
        return ChainDescription("transition probabilities", *moves, silent=silent, terminals=(self._start, self._stop))

    def stationary(self, states: Names) -> FloatArray:
        direct, count = self._chain.direct(), self.n_states
        (weights,), _, is_log = direct.matrices(np.zeros(1, np.int64))
        matrix = direct.pattern.sparse(np.exp(weights) if is_log else weights)[:count, :count]
        return Sparse(matrix, None if self.end is None else np.maximum(1 - matrix.sum(axis=1), 0)).stationary(states)

    def expected_durations(self) -> FloatArray:
        """A return by way of silent nodes begins another visit."""
        staying = self._pattern.by_source(self._weights * (self._pattern.sources == self._pattern.targets))
        with np.errstate(divide="ignore"):
            return 1 / (1 - staying[: self.n_states])

    def first_passage(self, start: Start, chain: Chain | None, starts: FloatArray, is_target: Array) -> Passage:
        return super().first_passage(start, chain and chain.direct(), starts, is_target)

    # Learning.

    @property
    def _learnt_stop(self) -> FloatArray | None:
        return self._stop if isinstance(self._given_end, dict) else None

    def parameters(self, schedule: None) -> dict[str, Parameter]:
        return self._packing.parameters(self._weights, self._learnt_stop)

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        weights, stop = self._packing.unpacked(values)
        return self._twin({"_weights": weights, "_stop": self._stop if stop is None else stop})

    def _counts(self, expectations: Expectations) -> dict[str, FloatArray]:
        """The engine counts the edges between rows. Those before the first row and after the last are added here."""
        chain, counts, ends = self._chain, expectations.counts, expectations.last
        if isinstance(chain, SilentChain):
            counts = counts + chain.openings.counts(chain.log_start, expectations.firsts)[1]
            if chain.log_stop is not None:
                ends, closing = chain.closings.counts(chain.log_stop, ends)
                counts += closing
        return self._packing.packed(counts, None if self._learnt_stop is None else ends)

    def m_step(
        self, expectations: Expectations, start: Start, schedule: None, update: Update, roughly: bool
    ) -> dict[str, FloatArray]:
        return {key: update.law(key, counts) for key, counts in self._counts(expectations).items()}

    def gradient(self, expectations: Expectations, start: Start, schedule: None) -> dict[str, FloatArray]:
        weights = self._packing.packed(self._weights, self._learnt_stop)
        return {key: counts / above_zero(weights[key]) for key, counts in self._counts(expectations).items()}

    def states_of(self, path: str, values: FloatArray) -> Any:
        return self._packing.sources(path) if path.startswith("transition") else super().states_of(path, values)

    def shown(self, arrays: Mapping[str, FloatArray]) -> dict[str, Any]:
        of_edges, of_ends = self._packing.unpacked(arrays)
        others = {path: array for path, array in arrays.items() if path.partition(".")[0] not in ("transition", "end")}
        ends = {} if of_ends is None else {"end": self._by_end(of_ends)}
        return {"transition": self._by_edge(of_edges), **ends, **others}


def _name(node: Any, where: str) -> Name:
    if not isinstance(name := node.item() if isinstance(node, np.generic) else node, Name):
        raise ModelError(f"{where} has the node {node!r:.60}. A node is named by text or by a whole number.")
    return name


def _entries(given: Any, name: str, size: int, form: str, most: int) -> list[Any]:
    """The items of a mapping, or the lists that stand for them in a file, each with `size` entries."""
    if not isinstance(given, Sized) or not np.iterable(given) or isinstance(given, str | bytes) or not len(given):
        raise ModelError(f"{name} is {given!r:.60}; it must map {form}.")
    if len(given) > most:
        raise ModelError(f"{name} has {len(given):,} entries, and the most is {most:,}.")
    entries = list(given)
    if isinstance(given, Mapping):
        entries = [(*key, value) if size > 2 and type(key) is tuple else (key, value) for key, value in given.items()]
    for entry in entries:
        if not isinstance(entry, list | tuple) or len(entry) != size:
            raise ModelError(f"{name} has the entry {entry!r:.60}; it must map {form}.")
    return entries


def _probabilities(entries: Mapping[Any, Any], name: str) -> FloatArray:
    try:
        return numbers(list(entries.values()), name, PROBABILITY, [1], "probabilities")
    except ModelError:
        for key, value in entries.items():
            numbers(value, f"{name}[{key!r:.120}]", PROBABILITY, [0], "a probability")
        raise


def _without_repeats(pairs: Iterable[tuple[Any, Any]], name: str) -> dict[Any, Any]:
    entries = {}
    for key, value in pairs:
        if key in entries:
            raise ModelError(f"{name} has {key!r:.120} twice.")
        entries[key] = value
    return entries


def _checked_edges(edges: Any) -> tuple[list[tuple[Name, Name]], FloatArray]:
    triples = _entries(edges, "edges", 3, "pairs of nodes (from, to) to probabilities", MOST_EDGES)
    entries = _without_repeats((((_name(a, "edges"), _name(b, "edges")), weight) for a, b, weight in triples), "edges")
    return list(entries), _probabilities(entries, "edges")


def _checked_emits(emits: Any) -> dict[Name, int]:
    if isinstance(emits, list | tuple | range) and emits and isinstance(emits[0], Name):  # node i reads row i
        emits = list(zip(emits[: MOST_STATES + 1], range(MOST_STATES + 1), strict=False))
    pairs = _entries(emits, "emits", 2, "nodes to their rows of the emission", MOST_STATES)
    rows = ((_name(node, "emits"), whole_number(row, f"emits[{node!r:.60}]", 0, 2**31)) for node, row in pairs)
    return _without_repeats(rows, "emits")


def _ordered_nodes(edges: list[tuple[Name, Name]], emitting: list[Name]) -> Names:
    """The nodes that emit, and then the silent ones in topological order."""
    nodes, emits = dict.fromkeys(node for pair in edges for node in pair), set(emitting)
    if strays := [node for node in emitting if node not in nodes]:
        raise ModelError(f"emits has the node {strays[0]!r:.60}, which is on no edge.")
    count = whole_number(len(nodes), "The number of nodes", 1, MOST_STATES)
    sorter = TopologicalSorter[Name]({node: () for node in nodes if node not in emits})
    for source, target in edges:
        if source not in emits and target not in emits:
            sorter.add(target, source)
    try:
        return Names([*emitting, *sorter.static_order()], count, "node")
    except CycleError as error:
        raise ModelError(
            f"The silent nodes {listed(error.args[1][:-1])} form a cycle, which a path could go round between two "
            "rows. Remove one of its edges, or give one of them a row in emits."
        ) from None


def _weights_of(given: Any, name: str, nodes: Names) -> tuple[Any, FloatArray]:
    """Return the start or the end in its plain form, and its weight at each node. A listed node has a weight of 1."""
    is_list = isinstance(given, list | tuple | np.ndarray | set | frozenset) and 0 < len(given) <= len(nodes)
    if isinstance(given, Name | np.generic):
        entries = {(plain := _name(given, name)): 1.0}
    elif is_list and not any(isinstance(node, list | tuple) for node in given):
        entries = _without_repeats(((_name(node, name), 1.0) for node in given), name)
        plain = list(entries)  # type: ignore[assignment]
    else:
        pairs = _entries(given, name, 2, "nodes to probabilities, or name a node", len(nodes))
        entries = _without_repeats(((_name(node, name), weight) for node, weight in pairs), name)
        plain = entries = dict(zip(entries, _probabilities(entries, name).tolist(), strict=True))  # type: ignore[assignment]
    weights = np.zeros(len(nodes))
    for node, weight in entries.items():
        if (position := nodes.find(node)) is None:
            raise ModelError(f"{name} names the node {node!r:.60}, which is on no edge.")
        weights[position] = weight
    if not math.fsum(weights):
        raise ModelError(f"{name} gives every node a probability of 0.")
    return plain, weights
