"""Atomic writers for CSV and JSON Lines, and the colors that all outputs share."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import msgspec

from insulens.inspection.reporting.rows import Row
from insulens.system.csv_io import write_csv
from insulens.system.filesystem import replace_atomically

_SEVERITY_COLORS = ("a4161a", "d9480f", "b7791f", "5c6b7a")
STATUS_COLORS = {
    "defect": "a4161a",
    "incomplete": "b7791f",
    "clear": "2b7a4b",
    "not_photographed": "5c6b7a",
}
"""Hexadecimal RGB."""


def build_severity_colors(levels: Sequence[str]) -> dict[str, str]:
    """Return the hexadecimal RGB of each of `levels`, whose first is the most severe."""
    last_index = len(_SEVERITY_COLORS) - 1
    return {level: _SEVERITY_COLORS[min(rank, last_index)] for rank, level in enumerate(levels)}


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Write the `columns` of `rows` as a CSV file for Excel."""
    cell_rows = (map(row.get, columns) for row in rows)
    write_csv(path, chain([columns], cell_rows), byte_order_mark=True)


def write_json_lines(path: Path, rows: Iterable[Row]) -> None:
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
