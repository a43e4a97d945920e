"""The content of a register file, before its columns and coordinates are interpreted."""

import datetime
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from insulens.core.boxes import Rect

type GeometryKind = Literal["point", "line", "area"]


class Geometry(NamedTuple):
    """The type and the bounding box of a feature, in the coordinate system of its layer."""

    kind: GeometryKind
    bounds: Rect


class RegisterRow(NamedTuple):
    """A table row or a feature."""

    source_location: str
    """Where the row is in its file, for error messages."""
    cells: dict[str, str]
    """Text by heading."""
    geometry: Geometry | None = None
    default_line: str = ""
    """The name of the enclosing KML folder."""


@dataclass(slots=True)
class Layer:
    """A sheet of a workbook, a layer of a GIS file, or a whole file."""

    name: str
    headings: list[str]
    rows: list[RegisterRow]
    has_geometry: bool = False
    crs: str | None = None
    """The coordinate system that the file declares."""


def build_feature_layer(name: str, rows: list[RegisterRow], crs: str | None) -> Layer:
    """Build a layer whose headings are the properties of the features that are not lines."""
    point_rows = (row for row in rows if not (row.geometry and row.geometry.kind == "line"))
    headings = dict.fromkeys(heading for row in point_rows for heading in row.cells)
    return Layer(name, list(headings), rows, has_geometry=True, crs=crs)


def build_geometry(kind: GeometryKind, points: Iterable[Sequence[object]]) -> Geometry | None:
    """Return the bounds of (x, y, …) `points`, or None if there are none or one is invalid."""
    try:
        xs, ys = zip(*((float(str(x)), float(str(y))) for x, y, *_ in points), strict=True)
    except ValueError:
        return None
    if not all(map(math.isfinite, (*xs, *ys))):
        return None
    return Geometry(kind, (min(xs), min(ys), max(xs), max(ys)))


def format_cells(properties: Mapping[str, object]) -> dict[str, str]:
    """Apply `format_cell` to the values of `properties`."""
    return {heading: format_cell(value) for heading, value in properties.items()}


def format_cell(value: object) -> str:
    """Return a typed value as text. A spreadsheet stores the tower number 7 as the float 7.0."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None or isinstance(value, bytes) else str(value).strip()
