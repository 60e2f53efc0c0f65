"""The family that a fit takes when none is named: Gaussian for measurements, and categorical for symbols."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.data import NOT_AVAILABLE, Ambiguous, Data, takes_positions
from wonham.emissions.combinators.zero_inflated import ZeroInflated
from wonham.emissions.families.categorical import Categorical
from wonham.emissions.families.gamma import Gamma
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.families.von_mises import VonMises

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_AMOUNT = re.compile(r"[-+(]?[$€£¥]? ?[-+]?\.?\d[\d.,' ]*([eE][-+]?\d+)?\s?[%$€£¥]?\)?")  # as in a spreadsheet
_DECIMAL_OR_CLOCK = re.compile(r"\b\d+[.,:]\d")
_BEGINS_WITH_A_NUMBER = re.compile(r"\W{0,3}\d")
_WORD = re.compile(r"\D{1,19}")

_FEW_CODES, _MOST_CODES = 6, 12  # the most whole numbers taken for codes: in general, and if they count from 0 or 1
_MOST_STRAYS = 3  # so few distinct texts among numbers probably mark gaps
_SHOWN = 1000  # how many values are enough to judge a channel by
_MOST_DISTINCT = 0.9  # the share of distinct values in an alphabet; 30 words of text have about 0.8, and more have less
_FEWEST_ROWS, _FEWEST_WORDS = 10, 30  # so many rows, or words, would repeat if they were symbols
_AS_SYMBOLS = "If the values are symbols, give emission=Categorical (--emission categorical)."


def default_family(data: Data) -> Any:
    """Choose one family for all the channels, or a mapping from each channel to its family."""
    if takes_positions(data.transform):
        return {"step": ZeroInflated.of(Gamma) if (data.values[:, 0] == 0).any() else Gamma, "angle": VonMises}
    families = {name: _family(data, channel) for channel, name in enumerate(data.columns or range(len(data.levels)))}
    first = next(iter(families.values()))
    return first if len(families) == 1 or all(family is Gaussian for family in families.values()) else families


def _family(data: Data, channel: int) -> Any:
    column, levels = data.values[:, channel], data.levels[channel]
    if levels is None:
        return Categorical if column.dtype == bool or _are_codes(column) else Gaussian
    counts = np.bincount(column.astype(np.intp), minlength=len(levels))[: len(levels)]
    present = np.flatnonzero(counts)
    values = [levels[code] for code in present[:: max(1, len(present) // _SHOWN)]]
    texts = list(map(str, values))
    # In a file "1" may be a number, unless the file is a corpus. In Python it is text.
    is_untyped = data.origin.file is not None and not data.origin.case_matters
    words = [value for value in values if isinstance(value, str)]
    if (is_untyped or (words and all(map(_is_gap, words)))) and (family := _for_numbers(texts, counts)):
        return family
    _refuse_spoilt_numbers(data, channel, texts)
    _refuse_measurements(data, channel, texts, len(present), int(counts.sum()))
    return Categorical


def _is_gap(text: str) -> bool:
    return text.casefold() in NOT_AVAILABLE


def _are_codes(column: Array) -> bool:
    """Say whether these are a few neighbouring whole numbers that repeat, as on a die, and unlike 0, 120, 400."""
    for part in (column[:_SHOWN], column):  # The first rows rule out most measurements at no cost.
        values = np.unique(part[part == part])
        if len(values) > _MOST_CODES or not np.isfinite(values).all() or (values % 1).any():
            return False
    if not 2 <= len(values) < np.count_nonzero(column == column):
        return False
    are_neighbours = float(values[-1]) - float(values[0]) + 1 < 2 * len(values)
    return are_neighbours and (len(values) <= _FEW_CODES or values[0] in (0, 1))


def _for_numbers(texts: list[str], counts: Array) -> Any:
    """Choose the family for text that spells numbers and gaps, such as "3" and "NA". Return None for other text."""
    numbers = [text for text in texts if not _is_gap(text)]
    if not numbers or not all(map(_NUMBER.fullmatch, numbers)):
        return None
    is_padded = len(texts) == len(numbers) <= _MOST_CODES and any(re.match(r"0\d+$", text) for text in numbers)  # 007
    if not is_padded and not _are_codes(np.array(numbers, float).repeat(2 if counts.max() > 1 else 1)):
        return Gaussian
    if len(numbers) == len(texts):
        return Categorical
    return Categorical.of(symbols=sorted({int(float(text)) for text in numbers}))


def _refuse_spoilt_numbers(data: Data, channel: int, texts: list[str]) -> None:
    """Refuse numbers that a stray cell or a currency sign has left as text, since each would become a symbol."""
    if 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in texts) <= max(len(texts), 4):
        return
    levels = list(map(str, data.levels[channel] or ()))
    is_stray = np.array([not _NUMBER.fullmatch(text) and not _is_gap(text) for text in levels] + [False])
    if len(rows := np.flatnonzero(is_stray[codes := data.values[:, channel].astype(np.intp)])):
        gap = (
            "make it None or NaN if it is a gap"
            if data.origin.file is None
            else "name it as a gap with missing= (--missing)"
        )
        raise _refusal(
            data,
            channel,
            f"seems to hold numbers, but {levels[codes[rows[0]]]!r} at {data.place(rows[0])} is not a plain number. "
            f"Correct it, or {gap}.",
            strays=[levels[code] for code in np.unique(codes[rows])],
        )


def _refuse_measurements(data: Data, channel: int, texts: list[str], distinct: int, rows: int) -> None:
    """Refuse text that holds measurements or times, or that hardly ever repeats, since it is not an alphabet."""

    def most(test: Any) -> bool:
        return 2 * sum(bool(test(text)) for text in texts) > len(texts)

    are_words = most(_WORD.fullmatch)
    fewest = np.inf if are_words and data.has_labels else _FEWEST_WORDS if are_words else _FEWEST_ROWS
    never_repeats = rows >= fewest and distinct > _MOST_DISTINCT * rows
    # Digits alone may be codes, but a unit or an NA has turned numbers into text.
    were_numbers = distinct > _MOST_CODES and most(_BEGINS_WITH_A_NUMBER.match) and not all(map(str.isdecimal, texts))
    is_text_file = data.origin.file is not None and data.origin.unit == "line" and len(data.levels) == 1
    cells = " If these are several columns, give separator='space' (--separator)." * (is_text_file and " " in texts[0])
    if were_numbers or (distinct > 4 and most(_DECIMAL_OR_CLOCK.search)) or (never_repeats and most(_NUMBER.fullmatch)):
        raise _refusal(
            data,
            channel,
            f"holds numbers or times written as text, such as {texts[0]!r:.60}. Convert them to numbers, without "
            f"units, or observe other columns with columns= (--column).{cells}",
        )
    if never_repeats:
        lines = " If each line is several symbols, give format='words' or 'letters' (--data-format)."
        raise _refusal(
            data,
            channel,
            f"holds {distinct:,} different texts in {rows:,} rows, such as {texts[0]!r:.60}, so it is no alphabet. "
            f"Choose the observations with columns= (--column).{cells}{lines * is_text_file}",
        )


def _refusal(data: Data, channel: int, fault: str, strays: Sequence[str] = ()) -> Ambiguous:
    """Refuse a channel, and end with a call that works: its strays as gaps, the other columns, or it as symbols."""
    reason, roles = f"{_subject(data, channel)} {fault} {_AS_SYMBOLS}", data.roles
    if roles and data.origin.file and 0 < len(strays) <= _MOST_STRAYS and "missing=" not in roles.call:
        return Ambiguous(reason, missing=strays).with_call(roles.call, roles.asked)
    if roles and data.columns and len(data.columns) > 1:
        # The earlier channels have passed, and numbers always do.
        kept = [name for at, name in enumerate(data.columns) if at < channel or data.levels[at] is None]
        return Ambiguous(reason, columns=kept or data.columns[1:]).with_call(roles.call, roles.asked)
    if len(data.levels) > 1:
        return Ambiguous(reason)
    return Ambiguous(reason, emission="categorical").with_call("wonham.fit(data, states", {})


def _subject(data: Data, channel: int) -> str:
    if data.columns:
        return f"Column {data.columns[channel]!r}"
    return f"Channel {channel}" if len(data.levels) > 1 else "The data"
