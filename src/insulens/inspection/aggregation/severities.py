"""Severity rules: an editable CSV file whose first matching row gives a level and a due period."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from insulens.inspection.aggregation.display_labels import parse_label
from insulens.inspection.aggregation.severity_conditions import (
    Condition,
    parse_condition,
    parse_quantity,
)
from insulens.inspection.towers.register import Tower
from insulens.system.csv_io import Row, match_columns, read_table, unescape_formula
from insulens.system.errors import InsulensError

SEVERITIES_FILE_NAME = "severities.csv"
STANDARD_LEVELS = ("critical", "high", "medium", "low")
_CLASS_LEVELS = {"string_drop": "critical", "flashover": "medium"}
"""For a defect that no rule matches, if the levels are the standard ones. Any other is `high`."""
_REQUIRED_COLUMNS = {"class": ("label", "defect"), "severity": ("priority", "level")}
_OPTIONAL_COLUMNS = {
    "discs_lost": ("lost discs", "missing discs"),
    "fraction_lost": ("lost fraction", "percent lost"),
    "due_days": ("due", "days", "due in days"),
    "note": ("notes", "remark", "remarks", "comment", "comments", "description"),
}
_ANY_CLASS = "*"
_DAYS_PATTERN = re.compile(r"(\d{1,4})(?:[.,]0+)?\s*(?:d|days?)?", re.IGNORECASE)
_DEFAULT_ROWS = (
    ("string_drop", "", "25%", "critical", "7", "A quarter of the insulation is lost"),
    ("string_drop", "", "10%", "high", "30", ""),
    ("string_drop", "", "0%", "medium", "180", ""),
    ("string_drop", "2", "", "critical", "7", "The discs could not be counted"),
    ("string_drop", "", "", "high", "30", "The discs could not be counted"),
    ("flashover", "", "", "medium", "180", ""),
    (_ANY_CLASS, "", "", "high", "30", "Broken sheds, and any other class"),
)
_COLUMN_ORDER = ("class", "discs_lost", "fraction_lost", "severity", "due_days", "note")


class DefectFacts(NamedTuple):
    """What the conditions of a rule refer to."""

    label: str
    lost_count: int = 0
    """The missing discs of its string."""
    disc_count: int | None = None
    tower: Tower | None = None


class Rating(NamedTuple):
    level: str
    rank: int
    due_days: int | None


class Rule(NamedTuple):
    row: Row
    label: str
    """Case-folded."""
    level: str
    due_days: int | None
    lost_count: Condition | None
    lost_fraction: Condition | None
    register_conditions: dict[str, Condition]

    def matches_defect(self, facts: DefectFacts) -> bool:
        if self.label not in (_ANY_CLASS, parse_label(facts.label)):
            return False
        fraction = facts.lost_count / facts.disc_count if facts.disc_count else None
        if (self.lost_count and not self.lost_count.matches_value(facts.lost_count)) or (
            self.lost_fraction and not self.lost_fraction.matches_value(fraction)
        ):
            return False
        return all(
            condition.matches_value(_get_register_value(facts.tower, heading))
            for heading, condition in self.register_conditions.items()
        )


@dataclass(frozen=True)
class SeverityTable:
    """The rules of a severity file, in file order."""

    rules: tuple[Rule, ...]
    source: str = SEVERITIES_FILE_NAME

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The valid severities, the most severe first: custom levels are ordered by due period."""
        if all(rule.level in STANDARD_LEVELS for rule in self.rules):
            return STANDARD_LEVELS
        rules = sorted(self.rules, key=lambda x: math.inf if x.due_days is None else x.due_days)
        return tuple(dict.fromkeys(rule.level for rule in rules))

    @property
    def labels(self) -> set[str]:
        """The case-folded classes that the rules name."""
        return {rule.label for rule in self.rules} - {_ANY_CLASS}

    def rate_defect(self, facts: DefectFacts, reviewer_level: str | None = None) -> Rating:
        """Return the rating of the first rule that matches, or that of `reviewer_level`."""
        rule = next((rule for rule in self.rules if rule.matches_defect(facts)), None)
        if rule and reviewer_level in (None, rule.level):
            return Rating(rule.level, self.levels.index(rule.level), rule.due_days)
        level = reviewer_level or self.levels[0]
        if not reviewer_level and self.levels == STANDARD_LEVELS:
            level = _CLASS_LEVELS.get(facts.label.casefold(), "high")
        periods = [x.due_days for x in self.rules if x.level == level and x.due_days is not None]
        # A reviewer's level from another file is kept, and sorted first so that it is noticed.
        rank = self.levels.index(level) if level in self.levels else 0
        return Rating(level, rank, min(periods, default=None))

    def validate_columns(self, towers: Sequence[Tower] | None) -> None:
        """Raise `InsulensError` if a rule has a condition on a column that `towers` lack."""
        headings = list(dict.fromkeys(x for tower in towers or () for x in _list_columns(tower)))
        for rule in self.rules:
            for heading in rule.register_conditions:
                if not match_columns(headings, {heading: ()}):
                    hint = f"use one of {', '.join(headings)}" if towers else "add --towers FILE"
                    raise InsulensError(
                        f"{self.source}, line {rule.row.line}: the column {heading!r} is not in "
                        f"the tower register: {hint}, or rename the column to note"
                    )

    def to_rows(self) -> list[list[str]]:
        """Return the header and the rows of a file with the same rules."""
        records = [rule.row.cells | rule.row.other_cells for rule in self.rules]
        headings = dict.fromkeys([*_COLUMN_ORDER, *(heading for x in records for heading in x)])
        header = [x for x in headings if x in _REQUIRED_COLUMNS or any(y.get(x) for y in records)]
        return [header, *([unescape_formula(x.get(name, "")) for name in header] for x in records)]


