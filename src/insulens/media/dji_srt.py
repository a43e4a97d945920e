"""A parser for all dialects of DJI's `.SRT` files, which record the camera pose during a video."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from insulens.media.geodesy import build_position
from insulens.media.pose import Pose, compute_field_of_view, discard_placeholder_angles
from insulens.media.xmp import get_number, parse_number

_NUMBER = r"([-+]?\d+(?:\.\d+)?)"
_TIMECODE = r"(\d+):(\d\d):(\d\d)[,.](\d{1,3})"
# The H20T writes a line with only a 0 inside each cue, before more bracketed fields.
_CUE_NUMBER_PATTERN = re.compile(r"^[ \t]*(?!0\s*(?:\[|</))\d+[ \t]*$", re.MULTILINE)
_TIME_RANGE_PATTERN = re.compile(rf"{_TIMECODE}\s*-->\s*{_TIMECODE}")
_TIMESTAMP_PATTERN = re.compile(
    r"(\d{4})[-./](\d\d?)[-./](\d\d?)\s+(\d\d?):(\d\d):(\d\d)(?:[,.](\d{3}))?"
)
_GPS_TUPLE_PATTERN = re.compile(r"\b(?:GPS|RTK)\s*\(([^,()]*),([^,()]*)(?:,([^,()]*))?\)")
# The lookahead requires a closing bracket, which excludes a value truncated at the end of the file.
_FIELD_PATTERN = re.compile(
    r"\b(latitude|longt?itude|(?:rel|abs)_alt|(?:gb|drone)_yaw|gb_pitch|gb_roll|focal_len|dzoom)"
    r"\s*:\s*([^\s\],]*)(?=[^\n\[]*\])"
)
_ALTITUDE_PATTERN = re.compile(rf"\b(?:BAROMETER\s*[:(]|Hb\s*:|H )\s*{_NUMBER}")
_GIMBAL_PATTERN = re.compile(rf"G\.PRY\s*\({_NUMBER}[^,]*,\s*{_NUMBER}[^,]*,\s*{_NUMBER}[^)]*\)")
_MAX_START_SECONDS = 24 * 3600
_CUE_TOLERANCE_SECONDS = 1.0
"""A cue also applies this far outside its time range, because some files start one second late."""


@dataclass(frozen=True, slots=True)
class Cue:
    """The camera pose from `start` to `end`, in seconds. `pose` is None without a GPS fix."""

    start: float
    end: float
    pose: Pose | None


@dataclass(frozen=True, slots=True)
class Telemetry:
    """The valid cues of an `.SRT` file, sorted by start time."""

    cues: list[Cue]
    corrupt_cue_count: int = 0
    start_time: datetime | None = None
    """The camera's local time at the start of the video."""

    def get_pose(self, time: float) -> Pose | None:
        """Return the pose at `time`, in seconds, or None if there is no cue or no GPS fix."""
        next_index = bisect_right(self.cues, time, key=lambda cue: cue.start)
        adjacent_cues = reversed(self.cues[max(next_index - 1, 0) : next_index + 1])
        candidates = [(max(cue.start - time, time - cue.end, 0), cue.pose) for cue in adjacent_cues]
        gap_seconds, pose = min(candidates, key=lambda candidate: candidate[0], default=(0, None))
        return pose if gap_seconds <= _CUE_TOLERANCE_SECONDS else None


def read_telemetry(path: Path) -> Telemetry:
    """Parse the `.SRT` file at `path`. Corrupt cues are counted and skipped."""
    text = path.read_text("utf-8-sig", errors="replace")
    preamble, *blocks = _CUE_NUMBER_PATTERN.split(text)
    if preamble.strip():
        blocks.insert(0, preamble)
    has_time_ranges = "-->" in text
    timed_texts, first_timestamp = [], None
    for block in blocks:
        if time_range := _TIME_RANGE_PATTERN.search(block):
            start = _parse_timecode(*time_range.groups()[:4])
            end = _parse_timecode(*time_range.groups()[4:])
        elif not has_time_ranges and (timestamp := _parse_timestamp(block)):
            first_timestamp = first_timestamp or timestamp
            start = (timestamp - first_timestamp).total_seconds()
            end = start + 1
        else:
            continue
        timed_texts.append((start, end, block))
    return parse_cues(timed_texts, len(blocks))


