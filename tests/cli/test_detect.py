import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from insulens.cli.main import main
from insulens.core.drawing import get_class_color
from insulens.media.photos import read_photo
from insulens.media.video import read_video
from insulens.runtime.detector import Detector
from tests.media.factories import build_exif, build_gps_tags, encode_image, write_video
from tests.media.rtsp_server import serve_rtsp
from tests.runtime.fakes import (
    BREAKAGE_BOX,
    FLASHOVER_BOX,
    SCORES,
    STRING_BOX,
    build_detector,
    render_scene,
)

PROJECT_ROOT = Path(__file__).parents[2]
FAKE_MAIN = (
    "from tests.runtime import fakes; from insulens.cli.main import main;"
    "fakes.Detector.from_options = fakes.build_detector; main()"
)


@pytest.fixture
def run_detect(monkeypatch, capsys):
    monkeypatch.setattr(Detector, "from_options", build_detector)

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run_detect(*arguments):
        monkeypatch.setattr(sys, "argv", ["insulens", "detect", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        return exit_info.value.code, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_detect


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "card/day1").mkdir(parents=True)
    rotated = np.rot90(render_scene(breakage=BREAKAGE_BOX, flashover=FLASHOVER_BOX)).copy()
    content = encode_image(rotated, exif=build_exif(6, build_gps_tags(-34.5, 8.25)))
    (tmp_path / "card/day1/Опора 1.JPG").write_bytes(content)
    return tmp_path / "card"


def test_detect_record_has_upright_boxes_and_position(run_detect, input_directory):
    exit_code, [record], stderr = run_detect(input_directory)
    assert (exit_code, stderr) == (0, "")
    detections = record.pop("detections")
    assert record == {
        "path": "day1/Опора 1.JPG",
        "width": 640,
        "height": 480,
        "error": None,
        "position": {"latitude": -34.5, "longitude": 8.25},
    }
    assert [(detection["label"], detection["score"]) for detection in detections] == list(
        SCORES.items()
    )
    assert np.allclose(
        [detection["box"] for detection in detections],
        [STRING_BOX, BREAKAGE_BOX, FLASHOVER_BOX],
        atol=1,
    )


def test_detect_min_score_only_filters(run_detect, input_directory):
    all_detections = run_detect(input_directory)[1][0]["detections"]
    assert run_detect(input_directory, "--min-score", 0.8)[1][0]["detections"] == all_detections[:2]


def test_detect_reports_unreadable_files_and_continues(run_detect, input_directory):
    (input_directory / "a.jpg").touch()
    (input_directory / "b.mp4").write_text("text")
    exit_code, records, stderr = run_detect(input_directory)
    assert exit_code == 1
    assert [bool(record["error"]) for record in records] == [True, True, False]
    assert "a.jpg: the file is empty" in stderr
    assert "b.mp4: not a video" in stderr


def test_detect_video_records_have_time_and_position(run_detect, tmp_path):
    video = write_video(tmp_path / "v.mp4", [render_scene(breakage=BREAKAGE_BOX)] * 3, frame_rate=4)
    video.with_suffix(".SRT").write_text("1\n00:00:00,000 --> 00:00:01,000\nGPS(8.5,47.1,16)\n")
    exit_code, records, _ = run_detect(video)
    assert exit_code == 0
    assert [(record["time"], record["position"]["latitude"]) for record in records] == [
        (0, 47.1),
        (0.5, 47.1),
    ]


@pytest.mark.parametrize(("options", "frame_count"), [([], 4), (["--fps", 100], 20)])
def test_draw_writes_video_of_same_duration(run_detect, tmp_path, options, frame_count):
    frames = [render_scene()] * 10 + [render_scene(breakage=BREAKAGE_BOX)] * 10
    paths = [write_video(tmp_path / name, frames) for name in ("a.MP4", "b.avi")]
    exit_code, records, _ = run_detect(*paths, "--draw", tmp_path / "annotated", *options)
    assert (exit_code, len(records)) == (0, 2 * frame_count)
    for name in ("a.MP4", "b.avi.mp4"):
        samples = list(read_video(tmp_path / "annotated" / name, 0.01))
        assert [sample.time for sample in samples] == [r["time"] for r in records[:frame_count]]
        # The caption of the breakage is above its box, on the blue string.
        caption_reds = [sample.frame.pixels[180:190, 165:200, 0].mean() for sample in samples]
        assert [red > 100 for red in caption_reds] == [sample.time >= 1 for sample in samples]


def test_detect_rtsp_prints_records_and_records_video(run_detect, tmp_path):
    with serve_rtsp(render_scene(breakage=BREAKAGE_BOX)) as server:
        url = server.url.replace("//", "//admin:secret@")
        exit_code, records, stderr = run_detect(url, "--seconds", 0.7, "--draw", tmp_path / "live")
    assert (exit_code, stderr) == (0, "")
    assert {record["path"] for record in records} == {server.url}
    assert np.allclose(records[-1]["detections"][1]["box"], BREAKAGE_BOX, atol=2)
    [path] = (tmp_path / "live").glob("*.mp4")
    assert "secret" not in path.name
    assert next(read_video(path)).frame.width == 640


def test_detect_live_source_prints_immediately_and_finishes_video_on_signal(tmp_path):
    with serve_rtsp(render_scene()) as server:
        command = [sys.executable, "-c", FAKE_MAIN, "detect", server.url, "--draw", tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=PROJECT_ROOT) as process:
            record = json.loads(process.stdout.readline())
            process.terminate()
            process.communicate(timeout=30)
    assert (process.returncode, record["detections"][0]["label"]) == (0, "insulator")
    assert list(read_video(next(tmp_path.glob("*.mp4"))))


def test_output_survives_legacy_code_page():
    script = "from insulens.cli.process_settings import *; configure_process(); print('\\u0141ód')"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert output.decode("cp1252").strip() == r"\u0141ód"


def test_draw_writes_full_size_copies_excluded_from_inputs(run_detect, input_directory):
    large = cv2.resize(render_scene(breakage=BREAKAGE_BOX), None, fx=2, fy=2)
    (input_directory / "large.jpg").write_bytes(original := encode_image(large))
    first = run_detect(input_directory, "--draw", input_directory / "annotated")
    assert (
        first
        == run_detect(input_directory, "--draw", input_directory / "annotated")
        == run_detect(input_directory)
    )
    annotated = read_photo(input_directory / "annotated/large.jpg").pixels
    assert annotated.shape == large.shape
    assert (
        abs(annotated[2 * STRING_BOX[3] + 1, 600, 1] - np.int64(get_class_color("insulator")[1]))
        < 60
    )
    assert (input_directory / "annotated/day1/Опора 1.JPG").exists()
    exit_code, _, stderr = run_detect(
        input_directory / "annotated", "--draw", input_directory / "annotated"
    )
    assert (exit_code, "overlaps the input" in stderr) == (2, True)
    assert (input_directory / "large.jpg").read_bytes() == original


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["typo"], "does not exist"),
        (["--min-score", "25"], "from 0 to 1"),
        (["--min-score", "nan"], "from 0 to 1"),
        (["--fps", "0"], "greater than 0"),
        (["--seconds", "5"], "only to a live source"),
        (["camera:0"], "excludes files"),
        (["--draw", "existing"], "not empty"),
    ],
)
def test_detect_invalid_argument_exits_2_with_one_line(
    run_detect, input_directory, monkeypatch, arguments, message
):
    monkeypatch.chdir(input_directory.parent)
    Path("existing/file").mkdir(parents=True)
    exit_code, records, stderr = run_detect(input_directory, *arguments)
    assert (exit_code, records, stderr.count("\n")) == (2, [], 1)
    assert message in stderr


def test_detect_closed_pipe_exits_silently(input_directory):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", FAKE_MAIN, "detect", input_directory]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=PROJECT_ROOT)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, b"")
