"""RegexFullMatch beside Python's own expressions."""

import re

import numpy as np
import pytest
from one_node import Case, assert_matches, strings


@pytest.mark.parametrize(
    "pattern",
    [
        "a|b*|",
        "(ab?){2,3}c?",
        r"[^\d\s]+?",
        r"(?i)[a-b]+C?",
        r"(?:a*)*b{2,}",
        r"\w+\b.\B.?",
        r"[]\x41-]{1}a{,",
        "(?s:.).é?",
    ],
)
def test_regular_expressions_match_as_pythons_do(upflow, tmp_path, pattern):
    letters = ["", "a", "b", "A", "c", "1", " ", "\n", "é", "]", "a{,"]
    texts = [x + y + z for x in letters for y in letters for z in letters]
    expected = np.array([re.fullmatch(pattern, text, re.ASCII) is not None for text in texts])
    assert expected.any()
    assert_matches(upflow, tmp_path, Case("RegexFullMatch", strings(texts), pattern=pattern), [expected])


def test_a_regular_expression_takes_long_text_without_backtracking(upflow, tmp_path):
    case = Case("RegexFullMatch", strings(["a" * 100_000, "a" * 100_000 + "b"]), pattern="(a+)+b")
    assert_matches(upflow, tmp_path, case, [np.array([False, True])])
