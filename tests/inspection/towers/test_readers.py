import json
import struct
import zipfile
from datetime import date

import numpy as np
import pytest
import xlsxwriter

from insulens.inspection.towers.register import Tower, preview_register, read_register
from insulens.system.errors import InsulensError

FOOTPRINT = [(7.9999, 46.9999), (8.0001, 46.9999), (8.0001, 47.0001), (7.9999, 46.9999)]
SUBSTATION = [(9, 47), (9.01, 47), (9.01, 47.01), (9, 47)]


def list_positions(path):
    return [
        (tower.name, round(tower.latitude, 6), round(tower.longitude, 6))
        for tower in read_register(path)
    ]


def test_workbook_reads_every_sheet_with_merged_and_typed_cells(tmp_path, caplog):
    with xlsxwriter.Workbook(tmp_path / "towers.xlsx") as workbook:
        workbook.add_worksheet("Notes").write_row(0, 0, ["Tower", "register of 2026"])
        sheet = workbook.add_worksheet("North")
        sheet.write(0, 1, "Asset export")
        for column, heading in ((1, "Tower No."), (2, "Line"), (5, "Built")):
            sheet.merge_range(2, column, 3, column, heading)
        sheet.merge_range(2, 3, 2, 4, "Coordinates")
        sheet.write_row(3, 3, ["Lat", "Lon"])
        sheet.merge_range(4, 2, 6, 2, "L-1")
        sheet.write_column(4, 1, [7, 8, "8a"])
        sheet.write_column(4, 3, [47, 47.1, "47,2"])
        sheet.write_column(4, 4, [8, 8, 8])
        sheet.write_datetime(4, 5, date(1987, 6, 5), workbook.add_format({"num_format": 14}))
        sheet = workbook.add_worksheet("South")
        sheet.write_row(0, 0, ["tower", "latitude", "longitude"])
        sheet.write_row(2, 0, [7, 46, 8])
    assert read_register(tmp_path / "towers.xlsx") == [
        Tower("L-1 7", "L-1", 47, 8, {"Built": "1987-06-05"}),
        Tower("8", "L-1", 47.1, 8, {"Built": ""}),
        Tower("8a", "L-1", 47.2, 8, {"Built": ""}),
        Tower("South 7", "South", 46, 8),
    ]
    assert "no towers were read from 'Notes'" in caplog.text


def write_points(path, names, crs="EPSG:32632", **options):
    """Write points on the central meridian of UTM zone 32, which is 9° E."""
    raw = pytest.importorskip("pyogrio.raw")
    points = [
        struct.pack("<BIdd", 1, 1, 500_000, 5_205_164.11 + 300 * i) for i in range(len(names))
    ]
    columns = [np.array(names, object), np.full(len(names), 110.0)]
    fields = ["FACILITYID", "VOLTAGE"]
    raw.write(
        path, np.array(points, object), columns, fields, geometry_type="Point", crs=crs, **options
    )
    return path


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "zip"])
def test_gis_formats_use_declared_coordinate_system(tmp_path, suffix):
    path = write_points(tmp_path / f"grid.{suffix.replace('zip', 'shp')}", ["Опора 1", "塔2"])
    if suffix == "zip":
        parts, path = list(tmp_path.iterdir()), tmp_path / "export.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for part in parts:
                archive.write(part, f"export/{part.name.upper()}")
                archive.writestr(f"__MACOSX/export/._{part.name}", "resource fork")
    original_files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert list_positions(path) == [("Опора 1", 47, 9), ("塔2", 47.0027, 9)]
    preview = preview_register(path)
    assert (preview.crs, preview.towers[0].attributes) == ("EPSG:32632", {"VOLTAGE": "110"})
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == original_files


def test_shapefile_with_missing_parts_names_remedy(tmp_path):
    path = write_points(tmp_path / "grid.shp", ["T-1"])
    path.with_suffix(".prj").unlink()
    with pytest.raises(InsulensError, match="--crs"):
        read_register(path)
    assert read_register(path, "EPSG:32632")[0].longitude == pytest.approx(9)
    path.with_suffix(".dbf").unlink()
    with pytest.raises(InsulensError, match=r"no grid\.dbf beside it"):
        read_register(path)


def test_geopackage_prefers_tower_layer_and_names_the_others(tmp_path, caplog):
    path = write_points(tmp_path / "grid.gpkg", ["Substation 1"], layer="substations")
    write_points(path, ["T-1"], layer="Towers_110kV")
    assert list_positions(path) == [("T-1", 47, 9)]
    assert "'substations'" in caplog.text


def test_geojson_reads_collections_and_footprints_and_names_areas(tmp_path, caplog):
    line = {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}
    point = {"type": "Point", "coordinates": [8.1, 47]}
    geometries = {
        "T-1": {"type": "Polygon", "coordinates": [FOOTPRINT]},
        "T-2": {"type": "GeometryCollection", "geometries": [line, point]},
        "Span": line,
        "Substation": {"type": "MultiPolygon", "coordinates": [[SUBSTATION]]},
    }
    features = [
        {"properties": {"name": name}, "geometry": item} for name, item in geometries.items()
    ]
    (tmp_path / "grid.geojson").write_text(json.dumps({"features": features}))
    assert list_positions(tmp_path / "grid.geojson") == [("T-1", 47, 8), ("T-2", 47, 8.1)]
    assert "not towers: Substation" in caplog.text


def test_kmz_reads_models_footprints_and_description_tables(tmp_path):
    ring = " ".join(f"{x},{y},0" for x, y in FOOTPRINT)
    placemarks = [
        "<name>T-1</name><Polygon><outerBoundaryIs><LinearRing>"
        f"<coordinates>{ring}</coordinates></LinearRing></outerBoundaryIs></Polygon>",
        "<name>T-2</name><Model><Location><longitude>8.1</longitude><latitude>47</latitude>"
        "</Location></Model>",
        "<name>T-3</name><MultiGeometry><Point><coordinates>8.2, 47</coordinates></Point>"
        "</MultiGeometry><description><![CDATA[<table><tr><td>kV</td>\n<td>110</td></tr></table>]]>"
        "</description>",
    ]
    path = tmp_path / "grid.kmz"
    with zipfile.ZipFile(path, "w") as archive:
        for index, placemark in enumerate(placemarks):
            archive.writestr(f"files/{index}.kml", f"<kml><Placemark>{placemark}</Placemark></kml>")
    assert list_positions(path) == [("T-1", 47, 8), ("T-2", 47, 8.1), ("T-3", 47, 8.2)]
    assert read_register(path)[2].attributes == {"kV": "110"}
