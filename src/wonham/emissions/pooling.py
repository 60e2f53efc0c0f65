"""Merging statistics, for the callers that do not yet ask the emission itself."""

from collections.abc import Sequence
from typing import Any

from wonham.emissions.base import Emission


def unpooled(emission: Emission, rows: bool = False) -> list[str]:
    return emission.unmergeable(rows)


def pooled(emission: Emission, parts: Sequence[Any], shares: Sequence[float], rows: bool = False) -> Any:
    return emission.merge(parts, shares, rows)


def unconditional(emission: Emission, statistics: Any) -> Emission:
    return emission.unconditional(statistics)
