"""A transcript laid along the rows of a sequence."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.common.names import Name, Names
from wonham.data import Data
from wonham.errors import DataError
from wonham.results.base import in_callers_order
from wonham.results.segments import Segmented, segment_bounds
lazy from wonham import show

BETWEEN = -1


class Aligned(NamedTuple):
    """The best path of each sequence, by stored row."""

    words: IntArray  # the position of the row's word among all the names
    places: IntArray  # that word's position in its transcript, or BETWEEN for a blank
    nodes: IntArray  # the row's state in its transcript's chain
    log_probabilities: FloatArray  # of each sequence


class Alignment(Segmented):
    """What `ctc_align`, `Lexicon.align` and `Lexicon.recognise` return: a path whose states are words, or labels.

    It has a segment for each word, also where a word is repeated, and none for a blank. Of several sequences,
    `alignment[i]` is that of sequence i. The path and the likelihood are each worked out when first read.

    Examples
    --------
    >>> frames = np.log([[0.1, 0.8, 0.1], [0.8, 0.1, 0.1], [0.1, 0.1, 0.8], [0.1, 0.1, 0.8]])
    >>> [(run.state, run.start, run.stop) for run in wh.ctc_align(frames, [1, 2]).segments()]
    [(1, 0, 1), (2, 2, 4)]
    """

    _kind = "Alignment"
    _find: Callable[[], tuple[Data, Names, Aligned]]
    _score: Callable[[], FloatArray]

    def __init__(self, find: Callable[[], tuple[Data, Names, Aligned]], score: Callable[[], FloatArray]) -> None:
        """`find` gives the data, the names of the words and the paths, and `score` each sequence's log-likelihood."""
        vars(self).update(_find=find, _score=score)

    @cached_property
    def _names(self) -> Names:
        return self._found[1]

    @cached_property
    def _found(self) -> tuple[Data, Names, Aligned]:
        return self._find()

    def __getattr__(self, name: str) -> Any:
        if name not in ("_data", "_aligned", "_stored", "_rows", "_totals"):
            raise AttributeError(f"An Alignment has no attribute {name!r}.")
        data, _, aligned = self._found
        vars(self).update(_data=data, _aligned=aligned, _stored=aligned.words)
        vars(self).update(_rows=in_callers_order(data, aligned.words), _totals=aligned.log_probabilities)
        return vars(self)[name]

    def __getitem__(self, sequence: int) -> Self:
        data, sequence = self._data[sequence], sequence % len(self)
        rows, own = slice(*self._data.offsets[sequence : sequence + 2]), slice(sequence, sequence + 1)
        aligned = Aligned(*(part[rows] for part in self._aligned[:3]), self._totals[own])  # type: ignore[call-arg]
        return type(self)(lambda: (data, self._names, aligned), lambda: self.log_likelihoods[own])

    @cached_property
    def log_likelihoods(self) -> FloatArray:
        """The (sequences,) log-probability of each sequence and its transcript, summed over all their alignments.

        After `Lexicon.recognise` it is summed over all transcripts too.

        Examples
        --------
        >>> np.exp(wh.ctc_align([np.log([[0.4, 0.6]]), np.log([[0.9, 0.1]])], [[1], [1]]).log_likelihoods)
        array([0.6, 0.1])
        """
        return frozen(self._score())

    @property
    def log_likelihood(self) -> float:
        """The sum of the `log_likelihoods`. For `ctc_align` it is minus the CTC loss.

        Examples
        --------
        >>> round(wh.ctc_align(np.log([[0.5, 0.5], [0.5, 0.5]]), [1]).log_likelihood, 4)
        -0.2877
        """
        return float(self.log_likelihoods.sum())

    @cached_property
    def nodes(self) -> IntArray:
        """The (rows,) state of each row in its transcript's chain.

        For a `Lexicon` that is `lexicon.model(words)`. In CTC, label i is node 2i + 1, and the even nodes are blanks.

        Examples
        --------
        >>> wh.ctc_align(np.log([[0.1, 0.9], [0.9, 0.1], [0.1, 0.9]]), [1, 1]).nodes
        array([1, 2, 3])
        """
        return in_callers_order(self._data, self._aligned.nodes)

    @property
    def transcripts(self) -> list[list[Name]]:
        """The words of each sequence, in order of time.

        Examples
        --------
        >>> wh.ctc_align(np.log([[0.1, 0.9], [0.9, 0.1], [0.1, 0.9]]), [1, 1]).transcripts
        [[1, 1]]
        """
        rows, _ = self._bounds()
        parts = np.split(self._stored[rows], rows.searchsorted(self._data.offsets[1:-1]))
        return [[self._names.names[word] for word in part.tolist()] for part in parts]

    @property
    def words(self) -> list[Name]:
        """The words of the sequence. Those of several follow each other.

        Examples
        --------
        >>> wh.ctc_align(np.log([[0.1, 0.9], [0.9, 0.1], [0.1, 0.9]]), [1, 1]).words
        [1, 1]
        """
        return [word for transcript in self.transcripts for word in transcript]

    def plot(self) -> show.Picture:
        """Draw a strip for each word that occurs, which is filled where it lies. Sequences follow each other.

        Returns
        -------
        Picture

        Examples
        --------
        >>> wh.ctc_align(np.log([[0.1, 0.9], [0.9, 0.1], [0.1, 0.9]]), [1, 1]).plot().save("picture.svg")
        """
        if not self._data.n_rows:
            raise DataError("There are no rows to draw.")
        bounds = segment_bounds(self._data, self._stored)
        used, words = np.unique(self._stored[np.minimum(bounds, bounds[-1] - 1)], return_inverse=True)
        return show.plot_jumps(Names(self._names.array[used], len(used), "word"), bounds, words, "Alignment")

    def _bounds(self) -> tuple[IntArray, IntArray]:
        bounds = segment_bounds(self._data, self._aligned.places)
        is_word = self._aligned.places[bounds[:-1]] != BETWEEN
        return bounds[:-1][is_word], np.diff(bounds)[is_word]

    def _document(self) -> dict[str, Any]:
        parts = {"data": self._data, "names": self._names.names, "log_likelihoods": self.log_likelihoods}
        return parts | self._aligned._asdict()

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        names = Names(document["names"], len(document["names"]), "word")
        aligned = Aligned(*(document[key] for key in Aligned._fields))
        return cls(lambda: (document["data"], names, aligned), document["log_likelihoods"].copy)
