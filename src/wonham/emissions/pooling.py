"""Merging statistics, for the callers that do not yet ask the emission itself."""

from collections.abc import Sequence
from typing import Any

from wonham.emissions.base import Emission
from wonham.emissions.continuous_time.diffusion import Diffusion
from wonham.emissions.continuous_time.events import Events
from wonham.emissions.families.gaussian import Moments
from wonham.emissions.numerics import weighted_sum


def _diffusion(self: Emission, parts: Sequence[Any], weights: Sequence[float], keep_rows: bool = False) -> Any:
    rows, moments = zip(*parts, strict=True)
    return type(parts[0])(weighted_sum(rows, weights), Moments.merged(moments, weights))


def _events(self: Emission, parts: Sequence[Any], weights: Sequence[float], keep_rows: bool = False) -> Any:
    events, time, _ = zip(*parts, strict=True)
    busiest = max(parts, key=lambda part: part.events.sum())
    return busiest._replace(events=weighted_sum(events, weights), time=weighted_sum(time, weights))


_kind: Any
for _kind, _merge in (Diffusion, _diffusion), (Events, _events):
    if "merge" not in vars(_kind):
        _kind.merge, _kind.can_merge = _merge, True


def unpooled(emission: Emission, rows: bool = False) -> list[str]:
    return emission.unmergeable(rows)


def pooled(emission: Emission, parts: Sequence[Any], shares: Sequence[float], rows: bool = False) -> Any:
    return emission.merge(parts, shares, rows)


def unconditional(emission: Emission, statistics: Any) -> Emission:
    return emission.unconditional(statistics)
