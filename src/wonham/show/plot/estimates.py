"""Pictures of a fit's estimates with their confidence bands: against an input, and against time in a panel."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from wonham.common.names import Names
from wonham.errors import ModelError
from wonham.show.labels import colours, number, short
from wonham.show.plot.picture import FAINT, INK, Picture, named_ticks, new_picture, state_legend, styled

_MOST_PANELS, _IN_A_ROW = 16, 4
_BAND = 0.2  # its opacity
_TITLES = {"stationary": "stationary probability", "initial": "initial probability", "sojourn": "mean sojourn"}


def _grid(count: int, title: str, *notes: str, **shared: bool) -> tuple[Picture, list[Axes]]:
    if count > _MOST_PANELS:
        raise ModelError(f"This picture would have {count:,} panels, and the most is {_MOST_PANELS}.")
    rows = math.ceil(count / _IN_A_ROW)
    picture = new_picture(1.1 + 2.3 * rows, title, *notes)
    panels = list(picture.subplots(rows, math.ceil(count / rows), squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for spare in panels[count:]:
        spare.remove()
    return picture, panels[:count]


@styled()
def plot_effect(effect: Any, states: Names) -> Picture:
    """Draw an `Effect`: lines with bands over a measurement, and points with bars over levels."""
    name, against = short(_TITLES.get(effect.quantity, effect.quantity), 40), short(effect.against)
    held = ", ".join(
        f"{short(key)} = {number(at) if isinstance(at, float) else short(at)}" for key, at in effect.held.items()
    )
    shown = np.flatnonzero(~np.isnan(effect.estimate).all(axis=(0, 2)))
    title = f"{name[:1].upper()}{name[1:]}" if effect.quantity in ("transition", *_TITLES) else name
    picture, panels = _grid(max(1, len(shown)), f"{title} against {against}, with 95% limits", held)
    lines = effect.estimate.shape[2]
    for axes, panel in zip(panels, shown, strict=False):
        for line, colour in enumerate(colours(lines) if effect.by_state else [INK]):
            estimate, lower, upper = (array[:, panel, line] for array in (effect.estimate, effect.lower, effect.upper))
            if effect.is_continuous:
                axes.fill_between(effect.points, lower, upper, color=colour, alpha=_BAND, linewidth=0)
                axes.plot(effect.points, estimate, color=colour)
            else:
                places = np.arange(len(estimate)) + 0.4 * ((line + 0.5) / lines - 0.5)
                axes.vlines(places, lower, upper, color=colour)
                axes.plot(places, estimate, "o", color=colour, markersize=4)
        if not effect.is_continuous:
            levels = [f"{point:g}" if isinstance(point, float) else point for point in effect.points]
            named_ticks(axes, np.arange(len(levels)), levels, 7.5 / min(len(panels), _IN_A_ROW) / len(levels))
            axes.set_xlim(-0.5, len(levels) - 0.5)
        axes.set(xlabel=against, title=short(effect.panels[panel], 32))
    panels[0].set_ylabel("to each state" if effect.quantity == "transition" else name)
    if effect.by_state:
        state_legend(picture, states)
    return picture


@styled()
def plot_prevalence(columns: Mapping[str, Any], states: Names, unit: str | None) -> Picture:
    """Draw the observed and the expected share of the subjects in each state, from the columns of a prevalence."""
    picture, panels = _grid(len(states), "The share of the subjects in each state", sharey=True)
    times, counts = columns["time"][:: len(states)], np.where(columns["at_risk"] > 0, columns["at_risk"], np.nan)
    observed, expected, lower, upper = (
        (columns[name] / counts).reshape(len(times), -1).T for name in ("observed", "expected", "lower", "upper")
    )
    for state, (axes, colour) in enumerate(zip(panels, colours(len(states)), strict=True)):
        axes.fill_between(times, lower[state], upper[state], color=colour, alpha=_BAND, linewidth=0)
        axes.plot(times, expected[state], color=colour)
        axes.plot(times, observed[state], "o", color=INK, markersize=2.5)
        axes.set(title=short(states.names[state]), xlabel=f"{unit or 'time'}{'s' * bool(unit)} since the first row")
    keys = [
        Line2D([], [], color=INK, marker="o", markersize=2.5, linestyle="", label="observed"),
        Line2D([], [], color=INK, label="expected"),
        Patch(color=FAINT, label="95% limits of the expected"),
    ]
    picture.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return picture
