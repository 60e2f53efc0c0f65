"""Every kind of emission and chain, against every one of its paths, with `fixed`, `shared` and `priors`.

The suite takes a few steps of each fit. With WONHAM_CAMPAIGN set, each must also reach an optimum of its restricted
likelihood.
"""

import os

import numpy as np
import pytest
from campaign import Trial, makes_no_sense
from campaign_chains import CHAINS
from campaign_emissions import EMISSIONS
from fitted import gradient_error

import wonham as wh
from wonham.parameters import COVARIANCE

TO_THE_TOP = bool(os.environ.get("WONHAM_CAMPAIGN"))
KINDS = [(emission, "rates" if makes_no_sense(emission, "fixed") else "fixed") for emission in EMISSIONS]
KINDS += [("gaussian", chain) for chain in CHAINS]
if not TO_THE_TOP:  # variances are slow to learn, so the suite has one emission and one chain with random intercepts
    KINDS = [kind for kind in KINDS if kind not in (("joint of formulas", "fixed"), ("gaussian", "rates by a formula"))]
REFUSALS = {
    "shared": "share whole rows|is sparse|zeros in different places",
    "tied": "cannot all sum to 1|a probability of zero",  # the latter for a symbol between equal cutpoints
    "priors": "a covariance|whose variance is learnt",
}


def trial_of(emission, chain):
    """The first with several states."""
    shapes = [[150, 80, 70]] if TO_THE_TOP else [[25, 15]]
    trial = next(one for seed in range(50) if (one := Trial(emission, chain, seed, shapes)).states > 1)
    trial.has = set()
    return trial.draw()


class Estimates:
    """A fit's entries, by the labels that its summary prints."""

    def __init__(self, fit, at_start=False):
        self.fit, self.problem = fit, fit._objective
        self.values = self.problem.start() if at_start else fit._values

    def __getitem__(self, path):
        return np.concatenate([self.values[one.key].take(one.positions).ravel() for one in self.select(path)])

    def select(self, path):
        return self.problem.paths.select(path)

    def free_entries(self, path):
        """Whole matrices, for a covariance."""
        key, part = self.problem.paths.parts[path]
        block = self.problem.blocks[key]
        labels = [self.problem.paths.label(path, index) for index in np.argwhere(block.free[part]).tolist()]
        are_matrices = block.domain is COVARIANCE
        return list(dict.fromkeys(label.split(",")[0] + "]" for label in labels)) if are_matrices else labels


def restrictions(start, path):
    """Each with the keywords, and what must then be true of the estimates."""
    first, last = (entries := start.free_entries(path))[0], entries[-1]
    value = start[first].reshape(start.select(first)[0].shape) * 0.9
    yield "held", {"fixed": path}, lambda end: np.array_equal(end[path], start[path])
    yield "given", {"fixed": {first: value}}, lambda end: np.allclose(end[first], value.ravel(), 1e-12, 0)
    yield "shared", {"shared": path}, lambda end: shares(end, path)
    if first != last:
        yield "tied", {"shared": [[first, last]]}, lambda end: np.array_equal(end[first], end[last])
    target, width = value.flat[0], 1e-4 * abs(value.flat[0]) + 1e-7

    def is_drawn_in(end):
        return abs(end[first][0] - target) < (100 * width if TO_THE_TOP else abs(start[first][0] - target) + width)

    yield "priors", {"priors": {first: lambda x: -(((x - target) / width) ** 2) / 2}}, is_drawn_in


def shares(end, path):
    key, positions, *_ = end.select(path)[0]
    block = end.problem.blocks[key]
    moves = block.parameter.between_states and "probability" not in block.domain.description
    table = np.ma.masked_array(end.values[key], ~block.free).take(positions)
    table = table.reshape(len(table) ** 2 if moves else len(table), -1)
    return not np.ma.filled(table.max(axis=0) - table.min(axis=0), 0.0).any()


@pytest.mark.parametrize(("emission", "chain"), KINDS)
def test_every_restriction_is_honoured_or_refused(emission, chain):
    trial = trial_of(emission, chain)
    model, data = trial.model, trial.data
    start = Estimates(model.fit(data, max_iterations=0), at_start=True)
    for path in filter(start.free_entries, start.problem.paths.parts):
        for name, keywords, holds in restrictions(start, path):
            try:
                fit = model.fit(data, max_iterations=2000 if TO_THE_TOP else 3, **keywords)
            except (wh.ModelError, wh.DataError) as error:
                with pytest.raises(type(error), match=REFUSALS.get(name, "it must not be refused")):
                    raise error
                continue
            assert holds(Estimates(fit)), keywords
            if not fit.random_std:  # or else it is the marginal one
                assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data), rel=1e-9), keywords
            if name == "tied":
                assert gradient_error(model, data, directions=2, **keywords) < 1e-4, keywords
            if TO_THE_TOP and name != "priors" and fit.converged and not fit.collapsed_states:
                fixed = {"initial": None} | (keywords["fixed"] if name == "given" else {})
                again = keywords | {"fixed": [fixed, *([path] if name == "held" else [])]}
                assert fit.model.fit(data, method="quasi-newton", **again).log_likelihood < fit.log_likelihood + 0.01, (
                    keywords
                )
