"""The pose, capture time and camera of a photo, from its header."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from PIL import Image as Pillow
from PIL.ExifTags import IFD, Base

from insulens.media.cameras import CameraInfo, identify_lens
from insulens.media.photos import open_photo, read_exif
from insulens.media.pose import Pose, build_photo_pose, compute_field_of_view
from insulens.media.xmp import parse_number, parse_xmp_fields
from insulens.system.errors import UnreadableError

_DATE_TIME_PATTERN = re.compile(r"(\d{4})[-:/](\d\d)[-:/](\d\d)[ T](\d\d:\d\d:\d\d)")
_FILENAME_TIME_PATTERN = re.compile(r"DJI_(\d{8})(\d{6})_", re.IGNORECASE)


class Metadata(msgspec.Struct, frozen=True):
    """What a file records about its capture."""

    pose: Pose | None = None
    captured: str | None = None
    """The camera's local time in ISO 8601, with a UTC offset only if the file has one."""
    camera: CameraInfo = CameraInfo()


def read_metadata(source: Path | bytes) -> Metadata:
    """Read the header of the photo `source`. Without a valid header, only its name is used."""
    stem = "" if isinstance(source, bytes) else source.stem
    try:
        with open_photo(source) as image:
            return _parse_metadata(image, stem)
    except UnreadableError:
        return Metadata(
            None, parse_filename_time(stem), CameraInfo("", identify_lens(stem, (0, 0)))
        )


def read_pose(source: Path | bytes) -> Pose | None:
    """Return the pose in the header of `source`, or None if it is unreadable or has no position."""
    return read_metadata(source).pose


def parse_filename_time(stem: str) -> str | None:
    """Return the local time in a DJI file name such as `DJI_20260601100000_0001`, in ISO 8601."""
    match = _FILENAME_TIME_PATTERN.match(stem)
    return _normalize_time(f"{match[1]}T{match[2]}") if match else None


def _parse_metadata(image: Pillow.Image, stem: str) -> Metadata:
    exif, fields = read_exif(image), parse_xmp_fields(image.info.get("xmp", b""))
    tags = {**exif, **exif.get_ifd(IFD.Exif)}
    make, model = _get_text(tags, Base.Make), _get_text(tags, Base.Model)
    focal_length_mm = parse_number(tags.get(Base.FocalLengthIn35mmFilm))
    if focal_length_mm and make == "DJI":  # Phones include the digital zoom in the focal length.
        focal_length_mm *= max(parse_number(tags.get(Base.DigitalZoomRatio)) or 1, 1)
    field_of_view = compute_field_of_view(focal_length_mm, *image.size)
    lens = identify_lens(
        stem,
        image.size,
        fields=fields,
        model=f"{make} {model}".strip(),
        description=_get_text(tags, Base.ImageDescription),
        is_radiometric=any(data.startswith(b"FLIR\0") for _, data in getattr(image, "applist", ())),
    )
    serial_number = fields.get("droneserialnumber") or _get_text(tags, Base.BodySerialNumber)
    return Metadata(
        build_photo_pose(exif.get_ifd(IFD.GPSInfo), fields, model, field_of_view),
        _parse_capture_time(tags, fields) or parse_filename_time(stem),
        CameraInfo(f"{make} {serial_number}".strip(), lens),
    )


def _parse_capture_time(tags: dict[int, Any], fields: dict[str, str]) -> str | None:
    fraction, offset = (
        _get_text(tags, tag) for tag in (Base.SubsecTimeOriginal, Base.OffsetTimeOriginal)
    )
    suffix = f".{fraction}" if fraction.isdecimal() else ""
    suffix += offset if re.fullmatch(r"[-+][01]\d:[0-5]\d", offset) else ""
    # An editor overwrites `DateTime`, so it is the last choice.
    for text, text_suffix in (
        (_get_text(tags, Base.DateTimeOriginal), suffix),
        (_get_text(tags, Base.DateTimeDigitized), ""),
        (fields.get("exif:datetimeoriginal") or fields.get("createdate", ""), ""),
        (_get_text(tags, Base.DateTime), ""),
    ):
        match = _DATE_TIME_PATTERN.match(text)
        if match and (time := _normalize_time(match.expand(r"\1-\2-\3T\4") + text_suffix)):
            return time
    return None


def _normalize_time(text: str) -> str | None:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time.isoformat() if time.year > 1980 else None  # An unset clock starts at its epoch.


def _get_text(tags: dict[int, Any], tag: int) -> str:
    value = tags.get(tag, "")
    return value.partition("\0")[0].strip() if isinstance(value, str) else ""
