import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insulens.system.csv_io import escape_formula, unescape_formula


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("=1+1", "'=1+1"), ("a;@b", "a;'@b"), ("T-101", "T-101"), ("'s", "'s"), (-3.5, -3.5)],
)
def test_escape_formula_changes_only_formulas(cell, expected):
    assert escape_formula(cell) == expected


def test_escape_formula_handles_unicode_whitespace():
    assert escape_formula("\u00a0=1") == "'\u00a0=1"


@settings(derandomize=True, max_examples=300)
@given(st.text("=+-@';\t\n \"a", max_size=8))
def test_escape_formula_escapes_every_cell_and_round_trips(text):
    cells = re.split("[;\t\n]", escape_formula(text))
    assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in cells)
    assert unescape_formula(escape_formula(text)) == text
