import json
from xml.etree import ElementTree

from insulens.inspection.reporting import geo_writers, rows
from tests.inspection.aggregation.factories import aggregate_flight, build_flight, build_tower

ATTRIBUTES = {"Asset no": "<b>7</b>", "Height": "34"}


def build_result():
    tower = build_tower((0, 3, "string_drop"), (1, 5, "flashover"))
    return aggregate_flight(build_flight(tower, attributes=ATTRIBUTES))


def test_geojson_has_own_position_color_and_register_columns_for_each_finding(tmp_path):
    result = build_result()
    geo_writers.write_geojson(tmp_path / "a.geojson", geo_writers.iter_finding_features(result))
    north, south = json.loads((tmp_path / "a.geojson").read_text())["features"]
    latitude_difference = north["geometry"]["coordinates"][1] - south["geometry"]["coordinates"][1]
    assert 6 < latitude_difference * 111_200 < 8
    properties = north["properties"]
    assert properties.pop("marker-color") != south["properties"]["marker-color"]
    assert list(properties) == rows.list_finding_columns(result)
    assert (properties["Asset no"], properties["register_Height"]) == ("<b>7</b>", "34")
    assert round(properties["height"]) == 21


def test_kml_has_three_layers_whose_styles_are_defined(tmp_path):
    geo_writers.write_kml(tmp_path / "a.kml", build_result())
    root = ElementTree.parse(tmp_path / "a.kml")
    layers = {
        layer.findtext("{*}name"): [x.findtext("{*}name") for x in layer.findall("{*}Placemark")]
        for layer in root.findall(".//{*}Folder")
    }
    assert layers == {
        "Findings": ["T0: Missing disc", "T0: Flashover mark"],
        "Towers": ["T0: Defect"],
        "Cameras": [f"0-{index}.jpg" for index in range(5)],
    }
    style_urls = {f"#{style.get('id')}" for style in root.findall(".//{*}Style")}
    assert {url.text for url in root.findall(".//{*}styleUrl")} <= style_urls
