import json
import zipfile

import pytest
from msgspec.structs import replace

from insulens.core.records import Position
from insulens.inspection.towers.register import (
    Tower,
    preview_register,
    read_register,
    validate_register,
)
from insulens.media.geodesy import compute_distance
from insulens.system.errors import InsulensError

TOWER = Tower("007", "Süd", 47.5, -8.25)
HEADER = "tower,line,latitude,longitude\n"


def build_geojson(coordinates=(-8.25, 47.5, 310), properties=None, **collection_fields):
    properties = properties or {"ID": 1, "Tower_No": "007", "name": None, "Line": "Süd"}
    point = {"geometry": {"type": "Point", "coordinates": coordinates}, "properties": properties}
    conductor = {
        "geometry": {"type": "LineString", "coordinates": [[0, 1], [1, 1]]},
        "properties": None,
    }
    return json.dumps(
        {"type": "FeatureCollection", "features": [conductor, point], **collection_fields}
    )


def build_kml(placemark_xml="<name>007</name>", coordinates="\n -8.25,47.5,0 "):
    return (
        '<?xml version="1.0"?><kml xmlns="http://www.opengis.net/kml/2.2"><Document>'
        f"<name>Grid</name><Folder><name>Süd</name><Placemark>{placemark_xml}"
        f"<Point><coordinates>{coordinates}</coordinates></Point></Placemark>"
        "<Placemark><LineString><coordinates>0,1 1,1</coordinates></LineString></Placemark>"
        "</Folder></Document></kml>"
    )


@pytest.fixture
def read_register_text(tmp_path):
    def write_and_read(text, suffix="csv", **options):
        (tmp_path / f"towers.{suffix}").write_text(text, "utf-8")
        return read_register(tmp_path / f"towers.{suffix}", **options)

    return write_and_read


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", HEADER + "007,Süd,47.5,-8.25\n007,Süd,47.50,-8.250\n"),
        ("CSV", "Towers 2024;;\n\nID;Long;Lat (°);Line name;Tower No.\n1;-8,25;47,5;Süd;007\n;;\n"),
        ("csv", HEADER + ",,deg,deg\n007,Süd,4.75E+01,-8.25"),
        ("txt", "X\tY\tname\tcircuit\n−8.25\t+47.5\t007\tSüd"),
        ("csv", HEADER + '007,Süd,"47°30\'00.0""N",8° 15′ W'),
        ("csv", HEADER + "007,Süd,N 47.5°,8.25w"),
        ("csv", HEADER + "007\0,Süd,４７．５,－８．２５\nTotal,,47.5,-8.25"),
        ("csv", "x,y," + HEADER + "500000,5200000,007,Süd,47.5,-8.25"),
        ("geojson", "\ufeff" + build_geojson()),
        ("json", build_geojson(crs={"properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}})),
        ("geojson", build_geojson([[-8.25, 47.5]]).replace('"Point"', '"MultiPoint"')),
        ("kml", build_kml()),
        (
            "KML",
            build_kml('<ExtendedData><Data name="tower"><value>007</value></Data></ExtendedData>'),
        ),
        (
            "kml",
            build_kml(
                '<name>pin</name><SchemaData><SimpleData name="POLE">007</SimpleData></SchemaData>'
            ),
        ),
    ],
)
def test_read_register_format_variants_give_same_tower(read_register_text, suffix, text):
    [tower] = read_register_text(text, suffix)
    assert replace(tower, attributes={}) == TOWER


def test_read_register_kmz_reads_embedded_kml(tmp_path):
    with zipfile.ZipFile(tmp_path / "towers.kmz", "w") as archive:
        archive.writestr("doc.kml", build_kml())
    assert read_register(tmp_path / "towers.kmz") == [TOWER]


def test_read_register_duplicate_name_gets_line_prefix(read_register_text):
    towers = read_register_text(HEADER + "1,A,47,8\n2,A,47.1,8\n1,B,48,8")
    assert [tower.name for tower in towers] == ["A 1", "2", "B 1"]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("csv", HEADER + "1,A,149.02,-20.25", "line 2 .* swapped"),
        ("csv", HEADER + "1,A,8.5 E,47.1 N", "swapped"),
        ("csv", "name,easting,northing\n1,361250.2,6194200.9", "degrees: give .* --crs"),
        ("csv", "name;x;y\n1;361.250,2;6.194.200,9", "degrees: give .* --crs"),
        ("csv", HEADER + "1,A,47,5,8,25", "line 2: more cells"),
        ("csv", HEADER + "1,A,47,8\n2,A,,", r"line 3 \(2\): no latitude"),
        ("csv", HEADER + "1,A,nan,8", "not a number"),
        ("csv", HEADER + "1,A,47 75,8", "not a number"),
        ("csv", HEADER + "1,A,0,0", "at 0, 0"),
        ("csv", HEADER + ",A,47,8", "no name"),
        ("csv", HEADER + "1,A,47,8\n1,A,48,8", "line 3: '1' is already registered"),
        ("csv", HEADER + "1,A,47,8\n1,B,48,8\nA 1,,49,8", "'A 1' names two towers"),
        ("csv", HEADER, "no towers"),
        ("csv", "tower,lat,lat,lon\n1,47,48,8", "two columns are named 'lat'"),
        ("csv", "tower,lat,lon,strings\n1,47,8,3+3", "not an integer"),
        ("gpkg", "<OGRVRTDataSource/>", "not a valid .gpkg file"),
        ("zip", "text", "not a readable ZIP"),
        ("geojson", build_geojson([[8, 47], [8.1, 47]]), "m apart"),
        ("csv", "1,A,47,8", "no column for tower, latitude, longitude"),
        ("xlsx", "", "not a readable workbook"),
        ("geojson", build_geojson([-20.25, 149.02]), "feature 2 .* swapped"),
        ("geojson", build_geojson([361250, 6194200]), "degrees: give .* --crs"),
        (
            "geojson",
            build_geojson(crs={"properties": {"name": "EPSG:32639"}}),
            "degrees, but EPSG:32639 is projected",
        ),
        ("geojson", build_geojson(crs={"properties": 5}), "not valid GeoJSON"),
        ("geojson", build_geojson(None), "no valid position"),
        ("geojson", build_geojson()[:-9], "not valid GeoJSON"),
        ("kml", build_kml(coordinates="-20.25,149.02"), "swapped"),
        ("kml", build_kml()[:-9], "not valid KML"),
    ],
)
def test_read_register_invalid_content_raises_with_cause(read_register_text, suffix, text, message):
    with pytest.raises(InsulensError, match=message):
        read_register_text(text, suffix)


