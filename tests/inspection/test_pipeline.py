import os
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from typer.testing import CliRunner

from insulens.cli.main import app
from insulens.core.records import Position
from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from insulens.inspection.storage.database import lock_output_directory
from insulens.media import photos as photo_reader
from insulens.runtime.detector import Detector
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
from tests.inspection.fault_injection import (
    run_inspection,
    run_process,
    run_until_killed,
    run_with_size_limit,
    start_process,
)
from tests.inspection.output_readers import read_csv_rows, read_output_files, read_photo_records
from tests.media.factories import build_xmp

SHARED_FLIGHT_DIRECTORY = Path(__file__).parents[3] / "shared/data/flight"


@pytest.fixture(params=["generated", "real"])
def dji_flight_directory(request, tmp_path):
    """Photos of T-101, then one of T-102, in images/, and a towers.csv with a third tower."""
    if request.param == "real":
        if not SHARED_FLIGHT_DIRECTORY.exists():
            pytest.skip("requires ../shared/data/flight")
        return SHARED_FLIGHT_DIRECTORY
    directory = tmp_path / "flight"
    # The third camera is nearer to T-102, so only its gimbal yaw identifies T-101.
    camera_poses = [((0, -20), 0), ((-20, 0), 90), ((50, 0), -90), ((80, 20), 180)]
    for index, (offset, yaw) in enumerate(camera_poses):
        xmp = build_xmp({"GimbalYawDegree": f"{yaw:+.2f}", "GimbalPitchDegree": "-10.00"})
        write_photo(
            directory / f"images/DJI_{index:04}.JPG",
            render_scene(),
            build_position(*offset),
            xmp=xmp,
        )
    positions = {f"T-{101 + index}": build_position(80 * index, 0) for index in range(3)}
    write_register(directory / "towers.csv", positions)
    return directory


def test_inspect_with_register_lists_findings_by_tower(output_directory):
    records = read_photo_records(output_directory)
    assert {path: (record["status"], record["tower"]) for path, record in records.items()} == {
        "a.jpg": ("defect", "T1"),
        "b.jpg": ("defect", "T1"),
        "c.jpg": ("clear", "T2"),
        "d.jpg": ("clear", "T3"),
        "e.jpg": ("not_judged", "T3"),
        "f.jpg": ("defect", None),
    }
    assert [list(row.values())[:4] for row in read_csv_rows(output_directory / "towers.csv")] == [
        ["T1", "2", "3", "defect"],
        ["T2", "1", "0", "incomplete"],  # f.jpg has no position, so it may show T2.
        ["T3", "2", "0", "incomplete"],
        ["T4", "0", "0", "not_photographed"],
    ]
    findings = read_csv_rows(output_directory / "findings.csv")
    assert [
        (row["tower"], row["severity"], row["path"], row["position_source"]) for row in findings
    ] == [
        ("T1", "high", "a.jpg", "tower"),
        ("T1", "high", "b.jpg", "tower"),
        ("T1", "medium", "a.jpg", "tower"),
        ("", "medium", "f.jpg", ""),
    ]
    assert tuple(float(findings[0][key]) for key in ("x1", "y1", "x2", "y2")) == LEFT_BOX
    crop = photo_reader.read_photo(output_directory / findings[0]["crop"]).pixels
    assert np.allclose(crop[128, 128], BREAKAGE_COLOR, atol=12)


def test_inspect_without_register_groups_photos_into_sites(photo_directory, tmp_path):
    output_directory = tmp_path / "output"
    result = inspect(str(photo_directory), str(output_directory), model=build_detector())
    assert [len(site.photo_ids) for site in result.sites] == [2, 1, 2]
    record = read_photo_records(output_directory)["b.jpg"]
    assert (record["tower"], record["site"]) == (None, "Site 1")
    assert read_csv_rows(output_directory / "findings.csv")[0]["position_source"] == "drone (EXIF)"
    assert not (output_directory / "towers.csv").exists()


def test_inspect_dji_photos_matches_towers_in_view(dji_flight_directory, tmp_path):
    inputs, register_path = dji_flight_directory / "images", dji_flight_directory / "towers.csv"
    output_directory = tmp_path / "output"
    result = inspect(inputs, output_directory, towers=register_path, model=build_detector())
    site_names = [photo.site for photo in result.photos.values()]
    assert site_names == ["T-101"] * (len(site_names) - 1) + ["T-102"]
    records = read_photo_records(output_directory)
    assert {record["matched_by"] for record in records.values()} == {"in view"}
    assert result.sites[2].status == "not_photographed"


