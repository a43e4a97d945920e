"""The application in Chromium, from an empty workspace to the work order."""

import re
import shutil
from urllib.parse import quote

from python_calamine import CalamineWorkbook

from insulens.inspection.processing import scheduler
from tests.server import factories, fakes
from tests.server.browser import expect, find_button, open_page, press_keys, wait_until_idle


def select_path(page, button_name, path):
    """Open the picker, go to the parent of `path` by typing, and then to `path` by clicking."""
    find_button(page, button_name).click()
    page.get_by_label("Path").fill(str(path.parent))
    page.keyboard.press("Enter")
    find_button(page, path.name).click()
    if path.is_dir():
        expect(page.get_by_label("Path")).to_have_value(str(path))
        find_button(page, "Add this folder").click()


def download_work_order(page):
    """Download both files, and return the text of the spreadsheet's rows that name a tower."""
    paths = []
    for name in ("work-order.xlsx", "work-order.pdf"):
        with page.expect_download() as download:
            page.locator(f"button[value='{name}']").click()
        assert download.value.suggested_filename == name
        paths.append(download.value.path())
    assert paths[1].read_bytes().startswith(b"%PDF")
    with paths[0].open("rb") as file:
        worksheet = CalamineWorkbook.from_filelike(file).get_sheet_by_index(
            0, load_merged_cells=False
        )
        rows = worksheet.to_python()
    return [text for row in rows if re.search(r"T-\d", text := " | ".join(map(str, row)))]


def open_review(page):
    expect(page.locator(".title-row .badge")).to_have_text("To review")
    page.get_by_role("link", name="Review the towers").click()
    expect(page.locator("#tower")).to_be_visible()


def test_flight_goes_from_empty_app_to_work_order_and_gains_card(browser, tmp_path):
    first_card = factories.write_card(tmp_path / "card 1", {1: ["breakage"], 2: []})
    second_card = factories.write_card(tmp_path / "card 2", {3: ["flashover"]})
    register_path = tmp_path / "assets.csv"
    factories.write_register(register_path, header="Ref <b>,latitude,longitude,voltage")
    with fakes.serve_workspace(tmp_path / "workspace") as url, open_page(browser, url) as page:
        page.get_by_role("link", name="Start the first inspection").click()
        find_button(page, "Start processing").click()
        expect(page.get_by_role("alert")).to_contain_text("add a card")
        select_path(page, "Add a card…", first_card)
        select_path(page, "Choose a register…", register_path)
        expect(page.get_by_role("alert")).to_contain_text("tower")
        expect(page.locator("[name=latitude]")).to_have_value("latitude")
        page.locator("[name=tower]").select_option("Ref <b>")
        expect(page.locator(".plan text")).to_contain_text(["T-1", "T-2", "T-3", "T-4"])
        expect(page.locator("main")).to_contain_text("6 of 6 sampled positions")
        page.get_by_role("textbox", name="Name").fill("Линия #1")
        find_button(page, "Start processing").click()

        open_review(page)
        press_keys(page, "Enter")
        page.keyboard.type("Shift A")
        press_keys(page, "Enter", "Shift+N")
        page.keyboard.type("East")
        press_keys(page, "Enter", "c")
        expect(page.locator("#sheet-strings img")).to_have_count(3)
        press_keys(page, "Enter")
        expect(page.locator("#progress-text")).to_contain_text("0 towers left")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator(".title-row .badge")).to_have_text("Reviewed")
        [first_row] = download_work_order(page)
        for text in ("T-1", "Broken shed", "East", "110 kV"):
            assert text in first_row

        shutil.rmtree(first_card)
        page.get_by_role("link", name="Add a card").click()
        select_path(page, "Add a card…", second_card)
        expect(page.locator("main")).to_contain_text("3 of 3 sampled positions")
        find_button(page, "Add and process").click()
        open_review(page)
        for name in ("Review this tower", "Confirm", "Sign off and go on"):
            find_button(page, name).click()
            wait_until_idle(page)
        find_button(page, "Downloads").click()
        rows = download_work_order(page)
        assert len(rows) == 2
        assert any("T-1" in row and "East" in row and "Shift A" in row for row in rows)
        assert any("T-3" in row and "Flashover mark" in row for row in rows)

        page.goto(f"{url}/#/inspection/{quote('Линия #1')}")
        page.locator(".path-row", has_text="card 2").get_by_role("button").click()
        find_button(page, "Remove").click()
        expect(page.locator(".statistics")).to_contain_text("1defects confirmed")


def test_tower_is_signed_off_during_run_that_stops_and_resumes(
    browser, tmp_path, register_path, monkeypatch
):
    monkeypatch.setattr(scheduler, "_COMMIT_INTERVAL_SECONDS", 0)
    card = factories.write_card(
        tmp_path / "card", {1: ["breakage"], 2: [], 3: ["flashover"], 4: []}
    )
    backend, run = fakes.GatedBackend(), {"cards": [str(card)], "register": str(register_path)}
    with fakes.serve_workspace(tmp_path / "w", backend) as url, open_page(browser, url) as page:
        page.request.post(f"{url}/api/inspections", data={"name": "A", "run": run})
        page.evaluate("localStorage.setItem('insulens.reviewer', 'Shift A')")
        page.goto(f"{url}/#/inspection/A")
        expect(page.locator("main")).to_contain_text("6 of 12 photos")
        page.get_by_role("link", name="Review the towers").click()
        tower_row = page.locator(".row", has_text="T-1")
        expect(tower_row).to_contain_text("1 open finding")
        expect(page.locator(".row", has_text="T-4")).to_contain_text("3 photos to process")
        tower_row.click()
        press_keys(page, "Enter", "c", "Enter")
        expect(tower_row).to_contain_text("Signed off")
        page.get_by_role("link", name="Overview").click()
        find_button(page, "Stop").click()
        expect(page.locator("main")).to_contain_text("Stopping")
        backend.release_event.set()
        find_button(page, "Resume").click()
        open_review(page)
        expect(page.locator("#progress-text")).to_have_text(
            "1 tower left · 1 of 2 findings decided"
        )
