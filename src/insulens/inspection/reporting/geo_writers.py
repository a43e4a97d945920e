"""The map files: GeoJSON and KML layers of the findings, the towers and the cameras."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec

from insulens.inspection.aggregation.display_labels import format_label, format_status
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.reporting import rows
from insulens.inspection.reporting.writers import STATUS_COLORS, build_severity_colors
from insulens.system.filesystem import replace_atomically

_INVALID_XML_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CAMERA_COLOR = "6f9bc6"
_DESCRIPTION_COLUMNS = (
    *("id", "tower", "label", "location", "severity", "due", "change", "review", "comment"),
    *("evidence", "position_source", "status", "reason", "refly"),
)


class Feature(NamedTuple):
    """A point of a layer. `row` has its properties, including `latitude` and `longitude`."""

    id: str | None
    title: str
    color: str
    """Hexadecimal RGB."""
    row: rows.Row


def iter_finding_features(result: InspectionResult) -> Iterator[Feature]:
    colors = build_severity_colors(result.severities)
    for row in rows.iter_finding_rows(result):
        title = f"{row['tower'] or row['site'] or row['path']}: {format_label(row['label'])}"
        yield Feature(row["id"], title, colors[row["severity"]], row)


def iter_tower_features(result: InspectionResult) -> Iterator[Feature]:
    for row in rows.iter_tower_rows(result):
        title = f"{row['tower']}: {format_status(row['status'])}"
        yield Feature(None, title, STATUS_COLORS[row["status"]], row)


def iter_camera_features(result: InspectionResult) -> Iterator[Feature]:
    for photo in result.photos.values():
        if pose := result.flight.photos[photo.id].observation.pose:
            row = {
                **{name: getattr(photo, name) for name in ("path", "time", "captured", "status")},
                **rows.build_site_columns(result, photo.site),
                **{name: getattr(pose, name) for name in ("heading", "pitch", "altitude")},
                **msgspec.structs.asdict(pose.position),
            }
            yield Feature(None, photo.title, _CAMERA_COLOR, row)


def write_geojson(path: Path, features: Iterable[Feature]) -> None:
    """Write Point features, styled by `marker-color`. One without a position has no geometry."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        for index, (feature_id, _, color, row) in enumerate(features):
            point = {"type": "Point", "coordinates": [row["longitude"], row["latitude"]]}
            feature = {
                "type": "Feature",
                **({"id": feature_id} if feature_id else {}),
                "geometry": None if row["latitude"] is None else point,
                "properties": row | {"marker-color": f"#{color}"},
            }
            file.write((b",\n" if index else b"\n") + msgspec.json.encode(feature))
        file.write(b"\n]}\n")


def write_kml(path: Path, result: InspectionResult) -> None:
    """Write a folder each for the findings, the towers and the cameras, which start hidden."""
    colors = {*build_severity_colors(result.severities).values(), *STATUS_COLORS.values()}
    layers: Mapping[str, Iterable[Feature]] = {
        "Findings": iter_finding_features(result),
        "Towers": iter_tower_features(result),
        "Cameras": iter_camera_features(result),
    }
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write('<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>Findings</name>\n')
        for rgb in sorted({*colors, _CAMERA_COLOR}):
            # Viewers render a balloon as HTML, so it contains only the escaped description.
            file.write(
                f'<Style id="color-{rgb}"><IconStyle><color>ff{rgb[4:]}{rgb[2:4]}{rgb[:2]}</color>'
                "</IconStyle><BalloonStyle><text>$[description]</text></BalloonStyle></Style>\n"
            )
        for name, features in layers.items():
            is_visible = name != "Cameras"
            file.write(f"<Folder><name>{name}</name><visibility>{is_visible:d}</visibility>\n")
            for feature in features:
                xml = tostring(_build_placemark(feature, is_visible), encoding="unicode")
                file.write(_INVALID_XML_PATTERN.sub("\ufffd", xml) + "\n")
            file.write("</Folder>\n")
        file.write("</Document></kml>\n")


def _build_placemark(feature: Feature, is_visible: bool) -> Element:
    row = feature.row
    fields = {name: str(value) for name, value in row.items() if value not in (None, "")}
    placemark = Element("Placemark", {"id": feature.id} if feature.id else {})
    SubElement(placemark, "name").text = feature.title
    SubElement(placemark, "visibility").text = f"{is_visible:d}"
    texts = fields | ({"label": format_label(fields["label"])} if "label" in fields else {})
    SubElement(placemark, "description").text = "<br>".join(
        html.escape(f"{name}: {texts[name]}") for name in _DESCRIPTION_COLUMNS if name in texts
    )
    SubElement(placemark, "styleUrl").text = f"#color-{feature.color}"
    extended_data = SubElement(placemark, "ExtendedData")
    for name, value in fields.items():
        SubElement(SubElement(extended_data, "Data", name=name), "value").text = value
    if row["latitude"] is not None:
        coordinates = SubElement(SubElement(placemark, "Point"), "coordinates")
        coordinates.text = f"{row['longitude']:.7f},{row['latitude']:.7f}"
    return placemark
