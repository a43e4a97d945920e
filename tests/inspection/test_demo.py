import html
import logging
import subprocess
import sys

import pytest

from insulens.inspection import demo
from insulens.inspection.demo_scenes import render_photo
from insulens.media.metadata import read_pose
from insulens.system.errors import InsulensError
from tests.inspection.fakes import build_detector
from tests.inspection.output_readers import read_output_files


def test_photo_specs_render_three_strings_and_their_defects():
    labels = [render_photo(spec).truth.labels.tolist() for spec in demo.PHOTO_SPECS[2:6]]
    assert [row.count("insulator") for row in labels] == [3] * 4
    assert [set(row) - {"insulator"} for row in labels] == [
        {"string_drop"},
        {"breakage", "flashover"},
        {"breakage", "flashover"},
        set(),
    ]


def test_demo_matches_towers_shows_note_and_is_repeatable(tmp_path, caplog):
    caplog.set_level(logging.INFO, "insulens")
    output_directory = tmp_path / "output"
    result = demo.run_demo(output_directory, build_detector("whole"))
    assert [photo.site for photo in result.photos.values()] == [
        spec.tower for spec in demo.PHOTO_SPECS
    ]
    assert [site.name for site in result.sites if site.status == "not_photographed"] == ["T-5"]
    pose = read_pose(output_directory / demo.FLIGHT_DIRECTORY_NAME / "drawn_01.jpg")
    assert (pose.heading, pose.pitch, pose.altitude) == pytest.approx((335, -14, 22.5), abs=5)
    assert result.flight.run.previous.captured.startswith("2026-04-14")
    assert demo.NOTE in html.unescape(
        (output_directory / "report.html").read_text(encoding="utf-8")
    )
    assert demo.NOTE in caplog.text
    expected = read_output_files(output_directory)
    demo.run_demo(output_directory, build_detector("whole"))
    assert read_output_files(output_directory) == expected


def test_demo_in_real_inspection_directory_raises_and_changes_nothing(output_directory):
    expected = read_output_files(output_directory)
    with pytest.raises(InsulensError, match="new or empty directory"):
        demo.run_demo(output_directory, build_detector())
    assert read_output_files(output_directory) == expected
    assert not (output_directory / demo.FLIGHT_DIRECTORY_NAME).exists()


def test_command_with_bundled_model_detects_string_drop(tmp_path):
    command = [sys.executable, "-m", "insulens", "demo"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / process.stdout.strip()).samefile(tmp_path / "demo-report/report.html")
    assert "T-1: defect (Missing disc" in process.stderr
    assert "T-5: not photographed" in process.stderr
