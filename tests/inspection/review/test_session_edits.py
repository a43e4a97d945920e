"""Splits, box edits, photo marks, tower assignments and sign-offs."""

from datetime import datetime

import pytest

from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from insulens.system.errors import InsulensError
from tests.inspection.factories import (
    LEFT_BOX,
    STRING_BOX,
    build_position,
    render_scene,
    write_photo,
)
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_csv_rows
from tests.inspection.review_helpers import find_photo, find_site

T4_CAMERA = build_position(600, -20)


@pytest.fixture
def session(photo_directory, output_directory):
    """f.jpg is assigned to T1, as its lack of a position would keep other towers incomplete."""
    with ReviewSession(output_directory) as session:
        session.assign_photos([find_photo(session, "f.jpg").id], "T1")
        yield session


def rerun_with_new_model(photo_directory, output_directory):
    inspect(photo_directory, output_directory, model=build_detector(box_offset=3))


def merge_breakages(session):
    finding_id, other_id = (find_photo(session, name).finding_ids[0] for name in ("a.jpg", "b.jpg"))
    session.merge_findings(finding_id, other_id)
    return finding_id, other_id


def test_split_reopens_view_and_survives_new_model(session, photo_directory, output_directory):
    finding_id, other_id = merge_breakages(session)
    session.update_finding(finding_id, verdict="rejected", comment="glare")
    assert session.split_finding(finding_id, find_photo(session, "b.jpg").id) == other_id
    rerun_with_new_model(photo_directory, output_directory)
    findings = [session.result.findings[key] for key in (finding_id, other_id)]
    assert [(x.verdict, x.comment, len(x.occurrences)) for x in findings] == [
        ("rejected", "glare", 1),
        ("open", "", 1),
    ]
    session.undo_last_decision()
    assert other_id not in session.result.findings
    session.split_finding(finding_id, find_photo(session, "b.jpg").id)
    session.merge_findings(finding_id, other_id)
    assert len(session.result.findings[finding_id].occurrences) == 2


def test_moved_box_keeps_finding_id_and_views(session, photo_directory, output_directory):
    finding_id, _ = merge_breakages(session)
    photo_id = find_photo(session, "a.jpg").id
    session.move_finding_box(finding_id, photo_id, (-5, 10, 40.04, 50))
    rerun_with_new_model(photo_directory, output_directory)
    occurrences = session.result.findings[finding_id].occurrences
    assert len(occurrences) == 2
    (occurrence,) = (x for x in occurrences if x.photo_id == photo_id)
    assert occurrence.box == (0, 10, 40, 50)
    assert session.ensure_crop(occurrence).is_file()
    assert len(find_photo(session, "a.jpg").finding_ids) == 2


def test_decision_records_details_reviewer_and_time(session, output_directory):
    (finding_id,) = find_photo(session, "b.jpg").finding_ids
    details = {"circuit": "2", "phase": "L3", "action": "Replace the string"}
    session.update_finding(finding_id, verdict="confirmed", reviewer="Reviewer A", **details)
    session.update_finding(finding_id, comment="north side", reviewer="Reviewer B")
    finding = session.result.findings[finding_id]
    assert {name: getattr(finding, name) for name in details} == details
    assert finding.reviewer == "Reviewer A"
    assert datetime.fromisoformat(finding.decided_at).tzinfo
    session.write_outputs()
    rows = {row["id"]: row for row in read_csv_rows(output_directory / "findings.csv")}
    assert rows[finding_id]["review"] == "confirmed"


def test_string_edits_survive_new_model(session, photo_directory, output_directory):
    moved_id, relabeled_id = (find_photo(session, name).id for name in ("c.jpg", "d.jpg"))
    assert session.update_object(moved_id, 0, box=(0, 0, 100, 50)) is None
    session.update_object(moved_id, 0, box=(10, 0, 100, 50))
    finding_id = session.update_object(relabeled_id, 0, label="flashover")
    rerun_with_new_model(photo_directory, output_directory)
    assert [x.box for x in find_photo(session, "c.jpg").objects] == [(10, 0, 100, 50)]
    assert find_photo(session, "d.jpg").objects == []
    finding = session.result.findings[finding_id]
    assert (finding.label, finding.verdict) == ("flashover", "confirmed")
    assert finding.occurrences[0].box == STRING_BOX


def test_deleted_string_takes_only_its_reasons(session, photo_directory, output_directory):
    pixels = render_scene(seed=30)
    pixels[176:240] = render_scene()[80:144] // 8
    write_photo(photo_directory / "g.jpg", pixels, T4_CAMERA, 0)
    inspect(photo_directory, output_directory, model=build_detector())
    photo = find_photo(session, "g.jpg")
    assert photo.reasons == ["too dark"]
    dark_index = max(range(2), key=lambda index: photo.objects[index].box[1])
    session.delete_object(photo.id, 1 - dark_index)
    assert find_photo(session, "g.jpg").reasons == ["too dark"]
    session.undo_last_decision()
    session.delete_object(photo.id, dark_index)
    assert find_site(session, "T4").status == "clear"
    session.delete_object(photo.id, 0)
    assert find_photo(session, "g.jpg").reasons == ["no string found"]