def test_validate_register_raises_if_swapped_and_warns_if_distant(tmp_path, caplog):
    photo_positions = [Position(55.8726, 48.7839)]
    validate_register(tmp_path, [Tower("1", "", 55.8727, 48.7838)], photo_positions)
    validate_register(tmp_path, [TOWER], [])
    assert caplog.text == ""
    with pytest.raises(InsulensError, match="swapped"):
        validate_register(tmp_path, [Tower("1", "", 48.7838, 55.8727)], photo_positions)
    validate_register(tmp_path, [TOWER], photo_positions)
    assert "check that it is the register of this line" in caplog.text


@pytest.mark.parametrize(
    ("longitude", "cause"),
    [(-8.5, "longitudes have the wrong sign"), (2.5, "zone is probably 1 higher")],
)
def test_validate_register_names_likely_cause(tmp_path, longitude, cause):
    assert cause in validate_register(
        tmp_path, [Tower("1", "", 47, longitude)], [Position(47, 8.5)]
    )


@pytest.mark.parametrize(
    ("header", "first_row", "second_row"),
    [
        ("OBJECTID,STRUCTURE_ID,POINT_X,POINT_Y", "1,T-1,8,47", "2,T-2,8.1,47"),
        ("OBJECTID,FACILITYID,SUBTYPE,POINT_X,POINT_Y", "1,T-1,4,8,47", "2,T-2,4,8.1,47"),
        ("Equipment,Functional Location,Longitude,Latitude", "91,T-1,8,47", "92,T-2,8.1,47"),
        ("ASSETNUM,DESCRIPTION,LONGITUDEX,LATITUDEY", "T-1,Tower,8,47", "T-2,Tower,8.1,47"),
        ("name,structure,lon,lat", "T-1,Suspension,8,47", "T-2,Tension,8.1,47"),
        ("structure,name,lon,lat", "SZ1,T-1,8,47", "SJ2,T-2,8.1,47"),
        ("Tower,ID,lon,lat", "Suspension,T-1,8,47", "Dead-end,T-2,8.1,47"),
        ("Pole (Type),ID,lon,lat", "Donau,T-1,8,47", "Delta,T-2,8.1,47"),
        ("id,structure,lon,lat", "1,T-1,8,47", "2,T-2,8.1,47"),
        ("Asset number,Name,lon,lat", "91,T-1,8,47", "92,T-2,8.1,47"),
        ("WKT,name", "POINT (8 47),T-1", "Point Z (8.1 47 300),T-2"),
    ],
)
def test_read_register_recognizes_export_headers(read_register_text, header, first_row, second_row):
    towers = read_register_text(f"{header}\n{first_row}\n{second_row}")
    assert [(tower.name, tower.position) for tower in towers] == [
        ("T-1", Position(47, 8)),
        ("T-2", Position(47, 8.1)),
    ]