def test_inspect_decodes_each_photo_once(photo_directory, tmp_path, monkeypatch):
    decode_spy = Mock(wraps=photo_reader.decode_jpeg)
    monkeypatch.setattr(photo_reader, "decode_jpeg", decode_spy)
    inspect(photo_directory, tmp_path / "output", model=build_detector())
    assert decode_spy.call_count == 6


def test_command_with_unreadable_files_reports_them_and_continues(
    photo_directory, register_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(Detector, "from_options", lambda *_, **__: build_detector())
    (photo_directory / "truncated.jpg").write_bytes((photo_directory / "c.jpg").read_bytes()[:9000])
    (photo_directory / "text.jpg").write_text("hello")
    (photo_directory / "missing.jpg").symlink_to("nowhere")
    output_directory = photo_directory / "output"
    for _ in range(2):
        invocation = CliRunner().invoke(
            app, f"inspect {photo_directory} --out {output_directory} --towers {register_path}"
        )
        assert invocation.exit_code == 1
        assert invocation.stdout == f"{output_directory / 'report.html'}\n"
        assert all(
            name in invocation.stderr for name in ("truncated.jpg", "text.jpg", "missing.jpg")
        )
        assert len(read_photo_records(output_directory)) == 9
    assert read_photo_records(output_directory)["truncated.jpg"]["status"] == "unreadable"
    assert read_csv_rows(output_directory / "towers.csv")[1]["status"] == "incomplete"


def test_rerun_processes_only_new_and_modified_photos(photo_directory, output_directory):
    detector = build_detector()
    old_stat = (photo_directory / "c.jpg").stat()
    write_photo(photo_directory / "c.jpg", render_scene((BREAKAGE_COLOR, LEFT_BOX), seed=2))
    os.utime(photo_directory / "c.jpg", ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    write_photo(photo_directory / "day 2/a.jpg", render_scene(seed=9))
    inspect(photo_directory, output_directory, model=detector)
    assert detector.backend.call_count == 2
    records = read_photo_records(output_directory)
    names = ("c.jpg", "c.jpg (earlier file)", "day 2/a.jpg")
    assert [records[name]["status"] for name in names] == ["defect", "clear", "clear"]
    assert len(records) == 8


@pytest.mark.parametrize("detector_options", [{"ignored_classes": ("breakage",)}, {"mode": "zoom"}])
def test_rerun_with_other_model_or_mode_invalidates_cache(
    photo_directory, register_path, output_directory, detector_options
):
    inspect(photo_directory, output_directory, model=build_detector(**detector_options))
    fresh_directory = output_directory.with_name("fresh")
    detector = build_detector(**detector_options)
    inspect(photo_directory, fresh_directory, towers=register_path, model=detector)
    assert read_output_files(output_directory) == read_output_files(fresh_directory)


def test_interrupted_rerun_leaves_no_stale_outputs(photo_directory, output_directory, monkeypatch):
    detector = build_detector(box_offset=1)
    monkeypatch.setattr(detector, "run_inference", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        inspect(photo_directory, output_directory, model=detector)
    assert not [
        *output_directory.glob("report.*"),
        *output_directory.glob("findings.*"),
        *output_directory.glob("photos.*"),
    ]
    with ReviewSession(output_directory) as session:
        assert session.result.flight.run.finished_at is None
        assert len(session.result.findings) == 4


def test_killed_run_resumes_to_identical_outputs(photo_directory, register_path, output_directory):
    call_counts = set()
    for operation_index in range(0, 400, 9):
        run_directory = output_directory.with_name(f"killed {operation_index}")
        exit_code = run_process(
            run_until_killed, photo_directory, run_directory, register_path, operation_index
        )
        if exit_code == 0:
            break
        assert exit_code == -signal.SIGKILL
        detector = build_detector()
        inspect(photo_directory, run_directory, towers=register_path, model=detector)
        call_counts.add(detector.backend.call_count)
        assert read_output_files(run_directory) == read_output_files(output_directory)
        assert sorted(os.listdir(run_directory)) == sorted(os.listdir(output_directory))
    assert {0, 6} < call_counts


@pytest.mark.parametrize("max_file_size", [0, 1000, 10_000, 17_000])
def test_full_disk_raises_clear_error_and_run_resumes(
    photo_directory, register_path, output_directory, max_file_size
):
    run_directory = output_directory.with_name("full")
    exit_code = run_process(
        run_with_size_limit, photo_directory, run_directory, register_path, max_file_size
    )
    assert exit_code == 2
    inspect(photo_directory, run_directory, towers=register_path, model=build_detector())
    assert read_output_files(run_directory) == read_output_files(output_directory)


def test_concurrent_runs_in_one_directory_are_serialized(
    photo_directory, register_path, output_directory
):
    run_directory = output_directory.with_name("concurrent")
    processes = [
        start_process(run_inspection, photo_directory, run_directory, register_path)
        for _ in range(3)
    ]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert read_output_files(run_directory) == read_output_files(output_directory)
    expect_busy_error = pytest.raises(InsulensError, match="another insulens is writing")
    with (
        lock_output_directory(run_directory),
        expect_busy_error,
        lock_output_directory(run_directory, timeout_seconds=0),
    ):
        pass


def test_rerun_restores_deleted_crops(photo_directory, register_path, output_directory):
    expected = read_output_files(output_directory)
    shutil.rmtree(output_directory / "crops")
    inspect(photo_directory, output_directory, towers=register_path, model=build_detector())
    assert read_output_files(output_directory) == expected


def test_invalid_arguments_raise_before_any_write(photo_directory, tmp_path):
    position = build_position(0, 0)
    swapped_register = write_register(
        tmp_path / "swapped.csv", {"T": Position(position.longitude, position.latitude)}
    )
    for run_directory, options, message in [
        (tmp_path / "output", {"towers": swapped_register}, "longitude swapped"),
        (tmp_path / "output", {"max_distance": float("nan")}, "meters greater than 0"),
        (tmp_path / "output", {"mode": "tiles"}, "loaded Detector"),
        (tmp_path / "output", {"crs": "EPSG:32632"}, "add --towers"),
        (tmp_path / "output", {"previous": photo_directory}, "not an inspection"),
        (photo_directory, {}, "overlaps the input"),
    ]:
        with pytest.raises(InsulensError, match=message):
            inspect(photo_directory, run_directory, model=build_detector(), **options)
    assert not (tmp_path / "output").exists()
    nonempty_directory = write_photo(tmp_path / "nonempty/x.jpg", render_scene()).parent
    with pytest.raises(InsulensError, match="not empty"):
        inspect(photo_directory, nonempty_directory, model=build_detector())


def test_corrupt_or_newer_database_raises_and_keeps_report(photo_directory, output_directory):
    database_path = output_directory / "inspection.sqlite"
    content = bytearray(database_path.read_bytes())
    content[63] = 3  # The last byte of user_version.
    for invalid_content, message in [
        (content, "newer insulens"),
        (b"not a database" * 99, "is corrupt"),
    ]:
        database_path.write_bytes(invalid_content)
        with pytest.raises(InsulensError, match=message):
            inspect(photo_directory, output_directory, model=build_detector())
    assert (output_directory / "report.html").exists()


def test_command_passes_register_options_and_remembers_previous_flight(
    photo_directory, output_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(Detector, "from_options", lambda *_, **__: build_detector())
    # 47° N, 8° E in UTM zone 32N.
    (register_path := tmp_path / "utm.csv").write_text("Kennung,X,Y\nT1,423974.7,5205649.4\n")
    new_directory = tmp_path / "second flight"
    command = ["inspect", str(photo_directory / "a.jpg"), "--out", str(new_directory)]
    options = ["--towers", str(register_path), "--crs", "EPSG:32632", "--column", "tower=Kennung"]
    invocation = CliRunner().invoke(app, [*command, *options, "--previous", str(output_directory)])
    assert invocation.exit_code == 0
    shutil.rmtree(output_directory)
    assert CliRunner().invoke(app, command).exit_code == 0
    (tower,) = read_csv_rows(new_directory / "towers.csv")
    assert (tower["tower"], tower["photos"]) == ("T1", "1")
    assert float(tower["latitude"]) == pytest.approx(47, abs=1e-5)
    changes = [row["change"] for row in read_csv_rows(new_directory / "changes.csv")]
    assert sorted(changes) == ["not_reflown"] * 2 + ["still_open"] * 2
