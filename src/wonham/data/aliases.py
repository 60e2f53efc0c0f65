"""The types of what users give as data."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries

    from wonham.data.core import Data

Observations: TypeAlias = Union[ArrayLike, Iterable[Any], "IntoDataFrame", "IntoSeries"]
"""One sequence: a list, an array, or a pandas, Polars or Arrow series or frame."""
DataLike: TypeAlias = Union["Data", Observations]
"""One sequence, or a `Data`."""
