"""Migration of an inspection that release 0.4.0 wrote in format 1."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from insulens.inspection.storage import schema
from insulens.system.errors import InsulensError
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_csv_rows
from tests.inspection.review_helpers import add_star_rating, find_photo

ARCHIVE_PATH = Path(__file__).parents[2] / "released/release-0.4.0.zip"


@pytest.fixture(autouse=True)
def unpack_inspection(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE_PATH) as archive:
        prefixes = ("flight/", "inspection/", "towers.csv")
        archive.extractall(tmp_path, [x for x in archive.namelist() if x.startswith(prefixes)])
    monkeypatch.chdir(tmp_path)


def read_confirmed_ids():
    rows = read_csv_rows(Path("inspection/findings.csv"))
    return {row["id"] for row in rows if row["review"] == "confirmed"}


def execute_sql(statement):
    with closing(sqlite3.connect("inspection/inspection.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def run_inspection():
    detector = build_detector(ignored_classes=("insulator", "breakage", "flashover"))
    return inspect("flight", "inspection", towers="towers.csv", model=detector)


def test_migrated_photos_keep_finding_ids_after_retagging():
    expected_ids = read_confirmed_ids()
    run_inspection()
    for path in Path("flight").iterdir():
        add_star_rating(path)
    assert len(run_inspection().photos) == 5
    assert read_confirmed_ids() == expected_ids
    with ReviewSession(Path("inspection")) as session:
        assert session.read_frame(find_photo(session, "3.jpg").id).width == 640
        assert all(session.result.findings[key].decided_at for key in expected_ids)


def test_photos_retagged_before_migration_keep_decisions():
    expected_ids = read_confirmed_ids()
    add_star_rating(Path("flight/3.jpg"))
    run_inspection()
    assert read_confirmed_ids() == expected_ids


@pytest.mark.parametrize("table", ["run", "files"])
def test_decisions_of_interrupted_format_1_run_are_restored(table):
    expected_ids = read_confirmed_ids()
    execute_sql(f"DELETE FROM {table}")
    assert len(run_inspection().photos) == 5
    assert read_confirmed_ids() == expected_ids


def test_failed_migration_keeps_format_1(monkeypatch):
    expected_rows = execute_sql("SELECT * FROM decisions")
    monkeypatch.setattr(schema, "list_image_ids", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ReviewSession(Path("inspection"))
    assert execute_sql("PRAGMA user_version") == [(1,)]
    assert execute_sql("SELECT * FROM decisions") == expected_rows


def test_database_of_other_program_is_not_modified():
    execute_sql("PRAGMA user_version = 0")
    expected = Path("inspection/inspection.sqlite").read_bytes()
    with pytest.raises(InsulensError, match="did not write"):
        run_inspection()
    assert Path("inspection/inspection.sqlite").read_bytes() == expected


def test_previous_flight_in_format_1_is_not_modified():
    contents = {path: path.read_bytes() for path in Path("inspection").rglob("*.*")}
    options = {"towers": "towers.csv", "previous": "inspection", "model": build_detector()}
    result = inspect("flight", "new", **options)
    assert {path: path.read_bytes() for path in Path("inspection").rglob("*.*")} == contents
    assert read_confirmed_ids() <= {row["id"] for row in read_csv_rows(Path("new/changes.csv"))}
    assert all(Path("new/crops", name).is_file() for name in result.previous_crops)
