"""Registers in GeoJSON (RFC 7946, and the `crs` member of its predecessor)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from insulens.inspection.towers.readers.layer import (
    Geometry,
    GeometryKind,
    Layer,
    RegisterRow,
    build_feature_layer,
    build_geometry,
    format_cells,
)
from insulens.system.errors import InsulensError
from insulens.system.filesystem import read_utf8_text

_TYPE_SUFFIXES: dict[GeometryKind, str] = {
    "point": "Point",
    "area": "Polygon",
    "line": "LineString",
}
"""In order of priority within a GeometryCollection."""


class _Geometry(msgspec.Struct):
    type: str
    coordinates: Any = None
    geometries: list["_Geometry"] = []


class _CoordinateSystem(msgspec.Struct):
    properties: dict[str, Any] = {}


class _Feature(msgspec.Struct):
    """A GeoJSON Feature or FeatureCollection."""

    features: list["_Feature"] | None = None
    geometry: _Geometry | None = None
    properties: dict[str, Any] | None = None
    id: str | int | None = None
    crs: _CoordinateSystem | None = None


def read_geojson_layer(path: Path) -> Layer:
    """Read the features of the GeoJSON file at `path`."""
    try:
        root = msgspec.json.decode(read_utf8_text(path), type=_Feature)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InsulensError(f"{path} is not valid GeoJSON ({error}): export it again") from None
    rows = []
    for number, feature in enumerate([root] if root.features is None else root.features, 1):
        properties = feature.properties or {}
        if feature.id is not None:
            properties.setdefault("id", feature.id)
        geometry = _parse_geometry(feature.geometry) if feature.geometry else None
        rows.append(RegisterRow(f"feature {number}", format_cells(properties), geometry))
    crs_properties = root.crs.properties if root.crs else {}
    crs = crs_properties.get("name") or crs_properties.get("code")
    return build_feature_layer("", rows, str(crs) if crs else None)


def _parse_geometry(geometry: _Geometry) -> Geometry | None:
    parts = list(_flatten_geometry(geometry))
    for kind, suffix in _TYPE_SUFFIXES.items():
        if coordinates := [part.coordinates for part in parts if part.type.endswith(suffix)]:
            return build_geometry(kind, _iterate_points(coordinates))
    return None


def _flatten_geometry(geometry: _Geometry) -> Iterator[_Geometry]:
    yield geometry
    for part in geometry.geometries:
        yield from _flatten_geometry(part)


def _iterate_points(coordinates: object) -> Iterator[list[object]]:
    if isinstance(coordinates, list) and coordinates:
        if isinstance(coordinates[0], list):
            for part in coordinates:
                yield from _iterate_points(part)
        else:
            yield coordinates
