"""Random intercepts and smooths: their variances, and the other parameters, by the Laplace marginal likelihood.

Penalised coefficients u are independent normal, with a standard deviation for each term in each entry. With u at its
mode and H the negative Hessian there, the marginal log-likelihood is about

    log-likelihood - sum(u**2 / std**2) / 2 - sum(log(std)) - log(det(H)) / 2.

A few Fellner-Schall updates bring the variances near its maximum, and quasi-Newton steps with its gradient finish.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.optimize import minimize

from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.common.pickling import Pickled
from wonham.data import Data, NamedInput
from wonham.errors import ModelError
from wonham.learn.objective import Objective, Point, Settings
from wonham.learn.optimiser import Limits, OptimiserRun, Reason
from wonham.parameters import Block, Paths, Penalty, Values

_FIRST_STD, _LEAST_STD, _MOST_STD = 0.25, 1e-7, 1e3  # in the coefficients' units
_UPDATES, _SETTLED = 12, 0.1  # the most of Fellner and Schall's, and the change in log(std) at which they stop
_STEP, _LONG_STEP = 1e-3, 0.02  # standard errors, for second and for third derivatives
_FLAT = 2e-3  # the slope of the marginal likelihood at its maximum, in nats for each unit
_ROUGH = 1e-2  # nats
_WIDEST = 2.0  # of a coefficient's variance given the data, over its variance without
_MOST_DENSE = 1000  # penalised coefficients, apart from those of the id that tells sequences apart


class NormalPenalty(Pickled):
    """The prior of penalised coefficients: normal about 0, with a `std` for each."""

    _kind = "NormalPenalty"

    def __init__(self, std: FloatArray) -> None:
        self.std = std

    def __call__(self, values: FloatArray) -> FloatArray:
        return -0.5 * (values / self.std) ** 2

    def _document(self) -> dict[str, Any]:
        return {"std": self.std}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)


def _penalised(objective: Objective) -> Iterator[tuple[str, Block, Penalty]]:
    return ((key, at, at.parameter.penalty) for key, at in objective.blocks.items() if at.parameter.penalty)


def _with_penalties(settings: Settings, stds: Mapping[str, FloatArray]) -> Settings:
    priors = {path: at for path, at in (settings.priors or {}).items() if not isinstance(at, NormalPenalty)}
    return settings._replace(priors=priors | {key: NormalPenalty(std) for key, std in stds.items()})


def penalised(objective: Objective) -> Objective:
    """Return the objective with a first penalty on any random intercepts and smooths that have none yet."""
    priors, stds = objective.settings.priors or {}, {}
    for key, block, _ in _penalised(objective):
        prior, first = priors.get(key), np.broadcast_to(_FIRST_STD * block.parameter.scale, block.start.shape)
        stds[key] = prior.std if isinstance(prior, NormalPenalty) and prior.std.shape == first.shape else first
    if not stds:
        return objective
    bare = objective.under(_with_penalties(objective.settings, {}))
    if clashes := [key for key, *_ in bare.priors.densities if key in stds]:
        raise ModelError(f"{clashes[0]} has a normal prior whose variance is learnt, so it takes no other in priors=.")
    return objective.under(_with_penalties(objective.settings, stds))


def before_variances(objective: Objective, limits: Limits) -> Limits:
    """Return the limits of a run that `with_variances` will follow, which need only be rough if it has work to do."""
    return (limits[0], max(limits[1], _ROUGH)) if any(_penalised(objective)) else limits


def _variance_numbers(block: Block, penalty: Penalty) -> IntArray:
    """Number the variances of a block's coordinates: one for each term in each entry, and tied entries share it."""
    entries, columns = np.divmod(block.sources, len(penalty.of_column))
    return np.unique(entries * len(penalty.terms) + penalty.of_column[columns], return_inverse=True)[1]


def n_integrated(objective: Objective) -> int:
    """Return how many fewer parameters the marginal likelihood has than the objective: coefficients, less variances."""
    return sum(at.size - len(set(_variance_numbers(at, penalty).tolist())) for _, at, penalty in _penalised(objective))


