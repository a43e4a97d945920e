"""An inspection only grows: no change to the input files loses a result or a decision."""

import shutil
import threading

import pytest

from insulens.inspection.pipeline import inspect, run_inspection
from insulens.inspection.review.session import ReviewSession
from insulens.system.errors import InsulensError
from tests.inspection.factories import (
    BREAKAGE_COLOR,
    LEFT_BOX,
    build_position,
    render_scene,
    write_photo,
    write_register,
)
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import (
    read_csv_rows,
    read_output_files,
    read_photo_records,
    read_tower_statuses,
)
from tests.inspection.review_helpers import add_star_rating, find_photo, find_site


def write_tower_photo(path, tower_number, *rectangles, seed):
    position = build_position(200 * (tower_number - 1), -20)
    return write_photo(path, render_scene(*rectangles, seed=seed), position, 0)


@pytest.fixture
def confirmed_finding_id(output_directory):
    """A critical defect that the model missed in c.jpg, the only photo of T2."""
    with ReviewSession(output_directory) as session:
        finding_id = session.add_annotation(find_photo(session, "c.jpg").id, LEFT_BOX, "breakage")
        session.update_finding(finding_id, severity="critical")
        session.write_outputs()
    return finding_id


def test_second_card_gives_same_outputs_as_both_cards_together(register_path, tmp_path):
    cards = [tmp_path / "card1", tmp_path / "card2"]
    write_tower_photo(cards[0] / "DJI_0001.JPG", 1, (BREAKAGE_COLOR, LEFT_BOX), seed=1)
    write_tower_photo(cards[1] / "DJI_0001.JPG", 2, seed=2)
    inspect(cards, tmp_path / "together", towers=register_path, model=build_detector())
    inspect(cards[0], tmp_path / "separate", towers=register_path, model=build_detector())
    shutil.rmtree(cards[0])
    inspect(cards[1], tmp_path / "separate", model=build_detector())
    assert read_output_files(tmp_path / "separate") == read_output_files(tmp_path / "together")
    assert read_tower_statuses(tmp_path / "separate")["T1"] == "defect"


def test_second_register_keeps_photographed_towers_that_it_does_not_replace(
    photo_directory, output_directory, tmp_path
):
    positions = {"T2": build_position(205, 0), "T3 renamed": build_position(400, 0)}
    register_path = write_register(tmp_path / "second.csv", positions)
    result = inspect(
        photo_directory, output_directory, towers=register_path, model=build_detector()
    )
    assert [(site.name, len(site.photo_ids)) for site in result.sites] == [
        ("T1", 2),
        ("T2", 1),
        ("T3 renamed", 2),
    ]


def test_second_card_with_same_paths_is_added(register_path, tmp_path):
    path = write_tower_photo(tmp_path / "DCIM/1.JPG", 1, (BREAKAGE_COLOR, LEFT_BOX), seed=1)
    inspect(path.parent, tmp_path / "output", towers=register_path, model=build_detector())
    write_tower_photo(path, 2, seed=2)
    inspect(path.parent, tmp_path / "output", model=build_detector())
    records = read_photo_records(tmp_path / "output")
    assert {name: (record["tower"], record["status"]) for name, record in records.items()} == {
        "1.JPG": ("T2", "clear"),
        "1.JPG (earlier file)": ("T1", "defect"),
    }


@pytest.mark.parametrize(
    "modify_file",
    [
        add_star_rating,
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.rename(path.with_name("renamed.jpg")),
        lambda path: write_photo(path, render_scene(seed=2)),
        lambda path: write_tower_photo(path, 2, seed=99),
    ],
    ids=["rated", "deleted", "emptied", "renamed", "geotag removed", "replaced"],
)
@pytest.mark.parametrize("box_offset", [0, 2], ids=["same model", "new model"])
def test_confirmed_defect_survives_file_change(
    photo_directory, output_directory, confirmed_finding_id, modify_file, box_offset
):
    modify_file(photo_directory / "c.jpg")
    shutil.rmtree(output_directory / "crops")
    inspect(photo_directory, output_directory, model=build_detector(box_offset=box_offset))
    rows = read_csv_rows(output_directory / "findings.csv")
    (row,) = (row for row in rows if row["id"] == confirmed_finding_id)
    assert (row["tower"], row["severity"], row["review"]) == ("T2", "critical", "confirmed")
    assert (output_directory / row["crop"]).is_file()
    assert read_tower_statuses(output_directory)["T2"] == "defect"


def test_moved_and_retagged_photos_require_no_inference(photo_directory, output_directory):
    moved_directory = photo_directory.rename(photo_directory.with_name("archive"))
    add_star_rating(moved_directory / "a.jpg")
    write_tower_photo(moved_directory / "c.jpg", 4, seed=2)
    detector = build_detector()
    inspect(moved_directory, output_directory, model=detector)
    assert detector.backend.call_count == 0
    records = read_photo_records(output_directory)
    assert list(records) == [f"{name}.jpg" for name in "abcdef"]
    assert records["c.jpg"]["tower"] == "T4"


