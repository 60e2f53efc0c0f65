"""`variational` and `gibbs`: from data to a posterior."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray, frozen
from wonham.common.names import Name
from wonham.data import Data, as_data, count_inputs
from wonham.emissions import Emission
from wonham.errors import DataError, ModelError
from wonham.fitting import initial_process
from wonham.inference import Process, nothing_reads, unread_inputs
from wonham.learn.bayes.ascent import Ascent, Pruning
from wonham.learn.bayes.belief import Belief, conjugate_of, renumbered
from wonham.learn.bayes.diagnostics import FEWEST_DRAWS
from wonham.learn.bayes.results import GibbsFit, VariationalFit
from wonham.learn.bayes.sampler import Relabelling, Sampler
from wonham.learn.bayes.study import Study, process_at
from wonham.learn.climbing import Reason
from wonham.learn.progress import Progress
from wonham.model import HMM
from wonham.parameters import MAX_ITERATIONS, Seed, Values, checked_limits, flag, generator, most_rows, whole_number

MOST_CHAINS = 1000
_MOST_REPEATED_ROWS = 10**8


def variational(
    data: Any,
    states: int | Iterable[Name] | None = None,
    emission: Any = None,
    *,
    priors: Mapping[str, Any] | Belief | None = None,
    prune: bool = True,
    order_by: str | None = None,
    start: HMM | None = None,
    effort: float = 1,
    seed: Seed = 0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = 1e-6,
) -> VariationalFit:
    """Approximate the posterior by variational Bayes, and take away the states that the data does not need.

    `states`, `emission` and `order_by` are as for `fit`, and `states` is the most to keep. `priors` may have the keys
    "initial", "transition" and "emission"; what it leaves out is weak. A `start` takes the place of `states`,
    `emission` and the search.
    """
    form, data = _form(data, states, emission, start, order_by)
    prune = flag(prune, "prune")
    (iterations, gain), random = checked_limits(max_iterations, tolerance), generator(seed)
    with Progress(hint="") as progress:
        whole = Study.of(form, data, priors, progress)
        if order_by is not None:
            whole.asked_entries(order_by)
        search = (lambda study: study.searched(effort, random)) if start is None else None
        pruning = Pruning(Ascent.from_values(whole, search(whole) if search else whole.own_values()), iterations)
        try:
            if prune:
                pruning.run(search)
            pruning.best.run(iterations, gain)
        except KeyboardInterrupt:
            pruning.best.reason = Reason.INTERRUPTED

    best = pruning.best
    study, (posterior, counts, _) = best.study, best.step
    order, note = study.ranked(posterior.estimate(), order_by) if start is None else (np.arange(study.states), "")
    form, posterior = study.form, posterior.taking(order)
    if start is None and whole.form.states.is_default and [len(group) for group in whole.alike] == [whole.states]:
        form = whole.taking(np.arange(study.states)).form  # the numbers meant nothing, so leave no gaps in them
    return VariationalFit(
        model=_model(study, process_at(form, posterior.estimate()), priors),
        prior=study.prior.frozen(),
        posterior=posterior.frozen(),
        history=frozen(np.array(best.history)),
        reason=str(best.reason),
        n_pruned=whole.states - study.states,
        _shares=counts.occupancy[order] / counts.occupancy.sum(),
        _note=note,
    )


def gibbs(
    data: Any,
    states: int | Iterable[Name] | None = None,
    emission: Any = None,
    *,
    priors: Mapping[str, Any] | Belief | None = None,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    thin: int = 1,
    order_by: str | None = None,
    start: HMM | None = None,
    effort: float = 1,
    seed: Seed = 0,
) -> GibbsFit:
    """Draw from the posterior. Each chain discards `warmup` sweeps, then keeps every `thin`-th until it has `draws`.

    The other arguments are those of `variational`. Each chain sets out from a search of its own, or from `start`.
    """
    form, data = _form(data, states, emission, start, order_by)
    randoms = generator(seed).spawn(whole_number(chains, "chains", 1, MOST_CHAINS))
    warmup, thin = whole_number(warmup, "warmup", 0, 10**9), whole_number(thin, "thin", 1, 10**9)
    with Progress("Sampling", hint="") as progress:
        study = Study.of(form, _repeated(data), priors, progress)
        if order_by is not None:
            study.asked_entries(order_by)
        shapes = {path: own.shape for path, own in study.prior.estimate().items()}
        size = len(randoms) * sum(int(np.prod(shape)) for shape in shapes.values())
        draws = whole_number(draws, "draws", FEWEST_DRAWS, most_rows(size))

        starts = [study.searched(effort, random) if start is None else study.own_values() for random in randoms]
        relabelling = Relabelling(study, max(starts, key=lambda values: study.counts_at(values).log_total))
        samplers = [Sampler(study, values, random) for values, random in zip(starts, randoms, strict=True)]
        kept = {path: np.empty((len(samplers), draws, *shape)) for path, shape in shapes.items()}
        done, rows = _fill(kept, samplers, relabelling, warmup, thin)

    kept = {path: own[:, :done] for path, own in kept.items()}
    means = {path: own.mean(axis=(0, 1)) for path, own in kept.items()}
    order, note = study.ranked(means, order_by) if start is None else (np.arange(study.states), "")
    return GibbsFit(
        model=_model(study, process_at(study.form, renumbered(means, order)), priors),
        prior=study.prior.frozen(),
        draws={path: frozen(own) for path, own in renumbered(kept, order, leading=2).items()},
        interrupted=done < draws,
        _shares=rows[order] / rows.sum(),
        _data=data,
        _note=note,
    )


def _model(study: Study, process: Process, priors: Any) -> HMM:
    """A start that has a prior of the user's keeps its posterior mean."""
    has_prior = isinstance(priors, Belief) or "initial" in (priors or ())
    return HMM._of(process if has_prior else study.for_new_data(process))


