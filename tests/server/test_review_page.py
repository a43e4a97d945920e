"""The findings and photos of the review page, in Chromium."""

import pytest

from insulens.data.io.loader import load_dataset
from tests.server import fakes
from tests.server.browser import expect, open_page, press_keys


@pytest.fixture
def page(browser, url):
    with open_page(browser, url) as page:
        expect(page.locator("#zoom")).to_contain_text("%")
        yield page


def read_center_color(page):
    return page.locator("#stage").evaluate(
        "(c) => [...c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data]"
    )[:3]


def list_verdicts(session):
    return sorted(finding.verdict for finding in session.result.findings.values())


def find_photo(session, path):
    return next(photo for photo in session.result.photos.values() if photo.path == path)


def test_page_centers_findings_and_stores_keyboard_verdicts(page, session):
    findings = list(session.result.findings.values())
    for finding, key in zip(findings, "crcr", strict=True):
        expect(page.locator("#finding-details")).to_contain_text(finding.id)
        assert read_center_color(page) == pytest.approx(fakes.COLORS[finding.label], abs=30)
        press_keys(page, key)
    stored = [session.result.findings[finding.id].verdict for finding in findings]
    assert stored == ["confirmed", "rejected"] * 2
    press_keys(page, "u", "Control+z")
    expect(page.locator("#finding-details")).to_contain_text(findings[2].id)
    page.reload()
    expect(page.locator("#progress-text")).to_contain_text("2 of 4 findings decided")
    expect(page.locator("#finding-details")).to_contain_text(findings[2].id)


def test_page_stores_edits_and_escapes_user_text(page, session):
    first = next(iter(session.result.findings))
    press_keys(page, "4", "l", "2", "n")
    page.keyboard.type("<u>cr</u>")
    press_keys(page, "Enter", "m", "Enter")
    stored = session.result.findings[first]
    assert (stored.label, stored.comment, stored.verdict) == ("flashover", "<u>cr</u>", "open")
    assert (len(stored.occurrences), len(session.result.findings)) == (2, 3)
    actual = [image.get_attribute("src") for image in page.locator("#views img").all()]
    crops = [session.ensure_crop(occurrence).read_bytes() for occurrence in stored.occurrences]
    assert [page.request.get(page.url + address).body() for address in actual] == crops
    press_keys(page, "u")
    assert session.result.findings[first].severity == "low"
    expect(page.locator("#location")).to_contain_text("<i>T-1</i>")
    assert page.locator("i, u, #path b").count() == 0
    with page.expect_popup() as report:
        press_keys(page, "g")
    expect(report.value.locator("body")).to_contain_text("<u>cr</u>")


def test_page_exports_added_boxes(page, session):
    press_keys(page, "p", "/")
    page.keyboard.type("3.tif")
    press_keys(page, "Enter")
    expect(page.locator(".row")).to_have_count(1)
    stage = page.locator("#stage").bounding_box()
    scale = stage["width"] / 640
    press_keys(page, "d", "ArrowRight", "Shift+ArrowDown", "Enter", "1", "d")
    for x, y, change_button_state in ((100, 100, page.mouse.down), (50, 60, page.mouse.up)):
        page.mouse.move(
            stage["x"] + x * scale, stage["y"] + stage["height"] / 2 + (y - 240) * scale
        )
        change_button_state()
    press_keys(page, "2", "v", "e")
    expect(page.locator("#toast")).to_contain_text("Reviewed photos: 1")
    [(_, sample)] = load_dataset(session.output_directory / "dataset").iter_samples()
    boxes = dict(zip(sample.labels.tolist(), sample.boxes.tolist(), strict=True))
    expected_box = [320 - 32 / scale, 240 - 40 / scale, 320 + 48 / scale, 240 + 48 / scale]
    assert boxes["breakage"] == pytest.approx(expected_box, abs=1)
    assert boxes["flashover"] == pytest.approx([50, 60, 100, 100], abs=1.5)


def test_full_review_requires_verdicts_and_full_view(page, session):
    press_keys(page, "/")
    page.keyboard.type("2.jpg")
    press_keys(page, "Enter", "v")
    expect(page.locator("#toast")).to_contain_text("findings first")
    press_keys(page, "c", "v")
    assert not find_photo(session, "2.jpg").reviewed
    press_keys(page, "v")
    assert find_photo(session, "2.jpg").reviewed


def test_page_zooms_pans_and_shows_unreadable_photo(page):
    press_keys(page, "p", "+", "+")
    assert read_center_color(page) == pytest.approx(fakes.COLORS["insulator"], abs=30)
    press_keys(page, "Shift+ArrowDown")
    assert max(read_center_color(page)) - min(read_center_color(page)) < 30
    press_keys(page, "t", "t", "t", "t")
    expect(page.locator("#notice")).to_contain_text("the file is empty")
    press_keys(page, "c", "d", "v", "s", "z", "m", "l", "1", "n", "?")
    expect(page.locator("dialog")).to_contain_text("Draw a missed defect")


def test_page_reverts_decision_on_network_error(page, session):
    first = next(iter(session.result.findings))
    page.route("**/api/*", lambda route: route.abort())
    press_keys(page, "c")
    expect(page.locator("#toast")).to_contain_text("Not saved")
    expect(page.locator("#finding-details")).to_contain_text(first)
    expect(page.locator("#verdict")).to_have_text("Open")
    assert list_verdicts(session) == ["open"] * 4
