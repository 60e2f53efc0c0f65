"""One parameter in a fit: its held, tied and bounded entries, its coordinates, and M-steps that respect them."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from wonham.common.arrays import TINY, Array, FloatArray, IntArray, above_zero
from wonham.errors import ModelError
from wonham.parameters.domains import COVARIANCE, LAW, MULTIPLE, NON_NEGATIVE, PROBABILITY, Parameter

FIXED = -1
# A fit never turns a possible event into an impossible one, from which it could not come back.
LEAST_PROBABILITY = 1e-30
# A state with less weight than this has no data, and keeps its parameters.
_NO_WEIGHT = 1e-12
# An eigenvalue below this share of their sum is lost in the rounding of the matrix's entries.
_RESOLUTION = 1e-14
# For rows of probabilities in which single entries are tied.
_MOST_ROWS = 2000  # the work grows as their cube
_LEAST_WEIGHT = 1e-14  # of all the weights; a row must sum to 1 even if its untied entries were never seen
_NEWTON_STEPS = 200


def _symmetric(matrices: FloatArray) -> FloatArray:
    return (matrices + matrices.swapaxes(-1, -2)) / 2


def _least(amounts: FloatArray) -> float:
    """The smallest. On a few numbers, this is several times as fast as `min`."""
    return amounts.item(amounts.argmin())


def _numbered(groups: IntArray) -> tuple[IntArray, IntArray]:
    """Number the groups in order of appearance. Return the first position of each, and each position's number."""
    if not np.count_nonzero(groups[1:] <= groups[:-1]):
        return (each := np.arange(len(groups))), each
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    order = firsts.argsort()
    return firsts[order], order.argsort()[numbers]


def is_structural(parameter: Parameter) -> Array:
    """Which entries no fit changes: zeros and other boundary values, and those that the kind itself holds."""
    flags = np.zeros(parameter.values.shape, bool)
    for end in parameter.domain.ends:
        flags |= parameter.values == end
    return flags if parameter.held is False else flags | parameter.held


