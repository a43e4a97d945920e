"""The review by tower, in Chromium, with a previous flight."""

import shutil

import pytest

from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from tests.server import factories, fakes
from tests.server.browser import (
    TABLET,
    expect,
    find_button,
    open_page,
    press_keys,
    wait_until_idle,
)


@pytest.fixture(scope="module")
def flight_directory(tmp_path_factory):
    """T-1 has a defect again, T-2 no longer, and T-3 has two photos without a string."""
    root = tmp_path_factory.mktemp("flights")
    options = {"towers": factories.write_register(root / "r.csv"), "model": fakes.build_detector()}
    card = factories.write_card(root / "old card", {1: ["breakage"], 2: ["flashover"]})
    inspect(card, root / "old", **options)
    card = factories.write_card(root / "card", {1: ["breakage"], 2: []}, day=20)
    for index, azimuth in enumerate((0, 25)):
        factories.write_view(card / f"DCIM/DJI_030{index}.JPG", 3, azimuth, [], seed=index, day=20)
    thermal_path = card / "DCIM/DJI_0100_T.JPG"
    factories.write_view(thermal_path, 1, -25, [], seed=5, day=20, ImageSource="InfraredCamera")
    inspect(card, root / "new", previous=root / "old", **options)
    return root / "new"


@pytest.fixture
def session(flight_directory, tmp_path):
    with ReviewSession(shutil.copytree(flight_directory, tmp_path / "new")) as session:
        yield session


def find_site(session, name):
    return next(site for site in session.result.sites if site.name == name)


def wait_for_images(page, selector, expected_count):
    expect(page.locator(selector)).to_have_count(expected_count)
    for image in page.locator(selector).all():
        image.evaluate("(image) => image.decode()")
        assert image.get_attribute("src").startswith("api/")


def test_keyboard_splits_and_merges_views_and_records_repair(browser, url, session):
    [finding] = session.result.findings.values()
    with open_page(browser, url) as page:
        expect(page.locator("#view-count")).to_contain_text("Seen in 3 of 3 views")
        expect(page.locator("#side-images")).to_contain_text("Then")
        press_keys(page, "s", "x")
        assert sorted(item.view_count for item in session.result.findings.values()) == [1, 2]
        press_keys(page, "m", "1")
        assert [item.view_count for item in session.result.findings.values()] == [3]
        press_keys(page, "u", "u", "Shift+D", "Shift+ArrowRight", "Enter")
        boxes = [item.box for item in session.result.findings[finding.id].occurrences]
        assert sum(item.box not in boxes for item in finding.occurrences) == 1

        press_keys(page, "c", "h")
        assert not any(photo.reviewed for photo in session.result.photos.values())
        press_keys(page, "h")
        [photo] = [photo for photo in session.result.photos.values() if photo.reviewed]
        assert photo.status == "defect"

        press_keys(page, "Shift+F", "t", "t", "t")
        expect(page.locator("#change-status")).to_have_text("Not seen")
        wait_for_images(page, "#side-images img", 1)
        press_keys(page, "Shift+R")
        assert {item.site: item.change for item in session.result.changes} == {
            "T-1": "still_open",
            "T-2": "repaired",
        }

        press_keys(page, "p", "/")
        page.keyboard.type("0100.jpg")
        press_keys(page, "Enter")
        expect(page.locator("#side-images")).to_contain_text("DJI_0100_T.JPG")


def test_touch_reviews_tower_edits_boxes_and_zooms(browser, url, session):
    with open_page(browser, url, TABLET, "/#towers=T-3") as page:
        touch_session = page.context.new_cdp_session(page)

        def tap_button(name):
            find_button(page, name).tap()
            wait_until_idle(page)

        def drag_fingers(starts, ends):
            for kind, points in (("touchStart", starts), ("touchMove", ends), ("touchEnd", [])):
                touch_points = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(points)]
                event = {"type": kind, "touchPoints": touch_points}
                touch_session.send("Input.dispatchTouchEvent", event)
            wait_until_idle(page)

        wait_for_images(page, "#sheet-unjudged img", 2)
        page.get_by_label("Select DJI_0301.JPG").tap()
        tap_button("Other tower…")
        tap_button("T-4")
        assert len(find_site(session, "T-4").photo_ids) == 1
        page.get_by_label("Select DJI_0300.JPG").tap()
        tap_button("Retake")
        tap_button("Sign off and go on")
        page.get_by_label("Your name is recorded").fill("Shift B")
        tap_button("Save")
        site = find_site(session, "T-3")
        assert (site.status, site.sign_off.reviewer) == ("incomplete", "Shift B")

        tap_button("Towers")
        page.locator(".row", has_text="T-2").tap()
        page.locator("#sheet-strings button", has_text="20 m up").tap()
        wait_until_idle(page)
        [photo_id] = [
            photo.id
            for photo in session.result.photos.values()
            if photo.path == page.locator("#path").get_attribute("title")
        ]
        tap_button("Whole photo")
        stage = page.locator("#stage").bounding_box()
        x, y = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2
        scale = min(stage["width"] / 640, stage["height"] / 480)
        boxes = [item.box for item in session.result.photos[photo_id].objects]
        [(x1, y1, x2, y2)] = [box for box in boxes if box[1] < 240 < box[3]]
        tap_button("Move or resize")
        corner = x + (x2 - 320) * scale, y + (y2 - 240) * scale
        drag_fingers([corner], [(corner[0] - 50 * scale, corner[1])])
        drag_fingers([(x, y)], [(x, y + 20 * scale)])
        tap_button("Save box")
        [actual_box] = {item.box for item in session.result.photos[photo_id].objects} - set(boxes)
        assert actual_box == pytest.approx((x1, y1 + 20, x2 - 50, y2 + 20), abs=1.5)
        tap_button("Delete box")
        remaining_boxes = {item.box for item in session.result.photos[photo_id].objects}
        assert remaining_boxes == set(boxes) - {(x1, y1, x2, y2)}
        drag_fingers([(x - 40, y), (x + 40, y)], [(x - 120, y), (x + 120, y)])
        zoom = int(page.locator("#zoom").text_content().rstrip("%"))
        assert zoom == pytest.approx(300 * scale, abs=2)


def test_key_accepts_suggested_merge(browser, url, session):
    [finding] = session.result.findings.values()
    other_id = session.split_finding(finding.id, finding.occurrences[-1].photo_id)

    def add_suggestions(route):
        body = route.fetch().json()
        for item in body["collections"]["findings"]["changed"]:
            item["suggested_merges"] = list({finding.id, other_id} - {item["id"]})
        route.fulfill(json=body)

    with open_page(browser, url, path="/static/common/base.css") as page:
        page.route("**/api/result?since=", add_suggestions)
        page.goto(url)
        wait_for_images(page, "#suggestion img", 1)
        press_keys(page, "y")
        expect(page.locator("#views button")).to_have_count(3)
        expect(page.locator("#suggestion")).to_be_hidden()
    assert len(session.result.findings) == 1
