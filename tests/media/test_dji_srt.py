from pathlib import Path

import pytest

from insulens.core.records import Position
from insulens.media.dji_srt import read_telemetry

SRT_DIRECTORY = Path(__file__).parents[3] / "shared/data/srt"
DIALECTS = {
    "Mavic Pro": "HOME(8.0,47.0) 2017.08.05 14:11:51\nGPS(8.5000,47.1000,16) BAROMETER:12.0",
    "Phantom 4": "F/2.8, GPS (8.5, 47.1, 16), HOME (8.0, 47.0, 5.0m), D 30.0m, H 12.0m, H.S n/a",
    "Matrice 300": "2022.06.21 16:06:17\nGPS(47.1000,8.5000,0.0M) BAROMETER:12.0M",
    "Avata 2": "GPS(47.1000,8.5000,430) BAROMETER(12.0)",
    "H20T": "[latitude: 47.1] [longitude: 8.5] [rel_alt: 12.0]\n\n0\n[ae_meter_md : 0]\n</font>",
    "Mavic 3": "[latitude: 47.1] [longitude: 8.5] [rel_alt: 12.0 abs_alt: 430.0] </font>",
    "Mavic 2": '<font size="36">\n[latitude : 47.1][longtitude :8.5] [rel_alt:12.0]\n</font>',
}


@pytest.fixture
def parse_text(tmp_path):
    def parse_text(text):
        (tmp_path / "a.srt").write_bytes(text.encode())
        return read_telemetry(tmp_path / "a.srt")

    return parse_text


def format_cue(second, text):
    return f"{second + 1}\n00:00:{second:02},000 --> 00:00:{second + 1:02},000\n{text}\n\n"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_telemetry_dialects_give_same_pose(parse_text, dialect):
    clean = format_cue(0, DIALECTS[dialect])
    for text in (clean, "\ufeff" + clean.replace("\n", "\r\n"), clean.replace("\n", "\n\n")):
        telemetry = parse_text(text)
        assert telemetry.corrupt_cue_count == 0
        pose = telemetry.get_pose(0.5)
        assert (pose.position, pose.altitude, pose.source) == (Position(47.1, 8.5), 12, "srt")


@pytest.mark.parametrize(
    "text",
    [
        "GPS (8.5, 47.1, 15), F.PRY (2.7°, -7.0°, 5.0°), G.PRY (-24.4°, 0.0°, -90.0°)",
        "[latitude: 47.1] [longitude: 8.5] [gb_yaw: -90.0 gb_pitch: -24.4 gb_roll: 0.0]",
    ],
)
def test_read_telemetry_parses_gimbal_angles(parse_text, text):
    pose = parse_text(format_cue(0, text)).get_pose(0)
    assert (pose.heading, pose.pitch) == (270, -24.4)


@pytest.mark.parametrize("values", ["149.5,-20.25,16", "-20.25,149.5,16", "149.5,-20.25,3.0M"])
def test_read_telemetry_range_determines_coordinate_order(parse_text, values):
    assert parse_text(format_cue(0, f"GPS({values})")).cues[0].pose.position == Position(
        -20.25, 149.5
    )


@pytest.mark.parametrize("focal_length", ["240", "24.00", "12.00] [dzoom: 2.00"])
def test_read_telemetry_parses_focal_length_and_start_time(parse_text, focal_length):
    text = f"2026-06-01 10:00:05.250\n[focal_len : {focal_length}] [latitude: 47] [longitude: 8]"
    telemetry = parse_text(format_cue(2, text))
    assert telemetry.cues[0].pose.field_of_view == pytest.approx(71.6, abs=0.1)
    assert telemetry.start_time.isoformat() == "2026-06-01T10:00:03.250000"


def test_get_pose_joins_on_time_within_tolerance(parse_text):
    fixes = {1: "8.1,47", 2: "8.2,47", 3: "N/A,N/A", 4: "0.0,0.0", 20: "8.9,47"}
    telemetry = parse_text(
        "".join(format_cue(second, f"GPS({fix},16)") for second, fix in fixes.items())
    )
    poses = [telemetry.get_pose(time) for time in (0, 1.9, 2, 3.5, 4.5, 12, 20.5, 30)]
    longitudes = [pose and pose.position.longitude for pose in poses]
    assert longitudes == [8.1, 8.1, 8.2, None, None, None, 8.9, None]
    assert telemetry.corrupt_cue_count == 0


def test_read_telemetry_uses_timestamps_without_time_ranges(parse_text):
    timestamps = {1: "2017.08.05 23:59:59,393,525", 2: "2017.08.06 00:00:04,393,525"}
    telemetry = parse_text(
        "".join(
            f"{number}\n{timestamp}\n[latitude : 4{number}] [longtitude : 8]\n\n"
            for number, timestamp in timestamps.items()
        )
    )
    assert [telemetry.get_pose(time).position.latitude for time in (0.5, 5.5)] == [41, 42]


@pytest.mark.parametrize("truncated_text", ["GPS(8.5,4", "[latitude: 47.1] [longitude: 8"])
def test_read_telemetry_counts_truncated_cue(parse_text, truncated_text):
    prefix = format_cue(0, DIALECTS["Mavic Pro"]) + "2\n\0\0\0\n\n"
    for ending in ("", "\n"):
        telemetry = parse_text(prefix + format_cue(2, truncated_text).rstrip() + ending)
        assert (len(telemetry.cues), telemetry.corrupt_cue_count) == (1, 2)


@pytest.mark.skipif(not SRT_DIRECTORY.exists(), reason="needs real telemetry")
@pytest.mark.parametrize(
    ("name", "cue_count", "corrupt_count", "start"),
    [
        ("MAVIC3.srt", 100, 0, (3.41531, -3.3744)),
        ("air2s.srt", 17, 0, (41.424724, 2.234156)),
        ("broken_empty.SRT", 0, 0, None),
        ("broken_empty2.SRT", 0, 1, None),
        ("broken_incomplete.SRT", 19, 1, (-34.7383, -58.4563)),
        ("m2zoom.SRT", 100, 0, (31.452012, 74.398751)),
        ("matrice_300.srt", 120, 0, (36.6146, -6.112)),
        ("mavic_2_style.SRT", 150, 0, (-20.2533, 149.0251)),
        ("mavic_2pro_new.SRT", 100, 0, (-35.080155, -60.286702)),
        ("mavic_air.SRT", 2, 0, None),
        ("mavic_mini.SRT", 117, 0, (48.0771, -121.7458)),
        ("mavic_pro.SRT", 100, 0, (-20.2533, 149.0251)),
        ("mavic_pro_buggy.SRT", 100, 0, (42.4668, -1.2218)),
        ("old_format.SRT", 100, 0, (-20.2533, 149.0251)),
        ("p4_rtk.SRT", 55, 0, (-34.237922, -58.851745)),
    ],
)
def test_read_telemetry_real_files(name, cue_count, corrupt_count, start):
    telemetry = read_telemetry(SRT_DIRECTORY / name)
    assert (len(telemetry.cues), telemetry.corrupt_cue_count) == (cue_count, corrupt_count)
    pose = telemetry.get_pose(0)
    assert (pose and pose.position) == (start and Position(*start))
