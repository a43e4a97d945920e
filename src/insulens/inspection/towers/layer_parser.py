"""The interpretation of one sheet or layer of a register as towers."""

import logging
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from insulens.core.records import Position
from insulens.inspection.towers.columns import rank_name_columns, select_columns
from insulens.inspection.towers.coordinates import CoordinateSystem
from insulens.inspection.towers.readers.layer import Geometry, Layer, RegisterRow
from insulens.inspection.towers.tower import Tower
from insulens.media.geodesy import compute_distance
from insulens.system.csv_io import normalize_heading
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)

_MAX_FOOTPRINT_METERS = 50
"""The diagonal of the largest polygon that is a tower's footprint, and not a substation."""
_WKT_POINT_PATTERN = re.compile(r"(?i)(?:MULTI)?POINT\s*Z?M?[\s(]+(\S+)\s+([^\s)]+)[^,]*")
_TOTAL_PATTERN = re.compile(r"(?i)(grand |sub)?totals?:?")
_MAX_LISTED_NAMES = 5


class LayerParser:
    """Selects the columns and the coordinate system of `layer`, and parses its rows.

    Args:
        path: The register, for messages.
        layer: A sheet or layer of the register.
        crs: The value of `--crs`, which overrides the layer's coordinate system.
        overrides: The values of `--column`, by role.
    """

    def __init__(
        self, path: Path, layer: Layer, crs: str | None, overrides: Mapping[str, str]
    ) -> None:
        self.path, self.layer, self._overrides, self._crs = path, layer, overrides, crs
        self.columns = select_columns(layer, overrides, is_projected=False)
        self._get_coordinate_system = cache(CoordinateSystem)

    @property
    def missing_roles(self) -> list[str]:
        """The required roles for which the layer has no column."""
        has_position = "wkt" in self.columns or self._uses_geometry
        required = ["tower", *(() if has_position else ("latitude", "longitude")), *self._overrides]
        return [role for role in dict.fromkeys(required) if role not in self.columns]

    @property
    def _uses_geometry(self) -> bool:
        return self.layer.has_geometry and not {"latitude", "longitude"} & self._overrides.keys()

    def resolve_coordinate_system(self) -> CoordinateSystem:
        """Return the layer's coordinate system, and select the coordinate columns that suit it."""
        declared_crs = self.layer.crs if self._uses_geometry == self.layer.has_geometry else None
        try:
            system = self._get_coordinate_system(self._crs or declared_crs)
        except InsulensError as error:
            raise InsulensError(f"{self.path}: {error}") from None
        self.columns = select_columns(self.layer, self._overrides, system.is_projected)
        return system

    def parse_towers(self) -> Iterator[tuple[str, Tower]]:
        """Yield each tower with its location in the file. Log the features that are not towers."""
        system = self.resolve_coordinate_system()
        name_headings = [self.columns["tower"]]
        if self.layer.has_geometry and "tower" not in self._overrides:
            name_headings += rank_name_columns(self.layer)  # Features need not have one schema.
        attribute_headings = self._list_attribute_headings()
        skipped_areas = []
        for row in self.layer.rows:
            name = _normalize_text(next(filter(None, map(row.cells.get, name_headings)), ""))
            first_cell = next(filter(None, row.cells.values()), "")
            is_line = row.geometry and row.geometry.kind == "line"
            is_units_row = row is self.layer.rows[0] and _is_units_row(row, name)
            if is_line or is_units_row or _TOTAL_PATTERN.fullmatch(name or first_cell):
                continue
            location = row.source_location + (f" ({name})" if name else "")
            try:
                position = self._parse_position(row, system)
                if position is None or (not name and row.geometry and row.geometry.kind == "area"):
                    skipped_areas.append(name or row.source_location)
                    continue
                if not name:
                    raise InsulensError("the tower has no name: add one, or remove the row")
                string_count = _parse_string_count(self._get_cell(row, "strings"))
            except InsulensError as error:
                raise InsulensError(f"{self.path}, {location}: {error}") from None
            line = _normalize_text(self._get_cell(row, "line") or row.default_line)
            attributes = {
                heading: _normalize_text(row.cells.get(heading, ""))
                for heading in attribute_headings
            }
            tower = Tower(
                name, line, position.latitude, position.longitude, attributes, string_count
            )
            yield row.source_location, tower
        if skipped_areas:
            names = ", ".join(skipped_areas[:_MAX_LISTED_NAMES])
            logger.warning("%s: %d areas are not towers: %s", self.path, len(skipped_areas), names)

    def _list_attribute_headings(self) -> list[str]:
        used_headings = {heading for role, heading in self.columns.items() if role != "strings"}
        return [
            heading
            for heading in self.layer.headings
            if heading not in used_headings
            and (
                normalize_heading(heading) or any(row.cells.get(heading) for row in self.layer.rows)
            )
        ]

    def _get_cell(self, row: RegisterRow, role: str) -> str:
        return row.cells.get(self.columns[role], "") if role in self.columns else ""

    def _parse_position(self, row: RegisterRow, system: CoordinateSystem) -> Position | None:
        """Return the position of `row`, or None if it is an area that is too large for a tower."""
        if self._uses_geometry:
            return _convert_geometry(row.geometry, system)
        if not self._crs and (row_crs := self._get_cell(row, "crs")):
            row_system = self._get_coordinate_system(row_crs)
            # Columns of degrees may stand beside the grid coordinates that the system refers to.
            is_degrees = normalize_heading(self.columns.get("latitude", "")).startswith("lat")
            system = system if is_degrees and row_system.is_projected else row_system
        if "wkt" not in self.columns:
            return system.parse_position(
                *(self._get_cell(row, a) for a in ("longitude", "latitude"))
            )
        if not (match := _WKT_POINT_PATTERN.fullmatch(self._get_cell(row, "wkt"))):
            raise InsulensError("the geometry is not one point: write it as POINT (x y)")
        return system.parse_position(match[1], match[2])


def _is_units_row(row: RegisterRow, name: str) -> bool:
    """Return whether `row` has no name and no number, as a row of units below the header."""
    has_digits = any(character.isdigit() for cell in row.cells.values() for character in cell)
    return not (row.geometry or has_digits or name.strip("-"))


def _convert_geometry(geometry: Geometry | None, system: CoordinateSystem) -> Position | None:
    if geometry is None:
        raise InsulensError("no valid position: add one, or remove the feature")
    x1, y1, x2, y2 = geometry.bounds
    if (x1, y1) != (x2, y2):
        extent = compute_distance(system.convert_point(x1, y1), system.convert_point(x2, y2))
        if extent > _MAX_FOOTPRINT_METERS and geometry.kind == "area":
            return None
        if extent > _MAX_FOOTPRINT_METERS:
            raise InsulensError(f"its points are {extent:.0f} m apart: use one feature per tower")
    return system.convert_point((x1 + x2) / 2, (y1 + y2) / 2)


def _parse_string_count(text: str) -> int | None:
    if match := re.fullmatch(r"(\d{1,4})([.,]0*)?", text):
        return int(match[1])
    if text.casefold() in ("", "-", "?", "n/a", "na", "null", "unknown"):
        return None
    raise InsulensError(
        f"the string count {text!r} is not an integer: correct it, or leave it empty"
    )


def _normalize_text(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\u200b\ufeff]+", " ", text).strip()
