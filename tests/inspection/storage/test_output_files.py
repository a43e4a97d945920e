import os
import shutil

import pytest
from typer.testing import CliRunner

from insulens.cli.main import app
from insulens.inspection.pipeline import inspect
from insulens.inspection.reporting import outputs
from insulens.inspection.review.session import ReviewSession
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_csv_rows, read_output_files
from tests.inspection.review_helpers import find_photo


def reject_finding(session):
    (finding_id,) = find_photo(session, "b.jpg").finding_ids
    session.update_finding(finding_id, verdict="rejected")
    return finding_id


def lock_file(monkeypatch, name):
    """Deny the replacement and deletion of `name`, as Windows does while Excel has it open."""

    def deny_access(function):
        def call_unless_locked(*paths, **options):
            if any(os.path.basename(path) == name for path in paths):
                raise PermissionError(13, "Access is denied")
            return function(*paths, **options)

        return call_unless_locked

    for function_name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, function_name, deny_access(getattr(os, function_name)))


def test_edited_outputs_are_renamed_and_never_lost(photo_directory, output_directory, tmp_path):
    (policy_path := tmp_path / "policy.csv").write_text("class,severity\nbreakage,high\n")
    (output_directory / "severities.csv").write_text("class,severity\nbreakage,low\n")
    for text in ("first edit", "second edit"):
        (output_directory / "findings.csv").write_text(text)
        inspect(photo_directory, output_directory, model=build_detector(), severities=policy_path)
    assert len(read_csv_rows(output_directory / "findings.csv")) == 4
    assert {path.read_text() for path in output_directory.glob("* (saved *).csv")} == {
        "first edit",
        "second edit",
        "class,severity\nbreakage,low\n",
    }


def test_register_in_output_directory_is_never_modified(photo_directory, register_path, tmp_path):
    inspect(photo_directory, tmp_path / "output", model=build_detector())
    path = shutil.copy(register_path, tmp_path / "output/towers.csv")
    with pytest.raises(InsulensError, match="name of an output file"):
        inspect(photo_directory, path.parent, towers=path, model=build_detector())
    inspect(photo_directory, path.parent, model=build_detector())
    assert path.read_bytes() == register_path.read_bytes()


def test_decision_deletes_derived_files_until_next_write(output_directory):
    names = set(os.listdir(output_directory))
    with ReviewSession(output_directory) as session:
        reject_finding(session)
        assert set(os.listdir(output_directory)) == names - set(outputs.DERIVED_FILE_NAMES)
        session.write_outputs()
        assert set(os.listdir(output_directory)) == names
        session.undo_last_decision()
        assert not (output_directory / "findings.csv").exists()


@pytest.mark.parametrize("discard_if_superseded", [False, True])
def test_decision_during_write_never_gives_stale_table(
    output_directory, monkeypatch, discard_if_superseded
):
    with ReviewSession(output_directory) as session, ReviewSession(output_directory) as other:
        write_report = outputs.write_report

        def decide_and_write_report(*arguments):
            monkeypatch.undo()
            reject_finding(other)
            write_report(*arguments)

        monkeypatch.setattr(outputs, "write_report", decide_and_write_report)
        session.write_outputs(discard_if_superseded=discard_if_superseded)
    path = output_directory / "findings.csv"
    assert not path.exists() if discard_if_superseded else len(read_csv_rows(path)) == 3


def test_locked_file_blocks_only_itself(photo_directory, output_directory, monkeypatch):
    notice_path = output_directory / "findings.csv is out of date.txt"
    monkeypatch.setattr(Detector, "from_options", lambda *_, **__: build_detector())
    command = ["inspect", str(photo_directory), "--out", str(output_directory)]
    with monkeypatch.context() as patch, ReviewSession(output_directory) as session:
        lock_file(patch, "findings.csv")
        finding_id = reject_finding(session)
        assert notice_path.exists()
        assert session.write_outputs() == ["findings.csv"]
        assert finding_id not in (output_directory / "findings.kml").read_text()
        invocation = CliRunner().invoke(app, command)
        assert invocation.exit_code == 1
        assert "findings.csv is open in another program" in invocation.stderr
        assert (output_directory / "report.html").exists()
    assert CliRunner().invoke(app, command).exit_code == 0
    assert finding_id.encode() not in read_output_files(output_directory)["findings.csv"]
    assert not notice_path.exists()
