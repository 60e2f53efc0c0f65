"""Timing calls side by side, and writing the results into the manual."""

import math
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from benchmarks.places import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"


def best_times(calls: Mapping[str, Callable[[], object]], budget: float = 0.15, rounds: int = 2) -> dict[str, float]:
    """The least seconds that each call took. They take turns, so that a busy moment hurts no one call alone."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            deadline, repeats = time.perf_counter() + budget / rounds, 1
            while True:
                start = time.perf_counter()
                for _ in range(repeats):
                    call()
                stop = time.perf_counter()
                best[name] = min(best[name], (stop - start) / repeats)
                if stop > deadline:
                    break
                repeats = max(1, int(1e-3 / best[name]))
    return best


def timed(call: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    """The seconds that one call took, and its result."""
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def geometric_mean(ratios: Iterable[float]) -> float:
    logs = [math.log(ratio) for ratio in ratios]
    return math.exp(sum(logs) / len(logs))


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.1f}"


def speed_up(ratio: float) -> str:
    return f"**{figure(ratio)}x**"


def summary(ratios: Mapping[str, float]) -> str:
    """Of the speed-ups in a table's cells, by their names."""
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"Geometric mean over {len(ratios)} cells: **{geometric_mean(ratios.values()):.1f}x**. "
        f"The worst cell is **{ratios[worst]:.1f}x** ({worst})."
    )


def duration(seconds: float) -> str:
    unit, scale = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= pair[1])
    return f"{figure(seconds / (scale or 1e-9))} {unit}"


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def publish(section: str, text: str) -> None:
    """Replace what stands between a section's two markers in the page."""
    start, stop = f"<!-- {section} -->", f"<!-- /{section} -->"
    page, found = re.subn(f"{start}.*{stop}", lambda _: f"{start}\n{text}\n{stop}", PAGE.read_text(), flags=re.DOTALL)
    if not found:
        raise LookupError(f"{PAGE} has no markers for {section}")
    PAGE.write_text(page)
