"""The old calls, until their callers have moved to `refinement`."""

from typing import Any

from wonham import engine
from wonham.inference.refinement import refined, solve_refined

Verb = Any
of_filter, of_posterior, of_best_path = "filtered", "smoothed", "path"
of_best_paths: Any = int


def suited(process: Any, data: Any, visits: Any = "smoothed", may_sum: bool = False) -> Any:
    if callable(visits):
        return refined(process, data, "path", paths=visits.args[0])
    return refined(process, data, visits, needs_paths=not may_sum)


def solved(process: Any, data: Any, verb: Any) -> Any:
    output: Any = "path" if verb is engine.best_path else "filtered" if verb is engine.filtered else "smoothed"
    process, (rows, totals) = solve_refined(process, data, output)
    return process, process, rows, totals
