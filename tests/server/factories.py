"""Cards with several views of each tower, for `fakes.RectangleBackend`."""

import math
from datetime import datetime, timedelta

import numpy as np
from PIL.ExifTags import IFD, Base

from tests.media.factories import build_exif, build_gps_tags, build_xmp, encode_image
from tests.server import fakes

ORIGIN = (47.1, 8.5)
TOWER_SPACING = 300
AZIMUTHS = (-25, 0, 25)
_CAMERA_DISTANCE, _FOCAL_LENGTH_35MM = 15, 100
_FOCAL_LENGTH_PIXELS = _FOCAL_LENGTH_35MM / 43.27 * math.hypot(640, 480)
_EXTENTS = {
    "insulator": (-1.7, 1.7, 0.5),
    "breakage": (-1.1, -0.7, 0.2),
    "flashover": (0.7, 1.1, 0.2),
}
"""The west end, the east end and the half height of each object, in meters from the tower."""


def get_position(east, north=0):
    latitude, longitude = ORIGIN
    return latitude + north / 111_200, longitude + east / 111_500 / math.cos(math.radians(latitude))


def write_view(path, tower_number, azimuth, labels, *, seed, day=1, **xmp_fields):
    """Write a level photo that faces `azimuth` degrees and shows `labels`, with 3 strings."""
    sine, cosine = math.sin(math.radians(azimuth)), math.cos(math.radians(azimuth))

    def project_box(label):
        west, east, half_height = _EXTENTS[label]
        x1, x2 = (
            _FOCAL_LENGTH_PIXELS * x * cosine / (_CAMERA_DISTANCE + x * sine) for x in (west, east)
        )
        y = _FOCAL_LENGTH_PIXELS * half_height / _CAMERA_DISTANCE
        return tuple(map(round, (320 + x1, 240 - y, 320 + x2, 240 + y)))

    boxes = {"insulator": (0, 0, 0, 0)} | {label: project_box(label) for label in labels}
    east = TOWER_SPACING * tower_number - _CAMERA_DISTANCE * sine
    gps = build_gps_tags(*get_position(east, -_CAMERA_DISTANCE * cosine))
    exif = build_exif(gps=gps, camera="M3T")
    capture_time = datetime(2026, 4, day, 8) + timedelta(minutes=tower_number, seconds=azimuth)
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: f"{capture_time:%Y:%m:%d %H:%M:%S}",
        Base.FocalLengthIn35mmFilm: _FOCAL_LENGTH_35MM,
    }
    pose = {"RelativeAltitude": 20, "GimbalPitchDegree": -0.1}
    pose |= {"FlightYawDegree": azimuth, "GimbalYawDegree": azimuth}
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = fakes.render_scene(seed, **boxes)
    x1, _, x2, y2 = boxes["insulator"]
    for top, bottom in ((20, 120), (360, 460)) if y2 else ():
        pixels[top:bottom, x1:x2] = fakes.COLORS["insulator"]
    # Stripes give the strings the contrast that the status `clear` requires.
    is_string = (pixels == fakes.COLORS["insulator"]).all(axis=2)
    pixels[is_string & (np.arange(640) // 16 % 2 == 0), 1] += 55
    path.write_bytes(encode_image(pixels, exif=exif, xmp=build_xmp(pose | xmp_fields)))


def write_card(directory, defects_by_tower, day=1):
    """Write three views of each tower. `defects_by_tower` maps its number to its defect classes."""
    for number, defects in defects_by_tower.items():
        for index, azimuth in enumerate(AZIMUTHS):
            path = directory / f"DCIM/DJI_{number:02}{index:02}.JPG"
            seed = 1000 * day + 10 * number + index
            write_view(path, number, azimuth, ["insulator", *defects], seed=seed, day=day)
    return directory


def write_register(path, tower_count=4, header="tower,latitude,longitude,voltage"):
    positions = {f"T-{n}": get_position(TOWER_SPACING * n) for n in range(1, tower_count + 1)}
    rows = (f"{name},{lat:.7f},{lon:.7f},110 kV" for name, (lat, lon) in positions.items())
    path.write_text("\n".join([header, *rows]))
    return path
