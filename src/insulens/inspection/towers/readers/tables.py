"""Registers in CSV files and workbooks, which may have titles above the header."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from insulens.inspection.towers.readers.layer import Layer, RegisterRow, format_cell
from insulens.system.csv_io import DELIMITERS, iterate_rows
from insulens.system.errors import InsulensError
from insulens.system.filesystem import read_utf8_text

logger = logging.getLogger(__name__)

type HeaderScorer = Callable[[Sequence[str]], int]
"""Returns how many of the required columns a row names."""
type NumberedRow = tuple[int, list[str]]
_MAX_TITLE_ROW_COUNT = 200
_EPSG_PATTERN = re.compile(r"\bEPSG\W{0,3}(\d{4,6})\b", re.IGNORECASE)


def read_csv_layer(path: Path, score_header: HeaderScorer) -> Layer:
    """Read a CSV file with the delimiter that gives the best header."""
    text = read_utf8_text(path)

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        rows: list[NumberedRow] = []
        with suppress(InsulensError):
            rows.extend(islice(iterate_rows(path, text, delimiter), _MAX_TITLE_ROW_COUNT))
        return max((_score_row(cells, score_header) for _, cells in rows), default=(0, 0))

    rows = list(iterate_rows(path, text, max(DELIMITERS, key=score_delimiter)))
    layer = _build_table_layer("", rows, "line {}", score_header)
    for line, cells in rows[len(rows) - len(layer.rows) :]:
        if any(cells[len(layer.headings) :]):
            raise InsulensError(
                f"{path}, line {line}: more cells than headings: "
                "put quotation marks around any value that contains the delimiter"
            )
    return layer


def read_workbook_layers(path: Path, score_header: HeaderScorer) -> list[Layer]:
    """Read each visible sheet of an XLSX, XLSM, XLSB, XLS or ODS workbook."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for sheet in workbook.sheets_metadata:
            if sheet.visible != SheetVisibleEnum.Visible:
                logger.warning("%s: the hidden sheet %r is not read", path, sheet.name)
        return [
            _build_table_layer(
                sheet.name,
                list(_iterate_sheet_rows(workbook, sheet.name, path.suffix.lower() != ".ods")),
                f"sheet {sheet.name!r}".replace("{", "{{").replace("}", "}}") + ", row {}",
                score_header,
            )
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise InsulensError(
            f"{path} is not a readable workbook ({error}): save it as XLSX, without a password"
        ) from None


def _iterate_sheet_rows(workbook: Any, name: str, load_merged_cells: bool) -> Iterator[NumberedRow]:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=load_merged_cells)
    rows = [list(map(format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A merged cell has its value only in the first row, but it applies to all of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if load_merged_cells else ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return ((number, cells) for number, cells in enumerate(rows, 1) if any(cells))


def _score_row(cells: list[str], score_header: HeaderScorer) -> tuple[int, int]:
    role_count = score_header(cells)
    word_count = sum(cell[:1].isalpha() for cell in cells)
    # A single known word may be a title or a value, so then the row with most words is the header.
    return role_count if role_count > 1 else 0, word_count if role_count < 3 else 0


def _build_table_layer(
    name: str, rows: list[NumberedRow], location_format: str, score_header: HeaderScorer
) -> Layer:
    scores = [_score_row(cells, score_header) for _, cells in rows[:_MAX_TITLE_ROW_COUNT]]
    if not scores:
        return Layer(name, [], [])
    header_index = scores.index(max(scores))
    header = rows[header_index][1]
    data_rows = [(number, cells) for number, cells in rows[header_index + 1 :] if cells != header]
    headings = _make_headings_unique(header)
    title_text = " ".join(cell for _, cells in rows[: header_index + 1] for cell in cells)
    epsg_codes = set(_EPSG_PATTERN.findall(title_text))
    return Layer(
        name,
        headings,
        [
            RegisterRow(location_format.format(number), dict(zip(headings, cells, strict=False)))
            for number, cells in data_rows
        ],
        crs=f"EPSG:{epsg_codes.pop()}" if len(epsg_codes) == 1 else None,
    )


def _make_headings_unique(header: Iterable[str]) -> list[str]:
    headings: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        heading = " ".join(cell.split())
        is_unique = heading and heading not in headings
        headings[heading if is_unique else f"{heading} (column {number})".lstrip()] = None
    return list(headings)
