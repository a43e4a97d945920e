import pytest
from typer.testing import CliRunner

from insulens.cli.main import app
from insulens.inspection.pipeline import inspect
from insulens.inspection.removal import remove_photos
from insulens.inspection.review.session import ReviewSession
from insulens.system.errors import InsulensError
from tests.inspection.factories import LEFT_BOX, render_scene, write_photo
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_photo_records, read_tower_statuses
from tests.inspection.review_helpers import find_photo


def test_remove_command_selects_by_name_directory_and_path(photo_directory, output_directory):
    for name in ("day/1.jpg", "day 2/1.jpg"):
        write_photo(photo_directory / name, render_scene(seed=len(name) + 20))
    inspect(photo_directory, output_directory, model=build_detector())
    arguments = ["remove", str(output_directory), "a.jpg", "day/", str(photo_directory / "b.jpg")]
    invocation = CliRunner().invoke(app, arguments)
    assert (invocation.exit_code, invocation.stdout) == (0, "a.jpg\nday/1.jpg\nb.jpg\n")
    assert len(read_photo_records(output_directory)) == 5
    assert read_tower_statuses(output_directory)["T1"] != "defect"
    assert len(list(output_directory.glob("crops/*"))) == 2
    assert (photo_directory / "a.jpg").exists()


def test_invalid_selection_removes_nothing(photo_directory, output_directory):
    for selectors, message in [(["a.jpg", "z.jpg"], "no file"), ([photo_directory], "every photo")]:
        with pytest.raises(InsulensError, match=message):
            remove_photos(output_directory, selectors)
    assert len(read_photo_records(output_directory)) == 6


def test_undo_skips_decisions_on_removed_photos(photo_directory, output_directory):
    with ReviewSession(output_directory) as session:
        session.update_finding(find_photo(session, "b.jpg").finding_ids[0], verdict="rejected")
        finding_id = session.add_annotation(find_photo(session, "c.jpg").id, LEFT_BOX, "breakage")
        remove_photos(output_directory, ["c.jpg"])
        assert session.undo_last_decision() == ("rejection", find_photo(session, "b.jpg").id, "T1")
        assert session.undo_last_decision() is None
        inspect(photo_directory, output_directory, model=build_detector())
        assert session.result.findings[finding_id].verdict == "confirmed"
