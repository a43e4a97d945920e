from pathlib import Path

import numpy as np
import pytest
from PIL.TiffImagePlugin import IFDRational

from insulens.core.records import Position
from insulens.media.geodesy import compute_offset
from insulens.media.metadata import read_metadata, read_pose
from tests.media.factories import build_exif, build_gps_tags, build_xmp, encode_image, make_image

FLIGHT_DIRECTORY = Path(__file__).parents[3] / "shared/data/flight/images"
GPS_TAGS = build_gps_tags(47.1, 8.5)
LASER_FIELDS = {"LRFStatus": "Normal", "LRFTargetDistance": 20, "LRFTargetLat": 47.1001}
LASER_FIELDS["LRFTargetLon"] = 8.5001


def round_trip_pose(fields=None, gps_tags=GPS_TAGS, camera=None, **style):
    return read_pose(
        encode_image(
            exif=build_exif(gps=gps_tags, camera=camera), xmp=build_xmp(fields or {}, **style)
        )
    )


def test_read_pose_round_trips_every_hemisphere():
    for latitude, longitude in np.random.default_rng(0).uniform((-90, -180), (90, 180), (30, 2)):
        pose = round_trip_pose(gps_tags=build_gps_tags(latitude, longitude))
        assert pose.source == "exif"
        assert pose.position.latitude == pytest.approx(latitude, abs=2e-7)
        assert pose.position.longitude == pytest.approx(longitude, abs=2e-7)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_read_pose_supports_other_formats(format):
    pose = read_pose(encode_image(format=format, exif=build_exif(gps=GPS_TAGS).tobytes()))
    assert pose.position == Position(47.1, 8.5)


@pytest.mark.parametrize(
    "gps_tags",
    [
        None,
        build_gps_tags(0, 0),
        build_gps_tags(95, 8),
        GPS_TAGS | {2: (IFDRational(0, 0),) * 3},
        GPS_TAGS | {1: ""},
        {tag: value for tag, value in GPS_TAGS.items() if tag != 3},
    ],
)
def test_read_pose_without_gps_fix_returns_none(gps_tags):
    assert round_trip_pose(gps_tags=gps_tags) is None


def test_read_pose_accepts_equator():
    assert round_trip_pose(gps_tags=build_gps_tags(0, 32.5)).position == Position(0, 32.5)


@pytest.mark.parametrize("style", [{}, {"as_elements": True}, {"prefix": "dji"}])
@pytest.mark.parametrize("longitude", ["GpsLongitude", "GpsLongtitude"])
def test_read_pose_falls_back_to_xmp_position(longitude, style):
    fields = {"GpsLatitude": "-34.7", longitude: "-58.4", "RelativeAltitude": "+15.90"}
    pose = round_trip_pose(fields | {"GimbalPitchDegree": "-61/100"}, None, **style)
    assert (pose.position, pose.source) == (Position(-34.7, -58.4), "xmp")
    assert (pose.altitude, pose.pitch, pose.heading) == (15.9, -0.61, None)


@pytest.mark.parametrize(
    ("camera", "gimbal_yaw", "heading"),
    [("M30T", "-90.0", 270), ("ZH20T", "+0.00", 0), ("FC7203", "-1.1", 78), ("FC3582", "0", 78)],
)
def test_read_pose_selects_gimbal_or_flight_yaw(camera, gimbal_yaw, heading):
    fields = {"GimbalYawDegree": gimbal_yaw, "FlightYawDegree": "+78.00"}
    assert round_trip_pose(fields, camera=camera).heading == heading


def test_read_pose_rejects_implausible_laser_target():
    assert round_trip_pose(LASER_FIELDS).target == Position(47.1001, 8.5001)
    for invalid_fields in (
        {"LRFStatus": "TooFar"},
        {"LRFTargetDistance": 900},
        {"LRFTargetLat": 47.2},
        {"LRFTargetLat": 0, "LRFTargetLon": 0},
    ):
        assert round_trip_pose(LASER_FIELDS | invalid_fields).target is None


