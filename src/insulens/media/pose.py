"""The camera pose, and its derivation from the EXIF and XMP of DJI, Autel, Parrot and Skydio."""

import math
import re
from typing import Any, Literal

import msgspec
from PIL.ExifTags import GPS

from insulens.core.records import Position
from insulens.media.geodesy import build_position, compute_offset
from insulens.media.xmp import get_number, parse_number

_MAX_LASER_DISTANCE_METERS = 300
"""A more distant laser target is the ground behind the insulator string."""
_GPS_TOLERANCE_METERS = 10
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)

type Angles = tuple[float | None, float | None, float | None]
"""Yaw, pitch and roll, in degrees."""


class Pose(msgspec.Struct, frozen=True):
    """A camera's position and orientation. Angles are in degrees; unrecorded values are None."""

    position: Position
    source: Literal["exif", "xmp", "srt"]
    heading: float | None = None
    """Clockwise from north, from 0 to 360."""
    pitch: float | None = None
    """0 is horizontal and -90 is nadir."""
    altitude: float | None = None
    """Meters above the takeoff point, not above ground level."""
    field_of_view: float | None = None
    """Along the image's long side."""
    target: Position | None = None
    """The laser rangefinder's target at the image center, if the measurement is plausible."""
    roll: float | None = None
    absolute_altitude: float | None = None
    """Meters above the receiver's datum, which is sea level or the ellipsoid."""
    target_distance: float | None = None
    """The laser range to `target`, in meters."""

    def compute_focal_length(self, width: int, height: int) -> float | None:
        """Return the focal length in pixels of a `width`×`height` image, or None if unknown."""
        if not self.field_of_view:
            return None
        return max(width, height) / 2 / math.tan(math.radians(self.field_of_view / 2))


def build_photo_pose(
    gps_tags: dict[int, Any], fields: dict[str, str], model: str, field_of_view: float | None
) -> Pose | None:
    """Return the pose of a photo, or None if it has no position.

    Args:
        gps_tags: The EXIF GPS directory.
        fields: The result of `parse_xmp_fields`.
        model: The EXIF camera model.
        field_of_view: Along the long side, in degrees.
    """
    exif_position = build_position(
        _parse_degrees(gps_tags.get(GPS.GPSLatitude), gps_tags.get(GPS.GPSLatitudeRef), "N", "S"),
        _parse_degrees(gps_tags.get(GPS.GPSLongitude), gps_tags.get(GPS.GPSLongitudeRef), "E", "W"),
    )
    if not (position := exif_position or _parse_xmp_position(fields)):
        return None
    heading, pitch, roll = _parse_angles(fields, model)
    if heading is None:
        heading = parse_number(gps_tags.get(GPS.GPSImgDirection))
    absolute_altitude = get_number(fields, "absolutealtitude")
    if absolute_altitude is None and (altitude := parse_number(gps_tags.get(GPS.GPSAltitude))):
        is_below_datum = gps_tags.get(GPS.GPSAltitudeRef) in (1, b"\1")
        absolute_altitude = -abs(altitude) if is_below_datum else altitude
    target = _parse_laser_target(fields, position)
    return Pose(
        position,
        "exif" if exif_position else "xmp",
        heading=None if heading is None else heading % 360,
        pitch=pitch,
        roll=roll,
        altitude=get_number(fields, "relativealtitude"),
        absolute_altitude=absolute_altitude,
        field_of_view=field_of_view,
        target=target,
        target_distance=get_number(fields, "lrftargetdistance") if target else None,
    )


def discard_placeholder_angles(angles: Angles) -> Angles:
    """Return `angles`, or three Nones if they are the zeros of a gimbal that reports nothing."""
    yaw, pitch, roll = angles
    return (None, None, None) if yaw == pitch == 0 and not roll else angles


def compute_field_of_view(focal_length_mm: float | None, width: int, height: int) -> float | None:
    """Return the degrees along the long side for the 35 mm equivalent `focal_length_mm`."""
    if focal_length_mm is None or focal_length_mm <= 0:
        return None
    long_side_mm = _FULL_FRAME_DIAGONAL_MM * max(width, height) / math.hypot(width, height)
    return round(math.degrees(2 * math.atan(long_side_mm / 2 / focal_length_mm)), 2)


def _parse_angles(fields: dict[str, str], model: str) -> Angles:
    def get_angles(template: str) -> Angles:
        yaw, pitch, roll = (
            get_number(fields, template.format(axis)) for axis in ("yaw", "pitch", "roll")
        )
        return discard_placeholder_angles((yaw, pitch, roll))

    # DJI and Autel; Parrot; Skydio; and Pix4D's schema, which older Autel and Parrot firmware use.
    for template in ("gimbal{}degree", "camera{}degree", "ned:{}", "camera:{}"):
        yaw, pitch, roll = get_angles(template)
        if yaw is not None or pitch is not None:
            break
    if template == "camera:{}" and pitch is not None:
        pitch -= 90  # In Pix4D's schema, 0 is nadir.
    # The Mavic Mini family (FC7…) records the gimbal yaw relative to the aircraft, and other
    # built-in cameras record exactly 0. All of these cameras have the aircraft's heading.
    if yaw is None or model.startswith("FC7") or (model.startswith("FC") and yaw == 0):
        yaw = get_number(fields, "flightyawdegree", "droneyawdegree")
        if yaw == 0 and pitch is None:
            yaw = None  # The aircraft's angles are placeholders too.
    return yaw, pitch if pitch is None or abs(pitch) <= 135 else None, roll


def _parse_xmp_position(fields: dict[str, str]) -> Position | None:
    def parse_exif_field(name: str, positive: str, negative: str) -> float | None:
        match = re.fullmatch(r"([\d.,]+)([NSEW])", fields.get(name, ""))
        if match is None:
            return None
        return _parse_degrees(tuple(match[1].split(",")), match[2], positive, negative)

    return build_position(
        get_number(fields, "gpslatitude", "latitude"),
        get_number(fields, "gpslongitude", "gpslongtitude", "longitude"),
    ) or build_position(
        parse_exif_field("exif:gpslatitude", "N", "S"),
        parse_exif_field("exif:gpslongitude", "E", "W"),
    )


def _parse_degrees(value: object, reference: object, positive: str, negative: str) -> float | None:
    """Convert EXIF degrees, minutes and seconds to degrees, signed by hemisphere `reference`."""
    if isinstance(reference, bytes):
        reference = reference.decode("latin-1")
    sign = {positive: 1, negative: -1}.get(str(reference).strip("\0 ").upper()[:1])
    parts = [parse_number(part) for part in (value if isinstance(value, tuple) else (value,))]
    if reference is None or sign is None or None in parts:
        return None
    # Some writers negate the numbers in addition to setting the reference.
    return sign * sum(abs(part or 0) / 60**index for index, part in enumerate(parts[:3]))


def _parse_laser_target(fields: dict[str, str], camera_position: Position) -> Position | None:
    target = build_position(get_number(fields, "lrftargetlat"), get_number(fields, "lrftargetlon"))
    if target is None or fields.get("lrfstatus") != "Normal":
        return None
    slant_distance = get_number(fields, "lrftargetdistance")
    if slant_distance is None:
        slant_distance = _MAX_LASER_DISTANCE_METERS
    # The horizontal distance can exceed the slant distance only by the GPS error.
    horizontal_distance = math.hypot(*compute_offset(camera_position, target))
    is_consistent = horizontal_distance <= slant_distance + _GPS_TOLERANCE_METERS
    return target if 0 < slant_distance <= _MAX_LASER_DISTANCE_METERS and is_consistent else None