def read_severity_table(path: Path) -> SeverityTable:
    """Read a CSV file with the columns `class` and `severity`, and optional conditions."""
    return _build_table(str(path), read_table(path, _REQUIRED_COLUMNS, _OPTIONAL_COLUMNS))


def build_default_table() -> SeverityTable:
    cells = (dict(zip(_COLUMN_ORDER, row, strict=True)) for row in _DEFAULT_ROWS)
    return _build_table(SEVERITIES_FILE_NAME, [Row(*pair) for pair in enumerate(cells, 2)])


def load_stored_severities(output_directory: Path) -> SeverityTable:
    """Return the table in `output_directory`, or the defaults if it has none."""
    path = output_directory / SEVERITIES_FILE_NAME
    return read_severity_table(path) if path.exists() else build_default_table()


def _list_columns(tower: Tower) -> dict[str, str]:
    return {"tower": tower.name, "line": tower.line} | tower.attributes


def _get_register_value(tower: Tower | None, heading: str) -> str | None:
    columns = _list_columns(tower) if tower else {}
    index = match_columns(list(columns), {heading: ()}).get(heading)
    return None if index is None else list(columns.values())[index]


def _build_table(source: str, rows: Iterable[Row]) -> SeverityTable:
    rows = list(rows)
    has_due_periods = any(row["due_days"] for row in rows)
    labels = {row["class"].casefold() for row in rows}
    # In a plain list of classes, a further column of text is a remark.
    is_class_list = len(labels) == len(rows) and not any(
        row["discs_lost"] or row["fraction_lost"] or has_due_periods for row in rows
    )
    rules: list[Rule] = []
    for row in rows:
        try:
            rule = _parse_rule(row, has_due_periods, is_class_list)
        except ValueError as error:
            raise InsulensError(f"{source}, line {row.line}: {error}") from None
        for earlier in rules:
            if earlier.level.casefold() == rule.level.casefold():
                rule = rule._replace(level=earlier.level)
            elif earlier.label == rule.label and earlier[4:] == rule[4:]:
                raise InsulensError(
                    f"{source}, line {row.line}: class {rule.label!r} is both {earlier.level} and "
                    f"{rule.level}: remove one of its rows"
                )
        rules.append(rule)
    return SeverityTable(tuple(rules), source)


def _parse_rule(row: Row, has_due_periods: bool, is_class_list: bool) -> Rule:
    def parse_cell(heading: str, text: str, default_symbol: str) -> Condition:
        try:
            return parse_condition(unescape_formula(text), default_symbol)
        except ValueError as error:
            raise ValueError(f"{heading}: {error}: write a value such as 2 or >=25%") from None

    label, level = parse_label(unescape_formula(row["class"])), unescape_formula(row["severity"])
    if not label:
        raise ValueError(f"the class is empty: add one, or {_ANY_CLASS} for every class")
    if level.casefold() in STANDARD_LEVELS:
        level = level.casefold()
    elif not (level and has_due_periods):
        raise ValueError(
            f"{level!r} is not a severity: use {', '.join(STANDARD_LEVELS)}, or add the column "
            "due_days, which ranks your own levels"
        )
    days = _DAYS_PATTERN.fullmatch(row["due_days"])
    if row["due_days"] and days is None:
        raise ValueError(f"due_days is {row['due_days']!r}: use a whole number of days")
    count, fraction = (
        parse_cell(name, row[name], ">=") if row[name] else None
        for name in ("discs_lost", "fraction_lost")
    )
    if fraction and not (isinstance(fraction.operand, float) and 0 <= fraction.operand <= 1):
        raise ValueError(f"fraction_lost is {row['fraction_lost']!r}: write 25% or 0.25")
    conditions = {
        heading: parse_cell(heading, text, "=")
        for heading, text in row.other_cells.items()
        if not is_class_list or parse_quantity(text.lstrip("'<>=≤≥! ")) is not None
    }
    return Rule(row, label, level, int(days[1]) if days else None, count, fraction, conditions)
