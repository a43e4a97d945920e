import numpy as np

from insulens.core.records import Detection
from insulens.core.view import Frame
from insulens.data.io.loader import load_dataset
from insulens.inspection.pipeline import inspect
from insulens.inspection.processing.tracking import Tracker, downscale_grayscale
from insulens.inspection.review.session import ReviewSession
from tests.inspection.factories import (
    BREAKAGE_COLOR,
    LEFT_BOX,
    RIGHT_BOX,
    build_position,
    render_scene,
    write_video,
)
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_csv_rows

PANORAMA = render_scene(
    (BREAKAGE_COLOR, (200, 96, 216, 112)),
    (BREAKAGE_COLOR, (232, 96, 248, 112)),
    string_box=(160, 80, 300, 144),
    size=(480, 240),
)


def build_pan_frames(step, frame_count=5):
    return [PANORAMA[:, step * index : step * index + 320] for index in range(frame_count)]


def write_telemetry(video, position):
    cue_text = f"[latitude: {position.latitude:.6f}] [longitude: {position.longitude:.6f}]"
    video.with_suffix(".SRT").write_text(f"1\n00:00:00,000 --> 00:00:09,000\n{cue_text}\n")


def compute_track_ids(frames):
    tracker = Tracker()
    return [
        tracker.update_tracks(
            downscale_grayscale(Frame.from_pixels(pixels)),
            320,
            time,
            [Detection("breakage", 0.9, box) for box in boxes],
        )
        for time, pixels, boxes in frames
    ]


def test_panning_video_with_two_defects_gives_two_findings(tmp_path):
    # Each step exceeds the width of a defect, and is 3/4 of the distance between the two defects.
    video = write_video(tmp_path / "pan.avi", build_pan_frames(24))
    output_directory = tmp_path / "output"
    write_telemetry(video, build_position(0, 0))
    result = inspect(video, output_directory, model=build_detector())
    assert [photo.time for photo in result.photos.values()] == [0, 0.5, 1, 1.5, 2]
    assert len(result.findings) == 2
    for finding in result.findings.values():
        panorama_xs = [
            occurrence.box[0] + 48 * result.photos[occurrence.photo_id].time
            for occurrence in finding.occurrences
        ]
        assert len(panorama_xs) == 5 and np.ptp(panorama_xs) < 4
    assert read_csv_rows(output_directory / "findings.csv")[0]["position_source"] == "drone (SRT)"

    write_telemetry(video, build_position(0, 1000))
    inspect(video, output_directory, model=build_detector())
    assert float(read_csv_rows(output_directory / "findings.csv")[0]["latitude"]) > 47.008


def test_track_decisions_survive_model_change_and_frames_export(tmp_path):
    video = write_video(tmp_path / "pan.avi", build_pan_frames(10, 3))
    output_directory = tmp_path / "output"
    confirmed_id, rejected_id = inspect(video, output_directory, model=build_detector()).findings
    with ReviewSession(output_directory) as session:
        session.update_finding(confirmed_id, verdict="confirmed")
        session.update_finding(rejected_id, verdict="rejected")
        session.mark_reviewed(list(session.result.photos)[1])
        (finding,) = inspect(
            video, output_directory, model=build_detector(ignored_classes=("breakage",))
        ).active_findings
        assert (finding.id, len(finding.occurrences)) == (confirmed_id, 3)
        session.export_dataset(tmp_path / "data")
    samples = load_dataset(tmp_path / "data").get_split("train")
    assert [sample.labels.tolist().count("breakage") for sample in samples] == [1, 1, 1]
    assert samples[1].labels.tolist() == ["insulator", "breakage"]


def test_truncated_video_keeps_frames_and_reports_error(tmp_path):
    video = write_video(tmp_path / "truncated.avi", build_pan_frames(10, 6))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    result = inspect(video, tmp_path / "output", model=build_detector())
    assert next(iter(result.photos.values())).status == "defect"
    assert "ends after" in result.unreadable[0].error


def test_track_continues_over_short_gap_and_ends_after_long_gap():
    pixels = render_scene((BREAKAGE_COLOR, LEFT_BOX))
    frames = [
        (0, pixels, [LEFT_BOX]),
        (1, pixels, []),
        (2, pixels, [LEFT_BOX]),
        (9, pixels, [LEFT_BOX]),
    ]
    assert compute_track_ids(frames) == [[0], [], [0], [1]]


def test_scene_cut_or_ambiguous_match_starts_new_tracks():
    pixels = render_scene((BREAKAGE_COLOR, LEFT_BOX), string_box=None)
    other_pixels = render_scene((BREAKAGE_COLOR, RIGHT_BOX), string_box=None, seed=5)
    frames = [(0, pixels, [LEFT_BOX]), (0.5, other_pixels, [LEFT_BOX])]
    assert compute_track_ids(frames) == [[0], [1]]
    overlapping_boxes = [(74, 96, 106, 128), (86, 96, 118, 128)]
    frames = [(0, pixels, [LEFT_BOX]), (0.5, pixels, overlapping_boxes)]
    assert compute_track_ids(frames) == [[0], [1, 2]]


def test_same_box_after_scene_cut_starts_new_track():
    pixels, other_pixels = (
        render_scene((BREAKAGE_COLOR, LEFT_BOX), string_box=None, seed=seed) for seed in (0, 5)
    )
    frames = [(0, pixels, [LEFT_BOX]), (0.5, other_pixels, [LEFT_BOX])]
    assert compute_track_ids(frames) == [[0], [1]]