def test_read_pose_computes_field_of_view():
    # An 18 mm lens spans a right angle across film that is 36 mm wide.
    assert (
        read_pose(encode_image(exif=build_exif(gps=GPS_TAGS, focal_length=18))).field_of_view == 90
    )


def test_compute_offset_across_antimeridian():
    assert compute_offset(Position(60, 179.9995), Position(60.001, -179.9995)) == pytest.approx(
        (55.6, 111.2), abs=0.1
    )


SKYDIO_STRUCTURES = [
    '<drone-skydio:{0} drone-skydio:Roll="1" drone-skydio:Pitch="{1}" drone-skydio:Yaw="{2}"/>',
    '<drone-skydio:{0} rdf:parseType="Resource"><drone-skydio:Pitch>{1}</drone-skydio:Pitch>'
    "<drone-skydio:Yaw>{2}</drone-skydio:Yaw><drone-skydio:Roll>1</drone-skydio:Roll>"
    "</drone-skydio:{0}>",
]


@pytest.mark.parametrize(
    "packet",
    [
        build_xmp({"GimbalYawDegree": -90, "GimbalPitchDegree": -10, "GimbalRollDegree": 1}),
        build_xmp(
            {"GimbalYawDegree": -90, "GimbalPitchDegree": -10, "GimbalRollDegree": 1},
            prefix="drone",
        ),
        build_xmp({"Yaw": 270, "Pitch": 80, "Roll": 1}, prefix="Camera"),
        build_xmp(
            {"CameraYawDegree": -90, "CameraPitchDegree": -10, "CameraRollDegree": 1},
            as_elements=True,
            prefix="drone-parrot",
        ),
        *(
            (
                structure.format("VehicleOrientationNED", 3, 45)
                + structure.format("CameraOrientationNED", -10, -90)
                + structure.format("CameraOrientationFLU", 10, 90)
            ).encode()
            for structure in SKYDIO_STRUCTURES
        ),
    ],
)
def test_read_pose_gives_same_angles_for_every_maker(packet):
    pose = read_pose(encode_image(exif=build_exif(gps=GPS_TAGS), xmp=packet))
    assert (pose.heading, pose.pitch, pose.roll) == (270, -10, 1)


@pytest.mark.parametrize("camera", ["FC7303", "M3E"])
@pytest.mark.parametrize(("flight_yaw", "heading"), [("+179.9", 179.9), ("+0.00", None)])
def test_read_pose_treats_all_zero_angles_as_unknown(camera, flight_yaw, heading):
    fields = {f"Gimbal{axis}Degree": "+0.00" for axis in ("Yaw", "Pitch", "Roll")}
    pose = round_trip_pose(fields | {"FlightYawDegree": flight_yaw}, camera=camera)
    assert (pose.heading, pose.pitch, pose.roll) == (heading, None, None)


def test_read_pose_reads_standard_xmp_position():
    fields = {"GPSLatitude": "47,6.0N", "GPSLongitude": "8,30,0W"}
    assert round_trip_pose(fields, None, prefix="exif").position == Position(47.1, -8.5)


