"""Models of words, joined by transcripts: alignment, embedded training and recognition."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from wonham import engine
from wonham.alignment.transcribed import Transcribed
from wonham.chains import Fixed, Graph, LeftToRight
from wonham.common.arrays import FloatArray, Immutable, IntArray
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.names import Name, Names, listed
from wonham.common.pickling import Pickled
from wonham.common.schema import check_keys, naming, suggestion
from wonham.common.tensors import detached, untraced
from wonham.data import Data, DataLike, as_data
from wonham.emissions import Emission, stacked
from wonham.engine import SilentChain, SilentPattern, logarithm
from wonham.errors import DataError, ModelError
from wonham.inference import Process, from_document, to_document
from wonham.model import HMM
from wonham.parameters import MAX_ITERATIONS, NON_NEGATIVE, TOLERANCE, Held, Tied, numbers, whole_number
from wonham.results import Aligned, Alignment
lazy from wonham.fitting import MOST_STATES, initial_process

MOST_CELLS = 2**25  # of one sequence: its rows times the states of its transcript

Transcript = str | Iterable[Name]
Transcripts = Transcript | Iterable[Transcript] | Mapping[Any, Transcript]
_START, _END = "start", "end"
_APART = 0.1
_VERSION = 1  # of a lexicon's file


class Lexicon(Immutable, Pickled, Mapping[Name, HMM]):
    """A model for each word, from which the model of any transcript is put together.

    A word is anything that comes in strings: a phoneme, a gesture, a step of a recipe. The lexicon is a mapping, so
    `lexicon[word]` is that word's model.

    Parameters
    ----------
    words : mapping from words to HMM
        Each has a fixed chain with end probabilities, and they all have one family of emission. Where one word ends,
        the next begins as its `initial` says.

    Examples
    --------
    >>> def word(*means):
    ...     return wh.HMM(wh.LeftToRight(2), wh.Gaussian(means, 1), end=[0, 0.5])
    >>> lexicon = wh.Lexicon({"up": word(0, 5), "down": word(9, 2)})
    >>> lexicon.recognise([0.1, 5.2, 4.9, 9.0, 2.1, 8.8, 1.9]).words
    ['up', 'down', 'down']
    """

    _kind = "Lexicon"
    _models: dict[Name, HMM]
    _words: Names
    _firsts: IntArray  # each word's first state among those of them all, and then their number
    _emission: Emission

    def __init__(self, words: Mapping[Any, HMM]) -> None:
        if not isinstance(words, Mapping) or not words:
            raise ModelError(f"A Lexicon takes a mapping from words to their models, not {words!r:.60}.")
        names = Names(list(words), len(words), "word")
        models = {word: _checked_word(word, model) for word, model in zip(names.names, words.values(), strict=True)}
        first, *others = (model._process for model in models.values())
        for word, process in zip(names.names[1:], others, strict=True):
            for what in ("columns", "input_columns", "input_shifts", "transform"):
                if getattr(process, what) != getattr(first, what):
                    raise ModelError(f"The words {names.names[0]!r:.60} and {word!r:.60} differ in their {what}.")
        firsts = np.cumsum([0, *(len(model.states) for model in models.values())])
        emission = stacked([model.emission for model in models.values()]).for_states(int(firsts[-1]))
        vars(self).update(_models=models, _words=names, _firsts=firsts, _emission=emission)

    @classmethod
    def flat(
        cls, data: DataLike, words: Transcripts, states: int | Mapping[Any, int] = 3, emission: Any = None
    ) -> Lexicon:
        """A flat start: left-to-right words that are all alike, for `fit` to tell apart from transcripts alone.

        Parameters
        ----------
        data : Data, frame, or list of sequences
            The training data, whose overall distribution every state takes.
        words : list of words, or of transcripts
            The vocabulary. Repeats are ignored. Text is split at spaces, unless it is in an inner list.
        states : int or mapping
            The number of states in a word, or each word's own number.
        emission : family, optional
            As for `wonham.fit`. The components of a mixture start slightly apart.

        Returns
        -------
        Lexicon

        Examples
        --------
        >>> wh.Lexicon.flat([0.1, 5.2, 4.9, 9.0], ["up", "down"], 2)["up"].end
        array([0. , 0.5])
        """
        vocabulary = dict.fromkeys(_words_in(words))
        if isinstance(states, Mapping) and (lacking := [word for word in vocabulary if word not in states]):
            raise ModelError(f"states has no number for the word {lacking[0]!r:.60}.")
        sizes = {
            word: whole_number(states[word] if isinstance(states, Mapping) else states, "states", 1, MOST_STATES)
            for word in vocabulary
        }
        rows = Data.from_sequences(data) if _is_ragged(data) else as_data(data)  # type: ignore[arg-type]
        models = {size: _flat_word(rows, size, emission) for size in set(sizes.values())}
        return Lexicon({word: models[size] for word, size in sizes.items()})

    def __getitem__(self, word: Name) -> HMM:
        return self._models[word]

    def __iter__(self) -> Iterator[Name]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def model(self, words: Transcript) -> HMM:
        """The model of one transcript: its words' models in a row, as a `Graph`.

        Parameters
        ----------
        words : list of words, or text with spaces between them
            A repeated word reads the same rows of the emission.

        Returns
        -------
        HMM
            A state is named by its word's position, that word, and its own name in the word.

        Examples
        --------
        >>> word = wh.HMM(wh.LeftToRight(2), wh.Gaussian([0, 5], 1), end=[0, 0.5])
        >>> wh.Lexicon({"up": word}).model("up up").states
        ('0:up/0', '0:up/1', '1:up/0', '1:up/1')
        """
        transcript = [self._words.names[word] for word in self._encoded(words, "The transcript")]
        # Scores have a column for each state of the lexicon. Of any other emission, only these words' rows are needed.
        kept = list(self._models if self._emission.describe().reads_scores else dict.fromkeys(transcript))
        firsts = dict(zip(kept, accumulate((len(self[word].states) for word in kept), initial=0), strict=False))
        entries = [*(f"{place}:{word}/" for place, word in enumerate(transcript)), _END]
        edges, emits = dict[tuple[str, str], float](), dict[str, int]()
        for word, entry, following in zip(transcript, entries, entries[1:], strict=False):
            edges |= _edges(self[word], entry, following)
            emits |= {node: row for row, node in enumerate(_nodes(self[word], entry), firsts[word])}
        graph = Graph(edges, start=entries[0], end=_END, emits=emits)
        return HMM._of(self._joined_with(graph, stacked([self[word].emission for word in kept])))

    @untraced
    def align(self, data: DataLike, transcripts: Transcripts) -> Alignment:
        """Find where each word of the transcripts lies in the data.

        Parameters
        ----------
        data : array_like, frame, Data, or list of sequences
            One sequence or several.
        transcripts : list of words, or one such list for each sequence
            Text with spaces between the words does for a list. Sequences with keys may have a mapping from those.

        Returns
        -------
        Alignment
            It has a segment for each word.

        Examples
        --------
        >>> word = wh.HMM(wh.LeftToRight(2), wh.Gaussian([0, 5], 1), end=[0, 0.5])
        >>> alignment = wh.Lexicon({"up": word}).align([0.1, 5.2, 4.9, 0.3, 5.0], "up up")
        >>> [(run.start, run.stop) for run in alignment.segments()]
        [(0, 3), (3, 5)]
        """
        data, process, chain = self._transcribed(data, transcripts)
        nodes, totals = engine.best_path(process.trellis(data, True))
        process.require_possible(data, totals)
        pattern = chain.joined.pattern
        states = nodes + pattern.slices.firsts.repeat(data.lengths)
        aligned = Aligned(self._word_of[pattern.owners[states]], chain.joined.places[states], nodes, totals)
        return Alignment(lambda: (data, self._words, aligned), lambda: process.log_likelihoods(data))

    @untraced
    def recognise(self, data: DataLike, *, penalty: float = 0.0) -> Alignment:
        """Find the likeliest string of words, where any word may follow any other and all are equally likely.

        Parameters
        ----------
        data : array_like, frame, Data, or list of sequences
            One sequence or several.
        penalty : float
            Nats to take off for each word, which discourages insertions.

        Returns
        -------
        Alignment
            Its `transcripts` have the words of each sequence.

        Examples
        --------
        >>> word = wh.HMM(wh.LeftToRight(2), wh.Gaussian([0, 5], 1), end=[0, 0.5])
        >>> wh.Lexicon({"up": word}).recognise([0.1, 5.2, 4.9, 0.3, 5.0]).words
        ['up', 'up']
        """
        cost = float(numbers(penalty, "penalty", NON_NEGATIVE, [0], "a number")) + math.log(len(self))
        data, loop = self._observed(data), self._loop(cost)

        def trellis(logs: bool) -> engine.Trellis:
            scorer, values = self._emission.evidence(data, logs)
            evidence = engine.evidence_of(scorer, values, int(self._firsts[-1]), None, loop.chain.owners)
            return engine.Trellis(loop.chain, evidence, data.n_rows, data.offsets)

        states, totals = engine.best_path(trellis(True))
        if totals.min() == -math.inf:
            self._emission.check(data)
            last = int(data.offsets[totals.argmin() + 1]) - 1
            raise DataError(f"No string of words can account for the sequence that stops at {data.place(last)}.")
        # A word begins wherever the way through the end of the last one is likelier than a move within it.
        within = np.append(loop.chain.weights, -math.inf)[loop.chain.pattern.find(states[:-1], states[1:])]
        begins = np.append(True, loop.leaving[states[:-1]] + loop.entering[states[1:]] > within)[: len(states)]
        begins[firsts := data.first_rows()] = True
        words, lengths = self._word_of[states], data.lengths[data.lengths > 0]
        sizes = np.diff(self._firsts)[words]
        places, passed = begins.cumsum(), (begins * sizes).cumsum() - sizes
        nodes = passed - passed[firsts].repeat(lengths) + states - self._firsts[words]
        aligned = Aligned(words, places - places[firsts].repeat(lengths), nodes, totals)
        return Alignment(lambda: (data, self._words, aligned), lambda: engine.log_likelihoods(trellis(False)))

    def fit(
        self,
        data: DataLike,
        transcripts: Transcripts,
        *,
        fixed: Held = (),
        shared: Tied = (),
        pseudocount: float | Mapping[str, Any] = 0.0,
        priors: Mapping[str, Any] | None = None,
        method: str = "auto",
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
    ) -> LexiconFit:
        """Train all the words together from whole sequences and their transcripts, with no boundaries marked.

        Parameters
        ----------
        data, transcripts
            As for `align`. A word that no transcript has keeps its model.
        fixed, shared, pseudocount, priors, method, max_iterations, tolerance
            As for `HMM.fit`. In a path, a state is named by its word and its own name: "emission.mean[up/0]".

        Returns
        -------
        LexiconFit
            The trained lexicon, with the figures of its fit.

        Examples
        --------
        >>> sequences, transcripts = [[0.1, 0.3, 5.1], [4.8, 5.2, -0.1], [0.0, 4.9]], ["a b", "b a", "a b"]
        >>> fit = wh.Lexicon.flat(sequences, "a b", states=1).fit(sequences, transcripts)
        >>> fit["b"].emission.mean.round(1)
        array([5.])
        """
        data, process, _ = self._transcribed(data, transcripts, without_weightless=True)
        restrictions: dict[str, Any] = {"fixed": fixed, "shared": shared, "pseudocount": pseudocount, "priors": priors}
        limits: dict[str, Any] = {"max_iterations": max_iterations, "tolerance": tolerance}
        fit = HMM._of(process).fit(data, method=method, **restrictions, **limits)
        figures = {name: getattr(fit, name) for name in ("log_likelihood", "history", "converged", "reason")}
        return LexiconFit._from_document({"words": dict(self._words_of(fit.model._process)), **figures})

    def save(self, path: PathLike) -> None:
        """Write the words' models to one file, whole or not at all. `wonham.load_lexicon` reads it back exactly.

        Parameters
        ----------
        path : str or path
            It ends in .toml or .json.

        Examples
        --------
        >>> wh.Lexicon({"tick": wh.HMM([[0.5]], wh.Poisson([1]), end=[0.5])}).save("words.toml")
        """
        models = {f"word{number}": to_document(model._process) for number, model in enumerate(self.values())}
        write_document(path, {"version": _VERSION, "words": self._words.names, "models": models})

    # The lexicon as one model.

    @cached_property
    def _entries(self) -> list[str]:
        return [f"{word}/" for word in self._models]

    @cached_property
    def _word_of(self) -> IntArray:
        return np.arange(len(self)).repeat(np.diff(self._firsts))

    @cached_property
    def _graph(self) -> Transcribed:
        edges, emits = {(_START, entry): 1 / len(self) for entry in self._entries}, []
        for model, entry in zip(self._models.values(), self._entries, strict=True):
            edges |= _edges(model, entry, _END)
            emits += _nodes(model, entry)
        return Transcribed(edges, start=_START, end=_END, emits=emits)  # type: ignore[arg-type]

    @cached_property
    def _reader(self) -> Process:
        return self._joined_with(Graph(**self._graph.arguments()), self._emission)

    def _joined_with(self, graph: Graph, emission: Emission) -> Process:
        process = Process(graph, emission, None, None, None)
        vars(process).update(next(iter(self.values()))._process.remembered)
        return process

    def _loop(self, cost: float) -> _Loop:
        """The chain in which every word leads to one silent node, and that to every word."""
        hub, models = int(self._firsts[-1]), self._models.values()
        entering = logarithm(np.concatenate([model.initial for model in models])) - cost
        leaving = logarithm(np.concatenate([model.end for model in models]))
        (entries,), (exits,) = np.isfinite(entering).nonzero(), np.isfinite(leaving).nonzero()
        moves = [
            (np.full(len(entries), hub), entries, entering[entries]),
            (exits, np.full(len(exits), hub), leaving[exits]),
        ]
        for first, model in zip(self._firsts, models, strict=False):
            sources, targets, weights = _moves(model)
            moves.append((first + sources, first + targets, np.log(weights)))
        sources, targets, logs = map(np.concatenate, zip(*moves, strict=True))
        at_hub = logarithm(1.0 * (np.arange(hub + 1) == hub))
        chain = SilentChain(at_hub, SilentPattern(hub + 1, sources, targets, hub), logs, at_hub)
        return _Loop(chain, entering, leaving)

    def _words_of(self, fitted: Process) -> Iterator[tuple[Name, HMM]]:
        """Take a fitted model of all the words apart again."""
        edges = fitted.dynamics.edges
        for number, (word, model) in enumerate(self._models.items()):
            entry, old = self._entries[number], model._process
            nodes, (sources, targets, _) = _nodes(model, entry), _moves(model)
            weights = np.array([edges[nodes[i], nodes[j]] for i, j in zip(sources, targets, strict=True)])
            matrix = old.dynamics.as_matrix(engine.Pattern(len(nodes), sources, targets), weights)
            initial, end = np.array([(edges.get((entry, node), 0), edges.get((node, _END), 0)) for node in nodes]).T
            emission = stacked([fitted.emission.public], slice(*self._firsts[number : number + 2]))
            trained = HMM(matrix, emission, initial=initial, end=end, states=model.states)
            vars(trained._process).update(fitted.remembered)
            yield word, trained

    # Reading the arguments.

    def _observed(self, data: Any) -> Data:
        data = detached(data, DataError)
        if _is_ragged(data) or (_depth(data) > 1 + (self._emission.channels > 1) and np.shape(data[0]) != (1,)):
            data = Data.from_sequences(data)
        data = self._reader.observed(data).copy()
        if data.has_labels or (data.ended is not None and not data.ended.all()):
            raise DataError("A Lexicon takes whole sequences and their transcripts, with no labels= or ended=.")
        return data

    def _encoded(self, transcript: Any, name: str) -> list[int]:
        if isinstance(transcript, Name | np.generic):
            is_text = isinstance(transcript, str) and transcript not in self._models
            transcript = transcript.split() if is_text else [transcript]  # type: ignore[union-attr]
        if not np.iterable(transcript) or not len(words := _as_list(transcript)):
            raise DataError(f"{name} is {transcript!r:.60}; it must be a list of one or more words.")
        found = [self._words.find(word, loosely=True, any_case=False) for word in words]
        if None in found:
            word = words[found.index(None)]
            hint = suggestion(str(word), list(map(str, self._models)))
            raise DataError(f"{name} has the word {word!r:.60}, which the lexicon lacks.{hint}")
        return found  # type: ignore[return-value]

    def _transcribed(
        self, data: Any, transcripts: Any, without_weightless: bool = False
    ) -> tuple[Data, Process, Transcribed]:
        data = self._observed(data)
        given = _one_each(detached(transcripts, DataError), data)
        names = [f" of sequence {key!r:.60}" * (len(given) > 1) for key in data.keys or range(len(given))]
        encoded = [self._encoded(words, f"The transcript{of}") for words, of in zip(given, names, strict=True)]
        firsts, words = np.cumsum([0, *map(len, encoded[:-1])]), np.concatenate(encoded)
        fewest, states = (np.add.reduceat(each[words], firsts) for each in (self._fewest_rows, np.diff(self._firsts)))
        if len(short := np.flatnonzero(data.lengths < fewest)):
            at = short[0]
            raise DataError(
                f"The transcript{names[at]} needs at least {fewest[at]:,} rows, and there are {data.lengths[at]:,}."
            )
        if (cells := data.lengths * states).max() > MOST_CELLS:
            raise DataError(
                f"The transcript{names[cells.argmax()]} has {states[cells.argmax()]:,} states for "
                f"{data.lengths[cells.argmax()]:,} rows, and their product may be {MOST_CELLS:,} at most. Cut the "
                "sequence up, or use the verbs of lexicon.model(words)."
            )
        if without_weightless and data.weights is not None and len(kept := np.flatnonzero(data.weights)) > 0:
            data, encoded = data.take(kept), [encoded[at] for at in kept]
        chain = self._graph.along(self._firsts, encoded)
        return data, self._joined_with(chain, self._emission), chain

    @cached_property
    def _fewest_rows(self) -> IntArray:
        return np.array([_alone(word, model).fewest_rows for word, model in self._models.items()])

    def _document(self) -> dict[str, Any]:
        return {"words": self._models}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        lexicon = cls(document["words"])
        vars(lexicon).update({key: value for key, value in document.items() if key != "words"})
        return lexicon

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        return f"{type(self).__name__}(words=[{listed(self._words.names)}])"


def load_lexicon(path: PathLike) -> Lexicon:
    """Read a lexicon that `Lexicon.save` wrote. The file holds no code, and opens in every later release.

    Parameters
    ----------
    path : str or path
        A .toml or .json file.

    Returns
    -------
    Lexicon

    Examples
    --------
    >>> wh.Lexicon({"tick": wh.HMM([[0.5]], wh.Poisson([1]), end=[0.5])}).save("words.toml")
    >>> wh.load_lexicon("words.toml")
    Lexicon(words=['tick'])
    """
    document = read_document(path)
    with naming(path):
        if "words" not in document:
            raise ModelError("It is not a lexicon's file. Write one with Lexicon.save.")
        if (version := whole_number(document.get("version", 1), "version", 1, 2**31)) > _VERSION:
            raise ModelError(
                f"The file's version is {version}, and this wonham reads up to {_VERSION}. Upgrade wonham."
            )
        check_keys(document, ("version", "words", "models"), ["models"], "a lexicon")
        tables = document["models"]
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise ModelError("models must have a table for each word.")
        words = Names(document["words"] or (), len(tables), "word").names
        check_keys(tables, keys := [f"word{number}" for number in range(len(words))], keys, "a lexicon's models")
        models = {}
        for word, key in zip(words, keys, strict=True):
            with naming(key):
                models[word] = HMM._of(from_document(tables[key]))
        return Lexicon(models)


class _Loop(NamedTuple):
    chain: SilentChain
    entering: FloatArray  # the log weight of the move from the silent node to each state
    leaving: FloatArray


def _words_in(words: Any) -> Iterator[Name]:
    """Yield the words of a vocabulary, or of a list of transcripts."""
    for item in [words] if isinstance(words, str) else words.values() if isinstance(words, Mapping) else words:
        yield from item.split() if isinstance(item, str) else item if np.iterable(item) else [item]


def _flat_word(data: Data, states: int, family: Any) -> HMM:
    end = 0.5 * (np.arange(states) == states - 1)
    process = initial_process(data, states, family, LeftToRight(states), end)
    # EM never separates components that are exactly alike, so they go a little way towards a search's start.
    data, emission = process.observed(data), process.emission
    training = emission.prepare(data)
    started = emission.started(training, np.arange(data.n_rows) % states, np.random.default_rng(0))
    flat, apart = emission.parameters(training), started.parameters(training)
    emission = emission.with_parameters(
        {key: at.values + _APART * (apart[key].values - at.values) for key, at in flat.items()}
    )
    return HMM._of(process.with_parts(process.dynamics, emission, None).starting_from(None))


def _checked_word(word: Name, model: Any) -> HMM:
    if not isinstance(model, HMM):
        raise ModelError(f"The word {word!r:.60} must have an HMM, such as a fit's model, not {model!r:.60}.")
    if not isinstance(model._process.dynamics, Fixed):
        raise ModelError(
            f"The word {word!r:.60} has a {type(model._process.dynamics).__name__} chain; it needs a fixed one."
        )
    if model.end is None or not model.end.any():
        raise ModelError(
            f"The word {word!r:.60} has no end probabilities. Give its HMM end=, or fit it with end='last'."
        )
    return model


def _moves(model: HMM) -> tuple[IntArray, IntArray, FloatArray]:
    pattern, weights = model._process.dynamics.moves
    return pattern.sources[weights > 0], pattern.targets[weights > 0], weights[weights > 0]


def _nodes(model: HMM, entry: str) -> list[str]:
    return [f"{entry}{state}" for state in model.states]


def _edges(model: HMM, entry: str, following: str) -> dict[tuple[str, str], float]:
    """A word's edges, from the silent node by which it is entered to the node that follows it."""
    nodes, (sources, targets, weights) = _nodes(model, entry), _moves(model)
    edges = {(nodes[i], nodes[j]): weight for i, j, weight in zip(sources, targets, weights.tolist(), strict=True)}
    edges |= {(entry, node): share for node, share in zip(nodes, model.initial, strict=True) if share}  # type: ignore[arg-type]
    return edges | {(node, following): share for node, share in zip(nodes, model.end, strict=True) if share}  # type: ignore[arg-type]