def parse_cues(timed_texts: Iterable[tuple[float, float, str]], cue_count: int) -> Telemetry:
    """Parse the start, end and text of subtitles. `cue_count` includes those that have no time."""
    cues, incomplete_cues, start_time = [], [], None
    for start, end, text in timed_texts:
        fields = {
            name.replace("longt", "long"): value for name, value in _FIELD_PATTERN.findall(text)
        }
        gps_tuple = _GPS_TUPLE_PATTERN.search(text)
        if gps_tuple or {"latitude", "longitude"} <= fields.keys():
            cues.append(Cue(start, end, _parse_pose(text, fields, gps_tuple)))
        else:
            incomplete_cues.append(Cue(start, end, None))
        if start_time is None and start < _MAX_START_SECONDS and (time := _parse_timestamp(text)):
            start_time = time - timedelta(seconds=start)
    cues = cues or incomplete_cues  # Some cameras record only the exposure.
    return Telemetry(sorted(cues, key=lambda cue: cue.start), cue_count - len(cues), start_time)


def _parse_timecode(hours: str, minutes: str, seconds: str, fraction: str) -> float:
    # `datetime` cannot parse this: the Matrice 300 writes 00:01:60 at the end of a minute.
    return int(hours) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}")


def _parse_timestamp(block: str) -> datetime | None:
    if not (match := _TIMESTAMP_PATTERN.search(block)):
        return None
    year, month, day, hour, minute, second, millisecond = map(int, match.groups("0"))
    try:
        time = datetime(year, month, day, hour, minute, second, millisecond * 1000)
    except ValueError:
        return None
    return time if 1980 < year < 3000 else None


def _parse_pose(text: str, fields: dict[str, str], gps_tuple: re.Match[str] | None) -> Pose | None:
    latitude, longitude = get_number(fields, "latitude"), get_number(fields, "longitude")
    if gps_tuple:
        longitude, latitude = parse_number(gps_tuple[1]), parse_number(gps_tuple[2])
        if _is_latitude_first(text, gps_tuple):
            latitude, longitude = longitude, latitude
    if not (position := build_position(latitude, longitude)):
        return None
    if gimbal_match := _GIMBAL_PATTERN.search(text):
        fields |= dict(zip(("gb_pitch", "gb_roll", "gb_yaw"), gimbal_match.groups(), strict=True))
    if altitude_match := _ALTITUDE_PATTERN.search(text):
        fields["rel_alt"] = altitude_match[1]
    yaw, pitch, roll = (get_number(fields, f"gb_{axis}") for axis in ("yaw", "pitch", "roll"))
    yaw, pitch, roll = discard_placeholder_angles((yaw, pitch, roll))
    yaw = get_number(fields, "drone_yaw") if yaw is None else yaw
    focal_length_mm = get_number(fields, "focal_len")
    if focal_length_mm:
        # An integer is in tenths of a millimeter.
        focal_length_mm /= 1 if "." in fields["focal_len"] else 10
        focal_length_mm *= get_number(fields, "dzoom") or 1
    return Pose(
        position,
        "srt",
        heading=None if yaw is None else yaw % 360,
        pitch=pitch,
        roll=roll,
        altitude=get_number(fields, "rel_alt"),
        absolute_altitude=get_number(fields, "abs_alt"),
        # A video frame has the full width of a 4:3 sensor.
        field_of_view=compute_field_of_view(focal_length_mm, 4, 3),
    )


def _is_latitude_first(text: str, gps_tuple: re.Match[str]) -> bool:
    """Return whether `GPS(a, b, c)` is latitude, longitude and altitude.

    The other dialect is longitude, latitude and satellite count.
    """
    first, second = (abs(parse_number(value) or 0) for value in gps_tuple.group(1, 2))
    if max(first, second) > 90:
        return second > 90
    third = (gps_tuple[3] or "").strip()
    return third.upper().endswith("M") or "BAROMETER(" in text.replace(" ", "")
