"""Registers in KML and KMZ, as Google Earth, QGIS and ArcGIS write them."""

import html
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from insulens.inspection.towers.readers.archives import read_archive_members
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

logger = logging.getLogger(__name__)

_GEOMETRY_TAGS: dict[str, GeometryKind] = {
    "Point": "point",
    "Polygon": "area",
    "LinearRing": "area",
    "LineString": "line",
}
"""In order of priority within a MultiGeometry."""
_TABLE_ROW_PATTERN = re.compile(
    r"<tr[^<>]*>\s*<t[dh][^<>]*>([^<]+)</t[dh]>\s*<td[^<>]*>([^<]*)</td>\s*</tr>", re.IGNORECASE
)


def read_kml_layer(path: Path) -> Layer:
    """Read the placemarks of a KML file, or of every KML file in a KMZ archive."""
    documents = [path.read_bytes()]
    if documents[0].startswith(b"PK"):
        documents = list(read_archive_members(path, (".kml",)).values())
    rows: list[RegisterRow] = []
    try:
        for document in documents:
            root = ElementTree.fromstring(document.lstrip())
            rows.extend(_iterate_placemarks(root, ""))
            if len(documents) == 1 and root.find(".//{*}NetworkLink") is not None:
                logger.warning("%s: the towers in its linked files are not read", path)
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        raise InsulensError(f"{path} is not valid KML ({error}): export it again") from None
    return build_feature_layer("", rows, "EPSG:4326")


def _iterate_placemarks(parent: ElementTree.Element, default_line: str) -> Iterator[RegisterRow]:
    """Yield the placemarks below `parent`. The name of a KML Folder is their default line."""
    for element in parent:
        tag, title = element.tag.rpartition("}")[2], element.findtext("{*}name", "").strip()
        if tag != "Placemark":
            yield from _iterate_placemarks(element, title if tag == "Folder" else default_line)
            continue
        geometry = _parse_geometry(element)
        coordinates = "{}, {}".format(*geometry.bounds) if geometry else "no position"
        cells = format_cells({"name": title} | _parse_properties(element))
        yield RegisterRow(f"the placemark at {coordinates}", cells, geometry, default_line)


def _parse_properties(placemark: ElementTree.Element) -> dict[str, str | None]:
    description = placemark.findtext("{*}description", "")
    # ArcGIS exports the attributes as an HTML table in the description.
    properties: dict[str, str | None] = {
        html.unescape(heading).strip(): html.unescape(value).replace("<Null>", "")
        for heading, value in _TABLE_ROW_PATTERN.findall(description)
    }
    if description.strip() and not properties:
        properties["description"] = html.unescape(re.sub(r"<[^<>]*>", " ", description))
    for data in placemark.iterfind(".//{*}SimpleData"):
        properties[data.get("name", "")] = data.text
    for data in placemark.iterfind(".//{*}Data"):
        properties[data.get("name", "")] = data.findtext("{*}value")
    return {heading: value for heading, value in properties.items() if value or heading != "name"}


def _parse_geometry(placemark: ElementTree.Element) -> Geometry | None:
    model_location = placemark.find(".//{*}Model/{*}Location")
    if model_location is not None and placemark.find(".//{*}Point") is None:
        point = [model_location.findtext(f"{{*}}{axis}") for axis in ("longitude", "latitude")]
        return build_geometry("point", [point])
    for tag, kind in _GEOMETRY_TAGS.items():
        elements = placemark.iterfind(f".//{{*}}{tag}//{{*}}coordinates")
        if text := " ".join(element.text or "" for element in elements):
            tuples = ",".join(part.strip() for part in text.split(",")).split()
            return build_geometry(kind, (point.split(",") for point in tuples))
    coordinates = [element.text or "" for element in placemark.iterfind(".//{*}Track/{*}coord")]
    return build_geometry("line", map(str.split, coordinates))
