import unicodedata

import numpy as np
import pytest

from wonham.common.names import Names
from wonham.errors import ModelError


def names(*given):
    return Names(given, len(given), "state")


def test_default_names_count_from_zero():
    default = Names(None, 3, "state")
    assert (default.names, default.is_default, len(default), default.describe()) == ((0, 1, 2), True, 3, "0 to 2")
    assert names(0, 1).is_default
    assert not names(False, True).is_default


@pytest.mark.parametrize("given", [("晴", "雨"), (1, "a"), (True, 2), (False, True), (2**70, 1), (2**63, -1)])
def test_the_array_keeps_every_name_and_type(given):
    array = names(*given).array
    assert [(type(name), name) for name in array.tolist()] == [(type(name), name) for name in given]
    assert not array.flags.writeable


def test_numpy_scalars_become_python_ones():
    assert [type(name) for name in names(np.int64(4), np.str_("a"), np.True_).names] == [int, str, bool]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["a"], "2 states but 1 state names: 'a'"),
        (["a", "a"], "'a' is at both positions 0 and 1"),
        (["é", unicodedata.normalize("NFD", "é")], "both positions"),
        (["a", 1.5], "1.5 at position 1"),
        ("ab", "not 'ab'"),
        ({"a", "b"}, "in order"),
        (2, "not 2"),
    ],
)
def test_bad_names_are_refused(given, message):
    with pytest.raises(ModelError, match=message):
        Names(given, 2, "state")


def test_find_is_exact_but_for_number_type_and_unicode_form():
    known = names(2, "Müde")
    assert known.find(2.0) == 0
    assert known.find(unicodedata.normalize("NFD", "Müde")) == 1
    assert [known.find(value) for value in ("2", "müde", 2.5, [], None)] == [None] * 5


@pytest.mark.parametrize(
    ("given", "value", "index"),
    [
        ((0, 1), "1", 1),
        ((0, 1), "1.0", 1),
        (("0", "1"), 1.0, 1),
        ((False, True), "true", 1),
        (("A", "C"), "c", 1),
        (("a", "A"), "A", 1),
        (("ab", "AB"), "Ab", None),
        ((7, 8), "007", None),
        (("007", "008"), 7, None),
    ],
)
def test_loose_matches_are_unambiguous(given, value, index):
    assert names(*given).find(value, loosely=True) == index


def test_descriptions_are_short():
    assert names(1, 2, 3).describe() == "1 to 3"
    assert names(1, 3).describe() == "1, 3"
    assert names(*map(str, range(100))).describe().endswith("'11' and 88 more")