def _alone(word: Name, model: HMM) -> Graph:
    with naming(f"The word {word!r:.60}"):
        return Graph(_edges(model, "/", _END), start="/", end=_END, emits=_nodes(model, "/"))  # type: ignore[arg-type]


def _as_list(items: Any) -> list[Any]:
    return items.tolist() if hasattr(items, "tolist") else list(items)


def _depth(data: Any) -> int:
    """How deeply the first value of a list or an array is nested."""
    if isinstance(data, list | tuple):
        return 1 + (len(data) and _depth(data[0]))
    return data.ndim if isinstance(data, np.ndarray) else 0


def _is_ragged(data: Any) -> bool:
    """Whether this can only be a list of sequences, whatever the number of channels."""
    if not isinstance(data, list | tuple) or not data:
        return False
    if hasattr(data[0], "columns") or _depth(data) > 2:
        return True
    return _depth(data) == 2 and len({len(item) for item in data if hasattr(item, "__len__")}) > 1


def _one_each(transcripts: Any, data: Data) -> Sequence[Any]:
    """Return a transcript for each sequence."""
    if isinstance(transcripts, Mapping):
        keys = data.keys or range(data.n_sequences)
        if lacking := [key for key in keys if key not in transcripts]:
            raise DataError(f"transcripts has nothing for the sequence {lacking[0]!r:.60}.")
        return [transcripts[key] for key in keys]
    given = [transcripts] if isinstance(transcripts, str) or not np.iterable(transcripts) else list(transcripts)
    is_flat = all(isinstance(item, Name | np.generic) for item in given)
    if data.n_sequences == 1 and len(given) != 1 and is_flat:
        return [given]
    if len(given) != data.n_sequences:
        raise DataError(f"The data has {data.n_sequences:,} sequence(s), but there are {len(given):,} transcripts.")
    return given


class LexiconFit(Lexicon):
    """What `Lexicon.fit` returns: the trained lexicon, with the figures of its fit.

    Attributes
    ----------
    lexicon : Lexicon
        The trained words alone.
    log_likelihood : float
        That of the training data, given its transcripts.
    history : array
        The objective at each iteration.
    converged : bool
        Whether the fit stopped because it had converged.
    reason : str
        Why it stopped.

    Examples
    --------
    >>> sequences = [[0.1, 0.3, 5.1], [4.8, 5.2, -0.1], [0.0, 4.9]]
    >>> wh.Lexicon.flat(sequences, "a b", states=1).fit(sequences, ["a b", "b a", "a b"]).converged
    True
    """

    _kind = "LexiconFit"
    log_likelihood: float
    history: FloatArray
    converged: bool
    reason: str

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self._models)

    def _document(self) -> dict[str, Any]:
        return super()._document() | {
            name: vars(self)[name] for name in ("log_likelihood", "history", "converged", "reason")
        }
