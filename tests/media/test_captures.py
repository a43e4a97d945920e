import pytest

from insulens.core.records import Position
from insulens.media.cameras import CameraInfo
from insulens.media.captures import FrameInfo, group_captures
from insulens.media.pose import Pose

POSE = Pose(Position(47, 8), "exif", heading=359)


def build_frame(name, lens, second=None, pose=POSE, time=None):
    captured = None if second is None else f"2026-06-01T10:00:{second:02}"
    return FrameInfo(name, time, pose, captured, CameraInfo("DJI", lens))


def test_group_captures_separates_rapid_shutter_presses():
    frames = [
        build_frame(f"DJI_2026060110000{second}_{number:04}_{lens[0].upper()}.JPG", lens, second)
        for number, seconds in enumerate([(0, 0, 1), (1, 1, 2)])
        for second, lens in zip(seconds, ("wide", "zoom", "thermal"), strict=True)
    ]
    assert group_captures(frames) == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("first", "second", "is_same_capture"),
    [
        (("MAX_0007.JPG", "", None, None), ("IRX_0007.JPG", "thermal", None, None), True),
        (("rgb/a.jpg", "", 5), ("ir/b.jpg", "thermal", 6), True),
        (("S1000060.JPG", ""), ("S1000061.JPG", "thermal"), True),
        (("a.jpg", "", 5), ("b.jpg", "thermal", 9), False),
        (("a.jpg", "", 5, None), ("b.jpg", "thermal", 5, None), False),
        (("a.jpg", "", 5), ("b.jpg", "thermal", 5, Pose(Position(47.001, 8), "exif")), False),
        (("a.jpg", "", 5), ("b.jpg", "thermal", 5, Pose(POSE.position, "exif", 20)), False),
        (("a.jpg", "", 5), ("b.jpg", "zoom", 5), False),
        (("phase_T.jpg", "zoom", 5), ("phase_S.jpg", "zoom", 5), False),
        (("DJI_0001_W.JPG", "wide", 5), ("DJI_0001_Z.JPG", "zoom", 50), False),
        (
            ("DJI_0001_W.MP4", "wide", 5, POSE, 1.5),
            ("DJI_0001_T.MP4", "thermal", 5, POSE, 1.5),
            True,
        ),
        (
            ("DJI_0001_W.MP4", "wide", 5, POSE, 1.5),
            ("DJI_0001_T.MP4", "thermal", 5, POSE, 2),
            False,
        ),
    ],
)
def test_group_captures_requires_common_evidence(first, second, is_same_capture):
    groups = group_captures([build_frame(*first), build_frame(*second)])
    assert groups == ([[0, 1]] if is_same_capture else [])