def test_new_model_also_processes_available_earlier_inputs(photo_directory, output_directory):
    (photo_directory / "a.jpg").unlink()
    detector = build_detector(ignored_classes=("breakage",))
    inspect(photo_directory / "c.jpg", output_directory, model=detector)
    records = read_photo_records(output_directory)
    assert (records["a.jpg"]["status"], records["b.jpg"]["status"]) == ("defect", "clear")


def test_repaired_file_replaces_its_unreadable_record(photo_directory, output_directory):
    path = write_tower_photo(photo_directory / "g.jpg", 2, seed=11)
    content = path.read_bytes()
    for partial_content in (b"", content[:9000]):
        path.write_bytes(partial_content)
        result = inspect(photo_directory, output_directory, model=build_detector())
        assert [photo.path for photo in result.unreadable] == ["g.jpg"]
    path.write_bytes(content)
    result = inspect(photo_directory, output_directory, model=build_detector())
    assert (len(result.photos), result.unreadable) == (7, [])


@pytest.mark.parametrize("is_inspected_first", [False, True])
def test_database_alone_restores_inspection(
    photo_directory, output_directory, confirmed_finding_id, tmp_path, is_inspected_first
):
    (output_directory / "severities.csv").write_text("class,severity\nflashover,low\n")
    with ReviewSession(output_directory) as session:
        session.write_outputs()
    (restored_directory := tmp_path / "restored").mkdir()
    shutil.copy(output_directory / "inspection.sqlite", restored_directory)
    if is_inspected_first:
        inspect(photo_directory, restored_directory, model=build_detector())
    else:
        shutil.rmtree(photo_directory)
        with ReviewSession(restored_directory) as session:
            session.write_outputs()
    assert read_output_files(restored_directory) == read_output_files(output_directory)
    assert confirmed_finding_id in (restored_directory / "report.html").read_text()


@pytest.mark.parametrize(
    "error", [MemoryError(), InsulensError("the model failed to run on cpu (std::bad_alloc)")]
)
def test_memory_error_fails_only_its_photo(
    photo_directory, register_path, tmp_path, monkeypatch, error
):
    detector, attempted_names = build_detector(), []
    read_frame = detector.read_frame

    def read_frame_with_failures(path):
        attempted_names.append(path.name)
        # a.jpg fails only once, as if another thread held the memory.
        if path.name == "c.jpg" or (path.name == "a.jpg" and attempted_names.count("a.jpg") == 1):
            raise error
        return read_frame(path)

    monkeypatch.setattr(detector, "read_frame", read_frame_with_failures)
    result = inspect(photo_directory, tmp_path / "output", towers=register_path, model=detector)
    assert [(photo.path, photo.error[:17]) for photo in result.unreadable] == [
        ("c.jpg", "not enough memory")
    ]
    assert read_tower_statuses(tmp_path / "output")["T2"] == "incomplete"


def test_stopped_run_can_be_reviewed_and_resumed(
    photo_directory, register_path, output_directory, tmp_path
):
    run_directory, stop_event, progress = tmp_path / "stopped", threading.Event(), []

    def record_progress(completed, total):
        progress.append((completed, total))
        if completed == 3:
            stop_event.set()

    options = {"towers": register_path, "on_progress": record_progress, "stop_event": stop_event}
    result = inspect(photo_directory, run_directory, model=build_detector(), **options)
    assert (progress, result.flight.run.finished_at) == ([(1, 6), (2, 6), (3, 6)], None)
    assert list(read_tower_statuses(run_directory).values())[:3] == ["defect"] + ["incomplete"] * 2
    with ReviewSession(run_directory) as session:
        assert find_site(session, "T3").pending_count == 2
        with pytest.raises(InsulensError, match="not inspected yet"):
            session.sign_off_tower("T3")
        detector = build_detector()
        run_inspection([], run_directory, detector)
        assert detector.backend.call_count == 4
        assert find_site(session, "T3").pending_count == 0
    assert read_output_files(run_directory) == read_output_files(output_directory)


def test_decision_during_run_is_in_its_outputs(photo_directory, output_directory):
    write_tower_photo(photo_directory / "g.jpg", 4, seed=12)
    statuses_during_run = []
    with ReviewSession(output_directory) as session:
        (finding_id,) = find_photo(session, "b.jpg").finding_ids

        def confirm_finding(*_):
            with ReviewSession(output_directory) as other_session:
                statuses_during_run.append(find_site(other_session, "T4").status)
            session.update_finding(finding_id, verdict="confirmed")

        inspect(
            photo_directory, output_directory, model=build_detector(), on_progress=confirm_finding
        )
    assert statuses_during_run == ["incomplete"]
    reviews = {row["id"]: row["review"] for row in read_csv_rows(output_directory / "findings.csv")}
    assert reviews[finding_id] == "confirmed"