def _fill(
    kept: Values, samplers: list[Sampler], relabelling: Relabelling, warmup: int, thin: int
) -> tuple[int, FloatArray]:
    """The chains take turns, so that an interruption leaves them equally long.

    Returns that length, and how many rows the draws' paths put in each state.
    """
    _, draws, states = kept["initial"].shape
    rows = np.zeros(states)
    for draw in range(draws):
        try:
            for chain, sampler in enumerate(samplers):
                for _ in range(thin if draw else warmup + thin):
                    path = sampler.sweep()
                order = relabelling.order(path)
                rows += np.bincount(path, minlength=states)[order]
                for key, own in renumbered(sampler.values, order).items():
                    kept[key][chain, draw] = own
        except KeyboardInterrupt:
            if draw < FEWEST_DRAWS:
                raise
            return draw, rows
    return draws, rows


def _form(data: Any, states: Any, emission: Any, start: Any, order_by: Any) -> tuple[Process, Data]:
    data = as_data(data).copy()
    if start is None:
        kind = Emission.named(emission) if isinstance(emission, str) else getattr(emission, "kind", emission)
        if isinstance(kind, type):
            conjugate_of(kind)  # before the family finds fault with its options or with the data
        process = initial_process(data, states, emission)
    elif not isinstance(start, HMM):
        raise ModelError(f"start must be an HMM, such as a fit's model, not {start!r:.60}.")
    elif states is not None or emission is not None:
        raise ModelError("A start has its own states and emission; leave out states= and emission=.")
    elif order_by is not None:
        raise ModelError("A start keeps the order of its own states; leave out order_by=.")
    else:
        return start._process.remembering(data := start._process.observed(data)), data
    if 0 < len(unread := unread_inputs(process, data)) == count_inputs(data):
        warnings.warn(nothing_reads(unread), stacklevel=3)
    return process, process.observed(data)


def _repeated(data: Data) -> Data:
    """A sequence of weight 2 is two sequences, each with a path of its own."""
    if (weights := data.weights) is None:
        return data
    if (broken := weights != np.round(weights)).any():
        raise DataError(
            f"The weight of sequence {broken.argmax()} is {weights[broken.argmax()]:.12g}. Gibbs sampling draws a path "
            "for each copy of a sequence, so it needs whole weights; variational takes any."
        )
    if (rows := weights @ np.maximum(data.lengths, 1)) > _MOST_REPEATED_ROWS:
        raise DataError(
            f"The weights make {rows:.3g} rows, and Gibbs sampling repeats at most {_MOST_REPEATED_ROWS:,}."
        )
    if not rows:
        return data
    return data.take(np.repeat(np.arange(data.n_sequences), weights.astype(np.int64))).replaced(weights=None)
