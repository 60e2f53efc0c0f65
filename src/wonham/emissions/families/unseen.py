"""What a symbol that was never seen says about the state, judged by the symbols that were seen only once."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.common.names import Name

UNSEEN = "<unseen>"
POLICIES = ("auto", "refuse", "symbol", "rare", "text")
STAND_IN = 0.5  # the share of a rare symbol's probability that goes to unseen symbols like it
_LONGEST_SUFFIX = 4
_TRUST = 3.0  # a class of this many rare words counts as much as the wider class around it


def word_shape(word: str) -> str:
    """Runs of capitals, other letters, digits and anything else: "Xx" for Paris and "9-9" for 3.14."""
    kinds = ("X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else "-" for c in word)
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))[:4]


def _classes(symbol: Any, is_text: bool) -> list[tuple[str, ...]]:
    """From the widest, which holds every symbol, to the narrowest."""
    if not is_text:
        return [()]
    word = str(symbol)
    shape, lengths = word_shape(word), range(min(len(word), _LONGEST_SUFFIX) + 1)
    return [(), (shape[:1],), *((shape, word[len(word) - length :].casefold()) for length in lengths)]


class StandIns:
    """`shares[k, i]` is the probability that state k emits an unseen symbol which resembles `rare[i]`."""

    def __init__(self, rare: Sequence[Name], shares: FloatArray, is_text: bool) -> None:
        self._shares, self._is_text = shares.T, is_text
        self._members: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._means: dict[tuple[str, ...], FloatArray] = {}
        for position, symbol in enumerate(rare):
            for key in _classes(symbol, is_text):
                self._members[key].append(position)

    def chances(self, symbol: Any) -> FloatArray:
        """In each state, the probability of an unseen symbol in the narrowest class of this one that has members."""
        mean, size = np.zeros(self._shares.shape[1]), 0
        for key in _classes(symbol, self._is_text):
            if not (members := self._members.get(key)):
                break
            if key not in self._means:
                trust = _TRUST if size else 0.0
                self._means[key] = (self._shares[members].sum(axis=0) + trust * mean) / (len(members) + trust)
            mean, size = self._means[key], len(members)
        return mean * size
