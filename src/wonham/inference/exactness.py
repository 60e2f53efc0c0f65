"""The old calls, until their callers have moved to `refinement`."""

from typing import Any

from wonham.inference.refinement import refined

of_filter, of_posterior, of_best_path = "filtered", "smoothed", "path"
of_best_paths: Any = int


def suited(process: Any, data: Any, visits: Any = "smoothed", may_sum: bool = False) -> Any:
    if callable(visits):
        return refined(process, data, "path", paths=visits.args[0])
    return refined(process, data, visits, needs_paths=not may_sum)
