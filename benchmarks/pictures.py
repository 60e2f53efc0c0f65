"""A long series drawn with its states, against handing every point to Matplotlib."""

import io

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

import wonham as wh
from benchmarks.timing import best_times, duration, figure, table


def _every_point(times: np.ndarray, y: np.ndarray, laws: np.ndarray) -> None:
    with rc_context({"agg.path.chunksize": 10_000, "path.simplify_threshold": 1.0}):
        page = Figure((9, 4.3), layout="constrained")
        above, below = page.subplots(2, sharex=True)
        above.plot(times, y, linewidth=0.6)
        below.plot(times, laws, linewidth=0.6)
        page.savefig(io.BytesIO(), format="png", dpi=150)


def _row(model: wh.HMM, rows: int) -> list[str]:
    y, times = model.simulate(rows, seed=0).observations, np.datetime64("2020-01-01T00:00:00") + np.arange(rows)
    result = model.smooth(wh.Data(y, times=times))
    limits = result.plot().axes[0].dataLim
    assert (limits.y0, limits.y1) == (y.min(), y.max())
    calls = {"ours": lambda: result.plot().to_bytes(), "plain": lambda: _every_point(times, y, result.probabilities)}
    ours, plain = best_times(calls, budget=0).values()
    return [f"{rows:,}", duration(ours), duration(plain), f"{figure(plain / ours)}x"]


def run(sizes: tuple[int, ...] = (10**3, 10**5, 10**7)) -> str:
    model = wh.HMM(0.997 * np.eye(3) + 0.001, wh.Gaussian([0.0, 2.0, 4.0], 1.0))
    return table(["rows", "wonham", "plain Matplotlib", "speed-up"], [_row(model, rows) for rows in sizes])
