"""The files are read with calamine and Poppler, which are independent of the writers."""

import csv
import re
import shutil
import subprocess
import zipfile
from datetime import date

import pytest
from python_calamine import CalamineWorkbook
from typer.testing import CliRunner

from insulens.cli.main import app
from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from tests.inspection.factories import build_position
from tests.inspection.fakes import build_detector
from tests.inspection.review_helpers import find_photo

TOWER_NAME = "铁塔-1 Опора"
MARKUP_TEXT = '=1+1 #read("x") $a$ *b* <c> @d'
requires_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="requires Poppler")


@pytest.fixture
def session(photo_directory, tmp_path):
    """One confirmed, one rejected and two open findings, one of which has no tower."""
    with (register_path := tmp_path / "register.csv").open("w", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["tower", "latitude", "longitude", "Access", "Asset number"])
        for index, name in enumerate([TOWER_NAME, "T2", "T3", "T4"]):
            position = build_position(200 * index, 0)
            writer.writerow([name, position.latitude, position.longitude, MARKUP_TEXT, "007"])
    (rules_path := tmp_path / "rules.csv").write_text("class,severity\nbreakage,critical\n")
    options = {"towers": register_path, "severities": rules_path, "model": build_detector()}
    inspect(photo_directory, tmp_path / "output", **options)
    with ReviewSession(tmp_path / "output") as session:
        breakage_id, flashover_id = find_photo(session, "a.jpg").finding_ids
        details = {"action": MARKUP_TEXT, "phase": "L2", "reviewer": "Reviewer A"}
        session.update_finding(breakage_id, verdict="confirmed", **details)
        session.update_finding(flashover_id, verdict="rejected")
        yield session


def read_sheet(path, name):
    header, *rows = (
        CalamineWorkbook.from_path(path)
        .get_sheet_by_name(name, load_merged_cells=False)
        .to_python()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def read_pdf_pages(path):
    text = subprocess.run(["pdftotext", "-raw", path, "-"], capture_output=True, check=True).stdout
    return [" ".join(page.split()) for page in text.decode().split("\f")[:-1]]


def test_spreadsheet_lists_confirmed_defects_as_text_without_photos(session, photo_directory):
    shutil.rmtree(photo_directory)
    path, _ = session.write_work_order()
    (row,) = read_sheet(path, "Defects")
    expected = {
        "Tower": TOWER_NAME,
        "Defect": "Broken shed",
        "Severity": "critical",
        "Phase": "L2",
        "Action": MARKUP_TEXT,
        "Access": MARKUP_TEXT,
        "Asset number": "007",
        "Latitude": 47,
        "Longitude": 8,
        "Reviewer": "Reviewer A",
        "Reviewed on": date.today(),
    }
    assert {heading: row[heading] for heading in expected} == expected
    towers = {row["Tower"]: row for row in read_sheet(path, "Towers")}
    assert (towers[TOWER_NAME]["Defects listed"], towers[TOWER_NAME]["Not reviewed"]) == (1, 1)
    assert towers["T3"]["Status"] == "Incomplete" and towers["T3"]["To re-fly or check"]
    with zipfile.ZipFile(path) as archive:
        assert sum(name.startswith("xl/media/") for name in archive.namelist()) == 1
        sheet_xml = archive.read("xl/worksheets/sheet1.xml").decode()
        assert (
            "47.000000%2C8.000000" in archive.read("xl/worksheets/_rels/sheet1.xml.rels").decode()
        )
    assert "<f>" not in sheet_xml and "<autoFilter" in sheet_xml and 'state="frozen"' in sheet_xml


@requires_poppler
def test_pdf_has_summary_and_tower_sheet_with_literal_text(session):
    _, path = session.write_work_order()
    summary, sheet = read_pdf_pages(path)
    assert "not reviewed, and are not listed: 2" in summary
    for text in (TOWER_NAME, MARKUP_TEXT, "Broken shed", "47.000000, 8.000000", "Signature"):
        assert text in sheet
    assert "NOT REVIEWED" not in sheet
    assert len(re.findall(rb"/Subtype ?/Image", path.read_bytes())) == 2


@requires_poppler
def test_every_page_of_long_sheet_names_its_tower(session):
    photo_id = find_photo(session, "b.jpg").id
    for index in range(21):
        finding_id = session.add_annotation(photo_id, (15 * index, 0, 15 * index + 9, 30), "rust")
    session.update_finding(finding_id, comment="line\n" * 150 + "x" * 500 + " END")
    _, *pages = read_pdf_pages(session.write_work_order()[1])
    assert len(pages) > 2
    assert all(TOWER_NAME in page for page in pages)
    assert all(page.endswith(f"Page {number}") for number, page in enumerate(pages, 2))
    assert re.findall(r"(\d+)\. (?:Rust|Broken)", " ".join(pages)) == [f"{x}" for x in range(1, 23)]
    assert "END" in "".join(pages)


@requires_poppler
def test_command_with_include_open_marks_unreviewed_findings(session):
    directory = session.output_directory
    invocation = CliRunner().invoke(app, ["work-order", str(directory), "--include-open"])
    spreadsheet_path, pdf_path = invocation.stdout.splitlines()
    assert sorted(row["Review"] for row in read_sheet(spreadsheet_path, "Defects")) == [
        "Confirmed",
        *["NOT REVIEWED"] * 2,
    ]
    assert "".join(read_pdf_pages(pdf_path)).count("NOT REVIEWED") == 2


def test_edited_work_order_is_not_overwritten(output_directory):
    with ReviewSession(output_directory) as session:
        path, _ = session.write_work_order()
        assert read_sheet(path, "Defects") == []
        path.write_bytes(b"edited by the crew")
        session.write_work_order()
    (saved_path,) = output_directory.glob("work-order (saved *")
    assert saved_path.read_bytes() == b"edited by the crew"
