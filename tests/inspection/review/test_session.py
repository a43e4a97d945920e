import shutil

import pytest

from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from insulens.system.errors import InsulensError, UnreadableError
from tests.inspection.factories import (
    BREAKAGE_COLOR,
    LEFT_BOX,
    RIGHT_BOX,
    render_scene,
    write_photo,
)
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_csv_rows, read_output_files, read_photo_records
from tests.inspection.review_helpers import find_photo


@pytest.fixture
def session(output_directory):
    with ReviewSession(output_directory) as session:
        yield session


def add_all_decision_types(session):
    breakage_id, flashover_id = find_photo(session, "a.jpg").finding_ids
    (duplicate_id,) = find_photo(session, "b.jpg").finding_ids
    session.update_finding(duplicate_id, comment="from the east")
    session.merge_findings(breakage_id, duplicate_id)
    session.update_finding(breakage_id, verdict="confirmed", severity="critical")
    session.update_finding(flashover_id, verdict="rejected")
    session.update_finding(find_photo(session, "f.jpg").finding_ids[0], label=" Bird  dropping")
    added_id = session.add_annotation(
        find_photo(session, "c.jpg").id, (300, 200, 400, 230), "BREAKAGE"
    )
    session.mark_reviewed(find_photo(session, "a.jpg").id)
    return breakage_id, added_id


def test_decisions_appear_in_outputs(session, output_directory):
    breakage_id, added_id = add_all_decision_types(session)
    session.write_outputs()
    rows = read_csv_rows(output_directory / "findings.csv")
    columns = ("tower", "label", "severity", "review", "comment", "evidence")
    assert [[row[column] for column in columns] for row in rows] == [
        ["T1", "breakage", "critical", "confirmed", "from the east", "a.jpg | b.jpg"],
        ["T2", "breakage", "high", "confirmed", "", "c.jpg"],
        ["", "Bird dropping", "high", "open", "", "f.jpg"],
    ]
    assert [row["id"] for row in rows[:2]] == [breakage_id, added_id]
    assert (rows[1]["x2"], rows[1]["score"]) == ("320.0", "")
    assert all((output_directory / row["crop"]).exists() for row in rows)
    tower_rows = read_csv_rows(output_directory / "towers.csv")
    assert [row["findings"] for row in tower_rows] == ["1", "1", "0", "0"]
    assert read_photo_records(output_directory)["c.jpg"]["status"] == "defect"
    assert "from the east" in (output_directory / "report.html").read_text()


def test_undo_of_all_decisions_restores_outputs(session, output_directory):
    expected = read_output_files(output_directory)
    add_all_decision_types(session)
    assert session.undo_last_decision().photo_id == find_photo(session, "a.jpg").id
    while session.undo_last_decision():
        pass
    session.write_outputs()
    assert read_output_files(output_directory) == expected


@pytest.mark.parametrize(
    "detector_options", [{"box_offset": 3}, {"ignored_classes": ("breakage",)}]
)
def test_decisions_survive_model_change_and_file_move(
    session, photo_directory, output_directory, detector_options
):
    def get_finding_states():
        findings = session.result.findings.values()
        return {
            finding.id: (
                finding.label,
                finding.severity,
                finding.verdict,
                finding.comment,
                len(finding.occurrences),
            )
            for finding in findings
        }

    add_all_decision_types(session)
    expected = get_finding_states()
    moved_directory = photo_directory.rename(output_directory.with_name("archive"))
    inspect(moved_directory, output_directory, model=build_detector(**detector_options))
    assert session.result.settings.fingerprint == build_detector(**detector_options).fingerprint
    assert get_finding_states() == expected


def test_decisions_do_not_apply_to_modified_photo(session, photo_directory, output_directory):
    session.update_finding(find_photo(session, "b.jpg").finding_ids[0], verdict="rejected")
    assert find_photo(session, "b.jpg").status == "clear"
    write_photo(photo_directory / "b.jpg", render_scene((BREAKAGE_COLOR, RIGHT_BOX), seed=7))
    with pytest.raises(UnreadableError, match="has changed"):
        session.read_frame(find_photo(session, "b.jpg").id)
    inspect(photo_directory, output_directory, model=build_detector())
    assert find_photo(session, "b.jpg").status == "defect"


def test_merge_with_rejected_finding_keeps_open_defect(session):
    breakage_id, flashover_id = find_photo(session, "a.jpg").finding_ids
    session.update_finding(flashover_id, verdict="rejected")
    session.merge_findings(flashover_id, breakage_id)
    finding = session.result.findings[flashover_id]
    assert (finding.verdict, finding.label, finding.severity) == ("open", "breakage", "high")


def test_duplicate_files_give_one_finding(photo_directory, output_directory):
    shutil.copy(photo_directory / "b.jpg", photo_directory / "copy.jpg")
    inspect(photo_directory, output_directory, model=build_detector())
    assert "b.jpg | copy.jpg" in [
        row["evidence"] for row in read_csv_rows(output_directory / "findings.csv")
    ]


def test_full_review_clears_model_failures_but_not_quality_failures(
    photo_directory, output_directory
):
    write_photo(photo_directory / "dark.jpg", render_scene() // 8)
    inspect(photo_directory, output_directory, model=build_detector(ood_reference=None))
    with ReviewSession(output_directory) as session:
        names = ("c.jpg", "dark.jpg", "e.jpg")
        for name in names:
            assert find_photo(session, name).status == "not_judged"
            session.mark_reviewed(find_photo(session, name).id)
        statuses = [find_photo(session, name).status for name in names]
        assert statuses == ["clear", "not_judged", "not_judged"]
        assert (
            session.add_annotation(find_photo(session, "e.jpg").id, LEFT_BOX, "insulator") is None
        )
        assert find_photo(session, "e.jpg").status == "clear"


def test_new_detection_reopens_reviewed_photo(photo_directory, output_directory):
    inspect(photo_directory, output_directory, model=build_detector(ignored_classes=("breakage",)))
    with ReviewSession(output_directory) as session:
        session.mark_reviewed(find_photo(session, "b.jpg").id)
        inspect(photo_directory, output_directory, model=build_detector())
        photo = find_photo(session, "b.jpg")
        assert (photo.reviewed, photo.status) == (False, "defect")


def test_invalid_decisions_raise_and_are_not_stored(session, tmp_path):
    photo = find_photo(session, "a.jpg")
    for invalid_call, message in [
        (lambda: session.update_finding("F-NONE", verdict="confirmed"), "no finding"),
        (lambda: session.update_finding(photo.finding_ids[0], verdict="maybe"), "not a verdict"),
        (lambda: session.update_finding(photo.finding_ids[0], severity="huge"), "not a severity"),
        (lambda: session.update_finding(photo.finding_ids[0], label="Insulator"), "not a defect"),
        (lambda: session.update_finding(photo.finding_ids[0], comment="x" * 2001), "too long"),
        (lambda: session.merge_findings(photo.finding_ids[0], photo.finding_ids[0]), "itself"),
        (lambda: session.add_annotation(photo.id, (400, 0, 500, 50), "breakage"), "outside"),
        (lambda: session.add_annotation(photo.id, (0, 0, float("nan"), 50), "breakage"), "empty"),
        (lambda: session.add_annotation(photo.id, LEFT_BOX, " "), "characters"),
        (lambda: session.mark_reviewed(photo.id), "open findings"),
        (lambda: ReviewSession(tmp_path), "not an inspection"),
    ]:
        with pytest.raises(InsulensError, match=message):
            invalid_call()
    assert session.undo_last_decision() is None
