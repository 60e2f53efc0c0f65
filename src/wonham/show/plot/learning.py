"""The progress of a fit, and the criteria of a selection. Neither shows a state, so neither has colours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from wonham.common.arrays import FloatArray
from wonham.show.plot.picture import INK, MUTED, Picture, new_picture, styled, whole_ticks

_TITLES = {
    "bic": "BIC",
    "sequence_bic": "BIC by sequences",
    "aic": "AIC",
    "held_out": "held-out log-likelihood",
    "log_likelihood": "log-likelihood",
}


@styled()
def plot_history(log_likelihoods: FloatArray, reason: str, measure: str = "log-likelihood") -> Picture:
    """Draw the objective at each iteration, and its gain on a logarithmic scale."""
    picture = new_picture(3.2, f"The fit reached a {measure} of {log_likelihoods[-1]:,.3f}", reason)
    level, gain = picture.subplots(1, 2, sharex=True)
    iterations, gains = np.arange(len(log_likelihoods)), np.diff(log_likelihoods)
    style: dict[str, Any] = {"color": INK, "marker": "o", "markersize": 3 if len(iterations) <= 60 else 0}
    level.plot(iterations, log_likelihoods, **style)
    level.set(xlabel="iteration", ylabel=measure)
    level.ticklabel_format(axis="y", useOffset=False, style="plain")
    gain.plot(iterations[1:], np.log10(gains, out=np.full(len(gains), np.nan), where=gains > 0), **style)
    gain.set(xlabel="iteration", ylabel="gain in the iteration")
    low, high = gain.get_ylim()
    gain.set_ylim(np.floor(low), np.ceil(high))
    for axis in (level.xaxis, gain.yaxis):
        whole_ticks(axis)
    gain.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"{10.0**power:g}"))
    return picture


@styled()
def plot_selection(columns: Mapping[str, Sequence[Any]], criterion: str) -> Picture:
    """Draw the criteria against the number of states, from the columns of a selection's table."""
    states, best, has_note = np.array(columns["states"]), np.array(columns["best"]), np.array(columns["note"]) != ""
    decisive = criterion.replace("-", "_")
    picture = new_picture(3.5, f"The best number of states by {_TITLES[decisive]} is {states[best][0]}")
    panels = [
        ["sequence_bic" if "sequence_bic" in columns else "bic", "aic"],
        *([name] for name in ("held_out", "log_likelihood") if name in columns),
    ]
    for axes, names in zip(picture.subplots(1, len(panels), sharex=True), panels, strict=True):
        for name in names:
            values, colour = np.array(columns[name], float), MUTED if name == "aic" else INK
            axes.plot(states, values, "s--" if name == "aic" else "o-", color=colour, markersize=4, label=_TITLES[name])
            axes.plot(states[has_note], values[has_note], "x", color=INK, markersize=10)
            if name == decisive:
                axes.plot(states[best], values[best], "o", color=INK, markersize=13, fillstyle="none")
        title = "lower is better" if len(names) > 1 else _TITLES[names[0]]
        axes.set(xlabel="states", title=title)
        axes.margins(0.07)
        whole_ticks(axes.xaxis)
    keys = picture.axes[0].get_legend_handles_labels()[0]
    marks = {"best": "o", "not converged, collapsed or with unused states": "x" * bool(has_note.any())}
    for label, marker in marks.items():
        keys += [Line2D([], [], color=INK, marker=marker, ms=10, ls="", fillstyle="none", label=label)] * bool(marker)
    picture.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return picture
