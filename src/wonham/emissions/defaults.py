"""The family that a fit takes when none is named."""

import re
from typing import Any

import numpy as np

from wonham.data import Data
from wonham.emissions.families.categorical import Categorical
from wonham.emissions.families.gaussian import Gaussian
from wonham.errors import DataError

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_AMOUNT = re.compile(r"[-+(]?[$€£¥]? ?[-+]?\.?\d[\d.,' ]*([eE][-+]?\d+)?\s?[%$€£¥]?\)?")  # as a spreadsheet shows one


def _refuse_spoilt_numbers(data: Data, channel: int) -> None:
    """One stray cell, or a currency sign, leaves a column of numbers as text. Each number would become a symbol."""
    texts = list(map(str, data.levels[channel] or ()))
    if 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in texts) <= max(len(texts), 4):
        return
    is_stray = np.array([not _NUMBER.fullmatch(text) for text in texts] + [False])
    if len(rows := np.flatnonzero(is_stray[codes := data.values[:, channel].astype(np.intp)])):
        column = f"Column {data.columns[channel]!r}" if data.columns else "The data"
        raise DataError(
            f"{column} seems to hold numbers, but {texts[codes[rows[0]]]!r} at {data.place(rows[0])} is not a plain "
            "number. Correct it, or name it as a gap when reading, with missing= (--missing). "
            "If the values are symbols, give emission=Categorical (--emission categorical)."
        )


def default_family(data: Data) -> Any:
    def family(channel: int) -> Any:
        _refuse_spoilt_numbers(data, channel)
        return Gaussian if data.levels[channel] is None and data.values.dtype != bool else Categorical

    families = {name: family(channel) for channel, name in enumerate(data.columns or range(len(data.levels)))}
    return family(0) if len(families) == 1 or set(families.values()) == {Gaussian} else families