def random_terms(objective: Objective, values: Values) -> tuple[Values, Values]:
    """Return each penalised term's coefficients and their standard deviations, under the keys that `Fit` describes."""
    effects, stds = {}, {}
    for key, block, penalty in _penalised(objective):
        std = np.where(block.free, (objective.settings.priors or {})[key].std, 0.0)
        main = next((at for at, name in enumerate(penalty.ids) if name is not None), 0)
        for at, term in enumerate(penalty.terms):
            path, columns = key.removesuffix(".random") + f" {term}" * (at != main), penalty.of_column == at
            effects[path], stds[path] = frozen(values[key][..., columns]), frozen(std[..., columns].max(axis=-1))
    return effects, stds


def _notes(objective: Objective) -> Iterator[str]:
    yield "The log-likelihood is the marginal one, by Laplace's method. Standard errors take the variances as known."
    for key, block, penalty in _penalised(objective):
        std, path = (objective.settings.priors or {})[key].std, key.removesuffix(".random")
        paths = Paths({path: block.parameter._replace(values=std[..., 0], labels=None)}, objective.process.states)
        for at, term in enumerate(penalty.terms):
            column = int(np.argmax(penalty.of_column == at))
            entries = np.argwhere(block.free[..., column]).tolist()
            if found := [f"{std[*index, column]:.3g} in {paths.label(path, index)}" for index in entries]:
                yield f"The standard deviation of {term} is {', '.join(found)}."


class _Whitening(NamedTuple):
    """A matrix V with V V' the inverse of H. The coefficients of different ids meet in H only through the dense ones.

    Its rows and columns are the (ids, slots) cells and then the dense coefficients.
    """

    blocks: FloatArray  # (ids, slots, slots)
    dense: FloatArray  # (cells + dense, dense)

    @classmethod
    def of(cls, blocks: FloatArray, columns: FloatArray) -> Self:
        """Factorise H from its diagonal blocks, and its columns for the dense coefficients."""
        (ids, slots, _), count = blocks.shape, columns.shape[1]
        roots, crosses = _inverse_root(blocks), columns[: ids * slots]
        solved = (roots @ roots.mT @ crosses.reshape(ids, slots, count)).reshape(crosses.shape)
        root = _inverse_root(columns[ids * slots :] - crosses.T @ solved)
        return cls(roots, np.vstack([-solved @ root, root]))

    def _in_blocks(self, blocks: FloatArray, vector: FloatArray) -> FloatArray:
        cells = math.prod(blocks.shape[:2])
        return (blocks @ vector[:cells].reshape(*blocks.shape[:2], 1)).ravel()

    def times(self, z: FloatArray) -> FloatArray:
        count = self.dense.shape[1]
        return np.append(self._in_blocks(self.blocks, z), np.zeros(count)) + self.dense @ z[len(z) - count :]

    def transposed_times(self, u: FloatArray) -> FloatArray:
        return np.append(self._in_blocks(self.blocks.mT, u), u @ self.dense)

    @property
    def variances(self) -> FloatArray:
        within = np.square(self.blocks).sum(axis=2).ravel()
        return np.append(within, np.zeros(self.dense.shape[1])) + np.square(self.dense).sum(axis=1)

    @property
    def log_determinant(self) -> float:
        corner = self.dense[len(self.dense) - self.dense.shape[1] :]
        return float(np.linalg.slogdet(self.blocks)[1].sum() + np.linalg.slogdet(corner)[1])


def _inverse_root(matrices: FloatArray) -> FloatArray:
    """Away from the mode a matrix may not be positive definite, so its eigenvalues count by their sizes."""
    units = 1 / np.sqrt(np.abs(matrices.diagonal(axis1=-2, axis2=-1)))[..., None]
    curvatures, axes = np.linalg.eigh((matrices + matrices.mT) / 2 * units * units.mT)
    return units * axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-10))[..., None, :]


