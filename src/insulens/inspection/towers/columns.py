"""The choice of a register's columns, by their headings and their values."""

import re
from collections.abc import Mapping, Sequence

from insulens.inspection.towers.readers.layer import Layer
from insulens.system.csv_io import normalize_heading
from insulens.system.errors import InsulensError

COLUMN_ROLES = ("tower", "line", "latitude", "longitude", "strings")
TOWER_SYNONYMS = ("tower", "structure", "pylon", "pole", "mast", "support")
_ROLE_ALIASES = {
    **dict.fromkeys(("lat", "y", "northing"), "latitude"),
    **dict.fromkeys(("lon", "long", "x", "easting"), "longitude"),
    "name": "tower",
}
_ID_SUFFIXES = ("name", "id", "no", "nr", "num", "number", "ref", "code", "tag")
_NAME_TIERS = (
    ("tower", *(f"tower{suffix}" for suffix in _ID_SUFFIXES)),
    (
        *(
            noun + suffix
            for noun in (*TOWER_SYNONYMS[1:], "struct", "str")
            for suffix in _ID_SUFFIXES
        ),
        # ArcGIS and SAP. A Shapefile truncates its headings to ten characters.
        *("facilityid", "functionallocation", "functionalloc", "functlocation", "funcloc", "floc"),
        *("tplnr", "functional", "name", *TOWER_SYNONYMS[1:]),
    ),
    (
        *("asset", *(f"asset{suffix}" for suffix in _ID_SUFFIXES), "ref", "label", "equipment"),
        *("equipmentid", "equipmentnumber", "id", "location", "number", "no", "nr"),
    ),
    ("objectid", "fid", "globalid"),
)
"""Normalized headings of the tower's name: certain, probable, possible, and surrogate keys."""
_DEGREE_HEADINGS = {
    "latitude": ("latitude", "lat", "latitudey"),
    "longitude": ("longitude", "lon", "long", "lng", "longtitude", "longitudex"),
}
_DEGREE_HEADING_FORMS = ("{}", "gps{}", "{}dd", "{}deg", "{}wgs84", "wgs84{}", "tower{}", "geo{}")
_GRID_HEADINGS = {
    "latitude": ("northing", "north", "y", "pointy", "ycoord", "ycoordinate", "coordy", "utmy"),
    "longitude": ("easting", "east", "x", "pointx", "xcoord", "xcoordinate", "coordx", "utmx"),
}
_OTHER_HEADINGS = {
    "line": (
        *("line", "linename", "lineid", "lineno", "linenumber", "circuit", "circuitid"),
        *("circuitname", "feeder", "feederid"),
    ),
    "strings": (
        *("strings", "stringcount", "numberofstrings", "noofstrings", "insulatorstrings"),
        *("expectedstrings", "stringcou"),
    ),
    "wkt": ("wkt", "wktgeom", "geometry", "geom", "thegeom"),
    "crs": ("crs", "epsg", "srid"),
}
_TOWER_TYPE_PATTERN = re.compile(
    r"(suspension|tension|tangent|angle|dead.?end|terminal|strain|anchor|transposition|lattice"
    r"|monopole|portal|guyed|h.?frame|steel|wood|concrete)\b",
    re.IGNORECASE,
)


def normalize_column_roles(columns: Mapping[str, str] | None) -> dict[str, str]:
    """Return the `--column` values by canonical role. Raise `InsulensError` for an unknown role."""
    headings = {}
    for name, heading in (columns or {}).items():
        role = _ROLE_ALIASES.get(name.casefold(), name.casefold())
        if role not in COLUMN_ROLES:
            raise InsulensError(f"--column {name}=: unknown role: use {', '.join(COLUMN_ROLES)}")
        headings[role] = heading
    return headings


def score_header(cells: Sequence[str], overrides: Mapping[str, str]) -> int:
    """Return how many of the tower, latitude and longitude columns the row `cells` names."""
    columns = _match_headings(cells, overrides, is_projected=False)
    has_name = "tower" in columns or bool(_list_name_candidates(cells))
    return has_name + max(
        ("latitude" in columns) + ("longitude" in columns), 2 * ("wkt" in columns)
    )


def select_columns(
    layer: Layer, overrides: Mapping[str, str], is_projected: bool
) -> dict[str, str]:
    """Return the heading of each role that `layer` has. The roles include `wkt` and `crs`.

    Args:
        layer: Its values decide between several headings that may be the tower's name.
        overrides: The headings that the user chose, by role.
        is_projected: Prefer eastings and northings if the layer also has degrees.
    """
    columns = _match_headings(layer.headings, overrides, is_projected)
    if "tower" not in overrides:
        names = [name for name in rank_name_columns(layer) if name not in columns.values()]
        columns |= {"tower": names[0]} if names else {}
    if layer.has_geometry and "latitude" not in overrides and "longitude" not in overrides:
        return {role: columns[role] for role in ("tower", "line", "strings") if role in columns}
    if "latitude" in columns and "longitude" in columns:
        columns.pop("wkt", None)
    return columns


def rank_name_columns(layer: Layer) -> list[str]:
    """Return the headings that may contain the towers' names, the most probable first."""
    point_rows = [row for row in layer.rows if not row.geometry or row.geometry.kind != "line"]
    ranks = {}
    for heading, (tier, priority) in _list_name_candidates(layer.headings).items():
        values = [value for row in point_rows if (value := row.cells.get(heading))]
        has_digits = sum(any(map(str.isdigit, value)) for value in values) > len(values) / 2
        # A column named only "structure" often has the tower's type: a few words, repeated.
        is_type = sum(bool(_TOWER_TYPE_PATTERN.match(value)) for value in values) > len(values) / 2
        if normalize_heading(heading) in TOWER_SYNONYMS[1:]:
            is_type |= not has_digits
        is_type |= not has_digits and len(set(values)) < len(values) / 2
        ranks[heading] = (not values, is_type, tier, tier == 1 and not has_digits, priority)
    return sorted(ranks, key=ranks.__getitem__)


def _list_name_candidates(headings: Sequence[str]) -> dict[str, tuple[int, int]]:
    keys = {heading: normalize_heading(heading) for heading in headings}
    return {
        heading: (tier, names.index(key))
        for tier, names in enumerate(_NAME_TIERS)
        for heading, key in keys.items()
        if key in names
    }


def _match_headings(
    headings: Sequence[str], overrides: Mapping[str, str], is_projected: bool
) -> dict[str, str]:
    by_key = {normalize_heading(heading): heading for heading in reversed(headings)}
    by_text = {" ".join(heading.casefold().split()): heading for heading in reversed(headings)}
    columns = {}
    for role, text in overrides.items():
        heading = by_text.get(" ".join(text.casefold().split()))
        if heading := heading or by_key.get(normalize_heading(text) or "?"):
            columns[role] = heading

    def match_keys(keys_by_role: Mapping[str, Sequence[str]]) -> dict[str, str]:
        return {
            role: by_key[key]
            for role, keys in keys_by_role.items()
            for key in reversed(keys)
            if key in by_key and role not in overrides and by_key[key] not in columns.values()
        }

    degree_keys = {
        role: [form.format(name) for form in _DEGREE_HEADING_FORMS for name in names]
        for role, names in _DEGREE_HEADINGS.items()
    }
    pairs = [match_keys(degree_keys), match_keys(_GRID_HEADINGS)]
    coordinate_columns = max(reversed(pairs) if is_projected else pairs, key=len)
    return columns | coordinate_columns | match_keys(_OTHER_HEADINGS)