@pytest.mark.parametrize(
    ("mark", "expected_status"),
    [("no_insulator", "clear"), ("healthy", "clear"), ("retake", "incomplete")],
)
def test_photo_mark_sets_tower_status(session, mark, expected_status):
    name = "e.jpg"
    photo_id = find_photo(session, name).id
    session.mark_photos([photo_id], mark)
    assert (find_photo(session, name).mark, find_site(session, "T3").status) == (
        mark,
        expected_status,
    )
    session.mark_photos([photo_id], None)
    assert (find_photo(session, name).mark, find_site(session, "T3").status) == (None, "incomplete")


def test_tower_without_judged_photo_is_never_clear(session):
    for mark in ("no_insulator", "retake"):
        session.mark_photos([find_photo(session, "c.jpg").id], mark)
        assert find_site(session, "T2").status != "clear"


def test_unreadable_file_can_be_set_aside_but_not_called_healthy(
    session, photo_directory, output_directory
):
    path = write_photo(photo_directory / "g.jpg", render_scene(seed=8), build_position(200, -20), 0)
    path.write_bytes(path.read_bytes()[:9000])
    inspect(photo_directory, output_directory, model=build_detector())
    assert find_site(session, "T2").status == "incomplete"
    with pytest.raises(InsulensError, match=r"g\.jpg"):
        session.mark_photos([find_photo(session, "g.jpg").id], "healthy")
    session.mark_photos([find_photo(session, "g.jpg").id], "no_insulator")
    inspect(photo_directory, output_directory, model=build_detector())
    assert find_site(session, "T2").status == "clear"


def test_assignment_of_several_photos_is_one_undo_step(session):
    photo_ids = [find_photo(session, name).id for name in ("b.jpg", "f.jpg")]
    session.assign_photos(photo_ids, "T4")
    site = find_site(session, "T4")
    assert (site.status, site.photo_ids, len(site.finding_ids)) == ("defect", photo_ids, 2)
    assert session.undo_last_decision().description == "assignment to a tower"
    assert find_site(session, "T4").status == "not_photographed"


def test_defective_tower_needs_review_until_signed_and_after_new_photo(
    session, photo_directory, output_directory
):
    with pytest.raises(InsulensError, match="open findings"):
        session.sign_off_tower("T1")
    for finding_id in find_site(session, "T1").finding_ids:
        session.update_finding(finding_id, verdict="confirmed")
    assert find_site(session, "T1").needs_review
    session.sign_off_tower("T1", reviewer="Reviewer A")
    rerun_with_new_model(photo_directory, output_directory)
    site = find_site(session, "T1")
    assert (site.needs_review, site.sign_off.reviewer) == (False, "Reviewer A")
    write_photo(photo_directory / "g.jpg", render_scene(seed=31), build_position(0, -25), 0)
    rerun_with_new_model(photo_directory, output_directory)
    assert find_site(session, "T1").needs_review


def test_invalid_edits_raise_and_are_not_stored(session):
    photo, clear_id = find_photo(session, "b.jpg"), find_photo(session, "c.jpg").id
    (finding_id,) = photo.finding_ids
    for invalid_call, message in [
        (lambda: session.split_finding(finding_id, photo.id), "only one view"),
        (lambda: session.move_finding_box(finding_id, clear_id, LEFT_BOX), "not in the photo"),
        (lambda: session.update_finding(finding_id, phase="x" * 201), "phase is too long"),
        (lambda: session.update_finding(finding_id, reviewer="x" * 201), "name is too long"),
        (lambda: session.delete_object(photo.id, -1), "no box"),
        (lambda: session.update_object(photo.id, 0), "nothing to change"),
        (lambda: session.mark_photos([clear_id, photo.id], "healthy"), "has a finding"),
        (lambda: session.mark_photos([photo.id], "no_insulator"), "has a finding"),
        (lambda: session.mark_photos([clear_id], "fine"), "not a mark"),
        (lambda: session.assign_photos([photo.id], "T9"), "no tower"),
        (lambda: session.sign_off_tower("T4"), "no photo"),
        (lambda: session.mark_repaired(finding_id), "cannot be marked as repaired"),
    ]:
        with pytest.raises(InsulensError, match=message):
            invalid_call()
    assert session.undo_last_decision().description == "assignment to a tower"
    assert session.undo_last_decision() is None