@pytest.mark.parametrize(("make", "expected"), [("DJI", 96), ("Apple", 48)])
def test_focal_length_includes_digital_zoom_once(make, expected):
    exif = build_exif(gps=GPS_TAGS, focal_length=18, Make=make, DigitalZoomRatio=2.0)
    pose = read_pose(encode_image(exif=exif))
    assert pose.compute_focal_length(96, 64) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("a", {"DateTimeOriginal": "2026:06:01 10:00:05"}, "2026-06-01T10:00:05"),
        (
            "a",
            {
                "DateTimeOriginal": "2026:06:01 10:00:05",
                "SubsecTimeOriginal": "25",
                "OffsetTimeOriginal": "+02:00",
                "DateTime": "2026:07:09 08:00:00",
            },
            "2026-06-01T10:00:05.250000+02:00",
        ),
        ("a", {"DateTimeOriginal": "0000:00:00 00:00:00"}, None),
        ("a", {"DateTimeOriginal": "1970:01:01 00:02:11"}, None),
        ("DJI_20260601100005_0001_Z", {}, "2026-06-01T10:00:05"),
    ],
)
def test_read_metadata_parses_capture_time(tmp_path, name, tags, expected):
    path = tmp_path / f"{name}.jpg"
    path.write_bytes(encode_image(exif=build_exif(**tags))[:-200])
    assert read_metadata(path).captured == expected


VISIBLE_SIZE, THERMAL_SIZE = (96, 64), (640, 512)


@pytest.mark.parametrize(
    ("name", "model", "fields", "size", "expected"),
    [
        ("renamed", "M30T", {"ImageSource": "InfraredCamera"}, VISIBLE_SIZE, "thermal"),
        ("S1000060", "X2 Narrow", {"CameraSource": "INFRARED"}, VISIBLE_SIZE, "thermal"),
        ("P001", "ANAFI USA", {"CameraSpectrum": "thermal"}, VISIBLE_SIZE, "thermal"),
        ("renamed", "XT709", {}, THERMAL_SIZE, "thermal"),
        ("DJI_0001_T", "ZH20T", {}, VISIBLE_SIZE, "thermal"),
        ("DJI_20240501101500_0001_T_point3", None, {}, VISIBLE_SIZE, "thermal"),
        ("IRX_0001", None, {}, THERMAL_SIZE, "thermal"),
        ("DJI_0001_T", "M30T", {"ImageSource": "ZoomCamera"}, THERMAL_SIZE, "zoom"),
        ("DJI_0001_W", "ZH20T", {}, VISIBLE_SIZE, "wide"),
        ("S1000061", "X2 Narrow", {"CameraSource": "COLOR"}, THERMAL_SIZE, ""),
        ("DJI_0033_T", "FC6310", {}, VISIBLE_SIZE, ""),
        ("DJI_0033_T-101", None, {}, VISIBLE_SIZE, ""),
        ("tower1_phase_T", None, {}, VISIBLE_SIZE, ""),
        ("DJI_0033_T", None, {}, (4000, 16), ""),
        ("crop", None, {}, THERMAL_SIZE, ""),
    ],
)
def test_read_metadata_identifies_lens_by_metadata_first(
    tmp_path, name, model, fields, size, expected
):
    path = tmp_path / f"{name}.JPG"
    exif = build_exif(camera=model)
    path.write_bytes(encode_image(make_image(*size), exif=exif, xmp=build_xmp(fields)))
    assert read_metadata(path).camera.lens == expected


def test_read_metadata_detects_radiometric_data_and_band_name():
    content = encode_image()
    assert read_metadata(content[:2] + b"\xff\xe1\0\x08FLIR\0\1" + content[2:]).camera.is_thermal
    packet = b"<Camera:BandName>\n<rdf:Seq><rdf:li>LWIR</rdf:li></rdf:Seq></Camera:BandName>"
    assert read_metadata(encode_image(xmp=packet)).camera.is_thermal


@pytest.mark.skipif(not FLIGHT_DIRECTORY.exists(), reason="needs the real flight")
def test_read_pose_real_dji_photo():
    pose = read_pose(FLIGHT_DIRECTORY / "DJI_0033.JPG")
    assert pose.position == Position(55.8725921, 48.783912)
    assert (pose.heading, pose.pitch, pose.altitude) == (340, -12.9, 15.9)
    assert pose.absolute_altitude == 98.95
    assert read_metadata(FLIGHT_DIRECTORY / "DJI_0033.JPG").captured == "2023-04-12T16:27:36"
