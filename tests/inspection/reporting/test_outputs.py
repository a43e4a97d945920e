import json
import re
import shutil
from xml.etree import ElementTree

import pytest

from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from insulens.system.errors import InsulensError
from tests.inspection.factories import (
    BREAKAGE_COLOR,
    LEFT_BOX,
    build_position,
    render_scene,
    write_photo,
    write_register,
)
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_csv_rows

KML_NAMESPACES = {"": "http://www.opengis.net/kml/2.2"}
TOWER_NAME = '=1+1 <b>Опора</b> & "x"'
PHOTO_NAME = "@a <img src=x onerror=alert(1)>\x01.jpg"


def test_maps_write_longitude_first_and_keep_findings_without_position(output_directory):
    features = json.loads((output_directory / "findings.geojson").read_text())["features"]
    geometries = [feature["geometry"] for feature in features]
    assert geometries == [{"type": "Point", "coordinates": [8, 47]}] * 3 + [None]
    placemarks = ElementTree.parse(output_directory / "findings.kml").findall(
        ".//Placemark[@id]", KML_NAMESPACES
    )
    points = [
        placemark.findtext("Point/coordinates", None, KML_NAMESPACES) for placemark in placemarks
    ]
    assert points == ["8.0000000,47.0000000"] * 3 + [None]
    assert [placemark.get("id") for placemark in placemarks] == [
        feature["id"] for feature in features
    ]


def test_user_text_is_escaped_in_every_output(tmp_path):
    photo = write_photo(
        tmp_path / PHOTO_NAME, render_scene((BREAKAGE_COLOR, LEFT_BOX)), build_position(0, -9)
    )
    output_directory = tmp_path / "output"
    register_path = write_register(tmp_path / "towers.csv", {TOWER_NAME: build_position(0, 0)})
    (finding_id,) = inspect(
        photo, output_directory, towers=register_path, model=build_detector(), note="<b>note"
    ).findings
    with ReviewSession(output_directory) as session:
        session.update_finding(finding_id, comment=" -2;=3\n+4 <script>")
        session.write_outputs()
    (row,) = read_csv_rows(output_directory / "findings.csv")
    assert (row["tower"], row["path"]) == (f"'{TOWER_NAME}", f"'{PHOTO_NAME}")
    assert row["comment"] == "' -2;'=3\n'+4 <script>"
    assert read_csv_rows(output_directory / "towers.csv")[0]["tower"] == f"'{TOWER_NAME}"
    assert not re.search("<b>|<img src=x|<script", (output_directory / "report.html").read_text())
    kml = ElementTree.parse(output_directory / "findings.kml")
    assert kml.findtext(".//Data[@name='tower']/value", None, KML_NAMESPACES) == TOWER_NAME
    description = kml.findtext(".//description", None, KML_NAMESPACES)
    assert set(re.findall("<.*?>", description)) == {"<br>"}


def test_severities_follow_stored_or_given_table(photo_directory, output_directory, tmp_path):
    def read_severities():
        return {
            (row["label"], row["severity"])
            for row in read_csv_rows(output_directory / "findings.csv")
        }

    edited_text = "Policy 7\n\nClass;Severity;Note\nFLASHOVER;Critical;new rule\n;;\n"
    (output_directory / "severities.csv").write_text(edited_text)
    detector = build_detector()
    inspect(photo_directory, output_directory, model=detector)
    assert read_severities() == {("breakage", "high"), ("flashover", "critical")}
    assert detector.backend.call_count == 0
    assert (output_directory / "severities.csv").read_text() == edited_text

    (severities_path := tmp_path / "policy.csv").write_text("class,severity\nbreakage,low\n")
    inspect(photo_directory, output_directory, model=detector, severities=severities_path)
    inspect(photo_directory, output_directory, model=detector)
    assert read_severities() == {("breakage", "low"), ("flashover", "medium")}

    severities_path.write_text("class,severity\nbreakage,0.9\n")
    with pytest.raises(InsulensError, match=r"line 2: '0\.9' is not a severity"):
        inspect(photo_directory, output_directory, model=detector, severities=severities_path)


@pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")
def test_report_in_offline_browser_renders_images_and_links(output_directory):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 1100, "height": 3000})
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto((output_directory / "report.html").as_uri())
        page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
        assert all(url.startswith(output_directory.as_uri()) for url in requested_urls)
        assert page.locator("h2").first.inner_text() == "What to do first"
        assert page.locator("article").count() == 4
        assert page.locator(".map > svg .marker").count() == 4
        links = page.eval_on_selector_all(
            "a", "links => links.map(link => link.getAttribute('href'))"
        )
        assert all(page.locator(link).count() == 1 for link in set(links))
        image_box, marker_box = (
            page.locator(f".overview {tag}").first.bounding_box() for tag in ("img", "i")
        )
        left = (marker_box["x"] - image_box["x"]) / image_box["width"] * 320
        top = (marker_box["y"] - image_box["y"]) / image_box["height"] * 240
        assert (left, top) == pytest.approx(LEFT_BOX[:2], abs=1)
