import shutil
import subprocess
from datetime import datetime

import pytest

from insulens.inspection.aggregation.history import build_baseline
from insulens.inspection.reporting.html_report import write_report
from insulens.inspection.reporting.tower_layout import compute_drawings
from tests.inspection.aggregation.factories import aggregate_flight, build_flight, build_tower

MISSING_DISC = (0, 3, "string_drop")


@pytest.fixture(scope="module")
def result():
    baseline = build_baseline(aggregate_flight(build_flight(build_tower(MISSING_DISC))))
    towers = build_tower(MISSING_DISC, seed=1), build_tower((2, 5, "breakage"), seed=2)
    options = {"start": datetime(2026, 10, 6), "attributes": {"Access": "<script>"}}
    return aggregate_flight(build_flight(*towers, previous=baseline, **options))


def test_report_shows_capture_date_trade_labels_location_and_history(result, tmp_path):
    write_report(tmp_path / "report.html", result)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    for expected in (
        *("taken on 6 October 2026", "Missing disc", "21 m up, north side: disc 3 of 9"),
        *("Seen in 5 of 5 views", "First seen on 14 April 2026", "New since 14 April 2026"),
        *("Access: &lt;script&gt;", "<figcaption>Then"),
    ):
        assert expected in text
    assert "string_drop" not in text


def test_drawings_put_north_up_and_higher_string_above(result):
    findings = [result.findings[key] for key in result.sites[0].finding_ids]
    plan, elevation = compute_drawings(result.site_models["T0"], result.sites[0], findings)
    north, south, upper = (start for start, _, _ in plan.strings)
    assert north[1] < upper[1] < south[1]
    assert len(plan.cameras) == 5
    assert all(position[0] < north[0] for position, _ in plan.cameras)
    (top, bottom, status), _, (upper_top, _, _) = elevation.strings
    assert status == "defect"
    assert upper_top[1] < top[1] < elevation.defects[0].point[1] < bottom[1]


@pytest.mark.skipif(
    not all(map(shutil.which, ("chromium", "pdftotext"))), reason="requires Chromium and Poppler"
)
def test_printed_report_starts_page_for_each_tower(result, tmp_path):
    from playwright.sync_api import sync_playwright

    write_report(tmp_path / "report.html", result)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", tmp_path / "report.pdf", "-"], text=True)
    _, first_page, second_page, *_ = text.split("\f")
    assert "Missing disc" in first_page and "Broken shed" not in first_page
    assert second_page.startswith("T1")
