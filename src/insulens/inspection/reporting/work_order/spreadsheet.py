"""work-order.xlsx: a sheet of defects with their pictures, and a sheet of towers."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from insulens.inspection.reporting.work_order.content import (
    DefectEntry,
    Location,
    TowerEntry,
    WorkOrder,
)

type Cell = str | float | date | Location | None

# Each heading, and the column's width in characters.
_DEFECT_COLUMNS = {
    "Tower": 14,
    "Picture": 19,
    "Defect": 16,
    "Location on tower": 26,
    "Severity": 11,
    "Due": 12,
    "Action": 24,
    "Review": 15,
    "Circuit": 10,
    "Phase": 9,
    "Comment": 34,
    "Map": 10,
    "Latitude": 12,
    "Longitude": 12,
    "Position source": 17,
    "Line": 14,
    "Views": 9,
    "History": 16,
    "Reviewer": 16,
    "Reviewed on": 14,
    "Photo": 26,
    "ID": 13,
}
_TOWER_COLUMNS = {
    "Tower": 14,
    "Line": 14,
    "Status": 17,
    "Defects listed": 16,
    "Not reviewed": 15,
    "Photos": 10,
    "To re-fly or check": 70,
    "Signed off": 24,
    "Map": 10,
    "Latitude": 12,
    "Longitude": 12,
}
_ATTRIBUTE_COLUMN_WIDTH = 18
_IMAGE_SCALE = 0.5
_DEFECT_ROW_PIXELS = 136
"""The height of a 256-pixel close-up at `_IMAGE_SCALE`, with a margin."""
_LINE_PIXELS, _MAX_ROW_PIXELS = 20, 540
_CELL_FORMAT = {
    "align": "left",
    "valign": "top",
    "text_wrap": True,
    "bottom": 1,
    "bottom_color": "#d0d5da",
}


def write_spreadsheet(path: Path, work_order: WorkOrder, image_directory: Path) -> None:
    """Write `work_order`, whose images are in `image_directory`, as an XLSX file."""
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as workbook:
        workbook.set_properties({"title": f"Work order {work_order.issue_date}"})
        writer = _WorksheetWriter(workbook, work_order.towers)
        writer.write_defects(work_order, image_directory)
        writer.write_towers(work_order.towers)
    path.write_bytes(buffer.getvalue())


class _WorksheetWriter:
    def __init__(self, workbook: Workbook, towers: list[TowerEntry]) -> None:
        self._workbook = workbook
        self._attribute_names = list(dict.fromkeys(x for tower in towers for x in tower.attributes))
        self._text_format = self._add_format()
        self._date_format = self._add_format(num_format="yyyy-mm-dd")
        self._link_format = self._add_format(font_color="#0b57d0", underline=1)

    def write_defects(self, work_order: WorkOrder, image_directory: Path) -> None:
        entries = [(tower, defect) for tower in work_order.towers for defect in tower.defects]
        rows = [(tower, _list_defect_cells(tower, defect)) for tower, defect in entries]
        worksheet = self._add_worksheet("Defects", _DEFECT_COLUMNS, rows, _DEFECT_ROW_PIXELS)
        image_column, severity_column, review_column = map(
            list(_DEFECT_COLUMNS).index, ("Picture", "Severity", "Review")
        )
        open_format = self._add_format(bold=True, bg_color="#ffe08a")
        severity_formats = {
            name: self._add_format(bold=True, font_color=f"#{color}")
            for name, color, _ in work_order.severity_counts
        }
        # With this position, an image is hidden when a filter hides its row.
        image_options: dict[str, object] = {"object_position": 1, "x_offset": 4, "y_offset": 4}
        image_options |= dict.fromkeys(("x_scale", "y_scale"), _IMAGE_SCALE)
        for row, (_, defect) in enumerate(entries, 1):
            severity_format = severity_formats[defect.severity]
            worksheet.write_string(row, severity_column, defect.severity, severity_format)
            if defect.is_open:
                worksheet.write_string(row, review_column, "NOT REVIEWED", open_format)
            if defect.close_up:
                options = image_options | {"description": defect.label}
                worksheet.insert_image(
                    row, image_column, image_directory / defect.close_up, options
                )

    def write_towers(self, towers: list[TowerEntry]) -> None:
        self._add_worksheet("Towers", _TOWER_COLUMNS, [(x, _list_tower_cells(x)) for x in towers])

    def _add_worksheet(
        self,
        name: str,
        columns: dict[str, int],
        rows: Sequence[tuple[TowerEntry, list[Cell]]],
        min_row_pixels: int = 0,
    ) -> Worksheet:
        """Add a sheet with `columns` and the register's columns, filters and a frozen header."""
        worksheet = self._workbook.add_worksheet(name)
        header_format = self._add_format(bold=True, bg_color="#e8ebee")
        attribute_columns = ((x, _ATTRIBUTE_COLUMN_WIDTH) for x in self._attribute_names)
        all_columns = [*columns.items(), *attribute_columns]
        for index, (heading, width) in enumerate(all_columns):
            worksheet.set_column(index, index, width)
            worksheet.write_string(0, index, heading, header_format)
        for row, (tower, cells) in enumerate(rows, 1):
            all_cells = [*cells, *map(tower.attributes.get, self._attribute_names)]
            self._write_row(worksheet, row, all_cells)
            line_count = max(
                _count_lines(cell, width)
                for cell, (_, width) in zip(all_cells, all_columns, strict=True)
                if isinstance(cell, str)
            )
            row_pixels = max(line_count * _LINE_PIXELS, min_row_pixels)
            worksheet.set_row_pixels(row, min(row_pixels, _MAX_ROW_PIXELS))
        worksheet.autofilter(0, 0, len(rows), len(all_columns) - 1)
        worksheet.freeze_panes(1, 1)
        worksheet.set_landscape()
        worksheet.repeat_rows(0)
        worksheet.repeat_columns(0)
        return worksheet

    def _write_row(self, worksheet: Worksheet, row: int, cells: Iterable[Cell]) -> None:
        # Not `worksheet.write`, which would turn text into formulas and links.
        for column, cell in enumerate(cells):
            match cell:
                case None | "":
                    worksheet.write_blank(row, column, None, self._text_format)
                case str():
                    worksheet.write_string(row, column, cell, self._text_format)
                case date():
                    worksheet.write_datetime(row, column, cell, self._date_format)
                case Location():
                    worksheet.write_url(row, column, cell.map_url, self._link_format, "Open map")
                case _:
                    worksheet.write_number(row, column, cell, self._text_format)

    def _add_format(self, **properties: object) -> object:
        return self._workbook.add_format(_CELL_FORMAT | properties)


def _count_lines(text: str, width: int) -> int:
    return sum(len(textwrap.wrap(line, width)) or 1 for line in text.split("\n"))


def _list_defect_cells(tower: TowerEntry, defect: DefectEntry) -> list[Cell]:
    return [
        *(tower.name, None, defect.label, defect.location_on_tower, defect.severity),
        *(_parse_date(defect.due), defect.action, "Confirmed", defect.circuit, defect.phase),
        *(defect.comment, *_list_location_cells(defect.location), defect.position_source),
        *(tower.line, defect.views, defect.history, defect.reviewer),
        *(_parse_date(defect.review_date), defect.photo, defect.id),
    ]


def _list_tower_cells(tower: TowerEntry) -> list[Cell]:
    return [
        *(tower.name, tower.line, tower.status, len(tower.defects), tower.open_count),
        *(tower.photo_count, "\n".join(tower.remaining_work), tower.sign_off),
        *_list_location_cells(tower.location),
    ]


def _list_location_cells(location: Location | None) -> list[Cell]:
    return [location, location.latitude, location.longitude] if location else [None] * 3


def _parse_date(text: str) -> date | None:
    return date.fromisoformat(text) if text else None