class Block:
    """One parameter in a fit. Entries with the same number in `groups` are one value; FIXED ones keep theirs."""

    def __init__(self, parameter: Parameter, groups: IntArray, pseudocounts: Any = 0.0) -> None:
        self.parameter, self.domain, self.start = parameter, parameter.domain, parameter.values
        self._link = parameter.link or parameter.domain.link
        # A fit of a short sequence builds several, so this keeps to NumPy's quickest calls.
        self.free = (is_open := groups != FIXED) & ~is_structural(parameter)
        if self.domain is LAW:
            self.free &= np.add.reduce(self.free, -1, keepdims=True) > 1
            self.mass = 1 - np.add.reduce(self.start * ~self.free, -1, keepdims=True)
        self.pseudocounts = np.where(self.free, pseudocounts, 0.0) if np.count_nonzero(pseudocounts) else None
        self.all_free = int(np.count_nonzero(self.free)) == self.free.size
        firsts, self._groups = _numbered(groups[self.free])
        self.is_shared = len(firsts) < len(self._groups)

        self.moving, self._coordinates = self.free, self._groups
        if self.domain is COVARIANCE:  # it has a coordinate for each entry of its lower triangle
            self.moving = np.tril(self.free)
            firsts, self._coordinates = _numbered(groups[self.moving])
        self.sources = self.moving.ravel().nonzero()[0][firsts]  # an entry for each coordinate
        self.size = len(self.sources)
        self._is_plain = self.size == self.start.size
        self._has_unit = not (isinstance(parameter.scale, float) and parameter.scale == 1)
        self.low, self.high = parameter.low, parameter.high
        if self.low is None and self.domain in (LAW, NON_NEGATIVE, PROBABILITY):
            self.low = LEAST_PROBABILITY * parameter.scale
        if self.high is None and self.domain is PROBABILITY:
            self.high = 1 - 1e-16
        self.is_rate = self.domain in (NON_NEGATIVE, MULTIPLE)
        is_partly_held = self.domain is not LAW and self.size > 0 and int(np.count_nonzero(is_open)) < is_open.size
        self.is_restricted = self.is_shared or is_partly_held or (self.is_rate and self.pseudocounts is not None)

    @property
    def numbers(self) -> IntArray:
        """The number of each free entry's value, and FIXED for the others."""
        numbers = np.full(self.start.shape, FIXED)
        numbers[self.free] = self._groups
        return numbers

    def repeated(self, count: int) -> Block:
        """The parameter of `count` models, one after another along the first axis. No entries are tied across them."""
        shape, numbers = self.start.shape, self.numbers

        def tiled(amounts: Any) -> Any:
            is_by_state = getattr(amounts, "ndim", 0) == len(shape) and len(amounts) == shape[0]
            return amounts[None].repeat(count, 0).reshape(-1, *amounts.shape[1:]) if is_by_state else amounts

        groups = np.where(self.free, np.add.outer(self.start.size * np.arange(count), numbers), FIXED)
        changes = {name: tiled(getattr(self.parameter, name)) for name in ("values", "scale", "low", "high")}
        counts = 0.0 if self.pseudocounts is None else tiled(self.pseudocounts)
        return Block(self.parameter._replace(held=False, **changes), groups.reshape(-1, *shape[1:]), counts)

    def log_prior(self, values: FloatArray) -> FloatArray:
        """Each entry's term of the log-density that the pseudocounts stand for, up to a constant.

        Pseudocounts c act as a Dirichlet prior with parameters c + 1. On a rate they act as a gamma prior whose mode is
        the rate's natural unit. One without that bound would reward a state for being empty, since its rate could then
        grow without limit.
        """
        logs = np.log(above_zero(values * (1 - values) if self.domain is PROBABILITY else values))
        return self.pseudocounts * (logs - values / self.parameter.scale if self.is_rate else logs)

    @property
    def degrees_of_freedom(self) -> int:
        if self.domain is not LAW:
            return self.size
        rows = np.unique(self.numbers.max(axis=-1))
        return self.size - int((rows != FIXED).sum())

    def pooled(self, amounts: FloatArray) -> FloatArray:
        """Each entry's amount replaced by the sum over the entries that share its value."""
        if not self.is_shared:
            return amounts
        sums = np.array(np.broadcast_to(amounts, self.start.shape))
        sums[self.free] = np.bincount(self._groups, sums[self.free])[self._groups]
        return sums

    @cached_property
    def sharers(self) -> FloatArray:
        """For each entry, how many have its value."""
        return self.pooled(np.ones(self.start.shape))

    def sharing(self, position: int) -> Array:
        """Which entries have the value of the one at this flat position."""
        return self.pooled(1.0 * (np.arange(self.start.size) == position).reshape(self.start.shape)) > 0

    def tied(self, values: FloatArray) -> FloatArray:
        """`settled`, with tied entries at their mean."""
        if not self.is_shared:
            return self.settled(values)
        sums = self.pooled(values)
        if self.domain is LAW:
            return self.normalised(sums, self.totals(sums))
        means = sums / self.sharers
        return self.settled(means + self.pooled(values - means) / self.sharers)  # so equal entries stay exactly so

    def settled(self, values: FloatArray) -> FloatArray:
        """The values brought within their limits, with the held entries as they were."""
        if self.domain is COVARIANCE:
            values = self._raised(values)
        elif self.low is not None:
            values = np.maximum(values, self.low)
        if self.high is not None:
            values = np.minimum(values, self.high)
        return values if self.all_free else np.where(self.free, values, self.start)

    def normalised(self, weights: FloatArray, totals: FloatArray) -> FloatArray:
        """Laws whose free entries are in proportion to `weights`, given their `totals`."""
        if self.all_free:
            return np.maximum(weights / totals, self.low)
        return self.settled(weights * self.free * (self.mass / above_zero(totals)))

    def totals(self, weights: FloatArray) -> FloatArray:
        """The sum of the free entries in each row of probabilities."""
        return np.add.reduce(weights if self.all_free else np.where(self.free, weights, 0.0), -1, keepdims=True)

    @cached_property
    def _units(self) -> FloatArray:
        scale = np.broadcast_to(self.parameter.scale, self.start.shape[-1])
        return scale[:, None] * scale

    @cached_property
    def _floor_units(self) -> FloatArray:
        """In these units, no eigenvalue of a covariance may fall below 1."""
        least = np.broadcast_to(self.parameter.scale * np.sqrt(self.low), self.start.shape[-1])
        return least[:, None] * least

    def _raised(self, covariances: FloatArray) -> FloatArray:
        """The likeliest matrices whose eigenvalues are at least `low`, and large enough to survive rounding."""
        covariances = _symmetric(covariances)
        scaled = covariances / self._floor_units
        floor = self._least_eigenvalues(scaled)
        try:
            np.linalg.cholesky(scaled - floor[..., None] * np.eye(scaled.shape[-1]))
        except np.linalg.LinAlgError:
            spreads, axes = np.linalg.eigh(scaled)
            lacking = (axes * np.maximum(floor - spreads, 0.0)[..., None, :]) @ axes.swapaxes(-1, -2)
            return covariances + _symmetric(lacking) * self._floor_units
        return covariances

    def _least_eigenvalues(self, scaled: FloatArray) -> FloatArray:
        return np.maximum(1.0, _RESOLUTION * scaled.trace(axis1=-2, axis2=-1))[..., None]

    def encode(self, values: FloatArray) -> FloatArray:
        """The free coordinates. `values` may be a stack of several."""
        if self.domain is COVARIANCE:
            values = np.asarray(np.linalg.cholesky(values / self._units), np.float64)
        else:
            assert self._link
            values = self._link.to_coordinate(values / self.parameter.scale if self._has_unit else values)
        flat = values.reshape(*values.shape[: values.ndim - self.start.ndim], self.start.size)
        return flat if self._is_plain else flat.take(self.sources, -1)

    def _spread(self, coordinates: FloatArray) -> FloatArray:
        if self._is_plain:
            return coordinates.reshape(self.start.shape)
        spread = np.zeros(self.start.shape)
        spread[self.moving] = coordinates[self._coordinates]
        return spread

    def decode(self, coordinates: FloatArray) -> FloatArray:
        spread = self._spread(coordinates)
        if self.domain is COVARIANCE:
            return self.settled(spread @ spread.swapaxes(-1, -2) * self._units)
        assert self._link
        values = self._link.to_value(spread)
        if self.domain is LAW:
            values = values + TINY
            return self.normalised(values, self.totals(values))
        return self.settled(values * self.parameter.scale)

    def pull(self, coordinates: FloatArray, values: FloatArray, gradient: FloatArray) -> FloatArray:
        """A gradient with respect to the values, as one with respect to the coordinates."""
        spread, gradient = self._spread(coordinates), np.where(self.free, gradient, 0.0)
        if self.domain is COVARIANCE:
            pulled = (2 * _symmetric(gradient) * self._units) @ spread
        elif self.domain is LAW:
            mean = (values * gradient).sum(axis=-1, keepdims=True)
            length = above_zero((spread**2).sum(axis=-1, keepdims=True))
            pulled = 2 * spread / length * (gradient * self.mass - mean)
        else:
            assert self._link
            for limit, outward in ((self.parameter.low, -1), (self.parameter.high, 1)):
                if limit is not None:  # `decode` stops there, so the objective is flat beyond it
                    gradient[(outward * (values - limit) >= -1e-12 * abs(limit)) & (outward * gradient > 0)] = 0.0
            pulled = gradient * self.parameter.scale * self._link.slope(spread)
        return self.gathered(pulled)

    def gathered(self, amounts: Any) -> FloatArray:
        """For each coordinate, the sum over its entries."""
        return np.bincount(self._coordinates, np.broadcast_to(amounts, self.start.shape)[self.moving], self.size)


