"""A utility's tower register, from a spreadsheet or a GIS file."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from insulens.inspection.towers.columns import (
    COLUMN_ROLES,
    TOWER_SYNONYMS,
    normalize_column_roles,
    score_header,
)
from insulens.inspection.towers.layer_parser import LayerParser
from insulens.inspection.towers.plausibility import validate_register
from insulens.inspection.towers.readers.dispatch import REGISTER_SUFFIXES, read_layers
from insulens.inspection.towers.tower import Tower
from insulens.system.errors import InsulensError

__all__ = [
    "COLUMN_ROLES",
    "REGISTER_SUFFIXES",
    "RegisterPreview",
    "Tower",
    "preview_register",
    "read_register",
    "validate_register",
]
logger = logging.getLogger(__name__)

_SAMPLE_ROW_COUNT = 5


class RegisterPreview(msgspec.Struct, kw_only=True):
    """How a register is interpreted. The columns are those of its first layer of towers."""

    headings: list[str]
    sample_rows: list[list[str]]
    columns: dict[str, str]
    """The heading that is used for each role."""
    has_geometry: bool
    """Whether the positions come from features instead of columns."""
    crs: str | None = None
    """None if the coordinate system is undeclared, and WGS 84 is assumed."""
    towers: list[Tower] = []
    error: str | None = None
    """Why `towers` is empty."""


def read_register(
    path: Path, crs: str | None = None, columns: Mapping[str, str] | None = None
) -> list[Tower]:
    """Read a tower register.

    Args:
        path: A CSV, XLSX, GeoPackage, Shapefile, zipped Shapefile, KML, KMZ or GeoJSON file.
        crs: The coordinate system, such as `EPSG:32633`; by default the file's, or else WGS 84.
        columns: Headings by role (`COLUMN_ROLES`), for the columns that are not recognized.

    Returns:
        The towers in file order. A name that occurs on several lines is prefixed with its line.

    Raises:
        InsulensError: The file has no towers, an invalid row or an ambiguous name.
    """
    preview = preview_register(path, crs, columns)
    if preview.error:
        raise InsulensError(preview.error)
    return preview.towers


def preview_register(
    path: Path, crs: str | None = None, columns: Mapping[str, str] | None = None
) -> RegisterPreview:
    """Like `read_register`, but raise only if the file's format is invalid."""
    overrides = normalize_column_roles(columns)
    layers = read_layers(path, partial(score_header, overrides=overrides))
    parsers = [
        LayerParser(path, layer, crs or None, overrides) for layer in layers if layer.headings
    ]
    if not parsers:
        raise InsulensError(f"{path} has no towers: add rows with a name, latitude and longitude")
    selected_parsers = _select_tower_layers(parsers)
    parser, layer = selected_parsers[0], selected_parsers[0].layer
    preview = RegisterPreview(
        headings=layer.headings,
        sample_rows=[
            [row.cells.get(heading, "") for heading in layer.headings]
            for row in layer.rows[:_SAMPLE_ROW_COUNT]
        ],
        columns={},
        has_geometry=layer.has_geometry,
    )
    try:
        preview.crs = parser.resolve_coordinate_system().name
        _validate_columns(parser, overrides)
        preview.towers = _collect_towers(path, selected_parsers)
    except InsulensError as error:
        preview.error = str(error)
    preview.columns = {
        role: parser.columns[role] for role in COLUMN_ROLES if role in parser.columns
    }
    if names := [repr(other.layer.name) for other in parsers if other not in selected_parsers]:
        logger.warning("%s: no towers were read from %s", path, ", ".join(names))
    return preview


def _select_tower_layers(parsers: list[LayerParser]) -> list[LayerParser]:
    """Return the layers that have the required columns, or else the one that lacks the fewest."""
    complete = [parser for parser in parsers if not parser.missing_roles]
    # A GIS file may also have substations or joints, which are points with names too.
    named_as_towers = [
        parser
        for parser in complete
        if parser.layer.has_geometry
        and any(noun in parser.layer.name.casefold() for noun in TOWER_SYNONYMS)
    ]
    return named_as_towers or complete or [min(parsers, key=lambda p: len(p.missing_roles))]


def _validate_columns(parser: LayerParser, overrides: Mapping[str, str]) -> None:
    if roles := parser.missing_roles:
        missing = [f"{role} ({overrides[role]!r})" if role in overrides else role for role in roles]
        raise InsulensError(
            f"{parser.path} has no column for {', '.join(missing)}: "
            f"use --column {roles[0]}=HEADING with one of {', '.join(parser.layer.headings[:40])}"
        )
    for role, heading in parser.columns.items():
        repeated = [
            name for name in parser.layer.headings if name.startswith(f"{heading} (column ")
        ]
        if repeated and role not in overrides:
            raise InsulensError(
                f"{parser.path}: two columns are named {heading!r}: rename one, or use "
                f"--column {role}=HEADING with {heading!r} or {repeated[0]!r}"
            )


def _collect_towers(path: Path, parsers: list[LayerParser]) -> list[Tower]:
    by_position: dict[tuple[str, float, float], Tower] = {}
    positions: dict[tuple[str, str], tuple[str, float, float]] = {}
    for parser in parsers:
        for location, tower in parser.parse_towers():
            if len(parsers) > 1 and not tower.line:
                tower = replace(tower, line=parser.layer.name)
            key = tower.name, tower.latitude, tower.longitude
            if positions.setdefault((tower.line, tower.name), key) != key:
                raise InsulensError(
                    f"{path}, {location}: {tower.name!r} is already registered at another "
                    "position: rename one of the towers, or specify the line of each"
                )
            by_position[key] = _merge_rows(by_position[key], tower) if key in by_position else tower
    if not by_position:
        raise InsulensError(f"{path} has no towers: add rows with a name, latitude and longitude")
    return _make_names_unique(path, list(by_position.values()))


def _merge_rows(first: Tower, second: Tower) -> Tower:
    """Combine two rows for one tower, such as one for each circuit that it carries."""
    attributes = {
        heading: _join_values(tower.attributes.get(heading, "") for tower in (first, second))
        for heading in first.attributes | second.attributes
    }
    counts = [tower.string_count for tower in (first, second) if tower.string_count is not None]
    is_new_line = second.line not in first.line.split("; ")
    return replace(
        first,
        line=_join_values((first.line, second.line)),
        attributes=attributes,
        string_count=(sum if is_new_line else max)(counts) if counts else None,
    )


def _join_values(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(part for value in values for part in value.split("; ") if part))


def _make_names_unique(path: Path, towers: list[Tower]) -> list[Tower]:
    name_counts = Counter(tower.name for tower in towers)
    unique_towers = [
        replace(tower, name=f"{tower.line} {tower.name}".strip())
        if name_counts[tower.name] > 1
        else tower
        for tower in towers
    ]
    [(name, count)] = Counter(tower.name for tower in unique_towers).most_common(1)
    if count > 1:
        raise InsulensError(
            f"{path}: after duplicate names are prefixed with their line, {name!r} names two "
            "towers: rename one"
        )
    return unique_towers