def _maximise(measure: Callable[[FloatArray], tuple[float, FloatArray]], size: int, flat: float, most: int) -> bool:
    """Take L-BFGS steps from 0, and say whether a maximum was reached. `measure` must itself keep the best point."""
    values: list[float] = []

    def loss(step: FloatArray) -> tuple[float, FloatArray]:
        with np.errstate(all="ignore"):
            value, gradient = measure(step)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            return np.ptp(values or [0.0]) + 1e3, np.zeros(size)
        values.append(value)
        return values[0] - value, -gradient

    options = {"ftol": 0.0, "gtol": flat, "maxcor": 30, "maxiter": most, "maxls": 10}
    return bool(abs(minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", options=options).jac).max() < 20 * flat)


class _State(NamedTuple):
    x: FloatArray  # the parameter vector, and one more coordinate that stands for an empty cell
    point: Point
    gradient: FloatArray  # of the objective without the penalties


class _Laplace:
    """The marginal likelihood of an objective, and the point that it was last taken at."""

    was_unsound = False  # whether a step led to where the approximation fails

    def __init__(self, run: OptimiserRun) -> None:
        settings = run.objective.settings
        self.objective = objective = run.objective.under(_with_penalties(settings, {}))
        size, places = objective.vector.size, np.arange(objective.vector.size)
        self._group_of, first = np.full(size + 1, -1), np.ones(size + 1)
        for key, block, penalty in _penalised(objective):
            span = places[objective.vector.spans[key]]
            self._group_of[span] = self._group_of.max() + 1 + _variance_numbers(block, penalty)
            first[span] = ((settings.priors or {})[key].std / block.parameter.scale).take(block.sources)
        self._cells = _cells_by_id(objective)
        dense = np.setdiff1d(np.flatnonzero(self._group_of >= 0), self._cells)
        if len(dense) > _MOST_DENSE:
            raise ModelError(
                f"The model has {len(dense):,} penalised coefficients, and may have {_MOST_DENSE:,} apart from the "
                "random intercepts of one id that is constant within each sequence (by=)."
            )
        self._random, self._others = np.append(self._cells, dense), np.flatnonzero(self._group_of[:-1] < 0)
        self._groups, count = self._group_of[self._random], self._group_of.max() + 1
        self._counts = self._by_group(np.ones(len(self._random)))
        self.log_std = np.zeros(count)
        self.log_std[self._groups[self._groups >= 0]] = np.log(first[self._random[self._groups >= 0]])
        self.state = self._at(np.append(objective.vector.encode(run.point.values), 0.0))
        units = np.append(objective.information(run.point), 1.0) ** -0.5
        self._units = units[self._others]
        self._whitening = self._curvature(np.minimum(units[self._random], self._precisions**-0.5))

    def _by_group(self, amounts: FloatArray) -> FloatArray:
        return np.bincount(self._groups + 1, amounts, self._group_of.max() + 2)[1:]

    @property
    def _precisions(self) -> FloatArray:
        return np.append(np.exp(-2 * self.log_std), 1.0)[self._groups]

    def _at(self, x: FloatArray) -> _State:
        vector = self.objective.vector
        if not (point := self.objective.evaluate(vector.decode(x[:-1]))).objective > -math.inf:
            return _State(x, point, np.full(len(x), np.nan))
        return _State(x, point, np.append(vector.pull(x[:-1], point.values, self.objective.gradient(point)), 0.0))

    def _around(self, change: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradients with the penalised coefficients moved one way, and the other."""
        step = np.bincount(self._random, change, len(self.state.x))
        return self._at(self.state.x + step).gradient, self._at(self.state.x - step).gradient

    def _axes(self) -> Iterator[FloatArray]:
        """Yield a direction for each slot, in which all the ids move at once, and one for each dense coefficient."""
        slots, positions = self._cells.shape[1], np.arange(len(self._random))
        colours = np.where(
            positions < self._cells.size, positions % max(slots, 1), positions - self._cells.size + slots
        )
        return (1.0 * (colours == colour) for colour in range(colours.max() + 1))

    def _curvature(self, errors: FloatArray) -> _Whitening:
        """Find H by central differences of the gradient, given rough standard errors."""
        (ids, slots), steps, columns = self._cells.shape, _STEP * errors, []
        for axis in self._axes():
            above, below = self._around(axis * steps)
            columns.append((below - above)[self._random] / 2 + self._precisions * axis * steps)
        table, cells = np.nan_to_num(np.array(columns).T), ids * slots
        blocks = table[:cells, :slots].reshape(ids, slots, slots) / steps[:cells].reshape(ids, 1, slots)
        return _Whitening.of(blocks, table[:, slots:] / steps[cells:])

    def _penalised_value(self, state: _State) -> float:
        return state.point.objective - 0.5 * float(self._precisions @ state.x[self._random] ** 2)

    def _find_mode(self, flat: float, moves_others: bool) -> None:
        """Maximise the penalised objective from the present state, and take its curvature there."""
        start, whitening, count = self.state, self._whitening, len(self._random)

        def measure(step: FloatArray) -> tuple[float, FloatArray]:
            x = start.x + np.bincount(self._random, whitening.times(step[:count]), len(start.x))
            if moves_others:
                x[self._others] += step[count:] * self._units
            state = self._at(x) if step.any() else start
            if (value := self._penalised_value(state)) > self._penalised_value(self.state):
                self.state = state
            slopes = whitening.transposed_times(state.gradient[self._random] - self._precisions * x[self._random])
            return value, np.append(slopes, state.gradient[self._others] * self._units) if moves_others else slopes

        _maximise(measure, count + len(self._others) * moves_others, flat, 200)
        self._whitening = self._curvature(np.sqrt(whitening.variances))

    def update_variances(self) -> None:
        """Take Fellner-Schall steps: a variance is its coefficients' sum of squares over their effective number."""
        for _ in range(_UPDATES):
            self._find_mode(0.02, moves_others=True)
            effective = self._by_group(1 - self._precisions * self._whitening.variances)
            variances = self._by_group(self.state.x[self._random] ** 2) / np.maximum(effective, 1e-9)
            # A variance that falls at once to nothing could not come back.
            change = np.clip(np.log(variances + 1e-300) / 2 - self.log_std, -1, 1)
            self.log_std = np.clip(self.log_std + change, math.log(_LEAST_STD), math.log(_MOST_STD))
            if abs(change[effective > 0.01]).max(initial=0.0) < _SETTLED:
                return

    def value(self) -> float:
        """Move to the coefficients' mode, and return the marginal log-likelihood with any other priors."""
        self._find_mode(1e-5, moves_others=False)
        return self._penalised_value(self.state) - float(self._counts @ self.log_std) + self._whitening.log_determinant

    def _gradient(self) -> tuple[FloatArray, FloatArray]:
        """Return the gradient of `value` in the other parameters, and in the log standard deviations."""
        whitening, state, precisions = self._whitening, self.state, self._precisions
        # That of log(det(H)) / 2 is a sum of third derivatives, along the columns of V.
        of_determinant = np.zeros(len(state.x))
        for axis in self._axes():
            above, below = self._around(_LONG_STEP * whitening.times(axis))
            of_determinant -= (above + below - 2 * state.gradient) / (2 * _LONG_STEP**2)
        # The mode moves too, and takes the determinant with it.
        pulled = whitening.transposed_times(of_determinant[self._random])
        shift, length = whitening.times(pulled), _STEP / max(abs(pulled).max(), 1e-9)
        above, below = self._around(length * shift)
        of_others = state.gradient - of_determinant - (above - below) / (2 * length)
        u = state.x[self._random]
        return of_others[self._others], self._by_group(precisions * (u * (u - 2 * shift) + whitening.variances) - 1)

    def maximise(self, iterations: int) -> tuple[float, bool]:
        """Return the highest `value` found, at which this is left, and whether it is a maximum."""
        origin, log_std, count = self.state.x, self.log_std, len(self._others)
        units = np.maximum(self._by_group(1 - self._precisions * self._whitening.variances), 1.0) ** -0.5
        best = -math.inf, self.state, self.log_std, self._whitening

        def measure(step: FloatArray) -> tuple[float, FloatArray]:
            nonlocal best
            x, self._whitening = best[1].x.copy(), best[3]
            x[self._others] = origin[self._others] + step[:count] * self._units
            self.log_std = np.clip(log_std + step[count:] * units, math.log(_LEAST_STD), math.log(_MOST_STD))
            self.state = self._at(x)
            if not np.isfinite(self.state.gradient).all():
                return -math.inf, step
            value = self.value()
            # Where the mode is about to split in two, H is nearly singular and the approximation grows without limit.
            if best[0] > -math.inf and (self._precisions * self._whitening.variances).max() > _WIDEST:
                self.was_unsound = True
                return -math.inf, step
            if value > best[0]:
                best = value, self.state, self.log_std, self._whitening
            of_others, of_stds = self._gradient()
            return value, np.append(of_others * self._units, of_stds * units)

        try:
            is_flat = _maximise(measure, count + len(log_std), _FLAT, iterations)
        finally:
            value, self.state, self.log_std, self._whitening = best
        return value, is_flat

    def stds(self) -> Values:
        """Return the standard deviation of each penalised coefficient, in its own units."""
        of_coordinates, stds = np.append(np.exp(self.log_std), 1.0)[self._group_of[:-1]], {}
        for key, block, _ in _penalised(self.objective):
            found = np.append(of_coordinates[self.objective.vector.spans[key]], 1.0)
            stds[key] = found[block.numbers] * block.parameter.scale
        return stds


def _cells_by_id(objective: Objective) -> IntArray:
    """Return (ids, slots) coordinates, for the random intercepts of an id that is constant within each sequence.

    No sequence bears on two rows of it. Of several such ids it takes the one with most levels. An empty cell has the
    coordinate after the vector's last.
    """
    tables: dict[str, dict[str, list[int]]] = {}
    places, data = np.arange(objective.vector.size), objective.data
    for key, block, penalty in _penalised(objective) if not objective.vector.ties_parameters else ():
        labels, columns = block.parameter.labels or (), block.sources % len(penalty.of_column)
        for place, column in zip(places[objective.vector.spans[key]].tolist(), columns.tolist(), strict=True):
            if (name := penalty.ids[penalty.of_column[column]]) is not None:
                tables.setdefault(name, {}).setdefault(labels[column], []).append(place)
    nested = [table for name, table in tables.items() if isinstance(data, Data) and _is_nested(data, name)]
    rows = list(max(nested, key=len, default={}).values())
    slots = max(map(len, rows), default=0)
    return np.array([row + [len(places)] * (slots - len(row)) for row in rows], np.int64).reshape(len(rows), slots)


def _is_nested(data: Data, name: str) -> bool:
    codes, levels = NamedInput(data, name).coded(np.zeros(data.n_rows, bool))
    known = codes < len(levels)
    sequences, codes = np.repeat(np.arange(data.n_sequences), data.lengths)[known], codes[known]
    return not ((codes[1:] != codes[:-1]) & (sequences[1:] == sequences[:-1])).any()


def with_variances(run: OptimiserRun, limits: Limits) -> OptimiserRun:
    """Carry a run of a `penalised` objective on to the maximum of the marginal likelihood, if it has penalties."""
    if not any(block.size for _, block, _ in _penalised(run.objective)) or run.reason is Reason.INTERRUPTED:
        return run
    laplace, reason, value = _Laplace(run), Reason.INTERRUPTED, None
    with suppress(KeyboardInterrupt):
        if limits[0] > 0:
            laplace.update_variances()
            value, is_flat = laplace.maximise(limits[0])
            reason = Reason.CONVERGED if is_flat else Reason.STALLED if limits[0] > 100 else Reason.ITERATIONS
        else:
            reason = Reason.ITERATIONS
    value = laplace.value() if value is None else value
    point = laplace.state.point
    objective = run.objective.under(_with_penalties(run.objective.settings, laplace.stds()))
    final = OptimiserRun(objective, point.values)
    final.point = final.point._replace(log_likelihood=value - (point.objective - point.log_likelihood))
    final.history, final.reason = [final.point.log_likelihood], reason
    final.notes = [*run.notes, *_notes(objective)]
    if laplace.was_unsound and reason is Reason.STALLED:
        final.notes.append("Laplace's method fails near these estimates. Use fewer states or fewer random terms.")
    return final