def ties_whole_rows(block: Block) -> bool:
    """Whether any two rows have all their free entries in common or none, so that each can be normalised alone."""
    rows = np.column_stack([block.numbers.reshape(block.mass.size, -1), block.mass.ravel()])
    numbers = np.unique(rows, axis=0)[:, :-1]
    return int((numbers != FIXED).sum()) == block.size


class TiedRows(Block):
    """Rows of probabilities in which single entries are tied, as in a chain whose states are all equally sticky.

    Given a weight c for each distinct value t, the values maximise sum(c * log(t)) subject to the rows' sums.
    With A counting how often each value occurs in each row, and a Lagrange multiplier for each row, t = c / (A' l).
    That is the M-step when c are expected counts, and it also serves as the map from an optimiser's coordinates.
    """

    def __init__(self, name: str, parameter: Parameter, groups: IntArray, pseudocounts: Any) -> None:
        super().__init__(parameter, groups, pseudocounts)
        numbers = self.numbers.reshape(self.mass.size, -1)
        is_open = (numbers != FIXED).any(axis=1)
        if is_open.sum() > _MOST_ROWS:
            raise ModelError(f"Single entries can be tied in at most {_MOST_ROWS:,} rows, and {name} has more.")
        rows, columns = np.nonzero((numbers := numbers[is_open]) != FIXED)
        self._occurrences = csr_array((np.ones(len(rows)), (rows, numbers[rows, columns])))
        self._sums, self._copies = self.mass.ravel()[is_open], self._occurrences.sum(axis=0)
        values, _ = self._solved(self._copies)
        if np.abs(self._occurrences @ values - self._sums).max() > 1e-9 or values.min() < 1e-9:
            raise ModelError(f"With these ties, the rows of {name} cannot all sum to 1 unless some entries are 0.")

    def _curvature(self, weights: FloatArray) -> FloatArray:
        return (self._occurrences * weights @ self._occurrences.T).toarray()

    def _against(self, weights: FloatArray, amounts: FloatArray) -> FloatArray:
        """Solves (A diag(weights) A') x = amounts. Rows may repeat each other's condition."""
        curvature = self._curvature(weights)
        units = 1 / np.sqrt(curvature.diagonal())
        return units * np.linalg.lstsq(curvature * units * units[:, None], amounts * units, rcond=1e-15)[0]

    def _solved(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The values and their divisors A' l, by Newton's method on the multipliers."""
        weights = np.maximum(weights, _LEAST_WEIGHT * weights.sum())
        divisors = (self._occurrences @ (weights / self._copies) / self._sums) @ self._occurrences
        for _ in range(_NEWTON_STEPS):
            values = weights / divisors
            if np.abs(excess := self._occurrences @ values - self._sums).max() < 1e-14:
                break
            change = self._against(values / divisors, excess) @ self._occurrences
            divisors = divisors + change / max(1.0, 2 * (-change / divisors).max())  # no divisor falls by over half
        return weights / divisors, divisors

    @property
    def degrees_of_freedom(self) -> int:
        return self.size - int(np.linalg.matrix_rank(self._curvature(np.ones(self.size))))

    def normalised(self, weights: FloatArray, totals: FloatArray) -> FloatArray:
        if not np.isfinite(weights).all():  # an optimiser's wild step
            return np.full(weights.shape, np.nan)
        return self.settled(self._spread(self._solved(weights.take(self.sources))[0]))

    def encode(self, values: FloatArray) -> FloatArray:
        return super().encode(values * self.sharers)

    def pull(self, coordinates: FloatArray, values: FloatArray, gradient: FloatArray) -> FloatArray:
        own, divisors = self._solved(coordinates**2)
        slopes, weights = self.gathered(np.where(self.free, gradient, 0.0)), own / divisors
        through_sums = self._against(weights, self._occurrences @ (weights * slopes)) @ self._occurrences
        return 2 * coordinates * (slopes - through_sums) / divisors


class Update:
    """Gives an M-step its closed forms with the fit's constraints applied: a family states sums, and this divides."""

    def __init__(self, blocks: Mapping[str, Block], current: Mapping[str, FloatArray], prefix: str = "") -> None:
        self._blocks, self._current, self._prefix = blocks, current, prefix

    def within(self, name: str) -> Update:
        """The update of one part of an emission, whose parameters have this name before theirs."""
        return Update(self._blocks, self._current, f"{self._prefix}{name}.")

    def block(self, name: str) -> Block:
        return self._blocks[self._prefix + name]

    def precision(self, name: str, spread: FloatArray) -> Any:
        """States that share a location count by 1 / spread**2, here relative to the sharpest. Others count alike."""
        return (spread.min() / spread) ** 2 if self.block(name).is_shared else 1.0

    def ratio(
        self,
        name: str,
        numerator: FloatArray,
        denominator: FloatArray,
        then: Callable[[FloatArray], FloatArray] | None = None,
    ) -> FloatArray:
        """`then(numerator / denominator)`, with both pooled over shared entries. The denominator counts rows."""
        block = self._blocks[self._prefix + name]
        if block.pseudocounts is not None:
            # A rate's pseudocounts come with the exposure that its natural unit gives them; a probability's, with as
            # many failures.
            exposure = (1.0 if then is None else then(np.ones(()))) / block.parameter.scale if block.is_rate else 2.0
            numerator, denominator = numerator + block.pseudocounts, denominator + exposure * block.pseudocounts
        if block.is_shared:
            numerator, denominator = block.pooled(numerator), block.pooled(denominator)
        if _least(denominator) > _NO_WEIGHT:
            return block.settled(numerator / denominator if then is None else then(numerator / denominator))
        with np.errstate(all="ignore"):
            values = numerator / denominator if then is None else then(numerator / denominator)
        return block.settled(np.where(denominator > _NO_WEIGHT, values, self._current[self._prefix + name]))

    def law(self, name: str, counts: FloatArray) -> FloatArray:
        block = self._blocks[self._prefix + name]
        if block.pseudocounts is not None:
            counts = counts + block.pseudocounts
        if block.is_shared:
            counts = block.pooled(counts)
        if _least(totals := block.totals(counts)) <= _NO_WEIGHT:
            counts = np.where(totals > _NO_WEIGHT, counts, self._current[self._prefix + name])
            totals = block.totals(counts)
        return block.normalised(counts, totals)
