import pytest

from insulens.inspection.aggregation.severities import (
    DefectFacts,
    build_default_table,
    read_severity_table,
)
from insulens.inspection.towers.register import Tower
from insulens.system.csv_io import write_csv
from insulens.system.errors import InsulensError

RULES = """Policy 7

Class;Fraction lost;Discs lost;Voltage (kV);Priority;Due days;Note
Flashover mark;;;;P3;365.0;cosmetic
string_drop;0,25;;;P1;7;
STRING_DROP;;2;>=220;p1;7;
*;;;;P2;90 days;
"""
TOWERS = {x: Tower("T", "", 0, 0, {"VOLTAGE": f"{x} kV"}) for x in (110, 220)}


def read_text_table(directory, text):
    (directory / "rules.csv").write_text(text, encoding="utf-8")
    return read_severity_table(directory / "rules.csv")


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (DefectFacts("string_drop", 2, 8), ("P1", 0, 7)),
        (DefectFacts("string_drop", 2, 14, TOWERS[220]), ("P1", 0, 7)),
        (DefectFacts("string_drop", 2, 14, TOWERS[110]), ("P2", 1, 90)),
        (DefectFacts("string_drop", 1, None, TOWERS[220]), ("P2", 1, 90)),
        (DefectFacts("flashover", 5, 8), ("P3", 2, 365)),
    ],
)
def test_first_matching_rule_applies_before_and_after_rewriting(tmp_path, facts, expected):
    table = read_text_table(tmp_path, RULES)
    table.validate_columns(list(TOWERS.values()))
    write_csv(tmp_path / "copy.csv", table.to_rows(), byte_order_mark=True)
    assert table.rate_defect(facts) == expected
    assert read_severity_table(tmp_path / "copy.csv").rate_defect(facts) == expected


@pytest.mark.parametrize(
    ("lost_count", "disc_count", "expected"),
    [
        (1, 14, "medium"),
        (1, 9, "high"),
        (2, 8, "critical"),
        (1, None, "high"),
        (2, None, "critical"),
    ],
)
def test_default_rules_rank_by_fraction_lost(lost_count, disc_count, expected):
    facts = DefectFacts("string_drop", lost_count, disc_count)
    assert build_default_table().rate_defect(facts).level == expected


def test_two_column_table_keeps_class_defaults_and_ignores_remarks(tmp_path):
    table = read_text_table(tmp_path, "class,severity,owner\nbreakage,Low,line crew\n")
    table.validate_columns(None)
    levels = [table.rate_defect(DefectFacts(x)).level for x in ("breakage", "string_drop", "rust")]
    assert levels == ["low", "critical", "high"]


def test_unmatched_defect_gets_most_severe_custom_level_unless_reviewer_sets_it(tmp_path):
    table = read_text_table(tmp_path, "class,severity,due_days\nrust,B,90\nbreakage,A,5\n")
    assert table.rate_defect(DefectFacts("flashover")) == ("A", 0, 5)
    assert table.rate_defect(DefectFacts("flashover"), "B") == ("B", 1, 90)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,severity\nbreakage,hihg", "line 2: 'hihg' is not a severity"),
        ("class,severity\nbreakage,low\nBreakage,high", "line 3: .* is both low and high"),
        ("class,severity,due_days\nbreakage,P1,2 weeks", "due_days is '2 weeks'"),
        ("class,severity,fraction_lost\nbreakage,low,25", "write 25% or 0.25"),
        ("class,severity,discs_lost\nbreakage,low,many", "'many' is not a number"),
        ("class,severity,voltge\nbreakage,low,>=220", "'voltge' is not in the tower register"),
        (
            "class,severity,due_days,zone\nbreakage,P1,7,coast",
            "'zone' is not in the tower register",
        ),
    ],
)
def test_invalid_table_raises_with_cause(tmp_path, text, message):
    with pytest.raises(InsulensError, match=message):
        read_text_table(tmp_path, text).validate_columns(list(TOWERS.values()))
