"""What an emission says about itself, so that it can be drawn, tabulated and explained."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from wonham.common.arrays import FloatArray
from wonham.common.names import Names
from wonham.data import Data


class ChannelDescription(NamedTuple):
    """The values that one channel takes."""

    alphabet: Names | None = None  # its symbols, or None if it holds numbers
    accepts_unseen: bool = False  # symbols outside the alphabet are allowed
    is_count: bool = False
    has_zero_mass: bool = False  # it is continuous, apart from a probability of being exactly 0
    span: tuple[float, float] | None = None  # the range to draw, where the quantiles would not give it


class WorkedFormula(NamedTuple):
    """How an explanation works out a family's density and M-step by hand. Formulas stand between dollar signs."""

    definition: str  # a sentence that defines the likelihood $b_t(j)$
    density: str  # with {y} for the observation, {count} for it as a whole number, and parameters by name
    m_step: str  # a sentence that introduces the update
    mean: str  # the parameter whose update is the weighted mean
    std: str | None = None  # the parameter whose update is the weighted standard deviation


class Description(NamedTuple):
    """An emission as plain data. Only `channels` is required."""

    channels: Sequence[ChannelDescription]
    columns: Sequence[Any] | None = None  # the names by which it finds its channels in a frame
    parts: Mapping[Any, Any] | None = None  # the emission of each column, or tuple of columns
    parameters: Mapping[str, Any] | None = None  # what to tabulate, if not the constructor's arguments
    probabilities: FloatArray | None = None  # (states, symbols) or (states, channels), if it is just such a table
    reads_scores: bool = False  # the data holds log-likelihoods and not observations
    waits: Callable[[Data], FloatArray] | None = None  # if the rows are events, the wait before each one, or NaN
    formula: WorkedFormula | None = None

    @property
    def symbols(self) -> Sequence[Any] | None:
        """The symbols that head the columns of `probabilities`, or None if the emission is no table of symbols."""
        alphabet = self.channels[0].alphabet
        return None if alphabet is None or self.probabilities is None else alphabet.names