def test_read_register_keeps_other_columns_and_merges_circuits(read_register_text):
    [tower] = read_register_text(
        "tower,circuit,lat,lon,kV,Access,Strings,\n1,A,47,8,110,Gate 4,3,\n1,B,47,8,220,,3,"
    )
    assert (tower.name, tower.line, tower.string_count) == ("1", "A; B", 6)
    assert tower.attributes == {"kV": "110; 220", "Access": "Gate 4", "Strings": "3"}
    assert tower in {tower}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("tower,Easting,Northing\n1,651409.903,313177.270", {"crs": "EPSG:27700"}),
        ("tower;X (m);Y (m)\n1;651.409,903;313 177,27", {"crs": " epsg:27700"}),
        ('tower,x,y,lat,lon\n1,"651,410","313,177",0,0', {"crs": "27700"}),
        ("Towers (EPSG:27700)\ntower,x,y\n1,651409.903,313177.270", {}),
        ("tower,x,y,SRID\n1,651409.903,313177.270,27700", {}),
        (
            "Опора,X,Y\n1,313177.270,651409.903",
            {"crs": "EPSG:27700", "columns": {"Tower": "опора", "easting": "Y", "northing": "X"}},
        ),
    ],
)
def test_read_register_converts_projected_coordinates(read_register_text, text, options):
    # The worked example of Ordnance Survey's guide to coordinate systems, Caister water tower.
    [tower] = read_register_text(text, **options)
    assert compute_distance(tower.position, Position(52.6579786, 1.7160519)) < 5


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("tower,x,y\n1,5200000,500000", {"crs": "EPSG:25832"}, "appear to be swapped"),
        ("tower,x,y\n1,8.125,47.125", {"crs": "EPSG:25832"}, "are degrees"),
        ("tower,x,y\n1,500000,5200000", {"crs": "Gauss"}, "unknown coordinate system 'Gauss'"),
        ("tower,x,y\n1,8,47", {"columns": {"line": "Route"}}, "no column for line .'Route'."),
        ("tower,x,y\n1,8,47", {"columns": {"height": "x"}}, "unknown role"),
    ],
)
def test_read_register_invalid_option_raises(read_register_text, text, options, message):
    with pytest.raises(InsulensError, match=message):
        read_register_text(text, **options)


def test_preview_register_offers_headings_of_unrecognized_table(tmp_path):
    path = tmp_path / "towers.csv"
    path.write_text("Leitung 4\nStandort;Breite;Länge\n7;47,5;8,25\n", "utf-8")
    preview = preview_register(path)
    assert preview.headings == ["Standort", "Breite", "Länge"]
    assert (preview.sample_rows, preview.towers) == ([["7", "47,5", "8,25"]], [])
    assert "--column tower=HEADING" in preview.error
    columns = {"tower": "Standort", "latitude": "Breite", "longitude": "Länge"}
    preview = preview_register(path, columns=columns)
    assert (preview.columns, preview.towers) == (columns, [Tower("7", "", 47.5, 8.25)])
